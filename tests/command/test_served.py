"""The command on a log of served probabilities, and on a rule's log."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.special import softmax

from skbacon import Abstainer, TemperatureScaler, monitor, save_calibrator
from skbacon.__main__ import main

NAMES = np.array(["cat", "dog", "fox"])
WATCH = "--apply log.jsonl --input proba --label y --period time --every week --exit-code"


def make_log(seed=0):
    """Four weeks of timestamped probabilities, with every label."""
    random = np.random.default_rng(seed)
    logits = random.normal(0, 3, (800, 3))
    y = NAMES[(logits + random.gumbel(size=logits.shape)).argmax(1)]
    time = pd.Timestamp("2024-12-16") + pd.to_timedelta(np.arange(800) * 3024, "s")
    return pd.DataFrame(softmax(logits, 1), columns="p_" + NAMES).assign(y=y, time=time)


def run(log, line):
    """The exit status, and the figures."""
    log.to_json("log.jsonl", orient="records", lines=True, date_format="iso")
    status = 0
    try:
        main([*line.split(), "--json", "found.json"])
    except SystemExit as stopped:
        status = stopped.code
    path = Path("found.json")
    return status, json.loads(path.read_text(encoding="utf-8")) if path.exists() else None


def test_served_probabilities_are_judged_week_by_week_without_a_model():
    log = make_log().assign(id=np.arange(800), latency=0.3, decided="cat")
    log["y"] = log["y"][::3]
    status, found = run(log, f"{WATCH} --predicted decided")
    assert (status, found["action"]) == (0, "none")
    table = pd.DataFrame(found["periods"]).set_index("period")
    assert table.index.tolist() == ["2024-W51", "2024-W52", "2025-W01", "2025-W02"]
    expected = monitor(None, log.iloc[:, :3], log.index // 200, log["y"], y_pred=log["decided"])
    pd.testing.assert_frame_equal(table, expected.set_axis(table.index), atol=1e-6)


def test_a_verdict_to_act_is_the_exit_status_only_if_asked():
    log = make_log()
    log.loc[600:, ["p_cat", "p_fox"]] = log.loc[600:, ["p_fox", "p_cat"]].to_numpy(copy=True)
    status, found = run(log, WATCH)
    assert (status, found["action"]) == (3, "act")
    assert found["reasons"][0].startswith("They are swapped for classes cat and fox.")
    assert run(log, WATCH.removesuffix("--exit-code"))[0] == 0


@pytest.mark.parametrize(
    ("labels", "flags"),
    [
        ([None] * 4, ""),
        ([0, None, 0, None], ""),
        (["ok", None, "ok", "ok"], "--positive fraud"),
        (["fraud", None, None, None], "--positive fraud"),
        (["fraud", "ok", "ok", None], "--positive fraud"),
    ],
)
def test_a_single_probability_needs_no_label_of_each_class(labels, flags):
    log = make_log()[["time"]][:4].assign(p=0.2, y=labels)
    _, found = run(log, f"{WATCH} {flags} --choose 1 --write next.csv")
    assert found["periods"][0]["expected_prevalence"] == pytest.approx(0.2)
    assert list(pd.read_csv("next.csv")) == [*log, "to_label", "label_chance"]


@pytest.mark.parametrize("labels", [[None] * 4, ["ok", None, None, None]])
def test_the_logged_decisions_name_the_classes_that_no_label_has_yet(labels):
    log = pd.DataFrame({"p_fraud": [0.2, 0.2, 0.2, 0.6], "y": labels, "d": [*["ok"] * 3, "fraud"]})
    _, found = run(log, "--apply log.jsonl --input proba --label y --predicted d")
    (period,) = found["periods"]
    assert period["expected_prevalence"] == pytest.approx(0.3)
    assert period["expected_accuracy"] == pytest.approx(0.75)


@pytest.mark.parametrize(
    ("change", "flags", "cause"),
    [
        ({"other": 0.5, "y": None}, "", "with --columns"),
        ({"time": "spring"}, "", "row 1, column 'time'.*not a valid date"),
        ({"d": None}, "--predicted d", "row 1, column 'd' is empty"),
        ({"y": "ok"}, "--columns p_cat", "Say with --positive"),
        ({}, "--adapt", "--adapt needs a model"),
    ],
)
def test_what_cannot_be_watched_is_refused(change, flags, cause, capsys):
    status, found = run(make_log()[:20].assign(**change), f"{WATCH} {flags}")
    assert (status in (1, 2), found) == (True, None)
    assert pd.Series(capsys.readouterr().err).str.contains(cause).item()


def test_a_broken_promise_is_the_verdict():
    first, second, log = map(make_log, range(3))
    model = TemperatureScaler(input="proba").fit(first.iloc[:, :3], first["y"])
    rule = Abstainer(model, max_error=0.1).fit(second.iloc[:, :3], second["y"])
    save_calibrator(rule, "rule.skops")
    log.loc[600::3, "y"] = "cat"
    line = WATCH.replace("--input proba", "--load rule.skops")
    status, found = run(log, f"{line} --write out.csv --out report.html")
    accepted = rule.accept(log.iloc[:, :3])
    error = (rule.predict(log.iloc[:, :3]) != log["y"])[600:][accepted[600:]].mean()
    assert (status, "no longer keeps its promise" in found["headline"]) == (3, True)
    assert found["reasons"][1].endswith(f"Its error in 2025-W02 is {error:.1%}.")
    assert pd.read_csv("out.csv")["accepted_calibrated"].tolist() == accepted.tolist()
    assert "<td>broken</td>" in Path("report.html").read_text(encoding="utf-8")

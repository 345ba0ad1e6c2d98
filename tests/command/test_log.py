"""The command on a log: its verdict, its files, and the loop of choosing and labelling."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

from skbacon import (
    LogitCalibrator,
    TemperatureScaler,
    estimate_performance,
    monitor,
    save_calibrator,
)
from skbacon.__main__ import main
from skbacon._command import delimited
from skbacon._command.log import StoredInputs
from skbacon._monitoring.alarm import Diagnostics
from skbacon._report.log import judge

NAMES = np.array(["<b>cat", "dog", "fox"])
WEEKS = pd.date_range("2024-01-01", periods=6, freq="W-MON")


def make_log(n_rows=1200, broken_from=6, labelled=0.2):
    """Six weeks of scores, and every row's label."""
    random, week = np.random.default_rng(n_rows), np.arange(n_rows) * 6 // n_rows
    logits = random.normal(0, 2.5, (n_rows, 3)).round(3)
    meant = np.where(week[:, None] >= broken_from, np.roll(logits, 1, axis=1), logits)
    y = NAMES[(meant + random.gumbel(size=logits.shape)).argmax(1)]
    known = pd.Series(y).where(random.random(n_rows) < labelled)
    return pd.DataFrame(logits, columns=NAMES).assign(y=known, week=WEEKS[week]), y


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    rows, y = make_log(600)
    model, path = LogitCalibrator().fit(rows[NAMES], y), tmp_path_factory.mktemp("log") / "m.skops"
    save_calibrator(model, path)
    return model, path


def run(model_path, log, *flags):
    log.to_csv("log.csv", index=False)
    main(["--load", str(model_path), "--apply", "log.csv", "--json", "found.json", *flags])
    return json.loads(Path("found.json").read_text(encoding="utf-8"))


def test_the_figures_are_monitors_in_any_order_spelling_and_chunks(saved, monkeypatch):
    monkeypatch.setattr(delimited, "CHUNK_CHARACTERS", 10_000)
    log = make_log()[0].sample(frac=1, random_state=0)
    spelled = log.assign(week=log["week"].dt.strftime("%d/%m/%Y"))
    found = run(saved[1], spelled, "--label", "y", "--period", "week", "--positive", "dog")
    expected = monitor(saved[0], log[NAMES], log["week"].astype(str), log["y"], pos_label="dog")
    table = pd.DataFrame(found["periods"]).set_index("period")
    pd.testing.assert_frame_equal(table, expected, atol=1e-6)
    assert (found["action"], found["alarm"]) == ("none", False)


def test_the_report_begins_with_whether_to_act_and_why(saved, capsys):
    log = make_log(broken_from=4)[0]
    found = run(saved[1], log, "--label", "y", "--period", "week", "--out", "report.html")
    assert (found["action"], found["alarm"]) == ("act", True)
    assert found["reasons"][0] == "They are overconfident. The alarm has been on since 2024-01-29."
    page = Path("report.html").read_text(encoding="utf-8")
    assert page.index("<h1>Act now") < page.index(found["reasons"][0]) < page.index("<img")
    assert found["headline"] in capsys.readouterr().out


def test_chosen_rows_are_labelled_in_the_written_file_and_read_with_their_chances(saved):
    log, y = make_log(labelled=0)
    flags = "--label", "y", "--period", "week"
    found = run(saved[1], log, *flags, "--choose", "40", "--write", "next.csv")
    written = pd.read_csv("next.csv")
    rows = np.flatnonzero(written["to_label"] == "yes")
    assert (found["action"], len(rows), rows.min() >= 1000) == ("label", 40, True)
    assert [each["row"] for each in found["chosen"]] == (rows + 2).tolist()
    assert written[NAMES].equals(log[NAMES])
    proba = saved[0].predict_proba(log[NAMES])
    np.testing.assert_allclose(written[[f"{name}_calibrated" for name in NAMES]], proba, atol=1e-6)

    written["y"] = pd.Series(y[rows], rows)
    found = run(saved[1], written, *flags, "--choose", "20", "--write", "next.csv")
    options = {"chances": written["label_chance"][rows], "labels": NAMES}
    expected = estimate_performance(proba[1000:], rows - 1000, y[rows], **options)
    assert found["periods"][-1]["accuracy"] == pytest.approx(expected["estimate"]["accuracy"])
    again = pd.read_csv("next.csv")
    assert list(again.columns) == list(written.columns)
    assert (again["y"].isna() & (again["to_label"] == "yes")).sum() == 20
    # Two draws together stand for the period's rows once.
    assert (1 / again["label_chance"]).sum() == pytest.approx(200, rel=0.1)


def test_a_draw_changes_no_figure_until_its_labels_come(saved):
    flags = "--label", "y", "--period", "week"
    first = run(saved[1], make_log()[0], *flags, "--choose", "20", "--write", "next.csv")
    second = run(saved[1], pd.read_csv("next.csv"), *flags)
    assert second["periods"] == first["periods"]
    assert second["notes"][-1].startswith("20 rows that were chosen earlier have no label")


def test_open_marks_stay_at_a_second_draw(saved):
    run(saved[1], make_log(labelled=0)[0], "--period=week", "--choose=20", "--write=next.csv")
    first = pd.read_csv("next.csv")
    run(saved[1], first, "--period=week", "--choose=5", "--write=next.csv")
    is_marked = pd.read_csv("next.csv")["to_label"] == "yes"
    assert (is_marked.sum(), is_marked[first["to_label"] == "yes"].all()) == (25, True)


@pytest.mark.parametrize(("n_later", "action"), [(1, "review"), (100, "none")])
def test_a_fall_stands_until_labels_show_a_recovery(n_later, action):
    proba = np.r_[[1.0] * 100, [0.77] * 100, [1.0] * n_later]
    y = np.r_[[1] * 177, [0] * 23, [1] * n_later]
    table = monitor(None, proba, np.arange(len(y)) // 100, y)
    assert judge(table, False, None, Diagnostics())["action"] == action


def test_the_verdict_says_when_the_labels_fit_again():
    periods, place = np.divmod(np.arange(210), 100)
    table = monitor(None, np.full(210, 0.9), periods, place < np.where(periods < 2, 50, 9))
    for n_periods, is_said in (1, False), (2, False), (3, True):
        verdict = judge(table[:n_periods], False, None, Diagnostics())
        assert (verdict["action"], "fit them better" in verdict["reasons"][1]) == ("act", is_said)


def test_adapting_learns_from_each_periods_labels_only_after_they_were_the_test(saved):
    log, y = make_log(broken_from=3, labelled=0.4)
    found = run(saved[1], log, "--label", "y", "--period", "week", "--adapt", "--write", "out.csv")
    accuracy = [period["accuracy"] for period in found["periods"]]
    assert accuracy[3] < 0.25 < 0.55 < accuracy[5]
    assert np.mean(pd.read_csv("out.csv")["prediction_calibrated"][1000:] == y[1000:]) > 0.6


@pytest.fixture(scope="module")
def risks(tmp_path_factory):
    """A saved model of a rare event, and four weeks of its scores with every label."""
    random, path = np.random.default_rng(0), tmp_path_factory.mktemp("risk") / "m.skops"
    z = random.normal(-4, 1.5, 6000).round(3)
    y = np.where(random.random(6000) < expit(z), "dead", "alive")
    log = pd.DataFrame({"s": z, "y": y, "week": np.arange(6000) // 1000})
    save_calibrator(LogitCalibrator().fit(log[["s"]][4000:], y[4000:]), path)
    return path, log[:4000]


@pytest.mark.parametrize(
    ("change", "since", "action", "reason"),
    [
        (lambda s: s, 2, "none", "The share of class dead"),
        (lambda s: 0 * s - 3, 2, "review", "lost their spread"),
        (lambda s: 0 * s - 3, 0, "review", "lost their spread"),
        (lambda s: s / 100 - 3, 2, "review", "lost their spread"),
        (lambda s: s[::-1], 2, "review", "not to rank the rows"),
    ],
)
def test_a_score_that_is_stuck_or_shuffled_asks_for_a_review(risks, change, since, action, reason):
    log = risks[1].assign(y=risks[1]["y"][::5])
    log["s"] = np.where(log["week"] >= since, change(log["s"].to_numpy()), log["s"])
    found = run(risks[0], log, "--label=y", "--period=week")
    assert (found["action"], reason in found["reasons"][0]) == (action, True)


@pytest.mark.parametrize("n_a_week", [3, 1000])
def test_a_record_of_events_alone_is_named(risks, n_a_week):
    events = risks[1].query("y == 'dead'").groupby("week").head(n_a_week)
    log = risks[1].assign(y=events["y"])
    found = run(risks[0], log, "--label=y", "--period=week", "--adapt", "--write=out.csv")
    assert found["headline"].startswith("Check the labels")
    rate = np.mean(risks[1]["y"] == "dead")
    assert pd.read_csv("out.csv")["s_calibrated"].mean() == pytest.approx(rate, abs=0.02)


def test_a_case_control_sample_is_not_learned_from(risks, capsys):
    log = risks[1].assign(week=0)
    log["y"] = log["y"].where((log["y"] == "dead") | (log.index % 30 == 0))
    run(risks[0], log, "--label=y", "--period=week", "--adapt", "--write=out.csv")
    assert "were not learned" in capsys.readouterr().err
    rate = np.mean(risks[1]["y"] == "dead")
    assert pd.read_csv("out.csv")["s_calibrated"].mean() == pytest.approx(rate, abs=0.02)


def test_a_written_log_can_be_read_again(risks):
    log, flags = risks[1][:100], ("--period=week", "--write=out.csv")
    run(risks[0], log, *flags)
    run(risks[0], first := pd.read_csv("out.csv"), *flags)
    assert list(first.columns) == [*log.columns, "s_calibrated", "prediction_calibrated"]
    assert first["s"].equals(log["s"])
    assert pd.read_csv("out.csv").equals(first)


def test_a_log_without_its_label_column_gets_a_hint(risks, capsys):
    with pytest.raises(SystemExit):
        run(risks[0], risks[1][:9].drop(columns="y"), "--label=y")
    assert "leave out --label" in capsys.readouterr().err


def test_a_single_score_is_reported_by_its_class():
    random = np.random.default_rng(0)
    z = random.normal(-4, 1, 3000)
    log = pd.DataFrame({"s": z, "y": np.where(random.random(3000) < expit(z), "ill", "well")})
    model = TemperatureScaler(classes=["well", "ill"]).fit(log[["s"]], log["y"])
    save_calibrator(model, "m.skops")
    found = run("m.skops", log, "--label", "y")
    assert found["reasons"][0].startswith(
        f"The share of class ill is {np.mean(log.y == 'ill'):.1%}"
    )


@pytest.mark.parametrize(
    ("column", "cells", "message"),
    [
        ("week", ["01/01/2024", "01/02/2024"], "row 3, column 'week'.*'01/02/2024' is ambiguous"),
        ("week", ["1", ""], "row 3, column 'week' is empty"),
        ("y", ["", "wolf"], "row 3, column 'y' has 'wolf'"),
        ("label_chance", ["", "20"], "row 3, column 'label_chance' has '20'"),
    ],
)
def test_a_bad_cell_is_named(saved, capsys, column, cells, message):
    with pytest.raises(SystemExit) as stopped:
        run(saved[1], make_log()[0][:2].assign(**{column: cells}), "--label=y", "--period=week")
    assert pd.Series(f"{stopped.value} {capsys.readouterr().err}").str.contains(message).item()
    assert not Path("found.json").exists()


@pytest.mark.parametrize(
    ("n_labels", "last_drift", "last_confidence", "action"),
    [
        ([100] * 6, "inputs", 0.9, "none"),
        ([100] * 5 + [0], "none", 0.9, "none"),
        ([100] * 5 + [0], "inputs", 0.9, "label"),
        ([100] * 2 + [0] * 4, "none", 0.9, "label"),
        ([5] * 6, "none", 0.9, "label"),
        ([100] * 6, "none", 0.6, "review"),
    ],
)
def test_a_quiet_alarm_is_not_taken_for_good_news(n_labels, last_drift, last_confidence, action):
    periods, place = np.divmod(np.arange(1200), 200)
    proba = np.where(periods < 5, 0.9, last_confidence)
    y = np.where(place < np.take(n_labels, periods), place % 10 < 10 * proba, np.nan)
    table = monitor(None, proba, periods, y).assign(drift=["none"] * 5 + [last_drift])
    assert judge(table, False, None, Diagnostics())["action"] == action


def test_chance_variation_of_fully_labelled_periods_asks_for_no_review():
    random = np.random.default_rng(0)
    proba = random.beta(1, 3, 4000)
    table = monitor(None, proba, np.arange(4000) // 200, random.random(4000) < proba, pos_label=1)
    assert {judge(table[n:], False, 1, Diagnostics())["action"] for n in range(19)} == {"none"}


@pytest.mark.parametrize("kind", [np.asarray, pd.DataFrame])
def test_stored_rows_come_back_from_any_of_their_files(kind, tmp_path):
    stored, X = StoredInputs(tmp_path / "rows"), np.arange(20.0).reshape(10, 2)
    for part in np.split(X, [3, 4]):
        stored.append(kind(part))
    for rows in [4, 9], [8, 0, 3, 2]:
        np.testing.assert_array_equal(stored.take(np.array(rows)), X[rows])

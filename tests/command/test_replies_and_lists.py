"""The command on a language model's raw replies, and on lists of candidates."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import log_softmax, softmax

from skbacon import CandidateCalibrator, GuaranteedThreshold, load_calibrator, save_calibrator
from skbacon.__main__ import main
from skbacon._command import delimited, records

pytestmark = pytest.mark.usefixtures("_no_page")
ANSWERS = ["billing", "login"]


def run(line):
    main([*line.split(), "--json", "found.json"])
    return json.loads(Path("found.json").read_text(encoding="utf-8"))


def built_by(found):
    exec(found["code"], names := {})
    return names["model"]


def save(table, name):
    if name.endswith(".csv"):
        table.map(lambda cell: json.dumps(cell) if isinstance(cell, dict) else cell).to_csv(name)
    else:
        table.to_json(name, orient="records", lines=True, double_precision=15)


def make_replies():
    """Overconfident replies of OpenAI's chat API, and their answers' log-probabilities."""
    random = np.random.default_rng(0)
    logits = random.normal(0, 1.5, (200, 2))
    y = np.array(ANSWERS)[(logits + random.gumbel(size=logits.shape)).argmax(1)]
    logs = log_softmax(4 * logits, axis=1)
    replies = []
    for row in logs.tolist():
        top = [{"token": "B", "logprob": row[0]}, {"token": " LOGIN", "logprob": row[1]}]
        top.append({"token": "1", "logprob": -30})
        place = top[np.argmax(row)] | {"top_logprobs": top}
        replies.append({"choices": [{"logprobs": {"content": [place]}}]})
    return pd.DataFrame({"y": y, "reply": replies}), pd.DataFrame(logs, columns=ANSWERS)


@pytest.mark.parametrize("name", ["replies.jsonl", "replies.csv"])
def test_replies_are_fitted_saved_applied_and_watched(name, monkeypatch):
    table, logs = make_replies()
    save(table.assign(y=table["y"].mask(table.index % 9 == 0, table["y"].str.upper())), name)
    found = run(f"{name} --label y --replies reply --save model.skops --write own.csv")
    model = load_calibrator("model.skops")
    assert_allclose(model.predict_proba(logs), softmax(logs / 4, axis=1), atol=0.1)
    assert_allclose(built_by(found).predict_proba(logs), model.predict_proba(logs), atol=1e-6)
    assert_allclose(pd.read_csv("own.csv")[ANSWERS], model.predict_proba(logs), atol=0.1)

    monkeypatch.setattr(records, "CHUNK_CHARACTERS", 20_000)
    save(table.assign(login="an option's text"), name)
    main(f"--load model.skops --apply {name} --replies reply --write out.jsonl".split())
    written = pd.read_json("out.jsonl", lines=True)
    assert_allclose(written[ANSWERS], model.predict_proba(logs), atol=1e-6)
    assert set(written["login_original"]) == {"an option's text"}
    (period,) = run("--load model.skops --apply out.jsonl --replies reply --label y")["periods"]
    assert period["accuracy"] == pytest.approx((model.predict(logs) == table["y"]).mean())


def make_lists(n_queries=100, seed=0):
    """Scattered lists of three with one right, whose scores compare only within a query."""
    random = np.random.default_rng(seed)
    scores = random.normal(0, 2, (n_queries, 3))
    y = np.eye(3, dtype=int)[(scores + random.gumbel(size=scores.shape)).argmax(1)]
    scores += random.normal(0, 5, (n_queries, 1))
    queries = np.char.add("q", np.arange(n_queries).astype(str)).repeat(3)
    table = pd.DataFrame({"q": queries, "score": scores.ravel(), "y": y.ravel()})
    return table.sample(frac=1, random_state=0, ignore_index=True)


@pytest.mark.parametrize(
    ("labels", "flags"),
    [
        ([0, 1], ""),
        (["wrong", "right"], "--positive right --columns other score --test new.csv"),
    ],
)
def test_lists_are_whole_though_their_rows_lie_in_many_chunks(labels, flags, monkeypatch):
    table = make_lists().assign(other=np.tile([1, np.nan, 2], 100))
    table.assign(y=np.array(labels)[table["y"]]).to_csv("new.csv", index=False)
    Path("pairs.csv").write_text(Path("new.csv").read_text().replace("\nq", "\nr"))
    fit = "pairs.csv --label y --input logits --query q --save model.skops --write own.csv"
    found = run(f"{fit} {flags}")
    scores = ["other", "score"] if flags else ["score"]
    assert found["calibrators"][found["recommended"]]["log_loss"] < 0.45  # A constant has 0.64.
    assert_allclose(pd.read_csv("own.csv").groupby("q")[scores[0]].sum(), 1, atol=1e-6)

    X = table.fillna(-np.inf)
    expected = CandidateCalibrator(scores=scores, query="q").fit(X, X["y"]).predict_proba(X)
    assert_allclose(built_by(found).predict_proba(X), expected, atol=1e-6)
    monkeypatch.setattr(delimited, "CHUNK_CHARACTERS", 3000)
    for source, target in ("new", "once"), ("once", "twice"):
        main(f"--load model.skops --apply {source}.csv --write {target}.csv".split())
        assert_allclose(pd.read_csv(f"{target}.csv")[scores[0]], expected[:, 1], atol=1e-6)


def test_a_log_of_lists_gets_the_flags_of_whole_lists(monkeypatch):
    first, log = make_lists(300), make_lists(seed=1)
    rule = GuaranteedThreshold(CandidateCalibrator(query="q"), min_recall=0.8)
    save_calibrator(rule.fit(first, first["y"]), "rule.skops")
    weeks = [log.assign(week=week) for week in (1, 2)]  # The same queries come again.
    pd.concat(weeks).rename(columns={"q": "request"}).to_csv("log.csv")
    monkeypatch.setattr(delimited, "CHUNK_CHARACTERS", 3000)
    run("--load rule.skops --apply log.csv --query request --period week --write out.csv")
    flagged = pd.read_csv("out.csv")["flagged_calibrated"].tolist()
    assert flagged == (rule.predict(log) == 1).tolist() * 2


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("error.jsonl --label y --replies reply", "column 'reply': The reply in row 201 .* error"),
        ("replies.jsonl --label number --replies reply", "hardly ever give.* with --columns"),
        ("replies.jsonl --label number --replies reply --columns a c", "asks for as --columns"),
        ("replies.jsonl --label number --replies reply --columns login billing", "contradict"),
        ("replies.jsonl --label y --input log_proba", "with --replies"),
        ("--apply replies.jsonl --label y --replies reply", "--replies needs a model"),
        ("pairs.csv --label grade --input logits --query q", "Write 1 for the right ones"),
        ("pairs.csv --label word --input logits --query q", "--positive whether 'hit' or 'miss'"),
        ("pairs.csv --label y --input logits --query q --groups id", "parts the candidates"),
    ],
)
def test_what_cannot_be_read_is_refused(line, cause, capsys):
    table = make_replies()[0]
    save(table.assign(number=1 * (table["y"] == "login")), "replies.jsonl")
    table.loc[200] = ["login", {"error": "rate limit"}]
    save(table, "error.jsonl")
    pairs = make_lists().assign(id=range(300), grade=np.arange(300) % 3, word=["hit", "miss"] * 150)
    pairs.to_csv("pairs.csv")
    with pytest.raises(SystemExit):
        run(line)
    assert pd.Series(capsys.readouterr().err).str.contains(cause).item()

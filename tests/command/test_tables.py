"""The command on tables of scores."""

import csv
import io
import json
import os
import pickle
import re
import subprocess
import sys
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pandas as pd
import pytest
import skops.io
from numpy.testing import assert_allclose
from scipy.special import expit, log_softmax, softmax
from sklearn.linear_model import LogisticRegression
from tqdm import tqdm

import skbacon
from skbacon import (
    DecisionNetClassifier,
    LogitCalibrator,
    MinimumCostClassifier,
    TemperatureScaler,
    load_calibrator,
    save_calibrator,
)
from skbacon.__main__ import main
from skbacon._command import delimited
from skbacon._report import choosing, page
from skbacon._report.words import describe_adaptation
from tests.problems import make_scores

NAMES = ["dog", "cat", "émeu"]


def make_table(path="scores.csv", n_rows=600, seed=0, temperature=2, bias=0):
    logits, y = make_scores(n_rows, 3, seed, temperature)
    table = pd.DataFrame((logits + np.array([bias, 0, 0])).round(4), columns=NAMES)
    table.insert(0, "id", [f"{row:05}" for row in range(n_rows)])
    table.assign(y=np.array(NAMES)[y]).to_csv(path, index=False)
    return table[NAMES], np.array(NAMES)[y]


def run(line):
    main(line.split())


def figures(flags=""):
    run(f"scores.csv --label y --input logits --json figures.json {flags}")
    return json.loads(Path("figures.json").read_text(encoding="utf-8"))


@pytest.mark.usefixtures("_no_page")
@pytest.mark.parametrize(
    ("options", "expected"),
    [({"temperature": 1}, "Raw model"), ({}, "Temperature"), ({"bias": 5}, "Logit")],
)
def test_the_simplest_method_within_noise_of_the_best_is_recommended(options, expected, capsys):
    make_table(n_rows=1500, **options)
    found = figures("--write out.csv")
    assert found["recommended"] == expected
    assert found["test"]["passes"]
    assert found["gain_over_raw"]["beyond_noise"] == (expected != "Raw model")
    assert found["gain_over_temperature"]["beyond_noise"] or expected != "Logit"
    assert "It passes the calibration test" in capsys.readouterr().out
    written = pd.read_csv("out.csv")
    loss = -np.log([written.at[row, label] for row, label in written["y"].items()]).mean()
    assert loss == pytest.approx(found["calibrators"][expected]["log_loss"], rel=1e-5)


@pytest.mark.usefixtures("_no_page")
def test_fit_save_load_apply_and_the_printed_code_all_agree():
    X, y = make_table(bias=5)
    make_table("test.csv", seed=1, bias=5)
    new, _ = make_table("new.csv", seed=2, bias=5)
    pd.read_csv("new.csv", dtype={"id": str}).iloc[:, [3, 0, 1, 2]].to_parquet("new.parquet")
    found = figures("--test test.csv --apply new.csv --write first.csv --save model.skops")
    run("--load model.skops --apply new.parquet --write second.csv")
    exec(found["code"], built := {})
    expected = pd.DataFrame(LogitCalibrator().fit(X, y).predict_proba(new), columns=sorted(NAMES))
    assert_allclose(built["model"].predict_proba(new), expected, atol=1e-6)
    for path in "first.csv", "second.csv":
        written = pd.read_csv(path, dtype={"id": str})
        assert_allclose(written[expected.columns], expected, atol=1e-6)
        assert written["prediction"].tolist() == expected.idxmax(axis=1).tolist()
        assert written["id"][7] == "00007"
    assert written.columns.tolist() == [
        "émeu",
        "id",
        "dog",
        "cat",
        "dog_raw",
        "cat_raw",
        "émeu_raw",
        "prediction",
    ]


def test_one_binary_score_with_the_positive_classs_error_on_the_page():
    random = np.random.default_rng(0)
    score, is_fraud = expit(random.normal(0, 0.05, 2000)), random.random(2000) < 0.1
    pd.DataFrame({"p": score, "y": np.where(is_fraud, "yes", "no")}).to_csv(
        "scores.csv", index=False
    )
    run("scores.csv --label y --input proba --columns p --write out.csv --json figures.json")
    raw = json.loads(Path("figures.json").read_text(encoding="utf-8"))["calibrators"]["Raw model"]
    assert (raw["ece"], raw["ece_positive"]) == pytest.approx((0.4, 0.4), abs=0.02)
    assert f"{raw['ece_positive']:.4f}" in Path("report.html").read_text(encoding="utf-8")
    assert pd.read_csv("out.csv")["p"].mean() == pytest.approx(is_fraud.mean(), abs=0.01)


def test_text_stays_text():
    model = TemperatureScaler(classes=["=A1", "b"]).fit([[2, 0]] * 4, ["=A1"] * 3 + ["b"])
    skops.io.dump(model, "model.skops")
    typed = ["=1+1", "@x", "-2+3", "\xa0 +x", "-0.5", "1e3", " two, words ", 'a "b"\nc', "NA", ""]
    rows = [["note", "=A1", "b", "prediction"], *([each, 2, 0, "old"] for each in typed)]
    with Path("new.csv").open("w", newline="") as file:
        csv.writer(file).writerows(rows)
    run("--load model.skops --apply new.csv --write out.csv")
    with Path("out.csv").open(newline="") as file:
        header, *written = csv.reader(file)
    assert header == ["note", "'=A1", "b", "prediction_original", "'=A1_raw", "b_raw", "prediction"]
    assert [row[0] for row in written] == ["'" + each for each in typed[:4]] + typed[4:]
    assert written[0][1:] == ["0.75", "0.25", "old", "2", "0", "'=A1"]


@pytest.mark.usefixtures("_no_page")
def test_adapting_says_what_changed(capsys):
    make_table(n_rows=1500)
    make_table("same.csv", seed=1)
    make_table("drifted.csv", seed=1, temperature=0.7, bias=3)
    assert figures("--apply same.csv --adapt --save model.skops")["adaptation"]["changed"] == "none"
    capsys.readouterr()
    run("--load model.skops --apply drifted.csv --adapt")
    assert re.match(
        r"What changed: the inputs .* Expected accuracy: \d+\.\d% \(95%", capsys.readouterr().out
    )


@pytest.mark.parametrize(
    ("changed", "words"),
    [("priors", "class shares (p = 0.002)"), ("none", "nothing that shows without labels")],
)
def test_a_change_is_named_with_its_own_test(changed, words):
    found = {"changed": changed, "pvalue": 0.7, "priors_pvalue": 0.002}
    accuracy = {"value": 0.9, "low": 0.8, "high": 1}
    assert words in describe_adaptation(found | {"expected_accuracy": accuracy})


class Foreign:
    pass


@pytest.mark.parametrize(
    ("saved", "cause"),
    [
        (lambda: skops.io.dumps([Foreign(), os.getcwd]), "trusts only"),
        (lambda: skops.io.dumps(DecisionNetClassifier(None)), "trusts only"),
        (
            lambda: skops.io.dumps(LogisticRegression().fit([[0], [1]], [0, 1])),
            "not one of skbacon's",
        ),
        (lambda: pickle.dumps(TemperatureScaler()), "not a skops file"),
    ],
)
def test_load_trusts_only_our_calibrators(saved, cause, capsys):
    make_table()
    Path("model.skops").write_bytes(saved())
    with pytest.raises(SystemExit, match="1"):
        run("--load model.skops --apply scores.csv --write out.csv")
    assert cause in capsys.readouterr().err


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("scores.csv --label y", "--input logits or --input proba"),
        ("scores.csv --label y --input logits --write scores.csv", "overwrite"),
        ("scores.csv --label y --input logits --save a --json a", "overwrite"),
        ("scores.csv --label y --input logits --test scores.csv", "other rows"),
        ("scores.csv --label y --input logits --save no/model.skops", "folder"),
        ("scores.csv --label y --input logits --apply scores.csv", "needs --write"),
        ("scores.csv --label y --input logits --apply report.txt --write out.csv", "no column"),
        ("huge.csv --label y --input logits", "past the limit of 2 GiB"),
        ("--load model.skops", "needs --apply"),
    ],
)
def test_a_failed_run_leaves_every_file_as_it_was(line, cause, capsys):
    make_table(n_rows=60)
    for name in "report.html", "report.txt", "huge.csv":
        Path(name).write_text("before")
    os.truncate("huge.csv", 2**32)
    before = sorted(Path().iterdir())
    with pytest.raises(SystemExit):
        run(line)
    assert cause in capsys.readouterr().err
    assert sorted(Path().iterdir()) == before
    assert Path("report.html").read_text() == "before"


@pytest.mark.usefixtures("_no_page")
def test_probabilities_passed_as_logits_are_refused(capsys):
    X, y = make_table()
    pd.DataFrame(softmax(X, axis=1), columns=NAMES).assign(y=y).to_csv("scores.csv", index=False)
    with pytest.raises(SystemExit, match="1"):
        figures()
    assert "with --input proba" in capsys.readouterr().err


def test_a_name_that_the_console_cannot_show_stops_nothing(monkeypatch):
    X, y = make_table(n_rows=60)
    save_calibrator(TemperatureScaler().fit(X, y), "model.skops")
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(shown := io.BytesIO(), "ascii"))
    run("--load model.skops --apply scores.csv --write é.csv")
    sys.stdout.flush()
    assert rb"Wrote \xe9.csv" in shown.getvalue()


def test_ctrl_c_takes_one_line_and_harms_no_file(monkeypatch, capsys):
    make_table(n_rows=60)
    monkeypatch.setattr(page, "as_html", Mock(side_effect=KeyboardInterrupt))
    with pytest.raises(SystemExit, match="130"):
        figures("--write out.csv")
    assert capsys.readouterr().err == "skbacon: interrupted\n"
    assert [path.name for path in Path().iterdir()] == ["scores.csv"]


@pytest.mark.usefixtures("_no_page")
def test_a_log_gets_no_progress_bars(monkeypatch, capsys):
    skops.io.dump(TemperatureScaler().fit(*make_table(n_rows=60)), "model.skops")
    start = tqdm.__init__
    at_once = lambda *args, **options: start(*args, **options | {"delay": 0})  # noqa: E731
    monkeypatch.setattr(tqdm, "__init__", at_once)
    run("--load model.skops --apply scores.csv --write out.csv")
    assert "\r" not in capsys.readouterr().err


@pytest.mark.usefixtures("_no_page")
def test_the_positive_class_keeps_its_column_through_a_saved_model():
    random = np.random.default_rng(0)
    risk = expit(random.normal(-3, 1.5, 1000))
    y = np.where(random.random(1000) < risk / 4, "fraud", "ok")
    pd.DataFrame({"fraud_prob": risk, "y": y}).to_csv("scores.csv", index=False)
    run("scores.csv --label Y --input proba --columns FRAUD_PROB --write own.csv --save m.skops")
    run("--load m.skops --apply scores.csv --write new.csv")
    for path in "own.csv", "new.csv":
        assert pd.read_csv(path)["fraud_prob"].mean() == pytest.approx(risk.mean() / 4, abs=0.01)


def test_chunks_and_a_pipe_give_the_rows_of_a_whole_file(monkeypatch):
    X, y = make_table(n_rows=200)
    skops.io.dump(TemperatureScaler().fit(X, y), "model.skops")
    run("--load model.skops --apply scores.csv --write whole.csv")
    monkeypatch.setattr(delimited, "CHUNK_CHARACTERS", 1000)
    reading, writing = os.pipe()
    os.write(writing, Path("scores.csv").read_bytes())
    os.close(writing)
    run(f"--load model.skops --apply /dev/fd/{reading} --write parts.csv")
    os.close(reading)
    assert Path("parts.csv").read_bytes() == Path("whole.csv").read_bytes()


@pytest.mark.usefixtures("_no_page")
def test_an_apis_top_log_probabilities_with_a_class_named_none():
    logits, y = make_scores(400, 3, 0, 2)
    names, shown = ["A", "B", "None"], log_softmax(logits, axis=1).round(5)
    X = pd.DataFrame(shown, columns=names).where(shown > shown.min(1, keepdims=True))
    X.assign(y=(y := np.array(names)[y])).to_csv("top.csv", index=False)
    run("top.csv --label y --input log_proba --save model.skops --json figures.json")
    X[:9].to_csv("new.csv", index=False)
    run("--load model.skops --apply new.csv --write out.csv")
    exec(json.loads(Path("figures.json").read_text(encoding="utf-8"))["code"], built := {})
    expected = TemperatureScaler(input="log_proba").fit(X.fillna(-np.inf), y)
    for proba in (
        pd.read_csv("out.csv")[names],
        built["model"].predict_proba(X[:9].fillna(-np.inf)),
    ):
        assert_allclose(proba, expected.predict_proba(X[:9].fillna(-np.inf)), atol=1e-6)


def test_a_saved_rule_makes_the_predictions():
    model = TemperatureScaler().fit(*make_table(n_rows=60))
    rule = MinimumCostClassifier(model, [[0, 9, 9], [1, 0, 1], [1, 1, 0]]).fit()
    save_calibrator(rule, "rule.skops")
    X, _ = make_table(n_rows=60, seed=1)
    run("--load rule.skops --apply scores.csv --write out.csv")
    written = pd.read_csv("out.csv")["prediction"].tolist()
    assert written == rule.predict(X).tolist() != model.predict(X).tolist()


def test_work_on_scores_needs_no_torch():
    X, y = make_table(n_rows=60)
    X.assign(y=y, site=["a", "b"] * 30).to_csv("scores.csv", index=False)
    stored = Path(__file__).parents[1] / "fixtures/0.2.0/command"
    script = f"""
import sys

class Absent:
    def find_spec(self, name, *_):
        if name in ("torch", "skorch"):
            asked.append(name)
            raise ModuleNotFoundError(name)

asked = []
sys.meta_path.insert(0, Absent())
from skbacon import load_calibrator
from skbacon.__main__ import main

main("scores.csv --label y --input logits --adjust-for site --save m.skops".split())
main("--load m.skops --apply scores.csv --write out.csv".split())
main("--load m.skops --apply scores.csv --label y --period site --choose 1 --write o.csv".split())
load_calibrator({str(stored / "model.skops")!r})
assert not asked
"""
    environment = os.environ | {"PYTHONPATH": str(Path(skbacon.__file__).parents[1])}
    subprocess.run([sys.executable, "-c", script], check=True, env=environment)


@pytest.mark.usefixtures("_no_page")
@pytest.mark.parametrize(("temperature", "flags"), [(3, ""), (3, "--write own.csv"), (1, "")])
def test_a_sample_is_scored_but_the_saved_model_has_seen_every_row(temperature, flags, monkeypatch):
    monkeypatch.setattr(choosing, "_SCORED_ROWS", 200)
    X, y = make_table(n_rows=1500, temperature=temperature)
    assert figures(f"--save model.skops {flags}")["n_scored_rows"] == 200
    model = TemperatureScaler().fit(X, y)
    expected = softmax(X[model.classes_], axis=1) if temperature == 1 else model.predict_proba(X)
    assert_allclose(load_calibrator("model.skops").predict_proba(X), expected, atol=1e-9)
    if flags:
        written = pd.read_csv("own.csv")[model.classes_]
        assert_allclose(written, model.fit_predict_proba(X, y), atol=1e-6)


@pytest.mark.usefixtures("_no_page")
@pytest.mark.parametrize("path", ["scores.csv", "scores.parquet"])
def test_the_printed_code_reads_labels_that_are_floats(path):
    logits, y = make_scores(100, 3, 0, 5)
    table = pd.DataFrame(logits, columns=["0", "1", "2"]).assign(y=y.astype(float))
    table.to_csv("scores.csv")
    table.to_parquet("scores.parquet")
    run(f"{path} --label y --input logits --json figures.json")
    exec(json.loads(Path("figures.json").read_text(encoding="utf-8"))["code"], built := {})
    assert built["model"].classes_.tolist() == ["0", "1", "2"]

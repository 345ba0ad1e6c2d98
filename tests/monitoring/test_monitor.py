"""The table of a log, its alarm, and its plot."""

import pickle
import tracemalloc

import numpy as np
import pandas as pd
import polars as pl
import pytest
from matplotlib.figure import Figure
from scipy.special import expit, softmax
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import FixedThresholdClassifier

from skbacon import (
    GeometricCalibrator,
    LogitCalibrator,
    MonitorDisplay,
    OutputLayer,
    estimate_performance,
    monitor,
)
from skbacon._monitoring.alarm import Alarm

WEEKS = np.arange(1200) // 100


def labels_of(logits, random):
    return (logits + random.gumbel(size=logits.shape)).argmax(1)


@pytest.fixture(scope="module")
def log():
    """A calibrator, and twelve weeks of its input with a label in every third row."""
    random = np.random.default_rng(0)
    X = random.normal(0, 2, (3200, 3))
    y = labels_of(X, random)
    known = np.where(np.arange(1200) % 3, np.nan, y[:1200])
    return LogitCalibrator().fit(X[1200:], y[1200:]), X[:1200], known


def test_each_period_has_the_estimates_of_its_own_rows(log):
    (model, X, y), random = log, np.random.default_rng(0)
    periods, chances = random.permutation(WEEKS), random.uniform(0.1, 0.6, len(y))
    before = pickle.dumps(model)
    table = monitor(model, X, periods, y, chances=chances, pos_label=2, confidence_level=0.9)
    assert pickle.dumps(model) == before
    X, y, chances = X[periods == 5], y[periods == 5], chances[periods == 5]
    rows = np.flatnonzero(~np.isnan(y))
    options = {"chances": chances[rows], "pos_label": 2, "confidence_level": 0.9}
    expected = estimate_performance(model.predict_proba(X), rows, y[rows], **options)
    names = [metric + end for metric in expected.index for end in ("", "_low", "_high")]
    assert table.loc[5, names].tolist() == pytest.approx(expected.to_numpy().ravel())
    assert table.loc[5, ["n_rows", "n_labels"]].tolist() == [100, len(rows)]


def test_new_periods_change_nothing_in_the_old(log):
    model, X, y = log
    early = monitor(model, X[:500], WEEKS[:500], y[:500])
    pd.testing.assert_frame_equal(early, monitor(model, X, WEEKS, y).iloc[:5])


def test_the_evidence_has_a_mean_of_at_most_the_prior_that_was_spent():
    proba, mean = np.array([[0.7, 0.2, 0.1], [0.01, 0.9, 0.09]]), 0.0
    for first, second in np.ndindex(3, 3):
        alarm = Alarm(np.arange(3), None, 0.95)
        for row, truth in enumerate([first, second]):
            alarm.add(proba[[row]], np.array([truth]))
            alarm.end_period()
        mean += proba[0, first] * proba[1, second] * alarm.evidence
    assert mean == pytest.approx(2 / 22, rel=0.01)


def test_false_alarms_stay_rare_in_long_logs_of_unevenly_chosen_rows():
    random, n_alarmed = np.random.default_rng(0), 0
    for _ in range(40):
        alarm, p = Alarm(np.arange(2), None, 0.8), expit(random.normal(0.5, 0.5, (150, 10)))
        for row, truth in zip(p, 1 * (random.random(p.shape) < p), strict=True):
            alarm.add(np.c_[1 - row, row], truth)
            alarm.end_period()
            if alarm.is_on:
                n_alarmed += 1
                break
    assert n_alarmed <= 0.2 * 40


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        (lambda logits: 0.3 * logits, "overconfident"),
        (lambda logits: 4 * logits, "underconfident"),
        (lambda logits: logits + np.array([0, 0, 2]), "too low for class 2"),
        (lambda logits: logits - np.array([2, 0, 0]), "too high for class 0"),
        (lambda logits: logits[:, ::-1], "swapped for classes 0 and 2"),
    ],
)
def test_a_fault_raises_the_alarm_and_is_named(log, fault, cause):
    X = log[1]
    y = labels_of(np.where(WEEKS[:, None] >= 8, fault(X), X), np.random.default_rng(1))
    table = monitor(None, softmax(X, 1), WEEKS, y)
    assert not table["alarm"][:8].any()
    assert table["alarm"][9:].all()
    assert table["cause"].iloc[[0, -1]].tolist() == ["", cause]


def test_the_alarm_ends_soon_after_a_repair_however_large_the_fault_was(log):
    X = np.tile(log[1], (2, 1))
    periods = np.arange(len(X)) // 200
    y = labels_of(np.where(periods[:, None] < 4, -X, X), np.random.default_rng(0))
    alarm = monitor(None, softmax(X, 1), periods, y)["alarm"]
    assert alarm[:4].all()
    assert not alarm[8:].any()


def test_labels_that_were_certain_beside_a_draw_count_for_themselves_and_raise_no_alarm(log):
    model, X, y = log
    is_complaint = np.arange(len(y)) % 6 == 1
    both = np.where(is_complaint, model.predict_proba(X).argmin(1), y)
    table = monitor(model, X, WEEKS, both, chances=np.where(is_complaint, 1, 0.4))
    plain = monitor(model, X, WEEKS, y)
    assert table["evidence"].tolist() == pytest.approx(plain["evidence"].tolist())
    assert table["accuracy"].mean() == pytest.approx(plain["accuracy"].mean() * 5 / 6, abs=0.01)


def test_neither_one_slip_nor_a_slight_error_raises_the_alarm():
    assert not monitor(None, [0.0] * 5, [1] * 5, [0, 0, 1, 0, 0])["alarm"].any()
    random = np.random.default_rng(0)
    z = random.normal(0, 2, 100_000)
    y = random.random(len(z)) < expit(0.93 * z + 0.1)
    assert not monitor(None, expit(z), np.arange(len(z)) // 20_000, y)["alarm"].any()


def test_drift_is_named_without_labels():
    random = np.random.default_rng(0)
    y = np.r_[random.integers(3, size=2500), random.choice(3, 500, p=[0.7, 0.2, 0.1]), [0] * 20]
    X = 3 * np.eye(3, 8)[y] + random.normal(size=(len(y), 8))
    X[2000:2500] += 1
    X[2000] *= 1e4
    model = GeometricCalibrator(OutputLayer(np.eye(3, 8))).fit(X[:1500], y[:1500])
    table = monitor(model, X[1500:], np.arange(1520) // 500)
    assert table["drift"].tolist() == ["none", "inputs", "priors", "unknown"]
    assert not table["alarm"].any()
    assert table["accuracy"].tolist() == pytest.approx(table["expected_accuracy"].tolist())
    assert table[["accuracy_low", "accuracy_high"]].to_numpy().tolist() == [[0, 1]] * 4


def test_another_librarys_classifier_is_judged_by_its_own_decisions(log):
    X, y = log[1], np.where(log[1][:, 0] + log[1][:, 1] ** 2 > 4, "yes", "no")
    model = FixedThresholdClassifier(LogisticRegression(), threshold=0.2).fit(X, y)
    row = monitor(model, X, np.zeros(len(y)), y).iloc[0]
    assert (row["accuracy"], row["drift"]) == (pytest.approx(model.score(X, y)), "unknown")


@pytest.mark.parametrize(
    "y",
    [
        ["b", None, "a"],
        ["b", np.nan, "a"],
        pd.Series(["b", pd.NA, "a"], index=[7, 8, 9], dtype="string"),
        pd.Categorical(["b", None, "a"]),
        pl.Series(["b", None, "a"]),
        np.ma.masked_equal(["b", "?", "a"], "?"),
    ],
)
def test_a_label_may_be_missing_in_any_way(y):
    row = monitor(None, [0.9, 0.8, 0.7], pl.Series(["w1"] * 3), y).loc["w1"]
    assert row["n_labels"] == 2
    assert (row["accuracy_low"], row["accuracy_high"]) == pytest.approx((1 / 3, 2 / 3))


def test_labels_that_people_picked_are_left_out(log):
    model, X, y = log
    chances, wrong = np.where(np.isnan(y), np.nan, 1 / 3), model.predict_proba(X).argmin(1)
    with pytest.warns(UserWarning, match="800 labels have no chance"):
        table = monitor(model, X, WEEKS, np.where(np.isnan(y), wrong, y), chances=chances)
    pd.testing.assert_frame_equal(table, monitor(model, X, WEEKS, y))


def test_the_probabilities_of_a_long_period_are_never_all_held():
    proba, periods = np.broadcast_to(np.full(400, 1 / 400), (20_000, 400)), np.zeros(20_000)
    tracemalloc.start()
    monitor(None, proba, periods)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < proba.nbytes / 10


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"y": [0, 1]}, "NaN or None where"),
        ({"y": np.full(1200, -1)}, "unknown labels"),
        ({"periods": [1]}, "one for each of 1200"),
        ({"chances": np.full(1200, 3)}, "at most 1"),
        ({"chances": [0.5]}, "NaN where a row was not drawn"),
        ({"labels": [0, 1, 2]}, "estimator=None"),
    ],
)
def test_bad_input_is_refused(log, change, message):
    with pytest.raises(ValueError, match=message):
        monitor(log[0], log[1], **{"periods": WEEKS, "y": log[2]} | change)


def test_the_display_shows_estimates_where_there_are_labels_and_marks_the_alarm(log):
    model, X, y = log
    y = np.where(WEEKS == 3, np.nan, np.where(WEEKS > 7, X.argmin(1), y))
    periods = [f"$week {week}" for week in WEEKS]
    display = MonitorDisplay.from_estimator(model, X, periods, y, ax=Figure().subplots())
    expected = display.table["accuracy"].where(display.table["n_labels"] > 0)
    np.testing.assert_array_equal(display.line_.get_ydata(), expected)
    assert np.flatnonzero(expected.isna()).tolist() == [3]
    shaded = display.ax_.collections[-1].get_paths()[0].vertices[:, 0]
    assert (shaded.min(), shaded.max()) == (7.5, 11.5)
    assert display.ax_.get_xticklabels()[-1].get_text() == r"\$week 11"
    with pytest.raises(ValueError, match="metric must be one of"):
        MonitorDisplay(display.table, metric="recall").plot()

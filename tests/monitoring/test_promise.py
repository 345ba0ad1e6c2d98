"""A rule's promise, and the decisions that were logged."""

import numpy as np
import pytest
from scipy.special import softmax

from skbacon import (
    Abstainer,
    GuaranteedThreshold,
    SetPredictor,
    TemperatureScaler,
    monitor,
)
from skbacon._core.description import Promise, Rule
from skbacon._monitoring.estimates import LabelledRows
from skbacon._monitoring.predictions import Predictions
from skbacon._monitoring.promise import PromiseTest

WEEKS = np.arange(3000) // 500


def draw(seed):
    random = np.random.default_rng(seed)
    X = random.normal(0, 3, (3000, 3))
    return X, (X + random.gumbel(size=X.shape)).argmax(1)


@pytest.fixture(scope="module")
def model():
    return TemperatureScaler().fit(*draw(0))


@pytest.mark.parametrize(
    ("make", "options", "metric"),
    [
        (Abstainer, {"max_error": 0.1}, "error"),
        (GuaranteedThreshold, {"min_recall": 0.9, "pos_label": 2}, "recall"),
        (GuaranteedThreshold, {"min_precision": 0.9, "pos_label": 2}, "precision"),
        (SetPredictor, {"coverage": 0.9}, "coverage"),
        (SetPredictor, {"coverage": 0.9, "per_class": True}, "coverage"),
    ],
)
def test_the_promised_metric_is_estimated_and_a_breach_is_found(model, make, options, metric):
    rule = make(model, **options).fit(*draw(1))
    X, y = draw(2)
    y[2000::3] = draw(3)[1][2000::3]
    table = monitor(rule, X, WEEKS, y)
    X, last = X[2500:], y[2500:]
    is_right = rule.predict(X) == last
    expected = {
        "error": lambda: ~is_right[rule.accept(X)],
        "recall": lambda: is_right[last == 2],
        "precision": lambda: is_right[rule.predict(X) == 2],
        "coverage": lambda: rule.predict_set(X)[np.arange(500), last],
    }[metric]().mean()
    assert table[metric].iloc[-1] == pytest.approx(expected)
    assert table["broken"].tolist() == [False] * 4 + [True] * 2
    assert table["promised"].iloc[0] == next(iter(options.values()))

    few = monitor(rule, draw(2)[0], WEEKS, np.where(np.arange(3000) % 2, np.nan, y)).iloc[-1]
    assert few[f"{metric}_low"] < expected < few[f"{metric}_high"]
    assert few["broken"]


def test_one_class_can_break_a_coverage_that_holds_over_all(model):
    rule = SetPredictor(model, per_class=True).fit(*draw(1))
    X, y = draw(2)
    is_covered = rule.predict_set(X)[np.arange(3000), y]
    is_kept = np.where(y == 0, ~is_covered | (np.arange(3000) % 4 == 0), is_covered)
    row = monitor(rule, X[is_kept], np.zeros(is_kept.sum()), y[is_kept]).iloc[0]
    assert row["coverage"] > 0.9
    assert row["broken"]


@pytest.mark.parametrize("chance_of_misses", [0.05, 0.9])
def test_a_recall_at_its_bound_is_seldom_called_broken_however_rows_are_drawn(chance_of_misses):
    random = np.random.default_rng(0)
    rule = Rule("flagged", None, None, Promise("recall", 0.8, 1))
    predictions = Predictions.of(np.eye(2)[1 * (np.arange(200) >= 40)], 1)
    chances = np.where(predictions.predicted, 0.3, chance_of_misses)
    n_broken = 0
    for _ in range(30):
        test = PromiseTest(rule, np.arange(2), 0.8)
        for _ in range(40):
            rows = np.flatnonzero(random.random(200) < chances)
            ones = np.ones(len(rows), int)
            test.judge_period(predictions, LabelledRows(rows, ones, ones, chances[rows]))
            if test.is_on:
                n_broken += 1
                break
    assert n_broken <= 0.2 * 30


def test_a_rule_that_accepts_nothing_breaks_nothing(model):
    rule = Abstainer(model, max_error=0.1).fit(*draw(1))
    row = monitor(rule, np.zeros((50, 3)), [1] * 50, [2] * 50).iloc[0]
    assert row[["error_low", "error_high", "broken"]].tolist() == [0, 1, False]


def test_the_logged_decisions_are_the_ones_that_are_judged(model):
    X, y = draw(2)
    decided = np.where(softmax(X, 1)[:, 2] > 0.1, 2, X.argmax(1))
    for estimator, inputs in (None, softmax(X, 1)), (model, X):
        table = monitor(estimator, inputs, WEEKS[::-1], y, y_pred=decided, pos_label=2)
        assert table.loc[5, "accuracy"] == pytest.approx(np.mean((decided == y)[:500]))
        assert table.loc[5, "recall"] == pytest.approx(np.mean(decided[:500][y[:500] == 2] == 2))
    with pytest.raises(ValueError, match="y_pred"):
        monitor(model, X, WEEKS, y, y_pred=decided[:9])

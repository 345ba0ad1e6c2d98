"""Choosing rows, and intervals that hold however wrong the model is."""

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import brentq
from scipy.special import expit, softmax
from scipy.stats import binom, binomtest
from sklearn import metrics

from skbacon import choose_rows_to_label, estimate_performance
from skbacon._monitoring.estimates import LabelledRows, make_ratios
from skbacon._monitoring.intervals import Ratio, ratio_intervals
from skbacon._monitoring.predictions import Predictions

N = 2000


def true_metrics(proba, y, y_pred):
    scores = metrics.precision_score, metrics.recall_score, metrics.f1_score
    return [
        metrics.accuracy_score(y, y_pred),
        metrics.log_loss(y, proba),
        *(score(y == 1, y_pred == 1) for score in scores),
        np.mean(y == 1),
    ]


def problem(name):
    """Probabilities, labels and decisions."""
    random = np.random.default_rng(0)
    p, rare = expit(random.normal(0, 4, N)), expit(random.normal(-6, 2, N))
    sure = np.where(np.arange(N) % 10, 1e-6, 0.6)
    said, true = {
        "calibrated": (p, p),
        "inverted": (p, 1 - p),
        "unrelated": (p, 0.3),
        "sure and wrong": (sure, np.where(sure < 0.1, 0.04, 1)),
        "rare": (rare, rare),
        "rare and unseen": (rare, rare + 0.01),
    }[name]
    return np.c_[1 - said, said], 1 * (random.random(N) < true), 1 * (said > 0.2)


def repeat(proba, y, y_pred, draw, n_draws=120):
    """The estimates and ends of many samples, solved at once."""
    predictions, ratios = Predictions.of(proba, 1, y_pred), []
    for seed in range(n_draws):
        rows, chances = draw(seed)
        sample = LabelledRows(rows, y[rows], proba[rows, y[rows]], chances)
        ratios += make_ratios(predictions, sample).values()
    return ratio_intervals(ratios, 0.95).reshape(n_draws, 6, 3).transpose(2, 0, 1)


@pytest.mark.parametrize("pos_label", [None, 1])
@pytest.mark.parametrize(
    "name", ["calibrated", "inverted", "unrelated", "sure and wrong", "rare", "rare and unseen"]
)
def test_the_intervals_hold_however_wrong_the_model_is(name, pos_label):
    proba, y, y_pred = problem(name)

    def draw(seed):
        options = {"y_pred": y_pred, "pos_label": pos_label, "random_state": seed}
        return choose_rows_to_label(proba, 100, **options)

    (_, low, high), truth = repeat(proba, y, y_pred, draw), true_metrics(proba, y, y_pred)
    held = (low - 1e-9 <= truth) & (truth <= high + 1e-9)
    assert held.sum(0).min() >= binom.ppf(0.001, len(held), 0.95)


def test_chances_undo_a_design_that_the_probabilities_know_nothing_of():
    proba, y, y_pred = problem("unrelated")
    chances = np.where(y == y_pred, 0.03, 0.15)

    def draw(seed):
        rows = np.flatnonzero(np.random.default_rng(seed).random(N) < chances)
        return rows, chances[rows]

    (estimate, low, high), accuracy = repeat(proba, y, y_pred, draw)[..., 0], np.mean(y == y_pred)
    assert estimate.mean() == pytest.approx(accuracy, abs=0.03)
    assert np.mean((low <= accuracy) & (accuracy <= high)) >= 0.9


def test_a_good_model_gives_narrower_intervals_than_wilsons():
    proba, y, _ = problem("calibrated")
    y_pred = proba.argmax(1)
    ends = repeat(
        proba, y, y_pred, lambda seed: choose_rows_to_label(proba, 100, random_state=seed)
    )
    wilson = binomtest(round(100 * np.mean(y == y_pred)), 100).proportion_ci(method="wilson")
    assert np.mean(ends[2] - ends[1], 0)[0] < 0.92 * (wilson.high - wilson.low)


@pytest.mark.parametrize("k", [0, 1, 7, 20, 30])
def test_one_share_gets_the_wider_of_wilsons_and_the_likelihood_ratios_ends(k):
    def excess(p):
        return 2 * (binom.logpmf(k, 30, k / 30) - binom.logpmf(k, 30, p)) - 3.841459

    wilson = binomtest(k, 30).proportion_ci(method="wilson")
    low = min(wilson.low, brentq(excess, 1e-9, k / 30)) if k else 0
    high = max(wilson.high, brentq(excess, k / 30, 1 - 1e-9)) if k < 30 else 1
    ratio = Ratio(np.array([0, 1e9]), np.array([1e9, 0]), np.array([k / 30]), np.array([30]))
    assert ratio_intervals([ratio], 0.95)[0] == pytest.approx([k / 30, low, high], abs=1e-4)


@pytest.mark.parametrize("by_chances", [False, True])
def test_with_every_label_the_metrics_are_scikit_learns(by_chances):
    random = np.random.default_rng(0)
    proba, y = softmax(random.normal(size=(200, 3)), 1), random.integers(3, size=200)
    y_pred, (rows, chances) = random.integers(3, size=200), choose_rows_to_label(proba, 200)
    table = estimate_performance(
        proba, rows, y[rows], chances=chances if by_chances else None, y_pred=y_pred, pos_label=1
    )
    assert list(table.index) == ["accuracy", "log_loss", "precision", "recall", "f1", "prevalence"]
    for column in "estimate", "low", "high":
        assert table[column].tolist() == pytest.approx(true_metrics(proba, y, y_pred))


def test_recall_leans_on_the_model_until_the_labels_contradict_it():
    p, y = np.r_[np.full(10, 0.6), np.full(1990, 0.03)], np.r_[np.ones(6), np.zeros(1994)]
    rows = np.arange(20)  # No missed row is among them, and the model expects 59.4 in the rest.
    recall = estimate_performance(p, rows, y[rows], pos_label=1).loc["recall", "estimate"]
    assert recall == pytest.approx(6 / (6 + 59.4), abs=0.01)
    y[10::2], rows = 1, np.arange(50)
    recall = estimate_performance(p, rows, y[rows], pos_label=1).loc["recall", "estimate"]
    assert recall == pytest.approx(6 / (6 + 995), rel=0.01)


@pytest.mark.parametrize("n_labels", [1, 2, 5])
def test_the_accuracys_interval_holds_with_very_few_chosen_rows(n_labels):
    proba, y, y_pred = problem("rare")

    def draw(seed):
        return choose_rows_to_label(proba, n_labels, y_pred=y_pred, pos_label=1, random_state=seed)

    (_, low, high), accuracy = repeat(proba, y, y_pred, draw)[..., 0], np.mean(y == y_pred)
    assert np.mean((low <= accuracy) & (accuracy <= high)) >= 0.9


def test_what_the_labels_cannot_tell_is_left_open():
    p = np.r_[np.full(990, 0.01), np.full(10, 0.99)]
    table = estimate_performance(p, np.arange(50), np.zeros(50, int), pos_label=1)
    assert table.loc["precision"].tolist() == pytest.approx([0.99, 0, 1])
    assert table.loc["recall", ["low", "high"]].tolist() == pytest.approx([0, 1])
    assert estimate_performance(p, [], []).loc["accuracy"].tolist() == pytest.approx([0.99, 0, 1])
    never_flags = estimate_performance(p / 10, np.arange(50), np.zeros(50, int), pos_label=1)
    assert never_flags.loc["precision"].tolist() == [0, 0, 1]
    assert np.isfinite(never_flags).all(axis=None)


@pytest.mark.parametrize("pos_label", [None, 1])
def test_rows_are_drawn_as_often_as_their_chances_say(pos_label):
    p = np.r_[0.5, 0.55, 0.9, 0.99, np.full(8, 0.001), np.zeros(8)]
    counts, said = np.zeros(20), np.zeros(20)
    for seed in range(600):
        rows, chances = choose_rows_to_label(p, 6, pos_label=pos_label, random_state=seed)
        assert len(set(rows)) == 6
        counts[rows], said[rows] = counts[rows] + 1, chances
    assert (said.sum(), said.max()) == pytest.approx((6, 1))
    assert said.min() >= 0.4 * 6 / 20
    assert counts / 600 == pytest.approx(said, abs=0.065)


def test_classes_are_paired_by_name_and_a_vector_is_of_the_positive_class():
    proba, y, _ = problem("calibrated")
    rows, chances = choose_rows_to_label(proba, 60, pos_label=1, random_state=0)
    expected = estimate_performance(proba, rows, y[rows], chances=chances, pos_label=1)
    names, frame = np.array(["stay", "churn"]), pd.DataFrame(proba, columns=["stay", "churn"])
    for y_proba, labels in (frame, None), (proba, names), (proba[:, 1], None):
        options = {"pos_label": "churn", "labels": labels}
        assert (choose_rows_to_label(y_proba, 60, random_state=0, **options)[0] == rows).all()
        table = estimate_performance(y_proba, rows, names[y[rows]], chances=chances, **options)
        pd.testing.assert_frame_equal(table, expected, atol=1e-6)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"rows": [0, 0]}, "repeats a row"),
        ({"rows": [0, -1]}, "rows has -1"),
        ({"rows": [True, False, True]}, "flatnonzero"),
        ({"y_true": [0, 1, 1]}, "3 labels for 2 rows"),
        ({"chances": [0.5, 20]}, "not weights"),
        ({"chances": [0.5, np.nan]}, "above 0"),
        ({"chances": [0.5]}, "one for each"),
        ({"pos_label": 2, "labels": [0, 1]}, "none of the classes"),
        ({"y_proba": [[2, -1]] * 3}, "softmax"),
        ({"confidence_level": 95}, "between 0 and 1"),
    ],
)
def test_bad_input_is_refused(change, message):
    arguments = {"y_proba": [0.2, 0.4, 0.9], "rows": [0, 2], "y_true": [0, 1]}
    with pytest.raises(ValueError, match=message):
        estimate_performance(**arguments | change)


def test_no_more_rows_are_chosen_than_there_are():
    with pytest.raises(ValueError, match="more than the 2 rows"):
        choose_rows_to_label([0.2, 0.9], 3)

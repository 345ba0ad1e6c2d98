"""Two classes are judged by the positive one, and rounding decides no tie."""

import matplotlib.pyplot as plt
import numpy as np
import pytest

import skbacon
from skbacon import expected_calibration_error as ece

# Every risk is 0.1 too low, so the predicted class is as often too sure as too modest.
RISK = np.repeat([0.3, 0.7], 100)
Y = np.r_[np.arange(100) < 40, np.arange(100) < 80]


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    plt.close("all")


@pytest.mark.parametrize(
    "metric", [ece, skbacon.maximum_calibration_error, skbacon.smooth_calibration_error]
)
def test_the_metrics_judge_the_positive_class(metric):
    assert metric(Y, RISK) == pytest.approx(0.1)
    assert metric(Y, np.c_[1 - RISK, RISK]) == pytest.approx(0.1)
    assert metric(Y, RISK, scope="top") == pytest.approx(0, abs=1e-9)


def test_so_do_the_scorer_the_comparison_and_the_diagram():
    class Model:
        classes_ = np.array([False, True])

        def predict_proba(self, X):
            return np.c_[1 - X, X]

    assert skbacon.neg_ece_scorer(Model(), RISK, Y) == pytest.approx(-0.1)
    options = {"input": "proba", "calibrators": {}, "n_bootstrap": 50}
    row = skbacon.compare_calibrators(None, RISK, Y, RISK, Y, **options).iloc[0]
    assert row["ece_low"] < row["ece"] == pytest.approx(0.1)
    display = skbacon.ReliabilityDisplay.from_estimator(Model(), RISK, Y)
    assert (display.ax_.get_title(), display.ax_.get_ylabel()) == ("ECE 0.100", "Observed rate")
    display = skbacon.ReliabilityDisplay.from_predictions(Y, RISK, scope="top")
    assert (display.ax_.get_title(), display.ax_.get_ylabel()) == ("ECE 0.000", "Accuracy")


@pytest.mark.parametrize("dtype", [np.float64, np.float32, np.float16])
@pytest.mark.parametrize("is_complement", [False, True])
def test_a_value_on_an_edge_or_a_threshold_reaches_it(dtype, is_complement):
    steps = np.arange(1, 20)
    risk = 1 - ((20 - steps) / 20).astype(dtype) if is_complement else (steps / 20).astype(dtype)
    if is_complement and dtype == np.float16:
        risk, steps = risk[9:], steps[9:]  # Lower ones have lost too many digits.
    y = steps % 2
    table = skbacon.calibration_table(y, risk, n_bins=20)
    assert (20 * table["lower"]).round().tolist() == steps.tolist()
    thresholds = np.linspace(0, 1, 21)[steps]
    curve = skbacon.DecisionCurveDisplay.from_predictions(y, risk, thresholds=thresholds).table
    assert curve["flagged"].tolist() == (20 - steps).tolist()


def test_a_risk_that_is_really_lower_does_not():
    thresholds = [1e-20, 0.15, 1 - 1e-12]
    risk = [0, 0.15 - 1e-12, 1 - 2e-12, 1]
    display = skbacon.DecisionCurveDisplay.from_predictions([0, 1] * 2, risk, thresholds=thresholds)
    assert display.table["flagged"].tolist() == [3, 2, 1]


def test_float32_in_a_list():
    y = np.arange(40) >= 3
    confidence = np.repeat(np.float32([0.95, 0.9]), 20)
    assert ece(y, confidence.tolist(), n_bins=10) == pytest.approx(0, abs=1e-7)


def test_a_probability_ties_with_the_complement_of_its_complement():
    # One of two tied rows is wrong, so the error is a half at either coverage.
    assert skbacon.area_under_risk_coverage([1, 1], [0.07, 0.93]) == pytest.approx(0.5)

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from relplot import smECE
from scipy.special import softmax
from scipy.stats import norm
from sklearn.linear_model import LogisticRegression

from skbacon import area_under_risk_coverage, neg_aurc_scorer, smooth_calibration_error
from tests.problems import make_scores


@pytest.mark.parametrize("temperature", [0.5, 1, 3])
@pytest.mark.parametrize("n_classes", [2, 10])
def test_the_smooth_error_is_relplots(temperature, n_classes):
    logits, y = make_scores(2000, n_classes, temperature=temperature)
    proba = softmax(logits, axis=1)
    # relplot counts the rows at the end of its grid by half.
    y, proba = y[proba.max(1) < 0.999], proba[proba.max(1) < 0.999]
    expected = smECE(proba.max(1), 1 * (proba.argmax(1) == y))
    assert smooth_calibration_error(y, proba, scope="top") == pytest.approx(expected, abs=0.002)


@pytest.mark.parametrize("temperature", [1, 3])
def test_the_smooth_error_follows_its_definition_up_to_certainty(temperature):
    logits, y = make_scores(500, 2, temperature=temperature)
    proba, grid = softmax(logits, axis=1), np.linspace(0.0005, 0.9995, 1000)[:, None]
    found, top = smooth_calibration_error(y, proba, scope="top"), proba.max(1)
    kernel = sum(norm.pdf(grid, centre, found) for centre in (top, -top, 2 - top))
    assert np.abs(kernel @ ((proba.argmax(1) == y) - top)).mean() / 500 == pytest.approx(
        found, abs=2e-4
    )


def test_a_constant_forecast_is_off_by_its_gap():
    assert smooth_calibration_error([0] * 6 + [1] * 4, [[0.9, 0.1]] * 10) == pytest.approx(
        0.3, abs=1e-3
    )


def test_the_area_by_hand():
    # From the surest on, the errors are 0/1, 1/2, 1/3 and 2/4.
    assert area_under_risk_coverage([1, 0, 1, 0], [0.9, 0.8, 0.7, 0.6]) == pytest.approx(1 / 3)


@given(st.integers(0, 999))
def test_the_area_ignores_the_order_of_tied_rows_and_counts_weights_as_copies(seed):
    logits, y = make_scores(50, 2, seed)
    random, p = np.random.default_rng(seed), softmax(logits, axis=1)[:, 1].round(1)
    order, counts = random.permutation(50), random.integers(1, 4, 50)
    assert area_under_risk_coverage(y[order], p[order]) == pytest.approx(
        area_under_risk_coverage(y, p)
    )
    assert area_under_risk_coverage(y, p, sample_weight=counts) == pytest.approx(
        area_under_risk_coverage(y.repeat(counts), p.repeat(counts))
    )


def test_the_scorer(problem):
    model = LogisticRegression().fit(problem.X, problem.y)
    proba = model.predict_proba(problem.X_test)
    is_wrong = (proba.argmax(1) != problem.y_test)[np.argsort(-proba.max(1))]
    expected = np.mean(is_wrong.cumsum() / np.arange(1, 2001))
    assert neg_aurc_scorer(model, problem.X_test, problem.y_test) == pytest.approx(-expected)

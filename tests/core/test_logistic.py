import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit
from sklearn.linear_model import LogisticRegression

from skbacon._core.logistic import damped_newton, fisher_information, fit_intercept, fit_logistic


@pytest.mark.parametrize("ridge", [1e-9, 5.0])
def test_the_fit_is_scikit_learns(ridge):
    random = np.random.default_rng(0)
    design, weights = random.normal(size=(200, 3)), random.random(200)
    y = design @ [2, -1, 0] > random.logistic(size=200)
    peer = LogisticRegression(C=1 / ridge, fit_intercept=False, solver="newton-cholesky", tol=1e-12)
    expected = peer.fit(design, y, weights).coef_[0]
    assert_allclose(fit_logistic(design, y, weights, ridge=ridge), expected, atol=1e-8)


def test_a_table_of_counts_gives_its_log_odds_ratio_and_woolfs_variance():
    design, rows, events = np.array([[1.0, 0], [1, 1]]), np.array([50, 40]), np.array([10, 30])
    coefficients = fit_logistic(design, events / rows, rows, offset=-1.0)
    assert_allclose(coefficients, [np.log(10 / 40) + 1, np.log(12)])
    covariance = np.linalg.inv(fisher_information(design, events / rows, rows))
    assert covariance[1, 1] == pytest.approx(1 / 10 + 1 / 40 + 1 / 30 + 1 / 10)


def test_steps_that_would_diverge_are_halved():
    found = damped_newton(
        lambda x: np.log(np.cosh(x[0])), lambda x: np.sinh(2 * x) / 2, np.array([3.0]), 1e-12
    )
    assert_allclose(found, 0, atol=1e-8)


@pytest.mark.parametrize("n_events", [1e-6, 2, 5.999])
def test_the_intercept_gives_the_number_of_events(n_events):
    log_odds, weights = np.array([300.0, -300, 0]), np.array([1.0, 2, 3])
    intercept = fit_intercept(log_odds, n_events, weights)
    assert weights @ expit(log_odds + intercept) == pytest.approx(n_events)

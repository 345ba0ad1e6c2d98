"""Logistic regression by Newton's method, and the intercept that gives a number of events."""

from collections.abc import Callable

import numpy as np
from scipy.special import expit, logit

from skbacon._core.arrays import Array

_MAX_HALVINGS = 20
_MAX_INTERCEPT_STEPS = 200
# The error that is left after a step of Newton's is about its square.
_LAST_INTERCEPT_STEP = 1e-6


def fit_logistic(
    design: Array,
    y: Array,
    weights: Array,
    *,
    offset: Array | float = 0.0,
    ridge: float = 0.0,
    tolerance: float = 1e-8,
) -> Array:
    """The coefficients for which the log odds ``offset + design @ coefficients`` fit `y` best.

    `y` is 0, 1, or the share of a row's weight that had the event. The penalty is
    ``ridge / 2`` times the squared coefficients. The search starts from 0, so standardise the
    columns and put the log odds of the base rate in `offset`. Rows are worked on in the precision
    of `design`.
    """
    y = y.astype(design.dtype)
    weights = weights.astype(design.dtype)
    identity = np.eye(design.shape[1])

    def log_odds(coefficients: Array) -> Array:
        return np.asarray(offset + design @ coefficients.astype(design.dtype))

    def loss(coefficients: Array) -> float:
        penalty = ridge * float(coefficients @ coefficients) / 2
        return binary_log_loss(log_odds(coefficients), y, weights) + penalty

    def newton_step(coefficients: Array) -> Array:
        proba = expit(log_odds(coefficients))
        gradient = (weights * (proba - y)) @ design + ridge * coefficients
        hessian = fisher_information(design, proba, weights) + ridge * identity
        return np.linalg.lstsq(hessian, gradient)[0]

    return damped_newton(loss, newton_step, np.zeros(design.shape[1]), tolerance)


def fit_intercept(log_odds: Array, n_events: float, weights: Array | None = None) -> float:
    """What to add to finite `log_odds` so that they expect `n_events` events.

    `n_events` must lie strictly between 0 and the total weight.
    """
    weights = np.ones(len(log_odds)) if weights is None else weights
    total = weights.sum()
    base_rate = logit(n_events / total)
    # At these, every row lies below the base rate, and above it.
    low = base_rate - log_odds.max() - 1
    high = base_rate - log_odds.min() + 1
    intercept = base_rate - weights @ log_odds / total
    # Newton's method on the log odds of the expected rate, which is nearly linear in the intercept.
    with np.errstate(all="ignore"):  # What overflows leaves the bracket, which is then halved.
        for _ in range(_MAX_INTERCEPT_STEPS):
            proba = 1 / (1 + np.exp(-intercept - log_odds, dtype=np.float64))
            weighted = weights * proba
            expected = weighted.sum()
            if expected < n_events:
                low = intercept
            else:
                high = intercept
            slope = (expected - weighted @ proba) * total / (expected * (total - expected))
            step = (base_rate - logit(expected / total)) / slope
            if abs(step) < _LAST_INTERCEPT_STEP:
                return float(intercept + step)
            intercept = intercept + step if low < intercept + step < high else (low + high) / 2
    return float(intercept)


def damped_newton(
    loss: Callable[[Array], float],
    newton_step: Callable[[Array], Array],
    start: Array,
    tolerance: float,
    max_steps: int = 100,
) -> Array:
    """Minimise a convex loss, halving any step that would raise it.

    `newton_step` gives the inverse Hessian times the gradient. It is called before `loss` in each
    round, so it may update the loss's penalty. The last step is one that gains under `tolerance`.
    """
    parameters = start
    for _ in range(max_steps):
        step = newton_step(parameters)
        before = loss(parameters)
        for size in 0.5 ** np.arange(_MAX_HALVINGS):
            trial = parameters - size * step
            after = loss(trial)
            if after <= before:
                parameters = trial
                break
        if before - after < tolerance:
            break
    return parameters


def binary_log_loss(log_odds: Array, y: Array, weights: Array) -> float:
    """The weighted sum of the log losses, in nats. `y` holds floats from 0 to 1."""
    # In this form nothing overflows, and a small loss is not the difference of two large numbers.
    losses = np.log1p(np.exp(-np.abs(log_odds))) + ((log_odds > 0) - y) * log_odds
    return float((weights * losses).sum(dtype=np.float64))


def fisher_information(design: Array, proba: Array, weights: Array) -> Array:
    """The Hessian of that loss by the coefficients. At the fit, its inverse is their covariance."""
    return np.asarray(design.T * (weights * proba * (1 - proba)) @ design)

"""The figures by which a risk model is validated, each with an interval."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.optimize import brentq, isotonic_regression, minimize
from scipy.special import expit, gammaincinv, logit, ndtr, ndtri

from skbacon._core.arrays import Array
from skbacon._core.naming import public
from skbacon._core.validation import check_fraction
from skbacon._core.warnings import warn_caller
from skbacon._metrics.events import Events, read_events, wilson_interval

# An estimate, and the ends of its interval.
_Figure = tuple[float, float, float]
# Takes what a row adds to a figure's error at each risk, with the event and without it. Returns
# the figure's variance over what it would be if the weights counted independent rows.
_Effect = Callable[[Array, Array], float]


@public
def risk_summary(
    y_true: ArrayLike,
    y_proba: ArrayLike,
    *,
    labels: ArrayLike | None = None,
    pos_label: Any = None,
    sample_weight: ArrayLike | None = None,
    confidence_level: float = 0.95,
) -> pd.DataFrame:
    """Tabulate how well the risk of one class is calibrated, and how well it ranks.

    Parameters
    ----------
    y_true : array-like of shape (n_samples,)
        The true labels of independent rows. Some must be `pos_label`, and some not.
    y_proba : array-like of shape (n_samples, n_classes) or (n_samples,)
        Probabilities. A single column is the risk of `pos_label`.
    labels : array-like of shape (n_classes,), default=None
        The label of each column. By default the column names of a DataFrame, if they are
        labels, or else the sorted labels of `y_true`.
    pos_label : label, default=None
        The event, which is set against all other classes. By default the second of two.
    sample_weight : array-like of shape (n_samples,), default=None
        Whole numbers say how many times each row counts. Any others are sampling weights, whose
        scale does not matter. Divide a survey's whole weights by their mean.
    confidence_level : float, default=0.95
        Of each interval.

    Returns
    -------
    DataFrame
        The columns are ``estimate``, ``low`` and ``high``, and the rows are:

        ``observed_expected``
            The number of events over the sum of the risks. Above 1, the risks are too low.
        ``intercept``
            What must be added to every log odds to make that ratio 1. It should be 0.
        ``slope``
            Of a logistic regression on the log odds. Under 1, the risks are too extreme.
        ``auc``
            The chance that an event has a higher risk than a row without one.
        ``brier``
            The mean squared error of the risk, which is the sum of the next three, with
            `discrimination` subtracted.
        ``miscalibration``
            How much of it the best rising map of these risks would remove.
        ``discrimination``
            How much better that map does than one risk for all rows.
        ``uncertainty``
            The Brier score of that one risk.

    References
    ----------
    Van Calster et al., "Calibration: the Achilles heel of predictive analytics", BMC Medicine,
    2019. Dimitriadis, Gneiting and Jordan, "Stable reliability diagrams for probabilistic
    classifiers", PNAS, 2021.

    Examples
    --------
    These risks are half of what they should be:

    >>> from skbacon import risk_summary
    >>> y = [1] * 20 + [0] * 480 + [1] * 100 + [0] * 400
    >>> risk_summary(y, [0.02] * 500 + [0.1] * 500).round(2).head(4)
                       estimate   low  high
    observed_expected      2.00  1.69  2.35
    intercept              0.79  0.60  0.99
    slope                  1.06  0.76  1.35
    auc                    0.69  0.65  0.73
    """
    check_fraction("confidence_level", confidence_level)
    events = read_events(
        y_true, y_proba, labels=labels, pos_label=pos_label, sample_weight=sample_weight
    )
    return summarise(events, confidence_level)


def summarise(events: Events, confidence_level: float, groups: Array | None = None) -> pd.DataFrame:
    """`risk_summary` of checked events, which are related within `groups`."""
    if events.happened.all() or not events.happened.any():
        raise ValueError(
            f"{'Every' if events.happened.any() else 'No'} row has the label {events.label!r}. "
            "The figures need rows with the event and rows without it."
        )
    events = events.at_effective_size()
    effect = _design_effect(events, groups)
    (risk, rows, hits), z = events.by_risk(), float(ndtri(0.5 + confidence_level / 2))
    log_odds = _finite_log_odds(risk, rows, hits)
    figures = {
        "observed_expected": _observed_expected(risk, rows, hits, z, effect),
        "intercept": _intercept(log_odds, rows, hits, z, effect),
        "slope": _slope(log_odds, rows, hits, z, effect),
        "auc": _auc(rows - hits, hits, z, effect),
    } | _brier_and_parts(risk, rows, hits, z, effect)
    return pd.DataFrame(figures, index=["estimate", "low", "high"]).T


def _design_effect(events: Events, groups: Array | None) -> _Effect:
    if groups is None and not events.has_sampling_weights():
        return lambda *_: 1.0
    places = np.unique(events.risk, return_inverse=True)[1]

    def effect(with_event: Array, without: Array) -> float:
        errors = np.where(events.happened, with_event[places], without[places])
        weighted = events.weights * errors
        variance = weighted @ weighted
        if groups is not None:
            variance = max(variance, (np.bincount(groups, weighted) ** 2).sum())
        return float(variance / (weighted @ errors)) if variance else 1.0

    return effect


def _observed_expected(risk: Array, rows: Array, hits: Array, z: float, effect: _Effect) -> _Figure:
    observed, expected = hits.sum(), float(rows @ risk)
    if not expected:
        return np.inf, np.inf, np.inf
    ratio = observed / expected
    squares = hits @ (1 - ratio * risk) ** 2 + (rows - hits) @ (ratio * risk) ** 2
    # A few rows that all went as foretold would show too little variance.
    variance = max(squares, min(ratio, 1) * rows @ (risk * (1 - risk)))
    return _of_total(observed, variance * effect(1 - ratio * risk, -ratio * risk), z, expected)


def _of_total(total: float, variance: float, z: float, divisor: float) -> _Figure:
    """A sum over `divisor`. Its interval is skewed, as that of an equally precise count is."""
    unit = variance / total if variance > 0 else 0
    low, high = unit * gammaincinv(total / unit + 0.5, ndtr([-z, z])) if unit else (total, total)
    return total / divisor, min(low, total) / divisor, max(high, total) / divisor


def _finite_log_odds(risk: Array, rows: Array, hits: Array) -> Array:
    """Risks of 0 and 1 stay the most extreme, and move the expected count by at most a half."""
    if n_wrong := hits @ (risk == 0) + (rows - hits) @ (risk == 1):
        warn_caller(
            f"{n_wrong:,.0f} rows have a risk of exactly 0 or 1 and the other outcome. The "
            "intercept and the slope take those risks as just beyond the others. Calibrate them."
        )
    log_odds = logit(risk)
    least = np.log(2 * rows.sum())
    edge = np.abs(log_odds).max(where=np.isfinite(log_odds), initial=least) + np.log(2)
    return np.asarray(log_odds.clip(-edge, edge))


def _intercept(log_odds: Array, rows: Array, hits: Array, z: float, effect: _Effect) -> _Figure:
    centre = logit(hits.sum() / rows.sum())
    bracket = centre - log_odds[-1] - 1, centre - log_odds[0] + 1
    shift = brentq(lambda each: rows @ expit(log_odds + each) - hits.sum(), *bracket)
    yes, no = expit(log_odds + shift), expit(-log_odds - shift)
    reach = z * effect(no, -yes) ** 0.5 / max(float(rows @ (yes * no)), 1e-300) ** 0.5
    return shift, shift - reach, shift + reach


def _slope(log_odds: Array, rows: Array, hits: Array, z: float, effect: _Effect) -> _Figure:
    with_event, without = log_odds[hits > 0], log_odds[hits < rows]
    rises, falls = with_event[0] >= without[-1], with_event[-1] <= without[0]
    if rises and falls:
        warn_caller("Every row has the same risk, so every slope fits as well as 1 does.")
        return 1, -np.inf, np.inf
    if rises or falls:
        warn_caller("One threshold separates the outcomes of these rows, so the slope is infinite.")
        return np.inf if rises else -np.inf, -np.inf, np.inf
    centred, n_hits = log_odds - np.average(log_odds, weights=rows), hits.sum()
    spread = np.sqrt(np.average(centred**2, weights=rows))
    design = np.c_[np.ones(len(rows)), centred / spread]

    def loss(beta: Array) -> tuple[float, Array]:
        fitted = design @ beta
        gradient = (rows * expit(fitted) - hits) @ design
        return (rows @ np.logaddexp(0, fitted) - hits @ fitted) / n_hits, gradient / n_hits

    def curvature(beta: Array) -> Array:
        chance = expit(design @ beta)
        return np.asarray(design.T * (rows * chance * (1 - chance)) @ design / n_hits)

    start = np.array([logit(n_hits / rows.sum()), 0])
    beta = minimize(loss, start, jac=True, hess=curvature, method="trust-exact", tol=1e-9).x
    covariance, chance = np.linalg.inv(curvature(beta) * n_hits)[1], expit(design @ beta)
    lever = design @ covariance
    reach = z * np.sqrt(covariance[1] * effect(lever * (1 - chance), -lever * chance))
    return beta[1] / spread, (beta[1] - reach) / spread, (beta[1] + reach) / spread


def _auc(others: Array, hits: Array, z: float, effect: _Effect) -> _Figure:
    """With DeLong's variance, on the scale of log odds."""
    n_others, n_hits = others.sum(), hits.sum()
    beaten = (others.cumsum() - others / 2) / n_others
    beating = 1 - (hits.cumsum() - hits / 2) / n_hits
    auc, fewer = hits @ beaten / n_hits, min(n_hits, n_others)
    if fewer < 2 or min(auc, 1 - auc) < 1e-12:  # The variance cannot be seen, so take its most.
        low, high = wilson_interval(np.clip(auc, 0, 1), fewer, z)
        return auc, low, high
    variance = sum(
        counts @ (shares - auc) ** 2 / (n * (n - 1))
        for counts, shares, n in ((hits, beaten, n_hits), (others, beating, n_others))
    )
    variance *= effect((beaten - auc) / n_hits, (beating - auc) / n_others)
    reach = z * np.sqrt(variance) / (auc * (1 - auc))
    return auc, expit(logit(auc) - reach), expit(logit(auc) + reach)


def _brier_and_parts(
    risk: Array, rows: Array, hits: Array, z: float, effect: _Effect
) -> dict[str, _Figure]:
    n_rows, counts = rows.sum(), np.r_[hits, rows - hits]
    rate, isotonic = hits.sum() / n_rows, isotonic_regression(hits / rows, weights=rows)
    overall = np.full(len(risk), rate)
    own, mapped, constant = (
        np.r_[(1 - each) ** 2, each**2] for each in (risk, isotonic.x, overall)
    )
    # Each level of the map is fitted to these rows, and so also removes some of their noise.
    levels = isotonic.x[isotonic.blocks[:-1]]
    optimism = 2 * levels @ (1 - levels) / n_rows * effect(1 - isotonic.x, -isotonic.x)

    def squares(values: Array) -> float:
        errors = values - counts @ values / n_rows
        return float(counts @ errors**2) * effect(*errors.reshape(2, -1))

    def gain_over(losses: Array) -> _Figure:
        gain = max(counts @ (losses - mapped) / n_rows, 0)
        reach = z * np.sqrt(squares(losses - mapped)) / n_rows
        return gain, max(gain - reach - optimism, 0), gain + reach

    low, high = wilson_interval(rate, n_rows / effect(1 - overall, -overall), z)
    rates = np.array([rate, low, high, np.clip(0.5, low, high)])
    uncertainty = rates * (1 - rates)
    return {
        "brier": _of_total(counts @ own, squares(own), z, n_rows),
        "miscalibration": gain_over(own),
        "discrimination": gain_over(constant),
        "uncertainty": (uncertainty[0], uncertainty.min(), uncertainty.max()),
    }

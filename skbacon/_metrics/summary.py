"""The figures by which a risk model is validated, each with an interval."""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.optimize import isotonic_regression
from scipy.special import expit, gammaincinv, logit, ndtr, ndtri

from skbacon._core.arrays import Array
from skbacon._core.design_effect import design_effect
from skbacon._core.logistic import fisher_information, fit_intercept, fit_logistic
from skbacon._core.naming import public
from skbacon._core.validation import check_fraction
from skbacon._core.warnings import warn_caller
from skbacon._metrics.events import Events, read_events, wilson_interval

# An estimate, and the ends of its interval.
_Figure = tuple[float, float, float]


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
        Probabilities. A single column is the risk of `pos_label`, unless it is named after the
        other class.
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
    table = _RiskTable(events.at_effective_size(), groups)
    z = float(ndtri(0.5 + confidence_level / 2))
    log_odds = _finite_log_odds(table)
    figures = {
        "observed_expected": _observed_expected(table, z),
        "intercept": _intercept(table, log_odds, z),
        "slope": _slope(table, log_odds, z),
        "auc": _auc(table, z),
        **_brier_decomposition(table, z),
    }
    return pd.DataFrame(figures, index=["estimate", "low", "high"]).T


class _RiskTable:
    """For each distinct risk in rising order: its rows, with the event (hits) and without."""

    def __init__(self, events: Events, groups: Array | None) -> None:
        self.risk, self.rows, self.hits = events.by_risk()
        self.others = self.rows - self.hits
        self._events = events
        self._groups = groups
        self._place_of_row = None
        if groups is not None or events.has_sampling_weights():
            self._place_of_row = np.unique(events.risk, return_inverse=True)[1]

    def design_effect(self, with_event: Array, without: Array) -> float:
        """A figure's variance, over what it would be if the weights counted independent rows.

        The arguments are what a row adds to the figure's error at each risk.
        """
        places = self._place_of_row
        if places is None:
            return 1.0
        errors = np.where(self._events.happened, with_event[places], without[places])
        weighted = self._events.weights * errors
        variance = weighted @ weighted * design_effect(weighted, self._groups)
        return float(variance / (weighted @ errors)) if variance else 1.0


def _observed_expected(table: _RiskTable, z: float) -> _Figure:
    risk = table.risk
    observed = table.hits.sum()
    expected = float(table.rows @ risk)
    if not expected:
        return np.inf, np.inf, np.inf
    ratio = observed / expected
    squares = table.hits @ (1 - ratio * risk) ** 2 + table.others @ (ratio * risk) ** 2
    # A few rows that all went as predicted would show too little variance.
    variance = max(squares, min(ratio, 1) * table.rows @ (risk * (1 - risk)))
    variance *= table.design_effect(1 - ratio * risk, -ratio * risk)
    return _gamma_interval(observed, variance, z, expected)


def _gamma_interval(total: float, variance: float, z: float, divisor: float) -> _Figure:
    """A sum over `divisor`. Its interval is skewed, as that of an equally precise count is."""
    if not variance > 0:
        return total / divisor, total / divisor, total / divisor
    scale = variance / total
    low, high = scale * gammaincinv(total / scale + 0.5, ndtr([-z, z]))
    return total / divisor, min(low, total) / divisor, max(high, total) / divisor


def _finite_log_odds(table: _RiskTable) -> Array:
    """Risks of 0 and 1 stay the most extreme, and move the expected count by at most a half."""
    n_impossible = table.hits @ (table.risk == 0) + table.others @ (table.risk == 1)
    if n_impossible:
        warn_caller(
            f"{n_impossible:,.0f} rows have a risk of exactly 0 or 1 and the other outcome. The "
            "intercept and the slope take those risks as just beyond the others. Calibrate them."
        )
    log_odds = logit(table.risk)
    least = np.log(2 * table.rows.sum())
    edge = np.abs(log_odds).max(where=np.isfinite(log_odds), initial=least) + np.log(2)
    return np.asarray(log_odds.clip(-edge, edge))


def _intercept(table: _RiskTable, log_odds: Array, z: float) -> _Figure:
    intercept = fit_intercept(log_odds, table.hits.sum(), table.rows)
    proba = expit(log_odds + intercept)
    complement = expit(-log_odds - intercept)
    information = max(float(table.rows @ (proba * complement)), 1e-300)
    margin = z * np.sqrt(table.design_effect(complement, -proba) / information)
    return intercept, intercept - margin, intercept + margin


def _slope(table: _RiskTable, log_odds: Array, z: float) -> _Figure:
    with_event = log_odds[table.hits > 0]
    without = log_odds[table.others > 0]
    events_are_above = with_event[0] >= without[-1]
    events_are_below = with_event[-1] <= without[0]
    if events_are_above and events_are_below:
        warn_caller("Every row has the same risk, so every slope fits as well as 1 does.")
        return 1, -np.inf, np.inf
    if events_are_above or events_are_below:
        warn_caller("One threshold separates the outcomes of these rows, so the slope is infinite.")
        return np.inf if events_are_above else -np.inf, -np.inf, np.inf

    rows = table.rows
    n_hits = table.hits.sum()
    centred = log_odds - np.average(log_odds, weights=rows)
    spread = np.sqrt(np.average(centred**2, weights=rows))
    design = np.c_[np.ones(len(rows)), centred / spread]
    base_rate = logit(n_hits / rows.sum())
    # The loss is taken for each event, so that the tolerance suits any number of rows.
    coefficients = fit_logistic(design, table.hits / rows, rows / n_hits, offset=base_rate)
    proba = expit(base_rate + design @ coefficients)
    covariance = np.linalg.inv(fisher_information(design, proba, rows))[1]
    influence = design @ covariance
    effect = table.design_effect(influence * (1 - proba), -influence * proba)
    slope = coefficients[1] / spread
    margin = z * np.sqrt(covariance[1] * effect) / spread
    return slope, slope - margin, slope + margin


def _auc(table: _RiskTable, z: float) -> _Figure:
    """With DeLong's variance, on the scale of log odds."""
    hits = table.hits
    others = table.others
    n_hits = hits.sum()
    n_others = others.sum()
    others_below = (others.cumsum() - others / 2) / n_others
    hits_above = 1 - (hits.cumsum() - hits / 2) / n_hits
    auc = hits @ others_below / n_hits
    fewer = min(n_hits, n_others)
    if fewer < 2 or min(auc, 1 - auc) < 1e-12:  # The variance cannot be seen, so take its most.
        low, high = wilson_interval(np.clip(auc, 0, 1), fewer, z)
        return auc, low, high
    variance = hits @ (others_below - auc) ** 2 / (n_hits * (n_hits - 1))
    variance += others @ (hits_above - auc) ** 2 / (n_others * (n_others - 1))
    variance *= table.design_effect((others_below - auc) / n_hits, (hits_above - auc) / n_others)
    margin = z * np.sqrt(variance) / (auc * (1 - auc))
    return auc, expit(logit(auc) - margin), expit(logit(auc) + margin)


def _brier_decomposition(table: _RiskTable, z: float) -> dict[str, _Figure]:
    """The Brier score, and its parts by isotonic regression (CORP)."""
    n_rows = table.rows.sum()
    rate = table.hits.sum() / n_rows
    constant = np.full(len(table.risk), rate)
    isotonic = isotonic_regression(table.hits / table.rows, weights=table.rows)
    # The counts and the losses list the rows with the event first, and then those without.
    counts = np.r_[table.hits, table.others]

    def squared_errors(risk: Array) -> Array:
        return np.asarray(np.r_[(1 - risk) ** 2, risk**2])

    def variance_of_sum(losses: Array) -> float:
        errors = losses - counts @ losses / n_rows
        return float(counts @ errors**2) * table.design_effect(*errors.reshape(2, -1))

    # Each level of the map is fitted to these rows, and so also removes some of their noise.
    levels = isotonic.x[isotonic.blocks[:-1]]
    optimism = 2 * levels @ (1 - levels) / n_rows * table.design_effect(1 - isotonic.x, -isotonic.x)
    isotonic_losses = squared_errors(isotonic.x)

    def gain_over(losses: Array) -> _Figure:
        gain = max(counts @ (losses - isotonic_losses) / n_rows, 0)
        margin = z * np.sqrt(variance_of_sum(losses - isotonic_losses)) / n_rows
        return gain, max(gain - margin - optimism, 0), gain + margin

    low, high = wilson_interval(rate, n_rows / table.design_effect(1 - constant, -constant), z)
    rates = np.array([rate, low, high, np.clip(0.5, low, high)])
    uncertainty = rates * (1 - rates)
    losses = squared_errors(table.risk)
    return {
        "brier": _gamma_interval(counts @ losses, variance_of_sum(losses), z, n_rows),
        "miscalibration": gain_over(losses),
        "discrimination": gain_over(squared_errors(constant)),
        "uncertainty": (uncertainty[0], uncertainty.min(), uncertainty.max()),
    }

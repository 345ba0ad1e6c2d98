"""Thresholds with a guarantee on new rows: Learn then Test, and order statistics.

`alpha` is the chance, over the labelled rows, that a guarantee fails.
"""

import numpy as np
from scipy.special import bdtr, expit, logit, rel_entr

from skbacon._core.arrays import Array
from skbacon._core.logistic import fit_intercept
from skbacon._metrics.risk import RiskCurve, risk_curve

# The share of the rows that plan the tests, and the fewest that are worth setting aside.
_PLANNING_SHARE = 0.1
_MIN_PLANNING_ROWS = 10
_N_THRESHOLDS = 500
# A threshold lies this far under a quantile, so that rounding cannot move tied rows across it.
_QUANTILE_MARGIN = 1e-6
# This share of alpha starts at the threshold that the probabilities make likeliest to pass. The
# rest is spread over some other starts, in case they are not calibrated.
_MAIN_SHARE = 0.75
_N_OTHER_STARTS = 4
# How far float32 may move a probability: in its log odds, and as a share of itself.
_LOG_ODDS_ROUNDING = 1e-4
_RELATIVE_ROUNDING = 4 * float(np.finfo(np.float32).eps)


def guaranteed_threshold(
    confidence: Array,
    is_wrong: Array,
    max_error: float,
    alpha: float,
    random: np.random.RandomState,
    *,
    of_one_class: bool = False,
) -> float:
    """The lowest threshold above which the error is shown to be under `max_error`, or infinity.

    Some rows choose the thresholds and share `alpha` among them, and the others test them.
    `confidence` is that of the predicted class, or with `of_one_class`, one class's probability.
    """
    n_rows = len(confidence)
    n_needed = rows_needed_without_errors(max_error, alpha)
    n_planning = min(int(_PLANNING_SHARE * n_rows), n_rows - 2 * n_needed)
    if n_planning < _MIN_PLANNING_ROWS:
        # Two fixed thresholds share alpha. If half of it could not pass, the second gets all.
        tested = np.arange(n_rows)
        thresholds = _just_under(np.array([1 - max_error, 0]))
        can_halve = n_rows >= rows_needed_without_errors(max_error, alpha / 2)
        shares = np.array([0.5, 0.5] if can_halve else [0.0, 1.0])
    else:
        planning, tested = np.split(random.permutation(n_rows), [n_planning])
        if of_one_class:
            thresholds, errors = _plan_for_one_class(confidence[planning], is_wrong[planning])
        else:
            thresholds, errors = _plan_for_top_class(confidence[planning])
        expected = risk_curve(confidence[planning], errors, np.ones(n_planning))
        shares = _share_alpha(thresholds, expected, len(tested), max_error, n_needed)
    observed = risk_curve(confidence[tested], is_wrong[tested], np.ones(len(tested)))
    return _test_in_sequence(thresholds, shares * alpha, observed, max_error)


def order_statistic_threshold(proba: Array, rank: int) -> float:
    """A threshold just under the `rank`-th lowest probability, or 0 for a rank of 0."""
    return float(_just_under(np.partition(proba, rank - 1)[rank - 1])) if rank else 0.0


def rows_needed_without_errors(max_error: float, alpha: float) -> int:
    """How many accepted rows, all of them right, it takes to pass."""
    return int(np.ceil(np.log(alpha) / np.log1p(-max_error)))


def describe_rows_needed(
    confidence: Array, is_wrong: Array, max_error: float, alpha: float, verb: str, remedy: str
) -> str:
    """Where no threshold passed, say how many rows it would take, or the `remedy` if none would do.

    `verb` says what happens to a row above the threshold, such as "accepted".
    """
    curve = risk_curve(confidence, is_wrong, np.ones(len(confidence)))
    errors = curve.n_wrong / curve.n_accepted
    coverage = curve.n_accepted / len(confidence)
    # By Chernoff's bound on the binomial tail.
    divergence = rel_entr(errors, max_error) + rel_entr(1 - errors, 1 - max_error)
    evidence_per_row = (coverage * divergence).max(where=errors < max_error, initial=0)
    if evidence_per_row > 0:
        n_rows = max(np.ceil(-np.log(alpha) / evidence_per_row), len(confidence) + 1)
        advice = f"About {n_rows:,.0f} rows or more like these are needed."
    else:
        advice = f"Even the surest of these rows err more often than that, so {remedy}."
    n_needed = rows_needed_without_errors(max_error, alpha)
    return f"It takes at least {n_needed:,} {verb} rows, even with no error. {advice}"


def _plan_for_top_class(confidence: Array) -> tuple[Array, Array]:
    """Falling thresholds, down to accepting every row, and each row's expected error."""
    quantiles = np.quantile(confidence, np.linspace(0, 1, _N_THRESHOLDS))
    lowered = quantiles - np.minimum(_QUANTILE_MARGIN, (1 - quantiles) / 2)
    return np.unique(np.r_[0, lowered].clip(0))[::-1], 1 - confidence


def _plan_for_one_class(proba: Array, is_wrong: Array) -> tuple[Array, Array]:
    """The same for one class. It may be rare, so the thresholds are densest at the top."""
    levels = 1 - np.geomspace(1 / len(proba), 1, _N_THRESHOLDS)
    thresholds = _just_under(np.quantile(proba, levels, method="higher"))
    # Class weights in training may have raised its probabilities, so their intercept is refitted.
    log_odds = logit(proba.clip(1e-15, 1 - 1e-15))
    n_right = (np.sum(~is_wrong) + 0.5) * len(proba) / (len(proba) + 1)
    errors = expit(-log_odds - fit_intercept(log_odds, n_right))
    return np.unique(np.r_[0, thresholds])[::-1], errors


def _share_alpha(
    thresholds: Array, expected: RiskCurve, n_tested: int, max_error: float, n_needed: int
) -> Array:
    """Each threshold's share of alpha, from the errors that the planning rows expect."""
    reached = np.searchsorted(-expected.thresholds, -thresholds, side="right") - 1
    n_accepted = expected.n_accepted[reached] * n_tested / expected.n_accepted[-1]
    errors = (expected.n_wrong / expected.n_accepted)[reached]
    fewest = min(2 * n_needed, n_accepted[-1])
    margins = (max_error - errors) * np.sqrt(n_accepted)
    margins[n_accepted < fewest] = -np.inf

    shares = np.zeros(len(thresholds))
    shares[margins.argmax()] = _MAIN_SHARE
    counts = np.geomspace(fewest, n_accepted[-1], _N_OTHER_STARTS)
    other_starts = np.searchsorted(n_accepted, counts * (1 - 1e-9))
    np.add.at(shares, other_starts, (1 - _MAIN_SHARE) / _N_OTHER_STARTS)
    return shares


def _test_in_sequence(
    thresholds: Array, alphas: Array, observed: RiskCurve, max_error: float
) -> float:
    """The lowest threshold whose binomial test passes. One that passes hands its level on."""
    reached = np.searchsorted(-observed.thresholds, -thresholds, side="right")
    n_accepted = np.r_[0, observed.n_accepted][reached].astype(int)
    n_wrong = np.r_[0, observed.n_wrong][reached].astype(int)
    p_values = bdtr(n_wrong, n_accepted, max_error)
    lowest = np.inf
    level = 0.0
    for threshold, alpha, p_value in zip(thresholds, alphas, p_values, strict=True):
        level += alpha
        if level > 0 and p_value <= level:
            lowest = float(threshold)
        else:
            level = 0.0
    return lowest


def _just_under(proba: Array) -> Array:
    """Thresholds that these probabilities reach, also when an export computes them in float32."""
    proba = np.minimum(proba, 1, dtype=np.float64)
    return np.asarray(proba * (1 - _LOG_ODDS_ROUNDING * (1 - proba) - _RELATIVE_ROUNDING))

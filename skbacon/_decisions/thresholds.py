"""Thresholds that keep a guarantee on new rows, from labelled ones."""

import math
from fractions import Fraction

import numpy as np
from scipy.optimize import brentq
from scipy.special import bdtr, expit, logit, rel_entr

from skbacon._core.arrays import Array
from skbacon._metrics.risk import RiskCurve, risk_curve

# The share of the rows that plan, and the fewest that are worth setting aside.
_PLANNING_SHARE, _MIN_PLANNING_ROWS = 0.1, 10
_N_THRESHOLDS = 500
# A threshold lies this far under a quantile, so that rounding cannot move tied rows across it.
_QUANTILE_MARGIN = 1e-6
# This share of the risk starts where the probabilities promise the surest pass. The rest is
# spread over some other starts, in case they are not calibrated.
_MAIN_SHARE, _N_OTHER_STARTS = 0.75, 4
# How far float32 may move a probability: in its log odds, and as a share of itself.
_LOG_ODDS_ROUNDING, _ROUNDING = 1e-4, 4 * float(np.finfo(np.float32).eps)


def guaranteed_threshold(
    confidence: Array,
    is_wrong: Array,
    max_error: float,
    risk: float,
    random: np.random.RandomState,
    *,
    of_one_class: bool = False,
) -> float:
    """The lowest threshold that passes, or infinity if none does.

    `confidence` is that of the predicted class, or with `of_one_class`, one class's probability.
    """
    n_rows, fewest = len(confidence), rows_needed_without_errors(max_error, risk)
    n_planning = min(int(_PLANNING_SHARE * n_rows), n_rows - 2 * fewest)
    if n_planning < _MIN_PLANNING_ROWS:
        tested = np.arange(n_rows)
        share = 0.5 * (n_rows >= rows_needed_without_errors(max_error, risk / 2))
        thresholds, shares = just_under(np.array([1 - max_error, 0])), np.array([share, 1 - share])
    else:
        planning, tested = np.split(random.permutation(n_rows), [n_planning])
        own = confidence[planning]
        thresholds, errors = (
            _of_one_class(own, is_wrong[planning]) if of_one_class else _of_top(own)
        )
        promised = risk_curve(own, errors, np.ones(n_planning))
        shares = _share_out(thresholds, promised, len(tested), max_error, fewest)

    curve = risk_curve(confidence[tested], is_wrong[tested], np.ones(len(tested)))
    reached = np.searchsorted(-curve.thresholds, -thresholds, side="right")
    n_accepted, n_wrong = (np.r_[0, each][reached].astype(int) for each in curve[1:])
    lowest, level = np.inf, 0.0
    for threshold, share, p_value in zip(
        thresholds, shares, bdtr(n_wrong, n_accepted, max_error), strict=True
    ):
        level += share * risk
        if level > 0 and p_value <= level:
            lowest = float(threshold)
        else:
            level = 0.0
    return lowest


def rows_needed_without_errors(max_error: float, risk: float) -> int:
    """How many accepted rows, all of them right, it takes to pass."""
    return int(np.ceil(np.log(risk) / np.log1p(-max_error)))


def describe_need(
    confidence: Array, is_wrong: Array, max_error: float, risk: float, chosen: str, cure: str
) -> str:
    """Where no threshold passed, how many rows it would take, or the cure if none would do."""
    curve = risk_curve(confidence, is_wrong, np.ones(len(confidence)))
    errors, coverage = curve.n_wrong / curve.n_accepted, curve.n_accepted / len(confidence)
    # By Chernoff's bound on the binomial tail.
    divergence = rel_entr(errors, max_error) + rel_entr(1 - errors, 1 - max_error)
    best = (coverage * divergence).max(where=errors < max_error, initial=0)
    advice = f"Even the surest of these rows err more often than that, so {cure}."
    if best > 0:
        n_rows = max(np.ceil(-np.log(risk) / best), len(confidence) + 1)
        advice = f"About {n_rows:,.0f} rows or more like these are needed."
    fewest = rows_needed_without_errors(max_error, risk)
    return f"It takes at least {fewest:,} {chosen} rows, even with no error. {advice}"


def _of_top(confidence: Array) -> tuple[Array, Array]:
    """Falling thresholds, down to accepting every row, and each row's promised error."""
    quantiles = np.quantile(confidence, np.linspace(0, 1, _N_THRESHOLDS))
    lowered = quantiles - np.minimum(_QUANTILE_MARGIN, (1 - quantiles) / 2)
    return np.unique(np.r_[0, lowered].clip(0))[::-1], 1 - confidence


def _of_one_class(proba: Array, is_wrong: Array) -> tuple[Array, Array]:
    """The same for a class that may be rare, and whose weight in training may have raised it."""
    levels = 1 - np.geomspace(1 / len(proba), 1, _N_THRESHOLDS)
    thresholds = just_under(np.quantile(proba, levels, method="higher"))
    log_odds, n_right = logit(proba.clip(1e-15, 1 - 1e-15)), np.sum(~is_wrong)
    n_right = (n_right + 0.5) * len(proba) / (len(proba) + 1)
    shift = brentq(lambda each: expit(log_odds + each).sum() - n_right, -99, 99)
    return np.unique(np.r_[0, thresholds])[::-1], expit(-log_odds - shift)


def _share_out(
    thresholds: Array, curve: RiskCurve, n_tested: int, max_error: float, fewest: int
) -> Array:
    """Each threshold's share of the risk, from the errors that the planning rows promise."""
    reached = np.searchsorted(-curve.thresholds, -thresholds, side="right") - 1
    n_accepted = curve.n_accepted[reached] * n_tested / curve.n_accepted[-1]
    promised = (curve.n_wrong / curve.n_accepted)[reached]
    margins = (max_error - promised) * np.sqrt(n_accepted)
    margins[n_accepted < min(2 * fewest, n_accepted[-1])] = -np.inf

    shares = np.zeros(len(thresholds))
    shares[margins.argmax()] = _MAIN_SHARE
    counts = np.geomspace(min(2 * fewest, n_accepted[-1]), n_accepted[-1], _N_OTHER_STARTS)
    others = np.searchsorted(n_accepted, counts * (1 - 1e-9))
    np.add.at(shares, others, (1 - _MAIN_SHARE) / _N_OTHER_STARTS)
    return shares


def just_under(proba: Array) -> Array:
    """Thresholds that these probabilities reach, also when an export computes them in float32."""
    proba = np.minimum(proba, 1, dtype=np.float64)
    return np.asarray(proba * (1 - _LOG_ODDS_ROUNDING * (1 - proba) - _ROUNDING))


def recall_threshold(proba: Array, recall: float, risk: float) -> float:
    """What a share `recall` of such rows reach, but for a chance `risk`. 0 if they are too few."""
    chances = bdtr(np.arange(len(proba)), len(proba), 1 - recall)
    return _kth_lowest(proba, int(np.sum(chances <= risk)))


def coverage_threshold(proba: Array, coverage: float) -> float:
    """What a new such row reaches with a chance of `coverage`. 0 if they are too few."""
    return _kth_lowest(proba, math.floor(_missed(coverage) * (len(proba) + 1)))


def rows_needed_to_cover(coverage: float) -> int:
    """The fewest rows on which `coverage_threshold` can be above 0."""
    return math.ceil(1 / _missed(coverage)) - 1


def _missed(coverage: float) -> Fraction:
    """As it was typed. In floats, 1 - 0.9 is under a tenth."""
    return 1 - Fraction(str(coverage))


def _kth_lowest(proba: Array, k: int) -> float:
    return float(just_under(np.partition(proba, k - 1)[k - 1])) if k else 0.0

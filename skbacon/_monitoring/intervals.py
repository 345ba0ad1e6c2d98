"""Wilson's interval, generalised to a ratio of sums of several binomial shares."""

from typing import NamedTuple

import numpy as np
from scipy.special import chdtri

from skbacon._core.arrays import Array
from skbacon._core.chunks import row_chunks

_N_BISECTIONS = 16
_MAX_ITERATIONS = 20


class Ratio(NamedTuple):
    """A metric as ``(numerator @ [1, *p]) / (denominator @ [1, *p])``, for unknown shares p."""

    numerator: Array
    denominator: Array
    # Each share as it was observed, and in how many labels.
    share: Array
    n_effective: Array
    # A steadier estimate than the observed ratio, if there is one.
    estimate: float = np.nan


def ratio_intervals(ratios: list[Ratio], level: float) -> Array:
    """A row for each ratio: its estimate, and the ends of its interval.

    All are solved together, so many cost little more than one.
    """
    numerator = _as_columns([ratio.numerator for ratio in ratios])
    denominator = _as_columns([ratio.denominator for ratio in ratios])
    share = _as_columns([ratio.share for ratio in ratios])
    n_effective = _as_columns([ratio.n_effective for ratio in ratios])
    critical_value = float(chdtri(1, 1 - level))

    low = np.empty(len(ratios))
    high = np.empty(len(ratios))
    for some in row_chunks(len(ratios), 8 * len(numerator)):
        chunk = [each[:, some] for each in (numerator, denominator, share, n_effective)]
        low[some] = _extreme_ratio(-1, critical_value, *chunk)
        high[some] = _extreme_ratio(1, critical_value, *chunk)

    observed = _divide(numerator, denominator, share, 0)
    low = np.minimum(low, observed)
    high = np.maximum(high, observed)
    given = np.array([ratio.estimate for ratio in ratios])
    estimate = np.where(np.isnan(given), observed, given).clip(low, high)
    return np.column_stack([estimate, low, high])


def _as_columns(vectors: list[Array]) -> Array:
    """Side by side, with zeros below the shorter ones."""
    matrix = np.zeros((max(map(len, vectors)), len(vectors)))
    for column, vector in enumerate(vectors):
        matrix[: len(vector), column] = vector
    return matrix


def _extreme_ratio(
    sign: int,
    critical_value: float,
    numerator: Array,
    denominator: Array,
    share: Array,
    n_effective: Array,
) -> Array:
    """Each ratio's maximum (`sign` 1) or minimum (-1), over the shares that are not rejected.

    Dinkelbach's method turns this into a few searches for the maximum of a sum. One is enough
    where the denominator is constant.
    """
    end = np.full(share.shape[1], 0.5)
    p = share.copy()
    active = np.arange(share.shape[1])
    for _ in range(_MAX_ITERATIONS):
        above = numerator[:, active]
        below = denominator[:, active]
        direction = sign * (above - end[active] * below)[1:]
        p[:, active] = _extreme_shares(
            direction, share[:, active], n_effective[:, active], critical_value
        )
        new_end = _divide(above, below, p[:, active], sign > 0)
        has_moved = below[1:].any(0) & (abs(new_end - end[active]) > 1e-3)
        end[active] = new_end
        active = active[has_moved]
        if not len(active):
            break
    # A continuity correction, which matters where few rows lack a label. It must not pass the
    # bound that is reached if all of those rows go one way.
    half_row = 0.5 / np.maximum(_evaluate(denominator, p), 1)
    all_or_none = sign * (numerator - denominator / 2)[1:] > 0
    bound = _divide(numerator, denominator, all_or_none, sign > 0)
    return np.asarray(sign * np.minimum(sign * end + half_row, sign * bound))


def _extreme_shares(
    direction: Array, share: Array, n_effective: Array, critical_value: float
) -> Array:
    """The shares that lie furthest along `direction`, of those that the labels do not reject.

    They are the likeliest under a Lagrange multiplier, which is found by bisection. Pearson's
    test rejects too readily after one rare event, and the likelihood-ratio test after none. So
    shares are rejected only if both tests agree.
    """
    is_observed = n_effective > 0
    share = np.where(is_observed, share, direction > 0)
    slope = direction / np.where(is_observed, n_effective, np.inf)
    slope /= np.maximum(abs(slope).max(0), 1e-300)

    def log_likelihood(p: Array) -> Array:
        each = share * np.log(p + 1e-300) + (1 - share) * np.log(1 - p + 1e-300)
        return np.asarray((n_effective * each).sum(0))

    best = log_likelihood(share)
    log_multiplier = np.zeros(share.shape[1])
    for step in 6 * 0.5 ** np.arange(_N_BISECTIONS):
        t = slope * np.exp(log_multiplier)
        # The root in [0, 1] of p - share = t p (1 - p).
        root = t - 1 + np.sqrt(abs((1 - t) ** 2 + 4 * t * share))
        p = np.divide(root, 2 * t, out=share.copy(), where=abs(t) > 1e-7).clip(0, 1)
        pearson = (n_effective * t * (p - share)).sum(0)
        deviance = 2 * (best - log_likelihood(p))
        log_multiplier += np.where(np.minimum(pearson, deviance) < critical_value, step, -step)
    return np.asarray(p)


def _divide(numerator: Array, denominator: Array, p: Array, if_undefined: float) -> Array:
    """The ratios at the shares `p`."""
    top = _evaluate(numerator, p)
    bottom = _evaluate(denominator, p)
    return np.where(bottom > 1e-9, top / np.maximum(bottom, 1e-9), float(if_undefined))


def _evaluate(coefficients: Array, p: Array) -> Array:
    return np.asarray(coefficients[0] + (coefficients[1:] * p).sum(0))

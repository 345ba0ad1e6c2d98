"""Wilson's interval, for a ratio of sums of several binomial shares."""

from typing import NamedTuple

import numpy as np
from scipy.special import chdtri

from skbacon._core.arrays import Array
from skbacon._core.chunks import row_chunks

_BISECTIONS, _MOST_ROUNDS = 16, 20


class Ratio(NamedTuple):
    """A metric as ``(numerator @ [1, *p]) / (denominator @ [1, *p])``, for unknown shares p."""

    numerator: Array
    denominator: Array
    # Each share as it was observed, and in how many labels.
    share: Array
    n_effective: Array
    # A steadier estimate than the observed ratio, if there is one.
    estimate: float = np.nan


def solve(ratios: list[Ratio], level: float) -> Array:
    """Each ratio's estimate, and the ends of its interval. Many cost little more than one."""
    table = np.zeros((4, max(len(ratio.numerator) for ratio in ratios), len(ratios)))
    for column, ratio in enumerate(ratios):
        for part, values in enumerate(ratio[:4]):
            table[part, : len(values), column] = values
    observed = _divide(table[0], table[1], table[2, :-1], 0)
    parts = [table[..., some] for some in row_chunks(len(ratios), 8 * table.shape[1])]
    limit = float(chdtri(1, 1 - level))
    low, high = (np.concatenate([_end(each, sign, limit) for each in parts]) for sign in (-1, 1))
    low, high = np.minimum(low, observed), np.maximum(high, observed)
    given = np.array([ratio.estimate for ratio in ratios])
    return np.asarray(np.c_[np.where(np.isnan(given), observed, given).clip(low, high), low, high])


def _end(table: Array, sign: int, limit: float) -> Array:
    """The least or the most of each ratio, over the shares that the labels do not reject.

    Dinkelbach's method makes this a few searches for the most of a sum, and only one where the
    denominator is constant.
    """
    numerator, denominator, (share, n_effective) = table[0], table[1], table[2:, :-1]
    end, p, active = np.full(share.shape[1], 0.5), share.copy(), np.arange(share.shape[1])
    for _ in range(_MOST_ROUNDS):
        above, below = numerator[:, active], denominator[:, active]
        direction = sign * (above - end[active] * below)[1:]
        p[:, active] = _furthest(direction, share[:, active], n_effective[:, active], limit)
        new = _divide(above, below, p[:, active], sign > 0)
        has_moved = below[1:].any(0) & (abs(new - end[active]) > 1e-3)
        end[active], active = new, active[has_moved]
        if not len(active):
            break
    # Rows are whole, which matters where few are left. At most, all of those go one way.
    half_row = 0.5 / np.maximum(_evaluate(denominator, p), 1)
    bound = _divide(numerator, denominator, sign * (numerator - denominator / 2)[1:] > 0, sign > 0)
    return np.asarray(sign * np.minimum(sign * end + half_row, sign * bound))


def _furthest(direction: Array, share: Array, n_effective: Array, limit: float) -> Array:
    """The shares that lie furthest along `direction`, of those that the labels do not reject.

    They are the likeliest under a Lagrange multiplier, which is found by bisection. Pearson's
    test rejects too soon beside one rare event, and the likelihood ratio beside none, so both must.
    """
    is_observed = n_effective > 0
    share = np.where(is_observed, share, direction > 0)
    pull = direction / np.where(is_observed, n_effective, np.inf)
    pull /= np.maximum(abs(pull).max(0), 1e-300)

    def log_likelihood(p: Array) -> Array:
        each = share * np.log(p + 1e-300) + (1 - share) * np.log(1 - p + 1e-300)
        return np.asarray((n_effective * each).sum(0))

    best, log_multiplier = log_likelihood(share), np.zeros(share.shape[1])
    for step in 6 * 0.5 ** np.arange(_BISECTIONS):
        t = pull * np.exp(log_multiplier)
        # The root in [0, 1] of p - share = t p (1 - p).
        root = t - 1 + np.sqrt(abs((1 - t) ** 2 + 4 * t * share))
        p = np.divide(root, 2 * t, out=share.copy(), where=abs(t) > 1e-7).clip(0, 1)
        pearson, deviance = (n_effective * t * (p - share)).sum(0), 2 * (best - log_likelihood(p))
        log_multiplier += np.where(np.minimum(pearson, deviance) < limit, step, -step)
    return np.asarray(p)


def _divide(numerator: Array, denominator: Array, p: Array, fallback: object) -> Array:
    top, bottom = _evaluate(numerator, p), _evaluate(denominator, p)
    return np.where(bottom > 1e-9, top / np.maximum(bottom, 1e-9), np.asarray(fallback, float))


def _evaluate(coefficients: Array, p: Array) -> Array:
    return np.asarray(coefficients[0] + (coefficients[1:] * p).sum(0))

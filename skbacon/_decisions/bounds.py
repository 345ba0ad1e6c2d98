"""P-values for "the share of errors among the rows is above a bound", with or without groups.

Independent rows get the exact binomial test. With groups, each group has an excess: its errors,
less the bound times its rows. If the bound is broken, the mean excess is at least 0, so a bet
against it, 1 − stake × excess, pays at most 1 on average. Groups are independent, so the same holds
for the product of their payouts, and for a mean of such products over several stakes. By Markov's
inequality, its inverse is a p-value, for any number of groups and any dependence within each. The
stakes keep every payout positive for groups of up to `largest` rows.
"""

import numpy as np
import pandas as pd
from scipy.special import bdtr, logsumexp

from skbacon._core.arrays import Array

_N_STAKES = 4
# The boldest bet loses this share of the wealth on a group of the largest size that is all wrong.
_MAX_STAKE = 0.95
# A growing largest size is rounded up to a power of this, so that few passes are needed.
_SIZE_STEP = 1.25


def error_p_values(
    is_wrong: Array,
    groups: Array | None,
    n_accepted: Array,
    bound: float,
    alpha: float,
    largest: int | None,
) -> Array:
    """A p-value for the error among the first `n_accepted` rows, for each of those numbers.

    Without `largest`, it is the most rows that any group has among them.
    """
    p_values: Array = bdtr(np.r_[0, is_wrong.cumsum()][n_accepted], n_accepted, bound)
    if groups is None:
        return p_values
    if largest is None:
        counts = pd.Series(groups).groupby(groups).cumcount().to_numpy() + 1
        most = np.maximum.accumulate(np.r_[1, counts])[n_accepted]
        rounded = _SIZE_STEP ** np.ceil(np.log(most) / np.log(_SIZE_STEP))
        sizes = np.maximum(rounded.astype(int), most)
    else:
        sizes = np.full(len(n_accepted), largest)
    changes = is_wrong - bound
    start = np.zeros(groups.max() + 1)
    after = _running_sums(changes, groups)
    stakes = _stakes(int(np.count_nonzero(np.bincount(groups))), bound, alpha)
    for size in np.unique(sizes[sizes > 1]):
        counted = n_accepted[sizes == size]
        first = slice(counted.max())
        p_values[sizes == size] = _bet(start, after[first], changes[first], stakes / size, counted)
    return p_values


def miss_p_values(groups: Array | None, n_rows: int, bound: float, alpha: float) -> Array:
    """A p-value for the share that is missed, if the first 0, 1, … `n_rows` − 1 rows are."""
    n_missed = np.arange(n_rows)
    if groups is None or largest_group(groups) == 1:
        return np.asarray(bdtr(n_missed, n_rows, bound))
    sizes = np.bincount(groups)
    changes = np.ones(n_rows)
    start = -bound * sizes
    after = start[groups] + _running_sums(changes, groups)
    stakes = _stakes(int(np.count_nonzero(sizes)), bound, alpha)
    return _bet(start, after, changes, stakes / sizes.max(), n_missed)


def largest_group(groups: Array | None) -> int:
    """The most rows that a group has, and at least 1."""
    return 1 if groups is None else int(np.bincount(groups).max(initial=1))


def rows_needed_without_errors(bound: float, alpha: float) -> int:
    """How many independent rows, all of them right, it takes to pass."""
    return int(np.ceil(np.log(alpha) / np.log1p(-bound)))


def _stakes(n_groups: int, bound: float, alpha: float) -> Array:
    """For a group of one row. The least suits groups whose rows are all right or all wrong."""
    least = np.sqrt(-2 * np.log(alpha) * (1 - bound) / (bound * n_groups))
    return np.geomspace(min(least, _MAX_STAKE), _MAX_STAKE, _N_STAKES) / (1 - bound)


def _running_sums(changes: Array, groups: Array) -> Array:
    return np.asarray(pd.Series(changes).groupby(groups).cumsum())


def _bet(start: Array, after: Array, changes: Array, stakes: Array, n_rows: Array) -> Array:
    """The p-value after each of `n_rows` rows.

    `start` is each group's first excess. A row `changes` that of its group, and leaves it at
    `after`.
    """
    log_wealth = []
    for stake in stakes:
        gains = np.log((1 - stake * after) / (1 - stake * (after - changes)))
        log_wealth.append(np.log1p(-stake * start).sum() + np.r_[0, gains.cumsum()][n_rows])
    return np.asarray(np.exp(-(logsumexp(log_wealth, axis=0) - np.log(len(stakes))).clip(0)))

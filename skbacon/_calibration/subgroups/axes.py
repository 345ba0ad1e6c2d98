"""Bin each column, and say which patterns over its bins are likely."""

from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from skbacon._calibration.subgroups.tables import Axis, find_bins, n_bins
from skbacon._core.arrays import Array
from skbacon._core.covariates import MAX_CATEGORIES, UNKNOWN, Column, round_cuts, tally

# A value with fewer rows gets no correction of its own.
MIN_ROWS = 5
# A number is cut at these shares of the rows when it is alone, and at these in a pair.
_FINE_SHARES = np.r_[0.5, 1, 2.5, 5:96:5, 97.5, 99, 99.5] / 100
_COARSE_SHARES = np.array([5, 15, 30, 50, 70, 85, 95]) / 100
# In a pair, only a column's most common categories take part.
_PAIRED_CATEGORIES = 12
# Amounts with this many pairs of values that are 1 apart would also have some that are equal.
_RUNNING_IDS = 20


class Binned(NamedTuple):
    """An axis, with the bin of each calibration row and the prior over the bins."""

    axis: Axis
    bins: Array
    # A column for each pattern over the bins. Their weights are independent, with equal variance.
    # None stands for a value of its own in each bin, which would take a large matrix.
    patterns: Array | None


def can_inform(values: Array) -> bool:
    """Whether a column varies, and is no running number: many values in a row, and none twice."""
    distinct, counts = np.unique(values, return_counts=True)
    known = distinct[is_known := np.isfinite(distinct)]
    is_id = (counts[is_known] == 1).all() and (np.diff(known) == 1).sum() >= _RUNNING_IDS
    return len(distinct) > 1 and not is_id


def bin_column(
    column: Column, place: int, covariates: Array, weights: Array
) -> tuple[list[Binned], Binned]:
    """The axes that serve a column alone, and the coarser one for its pairs and slopes."""
    distinct, counts = tally(covariates[:, place], weights)
    is_common = (counts >= MIN_ROWS) & ((distinct != UNKNOWN) | (column["kind"] != "category"))
    common = distinct[is_common][np.argsort(-counts[is_common], kind="stable")]

    def binned(points: Array, *, is_exact: bool, has_patterns: bool = True) -> Binned:
        axis = Axis(column=place, points=np.sort(points), is_exact=is_exact)
        bins = find_bins(axis, covariates)
        shares = np.bincount(bins, weights, n_bins(axis)) / weights.sum()
        make_patterns = _unrelated if is_exact else _smooth
        return Binned(axis, bins, make_patterns(shares) if has_patterns else None)

    # Numbers get this too, since some are codes, and some amounts have a meaning of their own.
    by_value = binned(common[:MAX_CATEGORIES], is_exact=True, has_patterns=False)
    if column["kind"] == "category" or len(distinct) <= 2:
        return [by_value], binned(common[:_PAIRED_CATEGORIES], is_exact=True)
    fine, coarse = (
        binned(round_cuts(column, distinct, counts, shares), is_exact=False)
        for shares in (_FINE_SHARES, _COARSE_SHARES)
    )
    return [fine, by_value] if len(common) else [fine], coarse


def _unrelated(shares: Array) -> Array:
    """A pattern for each value that has rows. Other values get nothing."""
    is_used = (shares > 0) & (np.arange(len(shares)) != len(shares) - 2)
    return _standardized(np.eye(len(shares))[:, is_used], shares * is_used)


def _smooth(shares: Array) -> Array:
    """A line and a random walk along the bins' normal scores, and a value for missing rows."""
    known = shares[:-1] / shares[:-1].sum()
    places = ndtri((known.cumsum() - known / 2).clip(1e-3, 1 - 1e-3))
    steps = np.tri(len(places), len(places) - 1, -1) * np.sqrt(np.diff(places))
    patterns = np.zeros((len(shares), len(places) + 1))
    patterns[:-1, :-1] = _standardized(np.c_[steps, places / 2], known)
    if shares[-1]:
        patterns[:, -1] = (np.arange(len(shares)) == len(places)) - shares[-1]
    return patterns


def _standardized(patterns: Array, shares: Array) -> Array:
    """With a mean of 0 and a total variance of 1 over the rows, and 0 in bins that have none."""
    shares = shares / (shares.sum() or 1)
    centred = (patterns - shares @ patterns) * (shares > 0)[:, None]
    return np.asarray(centred / (np.sqrt(shares @ (centred**2).sum(1)) or 1))

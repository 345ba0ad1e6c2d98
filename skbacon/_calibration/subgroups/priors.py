"""Bin each column, give a table's values a normal prior over its bins, and find their posterior."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import ndtri

from skbacon._calibration.subgroups.tables import OTHER_BIN, Axis, find_bins, n_bins
from skbacon._core.arrays import Array
from skbacon._core.covariates import MAX_CATEGORIES, UNKNOWN, Column, round_cuts, tally
from skbacon._core.microaggregation import MIN_ROWS_IN_MEAN

# A number is cut at these quantiles when it is alone, and at these in a pair.
_FINE_QUANTILES = np.r_[0.5, 1, 2.5, 5:96:5, 97.5, 99, 99.5] / 100
_COARSE_QUANTILES = np.array([5, 15, 30, 50, 70, 85, 95]) / 100
# In a pair, only a column's most common categories take part.
_PAIRED_CATEGORIES = 12
# A column of amounts with this many pairs of values that are 1 apart would also have equal ones.
# If it has none, it is a running number.
_RUNNING_IDS = 20
# The standard deviations that a table's prior may have. Each is equally likely.
_PRIOR_SDS = np.geomspace(0.04, 2, 12)
# If the bin of other values has under this share of the information, it cannot anchor the rest.
_MIN_OTHER_SHARE = 0.1


class BinnedColumn(NamedTuple):
    """An axis, with the bin of each calibration row and the prior over the bins."""

    axis: Axis
    bins: Array
    # The bins' values are ``basis @ weights``, with independent weights of equal variance. None
    # stands for an independent value in each bin, which would take a large matrix.
    basis: Array | None


def is_informative(values: Array) -> bool:
    """Whether a column varies, and is no running number: many values in a row, and none twice."""
    distinct, counts = np.unique(values, return_counts=True)
    is_known = np.isfinite(distinct)
    n_consecutive = (np.diff(distinct[is_known]) == 1).sum()
    is_id = (counts[is_known] == 1).all() and n_consecutive >= _RUNNING_IDS
    return len(distinct) > 1 and not is_id


def bin_column(
    column: Column, index: int, covariates: Array, weights: Array, subjects: Array | None
) -> tuple[list[BinnedColumn], BinnedColumn]:
    """The axes that serve a column alone, and the coarser one for its pairs and slopes.

    No axis holds a value that under five `subjects` have. With None, the weights count subjects.
    """
    distinct, counts = tally(covariates[:, index], weights)
    n_subjects = counts if subjects is None else _count_subjects(covariates[:, index], subjects)
    is_category = column["kind"] == "category"
    is_common = np.minimum(counts, n_subjects) >= MIN_ROWS_IN_MEAN
    if is_category:
        is_common &= distinct != UNKNOWN
    common = distinct[is_common][np.argsort(-counts[is_common], kind="stable")]

    def binned(points: Array, *, is_exact: bool, has_basis: bool = True) -> BinnedColumn:
        axis = Axis(column=index, points=np.sort(points), is_exact=is_exact)
        bins = find_bins(axis, covariates)
        shares = np.bincount(bins, weights, n_bins(axis)) / weights.sum()
        make_basis = _indicator_basis if is_exact else _smooth_basis
        return BinnedColumn(axis, bins, make_basis(shares) if has_basis else None)

    # Numbers get this too, since some are codes, and some amounts have a meaning of their own.
    by_value = binned(common[:MAX_CATEGORIES], is_exact=True, has_basis=False)
    if not is_category:
        distinct, counts = _average_rare(distinct, counts, n_subjects)
    if is_category or len(distinct) < 2 or len(distinct) == len(common) == 2:
        return [by_value], binned(common[:_PAIRED_CATEGORIES], is_exact=True)
    fine = binned(round_cuts(column, distinct, counts, _FINE_QUANTILES), is_exact=False)
    coarse = binned(round_cuts(column, distinct, counts, _COARSE_QUANTILES), is_exact=False)
    return [fine, by_value] if len(common) else [fine], coarse


def _count_subjects(values: Array, subjects: Array) -> Array:
    """How many subjects have each distinct value that is not missing, in rising order."""
    if subjects.max() + 1 == len(subjects):  # Each has one row.
        return tally(values)[1]
    is_first = ~pd.Series(pd.factorize(values)[0] * len(values) + subjects).duplicated().to_numpy()
    return tally(values[is_first])[1]


def _average_rare(distinct: Array, counts: Array, n_subjects: Array) -> tuple[Array, Array]:
    """Replace each five neighbouring rare values by their mean, so that no cut is one of them."""
    is_rare = n_subjects < MIN_ROWS_IN_MEAN
    n_cells = is_rare.sum() // MIN_ROWS_IN_MEAN
    values = distinct[~is_rare]
    weights = counts[~is_rare]
    if n_cells:
        cells = np.arange(is_rare.sum()) * n_cells // is_rare.sum()
        values = np.r_[values, np.bincount(cells, distinct[is_rare]) / np.bincount(cells)]
        weights = np.r_[weights, np.bincount(cells, counts[is_rare])]
    return tally(values, weights)


def posterior(gradients: Array, curvatures: Array, basis: Array | None) -> tuple[float, Array]:
    """The log Bayes factor against a table of zeros, and the posterior mean of the values.

    The log likelihood is taken to be quadratic, with these sums in each cell and for each class.
    """
    if basis is None:
        return _posterior_by_value(gradients, curvatures)
    # Along the eigenvectors of the curvature, the weights are independent.
    precisions, eigenvectors = np.linalg.eigh(basis.T * curvatures.T[:, None] @ basis)
    rotated = ((gradients.T @ basis)[:, None] @ eigenvectors)[:, 0]
    log_factor, means = _independent_posterior(rotated, precisions.clip(0))
    return log_factor, basis @ (eigenvectors @ means[..., None])[..., 0].T


def _posterior_by_value(gradients: Array, curvatures: Array) -> tuple[float, Array]:
    """The same for an independent value in each bin. That of rare and unseen values stays 0."""
    is_free = curvatures > 0
    is_free[OTHER_BIN] = False
    log_factor, means = _independent_posterior((gradients * is_free).T, (curvatures * is_free).T)
    values = means.T
    if curvatures[OTHER_BIN].sum() < _MIN_OTHER_SHARE * curvatures.sum():
        # Centred, so that the 0 of an unseen value is the mean of the others.
        values -= is_free * (curvatures * values).sum(0) / curvatures.sum(0).clip(1e-300)
    return log_factor, values


def _independent_posterior(gradients: Array, precisions: Array) -> tuple[float, Array]:
    """The same for independent weights, averaged over the prior's size by marginal likelihood."""
    priors = _PRIOR_SDS[:, None, None] ** 2
    variances = priors / (1 + priors * precisions)
    log_factors = (gradients**2 * variances - np.log1p(priors * precisions)).sum((1, 2)) / 2
    factors = np.exp(log_factors - log_factors.max())
    means = gradients * np.tensordot(factors / factors.sum(), variances, 1)
    return log_factors.max() + np.log(factors.mean()), means


def _indicator_basis(shares: Array) -> Array:
    """A column for each value that has rows. Other values get nothing."""
    is_used = shares > 0
    is_used[OTHER_BIN] = False
    return _standardised(np.eye(len(shares))[:, is_used], shares * is_used)


def _smooth_basis(shares: Array) -> Array:
    """A line and a random walk along the bins' normal scores, and a column for missing rows."""
    known = shares[:-1] / shares[:-1].sum()
    n_known = len(known)
    normal_scores = ndtri((known.cumsum() - known / 2).clip(1e-3, 1 - 1e-3))
    steps = np.tri(n_known, n_known - 1, -1) * np.sqrt(np.diff(normal_scores))
    basis = np.zeros((n_known + 1, n_known + 1))
    basis[:-1, :-1] = _standardised(np.c_[steps, normal_scores / 2], known)
    if shares[-1]:
        basis[:, -1] = (np.arange(len(shares)) == n_known) - shares[-1]
    return basis


def _standardised(basis: Array, shares: Array) -> Array:
    """With a mean of 0 and a total variance of 1 over the rows, and 0 in bins that have none."""
    shares = shares / (shares.sum() or 1)
    centred = (basis - shares @ basis) * (shares > 0)[:, None]
    return np.asarray(centred / (np.sqrt(shares @ (centred**2).sum(1)) or 1))

"""The calibration rows to keep, and folds that hold related rows together."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.sparse.csgraph import connected_components
from sklearn.metrics import pairwise_distances_argmin

from skbacon._arrays import Array, map_rows
from skbacon._network.layer import directions

N_FOLDS = 10
_UNITS_PER_CLUSTER = 5
# The same input can come out of two batches this far apart.
_ROUNDING = 1e-5


class Rows(NamedTuple):
    """Distinct rows. Those of one unit share a group or a direction."""

    vectors: Array
    y: Array
    weights: Array
    units: Array


def select_rows(vectors: Array, y: Array, weights: Array, groups: Array | None, most: int) -> Rows:
    """Merge duplicates, and keep at most `most` rows, in an order set by their content."""
    random = np.random.default_rng(0)
    twins, lengths = _find_twins(vectors, random)
    units = twins if groups is None else _join(twins, groups)

    order = np.lexsort((lengths, y, twins))
    longer = np.diff(lengths[order]) > _ROUNDING * lengths[order][1:]
    is_new = np.r_[True, (np.diff(twins[order]) != 0) | (np.diff(y[order]) != 0) | longer]
    merged = np.bincount(np.cumsum(is_new) - 1, weights[order])
    shuffle = random.permutation(len(merged))
    rows, merged = order[is_new][shuffle], merged[shuffle]

    if len(rows) > most:
        # Rare classes keep all their rows, and weights restore each class's share.
        totals = np.bincount(y[rows], merged)
        turns = pd.Series(rows).groupby(y[rows]).cumcount().to_numpy()
        kept = random.permutation(np.argsort(turns, kind="stable")[:most])
        rows, merged = rows[kept], merged[kept]
        merged *= totals[y[rows]] / np.bincount(y[rows], merged)[y[rows]]
    return Rows(vectors[rows], y[rows], merged, pd.factorize(units[rows])[0])


def plain_folds(units: Array, y: Array) -> Array:
    """Deal the units out to folds, class by class."""
    first_rows = np.unique(units, return_index=True)[1]
    order = np.argsort(pd.factorize(y[first_rows])[0], kind="stable")
    return np.asarray(np.argsort(order)[units] % N_FOLDS)


def cluster(points: Array, units: Array) -> Array:
    """Gather the units into small clusters of near neighbours, by spherical k-means."""
    centroids = directions(sum_by(units, points, units.max() + 1))
    centres = centroids[: max(len(centroids) // _UNITS_PER_CLUSTER, N_FOLDS)]
    for _ in range(3):
        nearest = pd.factorize(pairwise_distances_argmin(centroids, centres))[0]
        centres = directions(sum_by(nearest, centroids, nearest.max() + 1))
    return np.asarray(nearest[units])


def sum_by(keys: Array, values: Array, n_keys: int) -> Array:
    """The sum of the rows of `values` that have each key."""
    ones, rows = np.ones(len(keys), values.dtype), np.arange(len(keys))
    return np.asarray(sparse.csr_array((ones, (keys, rows)), (n_keys, len(keys))) @ values)


def _find_twins(vectors: Array, random: np.random.Generator) -> tuple[Array, Array]:
    """Number the distinct directions, and measure each vector's length."""
    probes = random.normal(size=(vectors.shape[1], 4))

    def sketch(chunk: Array) -> Array:
        unit = directions(chunk.astype(np.float64))
        return np.asarray(np.c_[unit @ probes, np.einsum("ij,ij->i", unit, chunk)])

    sketches = map_rows(sketch, vectors)
    # Split wherever a projection leaves a gap: twins leave none, and others soon do.
    twins = np.zeros(len(vectors), np.intp)
    for projection in sketches[:, :-1].T:
        order = np.lexsort((projection, twins))
        splits = (np.diff(projection[order]) > _ROUNDING) | (np.diff(twins[order]) != 0)
        twins[order] = np.r_[0, np.cumsum(splits)]
    return twins, sketches[:, -1]


def _join(twins: Array, groups: Array) -> Array:
    """Units within which rows are linked by a shared direction or a shared group."""
    n_twins, size = twins.max() + 1, twins.max() + groups.max() + 2
    links = sparse.coo_array((np.ones(len(twins)), (twins, n_twins + groups)), (size, size))
    return np.asarray(connected_components(links, directed=False)[1][twins])

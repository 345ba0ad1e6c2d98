"""Nearest neighbours by cosine, and the main axes along which they are searched."""

from typing import TypedDict

import numpy as np
from scipy import linalg

from skbacon._core.arrays import (
    Array,
    Batch,
    largest,
    largest_columns,
    namespace,
    take_columns,
)
from skbacon._core.chunks import SMALL_CHUNK

# A tensor's rows fetch their own references if those are at most this many values a row, and at
# most this share of all. Otherwise one product with all the references is cheaper.
_MAX_FETCHED_VALUES = 2**18
_MAX_FETCHED_SHARE = 0.25
# Up to this many times the axes, a full eigendecomposition is faster than power iteration.
_MAX_WIDTH_RATIO = 3
# Up to this many times, forming the scatter matrix once is faster than steps on the rows.
_MAX_SCATTER_RATIO = 6
_N_POWER_STEPS = 3


class References(TypedDict):
    """Means of calibration points, in the space where each class is about spherical."""

    whitening: Array
    means: Array
    mean_lengths: Array
    # Of length 1, class after class. Class k has `sizes[k]` of them, from `starts[k]` on.
    points: Array
    starts: Array
    sizes: Array
    largest_size: int


def search(references: References, queries: Batch, classes: Batch, n_neighbours: int) -> Batch:
    """1 − cosine from each query to the nearest points of each of its `classes`.

    The shape is (n_queries, classes.shape[1], n_neighbours), the nearest first. Infinity
    pads a small class.
    """
    n_neighbours = max(min(n_neighbours, references["largest_size"]), 1)
    if isinstance(queries, np.ndarray):
        return 1 - _search_by_class(references, queries, classes, n_neighbours)
    return 1 - largest(_all_cosines(references, queries, classes), n_neighbours)


def nearest_points(queries: Array, points: Array, n_neighbours: int) -> tuple[Array, Array]:
    """The numbers of each query's nearest points, in any order, and 1 − cosine to each."""
    cosines = queries @ points.T
    nearest = largest_columns(cosines, n_neighbours)
    return nearest, 1 - take_columns(cosines, nearest)


def neighbour_weights(cosines: Batch, n_neighbours: int, n_equal: int = 1) -> Batch:
    """A weight for each cosine: how far it lies above that of the row's last neighbour.

    The weights are continuous in the cosines, so rounding cannot swap one neighbour for another.
    The nearest `n_equal` all get the weight of the last of them. A cosine of −inf gets none.
    """
    nearest = largest(cosines + 0, n_neighbours)  # On a copy, which it may overwrite.
    if n_equal > 1:
        cosines = namespace(cosines).minimum(cosines, nearest[:, n_equal - 1 : n_equal])
    return (cosines - nearest[:, -1:].clip(-1, None)).clip(0, None)


def main_axes(centred: Array, n_axes: int, start: Array | None = None) -> Array:
    """Orthonormal columns along which the rows vary most, the widest first.

    Wide rows go through subspace iteration (Halko et al., 2011), which starts from the first rows.
    With `start`, rows of any width do, from its columns.
    """
    n_rows, width = centred.shape
    n_axes = min(n_axes, n_rows, width)
    if start is None and width <= _MAX_WIDTH_RATIO * n_axes:
        return np.ascontiguousarray(np.linalg.eigh(centred.T @ centred)[1][:, ::-1][:, :n_axes])
    basis = centred[:n_axes].T if start is None else start
    is_narrow = width <= min(n_rows, _MAX_SCATTER_RATIO * basis.shape[1])
    scatter = [centred.T @ centred] if is_narrow else [centred.T, centred]
    # Between the steps, an LU factor keeps the columns apart at a third of QR's cost.
    for _ in range(_N_POWER_STEPS - 1):
        basis = linalg.lu(np.linalg.multi_dot([*scatter, basis]), permute_l=True)[0]
    basis = linalg.qr(np.linalg.multi_dot([*scatter, basis]), mode="economic")[0]
    rotation = np.linalg.eigh(np.linalg.multi_dot([basis.T, *scatter, basis]))[1]
    return np.asarray(basis @ rotation[:, ::-1][:, :n_axes])


def _search_by_class(references: References, queries: Array, classes: Array, k: int) -> Array:
    """The `k` largest cosines. Each class's points meet only the queries that ask for it."""
    found = np.full((classes.size, k), -np.inf, queries.dtype)
    n_asking = np.bincount(classes.ravel(), minlength=len(references["sizes"]))
    by_class = np.argsort(classes.ravel().astype(np.uint16), kind="stable")
    asking = by_class // classes.shape[1]
    ends = np.cumsum(n_asking)
    # Where no cosine is dropped, one sort at the end is faster than one for each class.
    keeps_all = references["largest_size"] <= k
    by_label = np.c_[references["starts"], references["sizes"], ends - n_asking, ends]
    for start, size, first, last in by_label[references["sizes"] > 0].tolist():
        points = references["points"][start : start + size].T
        # Narrow points' cosines stay in the cache, and wide ones keep a product at full speed.
        step = max(SMALL_CHUNK, 2 * points.size) // size
        for place in range(first, last, step):
            part = slice(place, min(place + step, last))
            cosines = queries.take(asking[part], 0) @ points
            found[by_class[part], :size] = cosines if keeps_all else largest(cosines, k)
    return (largest(found, k) if keeps_all else found).reshape(*classes.shape, k)


def _all_cosines(references: References, queries: Batch, classes: Batch) -> Batch:
    """The cosines to every point of each query's classes, in shapes that an export can fix."""
    xp = namespace(queries)
    points: Batch = references["points"]
    steps = xp.arange(references["largest_size"], dtype=xp.int64, device=queries.device)
    is_point = steps < references["sizes"][classes][:, :, None]
    rows = (references["starts"][classes][:, :, None] + steps).clip(None, points.shape[0] - 1)
    rows = rows.flatten(1)
    n_fetched = classes.shape[1] * references["largest_size"]
    if n_fetched <= min(
        _MAX_FETCHED_VALUES / points.shape[1], _MAX_FETCHED_SHARE * points.shape[0]
    ):
        fetched = points.index_select(0, rows.flatten()).view(-1, n_fetched, points.shape[1])
        cosines = fetched @ queries[:, :, None]
    else:
        cosines = take_columns(queries @ points.T, rows)
    cosines = cosines.reshape(is_point.shape)
    return cosines.masked_fill(~is_point, -np.inf)

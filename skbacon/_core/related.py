"""Link related rows where no groups were given: copies and near copies.

Labels decide whether there is anything to link, and tell a set of copies from a whole class. Rows
are never linked for sharing a label, since such folds would bias whatever is cross-fitted.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

import narwhals as nw
import numpy as np
import pandas as pd
from scipy import sparse
from scipy.cluster.hierarchy import fcluster, ward
from scipy.sparse.csgraph import connected_components

from skbacon._core.arrays import Array, is_instance, to_numpy
from skbacon._core.chunks import LARGE_CHUNK, count_rows, row_chunks, stack_rows, to_dense
from skbacon._core.fingerprints import fingerprint, number_distinct
from skbacon._core.microaggregation import MIN_ROWS_IN_MEAN

# Inputs take few values if they have under this many, or if this share of equal rows disagree.
_FEW_VALUES = 30
_MAX_DISAGREEING = 0.1
# Wider input is folded into this many columns.
_MAX_WIDTH = 512

# Neighbours are looked for within blocks of at most this many rows, in this many partitions.
_BLOCK_ROWS = 512
_N_PARTITIONS = 3
# Near copies lie before a jump by this factor in a row's sorted distances.
_JUMP = 1.5
# Or before a jump that is this many times the usual one at its rank.
_RARE_JUMP = 10.0
# Among the first few neighbours jumps are common, so there they count for less.
_FIRST_RANKS = 4
# Under this factor, a jump around this share of a class's rows is only the edge of that class.
_MAX_CLASS_JUMP = 8.0
_CLASS_SHARE = 1 / 3
# So many rows of so many blocks show whether there are near copies at all.
_PROBED_BLOCKS = 10
_PROBED_ROWS = 768
_MIN_Z_SCORE = 4.0
# So does a jump by this factor at this share of those rows.
_CLEAR_JUMP = 3.0
_MIN_CLEAR_SHARE = 0.1
# A set with this share of the rows and mixed labels is a region, where new rows will lie too.
_REGION_SHARE = 0.05
# Where the sets of near copies overlap, they are gathered into clusters of about this many rows.
_CLUSTER_ROWS = 24
# Among independent rows, labels differ up to this many times as often so far out as next door.
_USUAL_RISE = 1.25


def link_rows(X: Any, y: Array) -> Array:
    """Number the sets of related rows from 0, in any kind of input. Most have one row.

    Equal rows are related unless the inputs take few values, and so are near copies.
    """
    values = _as_matrix(X)
    labels = _number_labels(y)
    if not values.size:
        return np.arange(len(labels))
    with np.errstate(invalid="ignore"):  # Whoever reads the input refuses infinity.
        equal = number_distinct(np.nan_to_num(fingerprint(values)))
    if take_few_values(equal, labels):
        return np.arange(len(labels))
    return _without_classes(link_near_copies(values, y, equal), labels)


def take_few_values(equal: Array, labels: Array) -> bool:
    """Whether rows are `equal` by chance, as new rows will be too. Copies share their label."""
    sizes = np.bincount(equal)
    if len(sizes) < min(_FEW_VALUES, len(equal) / 2):
        return True
    some_label = np.empty(len(sizes), labels.dtype)
    some_label[equal] = labels
    is_mixed = np.bincount(equal, labels != some_label[equal]) > 0
    return bool(
        sizes[is_mixed].sum() > _MAX_DISAGREEING * max(sizes[sizes > 1].sum(), len(equal) / 2)
    )


def link_near_copies(values: Array, y: Array, units: Array) -> Array:
    """Join the `units` of equal rows that are far nearer to each other than to any others.

    Without near copies, a few probes return `units` as they are. Otherwise the time is about
    linear in the rows.
    """
    first = _first_rows(units)
    if len(first) < _FEW_VALUES:
        return units
    search = _Search(values, y, first)
    found = search.probe()
    if not (found.in_labels or found.in_clear_jumps):
        return units
    # Small classes have slight jumps of their own, and clusters would leave them no references.
    labels = _number_labels(y[first])
    are_small = np.median(np.bincount(labels)[labels]) < MIN_ROWS_IN_MEAN * _CLUSTER_ROWS
    linked = search.link(_CLEAR_JUMP if are_small and found.in_clear_jumps else 1)
    if not found.in_clear_jumps:
        linked = _without_regions(linked, labels)
    if found.overlapping and not are_small:
        linked = _Search(values, y, first[_first_rows(linked)]).cluster(np.bincount(linked))[linked]
    linked = _without_classes(linked, labels)
    return np.asarray(pd.factorize(linked[units])[0])


class _Signs(NamedTuple):
    """The ways in which near copies show."""

    # Rows share labels with those before their jump more often than with the next.
    in_labels: bool
    # Many rows have a clear jump. That serves where a model seldom errs.
    in_clear_jumps: bool
    # Rows without a jump have near copies too.
    overlapping: bool


class _Search:
    """Finds the near copies among some rows of a matrix, whose columns it standardises."""

    def __init__(self, values: Array, y: Array, rows: Array) -> None:
        self._values = values
        self._y = y[rows].reshape(len(rows), -1)
        self._labels = _number_labels(y[rows])
        self._rows = rows
        self._random = np.random.default_rng(0)
        some = values[self._random.choice(rows, _BLOCK_ROWS)]
        # A masked or missing value counts as its column's least.
        self._least = np.nan_to_num(some.min(0, where=np.isfinite(some), initial=np.inf), posinf=0)
        some = np.where(np.isfinite(some), some, self._least).astype(np.float64)
        centre = some.mean(0)
        spread = np.abs(some - centre).mean(0)
        self._centre = centre.astype(values.dtype)
        self._scale = np.where(spread > 0, spread, np.inf).astype(values.dtype)

    def probe(self) -> _Signs:
        """Look for near copies of a few rows."""
        blocks = self._partition()
        blocks = blocks[:: max(len(blocks) // _PROBED_BLOCKS, 1)]
        step = max(sum(map(len, blocks)) // _PROBED_ROWS, 1)
        found = np.hstack([self._probe_block(block, step) for block in blocks])
        has_jump, is_clear = found[:2].astype(bool)
        of_nearest, of_beyond, of_far = found[2:]
        n_clear = is_clear.sum()
        least = max(_MIN_CLEAR_SHARE * len(is_clear), (1 - _MAX_DISAGREEING) * n_clear)
        rises = (of_far - _USUAL_RISE * of_nearest)[~has_jump]
        return _Signs(
            in_labels=_is_positive((of_beyond - of_nearest)[has_jump]),
            in_clear_jumps=(is_clear & (of_nearest == 0)).sum() > least,
            overlapping=2 * n_clear < has_jump.sum() and _is_positive(rises),
        )

    def _probe_block(self, block: Array, step: int) -> Array:
        """A column for each probe: whether it has a jump, and a clear one; then how many of its
        labels differ from those of the nearest row, of the first beyond the jump, and of a far one.
        """
        probes = np.arange(0, len(block), step)
        distances, is_near = self._measure(block, probes)
        nearest = distances.argmin(1)
        beyond = np.where(is_near, np.inf, distances).argmin(1)
        far = distances.argpartition(_CLUSTER_ROWS)[:, _CLUSTER_ROWS]
        y = self._y[block]
        n_differing = (y[probes] != y[np.array([nearest, beyond, far])]).sum(2)

        radius = distances.max(1, where=is_near, initial=0)
        to_beyond, to_far = distances[np.arange(len(probes)), np.array([beyond, far])]
        labels = self._labels[block]
        n_alike = (is_near & (labels == labels[nearest, None])).sum(1) + 1
        is_edge = n_alike > _CLASS_SHARE * np.bincount(labels)[labels[nearest]]
        is_edge &= to_beyond < _MAX_CLASS_JUMP**2 * radius
        has_jump = is_near.any(1) & ~is_edge
        # In few dimensions distances grow fast, and a jump must stand out from that too.
        is_clear = to_beyond / np.maximum(_CLEAR_JUMP, to_far / to_beyond) ** 2 > radius
        return np.vstack([has_jump, has_jump & is_clear, n_differing])

    def link(self, least_jump: float) -> Array:
        """Number the sets of rows in which each is a near copy of another, and that one of it."""
        n_rows = len(self._rows)
        linked = np.arange(n_rows)
        for _ in range(_N_PARTITIONS):
            leaders = np.arange(n_rows)
            for block in self._partition():
                _, is_near = self._measure(block, np.arange(len(block)), least_jump)
                mutual = sparse.csr_array((is_near & is_near.T).view(np.int8))
                _, sets = connected_components(mutual)
                leaders[block] = block[_first_rows(sets)][sets]
            linked = join(linked, leaders)
        return linked

    def cluster(self, sizes: Array) -> Array:
        """Number clusters by Ward's method. Each row stands for a set of `sizes` rows."""
        leaders = np.arange(len(self._rows))
        for block in self._partition():
            n_clusters = max(sizes[block].sum() // _CLUSTER_ROWS, _FEW_VALUES)
            if n_clusters < len(block):
                clusters = fcluster(ward(self._points(block)), n_clusters, "maxclust") - 1
                leaders[block] = block[_first_rows(clusters)][clusters]
        return np.asarray(pd.factorize(leaders)[0])

    def _points(self, places: Array) -> Array:
        values = self._values[self._rows[places]]
        np.copyto(values, self._least, where=~np.isfinite(values))
        with np.errstate(over="ignore", invalid="ignore"):  # A mask may be the least float.
            values -= self._centre
            values /= self._scale
        return np.asarray(values.clip(-1e6, 1e6, out=values))

    def _partition(self) -> list[Array]:
        """Halve the rows again and again, across the lines between random pairs of them."""
        n_rows = len(self._rows)
        blocks = [np.arange(n_rows)]
        n_levels = int(np.ceil(np.log2(n_rows / _BLOCK_ROWS)))
        if n_levels < 1:
            return blocks
        starts, ends = self._random.integers(n_rows, size=(2, n_levels))
        axes = (self._points(starts) - self._points(ends)).T
        chunks = row_chunks(n_rows, len(axes))
        positions = stack_rows((self._points(blocks[0][part]) @ axes for part in chunks), n_rows)
        for along in positions.T:
            blocks = [half for block in blocks for half in _halve(block, along[block])]
        return blocks

    def _measure(self, block: Array, probes: Array, least_jump: float = 1) -> tuple[Array, Array]:
        """Squared distances from the probes to the block's rows, and which lie before a jump."""
        points = self._points(block)
        squares = np.einsum("ij,ij->i", points, points)
        distances = squares[probes, None] + squares - 2 * points[probes] @ points.T
        rounding = 16 * np.finfo(points.dtype).eps * (squares[probes, None] + 1)
        distances = np.maximum(distances, rounding).astype(np.float32)
        distances[np.arange(len(probes)), probes] = np.inf

        nearest = np.sort(distances)[:, : len(block) // 4]
        jumps = np.diff(np.log(nearest)) / 2
        # Among independent rows, these are exponential with one mean, in any dimension.
        spacings = jumps * np.arange(1, nearest.shape[1])
        usual = np.median(spacings, axis=1, keepdims=True) / np.log(2)
        is_jump = (jumps > np.log(_JUMP)) | (spacings > _RARE_JUMP * usual)
        is_jump &= jumps >= np.log(least_jump)
        best = (np.minimum(spacings, _FIRST_RANKS * jumps) * is_jump).argmax(1)[:, None]
        is_near = distances <= np.take_along_axis(nearest[:, :-1] * is_jump, best, 1)
        return distances, is_near


def join(units: Array, others: Array) -> Array:
    """Number the sets of rows that are linked by either numbering."""
    others = units.max() + 1 + others
    size = others.max() + 1
    links = sparse.coo_array((np.ones(len(units), bool), (units, others)), (size, size))
    return np.asarray(pd.factorize(connected_components(links, directed=False)[1][units])[0])


def _first_rows(units: Array) -> Array:
    return np.unique(units, return_index=True)[1]


def _is_positive(differences: Array) -> bool:
    """Whether the mean is above 0 beyond doubt."""
    return bool(differences.sum() > _MIN_Z_SCORE * np.sqrt(differences @ differences))


def _halve(rows: Array, positions: Array) -> list[Array]:
    return np.split(rows[np.argsort(positions, kind="stable")], [len(rows) // 2])


def _without_classes(units: Array, labels: Array) -> Array:
    """Undo any set that holds most of a class. That is how the class looks, in new rows too."""
    pairs = pd.factorize(units * (labels.max() + 1) + labels)[0]
    in_set = np.bincount(pairs)[pairs]
    is_most = (2 * in_set > np.bincount(labels)[labels]) & (2 * in_set > np.bincount(units)[units])
    return _undo(units, np.bincount(units, is_most)[units] > 0)


def _without_regions(units: Array, labels: Array) -> Array:
    """Undo any large set whose labels disagree. Slight jumps can enclose a whole dense region."""
    sizes = np.bincount(units)
    pairs = pd.factorize(units * (labels.max() + 1) + labels)[0]
    n_agreeing = np.zeros_like(sizes)
    np.maximum.at(n_agreeing, units, np.bincount(pairs)[pairs])
    is_large = sizes > max(_REGION_SHARE * len(units), _CLUSTER_ROWS)
    return _undo(units, (is_large & (n_agreeing < (1 - _MAX_DISAGREEING) * sizes))[units])


def _undo(units: Array, is_undone: Array) -> Array:
    """Number the sets anew, with each of these rows alone."""
    return np.asarray(pd.factorize(np.where(is_undone, -1 - np.arange(len(units)), units))[0])


def _number_labels(y: Array) -> Array:
    """Number the labels from 0. Rows with several labels count as one class."""
    return np.zeros(len(y), np.intp) if y.ndim > 1 else pd.factorize(y)[0]


def _as_matrix(X: Any) -> Array:
    """A row of numbers for each row of the input. Text and categories are numbered."""
    n_rows = count_rows(X)
    if isinstance(X, Mapping) and not sparse.issparse(X):
        return np.hstack([_as_matrix(each) for each in X.values()])
    if is_instance(X, "torch.utils.data", "TensorDataset"):
        return _as_matrix(X.tensors[0])
    if is_instance(X, "torch.utils.data", "Dataset"):  # Its items may take long to load.
        return np.asarray(getattr(X, "indices", np.arange(n_rows)), float)[:, None]
    if isinstance(X, pd.DataFrame):  # Its names may repeat.
        X = X.set_axis(range(X.shape[1]), axis=1)
    frame = nw.from_native(X, eager_only=True, pass_through=True)
    if isinstance(frame, nw.DataFrame) and frame.columns:
        return np.hstack([_as_matrix(column.to_numpy()) for column in frame.iter_columns()])
    X = X.tocsr() if hasattr(X, "tocsr") else to_numpy(X)
    if not sparse.issparse(X):
        try:
            X = np.asarray(X, object if isinstance(X, list) and isinstance(X[0], str) else None)
        except ValueError:  # The rows differ in length.
            X = np.array([repr(row) for row in X], object)
        X = X.reshape(n_rows, X.size // max(n_rows, 1))
        if X.dtype.kind == "c":
            X = np.c_[X.real, X.imag]
        if X.size and X.dtype.kind not in "biuf":
            return np.column_stack([_as_numbers(column) for column in X.T])
    return _folded(X)


def _as_numbers(column: Array) -> Array:
    try:
        return column.astype(float)
    except (TypeError, ValueError):
        return pd.factorize(pd.Series(column).map(repr))[0].astype(float)


def _folded(matrix: Any) -> Array:
    """The matrix as floats. A wide one's columns are added up at random, which keeps distances."""
    n_rows, width = matrix.shape
    if width <= _MAX_WIDTH:
        matrix = to_dense(matrix)
        return np.asarray(matrix, np.result_type(matrix.dtype, np.float32))
    random = np.random.default_rng(0)
    signs = random.choice(np.array([-1, 1], np.float32), width)
    places = np.arange(width), random.permutation(width) % _MAX_WIDTH
    folding = sparse.csr_array((signs, places), (width, _MAX_WIDTH))
    chunks = row_chunks(
        n_rows, _MAX_WIDTH if sparse.issparse(matrix) else width, values=LARGE_CHUNK
    )
    return stack_rows((to_dense(matrix[part] @ folding) for part in chunks), n_rows)

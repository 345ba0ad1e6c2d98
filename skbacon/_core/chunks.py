"""Rows of any kind of input: counting them, picking them, and walking them in chunks."""

import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from scipy import sparse

from skbacon._core.arrays import Array, is_instance
from skbacon._core.limits import check_size

# A chunk of this many values stays in a core's cache, with its temporaries.
SMALL_CHUNK = 2**16
# A chunk of this many lets a matrix product run at full speed.
LARGE_CHUNK = 2**22


def row_chunks(n_rows: int, width: int, *, values: int = SMALL_CHUNK) -> Iterator[slice]:
    """Cut `n_rows` rows of `width` values into slices of about `values` values."""
    step = max(1, values // max(width, 1))
    return (slice(start, start + step) for start in range(0, n_rows, step))


def stack_rows(parts: Iterable[Array], n_rows: int | None) -> Array:
    """Concatenate. If `n_rows` is known, the parts and the result are never held at once."""
    if n_rows is None:
        return np.concatenate(list(parts))
    result = np.empty(0)
    filled = 0
    for part in parts:
        if not filled:
            check_size((n_rows, *part.shape[1:]), "The result")
            result = np.empty((n_rows, *part.shape[1:]), part.dtype)
        result[filled : filled + len(part)] = part[: max(n_rows - filled, 0)]
        filled += len(part)
    if filled != n_rows:
        raise ValueError(f"X has {n_rows} rows, but {filled} came out of it.")
    return result


def map_rows(function: Callable[[Array], Array], X: Array) -> Array:
    """Apply `function` to a matrix, chunk by chunk."""
    return stack_rows((function(X[rows]) for rows in row_chunks(*X.shape)), len(X))


def sum_by(keys: Array, values: Array, n_keys: int, weights: Array | None = None) -> Array:
    """The sum of the rows of `values` that have each key."""
    factors = np.ones(len(keys), values.dtype) if weights is None else weights.astype(values.dtype)
    members = sparse.csc_array((factors, keys, np.arange(len(keys) + 1)), (n_keys, len(keys)))
    return np.asarray(members @ values)


def count_rows(X: Any) -> int:
    """The number of rows in any kind of network input."""
    if isinstance(X, Mapping) and not sparse.issparse(X):
        counts = {name: count_rows(value) for name, value in X.items()}
        if len(set(counts.values())) > 1:
            raise ValueError(f"X's entries differ in their number of rows: {counts}.")
        return next(iter(counts.values()), 0)
    return int(X.shape[0]) if hasattr(X, "shape") else len(X)


def take_rows(X: Any, rows: slice | Array) -> Any:
    """Some rows of any kind of network input."""
    if isinstance(X, Mapping) and not sparse.issparse(X):
        return {name: take_rows(value, rows) for name, value in X.items()}
    if is_instance(X, "torch.utils.data", "Dataset"):
        return sys.modules["torch.utils.data"].Subset(X, np.arange(len(X))[rows].tolist())
    if hasattr(X, "iloc"):
        return X.iloc[rows]
    if nw.dependencies.is_into_dataframe(X) and not isinstance(rows, slice):
        return nw.from_native(X, eager_only=True)[np.arange(len(X))[rows], :].to_native()
    if hasattr(X, "tocsr"):
        return X.tocsr()[rows]
    if isinstance(X, list | tuple) and not isinstance(rows, slice):
        return [X[row] for row in rows]
    return X[rows]


def to_dense(matrix: Any) -> Any:
    """A sparse matrix as an array, and anything else as it is."""
    return matrix.toarray() if hasattr(matrix, "toarray") else matrix

"""Rows of arrays: picking them, walking them in chunks, and moving them to a device."""

import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from types import ModuleType
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from skbacon._limits import check_size

Array: TypeAlias = NDArray[Any]
# A NumPy array or a torch tensor. Naming the latter would import torch.
Batch: TypeAlias = Any

# Small enough that a chunk and its temporaries stay in a core's cache.
_CHUNK_VALUES = 2**15
# On rows this short, NumPy spends more on starting each row than on its values.
_SHORT_ROW = 32


def row_chunks(n_rows: int, width: int, *, values: int = _CHUNK_VALUES) -> Iterator[slice]:
    """Cut `n_rows` rows of `width` values into slices of about `values` values."""
    step = max(1, values // width)
    return (slice(start, start + step) for start in range(0, n_rows, step))


def stack_rows(parts: Iterable[Array], n_rows: int) -> Array:
    """Concatenate without holding the parts and the result at once."""
    result, filled = np.empty(0), 0
    for part in parts:
        if not filled:
            check_size((n_rows, *part.shape[1:]), "The result")
            result = np.empty((n_rows, *part.shape[1:]), part.dtype)
        result[filled : filled + len(part)] = part
        filled += len(part)
    if filled != n_rows:
        raise ValueError(f"X has {n_rows} rows, but only {filled} came out of it.")
    return result


def map_rows(function: Callable[[Array], Array], X: Array) -> Array:
    """Apply `function` to a matrix, chunk by chunk."""
    return stack_rows((function(X[rows]) for rows in row_chunks(*X.shape)), len(X))


def column_major_if_short(chunk: Array) -> Array:
    """The chunk in the memory order in which NumPy reduces its rows fastest."""
    return np.asfortranarray(chunk) if chunk.shape[1] <= _SHORT_ROW else chunk


def row_peaks(values: Array) -> tuple[Array, Array]:
    """Each row's argmax and maximum, for values without NaN."""
    width = values.shape[1]
    if width > _SHORT_ROW or values.size > 2**20:
        where = values.argmax(1)
        return where, values[np.arange(len(values)), where]
    columns = column_major_if_short(values).T
    peaks, countdown = columns.max(0), np.arange(width, 0, -1, dtype=np.uint8)[:, None]
    return (width - ((columns == peaks) * countdown).max(0)).astype(np.intp), peaks


def is_torch(value: object, *path: str) -> bool:
    """Whether `value` is a ``torch.<path>``, without importing torch to find out."""
    kind: Any = sys.modules.get("torch")
    for name in path:
        kind = getattr(kind, name, None)
    return kind is not None and isinstance(value, kind)


def namespace(batch: Batch) -> ModuleType:
    """NumPy or torch, whichever `batch` belongs to."""
    return sys.modules["torch"] if is_torch(batch, "Tensor") else np


def like(array: Array, batch: Batch) -> Batch:
    """`array` with the library, dtype and device of `batch`."""
    if is_torch(batch, "Tensor"):
        return batch.new_tensor(array)
    return array.astype(batch.dtype, copy=False)


def from_torch(value: Any) -> Any:
    """A tensor as a NumPy array, and anything else as it is."""
    if not is_torch(value, "Tensor"):
        return value
    if value.dtype == namespace(value).bfloat16:  # NumPy has no such type.
        value = value.float()
    return value.numpy(force=True)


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
    if is_torch(X, "utils", "data", "Dataset"):
        return sys.modules["torch"].utils.data.Subset(X, np.arange(len(X))[rows].tolist())
    if hasattr(X, "iloc"):
        return X.iloc[rows]
    if hasattr(X, "tocsr"):
        return X.tocsr()[rows]
    if isinstance(X, list | tuple) and not isinstance(rows, slice):
        return [X[row] for row in rows]
    return X[rows]

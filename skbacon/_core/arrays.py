"""NumPy arrays and torch tensors behind one interface, without importing torch."""

import sys
import weakref
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray
from scipy import special

Array: TypeAlias = NDArray[Any]
# A NumPy array or a torch tensor. Naming the latter would import torch.
Batch: TypeAlias = Any

# On rows this short, NumPy spends more on starting each row than on its values.
_SHORT_ROW = 32
# A transposed copy pays only while it fits in the cache.
_MAX_TRANSPOSED_VALUES = 2**20
# The tensors that were made of each fitted array, for as long as the array lives.
_uploaded: dict[int, dict[Any, Batch]] = {}
# Between these lengths, the squares stay within the range of float32.
_SAFE_LENGTHS = 1e-15, 1e15


def is_instance(value: object, module: str, name: str) -> bool:
    """Whether `value` is a ``module.name``, without importing the module to find out."""
    kind = getattr(sys.modules.get(module), name, None)
    return kind is not None and isinstance(value, kind)


def namespace(batch: Batch) -> Any:
    """The array API functions for `batch`. NumPy's own conform, and are faster unwrapped."""
    if isinstance(batch, np.ndarray):
        return np
    from array_api_compat import torch

    return torch


def to_numpy(value: Any) -> Any:
    """Tensors, alone or in lists, as NumPy arrays in native byte order. Anything else as it is."""
    if isinstance(value, list | tuple) and _holds_tensors(value):
        return [to_numpy(each) for each in value]
    if isinstance(value, np.ndarray) and not value.dtype.isnative:
        return value.astype(value.dtype.newbyteorder("="))
    if not is_instance(value, "torch", "Tensor"):
        return value
    if value.dtype == sys.modules["torch"].bfloat16:  # NumPy has no such type.
        value = value.float()
    return value.numpy(force=True)


def state_like(state: Any, batch: Batch) -> Any:
    """A fitted map's arrays on the device of `batch`, with floats of the same width."""
    if isinstance(batch, np.ndarray):
        return state
    if isinstance(state, dict):
        return {key: state_like(value, batch) for key, value in state.items()}
    if not isinstance(state, np.ndarray):
        return state
    if id(state) not in _uploaded:
        _uploaded[id(state)] = {}
        weakref.finalize(state, _uploaded.pop, id(state))
    copies = _uploaded[id(state)]
    key = (batch.device, batch.dtype, type(batch))
    if key not in copies:
        dtype = None if state.dtype.kind == "f" else sys.modules["torch"].int64
        copies[key] = batch.new_tensor(state, dtype=dtype)
    return copies[key]


def largest(values: Batch, k: int) -> Batch:
    """The `k` largest along the last axis, in falling order. `values` may be overwritten."""
    if not isinstance(values, np.ndarray):
        return values.topk(k).values
    # Shorter rows are sorted faster than they are partitioned.
    if values.shape[-1] > (40 if values.itemsize == 4 else 16) * k:
        values.partition(-k)
        values = values[..., -k:]
    values.sort()
    return values[..., : -k - 1 : -1]


def largest_columns(values: Batch, k: int) -> Batch:
    """The columns of each row's `k` largest values, in any order."""
    if not isinstance(values, np.ndarray):
        return values.topk(k).indices
    # NumPy partitions values far faster than their indices, which are needed only to break ties.
    is_large = values >= np.partition(values, -k)[:, -k, None]
    places = np.flatnonzero(is_large)
    if len(places) == k * len(values):
        return places.reshape(-1, k) % values.shape[1]
    return np.argpartition(values, -k)[:, -k:]


def take(values: Batch, places: Batch) -> Batch:
    """A vector's values at `places`, which are known to lie in it."""
    return values.take(places, mode="wrap") if isinstance(values, np.ndarray) else values[places]


def take_columns(values: Batch, columns: Batch) -> Batch:
    """From each row, the values at that row's `columns`."""
    if not isinstance(values, np.ndarray):
        return values.gather(1, columns)
    return np.take_along_axis(values, columns, 1)


def put_columns(values: Batch, columns: Batch, new: Batch) -> Batch:
    """A copy of `values`, with `new` at each row's `columns`."""
    if not isinstance(values, np.ndarray):
        return values.scatter(1, columns, new)
    values = values.copy()
    np.put_along_axis(values, columns, new, 1)
    return values


def normal_cdf(values: Batch) -> Batch:
    """The standard normal distribution function."""
    if not isinstance(values, np.ndarray):
        return (values * 0.5**0.5).erf() / 2 + 0.5
    return special.ndtr(values)


def row_max(values: Batch) -> Batch:
    """Each row's largest value, as a column."""
    if not isinstance(values, np.ndarray):
        return values.amax(1, keepdim=True)
    return column_major_if_short(values).max(1, keepdims=True)


def row_min(values: Batch) -> Batch:
    """Each row's least value, as a column."""
    if not isinstance(values, np.ndarray):
        return values.amin(1, keepdim=True)
    return column_major_if_short(values).min(1, keepdims=True)


def row_sum(values: Batch) -> Batch:
    """Each row's sum, as a column."""
    if not isinstance(values, np.ndarray):
        return values.sum(1, keepdim=True)
    return (values @ np.ones(values.shape[1], values.dtype))[:, None]


def row_dot(first: Batch, second: Batch) -> Batch:
    """Each row's dot product with the other's, as a column."""
    if not isinstance(first, np.ndarray):
        return row_sum(first * second)
    if first.shape[1] <= _SHORT_ROW:
        return np.einsum("ij,ij->i", first, second)[:, None]
    return np.vecdot(first, second)[:, None]


def softmax(scores: Batch) -> Batch:
    """The probabilities that some scores stand for."""
    if not isinstance(scores, np.ndarray):
        return scores.softmax(1)
    proba = np.subtract(scores, row_max(scores), dtype=np.result_type(scores, 1.0))
    np.exp(proba, out=proba)
    proba /= row_sum(proba)
    return proba


def log_softmax(scores: Batch) -> Batch:
    """The logarithms of those probabilities, without underflow."""
    xp = namespace(scores)
    shifted = scores - row_max(scores)
    return shifted - xp.log(row_sum(xp.exp(shifted)))


def log_sigmoid(scores: Batch) -> Batch:
    """The logarithm of the logistic function, without overflow."""
    xp = namespace(scores)
    return scores.clip(None, 0) - xp.log1p(xp.exp(-xp.abs(scores)))


def column_major_if_short(values: Array) -> Array:
    """The matrix in the memory order in which NumPy reduces its rows fastest."""
    return np.asfortranarray(values) if _is_short(values) else values


def row_peaks(values: Array) -> tuple[Array, Array]:
    """Each row's argmax and maximum, for values without NaN."""
    if not _is_short(values):
        where = values.argmax(1)
        return where, values[np.arange(len(values)), where]
    columns = np.asfortranarray(values).T
    width = values.shape[1]
    peaks = columns.max(0)
    countdown = np.arange(width, 0, -1, dtype=np.uint8)[:, None]
    return (width - ((columns == peaks) * countdown).max(0)).astype(np.intp), peaks


def _holds_tensors(values: list[Any] | tuple[Any, ...]) -> bool:
    tensor = getattr(sys.modules.get("torch"), "Tensor", None)
    if tensor is None or not values:
        return False
    if isinstance(values[0], list | tuple):  # Searching every row would be slower than reading it.
        return _holds_tensors(values[0])
    return any(issubclass(kind, tensor) for kind in set(map(type, values)))


def _is_short(values: Array) -> bool:
    return bool(values.shape[1] <= _SHORT_ROW and values.size <= _MAX_TRANSPOSED_VALUES)


def moderate_lengths(vectors: Batch) -> Batch:
    """The length of each row, as a column, if its square is within the range of its type."""
    if not isinstance(vectors, np.ndarray):
        return namespace(vectors).linalg.vector_norm(vectors, axis=1, keepdims=True)
    return np.sqrt(row_dot(vectors, vectors))


def lengths(vectors: Batch) -> Batch:
    """The length of each row, as a column, at any scale."""
    xp = namespace(vectors)
    if xp is np:  # Rescaling takes three more passes, which are seldom needed.
        with np.errstate(over="ignore"):
            plain = moderate_lengths(vectors)
        if ((plain > _SAFE_LENGTHS[0]) & (plain < _SAFE_LENGTHS[1])).all():
            return plain
    peaks = row_max(xp.abs(vectors)).clip(xp.finfo(vectors.dtype).tiny, None)
    return peaks * moderate_lengths(vectors / peaks)


def divisors(vectors: Batch) -> Batch:
    """What to divide each row by for a length of 1. A row of zeros is left as it is."""
    xp = namespace(vectors)
    found = lengths(vectors)
    return xp.where(found > 0, found, xp.ones_like(found))


def directions(vectors: Batch) -> Batch:
    """Rows of length 1. A row of zeros stays zero, so 90° from everything."""
    return vectors / divisors(vectors)

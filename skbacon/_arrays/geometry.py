"""Lengths and directions of vectors, in NumPy or torch."""

import numpy as np

from skbacon._arrays.operations import Batch, namespace, row_max

# Between these lengths, the squares stay within the range of float32.
_SAFE_LENGTHS = 1e-15, 1e15


def moderate_lengths(vectors: Batch) -> Batch:
    """The length of each row, as a column, if its square is within the range of its type."""
    if not isinstance(vectors, np.ndarray):
        return namespace(vectors).linalg.vector_norm(vectors, axis=1, keepdims=True)
    return np.sqrt(np.einsum("ij,ij->i", vectors, vectors))[:, None]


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
    xp, found = namespace(vectors), lengths(vectors)
    return xp.where(found > 0, found, xp.ones_like(found))


def directions(vectors: Batch) -> Batch:
    """Rows of length 1. A row of zeros stays zero, so 90° from everything."""
    return vectors / divisors(vectors)

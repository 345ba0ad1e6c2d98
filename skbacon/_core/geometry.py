"""Lengths and directions of vectors, in NumPy or torch."""

import numpy as np

from skbacon._core.arrays import Batch, namespace, row_max, row_sum

# Between these lengths, the squares stay within the range of float32.
_SAFE_LENGTHS = 1e-15, 1e15


def lengths(vectors: Batch) -> Batch:
    """The length of each row, as a column, at any scale."""
    xp = namespace(vectors)
    if xp is np:  # Rescaling takes three more passes, which are seldom needed.
        with np.errstate(over="ignore"):
            plain = np.sqrt(np.einsum("ij,ij->i", vectors, vectors))[:, None]
        if ((plain > _SAFE_LENGTHS[0]) & (plain < _SAFE_LENGTHS[1])).all():
            return plain
    peaks = row_max(xp.abs(vectors))
    scaled = vectors / xp.where(peaks > 0, peaks, xp.ones_like(peaks))
    return peaks * xp.sqrt(row_sum(scaled * scaled))


def divisors(vectors: Batch) -> Batch:
    """What to divide each row by for a length of 1. A row of zeros is left as it is."""
    xp, found = namespace(vectors), lengths(vectors)
    return xp.where(found > 0, found, xp.ones_like(found))


def directions(vectors: Batch) -> Batch:
    """Rows of length 1. A row of zeros stays zero, so 90° from everything."""
    return vectors / divisors(vectors)

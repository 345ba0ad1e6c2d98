"""What a class with few calibration rows is trusted with."""

import numpy as np
from scipy import sparse
from scipy.special import pdtr

from skbacon._core.arrays import Array, softmax
from skbacon._core.chunks import row_chunks
from skbacon._core.rows import Rows

# A class with this many rows has its evidence and its bias count for half.
_HALF_TRUST = 5
# From this many rows on, a class's probability follows its share of the calibration rows.
_NOT_RARE = 10
# A share is lowered by at most this in the logarithm, so that it can be divided by.
_LOWEST = -200.0
# A shortfall of rows counts in full once chance would give it less often than this.
_SHORTFALL_LEVEL = 1e-3


def trust_of(counts: Array) -> Array:
    """From 0 for a class with no rows to 1 for one with many."""
    return np.asarray(counts**2 / (counts**2 + _HALF_TRUST**2))


def expected_counts(logits: Array, rows: Rows, *, on_other_rows: bool = False) -> Array:
    """The total probability of each class, or only what it has on other classes' rows."""
    totals = np.zeros(rows.n_classes)
    for chunk in row_chunks(*logits.shape):
        proba = softmax(logits[chunk])
        if on_other_rows:
            proba[np.arange(len(proba)), rows.labels[chunk]] = 0
        totals += rows.weights[chunk] @ proba
    return totals


def shortfalls(logits: Array, rows: Rows, counts: Array) -> tuple[sparse.csr_array, Array]:
    """Pools of rare classes that had far fewer rows than expected, and how many each deserves.

    The absent classes are one pool. By Good and Turing, new rows fall in it about as often as
    these fell in classes of one row. So it stays as it is where many classes are merely rare.
    """
    is_absent = counts == 0
    rare = np.flatnonzero((counts > 0) & (counts < _NOT_RARE))
    alone = sparse.eye_array(len(counts), format="csr")[rare]
    pools = sparse.vstack([sparse.csr_array(is_absent[None] * 1.0), alone], format="csr")
    if not pools.nnz:
        return pools[:0], np.zeros(0)
    seen = np.r_[(counts == 1).sum(), np.bincount(rows.labels, rows.weights, len(counts))[rare]]
    expected = pools @ expected_counts(logits, rows)
    chance = pdtr(seen, expected) * len(seen)
    wanted = np.maximum(seen + 0.5, expected * chance / (chance + _SHORTFALL_LEVEL))
    short = np.flatnonzero(wanted < expected / 2)
    return pools[short], wanted[short]


def assumed_shares(logits: Array, rows: Rows, counts: Array, lowering: Array) -> Array:
    """The class shares that pooled probabilities assume, once `lowering` is added to the logits.

    They are those of `y`, except that a rare class keeps much of its share in training.
    That is unknown. But a calibrated network gives a class about as much probability on
    other classes' rows as it withholds on the class's own, and the former can be counted.
    """
    n_classes = rows.n_classes
    shares = rows.shares
    if counts.min() >= _NOT_RARE:
        return shares
    given = expected_counts(logits, rows, on_other_rows=True)
    # The estimate is rough, so it may only move a share toward the uniform one.
    ends = np.minimum(shares, 1 / n_classes), np.maximum(shares, 1 / n_classes)
    trained = np.clip(given / max(given.sum(), 1e-300), *ends)
    trust = np.where(counts < _NOT_RARE, trust_of(counts) * (lowering == 0), 1)
    shares = shares**trust * trained ** (1 - trust) * np.exp(lowering.clip(_LOWEST, None))
    return np.asarray(shares / shares.sum())


def implied_shares(shares: Array, relative_excess: Array, counts: Array) -> Array:
    """Correct `shares` by how far each class's mean probability is off, unless it is rare."""
    factors = np.where(counts < _NOT_RARE, 1, np.clip(1 + relative_excess, 1 / 2, 2))
    return np.asarray(shares * factors / (shares @ factors))

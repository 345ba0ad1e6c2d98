"""What a class with few calibration rows is trusted with."""

import numpy as np

from skbacon._arrays.operations import Array, softmax
from skbacon._arrays.rows import row_chunks
from skbacon._inputs.priors import count_shares
from skbacon._inputs.target import Target

# A class with this many rows has its evidence and its bias count for half.
_HALF_TRUST = 5
# From this many rows on, a class's probability follows its share of the calibration rows.
_NOT_RARE = 10


def trust_of(counts: Array) -> Array:
    """From 0 for a class with no rows to 1 for one with many."""
    return np.asarray(counts**2 / (counts**2 + _HALF_TRUST**2))


def assumed_shares(logits: Array, target: Target, counts: Array) -> Array:
    """The class shares that pooled probabilities assume.

    They are those of `y`, except that a rare class keeps much of its share in training.
    That is unknown. But a calibrated network gives a class about as much probability on
    other classes' rows as it withholds on the class's own, and the former can be counted.
    """
    y, weights, n_classes = target
    shares = count_shares(y, weights, n_classes)
    if counts.min() >= _NOT_RARE:
        return shares
    given = np.zeros(n_classes)
    for rows in row_chunks(*logits.shape):
        proba = softmax(logits[rows])
        proba[np.arange(len(proba)), y[rows]] = 0
        given += weights[rows] @ proba
    # The estimate is rough, so it may only move a share toward the uniform one.
    ends = np.minimum(shares, 1 / n_classes), np.maximum(shares, 1 / n_classes)
    trained = np.clip(given / max(given.sum(), 1e-300), *ends)
    trust = np.where(counts < _NOT_RARE, trust_of(counts), 1)
    shares = shares**trust * trained ** (1 - trust)
    return np.asarray(shares / shares.sum())


def implied_shares(shares: Array, relative_excess: Array, counts: Array) -> Array:
    """Correct `shares` by how far each class's mean probability is off, unless it is rare."""
    factors = np.where(counts < _NOT_RARE, 1, np.clip(1 + relative_excess, 1 / 2, 2))
    return np.asarray(shares * factors / (shares @ factors))

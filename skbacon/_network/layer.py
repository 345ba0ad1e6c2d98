"""A network's output layer, and the geometry that it defines."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from skbacon._arrays import Array, Batch, from_torch, like, namespace
from skbacon._limits import check_class_count
from skbacon._validation import check_finite


@dataclass(frozen=True, init=False, eq=False, repr=False)
class OutputLayer:
    """The weights and bias that turn a decision vector into logits.

    Pass it as a ``network`` when you already have the decision vectors: ``X`` is then
    the matrix of those vectors. It holds read-only copies of its arrays.

    Parameters
    ----------
    weight : array-like of shape (n_classes, n_features)
        One row for each class. A single row ``w``, as in a binary network with one
        logit, becomes the two rows ``[-w/2, w/2]``.
    bias : array-like of shape (n_classes,), default=None
        Zero if None. It counts in logits and not in angles.

    Examples
    --------
    >>> from skbacon import OutputLayer
    >>> OutputLayer([[2.0, -4.0]]).weight
    array([[-1.,  2.],
           [ 1., -2.]])
    """

    weight: Array
    bias: Array

    def __init__(self, weight: ArrayLike, bias: ArrayLike | None = None) -> None:
        weight = np.atleast_2d(from_torch(weight))
        if weight.ndim != 2 or not weight.size:
            raise ValueError(f"weight must have shape (n_classes, n_features), got {weight.shape}.")
        narrow = weight.dtype in (np.float16, np.float32)
        weight = np.array(weight, np.float32 if narrow else np.float64, order="C")
        bias = np.zeros(len(weight)) if bias is None else from_torch(bias)
        bias = np.array(bias, weight.dtype, ndmin=1)
        if bias.shape != weight.shape[:1]:
            raise ValueError(
                f"bias has shape {bias.shape}, but weight has {len(weight)} rows. weight "
                "must have shape (n_classes, n_features): transpose it if need be."
            )
        if len(weight) == 1:
            weight, bias = np.r_[-weight, weight] / 2, np.r_[-bias, bias] / 2
        check_class_count(len(weight))
        for name, values in ("weight", weight), ("bias", bias):
            check_finite(values, name)
            values.flags.writeable = False
            object.__setattr__(self, name, values)
        if not weight.any(1).all():
            raise ValueError(
                f"Row {weight.any(1).argmin()} of weight is all zeros, so it has no "
                "direction. Train the output layer, or drop that class."
            )

    def __eq__(self, other: object) -> bool:
        return self is other or (
            isinstance(other, OutputLayer)
            and np.array_equal(self.weight, other.weight)
            and np.array_equal(self.bias, other.bias)
        )

    def __hash__(self) -> int:
        return hash(self.weight.shape)

    def __repr__(self) -> str:
        return "OutputLayer(<{} classes, {} features>)".format(*self.weight.shape)


def logits(vectors: Batch, layer: OutputLayer) -> Batch:
    """What the layer makes of each vector, computed where the vectors are."""
    return vectors @ like(layer.weight, vectors).T + like(layer.bias, vectors)


def angles(vectors: Batch, layer: OutputLayer) -> Batch:
    """Degrees from each vector to each weight row, computed where the vectors are."""
    xp = namespace(vectors)
    rows, weights = directions(vectors), directions(like(layer.weight, vectors))
    cosines = rows @ weights.T
    radians = xp.arccos(xp.clip(cosines, -1, 1))
    # Near 0° and 180° arccos loses half the digits, and the chord keeps them.
    i, j = xp.where(xp.abs(cosines) > 0.9999)
    for start in range(0, len(i), len(rows)):
        pairs = i[start : start + len(rows)], j[start : start + len(rows)]
        u, w = rows[pairs[0]], weights[pairs[1]]
        radians[pairs] = 2 * xp.arctan2(_lengths(u - w), _lengths(u + w))
    return xp.clip(radians * (180 / np.pi), 0, 180)


def directions(vectors: Batch) -> Batch:
    """Rows of length 1. A row of zeros stays zero, so 90° from everything."""
    xp = namespace(vectors)
    lengths = _lengths(vectors)
    if not ((lengths > 1e-15) & (lengths < 1e15)).all():
        # Their squares left the range of float32.
        peaks = xp.amax(xp.abs(vectors), 1)
        vectors = vectors / xp.where(peaks > 0, peaks, 1)[:, None]
        lengths = xp.where(peaks > 0, _lengths(vectors), 1)
    return vectors / lengths[:, None]


def _lengths(vectors: Batch) -> Batch:
    xp = namespace(vectors)
    return xp.sqrt(xp.einsum("ij,ij->i", vectors, vectors))

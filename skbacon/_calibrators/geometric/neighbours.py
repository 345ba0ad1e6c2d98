"""Labelled reference points, and the search for each class's nearest."""

from typing import NamedTuple

import numpy as np
from scipy import linalg

from skbacon._arrays import Array, Batch, from_torch, is_torch, like
from skbacon._calibrators.geometric.rows import sum_by
from skbacon._network.layer import directions

N_NEIGHBOURS = 10
# Added to the within-class covariance, in units of its typical eigenvalue.
_SHRINKAGE = 0.1


class References(NamedTuple):
    """Calibration points in the space where each class is about spherical."""

    whitening: Array
    means: Array
    counts: Array
    # Of length 1, class after class, from the smallest class to the largest.
    points: Array


def fit_references(points: Array, y: Array, n_classes: int) -> References:
    """Whiten by the shrunk within-class covariance."""
    counts = np.bincount(y, minlength=n_classes)
    means = sum_by(y, points, n_classes) / np.maximum(counts, 1).astype(points.dtype)[:, None]
    residuals = points - means[y]
    covariance = (residuals.T @ residuals).astype(np.float64) / len(y)
    # The shrinkage does not depend on n, so cross-fitted scores keep the final scale.
    typical = (covariance**2).sum() / max(covariance.trace(), 1e-300)
    identity = np.eye(len(covariance))
    root = linalg.cholesky(covariance + (_SHRINKAGE * typical + 1e-12) * identity)
    whitening = linalg.solve_triangular(root, identity).astype(points.dtype)
    order = np.lexsort((y, counts[y]))
    return References(whitening, means @ whitening, counts, directions(points[order] @ whitening))


class Search:
    """A search of the references, on the device and in the library of `template`."""

    def __init__(self, references: References, template: Batch) -> None:
        self.references = references
        self._points = like(references.points, template)

    def nearest(self, queries: Array) -> Array:
        """1 − cosine from each query to each class's nearest points, the nearest first.

        The shape is (N_NEIGHBOURS, n_queries, n_classes). Infinity pads small classes.
        """
        counts = self.references.counts
        cosines = like(queries, self._points) @ self._points.T
        found = np.full((N_NEIGHBOURS, len(queries), len(counts)), np.inf, queries.dtype)
        start = 0
        # Classes of one size lie side by side, so one call serves them all.
        for size in np.unique(counts[counts > 0]).tolist():
            classes = np.flatnonzero(counts == size)
            stop = start + size * len(classes)
            block = cosines[:, start:stop].reshape(len(queries), len(classes), size)
            best = _largest(block, min(size, N_NEIGHBOURS))
            found[: best.shape[2], :, classes] = 1 - best.transpose(2, 0, 1)
            start = stop
        return found


def _largest(block: Batch, k: int) -> Array:
    """The `k` largest along the last axis, in falling order."""
    if is_torch(block, "Tensor"):
        return np.asarray(from_torch(block.topk(k).values))
    if block.shape[2] > 8 * k:
        block.partition(-k)
        block = block[:, :, -k:]
    block.sort()
    return np.asarray(block[:, :, : -k - 1 : -1])

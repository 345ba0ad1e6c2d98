"""Estimate class shares without labels, and apply them."""

import numpy as np

from skbacon._core.arrays import Array, Batch
from skbacon._core.outputs import Outputs

_MAX_STEPS, _TOLERANCE = 10_000, 1e-7


def add_offset(state: dict[str, Batch], outputs: Outputs) -> Outputs:
    """Add a constant to each class's score."""
    return outputs._replace(scores=outputs.scores + state["offset"])


def estimate_shares(proba: Array, weights: Array, source: Array) -> Array | None:
    """The most probable shares under a Dirichlet prior of one row a class, if EM converges."""
    proba, shares = proba.astype(np.float64, copy=False), source
    for _ in range(_MAX_STEPS):
        ratio = shares / source
        counts = ratio * ((weights / (proba @ ratio)) @ proba) + 1
        shares, before = counts / counts.sum(), shares
        if np.abs(shares / before - 1).max() < _TOLERANCE:
            return np.asarray(shares)
    return None

"""Kernel densities of each node's angle, under its own label and under the others."""

import numpy as np
from scipy import fft

from skbacon._calibration.bacon.tables import locate, make_grid
from skbacon._core.arrays import Array
from skbacon._core.chunks import LARGE_CHUNK, row_chunks
from skbacon._core.rows import Rows

# Each histogram gets this many extra rows, spread as the mean over nodes.
_PSEUDO_ROWS = 10
# Per degree. It exceeds the transform's rounding error, and keeps ratios far from data finite.
_LEAST_DENSITY = 1e-12
# A kernel narrower than this many steps of the grid would ring.
_MIN_KERNEL_STEPS = 3
# Nodes are alike enough for this many to give a typical width.
_COLUMNS_FOR_WIDTH = 64


def tabulate_own(sample: Rows, delta: float) -> tuple[Array, Array]:
    """Tabulate each node's density under its own label, and a smoother one pooled over nodes."""
    angles = sample.scores
    y = sample.labels
    weights = sample.weights
    n_nodes = sample.n_classes
    n_points = len(make_grid(delta, n_nodes))
    own = angles[np.arange(len(y)), y][:, None]
    counts = _histogram(own, weights, n_points, offset=y[:, None] * n_points, size=n_nodes)
    pooled = _smooth(counts.sum(0, keepdims=True), max(delta, _scotts_width(own)))[0]
    return _smooth(counts, delta).astype(np.float32), pooled


def tabulate_other(sample: Rows, delta: float, shares: Array, trust: float = 1) -> Array:
    """Tabulate each node's density under the other labels, times their total share.

    All but the part `trust` of it is smoothed at least as much as the number of rows calls for.
    """
    angles = sample.scores
    y = sample.labels
    weights = sample.weights
    n_nodes = sample.n_classes
    n_points = len(make_grid(delta, n_nodes))
    totals = np.bincount(y, weights, n_nodes)
    weights = weights * shares[y] * totals.sum() / totals[y]
    counts = np.empty((n_nodes, n_points), np.float32)
    # A histogram takes four temporaries of the chunk's size.
    for nodes in row_chunks(n_nodes, 4 * len(y), values=LARGE_CHUNK):
        columns = np.arange(n_nodes)[nodes]
        of_others = weights[:, None] * (y[:, None] != columns)
        counts[nodes] = _histogram(angles[:, nodes], of_others, n_points, size=len(columns))
    table = _smooth(counts, delta)
    if trust < 1:
        table += (1 - trust) * (_smooth(counts, max(delta, _scotts_width(angles))) - table)
    return np.asarray(table * (1 - shares[:, None] + _LEAST_DENSITY), np.float32)


def _scotts_width(angles: Array) -> float:
    """Scott's rule for a typical column, on its distinct values."""
    distinct = [np.unique(column.round(4)) for column in angles.T[:_COLUMNS_FOR_WIDTH]]
    return float(np.median([each.std() * len(each) ** -0.2 for each in distinct]))


def _histogram(
    angles: Array, weights: Array, n_points: int, *, size: int, offset: Array | int = 0
) -> Array:
    """Share each angle's weight between the two grid points beside it."""
    cell, fraction = locate(angles, n_points)
    cell = (cell + offset).ravel()
    weights = weights.reshape(len(angles), -1)
    counts = np.bincount(cell, (weights * (1 - fraction)).ravel(), size * n_points)
    counts += np.bincount(cell + 1, (weights * fraction).ravel(), size * n_points)
    return counts.reshape(size, n_points)


def _smooth(histograms: Array, delta: float) -> Array:
    """Shrink toward the mean over nodes, and convolve with a Gaussian of width `delta`."""
    histograms = histograms.astype(np.float64)
    totals = histograms.sum(1, keepdims=True)
    n_points = histograms.shape[1]
    histograms += _PSEUDO_ROWS * histograms.sum(0) / max(totals.sum(), 1e-300)
    step = 180 / (n_points - 1)
    # The cosine transform reflects at 0° and 180°, so no mass is lost there.
    frequencies = np.pi * np.arange(n_points) / (n_points * step)
    kernel = np.exp(-0.5 * (max(delta, _MIN_KERNEL_STEPS * step) * frequencies) ** 2)
    smooth = fft.idct(fft.dct(histograms, overwrite_x=True) * kernel, overwrite_x=True)
    return np.asarray(np.abs(smooth) / ((totals + _PSEUDO_ROWS) * step) + _LEAST_DENSITY)

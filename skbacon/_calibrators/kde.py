"""Kernel densities of each node's angle, under its own label and under the others."""

import numpy as np
from scipy import fft

from skbacon._arrays import Array, row_chunks
from skbacon._calibrators.tables import locate, make_grid

# How many rows' worth of the mean over nodes each histogram is shrunk by.
_PSEUDO_ROWS = 10
# Per degree. It drowns the transform's rounding, and keeps ratios far from data finite.
_LEAST_DENSITY = 1e-12


def tabulate(
    X: Array, y: Array, weights: Array, delta: float, shares: Array
) -> tuple[Array, Array]:
    """Tabulate the own-label density, and the other labels' under each row of `shares`.

    The shapes are (n_nodes, n_points) and (len(shares), n_nodes, n_points). The latter is
    scaled by the other labels' total share, as a sum over those labels would be.
    """
    n_nodes = X.shape[1]
    n_points = len(make_grid(delta, n_nodes))
    counts = np.bincount(y, weights, n_nodes)
    own_angles = X[np.arange(len(y)), y][:, None]
    own = _histogram(own_angles, weights, n_points, offset=y[:, None] * n_points, size=n_nodes)
    other = np.empty((len(shares), n_nodes, n_points), np.float32)
    for table, share in zip(other, shares, strict=True):
        tilt = share * counts.sum() / np.maximum(counts, 1e-300)
        for nodes in row_chunks(n_nodes, len(X), values=2**20):
            columns = np.arange(n_nodes)[nodes]
            w = (weights * tilt[y])[:, None] * (y[:, None] != columns)
            table[nodes] = _histogram(X[:, nodes], w, n_points, offset=0, size=len(columns))
        table[:] = _smooth(table, delta) * (1 - share[:, None] + _LEAST_DENSITY)
    return _smooth(own, delta).astype(np.float32), other


def _histogram(
    angles: Array, weights: Array, n_points: int, *, offset: Array | int, size: int
) -> Array:
    """Share each angle's weight between the two grid points beside it."""
    cell, fraction = locate(angles, n_points)
    cell, weights = (cell + offset).ravel(), weights.reshape(len(angles), -1)
    counts = np.bincount(cell, (weights * (1 - fraction)).ravel(), size * n_points)
    counts += np.bincount(cell + 1, (weights * fraction).ravel(), size * n_points)
    return counts.reshape(size, n_points)


def _smooth(histograms: Array, delta: float) -> Array:
    """Shrink toward the mean over nodes, and convolve with a Gaussian of width `delta`."""
    histograms = histograms.astype(np.float64)
    totals, n_points = histograms.sum(1, keepdims=True), histograms.shape[1]
    histograms += _PSEUDO_ROWS * histograms.sum(0) / max(totals.sum(), 1e-300)
    step = 180 / (n_points - 1)
    # The cosine transform reflects at 0° and 180°, so no mass is lost there.
    frequencies = np.pi * np.arange(n_points) / (n_points * step)
    kernel = np.exp(-0.5 * (max(delta, 3 * step) * frequencies) ** 2)
    smooth = fft.idct(fft.dct(histograms, overwrite_x=True) * kernel, overwrite_x=True)
    return np.asarray(np.abs(smooth) / ((totals + _PSEUDO_ROWS) * step) + _LEAST_DENSITY)

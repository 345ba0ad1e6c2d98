"""The paper's densities: a log-normal where label = node, and a Cauchy elsewhere."""

from typing import NamedTuple

import numpy as np
from scipy.interpolate import CubicSpline

from skbacon._arrays import Array, row_chunks
from skbacon._calibrators.distributions import (
    CAUCHY_PER_SD,
    LEAST_SCALE,
    cauchy_mass,
    fit_cauchys,
    fit_lognormals,
    lognormal_mass,
    normal_as_lognormal,
)
from skbacon._calibrators.tables import make_grid

# In degrees: the spread assumed where no rows show one.
_DEFAULT_SD = 1.0


class Parameters(NamedTuple):
    """Log-normals by node, and Cauchys by (label, node)."""

    lognorm_shape: Array
    lognorm_loc: Array
    lognorm_scale: Array
    cauchy_loc: Array
    cauchy_scale: Array


def fit_parameters(X: Array, y: Array, weights: Array, thin: Array) -> Parameters:
    """Fit every density. Classes marked `thin` take densities pooled over the classes."""
    own = X[np.arange(len(y)), y].astype(np.float64)
    shape, loc, scale = _fit_own(own, y, weights, thin)
    return Parameters(shape, loc, scale, *_fit_others(X, y, weights, thin))


def tabulate(fit: Parameters, delta: float, shares: Array) -> tuple[Array, Array]:
    """Tabulate the own-label mass, and the other labels' mass under each row of `shares`.

    The shapes are (n_nodes, n_points) and (len(shares), n_nodes, n_points).
    """
    n_nodes = len(fit.cauchy_loc)
    others = ~np.eye(n_nodes, dtype=bool)
    widths = fit.cauchy_scale.min(0, where=others, initial=np.inf)
    grid = make_grid(widths.min(), n_nodes)
    own = np.empty((n_nodes, len(grid)), np.float32)
    for part in row_chunks(*own.shape):
        own[part] = lognormal_mass(grid, delta, *(each[part, None] for each in fit[:3]))

    # The K² sum is smooth, so it is taken at 4 points a scale and splined between them.
    strides = 2 ** np.log2(np.clip(widths / 4 / grid[1], 1, len(grid) // 64)).astype(int)
    other = np.empty((len(shares), *own.shape), np.float32)
    for stride in np.unique(strides):
        coarse, alike = grid[::stride], np.flatnonzero(strides == stride)
        for part in row_chunks(len(alike), len(grid), values=2**18):
            nodes = alike[part]
            sums = [_mix(fit, node, coarse, delta, shares * others[node]) for node in nodes]
            logs = np.log(np.stack(sums, 1, dtype=np.float64) + 1e-30)
            other[:, nodes] = np.exp(CubicSpline(coarse, logs, axis=2)(grid))
    return own, other


def _mix(fit: Parameters, node: int, points: Array, delta: float, shares: Array) -> Array:
    """The sum over labels of share times Cauchy mass, at one node."""
    loc, scale = (each[:, node, None].astype(np.float32) for each in fit[3:])
    points, shares = points.astype(np.float32), shares.astype(np.float32)
    total = np.zeros((len(shares), len(points)), np.float32)
    for labels in row_chunks(len(loc), len(points), values=2**17):
        total += shares[:, labels] @ cauchy_mass(points, delta, loc[labels], scale[labels])
    return total


def _fit_own(own: Array, y: Array, weights: Array, thin: Array) -> Array:
    fitted = np.empty((3, len(thin)))
    if not thin.all():
        rows = ~thin[y]
        groups = (np.cumsum(~thin) - 1)[y[rows]]
        fitted[:, ~thin] = fit_lognormals(own[rows], groups, weights[rows])
    if thin.any() and len(np.unique(own)) >= 3:
        fitted[:, thin] = fit_lognormals(own, np.zeros_like(y), weights)
    elif thin.any():
        mean, sd = np.average(own, weights=weights), max(np.ptp(own) / 2, _DEFAULT_SD)
        fitted[:, thin] = np.array(normal_as_lognormal(float(mean), float(sd)))[:, None]
    return fitted


def _fit_others(X: Array, y: Array, weights: Array, thin: Array) -> tuple[Array, Array]:
    n_classes = len(thin)
    loc, scale = np.empty((2, n_classes, n_classes))
    moments = np.zeros((3, n_classes))  # Of each node's angles under the other labels.
    ends = np.cumsum(np.bincount(y, minlength=n_classes))
    for label, rows in enumerate(np.split(np.argsort(y, kind="stable"), ends[:-1])):
        if not len(rows):
            continue
        samples, w = np.array(X[rows].T, np.float64, order="C"), weights[rows]
        mean, square = samples @ w / w.sum(), samples**2 @ w / w.sum()
        moments += w.sum() * np.stack([mean**0, mean, square]) * (np.arange(n_classes) != label)
        if not thin[label]:
            sd = np.sqrt(np.maximum(square - mean**2, 0))
            loc[label], scale[label] = fit_cauchys(samples, w, mean, sd)
    if thin.any():
        moments[:, moments[0] == 0] = moments.sum(1, keepdims=True)
        mean, square = moments[1:] / moments[0]
        sd = np.sqrt(np.maximum(square - mean**2, 0))
        loc[thin], scale[thin] = (mean, CAUCHY_PER_SD * np.where(sd > LEAST_SCALE, sd, _DEFAULT_SD))
    return loc, scale

"""The paper's densities: a log-normal where label = node, and a Cauchy elsewhere."""

from typing import NamedTuple

import numpy as np
from scipy.interpolate import CubicSpline

from skbacon._calibration.bacon.distributions import (
    CAUCHY_PER_SD,
    LEAST_SCALE,
    as_lognormals,
    cauchy_mass,
    fit_cauchys,
    fit_lognormals,
    lognormal_mass,
    long_axis_last,
    normal_as_lognormal,
)
from skbacon._calibration.bacon.tables import make_grid
from skbacon._core.arrays import Array
from skbacon._core.chunks import row_chunks
from skbacon._core.rows import Rows

# A log-normal has three parameters. A class with fewer distinct rows takes pooled densities.
MIN_ROWS = 3
# From this many distinct rows on, a class's own densities count in full in the probabilities.
ENOUGH_ROWS = 40
# In degrees: the spread assumed where no rows show one.
_DEFAULT_SD = 1.0
# The sum over labels is smooth, so it is taken at this many points a scale and splined. Beyond
# the last Cauchy it grows ever smoother, and each step is this share of the distance to that one.
_POINTS_PER_SCALE = 4
_TAIL_STEP = 1 / 12
# Past this many standard deviations, a normal's tail is 0 in float32.
_LAST_Z = 15


class Parameters(NamedTuple):
    """Log-normals by node, and Cauchys by (label, node). Pooled ones have a single label."""

    lognorm_shape: Array
    lognorm_loc: Array
    lognorm_scale: Array
    cauchy_loc: Array
    cauchy_scale: Array


def fit_parameters(sample: Rows, n_distinct: Array) -> tuple[Parameters, Parameters]:
    """Fit each class's densities, and those pooled over the classes."""
    angles = sample.scores
    y = sample.labels
    weights = sample.weights
    n_classes = sample.n_classes
    is_fitted = n_distinct >= MIN_ROWS
    own = angles[np.arange(len(y)), y].astype(np.float64)
    pooled_own = _fit_pooled_lognormal(own, weights, is_used=n_distinct.min() < ENOUGH_ROWS)
    lognormals = np.tile(pooled_own, n_classes)
    if is_fitted.any():
        rows = is_fitted[y]
        groups = (np.cumsum(is_fitted) - 1)[y[rows]]
        lognormals[:, is_fitted] = fit_lognormals(own[rows], groups, weights[rows])
    cauchys, pooled_cauchys = _fit_cauchys(sample, is_fitted)
    return Parameters(*lognormals, *cauchys), Parameters(*pooled_own, *pooled_cauchys)


def tabulate_own(fit: Parameters, pooled: Parameters, delta: float) -> tuple[Array, Array]:
    """Tabulate each node's mass under its own label, and the pooled one."""
    grid = _grid(fit)[:, None]
    table = np.zeros((len(fit.cauchy_loc), len(grid)), np.float32)
    for nodes in row_chunks(*table.shape):
        shape, loc, scale = (each[nodes] for each in fit[:3])
        low, high = (loc + scale * np.exp(side * _LAST_Z * shape) for side in (-1, 1))
        span = slice(*np.searchsorted(grid[:, 0], [low.min() - delta, high.max() + delta]))
        table[nodes, span] = lognormal_mass(as_lognormals(shape, loc, scale), grid[span], delta).T
    return table, lognormal_mass(as_lognormals(*pooled[:3]), grid, delta)[:, 0]


def tabulate_other(
    fit: Parameters, pooled: Parameters, delta: float, priors: Array, shares: Array, trust: Array
) -> tuple[Array, Array]:
    """Tabulate each node's mass under the other labels, twice.

    The first is the paper's, under `priors`. The second is under `shares`, and of each label's
    share only the part `trust` goes to its own density, and the rest to the pooled one.
    """
    if np.array_equal(priors, shares * trust):
        (table,) = _sum_over_labels(fit, delta, priors[None])
        return table, table
    table, shrunk = _sum_over_labels(fit, delta, np.stack([priors, shares * trust]))
    grid = _grid(fit)
    rest = shares * (1 - trust)
    for nodes in row_chunks(*shrunk.shape):
        loc, scale = (each[0, nodes, None] for each in pooled[3:])
        shrunk[nodes] += (rest.sum() - rest[nodes, None]) * cauchy_mass(grid, delta, loc, scale)
    return table, shrunk


def _grid(fit: Parameters) -> Array:
    return make_grid(_narrowest_scales(fit).min(), len(fit.cauchy_loc))


def _narrowest_scales(fit: Parameters) -> Array:
    is_other = ~np.eye(len(fit.cauchy_scale), dtype=bool)
    return np.asarray(fit.cauchy_scale.min(0, where=is_other, initial=np.inf))


def _sum_over_labels(fit: Parameters, delta: float, shares: Array) -> Array:
    """For each row of `shares`, a table of the sum of share times Cauchy mass."""
    grid = _grid(fit)
    scales = _narrowest_scales(fit)
    tables = np.empty((len(shares), len(scales), len(grid)), np.float32)
    by_scale = np.argsort(scales)
    is_other = ~np.eye(len(scales), dtype=bool)
    for part in row_chunks(len(scales), len(grid)):
        nodes = by_scale[part]
        locs = fit.cauchy_loc[:, nodes][is_other[:, nodes]]
        knots = _knots(grid, locs.min() - delta, locs.max() + delta, scales[nodes[0]])
        sums = [_sum_at_node(fit, node, knots, delta, shares) for node in nodes]
        logs = np.log(np.stack(sums, 1, dtype=np.float64) + 1e-30)
        tables[:, nodes] = np.exp(CubicSpline(knots, logs, axis=2)(grid))
    return tables


def _knots(grid: Array, low: float, high: float, scale: float) -> Array:
    """Some of the grid's points: even from `low` to `high`, and ever fewer beyond."""
    beyond = scale * np.sinh(np.arange(0, np.arcsinh(180 / scale), _TAIL_STEP))
    step = grid[1] * max(scale / _POINTS_PER_SCALE // grid[1], 1)
    wanted = np.r_[0, low - beyond, np.arange(low, high, step), high + beyond, 180].clip(0, 180)
    return np.asarray(grid[np.unique(np.rint(wanted / grid[1]).astype(int))])


def _sum_at_node(fit: Parameters, node: int, points: Array, delta: float, shares: Array) -> Array:
    loc, scale = (each[:, node, None].astype(np.float32) for each in fit[3:])
    points = points.astype(np.float32)
    shares = shares.astype(np.float32)
    shares[:, node] = 0
    total = np.zeros((len(shares), len(points)), np.float32)
    for labels in row_chunks(len(loc), len(points)):
        total += shares[:, labels] @ cauchy_mass(points, delta, loc[labels], scale[labels])
    return total


def _fit_pooled_lognormal(own: Array, weights: Array, *, is_used: bool) -> Array:
    """A normal stands in where no class uses it, or the rows are too few for a fit."""
    if is_used and len(np.unique(own)) >= MIN_ROWS:
        return np.array(fit_lognormals(own, np.zeros(len(own), np.intp), weights))
    mean = np.average(own, weights=weights)
    sd = max(np.ptp(own) / 2, _DEFAULT_SD)
    return np.array(normal_as_lognormal(float(mean), float(sd)))[:, None]


# With five rows, OpenBLAS can raise the flag from stale memory, though its product is right.
@np.errstate(invalid="ignore")
def _fit_cauchys(sample: Rows, is_fitted: Array) -> tuple[Array, Array]:
    """The locations and scales by (label, node), and by node for all other labels together."""
    angles = sample.scores
    y = sample.labels
    weights = sample.weights
    n_classes = sample.n_classes
    cauchys = np.empty((2, n_classes, n_classes))
    moments = np.zeros((3, n_classes))  # Of each node's angles under the other labels.
    by_label = np.split(np.argsort(y, kind="stable"), np.cumsum(sample.counts)[:-1])
    for label, rows in enumerate(by_label):
        if not len(rows):
            continue
        centred = long_axis_last(angles[rows])
        total = weights[rows].sum()
        shares = (weights[rows] / total).astype(angles.dtype)
        mean = shares @ centred
        centred -= mean
        mean = mean.astype(np.float64)
        variance = (shares @ np.square(centred)).astype(np.float64)
        own = np.stack([np.ones(n_classes), mean, mean**2 + variance])
        moments += total * own * (np.arange(n_classes) != label)
        if is_fitted[label]:
            cauchys[:, label] = fit_cauchys(centred, shares, np.sqrt(variance))
            cauchys[0, label] += mean
    moments[:, moments[0] == 0] = moments.sum(1, keepdims=True)
    mean, square = moments[1:] / moments[0]
    sd = np.sqrt(np.maximum(square - mean**2, 0))
    pooled = np.stack([mean, CAUCHY_PER_SD * np.where(sd > LEAST_SCALE, sd, _DEFAULT_SD)])[:, None]
    cauchys[:, ~is_fitted] = pooled
    return cauchys, pooled

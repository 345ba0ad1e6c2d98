"""Functions of one angle, tabulated for each node on an even grid from 0° to 180°."""

import numpy as np

from skbacon._core.arrays import Array, Batch, namespace, take

# With this many steps across a density, linear interpolation errs by less than 1e-4.
_STEPS_PER_WIDTH = 32
MIN_STEPS = 2**12
# The most values in a table, unless the nodes are so many that MIN_STEPS exceeds it.
_MAX_VALUES = 2**19


def make_grid(width: float, n_nodes: int) -> Array:
    """A grid fine enough for densities of `width` degrees, as far as its size allows."""
    wanted = min(2 * 180 * _STEPS_PER_WIDTH / width, _MAX_VALUES / n_nodes)
    return np.linspace(0, 180, max(2 ** int(np.log2(wanted + 1)), MIN_STEPS) + 1)


def locate(angles: Batch, n_points: int) -> tuple[Batch, Batch]:
    """Each angle's place in a flat table, and how far it lies toward the next point."""
    xp = namespace(angles)
    steps = angles * ((n_points - 1) / 180)
    below = xp.floor(steps).clip(None, n_points - 2)
    starts = xp.arange(angles.shape[1], dtype=xp.int64, device=angles.device) * n_points
    return xp.astype(below, xp.int64) + starts, steps - below


def look_up(table: Batch, angles: Batch) -> Batch:
    """Interpolate row j of `table` at column j of `angles`."""
    cell, fraction = locate(angles, table.shape[1])
    flat = table.reshape(-1)
    left = take(flat, cell)
    return left + fraction * (take(flat[1:], cell) - left)

"""Functions of one angle, tabulated for each node on an even grid from 0° to 180°."""

import numpy as np

from skbacon._arrays import Array

_LEAST_STEPS = 2**12
_BUDGET = 2**19


def make_grid(width: float, n_nodes: int) -> Array:
    """A grid with 32 steps across `width` degrees, as far as the budget allows."""
    steps = 2 ** int(np.log2(min(2 * 180 * 32 / width, _BUDGET / n_nodes) + 1))
    return np.linspace(0, 180, max(steps, _LEAST_STEPS) + 1)


def locate(angles: Array, n_points: int) -> tuple[Array, Array]:
    """Each angle's place in a flat table, and how far it lies toward the next point."""
    fraction = np.multiply(angles, (n_points - 1) / 180, dtype=np.float64)
    cell = np.minimum(fraction.astype(np.intp), n_points - 2)
    fraction -= cell
    cell += np.arange(angles.shape[1]) * n_points
    return cell, fraction


def look_up(table: Array, angles: Array) -> Array:
    """Interpolate row j of `table` at column j of `angles`."""
    cell, values = locate(angles, table.shape[1])
    flat = table.ravel()
    left = flat.take(cell)
    values *= flat[1:].take(cell) - left
    values += left
    return values

"""Tell whether rows lie among the calibration rows, as those of a subpopulation do."""

from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from skbacon._calibration.geometric.predict import GeometricMap, whitened_directions
from skbacon._core.arrays import Array, largest_columns, take_columns
from skbacon._core.rows import DECISION
from skbacon._shift.detection import LEVEL

# The first or second neighbour may be a near copy.
_RANK = 3
# So many calibration rows are searched, and half as many others stand for an unchanged batch.
_N_ROWS = 1000
# New class shares alone give up to about this novelty, since the classes are not equally dense.
_MIN_NOVELTY = 0.1


class Novelty(NamedTuple):
    """How far a batch lies outside the calibration rows."""

    # The mean log of the local outlier factor (Breunig et al., 2000): a row's distance to its
    # neighbours over theirs to their own. In standard deviations of held-out calibration rows.
    size: float
    standard_error: float

    @property
    def is_found(self) -> bool:
        """Whether it is beyond chance, and beyond what new class shares give."""
        return bool(self.size > _MIN_NOVELTY + ndtri(1 - LEVEL) * self.standard_error)


def measure_novelty(state: GeometricMap, vectors: Array) -> Novelty | None:
    """Compare decision vectors with the map's references. None if it keeps too few."""
    if DECISION not in state["layers"]:
        return None
    points = _references(state)
    if (n_held_out := min(len(points) // 3, _N_ROWS // 2)) <= _RANK:
        return None
    held_out, searched = points[:n_held_out], points[n_held_out:][:_N_ROWS]
    radii, _ = _search(state, searched, searched, _RANK + 1)
    batches = held_out, whitened_directions(state, vectors[:_N_ROWS])
    found = (_search(state, each, searched, _RANK) for each in batches)
    usual, now = (logs - radii[nearest].mean(1) for logs, nearest in found)
    size = (now.mean() - usual.mean()) / (usual.std() + 1e-3)
    return Novelty(max(float(size), 0.0), float(np.sqrt(1 / len(now) + 1 / len(usual))))


def measure_restoration(state: GeometricMap, vectors: Array, offset: Array) -> float:
    """The share of the rows' separation from the references that undoing `offset` removes.

    The separation is the mean log ratio of a row's distance to the references and to its own
    batch. Moving a subpopulation raises it, and then this is 0.
    """
    points = _references(state)[: min(len(vectors), _N_ROWS)]
    vectors = vectors[: len(points)]

    def separation(rows: Array) -> float:
        across, within = _search(state, rows, points, _RANK), _search(state, rows, rows, _RANK + 1)
        return max(float(np.mean(across[0] - within[0])), 0.0)

    before, after = (separation(whitened_directions(state, v)) for v in (vectors, vectors - offset))
    return float(max(before - after, 0.0) / (before + 1 / len(points) ** 0.5))


def _references(state: GeometricMap) -> Array:
    """Enough of the calibration rows' points, in an order that says nothing of them."""
    points = state["layers"][DECISION]["references"]["points"]
    return np.asarray(points[np.random.default_rng(0).permutation(len(points))[: 2 * _N_ROWS]])


def _search(state: GeometricMap, queries: Array, points: Array, rank: int) -> tuple[Array, Array]:
    """Each query's log distance to its `rank`-th nearest point, and the points up to that one."""
    cosines = queries @ points.T
    nearest = largest_columns(cosines, rank)
    gaps = 1 - take_columns(cosines, nearest).min(1)
    return np.log(gaps.clip(state["constants"]["min_distance"], None)) / 2, nearest

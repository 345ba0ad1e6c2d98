"""Tell whether rows lie among the calibration rows, as those of a subpopulation do."""

from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from skbacon._arrays.operations import Array, largest_columns, take_columns
from skbacon._maps.drift.detection import LEVEL
from skbacon._maps.geometric.predict import GeometricMap, whitened_directions
from skbacon._streams.outputs import DECISION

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
    points = state["layers"][DECISION]["references"]["points"]
    if (n_held_out := min(len(points) // 3, _N_ROWS // 2)) <= _RANK:
        return None
    order = np.random.default_rng(0).permutation(len(points))
    held_out, searched = points[order[:n_held_out]], points[order[n_held_out:][:_N_ROWS]]

    def search(queries: Array, rank: int = _RANK) -> tuple[Array, Array]:
        cosines = queries @ searched.T
        nearest = largest_columns(cosines, rank)
        gaps = 1 - take_columns(cosines, nearest).min(1)
        return np.log(gaps.clip(state["constants"]["min_distance"], None)), nearest

    radii, _ = search(searched, _RANK + 1)
    found = map(search, (held_out, whitened_directions(state, vectors[:_N_ROWS])))
    usual, now = (logs - radii[nearest].mean(1) for logs, nearest in found)
    size = (now.mean() - usual.mean()) / (usual.std() + 1e-3)
    return Novelty(max(float(size), 0.0), float(np.sqrt(1 / len(now) + 1 / len(usual))))

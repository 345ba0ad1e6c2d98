"""Bin a curve under many resamples at once.

The rows are gathered into narrow cells of confidence, so that all the resamples' sums are one
sparse product, and only the cells are binned again.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from skbacon._core.arrays import Array
from skbacon._metrics.bins import Curve

# A curve with no more rows than this has a cell for each confidence, and is binned exactly.
_N_CELLS = 1024


class Cells(NamedTuple):
    """A curve's cells, in rising order of confidence."""

    # Both have a row for each cell, and a column for each row of the forecast.
    members: sparse.csc_array
    residuals: sparse.csc_array
    sizes: Array
    confidence: Array
    # With bins of equal width, each cell's bin. Bins of equal count move with the resample.
    bins: Array | None
    n_bins: int

    def resampled(self, weights: Array) -> tuple[Array, Array]:
        """For each bin and each column of `weights`: its rows, and its hits less confidences."""
        return self._bin(self.members @ weights, self.residuals @ weights)

    def calibrated(self, n_draws: int, random: np.random.Generator) -> tuple[Array, Array]:
        """The same, with hits that are drawn from the confidences."""
        sizes, confidence = self.sizes[:, None], self.confidence[:, None]
        hits = random.binomial(sizes, confidence, (len(sizes), n_draws))
        return self._bin(np.broadcast_to(sizes, hits.shape), hits - sizes * confidence)

    def _bin(self, sizes: Array, residuals: Array) -> tuple[Array, Array]:
        if self.bins is None:
            totals = sizes.cumsum(0, np.float64)
            middle = (totals - sizes / 2) / np.maximum(totals[-1], 1)
            bins = np.minimum((middle * self.n_bins + 1e-9).astype(np.intp), self.n_bins - 1)
        else:
            bins = self.bins[:, None]
        n_draws = sizes.shape[1]
        keys = (bins * n_draws + np.arange(n_draws)).ravel()
        size, excess = (
            np.bincount(keys, each.ravel(), self.n_bins * n_draws).reshape(-1, n_draws)
            for each in (sizes, residuals)
        )
        return size, excess


def make_cells(curve: Curve, n_rows: int, n_bins: int) -> Cells:
    """Cells of about equal count, which split no tie and straddle no fixed edge."""
    values, rank = curve.distinct or np.unique(curve.confidence, return_inverse=True)
    ties, fixed = np.bincount(rank), np.minimum((values * n_bins).astype(np.intp), n_bins - 1)
    keys = (ties.cumsum() - ties // 2) * _N_CELLS // len(rank) * n_bins + fixed
    _, firsts, of_value = np.unique(keys, return_index=True, return_inverse=True)
    cell, rows = of_value[rank], np.arange(n_rows)[curve.rows]
    members, residuals = (
        sparse.csc_array((each, (cell, rows)), (len(firsts), n_rows), np.float32)
        for each in (np.ones(len(cell)), curve.is_hit - curve.confidence)
    )
    sizes = np.bincount(cell)
    confidence = np.minimum(np.bincount(cell, curve.confidence) / sizes, 1)
    bins = fixed[firsts] if curve.distinct is None else None
    return Cells(members, residuals, sizes, confidence, bins, n_bins)

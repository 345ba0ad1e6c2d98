"""All the headline metrics of one forecast, quickly, under many weightings of its rows."""

from collections.abc import Callable

import numpy as np

from skbacon._arrays import Array
from skbacon._metrics.bins import Forecast, make_bins, quantile_cells
from skbacon._metrics.errors import ACE_THRESHOLD, largest_gap, weighted_gap

# Each metric, with the most that it can be.
METRICS = {"accuracy": 1, "log_loss": np.inf, "brier": 2, "ece": 1, "ace": 1, "mce": 1}


def summariser(forecast: Forecast, n_bins: int) -> Callable[[Array], Array]:
    """Return a function from row weights to `METRICS`. The sorting is done only once."""
    proba, truth = forecast.proba, forecast.truth
    own = proba[np.arange(len(truth)), truth]
    losses = np.stack(
        [
            forecast.predicted == truth,
            -np.log(np.maximum(own, np.finfo(float).eps)),
            np.einsum("ij,ij->i", proba, proba) - 2 * own + 1,
        ]
    )
    classes = []
    for k, column in enumerate(proba.T):
        if len(rows := np.flatnonzero(column >= ACE_THRESHOLD)):
            rank = np.unique(column[rows], return_inverse=True)[1]
            classes.append((rows, rank, (truth[rows] == k) - column[rows]))

    def summarise(weights: Array) -> Array:
        top = make_bins(forecast._replace(weights=weights), n_bins, "uniform", "top")
        gaps = []
        for rows, rank, residuals in classes:
            if (w := weights[rows]).any():
                cell = quantile_cells(np.bincount(rank, w), n_bins)[rank]
                total = np.bincount(cell, w)
                gaps.append(np.bincount(cell, w * residuals)[total > 0] / total[total > 0])
        ace = np.abs(np.concatenate(gaps)).mean()
        scores: Array = np.r_[
            losses @ weights / weights.sum(), weighted_gap(top), ace, largest_gap(top)
        ]
        return scores

    return summarise

"""All the headline metrics of one forecast, quickly, under many weightings of its rows."""

from collections.abc import Callable

import numpy as np

from skbacon._core.arrays import Array
from skbacon._metrics.bins import make_bins, make_curves
from skbacon._metrics.errors import ACE_THRESHOLD, largest_gap, mean_gap, weighted_gap
from skbacon._metrics.forecast import Forecast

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
    top_curves = list(make_curves(forecast, "uniform", "top"))
    class_curves = list(make_curves(forecast, "quantile", "classwise", threshold=ACE_THRESHOLD))

    def summarise(weights: Array) -> Array:
        top, by_class = (make_bins(each, weights, n_bins) for each in (top_curves, class_curves))
        errors = weighted_gap(top), mean_gap(by_class), largest_gap(top)
        return np.asarray(np.r_[losses @ weights / weights.sum(), errors])

    return summarise

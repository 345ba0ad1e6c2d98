"""The headline metrics of forecasts of the same rows, with intervals."""

import copy
from collections import defaultdict
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd
from tqdm.auto import tqdm

from skbacon._core.arrays import Array
from skbacon._core.chunks import LARGE_CHUNK, row_chunks
from skbacon._metrics.bins import make_bins, make_curves
from skbacon._metrics.cells import Cells, make_cells
from skbacon._metrics.errors import ACE_THRESHOLD, largest_gap, mean_gap, weighted_gap
from skbacon._metrics.forecast import Forecast

# Each metric, with the most that it can be.
METRICS = {"accuracy": 1, "log_loss": np.inf, "brier": 2, "ece": 1, "ace": 1, "mce": 1}
# Noise can only raise these, so a calibrated model scores above 0.
BINNED = ["ece", "ace", "mce"]
_ENDS = 0.025, 0.975
# Enough sets of calibrated labels for a mean and an upper quantile.
_N_NULL_DRAWS = 100


class Resampled(NamedTuple):
    """One forecast's `METRICS` as it is and in each resample, and `BINNED` under calibration."""

    estimate: Array
    resamples: Array
    calibrated: Array


def resample_all(
    forecasts: Mapping[str, Forecast],
    groups: Array | None,
    n_bins: int,
    n_bootstrap: int,
    seed: int,
) -> dict[str, Resampled]:
    """Give every forecast the same resamples: of the groups, or else of the rows."""
    parts = {name: _prepare(each, n_bins) for name, each in forecasts.items()}
    n_rows, random = len(next(iter(forecasts.values())).truth), np.random.default_rng(seed)
    units = np.arange(n_rows) if groups is None else groups
    n_units, resamples = units.max() + 1, defaultdict(list)
    chunks = list(row_chunks(n_bootstrap, n_rows, values=LARGE_CHUNK // 2))
    for chunk in tqdm(chunks, desc="Bootstrap", delay=2, leave=False, disable=None):
        draws = (random.integers(n_units, size=n_units) for _ in range(n_bootstrap)[chunk])
        counts = np.array([np.bincount(each, minlength=n_units) for each in draws], np.float32)
        weights = np.ascontiguousarray(counts.T)[units]
        wide = weights.astype(np.float64)  # Two forecasts' losses may differ by very little.
        for name, (_, losses, cells) in parts.items():
            binned = _binned_errors([each.resampled(weights) for each in cells])
            resamples[name].append(np.c_[(losses @ wide / wide.sum(0)).T, binned])
    return {
        name: Resampled(
            estimate,
            np.concatenate(resamples[name]),
            _calibrated(forecasts[name], cells, units, copy.deepcopy(random)),
        )
        for name, (estimate, _, cells) in parts.items()
    }


def metric_table(scores: Mapping[str, Resampled], baseline: str | None = None) -> pd.DataFrame:
    """Each estimate with its 95% interval, its difference from `baseline`, and its null value."""
    table = _frame({name: _interval(each) for name, each in scores.items()}, "")
    if baseline is not None:
        table = table.join(
            _frame({k: difference(v, scores[baseline]) for k, v in scores.items()}, "_diff")
        )
    for index, metric in enumerate(BINNED):
        table[f"{metric}_null"] = [each.calibrated[:, index].mean() for each in scores.values()]
        table[f"{metric}_null_high"] = [
            float(_quantile(each.calibrated[:, index], _ENDS[1])) for each in scores.values()
        ]
    return table.rename_axis("calibrator")


def difference(first: Resampled, second: Resampled) -> Array:
    """For each metric, the first's less the second's, and the ends of its paired interval."""
    return _percentiles(first.estimate - second.estimate, first.resamples - second.resamples)


def ratio(first: Resampled, second: Resampled) -> Array:
    """For each metric, the first's over the second's, and the ends of its paired interval."""
    logs = (Resampled(*(np.log(np.maximum(x, 1e-12)) for x in each)) for each in (first, second))
    return np.asarray(np.exp(difference(*logs)))


def log_losses(forecast: Forecast) -> Array:
    """Each row's log loss, with scikit-learn's floor on the probability."""
    own = forecast.proba[np.arange(len(forecast.truth)), forecast.truth]
    return np.asarray(-np.log(np.maximum(own, np.finfo(float).eps)))


def _prepare(forecast: Forecast, n_bins: int) -> tuple[Array, Array, list[Cells]]:
    """The `METRICS`, each row's value of those that are means, and the cells of the others."""
    proba, truth = forecast.proba, forecast.truth
    own, is_right = proba[np.arange(len(truth)), truth], forecast.predicted == truth
    losses = np.stack(
        [is_right, log_losses(forecast), np.einsum("ij,ij->i", proba, proba) - 2 * own + 1]
    )
    top = list(make_curves(forecast, "uniform", "top"))
    by_class = list(make_curves(forecast, "quantile", "classwise", threshold=ACE_THRESHOLD))
    bins, class_bins = (make_bins(each, forecast.weights, n_bins) for each in (top, by_class))
    estimate = np.r_[losses.mean(1), weighted_gap(bins), mean_gap(class_bins), largest_gap(bins)]
    cells = [make_cells(each, len(truth), n_bins) for each in top + by_class if len(each.is_hit)]
    return estimate, losses, cells


def _calibrated(
    forecast: Forecast, cells: list[Cells], units: Array, random: np.random.Generator
) -> Array:
    """`BINNED` of labels that are drawn from the forecast."""
    calibrated = _binned_errors([each.calibrated(_N_NULL_DRAWS, random) for each in cells])
    # The rows of a group err together, which the labels that are drawn here do not.
    residuals = (forecast.predicted == forecast.truth) - forecast.top
    residuals = residuals - residuals.mean()
    inflation = max(
        (np.bincount(units, residuals) ** 2).sum() / max(residuals @ residuals, 1e-300), 1
    )
    return np.asarray(np.minimum(calibrated * np.sqrt(inflation), 1))


def _binned_errors(curves: list[tuple[Array, Array]]) -> Array:
    """`BINNED` of each draw, from the sums of the top confidence's bins and then each class's."""
    sizes, excess = np.moveaxis(np.array(curves), 1, 0)
    gaps = np.abs(excess) / np.maximum(sizes, 1)
    ace = gaps[1:].sum((0, 1)) / np.maximum(np.count_nonzero(sizes[1:], axis=(0, 1)), 1)
    return np.asarray(np.c_[np.average(gaps[0], 0, sizes[0]), ace, gaps[0].max(0)])


def _interval(scores: Resampled) -> Array:
    ends = _percentiles(scores.estimate, scores.resamples)
    # A binned error exceeds the true one by at most its noise, which calibrated labels show.
    floor = scores.estimate[-len(BINNED) :] - _quantile(scores.calibrated, _ENDS[1])
    ends[-len(BINNED) :, 1] = np.minimum(ends[-len(BINNED) :, 1], floor)
    return np.clip(ends, 0, np.array(list(METRICS.values()))[:, None])


def _percentiles(estimate: Array, resamples: Array) -> Array:
    """Resampling inflates binned errors, so the percentiles are moved to centre on the estimate."""
    low, middle, high = _quantile(resamples, [_ENDS[0], 0.5, _ENDS[1]])
    return np.asarray(np.c_[estimate, estimate + (low - middle), estimate + (high - middle)])


def _quantile(draws: Array, levels: float | list[float]) -> Array:
    # NumPy's default method would narrow a 95% interval from 60 draws to 92%.
    return np.asarray(np.quantile(draws, levels, axis=0, method="weibull"))


def _frame(ends: Mapping[str, Array], suffix: str) -> pd.DataFrame:
    columns = [metric + suffix + end for metric in METRICS for end in ("", "_low", "_high")]
    return pd.DataFrame([each.ravel() for each in ends.values()], list(ends), columns)

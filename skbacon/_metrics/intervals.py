"""The headline metrics of several forecasts of the same rows, with bootstrap intervals.

To bin many resamples at once, the rows are gathered into narrow cells of confidence. All the
resamples' sums are then one sparse product, and only the cells are binned again.
"""

import copy
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse
from tqdm.auto import tqdm

from skbacon._core.arrays import Array
from skbacon._core.chunks import LARGE_CHUNK, row_chunks
from skbacon._core.design_effect import design_effect
from skbacon._metrics.bins import Curve, equal_count_bins, equal_width_bins, make_bins, make_curves
from skbacon._metrics.errors import ACE_THRESHOLD, largest_gap, mean_gap, weighted_gap
from skbacon._metrics.forecast import Forecast

# Each metric, with the most that it can be.
METRICS = {"accuracy": 1, "log_loss": np.inf, "brier": 2, "ece": 1, "ace": 1, "mce": 1}
# Noise can only raise these, so a calibrated model scores above 0.
BINNED = ["ece", "ace", "mce"]
# The quantiles at the ends of a 95% interval.
_LOW = 0.025
_HIGH = 0.975
# Enough sets of calibrated labels for a mean and an upper quantile.
_N_NULL_DRAWS = 100
# A curve with no more rows than this has a cell for each confidence, and is binned exactly.
_N_CELLS = 1024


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
    random = np.random.default_rng(seed)
    measured = {name: _Metrics(forecast, n_bins) for name, forecast in forecasts.items()}
    n_rows = len(next(iter(forecasts.values())).truth)
    units = np.arange(n_rows) if groups is None else groups
    n_units = units.max() + 1
    resamples: dict[str, list[Array]] = {name: [] for name in forecasts}
    chunks = list(row_chunks(n_bootstrap, n_rows, values=LARGE_CHUNK // 2))
    for chunk in tqdm(chunks, desc="Bootstrap", delay=2, leave=False, disable=None):
        draws = (random.integers(n_units, size=n_units) for _ in range(n_bootstrap)[chunk])
        counts = np.array([np.bincount(each, minlength=n_units) for each in draws], np.float32)
        weights = np.ascontiguousarray(counts.T)[units]
        precise = weights.astype(np.float64)  # Two forecasts' losses may differ by very little.
        for name, metrics in measured.items():
            means = metrics.row_values @ precise / precise.sum(0)
            binned = _binned_errors([cells.resampled(weights) for cells in metrics.cells])
            resamples[name].append(np.c_[means.T, binned])
    return {
        name: Resampled(
            metrics.estimate,
            np.concatenate(resamples[name]),
            _if_calibrated(forecasts[name], metrics.cells, groups, copy.deepcopy(random)),
        )
        for name, metrics in measured.items()
    }


def metric_table(scores: Mapping[str, Resampled], baseline: str | None = None) -> pd.DataFrame:
    """Each estimate with its 95% interval, its difference from `baseline`, and its null value."""
    table = _as_frame({name: _interval(each) for name, each in scores.items()}, "")
    if baseline is not None:
        differences = {name: difference(each, scores[baseline]) for name, each in scores.items()}
        table = table.join(_as_frame(differences, "_diff"))
    for index, metric in enumerate(BINNED):
        nulls = [each.calibrated[:, index] for each in scores.values()]
        table[f"{metric}_null"] = [null.mean() for null in nulls]
        table[f"{metric}_null_high"] = [float(_quantile(null, _HIGH)) for null in nulls]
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


class _Metrics:
    """A forecast's `METRICS`, and what it takes to compute them under other weights."""

    def __init__(self, forecast: Forecast, n_bins: int) -> None:
        proba = forecast.proba
        n_rows = len(proba)
        own = proba[np.arange(n_rows), forecast.truth]
        is_right = forecast.predicted == forecast.truth
        brier = np.einsum("ij,ij->i", proba, proba) - 2 * own + 1
        # The metrics that are not binned are the means of these.
        self.row_values = np.stack([is_right, log_losses(forecast), brier])

        judged = list(make_curves(forecast, "uniform", None))
        by_class = list(make_curves(forecast, "quantile", "classwise", threshold=ACE_THRESHOLD))
        own_bins = make_bins(judged, forecast.weights, n_bins)
        class_bins = make_bins(by_class, forecast.weights, n_bins)
        binned = weighted_gap(own_bins), mean_gap(class_bins), largest_gap(own_bins)
        self.estimate = np.r_[self.row_values.mean(1), binned]
        self.cells = [
            _Cells(each, n_rows, n_bins) for each in judged + by_class if len(each.is_hit)
        ]


class _Cells:
    """A curve's rows in cells of about equal count, which split no tie and straddle no edge."""

    def __init__(self, curve: Curve, n_rows: int, n_bins: int) -> None:
        values, rank = curve.distinct or np.unique(curve.confidence, return_inverse=True)
        ties = np.bincount(rank)
        fixed_bins = equal_width_bins(values, n_bins, curve.rounding)
        keys = (ties.cumsum() - ties // 2) * _N_CELLS // len(rank) * n_bins + fixed_bins
        _, firsts, cell_of_value = np.unique(keys, return_index=True, return_inverse=True)
        cell = cell_of_value[rank]

        # Both matrices have a row for each cell, and a column for each row of the forecast.
        places = cell, np.arange(n_rows)[curve.rows]
        shape = len(firsts), n_rows
        residuals = curve.is_hit - curve.confidence
        self.members = sparse.csc_array((np.ones(len(cell)), places), shape, np.float32)
        self.residuals = sparse.csc_array((residuals, places), shape, np.float32)
        self.sizes = np.bincount(cell)
        self.confidence = np.minimum(np.bincount(cell, curve.confidence) / self.sizes, 1)
        # With bins of equal width, each cell's bin. Bins of equal count move with the resample.
        self.bins = fixed_bins[firsts] if curve.distinct is None else None
        self.n_bins = n_bins

    def resampled(self, weights: Array) -> tuple[Array, Array]:
        """For each bin and each column of `weights`: its rows, and its hits less confidences."""
        return self._sum_bins(self.members @ weights, self.residuals @ weights)

    def calibrated(self, n_draws: int, random: np.random.Generator) -> tuple[Array, Array]:
        """The same, with hits that are drawn from the confidences."""
        sizes = self.sizes[:, None]
        confidence = self.confidence[:, None]
        hits = random.binomial(sizes, confidence, (len(sizes), n_draws))
        return self._sum_bins(np.broadcast_to(sizes, hits.shape), hits - sizes * confidence)

    def _sum_bins(self, sizes: Array, residuals: Array) -> tuple[Array, Array]:
        bins = equal_count_bins(sizes, self.n_bins) if self.bins is None else self.bins[:, None]
        n_draws = sizes.shape[1]
        keys = (bins * n_draws + np.arange(n_draws)).ravel()

        def total(values: Array) -> Array:
            return np.bincount(keys, values.ravel(), self.n_bins * n_draws).reshape(-1, n_draws)

        return total(sizes), total(residuals)


def _if_calibrated(
    forecast: Forecast, cells: list[_Cells], groups: Array | None, random: np.random.Generator
) -> Array:
    """`BINNED` of labels that are drawn from the forecast."""
    errors = _binned_errors([each.calibrated(_N_NULL_DRAWS, random) for each in cells])
    # The rows of a group err together, which the labels that are drawn here do not.
    curve = next(make_curves(forecast, "uniform", None))
    residuals = curve.is_hit - curve.confidence
    effect = design_effect(residuals - residuals.mean(), groups)
    return np.asarray(np.minimum(errors * np.sqrt(effect), 1))


def _binned_errors(curves: list[tuple[Array, Array]]) -> Array:
    """`BINNED` of each draw, from the sums of ECE's bins and then each class's."""
    sizes, residuals = np.moveaxis(np.array(curves), 1, 0)
    gaps = np.abs(residuals) / np.maximum(sizes, 1)
    ece = np.average(gaps[0], 0, sizes[0])
    ace = gaps[1:].sum((0, 1)) / np.maximum(np.count_nonzero(sizes[1:], axis=(0, 1)), 1)
    return np.asarray(np.c_[ece, ace, gaps[0].max(0)])


def _interval(scores: Resampled) -> Array:
    ends = _percentiles(scores.estimate, scores.resamples)
    # A binned error exceeds the true one by at most its noise, which calibrated labels show.
    floor = scores.estimate[-len(BINNED) :] - _quantile(scores.calibrated, _HIGH)
    ends[-len(BINNED) :, 1] = np.minimum(ends[-len(BINNED) :, 1], floor)
    return np.clip(ends, 0, np.array(list(METRICS.values()))[:, None])


def _percentiles(estimate: Array, resamples: Array) -> Array:
    """Resampling inflates binned errors, so the percentiles are moved to centre on the estimate."""
    low, middle, high = _quantile(resamples, [_LOW, 0.5, _HIGH])
    return np.asarray(np.c_[estimate, estimate + (low - middle), estimate + (high - middle)])


def _quantile(draws: Array, levels: float | list[float]) -> Array:
    # NumPy's default method would narrow a 95% interval from 60 draws to 92%.
    return np.asarray(np.quantile(draws, levels, axis=0, method="weibull"))


def _as_frame(ends: Mapping[str, Array], suffix: str) -> pd.DataFrame:
    columns = [metric + suffix + end for metric in METRICS for end in ("", "_low", "_high")]
    return pd.DataFrame([each.ravel() for each in ends.values()], list(ends), columns)

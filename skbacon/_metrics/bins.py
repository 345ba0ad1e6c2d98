"""Sort confidences into bins, and sum each bin."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from skbacon._core.arrays import Array
from skbacon._core.limits import check_size
from skbacon._core.validation import check_count, check_option
from skbacon._metrics.forecast import Forecast


class Curve(NamedTuple):
    """Confidences that are binned together. `column` is -1 where the classes are pooled."""

    column: int
    rows: Array | slice
    confidence: Array
    is_hit: Array
    # For bins of equal count, the distinct confidences in rising order, and each row's among them.
    distinct: tuple[Array, Array] | None


class Bins(NamedTuple):
    """The bins that have rows. `column` is -1 where the classes are pooled."""

    column: Array
    lower: Array
    upper: Array
    weight: Array
    confidence: Array
    accuracy: Array

    @property
    def gap(self) -> Array:
        """How far each bin's accuracy lies from its mean confidence."""
        return np.asarray(np.abs(self.accuracy - self.confidence))


def make_curves(
    forecast: Forecast, strategy: str, scope: str, *, per_class: bool = False, threshold: float = 0
) -> Iterator[Curve]:
    """The predicted class's confidence, or every class's. They serve any weighting of the rows."""
    check_option("strategy", strategy, "uniform", "quantile")
    check_option("scope", scope, "top", "classwise")
    if not 0 <= threshold < 1:
        raise ValueError(f"threshold must be at least 0 and below 1, got {threshold!r}.")
    for column, rows, confidence, is_hit in _split(forecast, scope, per_class):
        confidence = confidence.astype(np.float64, copy=False)
        if threshold:
            kept = np.flatnonzero(confidence >= threshold)
            rows = kept if isinstance(rows, slice) else rows[kept]
            confidence, is_hit = confidence[kept], is_hit[kept]
        distinct = np.unique(confidence, return_inverse=True) if strategy == "quantile" else None
        yield Curve(column, rows, confidence, is_hit, distinct)


def make_bins(curves: Iterable[Curve], weights: Array, n_bins: int) -> Bins:
    """Bin each curve under some weights of the forecast's rows."""
    check_count("n_bins", n_bins)
    check_size((n_bins, len(Bins._fields)), "The table of n_bins bins")
    weighted = ((curve, weights[curve.rows]) for curve in curves)
    parts = [_bin(curve, own, n_bins) for curve, own in weighted if own.any()]
    if not parts:
        raise ValueError("No confidence reaches the threshold. Lower it.")
    return Bins(*map(np.concatenate, zip(*parts, strict=True)))


def _split(
    forecast: Forecast, scope: str, per_class: bool
) -> Iterator[tuple[int, Array | slice, Array, Array]]:
    proba, truth, every = forecast.proba, forecast.truth, slice(None)
    keys = forecast.predicted if forecast.label_of_row is None else forecast.label_of_row
    if scope == "classwise" and forecast.label_of_row is None:
        yield from ((k, every, proba[:, k], truth == k) for k in range(proba.shape[1]))
    elif scope == "top" and not per_class:
        yield -1, every, forecast.top, forecast.predicted == truth
    else:
        for key in np.unique(keys):
            rows = np.flatnonzero(keys == key)
            if scope == "top":
                yield key, rows, forecast.top[rows], forecast.predicted[rows] == truth[rows]
            else:
                yield key, rows, proba[rows, 1], truth[rows] == 1


def _bin(curve: Curve, weights: Array, n_bins: int) -> Bins:
    if curve.distinct is None:
        cell = np.minimum((curve.confidence * n_bins).astype(np.intp), n_bins - 1)
        lower, upper = np.arange(n_bins) / n_bins, np.arange(1, n_bins + 1) / n_bins
    else:
        # Ties stay together, in the bin of their middle, so row order never matters.
        values, rank = curve.distinct
        mass = np.bincount(rank, weights)
        middle = (np.cumsum(mass) - mass / 2) / mass.sum()
        cells = np.minimum((middle * n_bins + 1e-9).astype(np.intp), n_bins - 1)
        cell, values = cells[rank], values[mass > 0]
        starts = np.searchsorted(cells[mass > 0], np.arange(n_bins + 1))
        lower, upper = values.take(starts[:-1], mode="clip"), values[starts[1:] - 1]
    confident = np.bincount(cell, weights * curve.confidence, n_bins)
    wrong, right = np.bincount(2 * cell + curve.is_hit, weights, 2 * n_bins).reshape(n_bins, 2).T
    is_used = wrong + right > 0
    total = (wrong + right)[is_used]
    means = confident[is_used] / total, right[is_used] / total
    return Bins(np.full(len(total), curve.column), lower[is_used], upper[is_used], total, *means)

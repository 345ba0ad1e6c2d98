"""Sort confidences into bins, and tabulate each bin's accuracy."""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.special import betaincinv

from skbacon._core.arrays import Array
from skbacon._core.limits import check_size
from skbacon._core.naming import public
from skbacon._core.ties import lowered, merge_ties
from skbacon._core.validation import check_count, check_fraction, check_option
from skbacon._metrics.forecast import Forecast, read_forecast


@public
def calibration_table(
    y_true: ArrayLike,
    y_proba: ArrayLike,
    *,
    labels: ArrayLike | None = None,
    n_bins: int = 15,
    sample_weight: ArrayLike | None = None,
    one_vs_rest: bool = False,
    strategy: str = "uniform",
    scope: str | None = None,
    pos_label: Any = None,
    y_pred: ArrayLike | None = None,
    threshold: float = 0.0,
    confidence_level: float = 0.95,
    ignore_index: Any = None,
    class_axis: int = -1,
) -> pd.DataFrame:
    """Tabulate the bins behind the calibration errors and the reliability diagram.

    Parameters
    ----------
    y_true : array-like
        The true label of each sample, token or pixel, or a multilabel matrix of 0 and 1.
    y_proba : array-like
        Probabilities, with an axis of classes. With the shape of `y_true`, each ``p`` means the
        two classes ``[1 - p, p]``.
    labels : array-like of shape (n_classes,), default=None
        The label of each column. By default the column names of a DataFrame, if they are
        labels, or else the sorted labels of `y_true`.
    n_bins : int, default=15
        The number of bins.
    sample_weight : array-like of shape (n_samples,), default=None
        How many times each row counts.
    one_vs_rest : bool, default=False
        Allow rows that do not sum to 1, such as BACON's confidences.
    strategy : {"uniform", "quantile"}, default="uniform"
        Bins of equal width, or of equal count with ties kept together.
    scope : {"top", "classwise"}, default=None
        Judge the predicted class's probability, or each class's in turn. By default, the positive
        class's where there is one and `y_pred` is not given, and else the predicted class's.
    pos_label : label, default=None
        The positive class, which is set against all others. By default the second of two. A
        single column is its probability, unless it is named after the other class.
    y_pred : array-like of shape (n_samples,), default=None
        The predicted labels, whose probabilities are then judged.
    threshold : float, default=0.0
        Probabilities below it are left out.
    confidence_level : float, default=0.95
        Of the exact (Clopper-Pearson) interval for each bin's accuracy.
    ignore_index : label, default=None
        A label, such as -100, that marks rows to leave out.
    class_axis : int, default=-1
        For tokens or pixels, the axis of `y_proba` that has the classes.

    Returns
    -------
    DataFrame
        A row for each bin that is not empty: its edges ``lower`` and ``upper``, its
        ``count``, mean ``confidence`` and ``accuracy``, and the interval from
        ``accuracy_low`` to ``accuracy_high``. ``scope="classwise"`` adds ``label``. For the
        positive class, these are its mean probability and its observed rate, and
        ``attrs["pos_label"]`` names it.

    Examples
    --------
    >>> from skbacon import calibration_table
    >>> calibration_table([1, 1, 0], [0.95, 0.65, 0.65], n_bins=10).round(3)
       lower  upper  count  confidence  accuracy  accuracy_low  accuracy_high
    0    0.6    0.7    2.0        0.65       0.5         0.013          0.987
    1    0.9    1.0    1.0        0.95       1.0         0.025          1.000
    """
    check_fraction("confidence_level", confidence_level)
    forecast = read_forecast(
        y_true,
        y_proba,
        labels,
        sample_weight,
        one_vs_rest,
        y_pred,
        ignore_index,
        class_axis,
        pos_label,
    )
    curves = make_curves(forecast, strategy, scope, threshold=threshold)
    bins = make_bins(curves, forecast.weights, n_bins)
    tail = (1 - confidence_level) / 2
    right = bins.weight * bins.accuracy
    wrong = bins.weight - right
    table = pd.DataFrame(
        {
            "label": forecast.labels[bins.column],
            "lower": bins.lower,
            "upper": bins.upper,
            "count": bins.weight,
            "confidence": bins.confidence,
            "accuracy": bins.accuracy,
            "accuracy_low": np.where(right > 0, betaincinv(right, wrong + 1, tail), 0),
            "accuracy_high": np.where(wrong > 0, betaincinv(right + 1, wrong, 1 - tail), 1),
        }
    )
    if scope is None and forecast.event is not None:
        is_multilabel = forecast.label_of_row is not None
        table.attrs["pos_label"] = 1 if is_multilabel else forecast.labels.tolist()[forecast.event]
    return table if scope == "classwise" else table.drop(columns="label")


class Curve(NamedTuple):
    """Confidences that are binned together. `column` is -1 where the classes are pooled."""

    column: int
    rows: Array | slice
    confidence: Array
    is_hit: Array
    # For bins of equal count, the distinct confidences in rising order, and each row's among them.
    distinct: tuple[Array, Array] | None
    rounding: float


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
    forecast: Forecast,
    strategy: str,
    scope: str | None,
    *,
    per_class: bool = False,
    threshold: float = 0,
) -> Iterator[Curve]:
    """The confidences that `scope` judges. They serve any weighting of the rows."""
    check_option("strategy", strategy, "uniform", "quantile")
    if scope is not None:
        check_option("scope", scope, "top", "classwise")
    elif forecast.event is None:
        scope = "top"
    elif per_class:
        scope = "classwise"
    if not 0 <= threshold < 1:
        raise ValueError(f"threshold must be at least 0 and below 1, got {threshold!r}.")
    for column, rows, confidence, is_hit in _confidences(forecast, scope, per_class):
        confidence = confidence.astype(np.float64, copy=False)
        if threshold:
            kept = np.flatnonzero(confidence >= lowered(threshold, forecast.rounding))
            rows = kept if isinstance(rows, slice) else rows[kept]
            confidence = confidence[kept]
            is_hit = is_hit[kept]
        distinct = None
        if strategy == "quantile":
            confidence = merge_ties(confidence) if scope == "top" else confidence
            distinct = np.unique(confidence, return_inverse=True)
        yield Curve(column, rows, confidence, is_hit, distinct, forecast.rounding)


def make_bins(curves: Iterable[Curve], weights: Array, n_bins: int) -> Bins:
    """Bin each curve under some weights of the forecast's rows."""
    check_count("n_bins", n_bins)
    check_size((n_bins, len(Bins._fields)), "The table of n_bins bins")
    weighted = ((curve, weights[curve.rows]) for curve in curves)
    parts = [_bin(curve, own, n_bins) for curve, own in weighted if own.any()]
    if not parts:
        raise ValueError("No confidence reaches the threshold. Lower it.")
    return Bins(*map(np.concatenate, zip(*parts, strict=True)))


def equal_width_bins(confidence: Array, n_bins: int, rounding: float = 0.0) -> Array:
    """Each confidence's bin. A bin has its lower edge, up to `rounding`, and the last has 1."""
    places = confidence + rounding
    places *= n_bins
    return np.asarray(np.minimum(places.astype(np.intp), n_bins - 1))


def equal_count_bins(sizes: Array, n_bins: int) -> Array:
    """The bin of each run of tied confidences, given their sizes in rising order along axis 0.

    Ties stay together, in the bin of their middle, so the order of the rows never matters.
    """
    totals = sizes.cumsum(0, np.float64)
    middles = (totals - sizes / 2) / np.maximum(totals[-1], 1e-300)
    return np.asarray(np.minimum((middles * n_bins + 1e-9).astype(np.intp), n_bins - 1))


def _confidences(
    forecast: Forecast, scope: str | None, per_class: bool
) -> Iterator[tuple[int, Array | slice, Array, Array]]:
    """For each curve: its column, its rows, their confidences, and which were right."""
    proba = forecast.proba
    truth = forecast.truth
    if scope is None:
        yield -1, slice(None), proba[:, forecast.event], truth == forecast.event
    elif scope == "classwise" and forecast.label_of_row is None:
        for column in range(proba.shape[1]):
            yield column, slice(None), proba[:, column], truth == column
    elif scope == "top" and not per_class:
        yield -1, slice(None), forecast.top, forecast.predicted == truth
    else:
        columns = forecast.predicted if forecast.label_of_row is None else forecast.label_of_row
        for column in np.unique(columns):
            rows = np.flatnonzero(columns == column)
            if scope == "top":
                yield column, rows, forecast.top[rows], forecast.predicted[rows] == truth[rows]
            else:
                yield column, rows, proba[rows, 1], truth[rows] == 1


def _bin(curve: Curve, weights: Array, n_bins: int) -> Bins:
    if curve.distinct is None:
        bin_of_row = equal_width_bins(curve.confidence, n_bins, curve.rounding)
        lower = np.arange(n_bins) / n_bins
        upper = np.arange(1, n_bins + 1) / n_bins
    else:
        values, rank = curve.distinct
        sizes = np.bincount(rank, weights)
        bin_of_value = equal_count_bins(sizes, n_bins)
        bin_of_row = bin_of_value[rank]
        values = values[sizes > 0]
        starts = np.searchsorted(bin_of_value[sizes > 0], np.arange(n_bins + 1))
        lower = values.take(starts[:-1], mode="clip")
        upper = values[starts[1:] - 1]
    claimed = np.bincount(bin_of_row, weights * curve.confidence, n_bins)
    by_outcome = np.bincount(2 * bin_of_row + curve.is_hit, weights, 2 * n_bins)
    wrong, right = by_outcome.reshape(n_bins, 2).T
    is_used = wrong + right > 0
    total = (wrong + right)[is_used]
    return Bins(
        column=np.full(len(total), curve.column),
        lower=lower[is_used],
        upper=upper[is_used],
        weight=total,
        confidence=claimed[is_used] / total,
        accuracy=right[is_used] / total,
    )

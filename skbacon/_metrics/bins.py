"""Sort confidences into bins, and sum each bin."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.special import betaincinv

from skbacon._arrays import Array, column_major_if_short, from_torch, row_chunks, row_peaks
from skbacon._labels import as_labels, find_columns, name_columns
from skbacon._limits import check_class_count, check_size
from skbacon._validation import check_count, check_option, check_probabilities, check_weights


class Forecast(NamedTuple):
    """Checked probabilities, with the true and the predicted column of each row."""

    proba: Array
    truth: Array
    predicted: Array
    # The probability of the predicted column.
    top: Array
    weights: Array
    labels: Array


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


def read_forecast(
    y_true: ArrayLike,
    y_proba: ArrayLike,
    labels: ArrayLike | None,
    sample_weight: ArrayLike | None,
    one_vs_rest: bool,
    y_pred: ArrayLike | None = None,
) -> Forecast:
    """Check the arguments that all metrics share."""
    proba = np.asarray(from_torch(y_proba))
    if proba.dtype.kind != "f":
        proba = proba.astype(np.float64)
    if proba.ndim == 1:
        proba = np.stack([1 - proba.astype(np.float64), proba], axis=1)
    if proba.ndim != 2 or not proba.size:
        raise ValueError(
            f"y_proba has shape {np.shape(y_proba)}. It must not be empty, and must have shape "
            "(n_samples, n_classes), or (n_samples,) for the second of two classes."
        )
    n_rows, n_columns = proba.shape
    check_class_count(n_columns)
    predicted, top = np.empty(n_rows, np.intp), np.empty(n_rows)
    # Chunk by chunk, so that the checks and the argmax read from memory once.
    for rows in row_chunks(n_rows, n_columns, values=2**17):
        chunk = column_major_if_short(proba[rows])
        check_probabilities(chunk, "y_proba", one_vs_rest=one_vs_rest)
        predicted[rows], top[rows] = row_peaks(chunk)

    y_true = as_labels(y_true, n_rows, "y_true")
    if (
        labels is None
        and isinstance(y_proba, pd.DataFrame)
        and np.isin(y_true, y_proba.columns).all()
    ):
        labels = y_proba.columns
    if y_pred is None:
        labels = name_columns(y_true, n_columns, labels, "labels")
    else:
        y_pred = as_labels(y_pred, n_rows, "y_pred")
        labels = name_columns(np.r_[y_true, y_pred], n_columns, labels, "labels")
        predicted = find_columns(y_pred, labels, "y_pred")
        top[:] = proba[np.arange(n_rows), predicted]
    truth = find_columns(y_true, labels, "y_true")
    return Forecast(proba, truth, predicted, top, check_weights(sample_weight, n_rows), labels)


def make_bins(
    forecast: Forecast,
    n_bins: int,
    strategy: str,
    scope: str,
    *,
    per_class: bool = False,
    threshold: float = 0.0,
) -> Bins:
    """Bin the predicted class's confidence, or every class's."""
    check_count("n_bins", n_bins)
    check_size((n_bins, 8), "The table of n_bins bins")
    check_option("strategy", strategy, "uniform", "quantile")
    check_option("scope", scope, "top", "classwise")
    if not 0 <= threshold < 1:
        raise ValueError(f"threshold must be at least 0 and below 1, got {threshold!r}.")
    proba, truth, predicted, top, weights, labels = forecast
    if scope == "classwise":
        series = ((k, proba[:, k], truth == k, weights) for k in range(len(labels)))
    else:
        right = predicted == truth
        picks = {k: predicted == k for k in np.unique(predicted)} if per_class else {-1: ...}
        series = ((k, top[rows], right[rows], weights[rows]) for k, rows in picks.items())

    parts = []
    for column, confidence, hit, w in series:
        confidence = confidence.astype(np.float64, copy=False)
        if not (keep := (confidence >= threshold) & (w > 0)).all():
            confidence, hit, w = confidence[keep], hit[keep], w[keep]
        if len(w):
            parts.append(_bin(column, confidence, hit, w, n_bins, strategy))
    if not parts:
        raise ValueError(f"No confidence reaches threshold={threshold}. Lower it.")
    return Bins(*map(np.concatenate, zip(*parts, strict=True)))


def quantile_cells(mass: Array, n_bins: int) -> Array:
    """The equal-count bin of each distinct value, given their weights in rising order.

    Ties stay together, in the bin of their middle, so row order never matters.
    """
    middle = (np.cumsum(mass) - mass / 2) / mass.sum()
    return np.asarray(np.minimum((middle * n_bins + 1e-9).astype(np.intp), n_bins - 1))


def _bin(
    column: int, confidence: Array, hit: Array, weights: Array, n_bins: int, strategy: str
) -> Bins:
    if strategy == "uniform":
        cell = np.minimum((confidence * n_bins).astype(np.intp), n_bins - 1)
        lower, upper = np.arange(n_bins) / n_bins, np.arange(1, n_bins + 1) / n_bins
    else:
        values, rank = np.unique(confidence, return_inverse=True)
        cells = quantile_cells(np.bincount(rank, weights), n_bins)
        starts = np.searchsorted(cells, np.arange(n_bins + 1))
        lower, upper = values.take(starts[:-1], mode="clip"), values[starts[1:] - 1]
        cell = cells[rank]
    confident = np.bincount(cell, weights * confidence, n_bins)
    wrong, right = np.bincount(2 * cell + hit, weights, 2 * n_bins).reshape(n_bins, 2).T
    total = wrong + right
    used = total > 0
    total = total[used]
    columns = np.full(len(total), column)
    return Bins(
        columns, lower[used], upper[used], total, confident[used] / total, right[used] / total
    )


def calibration_table(
    y_true: ArrayLike,
    y_proba: ArrayLike,
    *,
    labels: ArrayLike | None = None,
    n_bins: int = 15,
    sample_weight: ArrayLike | None = None,
    one_vs_rest: bool = False,
    strategy: str = "uniform",
    scope: str = "top",
    y_pred: ArrayLike | None = None,
    threshold: float = 0.0,
    confidence_level: float = 0.95,
) -> pd.DataFrame:
    """Tabulate the bins behind the calibration errors and the reliability diagram.

    Parameters
    ----------
    y_true : array-like of shape (n_samples,)
        The true labels.
    y_proba : array-like of shape (n_samples, n_classes) or (n_samples,)
        Probabilities. A vector ``p`` means the two columns ``[1 - p, p]``.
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
    scope : {"top", "classwise"}, default="top"
        Bin the predicted class's probability, or each class's in turn.
    y_pred : array-like of shape (n_samples,), default=None
        With ``scope="top"``, the predicted labels. By default, the most probable.
    threshold : float, default=0.0
        Probabilities below it are left out.
    confidence_level : float, default=0.95
        Of the exact (Clopper-Pearson) interval for each bin's accuracy.

    Returns
    -------
    DataFrame
        A row for each bin that is not empty: its edges ``lower`` and ``upper``, its
        ``count``, mean ``confidence`` and ``accuracy``, and the interval from
        ``accuracy_low`` to ``accuracy_high``. ``scope="classwise"`` adds ``label``.

    Examples
    --------
    >>> from skbacon import calibration_table
    >>> calibration_table([1, 1, 0], [0.95, 0.65, 0.65], n_bins=10).round(3)
       lower  upper  count  confidence  accuracy  accuracy_low  accuracy_high
    0    0.6    0.7    2.0        0.65       0.5         0.013          0.987
    1    0.9    1.0    1.0        0.95       1.0         0.025          1.000
    """
    if not 0 < confidence_level < 1:
        raise ValueError(f"confidence_level must lie between 0 and 1, got {confidence_level!r}.")
    forecast = read_forecast(y_true, y_proba, labels, sample_weight, one_vs_rest, y_pred)
    bins = make_bins(forecast, n_bins, strategy, scope, threshold=threshold)
    right, tail = bins.weight * bins.accuracy, (1 - confidence_level) / 2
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
    return table if scope == "classwise" else table.drop(columns="label")

"""Check a metric's arguments, and bring every shape of them to one row for each forecast."""

import math
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from skbacon._core.arrays import Array, column_major_if_short, row_peaks, to_numpy
from skbacon._core.chunks import SMALL_CHUNK, row_chunks
from skbacon._core.frames import column_names, in_order_of
from skbacon._core.labels import (
    Examples,
    are_ignored,
    as_groups,
    as_labels,
    find_columns,
    find_label,
    name_columns,
    read_dense_labels,
    read_indicators,
    without_class_axis,
)
from skbacon._core.limits import check_class_count
from skbacon._core.pairing import check_same_rows, pair_columns
from skbacon._core.ties import DOUBLE_ROUNDING, rounding_error
from skbacon._core.validation import (
    as_floats,
    check_probabilities,
    check_weights,
    is_list_of_outputs,
    join_outputs,
    wrong_sums,
)


class Forecast(NamedTuple):
    """Checked probabilities, with the true and the predicted column of each row."""

    proba: Array
    truth: Array
    predicted: Array
    # The probability of the predicted column.
    top: Array
    weights: Array
    labels: Array
    # Where a sample gave several rows or none, the sample of each row, and how many there were.
    samples: Array | None = None
    n_samples: int = 0
    # For multilabel input, each row is one label's yes or no, and this says which of `labels`.
    label_of_row: Array | None = None
    # The column that is judged unless a scope is given, or None to judge the predicted class.
    event: int | None = None
    # How far rounding may have moved a probability.
    rounding: float = DOUBLE_ROUNDING


class _Positions(NamedTuple):
    """Labels and probabilities with one row for each sample, token or pixel that is not ignored."""

    y: Any
    proba: Array
    # Which of the positions in `shape` were kept, if not all.
    is_kept: Array | None
    shape: tuple[int, ...]


def read_forecast(
    y_true: ArrayLike,
    y_proba: ArrayLike,
    labels: ArrayLike | None = None,
    sample_weight: ArrayLike | None = None,
    one_vs_rest: bool = False,
    y_pred: ArrayLike | None = None,
    ignore_index: Any = None,
    class_axis: int = -1,
    pos_label: Any = None,
) -> Forecast:
    """Check the arguments that all metrics share.

    A single column is the probability of the label that it is named after, or else of `pos_label`,
    or else of the second label.
    """
    check_same_rows(y_true, y_proba, sample_weight, y_pred)
    # As many arrays as y has rows are its samples, with two classes for each position.
    shape = getattr(y_true, "shape", ())
    if is_list_of_outputs(y_proba) and shape and shape[0] != len(y_proba):
        y_proba = join_outputs(y_proba)
    if _is_ragged(y_proba):
        return _read_ragged(
            y_true, y_proba, labels, sample_weight, y_pred, ignore_index, class_axis, pos_label
        )
    proba = as_floats(y_proba, "y_proba")
    y = np.asarray(to_numpy(in_order_of(y_true, column_names(y_proba))))
    if y.ndim == 2 and y.shape == proba.shape and y.shape[1] > 1:
        names = _multilabel_names(y, proba, y_proba, labels, ignore_index)
        binary = read_forecast(
            y, proba[..., None], [0, 1], sample_weight, one_vs_rest, y_pred, ignore_index
        )
        places = np.nonzero(~are_ignored(y, ignore_index))[1]
        return binary._replace(labels=names, label_of_row=places)

    positions = _flatten(y, proba, class_axis, ignore_index)
    proba = positions.proba
    if proba.shape[1] == 1:
        proba = np.c_[1 - proba.astype(np.float64), proba]
    n_rows, n_columns = proba.shape
    y = as_labels(positions.y, n_rows, "y_true")
    check_class_count(n_columns)
    predicted, top = check_and_predict(proba, one_vs_rest=one_vs_rest)

    seen = y
    if y_pred is not None:
        y_pred = as_labels(_at_rows(y_pred, positions), n_rows, "y_pred")
        seen = np.r_[y, y_pred]
    if sample_weight is not None:
        sample_weight = _at_rows(sample_weight, positions)
    weights = check_weights(sample_weight, n_rows)

    given = positions.proba
    examples = Examples(y, given, weights)
    labels, is_of_first = pair_columns(y_proba, given.shape[1], seen, examples, labels, pos_label)
    if is_of_first:
        proba = proba[:, ::-1]
        predicted = 1 - predicted
    if y_pred is not None:
        predicted = find_columns(y_pred, labels, "y_pred")
        top[:] = proba[np.arange(n_rows), predicted]
    truth = find_columns(y, labels, "y_true")
    event = 1 if n_columns == 2 else None
    if pos_label is not None:
        event = find_label(pos_label, labels, "pos_label")
    forecast = Forecast(
        proba,
        truth,
        predicted,
        top,
        weights,
        labels,
        event=event if y_pred is None else None,
        rounding=rounding_error(given),
    )
    if positions.is_kept is None:
        return forecast
    samples = np.flatnonzero(positions.is_kept) // math.prod(positions.shape[1:])
    return forecast._replace(samples=samples, n_samples=positions.shape[0])


def check_and_predict(proba: Array, *, one_vs_rest: bool = False) -> tuple[Array, Array]:
    """Refuse what are no probabilities. Return each row's likeliest column, and its probability."""
    likeliest = np.empty(len(proba), np.intp)
    top = np.empty(len(proba))
    # Chunk by chunk, so that the checks and the argmax read from memory once.
    for rows in row_chunks(*proba.shape, values=2 * SMALL_CHUNK):
        chunk = column_major_if_short(proba[rows])
        check_probabilities(chunk, "y_proba", one_vs_rest=one_vs_rest)
        likeliest[rows], top[rows] = row_peaks(chunk)
    return likeliest, top


def groups_of(forecast: Forecast, groups: ArrayLike | None) -> Array | None:
    """Number each row's group from 0. Without `groups`, the rows of a sample are one."""
    if forecast.samples is None:
        return None if groups is None else as_groups(groups, len(forecast.truth))
    of_samples = (
        np.arange(forecast.n_samples) if groups is None else as_groups(groups, forecast.n_samples)
    )
    return np.asarray(pd.factorize(of_samples[forecast.samples])[0])


def _flatten(y: Array, proba: Array, class_axis: int, ignore_index: Any) -> _Positions:
    """One row for each position that is not ignored."""
    if y.ndim == proba.ndim:
        y = without_class_axis(y, class_axis, ignore_index)
    if proba.ndim == 1 or (proba.ndim > 2 and proba.shape == y.shape):
        proba = proba[..., None]
        class_axis = -1
    is_dense = proba.ndim > 2
    if proba.ndim < 2 or not proba.size or not 0 < abs(class_axis) < proba.ndim:
        raise ValueError(
            f"y_proba has shape {proba.shape}, with class_axis={class_axis}. It must not be empty, "
            "and must have a row for each sample and an axis of classes, or be a vector for the "
            "second of two classes."
        )
    if is_dense:
        proba = np.moveaxis(proba, class_axis, -1)
    shape = proba.shape[:-1]
    is_kept = None
    if is_dense and y.shape != shape:
        raise ValueError(
            f"y_true has shape {y.shape}, but without its class_axis={class_axis}, y_proba has "
            f"shape {shape}. Pass the axis of the classes, such as 1 for torch's images."
        )
    if is_dense or (ignore_index is not None and y.size == shape[0]):
        y, is_kept = read_dense_labels(y, ignore_index)
        if not len(y):
            raise ValueError(f"Every label is ignore_index={ignore_index}, so y_true is empty.")
        proba = proba[is_kept.reshape(shape)]
    return _Positions(y, proba, is_kept, shape)


def _at_rows(values: ArrayLike, positions: _Positions) -> Any:
    """Values for each sample or each position, as one for each row."""
    array = np.asarray(to_numpy(values))
    shape = positions.shape
    if positions.is_kept is None or array.shape not in (shape, shape[:1]):
        return array
    padded = array.reshape(array.shape + (1,) * (len(shape) - array.ndim))
    return np.broadcast_to(padded, shape)[positions.is_kept.reshape(shape)]


def _multilabel_names(y: Array, proba: Array, given: Any, labels: Any, ignore_index: Any) -> Array:
    """Check multilabel input, and name its columns."""
    indicators = read_indicators(y, proba.shape, ignore_index, "y_true") > 0
    if (indicators.sum(1) == 1).all() and not len(wrong_sums(proba)):
        raise ValueError(
            "y_true should be a 1d array of labels. For one-hot rows, pass their argmax."
        )
    if labels is None:
        labels = column_names(given) or np.arange(y.shape[1])
    return name_columns(y, y.shape[1], labels, "labels")


def _is_ragged(y_proba: Any) -> bool:
    """Whether it is a list of samples that differ in their number of positions."""
    if not isinstance(y_proba, list | tuple) or not y_proba or np.ndim(y_proba[0]) < 2:
        return False
    return len({np.shape(sample) for sample in y_proba}) > 1


def _read_ragged(
    y_true: Any,
    y_proba: Any,
    labels: Any,
    sample_weight: Any,
    y_pred: Any,
    ignore_index: Any,
    class_axis: int,
    pos_label: Any,
) -> Forecast:
    """Join the samples' positions end to end."""
    axis = class_axis - 1 if class_axis > 0 else class_axis
    rows = [np.moveaxis(as_floats(sample, "y_proba"), axis, -1) for sample in y_proba]
    ys = [np.asarray(to_numpy(sample)) for sample in y_true]
    if [y.shape for y in ys] != [sample.shape[:-1] for sample in rows]:
        raise ValueError(
            "Each sample of y_true must have one label for each position of y_proba's."
        )
    samples = np.arange(len(ys)).repeat([y.size for y in ys])
    y, is_kept = read_dense_labels(np.concatenate([y.ravel() for y in ys]), ignore_index)
    proba = np.concatenate([sample.reshape(-1, sample.shape[-1]) for sample in rows])[is_kept]
    weights = check_weights(sample_weight, len(ys))[samples[is_kept]]
    if y_pred is not None:
        y_pred = np.concatenate([np.ravel(to_numpy(sample)) for sample in y_pred])
        y_pred = y_pred[is_kept] if len(y_pred) == len(is_kept) else y_pred
    forecast = read_forecast(y, proba, labels, weights, y_pred=y_pred, pos_label=pos_label)
    return forecast._replace(samples=samples[is_kept], n_samples=len(ys))

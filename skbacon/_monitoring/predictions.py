"""The few numbers of each row that choosing and estimating need, however many classes there are."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from skbacon._core.arrays import Array, column_major_if_short, row_peaks
from skbacon._core.chunks import SMALL_CHUNK, row_chunks
from skbacon._core.frames import frame_labels
from skbacon._core.labels import as_labels, find_columns, name_columns, preview
from skbacon._core.validation import as_floats, check_probabilities


class Predictions(NamedTuple):
    """What a model said of each row."""

    # The predicted column, and its probability.
    predicted: Array
    confidence: Array
    # The largest probability. It differs from `confidence` under a rule such as a threshold.
    top: Array
    # The probability of the positive class, if one was named.
    risk: Array
    positive: int | None
    n_classes: int

    @classmethod
    def of(
        cls, proba: Array, positive: int | None, predicted: Array | None = None
    ) -> "Predictions":
        """Check probabilities, and summarise them."""
        likeliest, top = np.empty(len(proba), np.intp), np.empty(len(proba))
        for rows in row_chunks(*proba.shape, values=2 * SMALL_CHUNK):
            chunk = column_major_if_short(proba[rows])
            check_probabilities(chunk, "y_proba")
            likeliest[rows], top[rows] = row_peaks(chunk)
        risk = top if positive is None else proba[:, positive].astype(np.float64)
        if predicted is None:
            return cls(likeliest, top, top, risk, positive, proba.shape[1])
        confidence = proba[np.arange(len(proba)), predicted].astype(np.float64)
        return cls(predicted, confidence, top, risk, positive, proba.shape[1])

    @classmethod
    def join(cls, parts: "list[Predictions]") -> "Predictions":
        """The rows of several, in order."""
        if len(parts) == 1:
            return parts[0]
        predicted, confidence, top, risk = map(np.concatenate, list(zip(*parts, strict=True))[:4])
        return cls(predicted, confidence, top, risk, parts[0].positive, parts[0].n_classes)


def read_predictions(
    y_proba: ArrayLike, y_true: Array, y_pred: ArrayLike | None, pos_label: Any, labels: Any
) -> tuple[Array, Predictions, Array]:
    """The probabilities, their summary, and the label of each column."""
    proba, labels = read_proba(y_proba, labels, pos_label, y_true, y_pred)
    predicted = None
    if y_pred is not None:
        predicted = find_columns(as_labels(y_pred, len(proba), "y_pred"), labels, "y_pred")
    return proba, Predictions.of(proba, find_positive(pos_label, labels), predicted), labels


def read_proba(y_proba: Any, labels: Any, pos_label: Any, *seen: Any) -> tuple[Array, Array]:
    """A matrix of probabilities, and each column's label: declared, named, or from those `seen`."""
    proba = as_floats(y_proba, "y_proba")
    if proba.ndim not in (1, 2) or not proba.size:
        raise ValueError(
            f"y_proba has shape {proba.shape}. Give a row for each sample and a column for each "
            "class, or a vector for one of two classes."
        )
    if is_vector := proba.size == len(proba):
        proba = np.c_[1 - proba.astype(np.float64), proba]
    n_columns, known = proba.shape[1], [as_labels(y) for y in seen if y is not None and len(y)]
    y = np.concatenate(
        [*known, [pos_label]] if pos_label is not None else known or [np.zeros(1, int)]
    )
    if labels is None and (named := frame_labels(y_proba, y)) is not None:
        return proba, name_columns(y, n_columns, named, "labels")
    if labels is None and (n_columns == 2 or not known):
        # So few labels may well lack the first class, which is no sign that they count from 1.
        if y.dtype.kind in "biuf" and np.isin(y, np.arange(n_columns)).all():
            labels = np.arange(n_columns).astype(y.dtype)
        elif is_vector and (y == pos_label).all():
            labels = [f"not {pos_label}", pos_label] if y.dtype.kind == "U" else [0, pos_label]
    labels = name_columns(y, n_columns, labels, "labels")
    return proba[:, ::-1] if is_vector and find_positive(pos_label, labels) == 0 else proba, labels


def find_positive(pos_label: Any, labels: Array) -> int | None:
    """The column of the positive class, if one is named."""
    if pos_label is not None and pos_label not in labels.tolist():
        raise ValueError(f"pos_label={pos_label!r} is none of the classes: {preview(labels)}.")
    return None if pos_label is None else int(labels.tolist().index(pos_label))

"""The few numbers of each row that choosing and estimating need, however many classes there are."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from skbacon._core.arrays import Array
from skbacon._core.frames import frame_labels
from skbacon._core.labels import Examples, as_labels, find_columns, find_label
from skbacon._core.pairing import check_same_rows, pair_columns
from skbacon._core.validation import as_floats
from skbacon._metrics.forecast import check_and_predict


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
        likeliest, top = check_and_predict(proba)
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
        return parts[0]._replace(
            predicted=np.concatenate([part.predicted for part in parts]),
            confidence=np.concatenate([part.confidence for part in parts]),
            top=np.concatenate([part.top for part in parts]),
            risk=np.concatenate([part.risk for part in parts]),
        )


def read_predictions(
    y_proba: ArrayLike,
    y_true: Array,
    y_pred: ArrayLike | None,
    pos_label: Any,
    labels: Any,
    rows: Array | None = None,
) -> tuple[Array, Predictions, Array]:
    """The probabilities, their summary, and the label of each column."""
    proba, labels = read_proba(y_proba, labels, pos_label, y_true, y_pred, rows)
    predicted = None
    if y_pred is not None:
        predicted = find_columns(as_labels(y_pred, len(proba), "y_pred"), labels, "y_pred")
    return proba, Predictions.of(proba, find_positive(pos_label, labels), predicted), labels


def read_proba(
    y_proba: Any,
    labels: Any,
    pos_label: Any,
    y_true: Array,
    y_pred: Any = None,
    rows: Array | None = None,
) -> tuple[Array, Array]:
    """A matrix of probabilities, and each column's label. `y_true` has the labels of `rows`."""
    check_same_rows(y_proba, y_pred)
    proba = as_floats(y_proba, "y_proba")
    if proba.ndim not in (1, 2) or not proba.size:
        raise ValueError(
            f"y_proba has shape {proba.shape}. Give a row for each sample and a column for each "
            "class, or a vector for one of two classes."
        )
    is_vector = proba.size == len(proba)
    if is_vector:
        proba = np.c_[1 - proba.astype(np.float64), proba]
    n_columns = proba.shape[1]
    examples = None
    if rows is not None and len(rows):
        examples = Examples(y_true, proba[rows, 1:] if is_vector else proba[rows])

    known = [as_labels(y) for y in (y_true, y_pred) if y is not None and len(y)]
    stated = [] if pos_label is None else [np.array([pos_label])]
    seen = np.concatenate(known + stated or [np.zeros(1, int)])
    if (
        labels is None
        and (n_columns == 2 or not known)
        and frame_labels(y_proba, seen, examples) is None
    ):
        # So few labels may well lack the first class, which is no sign that they count from 1.
        if seen.dtype.kind in "biuf" and np.isin(seen, np.arange(n_columns)).all():
            labels = np.arange(n_columns).astype(seen.dtype)
        elif is_vector and (seen == pos_label).all():
            labels = [f"not {pos_label}" if seen.dtype.kind == "U" else 0, pos_label]
    n_given = 1 if is_vector else n_columns
    labels, is_of_first = pair_columns(y_proba, n_given, seen, examples, labels, pos_label)
    return proba[:, ::-1] if is_of_first else proba, labels


def find_positive(pos_label: Any, labels: Array) -> int | None:
    """The column of the positive class, if one is named."""
    return None if pos_label is None else find_label(pos_label, labels, "pos_label")

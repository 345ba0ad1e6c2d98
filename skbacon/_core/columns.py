"""Read a calibrator's input when it is a matrix with one column for each class.

A data frame's columns follow their names, where those are labels.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from sklearn.utils.validation import validate_data

from skbacon._core.arrays import Array, to_numpy
from skbacon._core.chunks import SMALL_CHUNK, row_chunks
from skbacon._core.description import Source
from skbacon._core.frames import as_frame, frame_labels, in_order_of
from skbacon._core.labels import Classes, ColumnNames, Target, as_labels, find_columns, read_classes
from skbacon._core.limits import check_class_count, check_size
from skbacon._core.rows import Labels, Outputs, Stream, apply_steps
from skbacon._core.steps import column_steps
from skbacon._core.validation import (
    FLOATS,
    INPUTS,
    as_floats,
    check_option,
    check_scores,
    warn_if_probabilities,
)

# Enough rows to see which way of reading numbered labels the scores agree with.
_EXAMPLE_ROWS = 1000

# Refuses values that a calibrator's input cannot have.
Check = Callable[[Array], None]


def read_labelled_scores(calibrator: Any, X: Any, labels: Labels) -> Stream:
    """Start a fit on the kind of scores that the calibrator's `input` names."""
    check_option("input", calibrator.input, *INPUTS)
    # Copied, so that set_params without a new fit cannot mix two models.
    calibrator._input = kind = calibrator.input

    def check(scores: Array) -> None:
        check_scores(scores, kind)
        if kind == "logits":
            warn_if_probabilities(scores)

    return read_labelled_columns(calibrator, X, labels, check, takes_binary_score=True)


def read_scores(calibrator: Any, X: Any, chunk_rows: int) -> Stream:
    """Start a pass over new rows of those scores."""
    return read_columns(calibrator, X, partial(check_scores, kind=calibrator._input), chunk_rows)


def score_source(calibrator: Any) -> Source:
    """What a fitted calibrator declares of those scores."""
    labels = calibrator._classes.column_labels[-calibrator.n_features_in_ :]
    names = getattr(calibrator, "feature_names_in_", None)
    return Source(input=calibrator._input, column_labels=labels, column_names=names)


def read_labelled_columns(
    calibrator: Any, X: Any, labels: Labels, check: Check, *, takes_binary_score: bool = False
) -> Stream:
    """Start a fit. A binary score is one column, or a vector, for the second of two classes."""
    y = as_labels(labels.y)
    matrix = _read_matrix(calibrator, X, reset=True, takes_binary_score=takes_binary_score)
    check_size(matrix.shape, "X")
    labels.check_length(len(matrix))
    check(matrix)
    declared = None if calibrator.classes is None else as_labels(calibrator.classes, name="classes")
    named = frame_labels(X, y if declared is None else declared)
    calibrator._has_named_columns = named is not None and not _are_positions(named)
    is_named = calibrator._has_named_columns and (declared is None or matrix.shape[1] > 1)
    names = ColumnNames(named if is_named else declared)
    return Stream(labels.attach([_as_outputs(matrix)]), len(matrix), max(matrix.shape[1], 2), names)


def read_columns(calibrator: Any, X: Any, check: Check, chunk_rows: int) -> Stream:
    """Start a pass over new rows, which are checked as they come."""
    X, is_binary = _in_fitted_order(calibrator, X), calibrator.n_features_in_ == 1
    matrix = _read_matrix(calibrator, X, reset=False, takes_binary_score=is_binary)

    def checked(rows: slice) -> Outputs:
        check(matrix[rows])
        return _as_outputs(matrix[rows])

    chunks = row_chunks(len(matrix), 1, values=chunk_rows)
    return Stream(map(checked, chunks), len(matrix), len(calibrator.classes_))


def cached_rows(n_classes: int) -> int:
    """How many rows make a chunk for steps that take few passes over their values."""
    return max(SMALL_CHUNK // n_classes, 1)


def collect_target(
    stream: Stream, kind: str = "logits", sign: int = 1
) -> tuple[Classes, Array, Target]:
    """The rows of positive weight, with sorted columns. `sign` is −1 if low values are likely."""
    outputs = stream.collect()
    labels, weights = np.asarray(outputs.labels), np.asarray(outputs.weights)
    some = slice(None, None, outputs.n_rows // _EXAMPLE_ROWS + 1)
    examples = labels[some], sign * outputs.scores[some]
    classes = read_classes(labels, stream.n_columns, stream.column_names, examples)
    rows = slice(None) if weights.all() else weights > 0
    target = Target(find_columns(labels[rows], classes.labels), weights[rows], len(classes.labels))
    return classes, apply_steps(column_steps(classes, kind), outputs.take(rows)).scores, target


def _in_fitted_order(calibrator: Any, X: Any) -> Any:
    fitted_names = getattr(calibrator, "feature_names_in_", None)
    frame = as_frame(X := in_order_of(X, fitted_names))
    if frame is None or np.array_equal(frame.columns, fitted_names):  # type: ignore[arg-type]
        return X
    named = frame_labels(frame, calibrator.classes_)
    if named is None or not len(named) == len(calibrator.classes_) == frame.shape[1]:
        return X
    if _are_positions(named) and not calibrator._has_named_columns:
        return X
    frame = frame.iloc[:, find_columns(calibrator._classes.column_labels, named)]
    return frame.set_axis(range(len(named)) if fitted_names is None else fitted_names, axis=1)


def _read_matrix(calibrator: Any, X: Any, *, reset: bool, takes_binary_score: bool) -> Array:
    if (frame := as_frame(X := to_numpy(X))) is not None:
        may_hold_na = (frame.dtypes == "object").any()
        X = pd.DataFrame(as_floats(frame, "X"), columns=frame.columns) if may_hold_na else frame
    is_list = isinstance(X, list | tuple) and len(X) > 0
    if is_list and np.ndim(X[0]) == 2:
        raise ValueError(
            "X is a list of arrays, as from a model with several outputs. For labels that can hold "
            "at once, use MultilabelCalibrator. Otherwise calibrate each output on its own."
        )
    if len(getattr(X, "shape", ())) == 1 or (is_list and np.ndim(X[0]) == 0):
        if not takes_binary_score:
            raise ValueError(
                "Expected 2D array with one column per class, got 1D. Reshape your data: one "
                "row is X[None], and binary logits z are np.c_[-z, z] / 2."
            )
        X = as_floats(X, "X")[:, None]
    matrix = validate_data(calibrator, X, reset=reset, dtype=FLOATS, ensure_all_finite=False)
    check_class_count(max(matrix.shape[1], 2 * takes_binary_score))
    return np.asarray(matrix)


def _are_positions(names: Array) -> bool:
    return names.dtype.kind in "iuf" and np.array_equal(names, np.arange(len(names)))


def _as_outputs(matrix: Array) -> Outputs:
    return Outputs(matrix.astype(np.result_type(matrix, np.float32), copy=False), {})

"""The bases of the calibrators whose input is a matrix with one column for each class."""

from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from sklearn.utils.validation import validate_data

from skbacon._calibration.base import Calibrator
from skbacon._core.arrays import Array, to_numpy
from skbacon._core.chunks import SMALL_CHUNK, row_chunks
from skbacon._core.description import Source
from skbacon._core.frames import as_frame, frame_labels, in_order_of
from skbacon._core.labels import ColumnNames, Examples, as_labels, find_columns
from skbacon._core.limits import check_class_count, check_size
from skbacon._core.pairing import count_columns, stated_labels
from skbacon._core.rows import Rows, Stream
from skbacon._core.validation import (
    FLOATS,
    INPUTS,
    as_floats,
    check_is_no_model,
    check_logits,
    check_not_probabilities,
    check_option,
    check_scores,
    is_model,
)


class MatrixCalibrator(Calibrator):
    """Reads such a matrix. A data frame's columns follow their names, where those are labels."""

    classes: Any
    # Whether one column, or a vector, may stand for the second of two classes.
    _takes_binary_score: ClassVar[bool] = False

    def _check_values(self, matrix: Array, *, is_fit: bool) -> None:
        """Refuse values that the input cannot have."""
        raise NotImplementedError

    def _check_kind(self, matrix: Array) -> None:
        """Refuse new rows that together look like another kind of input."""

    @property
    def _chunk_rows(self) -> int:
        """The rows that fit in the processor's cache, which suits steps of few passes."""
        return max(SMALL_CHUNK // len(self.classes_), 1)

    def _read_labelled(self, X: Any, given: Rows) -> Stream:
        y = as_labels(given.labels)
        matrix = self._as_matrix(X, reset=True, is_binary=self._takes_binary_score)
        check_size(matrix.shape, "X")
        given.check_length(len(matrix))
        self._check_values(matrix, is_fit=True)

        examples = Examples(y, matrix, given.weights)
        labels = stated_labels(X, y, examples, self.classes, "classes")
        named = labels
        if labels is not None and self.classes is not None:
            named = frame_labels(X, labels, is_in_order=True)
        # Numbers in order may only count the columns. From 0 on, they add nothing to the positions.
        self._has_named_columns = named is not None and not (
            count_columns(named) and (self.classes is not None or named[0] == 0)
        )
        is_stated = self._has_named_columns or self.classes is not None
        names = ColumnNames(labels if is_stated else None)
        return Stream(given.attach([_as_rows(matrix)]), len(matrix), max(matrix.shape[1], 2), names)

    def _read(self, X: Any, *, in_order: bool = True) -> Stream:
        is_binary = self.n_features_in_ == 1
        matrix = self._as_matrix(self._in_fitted_order(X), reset=False, is_binary=is_binary)
        self._check_kind(matrix)

        def checked(chunk: slice) -> Rows:
            self._check_values(matrix[chunk], is_fit=False)
            return _as_rows(matrix[chunk])

        chunks = row_chunks(len(matrix), 1, values=self._chunk_rows)
        return Stream(map(checked, chunks), len(matrix), len(self.classes_))

    def _in_fitted_order(self, X: Any) -> Any:
        """A data frame's columns in the order of `fit`: by their names, or else by their labels."""
        fitted_names: Any = getattr(self, "feature_names_in_", None)
        X = in_order_of(X, fitted_names)
        frame = as_frame(X)
        if frame is None or np.array_equal(frame.columns, fitted_names):
            return X
        named = frame_labels(frame, self._classes.column_labels, is_in_order=True)
        if named is None or not len(named) == len(self.classes_) == frame.shape[1]:
            return X
        if count_columns(named) and not self._has_named_columns:
            return X
        frame = frame.iloc[:, find_columns(self._classes.column_labels, named)]
        return frame.set_axis(range(len(named)) if fitted_names is None else fitted_names, axis=1)

    def _as_matrix(self, X: Any, *, reset: bool, is_binary: bool) -> Array:
        check_is_no_model(X)
        X = to_numpy(X)
        frame = as_frame(X)
        if frame is not None:
            X = frame
            if (frame.dtypes == "object").any():  # scikit-learn cannot convert pandas' NA there.
                X = pd.DataFrame(as_floats(frame, "X"), columns=frame.columns)
        is_list = isinstance(X, list | tuple) and len(X) > 0
        if is_list and np.ndim(X[0]) == 2:
            raise ValueError(
                "X is a list of arrays, as from a model with several outputs. For labels that can "
                "hold at once, use MultilabelCalibrator. Otherwise calibrate each output on its "
                "own."
            )
        if len(getattr(X, "shape", ())) == 1 or (is_list and np.ndim(X[0]) == 0):
            if not is_binary:
                raise ValueError(
                    "Expected 2D array with one column per class, got 1D. Reshape your data: one "
                    "row is X[None], and binary logits z are np.c_[-z, z] / 2."
                )
            X = as_floats(X, "X")[:, None]
        matrix = validate_data(self, X, reset=reset, dtype=FLOATS, ensure_all_finite=False)
        check_class_count(max(matrix.shape[1], 2) if is_binary else matrix.shape[1])
        return np.asarray(matrix)


class ScoreCalibrator(MatrixCalibrator):
    """Reads the kind of scores that its parameter `input` names."""

    input: str
    _takes_binary_score = True
    # False in the models of earlier releases, which may have been fitted on probabilities.
    _refuses_probabilities = False

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        # scikit-learn allows no *args in __init__, where Python's own error would name no cure.
        if args and is_model(args[0]):
            raise TypeError(
                f"{cls.__name__} takes no model, but a model's scores as X. To calibrate the "
                f"{type(args[0]).__name__} itself, use AutoCalibrator(model).fit(X, y)."
            )
        return super().__new__(cls)  # type: ignore[no-any-return]

    def _read_labelled(self, X: Any, given: Rows) -> Stream:
        check_option("input", self.input, *INPUTS)
        # Copied, so that set_params without a new fit cannot mix two models.
        self._input = self.input
        self._refuses_probabilities = self.input == "logits"
        return super()._read_labelled(X, given)

    def _check_values(self, matrix: Array, *, is_fit: bool) -> None:
        check_scores(matrix, self._input)
        if is_fit and self._input == "logits":
            check_logits(matrix)

    def _check_kind(self, matrix: Array) -> None:
        if self._refuses_probabilities:
            check_not_probabilities(matrix)

    def _score_source(self) -> Source:
        labels = self._classes.column_labels[-self.n_features_in_ :]
        names = getattr(self, "feature_names_in_", None)
        return Source(input=self._input, column_labels=labels, column_names=names)


def _as_rows(matrix: Array) -> Rows:
    return Rows(matrix.astype(np.result_type(matrix, np.float32), copy=False))

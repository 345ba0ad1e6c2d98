"""Calibrators whose input is a matrix with one column for each class."""

from typing import Any, ClassVar

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.utils.validation import validate_data

from skbacon._arrays.limits import check_class_count, check_size
from skbacon._arrays.operations import Array, to_numpy
from skbacon._arrays.rows import SMALL_CHUNK, row_chunks
from skbacon._base.calibrator import Calibrator
from skbacon._inputs.labels import as_labels, find_columns, frame_labels
from skbacon._inputs.scores import INPUTS, check_scores, warn_if_probabilities
from skbacon._inputs.target import ColumnNames, Target, read_classes
from skbacon._inputs.validation import FLOATS, as_floats, check_option
from skbacon._maps.linear import column_steps
from skbacon._streams.outputs import Outputs, apply_steps
from skbacon._streams.stream import Labels, Stream

# Enough rows to see which way of reading numbered labels the scores agree with.
_EXAMPLE_ROWS = 1000


class ColumnCalibrator(Calibrator):
    """Reads the matrix. A DataFrame's columns follow their names, where those are labels."""

    classes: ArrayLike | None
    # Whether one column, or a vector, is the score of the second of two classes.
    _takes_binary_score: ClassVar[bool] = False

    def _check_values(self, X: Array) -> None:
        """Refuse values that this calibrator's input cannot have."""
        raise NotImplementedError

    def _open_labelled(self, X: Any, labels: Labels) -> Stream:
        y = as_labels(labels.y)
        matrix = self._read_matrix(X, reset=True)
        check_size(matrix.shape, "X")
        labels.check_length(len(matrix))
        self._check_values(matrix)
        declared = None if self.classes is None else as_labels(self.classes, name="classes")
        named = (
            frame_labels(X, y if declared is None else declared) if matrix.shape[1] > 1 else None
        )
        self._has_named_columns = named is not None and not _are_positions(named)
        names = ColumnNames(named if self._has_named_columns else declared)
        batches = labels.attach([Outputs(_widened(matrix), {})])
        return Stream(batches, len(matrix), max(matrix.shape[1], 2), names)

    def _open(self, X: Any) -> Stream:
        matrix = self._read_matrix(self._in_fitted_order(X), reset=False)
        chunks = (matrix[rows] for rows in row_chunks(len(matrix), 1, values=self._chunk_rows()))
        return Stream(map(self._checked, chunks), len(matrix), len(self.classes_))

    def _chunk_rows(self) -> int:
        return max(SMALL_CHUNK // len(self.classes_), 1)

    def _read_target(self, stream: Stream, *, is_proba: bool = False) -> tuple[Array, Target]:
        """Set the classes. Return the rows of positive weight, with their columns sorted."""
        outputs = stream.collect()
        assert outputs.labels is not None
        assert outputs.weights is not None
        some = slice(None, None, outputs.n_rows // _EXAMPLE_ROWS + 1)
        examples = outputs.labels[some], self._ranked(outputs.scores[some])
        self._set_classes(
            read_classes(outputs.labels, stream.n_columns, stream.column_names, examples)
        )
        rows = slice(None) if outputs.weights.all() else outputs.weights > 0
        y, weights = find_columns(outputs.labels[rows], self.classes_), outputs.weights[rows]
        steps = column_steps(self._classes, is_proba=is_proba)
        return apply_steps(steps, outputs.take(rows)).scores, Target(y, weights, len(self.classes_))

    def _ranked(self, X: Array) -> Array:
        """Values that are largest in the column of the model's prediction."""
        return X

    def _checked(self, chunk: Array) -> Outputs:
        self._check_values(chunk)
        return Outputs(_widened(chunk), {})

    def _in_fitted_order(self, X: Any) -> Any:
        named = frame_labels(X, self.classes_)
        if named is None or len(named) != len(self.classes_):
            return X
        is_as_fitted = np.array_equal(X.columns, getattr(self, "feature_names_in_", None))  # type: ignore[arg-type]
        if is_as_fitted or (_are_positions(named) and not self._has_named_columns):
            return X
        X = X.iloc[:, find_columns(self._classes.column_labels, named)]
        return X.set_axis(getattr(self, "feature_names_in_", range(X.shape[1])), axis=1)

    def _read_matrix(self, X: Any, *, reset: bool) -> Array:
        X = to_numpy(X)
        if isinstance(X, pd.DataFrame) and (X.dtypes == "object").any():  # It may hold pd.NA.
            X = pd.DataFrame(as_floats(X, "X"), columns=X.columns)
        is_flat_list = isinstance(X, list | tuple) and X and np.ndim(X[0]) == 0
        if getattr(X, "ndim", None) == 1 or is_flat_list:
            if not (self._takes_binary_score and (reset or self.n_features_in_ == 1)):
                raise ValueError(
                    "Expected 2D array with one column per class, got 1D. Reshape your data: one "
                    "row is X[None], and binary logits z are np.c_[-z, z] / 2."
                )
            X = as_floats(X, "X")[:, None]
        matrix = validate_data(self, X, reset=reset, dtype=FLOATS, ensure_all_finite=False)
        check_class_count(max(matrix.shape[1], 2 * self._takes_binary_score))
        return np.asarray(matrix)


class ScoreCalibrator(ColumnCalibrator):
    """A calibrator of logits or probabilities, as its `input` says."""

    input: str
    _takes_binary_score = True

    def _open_labelled(self, X: Any, labels: Labels) -> Stream:
        check_option("input", self.input, *INPUTS)
        # Copied, so that set_params without a new fit cannot mix two models.
        self._input = self.input
        return super()._open_labelled(X, labels).map(self._warned)

    def _warned(self, outputs: Outputs) -> Outputs:
        if self._input == "logits":
            warn_if_probabilities(outputs.scores)
        return outputs

    def _check_values(self, X: Array) -> None:
        check_scores(X, self._input)


def _are_positions(names: Array) -> bool:
    return names.dtype.kind in "iuf" and np.array_equal(names, np.arange(len(names)))


def _widened(matrix: Array) -> Array:
    return matrix.astype(np.result_type(matrix, np.float32), copy=False)

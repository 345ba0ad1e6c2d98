"""What every calibrator derives from its scores."""

from collections.abc import Callable
from functools import wraps
from typing import Any, TypeVar, cast

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.validation import check_is_fitted, validate_data

from skbacon._arrays import (
    Array,
    count_rows,
    from_torch,
    map_rows,
    row_chunks,
    row_peaks,
    stack_rows,
    take_rows,
)
from skbacon._labels import as_labels, find_columns, name_columns
from skbacon._limits import check_class_count, check_size
from skbacon._validation import FLOATS, check_weights

Fit = TypeVar("Fit", bound=Callable[..., Any])


def all_or_nothing(fit: Fit) -> Fit:
    """Put the estimator's attributes back if `fit` fails, or two models would be mixed."""

    @wraps(fit)
    def guarded(self: Any, *args: Any, **kwargs: Any) -> Any:
        before = self.__dict__.copy()
        try:
            return fit(self, *args, **kwargs)
        except BaseException:
            self.__dict__ = before
            raise

    return cast(Fit, guarded)


class Calibrator(ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    """A classifier whose subclass supplies scores: log-probabilities up to a constant."""

    classes_: Array

    def _map_scores(self, finish: Callable[[Array], Array], X: Any) -> Array:
        """Stack ``finish(scores)`` over chunks of rows, with columns as in `classes_`."""
        raise NotImplementedError

    def predict(self, X: Any) -> Array:
        """Return the most probable class of each row.

        Parameters
        ----------
        X : array-like
            Input of the kind that `fit` took.

        Returns
        -------
        ndarray of shape (n_samples,)
            Labels from `classes_`.
        """
        check_is_fitted(self, "classes_")
        return self._map_scores(lambda scores: self.classes_[scores.argmax(1)], X)

    def predict_proba(self, X: Any) -> Array:
        """Return calibrated probabilities.

        Parameters
        ----------
        X : array-like
            Input of the kind that `fit` took.

        Returns
        -------
        ndarray of shape (n_samples, n_classes)
            Rows that sum to 1, with columns in the order of `classes_`.
        """
        check_is_fitted(self, "classes_")
        return self._map_scores(softmax, X)

    def predict_log_proba(self, X: Any) -> Array:
        """Return the logarithms of calibrated probabilities, without underflow.

        Parameters
        ----------
        X : array-like
            Input of the kind that `fit` took.

        Returns
        -------
        ndarray of shape (n_samples, n_classes)
            Columns in the order of `classes_`.
        """
        check_is_fitted(self, "classes_")
        return self._map_scores(log_softmax, X)

    def _read_targets(
        self, y: Any, sample_weight: ArrayLike | None, shape: tuple[int, ...], declared: Any
    ) -> tuple[Array, Array]:
        """Set `classes_`, and return each row's position in it and each row's weight."""
        n_rows, n_columns = shape
        check_class_count(n_columns)
        check_size(shape, "The matrix of class scores")
        y = as_labels(y, n_rows)
        weights = check_weights(sample_weight, n_rows)
        if declared is None and y[0] != 0 and (y == y[0]).all():
            raise ValueError(
                f"y has only one class, {y[0]}, which cannot say how the columns are "
                "labelled. Calibrate on more classes, or pass classes=."
            )
        labels = name_columns(y, n_columns, declared, "classes")
        # scikit-learn's scorers assume sorted classes, so the columns are permuted.
        self._order = np.argsort(labels)
        self.classes_ = labels[self._order]
        return find_columns(y, self.classes_), weights

    def _map_proba(
        self, function: Callable[[Array], Array], predict_proba: Callable[[Any], Array], X: Any
    ) -> Array:
        """Apply `function` to another model's probabilities, never holding them all."""
        n_rows = count_rows(X) if getattr(X, "ndim", 0) > 1 else 0
        parts = list(row_chunks(n_rows, len(self.classes_), values=2**20))
        if len(parts) < 2:
            return map_rows(function, predict_proba(X))
        results = (map_rows(function, predict_proba(take_rows(X, rows))) for rows in parts)
        return stack_rows(results, n_rows)

    @property
    def _is_sorted(self) -> bool:
        return bool((np.diff(self._order) > 0).all())

    def _sort_columns(self, X: Array) -> Array:
        return X if self._is_sorted else X[:, self._order]


class ColumnCalibrator(Calibrator):
    """A calibrator whose input has one column per class."""

    classes: ArrayLike | None

    def _scores(self, X: Array) -> Array:
        """Scores of a chunk whose columns are in the order of `classes_`."""
        raise NotImplementedError

    def _check_values(self, X: Array) -> None:
        """Refuse values that this calibrator's input cannot have."""
        raise NotImplementedError

    def _map_scores(self, finish: Callable[[Array], Array], X: Any) -> Array:
        return self._map_columns(lambda chunk: finish(self._scores(chunk)), X)

    def _map_columns(self, function: Callable[[Array], Array], X: Any) -> Array:
        def checked(chunk: Array) -> Array:
            self._check_values(chunk)
            return function(self._sort_columns(chunk))

        return map_rows(checked, self._read_matrix(X, reset=False))

    def _read_calibration_set(
        self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None
    ) -> tuple[Array, Array, Array]:
        """Check and return X with sorted columns, class positions, and positive weights."""
        X = self._read_matrix(X, reset=True)
        check_size(X.shape, "X")
        self._check_values(X)
        y, weights = self._read_targets(y, sample_weight, X.shape, self.classes)
        rows = slice(None) if weights.all() else weights > 0
        return self._sort_columns(X[rows]), y[rows], weights[rows]

    def _read_matrix(self, X: Any, *, reset: bool) -> Array:
        if getattr(X := from_torch(X), "ndim", None) == 1:
            raise ValueError(
                "Expected 2D array with one column per class, got 1D. Reshape your data: one row "
                "is X[None], and binary logits z are np.c_[-z, z] / 2."
            )
        checks = {"dtype": FLOATS, "ensure_all_finite": False}
        return np.asarray(validate_data(self, X, reset=reset, **checks))


def softmax(scores: Array) -> Array:
    """Probabilities in float64."""
    proba: Array = np.subtract(scores, row_max(scores), dtype=np.float64)
    np.exp(proba, out=proba)
    proba /= (proba @ np.ones(proba.shape[1]))[:, None]
    return proba


def log_softmax(scores: Array) -> Array:
    """Log-probabilities in float64."""
    shifted: Array = np.subtract(scores, row_max(scores), dtype=np.float64)
    shifted -= np.log(np.exp(shifted) @ np.ones(shifted.shape[1]))[:, None]
    return shifted


def log_of(proba: Array) -> Array:
    """Finite logarithms of probabilities, in float64."""
    return np.asarray(np.log(np.maximum(proba, np.finfo(float).tiny, dtype=np.float64)))


def row_max(scores: Array) -> Array:
    """Each row's largest value, as a column."""
    return row_peaks(scores)[1][:, None]

"""What estimators that wrap a fitted classifier share."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from sklearn.base import ClassifierMixin
from sklearn.exceptions import NotFittedError
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from skbacon._arrays.operations import Array
from skbacon._arrays.rows import LARGE_CHUNK, count_rows, row_chunks, take_rows
from skbacon._base.estimator import HoldsTrainedModel
from skbacon._inputs.target import Classes
from skbacon._inputs.validation import check_probabilities
from skbacon._streams.outputs import Outputs
from skbacon._streams.stream import Stream


class WrapsFitted(HoldsTrainedModel):
    """An estimator whose `estimator` is fitted already, and is never refitted."""

    _shared = ("estimator",)
    estimator: Any

    @available_if(lambda self: hasattr(self.estimator, "score_samples"))  # type: ignore[untyped-decorator]
    def score_samples(self, X: Any) -> Array:
        """Rate how familiar each input is to the wrapped estimator.

        Parameters
        ----------
        X : array-like
            The estimator's input.

        Returns
        -------
        ndarray of shape (n_samples,)
            Higher for inputs like its calibration rows.
        """
        return np.asarray(self.estimator.score_samples(X))

    def _read_estimator(self) -> Classes:
        """Check the estimator, take over what it knows of its input, and return its classes."""
        if not (hasattr(self.estimator, "predict_proba") and hasattr(self.estimator, "classes_")):
            raise NotFittedError(
                f"{type(self).__name__} needs a fitted classifier, with classes_ and "
                f"predict_proba. Fit the {type(self.estimator).__name__}, or for a network, a "
                "calibrator on it."
            )
        for name in "n_features_in_", "feature_names_in_":
            self.__dict__.pop(name, None)
            if hasattr(self.estimator, name):
                setattr(self, name, getattr(self.estimator, name))
        return Classes.of_columns(np.asarray(self.estimator.classes_))


class DecisionRule(ClassifierMixin, WrapsFitted):  # type: ignore[misc]
    """A rule that acts on a fitted classifier's probabilities, and passes them on unchanged."""

    classes_: Array

    def predict_proba(self, X: Any) -> Array:
        """Return the estimator's probabilities.

        Parameters
        ----------
        X : array-like
            The estimator's input.

        Returns
        -------
        ndarray of shape (n_samples, n_classes)
            Columns in the order of `classes_`.
        """
        check_is_fitted(self, "classes_")
        return np.asarray(self.estimator.predict_proba(X))


def proba_batches(model: Any, X: Any) -> Iterator[Array]:
    """Any classifier's checked probabilities, without holding those of a large array at once."""
    n_rows, n_classes = count_rows(X) if getattr(X, "ndim", 0) > 1 else 0, len(model.classes_)
    parts = list(row_chunks(n_rows, n_classes, values=LARGE_CHUNK // 8))
    for part in (take_rows(X, rows) for rows in parts) if len(parts) > 1 else [X]:
        proba = np.asarray(model.predict_proba(part))
        if proba.ndim != 2 or proba.shape[1] != n_classes:
            raise ValueError(
                f"The classifier's predict_proba has shape {proba.shape}, but one row a sample "
                f"and {n_classes} columns are needed. Flatten tokens or pixels to rows."
            )
        check_probabilities(proba, "The classifier's predict_proba")
        yield proba


def log_proba_stream(model: Any, X: Any) -> Stream:
    """Any classifier's scores, as the finite logarithms of its probabilities."""
    tiny = np.finfo(np.float64).tiny
    logs = (np.log(np.maximum(proba, tiny, dtype=np.float64)) for proba in proba_batches(model, X))
    n_rows = count_rows(X) if getattr(X, "ndim", 0) > 1 else None
    return Stream((Outputs(scores, {}) for scores in logs), n_rows, len(model.classes_))

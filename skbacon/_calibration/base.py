"""What every calibrator derives from its steps."""

import copy
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils.validation import check_is_fitted
from tqdm.auto import tqdm

from skbacon._core.arrays import Array, log_softmax
from skbacon._core.description import Description, to_proba
from skbacon._core.estimator import BaseClassifier, all_or_nothing
from skbacon._core.labels import Classes, ColumnNames, Examples, find_columns, read_classes
from skbacon._core.related import link_rows
from skbacon._core.rows import Rows, Stream, apply_steps
from skbacon._core.sampling import N_FOLDS, group_units, make_folds
from skbacon._core.steps import column_steps
from skbacon._core.warnings import silenced

# Half of this many rows or groups fits as well as all of them, so two folds are enough.
_MANY_UNITS = 200_000


class Classifier(BaseClassifier):
    """A classifier whose steps give scores: log-probabilities up to a constant."""

    classes_: Array

    def __skbacon_description__(self) -> Description:
        raise NotImplementedError

    def _predict(self, X: Any, finish: Callable[[Array], Array]) -> Array:
        check_is_fitted(self, "classes_")
        return self.__skbacon_description__().predict(X, finish)

    def _to_labels(self, scores: Array) -> Array:
        return np.asarray(self.classes_[scores.argmax(1)])

    def _to_proba(self, scores: Array) -> Array:
        return to_proba(scores)

    def _to_log_proba(self, scores: Array) -> Array:
        return np.asarray(log_softmax(scores.astype(np.float64)))

    @property
    def _classes(self) -> Classes:
        return Classes(self.classes_, self._order, self._names)

    def _set_classes(self, classes: Classes) -> None:
        # As plain arrays, so that a stored model names no private class.
        self.classes_, self._order, self._names = classes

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
        return self._predict(X, self._to_labels)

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
        return self._predict(X, self._to_proba)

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
        return self._predict(X, self._to_log_proba)


class Calibrator(Classifier):
    """A classifier that is fitted on the labelled Rows of a model."""

    def _read_labelled(self, X: Any, given: Rows) -> Stream:
        """Check the parameters, and start a pass whose batches have labels and weights."""
        raise NotImplementedError

    def _fit(self, stream: Stream) -> None:
        """Set the classes, and fit the map."""
        raise NotImplementedError

    def _units(self, rows: Rows) -> Array:
        """Number the sets of rows that must share a fold, from 0."""
        return link_rows(rows.values, rows.labels) if rows.groups is None else group_units(rows)

    @all_or_nothing
    def fit_predict_proba(
        self,
        X: Any,
        y: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
        groups: ArrayLike | None = None,
    ) -> Array:
        """Fit, and return cross-fitted probabilities of the same rows.

        A calibrator does better on its own rows than on new ones, so `predict_proba` of them
        misleads. Here each of five folds is predicted by a fit on the others, or each of two
        from 200,000 rows or groups on. The network runs once, and the calibrator ends up
        fitted on all the rows.

        Parameters
        ----------
        X : array-like
            Input of the kind that `fit` takes.
        y : array-like, default=None
            The labels, unless `X` is a loader that has them.
        sample_weight : array-like of shape (n_samples,), default=None
            How many times each row counts.
        groups : array-like of shape (n_samples,), default=None
            Rows of one group share a fold. Without it, copies and near copies do.

        Returns
        -------
        ndarray
            As from `predict_proba`, in the order in which `X` gave its rows.
        """
        return self._cross_fit(self._read_labelled(X, self._read_labels(y, sample_weight, groups)))

    def _read_labels(
        self, y: Any, sample_weight: ArrayLike | None, groups: ArrayLike | None
    ) -> Rows:
        return Rows.read(y, sample_weight, groups)

    def _cross_fit(self, stream: Stream) -> Array:
        return self._cross_fit_rows(stream, stream.collect())

    def _cross_fit_rows(self, stream: Stream, rows: Rows) -> Array:
        self._fit(stream.replay(rows))
        units = self._units(rows)
        folds = make_folds(units, rows.labels, N_FOLDS if units.max() + 1 < _MANY_UNITS else 2)
        if stream.column_names.declared is None:  # A fold may lack a class.
            stream = stream._replace(column_names=ColumnNames(self._classes.column_labels))
        proba = np.empty((rows.n_rows, len(self.classes_)))
        for is_held in tqdm(folds, desc="Folds", delay=2, leave=False, disable=None):
            twin = copy.copy(self)
            with silenced():
                twin._fit(stream.replay(rows.take(~is_held)))
            held = stream.replay(rows.take(is_held))
            model = twin.__skbacon_description__()
            proba[is_held] = held.scores(model.steps, self._to_proba, model.chunk_rows)
        return proba


def pair_labels(
    stream: Stream, rows: Rows, seen: Array, kind: str = "logits", sign: int = 1
) -> tuple[Classes, Rows]:
    """Sort the columns by class, and turn each label into its column.

    `seen` has every label of the stream. `sign` is −1 if low scores are likely, as angles are.
    """
    examples = Examples(rows.labels, rows.scores if sign > 0 else -rows.scores, rows.weights)
    classes = read_classes(seen, stream.n_columns, stream.column_names, examples)
    rows = apply_steps(column_steps(classes, kind), rows)
    return classes, rows._replace(labels=find_columns(rows.labels, classes.labels))


def collect_paired(stream: Stream, kind: str = "logits", sign: int = 1) -> tuple[Classes, Rows]:
    """All the rows of positive weight, paired by `pair_labels`."""
    rows = stream.collect()
    counted = rows if rows.weights.all() else rows.take(rows.weights > 0)
    return pair_labels(stream, counted, rows.labels, kind, sign)

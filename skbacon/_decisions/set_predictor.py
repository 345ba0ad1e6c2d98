"""Give each row a set of classes that holds the true one."""

import math
from fractions import Fraction
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from skbacon._core.arrays import Array, Batch, namespace, row_max
from skbacon._core.description import Promise, Rule
from skbacon._core.estimator import all_or_nothing
from skbacon._core.labels import as_labels, find_columns, preview
from skbacon._core.naming import public
from skbacon._core.validation import check_flag, check_fraction
from skbacon._core.warnings import warn_caller
from skbacon._decisions.base import GuaranteedRule
from skbacon._decisions.thresholds import order_statistic_threshold


@public
class SetPredictor(GuaranteedRule):
    """Predict small sets of classes that hold the true one with a chosen probability.

    A set has each class whose probability reaches its threshold, or else the most probable one.
    The chance that a new row's set holds its label is at least `coverage`, over that row and
    those of `fit`. That is so for any number of rows, with ties, and for any classifier, if the
    rows are independent draws from one population, and the classifier was not fitted on them.
    Better probabilities give smaller sets.

    Parameters
    ----------
    estimator : estimator
        A fitted classifier with ``predict_proba``. It is never refitted, and clones share it.
    coverage : float, default=0.9
        The least probability that a set holds the true class.
    per_class : bool, default=False
        Keep the coverage among the rows of each class, whatever their shares become. Otherwise it
        holds over all rows together, and a rare class may be missed most of the time.

    Attributes
    ----------
    thresholds_ : ndarray of shape (n_classes,)
        The least probability at which each class joins a set. It is 0 with too few rows.
    classes_ : ndarray of shape (n_classes,)
        The estimator's labels.

    Notes
    -----
    An exported model's second output is ``set``, as from `predict_set`.

    References
    ----------
    Sadinle, Lei and Wasserman, "Least Ambiguous Set-Valued Classifiers with Bounded Error
    Levels", Journal of the American Statistical Association, 2019.

    Examples
    --------
    >>> from sklearn.datasets import make_blobs
    >>> from sklearn.linear_model import LogisticRegression
    >>> from skbacon import SetPredictor
    >>> X, y = make_blobs(2000, centers=[[0, 0], [2, 0], [9, 0]], random_state=0)
    >>> model = LogisticRegression().fit(X[::2], y[::2])
    >>> rule = SetPredictor(model, coverage=0.95).fit(X[1::2], y[1::2])
    >>> rule.predict_set([[1, 0], [9, 0]])
    array([[ True,  True, False],
           [False, False,  True]])
    """

    def __init__(self, estimator: Any, *, coverage: float = 0.9, per_class: bool = False) -> None:
        self.estimator = estimator
        self.coverage = coverage
        self.per_class = per_class

    @all_or_nothing
    def fit(self, X: Any, y: ArrayLike) -> Self:
        """Find the thresholds. A class with too few rows gets a warning, and is in every set.

        Parameters
        ----------
        X : array-like
            Inputs that neither the estimator nor its network was fitted on, as in
            :meth:`Abstainer.fit`.
        y : array-like of shape (n_samples,)
            Their labels.

        Returns
        -------
        self
            The fitted rule.
        """
        check_fraction("coverage", self.coverage)
        check_flag("per_class", self.per_class)
        proba = self._start_fit(X)
        n_rows, n_classes = proba.shape
        columns = find_columns(as_labels(y, n_rows), self.classes_)
        at_label = proba[np.arange(n_rows), columns]
        samples = (
            [at_label[columns == k] for k in range(n_classes)] if self.per_class else [at_label]
        )
        thresholds = [_conformal_threshold(each, self.coverage) for each in samples]
        self.thresholds_ = np.full(n_classes, thresholds)
        self._promise = {
            "kind": "coverage",
            "bound": float(self.coverage),
            "per_class": bool(self.per_class),
        }
        self._warn_of_few_rows(np.array([len(each) for each in samples]))
        return self

    def predict_set(self, X: Any) -> Array:
        """Say which classes are in each row's set.

        Parameters
        ----------
        X : array-like
            The estimator's input.

        Returns
        -------
        ndarray of bool of shape (n_samples, n_classes)
            Columns in the order of `classes_`. No row is empty.
        """
        return self._from_proba(X, lambda proba: _include(self._rule().state, proba))

    def _rule(self) -> Rule:
        return Rule("set", _include, {"thresholds": self.thresholds_}, Promise(**self._promise))

    def _warn_of_few_rows(self, counts: Array) -> None:
        n_needed = math.ceil(1 / _miscoverage(self.coverage)) - 1
        if counts.min() >= n_needed:
            return
        need = f"A coverage of {self.coverage:g} takes at least {n_needed:,} rows"
        if self.per_class:
            few = preview(self.classes_[counts < n_needed])
            warn_caller(f"{need} of each class. These have fewer, and so are in every set: {few}.")
        else:
            warn_caller(f"{need}, but there are {counts[0]:,}. So every set has every class.")


def _conformal_threshold(at_label: Array, coverage: float) -> float:
    """What a new row's probability of its label reaches with a chance of `coverage`.

    This is split conformal prediction. The threshold is 0 if the rows are too few.
    """
    rank = math.floor(_miscoverage(coverage) * (len(at_label) + 1))
    return order_statistic_threshold(at_label, rank)


def _miscoverage(coverage: float) -> Fraction:
    """1 − `coverage`, exactly as it was typed. In floats, 1 − 0.9 is under a tenth."""
    return 1 - Fraction(str(coverage))


def _include(state: dict[str, Batch], proba: Batch) -> Batch:
    is_reached = proba >= state["thresholds"]
    is_empty = ~namespace(proba).any(is_reached, axis=1, keepdims=True)
    return is_reached | (is_empty & (proba == row_max(proba)))

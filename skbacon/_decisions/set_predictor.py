"""Give each row a set of classes that holds the true one."""

import math
from fractions import Fraction
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from skbacon._core.arrays import Array, Batch, namespace, row_max
from skbacon._core.description import Promise, Rule
from skbacon._core.estimator import all_or_nothing
from skbacon._core.labels import find_columns, preview
from skbacon._core.naming import public
from skbacon._core.validation import check_flag, check_fraction
from skbacon._core.warnings import warn_caller
from skbacon._decisions.base import GuaranteedRule
from skbacon._decisions.bounds import largest_group
from skbacon._decisions.thresholds import order_statistic_threshold


@public
class SetPredictor(GuaranteedRule):
    """Predict small sets of classes that hold the true one with a chosen probability.

    A set has each class whose probability reaches its threshold, or else the most probable one.
    The chance that a new row's set holds its label is at least `coverage`, over that row and
    those of `fit`. That is so for any number of rows, with ties, and for any classifier, if the
    rows or their groups are independent draws from one population, and the classifier was not
    fitted on them. Better probabilities give smaller sets.

    Parameters
    ----------
    estimator : estimator
        A fitted classifier with ``predict_proba``, or an unfitted calibrator. Then the rows are
        split, by group, and a clone is fitted on one part. A trained model is never refitted.
    coverage : float, default=0.9
        The least probability that a set holds the true class.
    per_class : bool, default=False
        Keep the coverage among the rows of each class, whatever their shares become. Otherwise it
        holds over all rows together, and a rare class may be missed most of the time.
    calibration_size : float, default=0.5
        The share of the rows, or of the groups, on which an unfitted calibrator is fitted.
    random_state : int or RandomState, default=0
        Seeds that split.

    Attributes
    ----------
    thresholds_ : ndarray of shape (n_classes,)
        The least probability at which each class joins a set. It is 0 with too few rows.
    estimator_ : estimator
        The fitted clone, if `estimator` was unfitted.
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

    def __init__(
        self,
        estimator: Any,
        *,
        coverage: float = 0.9,
        per_class: bool = False,
        calibration_size: float = 0.5,
        random_state: int | np.random.RandomState | None = 0,
    ) -> None:
        self.estimator = estimator
        self.coverage = coverage
        self.per_class = per_class
        self.calibration_size = calibration_size
        self.random_state = random_state

    @all_or_nothing
    def fit(self, X: Any, y: ArrayLike, groups: ArrayLike | None = None) -> Self:
        """Find the thresholds. A class with too few rows gets a warning, and is in every set.

        Parameters
        ----------
        X : array-like
            Inputs that neither the estimator nor its network was fitted on, as in
            :meth:`Abstainer.fit`.
        y : array-like of shape (n_samples,)
            Their labels.
        groups : array-like of shape (n_samples,), default=None
            Related rows, such as a patient's visits, share a group. Then only the groups need be
            independent. The guarantee is still about rows, in groups no larger than these.

        Returns
        -------
        self
            The fitted rule.
        """
        check_fraction("coverage", self.coverage)
        check_flag("per_class", self.per_class)
        rows = self._start_fit(X, y, groups)
        n_rows, n_classes = rows.proba.shape
        columns = find_columns(rows.y, self.classes_)
        at_label = rows.proba[np.arange(n_rows), columns]
        strata = columns if self.per_class else np.zeros(n_rows, int)
        counts = np.bincount(strata, minlength=n_classes if self.per_class else 1)
        thresholds = np.zeros(len(counts))
        largest = np.ones(len(counts), int)
        for stratum in np.flatnonzero(counts):
            is_in = strata == stratum
            largest[stratum] = largest_group(None if rows.groups is None else rows.groups[is_in])
            thresholds[stratum] = _conformal_threshold(
                at_label[is_in], self.coverage, int(largest[stratum])
            )
        self.thresholds_ = np.full(n_classes, thresholds)
        self._promise: dict[str, Any] = {
            "kind": "coverage",
            "bound": float(self.coverage),
            "per_class": bool(self.per_class),
        }
        self._warn_of_few_rows(counts, largest)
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

    def _warn_of_few_rows(self, counts: Array, largest: Array) -> None:
        rows_per_miss = 1 / _miscoverage(self.coverage)
        n_needed = np.array([math.ceil(size * (rows_per_miss - 1)) for size in largest.tolist()])
        are_few = counts < n_needed
        if not are_few.any():
            return
        need = f"A coverage of {self.coverage:g} takes at least {n_needed[are_few].max():,} rows"
        if largest[are_few].max() > 1:
            need = f"In groups of up to {largest[are_few].max():,} rows, a{need[1:]}"
        if self.per_class:
            few = preview(self.classes_[are_few])
            warn_caller(f"{need} of each class. These have fewer, and so are in every set: {few}.")
        else:
            warn_caller(f"{need}, but there are {counts[0]:,}. So every set has every class.")


def _conformal_threshold(at_label: Array, coverage: float, largest: int) -> float:
    """What a new row's probability of its label reaches with a chance of `coverage`.

    This is split conformal prediction: the misses must stay within their share even with one more
    group of the `largest` size, all of it missed. The threshold is 0 if the rows are too few.
    """
    n_missed = math.floor(_miscoverage(coverage) * (len(at_label) + largest)) - largest
    return order_statistic_threshold(at_label, n_missed + 1)


def _miscoverage(coverage: float) -> Fraction:
    """1 − `coverage`, exactly as it was typed. In floats, 1 − 0.9 is under a tenth."""
    return 1 - Fraction(str(coverage))


def _include(state: dict[str, Batch], proba: Batch) -> Batch:
    is_reached = proba >= state["thresholds"]
    is_empty = ~namespace(proba).any(is_reached, axis=1, keepdims=True)
    return is_reached | (is_empty & (proba == row_max(proba)))

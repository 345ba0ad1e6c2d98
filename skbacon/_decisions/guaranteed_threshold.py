"""Flag one class at a threshold that keeps a recall or a precision."""

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import bdtr
from sklearn.utils import check_random_state

from skbacon._core.arrays import Array, Batch
from skbacon._core.description import Promise, Rule
from skbacon._core.estimator import all_or_nothing
from skbacon._core.labels import as_labels, find_columns
from skbacon._core.naming import public
from skbacon._core.validation import check_fraction
from skbacon._core.warnings import warn_caller
from skbacon._decisions.base import GuaranteedRule
from skbacon._decisions.thresholds import (
    describe_rows_needed,
    guaranteed_threshold,
    order_statistic_threshold,
    rows_needed_without_errors,
)
from skbacon._metrics.events import check_default_event, positive_column


@public
class GuaranteedThreshold(GuaranteedRule):
    """Predict a class from the threshold up that keeps its recall, or its precision.

    With probability `confidence` over the rows that it is fitted on, the bound holds among all
    the rows that it will ever see. That is so for any number of rows, with ties, and for any
    classifier, calibrated or not, if the rows are independent draws from the population that it
    will serve, and the classifier was not fitted on them. For a recall, only the rows of
    `pos_label` matter, so the others may be a sample of any size.

    Parameters
    ----------
    estimator : estimator
        A fitted classifier with ``predict_proba``. It is never refitted, and clones share it.
    min_recall : float, default=None
        The least share of the rows of `pos_label` to flag. It flags as few rows as it can.
    min_precision : float, default=None
        The least share of the flagged rows to be of `pos_label`. It flags as many as it can.
        Pass this or `min_recall`.
    pos_label : label, default=None
        The class to flag, which is set against all others. By default the second of two.
    confidence : float, default=0.95
        The probability that the bound holds.
    random_state : int or RandomState, default=0
        For a precision, picks the tenth of the rows that plan the tests.

    Attributes
    ----------
    threshold_ : float
        The least probability of `pos_label` that is flagged. With too few rows it is 0 for a
        recall, and infinite for a precision.
    classes_ : ndarray of shape (n_classes,)
        The estimator's labels.

    Notes
    -----
    An exported model's second output is ``flagged``: whether `predict` gives `pos_label`.

    References
    ----------
    Wilks, "Determination of Sample Sizes for Setting Tolerance Limits", Annals of Mathematical
    Statistics, 1941. Angelopoulos et al., "Learn then Test: Calibrating Predictive Algorithms to
    Achieve Risk Control", 2021.

    Examples
    --------
    >>> from sklearn.datasets import make_classification
    >>> from sklearn.linear_model import LogisticRegression
    >>> from sklearn.metrics import recall_score
    >>> from skbacon import GuaranteedThreshold
    >>> X, y = make_classification(9000, weights=[0.9], random_state=0)
    >>> model = LogisticRegression().fit(X[::3], y[::3])
    >>> rule = GuaranteedThreshold(model, min_recall=0.9).fit(X[1::3], y[1::3])
    >>> [recall_score(y[2::3], each.predict(X[2::3])) > 0.9 for each in (model, rule)]
    [False, True]
    """

    def __init__(
        self,
        estimator: Any,
        *,
        min_recall: float | None = None,
        min_precision: float | None = None,
        pos_label: Any = None,
        confidence: float = 0.95,
        random_state: int | np.random.RandomState | None = 0,
    ) -> None:
        self.estimator = estimator
        self.min_recall = min_recall
        self.min_precision = min_precision
        self.pos_label = pos_label
        self.confidence = confidence
        self.random_state = random_state

    @all_or_nothing
    def fit(self, X: Any, y: ArrayLike) -> Self:
        """Find the threshold. With too few rows it warns, and flags every row or none.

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
        if (self.min_recall is None) == (self.min_precision is None):
            raise ValueError(
                "Pass one of min_recall and min_precision. One threshold cannot promise both."
            )
        bound = "min_precision" if self.min_recall is None else "min_recall"
        check_fraction(bound, getattr(self, bound))
        check_fraction("confidence", self.confidence)
        proba = self._start_fit(X)
        self._column = positive_column(self.classes_, self.pos_label)
        risk = proba[:, self._column]
        is_positive = find_columns(as_labels(y, len(proba)), self.classes_) == self._column
        if self.pos_label is None:
            check_default_event(self.classes_, is_positive)
        self._promise = {
            "kind": bound.removeprefix("min_"),
            "bound": float(getattr(self, bound)),
            "label": self.classes_.tolist()[self._column],
        }
        if self.min_recall is not None:
            self.threshold_ = self._fit_recall(risk[is_positive], self.min_recall)
        elif self.min_precision is not None:
            self.threshold_ = self._fit_precision(risk, ~is_positive, self.min_precision)
        return self

    def predict(self, X: Any) -> Array:
        """Return `pos_label` from the threshold up, and else the likeliest other class.

        Parameters
        ----------
        X : array-like
            The estimator's input.

        Returns
        -------
        ndarray of shape (n_samples,)
            Labels from `classes_`.
        """
        columns = self._from_proba(X, self._choose_columns)
        return np.asarray(self.classes_[columns])

    def _rule(self) -> Rule:
        state = {"column": self._column, "threshold": self.threshold_}
        return Rule("flagged", _flag, state, Promise(**self._promise))

    def _choose_columns(self, proba: Array) -> Array:
        others = np.where(np.arange(proba.shape[1]) == self._column, -1, proba)
        return np.where(_flag(self._rule().state, proba), self._column, others.argmax(1))

    def _fit_recall(self, risk: Array, recall: float) -> float:
        alpha = 1 - self.confidence
        n_needed = rows_needed_without_errors(1 - recall, alpha)
        if len(risk) < n_needed:
            warn_caller(
                f"A recall of {recall:g} with confidence {self.confidence:g} takes at least "
                f"{n_needed:,} rows of {self.classes_.tolist()[self._column]!r}, but there are "
                f"{len(risk):,}. So every row is flagged."
            )
        return recall_threshold(risk, recall, alpha)

    def _fit_precision(self, risk: Array, is_other: Array, precision: float) -> float:
        max_error = 1 - precision
        alpha = 1 - self.confidence
        random = check_random_state(self.random_state)
        threshold = guaranteed_threshold(
            risk, is_other, max_error, alpha, random, of_one_class=True
        )
        if threshold == np.inf:
            advice = describe_rows_needed(
                risk, is_other, max_error, alpha, "flagged", "lower min_precision"
            )
            warn_caller(
                f"On {len(risk):,} rows, no threshold keeps a precision of {precision:g} with "
                f"confidence {self.confidence:g}, so nothing is flagged. {advice}"
            )
        return threshold


def recall_threshold(proba: Array, recall: float, alpha: float) -> float:
    """Wilks's tolerance limit, from the probabilities that some rows of a class gave that class.

    With probability 1 − `alpha`, a share `recall` of the class reaches it. It is 0 if the rows
    are too few.
    """
    chances = bdtr(np.arange(len(proba)), len(proba), 1 - recall)
    return order_statistic_threshold(proba, int(np.sum(chances <= alpha)))


def _flag(state: dict[str, Any], proba: Batch) -> Batch:
    return proba[:, state["column"]] >= state["threshold"]

"""Accept only the rows that a classifier is sure enough of."""

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted

from skbacon._arrays.operations import Array, Batch, row_max
from skbacon._base.description import (
    Rule,
    proba_batches,
)
from skbacon._base.estimator import all_or_nothing
from skbacon._base.own_rows import counting_own_rows
from skbacon._base.wrapper import DecisionRule
from skbacon._inputs.labels import as_labels, find_columns, preview
from skbacon._inputs.validation import check_fraction
from skbacon._inputs.warnings import warn_caller
from skbacon._metrics.guarantee import guaranteed_threshold, rows_needed, rows_needed_without_errors

# Up to this share of the rows may equal calibration rows, as the duplicates of real data do.
_MAX_OWN_SHARE = 0.02


class Abstainer(DecisionRule):
    """Accept as many rows as possible while the error among them stays under a bound.

    A row is accepted if the probability of its predicted class is at least `threshold_`. With
    probability `confidence` over the rows that it is fitted on, the error among all the rows that
    it will ever accept is at most `max_error`. That holds for any number of rows and any
    classifier, calibrated or not, if the rows are independent draws from the population that it
    will serve, and the classifier was not fitted on them.

    Parameters
    ----------
    estimator : estimator
        A fitted classifier with ``predict_proba``. It is never refitted, and clones share it.
    max_error : float, default=0.05
        The most that the error among accepted rows may be.
    confidence : float, default=0.95
        The probability that the bound holds.
    random_state : int or RandomState, default=0
        Picks the tenth of the rows that plan the tests.

    Attributes
    ----------
    threshold_ : float
        The least probability that is accepted. It is infinite if no threshold keeps the bound.
    coverage_ : float
        The share of the rows of `fit` that are accepted.
    classes_ : ndarray of shape (n_classes,)
        The estimator's labels.

    References
    ----------
    Angelopoulos et al., "Learn then Test: Calibrating Predictive Algorithms to Achieve Risk
    Control", 2021.

    Examples
    --------
    >>> from sklearn.datasets import make_classification
    >>> from sklearn.linear_model import LogisticRegression
    >>> from skbacon import Abstainer
    >>> X, y = make_classification(9000, random_state=0)
    >>> model = LogisticRegression().fit(X[::3], y[::3])
    >>> rule = Abstainer(model, max_error=0.05).fit(X[1::3], y[1::3])
    >>> accepted = rule.accept(X[2::3])
    >>> errors = rule.predict(X[2::3]) != y[2::3]
    >>> bool(errors[accepted].mean() < 0.05 < errors.mean())
    True
    """

    def __init__(
        self,
        estimator: Any,
        *,
        max_error: float = 0.05,
        confidence: float = 0.95,
        random_state: int | np.random.RandomState | None = 0,
    ) -> None:
        self.estimator = estimator
        self.max_error = max_error
        self.confidence = confidence
        self.random_state = random_state

    @all_or_nothing
    def fit(self, X: Any, y: ArrayLike) -> Self:
        """Find the threshold. If none keeps the bound, it warns and accepts nothing.

        Parameters
        ----------
        X : array-like
            Inputs that neither the estimator nor its network was fitted on. The rows of a
            calibrator that stores rows are recognised and refused. Those of a
            :class:`TemperatureScaler` cannot be, nor those of a network that rounds otherwise from
            run to run, as in TF32 or half precision.
        y : array-like of shape (n_samples,)
            Their labels.

        Returns
        -------
        self
            The fitted rule.
        """
        check_fraction("max_error", self.max_error)
        check_fraction("confidence", self.confidence)
        self._wrap()
        self.classes_, y = np.asarray(self.estimator.classes_), as_labels(y)
        # A label that the estimator lacks is an error like any other, unless all are such.
        if not set(np.unique(y).tolist()) & set(self.classes_.tolist()):
            raise ValueError(
                f"y has none of the estimator's classes ({preview(self.classes_)}), but "
                f"{preview(np.unique(y))}."
            )
        with counting_own_rows() as counts:
            predicted, confidence = self._predict_with_confidence(X)
        if sum(counts) > _MAX_OWN_SHARE * len(y):
            raise ValueError(
                "X has rows that the calibrator was fitted on. It has seen their labels, so the "
                "bound would not hold. Split the held-out rows: fit the calibrator on one part, "
                "and the Abstainer on the other."
            )
        is_wrong, risk = predicted != as_labels(y, len(predicted)), 1 - self.confidence
        random = check_random_state(self.random_state)
        self.threshold_ = guaranteed_threshold(confidence, is_wrong, self.max_error, risk, random)
        self.coverage_ = float(np.mean(confidence >= self.threshold_))
        if self.threshold_ == np.inf:
            self._warn_of_no_threshold(
                rows_needed(confidence, is_wrong, self.max_error, risk), len(y)
            )
        return self

    def accept(self, X: Any) -> Array:
        """Say which rows' predictions can be acted on.

        Parameters
        ----------
        X : array-like
            The estimator's input.

        Returns
        -------
        ndarray of bool of shape (n_samples,)
            True where the prediction is sure enough.
        """
        return np.asarray(self._predict_with_confidence(X)[1] >= self.threshold_)

    def predict(self, X: Any) -> Array:
        """Return the estimator's prediction for every row, accepted or not.

        Parameters
        ----------
        X : array-like
            The estimator's input.

        Returns
        -------
        ndarray of shape (n_samples,)
            Labels from `classes_`.
        """
        check_is_fitted(self, "threshold_")
        return np.asarray(self.estimator.predict(X))

    def _rule(self) -> Rule:
        return Rule("accepted", _accept, {"threshold": self.threshold_})

    def _predict_with_confidence(self, X: Any) -> tuple[Array, Array]:
        predicts_most_probable = self._wrapped().predicts_most_probable
        proba = np.concatenate(list(proba_batches(self.estimator, X)))
        columns = proba.argmax(1)
        if not predicts_most_probable and hasattr(self.estimator, "predict"):
            columns = find_columns(
                np.asarray(self.estimator.predict(X)), self.classes_, "The prediction"
            )
        return self.classes_[columns], proba[np.arange(len(proba)), columns].astype(np.float64)

    def _warn_of_no_threshold(self, n_needed: float, n_rows: int) -> None:
        fewest = rows_needed_without_errors(self.max_error, 1 - self.confidence)
        advice = "Even the surest of these rows err more often than that, so raise max_error."
        if n_needed < np.inf:
            advice = f"About {max(n_needed, n_rows + 1):,.0f} rows or more like these are needed."
        warn_caller(
            f"On {n_rows:,} rows, no threshold keeps the error under {self.max_error:g} with "
            f"confidence {self.confidence:g}, so nothing is accepted. It takes at least "
            f"{fewest:,} accepted rows, even with no error. {advice}"
        )


def _accept(state: dict[str, float], proba: Batch) -> Batch:
    return row_max(proba)[:, 0] >= state["threshold"]

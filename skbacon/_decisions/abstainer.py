"""Accept only the rows that a classifier is sure enough of."""

from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted

from skbacon._core.arrays import Array, Batch, row_max
from skbacon._core.description import Promise, Rule
from skbacon._core.estimator import all_or_nothing
from skbacon._core.labels import find_columns, preview
from skbacon._core.naming import public
from skbacon._core.validation import check_fraction
from skbacon._core.warnings import warn_caller
from skbacon._decisions.base import GuaranteedRule
from skbacon._decisions.thresholds import ERROR_BOUNDS, ThresholdSearch


@public
class Abstainer(GuaranteedRule):
    """Accept as many rows as possible while the error among them stays under a bound.

    A row is accepted if the probability of its predicted class is at least `threshold_`. With
    probability `confidence` over the rows that it is fitted on, the error among all the rows that
    it will ever accept is at most `max_error`. That holds for any number of rows and any
    classifier, calibrated or not, if the rows or their groups are independent draws from the
    population that it will serve, and the classifier was not fitted on them.

    Parameters
    ----------
    estimator : estimator
        A fitted classifier with ``predict_proba``, or an unfitted calibrator. Then the rows are
        split, by group, and a clone is fitted on one part. A trained model is never refitted.
    max_error : float, default=0.05
        The most that the error among accepted rows may be.
    confidence : float, default=0.95
        The probability that the bound holds.
    calibration_size : float, default=0.5
        The share of the rows, or of the groups, on which an unfitted calibrator is fitted.
    random_state : int or RandomState, default=0
        Seeds that split, and picks the tenth of the rows that plan the tests.

    Attributes
    ----------
    threshold_ : float
        The least probability that is accepted. It is infinite if no threshold keeps the bound.
    coverage_ : float
        The share that is accepted, of the rows that set the threshold.
    frontier_ : DataFrame
        What other bounds would give: the ``coverage`` at each ``max_error``.
    estimator_ : estimator
        The fitted clone, if `estimator` was unfitted.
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
        calibration_size: float = 0.5,
        random_state: int | np.random.RandomState | None = 0,
    ) -> None:
        self.estimator = estimator
        self.max_error = max_error
        self.confidence = confidence
        self.calibration_size = calibration_size
        self.random_state = random_state

    @all_or_nothing
    def fit(self, X: Any, y: ArrayLike, groups: ArrayLike | None = None) -> Self:
        """Find the threshold. If none keeps the bound, it warns and accepts nothing.

        Parameters
        ----------
        X : array-like
            Inputs that neither the estimator nor its network was fitted on. Rows that are
            recognised as such are refused.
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
        check_fraction("max_error", self.max_error)
        check_fraction("confidence", self.confidence)
        rows = self._start_fit(X, y, groups)
        predicted, confidence = self._predict_with_confidence(rows.X, rows.proba)
        y = rows.y
        # A label that the estimator lacks is an error like any other, unless all are such.
        if not set(np.unique(y).tolist()) & set(self.classes_.tolist()):
            raise ValueError(
                f"y has none of the estimator's classes ({preview(self.classes_)}), but "
                f"{preview(np.unique(y))}."
            )
        random = check_random_state(self.random_state)
        search = ThresholdSearch(
            confidence, predicted != y, rows.groups, 1 - self.confidence, random
        )
        max_error = float(self.max_error)
        thresholds = {each: search.threshold(each) for each in sorted({*ERROR_BOUNDS, max_error})}
        self.threshold_ = thresholds[max_error]
        self.coverage_ = search.coverage(self.threshold_)
        # The other thresholds are not kept, since each lies at some row's probability.
        self._frontier = {
            "max_error": np.array(list(thresholds)),
            "coverage": np.array([search.coverage(each) for each in thresholds.values()]),
        }
        self._promise: dict[str, Any] = {"kind": "error", "bound": max_error}
        if self.threshold_ == np.inf:
            warn_caller(
                f"On {len(y):,} rows, no threshold keeps the error under {max_error:g} with "
                f"confidence {self.confidence:g}, so nothing is accepted. "
                f"{search.explain_failure(max_error)}"
            )
        return self

    @property
    def frontier_(self) -> pd.DataFrame:
        check_is_fitted(self, "classes_")
        return pd.DataFrame(self._frontier)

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
        _, confidence = self._predict_with_confidence(X, self._from_proba(X, np.asarray))
        return np.asarray(confidence >= self.threshold_)

    def _rule(self) -> Rule:
        return Rule("accepted", _accept, {"threshold": self.threshold_}, Promise(**self._promise))

    def _predict_with_confidence(self, X: Any, proba: Array) -> tuple[Array, Array]:
        columns = proba.argmax(1)
        if not self._wrapped().predicts_most_probable and hasattr(self._model, "predict"):
            columns = find_columns(self.predict(X), self.classes_, "The prediction")
        return self.classes_[columns], proba[np.arange(len(proba)), columns]


def _accept(state: dict[str, float], proba: Batch) -> Batch:
    return row_max(proba)[:, 0] >= state["threshold"]

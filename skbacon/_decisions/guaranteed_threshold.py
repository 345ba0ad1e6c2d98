"""Flag one class at a threshold that keeps a recall or a precision."""

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted

from skbacon._core.arrays import Array, Batch
from skbacon._core.description import Promise, Rule, to_proba
from skbacon._core.estimator import all_or_nothing
from skbacon._core.labels import find_columns
from skbacon._core.naming import public
from skbacon._core.rows import Rows
from skbacon._core.validation import check_fraction
from skbacon._core.warnings import warn_caller
from skbacon._decisions.base import GuaranteedRule, RuleRows
from skbacon._decisions.bounds import largest_group, rows_needed_without_errors
from skbacon._decisions.thresholds import ThresholdSearch, recall_threshold
from skbacon._metrics.events import check_default_event, positive_column

# The cut on a score is narrowed down this many times, each on a grid of this many points.
_N_REFINEMENTS = 3
_GRID_SIZE = 1000


@public
class GuaranteedThreshold(GuaranteedRule):
    """Predict a class from the threshold up that keeps its recall, or its precision.

    With probability `confidence` over the rows that it is fitted on, the bound holds among all
    the rows that it will ever see. That is so for any number of rows, with ties, and for any
    classifier, calibrated or not, if the rows or their groups are independent draws from the
    population that it will serve, and the classifier was not fitted on them. For a recall, only
    the rows of `pos_label` matter, so the others may be a sample of any size.

    Parameters
    ----------
    estimator : estimator
        A fitted classifier with ``predict_proba``, or an unfitted calibrator. Then the rows are
        split, by group, and a clone is fitted on one part. A trained model is never refitted.
    min_recall : float, default=None
        The least share of the rows of `pos_label` to flag. It flags as few rows as it can.
    min_precision : float, default=None
        The least share of the flagged rows to be of `pos_label`. It flags as many as it can.
        Pass this or `min_recall`.
    pos_label : label, default=None
        The class to flag, which is set against all others. By default the second of two.
    confidence : float, default=0.95
        The probability that the bound holds.
    calibration_size : float, default=0.5
        The share of the rows, or of the groups, on which an unfitted calibrator is fitted.
    random_state : int or RandomState, default=0
        Seeds that split, and for a precision, picks the tenth of the rows that plan the tests.

    Attributes
    ----------
    threshold_ : float
        The least probability of `pos_label` that is flagged. With too few rows it is 0 for a
        recall, and infinite for a precision.
    score_threshold_ : float
        For a calibrator of one score, the same cut on that score. Scores from it up are flagged,
        or from it down if `pos_label` is the first class.
    estimator_ : estimator
        The fitted clone, if `estimator` was unfitted.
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
        calibration_size: float = 0.5,
        random_state: int | np.random.RandomState | None = 0,
    ) -> None:
        self.estimator = estimator
        self.min_recall = min_recall
        self.min_precision = min_precision
        self.pos_label = pos_label
        self.confidence = confidence
        self.calibration_size = calibration_size
        self.random_state = random_state

    @all_or_nothing
    def fit(self, X: Any, y: ArrayLike, groups: ArrayLike | None = None) -> Self:
        """Find the threshold. With too few rows it warns, and flags every row or none.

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
        if (self.min_recall is None) == (self.min_precision is None):
            raise ValueError(
                "Pass one of min_recall and min_precision. One threshold cannot promise both."
            )
        bound = "min_precision" if self.min_recall is None else "min_recall"
        check_fraction(bound, getattr(self, bound))
        check_fraction("confidence", self.confidence)
        rows = self._start_fit(X, y, groups)
        self._column = positive_column(self.classes_, self.pos_label)
        risk = rows.proba[:, self._column]
        is_positive = find_columns(rows.y, self.classes_) == self._column
        if self.pos_label is None:
            check_default_event(self.classes_, is_positive)
        self._promise: dict[str, Any] = {
            "kind": bound.removeprefix("min_"),
            "bound": float(getattr(self, bound)),
            "label": self.classes_.tolist()[self._column],
        }
        if self.min_recall is not None:
            of_events = None if rows.groups is None else rows.groups[is_positive]
            self.threshold_ = self._fit_recall(risk[is_positive], of_events, self.min_recall)
        elif self.min_precision is not None:
            self.threshold_ = self._fit_precision(
                risk, ~is_positive, rows.groups, self.min_precision
            )
        self._score_threshold = self._find_cut(rows)
        return self

    @property
    def score_threshold_(self) -> float:
        check_is_fitted(self, "classes_")
        if self._score_threshold is None:
            raise AttributeError(
                "score_threshold_ needs a calibrator of one score, whose flagged rows all lie on "
                'one side of a cut. A mark for "no score" may not. Use threshold_ on predict_proba.'
            )
        return self._score_threshold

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

    def _fit_recall(self, risk: Array, groups: Array | None, recall: float) -> float:
        alpha = 1 - self.confidence
        threshold = recall_threshold(risk, groups, recall, alpha)
        # Enough rows give 0 too, if their lowest probabilities are 0.
        if not threshold and not recall_threshold(np.ones(len(risk)), groups, recall, alpha):
            largest = largest_group(groups)
            n_needed = max(rows_needed_without_errors(1 - recall, alpha) * largest, len(risk) + 1)
            grouped = f" in groups of up to {largest:,}" if largest > 1 else ""
            warn_caller(
                f"A recall of {recall:g} with confidence {self.confidence:g} takes at least "
                f"{n_needed:,} rows of {self._promise['label']!r}{grouped}, but there are "
                f"{len(risk):,}. So every row is flagged."
            )
        return threshold

    def _fit_precision(
        self, risk: Array, is_other: Array, groups: Array | None, precision: float
    ) -> float:
        random = check_random_state(self.random_state)
        alpha = 1 - self.confidence
        search = ThresholdSearch(risk, is_other, groups, alpha, random, of_one_class=True)
        threshold = search.threshold(1 - precision)
        if threshold == np.inf:
            warn_caller(
                f"On {len(risk):,} rows, no threshold keeps a precision of {precision:g} with "
                f"confidence {self.confidence:g}, so nothing is flagged. "
                f"{search.explain_failure(1 - precision)}"
            )
        return threshold

    def _find_cut(self, rows: RuleRows) -> float | None:
        """The raw score at which the threshold is reached, if there is one such score."""
        inner = self._wrapped()
        source = inner.source
        labels = source.column_labels
        if source.input is None or source.refusal or labels is None or len(labels) != 1:
            return None
        # Times this sign, the flagged scores are the high ones.
        sign = 1 if self._promise["label"] == labels[0] else -1
        if self.threshold_ in (0, np.inf):
            return sign * (np.inf if self.threshold_ else -np.inf)
        stream = inner.read(rows.X)
        scores = sign * stream.collect().scores[:, 0].astype(np.float64)
        is_flagged = _flag(self._rule().state, rows.proba)
        low = scores.max(where=~is_flagged, initial=-np.inf)
        high = scores.min(where=is_flagged, initial=np.inf)
        if low >= high:
            return None
        for _ in range(_N_REFINEMENTS if np.isfinite([low, high]).all() else 0):
            grid = np.linspace(low, high, _GRID_SIZE)
            proba = stream.replay(Rows(sign * grid[:, None])).scores(inner.steps, to_proba)
            # The ends stay on their sides, even if float32 had rounded them otherwise.
            first = 1 + np.argmax(np.r_[_flag(self._rule().state, proba[1:-1]), True])
            low = grid[first - 1]
            high = grid[first]
        return float(sign * high)


def _flag(state: dict[str, Any], proba: Batch) -> Batch:
    return proba[:, state["column"]] >= state["threshold"]

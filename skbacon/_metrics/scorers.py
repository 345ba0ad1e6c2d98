"""Score a fitted model, as GridSearchCV does, by its probabilities or the paper's confidences."""

from collections.abc import Callable
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils.metadata_routing import MetadataRequest
from sklearn.utils.validation import check_is_fitted

from skbacon._core.arrays import Array, to_numpy
from skbacon._core.labels import IGNORED_BY_CONVENTION, preview, read_dense_labels
from skbacon._core.naming import public
from skbacon._core.pairing import check_same_rows
from skbacon._core.validation import check_option
from skbacon._core.warnings import warn_caller
from skbacon._core.wrappers import innermost
from skbacon._metrics.errors import (
    adaptive_calibration_error,
    expected_calibration_error,
    maximum_calibration_error,
)
from skbacon._metrics.risk import area_under_risk_coverage

_RESPONSE_METHODS = "predict_proba", "predict_confidence"


@public
class CalibrationScorer:
    """Turn a calibration error into a scorer, negated so that greater is better.

    Unlike one from ``make_scorer``, it tells the metric the estimator's ``classes_``. So
    it is right for binary and string labels, and for folds that lack a class.

    For weights under metadata routing, call its ``set_score_request(sample_weight=True)``. Without
    routing, ``GridSearchCV`` hands a scorer the weights from scikit-learn 1.7 on, and
    ``cross_val_score`` never does.

    Parameters
    ----------
    metric : callable
        Called as ``metric(y_true, y_proba, labels=..., sample_weight=..., **metric_options)``.
    response_method : {"predict_proba", "predict_confidence"}, default="predict_proba"
        What to score. The paper's confidences are scored with ``one_vs_rest=True``.
    **metric_options : dict
        Passed on to `metric`.

    Examples
    --------
    >>> from skbacon import CalibrationScorer, TemperatureScaler, maximum_calibration_error
    >>> model = TemperatureScaler().fit([[2, 0]] * 4, ["a", "a", "a", "b"])
    >>> scorer = CalibrationScorer(maximum_calibration_error, n_bins=9)
    >>> round(scorer(model, [[2, 0]], ["a"]), 4)
    -0.25
    """

    def __init__(
        self,
        metric: Callable[..., float],
        *,
        response_method: str = "predict_proba",
        **metric_options: Any,
    ) -> None:
        check_option("response_method", response_method, *_RESPONSE_METHODS)
        self.metric = metric
        self.response_method = response_method
        self.metric_options = metric_options
        self._weight_request: bool | str | None = None

    def __call__(
        self, estimator: Any, X: Any, y_true: ArrayLike, sample_weight: ArrayLike | None = None
    ) -> float:
        """Return the negated error of a fitted `estimator` on `X`."""
        proba, options = respond(estimator, X, y_true, self.response_method)
        if sample_weight is not None:
            options["sample_weight"] = sample_weight
        options |= self.metric_options
        if getattr(proba, "ndim", 0) == 2 and np.shape(to_numpy(y_true)) != proba.shape:
            unseen = _unseen_labels(y_true, options["labels"], options.get("ignore_index"))
            if len(unseen):
                warn_caller(
                    f"The estimator does not know the labels {preview(unseen)}, so they are "
                    "scored at probability 0."
                )
                options["labels"] = np.r_[options["labels"], unseen]
                proba = np.pad(proba, [(0, 0), (0, len(unseen))])
        return -float(self.metric(y_true, proba, **options))

    def set_score_request(self, *, sample_weight: bool | str | None) -> Self:
        """Say whether to be sent sample weights when metadata routing is enabled.

        Parameters
        ----------
        sample_weight : bool, str or None
            True to take them, False to ignore them, or the name that they are passed
            under. With None, the default, passing them is an error.

        Returns
        -------
        self
            This scorer, changed in place.
        """
        self._weight_request = sample_weight
        return self

    def get_metadata_routing(self) -> Any:
        """Tell scikit-learn which metadata to send.

        Returns
        -------
        MetadataRequest
            The request set by `set_score_request`.
        """
        request = MetadataRequest(owner=repr(self))
        request.score.add_request(param="sample_weight", alias=self._weight_request)
        return request

    def _accept_sample_weight(self) -> bool:
        # A search with weights and several scorers asks each scorer this.
        return True

    def __repr__(self) -> str:
        options = {"response_method": self.response_method, **self.metric_options}
        shown = "".join(f", {name}={value!r}" for name, value in options.items())
        return f"CalibrationScorer({getattr(self.metric, '__name__', self.metric)}{shown})"


neg_ece_scorer = CalibrationScorer(expected_calibration_error)
neg_ace_scorer = CalibrationScorer(adaptive_calibration_error)
neg_mce_scorer = CalibrationScorer(maximum_calibration_error)
neg_aurc_scorer = CalibrationScorer(area_under_risk_coverage)


@public
def predict_confidence(model: Any, X: Any) -> Array:
    """Call ``predict_confidence`` through Pipelines and searches, which lack it.

    Parameters
    ----------
    model : estimator
        A fitted :class:`BaconClassifier`, or a Pipeline, search, ``FrozenEstimator`` or
        :class:`HoldoutCalibrator` that ends in one.
    X : array-like
        The input of `model`.

    Returns
    -------
    ndarray of shape (n_samples, n_classes)
        The paper's one-vs-rest confidences, in the order of ``model.classes_``.

    Examples
    --------
    >>> from sklearn.pipeline import make_pipeline
    >>> from skbacon import AngleTransformer, BaconClassifier, OutputLayer
    >>> from skbacon import predict_confidence
    >>> X = [[9, 1], [5, 2], [4, 4], [1, 9], [2, 5], [3, 3]]
    >>> to_angles = AngleTransformer(OutputLayer([[1, 0], [0, 1]]))
    >>> model = make_pipeline(to_angles, BaconClassifier()).fit(X, [0, 0, 0, 1, 1, 1])
    >>> predict_confidence(model, [[7, 2]]).round(1)
    array([[1., 0.]])
    """
    check_is_fitted(model)
    bacon, X = innermost(model, X)
    if not hasattr(bacon, "predict_confidence"):
        raise TypeError(
            f"The model ends in a {type(bacon).__name__}, and only BaconClassifier has "
            "confidences. Use predict_proba."
        )
    confidence: Array = bacon.predict_confidence(X)
    return confidence


def respond(model: Any, X: Any, y: Any, response_method: str) -> tuple[Array, dict[str, Any]]:
    """A model's probabilities or confidences, and the options a metric needs for them."""
    check_option("response_method", response_method, *_RESPONSE_METHODS)
    check_same_rows(X, y)
    options = {"labels": model.classes_}
    if response_method == "predict_confidence":
        return predict_confidence(model, X), options | {"one_vs_rest": True}
    last = innermost(model)[0]
    if hasattr(last, "class_axis"):  # It calibrates tokens or pixels.
        options |= {"class_axis": last.class_axis, "ignore_index": last.ignore_index}
    return model.predict_proba(X), options


def _unseen_labels(y: ArrayLike, classes: Array, ignore_index: Any) -> Array:
    """The classes that the training fold lacked. The metric refuses other unknown labels."""
    present = np.unique(read_dense_labels(y, ignore_index)[0])
    unseen = present[~np.isin(present, classes)]
    has_padding = any(value in IGNORED_BY_CONVENTION for value in unseen.tolist())
    return unseen[:0] if has_padding or len(unseen) == len(present) else unseen

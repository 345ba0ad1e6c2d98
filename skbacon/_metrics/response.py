"""Ask a fitted model for its probabilities, or for the paper's confidences."""

from typing import Any

from sklearn.utils.validation import check_is_fitted

from skbacon._core.arrays import Array
from skbacon._core.naming import public
from skbacon._core.validation import check_option
from skbacon._core.wrappers import innermost

RESPONSE_METHODS = "predict_proba", "predict_confidence"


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


def respond(model: Any, X: Any, response_method: str) -> tuple[Array, dict[str, Any]]:
    """A model's probabilities or confidences, and the options a metric needs for them."""
    check_option("response_method", response_method, *RESPONSE_METHODS)
    options = {"labels": model.classes_}
    if response_method == "predict_confidence":
        return predict_confidence(model, X), options | {"one_vs_rest": True}
    last = innermost(model)[0]
    if hasattr(last, "class_axis"):  # It calibrates tokens or pixels.
        options |= {"class_axis": last.class_axis, "ignore_index": last.ignore_index}
    return model.predict_proba(X), options

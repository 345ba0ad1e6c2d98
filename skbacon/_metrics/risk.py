"""How the error among accepted rows grows as less sure ones are accepted too."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import digamma

from skbacon._core.arrays import Array
from skbacon._core.naming import public
from skbacon._core.ties import merge_ties
from skbacon._metrics.forecast import Forecast, read_forecast


@public
def area_under_risk_coverage(
    y_true: ArrayLike,
    y_proba: ArrayLike,
    *,
    labels: ArrayLike | None = None,
    sample_weight: ArrayLike | None = None,
    one_vs_rest: bool = False,
    ignore_index: Any = None,
    class_axis: int = -1,
) -> float:
    """The error among the surest rows, averaged over how many are accepted (AURC).

    It is low when the model is accurate and its confidence ranks its errors last. Tied rows
    count as if their order were random.

    Parameters
    ----------
    y_true : array-like
        The true label of each sample, token or pixel, or a multilabel matrix of 0 and 1.
    y_proba : array-like
        Probabilities, with an axis of classes. With the shape of `y_true`, each ``p`` means the
        two classes ``[1 - p, p]``.
    labels : array-like of shape (n_classes,), default=None
        The label of each column. By default the column names of a DataFrame, if they are
        labels, or else the sorted labels of `y_true`.
    sample_weight : array-like of shape (n_samples,), default=None
        How many times each row counts.
    one_vs_rest : bool, default=False
        Allow rows that do not sum to 1, such as BACON's confidences.
    ignore_index : label, default=None
        A label, such as -100, that marks rows to leave out.
    class_axis : int, default=-1
        For tokens or pixels, the axis of `y_proba` that has the classes.

    Returns
    -------
    float
        From 0, the best, to 1.

    References
    ----------
    Geifman, Uziel and El-Yaniv, "Bias-Reduced Uncertainty Estimation for Deep Neural
    Classifiers", ICLR 2019.

    Examples
    --------
    The errors are 0 of 1, 0 of 2, and 1 of 3:

    >>> from skbacon import area_under_risk_coverage
    >>> round(area_under_risk_coverage([1, 1, 0], [0.9, 0.8, 0.7]), 3)
    0.111
    """
    forecast = read_forecast(
        y_true, y_proba, labels, sample_weight, one_vs_rest, None, ignore_index, class_axis
    )
    return area_under(risk_curve_of(forecast))


class RiskCurve(NamedTuple):
    """For each distinct confidence in falling order, the rows that reach it."""

    thresholds: Array
    n_accepted: Array
    n_wrong: Array


def risk_curve(confidence: Array, is_wrong: Array, weights: Array) -> RiskCurve:
    """Count the accepted and the wrong rows at each threshold."""
    is_used = weights > 0
    negated, rank = np.unique(-confidence[is_used], return_inverse=True)
    n_accepted = np.bincount(rank, weights[is_used]).cumsum()
    n_wrong = np.bincount(rank, (weights * is_wrong)[is_used]).cumsum()
    return RiskCurve(-negated, n_accepted, n_wrong)


def risk_curve_of(forecast: Forecast) -> RiskCurve:
    """The curve of a forecast's top class."""
    is_wrong = forecast.predicted != forecast.truth
    return risk_curve(merge_ties(forecast.top), is_wrong, forecast.weights)


def area_under(curve: RiskCurve) -> float:
    """The mean error among the k surest rows over all k. Tied rows share their errors evenly."""
    n_before = np.r_[0, curve.n_accepted[:-1]]
    wrong_before = np.r_[0, curve.n_wrong[:-1]]
    sizes = curve.n_accepted - n_before
    rates = (curve.n_wrong - wrong_before) / sizes
    # The sum of 1 / k over each run of tied rows.
    harmonic = digamma(curve.n_accepted + 1) - digamma(n_before + 1)
    return float((rates * sizes + (wrong_before - rates * n_before) * harmonic).sum() / sizes.sum())

"""Calibration errors: how far confidence lies from accuracy."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import fft
from scipy.optimize import brentq

from skbacon._core.arrays import Array
from skbacon._core.naming import public
from skbacon._metrics.bins import Bins, Curve, equal_width_bins, make_bins, make_curves
from skbacon._metrics.forecast import read_forecast

# The paper's: without it, the many tiny probabilities would fill most of the bins.
ACE_THRESHOLD = 1e-3
# The smooth error gathers the residuals on a grid this fine. No kernel is narrower than two steps.
_N_STEPS = 2**12


@public
def expected_calibration_error(
    y_true: ArrayLike,
    y_proba: ArrayLike,
    *,
    labels: ArrayLike | None = None,
    n_bins: int = 15,
    sample_weight: ArrayLike | None = None,
    one_vs_rest: bool = False,
    strategy: str = "uniform",
    scope: str | None = None,
    pos_label: Any = None,
    y_pred: ArrayLike | None = None,
    per_class: bool = False,
    ignore_index: Any = None,
    class_axis: int = -1,
) -> Any:
    """The gap between confidence and accuracy, averaged over bins by their counts (ECE).

    This is Eq. 6 of the BACON paper, after Naeini et al., "Obtaining Well Calibrated
    Probabilities Using Bayesian Binning", AAAI 2015.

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
    n_bins : int, default=15
        The number of bins.
    sample_weight : array-like of shape (n_samples,), default=None
        How many times each row counts.
    one_vs_rest : bool, default=False
        Allow rows that do not sum to 1, such as BACON's confidences.
    strategy : {"uniform", "quantile"}, default="uniform"
        Bins of equal width, or of equal count with ties kept together.
    scope : {"top", "classwise"}, default=None
        Judge the predicted class's probability, or each class's in turn. By default, the positive
        class's where there is one and `y_pred` is not given, and else the predicted class's.
    pos_label : label, default=None
        The positive class, which is set against all others. By default the second of two. A
        single column is its probability, unless it is named after the other class.
    y_pred : array-like of shape (n_samples,), default=None
        The predicted labels, whose probabilities are then judged. The paper passes the
        network's own.
    per_class : bool, default=False
        Return each class's error. Where the predicted class is judged, that is over the rows
        predicted as it, and a class that is never predicted is left out.
    ignore_index : label, default=None
        A label, such as -100, that marks rows to leave out.
    class_axis : int, default=-1
        For tokens or pixels, the axis of `y_proba` that has the classes.

    Returns
    -------
    float or Series
        From 0, the best, to 1. With `per_class`, a Series indexed by label.

    Examples
    --------
    >>> from skbacon import expected_calibration_error
    >>> expected_calibration_error([1, 0], [0.75, 0.75])
    0.25

    A forecast of about 0.5, where 10% are positive. The predicted class's errors cancel:

    >>> y, p = [0] * 18 + [1] * 2, [0.49, 0.51] * 10
    >>> [round(expected_calibration_error(y, p, scope=s), 2) for s in (None, "top")]
    [0.4, 0.01]
    """
    forecast = read_forecast(
        y_true,
        y_proba,
        labels,
        sample_weight,
        one_vs_rest,
        y_pred,
        ignore_index,
        class_axis,
        pos_label,
    )
    curves = make_curves(forecast, strategy, scope, per_class=per_class)
    bins = make_bins(curves, forecast.weights, n_bins)
    return _summarise(weighted_gap, bins, forecast.labels, per_class)


@public
def maximum_calibration_error(
    y_true: ArrayLike,
    y_proba: ArrayLike,
    *,
    labels: ArrayLike | None = None,
    n_bins: int = 15,
    sample_weight: ArrayLike | None = None,
    one_vs_rest: bool = False,
    strategy: str = "uniform",
    scope: str | None = None,
    pos_label: Any = None,
    y_pred: ArrayLike | None = None,
    per_class: bool = False,
    ignore_index: Any = None,
    class_axis: int = -1,
) -> Any:
    """The largest gap between confidence and accuracy in any bin (MCE).

    This is Eq. 7 of the BACON paper. It often comes from a bin with few rows, and is then
    mostly noise: :func:`calibration_table` shows the counts.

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
    n_bins : int, default=15
        The number of bins.
    sample_weight : array-like of shape (n_samples,), default=None
        How many times each row counts.
    one_vs_rest : bool, default=False
        Allow rows that do not sum to 1, such as BACON's confidences.
    strategy : {"uniform", "quantile"}, default="uniform"
        Bins of equal width, or of equal count with ties kept together.
    scope : {"top", "classwise"}, default=None
        Judge the predicted class's probability, or each class's in turn. By default, the positive
        class's where there is one and `y_pred` is not given, and else the predicted class's.
    pos_label : label, default=None
        The positive class, which is set against all others. By default the second of two. A
        single column is its probability, unless it is named after the other class.
    y_pred : array-like of shape (n_samples,), default=None
        The predicted labels, whose probabilities are then judged. The paper passes the
        network's own.
    per_class : bool, default=False
        Return each class's error. Where the predicted class is judged, that is over the rows
        predicted as it, and a class that is never predicted is left out.
    ignore_index : label, default=None
        A label, such as -100, that marks rows to leave out.
    class_axis : int, default=-1
        For tokens or pixels, the axis of `y_proba` that has the classes.

    Returns
    -------
    float or Series
        From 0, the best, to 1. With `per_class`, a Series indexed by label.

    Examples
    --------
    >>> from skbacon import maximum_calibration_error
    >>> maximum_calibration_error([1, 1, 0], [1.0, 1.0, 0.75])
    0.75
    """
    forecast = read_forecast(
        y_true,
        y_proba,
        labels,
        sample_weight,
        one_vs_rest,
        y_pred,
        ignore_index,
        class_axis,
        pos_label,
    )
    curves = make_curves(forecast, strategy, scope, per_class=per_class)
    bins = make_bins(curves, forecast.weights, n_bins)
    return _summarise(largest_gap, bins, forecast.labels, per_class)


@public
def adaptive_calibration_error(
    y_true: ArrayLike,
    y_proba: ArrayLike,
    *,
    labels: ArrayLike | None = None,
    n_bins: int = 15,
    sample_weight: ArrayLike | None = None,
    one_vs_rest: bool = False,
    threshold: float = ACE_THRESHOLD,
    per_class: bool = False,
    ignore_index: Any = None,
    class_axis: int = -1,
) -> Any:
    """The mean gap over equal-count bins of every class's probability (ACE).

    This is Eq. 8 of the BACON paper, after Nixon et al., "Measuring Calibration in Deep
    Learning", 2019. Ties stay in one bin, and every bin that has rows counts the same.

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
    n_bins : int, default=15
        The number of bins.
    sample_weight : array-like of shape (n_samples,), default=None
        How many times each row counts.
    one_vs_rest : bool, default=False
        Allow rows that do not sum to 1, such as BACON's confidences.
    threshold : float, default=1e-3
        Probabilities below it are left out.
    per_class : bool, default=False
        Return each class's error. A class that never reaches `threshold` is left out.
    ignore_index : label, default=None
        A label, such as -100, that marks rows to leave out.
    class_axis : int, default=-1
        For tokens or pixels, the axis of `y_proba` that has the classes.

    Returns
    -------
    float or Series
        From 0, the best, to 1. With `per_class`, a Series indexed by label.

    Examples
    --------
    >>> from skbacon import adaptive_calibration_error
    >>> adaptive_calibration_error([0, 1], [[0.75, 0.25], [0.5, 0.5]])
    0.375
    """
    forecast = read_forecast(
        y_true, y_proba, labels, sample_weight, one_vs_rest, None, ignore_index, class_axis
    )
    curves = make_curves(forecast, "quantile", "classwise", threshold=threshold)
    bins = make_bins(curves, forecast.weights, n_bins)
    return _summarise(mean_gap, bins, forecast.labels, per_class)


@public
def smooth_calibration_error(
    y_true: ArrayLike,
    y_proba: ArrayLike,
    *,
    labels: ArrayLike | None = None,
    sample_weight: ArrayLike | None = None,
    one_vs_rest: bool = False,
    scope: str | None = None,
    pos_label: Any = None,
    ignore_index: Any = None,
    class_axis: int = -1,
) -> float:
    """The gap between confidence and accuracy, smoothed by a kernel in place of bins (smECE).

    The kernel is a Gaussian that is reflected at 0 and 1. Its width is the one at which the
    error equals the width, so there is nothing to choose, and a small change in the
    probabilities makes a small change in the error.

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
    scope : {"top", "classwise"}, default=None
        Judge the predicted class's probability, or take the mean over each class's. By default, the
        positive class's where there is one, and else the predicted class's.
    pos_label : label, default=None
        The positive class, which is set against all others. By default the second of two. A
        single column is its probability, unless it is named after the other class.
    ignore_index : label, default=None
        A label, such as -100, that marks rows to leave out.
    class_axis : int, default=-1
        For tokens or pixels, the axis of `y_proba` that has the classes.

    Returns
    -------
    float
        From 0, the best, to 1.

    Notes
    -----
    It agrees with relplot, except where many confidences exceed 0.999. relplot's grid counts those
    rows by half, and can then report more than the whole gap between confidence and accuracy.

    References
    ----------
    Błasiok and Nakkiran, "Smooth ECE: Principled Reliability Diagrams via Kernel Smoothing",
    ICLR 2024.

    Examples
    --------
    >>> from skbacon import smooth_calibration_error
    >>> round(smooth_calibration_error([1, 0], [0.75, 0.75]), 3)
    0.25
    """
    forecast = read_forecast(
        y_true,
        y_proba,
        labels,
        sample_weight,
        one_vs_rest,
        None,
        ignore_index,
        class_axis,
        pos_label,
    )
    curves = make_curves(forecast, "uniform", scope)
    return float(np.mean([_smooth_error(each, forecast.weights[each.rows]) for each in curves]))


def weighted_gap(bins: Bins) -> float:
    """The ECE of some bins."""
    return float(bins.weight @ bins.gap / bins.weight.sum())


def largest_gap(bins: Bins) -> float:
    """The MCE of some bins."""
    return float(bins.gap.max())


def mean_gap(bins: Bins) -> float:
    """The ACE of some bins."""
    return float(bins.gap.mean())


def _summarise(error: Callable[[Bins], float], bins: Bins, labels: Array, per_class: bool) -> Any:
    if not per_class:
        return error(bins)
    columns, starts = np.unique(bins.column, return_index=True)
    parts = zip(*(np.split(field, starts[1:]) for field in bins), strict=True)
    index = pd.Index(labels[columns], name="label")
    return pd.Series([error(Bins(*part)) for part in parts], index)


def _smooth_error(curve: Curve, weights: Array) -> float:
    """The smoothed error at the kernel width that equals it."""
    steps = equal_width_bins(curve.confidence, _N_STEPS)
    residuals = np.bincount(steps, weights * (curve.is_hit - curve.confidence), _N_STEPS)
    # The cosine transform reflects at both ends.
    spectrum = fft.dct(residuals / weights.sum())
    frequencies = np.pi * np.arange(_N_STEPS)

    def error_at(width: float) -> float:
        kernel = np.exp(-((width * frequencies) ** 2) / 2)
        return float(np.abs(fft.idct(spectrum * kernel)).sum())

    narrowest = 2 / _N_STEPS
    if error_at(narrowest) <= narrowest:
        return error_at(narrowest)
    return float(brentq(lambda width: error_at(width) - width, narrowest, 2, xtol=1e-9))

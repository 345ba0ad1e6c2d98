"""The smooth calibration error, which needs no choice of bins."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import fft
from scipy.optimize import brentq

from skbacon._core.arrays import Array
from skbacon._core.naming import public
from skbacon._metrics.bins import Curve, make_curves
from skbacon._metrics.forecast import read_forecast

# The residuals are gathered on this many steps, and no kernel is narrower than two of them.
_N_STEPS = 2**12


@public
def smooth_calibration_error(
    y_true: ArrayLike,
    y_proba: ArrayLike,
    *,
    labels: ArrayLike | None = None,
    sample_weight: ArrayLike | None = None,
    one_vs_rest: bool = False,
    scope: str = "top",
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
    scope : {"top", "classwise"}, default="top"
        Judge the predicted class's probability, or take the mean over each class's. With two
        classes, the latter is the error of the positive class's probability.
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
        y_true, y_proba, labels, sample_weight, one_vs_rest, None, ignore_index, class_axis
    )
    curves = make_curves(forecast, "uniform", scope)
    return float(np.mean([_smooth_error(each, forecast.weights[each.rows]) for each in curves]))


def _smooth_error(curve: Curve, weights: Array) -> float:
    cells = np.minimum((curve.confidence * _N_STEPS).astype(np.intp), _N_STEPS - 1)
    residuals = np.bincount(cells, weights * (curve.is_hit - curve.confidence), _N_STEPS)
    # The cosine transform reflects at both ends.
    spectrum, frequencies = fft.dct(residuals / weights.sum()), np.pi * np.arange(_N_STEPS)

    def error_at(width: float) -> float:
        return float(np.abs(fft.idct(spectrum * np.exp(-((width * frequencies) ** 2) / 2))).sum())

    least = 2 / _N_STEPS
    if error_at(least) <= least:
        return error_at(least)
    return float(brentq(lambda width: error_at(width) - width, least, 2, xtol=1e-9))

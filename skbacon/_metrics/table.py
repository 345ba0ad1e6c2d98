"""The bins behind the calibration errors, as a table."""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.special import betaincinv

from skbacon._core.naming import public
from skbacon._core.validation import check_fraction
from skbacon._metrics.bins import make_bins, make_curves
from skbacon._metrics.forecast import read_forecast


@public
def calibration_table(
    y_true: ArrayLike,
    y_proba: ArrayLike,
    *,
    labels: ArrayLike | None = None,
    n_bins: int = 15,
    sample_weight: ArrayLike | None = None,
    one_vs_rest: bool = False,
    strategy: str = "uniform",
    scope: str = "top",
    y_pred: ArrayLike | None = None,
    threshold: float = 0.0,
    confidence_level: float = 0.95,
    ignore_index: Any = None,
    class_axis: int = -1,
) -> pd.DataFrame:
    """Tabulate the bins behind the calibration errors and the reliability diagram.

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
    scope : {"top", "classwise"}, default="top"
        Bin the predicted class's probability, or each class's in turn.
    y_pred : array-like of shape (n_samples,), default=None
        With ``scope="top"``, the predicted labels. By default, the most probable.
    threshold : float, default=0.0
        Probabilities below it are left out.
    confidence_level : float, default=0.95
        Of the exact (Clopper-Pearson) interval for each bin's accuracy.
    ignore_index : label, default=None
        A label, such as -100, that marks rows to leave out.
    class_axis : int, default=-1
        For tokens or pixels, the axis of `y_proba` that has the classes.

    Returns
    -------
    DataFrame
        A row for each bin that is not empty: its edges ``lower`` and ``upper``, its
        ``count``, mean ``confidence`` and ``accuracy``, and the interval from
        ``accuracy_low`` to ``accuracy_high``. ``scope="classwise"`` adds ``label``.

    Examples
    --------
    >>> from skbacon import calibration_table
    >>> calibration_table([1, 1, 0], [0.95, 0.65, 0.65], n_bins=10).round(3)
       lower  upper  count  confidence  accuracy  accuracy_low  accuracy_high
    0    0.6    0.7    2.0        0.65       0.5         0.013          0.987
    1    0.9    1.0    1.0        0.95       1.0         0.025          1.000
    """
    check_fraction("confidence_level", confidence_level)
    forecast = read_forecast(
        y_true, y_proba, labels, sample_weight, one_vs_rest, y_pred, ignore_index, class_axis
    )
    curves = make_curves(forecast, strategy, scope, threshold=threshold)
    bins = make_bins(curves, forecast.weights, n_bins)
    right, tail = bins.weight * bins.accuracy, (1 - confidence_level) / 2
    wrong = bins.weight - right
    table = pd.DataFrame(
        {
            "label": forecast.labels[bins.column],
            "lower": bins.lower,
            "upper": bins.upper,
            "count": bins.weight,
            "confidence": bins.confidence,
            "accuracy": bins.accuracy,
            "accuracy_low": np.where(right > 0, betaincinv(right, wrong + 1, tail), 0),
            "accuracy_high": np.where(wrong > 0, betaincinv(right + 1, wrong, 1 - tail), 1),
        }
    )
    return table if scope == "classwise" else table.drop(columns="label")

"""Test whether probabilities differ from calibrated ones, and say in what way."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import log_ndtr
from sklearn.utils import check_random_state

from skbacon._core.arrays import Array
from skbacon._core.chunks import LARGE_CHUNK, sum_by
from skbacon._core.naming import public
from skbacon._metrics import score_statistics as statistics
from skbacon._metrics.forecast import Forecast, groups_of, read_forecast

_N_DRAWS = 1999
# The null distribution is simulated on at most this many rows. More would only thin its tails.
_MAX_SIMULATED_ROWS, _MIN_SIMULATED_ROWS = 3000, 100
# How the level is shared among the three kinds of error. The first is the commonest.
_SHARES = {"confidence": 0.5, "class bias": 0.3, "bent": 0.2}


@public
@dataclass(frozen=True)
class CalibrationTestResult:
    """The result of :func:`calibration_test`.

    Parameters
    ----------
    statistic : float
        The strongest evidence among the three kinds of error, as about −log p.
    pvalue : float
        Of the hypothesis that the probabilities are calibrated. It is at least 0.0005.
    kind : {"overconfident", "underconfident", "class bias", "bent"}
        The error that the evidence points to most. It means little unless `pvalue` is small.
    label : object
        The class whose probabilities exceed its count the most clearly.
    pvalues : dict of str to float
        The p-value of each kind alone: ``"confidence"``, ``"class bias"`` and ``"bent"``.

    Examples
    --------
    >>> from skbacon import calibration_test
    >>> calibration_test([1, 0] * 50, [0.99, 0.99] * 50, random_state=0).label
    1
    """

    statistic: float
    pvalue: float
    kind: str
    label: Any
    pvalues: dict[str, float]


@public
def calibration_test(
    y_true: ArrayLike,
    y_proba: ArrayLike,
    *,
    labels: ArrayLike | None = None,
    groups: ArrayLike | None = None,
    ignore_index: Any = None,
    class_axis: int = -1,
    random_state: int | np.random.RandomState | None = None,
) -> CalibrationTestResult:
    """Test whether labels could have been drawn from these probabilities.

    It combines three score tests: of a temperature (too sure or too modest), of the class
    totals (biased toward a class), and of any other smooth bend in the reliability curve. The
    p-value comes from labels that are drawn from the probabilities themselves.

    With many rows, an error too small to matter is significant too. Judge its size by
    :func:`expected_calibration_error`.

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
    groups : array-like of shape (n_samples,), default=None
        Related rows share a group, and then count for as little as they err together. The
        tokens, pixels or labels of one sample always do. It takes a few dozen groups to find
        anything.
    ignore_index : label, default=None
        A label, such as -100, that marks rows to leave out.
    class_axis : int, default=-1
        For tokens or pixels, the axis of `y_proba` that has the classes.
    random_state : int or RandomState, default=None
        Seeds the draws.

    Returns
    -------
    CalibrationTestResult
        With ``statistic``, ``pvalue``, and the ``kind`` of error.

    Examples
    --------
    >>> import numpy as np
    >>> from scipy.special import expit
    >>> from skbacon import calibration_test
    >>> random = np.random.default_rng(0)
    >>> logits = random.normal(0, 2, 2000)
    >>> y = logits > random.logistic(size=2000)
    >>> calibration_test(y, expit(logits), random_state=0).pvalue > 0.05
    True
    >>> result = calibration_test(y, expit(1.5 * logits), random_state=0)
    >>> result.pvalue, result.kind
    (0.0005, 'overconfident')
    """
    forecast = read_forecast(y_true, y_proba, labels, None, False, None, ignore_index, class_axis)
    seed = check_random_state(random_state).randint(2**31)
    return run_test(forecast, groups_of(forecast, groups), np.random.default_rng(seed))


def run_test(
    forecast: Forecast, groups: Array | None, random: np.random.Generator
) -> CalibrationTestResult:
    """`calibration_test` of a checked forecast."""
    proba, y = (
        forecast.proba / forecast.proba.sum(1, keepdims=True, dtype=np.float64),
        forecast.truth,
    )
    rows = statistics.ForecastRows(proba, forecast.label_of_row, len(forecast.labels))
    own, moments = statistics.measure(rows, y)
    scores = own @ statistics.standardiser(moments)
    residuals = (y[:, None] == np.arange(proba.shape[1])) - proba
    errors = statistics.class_errors(
        moments.expected + (surplus := rows.totals(residuals)), moments
    )
    squared, n_simulated = scores.sum(0) ** 2, len(y)
    if groups is not None:
        inflation = _inflation(scores, groups)
        errors /= _class_inflation(rows, residuals, groups)
        squared, n_simulated = squared / inflation, int(len(y) / np.median(inflation))

    most = min(_MAX_SIMULATED_ROWS, LARGE_CHUNK // proba.shape[1])
    some = random.permutation(len(y))[: np.clip(n_simulated, _MIN_SIMULATED_ROWS, most)]
    null = statistics.simulate(rows.take(some), _N_DRAWS, random)
    both = np.vstack([statistics.combine(squared, errors), null])
    evidence = _surprise(both, null) + np.log(list(_SHARES.values()))
    strongest, kind = evidence.max(1), list(_SHARES)[evidence[0].argmax()]
    if kind == "confidence":
        kind = "overconfident" if scores[:, 0].sum() < 0 else "underconfident"
    return CalibrationTestResult(
        statistic=float(strongest[0]),
        pvalue=float(_share_reaching_first(strongest)),
        kind=kind,
        label=forecast.labels[(-np.sign(surplus) * errors).argmax()].item(),
        pvalues=dict(zip(_SHARES, _share_reaching_first(both).tolist(), strict=True)),
    )


def _inflation(values: Array, groups: Array) -> Array:
    """How much larger each column's variance is for its rows being related within groups."""
    by_group = sum_by(groups, values, groups.max() + 1)
    return np.asarray(np.maximum((by_group**2).sum(0) / np.maximum((values**2).sum(0), 1e-300), 1))


def _class_inflation(rows: statistics.ForecastRows, residuals: Array, groups: Array) -> Array:
    if rows.label_of_row is None:
        return _inflation(residuals, groups)
    masks = (rows.label_of_row == label for label in range(rows.n_totals))
    return np.array(
        [_inflation(residuals[own, 1:], groups[own])[0] if own.any() else 1 for own in masks]
    )


def _surprise(values: Array, null: Array) -> Array:
    """About −log p of each column, from a gamma distribution with the moments of `null`."""
    mean = np.maximum(null.mean(0), 1e-12)
    ninth = np.maximum(null.var(0) / mean**2, 1e-12) / 9
    # Wilson and Hilferty: a gamma variable's cube root is about normal.
    return np.asarray(-log_ndtr(-(np.cbrt(values / mean) - 1 + ninth) / np.sqrt(ninth)))


def _share_reaching_first(values: Array) -> Array:
    """The Monte Carlo p-value of the first row among all. Ties up to rounding raise it."""
    return np.asarray((values >= values[0] - 1e-9 * (1 + np.abs(values[0]))).mean(0))

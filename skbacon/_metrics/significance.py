"""Test whether probabilities differ from calibrated ones, and say in what way.

There are three score statistics: of the slope, of the class totals, and of the curve's shape.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import linalg
from scipy.special import log_ndtr, logsumexp, xlogy
from sklearn.utils import check_random_state

from skbacon._core.arrays import Array
from skbacon._core.chunks import LARGE_CHUNK, row_chunks
from skbacon._core.design_effect import design_effect
from skbacon._core.naming import public
from skbacon._core.pairing import check_same_rows
from skbacon._metrics.forecast import Forecast, groups_of, read_forecast

_N_DRAWS = 1999
# The null distribution is simulated on at most this many rows. More would only thin its tails.
_MAX_SIMULATED_ROWS = 3000
_MIN_SIMULATED_ROWS = 100
_FEW_CLASSES = 10
# How the level is shared among the three kinds of error. The first is the commonest.
_SHARES = {"confidence": 0.5, "class bias": 0.3, "bent": 0.2}
# The shape is tested along this many cosines of the probability, and its squared logarithm.
_N_COSINES = 5
_N_TERMS = _N_COSINES + 2
# A smaller probability counts as this, so that one row's logarithm cannot be infinite.
_MIN_PROBA = 1e-9
# Added to each variance, in rows, so that a term with next to none cannot decide the test.
_EXTRA_VARIANCE = 0.25
# Of the classes' errors' log-sum-exp. A large one gives their mean, and a small one their maximum.
_TEMPERATURE = 4.0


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
    check_same_rows(y_true, y_proba, groups)
    forecast = read_forecast(y_true, y_proba, labels, None, False, None, ignore_index, class_axis)
    seed = check_random_state(random_state).randint(2**31)
    return run_test(forecast, groups_of(forecast, groups), np.random.default_rng(seed))


def run_test(
    forecast: Forecast, groups: Array | None, random: np.random.Generator, n_draws: int = _N_DRAWS
) -> CalibrationTestResult:
    """`calibration_test` of a checked forecast."""
    proba = forecast.proba / forecast.proba.sum(1, keepdims=True, dtype=np.float64)
    y = forecast.truth
    model = _NullModel(proba, forecast.label_of_row, len(forecast.labels))
    scores = model.scores(y)
    residuals = (y[:, None] == np.arange(proba.shape[1])) - proba
    surplus = model.totals(residuals)
    squared_scores = scores.sum(0) ** 2
    class_errors = model.class_errors(model.expected + surplus)
    n_independent = len(y)
    if groups is not None:
        effects = np.array([design_effect(column, groups) for column in scores.T])
        squared_scores /= effects
        class_errors /= _class_design_effects(forecast, residuals, groups)
        n_independent = int(len(y) / np.median(effects))

    most = min(_MAX_SIMULATED_ROWS, LARGE_CHUNK // proba.shape[1])
    sample = random.permutation(len(y))[: np.clip(n_independent, _MIN_SIMULATED_ROWS, most)]
    null = model.take(sample).simulate(n_draws, random)
    # The observed statistics are the first row.
    statistics = np.vstack([_three_statistics(squared_scores, class_errors), null])
    evidence = _minus_log_p(statistics, null) + np.log(list(_SHARES.values()))
    strongest = evidence.max(1)
    kind = list(_SHARES)[evidence[0].argmax()]
    if kind == "confidence":
        kind = "overconfident" if scores[:, 0].sum() < 0 else "underconfident"
    return CalibrationTestResult(
        statistic=float(strongest[0]),
        pvalue=float(_monte_carlo_p(strongest)),
        kind=kind,
        label=forecast.labels[(-np.sign(surplus) * class_errors).argmax()].item(),
        pvalues=dict(zip(_SHARES, _monte_carlo_p(statistics).tolist(), strict=True)),
    )


class _NullModel:
    """The hypothesis that each row's label is drawn from its probabilities.

    In a multilabel forecast, `label_of_row` says which of `n_labels` each yes-or-no row is of.
    """

    def __init__(self, proba: Array, label_of_row: Array | None, n_labels: int) -> None:
        self.proba = proba
        self.label_of_row = label_of_row
        self.n_labels = n_labels
        self.expected = self.totals(proba)
        self.variances = self.totals(proba * (1 - proba))

    def take(self, rows: Array) -> "_NullModel":
        """The same for some of the rows."""
        label_of_row = None if self.label_of_row is None else self.label_of_row[rows]
        return _NullModel(self.proba[rows], label_of_row, self.n_labels)

    def totals(self, values: Array) -> Array:
        """Sum values of the probabilities' shape for each class or label."""
        if self.label_of_row is None:
            return np.asarray(values.sum(0))
        return np.bincount(self.label_of_row, values[:, 1], self.n_labels)

    def scores(self, y: Array) -> Array:
        """Each row's terms at its label, mixed so that their sums are independent z-scores."""
        own = np.empty((len(y), _N_TERMS))
        covariance = np.zeros((_N_TERMS, _N_TERMS))
        for rows in row_chunks(len(y), _N_TERMS * self.proba.shape[1], values=LARGE_CHUNK):
            terms = _centred_terms(self.proba[rows])
            own[rows] = terms[np.arange(len(terms)), y[rows]]
            covariance += _covariance(terms, self.proba[rows])
        return np.asarray(own @ _whitening(covariance))

    def class_errors(self, observed: Array) -> Array:
        """Each class's squared z-score. The deviance keeps a rare class's from being skewed."""
        expected = self.expected + _EXTRA_VARIANCE
        counts = observed + _EXTRA_VARIANCE
        deviance = 2 * (xlogy(counts, counts / expected) - counts + expected)
        return np.asarray(np.maximum(deviance, 0) * expected / (self.variances + _EXTRA_VARIANCE))

    def simulate(self, n_draws: int, random: np.random.Generator) -> Array:
        """The three statistics of `n_draws` sets of labels."""
        n_rows, n_classes = self.proba.shape
        terms = _centred_terms(self.proba)
        whitening = _whitening(_covariance(terms, self.proba))
        has_few = n_classes <= _FEW_CLASSES and self.label_of_row is None
        draw = self._draw_by_class if has_few else self._draw_by_search
        parts = []
        for draws in row_chunks(n_draws, n_rows, values=LARGE_CHUNK // _N_TERMS):
            sums, counts = draw(terms, random.random((n_rows, len(range(n_draws)[draws]))))
            parts.append(_three_statistics((sums @ whitening) ** 2, self.class_errors(counts)))
        return np.concatenate(parts)

    def _draw_by_search(self, terms: Array, uniform: Array) -> tuple[Array, Array]:
        """Make labels of each column of `uniform`. Return their terms' sums and their counts."""
        n_rows, n_classes = self.proba.shape
        # Row i's classes share out the interval from i to i + 1, so one search draws every row's.
        starts = np.arange(n_rows)[:, None]
        edges = (np.minimum(self.proba.cumsum(1), 1) + starts).ravel()
        cells = np.searchsorted(edges, starts + uniform, side="right")
        y = np.minimum(cells - starts * n_classes, n_classes - 1)
        return terms.reshape(-1, _N_TERMS)[y + starts * n_classes].sum(0), self._count(y)

    def _draw_by_class(self, terms: Array, uniform: Array) -> tuple[Array, Array]:
        """The same by one matrix product a class, which is faster if they are few."""
        n_rows, n_classes = self.proba.shape
        indicators = np.broadcast_to(np.eye(n_classes), (n_rows, n_classes, n_classes))
        values = np.concatenate([terms, indicators], axis=2)
        edges = self.proba.cumsum(1)
        sums = values[:, 0].sum(0)
        for column in range(n_classes - 1):
            is_past = (uniform >= edges[:, [column]]).astype(np.float64)
            sums = sums + is_past.T @ (values[:, column + 1] - values[:, column])
        return sums[:, :_N_TERMS], sums[:, _N_TERMS:]

    def _count(self, y: Array) -> Array:
        """For each column of drawn labels, how often each class or label occurred."""
        n_draws = y.shape[1]
        offsets = np.arange(n_draws) * self.n_labels
        if self.label_of_row is None:
            counts = np.bincount((y + offsets).ravel(), None, n_draws * self.n_labels)
        else:
            keys = self.label_of_row[:, None] + offsets
            counts = np.bincount(keys.ravel(), y.ravel(), n_draws * self.n_labels)
        return counts.reshape(n_draws, -1)


def _centred_terms(proba: Array) -> Array:
    """For each row and class, the terms less their means: log p first, and then the shape's."""
    logs = np.log(np.maximum(proba, _MIN_PROBA))
    terms = np.empty((*proba.shape, _N_TERMS))
    terms[..., 0] = logs
    terms[..., 1] = logs**2 / -np.log(_MIN_PROBA)
    terms[..., 2:] = np.cos(np.pi * proba[..., None] * np.arange(1, _N_COSINES + 1))
    if proba.shape[1] == 2:  # Or a bend that is not symmetric about 0.5 would cancel.
        terms[:, 0, 1:] = 0
    return np.asarray(terms - np.einsum("nk,nkt->nt", proba, terms)[:, None])


def _covariance(terms: Array, proba: Array) -> Array:
    """Of the terms' sums over the rows, if the labels are drawn from `proba`."""
    weighted = (terms * np.sqrt(proba)[..., None]).reshape(-1, _N_TERMS)
    return np.asarray(weighted.T @ weighted)


def _whitening(covariance: Array) -> Array:
    """The matrix that makes the terms independent. It is triangular, so the slope's stays pure."""
    root = linalg.cholesky(covariance + _EXTRA_VARIANCE * np.eye(_N_TERMS))
    return np.asarray(linalg.solve_triangular(root, np.eye(_N_TERMS)))


def _three_statistics(squared_scores: Array, class_errors: Array) -> Array:
    """Those of the slope, the class totals and the shape, along the last axis."""
    log_mean = logsumexp(class_errors / _TEMPERATURE, axis=-1) - np.log(class_errors.shape[-1])
    slope = squared_scores[..., 0]
    shape = squared_scores[..., 1:].sum(-1)
    return np.stack([slope, _TEMPERATURE * log_mean, shape], axis=-1)


def _class_design_effects(forecast: Forecast, residuals: Array, groups: Array) -> list[float]:
    if forecast.label_of_row is None:
        return [design_effect(column, groups) for column in residuals.T]
    masks = (forecast.label_of_row == label for label in range(len(forecast.labels)))
    return [design_effect(residuals[own, 1], groups[own]) for own in masks]


def _minus_log_p(values: Array, null: Array) -> Array:
    """About −log p of each column, from a gamma distribution with the moments of `null`."""
    mean = np.maximum(null.mean(0), 1e-12)
    # Wilson and Hilferty: a gamma variable's cube root is about normal, with this variance.
    variance = np.maximum(null.var(0) / mean**2, 1e-12) / 9
    z = (np.cbrt(values / mean) - 1 + variance) / np.sqrt(variance)
    return np.asarray(-log_ndtr(-z))


def _monte_carlo_p(values: Array) -> Array:
    """The share of all rows that reach the first. Ties up to rounding raise it."""
    return np.asarray((values >= values[0] - 1e-9 * (1 + np.abs(values[0]))).mean(0))

"""Temperature scaling: the one number β = 1/T for which softmax(β · logits) fits best."""

from typing import Any, NotRequired, Self, TypedDict

import numpy as np
from numpy.typing import ArrayLike
from scipy.optimize import minimize_scalar
from scipy.special import expit, logsumexp

from skbacon._calibration.base import collect_paired
from skbacon._calibration.marks import Marks, are_marked, find_marks, replace_marked
from skbacon._calibration.matrix import ScoreCalibrator
from skbacon._calibration.missing import (
    LEAST_LEFTOVER,
    UnscoredMap,
    UnshownMap,
    are_unshown,
    fill_unscored,
    fill_unshown,
    find_masks,
    find_unscored,
    find_unshown,
    warn_of_masked_labels,
)
from skbacon._core.arrays import (
    Array,
    column_major_if_short,
    namespace,
    row_max,
    row_peaks,
    softmax,
)
from skbacon._core.chunks import row_chunks
from skbacon._core.description import Description
from skbacon._core.estimator import all_or_nothing
from skbacon._core.logistic import fit_intercept
from skbacon._core.naming import public
from skbacon._core.pairing import warn_if_mislabelled
from skbacon._core.rows import Rows, Step, Stream
from skbacon._core.sampling import group_units
from skbacon._core.steps import column_steps
from skbacon._core.validation import check_suits_temperature
from skbacon._core.warnings import is_silenced, silenced, warn_caller

# What a probability of 0 is taken for, at most, if the calibration rows have none.
_UNSEEN_ZERO = 1e-6
# The widest gap between the scores of a row, once they are flattened.
_FLATTENED_RANGE = 1e-3
# Convergence is quadratic, so a step this small leaves an error of about 1e-8.
_LAST_STEP = 1e-4
# In log β. A longer Newton step is not to be trusted.
_LONGEST_STEP = 3.0
# The first guess of β takes this multiple of a bound, which saves a pass on real networks.
_FIRST_GUESS = 3.0
_MAX_STEPS = 200
# In nats: what a freer reading of zeros, or of what is not shown, must save.
_MIN_GAIN = 2.0
# The prior standard deviation of how far an unshown class lies under its even share, and its limit.
_OFFSET_SD = 3.0
_MAX_OFFSET = 15.0


@public
class TemperatureScaler(ScoreCalibrator):
    """Divide the logits by the one temperature that minimises log loss.

    It never changes the predicted class of a row that has its scores. Fit it on rows that the
    network was not trained on. If no finite temperature is best, because every row is right or
    the logits are no better than chance, it warns and takes a finite, positive one.

    Parameters
    ----------
    input : {"logits", "proba", "log_proba"}, default="logits"
        What ``X`` holds. It is never guessed. A logit of −inf masks its class. A probability of 0
        is too small to show, and a log-probability of −inf or far under the others is not among
        those shown, as in an API's top k. What they stand for is fitted. A mark for "no score",
        such as 0 among credit scores, gets the rate that its rows had.
    classes : array-like of shape (n_classes,), default=None
        The label of each column of ``X``. By default a DataFrame's column names, if they are
        labels, or else the sorted labels of ``y``.

    Attributes
    ----------
    temperature_ : float
        Above 1 if the network was overconfident.
    classes_ : ndarray of shape (n_classes,)
        The labels, sorted.

    Notes
    -----
    It has no ``priors_``. With no bias to fit, its probabilities assume the class shares
    of the network's *training* rows, not those of ``y``.

    References
    ----------
    Guo et al., "On Calibration of Modern Neural Networks", ICML 2017.

    Examples
    --------
    >>> from skbacon import TemperatureScaler
    >>> scaler = TemperatureScaler().fit([[2, 0]] * 4, [0, 0, 0, 1])
    >>> round(scaler.temperature_, 4)
    1.8205
    >>> scaler.predict_proba([[2, 0]]).round(4)
    array([[0.75, 0.25]])
    """

    def __init__(self, *, input: str = "logits", classes: ArrayLike | None = None) -> None:
        self.input = input
        self.classes = classes

    @all_or_nothing
    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Find the temperature.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_classes) or (n_samples,)
            Logits or probabilities of held-out rows, as `input` says. A vector or a single
            column is the score of the second of two classes.
        y : array-like of shape (n_samples,)
            Their labels.
        sample_weight : array-like of shape (n_samples,), default=None
            How many times each row counts.

        Returns
        -------
        self
            The fitted calibrator.
        """
        self._fit(self._read_labelled(X, Rows.read(y, sample_weight, None)))
        return self

    def _check_values(self, matrix: Array, *, is_fit: bool) -> None:
        if is_fit and self._input == "logits" and not is_silenced():
            check_suits_temperature(matrix)
        super()._check_values(matrix, is_fit=is_fit)

    def _fit(self, stream: Stream) -> None:
        classes, rows = collect_paired(stream, self._input)
        self._set_classes(classes)
        predicted = row_peaks(rows.scores)[0]
        warn_if_mislabelled(rows, predicted)
        self._map = fit_temperature(rows, self._input, predicted)
        self.temperature_ = self._map["temperature"]

    def _units(self, rows: Rows) -> Array:
        return group_units(rows)  # One parameter cannot learn a row's label from its copies.

    def __skbacon_description__(self) -> Description:
        scale = Step(apply_temperature, {**self._map, "temperature": self.temperature_})
        steps = [*column_steps(self._classes, self._input), scale]
        return Description(self._classes, self._read, steps, self._score_source(), self._chunk_rows)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.poor_score = True  # It never changes the predicted class.
        return tags


class TemperatureMap(TypedDict):
    """A temperature, and how probabilities become logits."""

    temperature: float
    is_proba: bool
    # The logit of a probability of 0, which often means only "under the rounding step".
    zero_logit: float
    # The least logit of any probability.
    least_logit: float
    # Only for log-probabilities.
    unshown: NotRequired[UnshownMap]
    # Only if the calibration rows had marks for no score: in place of a class's, or of a row's.
    unscored: NotRequired[UnscoredMap]
    marks: NotRequired[Marks]


class LogMap(TypedDict):
    """From probabilities or their logarithms to finite logits."""

    is_proba: bool
    zero_logit: float


def fit_temperature(rows: Rows, kind: str, predicted: Array | None = None) -> TemperatureMap:
    """Fit the temperature on the scores that there are, and then what stands in for the others.

    `predicted` is each row's argmax, and saves a pass where the caller has it.
    """
    marks = find_marks(rows, kind)
    if marks is not None:
        rows = rows.take(~are_marked(marks, rows.scores))
        predicted = None
    predicted = row_peaks(rows.scores)[0] if predicted is None else predicted
    if kind == "log_proba":
        state = _fit_log_proba(rows)
    elif kind == "proba":
        state = _fit_proba(rows, predicted)
    else:
        state = _fit_logits(rows, predicted)
    if marks is not None:
        state["marks"] = marks | {"logits": marks["logits"] * state["temperature"]}
    return state


def apply_temperature(state: TemperatureMap, rows: Rows) -> Rows:
    """Divide the logits by the temperature."""
    logits = rows.scores
    if "unshown" in state:
        logits = fill_unshown(state["unshown"], logits).clip(state["least_logit"], None)
    if "unscored" in state:
        logits = fill_unscored(state["unscored"], logits)
    if state["is_proba"]:
        logs = take_logs(LogMap(is_proba=True, zero_logit=state["zero_logit"]), rows).scores
        logits = logs.clip(state["least_logit"], None)
    if "marks" in state:
        logits = replace_marked(state["marks"], rows.scores, logits)
    # Without its offset, a row keeps its digits in float32.
    with np.errstate(over="ignore"):  # A mask may be the least float.
        return rows._replace(scores=(logits - row_max(logits)) / state["temperature"])


def take_logs(state: LogMap, rows: Rows) -> Rows:
    """Turn probabilities or their logarithms into logits, with a finite one for each zero."""
    xp = namespace(rows.scores)
    scores = rows.scores
    is_zero = scores <= 0 if state["is_proba"] else scores == -np.inf
    if state["is_proba"]:
        scores = xp.log(xp.where(is_zero, xp.ones_like(scores), scores))
    return rows._replace(
        scores=xp.where(is_zero, xp.full_like(scores, state["zero_logit"]), scores)
    )


def fit_beta(scores: Array, y: Array, weights: Array, predicted: Array | None = None) -> float:
    """Find a finite, positive β. Scores of −inf are allowed, but not at the label."""
    scores = column_major_if_short(scores)
    n_seen = weights.sum()
    peaks = row_peaks(scores)[1] if predicted is None else scores[np.arange(len(y)), predicted]
    weights = weights / n_seen
    # The loss is convex, and least where the expected gap to the peak is the observed one.
    observed = float(weights @ np.subtract(peaks, scores[np.arange(len(y)), y], dtype=np.float64))
    at_zero = float(weights @ (peaks - _row_means(scores)))
    if at_zero <= 1e-6 * np.abs(peaks).max() and not _gaps_to_second(scores, peaks).any():
        _warn("Every row's scores are all equal", "left at 1")
        return 1.0
    if observed >= at_zero * (1 - 1e-6):
        _warn("The scores do not favour the true labels", "set to flatten them")
        least = scores.min(1, where=scores > -np.inf, initial=np.inf)
        return _FLATTENED_RANGE / float((peaks - least).max())
    if observed == 0:
        _warn("Every calibration row is right", "set by Laplace's rule of succession")
        observed = float(weights @ _gaps_to_second(scores, peaks)) / (n_seen + 2)
        observed = min(observed, at_zero / 2)

    # Newton's method in log-log, where the gap is nearly straight, inside a bracket.
    beta = min(_FIRST_GUESS * np.log(at_zero / observed) / at_zero, 1 / observed)
    low = 0.0
    high = np.inf
    for _ in range(_MAX_STEPS):
        mean, variance = _gap_moments(scores, peaks, weights, beta)
        low, high = (beta, high) if mean > beta * observed else (low, beta)
        step = np.inf
        if mean > 0 and variance > 0:
            step = np.log(mean / (beta * observed)) * mean / variance
        if abs(step) < _LAST_STEP:
            return float(beta * np.exp(step))
        beta *= np.exp(np.clip(step, -_LONGEST_STEP, _LONGEST_STEP))
        if not low < beta < high:
            beta = np.sqrt(low) * np.sqrt(high) if low > 0 else high * np.exp(-_LONGEST_STEP)
    raise ValueError("The temperature did not converge. Check the scores for huge values.")


def highest_zero(log_proba: Array) -> float:
    """The most that a 0 may stand for: half of the least other probability, as a logit."""
    is_zero = log_proba == -np.inf
    half = float(log_proba.min(where=~is_zero, initial=0) - np.log(2))
    # Cut to one digit, it gives no row's score back.
    exponent, fraction = divmod(half / np.log(10) + 1e-6, 1)
    half = float(exponent * np.log(10) + np.log(np.floor(10**fraction)))
    return half if is_zero.any() else min(half, float(np.log(_UNSEEN_ZERO)))


def _fit_logits(rows: Rows, predicted: Array) -> TemperatureMap:
    """The temperature of the classes that are not masked, and the place of those with no score."""
    logits = find_masks(rows.scores)
    at_label = np.arange(rows.n_rows), rows.labels
    own = logits[at_label]
    min_gap = find_unscored(rows, logits, own)
    holds_label = np.zeros(rows.n_rows, bool)
    if min_gap is not None:
        logits = fill_unscored(UnscoredMap(min_gap=min_gap, offset=-np.inf), rows.scores)
        own = logits[at_label]
        is_unscored = logits != rows.scores
        holds_label = is_unscored[at_label]
    is_allowed = own > -np.inf
    warn_of_masked_labels(rows.weights[~is_allowed & ~holds_label])

    kept = slice(None) if is_allowed.all() else is_allowed
    beta = 1.0
    if is_allowed.any():
        beta = fit_beta(logits[kept], rows.labels[kept], rows.weights[kept], predicted[kept])
    state = _plain_map(beta)
    if min_gap is not None:
        some = is_unscored.any(1)
        gaps = logits[some] - row_max(logits[some])
        log_odds = np.log(is_unscored[some].sum(1)) - logsumexp(beta * gaps, axis=1)
        total = rows.weights[some].sum()
        observed = total * (rows.weights @ holds_label + 0.5) / (total + 1)
        offset = fit_intercept(log_odds, observed, rows.weights[some]) / beta
        state["unscored"] = UnscoredMap(min_gap=min_gap, offset=offset)
    return state


def _fit_proba(rows: Rows, predicted: Array) -> TemperatureMap:
    with np.errstate(divide="ignore"):
        logits = np.log(rows.scores, dtype=np.float64)
    if (logits == -np.inf).any():
        beta, zero_logit = _fit_with_zeros(logits, rows, predicted)
    else:
        beta = fit_beta(logits, rows.labels, rows.weights, predicted)
        zero_logit = highest_zero(logits)
    return TemperatureMap(
        temperature=1 / beta, is_proba=True, zero_logit=zero_logit, least_logit=zero_logit
    )


def _fit_log_proba(rows: Rows) -> TemperatureMap:
    unshown = _fit_unshown(rows)
    state = _plain_map(fit_beta(fill_unshown(unshown, rows.scores), rows.labels, rows.weights))
    if rows.n_classes == 2:
        state["least_logit"] = float(np.log(unshown["least_leftover"]) + unshown["offset"])
    return state | {"unshown": unshown}


def _plain_map(beta: float) -> TemperatureMap:
    return TemperatureMap(
        temperature=1 / beta, is_proba=False, zero_logit=-np.inf, least_logit=-np.inf
    )


def _fit_with_zeros(logits: Array, rows: Rows, predicted: Array) -> tuple[float, float]:
    """β and the logit of a zero, for the logarithms of probabilities of which some are 0.

    Fitted apart, a few labels at a zero cannot drag β. But where few rows have a choice, or zeros
    hold the label more often than their place allows, β must answer for the zeros too.
    """
    y = rows.labels
    weights = rows.weights
    is_allowed = logits[np.arange(rows.n_rows), y] > -np.inf
    highest = highest_zero(logits)
    # Probabilities of only 0 and 1 have no temperature, but do have a rate of error.
    if not is_allowed.any() or np.isin(logits, [0, -np.inf]).all():
        return 1.0, _fit_zero(logits, 1.0, weights, is_allowed)

    def loss(beta: float, zero: float) -> float:
        proba = softmax(beta * logits.clip(zero, None))[np.arange(len(y)), y]
        return float(-weights @ np.log(proba + 1 / weights.sum()))  # No one row decides.

    with silenced():
        beta = fit_beta(*(each[is_allowed] for each in (logits, y, weights, predicted)))
    apart = beta, _fit_zero(logits, beta, weights, is_allowed)
    together = fit_beta(logits.clip(highest, None), y, weights, predicted), highest
    is_flat = -beta * highest < 100 * _FLATTENED_RANGE
    return together if is_flat or loss(*together) < loss(*apart) + _MIN_GAIN else apart


def _fit_zero(logits: Array, beta: float, weights: Array, is_allowed: Array) -> float:
    """The logit at which zeros are expected to hold the label as often as they did."""
    is_zero = logits == -np.inf
    highest = highest_zero(logits)
    rows = is_zero.any(1)
    log_odds = np.log(is_zero[rows].sum(1)) - logsumexp(beta * logits[rows], axis=1)
    # If no label was at a zero, half a row is assumed to have been.
    observed = weights[~is_allowed].sum() or 0.5
    if weights[rows] @ expit(beta * highest + log_odds) <= observed:
        return float(highest)
    return fit_intercept(log_odds, observed, weights[rows]) / beta


def _fit_unshown(rows: Rows) -> UnshownMap:
    """The offset that fits best, each with its own best temperature."""
    y = rows.labels
    weights = rows.weights
    threshold = find_unshown(rows)
    is_unshown = are_unshown(threshold, rows.scores)
    log_proba = np.where(is_unshown, -np.inf, rows.scores)
    # One binary score must rise up to its ends, so there the unshown lie under all that was seen.
    least = np.exp(max(highest_zero(log_proba), -80)) if rows.n_classes == 2 else LEAST_LEFTOVER
    state = UnshownMap(threshold=threshold, least_leftover=float(least), offset=0.0)
    if not is_unshown.any():
        return state

    def loss(trial: UnshownMap) -> float:
        logits = fill_unshown(trial, log_proba).astype(np.float64)
        with silenced():
            logits *= fit_beta(logits, y, weights)
        surprises = logsumexp(logits, axis=1) - logits[np.arange(len(y)), y]
        return float(weights @ surprises + (trial["offset"] / _OFFSET_SD) ** 2 / 2)

    found = minimize_scalar(
        lambda offset: loss(state | {"offset": offset}),
        bounds=(-_MAX_OFFSET, 0),
        options={"xatol": 0.01},
    )
    whole_leftover = state | {"is_under_shown": False}
    if loss(whole_leftover) < found.fun - _MIN_GAIN:
        return whole_leftover
    return state | {"offset": float(found.x)}


def _gap_moments(scores: Array, peaks: Array, weights: Array, beta: float) -> Array:
    """The mean and variance of β times the gap to the peak, under softmax(β · scores)."""
    dtype = np.result_type(scores, np.float32)
    sums = np.empty((3, len(scores)), dtype)
    ones = np.ones(scores.shape[1], dtype)
    # Subnormal results would be slow, and are too small to count.
    least = np.log(np.finfo(dtype).tiny) + 10
    for rows in row_chunks(*scores.shape):
        logits = np.subtract(scores[rows], peaks[rows, None], dtype=dtype)
        with np.errstate(over="ignore"):  # A mask may be the least float.
            logits *= float(beta)
        np.maximum(logits, least, out=logits)
        terms = np.exp(logits)
        sums[0, rows] = terms @ ones
        terms *= logits
        sums[1, rows] = terms @ ones
        sums[2, rows] = np.einsum("ij,ij->i", terms, logits)
    mean, square = sums[1:] / sums[0]
    return np.array([-(weights @ mean), weights @ (square - mean**2)])


def _row_means(scores: Array) -> Array:
    """The mean of each row's finite scores."""
    n_columns = scores.shape[1]
    with np.errstate(invalid="ignore"):
        means: Array = scores @ np.full(n_columns, 1 / n_columns, np.result_type(scores, "f4"))
    is_masked = ~np.isfinite(means)
    means[is_masked] = scores[is_masked].mean(1, where=scores[is_masked] > -np.inf)
    return means


def _gaps_to_second(scores: Array, peaks: Array) -> Array:
    """How far each row's runner-up lies below its peak; 0 where it has none."""
    second = np.max(scores, 1, where=scores < peaks[:, None], initial=-np.inf)
    return np.where(second > -np.inf, peaks - second, 0)


def _warn(cause: str, remedy: str) -> None:
    warn_caller(
        f"{cause}, so no finite temperature is best, and it is {remedy}. Calibrate on "
        "more held-out rows, and check their labels."
    )

"""Label shift: new class shares, while each class looks as it did.

PriorAdapter estimates the shares. Tests tell whether they have changed, and whether they explain
the batch.
"""

from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.optimize import brentq
from scipy.special import chdtrc

from skbacon._calibration.base import Classifier
from skbacon._calibration.geometric.predict import GeometricMap, apply_geometric, base_logits
from skbacon._calibration.geometric.summary import (
    Histogram,
    Reference,
    confidence_of,
    drift_features,
)
from skbacon._core.arrays import Array, Batch, log_softmax, softmax
from skbacon._core.description import Description, to_proba
from skbacon._core.estimator import all_or_nothing
from skbacon._core.labels import Classes
from skbacon._core.meta_estimator import Wrapper
from skbacon._core.microaggregation import MIN_ROWS_IN_MEAN
from skbacon._core.naming import public
from skbacon._core.priors import log_ratio, read_priors
from skbacon._core.rows import Rows, Step
from skbacon._core.sampling import sample_stream
from skbacon._core.validation import as_floats, check_weights
from skbacon._core.warnings import warn_caller
from skbacon._core.wrappers import innermost

# A p-value under this counts as a change.
LEVEL = 0.01
# With fewer rows, neither a mean nor its noise can be estimated.
MIN_ROWS = 30

# If they are wrong, new shares may raise the log loss by this times the cube of the sensitivity.
_HARM_OF_SHARES = 4.0
# Under this sensitivity, an estimate magnifies any other change too much to be used at all.
_MIN_SENSITIVITY = 0.12
# The test of label shift has its full power with this many calibration rows a class. The allowed
# harm falls in proportion to that power, which is these with no histogram, and with no test.
_ROWS_FOR_FULL_POWER = 200
_POWER_OF_MEAN = 0.25
_POWER_OF_NO_TEST = 0.015
# It also falls with the test's p-value under the first of these, and is 0 under the second.
_DOUBTED_FIT = 0.05
_REJECTED_FIT = 1e-4
# A change that has no evidence keeps this weight, so that labels can still speak for it.
_MIN_WEIGHT = 1e-6

_MAX_EM_STEPS = 5000
_EM_TOLERANCE = 1e-6
# The class totals must be off by this many standard deviations of chance to count at all.
_MIN_DEVIATIONS = 1.0
# With this many rows a class or fewer, a row's own vote for its class sways the estimate, so a
# small change is shrunk harder.
_FEW_ROWS_PER_CLASS = 10
# Enough rows to find a drift that would mislead the estimate.
_ROWS_TO_TEST = 4000
# In the drift test the shares need only be rough, since it allows for their error.
_ROUGH_EM_STEPS = 20
# A smaller drift than this changes no probability enough to matter, however many rows show it.
_MIN_DRIFT_SIZE = 0.003
# A class has become rare if its share has fallen by this factor.
_RARE_RATIO = 0.5


@public
class PriorAdapter(Classifier, Wrapper):
    """Apply known class shares to a fitted classifier, or estimate them without labels.

    Probabilities are multiplied by ``priors_ / source_priors_`` and normalised. That is
    right under label shift: the classes' shares have changed, and each class looks the same.

    Estimated shares are applied only as far as the rows show them. A :class:`GeometricCalibrator`
    or a :class:`LogitCalibrator` tests whether label shift explains the batch, and stays as it is
    if not. Any other classifier has nothing to compare the rows with, so its shares move only a
    small part of the way. To get the test, calibrate its probabilities with a `LogitCalibrator`.

    Parameters
    ----------
    estimator : estimator
        A fitted classifier with ``predict_proba``, Pipelines and searches included. It is
        never refitted, and clones share it.
    priors : "uniform", dict, Series or array-like, default=None
        The new shares, which are applied as they are. By default `fit` estimates them.
    source_priors : "uniform", dict, Series or array-like, default=None
        The shares that the classifier's probabilities assume. By default its ``priors_``.
        For a network, with or without :class:`TemperatureScaler`, give its training shares.

    Attributes
    ----------
    priors_ : ndarray of shape (n_classes,)
        The shares that are applied, in the order of `classes_`. They lie between the next two.
    estimated_priors_ : ndarray of shape (n_classes,)
        The shares that the rows have if the change is label shift, by expectation-maximisation.
        If you know that it is, pass them as `priors`.
    source_priors_ : ndarray of shape (n_classes,)
        The old shares.
    classes_ : ndarray of shape (n_classes,)
        The labels, sorted.

    References
    ----------
    Saerens, Latinne and Decaestecker, "Adjusting the Outputs of a Classifier to New a
    Priori Probabilities", Neural Computation, 2002.

    Examples
    --------
    >>> from skbacon import PriorAdapter, TemperatureScaler
    >>> X = [[2, 0]] * 10 + [[0, 2]] * 10
    >>> model = TemperatureScaler().fit(X, [0] * 9 + [1, 0] + [1] * 9)
    >>> X_new = [[2, 0]] * 700 + [[0, 2]] * 300
    >>> adapter = PriorAdapter(model, source_priors="uniform").fit(X_new)
    >>> adapter.estimated_priors_.round(2), adapter.priors_.round(2)
    (array([0.75, 0.25]), array([0.58, 0.42]))
    """

    def __init__(self, estimator: Any, *, priors: Any = None, source_priors: Any = None) -> None:
        self.estimator = estimator
        self.priors = priors
        self.source_priors = source_priors

    @all_or_nothing
    def fit(
        self, X: Any = None, y: ArrayLike | None = None, sample_weight: ArrayLike | None = None
    ) -> Self:
        """Estimate the class shares of unlabelled inputs, unless `priors` gives them.

        Parameters
        ----------
        X : array-like, default=None
            Inputs of the classifier. Not needed if `priors` is given.
        y : None
            Ignored.
        sample_weight : array-like of shape (n_samples,), default=None
            How many times each row counts.

        Returns
        -------
        self
            The fitted adapter.
        """
        self._is_estimated = self.priors is None
        inner = self._wrap()
        self._set_classes(Classes.of_columns(np.asarray(self.estimator.classes_)))
        self.source_priors_ = self._find_source_priors(inner)
        if self.priors is not None:
            self.priors_ = read_priors(self.priors, self._classes)
            self.estimated_priors_ = self.priors_
            return self
        if X is None:
            raise ValueError("Pass unlabelled inputs X to estimate the shares from, or priors=.")
        proba, drift = _predict_and_test(inner, X, sample_weight)
        weights = check_weights(sample_weight, len(proba))
        source = self.source_priors_
        # The calibration rows, where they are known, add their own noise to the old shares.
        counts = inner.summary.reference["counts"] if inner.can_adapt else np.array([np.inf])
        estimate, p_value = estimate_shares(proba, weights, source, counts.sum())
        max_harm = harm_allowed_to_shares(sensitivity_of(proba, weights), drift)
        self.estimated_priors_ = estimate
        self.priors_ = source
        if p_value >= LEVEL:
            return self
        if not max_harm:
            warn_caller(
                "These rows do not show that only the class shares have changed, so the "
                "probabilities stay as they are. Pass priors= if you know the shares. If the "
                "inputs have drifted, use DriftAdapter."
            )
            return self

        proba = proba[_draw_by_weight(weights)].astype(np.float64).clip(1e-300, None)
        start = source
        if drift is not None and not drift.is_found:
            start = _free_scarce_classes(proba, source, estimate, counts < MIN_ROWS_IN_MEAN)
        self.priors_ = _safe_shares(proba * start / source, start, estimate, max_harm)
        return self

    def __skbacon_description__(self) -> Description:
        inner = self._wrapped()
        if inner.rule is not None:
            inner = inner.refusing_export(self, "A decision rule must be the outermost wrapper.")
        offset = Step(_add_offset, {"offset": log_ratio(self.priors_, self.source_priors_)})
        return inner._replace(
            steps=[*inner.steps, offset],
            predicts_most_probable=True,
            priors=self.priors_,
            implied_priors=self.priors_,
            is_wrapped=True,
        )

    def _relies_on(self, inner: Description) -> Mapping[str, Any]:
        if inner.is_multilabel or (inner.source.options and inner.source.options.class_axis):
            raise ValueError(
                "PriorAdapter needs one row a sample, with probabilities that sum to 1. Flatten "
                "tokens or pixels to rows."
            )
        return {"source priors": self._find_source_priors(inner).round(12).tolist()}

    def _find_source_priors(self, inner: Description) -> Array:
        # An estimate must start from the shares that the probabilities really have.
        declared = inner.implied_priors if self._is_estimated else inner.priors
        classes = Classes.of_columns(np.asarray(self.estimator.classes_))
        if self.source_priors is not None:
            source = read_priors(self.source_priors, classes, "source_priors")
        elif declared is not None:
            source = read_priors(declared, Classes.of_columns(classes.labels))
        else:
            raise ValueError(
                f"The {type(innermost(self.estimator)[0]).__name__} has no priors_. Pass "
                "source_priors=, the class shares of the rows that the network was trained on."
            )
        if not source.all():
            raise ValueError("source_priors must be positive: a share of 0 cannot be undone.")
        return source

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = False
        return tags


class SharesEstimate(NamedTuple):
    """The estimated class shares of a batch."""

    shares: Array
    # Of the hypothesis that they are still the source's.
    p_value: float


def estimate_shares(proba: Array, weights: Array, source: Array, n_source: float) -> SharesEstimate:
    """The most probable shares under a Dirichlet prior about `source`, which `proba` assumes.

    The prior is as wide as the class totals show it to be, beyond chance. So the shares stay as
    they were if nothing has changed. `source` was counted on `n_source` rows.
    """
    proba = proba.astype(np.float64, copy=False)
    n_rows = weights.sum()
    n_classes = len(source)
    p_value = shares_p_value(proba, weights, source, 1 / n_rows + 1 / n_source)
    totals = weights @ proba / n_rows
    sensitivity = sensitivity_of(proba, weights)
    chi_squared = n_rows * ((totals - source) ** 2 / source).sum() / sensitivity
    freedom = n_classes - 1
    excess = chi_squared - freedom - _MIN_DEVIATIONS * np.sqrt(2 * freedom)
    if excess <= 0:
        return SharesEstimate(source, p_value)

    # In rows a class, by the method of moments. One row keeps a class from being driven to zero.
    strength = max(n_rows * sensitivity * freedom / n_classes / excess, 1)
    strength *= 1 + (strength - 1) * min(_FEW_ROWS_PER_CLASS * n_classes / n_rows, 1)
    prior = strength * n_classes * source
    shares = expectation_maximisation(proba, weights, source, prior, _MAX_EM_STEPS)
    return SharesEstimate(shares, p_value)


def expectation_maximisation(
    proba: Array, weights: Array, source: Array, prior: Array | float, max_steps: int
) -> Array:
    """The likeliest shares, with `prior` extra rows in each class.

    `proba` are the rows' probabilities under the shares `source`.
    """
    shares = source
    for _ in range(max_steps):
        previous = shares
        ratio = shares / source
        counts = ratio * ((weights / (proba @ ratio)) @ proba) + prior
        shares = counts / counts.sum()
        if np.abs(shares / previous - 1).max() < _EM_TOLERANCE:
            break
    return shares


def sensitivity_of(proba: Array, weights: Array) -> float:
    """The share of a label shift that shows in the class totals, from 0 to 1.

    It is also the share of a count's variance that they have. It is a mean over the classes, since
    a class's own is too noisy when it has few rows.
    """
    totals, variances = _class_moments(proba, weights)
    is_seen = (totals > 0) & (totals < 1)
    ratios = variances[is_seen] / (totals * (1 - totals))[is_seen]
    return float(np.clip(ratios.mean(), 1e-6, 1)) if is_seen.any() else 1.0


def shares_p_value(proba: Array, weights: Array, source: Array, variance: float) -> float:
    """Test for label shift: compare the class totals with `source`, on the scale of counts.

    `variance` is 1/n, summed over the two samples.
    """
    totals, variances = _class_moments(proba, weights)
    scaled_variances = variances / source
    # A row's probabilities sum to 1, which takes one degree of freedom from the totals.
    trace_of_square = (scaled_variances**2).sum() * len(source) / (len(source) - 1)
    statistic = ((totals - source) ** 2 / source).sum() / variance
    return _satterthwaite_p_value(statistic, scaled_variances.sum(), trace_of_square)


class Drift(NamedTuple):
    """How far a batch lies from any mixture of the calibration classes."""

    p_value: float
    # The squared distance beyond chance, over the variance of one row.
    size: float
    # How much it means if the tests find nothing, from 0 to 1.
    power: float = 1.0

    @property
    def is_found(self) -> bool:
        """Whether it is beyond chance, and large enough to matter."""
        return self.p_value < LEVEL and self.size > _MIN_DRIFT_SIZE


def measure_drift(reference: Reference, state: GeometricMap, rows: Rows) -> Drift:
    """Test whether label shift fails to explain the rows' mean, or their scores' histogram."""
    if rows.n_rows < MIN_ROWS:
        return Drift(1.0, 0.0, _POWER_OF_MEAN)
    logits = base_logits(state, rows.scores)
    proba = softmax(logits)
    source = reference["shares"]
    shares = expectation_maximisation(
        proba.astype(np.float64), np.ones(rows.n_rows), source, 1.0, _ROUGH_EM_STEPS
    )
    proba *= (shares / source).astype(proba.dtype)
    proba /= proba.sum(1, keepdims=True)
    of_mean = _test_mean(reference, drift_features(state, rows, logits), proba)
    power = min(reference["counts"].mean() / _ROWS_FOR_FULL_POWER, 1.0)
    if reference["histogram"] is None:
        return of_mean._replace(power=min(power, _POWER_OF_MEAN))
    is_rare = shares < _RARE_RATIO * source
    of_histogram = _test_histogram(reference["histogram"], logits, shares, is_rare)
    first = min(of_mean, of_histogram, key=lambda each: (not each.is_found, each.p_value))
    size = of_mean.size if of_mean.is_found else first.size
    return Drift(min(2 * first.p_value, 1.0), size, power)


def harm_allowed_to_shares(sensitivity: float, drift: Drift | None) -> float:
    """The share by which estimated shares may raise the log loss if they are wrong.

    The worse a model tells the classes apart, the more any other change looks like label shift.
    """
    max_harm = _HARM_OF_SHARES * max(sensitivity**3 - _MIN_SENSITIVITY**3, 0.0)
    if drift is None:
        return _POWER_OF_NO_TEST * max_harm
    max_harm *= drift.power
    if drift.size <= _MIN_DRIFT_SIZE:
        return max_harm
    return max_harm * min(drift.p_value / _DOUBTED_FIT, 1) if drift.p_value > _REJECTED_FIT else 0.0


def largest_safe_weight(
    unchanged: Array, changed_by: Callable[[float], Array], max_harm: float, max_weight: float
) -> float:
    """The most weight for a change that adds `max_harm` to the log loss if `unchanged` is right.

    `unchanged` and ``changed_by(weight)`` are log-probabilities. The harm is a share of that loss.
    """
    proba = np.exp(unchanged, dtype=np.float64)
    entropy = max(-float(np.vdot(proba, unchanged)), 1e-9)

    def excess(weight: float) -> float:
        return float(np.vdot(proba, unchanged - changed_by(weight))) / entropy - max_harm

    if excess(max_weight) <= 0:
        return max_weight
    if excess(_MIN_WEIGHT) >= 0:
        return _MIN_WEIGHT
    return float(brentq(excess, _MIN_WEIGHT, max_weight, rtol=1e-6))


def _safe_shares(proba: Array, start: Array, estimate: Array, max_harm: float) -> Array:
    """Move the shares from `start`, which `proba` assumes, toward `estimate` as far as is safe."""

    def shares_at(weight: float) -> Array:
        return np.asarray((1 - weight) * start + weight * estimate)

    def log_proba_at(weight: float) -> Array:
        return np.asarray(log_softmax(np.log(proba) + log_ratio(shares_at(weight), start)))

    return shares_at(largest_safe_weight(log_proba_at(0.0), log_proba_at, max_harm, 1.0))


def _free_scarce_classes(proba: Array, source: Array, estimate: Array, is_scarce: Array) -> Array:
    """The old share of a class with hardly any calibration rows is a guess, and no safe choice.

    So such a class starts nearer its estimate, by as much as the model tells it from the others.
    """
    adapted = softmax(np.log(proba) + log_ratio(estimate, source))
    totals, variances = _class_moments(adapted, np.ones(len(proba)))
    sensitivities = variances / (totals * (1 - totals) + 1e-12)
    start = source * (estimate / source) ** (sensitivities * is_scarce)
    return np.asarray(start / start.sum())


def _test_mean(reference: Reference, features: Array, proba: Array) -> Drift:
    """Subtract from each row the class means that it should have, and test the mean of the rest.

    Under any shares that is about normal, with the noise of the batch's mean and of the class
    means. Its covariance is taken from the batch, which the whitening has not seen.
    """
    n_rows = len(features)
    residuals = features @ reference["transform"] - proba @ reference["centres"]
    mean = residuals.mean(0, dtype=np.float64)
    residuals -= mean.astype(residuals.dtype)
    covariance = (residuals.T @ residuals) / (n_rows - 1) + np.diag(reference["prior_noise"])
    trace = float(covariance.trace())

    # A class with no rows counts as half a row. With few rows for the axes, those were fitted to
    # the same noise as the means.
    counts = reference["counts"]
    noise_of_means = (proba.mean(0) ** 2 / np.maximum(counts, 0.5)).sum()
    noise = 1 / n_rows + noise_of_means * (1 + len(mean) / counts.sum())
    statistic = float(mean @ mean) / noise
    p_value = _satterthwaite_p_value(statistic, trace, float(np.square(covariance).sum()))
    return Drift(p_value, max(statistic - trace, 0) * noise / max(trace, 1e-300))


def _test_histogram(histogram: Histogram, logits: Array, shares: Array, is_rare: Array) -> Drift:
    """A χ² test of the rows' confidence, where a rare class is predicted and where a common one is.

    Under label shift, the model's usual errors still send some rows to the rare classes. A queue
    of rows that were picked by their prediction has none.
    """
    n_rows, n_classes = logits.shape
    n_bins = len(histogram["edges"]) + 1
    bins = np.searchsorted(histogram["edges"], confidence_of(logits))
    cells = logits.argmax(1) * n_bins + bins
    observed = np.bincount(cells, minlength=n_classes * n_bins).reshape(n_classes, n_bins)
    # Half a row that is predicted right stands in for a class that has none.
    counts = histogram["counts"] + np.eye(n_classes)[:, :, None] / (2 * n_bins)
    n_of_class = counts.sum((1, 2))
    frequencies = counts / n_of_class[:, None, None]
    by_cell = frequencies.reshape(n_classes, -1).T * shares
    shares = expectation_maximisation(by_cell, observed.ravel(), shares, 1e-9, _ROUGH_EM_STEPS)

    groups = np.stack([is_rare, ~is_rare])
    expected = n_rows * groups @ np.einsum("k,kij->ij", shares, frequencies)
    # The expected counts have the calibration rows' noise. Square roots steady the variances.
    noise = n_rows**2 * groups @ np.einsum("k,kij->ij", shares**2 / n_of_class, frequencies)
    is_used = expected > 0
    gaps = np.sqrt(groups @ observed + 3 / 8) - np.sqrt(expected + 3 / 8)
    statistic = 4 * (gaps[is_used] ** 2 / (1 + noise[is_used] / expected[is_used])).sum()
    freedom = max(is_used.sum() - 1, 1)
    return Drift(float(chdtrc(freedom, statistic)), max(statistic - freedom, 0) / n_rows)


def _predict_and_test(
    inner: Description, X: Any, sample_weight: ArrayLike | None
) -> tuple[Array, Drift | None]:
    """The classifier's probabilities, and the test of label shift if it remembers its rows."""
    if not inner.can_adapt:
        return inner.predict(X), None
    summary = inner.summary
    stream = inner.read(X)
    last_steps = [Step(apply_geometric, summary.map), *summary.after]
    proba = []

    # One pass of the network gives both the probabilities and the sample.
    def predicted_batches() -> Iterator[Rows]:
        for batch in stream.apply(summary.before):
            proba.append(stream.replay(batch).scores(last_steps, to_proba))
            yield Rows(batch.scores, batch.vectors)

    weights = None if sample_weight is None else as_floats(sample_weight, "sample_weight")
    batches = Rows.read(None, weights).attach(predicted_batches())
    sample, _ = sample_stream(batches, _ROWS_TO_TEST)
    sample = sample.take(_draw_by_weight(sample.weights))
    return np.concatenate(proba), measure_drift(summary.reference, summary.map, sample)


def _draw_by_weight(weights: Array) -> Array:
    """Evenly spaced rows among the copies that the weights stand for."""
    ends = np.cumsum(weights)
    n_rows = int(np.clip(ends[-1].round(), 1, _ROWS_TO_TEST))
    return np.asarray(np.searchsorted(ends, (np.arange(n_rows) + 0.5) * ends[-1] / n_rows))


def _add_offset(state: dict[str, Batch], rows: Rows) -> Rows:
    return rows._replace(scores=rows.scores + state["offset"])


def _class_moments(proba: Array, weights: Array) -> tuple[Array, Array]:
    """The weighted mean and variance of each class's probability."""
    means = weights @ proba / weights.sum()
    return means, np.einsum("i,ij,ij->j", weights, proba, proba) / weights.sum() - means**2


def _satterthwaite_p_value(statistic: float, trace: float, trace_of_square: float) -> float:
    """The tail of a normal vector's squared length, from two traces of its covariance."""
    if not trace_of_square > 0:  # The rows are all alike.
        return float(statistic <= 1e-12)
    return float(chdtrc(trace**2 / trace_of_square, statistic * trace / trace_of_square))

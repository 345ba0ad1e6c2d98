"""Adapt a fitted calibrator to unlabelled rows from production."""

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import ndtri

from skbacon._arrays.operations import Array, softmax
from skbacon._base.calibrator import Classifier
from skbacon._base.description import (
    Description,
    Summary,
)
from skbacon._base.estimator import all_or_nothing
from skbacon._base.wrapper import Wrapper
from skbacon._inputs.priors import check_priors, log_ratio, read_priors
from skbacon._inputs.validation import check_count
from skbacon._inputs.warnings import warn_caller
from skbacon._inputs.wrappers import innermost
from skbacon._maps.drift import repair
from skbacon._maps.drift.detection import LEVEL, MIN_ROWS, measure_drift
from skbacon._maps.priors import estimate_shares
from skbacon._streams.outputs import Outputs, Step
from skbacon._streams.reservoir import Reservoir, keep_rows

# More rows than this, or than this many a class, hardly improve the repair.
_MAX_ROWS, _MAX_ROWS_PER_CLASS = 10_000, 20
# The standard deviation of the estimated accuracy's error under drift, beyond sampling noise.
_DRIFT_ERROR = 0.055
# The same where no drift is found, for drift that is too slight to be found.
_STEADY_ERROR = 0.005
_COVERAGE = 0.95


class DriftAdapter(Classifier, Wrapper):
    """Say what has changed in unlabelled rows, repair the probabilities, and estimate the accuracy.

    If the inputs have drifted, it moves their mean back toward the calibration rows', softens
    the scores, and draws the class totals toward the likeliest priors. If only the class shares
    have changed, it applies the new ones. If nothing has, the probabilities stay as they were.

    No method can see a change in what the labels mean, or any other that leaves the inputs
    looking the same. That takes new labels.

    Parameters
    ----------
    estimator : estimator
        A fitted :class:`GeometricCalibrator` or :class:`LogitCalibrator`, also inside a Pipeline,
        a search or a :class:`HoldoutCalibrator`. It is never refitted, and clones share it.
    priors : "uniform", dict, Series or array-like, default=None
        The class shares of the new rows, if they are known. By default they are estimated.
    window : int, default=None
        Adapt to only this many of the latest rows, and forget older ones. By default the
        adapter keeps a uniform sample of all that it has seen: 10,000 rows, or 20 a class.

    Attributes
    ----------
    drift_ : {"none", "priors", "inputs"}
        What has changed, at the 1% level. ``"inputs"`` may include the priors, and is not
        reported for a drift that is too small to matter.
    p_value_ : float
        Of the hypothesis that each class's inputs are as they were, whatever the class shares.
    priors_p_value_ : float
        Of the hypothesis that the class shares are as they were. It means little under drift.
    priors_ : ndarray of shape (n_classes,)
        The class shares that the probabilities assume.
    expected_accuracy_ : float
        Of this adapter's predictions on the rows that it was given.
    expected_accuracy_interval_ : tuple of float
        A 95% interval for that accuracy.
    n_samples_seen_ : int
        How many rows it has been given.
    classes_ : ndarray of shape (n_classes,)
        The labels, sorted.

    Examples
    --------
    >>> import numpy as np
    >>> from skbacon import DriftAdapter, GeometricCalibrator, OutputLayer
    >>> random = np.random.default_rng(0)
    >>> y = random.integers(3, size=2000)
    >>> X = 3 * np.eye(3, 8)[y] + random.normal(size=(2000, 8))
    >>> model = GeometricCalibrator(OutputLayer(np.eye(3, 8))).fit(X[:1000], y[:1000])
    >>> DriftAdapter(model).fit(X[1000:]).drift_
    'none'
    >>> drifted = X[1000:] + [3, 0, 0, 2, 2, 2, 2, 2]
    >>> adapter = DriftAdapter(model).fit(drifted)
    >>> adapter.drift_, adapter.score(drifted, y[1000:]) > model.score(drifted, y[1000:]) + 0.1
    ('inputs', True)
    """

    def __init__(self, estimator: Any, *, priors: Any = None, window: int | None = None) -> None:
        self.estimator = estimator
        self.priors = priors
        self.window = window

    @all_or_nothing
    def fit(self, X: Any, y: ArrayLike | None = None) -> Self:
        """Adapt to unlabelled rows. With fewer than 30, it warns and changes nothing.

        Parameters
        ----------
        X : array-like
            Inputs of the estimator.
        y : None
            Ignored.

        Returns
        -------
        self
            The fitted adapter.
        """
        return self._add_batch(X, None)

    @all_or_nothing
    def partial_fit(self, X: Any, y: ArrayLike | None = None) -> Self:
        """Add a batch of a stream, and adapt to all the rows that are kept.

        Parameters
        ----------
        X : array-like
            Inputs of the estimator.
        y : None
            Ignored.

        Returns
        -------
        self
            The fitted adapter.
        """
        if not hasattr(self, "classes_"):
            return self._add_batch(X, None)
        self._wrapped()
        if (self.window is None) != self._is_sampling:
            raise ValueError("window has changed to or from None since the last batch. Call fit.")
        return self._add_batch(X, self._kept)

    def _add_batch(self, X: Any, kept: Reservoir | None) -> Self:
        check_priors(self.priors)
        if self.window is not None:
            check_count("window", self.window, MIN_ROWS)
        inner = self._wrap()
        if (summary := inner.summary) is None or not inner.can_adapt:
            raise _cannot_adapt(self.estimator)
        self._set_classes(inner.classes)
        priors = None if self.priors is None else read_priors(self.priors, self._classes)

        most = self.window or max(_MAX_ROWS, _MAX_ROWS_PER_CLASS * len(self.classes_))
        self._is_sampling = self.window is None
        batches = inner.read(X, in_order=False).apply(summary.before)
        self._kept: Reservoir = keep_rows(kept, batches, most, latest=not self._is_sampling)
        self.n_samples_seen_ = self._kept["n_seen"]
        proba = self._adapt(
            inner, summary, Outputs(self._kept["scores"], self._kept["vectors"]), priors
        )
        self._estimate_accuracy(proba, summary.reference["counts"].sum())
        return self

    def _adapt(
        self, inner: Description, summary: Summary, rows: Outputs, priors: Array | None
    ) -> Array:
        """Set what has changed and its repair. Return the rows' repaired probabilities."""
        reference, geometric = summary.reference, summary.map
        source = np.asarray(inner.implied_priors if priors is None else inner.priors)
        drift = measure_drift(reference, geometric, rows)
        self.p_value_, self.priors_p_value_ = drift.p_value, 1.0
        if drift.is_found:
            found = repair.fit_repair(
                reference, geometric, rows, summary.weight, drift, source, priors
            )
            self.drift_, self._repair, self.priors_ = "inputs", found.state, found.priors
            return found.proba

        self._repair = repair.no_repair(geometric)
        scores = repair.log_proba_under(self._repair, rows)
        self.drift_, self.priors_ = "none", np.asarray(inner.priors)
        if rows.n_rows < MIN_ROWS:
            warn_caller(
                f"{rows.n_rows} rows are too few to tell what has changed, so the model is left as "
                f"it is. Pass at least {MIN_ROWS}, or add batches with partial_fit."
            )
        else:
            estimate = estimate_shares(
                np.exp(scores), np.ones(rows.n_rows), source, reference["counts"].sum()
            )
            self.priors_p_value_ = estimate.p_value
            if estimate.p_value < LEVEL:
                self.drift_ = "priors"
                priors = estimate.shares if priors is None else priors
        if priors is not None:
            self.priors_, self._repair["bias"] = priors, log_ratio(priors, source)
        return np.asarray(softmax(scores + self._repair["bias"]))

    def _estimate_accuracy(self, proba: Array, n_calibration: int) -> None:
        confidence = proba.max(1).astype(np.float64)
        # The luck of these rows and of the calibration rows, and the repair's own error.
        variance = np.mean(confidence * (1 - confidence)) * (1 / len(proba) + 1 / n_calibration)
        error = _DRIFT_ERROR if self.drift_ == "inputs" else _STEADY_ERROR
        reach = float(ndtri((1 + _COVERAGE) / 2) * np.sqrt(variance + error**2))
        self.expected_accuracy_ = accuracy = float(confidence.mean())
        self.expected_accuracy_interval_ = max(accuracy - reach, 0.0), min(accuracy + reach, 1.0)

    def __skbacon_description__(self) -> Description:
        inner = self._wrapped()
        assert inner.summary is not None
        steps = [
            *inner.summary.before,
            Step(repair.apply_repair, self._repair),
            *inner.summary.after,
        ]
        return inner._replace(
            steps=steps, priors=self.priors_, implied_priors=self.priors_, is_wrapped=True
        )

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = False
        return tags


def _cannot_adapt(estimator: Any) -> Exception:
    last = innermost(estimator)[0]
    if hasattr(last, "inner_layers_"):
        return ValueError(
            "This calibrator keeps no summary of its calibration rows, since release 0.1.0 stored "
            "it. Refit it with this release."
        )
    return TypeError(
        "DriftAdapter needs a GeometricCalibrator or a LogitCalibrator, which remember their "
        f"calibration rows, but the estimator ends in a {type(last).__name__}. Calibrate with one "
        "of those."
    )

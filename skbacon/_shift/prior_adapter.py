"""Adapt a fitted classifier to other class shares."""

from collections.abc import Mapping
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.exceptions import ConvergenceWarning

from skbacon._calibration.base import Classifier
from skbacon._calibration.geometric.predict import apply_geometric
from skbacon._core.arrays import Array
from skbacon._core.description import (
    Description,
    to_proba,
)
from skbacon._core.estimator import all_or_nothing
from skbacon._core.labels import Classes
from skbacon._core.meta_estimator import Wrapper
from skbacon._core.naming import public
from skbacon._core.priors import log_ratio, read_priors
from skbacon._core.rows import Rows, Step
from skbacon._core.sampling import keep_rows
from skbacon._core.validation import check_weights
from skbacon._core.warnings import warn_caller
from skbacon._core.wrappers import innermost
from skbacon._shift.detection import LEVEL, measure_drift
from skbacon._shift.priors import MIN_SENSITIVITY, add_offset, estimate_shares, sensitivity_of

# Enough rows to find a drift that would mislead the estimate.
_ROWS_TO_TEST = 4000


@public
class PriorAdapter(Classifier, Wrapper):
    """Apply known class shares to a fitted classifier, or estimate them without labels.

    Probabilities are multiplied by ``priors_ / source_priors_`` and normalised. That is
    right when the classes' shares have changed and each class still looks the same. The
    estimate is only as good as the classifier's calibration. If the inputs may have drifted,
    use :class:`DriftAdapter`: this warns of that only for a :class:`GeometricCalibrator` or a
    :class:`LogitCalibrator`, which can tell.

    Parameters
    ----------
    estimator : estimator
        A fitted classifier with ``predict_proba``, Pipelines and searches included. It is
        never refitted, and clones share it.
    priors : "uniform", dict, Series or array-like, default=None
        The new shares. By default `fit` estimates them by expectation-maximisation, shrunk
        toward the old shares unless the class totals are off beyond chance.
    source_priors : "uniform", dict, Series or array-like, default=None
        The shares that the classifier's probabilities assume. By default its ``priors_``.
        For a network, with or without :class:`TemperatureScaler`, give its training shares.

    Attributes
    ----------
    priors_ : ndarray of shape (n_classes,)
        The new shares, in the order of `classes_`.
    source_priors_ : ndarray of shape (n_classes,)
        The old shares.
    classes_ : ndarray of shape (n_classes,)
        The labels, sorted.

    References
    ----------
    Saerens, Latinne and Decaestecker, "Adjusting the Rows of a Classifier to New a
    Priori Probabilities", Neural Computation, 2002.

    Examples
    --------
    >>> from skbacon import PriorAdapter, TemperatureScaler
    >>> X = [[2, 0]] * 10 + [[0, 2]] * 10
    >>> model = TemperatureScaler().fit(X, [0] * 9 + [1, 0] + [1] * 9)
    >>> X_new = [[2, 0]] * 700 + [[0, 2]] * 300
    >>> PriorAdapter(model, source_priors="uniform").fit(X_new).priors_.round(2)
    array([0.75, 0.25])
    """

    def __init__(self, estimator: Any, *, priors: Any = None, source_priors: Any = None):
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
            return self
        if X is None:
            raise ValueError("Pass unlabelled inputs X to estimate the shares from, or priors=.")
        proba = self._checked_proba(inner, X)
        weights = check_weights(sample_weight, len(proba))
        found = estimate_shares(proba, weights, self.source_priors_)
        if not found.has_converged:
            warn_caller(
                "The class shares did not converge: the classifier barely tells the classes apart. "
                "Pass priors= if you know them.",
                ConvergenceWarning,
            )
        elif found.p_value < LEVEL and sensitivity_of(proba, weights) < MIN_SENSITIVITY:
            warn_caller(
                "These rows cannot tell new class shares from another part of the same "
                "population, such as sicker patients: the classifier tells the classes apart too "
                "little. The shares may be far off. Pass priors= if you know them, or use "
                "DriftAdapter, which prefers the smaller change and learns from a few labels."
            )
        self.priors_ = found.shares
        return self

    def _checked_proba(self, inner: Description, X: Any) -> Array:
        """The classifier's probabilities, with a warning if it can tell that the inputs drifted."""
        if (summary := inner.summary) is None or inner.is_wrapped:
            return inner.predict(X)
        kept, parts, stream = None, [], inner.read(X)
        rest = [Step(apply_geometric, summary.map), *summary.after]
        for batch in stream.apply(summary.before):
            kept = keep_rows(kept, [batch], _ROWS_TO_TEST, latest=False)
            parts.append(stream.replay(batch).scores(rest, to_proba))
        assert kept is not None
        drift = measure_drift(summary.reference, summary.map, Rows(kept["scores"], kept["vectors"]))
        if drift.is_found:
            warn_caller(
                f"The inputs have drifted (p = {drift.p_value:.1g}), which PriorAdapter will "
                "mistake for new class shares. Use DriftAdapter, which tells the two apart."
            )
        return np.concatenate(parts)

    def __skbacon_description__(self) -> Description:
        inner = self._wrapped()
        if inner.rule is not None:
            inner = inner.refusing_export(self, "A decision rule must be the outermost wrapper.")
        offset = Step(add_offset, {"offset": log_ratio(self.priors_, self.source_priors_)})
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

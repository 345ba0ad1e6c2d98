"""Adapt a fitted classifier to other class shares."""

from collections.abc import Callable
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.exceptions import ConvergenceWarning, NotFittedError

from skbacon._arrays import Array
from skbacon._calibrators.base import Calibrator, all_or_nothing, log_of
from skbacon._calibrators.priors import log_ratio, read_priors
from skbacon._network.step import SharesTrained
from skbacon._validation import check_probabilities, check_weights
from skbacon._warnings import warn_caller
from skbacon._wrappers import innermost

_MAX_STEPS = 10_000


class PriorAdapter(Calibrator, SharesTrained):
    """Apply known class shares to a fitted classifier, or estimate them without labels.

    Probabilities are multiplied by ``priors_ / source_priors_`` and normalised. That is
    right when the classes' shares have changed and each class still looks the same. The
    estimate is only as good as the classifier's calibration.

    Parameters
    ----------
    estimator : estimator
        A fitted classifier with ``predict_proba``, Pipelines and searches included. It is
        never refitted, and clones share it.
    priors : "uniform", dict, Series or array-like, default=None
        The new shares. By default `fit` estimates them by expectation-maximisation,
        counting one extra row for each class so that none is driven to zero.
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
    Saerens, Latinne and Decaestecker, "Adjusting the Outputs of a Classifier to New a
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

    _shared = ("estimator",)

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
        if not (hasattr(self.estimator, "predict_proba") and hasattr(self.estimator, "classes_")):
            raise NotFittedError(
                "PriorAdapter needs a fitted classifier, with classes_ and predict_proba. "
                f"Fit the {type(self.estimator).__name__}, or for a network, a calibrator on it."
            )
        labels = np.asarray(self.estimator.classes_)
        self._order = np.argsort(labels)
        self.classes_ = labels[self._order]
        for name in "n_features_in_", "feature_names_in_":
            if hasattr(self.estimator, name):
                setattr(self, name, getattr(self.estimator, name))
        self.source_priors_ = self._find_source_priors()
        if self.priors is not None:
            self.priors_ = read_priors(self.priors, self.classes_, is_sorted=self._is_sorted)
        elif X is None:
            raise ValueError("Pass unlabelled inputs X to estimate the shares from, or priors=.")
        else:
            proba = self._source_proba(X)
            weights = check_weights(sample_weight, len(proba))
            self.priors_ = _estimate_shares(proba, weights, self.source_priors_)
        return self

    def _map_scores(self, finish: Callable[[Array], Array], X: Any) -> Array:
        if not np.array_equal(self._find_source_priors(), self.source_priors_):
            raise ValueError("The classifier's priors have changed. Fit the PriorAdapter again.")
        offset = log_ratio(self.priors_, self.source_priors_)
        return self._map_proba(lambda rows: finish(log_of(rows) + offset), self._source_proba, X)

    def _source_proba(self, X: Any) -> Array:
        proba = np.asarray(self.estimator.predict_proba(X))
        check_probabilities(proba, "The classifier's predict_proba")
        return self._sort_columns(proba)

    def _find_source_priors(self) -> Array:
        if self.source_priors is not None:
            source = read_priors(
                self.source_priors, self.classes_, is_sorted=self._is_sorted, name="source_priors"
            )
        elif hasattr(model := innermost(self.estimator)[0], "priors_"):
            assumed = getattr(model, "_assumed_priors", model.priors_)
            source = read_priors(np.asarray(assumed)[self._order], self.classes_)
        else:
            raise ValueError(
                f"The {type(model).__name__} has no priors_. Pass source_priors=, the class "
                "shares of the rows that the network was trained on."
            )
        if not source.all():
            raise ValueError("source_priors must be positive: a share of 0 cannot be undone.")
        return source

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = False
        return tags


def _estimate_shares(proba: Array, weights: Array, source: Array) -> Array:
    """The most probable shares under a Dirichlet prior of one row a class."""
    proba, shares = proba.astype(np.float64, copy=False), source
    for _ in range(_MAX_STEPS):
        ratio = shares / source
        counts = ratio * ((weights / (proba @ ratio)) @ proba) + 1
        shares, before = counts / counts.sum(), shares
        if np.abs(shares / before - 1).max() < 1e-7:
            return np.asarray(shares)
    warn_caller(
        "The class shares did not converge: the classifier barely tells the classes apart. "
        "Pass priors= if you know them.",
        ConvergenceWarning,
    )
    return shares

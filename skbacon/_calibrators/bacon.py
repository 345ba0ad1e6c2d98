"""The Bayesian confidence estimator."""

from numbers import Real
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import stats
from scipy.special import expit
from sklearn.utils.validation import check_is_fitted

from skbacon._arrays import Array, map_rows, row_chunks
from skbacon._calibrators import kde, parametric
from skbacon._calibrators.base import ColumnCalibrator, all_or_nothing
from skbacon._calibrators.distributions import lognormal_mass
from skbacon._calibrators.priors import count_shares, log_ratio, read_priors
from skbacon._calibrators.tables import look_up
from skbacon._calibrators.tempering import fit_beta
from skbacon._labels import preview, warn_if_mislabelled
from skbacon._limits import MAX_PARAMETRIC_CLASSES
from skbacon._validation import check_finite, check_option
from skbacon._warnings import warn_caller

# Added to c and to 1 − c before the logit, so that no one node can be certain.
_FLOOR = 1e-4
# Keeps every probability above 0 in float64, as logits span at most 18.4.
_MAX_BETA = 30.0
_TINY = 1e-300


class BaconClassifier(ColumnCalibrator):
    """Bayes' rule on the angles between a decision vector and the output weights.

    For node j at angle φ, the confidence is ``w_j P(φ | j) / Σ_i w_i P(φ | i)``, where
    ``w`` are the priors and ``P(φ | i)`` describes that node's angle on rows of label i.

    Fit it on rows that the network was not trained on. It can predict another class
    than the network does.

    Parameters
    ----------
    delta : float, default=0.45
        In degrees. With the paper's densities, P is the mass in φ ± delta. With kernel
        densities, it is the standard deviation of the Gaussian kernel.
    density : {"parametric", "kde"}, default="parametric"
        The paper's log-normal and Cauchy densities, or kernel densities.
    normalize : {"tempered", "sum"}, default="tempered"
        How `predict_proba` turns the confidences c into rows that sum to 1:
        ``softmax(β · logit c)`` with β fitted by log loss, or c over its row sum.
    priors : "uniform", dict, Series or array-like, default=None
        The class shares to expect, which need not sum to 1: the paper's weighted BACON.
        A sequence follows `classes_`. By default, the shares in ``y``.
    classes : array-like of shape (n_classes,), default=None
        The label of each column of ``X``. By default, the sorted labels of ``y``.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The labels, sorted. The attributes below follow this order.
    priors_ : ndarray of shape (n_classes,)
        The class shares that the probabilities assume.
    beta_ : float
        The fitted β, with ``normalize="tempered"``.
    lognorm_shape_, lognorm_loc_, lognorm_scale_ : ndarray of shape (n_classes,)
        With the paper's densities, each node's ``scipy.stats.lognorm`` on its own label.
    cauchy_loc_, cauchy_scale_ : ndarray of shape (n_classes, n_classes)
        With the paper's densities, the ``scipy.stats.cauchy`` of each (label, node).

    References
    ----------
    "The Bayesian Confidence (BACON) Estimator for Deep Neural Networks".

    Examples
    --------
    >>> from skbacon import BaconClassifier
    >>> angles = [[40, 80], [50, 75], [66, 64], [78, 45], [72, 52], [60, 63], [85, 41]]
    >>> bacon = BaconClassifier().fit(angles, ["cat"] * 3 + ["dog"] * 4)
    >>> bacon.predict([[45, 80], [80, 45]]).tolist()
    ['cat', 'dog']
    >>> bacon.predict_confidence([[45, 80]]).round(1)
    array([[0.9, 0. ]])
    """

    def __init__(
        self,
        *,
        delta: float = 0.45,
        density: str = "parametric",
        normalize: str = "tempered",
        priors: Any = None,
        classes: ArrayLike | None = None,
    ) -> None:
        self.delta = delta
        self.density = density
        self.normalize = normalize
        self.priors = priors
        self.classes = classes

    @all_or_nothing
    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Fit the densities of the angles, and β.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_classes)
            Angles in degrees of held-out rows, as from :class:`AngleTransformer`.
        y : array-like of shape (n_samples,)
            Their labels.
        sample_weight : array-like of shape (n_samples,), default=None
            How many times each row counts.

        Returns
        -------
        self
            The fitted calibrator.
        """
        self._check_options()
        for name in "beta", *parametric.Parameters._fields:  # Not every fit sets these.
            self.__dict__.pop(f"{name}_", None)
        # Copied, so that set_params without a new fit cannot mix two models.
        self._density, self._delta = self.density, float(self.delta)
        X, y, weights = self._read_calibration_set(X, y, sample_weight)
        n_classes = len(self.classes_)
        self.priors_ = self._shares = shares = count_shares(y, weights, n_classes)
        if self.priors is not None:
            self.priors_ = read_priors(self.priors, self.classes_, is_sorted=self._is_sorted)
        warn_if_mislabelled(X.argmin(1), y, n_classes)
        if X.max() <= np.pi:
            warn_caller("No angle exceeds π. X must be in degrees, not radians.")

        # β is fitted under the rows' own shares, so that priors are not raised to it.
        tempered = self.normalize == "tempered"
        both = tempered and self.priors is not None
        mixes = np.stack([shares, self.priors_] if both else [self.priors_])
        self._own, other = self._fit_densities(X, y, weights, mixes)
        self._other = np.log(other[-1])
        self._evidence = np.empty_like(self._own)
        for nodes in row_chunks(*self._own.shape):
            own = self._own[nodes] * mixes[0, nodes, None]
            c = _hold_ends(own / (own + other[0, nodes]), self._own[nodes], other[0, nodes])
            self._evidence[nodes] = np.log((c + _FLOOR) / (1 - c + _FLOOR)) if tempered else c
        if tempered:
            scores = map_rows(lambda rows: look_up(self._evidence, rows).astype(rows.dtype), X)
            beta = fit_beta(scores, y, weights, scores.argmax(1), warn=False)
            self.beta_ = min(beta, _MAX_BETA)
            self._offset = log_ratio(self.priors_, shares)
        return self

    def predict_confidence(self, X: ArrayLike) -> Array:
        """Return the paper's confidences.

        Each is one class against the rest, so a row does not sum to 1. An angle smaller
        than the start of its node's log-normal gets a confidence near 0, as in the paper.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_classes)
            Angles in degrees.

        Returns
        -------
        ndarray of shape (n_samples, n_classes)
            Columns in the order of `classes_`.
        """
        check_is_fitted(self, "classes_")
        return self._map_columns(self._confidence, X)

    def _confidence(self, X: Array) -> Array:
        if self._density == "kde":
            own = look_up(self._own, X)
        else:  # Not from the table, which would blunt the log-normal's edge.
            lognorm = self.lognorm_shape_, self.lognorm_loc_, self.lognorm_scale_
            own = lognormal_mass(X.astype(np.float64), self._delta, *lognorm)
        return np.asarray(expit(np.log(own * self.priors_ + _TINY) - look_up(self._other, X)))

    def _scores(self, X: Array) -> Array:
        evidence = look_up(self._evidence, X)
        if hasattr(self, "beta_"):
            evidence *= self.beta_
            evidence += self._offset
            return evidence
        # The paper's c, except on rows where its edge case would pick the class.
        c = self._confidence(X)
        agree = c.argmax(1) == evidence.argmax(1)
        return np.asarray(np.log(np.where(agree[:, None], c, evidence) + 1e-12))

    def _densities(self, angles: Array, node: int, label: int | None) -> list[Array]:
        """A node's density under its own label, then under `label` or all the others."""
        shares = self._shares * (np.arange(len(self._shares)) != node)
        if self._density == "kde":
            own, other = (
                look_up(t[[node]], angles[:, None])[:, 0] for t in (self._own, self._other)
            )
            rest = 1 - self.priors_[node]
            return [own, np.exp(other) / rest] if label is None and rest > 0 else [own]
        shape, loc, scale = self.lognorm_shape_, self.lognorm_loc_, self.lognorm_scale_
        own = stats.lognorm.pdf(angles, shape[node], loc[node], scale[node])
        loc, scale = self.cauchy_loc_[:, node], self.cauchy_scale_[:, node]
        each = stats.cauchy.pdf(angles[:, None], loc, scale)
        return [own, each @ shares / shares.sum() if label is None else each[:, label]]

    def _fit_densities(
        self, X: Array, y: Array, weights: Array, mixes: Array
    ) -> tuple[Array, Array]:
        n_classes = len(self.classes_)
        if self.density == "parametric" and n_classes > MAX_PARAMETRIC_CLASSES:
            raise ValueError(
                f"{n_classes:,} classes are past the limit of {MAX_PARAMETRIC_CLASSES:,} for "
                'the paper\'s K² densities. Pass density="kde".'
            )
        thin = _count_distinct(X[np.arange(len(y)), y], y, n_classes) < 3
        if thin.any():
            warn_caller(
                f"These classes have fewer than 3 distinct rows: {preview(self.classes_[thin])}. "
                "Their densities are pooled over all classes. Calibrate on more rows."
            )
        if self.density == "kde":
            return kde.tabulate(X, y, weights, self._delta, mixes)
        fit = parametric.fit_parameters(X, y, weights, thin)
        self.lognorm_shape_, self.lognorm_loc_, self.lognorm_scale_ = fit[:3]
        self.cauchy_loc_, self.cauchy_scale_ = fit[3:]
        return parametric.tabulate(fit, self._delta, mixes)

    def _check_options(self) -> None:
        check_option("density", self.density, "parametric", "kde")
        check_option("normalize", self.normalize, "tempered", "sum")
        is_number = isinstance(self.delta, Real) and not isinstance(self.delta, bool)
        if not (is_number and 1e-6 <= self.delta <= 180):
            raise ValueError(f"delta must be from 1e-6 to 180 degrees, got {self.delta!r}.")

    def _check_values(self, X: Array) -> None:
        low, high = X.min(), X.max()
        if not 0 <= low <= high <= 180:
            check_finite(X, "X")
            raise ValueError(
                f"{'Negative values' if low < 0 else 'Values above 180'} in data passed to "
                "BaconClassifier. X must be angles in degrees, as from AngleTransformer."
            )

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.positive_only = True
        return tags


def _hold_ends(c: Array, own: Array, other: Array) -> Array:
    """Beyond the bulk of the data, keep a smaller angle from meaning less confidence.

    The log-normal has no mass left of its start, so without this the surest inputs would
    score lowest. The arguments are tables, and the bulk lies between the two modes.
    """
    points = np.arange(c.shape[1])
    first, last = np.sort([own.argmax(1), other.argmax(1)], axis=0)[:, :, None]
    left, right = points <= first, points >= last
    rising = np.maximum.accumulate(np.where(left, c, 0)[:, ::-1], axis=1)[:, ::-1]
    falling = np.minimum.accumulate(np.where(right, c, 1), axis=1)
    return np.where(left, rising, np.where(right, falling, c))


def _count_distinct(values: Array, groups: Array, n_groups: int) -> Array:
    """How many distinct values each group has."""
    order = np.lexsort((values, groups))
    values, groups = values[order], groups[order]
    is_new = np.r_[True, (np.diff(values) != 0) | (np.diff(groups) != 0)]
    return np.bincount(groups[is_new], minlength=n_groups)

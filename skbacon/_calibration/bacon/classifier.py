"""The Bayesian confidence estimator."""

import math
from numbers import Real
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils.validation import check_is_fitted

from skbacon._calibration.bacon.combination import fit_combination
from skbacon._calibration.bacon.confidence import (
    BaconMap,
    apply_bacon,
    confidence,
    count_distinct_rows,
    fit_bacon,
    fit_tempering,
)
from skbacon._calibration.bacon.parametric import MIN_ROWS, Parameters
from skbacon._calibration.bacon.tables import MIN_STEPS
from skbacon._calibration.base import collect_paired
from skbacon._calibration.matrix import MatrixCalibrator
from skbacon._core.arrays import Array
from skbacon._core.description import (
    Description,
)
from skbacon._core.estimator import all_or_nothing
from skbacon._core.fingerprints import fingerprint, remember
from skbacon._core.labels import preview
from skbacon._core.limits import MAX_PARAMETRIC_CLASSES
from skbacon._core.naming import public
from skbacon._core.own_rows import watch_own_rows
from skbacon._core.pairing import warn_if_mislabelled
from skbacon._core.priors import read_priors
from skbacon._core.rows import Rows, Step, Stream
from skbacon._core.steps import column_steps
from skbacon._core.validation import check_finite, check_option
from skbacon._core.warnings import warn_caller

# Enough rows to measure the angles' spread, and to recognise the calibration rows later.
_SAMPLE_ROWS = 1000


@public
class BaconClassifier(MatrixCalibrator):
    """Bayes' rule on the angles between a decision vector and the output weights.

    For node j at angle φ, the confidence is ``w_j P(φ | j) / Σ_i w_i P(φ | i)``, where
    ``w`` are the priors and ``P(φ | i)`` describes that node's angle on rows of label i.
    That is the paper's number, which `predict_confidence` returns. `predict_proba` adds the
    cosine of φ to it, and is about as well calibrated as temperature scaling.

    Fit it on rows that the network was not trained on. It can predict another class
    than the network does. In `predict_proba`, a class with fewer than 40 rows has its
    densities shrunk toward those of all the classes together.

    Parameters
    ----------
    delta : float, default=0.45
        In degrees. With the paper's densities, P is the mass in φ ± delta. With kernel
        densities, it is the standard deviation of the Gaussian kernel.
    density : {"parametric", "kde"}, default="parametric"
        The paper's log-normal and Cauchy densities, or kernel densities.
    normalize : {"combined", "tempered", "sum"}, default="combined"
        How `predict_proba` turns the confidences c into rows that sum to 1:
        ``softmax(β · logit c + γ · cos φ + b)`` or ``softmax(β · logit c)``, both fitted by
        log loss, or c over its row sum. All three are skbacon's, and none changes c.
    priors : "uniform", dict, Series or array-like, default=None
        The class shares to expect, which need not sum to 1: the paper's weighted BACON.
        A sequence follows `classes_`. By default, the shares in ``y``.
    classes : array-like of shape (n_classes,), default=None
        The label of each column of ``X``. By default a DataFrame's column names, if they are
        labels, or else the sorted labels of ``y``.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The labels, sorted. The attributes below follow this order.
    priors_ : ndarray of shape (n_classes,)
        The class shares that the probabilities assume.
    beta_ : float
        The fitted β, unless ``normalize="sum"``.
    gamma_ : float
        The fitted γ, with ``normalize="combined"``.
    bias_ : ndarray of shape (n_classes,)
        The fitted b, with ``normalize="combined"``.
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
        normalize: str = "combined",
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
        """Fit the densities of the angles, and the weights of `normalize`.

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
        self._fit(self._read_labelled(X, Rows.read(y, sample_weight, None)))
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
        steps = [*column_steps(self._classes), Step(confidence, self._map)]
        return self._read(X).map(_as_doubles).scores(steps, chunk_rows=self._chunk_rows)

    def _read_labelled(self, X: Any, given: Rows) -> Stream:
        self._check_options()
        stream = super()._read_labelled(X, given)
        if self.density == "parametric" and stream.n_columns > MAX_PARAMETRIC_CLASSES:
            raise ValueError(
                f"{stream.n_columns:,} classes are past the limit of {MAX_PARAMETRIC_CLASSES:,} "
                'for the paper\'s K² densities. Pass density="kde".'
            )
        return stream

    def _fit(self, stream: Stream) -> None:
        classes, rows = collect_paired(stream, sign=-1)
        self._set_classes(classes)
        self._shares = rows.shares
        self.priors_ = rows.shares if self.priors is None else read_priors(self.priors, classes)
        self._warn_about_input(rows)
        for name in *Parameters._fields, "beta", "gamma", "bias":  # Not every fit sets these.
            self.__dict__.pop(f"{name}_", None)

        self._map, parameters = self._fit_densities(rows, self.priors_)
        if parameters is not None:
            for name, value in parameters._asdict().items():
                setattr(self, f"{name}_", value)
        if self.normalize == "tempered":
            self.beta_ = fit_tempering(self._map["evidence"], rows)
            self._map["beta"] = self.beta_
        elif self.normalize == "combined":
            combination = fit_combination(rows, self._fit_log_odds)
            self.beta_ = combination.beta
            self.gamma_ = combination.gamma
            self.bias_ = combination.bias
            self._map["evidence"] = combination.tabulate(self._map["evidence"])
        self._known_rows = remember(fingerprint(_some(rows.scores)), None, _SAMPLE_ROWS)

    def _fit_densities(self, rows: Rows, priors: Array) -> tuple[BaconMap, Parameters | None]:
        tempered = self.normalize != "sum"
        return fit_bacon(rows, priors, float(self.delta), self.density, tempered=tempered)

    def _fit_log_odds(self, rows: Rows) -> Array:
        state, _ = self._fit_densities(rows, rows.shares)
        return state["evidence"]

    def __skbacon_description__(self) -> Description:
        return Description(
            self._classes,
            self._read,
            [*column_steps(self._classes), Step(apply_bacon, self._map)],
            chunk_rows=self._chunk_rows,
            priors=self.priors_,
            implied_priors=self.priors_,
        )

    def _read(self, X: Any, *, in_order: bool = True) -> Stream:
        stream = super()._read(X)
        # In float32, an angle would be placed only to a hundredth of a fine table's step.
        if self._map["beta"] is None or self._map["evidence"].shape[1] > MIN_STEPS + 1:
            stream = stream.map(_as_doubles)
        return watch_own_rows(stream, self._known_rows, self._row_keys, warns=False)

    def _row_keys(self, rows: Rows) -> Array:
        return self._classes.sort_columns(rows.scores)

    def _warn_about_input(self, rows: Rows) -> None:
        angles = rows.scores
        spread = float(np.median(_some(angles).std(0)))
        if angles.max() <= np.pi:
            warn_caller("No angle exceeds π. X must be in degrees, not radians.")
        elif spread < self.delta and self.normalize != "combined":
            warn_caller(
                f"The angles are too narrow for delta={self.delta}: they vary by only "
                f"{spread:.2g}°, so the paper's confidences smooth the classes together. Lower "
                "delta, or train the network on standardised inputs."
            )
        if self.normalize != "sum" and (angles.argmin(1) == rows.labels).all():
            warn_caller(
                "Every calibration row is right, so nothing shows how often the network errs, and "
                "BACON may be far too sure. Calibrate on more held-out rows."
            )
        warn_if_mislabelled(rows, angles.argmin(1), sign=-1)
        is_thin = count_distinct_rows(rows) < MIN_ROWS
        if is_thin.any():
            warn_caller(
                f"These classes have fewer than {MIN_ROWS} distinct rows: "
                f"{preview(self.classes_[is_thin])}. Their densities are pooled over all classes. "
                "Calibrate on more rows."
            )

    def _check_values(self, matrix: Array, *, is_fit: bool) -> None:
        lowest = matrix.min()
        if not 0 <= lowest <= matrix.max() <= 180:
            check_finite(matrix, "X")
            raise ValueError(
                f"{'Negative values' if lowest < 0 else 'Values above 180'} in data passed to "
                "BaconClassifier. X must be angles in degrees, as from AngleTransformer."
            )

    def _check_options(self) -> None:
        check_option("density", self.density, "parametric", "kde")
        check_option("normalize", self.normalize, "combined", "tempered", "sum")
        is_number = isinstance(self.delta, Real) and not isinstance(self.delta, bool)
        if not (is_number and 1e-6 <= self.delta <= 180):
            raise ValueError(f"delta must be from 1e-6 to 180 degrees, got {self.delta!r}.")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.positive_only = True
        return tags


def _as_doubles(rows: Rows) -> Rows:
    return Rows(rows.scores.astype(np.float64, copy=False))


def _some(angles: Array) -> Array:
    return angles[:: math.ceil(len(angles) / _SAMPLE_ROWS)]

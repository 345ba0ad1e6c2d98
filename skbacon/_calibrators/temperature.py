"""Temperature scaling."""

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from skbacon._arrays import Array, row_chunks, row_peaks
from skbacon._calibrators.base import ColumnCalibrator, all_or_nothing
from skbacon._calibrators.tempering import fit_beta
from skbacon._labels import warn_if_mislabelled
from skbacon._validation import check_finite, check_option, check_probabilities

# Below float32's least value, so that only true zeros are raised.
_LEAST_PROBABILITY = 1e-46


class TemperatureScaler(ColumnCalibrator):
    """Divide the logits by the one temperature that minimises log loss.

    It never changes the predicted class. Fit it on rows that the network was not
    trained on. If no finite temperature is best, because every row is right or the
    logits are no better than chance, it warns and takes a finite, positive one.

    Parameters
    ----------
    input : {"logits", "proba"}, default="logits"
        What ``X`` holds. It is never guessed.
    classes : array-like of shape (n_classes,), default=None
        The label of each column of ``X``. By default, the sorted labels of ``y``.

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
        X : array-like of shape (n_samples, n_classes)
            Logits or probabilities of held-out rows, as `input` says.
        y : array-like of shape (n_samples,)
            Their labels.
        sample_weight : array-like of shape (n_samples,), default=None
            How many times each row counts.

        Returns
        -------
        self
            The fitted calibrator.
        """
        check_option("input", self.input, "logits", "proba")
        X, y, weights = self._read_calibration_set(X, y, sample_weight)
        predicted = row_peaks(X)[0]
        warn_if_mislabelled(predicted, y, len(self.classes_))
        self.temperature_ = 1 / fit_beta(self._logits(X), y, weights, predicted)
        return self

    def _scores(self, X: Array) -> Array:
        return np.divide(self._logits(X), self.temperature_, dtype=np.float64)

    def _logits(self, X: Array) -> Array:
        if self.input == "logits":
            return X
        return np.asarray(np.log(np.maximum(X, _LEAST_PROBABILITY, dtype=np.float64)))

    def _check_values(self, X: Array) -> None:
        check = check_finite if self.input == "logits" else check_probabilities
        for rows in row_chunks(*X.shape, values=2**18):
            check(X[rows], "X")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.poor_score = True  # It cannot learn to classify, only to doubt.
        return tags

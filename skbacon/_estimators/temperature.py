"""Temperature scaling."""

from typing import Any, Self

from numpy.typing import ArrayLike

from skbacon._arrays.operations import row_peaks
from skbacon._base.calibrator import Calibrator
from skbacon._base.columns import (
    cached_rows,
    collect_target,
    read_labelled_scores,
    read_scores,
    score_source,
)
from skbacon._base.description import Description
from skbacon._base.estimator import all_or_nothing
from skbacon._inputs.mislabelling import warn_if_mislabelled
from skbacon._maps.columns import column_steps
from skbacon._maps.temperature import apply_temperature, fit_temperature
from skbacon._streams.outputs import Step
from skbacon._streams.stream import Labels, Stream


class TemperatureScaler(Calibrator):
    """Divide the logits by the one temperature that minimises log loss.

    It never changes the predicted class. Fit it on rows that the network was not
    trained on. If no finite temperature is best, because every row is right or the
    logits are no better than chance, it warns and takes a finite, positive one.

    Parameters
    ----------
    input : {"logits", "proba", "log_proba"}, default="logits"
        What ``X`` holds. It is never guessed. A logit of −inf masks its class, and so does one
        such as −1e9 that lies far from all the others. A probability of 0 is too small to show.
        A log-probability of −inf or −9999 is not among those shown, as in an API's top k. What
        the last two stand for is fitted.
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
        self._fit(self._read_labelled(X, Labels.read(y, sample_weight, None)))
        return self

    def _read_labelled(self, X: Any, labels: Labels) -> Stream:
        return read_labelled_scores(self, X, labels)

    def _fit(self, stream: Stream) -> None:
        classes, scores, target = collect_target(stream, self._input)
        self._set_classes(classes)
        predicted = row_peaks(scores)[0]
        warn_if_mislabelled(scores, target, predicted)
        self._map = fit_temperature(scores, target, self._input, predicted)
        self.temperature_ = self._map["temperature"]

    def __skbacon_description__(self) -> Description:
        scale = Step(apply_temperature, {**self._map, "temperature": self.temperature_})
        steps, n_rows = (
            [*column_steps(self._classes, self._input), scale],
            cached_rows(len(self.classes_)),
        )
        return Description(self._classes, self._read, steps, score_source(self), n_rows)

    def _read(self, X: Any, *, in_order: bool = True) -> Stream:
        return read_scores(self, X, cached_rows(len(self.classes_)))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.poor_score = True  # It never changes the predicted class.
        return tags

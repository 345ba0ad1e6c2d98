"""The calibrator for a model that gives nothing but its scores."""

from typing import Any, ClassVar, Self

from numpy.typing import ArrayLike

from skbacon._calibration.geometric.base import MAX_ROWS, PooledCalibrator
from skbacon._calibration.geometric.scores import score_settings
from skbacon._calibration.matrix import ScoreCalibrator
from skbacon._core.description import Description
from skbacon._core.estimator import all_or_nothing
from skbacon._core.naming import public
from skbacon._core.priors import check_priors
from skbacon._core.rows import CHUNK_ROWS, Rows, Stream
from skbacon._core.validation import check_flag


@public
class LogitCalibrator(ScoreCalibrator, PooledCalibrator):
    """Calibrate any model from its logits or probabilities alone.

    It starts from temperature scaling, and adds a bias for each class and two terms that bend the
    map. With three or more classes it adds evidence from where a row's logits lie among those of
    the calibration rows, and with up to 32, matrix scaling. Each addition shrinks to zero unless
    the rows support it. An offset that is common to a row changes nothing.

    Fit it on rows that the model was not trained on. It can change the predicted class. It stores
    no calibration row, only means of five or more.

    Parameters
    ----------
    input : {"logits", "proba", "log_proba"}, default="logits"
        What ``X`` holds. It is never guessed. A logit of −inf masks its class. A probability of 0
        is too small to show, and a log-probability of −inf or far under the others is not among
        those shown, as in an API's top k. What they stand for is fitted. A mark for "no score",
        such as 0 among credit scores, gets the rate that its rows had.
    priors : "uniform", dict, Series or array-like, default=None
        The class shares to expect, which need not sum to 1. A sequence follows
        `classes_`. By default, the shares in ``y``.
    classes : array-like of shape (n_classes,), default=None
        The label of each column of ``X``. By default a DataFrame's column names, if they are
        labels, or else the sorted labels of ``y``.
    keep_prediction : bool, default=False
        Always predict the model's class. Where another would win, the model's is raised to
        just above it.

    Attributes
    ----------
    weights_ : dict of str to float
        The weight of the temperature-scaled ``"logits"``, and that of each source of evidence.
    bias_ : ndarray of shape (n_classes,)
        What is added to each class's score.
    gain_ : float
        The share of temperature scaling's log loss that is saved on the cross-fitted rows.
    temperature_ : float
        The temperature that it starts from.
    priors_ : ndarray of shape (n_classes,)
        The class shares that the probabilities assume.
    classes_ : ndarray of shape (n_classes,)
        The labels, sorted.

    Examples
    --------
    A binary score that is 3 too high, which no temperature can correct:

    >>> import numpy as np
    >>> from skbacon import LogitCalibrator
    >>> random = np.random.default_rng(0)
    >>> score = random.normal(0, 2, 5000)
    >>> y = score - 3 > random.logistic(size=5000)
    >>> LogitCalibrator().fit(score, y).predict_proba([3.0]).round(1)
    array([[0.5, 0.5]])
    """

    # With metadata routing, groups come here unasked: without them, near copies would mislead.
    __metadata_request__fit: ClassVar[dict[str, bool]] = {"groups": True}

    def __init__(
        self,
        *,
        input: str = "logits",
        priors: Any = None,
        classes: ArrayLike | None = None,
        keep_prediction: bool = False,
    ) -> None:
        self.input = input
        self.priors = priors
        self.classes = classes
        self.keep_prediction = keep_prediction

    @all_or_nothing
    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        groups: ArrayLike | None = None,
    ) -> Self:
        """Weigh the evidence on held-out rows, of which at most 20,000 are used.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_classes) or (n_samples,)
            Logits or probabilities, as `input` says. A vector or a single column is the score
            of the second of two classes.
        y : array-like of shape (n_samples,)
            The labels.
        sample_weight : array-like of shape (n_samples,), default=None
            How many times each row counts.
        groups : array-like of shape (n_samples,), default=None
            Related rows share a group, and are never each other's neighbours.

        Returns
        -------
        self
            The fitted calibrator.
        """
        self._fit(self._read_labelled(X, Rows.read(y, sample_weight, groups)))
        return self

    def _read_labelled(self, X: Any, given: Rows) -> Stream:
        check_flag("keep_prediction", self.keep_prediction)
        check_priors(self.priors)
        return super()._read_labelled(X, given)

    def _fit(self, stream: Stream) -> None:
        rows = self._sample_scores(stream, MAX_ROWS)
        settings = score_settings(rows)._replace(keep_prediction=bool(self.keep_prediction))
        self._fit_map(rows, settings)

    @property
    def _chunk_rows(self) -> int:
        return CHUNK_ROWS

    def __skbacon_description__(self) -> Description:
        return self._describe(self._read, self._score_source())

    def _read(self, X: Any, *, in_order: bool = True) -> Stream:
        return self._watch(super()._read(X))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.poor_score = True  # On scores that say nothing, it learns little.
        return tags

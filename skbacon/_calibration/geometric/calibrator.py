"""The calibrator that reads a network's vectors as well as its logits."""

from collections.abc import Sequence
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils.validation import check_is_fitted

from skbacon._calibration.geometric.base import MAX_ROWS, PooledCalibrator
from skbacon._calibration.geometric.evidence import GEOMETRIC
from skbacon._calibration.geometric.fit import Settings
from skbacon._calibration.geometric.predict import score_familiarity
from skbacon._calibration.network import NetworkEstimator
from skbacon._core.arrays import Array
from skbacon._core.description import (
    Description,
)
from skbacon._core.estimator import all_or_nothing
from skbacon._core.labels import read_classes
from skbacon._core.limits import check_size
from skbacon._core.naming import public
from skbacon._core.options import Options
from skbacon._core.priors import check_priors, read_priors
from skbacon._core.rows import DECISION, Rows, Step, Stream
from skbacon._core.steps import column_steps, logit_step
from skbacon._core.validation import check_count, check_flag, check_option
from skbacon._core.warnings import silenced
from skbacon._network.extractor import with_labels


@public
class GeometricCalibrator(NetworkEstimator, PooledCalibrator):
    """Pool a network's logits with what the direction of its decision vector says.

    It starts from temperature scaling, and adds evidence such as the angles to each
    class's nearest calibration vectors. The weights are fitted on cross-fitted evidence,
    and shrink to zero when rows are few or the geometry says nothing.

    Fit it on rows that the network was not trained on. It can change the predicted class. It
    stores no calibration row, only means of five or more.

    Parameters
    ----------
    network : object, default=None
        A trained network of any kind that :func:`decision_vectors` takes. It is never
        trained, and clones share it. Leave it None only inside :class:`HoldoutCalibrator`.
    priors : "uniform", dict, Series or array-like, default=None
        The class shares to expect, which need not sum to 1. A sequence follows
        `classes_`. By default, the shares in ``y``.
    classes : array-like of shape (n_classes,), default=None
        The label of each of the network's outputs. By default the network's own labels,
        or else the sorted labels of ``y``.
    layer : str or torch.nn.Module, default=None
        The output layer or its name. Found and verified by default.
    batch_size : int, default=256
        Rows for each forward pass of a torch network.
    keep_prediction : bool, default=False
        Always predict the network's class. Where another would win, the network's is
        raised to just above it.
    max_references : int, default=20000
        The most calibration rows to use. Common classes give up rows first.
    evidence : sequence of str, default=None
        The sources to pool, for an ablation. By default all: ``"length"``,
        ``"remoteness"``, ``"discriminant"``, ``"centroid"``, ``"nearest"``,
        ``"density"`` and ``"vote"``.
    inner_layers : "auto", sequence or dict, default="auto"
        Names or modules of a torch network whose pooled outputs add evidence. A name followed by
        ``":input"`` takes the layer's input. ``"auto"`` picks up to three.
        None or an empty list uses none. With an :class:`OutputLayer`, it is a dict from name to
        width, and ``X`` has those vectors after the decision vector.
    outputs : sequence or dict, default=None
        The outputs that are the classes: their numbers, a language model's answers as words, or a
        dict from label to either.
    position : {"last", "first"}, default=None
        For a head that runs on every token, the unpadded token to read.

    Attributes
    ----------
    weights_ : dict of str to float
        The weight of the temperature-scaled ``"logits"``, and that of each source, rescaled
        to the logits' spread. Temperature scaling is 1 for the logits and 0 for the rest.
    bias_ : ndarray of shape (n_classes,)
        What is added to each class's score.
    gain_ : float
        The share of temperature scaling's log loss that the pool saves on the
        cross-fitted calibration rows.
    temperature_ : float
        The temperature that it starts from.
    priors_ : ndarray of shape (n_classes,)
        The class shares that the probabilities assume. Without `priors`, a class of fewer
        than 10 rows is the exception: it keeps part of the share that the network gives it.
        :class:`PriorAdapter` allows for that.
    classes_ : ndarray of shape (n_classes,)
        The labels, sorted.
    inner_layers_ : list of str
        The names of the inner layers that are read.
    output_layer_ : OutputLayer
        The layer as it was at `fit`. If it changes afterwards, predicting raises.

    Examples
    --------
    >>> from sklearn.datasets import load_digits
    >>> from sklearn.linear_model import LogisticRegression
    >>> from sklearn.metrics import log_loss
    >>> from skbacon import GeometricCalibrator
    >>> X, y = load_digits(return_X_y=True)
    >>> net = LogisticRegression(max_iter=1000).fit(X[::3], y[::3])
    >>> model = GeometricCalibrator(net).fit(X[1::3], y[1::3])
    >>> before, after = (log_loss(y[2::3], m.predict_proba(X[2::3])) for m in (net, model))
    >>> after < before
    True
    """

    _shared = ("network", "layer", "inner_layers")
    # With metadata routing, groups come here unasked: without them, near copies would mislead.
    __metadata_request__fit: ClassVar[dict[str, bool]] = {"groups": True}

    def __init__(
        self,
        network: Any = None,
        *,
        priors: Any = None,
        classes: ArrayLike | None = None,
        layer: Any = None,
        batch_size: int = 256,
        keep_prediction: bool = False,
        max_references: int = MAX_ROWS,
        evidence: Sequence[str] | None = None,
        inner_layers: Any = "auto",
        outputs: Any = None,
        position: str | None = None,
    ) -> None:
        self.network = network
        self.priors = priors
        self.classes = classes
        self.layer = layer
        self.batch_size = batch_size
        self.keep_prediction = keep_prediction
        self.max_references = max_references
        self.evidence = evidence
        self.inner_layers = inner_layers
        self.outputs = outputs
        self.position = position

    @all_or_nothing
    def fit(
        self,
        X: Any,
        y: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
        groups: ArrayLike | None = None,
    ) -> Self:
        """Run the network on held-out rows, and weigh the evidence.

        Parameters
        ----------
        X : array-like, tensor, dict, Dataset or DataLoader
            The network's input.
        y : array-like of shape (n_samples,), default=None
            The labels. By default they come from `X`, as ``(input, target)`` pairs or under the
            key ``"labels"``, and a loader may then shuffle.
        sample_weight : array-like of shape (n_samples,), default=None
            How many times each row counts.
        groups : array-like of shape (n_samples,), default=None
            Related rows, such as the frames of one video, share a group and are never each
            other's neighbours. Copies and near copies are found without it.

        Returns
        -------
        self
            The fitted calibrator.
        """
        self._fit(self._read_labelled(X, Rows.read(y, sample_weight, groups)))
        return self

    def _read_labelled(self, X: Any, given: Rows) -> Stream:
        self._check_options()
        stream = with_labels(self._run_to_fit(X, given), given, self.classes)
        # Whatever can be refused is refused now, after one batch.
        check_size((stream.n_rows or 0, stream.n_columns), "The matrix of class scores")
        seen = stream.column_names.declared if given.labels is None else given.labels
        if seen is not None:
            with silenced():
                classes = read_classes(np.asarray(seen), stream.n_columns, stream.column_names)
            if self.priors is not None:
                read_priors(self.priors, classes)
        return stream

    def _fit(self, stream: Stream) -> None:
        rows = self._sample_vectors(stream, self.max_references)
        settings = Settings(
            sources=list(dict.fromkeys(GEOMETRIC if self.evidence is None else self.evidence)),
            keep_prediction=bool(self.keep_prediction),
            rates_familiarity=True,
            max_references=self.max_references,
        )
        self._fit_map(rows, settings)
        self.inner_layers_ = [name for name in self._map["layers"] if name != DECISION]

    def score_samples(self, X: Any) -> Array:
        """Rate how familiar each input is.

        It is the mean of two standard scores: of how near the input lies to one class's
        calibration vectors, and of how far its top logit stands out.

        Parameters
        ----------
        X : array-like, tensor, dict, Dataset or DataLoader
            The network's input.

        Returns
        -------
        ndarray of shape (n_samples,)
            Around 0 for inputs like the calibration rows, and lower for foreign ones.
        """
        check_is_fitted(self, "weights_")
        assert self.output_layer_ is not None
        logits = [logit_step(self.output_layer_), *column_steps(self._classes)]
        return self._read(X).scores([*logits, Step(score_familiarity, self._map)]).astype(float)

    def __skbacon_description__(self) -> Description:
        return self._describe(self._read, self._network_source())

    def _read(self, X: Any, *, in_order: bool = True) -> Stream:
        return self._watch(self._run_fitted(X, in_order=in_order))

    def _options(self) -> Options:
        options = Options(self.layer, self.batch_size, self.outputs, self.position)
        return options._replace(inner_layers=() if self.inner_layers is None else self.inner_layers)

    def _check_options(self) -> None:
        check_count("max_references", self.max_references)
        check_flag("keep_prediction", self.keep_prediction)
        check_priors(self.priors)
        if isinstance(self.evidence, str):
            raise ValueError(f"evidence must be a list of names, such as [{self.evidence!r}].")
        for name in () if self.evidence is None else self.evidence:
            check_option("Each source of evidence", name, *GEOMETRIC)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

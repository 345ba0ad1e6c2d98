"""The calibrator for models that label every token or pixel."""

from collections.abc import Callable, Mapping
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse import issparse
from sklearn.utils.validation import check_is_fitted

from skbacon._calibration.geometric.base import MAX_ROWS, PooledCalibrator
from skbacon._calibration.geometric.evidence import BENDING, GEOMETRIC
from skbacon._calibration.geometric.fit import Settings
from skbacon._calibration.geometric.scores import score_settings
from skbacon._calibration.network import NetworkEstimator
from skbacon._core import dense
from skbacon._core.arrays import Array, to_numpy
from skbacon._core.chunks import stack_rows
from skbacon._core.description import Description
from skbacon._core.estimator import all_or_nothing
from skbacon._core.labels import read_dense_labels, without_class_axis
from skbacon._core.layer import OutputLayer
from skbacon._core.naming import public
from skbacon._core.options import Options
from skbacon._core.rows import CHUNK_ROWS, Rows, Stream, concatenate
from skbacon._core.validation import (
    FULL_INPUTS,
    check_finite,
    check_logits,
    check_not_probabilities,
    check_option,
    check_scores,
)
from skbacon._network.extractor import RunRequest, extract_dense, is_loader, with_classes

# Positions are related, so more of them are kept than of independent rows.
_MAX_POSITIONS = 2 * MAX_ROWS
# Each sample may give at least this many positions of each class.
_MIN_PER_SAMPLE = 256
# Every position is compared with the references, so they are few.
_REFERENCES_PER_CLASS = 200
# By default a batch has about this many values of input, and at most this many samples.
_BATCH_VALUES = 2**20
_MAX_BATCH = 32
# The batch size for an input whose size cannot be seen.
_SMALL_BATCH = 4


@public
class DenseCalibrator(NetworkEstimator, PooledCalibrator):
    """Calibrate a model that gives a label to every token or pixel.

    It pools the same evidence as :class:`GeometricCalibrator` where the network's head gives a
    decision vector at each position, and else that of :class:`LogitCalibrator`. The positions of
    one sample are never each other's neighbours. The fit keeps a sample of 40,000 positions, so
    its memory does not grow with the data. It stores no position, only means of five or more.

    Parameters
    ----------
    network : object, default=None
        A trained torch network, or an :class:`OutputLayer` if ``X`` has decision vectors along
        `class_axis`. With None, ``X`` is the scores.
    class_axis : int, default=-1
        The axis of the scores that has the classes: 1 for torch's images.
    ignore_index : label, default=-100
        The label of positions to leave out, such as padding.
    input : {"logits", "proba"}, default="logits"
        What the scores are, in ``X`` or from a network whose head cannot be found.
    classes : array-like of shape (n_classes,), default=None
        The label of each score along `class_axis`. By default, the sorted labels of ``y``.
    priors : "uniform", dict, Series or array-like, default=None
        The shares of the positions to expect in each class. By default, those in ``y``.
    layer : str or torch.nn.Module, default=None
        The output layer or its name. Found and verified by default.
    batch_size : int, default=None
        Samples for each forward pass. By default from 1 to 32, by their size.
    outputs : sequence of int or dict, default=None
        The outputs that are the classes: their numbers, or a dict from label to number.

    Attributes
    ----------
    weights_ : dict of str to float
        The weight of the temperature-scaled ``"logits"``, and that of each source of evidence.
    bias_ : ndarray of shape (n_classes,)
        What is added to each class's score.
    gain_ : float
        The share of temperature scaling's log loss that is saved on the cross-fitted positions.
    temperature_ : float
        The temperature that it starts from.
    priors_ : ndarray of shape (n_classes,)
        The class shares that the probabilities assume.
    classes_ : ndarray of shape (n_classes,)
        The labels, sorted.
    output_layer_ : OutputLayer or None
        The network's head, if one gives decision vectors.

    Notes
    -----
    `predict_proba` has the shape and the precision of the scores, and `predict` has no
    `class_axis`. A single score for each position gives two classes. If the samples differ in
    size, as a loader's padded batches do, each returns a list with an array for each sample.

    Examples
    --------
    >>> import numpy as np
    >>> from skbacon import DenseCalibrator
    >>> random = np.random.default_rng(0)
    >>> logits = random.normal(0, 2, (10, 3, 32, 32))  # Images, classes, height, width.
    >>> masks = (logits + random.gumbel(size=logits.shape)).argmax(1)
    >>> model = DenseCalibrator(class_axis=1).fit(3 * logits, masks)
    >>> round(model.temperature_), model.predict_proba(logits[:2]).shape
    (3, (2, 3, 32, 32))
    """

    _shared = ("network", "layer")
    # Releases before 0.4.0 could be fitted on probabilities as logits, and still predict from them.
    _refuses_probabilities = False
    # With metadata routing, groups come here unasked: without them, near copies would mislead.
    __metadata_request__fit: ClassVar[dict[str, bool]] = {"groups": True}

    def __init__(
        self,
        network: Any = None,
        *,
        class_axis: int = -1,
        ignore_index: Any = -100,
        input: str = "logits",
        classes: ArrayLike | None = None,
        priors: Any = None,
        layer: Any = None,
        batch_size: int | None = None,
        outputs: Any = None,
    ) -> None:
        self.network = network
        self.class_axis = class_axis
        self.ignore_index = ignore_index
        self.input = input
        self.classes = classes
        self.priors = priors
        self.layer = layer
        self.batch_size = batch_size
        self.outputs = outputs

    @all_or_nothing
    def fit(
        self,
        X: Any,
        y: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
        groups: ArrayLike | None = None,
    ) -> Self:
        """Weigh the evidence on held-out samples.

        Parameters
        ----------
        X : array-like, tensor, dict, Dataset or DataLoader
            The network's input, or with no network the scores, with samples first.
        y : array-like, default=None
            A label for each position, or one-hot masks. By default they come from `X`, as
            ``(input, target)`` pairs or under the key ``"labels"``.
        sample_weight : array-like of shape (n_samples,), default=None
            How many times each sample counts.
        groups : array-like of shape (n_samples,), default=None
            Related samples, such as the frames of one video, share a group.

        Returns
        -------
        self
            The fitted calibrator.
        """
        self._fit(self._read_labelled(X, self._read_labels(y, sample_weight, groups)))
        return self

    def score(self, X: Any, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """Return the accuracy over the positions that are not ignored.

        Parameters
        ----------
        X : array-like, tensor, dict, Dataset or DataLoader
            Input of the kind that `fit` took.
        y : array-like
            A label for each position.
        sample_weight : array-like of shape (n_samples,), default=None
            How many times each sample counts.

        Returns
        -------
        float
            From 0 to 1.
        """
        given = self._read_labels(y, sample_weight, None)
        predicted = self.predict(X)
        given.check_length(len(predicted))
        counts = np.zeros((len(predicted), 2))
        for index, (said, own) in enumerate(zip(predicted, given.labels, strict=True)):
            own = self._sample_labels(own) if np.ndim(own) > said.ndim else own
            truth, is_kept = read_dense_labels(own, self.ignore_index)
            counts[index] = (said.ravel()[is_kept] == truth).sum(), len(truth)
        n_right, n_labelled = np.average(counts, axis=0, weights=given.weights)
        return float(n_right / n_labelled)

    def _sample_labels(self, y: Any) -> Array:
        masks = np.asarray(to_numpy(y))[None]
        return np.asarray(without_class_axis(masks, self.class_axis, self.ignore_index)[0])

    def _read_labels(
        self, y: Any, sample_weight: ArrayLike | None, groups: ArrayLike | None
    ) -> Rows:
        y = to_numpy(y)
        is_kept_as_is = y is None or isinstance(y, list | tuple)  # Its samples may differ in size.
        labels = y if is_kept_as_is else np.asarray(y)
        return Rows(labels=labels).with_metadata(sample_weight, groups)

    def _read_labelled(self, X: Any, given: Rows) -> Stream:
        check_option("input", self.input, *FULL_INPUTS)
        # Copied, so that set_params without a new fit cannot mix two models.
        self._input = self.input
        self._class_axis = self.class_axis
        self._has_class_axis = not self._is_one_score_a_position(X, given)
        stream = with_classes(self._run_to_fit(X, given), self.classes)
        batches = given.attach(stream.batches)
        return stream._replace(
            batches=dense.label_positions(batches, self.class_axis, self.ignore_index)
        )

    def _is_one_score_a_position(self, X: Any, given: Rows) -> bool:
        if self.network is not None or is_loader(X) or issparse(X) or given.labels is None:
            return False
        n_axes = np.median([self._sample_labels(each).ndim for each in given.labels[:9]])
        return bool(np.ndim(X[0]) == n_axes)

    def _fit(self, stream: Stream) -> None:
        most = max(_MAX_POSITIONS // (stream.n_rows or _MAX_POSITIONS), _MIN_PER_SAMPLE)
        kept = map(self._checked, dense.thin(stream.batches, self.ignore_index, most))
        first, stream = stream._replace(batches=kept, n_columns=max(stream.n_columns, 2)).peek()
        if stream.layer is not None:
            rows = self._sample_vectors(stream, _MAX_POSITIONS, are_positions=True)
            settings = Settings(BENDING + GEOMETRIC)
        else:
            if self._input == "logits":
                check_logits(to_numpy(first.scores))
            rows = self._sample_scores(stream, _MAX_POSITIONS)
            settings = score_settings(rows)
        # A sample's positions are related, so equal ones do not count one each.
        rows = rows._replace(copies=np.ones(rows.n_rows))
        settings = settings._replace(max_references=_REFERENCES_PER_CLASS * stream.n_columns)
        self._fit_map(rows, settings, is_adaptable=False)
        self._refuses_probabilities = stream.layer is None and self._input == "logits"
        del self._known_rows  # No rule takes positions, so none need be recognised.

    def _cross_fit(self, stream: Stream) -> Any:
        batches = list(stream.batches)
        proba = self._cross_fit_rows(stream, concatenate(batches))
        parts = np.split(proba, np.cumsum([batch.n_rows for batch in batches])[:-1])
        shapes = (batch.shape or () for batch in batches)
        pairs = zip(parts, shapes, strict=True)
        return dense.join_samples([dense.restore_shape(*pair, self._class_axis) for pair in pairs])

    def __skbacon_description__(self) -> Description:
        source = self._network_source()._replace(has_class_axis=self._has_class_axis)
        return self._describe(self._read, source)

    def _read(self, X: Any, *, in_order: bool = True) -> Stream:
        stream = self._run_fitted(X)
        if max(stream.n_columns, 2) != len(self.classes_):
            raise ValueError(
                f"X has {stream.n_columns} features along class_axis={self._class_axis}, but "
                f"DenseCalibrator is expecting {len(self.classes_)} features as input."
            )
        if self._refuses_probabilities:
            first, stream = stream.peek()
            check_not_probabilities(to_numpy(first.scores[:CHUNK_ROWS]))
        return stream.map(self._checked)

    def _predict(self, X: Any, finish: Callable[[Array], Array]) -> Any:
        check_is_fitted(self, "classes_")
        stream = self._read(X)
        steps = self.__skbacon_description__().steps

        def predict_batch(batch: Rows) -> Array:
            rows = stream.replay(batch).scores(steps, finish)
            if rows.ndim == 2:  # Pixels are many, so their precision is not raised.
                rows = rows.astype(to_numpy(batch.values[:0]).dtype, copy=False)
            return dense.restore_shape(rows, batch.shape or (), self._class_axis)

        parts = map(predict_batch, stream.batches)
        return (
            stack_rows(parts, stream.n_rows)
            if hasattr(X, "shape")
            else dense.join_samples(list(parts))
        )

    def _extract(self, X: Any, request: RunRequest) -> Stream:
        options = self._options()
        shape = getattr(next(iter(X.values())) if isinstance(X, Mapping) else X, "shape", None)
        if self.batch_size is None and shape is not None:
            n_fitting = _BATCH_VALUES // max(np.prod(shape[1:], dtype=int), 1)
            options = options._replace(batch_size=int(np.clip(n_fitting, 1, _MAX_BATCH)))
        return extract_dense(self.network, X, options, request, has_axis=self._has_class_axis)

    def _options(self) -> Options:
        batch_size = _SMALL_BATCH if self.batch_size is None else self.batch_size
        return Options(
            self.layer, batch_size, self.outputs, class_axis=self._class_axis, head_is_optional=True
        )

    def _checked(self, rows: Rows) -> Rows:
        if rows.scores is not None:
            check_scores(to_numpy(rows.scores), self._input)
        elif isinstance(self.network, OutputLayer):
            check_finite(rows.values, "X")
        return rows

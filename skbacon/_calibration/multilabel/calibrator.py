"""The calibrator for models that give each row any number of labels."""

from collections.abc import Iterator
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.special import expit, log_expit

from skbacon._calibration.base import Calibrator
from skbacon._calibration.geometric.base import MAX_ROWS
from skbacon._calibration.multilabel.regression import SOURCES, apply_multilabel, fit_multilabel
from skbacon._calibration.network import NetworkEstimator
from skbacon._core.arrays import Array, to_numpy
from skbacon._core.chunks import to_dense
from skbacon._core.description import Description
from skbacon._core.estimator import all_or_nothing
from skbacon._core.fingerprints import fingerprint, remember
from skbacon._core.frames import column_names, in_order_of
from skbacon._core.labels import Classes, read_indicators
from skbacon._core.naming import public
from skbacon._core.options import Options
from skbacon._core.own_rows import watch_own_rows
from skbacon._core.rows import DECISION, Rows, Step, Stream, apply_steps
from skbacon._core.sampling import sample_stream
from skbacon._core.steps import logit_step
from skbacon._core.validation import (
    FULL_INPUTS,
    as_floats,
    check_logits,
    check_option,
    check_scores,
    is_list_of_outputs,
    join_outputs,
)
from skbacon._network.extractor import RunRequest, extract_dense, is_loader

# The fit keeps a sample of this many rows at most, and fewer if they would exceed these values.
_MAX_ROWS = 50_000
_MAX_VALUES = 2**22
_MIN_ROWS = 1000
# Every row is compared with thousands of references, so a chunk has few.
_CHUNK_ROWS = 512


@public
class MultilabelCalibrator(NetworkEstimator, Calibrator):
    """Calibrate a model whose labels can hold at once, each with a probability of its own.

    The labels share a slope, an intercept and the weights of some evidence: how common a label
    is, how likely the row's other labels are, and how often the row's nearest calibration rows
    have the label. Each label adds a slope and a bias of its own, shrunk toward none. So a rare
    label borrows from the others, and a common one is fitted as by Platt scaling.

    Neighbours are found among decision vectors where the network's head gives them, and else
    among the scores. It stores no calibration row, only means of five or more.

    Parameters
    ----------
    network : object, default=None
        A trained network of any kind that :func:`decision_vectors` takes. With None, ``X`` is
        the scores.
    input : {"logits", "proba"}, default="logits"
        What the scores are, in ``X`` or from a network whose head cannot be found.
    layer : str or torch.nn.Module, default=None
        The output layer or its name. Found and verified by default.
    batch_size : int, default=256
        Rows for each forward pass of a torch network.
    outputs : sequence of int or dict, default=None
        The outputs that are the labels: their numbers, or a dict from label to number.
    position : {"last", "first"}, default=None
        For a head that runs on every token, the unpadded token to read.
    ignore_index : int or float, default=None
        What stands in ``y`` where a label is not known, such as -1 or ``np.nan``.

    Attributes
    ----------
    classes_ : ndarray of shape (n_labels,)
        The names of the columns of ``y``, if it has any, or else their numbers.
    weights_ : dict of str to float
        The weight that the labels share for each source of evidence.
    output_layer_ : OutputLayer or None
        The network's head, if one gives decision vectors.

    Notes
    -----
    `predict_proba` has the shape of ``y``, and its rows do not sum to 1. `predict` gives 1 where
    a probability is above 0.5, and else 0.

    Examples
    --------
    >>> import numpy as np
    >>> from skbacon import MultilabelCalibrator
    >>> random = np.random.default_rng(0)
    >>> logits = random.normal(-1, 2, (3000, 4))
    >>> y = logits > random.logistic(size=logits.shape)
    >>> model = MultilabelCalibrator().fit(3 * logits + 2, y)
    >>> model.predict_proba([[2, 2, -4.6, 8.6]]).round(1)
    array([[0.5, 0.5, 0.1, 0.9]])
    """

    _shared = ("network", "layer")

    def __init__(
        self,
        network: Any = None,
        *,
        input: str = "logits",
        layer: Any = None,
        batch_size: int = 256,
        outputs: Any = None,
        position: str | None = None,
        ignore_index: Any = None,
    ) -> None:
        self.network = network
        self.input = input
        self.layer = layer
        self.batch_size = batch_size
        self.outputs = outputs
        self.position = position
        self.ignore_index = ignore_index

    @all_or_nothing
    def fit(
        self,
        X: Any,
        y: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
        groups: ArrayLike | None = None,
    ) -> Self:
        """Weigh the evidence on held-out rows.

        Parameters
        ----------
        X : array-like, tensor, dict, Dataset or DataLoader
            The network's input, or with no network the scores: a matrix, or a multilabel
            forest's list of arrays. A data frame's columns are paired by name.
        y : array-like of shape (n_samples, n_labels), default=None
            1 where a row has a label, and else 0. By default it comes from `X`, as
            ``(input, target)`` pairs or under the key ``"labels"``.
        sample_weight : array-like of shape (n_samples,), default=None
            How many times each row counts.
        groups : array-like of shape (n_samples,), default=None
            Related rows share a group, and are never each other's neighbours. Without it, copies
            and near copies are linked.

        Returns
        -------
        self
            The fitted calibrator.
        """
        self._fit(self._read_labelled(X, self._read_labels(y, sample_weight, groups)))
        return self

    def _read_labels(
        self, y: Any, sample_weight: ArrayLike | None, groups: ArrayLike | None
    ) -> Rows:
        names = column_names(y)
        self._label_names = None if names is None else np.array(names)
        y = None if y is None else np.atleast_1d(to_numpy(to_dense(y)))
        return Rows(labels=y).with_metadata(sample_weight, groups)

    def _read_labelled(self, X: Any, given: Rows) -> Stream:
        check_option("input", self.input, *FULL_INPUTS)
        self._input = self.input  # So that set_params without a new fit cannot mix two models.
        self._score_names = column_names(X) if self.network is None else None
        stream = self._run_to_fit(X, given)

        def with_indicators() -> Iterator[Rows]:
            for batch in given.attach(stream.map(self._checked).batches):
                if batch.labels is None:
                    raise ValueError("This requires y to be passed, but the target y is None.")
                shape = batch.n_rows, stream.n_columns
                yield batch._replace(labels=read_indicators(batch.labels, shape, self.ignore_index))

        return stream._replace(batches=with_indicators())

    def _fit(self, stream: Stream) -> None:
        names = stream.column_names.declared if self._label_names is None else self._label_names
        numbers = np.arange(stream.n_columns)
        names = numbers if names is None else np.asarray(names)
        self._set_classes(Classes(names, numbers, names))

        max_rows = int(np.clip(_MAX_VALUES // stream.n_columns, _MIN_ROWS, _MAX_ROWS))
        weighted = (batch.take(batch.weights > 0) for batch in stream.batches)
        rows, _ = sample_stream(weighted, max_rows)
        fingerprints = fingerprint(rows.values)
        is_proba = stream.layer is None and self._input == "proba"
        if stream.layer is not None:
            rows = apply_steps([logit_step(stream.layer)], rows)
        elif not is_proba:
            check_logits(rows.scores, rows_sum_to_one=False)
        units = self._units(rows)
        self._map = fit_multilabel(rows, units, is_proba=is_proba)
        self.weights_ = dict(zip(SOURCES, self._map["weights"].tolist(), strict=True))
        self._known_rows = remember(fingerprints, None, MAX_ROWS)

    def __skbacon_description__(self) -> Description:
        steps = [] if self.output_layer_ is None else [logit_step(self.output_layer_)]
        steps.append(Step(apply_multilabel, self._map))
        source = self._network_source()
        return Description(
            self._classes, self._read, steps, source, _CHUNK_ROWS, is_multilabel=True
        )

    def _read(self, X: Any, *, in_order: bool = True) -> Stream:
        stream = self._run_fitted(X)
        if stream.n_columns != len(self.classes_):
            raise ValueError(
                f"X has {stream.n_columns} features, but MultilabelCalibrator is expecting "
                f"{len(self.classes_)} features as input."
            )
        return watch_own_rows(
            stream.map(self._checked),
            self._known_rows,
            lambda rows: to_numpy(rows.values),
            warns=True,
        )

    def _extract(self, X: Any, request: RunRequest) -> Stream:
        if self.network is not None:
            return super()._extract(X, request)
        if is_list_of_outputs(X):
            X = join_outputs(X)
        names = self._score_names
        X = in_order_of(X, names)
        # A bare array has its columns in the order in which they came to fit.
        if names and column_names(X) is None and np.shape(X)[1:] == (len(names),):
            X = pd.DataFrame(as_floats(X, "X"), columns=names)
        X = in_order_of(X, self._label_names)
        if not is_loader(X):
            X = as_floats(X, "X")
            if X.ndim != 2:
                raise ValueError(
                    f"X has shape {X.shape}. Reshape your data to one column for each label."
                )
        options = self._options()._replace(class_axis=-1)
        stream = extract_dense(None, X, options, request, has_axis=True)
        return stream.map(lambda rows: rows._replace(shape=None))

    def _options(self) -> Options:
        options = Options(self.layer, self.batch_size, self.outputs, self.position)
        return options._replace(head_is_optional=True, is_multilabel=True)

    def _checked(self, rows: Rows) -> Rows:
        if DECISION not in rows.vectors:
            cells = to_numpy(rows.scores).reshape(-1, 1)
            # A logit of −inf masks its label.
            check_scores(cells.clip(0, None) if self._input == "logits" else cells, self._input)
        return rows

    def _to_labels(self, scores: Array) -> Array:
        return (scores > 0).astype(int)

    def _to_proba(self, scores: Array) -> Array:
        return np.asarray(expit(scores.astype(np.float64)))

    def _to_log_proba(self, scores: Array) -> Array:
        return np.asarray(log_expit(scores.astype(np.float64)))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.classifier_tags.multi_label = True
        tags.classifier_tags.multi_class = False
        tags.target_tags.multi_output = True
        tags.target_tags.single_output = False
        return tags

"""Pipeline steps from a network's input to its angles or logits."""

from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import TransformerMixin
from sklearn.utils.validation import check_is_fitted

from skbacon._calibration.network import NetworkEstimator
from skbacon._calibration.temperature import LogMap, highest_zero, take_logs
from skbacon._core.arrays import Array, row_max, take_columns, to_numpy
from skbacon._core.description import Source
from skbacon._core.estimator import all_or_nothing
from skbacon._core.layer import OutputLayer
from skbacon._core.naming import public
from skbacon._core.options import Options
from skbacon._core.rows import Rows, Step, Stream, apply_steps
from skbacon._core.steps import angle_step, bias_step, binary_step, logit_step
from skbacon._core.validation import check_logits, check_scores
from skbacon._network.extractor import column_names

# For use_bias="auto": the rows that are looked at, and when their angles need the bias.
_ROWS_TO_JUDGE = 4096
_SHARE_DECIDED_BY_BIAS = 0.1
_NARROW_DEGREES = 2.0
# Between logits this close, any small bias decides.
_NEAR_TIE = 0.1


class OutputTransformer(TransformerMixin, NetworkEstimator):  # type: ignore[misc]
    """One column for each output of the network; a subclass says of what."""

    _prefix: ClassVar[str]
    _shared = ("network", "layer")

    @all_or_nothing
    def fit(self, X: Any, y: ArrayLike | None = None) -> Self:
        """Find the output layer on the first batch, and copy it. Nothing is trained.

        Parameters
        ----------
        X : array-like, tensor, dict, Dataset or DataLoader
            The network's input.
        y : array-like of shape (n_samples,), default=None
            The labels for a later step. They are only checked against `X`.

        Returns
        -------
        self
            The fitted transformer.
        """
        self._start_fit(X, y)
        return self

    def transform(self, X: Any) -> Any:
        """Run the network on `X`.

        Parameters
        ----------
        X : array-like, tensor, dict, Dataset or DataLoader
            The network's input.

        Returns
        -------
        ndarray of shape (n_samples, n_classes)
            Columns in the order of the network's outputs. If `outputs` or a transformers model
            names them out of order and `y` has those names, it is a DataFrame with them as its
            columns, which the next calibrator follows.
        """
        check_is_fitted(self, "output_layer_")
        return self._transform(self._run_fitted(X))

    @all_or_nothing
    def fit_transform(self, X: Any, y: ArrayLike | None = None) -> Any:
        """Fit and transform in a single pass of the network.

        Parameters
        ----------
        X : array-like, tensor, dict, Dataset or DataLoader
            The network's input.
        y : array-like of shape (n_samples,), default=None
            The labels for a later step. They are only checked against `X`.

        Returns
        -------
        ndarray of shape (n_samples, n_classes)
            Columns in the order of the network's outputs.
        """
        return self._transform(self._start_fit(X, y))

    def get_feature_names_out(self, input_features: ArrayLike | None = None) -> Array:
        """Name the columns after the network's labels, or else number them.

        Parameters
        ----------
        input_features : array-like of str, default=None
            Ignored.

        Returns
        -------
        ndarray of str objects
            Such as ``angle_cat`` or ``logit_0``.
        """
        check_is_fitted(self, "output_layer_")
        known = column_names(self.network, self._fitted_options(), self._n_columns)
        labels = np.arange(self._n_columns) if known.declared is None else known.declared
        labels = labels if self._frame_labels is None else self._frame_labels
        return np.array([f"{self._prefix}_{label}" for label in labels], dtype=object)

    def __skbacon_source__(self) -> Source:
        return self._network_source()._replace(steps=self._steps())

    def _steps(self) -> list[Step]:
        """From the network's Rows to the columns."""
        raise NotImplementedError

    def _options(self) -> Options:
        return Options(self.layer, self.batch_size, self.outputs, self.position)

    def _start_fit(self, X: Any, y: Any) -> Stream:
        y = np.asarray(to_numpy(y))
        given = Rows(labels=y if y.ndim else None)
        stream = self._run_to_fit(X, given, in_order=True)
        self._n_columns = max(stream.n_columns, 2)
        self._frame_labels = None
        names = None if given.labels is None else stream.column_names.used_by(given.labels)
        if names is not None:
            is_sorted = (np.argsort(names) == np.arange(len(names))).all()
            if not is_sorted and set(y.ravel().tolist()) <= set(names.tolist()):
                self._frame_labels = names
        return stream

    def _transform(self, stream: Stream) -> Any:
        columns = stream.scores(self._steps())
        if self._frame_labels is None:
            return columns
        return pd.DataFrame(columns, columns=self._frame_labels, copy=False)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags


@public
class AngleTransformer(OutputTransformer):
    """Degrees between each input's decision vector and each class's weight vector.

    The angle is the arccosine of the signed cosine, from 0 to 180. As in the paper, it ignores the
    bias, unless the classes cannot be told apart without it. The network is never trained, and
    clones share it.

    Parameters
    ----------
    network : object, default=None
        A trained network of any kind that :func:`decision_vectors` takes. Leave it None
        only inside :class:`HoldoutCalibrator`.
    layer : str or torch.nn.Module, default=None
        The output layer or its name. Found and verified by default.
    batch_size : int, default=256
        Rows for each forward pass of a torch network.
    outputs : sequence or dict, default=None
        The outputs that are the classes: their numbers, or a language model's answers as words,
        or a dict from label to either.
    position : {"last", "first"}, default=None
        For a head that runs on every token, the unpadded token to read.
    use_bias : bool or "auto", default="auto"
        Whether to measure from the point where all logits are 0, and not from the origin.
        ``"auto"`` does so only if, on the first batch, the angles vary by under 2° and the bias
        decides the class of over a tenth of the rows, as in a linear model of unscaled inputs.

    Attributes
    ----------
    uses_bias_ : bool
        False if the angles are the paper's.
    output_layer_ : OutputLayer
        The layer as it was at `fit`. If it changes afterwards, `transform` raises.

    Examples
    --------
    >>> from skbacon import AngleTransformer, OutputLayer
    >>> AngleTransformer(OutputLayer([[1, 0], [0, 1]])).fit_transform([[3, 4]]).round(2)
    array([[53.13, 36.87]])
    """

    _prefix = "angle"

    def __init__(
        self,
        network: Any = None,
        *,
        layer: Any = None,
        batch_size: int = 256,
        outputs: Any = None,
        position: str | None = None,
        use_bias: bool | str = "auto",
    ) -> None:
        self.network = network
        self.layer = layer
        self.batch_size = batch_size
        self.outputs = outputs
        self.position = position
        self.use_bias = use_bias

    def _start_fit(self, X: Any, y: Any) -> Stream:
        if self.use_bias not in (True, False, "auto"):
            raise ValueError(f'use_bias must be True, False or "auto", got {self.use_bias!r}.')
        stream = super()._start_fit(X, y)
        assert self.output_layer_ is not None
        first, stream = stream.peek()
        self.uses_bias_ = bool(self.use_bias)
        if isinstance(self.use_bias, str):
            self.uses_bias_ = _needs_bias(self.output_layer_, first)
        self._steps()  # It refuses a weight row that has no direction.
        return stream

    def _steps(self) -> list[Step]:
        assert self.output_layer_ is not None
        to_angles = angle_step(self.output_layer_)
        return [bias_step(self.output_layer_), to_angles] if self.uses_bias_ else [to_angles]


def _needs_bias(layer: OutputLayer, rows: Rows) -> bool:
    """Whether the vectors all point one way, and only the bias tells their classes apart."""
    if not layer.bias.any():
        return False
    rows = rows.take(slice(_ROWS_TO_JUDGE)).map(to_numpy)
    logits = apply_steps([logit_step(layer)], rows).scores
    predicted = logits.argmax(1)
    without_bias = (logits - layer.bias).argmax(1, keepdims=True)
    is_changed = row_max(logits) - take_columns(logits, without_bias) > _NEAR_TIE
    if np.ptp(predicted) == 0 or is_changed.mean() <= _SHARE_DECIDED_BY_BIAS:
        return False
    angles = apply_steps([angle_step(layer)], rows).scores
    return bool(np.median(angles.std(0)) < _NARROW_DEGREES)


@public
class LogitTransformer(OutputTransformer):
    """The network's logits, whether it ends in logits, softmax or log-softmax.

    The network is never trained, and clones share it.

    Parameters
    ----------
    network : object, default=None
        A trained network of any kind that :func:`decision_vectors` takes. Leave it None
        only inside :class:`HoldoutCalibrator`.
    layer : str or torch.nn.Module, default=None
        The output layer or its name. Found and verified by default.
    batch_size : int, default=256
        Rows for each forward pass of a torch network.
    outputs : sequence or dict, default=None
        The outputs that are the classes: their numbers, or a language model's answers as words,
        or a dict from label to either.
    position : {"last", "first"}, default=None
        For a head that runs on every token, the unpadded token to read.
    returns : {"logits", "proba", "log_proba"}, default=None
        Take the network's output as it is, as this kind of score, and look for no output layer.
        `network` may then also be any scikit-learn classifier, or a function of a batch of `X`.
        A probability of 0 is taken for half of the least other one in the first batch.

    Attributes
    ----------
    output_layer_ : OutputLayer or None
        The layer as it was at `fit`. If it changes afterwards, `transform` raises. With
        `returns`, None.

    Examples
    --------
    >>> from skbacon import LogitTransformer, OutputLayer
    >>> LogitTransformer(OutputLayer([[1, 0], [0, 1]], [0, 1])).fit_transform([[3, 4]])
    array([[3., 5.]])
    """

    _prefix = "logit"

    def __init__(
        self,
        network: Any = None,
        *,
        layer: Any = None,
        batch_size: int = 256,
        outputs: Any = None,
        position: str | None = None,
        returns: str | None = None,
    ) -> None:
        self.network = network
        self.layer = layer
        self.batch_size = batch_size
        self.outputs = outputs
        self.position = position
        self.returns = returns

    def _options(self) -> Options:
        return super()._options()._replace(returns=self.returns)

    def _start_fit(self, X: Any, y: Any) -> Stream:
        stream = super()._start_fit(X, y)
        self._log_map: LogMap | None = None
        if stream.layer is not None:
            return stream
        first, stream = stream.peek()
        first = self._checked(first).map(to_numpy)
        if self.returns == "logits":
            check_logits(first.scores, "returns")
        else:
            is_proba = self.returns == "proba"
            logs = LogMap(is_proba=is_proba, zero_logit=-np.inf)
            found = apply_steps(
                [binary_step(str(self.returns)), Step(take_logs, logs)], first
            ).scores
            self._log_map = LogMap(is_proba=is_proba, zero_logit=highest_zero(found))
        return stream

    def _steps(self) -> list[Step]:
        if self.output_layer_ is not None:
            return [logit_step(self.output_layer_)]
        if self._log_map is None:
            return [binary_step("logits")]
        return [binary_step("proba"), Step(take_logs, self._log_map)]

    def _transform(self, stream: Stream) -> Any:
        return super()._transform(stream.map(self._checked) if stream.layer is None else stream)

    def _checked(self, rows: Rows) -> Rows:
        scores = to_numpy(rows.scores)
        name = "The network's output"
        if self.returns == "log_proba" and (scores.shape[1] == 1 or scores.max() > 1e-3):
            raise ValueError(
                f'With returns="log_proba", {name.lower()} must have a column for each class and '
                'no value above 0. For logits, pass returns="logits".'
            )
        if self.returns == "proba" and self.outputs is not None:  # Those picked sum to less than 1.
            check_scores(scores.reshape(-1, 1), "proba", name)
        else:
            check_scores(scores, "proba" if self.returns == "proba" else "logits", name)
        return rows

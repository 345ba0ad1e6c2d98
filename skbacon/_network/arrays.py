"""Run the networks that need no torch: an OutputLayer, scikit-learn's models, and functions."""

import math
from collections.abc import Iterator, Mapping
from typing import Any, TypedDict

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.neural_network import MLPClassifier
from sklearn.utils.validation import check_array, check_is_fitted, validate_data

from skbacon._core.arrays import Array, Batch, log_sigmoid, namespace, softmax, to_numpy
from skbacon._core.chunks import LARGE_CHUNK, count_rows, row_chunks, take_rows, to_dense
from skbacon._core.layer import OutputLayer
from skbacon._core.options import Options
from skbacon._core.rows import CHUNK_ROWS, DECISION, Rows, Step, apply_steps
from skbacon._core.validation import FLOATS, as_floats, check_count, check_finite

ArrayNetwork = OutputLayer | MLPClassifier | LogisticRegression

# The method of a scikit-learn classifier that gives each kind of scores.
METHODS = {
    "logits": "decision_function",
    "proba": "predict_proba",
    "log_proba": "predict_log_proba",
}
_CHECKS = {"dtype": FLOATS, "accept_sparse": "csr", "ensure_all_finite": False}
# Enough rows to see whether a model's probabilities are the softmax of its logits.
_ROWS_TO_VERIFY = 8
# What to do when there is no output layer to be found.
NO_HEAD_ADVICE = (
    "To calibrate its output as it is, use AutoCalibrator(network), or LogitTransformer(network, "
    'returns="logits") before a calibrator, with returns="proba" if it ends in softmax. Or name '
    "the output layer with layer=, or compute the decision vectors yourself and pass "
    "OutputLayer(weight, bias) as the network."
)


class HiddenLayers(TypedDict):
    """What turns an MLPClassifier's input into its decision vectors."""

    weights: dict[str, Array]
    biases: dict[str, Array]
    activation: str


def run_array_network(
    network: Any, X: Any, options: Options, *, is_fitting: bool
) -> tuple[Iterator[Rows], int, OutputLayer]:
    """The batches of an array network's decision vectors, their number of rows, and its layer."""
    if not isinstance(network, ArrayNetwork):
        raise TypeError(
            "network must be a torch module, a transformers pipeline, a fitted skorch net, "
            "MLPClassifier or LogisticRegression, or an OutputLayer(weight, bias), got "
            f"{network!r:.80}. For a model without a linear output layer, such as a forest, use "
            "AutoCalibrator(model)."
        )
    layer = output_layer_of(network)
    assert layer is not None
    widths = _inner_widths(options.inner_layers)
    if widths and not isinstance(network, OutputLayer):
        raise ValueError("A dict of inner_layers needs an OutputLayer as the network.")
    matrix = _read_matrix(network, X, sum(widths.values()))
    if is_fitting and not options.is_multilabel:
        _check_is_softmax(network, X if hasattr(X, "iloc") else matrix)
    layer = select_outputs(layer, options)
    batches = _vector_batches(vector_steps(network, options), matrix, len(layer.bias))
    return batches, matrix.shape[0], layer


def output_layer_of(network: Any) -> OutputLayer | None:
    """The output layer of an array network, and None for anything else."""
    if isinstance(network, OutputLayer):
        return network
    if not isinstance(network, ArrayNetwork):
        return None
    check_is_fitted(network)
    if isinstance(network, LogisticRegression):
        weight = to_dense(network.coef_)
        return OutputLayer(weight, np.broadcast_to(network.intercept_, len(weight)))
    return OutputLayer(network.coefs_[-1].T, network.intercepts_[-1])


def select_outputs(layer: OutputLayer, options: Options) -> OutputLayer:
    """The part of a layer that gives the wanted outputs."""
    columns = options.columns(len(layer.bias))
    return layer if columns is None else OutputLayer(layer.weight[columns], layer.bias[columns])


def vector_steps(network: Any, options: Options) -> list[Step]:
    """From an array network's input, in the place of the decision vectors, to its vectors."""
    if not isinstance(network, MLPClassifier):
        return [Step(_split_columns, _inner_widths(options.inner_layers))]
    depths = range(len(network.coefs_) - 1)
    hidden = HiddenLayers(
        weights={str(depth): network.coefs_[depth] for depth in depths},
        biases={str(depth): network.intercepts_[depth] for depth in depths},
        activation=network.activation,
    )
    return [Step(_apply_hidden_layers, hidden)]


def call_in_batches(network: Any, X: Any, options: Options) -> Iterator[Rows]:
    """Take the output of a scikit-learn classifier, or of a function such as Keras's predict."""
    method = METHODS[str(options.returns)]
    function = getattr(network, method, network)
    if not callable(function):
        raise TypeError(
            f'With returns="{options.returns}", the network must be a torch module, a function, '
            f"or a model with {method}, got {network!r:.80}."
        )
    for rows in row_chunks(count_rows(X), 1, values=options.batch_size):
        batch = take_rows(X, rows)
        scores = as_floats(to_numpy(function(batch)), "The network's output")
        if scores.ndim not in (1, 2) or len(scores) != count_rows(batch):
            raise ValueError(
                f"The network gave shape {scores.shape} for {count_rows(batch)} rows. It must "
                "give one row of scores for each."
            )
        scores = scores.reshape(len(scores), -1).astype(np.result_type(scores, "f4"), copy=False)
        columns = options.columns(scores.shape[1])
        yield Rows(scores if columns is None else scores[:, columns])


def position_batches(X: Any, axis: int | None) -> Iterator[tuple[Array, tuple[int, ...]]]:
    """Yield a few samples' positions as rows, with their shape. `axis` holds each row's values."""
    if hasattr(X, "toarray"):
        raise TypeError("X is sparse, but every position needs its scores. Pass X.toarray().")
    size = math.prod(X.shape[1:]) if hasattr(X, "shape") else LARGE_CHUNK
    for samples in row_chunks(count_rows(X), size, values=LARGE_CHUNK // 16):
        part = take_rows(X, samples)
        if isinstance(part, list | tuple):  # Its samples may differ in size, so it has only one.
            part = [to_numpy(part[0])]
        values = as_floats(part, "X")
        if axis is None:
            values = values[..., None]
        elif 0 < abs(axis) < values.ndim:
            values = np.moveaxis(values, axis, -1)
        else:
            raise ValueError(
                f"class_axis={axis} is not an axis of X, whose samples have shape "
                f"{values.shape[1:]}. Reshape your data to have samples first, and an axis of "
                "classes."
            )
        rows = values.reshape(-1, values.shape[-1])
        yield rows.astype(np.result_type(rows, np.float32), copy=False), values.shape[:-1]


def _inner_widths(inner_layers: Any) -> dict[str, int]:
    """The inner layers of a network that needs no torch, whose X holds their columns."""
    if isinstance(inner_layers, Mapping):
        for name, width in inner_layers.items():
            check_count(f"The width of inner_layers[{name!r}]", width)
        return {str(name): int(width) for name, width in inner_layers.items()}
    if inner_layers == "auto" or not len(inner_layers):
        return {}
    raise ValueError(
        "inner_layers= names parts of a torch network. With an OutputLayer, put their vectors "
        "after the decision vector's columns in X, and pass a dict from name to width."
    )


def _read_matrix(network: Any, X: Any, n_inner: int) -> Any:
    """Check the input of an array network, but not yet its values."""
    if not isinstance(network, OutputLayer):
        return validate_data(network, to_numpy(X), reset=False, **_CHECKS)
    X = check_array(to_numpy(X), **_CHECKS)
    width = network.weight.shape[1] + n_inner
    if X.shape[1] != width:
        inner = ", and then the inner layers" if n_inner else ""
        raise ValueError(
            f"X has {X.shape[1]} features, but the OutputLayer is expecting {width} features as "
            f"input. X must be decision vectors{inner}."
        )
    return X


def _check_is_softmax(network: Any, X: Any) -> None:
    """Refuse a scikit-learn model whose probabilities are not the softmax of its logits."""
    if isinstance(network, MLPClassifier):
        if network.n_outputs_ > 1 and network.out_activation_ != "softmax":
            raise ValueError("The MLPClassifier is multilabel. Use MultilabelCalibrator.")
    elif isinstance(network, LogisticRegression):
        first = take_rows(X, slice(_ROWS_TO_VERIFY))
        logits = network.decision_function(first)
        logits = logits if logits.ndim == 2 else np.c_[-logits, logits] / 2
        if not np.allclose(softmax(logits), network.predict_proba(first), atol=1e-4):
            raise ValueError(
                "The LogisticRegression is one-vs-rest, so its probabilities are not the softmax "
                "of its logits. Calibrate them with "
                'make_pipeline(LogitTransformer(model, returns="proba"), LogitCalibrator()).'
            )


def _vector_batches(steps: list[Step], X: Any, n_classes: int) -> Iterator[Rows]:
    width = max(X.shape[1], n_classes, LARGE_CHUNK // CHUNK_ROWS)
    for rows in row_chunks(X.shape[0], width, values=LARGE_CHUNK):
        inputs = to_dense(X[rows]).astype(np.result_type(X.dtype, np.float32), copy=False)
        check_finite(inputs, "X")
        yield apply_steps(steps, Rows(None, {DECISION: inputs}))


def _split_columns(widths: dict[str, int], rows: Rows) -> Rows:
    """Make vectors of the inner layers' columns, which follow the decision vector's."""
    joined = rows.vectors[DECISION]
    start = joined.shape[1] - sum(widths.values())
    vectors = {DECISION: joined[:, :start]}
    for name, width in widths.items():
        vectors[name] = joined[:, start : start + width]
        start += width
    return rows._replace(vectors=vectors)


def _apply_hidden_layers(state: HiddenLayers, rows: Rows) -> Rows:
    vectors = rows.vectors[DECISION]
    for depth, weight in state["weights"].items():
        vectors = _activate(state["activation"], vectors @ weight + state["biases"][depth])
    return rows._replace(vectors={DECISION: vectors})


def _activate(name: str, values: Batch) -> Batch:
    xp = namespace(values)
    if name == "logistic":
        return xp.exp(log_sigmoid(values))
    if name == "relu":
        return values.clip(0, None)
    return xp.tanh(values) if name == "tanh" else values

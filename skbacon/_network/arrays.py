"""Run the networks that need no torch: an OutputLayer, and scikit-learn's models."""

from collections.abc import Iterator
from typing import Any, TypedDict

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.neural_network import MLPClassifier
from sklearn.utils.validation import check_array, check_is_fitted, validate_data

from skbacon._core.arrays import Array, Batch, log_sigmoid, namespace, softmax, to_numpy
from skbacon._core.chunks import LARGE_CHUNK, row_chunks, take_rows, to_dense
from skbacon._core.layer import OutputLayer
from skbacon._core.rows import CHUNK_ROWS, DECISION, Rows
from skbacon._core.validation import FLOATS, check_finite

ArrayNetwork = OutputLayer | MLPClassifier | LogisticRegression

_CHECKS = {"dtype": FLOATS, "accept_sparse": "csr", "ensure_all_finite": False}
# Enough rows to see whether a model's probabilities are the softmax of its logits.
_ROWS_TO_VERIFY = 8
# What to do when there is no output layer to be found.
NO_HEAD_ADVICE = (
    "To calibrate its output as it is, use make_pipeline(LogitTransformer(network, "
    'returns="logits"), LogitCalibrator()), or returns="proba" if it ends in softmax. Or name '
    "the output layer with layer=, or compute the decision vectors yourself and pass "
    "OutputLayer(weight, bias) as the network."
)


class HiddenLayers(TypedDict):
    """What turns an array network's input into its decision vectors."""

    weights: dict[str, Array]
    biases: dict[str, Array]
    activation: str


def parts_of(network: Any) -> tuple[HiddenLayers, OutputLayer]:
    """A network's hidden layers, if any, and its output layer."""
    hidden = HiddenLayers(weights={}, biases={}, activation=getattr(network, "activation", ""))
    if isinstance(network, OutputLayer):
        return hidden, network
    check_is_fitted(network)
    if isinstance(network, LogisticRegression):
        weight = to_dense(network.coef_)
        return hidden, OutputLayer(weight, np.broadcast_to(network.intercept_, len(weight)))
    for depth, (weight, bias) in enumerate(
        zip(network.coefs_[:-1], network.intercepts_, strict=False)
    ):
        hidden["weights"][str(depth)], hidden["biases"][str(depth)] = weight, bias
    return hidden, OutputLayer(network.coefs_[-1].T, network.intercepts_[-1])


def apply_hidden_layers(state: HiddenLayers, outputs: Rows) -> Rows:
    """Replace the network's input, which stands in for the decision vectors, by those."""
    vectors = outputs.vectors[DECISION]
    for depth, weight in state["weights"].items():
        vectors = _activate(state["activation"], vectors @ weight + state["biases"][depth])
    return outputs._replace(vectors=outputs.vectors | {DECISION: vectors})


def split_columns(widths: dict[str, int], outputs: Rows) -> Rows:
    """Take the inner layers' columns, which follow the decision vector's, for their own vectors."""
    joined = outputs.vectors[DECISION]
    start = joined.shape[1] - sum(widths.values())
    vectors = {DECISION: joined[:, :start]}
    for name, width in widths.items():
        vectors[name], start = joined[:, start : start + width], start + width
    return outputs._replace(vectors=vectors)


def read_matrix(network: Any, X: Any, n_inner: int = 0) -> Any:
    """Check the input of an array network, but not yet its values."""
    if not isinstance(network, OutputLayer):
        return validate_data(network, to_numpy(X), reset=False, **_CHECKS)
    X, width = check_array(to_numpy(X), **_CHECKS), network.weight.shape[1] + n_inner
    if X.shape[1] != width:
        raise ValueError(
            f"X has {X.shape[1]} features, but the OutputLayer is expecting {width} features as "
            f"input. X must be decision vectors{', and then the inner layers' * bool(n_inner)}."
        )
    return X


def run_array_network(
    hidden: HiddenLayers, widths: dict[str, int], X: Any, n_classes: int
) -> Iterator[Rows]:
    """Yield the decision vectors of a checked matrix."""
    width = max(X.shape[1], n_classes, LARGE_CHUNK // CHUNK_ROWS)
    for rows in row_chunks(X.shape[0], width, values=LARGE_CHUNK):
        inputs = to_dense(X[rows]).astype(np.result_type(X.dtype, np.float32), copy=False)
        check_finite(inputs, "X")
        yield apply_hidden_layers(hidden, split_columns(widths, Rows(None, {DECISION: inputs})))


def check_is_softmax(network: Any, X: Any) -> None:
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


def _activate(name: str, values: Batch) -> Batch:
    xp = namespace(values)
    if name == "logistic":
        return xp.exp(log_sigmoid(values))
    if name == "relu":
        return values.clip(0, None)
    return xp.tanh(values) if name == "tanh" else values

"""Decision vectors from every kind of network."""

import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import Any, TypeAlias

import numpy as np
from scipy.special import expit
from sklearn.linear_model import LogisticRegression
from sklearn.neural_network import MLPClassifier
from sklearn.utils.validation import check_array, check_is_fitted, validate_data
from tqdm.auto import tqdm

from skbacon._arrays import Array, Batch, from_torch, is_torch, row_chunks, stack_rows
from skbacon._network.layer import OutputLayer
from skbacon._validation import FLOATS, check_count, check_finite
from skbacon._wrappers import innermost

Batches: TypeAlias = Iterator[tuple[Batch, OutputLayer]]
# While it is open: the batches of vectors, and how many rows they hold, if known.
Pass: TypeAlias = AbstractContextManager[tuple[Batches, int | None]]

_ACTIVATIONS: dict[str, Callable[[Array], Array]] = {
    "identity": np.asarray,
    "logistic": expit,
    "relu": partial(np.maximum, 0),
    "tanh": np.tanh,
}
# Large enough for a matrix product to run at full speed.
_PRODUCT_VALUES, _PRODUCT_ROWS = 2**22, 2**12


def decision_vectors(
    network: Any, X: Any, *, layer: Any = None, batch_size: int = 256
) -> tuple[Array, OutputLayer]:
    """Run a network, and return the inputs of its output layer with that layer.

    The network runs in evaluation mode, without gradients and on its own device, and
    is left as it was found.

    Parameters
    ----------
    network : object
        A ``torch.nn.Module``, a fitted skorch net, a fitted ``MLPClassifier`` or
        ``LogisticRegression``, a ``Pipeline`` that ends in one, a ``FrozenEstimator``
        of one, or an :class:`OutputLayer`.
    X : array-like, tensor, dict, Dataset or DataLoader
        The network's input. A dict is passed as keyword arguments. Of the pairs that a
        Dataset or DataLoader yields, the first item is the input.
    layer : str or torch.nn.Module, default=None
        The output layer, or its name in ``named_modules()``. By default it is the last
        ``Linear`` or 1×1 ``Conv2d`` that reproduces the network's output.
    batch_size : int, default=256
        Rows for each forward pass of a torch network. A DataLoader keeps its own.

    Returns
    -------
    vectors : ndarray of shape (n_samples, n_features)
        In float64 if the network computes in float64, else in float32.
    output_layer : OutputLayer
        A copy of the layer's weights and bias.

    Examples
    --------
    >>> import torch
    >>> from skbacon import decision_vectors
    >>> net = torch.nn.Sequential(
    ...     torch.nn.Linear(4, 16), torch.nn.ReLU(), torch.nn.Linear(16, 3)
    ... )
    >>> vectors, output_layer = decision_vectors(net, torch.rand(5, 4))
    >>> vectors.shape, output_layer
    ((5, 16), OutputLayer(<3 classes, 16 features>))
    """
    return map_vectors(lambda vectors, _: vectors, open_pass(network, X, layer, batch_size))


def map_vectors(
    function: Callable[[Batch, OutputLayer], Batch], network_pass: Pass
) -> tuple[Array, OutputLayer]:
    """Apply `function` to each batch of vectors, on the device where it was made."""
    output_layer: OutputLayer

    def results() -> Iterator[Array]:
        nonlocal output_layer
        for vectors, output_layer in batches:
            yield from_torch(function(vectors, output_layer))
            progress.update(len(vectors))

    with (
        network_pass as (batches, n_rows),
        tqdm(total=n_rows, desc="skbacon", unit="row", delay=2, leave=False) as progress,
    ):
        if n_rows is None:
            return np.concatenate(list(results())), output_layer
        return stack_rows(results(), n_rows), output_layer


def open_pass(network: Any, X: Any, layer: Any, batch_size: int) -> Pass:
    """Prepare one pass of `network` over `X`."""
    check_count("batch_size", batch_size)
    network, X = innermost(network, X)
    if is_torch(network, "nn", "Module") or _is_skorch(network):
        from skbacon._network.hooks import torch_pass

        return torch_pass(network, X, layer, batch_size)
    if not isinstance(network, OutputLayer | MLPClassifier | LogisticRegression):
        raise TypeError(
            "network must be a torch module, a fitted skorch net, MLPClassifier or "
            f"LogisticRegression, or an OutputLayer(weight, bias), got {network!r:.80}."
        )
    if layer is not None:
        raise ValueError("layer= names a part of a torch network. Leave it None here.")
    return _array_pass(network, from_torch(X))


def network_labels(network: Any, declared: Any = None) -> Any:
    """The label of each output: as `declared`, or as the network knows them, or None."""
    if declared is not None:
        return declared
    network, _ = innermost(network)
    if isinstance(network, MLPClassifier | LogisticRegression):
        return getattr(network, "classes_", None)
    # A plain skorch net's classes_ are only the labels that it happened to see.
    return getattr(network, "output_labels_", None)


def _is_skorch(network: object) -> bool:
    return "skorch" in sys.modules and isinstance(network, sys.modules["skorch"].NeuralNet)


def _array_pass(network: Any, X: Any) -> Pass:
    checks = {"dtype": FLOATS, "accept_sparse": "csr", "ensure_all_finite": False}
    hidden: list[tuple[Array, Array]] = []
    if isinstance(network, OutputLayer):
        X, layer = check_array(X, **checks), network
        if X.shape[1] != layer.weight.shape[1]:
            raise ValueError(
                f"X has {X.shape[1]} features, but the OutputLayer is expecting "
                f"{layer.weight.shape[1]} features as input. X must be decision vectors."
            )
    else:
        check_is_fitted(network)
        X = validate_data(network, X, reset=False, **checks)
        if isinstance(network, LogisticRegression):
            layer = OutputLayer(_dense(network.coef_), network.intercept_)
        elif network.n_outputs_ > 1 and network.out_activation_ != "softmax":
            raise ValueError("The MLPClassifier is multilabel; skbacon needs one label a row.")
        else:
            *hidden, (weight, bias) = zip(network.coefs_, network.intercepts_, strict=True)
            layer = OutputLayer(weight.T, bias)

    def batches() -> Batches:
        width = max(X.shape[1], *layer.weight.shape, _PRODUCT_VALUES // _PRODUCT_ROWS)
        for rows in row_chunks(X.shape[0], width, values=_PRODUCT_VALUES):
            vectors = _dense(X[rows]).astype(np.result_type(X.dtype, "f4"), copy=False)
            check_finite(vectors, "X")
            for weight, bias in hidden:
                vectors = _ACTIVATIONS[network.activation](vectors @ weight + bias)
            yield vectors, layer

    return nullcontext((batches(), X.shape[0]))


def _dense(matrix: Any) -> Array:
    return np.asarray(matrix.toarray() if hasattr(matrix, "toarray") else matrix)

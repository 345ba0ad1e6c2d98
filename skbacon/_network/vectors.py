"""Decision vectors from every kind of network."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from skbacon._core.arrays import Array, to_numpy
from skbacon._core.chunks import stack_rows
from skbacon._core.labels import ColumnNames, as_labels, find_columns
from skbacon._core.layer import OutputLayer
from skbacon._core.naming import public
from skbacon._core.options import Options
from skbacon._core.rows import Rows, Stream
from skbacon._network.extractor import RunRequest, extract


@public
def decision_vectors(
    network: Any,
    X: Any,
    *,
    layer: Any = None,
    batch_size: int = 256,
    outputs: Any = None,
    position: str | None = None,
) -> tuple[Array, OutputLayer]:
    """Run a network, and return the inputs of its output layer with that layer.

    The network runs in evaluation mode, without gradients or autocast and on its own device,
    and is left as it was found.

    Parameters
    ----------
    network : object
        A ``torch.nn.Module``, a transformers text or image classification pipeline, a fitted
        skorch net, a fitted ``MLPClassifier`` or ``LogisticRegression``, a ``Pipeline`` that
        ends in one, a ``FrozenEstimator`` of one, or an :class:`OutputLayer`.
    X : array-like, tensor, dict, Dataset or DataLoader
        The network's input: raw texts or images for a pipeline. A dict is passed as keyword
        arguments. Of the pairs that a Dataset or DataLoader yields, the first item is the input.
    layer : str or torch.nn.Module, default=None
        The output layer, or its name in ``named_modules()``. By default it is the last linear
        map that reproduces the network's output.
    batch_size : int, default=256
        Rows for each forward pass of a torch network. A DataLoader keeps its own.
    outputs : sequence of int or dict, default=None
        The outputs that are the classes: their numbers, or a dict from label to number. By
        default, all.
    position : {"last", "first"}, default=None
        For a head that runs on every token, the token to read. Padding is skipped on either
        side, by the ``attention_mask`` or else by the model's padding token.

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
    stream = extract(network, X, Options(layer, batch_size, outputs, position), RunRequest(Rows()))
    assert stream.layer is not None
    return stack_rows(
        (to_numpy(batch.values) for batch in stream.batches), stream.n_rows
    ), stream.layer


def with_labels(stream: Stream, given: Rows, classes: ArrayLike | None) -> Stream:
    """Give each batch its labels, weights and groups. Without `y`, they are the loader's own."""
    stream = with_classes(stream, classes)
    declared = stream.column_names.declared
    names = None if declared is None else as_labels(declared, name="classes")

    def checked(batch: Rows) -> Rows:
        if given.labels is not None:
            return batch
        y = as_labels(batch.labels, batch.n_rows)
        # A loader's targets are output numbers, since a tensor cannot hold names.
        if names is not None and names.dtype.kind == "U" and y.dtype.kind in "iu":
            y = names[find_columns(y, np.arange(len(names)))]
        return batch._replace(labels=y)

    return stream._replace(batches=given.attach(stream.batches)).map(checked)


def with_classes(stream: Stream, classes: ArrayLike | None) -> Stream:
    """Put the user's names for the columns before the network's own."""
    return stream if classes is None else stream._replace(column_names=ColumnNames(classes))

"""Rows for every token or pixel, from a network, from its vectors or from its scores."""

import sys
from collections.abc import Iterator
from itertools import chain
from typing import Any

import numpy as np

from skbacon._core.arrays import Array, is_instance, to_numpy
from skbacon._core.chunks import LARGE_CHUNK, count_rows, row_chunks, take_rows
from skbacon._core.layer import OutputLayer
from skbacon._core.options import Options
from skbacon._core.rows import DECISION, Rows, Stream
from skbacon._core.validation import as_floats
from skbacon._network.extractor import RunRequest, column_names, extract, is_torch_network


def extract_dense(
    network: Any, X: Any, options: Options, request: RunRequest, *, has_axis: bool
) -> Stream:
    """Start a pass. Without `has_axis`, an array of scores has one binary score a position."""
    if network is None and is_loader(X):
        network = sys.modules["torch.nn"].Identity()
    if is_torch_network(network):
        return extract(network, X, options, request)
    if not (network is None or isinstance(network, OutputLayer)):
        raise TypeError(
            f"network must be a torch network, an OutputLayer or None, got {network!r:.80}. For "
            "any other model, pass its scores as X."
        )
    if not (n_samples := count_rows(X)):
        raise ValueError("X is empty: it has 0 samples, and at least 1 is needed.")
    (request.given or Rows()).check_length(n_samples)
    parts = _array_batches(X, options.class_axis if has_axis else None)
    first = next(parts)
    parts, width = chain([first], parts), first[0].shape[1]
    columns = options.columns(width if network is None else len(network.bias)) or slice(None)
    names = column_names(network, options, width)
    if network is None:
        batches = (Rows(rows[:, columns], shape=shape) for rows, shape in parts)
        return Stream(batches, n_samples, len(np.arange(width)[columns]), names)
    if width != network.weight.shape[1]:
        raise ValueError(
            f"X has {width} features along class_axis={options.class_axis}, but the OutputLayer "
            f"is expecting {network.weight.shape[1]} features as input."
        )
    layer = OutputLayer(network.weight[columns], network.bias[columns])
    batches = (Rows(None, {DECISION: rows}, shape=shape) for rows, shape in parts)
    return Stream(batches, n_samples, len(layer.bias), names, layer)


def is_loader(X: Any) -> bool:
    """Whether `X` is one of torch's DataLoaders or Datasets."""
    return any(is_instance(X, "torch.utils.data", name) for name in ("DataLoader", "Dataset"))


def _array_batches(X: Any, axis: int | None) -> Iterator[tuple[Array, tuple[int, ...]]]:
    """Yield a few samples' positions as rows, with their shape. `axis` holds each row's values."""
    size = np.size(to_numpy(X[0])) if hasattr(X, "shape") else LARGE_CHUNK
    for samples in row_chunks(count_rows(X), size, values=LARGE_CHUNK // 16):
        part = take_rows(X, samples)
        values = as_floats([to_numpy(part[0])] if isinstance(part, list | tuple) else part, "X")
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

"""Every form of input to a torch network, as batches in input order."""

from collections.abc import Iterable, Mapping, Sized
from itertools import chain
from typing import Any

import numpy as np
import torch
from torch.utils.data import DataLoader, Dataset, IterableDataset, RandomSampler

from skbacon._arrays import Array, count_rows, row_chunks, take_rows

_TARGET_KEYS = ("label", "labels")


def input_batches(X: Any, batch_size: int) -> tuple[Iterable[Any], int | None]:
    """Return the batches of `X`, and its number of rows if that is known."""
    if isinstance(X, tuple) and X and np.ndim(X[0]) > 1:
        raise TypeError("Pass several inputs as a dict of the network's arguments, not a tuple.")
    if isinstance(X, Dataset) or _is_lazy_sequence(X):
        X = DataLoader(X, batch_size=batch_size)
    if isinstance(X, DataLoader):
        _check_order(X)
        batches = map(input_of, X)
        counted = isinstance(X.dataset, Sized) and X.batch_sampler is not None
        return batches, count_rows(X.dataset) if counted else None
    if not isinstance(X, Sized) or isinstance(X, str):
        raise TypeError(
            "X must be an array, a tensor, a dict of them, a Dataset or a DataLoader, got "
            f"{type(X).__name__}."
        )
    n_rows = count_rows(X)
    return (take_rows(X, rows) for rows in row_chunks(n_rows, 1, values=batch_size)), n_rows


def input_of(item: Any) -> Any:
    """The input within what a Dataset yields."""
    if not isinstance(item, list | tuple):
        return item
    if len(item) > 2:
        raise ValueError(
            f"The dataset yields {len(item)} items a row, and all but the first would be lost. "
            "Yield (input, target), with a dict as the input if the network takes several."
        )
    return item[0]


def to_numbers(rows: Any) -> Array:
    """A list, frame or matrix as a new, dense array."""
    values = np.array(rows.toarray() if hasattr(rows, "toarray") else rows)
    if values.dtype.kind in "biuf":
        return values
    try:
        return np.array(rows, object).astype(np.float64)  # A frame of mixed or nullable columns.
    except (TypeError, ValueError) as error:
        raise TypeError(f"X must hold numbers ({error}). Tokenise or encode it first.") from error


def call(module: torch.nn.Module, batch: Any) -> tuple[Any, int]:
    """Return the module's output on a batch, and the batch's number of rows."""
    batch = _prepare(batch, module)
    if not isinstance(batch, dict):
        return module(batch), len(batch[0] if isinstance(batch, list) else batch)
    inputs = {key: value for key, value in batch.items() if key not in _TARGET_KEYS}
    return module(**inputs), count_rows(inputs)


def _prepare(batch: Any, module: torch.nn.Module) -> Any:
    """Move a batch to the module's device, and its floats to the module's dtype."""
    if isinstance(batch, Mapping):
        return {key: _prepare(value, module) for key, value in batch.items()}
    is_list = isinstance(batch, list | tuple)
    if is_list and all(isinstance(item, torch.Tensor) for item in batch):
        return [_prepare(item, module) for item in batch]
    if not isinstance(batch, torch.Tensor):
        batch = torch.from_numpy(to_numbers(batch))
    # A list has no dtype: its integers are token ids only if the module can look them up.
    embeds = (torch.nn.Embedding, torch.nn.EmbeddingBag)
    as_float = batch.is_floating_point() or (
        is_list and not any(isinstance(part, embeds) for part in module.modules())
    )
    weight = next(p for p in module.parameters() if p.is_floating_point())
    return batch.to(weight.device, weight.dtype if as_float else batch.dtype)


def _is_lazy_sequence(X: Any) -> bool:
    """Whether `X` hands out its rows one at a time, as a SliceDataset or a list does."""
    if isinstance(X, list | tuple):
        return bool(X) and isinstance(X[0], torch.Tensor | Mapping)
    return isinstance(getattr(X, "dataset", None), Dataset) and not isinstance(X, DataLoader)


def _check_order(loader: DataLoader[Any]) -> None:
    if isinstance(loader.dataset, IterableDataset):
        in_order = not loader.drop_last and loader.num_workers <= 1
    elif isinstance(loader.sampler, RandomSampler):
        in_order = False
    else:
        rows = list(chain(*loader.batch_sampler) if loader.batch_sampler else loader.sampler)
        in_order = rows == list(range(count_rows(loader.dataset)))
    if not (in_order and loader.in_order):
        raise ValueError(
            "The DataLoader shuffles or drops rows, so they would not line up with y. Use "
            "shuffle=False and drop_last=False with no sampler, or pass its dataset."
        )

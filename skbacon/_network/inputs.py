"""Every form of input to a torch network, as batches of inputs and targets."""

from collections.abc import Iterable, Iterator, Mapping, Sequence, Sized
from itertools import chain
from typing import Any, NamedTuple, NoReturn

import joblib
import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn
from torch.utils.data import DataLoader, Dataset, IterableDataset, RandomSampler, default_collate

from skbacon._core.arrays import Array, to_numpy
from skbacon._core.chunks import count_rows, row_chunks, take_rows, to_dense
from skbacon._core.validation import as_floats
from skbacon._network.modules import is_skorch, placement
from skbacon._network.pipelines import are_prompts, is_language_model, is_pipeline, pipeline_batches

_TARGET_KEYS = "labels", "label"


class Batches(NamedTuple):
    """What a network is to be run on."""

    # Pairs of an input and a target, which may be None.
    pairs: Iterable[tuple[Any, Any]]
    n_rows: int | None
    # The loader of an IterableDataset, whose order cannot be known in advance.
    iterable_loader: DataLoader[Any] | None = None
    # Whether skbacon added the padding itself. The network must then not see it.
    must_unpad: bool = False


def open_input(network: Any, X: Any, batch_size: int, *, in_order: bool) -> Batches:
    """Cut `X` into batches. With `in_order`, a loader that shuffles or drops rows is refused."""
    is_encoded = isinstance(X, DataLoader) or (isinstance(X, Mapping) and "text" not in X)
    takes_prompts = is_language_model(network) and are_prompts(X)
    if takes_prompts or (is_pipeline(network) and not is_encoded):
        return Batches(pipeline_batches(network, X, batch_size), len(X), must_unpad=True)
    if is_skorch(network) and not isinstance(X, DataLoader):
        return _skorch_batches(network, X, batch_size, in_order=in_order)
    return _module_batches(X, batch_size, in_order=in_order)


def _skorch_batches(net: Any, X: Any, batch_size: int, *, in_order: bool) -> Batches:
    """Use the net's own dataset and loader, which may transform or collate the rows."""
    dataset = net.get_dataset(X)
    options = net.get_params_for("iterator_valid") | {"batch_size": batch_size}
    batches = _module_batches(net.iterator_valid(dataset, **options), batch_size, in_order=in_order)
    if dataset is not X or getattr(dataset, "y", True) is None:  # skorch makes up targets.
        return batches._replace(pairs=((inputs, None) for inputs, _ in batches.pairs))
    return batches


def _module_batches(X: Any, batch_size: int, *, in_order: bool) -> Batches:
    if isinstance(X, tuple) and X and np.ndim(X[0]) > 1:
        raise TypeError("Pass several inputs as a dict of the network's arguments, not a tuple.")
    if isinstance(X, Dataset) or _is_lazy_sequence(X):
        X = DataLoader(X, batch_size=batch_size, collate_fn=_collate)
    if isinstance(X, DataLoader):
        if isinstance(X.dataset, IterableDataset):
            if in_order and (X.drop_last or X.num_workers > 1):
                _refuse_order()
            return Batches(map(split_pair, X), None, X)
        return Batches(map(split_pair, X), _check_order(X) if in_order else None)
    if not isinstance(X, Sized) or isinstance(X, str):
        raise TypeError(
            "X must be an array, a tensor, a dict of them, a Dataset or a DataLoader, got "
            f"{type(X).__name__}."
        )
    n_rows = count_rows(X)
    parts = (take_rows(X, rows) for rows in row_chunks(n_rows, 1, values=batch_size))
    return Batches((_without_target(part) for part in parts), n_rows)


def checked_pairs(batches: Batches, y: Array | None) -> Iterator[tuple[Any, Any]]:
    """Yield the pairs, but refuse an IterableDataset that turns out not to be in the order of y."""
    if batches.iterable_loader is None or y is None:
        yield from batches.pairs
        return
    first_digest = None
    start = 0
    # The dataset may name the classes otherwise than y does, but must do so one to one.
    labels_by_target: dict[Any, set[Any]] = {}
    for inputs, target in batches.pairs:
        first_digest = first_digest or _digest(inputs)
        targets = np.asarray(to_numpy(target))
        if targets.ndim == 1 and getattr(y, "ndim", None) == 1:
            pairs = pd.DataFrame(zip(targets, y[start:], strict=False)).drop_duplicates()
            for key, label in pairs.itertuples(index=False):
                labels_by_target.setdefault(key, set()).add(label)
            start += len(targets)
            if len(labels_by_target) > 1 and max(map(len, labels_by_target.values())) > 1:
                _refuse_shuffling("its own labels do not match y")
        yield inputs, target
    if len(labels_by_target) < 2:
        # With no targets to go by, it is started again. One that is used up stays empty.
        again = next(iter(batches.iterable_loader), None)
        if again is not None and _digest(split_pair(again)[0]) != first_digest:
            _refuse_shuffling("it starts with other rows each time")


def split_pair(item: Any) -> tuple[Any, Any]:
    """The input and the target within what a Dataset yields."""
    if not isinstance(item, list | tuple):
        return _without_target(item)
    if len(item) > 2:
        raise ValueError(
            f"The dataset yields {len(item)} items a row, and all but the first would be lost. "
            "Yield (input, target), with a dict as the input if the network takes several."
        )
    inputs, target = _without_target(item[0])
    if len(item) == 2:
        target = item[1]
    return inputs, target


def to_numbers(rows: Any) -> Array:
    """A list, frame or matrix as a new, dense array."""
    try:
        values = np.array(to_numpy(to_dense(rows)))
    except ValueError as error:
        raise ValueError("X's rows differ in length. Pad them, as padding=True does.") from error
    if values.dtype.kind in "biuf":
        return values
    try:
        return as_floats(np.array(rows, object), "X")  # A frame of mixed or nullable columns.
    except ValueError as error:
        raise TypeError(f"{error} Tokenise or encode it first.") from error


def prepare(batch: Any, module: nn.Module) -> Any:
    """Move a batch to the module's device, and its floats to the module's dtype."""
    if isinstance(batch, Mapping):
        return {key: prepare(value, module) for key, value in batch.items()}
    is_list = isinstance(batch, list | tuple)
    if is_list and all(isinstance(item, Tensor) for item in batch):
        return [prepare(item, module) for item in batch]
    if not isinstance(batch, Tensor):
        batch = torch.from_numpy(to_numbers(batch))
    # A list has no dtype: its integers are token ids only if the module can look them up.
    embeddings = nn.Embedding, nn.EmbeddingBag
    as_float = batch.is_floating_point() or (
        is_list and not any(isinstance(part, embeddings) for part in module.modules())
    )
    device, dtype = placement(module)
    # Cast first, since some devices have no float64.
    if as_float:
        batch = batch.to(dtype)
    return batch.to(device)


def count_batch(batch: Any) -> int:
    """The number of rows in a prepared batch."""
    return count_rows(batch[0] if isinstance(batch, list) else batch)


def _without_target(batch: Any) -> tuple[Any, Any]:
    if not isinstance(batch, Mapping):
        return batch, None
    inputs = {key: value for key, value in batch.items() if key not in _TARGET_KEYS}
    return inputs, next((batch[key] for key in _TARGET_KEYS if key in batch), None)


def _collate(rows: Sequence[Any]) -> Any:
    """Stack rows. torch's default would transpose a tokenizer's lists of ids."""
    if isinstance(rows[0], tuple) and rows[0] and isinstance(rows[0][0], Mapping):
        return [_collate(column) for column in zip(*rows, strict=True)]
    if not isinstance(rows[0], Mapping):
        return default_collate(list(rows))
    batch = {}
    for key in rows[0]:
        values = [to_numpy(row[key]) for row in rows]
        if len({np.shape(value) for value in values}) > 1:
            raise ValueError(
                f"The rows' {key!r} differ in length. Tokenise the texts together, with "
                "padding=True, or pass a DataLoader whose collate_fn pads."
            )
        batch[key] = np.array(values)
    # A tokenizer that is given one text and return_tensors adds an axis of its own.
    has_axis = "input_ids" in batch and batch["input_ids"].shape[1:-1] == (1,)
    return {key: each[:, 0] if has_axis and each.ndim > 2 else each for key, each in batch.items()}


def _is_lazy_sequence(X: Any) -> bool:
    """Whether `X` hands out its rows one at a time, as a SliceDataset or a list does."""
    if isinstance(X, list | tuple):
        return bool(X) and isinstance(X[0], Tensor | Mapping)
    return isinstance(getattr(X, "dataset", None), Dataset) and not isinstance(X, DataLoader)


def _check_order(loader: DataLoader[Any]) -> int | None:
    """Refuse a loader that is not in order. Return its number of rows, if it is known."""
    if isinstance(loader.sampler, RandomSampler) or not loader.in_order:
        _refuse_order()
    # Without automatic batching, a sampler yields either lists of rows or ready batches.
    indices = list(loader.batch_sampler or loader.sampler)
    has_lists = bool(indices) and np.ndim(indices[0]) > 0
    rows = list(chain.from_iterable(indices)) if has_lists else indices
    if rows != list(range(count_rows(loader.dataset))):
        _refuse_order()
    return len(rows) if has_lists else None


def _digest(inputs: Any) -> str:
    if isinstance(inputs, dict):
        return str([_digest(value) for value in inputs.values()])
    if isinstance(inputs, list | tuple):
        return str([_digest(value) for value in inputs])
    return str(joblib.hash(to_numpy(inputs)))


def _refuse_shuffling(evidence: str) -> NoReturn:
    raise ValueError(
        f"The IterableDataset seems to shuffle: {evidence}. Its rows would not line up with y. "
        "Yield (input, label) pairs, and leave y out."
    )


def _refuse_order() -> NoReturn:
    raise ValueError(
        "The DataLoader shuffles or drops rows, so they would not line up with y or with the "
        "result. Use shuffle=False and drop_last=False with no sampler, or pass its dataset. To "
        "fit on the loader's own labels, leave y out."
    )

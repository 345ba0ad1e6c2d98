"""Notice a stream whose order does not match labels that came apart from it."""

from collections.abc import Iterator
from typing import Any

import joblib
import numpy as np
import pandas as pd

from skbacon._core.arrays import Array, to_numpy
from skbacon._network.inputs import Batches, split_pair


def checked_pairs(batches: Batches, y: Array | None) -> Iterator[tuple[Any, Any]]:
    """Yield the pairs, and refuse a stream whose own targets or second pass show a shuffle."""
    if batches.stream is None or y is None:
        yield from batches.pairs
        return
    first, start, label_of = None, 0, dict[Any, Any]()
    for inputs, target in batches.pairs:
        first = first or _digest(inputs)
        own = np.asarray(to_numpy(target))
        if own.ndim == 1 and getattr(y, "ndim", None) == 1:
            # The stream may name the classes otherwise than y does, but must do so one to one.
            pairs = pd.DataFrame(zip(own, y[start:], strict=False)).drop_duplicates()
            for key, label in pairs.itertuples(index=False):
                label_of.setdefault(key, set()).add(label)
            start += len(own)
            if len(label_of) > 1 and any(len(labels) > 1 for labels in label_of.values()):
                _refuse("its own labels do not match y")
        yield inputs, target
    # Without labels of its own to go by, it is started again. One that is used up stays empty.
    again = next(iter(batches.stream), None) if len(label_of) < 2 else None
    if again is not None and _digest(split_pair(again)[0]) != first:
        _refuse("it starts with other rows each time")


def _digest(inputs: Any) -> str:
    if isinstance(inputs, dict):
        return str([_digest(value) for value in inputs.values()])
    if isinstance(inputs, list | tuple):
        return str([_digest(value) for value in inputs])
    return str(joblib.hash(to_numpy(inputs)))


def _refuse(sign: str) -> None:
    raise ValueError(
        f"The IterableDataset seems to shuffle: {sign}. Its rows would not line up with y. "
        "Yield (input, label) pairs, and leave y out."
    )

"""Recognise the rows that a DecisionNetClassifier was trained on."""

from collections.abc import Mapping
from itertools import islice
from typing import Any

import numpy as np
import torch
from torch.utils.data import DataLoader, IterableDataset

from skbacon._core.arrays import Array, to_numpy
from skbacon._core.chunks import count_rows, take_rows
from skbacon._core.fingerprints import fingerprint
from skbacon._core.own_rows import matches_with
from skbacon._network.inputs import open_input

# An input is summed into this many columns first, which is quick for large images.
_WIDTH = 256
# This many batches of this many rows are compared.
_N_BATCHES = 8
_BATCH_SIZE = 256


def fingerprint_inputs(inputs: Any) -> Array:
    """A fingerprint for each row of a batch. Zeros that pad a row's end change nothing."""
    folded = _fold(inputs)
    return fingerprint(np.nan_to_num(sum(folded), posinf=0)) if folded else np.empty((0, 5))


def count_training_rows(net: Any, X: Any) -> None:
    """Compare some of `X` with the net's training rows, if own rows are being refused."""
    known = vars(net).get("_known_rows_")
    matches = None if known is None else matches_with(known, "the network was trained on")
    dataset = X.dataset if isinstance(X, DataLoader) else X
    # An IterableDataset may be good for one pass only.
    if matches is None or isinstance(dataset, IterableDataset):
        return
    if not isinstance(X, DataLoader) and count_rows(X) > _N_BATCHES * _BATCH_SIZE:
        X = take_rows(X, np.linspace(0, count_rows(X) - 1, _N_BATCHES * _BATCH_SIZE).astype(int))
    for inputs, _ in islice(open_input(net, X, _BATCH_SIZE, in_order=False).pairs, _N_BATCHES):
        matches.add(fingerprint_inputs(inputs))


def _fold(inputs: Any) -> list[Array]:
    """`_WIDTH` sums for each row of each tensor."""
    if isinstance(inputs, Mapping | list | tuple):
        parts = inputs.values() if isinstance(inputs, Mapping) else inputs
        return [folded for part in parts for folded in _fold(part)]
    if not isinstance(inputs, torch.Tensor) or not inputs.ndim or inputs.is_meta:
        return []
    rows = inputs.detach().to_dense().reshape(len(inputs), -1).float()
    padded = torch.nn.functional.pad(rows, (0, -rows.shape[1] % _WIDTH))
    return [to_numpy(padded.reshape(len(rows), -1, _WIDTH).sum(1))]

"""Train a classifier through skorch as the paper's authors did."""

from typing import Any

import numpy as np
import torch
from skorch.callbacks import EarlyStopping, LRScheduler
from skorch.helper import predefined_split
from torch import nn

from benchmarks import Array
from skbacon import DecisionNetClassifier


class Rows(torch.utils.data.Dataset):
    """Some rows of an array, fetched a batch at a time, which is far faster for a head."""

    def __init__(self, X: Array, y: Array, rows: Array) -> None:
        self.X = X
        self.y = y
        self.rows = rows

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, index: Any) -> tuple[torch.Tensor, torch.Tensor]:
        rows = self.rows[index]
        return torch.tensor(self.X[rows]), torch.tensor(self.y[rows])

    __getitems__ = __getitem__


def head(n_features: int, n_classes: int, width: int = 512) -> nn.Module:
    """A decision layer and an output layer."""
    return nn.Sequential(nn.Linear(n_features, width), nn.ReLU(), nn.Linear(width, n_classes))


def frozen_head(n_features: int, n_classes: int, width: int = 512) -> nn.Module:
    """A head for frozen features, which it standardises."""
    standardise = nn.BatchNorm1d(n_features, affine=False)
    return nn.Sequential(standardise, head(n_features, n_classes, width))


def split_80_20(n_rows: int, seed: int) -> tuple[Array, Array]:
    """Random training and validation rows."""
    rows = np.random.default_rng(seed).permutation(n_rows)
    return rows[n_rows // 5 :], rows[: n_rows // 5]


def train(
    module: nn.Module, training: Rows, validation: Rows, *, epochs: int, batch_size: int, lr: float
) -> nn.Module:
    """Train by SGD with momentum, and keep the weights of the best validation accuracy."""
    best = EarlyStopping("valid_acc", patience=epochs, lower_is_better=False, load_best=True)
    net = DecisionNetClassifier(
        module,
        lr=lr,
        max_epochs=epochs,
        batch_size=batch_size,
        optimizer__momentum=0.9,
        optimizer__weight_decay=5e-4,
        optimizer__fused=True,
        train_split=predefined_split(validation),
        iterator_train__shuffle=True,
        iterator_train__drop_last=True,  # Batch normalisation fails on a batch of one.
        iterator_train__collate_fn=tuple,
        iterator_valid__collate_fn=tuple,
        callbacks=[best, LRScheduler("ReduceLROnPlateau", monitor="valid_loss", patience=2)],
        verbose=0,
    ).fit(training, None)
    if len(net.history) < epochs or "valid_acc" not in net.history[-1]:
        raise KeyboardInterrupt  # skorch swallows it, and a half-trained net would be saved.
    return net.module_

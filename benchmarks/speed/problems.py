"""What is timed: synthetic rows of any size, and the command's options."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

from benchmarks import Array
from skbacon import OutputLayer


class Setup(NamedTuple):
    """Where the networks run, and a decision-vector file to use in place of synthetic rows."""

    device: str
    vectors: Path | None


def make_problem(n_rows: int, n_classes: int, n_features: int) -> tuple[OutputLayer, Array, Array]:
    """Vectors scattered about their class's weights, some so widely that they are misclassified."""
    random = np.random.default_rng(0)
    weight = random.standard_normal((n_classes, n_features), np.float32) / n_features**0.5
    y = random.permutation(n_rows) % n_classes
    X = random.standard_normal((n_rows, n_features), np.float32)
    X += weight[y] * random.gamma(8, 0.2 + np.log10(n_classes) / 6, (n_rows, 1)).astype(np.float32)
    return OutputLayer(3 * weight), X, y


def make_logits(n_rows: int, n_classes: int) -> tuple[Array, Array]:
    layer, X, y = make_problem(n_rows, n_classes, 256)
    return X @ layer.weight.T, y


def on_device(layer: OutputLayer, device: str) -> Any:
    if device == "cpu":
        return layer
    module = torch.nn.Linear(*layer.weight.shape[::-1], bias=False)
    module.weight.data = torch.tensor(layer.weight)
    return module.to(device)

"""The figures that most experiments report."""

from typing import Any

import numpy as np

from benchmarks import Array


def row_losses(proba: Array, y: Array) -> Array:
    """Each row's log loss, with scikit-learn's floor on the probability."""
    return -np.log(proba[np.arange(len(y)), y].clip(np.finfo(float).eps))


def log_loss(proba: Array, y: Array) -> float:
    return float(row_losses(proba, y).mean())


def accuracy(proba: Array, y: Array) -> float:
    return float(np.mean(proba.argmax(1) == y))


def percent_change(value: Any, baseline: Any) -> Any:
    return 100 * (value / baseline - 1)

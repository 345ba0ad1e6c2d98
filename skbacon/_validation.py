"""Checks of the numbers and options that users pass."""

from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from skbacon._arrays import Array, from_torch

FLOATS = [np.float64, np.float32, np.float16]


def check_option(name: str, value: object, *options: str) -> None:
    """Refuse a value that is none of `options`."""
    if not (isinstance(value, str) and value in options):
        raise ValueError(f"{name} must be one of {options}, got {value!r}.")


def check_count(name: str, value: Any, least: int = 1) -> None:
    """Refuse a value that is not an integer of at least `least`."""
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise ValueError(f"{name} must be an integer of {least} or more, got {value!r}.")


def check_finite(values: Array, name: str) -> None:
    """Refuse NaN and infinity."""
    if not np.isfinite(values).all():
        raise ValueError(f"{name} contains NaN or infinity. Drop or mend those rows.")


def check_weights(sample_weight: ArrayLike | None, n_rows: int) -> Array:
    """Return one weight for each row, to be read as how often that row was seen."""
    if sample_weight is None:
        return np.ones(n_rows)
    weights = np.asarray(from_torch(sample_weight), dtype=np.float64)
    if weights.shape != (n_rows,):
        raise ValueError(
            f"sample_weight has shape {weights.shape}; give one weight for each of the "
            f"{n_rows} rows."
        )
    check_finite(weights, "sample_weight")
    if weights.min() < 0:
        raise ValueError("sample_weight has negative values; weights must be 0 or more.")
    if not weights.any():
        raise ValueError("sample_weight is zero on every row; some weight must be positive.")
    # Weights that were normalised to a small sum still stand for whole rows.
    return weights * max(1.0, np.count_nonzero(weights) / float(weights.sum()))


def check_probabilities(proba: Array, name: str, *, one_vs_rest: bool = False) -> None:
    """Refuse rows that are not probabilities, and say what they may be instead."""
    tolerance = 1e-2 if proba.dtype == np.float16 else 1e-3
    if proba.dtype == np.float16:
        proba = proba.astype(np.float32)
    low = proba.min()
    if not low >= 0:  # Also true of NaN.
        check_finite(proba, name)
    if not one_vs_rest:
        with np.errstate(invalid="ignore", over="ignore"):
            sums = proba @ np.ones(proba.shape[1], proba.dtype)
        worst = sums[np.abs(sums - 1).argmax()]
        if not abs(worst - 1) <= tolerance:
            check_finite(proba, name)
            raise ValueError(
                f"{name} has a row sum of {worst:.6g}, but probabilities sum to 1. Apply "
                "softmax to logits. Metrics take one_vs_rest=True for BACON's confidences."
            )
    if low < 0 or (one_vs_rest and proba.max() > 1 + tolerance):
        raise ValueError(
            f"{name} has values from {low:.6g} to {proba.max():.6g}, but probabilities "
            "lie in [0, 1]. Apply softmax to logits."
        )

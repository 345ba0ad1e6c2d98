"""Class shares: counted, declared, or found on a fitted model."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from skbacon._arrays import Array
from skbacon._labels import preview
from skbacon._validation import check_finite, check_option


def count_shares(y: Array, weights: Array, n_classes: int) -> Array:
    """The share of each class, counting an absent one as half a row."""
    counts = np.bincount(y, weights, n_classes)
    counts = np.where(counts > 0, counts, 0.5)
    return np.asarray(counts / counts.sum())


def read_priors(
    priors: Any, classes: Array, *, is_sorted: bool = True, name: str = "priors"
) -> Array:
    """Turn a user's `priors` into shares in the order of `classes`."""
    if isinstance(priors, str):
        check_option(name, priors, "uniform")
        priors = np.ones(len(classes))
    elif isinstance(priors, Mapping | pd.Series):
        named = dict(priors.items())
        if len(priors) != len(classes) or named.keys() != set(classes.tolist()):
            raise ValueError(
                f"{name} must name each class once: it has "
                f"{preview(np.array(list(named), object))}, and the classes are "
                f"{preview(classes)}."
            )
        priors = [named[label] for label in classes.tolist()]
    elif not is_sorted:
        raise ValueError(
            f"The order of {name} is ambiguous, because the classes are not sorted. Pass "
            "a dict from label to share."
        )
    try:
        shares = np.asarray(priors, dtype=np.float64)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must be numbers, got {priors!r:.80}.") from error
    if shares.shape != classes.shape:
        raise ValueError(f"{name} has shape {shares.shape}, for {len(classes)} classes.")
    check_finite(shares, name)
    if shares.min() < 0 or not shares.any():
        raise ValueError(f"{name} must not be negative or all zero, got {preview(shares)}.")
    return np.asarray(shares / shares.sum())


def log_ratio(priors: Array, source: Array) -> Array:
    """What to add to log-probabilities that assume `source` so that they assume `priors`."""
    return np.asarray(np.log(np.maximum(priors / source, np.finfo(float).tiny)))

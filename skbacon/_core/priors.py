"""Class shares: counted or declared."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from skbacon._core.arrays import Array, to_numpy
from skbacon._core.labels import Classes, preview
from skbacon._core.validation import check_finite, check_option


def count_shares(y: Array, weights: Array, n_classes: int) -> Array:
    """The share of each class, counting an absent one as half a row."""
    counts = np.bincount(y, weights, n_classes)
    counts = np.where(counts > 0, counts, 0.5)
    return np.asarray(counts / counts.sum())


def check_priors(priors: Any, name: str = "priors") -> None:
    """Refuse what cannot be class shares, whatever the classes are."""
    if isinstance(priors, str):
        check_option(name, priors, "uniform")
    elif priors is not None:
        try:
            values = list(priors.values()) if isinstance(priors, Mapping) else to_numpy(priors)
            shares = np.asarray(values, dtype=np.float64)
        except (TypeError, ValueError) as error:
            raise ValueError(f"{name} must be numbers, got {priors!r:.80}.") from error
        check_finite(shares, name)
        if not shares.any() or shares.min() < 0:
            raise ValueError(f"{name} must not be negative or all zero, got {priors!r:.80}.")


def read_priors(priors: Any, classes: Classes, name: str = "priors") -> Array:
    """Turn a user's `priors` into shares in the order of the sorted labels."""
    check_priors(priors, name)
    if isinstance(priors, str):
        priors = np.ones(len(classes.labels))
    elif isinstance(priors, Mapping | pd.Series):
        named = dict(priors.items())
        keys = classes.labels if named.keys() == set(classes.labels.tolist()) else classes.names
        if len(priors) != len(keys) or named.keys() != set(keys.tolist()):
            raise ValueError(
                f"{name} must name each class once: it has "
                f"{preview(np.array(list(named), object))}, and the classes are {preview(keys)}."
            )
        priors = [named[key] for key in keys.tolist()]
    elif not classes.is_sorted:
        raise ValueError(
            f"The order of {name} is ambiguous, because the classes are not sorted. Pass "
            "a dict from label to share."
        )
    shares = np.asarray(to_numpy(priors), dtype=np.float64)
    if shares.shape != classes.labels.shape:
        raise ValueError(f"{name} has shape {shares.shape}, for {len(classes.labels)} classes.")
    shares = shares / shares.max()  # So that the sum cannot overflow.
    return np.asarray(shares / shares.sum())


def log_ratio(priors: Array, source: Array) -> Array:
    """What to add to log-probabilities that assume `source` so that they assume `priors`."""
    return np.asarray(np.log(np.maximum(priors / source, np.finfo(float).tiny)))

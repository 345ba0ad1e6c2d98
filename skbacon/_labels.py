"""Which label belongs to which column."""

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.utils.validation import column_or_1d

from skbacon._arrays import Array, from_torch
from skbacon._warnings import warn_caller


def as_labels(y: ArrayLike | None, n_rows: int | None = None, name: str = "y") -> Array:
    """Return `y` as a vector of `n_rows` class labels."""
    if y is None:
        raise ValueError(f"This requires {name} to be passed, but the target {name} is None.")
    labels = np.asarray(from_torch(y))
    if labels.ndim == 2 and labels.shape[1] == 1:
        labels = column_or_1d(labels, warn=True)
    if labels.ndim != 1:
        raise ValueError(
            f"{name} should be a 1d array of labels, got shape {labels.shape}. "
            "For one-hot rows, pass their argmax."
        )
    if n_rows is not None and len(labels) != n_rows:
        raise ValueError(
            f"Inconsistent numbers of samples: {len(labels)} labels in {name} for {n_rows} rows."
        )
    if labels.dtype.kind == "O":
        if pd.isna(labels).any():
            raise ValueError(f"{name} contains NaN or None. Drop the unlabelled rows.")
        if pd.api.types.infer_dtype(labels).startswith("mixed"):
            raise ValueError(f"{name} mixes types of label. Use all strings or all integers.")
        labels = np.array(labels.tolist())
    if labels.dtype.kind == "f":
        if not np.isfinite(labels).all():
            raise ValueError(f"{name} contains NaN or infinity. Drop the unlabelled rows.")
        if (labels % 1).any():
            raise ValueError(f"Unknown label type: {name} is continuous, not class labels.")
    return labels


def as_groups(groups: ArrayLike, n_rows: int) -> Array:
    """Number the groups from 0."""
    values = np.asarray(from_torch(groups))
    if values.shape != (n_rows,) or pd.isna(values).any():
        raise ValueError(
            f"groups must name a group for each of the {n_rows} rows, with none missing; "
            f"got shape {values.shape}."
        )
    return np.asarray(pd.factorize(values, sort=True)[0])


def name_columns(y: Array, n_columns: int, declared: ArrayLike | None, option: str) -> Array:
    """Return the label of each column, from the argument `option` or else from `y`."""
    if declared is not None:
        labels = as_labels(declared, name=option)
        if len(labels) != n_columns:
            raise ValueError(
                f"{option} names {len(labels)} classes, but there are {n_columns} columns. "
                "There must be one column per class."
            )
        if len(np.unique(labels)) != n_columns:
            raise ValueError(f"{option} repeats a label. Name each column once.")
        return labels
    if y.dtype.kind in "iu" and y.min() == 0 and y.max() < n_columns:
        return np.arange(n_columns)
    seen = np.sort(pd.unique(y))
    if len(seen) == n_columns:
        return seen
    if seen.dtype.kind in "biuf" and seen[0] >= 0 and seen[-1] < n_columns:
        if seen[0] != 0:
            warn_caller(
                f"The labels lack 0, and are read as column numbers 0 to {n_columns - 1}. "
                f"If they count from 1, pass {option}=."
            )
        columns = np.arange(n_columns)
        return columns.astype(bool) if seen.dtype == bool and n_columns == 2 else columns
    raise ValueError(
        f"The labels have {len(seen)} distinct values ({preview(seen)}), but there are "
        f"{n_columns} columns. There must be one column per class: pass {option}= to name "
        "the columns in order."
    )


def find_columns(y: Array, labels: Array, name: str = "y") -> Array:
    """Return the position of each of `y` in `labels`."""
    if y.dtype.kind in "iu" and np.array_equal(labels, np.arange(len(labels))):
        columns = y.astype(np.intp)
    else:
        columns = pd.Index(labels.astype(object)).get_indexer(pd.Index(y.astype(object)))
    unknown = (columns < 0) | (columns >= len(labels))
    if unknown.any():
        raise ValueError(
            f"{name} has unknown labels ({preview(np.unique(y[unknown]))}). The classes are "
            f"{preview(labels)}."
        )
    return columns


def warn_if_mislabelled(predicted: Array, y: Array, n_classes: int) -> None:
    """Warn when the network's columns look unrelated to the labels, or swapped."""
    n_rows, right = len(y), predicted == y
    counts = np.bincount(y, minlength=n_classes)
    chance = float(counts @ np.bincount(predicted, minlength=n_classes)) / n_rows**2
    noise = 2 * np.sqrt(chance * max(1 - chance, 0) / n_rows)
    # Above 60%, a lopsided y is the likelier reason for agreeing only at chance.
    if n_rows >= 30 and right.mean() <= min(chance + noise, 0.6):
        sign = f"agrees with y on {right.mean():.0%} of rows, no better than chance ({chance:.0%})"
    elif _has_swap(predicted[~right], y[~right], counts):
        sign = "takes some classes for each other on most of their rows"
    else:
        return
    warn_caller(
        f"The network {sign}. Unless it is untrained, the label order is wrong: pass classes= "
        "in the order of the network's outputs, and check that X and y line up."
    )


def _has_swap(predicted: Array, y: Array, counts: Array) -> bool:
    """Whether, in these errors, a class mostly goes to one that mostly goes elsewhere."""
    pairs, sizes = np.unique(y * len(counts) + predicted, return_counts=True)
    source, target = np.divmod(pairs, len(counts))
    moved = sizes >= np.maximum(0.6 * counts[source], 6)
    return bool(np.isin(target[moved], source[moved]).any())


def preview(labels: Array, most: int = 8) -> str:
    """The first few labels, for a message."""
    shown = ", ".join(map(repr, labels[:most].tolist()))
    return shown if len(labels) <= most else f"{shown} and {len(labels) - most} more"

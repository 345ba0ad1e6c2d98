"""Check labels, and find the column of each."""

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.utils.validation import column_or_1d

from skbacon._arrays.operations import Array, to_numpy
from skbacon._inputs.warnings import warn_caller

# What torch, transformers and segmentation masks put where there is no label.
IGNORED_BY_CONVENTION = -100, 255


def as_labels(y: ArrayLike | None, n_rows: int | None = None, name: str = "y") -> Array:
    """Return `y` as a vector of `n_rows` class labels."""
    if y is None:
        raise ValueError(f"This requires {name} to be passed, but the target {name} is None.")
    labels = np.asarray(to_numpy(y))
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
    return np.asarray(to_numpy(labels))


def as_groups(groups: ArrayLike, n_rows: int) -> Array:
    """Number the groups from 0."""
    values = np.asarray(to_numpy(groups))
    if values.shape != (n_rows,) or pd.isna(values).any():
        raise ValueError(
            f"groups must name a group for each of the {n_rows} rows, with none missing; "
            f"got shape {values.shape}."
        )
    if values.dtype.kind == "f" and (values % 1).any():
        warn_caller("groups holds fractions. If these are weights, pass them as sample_weight=.")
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
    if seen.dtype.kind in "iuf":
        beyond = seen[(seen < 0) | (seen >= n_columns)]
        counts_from_one = seen[0] == 1 and seen[-1] == n_columns
        if len(beyond) == 1 and not counts_from_one:
            _check_not_ignored(beyond)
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
        _check_not_ignored(np.unique(y[unknown]))
        raise ValueError(
            f"{name} has unknown labels ({preview(np.unique(y[unknown]))}). The classes are "
            f"{preview(labels)}."
        )
    return columns


def _check_not_ignored(y: Array) -> None:
    for value in IGNORED_BY_CONVENTION:
        if value in y.tolist():
            raise ValueError(
                f"The labels include {value}, which usually marks a row to leave out. Drop those "
                f"rows, or pass ignore_index={value} to a metric or to DenseCalibrator. If it is "
                "a class, name the columns with labels= or classes=."
            )


def preview(labels: Array, most: int = 8) -> str:
    """The first few labels, for a message."""
    shown = ", ".join(map(repr, labels[:most].tolist()))
    return shown if len(labels) <= most else f"{shown} and {len(labels) - most} more"

"""The one owner of label order, and of labels that are to be ignored."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from skbacon._arrays.limits import check_class_count
from skbacon._arrays.operations import Array, to_numpy
from skbacon._inputs.labels import IGNORED_BY_CONVENTION, as_labels, find_columns, name_columns


class Classes(NamedTuple):
    """The labels in sorted order, which scikit-learn's scorers assume."""

    labels: Array
    # For each label, the column of the model's output that belongs to it.
    order: Array
    # The model's own name for each label. They differ where y was encoded as numbers.
    names: Array

    @classmethod
    def of_columns(cls, labels: Array) -> "Classes":
        """The classes of a model whose columns have these labels."""
        order = np.argsort(labels)
        return cls(labels[order], order, labels[order])

    @property
    def is_sorted(self) -> bool:
        """Whether the model's columns are in the order of the labels."""
        return bool((np.diff(self.order) > 0).all())

    @property
    def column_labels(self) -> Array:
        """The label of each of the model's columns."""
        return np.asarray(self.labels[np.argsort(self.order)])

    def sort_columns(self, scores: Array) -> Array:
        """The model's columns in the order of the labels."""
        return scores if self.is_sorted else scores[:, self.order]


class Target(NamedTuple):
    """What a map is fitted to. `y` holds positions among the sorted labels."""

    y: Array
    weights: Array
    n_classes: int

    @property
    def counts(self) -> Array:
        """How many rows each class has, whatever their weights."""
        return np.bincount(self.y, minlength=self.n_classes)


class ColumnNames(NamedTuple):
    """What is known of the columns' labels before `y` is seen."""

    # From the user's classes=, or from a model that was fitted on labels. They are binding.
    declared: Any = None
    # Whether a model gave them. A meta-estimator may then have encoded y as numbers.
    are_the_models: bool = False
    # From a transformers configuration. They count only if y uses them.
    suggested: Array | None = None
    # From outputs=. They count only if y uses them, and cannot be counting the columns.
    numbers: Array | None = None

    def used_by(self, y: Array) -> Array | None:
        """The binding names, or else those that `y` uses."""
        seen = set(y.ravel().tolist())
        if self.declared is not None:
            return np.asarray(self.declared)
        if self.suggested is not None and seen <= set(self.suggested.tolist()):
            return self.suggested
        if self.numbers is not None and seen <= set(self.numbers.tolist()):
            return self.numbers if max(seen) >= len(self.numbers) else None
        return None


def read_classes(
    y: Array, n_columns: int, known: ColumnNames, examples: tuple[Array, Array] | None = None
) -> Classes:
    """Find which label each column has. `examples` are some rows' labels and their scores."""
    check_class_count(n_columns)
    seen = pd.unique(y)
    are_numbers = seen.dtype.kind in "iu" and 0 <= seen.min() <= seen.max() < n_columns
    names = known.used_by(seen) if known.declared is None else known.declared
    if names is None and are_numbers:
        names = known.suggested
    if names is None and len(seen) == 1 and seen[0] != 0:
        raise ValueError(
            f"y has only one class, {seen[0]}, which cannot say how the columns are "
            "labelled. Calibrate on more classes, or pass classes=."
        )
    classes = Classes.of_columns(name_columns(seen, n_columns, names, "classes"))
    may_be_encoded = known.are_the_models or classes.labels.dtype.kind in "US"
    if are_numbers and may_be_encoded and not set(seen.tolist()) <= set(classes.labels.tolist()):
        return _encoded(classes, examples)
    find_columns(seen, classes.labels)
    return classes


def _encoded(classes: Classes, examples: tuple[Array, Array] | None) -> Classes:
    """The classes for a `y` of numbers, where the model has other labels.

    scikit-learn's meta-estimators number the sorted labels, and data sets for torch number the
    outputs. If the labels are not sorted these differ, and the model agrees with just one.
    """
    numbers = np.arange(len(classes.labels))
    if examples is not None and examples[1].shape[1] > 1:
        y, predicted = examples[0], examples[1].argmax(1)
        if (predicted == y).sum() >= (predicted == classes.order[y]).sum():
            return Classes(numbers, numbers, classes.column_labels)
    return Classes(numbers, classes.order, classes.labels)


def are_ignored(y: Array, ignore_index: Any) -> Array:
    """Which labels equal `ignore_index`. NaN stands for any missing value."""
    if ignore_index is None:
        return np.zeros(y.shape, bool)
    if pd.isna(ignore_index):
        return np.asarray(pd.isna(y))
    # An array of strings holds -100 as text, and pandas' missing value cannot be compared.
    known = np.where(pd.isna(y), np.nan, y) if y.dtype.kind == "O" else y
    return np.asarray(known == (str(ignore_index) if y.dtype.kind == "U" else ignore_index))


def read_dense_labels(y: ArrayLike, ignore_index: Any) -> tuple[Array, Array]:
    """The labels that are not ignored, as a vector, and where they stand in the flattened `y`."""
    flat = np.asarray(to_numpy(y)).ravel()
    is_kept = ~are_ignored(flat, ignore_index)
    return as_labels(flat[is_kept]), is_kept


def without_class_axis(y: Array, class_axis: int, ignore_index: Any) -> Array:
    """Masks without their axis of classes, if it has one channel or is one-hot. Others stay.

    In one-hot masks, a position that has no class is to be ignored.
    """
    if y.ndim < 3 or not 0 < abs(class_axis) < y.ndim:
        return y
    if y.shape[class_axis] == 1:
        return y.squeeze(class_axis)
    if y.dtype.kind not in "biuf":
        return y
    is_one = y == 1
    counts = is_one.sum(class_axis)
    if (
        counts.max() > 1
        or counts.mean() <= 0.5
        or not (is_one | (y == 0) | are_ignored(y, ignore_index)).all()
    ):
        return y
    void = IGNORED_BY_CONVENTION[0] if ignore_index is None else ignore_index
    return np.where(counts > 0, is_one.argmax(class_axis), void)


def read_indicators(
    y: ArrayLike, shape: tuple[int, ...], ignore_index: Any, name: str = "y"
) -> Array:
    """Check a multilabel `y`, and give a 0 or a 1 for each row and label, or −1 if ignored."""
    cells = np.asarray(to_numpy(y))
    if cells.shape != shape:
        raise ValueError(
            f"{name} has shape {cells.shape}, but the scores have shape {shape}. Give a 0 "
            "or a 1 for each row and label, as MultiLabelBinarizer does."
        )
    is_known, indicators = ~are_ignored(cells, ignore_index), np.full(shape, -1, np.int8)
    if pd.isna(known := cells[is_known]).any() or not np.isin(known, [0, 1]).all():
        raise ValueError(
            f"A multilabel {name} must hold only 0 and 1. If a value such as -1 or NaN marks the "
            "labels that are not known, pass it as ignore_index."
        )
    indicators[is_known] = known
    return indicators

"""Check labels, and put their classes in order."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.utils.validation import column_or_1d

from skbacon._core.arrays import Array, to_numpy
from skbacon._core.limits import check_class_count
from skbacon._core.mislabelling import find_swap
from skbacon._core.warnings import warn_caller

# What torch, transformers and segmentation masks put where there is no label.
IGNORED_BY_CONVENTION = -100, 255
# Enough rows to see which way of reading numbered labels the scores agree with.
_ROWS_TO_COMPARE = 1000
# A fit on so few rows only warns of a wrong order, since scikit-learn's checks make up such data.
_MAX_TOY_ROWS = 30


class Examples(NamedTuple):
    """Some rows' labels and scores, which can show that a pairing is wrong."""

    y: Array
    # In the model's order, and higher where a class is likelier.
    scores: Array
    weights: Array | None = None

    @property
    def n_rows(self) -> float:
        """The number of rows that they stand for."""
        return len(self.y) if self.weights is None else float(self.weights.sum())

    def predictions(self) -> tuple[Array, Array]:
        """The labels of evenly spaced rows, and their likeliest columns."""
        some = slice(None, None, len(self.y) // _ROWS_TO_COMPARE + 1)
        return self.y[some], self.scores[some].argmax(1)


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
    """Number the groups from 0. Ids that differ only in case or padding are one group."""
    values = np.asarray(to_numpy(groups))
    if values.shape != (n_rows,) or pd.isna(values).any():
        raise ValueError(
            f"groups must name a group for each of the {n_rows} rows, with none missing; "
            f"got shape {values.shape}."
        )
    if pd.api.types.infer_dtype(values) != "string":
        return np.asarray(pd.factorize(values, sort=True)[0])
    codes, ids = pd.factorize(values)
    spellings = pd.Index(ids).str.casefold().str.strip()
    return np.asarray(pd.factorize(spellings, sort=True)[0][codes])


def name_columns(
    y: Array,
    n_columns: int,
    declared: ArrayLike | None,
    option: str,
    examples: Examples | None = None,
) -> Array:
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
        if seen[0] != 0 and n_columns > 2:
            _check_counted_from_zero(n_columns, examples, option)
        columns = np.arange(n_columns)
        return columns.astype(bool) if seen.dtype == bool and n_columns == 2 else columns
    raise ValueError(
        f"The labels have {len(seen)} distinct values ({preview(seen)}), but there are "
        f"{n_columns} columns. There must be one column per class: pass {option}= to name "
        "the columns in order."
    )


def _check_counted_from_zero(n_columns: int, examples: Examples | None, option: str) -> None:
    """Labels that lack both 0 and the number of classes may count from 0 or from 1."""
    if examples is not None:
        y, predicted = examples.predictions()
        shares = np.bincount(predicted, minlength=n_columns) / len(y)
        columns = y.astype(np.intp)
        votes = (predicted == columns).astype(int) - (predicted == columns - 1)
        # What a model that only favours some columns would get.
        chance = shares[columns] - shares[columns - 1]
        z = (votes - chance).sum() / np.sqrt(max(int(np.count_nonzero(votes)), 1))
        if z > 2:
            return
        if z < -3:
            raise ValueError(
                f"The labels seem to count from 1, and lack the last of {n_columns} classes. Pass "
                f"{option}=range(1, {n_columns + 1}), or range({n_columns}) if they count from 0."
            )
    warn_caller(
        f"The labels lack 0, and are read as column numbers 0 to {n_columns - 1}. "
        f"If they count from 1, pass {option}=."
    )


def are_column_numbers(labels: Array) -> bool:
    """Whether they are 0, 1 and so on, or False and True, as values or as text."""
    numbers = np.arange(len(labels))
    if labels.dtype.kind != "U":
        return np.array_equal(labels, numbers)
    return np.char.lower(labels).tolist() in (numbers.astype(str).tolist(), ["false", "true"])


def check_assumed_order(labels: Array, examples: Examples | None, option: str) -> None:
    """Refuse the sorted `labels` as those of the columns, if the examples clearly contradict it.

    Labels from 0 on are the columns' own numbers, so there the model is at fault.
    """
    if examples is None or are_column_numbers(labels):
        return
    swap = find_swap(examples.scores, find_columns(examples.y, labels), examples.weights)
    if swap is None:
        return
    other, own = labels[list(swap)].tolist()
    cure = f"Pass {option}= in the order of the model's outputs, or name the columns after them."
    if len(labels) == 2:
        takes_event = option == "labels" and examples.scores.shape[1] == 1
        as_event = f", or pos_label={other!r} where that is taken" if takes_event else ""
        cure = (
            f"If it is the score of {other!r}, pass {option}={[own, other]}{as_event}. If the "
            f"model is at fault, pass {option}={[other, own]}."
        )
    raise ValueError(
        f"By the labels' sorted order, a column is taken for the score of {own!r}, but the labels "
        f"contradict that: it favours the rows of {other!r}. {cure}"
    )


def find_columns(y: Array, labels: Array, name: str = "y") -> Array:
    """Return the position of each of `y` in `labels`."""
    if y.dtype.kind in "iu" and np.array_equal(labels, np.arange(len(labels))):
        columns = y.astype(np.intp)
    elif y.dtype.kind == labels.dtype.kind == "U":
        order = labels.argsort()
        columns = order.take(labels[order].searchsorted(y), mode="clip")
        columns[labels[columns] != y] = -1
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


def find_label(label: Any, labels: Array, name: str) -> int:
    """Return the position of the one label that the argument `name` gives."""
    known: list[Any] = labels.tolist()
    if label not in known:
        raise ValueError(f"{name}={label!r} is none of the classes: {preview(labels)}.")
    return known.index(label)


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


class ColumnNames(NamedTuple):
    """What is known of the columns' labels before `y` is seen."""

    # From the user's classes=, or from a model that was fitted on labels. They are binding.
    declared: Any = None
    # Whether a model gave them. A meta-estimator may then have encoded y as numbers.
    are_the_models: bool = False
    # From a transformers configuration. They apply only if y uses them.
    suggested: Array | None = None
    # From outputs=. They apply only if y uses them, and has one too large to be a column number.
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
    y: Array, n_columns: int, known: ColumnNames, examples: Examples | None = None
) -> Classes:
    """Find which label each column has."""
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
    labels = name_columns(seen, n_columns, names, "classes", examples)
    if names is None and examples is not None and examples.n_rows > _MAX_TOY_ROWS:
        check_assumed_order(labels, examples, "classes")
    classes = Classes.of_columns(labels)
    may_be_encoded = known.are_the_models or classes.labels.dtype.kind in "US"
    if are_numbers and may_be_encoded and not set(seen.tolist()) <= set(classes.labels.tolist()):
        numbered = _numbered_classes(classes, examples)
        _check_numbering(numbered, examples)
        return numbered
    find_columns(seen, classes.labels)
    return classes


def _numbered_classes(classes: Classes, examples: Examples | None) -> Classes:
    """The classes for a `y` of numbers, where the model has other labels.

    scikit-learn's meta-estimators number the sorted labels, and data sets for torch number the
    outputs. If the labels are not sorted these differ, and the model agrees with just one.
    """
    numbers = np.arange(len(classes.labels))
    if examples is not None and examples.scores.shape[1] > 1:
        y, predicted = examples.predictions()
        if (predicted == y).sum() >= (predicted == classes.order[y]).sum():
            return Classes(numbers, numbers, classes.column_labels)
    return Classes(numbers, classes.order, classes.labels)


def _check_numbering(classes: Classes, examples: Examples | None) -> None:
    """Refuse numbers that clearly stand for other labels, as ``y == "bad"`` does for "good"."""
    if examples is None or examples.n_rows <= _MAX_TOY_ROWS:
        return
    if find_swap(examples.scores, classes.order[examples.y], examples.weights):
        raise ValueError(
            f"y has numbers, which are taken for the labels {preview(classes.names)} from 0 on, "
            "but the model's scores contradict that. Pass the labels themselves as y."
        )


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
    is_known = ~are_ignored(cells, ignore_index)
    known = cells[is_known]
    if pd.isna(known).any() or not np.isin(known, [0, 1]).all():
        raise ValueError(
            f"A multilabel {name} must hold only 0 and 1. If a value such as -1 or NaN marks the "
            "labels that are not known, pass it as ignore_index."
        )
    indicators = np.full(shape, -1, np.int8)
    indicators[is_known] = known
    return indicators

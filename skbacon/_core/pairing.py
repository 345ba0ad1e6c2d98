"""The one reader that pairs rows with rows, and the columns of scores with labels.

What the caller states comes first, then what the columns' names say, and last the sorted order of
the labels. Statements that disagree are refused, and so is an order that was only assumed and that
the labels contradict.
"""

from typing import Any

import numpy as np
import pandas as pd

from skbacon._core.arrays import Array, row_peaks
from skbacon._core.frames import column_names, frame_labels, named_column
from skbacon._core.labels import (
    Examples,
    as_labels,
    check_assumed_order,
    find_columns,
    find_label,
    name_columns,
    preview,
)
from skbacon._core.mislabelling import find_swap, ranks_below_chance, says_nothing
from skbacon._core.rows import Rows
from skbacon._core.warnings import warn_caller


def check_same_rows(*inputs: Any) -> None:
    """Refuse pandas inputs whose indexes hold the same labels in another order.

    Rows are paired by position, and such inputs may as well be meant to be paired by index.
    """
    indexes = [each.index for each in inputs if isinstance(each, pd.Series | pd.DataFrame)]
    for place, index in enumerate(indexes):
        for other in indexes[:place]:
            if len(other) != len(index):
                continue
            if other.equals(index):
                break
            if _unordered_hash(other) == _unordered_hash(index):
                raise ValueError(
                    "Two pandas inputs have the same index labels in another order, and rows are "
                    "paired by position. To pair them by index, pass b.loc[a.index] for b. If the "
                    "positions are right, pass b.to_numpy() or reset both indexes."
                )


def pair_columns(
    X: Any,
    n_columns: int,
    seen: Array,
    examples: Examples | None,
    declared: Any = None,
    pos_label: Any = None,
    option: str = "labels",
) -> tuple[Array, bool]:
    """The label of each column of `X`, and whether a single column is of the first of the two.

    `seen` has every label that occurs, and `declared` is the argument `option`. A single column is
    the score of the label that it is named after, or else of `pos_label`, or else of the second.
    """
    is_of_event = n_columns == 1 and pos_label is not None
    if is_of_event and declared is not None:
        stated = declared
    else:
        stated = stated_labels(X, seen, examples, declared, option)
    labels = name_columns(seen, max(n_columns, 2), stated, option, examples)
    if is_of_event:
        column = find_label(pos_label, labels, "pos_label")
        names = column_names(X) or [None]
        return labels, scored_column(names[0], labels, examples, column) == 0
    if stated is None:
        check_assumed_order(labels, examples, option)
    return labels, False


def stated_labels(
    X: Any, seen: Array, examples: Examples | None, declared: Any, option: str
) -> Array | None:
    """The label of each column, if the argument `option` or the columns' names say it."""
    if declared is None:
        return frame_labels(X, seen, examples)
    labels = as_labels(declared, name=option)
    names = column_names(X)
    if not names or max(len(names), 2) != len(labels):
        return labels
    if len(names) == 1:
        # A name outlasts a calculation such as 1 - p, so it yields where the labels disagree.
        if named_column(names[0], labels, None) != 0 or _favours_second(labels, examples):
            return labels
        named: Array | None = labels[::-1]
    else:
        named = frame_labels(X, labels, is_in_order=True)
    if named is None or count_columns(named) or np.array_equal(named, labels):
        return labels
    raise ValueError(
        f"The columns' names make their order {preview(named)}, but {option}= has "
        f"{preview(labels)}. Leave {option}= out, or give it in the columns' order."
        + (" A single column is the second label's." if len(names) == 1 else "")
    )


def scored_column(name: Any, labels: Array, examples: Examples | None, stated: int) -> int:
    """Which of two labels a single column is the score of, where `stated` is the event's."""
    named = named_column(name, labels, examples, stated)
    if named is None or named == stated:
        return stated
    if examples is None:
        return named
    # A Series keeps its name through 1 - p, which the labels then show.
    is_named = find_columns(examples.y, labels) == named
    swap = find_swap(examples.scores[:, -1:], is_named.astype(np.intp), examples.weights)
    return named if swap is None else stated


def warn_if_mislabelled(rows: Rows, predicted: Array | None = None, sign: int = 1) -> None:
    """Warn when the scores contradict their stated labels, or say nothing of them.

    `sign` is −1 for angles. A pairing that was only assumed has been refused by now.
    """
    scores = rows.scores if sign > 0 else -rows.scores
    if predicted is None:
        predicted = row_peaks(scores)[0]
    has_two = rows.n_classes == 2
    if find_swap(scores, rows.labels, rows.weights, predicted):
        symptom = "takes some classes for each other on most of their rows"
        if has_two:
            symptom = "ranks the rows no better than chance, and clearly worse"
    elif says_nothing(scores, rows.labels, rows.weights, predicted):
        symptom = "ranks the rows no better than chance"
    else:
        return
    hint = " A single score is the second class's, so give y as y == event."
    warn_caller(
        f"The model {symptom}. Unless it is untrained, the label order is wrong: pass "
        "classes= in the order of the model's outputs, and check that X and y line up."
        + (hint if has_two else "")
    )


def count_columns(labels: Array) -> bool:
    """Whether they are the numbers from 0 or from 1 on, in order, and so may only count columns."""
    if labels.dtype.kind == "b":
        return False
    numbers = pd.to_numeric(pd.Series(labels), errors="coerce").to_numpy()
    return bool(numbers[0] in (0, 1) and (np.diff(numbers) == 1).all())


def _favours_second(labels: Array, examples: Examples | None) -> bool:
    """Whether a single score is higher on the rows of the second label than on the others."""
    if examples is None:
        return False
    return ranks_below_chance(examples.scores[:, -1], examples.y == labels[0])


def _unordered_hash(index: "pd.Index[Any]") -> int:
    return int(pd.util.hash_pandas_object(index).to_numpy().sum())

"""Find a table's score columns, and which class each is the score of."""

from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import log_softmax

from skbacon._command.columns import (
    NUMBER,
    RAW_SUFFIX,
    find_label,
    read_labels,
    read_numbers,
    read_scores,
)
from skbacon._command.tables import Table
from skbacon._core.frames import find_namesakes, match_columns, named_column
from skbacon._core.labels import Examples, are_column_numbers, find_columns, preview
from skbacon._core.mislabelling import find_swap
from skbacon._core.pairing import scored_column
from skbacon._core.warnings import warn_caller

# Only this many scores are read to check a pairing.
_SAMPLED_SCORES = 2**19


class Pairing(NamedTuple):
    """The score columns, and the classes in their order. One column is of the last of two."""

    columns: list[str]
    classes: list[str]

    @property
    def pairs(self) -> dict[str, str]:
        """The class of each column."""
        return dict(zip(self.columns, self.classes[-len(self.columns) :], strict=True))

    @property
    def notes(self) -> list[str]:
        """The pairs that the columns' names do not simply state."""
        return [
            f"The column {column!r} is the score of {name!r}."
            for column, name in self.pairs.items()
            if column != name
        ]


def find_pairing(
    tables: Sequence[Table],
    label: str,
    kind: str,
    columns: Sequence[str] | None = None,
    positive: str | None = None,
    features: Collection[str] = (),
    unseen: Collection[str] = (),
) -> Pairing:
    """Pair the labels of all the tables, and any `unseen` there, with the first one's columns."""
    table = tables[0]
    label = table.find(label)
    labels = [read_labels(each, label) for each in tables]
    seen = _in_order({*pd.concat(labels).unique(), *unseen})
    names = _score_columns(table, label, columns, seen)
    is_single = len(names) == 1 and len(seen) == 2
    if is_single:
        classes = seen
    elif columns is None:
        namesakes = find_namesakes(names, seen)
        classes = [namesakes[column] for column in range(len(names))]
    else:
        classes = _classes(table, label, names, seen)
    for each, own in zip(tables, labels, strict=True):
        each.refuse(
            ~own.isin(classes),
            label,
            "No score column has that name. Correct the label, or name the score columns with "
            "--columns.",
        )
    if len(classes) < 2:
        raise ValueError(
            f"Every row has the label {seen[0]!r}. Calibration needs at least two classes."
        )
    # Several probabilities are checked by their sum.
    if columns is None and (kind != "proba" or is_single):
        _warn_of_skipped_columns(
            table, names, [label, *features, *(each + RAW_SUFFIX for each in names)]
        )

    rows = slice(None, None, len(table.cells) * len(names) // _SAMPLED_SCORES + 1)
    y = labels[0].iloc[rows].to_numpy(str)
    scores = read_scores(table._replace(cells=table.cells.iloc[rows]), names, kind).to_numpy()
    if kind == "logits" and len(names) > 1:
        scores = log_softmax(scores, axis=1)
    examples = Examples(y, scores)
    if is_single:
        scored = _scored_column(names[0], seen, positive, examples)
        classes = seen[::-1] if scored == 0 else seen
        is_stated = scored is not None
    else:
        is_stated = match_columns(names, seen) is not None
    pairing = Pairing(names, classes)
    # Where the order was stated, or the labels number the columns, the model is at fault.
    if not is_stated and not are_column_numbers(np.array(classes)):
        swap = find_swap(scores, find_columns(y, np.array(classes)))
        if swap is not None:
            raise _contradiction(table, pairing, [classes[column] for column in swap])
    return pairing


def _score_columns(
    table: Table, label: str, columns: Sequence[str] | None, seen: list[str]
) -> list[str]:
    """Those of --columns, or else those that are named like a label."""
    if columns is not None:
        names = [table.find(name) for name in columns]
        if len({label, *names}) <= len(names):
            raise ValueError("--columns names a column twice, or the column of labels.")
        return names
    others = [name for name in table.cells.columns.unique() if name != label]
    names = [table.find(others[column]) for column in sorted(find_namesakes(others, seen))]
    if not names:
        raise ValueError(
            f"{table.path} has no column named like a label, such as {seen[0]!r}. Name the "
            f"scores with --columns{f' {others[0]}' if len(others) == 1 else ''}."
        )
    return names


def _classes(table: Table, label: str, names: list[str], seen: list[str]) -> list[str]:
    """The class of each column: by its name, or else in the labels' sorted order."""
    named = match_columns(names, seen)
    if named is not None:
        return named
    numbers = [str(number) for number in range(len(names))]
    if set(seen) <= set(numbers):
        return numbers
    if len(seen) == len(names):
        return seen
    labels = read_labels(table, label)
    raise table.error_at(
        labels == labels.value_counts().idxmin(),
        label,
        f"It is the rarest of {len(seen)} labels ({preview(np.array(seen))}), but --columns names "
        f"{len(names)}. Name one column for each label, in sorted order, or correct the label.",
    )


def _scored_column(
    name: str, seen: list[str], positive: str | None, examples: Examples
) -> int | None:
    """Which of two labels a single column is the score of, if its name or --positive says it."""
    if not positive:
        return named_column(name, np.array(seen), examples)
    return scored_column(name, np.array(seen), examples, seen.index(find_label(positive, seen)))


def _contradiction(table: Table, pairing: Pairing, swap: list[str]) -> ValueError:
    name, own = next(pair for pair in pairing.pairs.items() if pair[1] in swap)
    (other,) = set(swap) - {own}
    cure = (
        f"If it is the score of {other!r}, say so with --positive."
        if len(pairing.columns) == 1
        else "Name each score column like its label, or list --columns in the labels' sorted order."
    )
    return ValueError(
        f"{table.path}: column {name!r} is taken for the score of {own!r}, but the labels "
        f"contradict that: it favours the rows of {other!r}. {cure}"
    )


def _in_order(labels: Any) -> list[str]:
    """Sorted, as numbers if they all are."""
    labels = sorted(map(str, labels))
    numbers = pd.to_numeric(pd.Series(labels, labels), errors="coerce")
    return list(labels if numbers.hasnans else numbers.sort_values(kind="stable").index)


def _warn_of_skipped_columns(table: Table, names: list[str], others: list[str]) -> None:
    """A class that no row has leaves a column of fractions beside the score columns."""
    header = list(table.cells.columns)
    first = table._replace(cells=table.cells.head(100))
    largest = max(read_numbers(first, name).abs().max() for name in names)
    places = [header.index(name) for name in names]
    for name in header[max(min(places) - 1, 0) : max(places) + 2]:
        if name not in (*others, *names) and header.count(name) == 1:
            cells = first.text(name)
            are_fractions = cells.str.fullmatch(NUMBER).all() and cells.str.contains("[.,]").any()
            if are_fractions and _leading_numbers(cells).median() <= 2 * largest:
                warn_caller(
                    f"The column {name!r} has numbers, but no row has that label, so it is not "
                    "taken for a class. If it is one, name all the score columns with --columns."
                )


def _leading_numbers(cells: "pd.Series[str]") -> "pd.Series[float]":
    """Each number's size without its decimals, whatever mark those have."""
    return cells.str.extract(r"(?P<digits>\d+)")["digits"].astype(float)

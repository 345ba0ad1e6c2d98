"""Find a table's score columns, and which class each is the score of."""

import re
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import log_softmax

from skbacon._command.columns import (
    NUMBER,
    RAW_SUFFIX,
    find_label,
    read_classes,
    read_labels,
    read_numbers,
    read_scores,
)
from skbacon._command.tables import Table
from skbacon._core.frames import find_score_columns, fold, match_columns, named_column
from skbacon._core.labels import Examples, are_column_numbers, find_columns, preview
from skbacon._core.mislabelling import find_swap
from skbacon._core.pairing import scored_column
from skbacon._core.validation import wrong_sums
from skbacon._core.warnings import warn_caller

# Only this many scores are read to check a pairing.
_SAMPLED_SCORES = 2**19
_SCORE_NAME = re.compile(r"prob|score|risk|pred|^p(?![a-z])", re.IGNORECASE)
# Labels of which the second is the positive one.
USUAL_PAIRS = (("0", "1"), ("-1", "1"), ("false", "true"), ("no", "yes"))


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
    replies: str | None = None,
) -> Pairing:
    """Pair the labels of all the tables, and any `unseen` there, with the first one's columns.

    Given a column of `replies`, the columns are the answers in those, by default the labels.
    """
    table = tables[0]
    label = table.find(label)
    counts = pd.concat([read_labels(each, label) for each in tables]).value_counts()
    others = [] if replies else [name for name in table.cells.columns.unique() if name != label]
    spellings = list(dict.fromkeys([*counts.index, *unseen]))
    seen = _in_order(_one_spelling_each(spellings, others, columns))
    if len(seen) < 2 and columns is None:
        raise _one_class(seen)
    if kind == "proba" and not (columns or replies or find_score_columns(others, seen)):
        columns = _unnamed_columns(table, [each for each in others if each not in features], seen)
    names = list(columns or seen) if replies else _score_columns(table, others, columns, seen)
    is_single = len(names) == 1 and len(seen) == 2
    if is_single:
        classes = seen
    elif columns is None:
        named = find_score_columns(names, seen)
        classes = [named[column] for column in range(len(names))]
    else:
        classes = _classes(table, label, names, seen)
    y, *_ = (read_classes(each, label, classes) for each in tables)
    if len(classes) < 2:
        raise _one_class(seen)
    # Several probabilities are checked by their sum.
    if columns is None and not replies and (kind != "proba" or is_single):
        _warn_of_skipped_columns(
            table, names, [label, *features, *(each + RAW_SUFFIX for each in names)]
        )
    if not is_single and match_columns(names, seen) is not None:
        return Pairing(names, classes)

    rows = slice(None, None, len(table.cells) * len(names) // _SAMPLED_SCORES + 1)
    sample = table._replace(cells=table.cells.iloc[rows])
    scores = read_scores(sample, names, kind, replies).to_numpy()
    if kind == "logits" and not is_single:
        scores = log_softmax(scores, axis=1)
    if is_single:
        scored = _scored_column(names[0], seen, positive, Examples(y[rows], scores))
        if scored is not None:
            return Pairing(names, seen[::-1] if scored == 0 else seen)
    pairing = Pairing(names, classes)
    # Where the labels number the columns, the model is at fault. Answers have no such order.
    if replies or not are_column_numbers(np.array(classes)):
        swap = find_swap(scores, find_columns(y[rows], np.array(classes)))
        if swap is not None:
            raise _contradiction(table, pairing, [classes[column] for column in swap])
    return pairing


def find_wrong_and_right(tables: Sequence[Table], label: str, positive: str | None) -> list[str]:
    """The label of the candidates that are wrong, and of those that are right."""
    counts = pd.concat([read_labels(table, label) for table in tables]).value_counts()
    seen = _in_order(_one_spelling_each(list(counts.index), [], None))
    if len(seen) != 2:
        raise ValueError(
            f"With --query, a label says whether its candidate is right, but the column {label!r} "
            f"has {preview(np.array(seen))}. Write 1 for the right ones, and 0 for the others."
        )
    if positive:
        return sorted(seen, key=find_label(positive, seen).__eq__)
    if tuple(sorted(map(fold, seen))) not in USUAL_PAIRS:
        raise ValueError(f"Say with --positive whether {seen[0]!r} or {seen[1]!r} means right.")
    return sorted(seen, key=fold)


def find_fractions(table: Table, names: list[str]) -> pd.DataFrame:
    """Those of the columns whose numbers lie from 0 to 1, and are not all whole."""
    fractions = {}
    for name in names:
        if table.text(name).str.fullmatch(NUMBER).all():
            values = read_numbers(table, name)
            if values.between(0, 1).all() and (values % 1).any():
                fractions[name] = values
    return pd.DataFrame(fractions)


def are_probabilities(fractions: pd.DataFrame) -> bool:
    """Whether there is one column, or several that sum to 1."""
    n_columns = len(fractions.columns)
    return n_columns == 1 or (n_columns > 1 and not len(wrong_sums(fractions.to_numpy())))


def _unnamed_columns(table: Table, others: list[str], seen: list[str]) -> list[str] | None:
    """The only columns that can hold these labels' probabilities, if there are such."""
    once = table.cells.columns.drop_duplicates(keep=False)
    names = [name for name in others if name in once and not name.endswith(RAW_SUFFIX)]
    fractions = find_fractions(table.head(), names)
    fits = are_probabilities(fractions) and max(len(fractions.columns), 2) == len(seen)
    # One column of fractions may as well be a feature, so its name must suggest a score.
    is_score = len(fractions.columns) > 1 or any(map(_SCORE_NAME.search, fractions.columns))
    return list(fractions.columns) if fits and is_score else None


def _one_spelling_each(
    labels: list[str], header: list[str], columns: Sequence[str] | None
) -> list[str]:
    """The first of those such as Cat and CAT, unless there is a score column for each."""
    n_columns = len(columns or find_score_columns(header, labels))
    if len(labels) <= max(n_columns, 2):
        return labels
    return list({fold(each): each for each in reversed(labels)}.values())


def _one_class(seen: list[str]) -> ValueError:
    return ValueError(
        f"Every row has the label {seen[0]!r}. Calibration needs at least two classes."
    )


def _score_columns(
    table: Table, others: list[str], columns: Sequence[str] | None, seen: list[str]
) -> list[str]:
    """Those of --columns, or else those of the `others` that are named after a label."""
    if columns is not None:
        names = [table.find(name) for name in columns]
        if len(set(names) & set(others)) < len(names):
            raise ValueError("--columns names a column twice, or the column of labels.")
        read_numbers(table.head(), names[0])  # Lists in its cells are a better cause to name.
        return names
    names = [table.find(others[column]) for column in sorted(find_score_columns(others, seen))]
    if not names:
        raise ValueError(
            f"{table.path} has no column named like each label, such as {seen[0]!r}. Name the "
            f"scores with --columns{f' {others[0]}' if len(others) == 1 else ''}, or a language "
            "model's replies with --replies."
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

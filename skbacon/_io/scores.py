"""Find a table's labels and score columns, and read them."""

import re
import unicodedata
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from skbacon._inputs.labels import preview
from skbacon._inputs.validation import wrong_sums
from skbacon._inputs.warnings import warn_caller
from skbacon._io.tables import Table

_NUMBER = r"[+-]?(?:(?:\d+[.,]?\d*|[.,]\d+)(?:[eE][+-]?\d+)?%?|(?i:inf(?:inity)?))"


class Layout(NamedTuple):
    """The score columns, and the classes in their order. One column is of the last of two."""

    columns: list[str]
    classes: list[str]


def read_labels(table: Table, name: str) -> "pd.Series[str]":
    """The labels as text. A spreadsheet's 1.0 is 1, but 01 stays as it is."""
    labels = table.column(name).astype("string[pyarrow]").fillna("").str.strip()
    # An accent can be typed in two ways.
    codes, distinct = labels.factorize()
    labels = pd.Series(pd.Index(distinct).str.normalize("NFC")[codes], labels.index, name=name)
    if (labels == "").any():
        raise table.error_at(labels == "", name, "Give the row a label, or delete it.")
    if labels.str.fullmatch(r"-?\d+(?:[.,]0+)?").all():
        labels = labels.str.replace(r"[.,]0+$", "", regex=True)
    return labels


def read_known_labels(table: Table, name: str, classes: Any) -> Any:
    """The place of each row's label among a model's classes, or -1 where the cell is empty."""
    labels = table.column(name).astype("string[pyarrow]").fillna("").str.strip()
    names = pd.Index([str(each) for each in classes])
    places = names.get_indexer(labels)
    places = np.where(
        places < 0, names.get_indexer(labels.str.replace(r"[.,]0+$", "", regex=True)), places
    )
    if (is_wrong := (labels != "") & (places < 0)).any():
        raise table.error_at(is_wrong, name, f"The model's classes are {preview(classes)}.")
    return places


def read_numbers(table: Table, name: str) -> "pd.Series[float]":
    """A column as numbers, with NaN where a cell is empty."""
    is_filled = table.column(name).astype("string[pyarrow]").fillna("").str.strip() != ""
    filled = table._replace(cells=table.cells[is_filled])
    return _read_numbers(filled, name).reindex(table.cells.index)


def find_layout(tables: Sequence[Table], label: str, columns: Sequence[str] | None) -> Layout:
    """Pair the labels of all the tables with the score columns of the first."""
    seen = _in_order(pd.concat([read_labels(table, label) for table in tables]).unique())
    names = (
        [name for name in tables[0].cells.columns if name != label]
        if columns is None
        else list(columns)
    )
    if len(set(names)) < len(names) and columns is not None:
        raise ValueError("--columns names a column twice.")
    classes = _class_of_each(names, seen, by_ending=columns is not None)
    if columns is None:
        names = [name for name in names if name in classes]
    if len(names) == 1 and len(seen) == 2:
        if columns is None:
            _warn_of_skipped_columns(tables[0], label, names)
        positive = classes.get(names[0], seen[1])
        return Layout(names, [*(each for each in seen if each != positive), positive])
    if columns is not None and len(set(classes.values())) < len(seen):
        return Layout(names, _by_position(tables, label, names, seen))
    for table in tables:
        if (is_unknown := ~read_labels(table, label).isin(classes.values())).any():
            raise table.error_at(
                is_unknown,
                label,
                "No score column has that name. Correct the label, or name the score columns "
                "with --columns.",
            )
    if len(names) < 2:
        raise ValueError(
            f"Every row has the label {seen[0]!r}. Calibration needs at least two classes."
        )
    if columns is None:
        _warn_of_skipped_columns(tables[0], label, names)
    return Layout(names, [classes.get(name, name) for name in names])


def read_scores(table: Table, columns: Sequence[str], kind: str) -> pd.DataFrame:
    """The score columns as numbers, checked to be logits or probabilities."""
    scores = pd.DataFrame({name: _read_numbers(table, name) for name in columns})
    for name, values in scores.items():
        if kind == "proba" and (is_wrong := ~values.between(0, 1)).any():
            raise table.error_at(
                is_wrong,
                str(name),
                "A probability lies from 0 to 1. For logits, pass --input logits.",
            )
        if (is_wrong := np.isinf(values) & ((values > 0) | (len(columns) == 1))).any():
            raise table.error_at(
                is_wrong, str(name), "A logit must be finite, or -inf to mask a class."
            )
    if kind == "proba" and len(columns) > 1 and len(sums := wrong_sums(scores.to_numpy())):
        row = (scores.sum(axis=1) - sums[0]).abs().idxmin()
        raise ValueError(
            f"{table.path}: in row {row}, the columns {preview(np.array(columns))} sum to "
            f"{sums[0]:.4g}, but probabilities sum to 1. Name every class's column with --columns, "
            "or pass --input logits."
        )
    return scores


def uses_decimal_commas(table: Table, columns: Sequence[str]) -> bool:
    """Whether a text file's scores are written as 0,5."""
    return table.options is not None and any(
        table.column(name).str.contains(",").any() for name in columns
    )


def _read_numbers(table: Table, name: str) -> "pd.Series[float]":
    cells = table.column(name)
    if not pd.api.types.is_numeric_dtype(cells):
        cells = cells.astype("string[pyarrow]").fillna("").str.strip().str.replace("−", "-")
        if (is_wrong := ~cells.str.fullmatch(_NUMBER)).any():
            raise table.error_at(is_wrong, name, "Write a plain number there, or delete the row.")
        has_comma = cells.str.contains(",", regex=False)
        if has_comma.any() and cells.str.contains(".", regex=False).any():
            raise table.error_at(
                has_comma,
                name,
                "Other rows have a decimal point. Use one mark, and none for thousands.",
            )
        is_percent = cells.str.endswith("%")
        numbers = (
            cells.str.removesuffix("%")
            .str.removeprefix("+")
            .str.replace(",", ".")
            .astype("float64[pyarrow]")
        )
        cells = numbers.astype(float).where(~is_percent, numbers.astype(float) / 100)
    values = pd.Series(cells.to_numpy(float, na_value=np.nan), cells.index)
    if values.isna().any():
        raise table.error_at(values.isna(), name, "Write a number there, or delete the row.")
    return values


def _class_of_each(names: Sequence[str], seen: Sequence[str], *, by_ending: bool) -> dict[str, str]:
    """The label that each column is named like, or with `by_ending`, ends in, as p_cat does."""
    found = {}
    for name in names:
        plain = re.sub(r"^(-?\d+)[.,]0+$", r"\1", unicodedata.normalize("NFC", name))
        endings = [
            each
            for each in seen
            if by_ending and re.search(rf"(?:^|[\W_]){re.escape(each)}\W*$", name)
        ]
        if (
            matches := [each for each in (name, plain) if each in seen]
            or sorted(endings, key=len)[-1:]
        ):
            found[name] = matches[0]
    return found if len(set(found.values())) == len(found) or not by_ending else {}


def _by_position(
    tables: Sequence[Table], label: str, names: list[str], seen: list[str]
) -> list[str]:
    """The classes of columns with other names: the labels in order, or the columns' numbers."""
    numbers = [str(number) for number in range(len(names))]
    if set(seen) <= set(numbers) or len(seen) == len(names):
        return numbers if set(seen) <= set(numbers) else seen
    labels = read_labels(tables[0], label)
    raise tables[0].error_at(
        labels == labels.value_counts().idxmin(),
        label,
        f"It is the rarest of {len(seen)} labels ({preview(np.array(seen))}), but --columns names "
        f"{len(names)}. Name one column for each label, in sorted order, or correct the label.",
    )


def _in_order(labels: Any) -> list[str]:
    """Sorted, as numbers if they all are."""
    labels = sorted(map(str, labels))
    numbers = pd.to_numeric(pd.Series(labels), errors="coerce")
    return list(
        labels
        if numbers.isna().any()
        else np.array(labels)[np.argsort(numbers, kind="stable")].tolist()
    )


def _warn_of_skipped_columns(table: Table, label: str, names: list[str]) -> None:
    """A class that no row has leaves a column of fractions beside the score columns."""
    header = list(table.cells.columns)
    places = [header.index(name) for name in names]
    for name in header[max(min(places) - 1, 0) : max(places) + 2]:
        if name not in (label, *names) and header.count(name) == 1:
            cells = table.column(name).head(100).astype("string[pyarrow]").fillna("").str.strip()
            if cells.str.fullmatch(_NUMBER).all() and cells.str.contains(r"[.,]").any():
                warn_caller(
                    f"The column {name!r} has numbers, but no row has that label, so it is not "
                    "taken for a class. If it is one, name all the score columns with --columns."
                )

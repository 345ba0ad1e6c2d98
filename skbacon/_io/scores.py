"""Read a table's labels and scores."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd
import pyarrow

from skbacon._arrays.operations import Array
from skbacon._inputs.labels import preview
from skbacon._inputs.validation import wrong_sums
from skbacon._io.tables import Table, spelt_like

NUMBER = r"[+\-−]?(?:(?:\d+[.,]?\d*|[.,]\d+)(?:[eE][+\-−]?\d+)?\s?%?|(?i:inf(?:inity)?))"
# How programs and spreadsheets write that a value is missing.
MISSING = "", "NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NaT", "NULL", "null", "None"
WHOLE_NUMBER = r"^(-?\d+)[.,]0+$"
_NOT_A_NUMBER = "Write a plain number, or delete the row."
# For each kind of score, the lowest and the highest value, and what to say of any other.
_RANGES = {
    "proba": (0, 1, "A probability lies from 0 to 1. For logits, pass --input logits."),
    "logits": (-np.inf, np.finfo(float).max, "A logit must be finite, or -inf to mask a class."),
    # Rounding leaves some a little above 0.
    "log_proba": (
        -np.inf,
        1e-3,
        "A log-probability is at most 0. For logits, pass --input logits.",
    ),
}


def read_names(table: Table, name: str) -> "pd.Series[str]":
    """A column of names. A spreadsheet's 1.0 is 1, but 01 stays as it is."""
    codes, found = table.text(name).factorize()
    # An accent can be typed in two ways.
    distinct = pd.Index(found).str.normalize("NFC")
    if distinct.str.fullmatch(r"(?:-?\d+(?:[.,]0+)?)?").all():
        distinct = distinct.str.replace(WHOLE_NUMBER, r"\1", regex=True)
    return pd.Series(distinct[codes], table.cells.index)


def read_labels(table: Table, name: str) -> "pd.Series[str]":
    """The labels as text."""
    labels = read_names(table, name)
    if (is_empty := labels == "").any():
        raise table.error_at(is_empty, name, "Give the row a label, or delete it.")
    return labels


def read_known_labels(table: Table, name: str, classes: Array) -> Array:
    """The place of each row's label among a model's classes, or -1 where it has none."""
    codes, distinct = (cells := table.text(name)).factorize()
    places: Array = np.array([_place(each, classes) for each in distinct], int)[codes]
    is_wrong = ~cells.isin(MISSING) & (places < 0)
    if is_wrong.any():
        raise table.error_at(
            is_wrong, name, f"Write one of the model's classes ({preview(classes)}), or nothing."
        )
    return places


def find_label(text: str, classes: Any) -> Any:
    """The class that --positive names."""
    if (place := _place(text, classes)) < 0:
        raise ValueError(
            f"--positive is {text!r}, but the labels are {preview(np.array(classes))}."
        )
    return np.asarray(classes).tolist()[place]


def read_scores(table: Table, columns: Sequence[str], kind: str) -> pd.DataFrame:
    """The score columns as numbers, checked to be of their kind."""
    low, high, rule = _RANGES[kind]
    scores = np.column_stack([read_numbers(table, name) for name in columns])
    if kind == "log_proba":
        scores[np.isnan(scores)] = -np.inf
    if not (is_right := (scores >= low) & (scores <= high)).all():
        row, at = np.argwhere(~is_right)[0]
        problem = _NOT_A_NUMBER if np.isnan(scores[row, at]) else rule
        raise table.error_at(pd.Series(~is_right[:, at], table.cells.index), columns[at], problem)
    frame = pd.DataFrame(scores, table.cells.index, list(columns), copy=False)
    if (
        kind == "logits"
        and scores.min() == -np.inf
        and (is_wrong := (frame == -np.inf).all(axis=1)).any()
    ):
        raise table.error_at(is_wrong, columns[0], "A row needs a finite logit.")
    if kind == "proba" and len(columns) > 1 and len(sums := wrong_sums(scores)):
        row = (frame.sum(axis=1) - sums[0]).abs().idxmin()
        raise ValueError(
            f"{table.path}: in row {row}, the columns {preview(np.array(columns))} sum to "
            f"{sums[0]:.4g}, but probabilities sum to 1. Name every class's column with --columns, "
            "or pass --input logits."
        )
    return frame


def read_numbers(table: Table, name: str) -> "pd.Series[float]":
    """A column as numbers, with NaN where a cell is missing."""
    column = pyarrow.array(table.column(name))
    if pyarrow.types.is_nested(column.type):
        raise ValueError(
            f"{table.path}: column {name!r} holds several values in each row. Give each a column "
            "of its own."
        )
    with suppress(pyarrow.ArrowException):  # Most files have plain numbers, which are quick.
        values = column.cast("float64", safe=False).to_numpy(zero_copy_only=False)
        return pd.Series(values, table.cells.index)
    cells = table.text(name)
    cells = cells[~cells.isin(MISSING)]
    if (is_wrong := ~cells.str.fullmatch(NUMBER)).any():
        raise table.error_at(is_wrong, name, _NOT_A_NUMBER)
    has_comma = cells.str.contains(",", regex=False)
    if has_comma.any() and cells.str.contains(".", regex=False).any():
        raise table.error_at(
            has_comma,
            name,
            "Other rows have a decimal point. Use one mark, and none for thousands.",
        )
    plain = cells.str.strip("+% ").str.replace("−", "-").str.replace(",", ".")
    numbers = plain.astype("float64[pyarrow]").astype(float)
    return numbers.where(~cells.str.endswith("%"), numbers / 100).reindex(table.cells.index)


def _place(text: str, classes: Any) -> int:
    names = [str(each) for each in classes]
    whole = list(pd.Index([text, *names]).str.replace(WHOLE_NUMBER, r"\1", regex=True))
    for name, *among in [text, *names], whole:
        if len(found := spelt_like(name, among)) == 1:
            return among.index(found[0])
    return -1

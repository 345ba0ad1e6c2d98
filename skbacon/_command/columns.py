"""Read a table's columns as labels and as scores."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd
import pyarrow
from pyarrow import types

from skbacon import read_logprobs
from skbacon._command.tables import Table, as_text
from skbacon._core.arrays import Array
from skbacon._core.frames import find_spellings
from skbacon._core.labels import preview
from skbacon._core.validation import wrong_sums

NUMBER = r"[+\-−]?(?:(?:\d+[.,]?\d*|[.,]\d+)(?:[eE][+\-−]?\d+)?\s?%?|(?i:inf(?:inity)?))"
# How programs and spreadsheets write that a value is missing.
MISSING = ("", "NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NaT", "NULL", "null", "None")
# These may be a label or a category, but among numbers or dates they are missing too.
NO_VALUE = (*MISSING, "?", "-", "–", ".", "unknown", "Unknown", "UNKNOWN", "missing", "Missing")
# What --write adds to a table.
PREDICTION = "prediction"
RAW_SUFFIX = "_raw"
CALIBRATED_SUFFIX = "_calibrated"
CHANCE = "label_chance"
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
    # An accent can be typed in two ways, and so can a space.
    distinct = pd.Index(found).str.normalize("NFC").str.replace("\xa0", " ")
    if distinct.str.fullmatch(r"(?:-?\d+(?:[.,]0+)?)?").all():
        distinct = distinct.str.replace(r"[.,]0+$", "", regex=True)
    return pd.Series(distinct[codes], table.cells.index)


def read_labels(table: Table, name: str) -> "pd.Series[str]":
    """The labels as text."""
    labels = read_names(table, name)
    table.refuse(labels == "", name, "Give the row a label, or delete it.")
    return labels


def read_classes(table: Table, name: str, classes: Sequence[str]) -> Array:
    """Each row's label as the class that it is a spelling of."""
    # Converting only the distinct labels saves a Python string for each row.
    codes, labels = read_labels(table, name).factorize()
    places = find_spellings(list(map(str, labels)), list(classes))[codes]
    advice = (
        "No score column has that name. Correct the label, or name the score columns with "
        "--columns."
    )
    table.refuse(pd.Series(places < 0, table.cells.index), name, advice)
    return np.asarray(np.array(classes)[places])


def read_known_labels(table: Table, name: str, classes: Array) -> Array:
    """The place of each row's label among a model's classes, or -1 where it has none."""
    cells = table.text(name)
    codes, distinct = cells.factorize()
    places: Array = find_spellings(list(map(str, distinct)), list(map(str, classes)))[codes]
    advice = f"Write one of the model's classes ({preview(classes)}), or nothing."
    table.refuse(~cells.isin(MISSING) & (places < 0), name, advice)
    return places


def find_label(text: str, classes: Any) -> Any:
    """The class that --positive names."""
    (place,) = find_spellings([text], list(map(str, classes)))
    if place < 0:
        raise ValueError(
            f"--positive is {text!r}, but the labels are {preview(np.array(classes))}."
        )
    return np.asarray(classes).tolist()[place]


def raw_columns(table: Table, columns: Sequence[str]) -> list[str] | None:
    """Where --write has replaced these scores with probabilities, the columns that kept them."""
    raw = [name + RAW_SUFFIX for name in columns]
    if not (PREDICTION in table.cells and all(map(table.has, raw))):
        return None
    # A user's own columns may be named so too, but then seldom hold probabilities.
    first = table.head()
    if not all(
        read_numbers(first, name).between(0, 1).all() for name in columns if table.has(name)
    ):
        return None
    return [table.find(name) for name in raw]


def read_scores(
    table: Table, columns: Sequence[str], kind: str, replies: str | None = None
) -> pd.DataFrame:
    """The model's own scores, which are never calibrated twice. Of replies, those of answers."""
    if replies:
        return _read_replies(table, replies, columns)
    raw = raw_columns(table, columns)
    if raw is None:
        if kind == "log_proba":
            table.find(columns[0], "For a language model's replies, pass --replies COLUMN.")
        return read_columns(table, columns, kind)
    is_empty = pd.concat([table.text(name) == "" for name in raw], axis=1).all(axis=1)
    table.refuse(is_empty, raw[0], "In a file from --write, a row's scores belong there.")
    return read_columns(table, raw, kind).set_axis(list(columns), axis=1)


def _read_replies(table: Table, name: str, answers: Sequence[str]) -> pd.DataFrame:
    cells = table.column(name)
    try:
        return read_logprobs(pd.Series(cells.tolist(), cells.index, object), answers)
    except ValueError as error:
        raise ValueError(f"{table.path}, column {cells.name!r}: {error}") from error


def read_candidates(table: Table, columns: Sequence[str], kind: str, query: str) -> pd.DataFrame:
    """Each ranker's scores, of which an empty one is no score, and a hash of each row's query."""
    found = {}
    for name in columns:
        source = (raw_columns(table, [name]) or [name])[0]
        scores = read_numbers(table, source).fillna(0 if kind == "proba" else -np.inf)
        _check_range(table, [source], scores.to_numpy()[:, None], kind)
        found[name] = scores
    queries = read_names(table, query)
    table.refuse(queries == "", query, "Name each candidate's query.")
    # The queries of all the chunks are held at once, and may be long texts.
    return pd.DataFrame(found | {query: pd.util.hash_array(queries.to_numpy(object))})


def read_columns(table: Table, columns: Sequence[str], kind: str) -> pd.DataFrame:
    """These columns as numbers, checked to be scores of this kind."""
    scores = np.column_stack([read_numbers(table, name) for name in columns])
    if kind == "log_proba":
        scores[np.isnan(scores)] = -np.inf
    _check_range(table, columns, scores, kind)
    frame = pd.DataFrame(scores, table.cells.index, list(columns), copy=False)
    if kind == "logits" and scores.min() == -np.inf:
        table.refuse((frame == -np.inf).all(axis=1), columns[0], "A row needs a finite logit.")
    sums = wrong_sums(scores) if kind == "proba" and len(columns) > 1 else np.empty(0)
    if len(sums):
        row = (frame.sum(axis=1) - sums[0]).abs().idxmin()
        raise ValueError(
            f"{table.path}: in row {row}, the columns {preview(np.array(columns))} sum to "
            f"{sums[0]:.4g}, but probabilities sum to 1. Name every class's column with --columns, "
            "or pass --input logits."
        )
    return frame


def _check_range(table: Table, columns: Sequence[str], scores: Array, kind: str) -> None:
    low, high, rule = _RANGES[kind]
    is_right = (scores >= low) & (scores <= high)
    if not is_right.all():
        row, column = np.argwhere(~is_right)[0]
        problem = _NOT_A_NUMBER if np.isnan(scores[row, column]) else rule
        is_wrong = pd.Series(~is_right[:, column], table.cells.index)
        raise table.error_at(is_wrong, columns[column], problem)


def read_numbers(table: Table, name: str) -> "pd.Series[float]":
    """A column as numbers, with NaN where a cell is missing."""
    typed = table.column(name)
    column = pyarrow.array(as_text(typed) if typed.dtype == object else typed)
    if types.is_nested(column.type) or isinstance(typed.iloc[0], list | dict):
        raise ValueError(
            f"{table.path}: column {name!r} holds several values in each row. Give each a column "
            "of its own."
        )
    with suppress(pyarrow.ArrowException):  # Most files have plain numbers, which are quick.
        values = column.cast("float64", safe=False).to_numpy(zero_copy_only=False)
        return pd.Series(values, table.cells.index)
    return parse_numbers(table, name, filled_cells(table, name))


def parse_numbers(table: Table, name: str, cells: "pd.Series[str]") -> "pd.Series[float]":
    """Some cells of a column as numbers, which may have a decimal comma or a percent sign."""
    table.refuse(~cells.str.fullmatch(NUMBER), name, _NOT_A_NUMBER)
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


def filled_cells(table: Table, name: str) -> "pd.Series[str]":
    """The text of a column's cells that are not missing."""
    cells = table.text(name)
    return cells[~cells.isin(NO_VALUE)]

"""Read a table's columns as labels, scores, or the features that describe each row."""

import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd
import pyarrow
from pyarrow import types

from skbacon._command.tables import Table, as_text, spelt_like
from skbacon._core.arrays import Array
from skbacon._core.dates import DateError, read_days, without_time
from skbacon._core.labels import preview
from skbacon._core.validation import wrong_sums
from skbacon._core.warnings import warn_caller

NUMBER = r"[+\-−]?(?:(?:\d+[.,]?\d*|[.,]\d+)(?:[eE][+\-−]?\d+)?\s?%?|(?i:inf(?:inity)?))"
# How programs and spreadsheets write that a value is missing.
MISSING = ("", "NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NaT", "NULL", "null", "None")
WHOLE_NUMBER = r"^(-?\d+)[.,]0+$"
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
_BOOLEANS = {"true": True, "false": False, "1": True, "0": False}
_DATE = (
    r"(?i)(?:\d{4}[./-]\d\d?[./-]\d\d?|\d\d?[./-]\d\d?[./-]\d{4}|\d\d?/\d\d?/\d\d"
    r"|\d\d?[ -]MONTH[ -]\d{2,4}|MONTH \d\d?,? \d{4})(?:[T ,]+\d\d?:.*)?"
).replace("MONTH", r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*")
# With a mark in place of {0}: a number whose thousands it may part.
_GROUPED = r"[+\-−]?[1-9]\d{{0,2}}(?:[{0}]\d{{3}})+(?:[^{0}\d]\d+)?"
# A number with a currency or any mark for thousands, which is never taken for a category.
_AMOUNT = "-?[$€£¥]? ?-?(?:[0-9]+|[0-9]{1,3}(?:[,. '\xa0\u202f][0-9]{3})+)(?:[.,][0-9]+)? ?[$€£¥]?"
_ARROW_TYPES = {
    "boolean": [types.is_boolean],
    "number": [types.is_integer, types.is_floating, types.is_decimal],
    "date": [types.is_timestamp, types.is_date],
    "duration": [types.is_duration],
}
_PATTERNS = {"boolean": r"(?i)true|false", "date": _DATE, "number": f"(?:{NUMBER}|{_AMOUNT})"}


def read_names(table: Table, name: str) -> "pd.Series[str]":
    """A column of names. A spreadsheet's 1.0 is 1, but 01 stays as it is."""
    codes, found = table.text(name).factorize()
    # An accent can be typed in two ways, and so can a space.
    distinct = pd.Index(found).str.normalize("NFC").str.replace("\xa0", " ")
    if distinct.str.fullmatch(r"(?:-?\d+(?:[.,]0+)?)?").all():
        distinct = distinct.str.replace(WHOLE_NUMBER, r"\1", regex=True)
    return pd.Series(distinct[codes], table.cells.index)


def read_labels(table: Table, name: str) -> "pd.Series[str]":
    """The labels as text."""
    labels = read_names(table, name)
    table.refuse(labels == "", name, "Give the row a label, or delete it.")
    return labels


def read_known_labels(table: Table, name: str, classes: Array) -> Array:
    """The place of each row's label among a model's classes, or -1 where it has none."""
    cells = table.text(name)
    codes, distinct = cells.factorize()
    places: Array = np.array([_place(each, classes) for each in distinct], int)[codes]
    advice = f"Write one of the model's classes ({preview(classes)}), or nothing."
    table.refuse(~cells.isin(MISSING) & (places < 0), name, advice)
    return places


def find_label(text: str, classes: Any) -> Any:
    """The class that --positive names."""
    place = _place(text, classes)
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


def read_scores(table: Table, columns: Sequence[str], kind: str) -> pd.DataFrame:
    """The model's own scores, which are never calibrated twice."""
    raw = raw_columns(table, columns)
    if raw is None:
        return read_columns(table, columns, kind)
    is_empty = pd.concat([table.text(name) == "" for name in raw], axis=1).all(axis=1)
    table.refuse(is_empty, raw[0], "In a file from --write, a row's scores belong there.")
    return read_columns(table, raw, kind).set_axis(list(columns), axis=1)


def read_columns(table: Table, columns: Sequence[str], kind: str) -> pd.DataFrame:
    """These columns as numbers, checked to be scores of this kind."""
    low, high, rule = _RANGES[kind]
    scores = np.column_stack([read_numbers(table, name) for name in columns])
    if kind == "log_proba":
        scores[np.isnan(scores)] = -np.inf
    is_right = (scores >= low) & (scores <= high)
    if not is_right.all():
        row, column = np.argwhere(~is_right)[0]
        problem = _NOT_A_NUMBER if np.isnan(scores[row, column]) else rule
        is_wrong = pd.Series(~is_right[:, column], table.cells.index)
        raise table.error_at(is_wrong, columns[column], problem)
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
    return _parse_numbers(table, name, _filled_cells(table, name))


def _parse_numbers(table: Table, name: str, cells: "pd.Series[str]") -> "pd.Series[float]":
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


def find_kind(table: Table, name: str) -> str:
    """What a column holds, in SubgroupCalibrator's words. Parquet says so itself."""
    if table.is_typed:
        stored = table.column(name).dtype.pyarrow_dtype  # type: ignore[union-attr]
        for kind, tests in _ARROW_TYPES.items():
            if any(test(stored) for test in tests):
                return kind
        return "category"
    cells = _filled_cells(table, name).drop_duplicates()
    if cells.empty or cells.str.fullmatch(r"0\d+").any():  # Codes, such as 007.
        return "category"
    for kind, pattern in _PATTERNS.items():
        fits = cells.str.fullmatch(pattern)
        if fits.all():
            return kind
        if fits.mean() > 0.5:
            advice = (
                f"So it is read as categories. If it holds {kind}s, correct or empty that cell."
            )
            warn_caller(str(table.error_at(~fits, name, advice)))
    if len(cells) > len(table.cells) / 2:
        warn_caller(
            f"The column {name!r} has a text of its own in most rows, such as {cells.iloc[0]!r:.40}"
            ", and makes few subgroups. If it holds numbers, write them without units."
        )
    return "category"


def read_features(
    table: Table, kinds: Mapping[str, str], days: "Mapping[str, pd.Series[Any]] | None" = None
) -> pd.DataFrame:
    """These columns, each as values of its kind. `days` has `find_days` of the whole file."""
    columns = {}
    for name, kind in kinds.items():
        if kind == "date":
            columns[name] = _read_dates(table, name, (days or {}).get(name))
        else:
            columns[name] = _READERS[kind](table, name)
    return pd.DataFrame(columns, table.cells.index)


def has_iso_dates(table: Table, name: str) -> bool:
    """Whether a column has dates, and all are in ISO 8601, which has only one reading."""
    cells = _filled_cells(table, name)
    return len(cells) > 0 and not _read_instants(cells).hasnans


def find_days(chunks: Iterable[Table], name: str) -> "pd.Series[Any]":
    """The day of each spelling in a column. Whether days or months come first shows only in all."""
    spellings = pd.Series(dtype="string[pyarrow]")
    for table in chunks:
        spellings = pd.concat([spellings, without_time(_date_cells(table, name))]).drop_duplicates()
    try:
        return read_days(spellings).set_axis(spellings.tolist())
    except DateError as error:
        row = (spellings == error.value).idxmax()
        raise ValueError(f"{table.path}: row {row}, column {name!r}. {error}") from None


def _place(text: str, classes: Any) -> int:
    """The place of the class that is spelt like `text`, or -1."""
    names = [str(each) for each in classes]
    found = spelt_like(text, names)
    if len(found) != 1:  # A spreadsheet's 1.0 is the class 1.
        text = re.sub(WHOLE_NUMBER, r"\1", text)
        names = [re.sub(WHOLE_NUMBER, r"\1", name) for name in names]
        found = spelt_like(text, names)
    return names.index(found[0]) if len(found) == 1 else -1


def _filled_cells(table: Table, name: str) -> "pd.Series[str]":
    cells = table.text(name)
    return cells[~cells.isin(MISSING)]


def find_thousands_mark(table: Table, name: str) -> str | None:
    """What marks the thousands in a column, if anything does."""
    if table.dialect is None:
        return None
    cells = _filled_cells(table, name)
    for mark in " '\xa0\u202f,.":
        marked = cells[cells.str.contains(mark, regex=False)]
        if marked.empty or not marked.str.fullmatch(_GROUPED.format(mark)).all():
            continue
        if mark not in ",.":
            return mark
        # Its own cells decide if they can, as 950.5 beside 1,098 does, and else the other columns.
        decimals = _decimal_marks([cells]) or _decimal_marks(_first_columns(table))
        if decimals == {",", "."} - {mark}:
            return mark
        is_usual = mark == "." or (table.dialect.sep == ";" and not cells.str.isdigit().any())
        if decimals != {mark} and (decimals or not is_usual):
            problem = f"The {mark!r} may mark decimals or thousands. Write the numbers without it."
            raise table.error_at(cells == marked.iloc[0], name, problem)
    return None


def _first_columns(table: Table) -> list["pd.Series[str]"]:
    """The first cells of each column that the user wrote. --write's own have decimal points."""
    rows = table.head().cells
    return [
        as_text(cells).str.strip()
        for name, cells in rows.items()
        if not (str(name).endswith(CALIBRATED_SUFFIX) or name == CHANCE)
        and f"{name}{RAW_SUFFIX}" not in rows
    ]


def _decimal_marks(columns: Iterable["pd.Series[str]"]) -> set[str]:
    """The marks that some number has for its decimals, beyond doubt."""
    marks = set()
    for cells in columns:
        for mark, other in ",.", ".,":
            marked = cells[cells.str.contains(mark, regex=False)]
            is_plain = marked.str.fullmatch(NUMBER) & ~marked.str.fullmatch(_GROUPED.format(mark))
            if (is_plain | marked.str.fullmatch(_GROUPED.format(other))).any():
                marks.add(mark)
    return marks


def _read_amounts(table: Table, name: str) -> "pd.Series[float]":
    """Numbers that, unlike scores, may be in the thousands."""
    mark = find_thousands_mark(table, name)
    if mark is None:
        return read_numbers(table, name)
    cells = _filled_cells(table, name).str.replace(mark, "", regex=False)
    return _parse_numbers(table, name, cells)


def _read_categories(table: Table, name: str) -> "pd.Series[Any]":
    """NA may be a country, and None a choice, so those stay."""
    names = read_names(table, name)
    return names[names != ""].astype(object)


def _read_booleans(table: Table, name: str) -> "pd.Series[Any]":
    values = _filled_cells(table, name).str.lower().map(_BOOLEANS)
    table.refuse(values.isna(), name, "Write true or false, or nothing.")
    return values.astype(object)


def _read_dates(table: Table, name: str, days: "pd.Series[Any] | None") -> "pd.Series[Any]":
    """ISO 8601 gives instants, in UTC. Other spellings give the day, as a log's periods do."""
    cells = _date_cells(table, name)
    dates = _read_instants(cells)
    if not dates.hasnans:
        return dates
    days = find_days([table], name) if days is None else days
    return without_time(cells).map(days).mask(dates.notna(), dates)


def _date_cells(table: Table, name: str) -> "pd.Series[str]":
    cells = _filled_cells(table, name)
    table.refuse(~cells.str.fullmatch(_DATE), name, "Write a date, such as 2024-03-01, or nothing.")
    return cells


def _read_instants(cells: "pd.Series[str]") -> "pd.Series[Any]":
    return pd.to_datetime(cells, format="ISO8601", utc=True, errors="coerce").dt.tz_localize(None)


def _read_durations(table: Table, name: str) -> "pd.Series[Any]":
    cells = _filled_cells(table, name)
    durations = pd.to_timedelta(cells.mask(cells.str.fullmatch(NUMBER)), errors="coerce")
    table.refuse(durations.isna(), name, "Write a duration, such as 2 days 04:30:00.")
    return durations


_READERS = {
    "number": _read_amounts,
    "category": _read_categories,
    "boolean": _read_booleans,
    "duration": _read_durations,
}

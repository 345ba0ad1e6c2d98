"""Read the columns that describe each row, for --by and --adjust-for."""

from collections.abc import Mapping
from typing import Any

import pandas as pd
from pyarrow import types

from skbacon._inputs.warnings import warn_caller
from skbacon._io.scores import MISSING, NUMBER, read_names, read_numbers
from skbacon._io.tables import Table
from skbacon._monitoring.periods import PeriodError, group_text

_TRUTHS = {"true": True, "false": False}
_DATE = (
    r"(?i)(?:\d{4}[./-]\d\d?[./-]\d\d?|\d\d?[./-]\d\d?[./-]\d{4}|\d\d?/\d\d?/\d\d"
    r"|\d\d?[ -]MONTH[ -]\d{2,4}|MONTH \d\d?,? \d{4})(?:[T ,]+\d\d?:.*)?"
).replace("MONTH", r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*")
# A currency or a mark for thousands does not make a category, and is refused when it is read.
_AMOUNT = "-?[$€£¥]? ?-?(?:[0-9]+|[0-9]{1,3}(?:[,. '\xa0\u202f][0-9]{3})+)(?:[.,][0-9]+)? ?[$€£¥]?"
_PATTERNS = {"boolean": r"(?i)true|false", "date": _DATE, "number": f"(?:{NUMBER}|{_AMOUNT})"}


def find_kind(table: Table, name: str) -> str:
    """What a column holds, in SubgroupCalibrator's words. Parquet says so itself."""
    if table.options is None:
        stored = table.column(name).dtype.pyarrow_dtype  # type: ignore[union-attr]
        tests = {
            "boolean": [types.is_boolean],
            "number": [types.is_integer, types.is_floating, types.is_decimal],
            "date": [types.is_timestamp, types.is_date],
            "duration": [types.is_duration],
        }
        return next((k for k in tests if any(test(stored) for test in tests[k])), "category")
    cells = _given(table, name).drop_duplicates()
    if cells.empty or cells.str.fullmatch(r"0\d+").any():  # Codes, such as 007.
        return "category"
    for kind, pattern in _PATTERNS.items():
        if (fits := cells.str.fullmatch(pattern)).all():
            return kind
        if fits.mean() > 0.5:
            cure = f"So it is read as categories. If it holds {kind}s, correct or empty that cell."
            warn_caller(str(table.error_at(~fits, name, cure)))
    if len(cells) > len(table.cells) / 2:
        warn_caller(
            f"The column {name!r} has a text of its own in most rows, such as {cells.iloc[0]!r:.40}"
            ", and makes few subgroups. If it holds numbers, write them without units."
        )
    return "category"


def read_features(table: Table, kinds: Mapping[str, str]) -> pd.DataFrame:
    """These columns, each as values of its kind. An empty cell is missing."""
    columns = {name: _READERS[kind](table, name) for name, kind in kinds.items()}
    return pd.DataFrame(columns, table.cells.index)


def _given(table: Table, name: str) -> "pd.Series[str]":
    cells = table.text(name)
    return cells[~cells.isin(MISSING)]


def _read_amounts(table: Table, name: str) -> "pd.Series[float]":
    """Unlike a score, such a number may well be in the thousands."""
    numbers = read_numbers(table, name)
    if table.options and (has_comma := (cells := table.text(name)).str.contains(",")).any():
        may_be_whole = cells[has_comma].str.fullmatch(r"-?[1-9]\d{0,2},\d{3}").all()
        if may_be_whole and (table.options["sep"] != ";" or cells.str.isdigit().any()):
            problem = "The comma may mark decimals or thousands. Write the numbers without it."
            raise table.error_at(has_comma, name, problem)
    return numbers


def _read_categories(table: Table, name: str) -> "pd.Series[Any]":
    """NA may be a country, and None a choice, so those stay."""
    names = read_names(table, name)
    return names[names != ""].astype(object)


def _read_booleans(table: Table, name: str) -> "pd.Series[Any]":
    values = _given(table, name).str.lower().map(_TRUTHS | {"1": True, "0": False})
    if values.hasnans:
        raise table.error_at(values.isna(), name, "Write true or false, or nothing.")
    return values.astype(object)


def _read_dates(table: Table, name: str) -> "pd.Series[Any]":
    cells = _given(table, name)
    if (is_wrong := ~cells.str.fullmatch(_DATE)).any():
        raise table.error_at(is_wrong, name, "Write a date, such as 2024-03-01, or nothing.")
    dates = pd.to_datetime(cells, format="ISO8601", utc=True, errors="coerce")
    if dates.hasnans:
        try:
            codes, days = group_text(cells)
        except PeriodError as error:
            cure = str(error).replace("The period", "The date")
            raise table.error_at(cells.str.startswith(error.value), name, cure) from None
        dates = pd.Series(pd.to_datetime(days, utc=True)[codes], cells.index)
    return dates.dt.tz_localize(None)


def _read_durations(table: Table, name: str) -> "pd.Series[Any]":
    cells = _given(table, name)
    durations = pd.to_timedelta(cells.mask(cells.str.fullmatch(NUMBER)), errors="coerce")
    if durations.hasnans:
        raise table.error_at(durations.isna(), name, "Write a duration, such as 2 days 04:30:00.")
    return durations


_READERS = {
    "number": _read_amounts,
    "category": _read_categories,
    "boolean": _read_booleans,
    "date": _read_dates,
    "duration": _read_durations,
}

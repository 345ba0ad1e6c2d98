"""Read the columns that describe each row, and so make its subgroups."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import pandas as pd
from pyarrow import types

from skbacon._command.columns import (
    CALIBRATED_SUFFIX,
    CHANCE,
    NUMBER,
    RAW_SUFFIX,
    filled_cells,
    parse_numbers,
    read_names,
    read_numbers,
)
from skbacon._command.tables import Table, as_text
from skbacon._core.dates import DateError, is_date, read_days, without_time
from skbacon._core.warnings import warn_caller

_BOOLEANS = {"true": True, "false": False, "1": True, "0": False}
# Such as 1.2.10, which is no date.
_VERSION = r"\d\.\d\d?\.\d\d?"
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


def find_kind(table: Table, name: str) -> str:
    """What a column holds, in SubgroupCalibrator's words. Parquet says so itself."""
    if table.is_typed:
        stored = table.column(name).dtype.pyarrow_dtype  # type: ignore[union-attr]
        for kind, tests in _ARROW_TYPES.items():
            if any(test(stored) for test in tests):
                return kind
        return "category"
    cells = filled_cells(table, name).drop_duplicates()
    if cells.empty or cells.str.fullmatch(r"0\d+").any():  # Codes, such as 007.
        return "category"
    for kind, fits in _fits_by_kind(cells):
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


def _fits_by_kind(cells: "pd.Series[str]") -> "Iterator[tuple[str, pd.Series[bool]]]":
    """Which cells are spelt like each kind of value. Dates come last, as they take longest."""
    yield "boolean", cells.str.fullmatch(r"(?i)true|false")
    yield "number", cells.str.fullmatch(f"(?:{NUMBER}|{_AMOUNT})")
    if not cells.str.fullmatch(_VERSION).all():
        yield "date", _are_dates(cells)


def _are_dates(cells: "pd.Series[str]") -> "pd.Series[bool]":
    codes, days = without_time(cells).factorize()
    return is_date(pd.Series(days)).take(codes).set_axis(cells.index)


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
    cells = filled_cells(table, name)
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


def find_thousands_mark(table: Table, name: str) -> str | None:
    """What marks the thousands in a column, if anything does."""
    if table.dialect is None:
        return None
    cells = filled_cells(table, name)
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
    cells = filled_cells(table, name).str.replace(mark, "", regex=False)
    return parse_numbers(table, name, cells)


def _read_categories(table: Table, name: str) -> "pd.Series[Any]":
    """NA may be a country, and None a choice, so those stay."""
    names = read_names(table, name)
    return names[names != ""].astype(object)


def _read_booleans(table: Table, name: str) -> "pd.Series[Any]":
    values = filled_cells(table, name).str.lower().map(_BOOLEANS)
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
    cells = filled_cells(table, name)
    table.refuse(~_are_dates(cells), name, "Write a date, such as 2024-03-01, or nothing.")
    return cells


def _read_instants(cells: "pd.Series[str]") -> "pd.Series[Any]":
    return pd.to_datetime(cells, format="ISO8601", utc=True, errors="coerce").dt.tz_localize(None)


def _read_durations(table: Table, name: str) -> "pd.Series[Any]":
    cells = filled_cells(table, name)
    durations = pd.to_timedelta(cells.mask(cells.str.fullmatch(NUMBER)), errors="coerce")
    table.refuse(durations.isna(), name, "Write a duration, such as 2 days 04:30:00.")
    return durations


_READERS = {
    "number": _read_amounts,
    "category": _read_categories,
    "boolean": _read_booleans,
    "duration": _read_durations,
}

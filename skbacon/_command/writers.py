"""Write a table, a chunk at a time, in the format that its file's extension names."""

import codecs
import datetime
import gzip
import json
import math
import re
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow
from pyarrow import compute, csv, parquet

from skbacon._command import formats
from skbacon._command.columns import read_numbers
from skbacon._command.delimited import FORMULA_START, has_any
from skbacon._command.tables import Table, as_text, value_as_text
from skbacon._core.chunks import LARGE_CHUNK, row_chunks

# A spreadsheet takes this for a number, though it may start like a formula.
_NUMBER = r"^\s*[+-]?(?:\d+[.,]?\d*|[.,]\d+)(?:[eE][+-]?\d+)?%?\s*$"
# Excel shows such text, as a number, just as it was typed.
_PLAIN_NUMBER = re.compile(r"0|-?(?:[1-9]\d*|(?:0|[1-9]\d*)\.\d*[1-9])", re.ASCII)
_EXCEL_DIGITS = 15
_EXCEL_ROWS = 2**20
_EXCEL_COLUMNS = 2**14
_EXCEL_CHARACTERS = 2**15 - 1

# Appends a table's rows. The second argument names the columns that were read as numbers.
Append = Callable[[Table, Collection[str]], None]


@contextmanager
def writing(draft: Path, name: Path) -> Iterator[Append]:
    """Open `draft` for the table that is to get this name."""
    kind = formats.find_format(name, to_write=True)
    with ExitStack() as stack:
        file: Any = stack.enter_context(draft.open("wb"))
        if formats.is_gzipped(name):
            file = stack.enter_context(gzip.GzipFile(name.name, "wb", 6, file, mtime=0))
        writer = _WRITERS[kind](file, stack)

        def append(table: Table, numbers: Collection[str]) -> None:
            for rows in row_chunks(*table.cells.shape, values=LARGE_CHUNK // 8):
                writer.append(table._replace(cells=table.cells.iloc[rows]), numbers)

        yield append


class _Csv:
    """Text as it was typed, in the encoding that it came in."""

    sep = ","

    def __init__(self, file: Any, stack: ExitStack) -> None:
        self._file = file
        self._encoder: codecs.IncrementalEncoder | None = None

    def append(self, table: Table, numbers: Collection[str]) -> None:
        if self._encoder is None:
            self._encoder = codecs.getincrementalencoder(table.encoding)()
            self._write([_escaped(pd.Series([name])) for name in table.cells.columns], table)
        columns = [
            pyarrow.array(cells, from_pandas=True)
            if cells.dtype in (np.float32, np.float64)
            else _escaped(cells, are_numbers=name in numbers)
            for name, cells in table.cells.items()
        ]
        self._write(columns, table)

    def _write(self, columns: list[pyarrow.Array], table: Table) -> None:
        # Arrow quotes all the text or none of it, so rows go without quotes where they can.
        texts = (column for column in columns if column.type == pyarrow.string())
        needs_quotes = any(has_any(column, f'"\r\n{self.sep}') for column in texts)
        options = csv.WriteOptions(
            include_header=False,
            delimiter=self.sep,
            quoting_style="needed" if needs_quotes else "none",
        )
        rows = pyarrow.BufferOutputStream()
        csv.write_csv(pyarrow.table(columns, names=[""] * len(columns)), rows, options)
        assert self._encoder is not None
        try:
            self._file.write(self._encoder.encode(str(rows.getvalue(), "utf-8")))
        except UnicodeEncodeError as error:
            raise ValueError(
                f"{table.path} is in {table.encoding}, which lacks the model's letter "
                f"{error.object[error.start]!r}. Save it as UTF-8, or pass its --encoding."
            ) from error


class _Tsv(_Csv):
    sep = "\t"


class _JsonLines:
    def __init__(self, file: Any, stack: ExitStack) -> None:
        self._file = file

    def append(self, table: Table, numbers: Collection[str]) -> None:
        names = _distinct_names(table)
        encode = json.JSONEncoder(ensure_ascii=False, default=value_as_text).encode
        lines = []
        for row in _python_rows(table, numbers):
            pairs = zip(names, row, strict=True)
            # JSON has no NaN, which also stands for a key that the row lacked.
            lines.append(encode({name: value for name, value in pairs if value == value}) + "\n")
        self._file.write("".join(lines).encode(errors="backslashreplace"))


class _Parquet:
    """Only Parquet's columns have one known type for all the rows. Other formats' become text."""

    def __init__(self, file: Any, stack: ExitStack) -> None:
        self._file = file
        self._stack = stack
        self._writer: Any = None

    def append(self, table: Table, numbers: Collection[str]) -> None:
        columns = {}
        for name in _distinct_names(table):
            cells = table.cells[name]
            if name in numbers and not table.is_typed:
                cells = read_numbers(table, name)
            elif cells.dtype == object:
                cells = as_text(cells).where(cells.notna())
            columns[name] = pyarrow.array(cells, from_pandas=True)
        rows = pyarrow.table(columns)
        if self._writer is None:
            self._writer = self._stack.enter_context(parquet.ParquetWriter(self._file, rows.schema))
        self._writer.write_table(rows)


class _Excel:
    def __init__(self, file: Any, stack: ExitStack) -> None:
        import openpyxl  # It takes a quarter of a second.

        book = openpyxl.Workbook(write_only=True)
        self._sheet = book.create_sheet()
        self._new_cell = openpyxl.cell.WriteOnlyCell
        self._n_rows = 0
        # Saving also removes the rows that openpyxl keeps in a temporary file.
        stack.callback(book.save, file)

    def append(self, table: Table, numbers: Collection[str]) -> None:
        if not self._n_rows:
            self._sheet.append([self._text_cell(name) for name in table.cells.columns])
        self._n_rows += len(table.cells)
        if self._n_rows >= _EXCEL_ROWS or table.cells.shape[1] > _EXCEL_COLUMNS:
            raise ValueError(f"{table.path} is too large for an Excel sheet. Write a .csv file.")
        for row in _python_rows(table, numbers):
            if table.dialect:
                row = tuple(map(_as_plain_number, row))
            self._sheet.append([self._cell(value) for value in row])

    def _cell(self, value: Any) -> Any:
        if value is None or value == "" or value != value:
            return None
        if isinstance(value, float):
            is_kept = math.isfinite(value)
        elif isinstance(value, int):
            is_kept = abs(value) < 10**_EXCEL_DIGITS
        else:
            is_time = isinstance(value, datetime.date | datetime.time | datetime.timedelta)
            is_kept = is_time and getattr(value, "tzinfo", None) is None
        return value if is_kept else self._text_cell(str(value_as_text(value)))

    def _text_cell(self, text: str) -> Any:
        """A cell that is text, even if it starts like a formula."""
        # XML cannot hold control characters, so Excel spells them thus.
        text = re.sub(r"[\0-\x08\x0b\x0c\x0e-\x1f]", lambda char: f"_x{ord(char[0]):04X}_", text)
        if len(text) > _EXCEL_CHARACTERS:
            raise ValueError(f"The text {text[:40]!r}… is too long for Excel. Write a .csv file.")
        cell = self._new_cell(self._sheet, text)
        cell.data_type = "s"
        return cell


def _escaped(cells: "pd.Series[Any]", *, are_numbers: bool = False) -> pyarrow.Array:
    """As text, with an apostrophe before any that a spreadsheet would run as a formula."""
    text = pyarrow.array(as_text(cells)).cast(pyarrow.string())
    if are_numbers:
        return text
    is_formula = compute.match_substring_regex(text, f"^{FORMULA_START}")
    if not compute.any(is_formula).as_py():
        return text
    is_formula = compute.and_not(is_formula, compute.match_substring_regex(text, _NUMBER))
    return compute.if_else(is_formula, compute.binary_join_element_wise("'", text, ""), text)


def _python_rows(table: Table, numbers: Collection[str]) -> Iterator[tuple[Any, ...]]:
    columns = []
    for name, cells in table.cells.items():
        if name in numbers and table.dialect:
            values = read_numbers(table, str(name)).tolist()
        elif cells.dtype == object:
            values = cells.tolist()
        elif cells.dtype == np.float32:  # Widening it directly would add digits.
            values = pyarrow.array(cells).cast("string").cast("float64").to_pylist()
        else:
            values = pyarrow.array(cells).to_pylist()
        columns.append(values)
    return zip(*columns, strict=True)


def _as_plain_number(value: Any) -> Any:
    if isinstance(value, str) and len(value) <= _EXCEL_DIGITS and _PLAIN_NUMBER.fullmatch(value):
        return float(value) if "." in value else int(value)
    return value


def _distinct_names(table: Table) -> list[str]:
    names = table.cells.columns
    if not names.is_unique:
        raise ValueError(
            f"{table.path} has several columns named {names[names.duplicated()][0]!r}. Give each "
            "a name of its own, or write a .csv file."
        )
    return list(names)


_WRITERS: dict[str, Callable[[Any, ExitStack], _Csv | _JsonLines | _Parquet | _Excel]] = {
    formats.CSV: _Csv,
    formats.TSV: _Tsv,
    formats.JSON_LINES: _JsonLines,
    formats.PARQUET: _Parquet,
    formats.EXCEL: _Excel,
}

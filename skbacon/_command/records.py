"""Read JSON Lines and Excel files, whose cells each have a type of their own, a chunk at a time."""

import json
import warnings
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple
from zipfile import BadZipFile

import pandas as pd

from skbacon._command import delimited

# Python's objects take several times the room of their text.
CHUNK_CHARACTERS = 2**20
CHUNK_CELLS = 2**16


def read_json_lines(path: Path, encoding: str) -> Iterator[pd.DataFrame]:
    """The objects, indexed by their lines. A missing key is NaN, and a null is None."""
    # A key may first come in the last line, as a label does that most rows lack.
    names: dict[str, Any] = {}
    for objects in _read_objects(path, encoding):
        for each in objects.values():
            names.update(each)
    for objects in _read_objects(path, encoding):
        yield pd.DataFrame(list(objects.values()), list(objects), list(names), dtype=object)


def _read_objects(path: Path, encoding: str) -> Iterator[dict[int, dict[str, Any]]]:
    n_read = 0
    with delimited.open_text(path, encoding) as text:
        for lines in iter(lambda: text.readlines(CHUNK_CHARACTERS), []):
            numbered = enumerate(lines, n_read + 1)
            yield {number: _parse(path, number, line) for number, line in numbered if line.strip()}
            n_read += len(lines)


def _parse(path: Path, number: int, line: str) -> dict[str, Any]:
    try:
        found = json.loads(line)
    except (ValueError, RecursionError):
        found = None
    if not isinstance(found, dict):
        raise ValueError(
            f"{path}: row {number} is not a JSON object. Write each row as one object on one "
            'line, such as {"y": "cat", "p": 0.9}.'
        )
    return found


class Sheet(NamedTuple):
    """Where a table lies in a workbook."""

    name: str
    # The rows above the header.
    skiprows: int
    header: list[str]


def find_sheet(path: Path, count_wanted: Callable[[list[str]], int]) -> Sheet:
    """The first row, of any sheet, that has the most of the wanted column names."""
    found = [Sheet("", 0, [])]
    with _open_workbook(path) as book:
        for sheet in book.worksheets:
            rows = sheet.iter_rows(max_row=delimited.MAX_TITLE_LINES, values_only=True)
            for skipped, row in enumerate(rows):
                names = ["" if name is None else str(name).strip() for name in row]
                found.append(Sheet(sheet.title, skipped, names))
    # A title may be a column's name too, but it is a single cell.
    return max(found, key=lambda each: (count_wanted(each.header), sum(map(bool, each.header)) > 1))


def read_sheet(path: Path, sheet: Sheet) -> Iterator[pd.DataFrame]:
    """The rows below the header. Unnamed columns are left out if they are empty."""
    if not sheet.header:
        return
    kept = None
    first_row = sheet.skiprows + 2
    with _open_workbook(path) as book:
        rows = book[sheet.name].iter_rows(min_row=first_row, values_only=True)
        for chunk in iter(lambda: list(islice(rows, CHUNK_CELLS // len(sheet.header) + 1)), []):
            width = max(map(len, chunk))
            padded = [[*row, *[None] * (width - len(row))] for row in chunk]
            cells = pd.DataFrame(padded, range(first_row, first_row + len(chunk)), dtype=object)
            first_row += len(chunk)
            names = {place: name for place, name in enumerate(sheet.header) if name}
            filled = cells.columns[cells.notna().any()]
            kept = kept or sorted({*names, *filled})
            for place in filled.difference(kept):
                row: Any = cells[place].first_valid_index()
                raise ValueError(
                    f"{path}: row {row} has a cell in a column without a name. Name every column."
                )
            header = [names.get(place, "") for place in kept]
            yield cells.reindex(columns=kept).astype(object).set_axis(header, axis=1)


@contextmanager
def _open_workbook(path: Path) -> Iterator[Any]:
    import openpyxl  # It takes a quarter of a second.

    try:
        with warnings.catch_warnings(action="ignore"):  # They are about styles and charts.
            book: Any = openpyxl.load_workbook(path, read_only=True, data_only=True)
        with closing(book):
            for sheet in book.worksheets:
                sheet.reset_dimensions()  # Some programs state a wrong size.
            yield book
    except (BadZipFile, KeyError, SyntaxError) as error:
        raise ValueError(f"{path} is damaged or not an Excel file ({error}).") from error

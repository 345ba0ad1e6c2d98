"""Read a CSV or TSV file as the cells that were typed, a chunk at a time.

chardet names the encoding, and pandas splits the cells. The delimiter and the header's line are not
guessed: they are those that give the columns which the user named.
"""

import io
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import chain, filterfalse, islice
from pathlib import Path
from typing import Any, NamedTuple, TextIO

import chardet
import numpy as np
import pandas as pd
import pyarrow

CHUNK_CHARACTERS = 2**22
WESTERN = "windows-1252"
# Given more to choose from, a detector takes a few accents for Cyrillic or Chinese.
_ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "utf-32", WESTERN)
_DELIMITERS = ",;\t|"
_MAX_TITLE_LINES = 20
_NUMBER = re.compile(r"[\s+-]*\d[\d.,eE%+-]*\s*")
_LONG_ROW = (
    "has more cells than the header has names. Name every column, and put a cell that holds {!r} "
    "in double quotes."
)
_OPEN_QUOTE = (
    "opens a double quote that it does not close. Put that cell in double quotes, and write each "
    'quote within it twice: """so".'
)


class Dialect(NamedTuple):
    """How a file is written, in the terms of ``pandas.read_csv``."""

    sep: str
    # The lines above the header.
    skiprows: int
    encoding: str


def detect_encoding(path: Path) -> str:
    """The encoding of the first line that is not ASCII, however late it comes."""
    with path.open(encoding="latin-1") as lines:
        line = next(filterfalse(str.isascii, lines), "")
    sample = line.removesuffix("\n").encode("latin-1")
    sample += b" " * (-len(sample) % 4)  # UTF-32 is recognised only in whole units of four bytes.
    return (chardet.detect(sample, include_encodings=_ENCODINGS)["encoding"] or WESTERN).lower()


def find_header(
    path: Path, encoding: str, count_wanted: Callable[[list[str]], int], n_wanted: int
) -> Dialect | None:
    """The line and the delimiter that give the most of the wanted column names, if any do."""
    with _open(path, encoding) as text:
        lines = text.readlines(2**20)
    ranks: dict[Dialect, tuple[int, bool, int, int]] = {}
    for skipped in range(min(len(lines), _MAX_TITLE_LINES)):
        for sep in _DELIMITERS:
            names = _first_row("".join(lines[skipped:]), sep)
            n_found = count_wanted(names)
            if n_found:
                # A title may be a column's name too, but it is a single cell.
                rank = (n_found, len(names) > 1, -skipped, len(names))
                ranks[Dialect(sep, skipped, encoding)] = rank
        if any(rank[:2] == (n_wanted, True) for rank in ranks.values()):
            break
    return max(ranks, key=ranks.__getitem__, default=None)


def read_cells(path: Path, dialect: Dialect) -> Iterator[pd.DataFrame]:
    """The rows below the header. Short ones are filled, and empty unnamed columns left out."""
    chunks = _read_rows(path, dialect)
    first = next(chunks)
    names = [name.strip() for name in first.iloc[0]]
    first = first.iloc[1:]
    unnamed = [place for place, name in enumerate(names) if not name]
    empty = [place for place in unnamed if not _is_filled(first[place]).any()]
    kept = [place for place in range(len(names)) if place not in empty]
    for rows in chain([first], chunks):
        for place in empty:
            is_filled = _is_filled(rows[place])
            if is_filled.any():
                raise _error(path, is_filled.idxmax(), _LONG_ROW.format(dialect.sep))
        yield rows[kept].set_axis([names[place] for place in kept], axis=1)


def _read_rows(path: Path, dialect: Dialect) -> Iterator[pd.DataFrame]:
    """The header and the rows below it, indexed as a spreadsheet numbers them."""
    try:
        with _open(path, dialect.encoding, dialect.skiprows) as text:
            sample = _parse(text, dialect.sep, nrows=100)
        # Rows may hold long texts, so their size sets the length of a chunk.
        n_characters = sum(len(cell) + 1 for cell in sample.to_numpy().flat)
        n_rows = max(CHUNK_CHARACTERS * len(sample) // n_characters, 2)
        with _open(path, dialect.encoding, dialect.skiprows) as text:
            for rows in _parse(text, dialect.sep, names=sample.columns, chunksize=n_rows):
                rows.index += dialect.skiprows + 1
                _check_no_rows_merged(path, rows, dialect.sep)
                yield rows
    except pd.errors.ParserError as error:
        # pandas counts lines from 1, and rows from 0.
        long_row = re.search(r"fields in line (\d+)", str(error))
        open_quote = re.search(r"inside string starting at row (\d+)", str(error))
        if long_row:
            problem = _LONG_ROW.format(dialect.sep)
            raise _error(path, dialect.skiprows + int(long_row[1]), problem) from error
        if open_quote:
            raise _error(path, dialect.skiprows + int(open_quote[1]) + 1, _OPEN_QUOTE) from error
        raise


def _parse(text: TextIO, sep: str, **options: Any) -> Any:
    """Every cell as text. Blank lines stay, so that rows keep their numbers."""
    return pd.read_csv(
        text,
        sep=sep,
        header=None,
        dtype=pd.ArrowDtype(pyarrow.string()),
        na_filter=False,
        skip_blank_lines=False,
        low_memory=False,
        **options,
    )


def _first_row(text: str, sep: str) -> list[str]:
    try:
        return list(_parse(io.StringIO(text), sep, nrows=1).iloc[0])
    except (pd.errors.EmptyDataError, pd.errors.ParserError):
        return []


@contextmanager
def _open(path: Path, encoding: str, skiprows: int = 0) -> Iterator[TextIO]:
    try:
        with path.open(encoding=encoding, newline="") as text:
            list(islice(text, skiprows))
            yield text
    except (UnicodeError, LookupError) as error:
        raise ValueError(f"{path} cannot be read as {encoding}. Check --encoding.") from error


def _check_no_rows_merged(path: Path, rows: pd.DataFrame, sep: str) -> None:
    """Two stray quotes make one cell of all that lies between them, which no parser objects to."""
    is_suspect = np.zeros(len(rows), bool)
    for _, column in rows.items():
        if _has_line_break(column):
            is_suspect |= column.str.contains("[\r\n]").to_numpy(bool)
    if not is_suspect.any():
        return
    for number, cells in zip(rows.index[is_suspect], rows[is_suspect].to_numpy(), strict=True):
        lines = re.split("[\r\n]", sep.join(cells))
        first = lines[0].split(sep)
        last = lines[-1].split(sep)
        # Merged rows start and end with lines that look like rows of the table.
        if min(len(first), len(last)) == len(cells) and _have_numbers_alike(first, last):
            raise _error(path, number, _OPEN_QUOTE)


def _has_line_break(column: "pd.Series[Any]") -> bool:
    """Arrow keeps a column's text in one buffer, which is far quicker to search than each cell."""
    _, _, text = pyarrow.chunked_array(pyarrow.array(column)).combine_chunks().buffers()
    text = text.to_pybytes()
    return b"\n" in text or b"\r" in text


def _have_numbers_alike(first: list[str], last: list[str]) -> bool:
    """Whether two lines have their numbers mostly in the same places, as a table's rows do."""
    n_numbers = [
        sum(bool(_NUMBER.fullmatch(cell)) for cell in pair)
        for pair in zip(first, last, strict=False)
        if all(pair)
    ]
    return n_numbers.count(2) > n_numbers.count(1)


def _is_filled(cells: "pd.Series[str]") -> "pd.Series[bool]":
    return cells.str.strip() != ""


def _error(path: Path, row: Any, problem: str) -> ValueError:
    return ValueError(f"{path}: row {row} {problem}")

"""Read a file of delimited text as the cells that were typed, a chunk at a time.

chardet names the encoding, and pandas splits the cells. The delimiter and the header's line are not
guessed: they are those that give the columns which the user named.
"""

import gzip
import io
import re
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import chain, filterfalse, islice
from pathlib import Path
from typing import Any, NamedTuple, TextIO

import chardet
import numpy as np
import pandas as pd
import pyarrow
from pyarrow import compute

from skbacon._command.formats import open_bytes

CHUNK_CHARACTERS = 2**22
WESTERN = "windows-1252"
# Given more to choose from, a detector takes a few accents for Cyrillic or Chinese.
_ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "utf-32", WESTERN)
MAX_TITLE_LINES = 20
# A spreadsheet takes text that starts so for a formula, so it is written after an apostrophe.
FORMULA_START = r"(?:[\t\r]|[\pZ\pC]*[=+\-@])"
_DELIMITERS = ",;\t|"
_SPACES = r"\s+"
_SAMPLED_ROWS = 100
_NUMBER = re.compile(r"[\s+-]*\d[\d.,eE%+-]*\s*")
_LONG_ROW = (
    "has more cells than the header has names. Name every column, and put a cell that holds {!r} "
    "in double quotes."
)
_SHORT_ROW = "has fewer cells than the header has names. Between spaces, write an empty cell as NA."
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
    with open_text(path, "latin-1") as lines:
        line = next(filterfalse(str.isascii, lines), "")
    sample = line.rstrip("\r\n").encode("latin-1")
    sample += b" " * (-len(sample) % 4)  # UTF-32 is recognised only in whole units of four bytes.
    return (chardet.detect(sample, include_encodings=_ENCODINGS)["encoding"] or WESTERN).lower()


def find_header(
    path: Path, encoding: str, count_wanted: Callable[[list[str]], int], n_wanted: int
) -> Dialect | None:
    """The line and the delimiter that give the most of the wanted column names, if any do."""
    with open_text(path, encoding) as text:
        lines = text.readlines(2**20)
    ranks: dict[Dialect, tuple[int, bool, bool, int, int]] = {}
    for skipped in range(min(len(lines), MAX_TITLE_LINES)):
        for sep in *_DELIMITERS, *_space_delimiters(lines[skipped:]):
            names = _first_row("".join(lines[skipped:]), sep)
            n_found = count_wanted(names)
            if n_found:
                # A title may be a column's name too, but it is a single cell, or has only spaces.
                rank = (n_found, len(names) > 1, sep in _DELIMITERS, -skipped, len(names))
                ranks[Dialect(sep, skipped, encoding)] = rank
        if any(rank[:3] == (n_wanted, True, True) for rank in ranks.values()):
            break
    return max(ranks, key=ranks.__getitem__, default=None)


def _space_delimiters(lines: list[str]) -> list[str]:
    """One space, or else any run of them, if the next row then has the header's length."""
    filled = list(islice(filter(str.strip, lines), MAX_TITLE_LINES))
    if len(filled) < 2 or " " not in lines[0].strip():
        return []
    for sep, rows in (" ", filled), (_SPACES, filled[:2]):
        n_names, *lengths = (len(_first_row(line, sep)) for line in rows)
        if set(lengths) in ({n_names}, {n_names + 1}):
            return [sep]
    return []


def read_cells(path: Path, dialect: Dialect) -> Iterator[pd.DataFrame]:
    """The rows below the header. Short ones are filled, and empty unnamed columns left out."""
    chunks = _read_rows(path, dialect)
    first = next(chunks)
    names = unescaped(first.iloc[0].astype("string[pyarrow]")).str.strip().tolist()
    first = first.iloc[1:]
    unnamed = [place for place, name in enumerate(names) if not name]
    empty = [place for place in unnamed if not _is_filled(first[place]).any()]
    kept = [place for place in range(len(names)) if place not in empty]
    for rows in chain([first], chunks):
        for place in empty:
            _refuse(
                path, _is_filled(rows[place]), _LONG_ROW.format(dialect.sep.replace(_SPACES, " "))
            )
        if dialect.sep == _SPACES:  # A gap would move the later cells to other columns.
            _refuse(path, _is_filled(rows[0]) & ~_is_filled(rows[kept[-1]]), _SHORT_ROW)
        yield rows[kept].set_axis([names[place] for place in kept], axis=1)


def unescaped(text: "pd.Series[str]") -> "pd.Series[str]":
    """Without the apostrophe that keeps a spreadsheet from running text as a formula."""
    if not text.str.startswith("'").any():
        return text
    plain = compute.replace_substring_regex(pyarrow.array(text), f"^'({FORMULA_START})", r"\1")
    return pd.Series(pd.arrays.ArrowExtensionArray(plain), text.index).astype(text.dtype)


def _read_rows(path: Path, dialect: Dialect) -> Iterator[pd.DataFrame]:
    """The header and the rows below it, indexed as a spreadsheet numbers them."""
    try:
        with open_text(path, dialect.encoding, dialect.skiprows) as text:
            n_names = _count_with_row_names(list(islice(text, MAX_TITLE_LINES)), dialect.sep)
        with open_text(path, dialect.encoding, dialect.skiprows) as text:
            names = None if n_names is None else range(n_names)
            sample = _parse(text, dialect.sep, names=names, nrows=_SAMPLED_ROWS)
        # Rows may hold long texts, so their size sets the length of a chunk.
        n_characters = sum(len(cell) + 1 for cell in sample.to_numpy().flat)
        n_rows = max(CHUNK_CHARACTERS * len(sample) // n_characters, 2)
        with open_text(path, dialect.encoding, dialect.skiprows) as text:
            for rows in _parse(text, dialect.sep, names=sample.columns, chunksize=n_rows):
                if n_names and rows.index[0] == 0:
                    rows.iloc[0] = ["", *rows.iloc[0, :-1]]
                rows.index += dialect.skiprows + 1
                _check_no_rows_merged(path, rows, dialect.sep)
                yield rows
    except pd.errors.ParserError as error:
        # pandas counts lines from 1, and rows from 0.
        long_row = re.search(r"fields in line (\d+)", str(error))
        open_quote = re.search(r"inside string starting at row (\d+)", str(error))
        if long_row:
            problem = _LONG_ROW.format(dialect.sep.replace(_SPACES, " "))
            raise _error(path, dialect.skiprows + int(long_row[1]), problem) from error
        if open_quote:
            raise _error(path, dialect.skiprows + int(open_quote[1]) + 1, _OPEN_QUOTE) from error
        raise


def _count_with_row_names(lines: list[str], sep: str) -> int | None:
    """The number of columns, if the header leaves out a first one of row names, as R's does."""
    if sep not in ("\t", " ", _SPACES):
        return None
    header, *rows = (_first_row(line, sep) for line in filter(str.strip, lines))
    if {len(row) for row in rows} != {len(header) + 1} or not any(row[-1] for row in rows):
        return None
    return len(header) + 1 if len({row[0] for row in rows}) == len(rows) else None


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
def open_text(path: Path, encoding: str, skiprows: int = 0) -> Iterator[TextIO]:
    """Open a file of text, which may be gzipped, and skip its first lines."""
    try:
        with open_bytes(path) as file, io.TextIOWrapper(file, encoding, newline="") as text:
            list(islice(text, skiprows))
            yield text
    except (UnicodeError, LookupError) as error:
        raise ValueError(f"{path} cannot be read as {encoding}. Check --encoding.") from error
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise ValueError(f"{path} is damaged or not a gzip file ({error}).") from error


def _check_no_rows_merged(path: Path, rows: pd.DataFrame, sep: str) -> None:
    """Two stray quotes make one cell of all that lies between them, which no parser objects to."""
    sep = " " if sep == _SPACES else sep
    is_suspect = np.zeros(len(rows), bool)
    for _, column in rows.items():
        if has_any(pyarrow.array(column), "\r\n"):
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


def has_any(column: pyarrow.Array, characters: str) -> bool:
    """Whether a cell has one of these. Arrow's one buffer is far quicker to search than each."""
    chunks = column.chunks if isinstance(column, pyarrow.ChunkedArray) else [column]
    texts = (pyarrow.concat_arrays([chunk]).buffers()[2].to_pybytes() for chunk in chunks)
    return any(character in text for text in texts for character in characters.encode())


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


def _refuse(path: Path, is_wrong: "pd.Series[bool]", problem: str) -> None:
    if is_wrong.any():
        raise _error(path, is_wrong.idxmax(), problem)


def _error(path: Path, row: Any, problem: str) -> ValueError:
    return ValueError(f"{path}: row {row} {problem}")

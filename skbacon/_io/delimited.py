"""Split delimited text into cells, a chunk at a time."""

import csv
import io
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import chain, islice, product
from pathlib import Path
from typing import Any, TextIO

import numpy as np
import pandas as pd
import pyarrow
import pyarrow.csv
from bs4.dammit import EncodingDetector, UnicodeDammit
from pyarrow import compute

_DELIMITERS = ",;\t|"
# The header is looked for among this many first lines, below any title.
_MAX_TITLE_LINES = 20
CHUNK_CHARACTERS = 2**22
_MAX_CELL_CHARACTERS = 2**26


def find_options(
    path: Path, encoding: str | None, count_wanted: Callable[[list[str]], int]
) -> dict[str, Any] | None:
    """The encoding, and the header's line and delimiter: those that give the most wanted names."""
    if encoding is None:
        with path.open("rb") as file:
            blocks = iter(lambda: file.read(2**16) + file.readline(), b"")
            lines = (line for each in blocks if not each.isascii() for line in io.BytesIO(each))
            line = next((line for line in lines if not line.isascii()), b"ASCII")
        encoding = EncodingDetector.strip_byte_order_mark(line)[1] or (
            UnicodeDammit(line, user_encodings=["utf-8", "windows-1252"]).original_encoding
        )
    with _opened(path, encoding) as text:
        first, ranks = text.readlines(2**20), {}
        for number, sep in product(range(_MAX_TITLE_LINES), _DELIMITERS):
            names = next(csv.reader(first[number:], delimiter=sep), [])
            ranks[number, sep] = count_wanted(names), len(names) > 1, -number, len(names)
    number, sep = max(ranks, key=ranks.__getitem__)
    return {"sep": sep, "skiprows": number, "encoding": encoding} if ranks[number, sep][0] else None


def read_cells(path: Path, sep: str, skiprows: int, encoding: str) -> Iterator[pd.DataFrame]:
    """The rows below the header. Short ones are filled, and empty unnamed columns left out."""
    with _opened(path, encoding) as text:
        (header,) = _split(path, [next(islice(text, skiprows, None))], text, sep, skiprows + 1)
        names, first_row, used = [name.strip() for name in header], skiprows + 2, None
        while block := text.read(CHUNK_CHARACTERS) + text.readline():
            if columns := _split_regular(block, sep, len(names)):
                is_wrong = np.zeros(len(columns[0]), bool)
            else:
                lines = io.StringIO(block, newline="").readlines()
                rows = pyarrow.array(_split(path, lines, text, sep, first_row))
                is_wrong = compute.list_value_length(rows).to_numpy() > len(names)
                rows = compute.list_slice(rows, 0, len(names), return_fixed_size_list=True)
                columns = [compute.list_element(rows, at).fill_null("") for at in range(len(names))]
            filled = {
                at: compute.binary_length(compute.utf8_trim_whitespace(column)).to_numpy() > 0
                for at, column in enumerate(columns)
                if not names[at]
            }
            used = used or [at for at, name in enumerate(names) if name or filled[at].any()]
            for at in filled.keys() - used:
                is_wrong |= filled[at]
            if is_wrong.any():
                raise ValueError(
                    f"{path}: row {first_row + is_wrong.argmax()} has more cells than the header "
                    f"has names. Name every column, and put a cell that holds {sep!r} in double "
                    "quotes."
                )
            yield frame_of_columns(
                [columns[at] for at in used], [names[at] for at in used], first_row
            )
            first_row += len(is_wrong)


def frame_of_columns(
    columns: list[pyarrow.Array], names: list[str], first_row: int
) -> pd.DataFrame:
    """Arrow's columns, without a copy. The names may repeat."""
    arrays = dict(enumerate(map(pd.arrays.ArrowExtensionArray, columns)))
    index = pd.RangeIndex(first_row, first_row + len(columns[0]))
    return pd.DataFrame(arrays, index, copy=False).set_axis(names, axis=1)


@contextmanager
def _opened(path: Path, encoding: str | None) -> Iterator[TextIO]:
    limit = csv.field_size_limit(_MAX_CELL_CHARACTERS)
    try:
        with path.open(encoding=encoding, newline="") as text:
            if text.read(1) != "\N{BYTE ORDER MARK}":
                text.seek(0)
            yield text
    except (UnicodeError, LookupError) as error:
        raise ValueError(f"{path} cannot be read as {encoding}. Check --encoding.") from error
    finally:
        csv.field_size_limit(limit)


def _split_regular(block: str, sep: str, n_columns: int) -> list[pyarrow.Array] | None:
    """The columns, if each line is one whole row. Arrow splits those several times as fast."""
    # After one more line, a quote that the last row leaves open spans lines too.
    data = (block.removesuffix("\n") + "\n\n").encode()
    names = list(map(str, range(n_columns)))
    try:
        table = pyarrow.csv.read_csv(
            pyarrow.BufferReader(data),
            pyarrow.csv.ReadOptions(use_threads=False, block_size=len(data), column_names=names),
            pyarrow.csv.ParseOptions(
                delimiter=sep, newlines_in_values=True, ignore_empty_lines=False
            ),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pyarrow.string())),
        )
    except pyarrow.ArrowInvalid:
        return None
    columns = [column.combine_chunks()[:-1] for column in table.columns]
    return columns if len(table) == data.count(b"\n") else None


def _split(path: Path, lines: list[str], rest: TextIO, sep: str, first_row: int) -> list[list[str]]:
    """The rows that start in `lines`. The last may go on in `rest`."""

    def taken() -> Iterator[str]:
        # After one more line, a quote that the last row leaves open spans lines too.
        for line in chain(lines, iter(rest.readline, ""), "\n"):
            spanned.append(line)
            yield line

    spanned: list[str] = []
    reader, rows = csv.reader(taken(), delimiter=sep), list[list[str]]()
    try:
        while reader.line_num < len(lines):
            spanned.clear()
            row = next(reader)
            if len(spanned) > 1:
                _check_is_one_row(spanned, sep)
            rows.append(row or [""])
    except csv.Error as error:
        raise ValueError(
            f"{path}: row {first_row + len(rows)} opens a double quote that it does not close. "
            'Put that cell in double quotes, and write each quote within it twice: """so".'
        ) from error
    return rows


def _check_is_one_row(lines: list[str], sep: str) -> None:
    """Two stray quotes can pair up, but then both ends are whole rows with numbers alike."""
    (row,) = csv.reader(lines, delimiter=sep, strict=True)
    first, last = (
        [bool(re.fullmatch(r"[\s+-]*\d[\d.,eE%+-]*\s*", cell)) for cell in line.split(sep)]
        for line in (lines[0], lines[-1])
    )
    if first == last and any(first) and len(first) >= len(row):
        raise csv.Error

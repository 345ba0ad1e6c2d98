"""Read a CSV, TSV or Parquet file as the cells that were typed."""

import csv
import io
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd
from bs4 import UnicodeDammit
from pyarrow import ArrowException, parquet

from skbacon._arrays.limits import MAX_TABLE_BYTES, MAX_TABLE_CELLS

_DELIMITERS = ",", ";", "\t", "|"
# The header is looked for among this many first lines, below any title.
_MAX_TITLE_LINES = 20
_IF_TOO_LARGE = "Calibrate on a sample of its rows, and apply the model to it in parts."


class Table(NamedTuple):
    """A file's rows, without the blank ones. They are indexed as a spreadsheet numbers them."""

    path: Path
    cells: pd.DataFrame
    # What ``pandas.read_csv`` needs to read it. None for Parquet.
    options: dict[str, Any] | None

    def column(self, name: str) -> "pd.Series[Any]":
        """The cells of the one column of this name."""
        if (count := list(self.cells.columns).count(name)) != 1:
            names = ", ".join(map(repr, self.cells.columns[:12]))
            raise ValueError(
                f"{self.path} has {count} columns named {name!r}. Give each a name of its own."
                if count
                else f"{self.path} has no column {name!r}. Its header has {names}."
            )
        return self.cells[name]

    def error_at(self, is_wrong: "pd.Series[bool]", name: str, problem: str) -> ValueError:
        """The error for the first wrong cell of a column."""
        row = is_wrong.idxmax()
        cell = self.cells[name][is_wrong].iloc[0]
        shown = "is empty" if pd.isna(cell) or not str(cell).strip() else f"has {str(cell)[:40]!r}"
        return ValueError(f"{self.path}: row {row}, column {name!r} {shown}. {problem}")


def read_table(path: Path, wanted: Collection[str], encoding: str | None = None) -> Table:
    """Read a table whose header is the first line that names one of the `wanted` columns."""
    if (size := path.stat().st_size) > MAX_TABLE_BYTES:
        raise ValueError(
            f"{path} has {size / 2**30:.1f} GiB, past the limit of "
            f"{MAX_TABLE_BYTES / 2**30:g} GiB. {_IF_TOO_LARGE}"
        )
    is_parquet = path.suffix.lower() in (".parquet", ".pq")
    table = _read_parquet(path) if is_parquet else _read_text(path, wanted, encoding)
    if table.cells.empty:
        raise ValueError(f"{path} has no rows below its header.")
    return table


def read_chunks(
    path: Path, wanted: Collection[str], encoding: str | None = None
) -> Iterator[Table]:
    """The rows of a table, in order, a chunk at a time."""
    yield read_table(path, wanted, encoding)


def _read_parquet(path: Path) -> Table:
    try:
        metadata = parquet.read_metadata(path)
        if (n_cells := metadata.num_rows * metadata.num_columns) > MAX_TABLE_CELLS:
            raise ValueError(
                f"{path} has {n_cells:,} cells, past the limit of {MAX_TABLE_CELLS:,}. "
                f"{_IF_TOO_LARGE}"
            )
        cells = parquet.read_table(path).to_pandas(types_mapper=pd.ArrowDtype, ignore_metadata=True)
    except ArrowException as error:
        raise ValueError(f"{path} is damaged or not a Parquet file ({error}).") from error
    cells = cells.drop(columns="__index_level_0__", errors="ignore").rename(columns=str.strip)
    return Table(path, cells.set_axis(range(1, len(cells) + 1)).dropna(how="all"), None)


def _read_text(path: Path, wanted: Collection[str], encoding: str | None) -> Table:
    stated = [encoding] if encoding else []
    decoded = UnicodeDammit(path.read_bytes(), stated, user_encodings=["utf-8", "windows-1252"])
    if encoding and decoded.original_encoding != encoding.lower():
        raise ValueError(f"{path} cannot be read as {encoding}. Check --encoding.")
    # StringIO would take four bytes a character.
    utf8 = io.BytesIO((decoded.unicode_markup or "").encode())
    text = io.TextIOWrapper(utf8, "utf-8-sig")
    n_above, delimiter = _find_header(
        path, [text.readline() for _ in range(_MAX_TITLE_LINES)], wanted
    )
    text.seek(0)
    options: dict[str, Any] = {"sep": delimiter, "skiprows": n_above}
    try:
        cells = pd.read_csv(
            text, header=None, dtype=str, na_filter=False, skip_blank_lines=False, **options
        )
    except pd.errors.ParserError as error:
        raise ValueError(
            f"{path}: {str(error).split('error: ')[-1].strip()}. Give every row as many columns as "
            f"the header, and put a cell that holds {delimiter!r} in double quotes."
        ) from error
    names = cells.iloc[0].str.strip().tolist()
    cells = cells.set_axis(names, axis=1).set_axis(cells.index + n_above + 1).iloc[1:].fillna("")
    is_blank = pd.DataFrame(
        {index: cells.iloc[:, index].str.strip() == "" for index in range(len(names))}
    )
    is_used = [bool(name) or not is_blank[index].all() for index, name in enumerate(names)]
    cells = cells.loc[~is_blank.all(axis=1), is_used]
    return Table(path, cells, options | {"encoding": decoded.original_encoding})


def _find_header(path: Path, lines: list[str], wanted: Collection[str]) -> tuple[int, str]:
    """The line and the delimiter that give the most of the wanted names, and then of any names."""
    ranks = {}
    for number, line in enumerate(lines):
        for delimiter in _DELIMITERS:
            names = [
                name.strip() for name in next(csv.reader([line[:100_000]], delimiter=delimiter), [])
            ]
            ranks[number, delimiter] = (
                len(set(names) & set(wanted)),
                len(names) > 1,
                -number,
                len(names),
            )
    best = max(ranks, key=ranks.__getitem__)
    if not ranks[best][0]:
        raise ValueError(
            f"{path} has no column {next(iter(wanted))!r}: row 1 is {lines[0].strip()[:80]!r}. The "
            "file needs a header that names its columns. Save it as CSV, TSV or Parquet."
        )
    return best

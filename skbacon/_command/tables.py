"""Read a table of any format as the cells that were typed."""

import datetime
import json
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow
from pyarrow import parquet, types

from skbacon._command import delimited, formats, records
from skbacon._core.frames import fold
from skbacon._core.limits import MAX_TABLE_BYTES, MAX_TABLE_CELLS

_PARQUET_CHUNK_CELLS = 2**19
_N_FIRST_ROWS = 1000


class Table(NamedTuple):
    """A file's rows, without the blank ones. They are indexed as a spreadsheet numbers them."""

    path: Path
    cells: pd.DataFrame
    # None unless the file is delimited text.
    dialect: delimited.Dialect | None
    first_rows: pd.DataFrame | None = None
    sheet: records.Sheet | None = None

    @property
    def encoding(self) -> str:
        """That of delimited text, and UTF-8 for other formats."""
        return self.dialect.encoding if self.dialect else "utf-8"

    @property
    def is_typed(self) -> bool:
        """Whether the file states each column's type."""
        return formats.find_format(self.path) == formats.PARQUET

    def head(self) -> "Table":
        """The file's first rows, which are the same for all its chunks."""
        return self if self.first_rows is None else self._replace(cells=self.first_rows)

    def has(self, name: str) -> bool:
        """Whether a column has this name."""
        return bool(spelt_like(name, self.cells.columns))

    def find(self, name: str, advice: str = "") -> str:
        """How the header spells the one column of this name."""
        found = spelt_like(name, self.cells.columns)
        if len(found) > 1:
            raise ValueError(
                f"{self.path} has {len(found)} columns named {name!r}. Give each a name of its own."
            )
        if not found:
            names = ", ".join(map(repr, self.cells.columns[:12]))
            raise ValueError(
                f"{self.path} has no column {name!r}. Its header has {names}. {advice}".rstrip()
            )
        return found[0]

    def column(self, name: str) -> "pd.Series[Any]":
        """The cells of the one column of this name."""
        return _decoded(self.cells[self.find(name)])

    def categories(self, name: str) -> list[str] | None:
        """Their values in order, if they are ordered categories."""
        cells = self.cells[self.find(name)]
        if not getattr(_arrow_type(cells), "ordered", False):
            return None
        values = pyarrow.chunked_array(pyarrow.array(cells)).combine_chunks().dictionary
        return as_text(pd.Series(pd.arrays.ArrowExtensionArray(values))).str.strip().tolist()

    def text(self, name: str) -> "pd.Series[str]":
        """Those cells as text, without the spaces around it."""
        text = as_text(self.column(name))
        return (delimited.unescaped(text) if self.dialect else text).str.strip()

    def refuse(self, is_wrong: "pd.Series[bool]", name: str, problem: str) -> None:
        """Raise an error if a cell of a column is wrong."""
        if is_wrong.any():
            raise self.error_at(is_wrong, name, problem)

    def error_at(self, is_wrong: "pd.Series[bool]", name: str, problem: str) -> ValueError:
        """The error for the first wrong cell of a column."""
        row: Any = is_wrong.idxmax()
        cell = as_text(self.column(name).loc[[row]]).iloc[0]
        shown = f"has {cell[:40]!r}" if cell.strip() else "is empty"
        return ValueError(f"{self.path}: row {row}, column {self.find(name)!r} {shown}. {problem}")


def read_table(path: Path, wanted: Collection[str], encoding: str | None = None) -> Table:
    """Read all the rows of a table into memory."""
    _check_size(path, path.stat().st_size, 0)
    chunks = read_chunks(path, wanted, encoding)
    first = next(chunks)
    if first.is_typed:
        _check_size(path, 0, parquet.read_metadata(path).num_rows * first.cells.shape[1])
    parts = [first.cells]
    n_bytes = 0
    for chunk in chunks:
        parts.append(chunk.cells)
        if formats.is_gzipped(path) or path.suffix.lower().startswith(".xls"):
            n_bytes += int(chunk.cells.memory_usage(deep=True).sum())
            _check_size(path, n_bytes, 0)
    return first._replace(cells=pd.concat(parts))


def _check_size(path: Path, n_bytes: int, n_cells: int) -> None:
    advice = "Calibrate on a sample of its rows. --apply takes a file of any size."
    if n_bytes > MAX_TABLE_BYTES:
        raise ValueError(f"{path} is past the limit of {MAX_TABLE_BYTES / 2**30:g} GiB. {advice}")
    if n_cells > MAX_TABLE_CELLS:
        raise ValueError(
            f"{path} has {n_cells:,} cells, past the limit of {MAX_TABLE_CELLS:,}. {advice}"
        )


def read_chunks(
    path: Path, wanted: Collection[str], encoding: str | None = None
) -> Iterator[Table]:
    """The rows in order, a chunk at a time, below the first line that names `wanted` columns."""
    folded = set(map(fold, wanted))

    def count_wanted(names: list[str]) -> int:
        return len(folded.intersection(map(fold, names)))

    kind = formats.find_format(path)
    dialect = None
    sheet = None
    if kind == formats.PARQUET:
        chunks = _read_parquet(path)
    elif kind == formats.EXCEL:
        sheet = records.find_sheet(path, count_wanted)
        chunks = records.read_sheet(path, sheet)
    elif kind == formats.JSON_LINES:
        chunks = records.read_json_lines(path, encoding or delimited.detect_encoding(path))
    else:
        encoding = encoding or delimited.detect_encoding(path)
        dialect = delimited.find_header(path, encoding, count_wanted, len(folded))
        if dialect is None:
            raise ValueError(
                f"{path} has no column {next(iter(wanted))!r}. The file needs a header that names "
                "its columns, and the extension of its format."
            )
        chunks = delimited.read_cells(path, dialect)
    first_rows = None
    for cells in map(_without_blank_rows, chunks):
        if len(cells):
            first_rows = cells.head(_N_FIRST_ROWS) if first_rows is None else first_rows
            yield Table(path, cells, dialect, first_rows, sheet)
    if first_rows is None:
        raise ValueError(f"{path} has no rows below its header.")


def spelt_like(name: str, names: Iterable[str]) -> list[str]:
    """Those that equal `name`, or else those that differ only in letter case and spacing."""
    names = list(names)
    return [name] * names.count(name) or [each for each in names if fold(each) == fold(name)]


def as_text(cells: "pd.Series[Any]") -> "pd.Series[str]":
    """Cells of any type as text. A missing one is empty."""
    cells = _decoded(cells)
    kind = _arrow_type(cells)
    if cells.dtype == object:
        cells = pd.Series(map(value_as_text, cells), cells.index, object)
    elif (
        types.is_nested(kind)
        or types.is_duration(kind)
        or isinstance(kind, pyarrow.BaseExtensionType)
        or "binary" in str(kind)
    ):
        cells = pd.Series(map(value_as_text, pyarrow.array(cells).to_pylist()), cells.index, object)
    elif types.is_floating(kind):
        cells = cells.where(cells == cells)  # To Arrow, NaN is not missing.
    return cells.astype("string[pyarrow]").fillna("")


def value_as_text(value: Any) -> str | None:
    """A value of any type as text, or None if it is missing."""
    if isinstance(value, str):
        return value
    if isinstance(value, list | dict):
        return json.dumps(value, default=value_as_text, ensure_ascii=False)
    if isinstance(value, bytes):
        text = value.decode(errors="surrogateescape")
        return text if text.isprintable() else value.hex()
    if isinstance(value, datetime.timedelta):
        return str(pd.Timedelta(value))
    if isinstance(value, datetime.datetime):  # Excel keeps a day as its midnight.
        return str(value).removesuffix(" 00:00:00")
    return None if value is None or value != value else str(value)


def _arrow_type(cells: "pd.Series[Any]") -> pyarrow.DataType:
    return getattr(cells.dtype, "pyarrow_dtype", pyarrow.null())


def _decoded(cells: "pd.Series[Any]") -> "pd.Series[Any]":
    """Categories as their values."""
    kind = _arrow_type(cells)
    if not types.is_dictionary(kind):
        return cells
    values = _plain(pyarrow.array(cells).cast(kind.value_type))
    return pd.Series(pd.arrays.ArrowExtensionArray(values), cells.index)


def _without_blank_rows(cells: pd.DataFrame) -> pd.DataFrame:
    # Each column is checked only in the rows that are blank so far, which is usually none.
    blank = np.arange(len(cells))
    for _, column in cells.items():
        blank = blank[(as_text(column.iloc[blank]).str.strip() == "").to_numpy(bool)]
        if not len(blank):
            return cells
    return cells.drop(cells.index[blank])


def _read_parquet(path: Path) -> Iterator[pd.DataFrame]:
    try:
        file = parquet.ParquetFile(path, pre_buffer=False, buffer_size=2**16)
        names = [name.strip() for name in file.schema_arrow.names]
        if "index" not in names:
            names = ["index" if name == "__index_level_0__" else name for name in names]
        ranges = _range_indices(file, names)
        start = 0
        n_rows = _PARQUET_CHUNK_CELLS // (len(names) + 1) + 1
        for batch in file.iter_batches(n_rows, use_threads=False):
            indices = [pyarrow.array(each[start : start + len(batch)]) for each in ranges.values()]
            columns = [*map(_plain, map(_with_order, batch.columns, batch.schema)), *indices]
            yield _as_frame(columns, [*names, *ranges], start + 1)
            start += len(batch)
    except (pyarrow.ArrowException, OSError) as error:
        raise ValueError(f"{path} is damaged or not a Parquet file ({error}).") from error


def _range_indices(file: parquet.ParquetFile, names: list[str]) -> dict[str, range]:
    """The named indices that are no column: pandas stores a range as its bounds alone."""
    ranges = {}
    for index in (file.schema_arrow.pandas_metadata or {}).get("index_columns", []):
        if isinstance(index, dict) and index["name"] not in (None, *names):
            values = range(index["start"], index["stop"], index["step"])
            if len(values) == file.metadata.num_rows:
                ranges[str(index["name"])] = values
    return ranges


def _as_frame(columns: list[pyarrow.Array], names: list[str], first_row: int) -> pd.DataFrame:
    """Arrow's columns, without a copy. The names may repeat."""
    arrays = dict(enumerate(map(pd.arrays.ArrowExtensionArray, columns)))
    index = pd.RangeIndex(first_row, first_row + len(columns[0]))
    return pd.DataFrame(arrays, index, copy=False).set_axis(names, axis=1)


def _with_order(column: pyarrow.Array, field: pyarrow.Field) -> pyarrow.Array:
    """Early polars says only in its own metadata that an Enum's categories are ordered."""
    if b"_PL_ENUM_VALUES" not in (field.metadata or {}):
        return column
    return pyarrow.DictionaryArray.from_arrays(column.indices, column.dictionary, ordered=True)


def _plain(column: pyarrow.Array) -> pyarrow.Array:
    """In a type that pandas can compute with."""
    plain = {"string_view": "string", "binary_view": "binary", "halffloat": "float32"}
    return column.cast(plain.get(str(column.type), column.type))

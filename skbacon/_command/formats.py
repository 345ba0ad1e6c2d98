"""The formats of a table, which a file's extension names."""

import gzip
from pathlib import Path
from typing import BinaryIO, cast

PARQUET = "Parquet"
JSON_LINES = "JSON Lines"
EXCEL = "Excel"
TSV = "TSV"
CSV = "CSV"
_FORMATS = {
    ".csv": CSV,
    ".txt": CSV,
    ".tsv": TSV,
    ".tab": TSV,
    ".jsonl": JSON_LINES,
    ".ndjson": JSON_LINES,
    ".json": JSON_LINES,
    ".xlsx": EXCEL,
    ".xlsm": EXCEL,
    ".parquet": PARQUET,
    ".pq": PARQUET,
}
# Any other extension is taken for CSV, but these promise something else.
_FOREIGN = (".xls", ".xlsb", ".ods", ".feather", ".arrow", ".pkl", ".zip", ".bz2", ".xz", ".zst")
_ONLY_READ = (".json", ".xlsm")
_CHOICES = ".csv, .tsv or .jsonl (each also with .gz), .xlsx or .parquet"


def is_gzipped(path: Path) -> bool:
    """Whether the file is named as one."""
    return path.suffix.lower() == ".gz"


def is_named_as_table(path: Path) -> bool:
    """Whether the extension is that of a table."""
    return _suffix(path) in _FORMATS


def find_format(path: Path, *, to_write: bool = False) -> str:
    """The format that the extension names."""
    suffix = _suffix(path)
    found = _FORMATS.get(suffix, CSV)
    is_packed_twice = is_gzipped(path) and found in (EXCEL, PARQUET)
    if suffix in _FOREIGN or is_packed_twice or (to_write and suffix in _ONLY_READ):
        verb = "written" if to_write else "read"
        raise ValueError(f"{path} is of a format that cannot be {verb}. Use {_CHOICES}.")
    return found


def open_bytes(path: Path) -> BinaryIO:
    """Open a file to read, unpacking it if it is gzipped."""
    return cast(BinaryIO, gzip.open(path)) if is_gzipped(path) else path.open("rb")


def _suffix(path: Path) -> str:
    return (Path(path.stem) if is_gzipped(path) else path).suffix.lower()

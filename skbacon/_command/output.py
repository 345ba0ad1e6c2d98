"""Write calibrated rows as a CSV file that a spreadsheet can open safely."""

from typing import Any, BinaryIO

import numpy as np
import pandas as pd
import pyarrow
from pyarrow import compute, csv

from skbacon._command.tables import as_text
from skbacon._core.arrays import Array
from skbacon._core.chunks import LARGE_CHUNK, row_chunks
from skbacon._core.warnings import warn_caller

PREDICTION = "prediction"
# A spreadsheet takes text that starts so for a formula, unless all of it is a number.
_FORMULA_START = r"^(?:[\t\r]|[\pZ\pC]*[=+\-@])"
_NUMBER = r"^\s*[+-]?(?:\d+[.,]?\d*|[.,]\d+)(?:[eE][+-]?\d+)?%?\s*$"
_NEEDS_QUOTES = r'[",\r\n]'


def write_results(
    file: BinaryIO, cells: pd.DataFrame, proba: dict[str, Array], predictions: Array | None
) -> None:
    """Append the cells as typed, with `proba` in the score columns, and any predictions last."""
    if not file.tell():
        names = list(cells.columns) if predictions is None else _header(list(cells.columns))
        _append(file, [_escaped(pd.Series([name])) for name in names])
    for rows in row_chunks(*cells.shape, values=LARGE_CHUNK // 8):
        # float32's eight digits are short, yet keep a tiny probability from becoming 0.
        columns = [
            pyarrow.array(proba[name][rows].astype(np.float32))
            if name in proba
            else _escaped(cells.iloc[rows, index])
            for index, name in enumerate(cells.columns)
        ]
        if predictions is not None:
            columns.append(_escaped(pd.Series(predictions[rows])))
        _append(file, columns)


def _header(names: list[str]) -> list[str]:
    renamed = f"{PREDICTION}_original"
    while renamed in names:
        renamed += "_"
    if PREDICTION in names:
        warn_caller(f"The file's own column {PREDICTION!r} is written as {renamed!r}.")
    return [*(renamed if name == PREDICTION else name for name in names), PREDICTION]


def _append(file: BinaryIO, columns: list[pyarrow.Array]) -> None:
    """Arrow quotes all the text or none of it, so rows go without quotes where they can."""
    needs_quotes = any(
        compute.any(compute.match_substring_regex(column, _NEEDS_QUOTES)).as_py()
        for column in columns
        if column.type == pyarrow.string()
    )
    options = csv.WriteOptions(
        include_header=False, quoting_style="needed" if needs_quotes else "none"
    )
    csv.write_csv(pyarrow.table(columns, names=[""] * len(columns)), file, options)


def _escaped(cells: "pd.Series[Any]") -> pyarrow.Array:
    text = pyarrow.array(as_text(cells)).cast(pyarrow.string())
    is_formula = compute.match_substring_regex(text, _FORMULA_START)
    if not compute.any(is_formula).as_py():
        return text
    is_formula = compute.and_not(is_formula, compute.match_substring_regex(text, _NUMBER))
    return compute.if_else(is_formula, compute.binary_join_element_wise("'", text, ""), text)

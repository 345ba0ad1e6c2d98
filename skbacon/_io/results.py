"""Write calibrated rows as a CSV file that a spreadsheet can open safely."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow
from tqdm.auto import tqdm

from skbacon._core.arrays import Array
from skbacon._core.rows import LARGE_CHUNK, row_chunks
from skbacon._core.warnings import warn_caller

PREDICTION = "prediction"
# A spreadsheet takes text that starts so for a formula, unless all of it is a number.
_FORMULA_START, _NUMBER = (
    r"[\t\r]|\s*[=+\-@]",
    r"\s*[+-]?(?:\d+[.,]?\d*|[.,]\d+)(?:[eE][+-]?\d+)?%?\s*",
)


def write_results(
    path: Path, cells: pd.DataFrame, proba: dict[str, Array], predictions: Array
) -> None:
    """Write the cells as typed, with `proba` in the score columns, and the predictions last."""
    header = list(cells.columns)
    if PREDICTION in header:
        name = f"{PREDICTION}_original"
        while name in header:
            name += "_"
        warn_caller(f"The file's own column {PREDICTION!r} is written as {name!r}.")
        header = [name if each == PREDICTION else each for each in header]
    with path.open("w", encoding="utf-8", newline="") as file:
        pd.DataFrame([_as_text(pd.Series([*header, PREDICTION]))]).to_csv(
            file, header=False, index=False
        )
        chunks = list(row_chunks(len(cells), len(header), values=LARGE_CHUNK // 8))
        for rows in tqdm(chunks, desc="Writing", delay=2, leave=False):
            columns = [
                _format(proba[name][rows]) if name in proba else _as_text(cells.iloc[rows, index])
                for index, name in enumerate(cells.columns)
            ]
            columns.append(_as_text(pd.Series(predictions[rows])))
            pd.DataFrame(dict(enumerate(columns))).to_csv(file, header=False, index=False)


def _format(proba: Array) -> Array:
    """With the eight digits of float32, which keep a tiny probability from becoming 0."""
    return np.asarray(pyarrow.array(proba.astype(np.float32)).cast(pyarrow.string()))


def _as_text(cells: "pd.Series[Any]") -> Array:
    text = cells.astype("string[pyarrow]").fillna("")
    is_formula = text.str.match(f"(?:{_FORMULA_START})") & ~text.str.fullmatch(_NUMBER)
    return text.mask(is_formula, "'" + text).to_numpy(object)

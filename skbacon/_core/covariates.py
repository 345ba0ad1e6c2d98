"""Read the columns that describe each row, from any data frame, into one matrix of floats.

A number stays as it is, a boolean is 0 or 1, a date or a duration is in seconds, and a category is
its place among the column's categories, or `UNKNOWN`. A missing value is NaN.
"""

from collections.abc import Sequence
from typing import Any, TypedDict

import narwhals as nw
import numpy as np
import pandas as pd

from skbacon._core.arrays import Array, to_numpy

UNKNOWN = -1
# Only the most common are kept, so that a column of ids or free text takes no more memory.
MAX_CATEGORIES = 1000
_KINDS = {
    **dict.fromkeys(["integer", "floating", "mixed-integer-float", "decimal"], "number"),
    **dict.fromkeys(["date", "datetime", "datetime64"], "date"),
    **dict.fromkeys(["timedelta", "timedelta64"], "duration"),
    "boolean": "boolean",
}
# In seconds: a day, an hour, a minute and a second.
_TIME_STEPS = 86_400, 3_600, 60, 1
# Rounding may move a cut by this share of the rows on its smaller side.
_MAX_CUT_SHIFT = 0.02


class Column(TypedDict):
    """How one column is encoded."""

    name: Any
    # "number", "boolean", "date", "duration" or "category".
    kind: str
    # As text, the most common first.
    categories: list[str]


def read_frame(table: Any, name: str) -> nw.DataFrame[Any]:
    """Any data frame. A Series, a dict of columns or an array is made into one."""
    found = nw.from_native(table, allow_series=True, pass_through=True)
    if isinstance(found, nw.DataFrame):
        return found
    if isinstance(found, nw.LazyFrame):
        raise TypeError(f"{name} is a lazy frame. Collect it first.")
    if isinstance(found, nw.Series):
        return (found if found.name else found.alias("x0")).to_frame()
    if isinstance(table, dict):
        return nw.from_native(pd.DataFrame(table))
    table = to_numpy(table)
    if np.ndim(table) not in (1, 2):
        raise TypeError(f"{name} must be a data frame, not a {type(table).__name__}.")
    return nw.from_native(pd.DataFrame(table).add_prefix("x"))


def find_names(frame: nw.DataFrame[Any], wanted: Any, owner: str) -> list[Any]:
    """One name or several, as a list of the frame's own."""
    names = np.atleast_1d(np.asarray(wanted, object)).tolist()
    own = frame.columns
    absent = [name for name in names if name not in own]
    if absent:
        raise ValueError(
            f"{owner} needs the column {absent[0]!r}, which X lacks. X has {own[:20]}."
        )
    if len(set(names)) < len(names):
        raise ValueError(f"{owner} repeats a column. Name each once.")
    return list(names)


def find_covariates(
    frame: nw.DataFrame[Any], names: Sequence[Any], min_rows: float
) -> list[Column]:
    """The encoding of these columns. A category needs `min_rows` rows to be known."""
    columns = []
    for name in names:
        values = _values(frame, name)
        is_declared = frame.schema[name] in (nw.Categorical, nw.Enum)
        kind = "category" if is_declared or values.isna().all() else _kind(values)
        categories: list[str] = []
        if kind == "category":
            codes, texts = _factorize(values, name, min_rows)
            counts = pd.Series(np.bincount(codes[codes >= 0], minlength=len(texts)), texts)
            counts = counts.groupby(level=0).sum().sort_values(ascending=False, kind="stable")
            categories = counts.index[:MAX_CATEGORIES].tolist()
        columns.append(Column(name=name, kind=kind, categories=categories))
    return columns


def encode_covariates(frame: nw.DataFrame[Any], columns: Sequence[Column]) -> Array:
    """A row for each of the frame's, and a column for each of `columns`."""
    matrix = np.full((len(frame), len(columns)), np.nan, order="F")
    for place, column in enumerate(columns):
        values = _values(frame, column["name"]).dropna()
        if len(values):
            matrix[values.index, place] = _encode(values, column)
    return matrix


def count_unknown(matrix: Array, columns: Sequence[Column]) -> Array:
    """For each column, the rows in which it is missing or is no known category."""
    is_category = np.array([column["kind"] == "category" for column in columns], bool)
    return np.asarray((np.isnan(matrix) | ((matrix == UNKNOWN) & is_category)).sum(0))


def hash_rows(*matrices: Array) -> Array:
    """A number for each row of the matrices side by side, which only equal rows share."""
    return pd.util.hash_pandas_object(pd.DataFrame(np.hstack(matrices)), index=False).to_numpy()


def _encode(values: "pd.Series[Any]", column: Column) -> Any:
    name = column["name"]
    kind = column["kind"]
    if kind == "category":
        codes, texts = _factorize(values, name)
        known = pd.Index(column["categories"], dtype="object")
        return np.asarray(known.get_indexer(pd.Index(texts, dtype="object"))[codes])
    found = _kind(values)
    is_flag = {found, kind} == {"number", "boolean"} and values.isin([0, 1]).all()
    if found != kind and not is_flag:
        raise ValueError(
            f"Each value of the column {name!r} was a {kind} in fit, but it now holds values such "
            f"as {values.iloc[:1].tolist()[0]!r}. Convert it to the type that it had."
        )
    if kind == "date":
        instants = pd.to_datetime(values, utc=True).dt.tz_localize(None).to_numpy("M8[us]")
        return instants.astype(np.int64) / 1e6
    return pd.to_timedelta(values).dt.total_seconds() if kind == "duration" else values


def _values(frame: nw.DataFrame[Any], name: Any) -> "pd.Series[Any]":
    if name not in frame.columns:
        raise ValueError(f"There is no column {name!r}. The columns are {frame.columns[:20]}.")
    series = frame.get_column(name)
    if series.dtype.is_nested():
        raise _nested_error(name)
    values = series.to_numpy()
    return pd.Series(values, dtype=object if values.dtype.kind in "OUS" else None)


def _kind(values: "pd.Series[Any]") -> str:
    return _KINDS.get(pd.api.types.infer_dtype(values.dropna()), "category")


def _factorize(values: "pd.Series[Any]", name: Any, min_rows: float = 1) -> tuple[Array, list[str]]:
    """The text of the values that have `min_rows` rows, and each row's place among them or −1."""
    try:
        codes, distinct = pd.factorize(values)
    except TypeError:
        raise _nested_error(name) from None
    is_kept = np.bincount(codes + 1, minlength=1)[1:] >= min_rows
    places = np.r_[np.where(is_kept, is_kept.cumsum() - 1, -1), -1]
    # A missing value turns a column of integers into floats, which must name the same categories.
    return places[codes], [
        str(int(each) if isinstance(each, float) and each.is_integer() else each)
        for each in distinct[is_kept].tolist()
    ]


def _nested_error(name: Any) -> TypeError:
    return TypeError(
        f"The column {name!r} holds lists or records. Leave it out, or make a column of each part."
    )


def tally(values: Array, weights: Array | None = None) -> tuple[Array, Array]:
    """The distinct values that are not missing, and the weight of each."""
    is_known = ~np.isnan(values)
    if weights is None:
        return np.unique(values[is_known], return_counts=True)
    distinct, places = np.unique(values[is_known], return_inverse=True)
    return distinct, np.bincount(places, weights[is_known])


def round_cuts(column: Column, distinct: Array, counts: Array, shares: Array) -> Array:
    """Round values that have about these `shares` of the rows at or below them."""
    if len(distinct) < 2:
        return np.empty(0)
    below = np.r_[0, counts.cumsum() / counts.sum()]
    cuts = []
    for place in np.unique(np.interp(shares, below[1:-1], np.arange(len(below) - 2)).round()):
        value = distinct[int(place)]
        share = below[int(place) + 1]
        if column["kind"] in ("date", "duration"):
            rounded = [round(value / step) * step for step in _TIME_STEPS]
        else:
            rounded = [float(f"{value:.{digits}g}") for digits in range(2, 16)]
        shifts = np.abs(below[distinct.searchsorted(rounded, "right")] - share)
        close = np.flatnonzero(shifts <= _MAX_CUT_SHIFT * min(share, 1 - share))
        cuts.append(rounded[close[0]] if len(close) else value)
    return np.unique(np.array(cuts, float))


def show(column: Column, value: float) -> str:
    """An encoded value as text."""
    match column["kind"]:
        case "category":
            return column["categories"][int(value)]
        case "boolean":
            return str(bool(value))
        case "date":
            instant = pd.Timestamp(np.datetime64(round(value * 1e6), "us"))
            return str(instant).removesuffix(" 00:00:00")
        case "duration":
            return str(pd.Timedelta(round(value * 1e6), "us")).removesuffix(" 00:00:00")
    # A value that came as a float32 has no more digits than that.
    is_float32 = 1e-30 < abs(value) < 2**24 and float(np.float32(value)) == value
    return str(np.float32(value) if is_float32 else value).removesuffix(".0")

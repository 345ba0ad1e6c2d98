"""Read the columns that describe each row, from any data frame, into one matrix of floats.

A number stays as it is, a boolean is 0 or 1, a date or a duration is in seconds, and a category is
its place among the column's categories, or `UNKNOWN`. A missing value is NaN. Text is a category,
unless it spells dates. Spellings that differ in case or spacing are one category.
"""

import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NotRequired, TypedDict

import narwhals as nw
import numpy as np
import pandas as pd

from skbacon._core.arrays import Array, to_numpy
from skbacon._core.dates import DateError, is_date, read_days, without_time
from skbacon._core.frames import find_spellings, fold, tidy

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
_ROWS_TO_INSPECT = 200
# So few dates, such as those of some releases, are each tested as a category.
_MAX_DAYS_AS_CATEGORIES = 12
# Of words among the dates, such as "unknown".
_MAX_MISSING_MARKS = 2
_DATE_MODELS = "31/12/2000", "12/31/2000"
_VERSION = r"\d\d?\.\d\d?\.\d\d?"


class Column(TypedDict):
    """How one column is encoded."""

    name: Any
    # "number", "boolean", "date", "duration" or "category".
    kind: str
    # As text, the most common first.
    categories: list[str]
    # For dates that came as text: none or one of `_DATE_MODELS`, which shows their order.
    date_models: NotRequired[list[str]]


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
        is_text = kind == "category" and not is_declared
        date_models = _find_date_models(values, name, min_rows) if is_text else None
        if date_models is not None:
            columns.append(Column(name=name, kind="date", categories=[], date_models=date_models))
            continue
        categories = _find_categories(values, name, min_rows) if kind == "category" else []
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


def _find_categories(values: "pd.Series[Any]", name: Any, min_rows: float) -> list[str]:
    """Those that have `min_rows` rows in all their spellings, each in its most common one."""
    codes, texts = _factorize(values, name)
    counts = np.bincount(codes + 1, minlength=1)[1:]
    spellings = np.array([tidy(text) for text in texts], object)
    categories = pd.factorize(np.array([_category_key(text) for text in spellings], object))[0]
    totals = np.bincount(categories, counts)[categories]
    table = pd.DataFrame({"text": spellings, "key": categories, "own": counts, "total": totals})
    table = table[totals >= min_rows].sort_values(["own", "text"], ascending=[False, True])
    table = table.drop_duplicates("key").sort_values(["total", "text"], ascending=[False, True])
    return table["text"].iloc[:MAX_CATEGORIES].tolist()


def _category_key(text: str) -> str:
    """What a category's spellings share. Codes such as a and A, or 7 and 007, stay apart."""
    has_letters = text.lower() != text.upper()
    return fold(text) if has_letters and len(text) > 1 else text


def _encode(values: "pd.Series[Any]", column: Column) -> Any:
    name = column["name"]
    kind = column["kind"]
    if kind == "category":
        codes, texts = _factorize(values, name)
        return find_spellings(texts, column["categories"])[codes]
    found = _kind(values)
    if found == "category" and "date_models" in column:
        codes, days = _days_as_text(values)
        # Marks such as "unknown" are missing dates.
        days = days[days.str.contains(r"\d")]
        try:
            dates = _read_like(days, column["date_models"]) if len(days) else days
        except DateError as error:
            raise ValueError(f"In the column {name!r}: {error}") from None
        return pd.Series(_in_seconds(dates), days.index).reindex(codes)
    is_flag = {found, kind} == {"number", "boolean"} and values.isin([0, 1]).all()
    if found != kind and not is_flag:
        raise ValueError(
            f"Each value of the column {name!r} was a {kind} in fit, but it now holds values such "
            f"as {values.iloc[:1].tolist()[0]!r}. Convert it to the type that it had."
        )
    if kind == "date":
        return _in_seconds(values)
    return pd.to_timedelta(values).dt.total_seconds() if kind == "duration" else values


def _find_date_models(values: "pd.Series[Any]", name: Any, min_rows: float) -> list[str] | None:
    """How a column of text spells its dates, or None if it holds categories."""
    some = values.iloc[:: len(values) // _ROWS_TO_INSPECT + 1].dropna()
    if len(some) < _ROWS_TO_INSPECT / 10:  # Mostly missing.
        some = values.dropna().iloc[:_ROWS_TO_INSPECT]
    if pd.api.types.infer_dtype(some) != "string":
        return None
    texts = set(some.tolist())
    with_digits = [text.strip() for text in texts if re.search(r"\d", text)]
    if not with_digits or len(texts) - len(with_digits) > _MAX_MISSING_MARKS:
        return None
    if not is_date(without_time(pd.Series(with_digits))).all():
        return None
    counts = values.value_counts()
    if len(counts) <= _MAX_DAYS_AS_CATEGORIES and counts.min() >= min_rows:
        return None
    days = _days_as_text(values.dropna())[1]
    days = days[days.str.contains(r"\d")]
    try:
        read_days(days)
    except DateError as error:
        if counts.min() >= min_rows or days.str.fullmatch(_VERSION).all():
            return None
        raise ValueError(f"In the column {name!r}: {error} Or make it categorical.") from None
    fitting = []
    for model in _DATE_MODELS:
        with suppress(DateError):
            _read_like(days, [model])
            fitting.append(model)
    return fitting if len(fitting) == 1 else []


def _days_as_text(values: "pd.Series[Any]") -> tuple[Array, "pd.Series[str]"]:
    """Each row's place among the distinct days, and those days."""
    codes, texts = pd.factorize(values)
    places, days = pd.factorize(without_time(pd.Series(texts).astype(str).str.strip()))
    return places[codes], pd.Series(days)


def _read_like(days: "pd.Series[str]", models: list[str]) -> "pd.Series[Any]":
    """Dates in the order of the model, which a few rows could not show by themselves."""
    return read_days(pd.Series([*days, *models])).iloc[: len(days)]


def _in_seconds(dates: "pd.Series[Any]") -> Array:
    instants = pd.to_datetime(dates, utc=True).dt.tz_localize(None).to_numpy("M8[us]")
    return instants.astype(np.int64) / 1e6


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


def _factorize(values: "pd.Series[Any]", name: Any) -> tuple[Array, list[str]]:
    """Each row's place among the distinct values or −1, and their text."""
    try:
        codes, distinct = pd.factorize(values)
    except TypeError:
        raise _nested_error(name) from None
    # A missing value turns a column of integers into floats, which must name the same categories.
    return codes, [
        str(int(each) if isinstance(each, float) and each.is_integer() else each)
        for each in distinct.tolist()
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

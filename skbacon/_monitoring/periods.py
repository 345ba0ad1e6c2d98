"""Put a log's periods in the order of time.

Dates and ordered categories have their own order. Other periods that come in blocks keep the log's
order, or its reverse if it counts down. Scattered ones are sorted by their numbers.
"""

import re
import time
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd

from skbacon._core.arrays import Array, to_numpy
from skbacon._core.dates import MONTH, MONTHS, DateError, is_date, read_days, without_time

_MAX_PERIODS = 50_000
# Values that fewer rows share on average may be timestamps, and not periods.
_MIN_MEAN_ROWS = 30
_NAME_FORMATS = {"day": "%Y-%m-%d", "week": "%G-W%V", "month": "%Y-%m"}
_WHOLE_HOUR = r"(?i)[T\s,](\d\d?):00(?::00[.0]*)?\s*(?:([ap])m|[a-z+-]|$)"
# ISO 8601 without colons, such as 20240313T001149Z or a file name's 2024-03-13_00-11.
_BASIC_DATE = r"^((?:19|20)\d\d)-?([01]\d)-?([0-3]\d)"
_BASIC_TIME = r"[T _-]?([0-2]\d)[.-]?([0-5]\d)(?:[.-]?[0-5]\d[.,\d]*)?(?:Z|[+-][\d:]+)?$"
# A name whose leading number is this large has its year, or counts on without starting again.
_FIRST_YEAR = 1900
# The last quarter, month and week of a year, and the last day of a month.
_LAST_PARTS = (4, 12, 30, 31, 52, 53)
# By the letters in their names, the number of periods in a year.
_PARTS_OF_YEAR = {"month": 12, "m": 12, "w": 52, "wk": 52, "week": 52, "": 52}
# Late rows blur the blocks. On average this share of a period's rows must lie in its own.
_MIN_SHARE_IN_BLOCK = 0.75


def read_periods(periods: Any, n_rows: int) -> tuple[Array, "pd.Index[Any]"]:
    """Number each row's period from 0 in the order of time, and list the periods as given."""
    codes, index = _factorize(periods, n_rows)
    is_ordered = getattr(index, "ordered", False)
    if isinstance(index, pd.CategoricalIndex) and not is_ordered:
        index = pd.Index(index.to_numpy())
    if not is_ordered and index.inferred_type in ("string", "mixed-integer"):
        places, names = read_text_periods(codes, pd.Series(index.astype(str)))
        index = index.take(places.argsort()) if len(names) == len(index) else pd.Index(names)
        return places[codes], index.rename("period")

    moments = _as_moments(index) if _are_fine(len(index), n_rows) else None
    if moments is not None and not _are_whole_hours(moments):
        days, midnights = moments.normalize().factorize()
        index = pd.Index(midnights)
        codes = days[codes]
    _check_count(len(index))
    order = index.argsort()
    if pd.api.types.is_numeric_dtype(index):
        order = _find_order(codes, list(index.astype(str)), index.to_numpy(float)[:, None])
    return np.argsort(order)[codes], index[order].rename("period")


def read_text_periods(
    codes: Array, text: "pd.Series[str]", every: str | None = None
) -> tuple[Array, list[str]]:
    """The place in time of each text, and the periods' names. `codes` has each row's text.

    Two spellings of a period are one. So are a day's times, unless they are whole hours.
    """
    of_text, found = pd.factorize(text)
    spellings = pd.Series(found, dtype="string[pyarrow]").str.strip()
    are_fine = _are_fine(len(spellings), len(codes))
    if every or are_fine:
        spellings = _spell_moments(spellings, every)
    spellings = spellings.str.replace(_BASIC_DATE + _BASIC_TIME, r"\1-\2-\3 \4:\5", regex=True)
    of_spelling, distinct = pd.factorize(without_time(spellings))
    _check_count(len(distinct))
    days = pd.Series(distinct, dtype=object)
    if not (every or is_date(days).any()):
        if not are_fine:  # A time is then part of a name, such as a shift's.
            of_spelling, distinct = pd.factorize(spellings)
        places, names = _order_names(of_spelling[of_text][codes], distinct.tolist())
        return places[of_spelling][of_text], names

    dates = read_days(days).dt.strftime(_NAME_FORMATS[every or "day"]).to_numpy(object)
    hours = None
    if not every and len(days) < len(spellings) <= _MAX_PERIODS:
        hours = _whole_hours(spellings)
    if hours is not None:
        dates = dates[of_spelling] + hours.map(" {:02}:00".format).to_numpy(object)
        of_spelling = np.arange(len(spellings))
    places, ordered = pd.factorize(dates, sort=True)
    return places[of_spelling][of_text], list(ordered)


def _factorize(periods: Any, n_rows: int) -> tuple[Array, "pd.Index[Any]"]:
    """Each row's place among the distinct periods, and those."""
    if not isinstance(periods, pd.Series | pd.Index | pd.api.extensions.ExtensionArray):
        series = nw.from_native(periods, series_only=True, pass_through=True)
        is_ordered = isinstance(series, nw.Series) and nw.is_ordered_categorical(series)
        if is_ordered:
            periods = series.to_pandas().cat.as_ordered()
        else:
            periods = np.asarray(to_numpy(periods))
    if periods.shape != (n_rows,):
        raise ValueError(f"periods has shape {periods.shape}. Give one for each of {n_rows} rows.")
    codes, found = pd.factorize(periods)
    if codes.min() < 0:
        raise ValueError(f"periods is missing at row {codes.argmin()}. Give every row a period.")
    return codes, pd.Index(found)


def _check_count(n_periods: int) -> None:
    if n_periods > _MAX_PERIODS:
        raise ValueError(
            f"{n_periods:,} periods are past the limit of {_MAX_PERIODS:,}. Give the rows of a day "
            "or a week one period."
        )


def _are_fine(n_values: int, n_rows: int) -> bool:
    return n_values > min(n_rows / _MIN_MEAN_ROWS, _MAX_PERIODS)


def _as_moments(values: "pd.Index[Any]", *, are_dates: bool = False) -> pd.DatetimeIndex | None:
    """Datetimes, Unix times or a spreadsheet's serial days as such, and None for anything else."""
    if values.dtype.kind == "M":
        return pd.DatetimeIndex(values)
    if values.dtype.kind not in "iuf":
        return None
    numbers = values.to_numpy(float)
    next_year = time.time() + 366 * 86_400
    for per_second in 1, 1e3, 1e6, 1e9:
        seconds = numbers / per_second
        if seconds.min() > 1e9 and seconds.max() < next_year:
            return pd.DatetimeIndex(seconds.astype("datetime64[s]"))
    # Spreadsheets count days, and 1970 began on their day 25,569.
    seconds = (numbers - 25_569) * 86_400
    if seconds.min() > 0 and seconds.max() < next_year and (are_dates or (numbers % 1).any()):
        return pd.DatetimeIndex(seconds.round().astype("datetime64[s]"))
    return None


def _spell_moments(text: "pd.Series[str]", every: str | None) -> "pd.Series[str]":
    """Numbers that are points in time as ISO 8601. Other text stays."""
    if not text.str.fullmatch(r"\d+(?:[.,]\d+)?").all():
        return text
    numbers = pd.Index(text.str.replace(",", ".").astype("float64[pyarrow]").to_numpy(float))
    moments = _as_moments(numbers, are_dates=bool(every))
    if moments is not None:
        return pd.Series(moments).astype("string[pyarrow]")
    return text.str.replace(_BASIC_DATE + "$", r"\1-\2-\3", regex=True) if every else text


def _are_whole_hours(moments: pd.DatetimeIndex) -> bool:
    return not (moments.minute.to_numpy().any() or moments.second.to_numpy().any())


def _whole_hours(spellings: "pd.Series[str]") -> "pd.Series[int] | None":
    """The hours from 0 to 23, if every time is a whole hour and they are not all the same."""
    parts = spellings.str.extract(_WHOLE_HOUR).fillna("")
    if (parts[0] == "").any():
        return None
    hours = parts[0].astype(int)
    if hours.nunique() == 1:
        return None
    am_or_pm = parts[1]
    return hours.where(am_or_pm == "", hours % 12 + 12 * am_or_pm.isin(["p", "P"]))


def _order_names(codes: Array, names: list[str]) -> tuple[Array, list[str]]:
    """The place in time of each name that is no date, and the periods' names."""
    if all(re.fullmatch(r"-?\d+(?:[.,]0+)?", name) for name in names):
        names = [str(int(re.split("[.,]", name)[0])) for name in names]
    words, numbers = zip(*map(_split_name, names), strict=True)
    if len(set(words)) > 1 or len(set(map(len, numbers))) > 1 or not numbers[0]:
        return np.arange(len(names)), names  # They are numbered as they came.
    keys, first, merged = np.unique(numbers, return_index=True, return_inverse=True, axis=0)
    merged = merged.ravel()
    names = [names[place] for place in first]
    order = _find_order(merged[codes], names, keys, words[0])
    return np.argsort(order)[merged], [names[place] for place in order]


def _split_name(name: str) -> tuple[str, list[int]]:
    """A name's letters, and its numbers with any year and month first."""
    # Spreadsheets write a month as Jan-24.
    text = re.sub(r"^([a-z]{3})-(\d\d)$", r"\1 year\2", name.lower())
    months = [MONTHS.index(month) + 1 for month in re.findall(MONTH, text)]
    text = re.sub(MONTH, "month", text)
    numbers = [int(each) for each in re.findall(r"^-\d+|\d+", text)]
    year = re.search(r"(?:fy|year)\W?(\d+)|(?<!\d)((?:19|20)\d\d)(?!\d)", text)
    years = [int(year[1] or year[2])] if year else []
    if year:
        numbers.remove(years[0])
    return re.sub(r"[\d\W_]", "", text), years + months + numbers


def _find_order(codes: Array, names: list[str], keys: Array, words: str = "") -> Array:
    """The periods in the order of time, from their numbers and from where their rows lie."""
    by_numbers = np.lexsort(keys.T[::-1])
    # A fiscal year need not begin with its lowest month.
    if keys[:, 0].min() >= _FIRST_YEAR and "fy" not in words:
        return by_numbers
    # Either of two short numbers may be the year, as in 12/23 and 01/24.
    is_doubtful = keys.shape[1] == 2 and words in ("", "q", "w")
    if words in _PARTS_OF_YEAR and len(names) - _PARTS_OF_YEAR[words] in (0, 1):
        _check_one_year(codes, names)
    blocks = _find_blocks(codes)
    if blocks is not None:
        if len(blocks) == 2 and keys[blocks[0], 0] in _LAST_PARTS and keys[blocks[1], 0] == 1:
            return blocks
        steps = np.diff(np.argsort(by_numbers)[blocks])
        if is_doubtful:
            steps = np.sign(np.diff(keys[blocks], axis=0)).sum(1)
        n_up = np.sum(steps > 0)
        n_down = np.sum(steps < 0)
        # Blocks in a random or an alphabetical order say nothing of time.
        is_random = min(n_up, n_down) > max(2, len(steps) / 3)
        is_alphabetical = len(blocks) > 2 and pd.Index(names)[blocks].is_monotonic_increasing
        if not (is_random or is_alphabetical):
            return blocks[::-1] if n_down > n_up else blocks
    _check_one_order([names[each] for each in by_numbers], keys[by_numbers], words, is_doubtful)
    return by_numbers


def _run_starts(codes: Array) -> Array:
    return np.flatnonzero(np.r_[True, codes[1:] != codes[:-1]])


def _check_one_year(codes: Array, names: list[str]) -> None:
    """Refuse a whole year's weeks or months if they start again, which would merge two years."""
    starts = _run_starts(codes)
    runs = codes[starts]
    # A log that is sorted by site has only whole rounds.
    if len(runs) % len(names) == 0 or (runs != np.resize(runs[: len(names)], len(runs))).any():
        return
    n_repeated = len(codes) - starts[len(names)]
    if n_repeated > (1 - _MIN_SHARE_IN_BLOCK) * len(codes) / len(names):
        raise DateError(names[runs[0]], "comes again a year later")


def _find_blocks(codes: Array) -> Array | None:
    """The periods as they follow each other in the log, or None if their rows are scattered."""
    counts = np.bincount(codes)
    runs = codes[_run_starts(codes)]
    first = runs[: len(counts)]
    # A log that is sorted by site repeats the blocks for each.
    if len(runs) % len(first) == 0 and (runs.reshape(-1, len(first)) == first).all():
        return first
    order = np.argsort(np.bincount(codes, np.arange(len(codes))) / counts)
    shares = np.bincount(codes, codes == order.repeat(counts[order])) / counts
    return order if shares.mean() >= _MIN_SHARE_IN_BLOCK else None


def _check_one_order(names: list[str], keys: Array, words: str, is_doubtful: bool) -> None:
    """Refuse sorted names that may span two years, such as December and January alone."""
    leading = np.unique(keys[:, 0])
    n_parts = _PARTS_OF_YEAR.get(words, 0)
    has_gap = np.diff(leading).max(initial=0) > n_parts / 4
    wraps = has_gap and leading[0] == 1 and n_parts <= leading[-1] <= n_parts + 1
    pair = [0, -1] if wraps else None
    falls = np.flatnonzero(np.diff(keys[:, -1]) < 0)
    if is_doubtful and len(falls):
        pair = [falls[0], falls[0] + 1]
    if pair:
        first, second = (names[place] for place in pair)
        raise DateError(
            first, f"may be before or after {second!r}, and the log is not in the order of time"
        )

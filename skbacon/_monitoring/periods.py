"""Put a log's periods in the order of time, however they are spelled."""

import re
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd

from skbacon._core.arrays import Array, to_numpy
from skbacon._monitoring.dates import NUMERIC_DATE, DateError, read_dates

MAX_PERIODS = 50_000
# In English, whatever the locale.
_MONTHS = "jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"
_MONTH = (
    rf"(?<![a-z])({'|'.join(_MONTHS)})(?:uary|ruary|ch|il|e|y|ust|t|tember|ober|ember)?(?![a-z])"
)
# A time with its zone, and the year that may follow them.
_TIME = r"(?i)[T\s,]+\d\d?:\d\d[\d:.,]*(?:\s*[ap]m)?(?:\s*(?:[a-z]{1,4}|[+-][\d:]+))?( \d{4}|)$"
_WHOLE_HOUR = r"(?i)[T\s,](\d\d?):00(?::00[.0]*)?\s*(?:([ap])m|[a-z+-]|$)"
_YEAR_FIRST = r"\d{4}[./-]\d\d?[./-]\d\d?"


def read_periods(periods: Any, n_rows: int) -> tuple[Array, "pd.Index[Any]"]:
    """Number each row's period from 0 in the order of time, and list the periods as given."""
    is_pandas = isinstance(periods, pd.Series | pd.Index | pd.api.extensions.ExtensionArray)
    values = periods if is_pandas else np.asarray(to_numpy(periods))
    if values.shape != (n_rows,):
        raise ValueError(f"periods has shape {values.shape}. Give one for each of {n_rows} rows.")
    codes, found = pd.factorize(values)
    if codes.min() < 0:
        raise ValueError(f"periods is missing at row {codes.argmin()}. Give every row a period.")
    _check_count(len(found))
    index = pd.Index(found, name="period")
    is_text = index.astype(object).inferred_type in ("string", "mixed-integer")
    if is_text and not getattr(index, "ordered", False):
        text = pd.Series(index.astype(str))
        order = np.lexsort([text.to_numpy(str), group_text(text)[0]])
    else:
        order = index.argsort()
    return np.argsort(order)[codes], index[order]


def group_text(text: "pd.Series[str]") -> tuple[Array, list[str]]:
    """Number the periods of some text in the order of time, and name them.

    Two spellings of a day are one period. So are a day's times, unless they are whole hours.
    """
    codes, found = pd.factorize(text)
    spellings = pd.Series(found, dtype="string[pyarrow]").str.strip()
    of_spelling, days = pd.factorize(spellings.str.replace(_TIME, r"\1", regex=True))
    _check_count(len(days))
    names = _standard_names(pd.Series(days, dtype=object))
    if len(days) < len(spellings) <= MAX_PERIODS:
        parts = spellings.str.extract(_WHOLE_HOUR).fillna("")
        if (parts[0] != "").all() and parts[0].astype(int).nunique() > 1:
            hours = parts[0].astype(int)
            hours = hours.where(parts[1] == "", hours % 12 + 12 * parts[1].isin(["p", "P"]))
            names = names[of_spelling] + hours.map(" {:02}:00".format).to_numpy(object)
            of_spelling = np.arange(len(spellings))
    ordered = _in_order(list(dict.fromkeys(names)))
    return pd.Index(ordered).get_indexer(pd.Index(names))[of_spelling][codes], ordered


def _check_count(n_periods: int) -> None:
    if n_periods > MAX_PERIODS:
        raise ValueError(
            f"{n_periods:,} periods are past the limit of {MAX_PERIODS:,}. Give the rows of a day "
            "or a week one period."
        )


def _standard_names(text: "pd.Series[str]") -> Array:
    """Whole numbers without padding, dates as year-month-day, and other names as they are."""
    if text.str.fullmatch(r"-?\d+(?:[.,]0)?").all():
        return np.array([str(int(re.split("[.,]", each)[0])) for each in text], object)
    names_month = (text.str.lower().str.count(_MONTH) == 1) & (text.str.count(r"\d+") == 2)
    is_date = names_month | text.str.fullmatch(f"{_YEAR_FIRST}|{NUMERIC_DATE}")
    if not is_date.any():
        return text.to_numpy()
    if not is_date.all():
        raise DateError(text[~is_date].iloc[0], "is not a valid date")
    return read_dates(text).dt.strftime("%Y-%m-%d").to_numpy(object)


def _in_order(names: list[str]) -> list[str]:
    """Sort names of one pattern by their year and then their numbers. Leave others as they came."""
    keys = {}
    patterns = set()
    yearless = {}
    for name in names:
        # Spreadsheets write a month as Jan-24.
        text = re.sub(r"^([a-z]{3})-(\d\d)$", r"\1-20\2", name.lower())
        text = re.sub(_MONTH, lambda month: f" month {_MONTHS.index(month[1]) + 1} ", text)
        numbers = re.findall(r"^-\d+|\d+", text)
        years = [each for each in numbers if re.fullmatch(r"(19|20)\d\d", each)]
        keys[name] = [int(each) for each in (years[:1] * (len(numbers) > 1)) + numbers]
        patterns.add(re.sub(r"[\d\W]", "", text))
        part = re.search(r"\b(m|w)(?:onth|eek|k)?\W*(\d+)", text)
        if part and not years:
            yearless[part[1], int(part[2])] = name
    if len(patterns) > 1:
        return names
    ordered = sorted(names, key=keys.__getitem__)
    doubtful = [
        (yearless[unit, 1], yearless[unit, last])
        for unit, last in (("m", 12), ("w", 52))
        if {(unit, 1), (unit, last)} <= yearless.keys() and len(yearless) < 0.9 * last
    ]
    if patterns <= {"", "q", "w", "month"} and all(len(key) == 2 for key in keys.values()):
        doubtful += [
            (one, other) for one, other in pairwise(ordered) if keys[one][1] > keys[other][1]
        ]
    if doubtful:  # Such as December and January, or 12/23 and 01/24.
        first, second = doubtful[0]
        raise DateError(first, f"is ambiguous: it may be before or after {second!r}")
    return ordered

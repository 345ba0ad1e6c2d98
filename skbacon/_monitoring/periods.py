"""Put a log's periods in the order of time, however they are spelled."""

import re
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd

from skbacon._core.arrays import Array, to_numpy

_MAX_PERIODS = 50_000
# In English, whatever the locale.
_MONTHS = "jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"
_MONTH = (
    rf"(?<![a-z])({'|'.join(_MONTHS)})(?:uary|ruary|ch|il|e|y|ust|t|tember|ober|ember)?(?![a-z])"
)
# A time with its zone, and the year that may follow them.
_TIME = r"(?i)[T\s,]+\d\d?:\d\d[\d:.,]*(?:\s*[ap]m)?(?:\s*(?:[a-z]{1,4}|[+-][\d:]+))?( \d{4}|)$"
_WHOLE_HOUR = r"(?i)[T\s,](\d\d?):00(?::00[.0]*)?\s*(?:([ap])m|[a-z+-]|$)"
_YEAR_FIRST = r"\d{4}[./-]\d\d?[./-]\d\d?"
# Such as 03/04/2024, which may follow a word such as its weekday.
_NUMERIC_DATE = r"^(?:\D+\s)?(\d\d?)\s?[./-]\s?(\d\d?)\s?[./-]\s?(\d\d|\d{4})$"


class DateError(ValueError):
    """A date that is invalid or ambiguous."""

    def __init__(self, value: str, problem: str) -> None:
        super().__init__(
            f"The date {value!r} {problem}. Write dates as year-month-day, such as 2024-03-01."
        )
        self.value = value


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
        places, _ = read_text_periods(text)
        order = np.lexsort([text.to_numpy(str), places])
    else:
        order = index.argsort()
    return np.argsort(order)[codes], index[order]


def read_text_periods(text: "pd.Series[str]") -> tuple[Array, list[str]]:
    """Number the periods of some text in the order of time, and name them.

    Two spellings of a day are one period. So are a day's times, unless they are whole hours.
    """
    codes, found = pd.factorize(text)
    spellings = pd.Series(found, dtype="string[pyarrow]").str.strip()
    of_spelling, days = pd.factorize(spellings.str.replace(_TIME, r"\1", regex=True))
    _check_count(len(days))
    names = _standard_names(pd.Series(days, dtype=object))
    if len(days) < len(spellings) <= _MAX_PERIODS:
        hours = _whole_hours(spellings)
        if hours is not None:
            names = names[of_spelling] + hours.map(" {:02}:00".format).to_numpy(object)
            of_spelling = np.arange(len(spellings))
    ordered = _in_order(list(dict.fromkeys(names)))
    places = pd.Index(ordered).get_indexer(pd.Index(names))
    return places[of_spelling][codes], ordered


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


def _check_count(n_periods: int) -> None:
    if n_periods > _MAX_PERIODS:
        raise ValueError(
            f"{n_periods:,} periods are past the limit of {_MAX_PERIODS:,}. Give the rows of a day "
            "or a week one period."
        )


def _standard_names(text: "pd.Series[str]") -> Array:
    """Whole numbers without padding, dates as year-month-day, and other names as they are."""
    if text.str.fullmatch(r"-?\d+(?:[.,]0)?").all():
        return np.array([str(int(re.split("[.,]", each)[0])) for each in text], object)
    names_month = (text.str.lower().str.count(_MONTH) == 1) & (text.str.count(r"\d+") == 2)
    is_date = names_month | text.str.fullmatch(f"{_YEAR_FIRST}|{_NUMERIC_DATE}")
    if not is_date.any():
        return text.to_numpy()
    if not is_date.all():
        raise DateError(text[~is_date].iloc[0], "is not a valid date")
    return np.asarray(_read_dates(text).dt.strftime("%Y-%m-%d"), object)


def _read_dates(text: "pd.Series[str]") -> "pd.Series[Any]":
    """Dates in the order of day, month and year that fits them all. Refuse them if two do."""
    numbers = text.str.extract(_NUMERIC_DATE).dropna()
    readings = [
        _parse_dates(text, numbers.set_axis(order, axis=1)) for order in _date_orders(text, numbers)
    ]
    best, *others = sorted(readings, key=lambda dates: dates.isna().sum())
    if best.hasnans:
        row: Any = best.isna().idxmax()
        expected = "a date in the order of the others" if row in numbers.index else "a valid date"
        raise DateError(text[row], f"is not {expected}")
    for other in others:
        if not other.hasnans and (other != best).any():
            row = (other != best).idxmax()
            choices = f"{best[row]:%d %B %Y} or {other[row]:%d %B %Y}"
            raise DateError(text[row], f"is ambiguous: it may be {choices}")
    return best


def _date_orders(text: "pd.Series[str]", numbers: pd.DataFrame) -> list[list[str]]:
    """The orders in which people write such numeric dates."""
    numeric = text[numbers.index]
    orders = [["day", "month", "year"]]
    if not numeric.str.contains(".", regex=False).all():  # Nobody puts the month first with dots.
        orders.append(["month", "day", "year"])
    # A short year may come first with ISO's hyphens, or where the last number varies more.
    if len(numbers) and (numbers[2].str.len() == 2).all():
        n_distinct = numbers.astype(int).nunique()
        if numeric.str.contains("-").all() or n_distinct[0] < n_distinct[2]:
            orders.append(["year", "month", "day"])
    return orders


def _parse_dates(text: "pd.Series[str]", parts: pd.DataFrame) -> "pd.Series[Any]":
    """The whole column, with its numeric dates read from these parts. A wrong date is NaT."""
    years = ("20" + parts["year"].str.zfill(2)).str[-4:]
    iso = years + "-" + parts["month"] + "-" + parts["day"]
    # pandas would swap a 13th month with the day, in that cell alone.
    iso = iso.where(parts["month"].astype(int) <= 12, "")
    return pd.to_datetime(
        text.mask(text.index.isin(iso.index), iso), format="mixed", errors="coerce"
    )


def _in_order(names: list[str]) -> list[str]:
    """Sort names of one pattern by their year and then their numbers. Leave others as they came."""
    keys = {}
    patterns = set()
    # The names of months and weeks that have no year, by "m" or "w" and their number.
    yearless = {}
    for name in names:
        # Spreadsheets write a month as Jan-24.
        text = re.sub(r"^([a-z]{3})-(\d\d)$", r"\1-20\2", name.lower())
        text = re.sub(_MONTH, lambda month: f" month {_MONTHS.index(month[1]) + 1} ", text)
        numbers = re.findall(r"^-\d+|\d+", text)
        years = [each for each in numbers if re.fullmatch(r"(19|20)\d\d", each)]
        if len(numbers) > 1:
            numbers = years[:1] + numbers
        keys[name] = [int(each) for each in numbers]
        patterns.add(re.sub(r"[\d\W]", "", text))
        month_or_week = re.search(r"\b(m|w)(?:onth|eek|k)?\W*(\d+)", text)
        if month_or_week and not years:
            yearless[month_or_week[1], int(month_or_week[2])] = name
    if len(patterns) > 1:
        return names
    ordered = sorted(names, key=keys.__getitem__)

    # A year's last and first parts without the rest, such as December and January, may span two.
    for unit, last in ("m", 12), ("w", 52):
        if {(unit, 1), (unit, last)} <= yearless.keys() and len(yearless) < 0.9 * last:
            raise _unknown_order(yearless[unit, 1], yearless[unit, last])
    # Either of two short numbers may be the year, as in 12/23 and 01/24.
    if patterns <= {"", "q", "w", "month"} and all(len(key) == 2 for key in keys.values()):
        for first, second in pairwise(ordered):
            if keys[first][1] > keys[second][1]:
                raise _unknown_order(first, second)
    return ordered


def _unknown_order(first: str, second: str) -> DateError:
    return DateError(first, f"is ambiguous: it may be before or after {second!r}")

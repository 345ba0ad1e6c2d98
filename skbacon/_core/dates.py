"""Read a column of dates in the one order of day, month and year that fits them all."""

import datetime
from typing import Any

import pandas as pd

# In English, whatever the locale.
MONTHS = "jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"
MONTH = rf"(?<![a-z])({'|'.join(MONTHS)})(?:uary|ruary|ch|il|e|y|ust|t|tember|ober|ember)?(?![a-z])"
_DAY = r"\d\d?(?:st|nd|rd|th)?"
_YEAR = r"(?:\d\d|\d{4})"
_SPELLINGS = (
    r"\d{4}[./-]\d\d?[./-]\d\d?",
    rf"\d\d?\s?[./-]\s?\d\d?\s?[./-]\s?{_YEAR}",
    rf"{_DAY}\W*{MONTH}\W*{_YEAR}",
    rf"{MONTH}\W*{_DAY}\W+{_YEAR}",
    rf"\d{{4}}\W*{MONTH}\W*{_DAY}",
)
# It may follow words, such as its weekday.
_DATE = rf"(?:\D+\s)?(?:{'|'.join(_SPELLINGS)})"
# A time and all that follows it, but for a year at the end. Web servers put a colon before it.
_TIME = r"(?i)(?:(\d{4}):|[T\s,_]+)\d\d?:\d\d.*?( \d{4}|)$"
# A year of two digits up to this far ahead may be that of a due date, or of a birth.
_DOUBTFUL_YEARS = 10


class DateError(ValueError):
    """A date that is invalid or ambiguous."""

    def __init__(self, value: str, problem: str) -> None:
        super().__init__(
            f"The date {value!r} {problem}. Write dates as year-month-day, such as 2024-03-01."
        )
        self.value = value


def without_time(text: "pd.Series[str]") -> "pd.Series[str]":
    """The part of each text that names the day."""
    return text.str.replace(_TIME, r"\1\2", regex=True)


def is_date(text: "pd.Series[str]") -> "pd.Series[bool]":
    """Whether each text, which has no time, is spelt like a date."""
    return text.astype(object).str.fullmatch(_DATE, case=False).astype(bool)


def read_days(text: "pd.Series[str]") -> "pd.Series[Any]":
    """The day of each text. A column that has no reading, or two, is refused."""
    text = text.astype(object)
    _refuse(~is_date(text), text, "is not a valid date")
    numbers = text.str.extract(r"(\d+)\D+(\d+)\D*(\d*)")
    month = text.str.lower().str.extract(MONTH)[0].map(dict(zip(MONTHS, range(1, 13), strict=True)))
    is_named = month.notna()
    numbers[2] = numbers[2].mask(is_named, numbers[1])
    numbers[1] = numbers[1].mask(is_named, month)
    parts = numbers.astype(int)

    # Only dates such as 03/04/2024 leave their order open. The others become day, month, year.
    is_year_first = numbers[0].str.len() == 4
    parts.loc[is_year_first, [0, 2]] = parts.loc[is_year_first, [2, 0]].to_numpy()
    is_open = ~is_named & ~is_year_first
    readings = [
        parts.mask(is_open, parts[order].set_axis(parts.columns, axis=1), axis=0)
        for order in _usual_orders(text[is_open], parts[is_open])
    ]
    best, *others = sorted(map(_assemble, readings), key=lambda days: days.isna().sum())

    _refuse(best.isna() & ~is_open, text, "is not a valid date")
    _refuse(best.isna(), text, "is not a date in the order of the others")
    for other in others:
        if not other.hasnans:
            _refuse_either(text, best, other)
    is_doubtful = best.dt.year > datetime.date.today().year + 1
    is_doubtful &= ~text.str.contains(r"\d{4}")
    _refuse_either(text, best, best.mask(is_doubtful, best - pd.DateOffset(years=100)))
    return best


def _usual_orders(text: "pd.Series[str]", parts: pd.DataFrame) -> list[list[int]]:
    """The places of the day, the month and the year, as people write such dates."""
    orders = [[0, 1, 2]]
    if not text.str.contains(".", regex=False).all():  # Nobody puts the month first with dots.
        orders.append([1, 0, 2])
    # A short year may come first with ISO's hyphens, or where the last number varies more.
    if len(parts) and parts[2].max() < 100:
        n_distinct = parts.nunique()
        if text.str.contains("-").all() or n_distinct[0] < n_distinct[2]:
            orders.append([2, 1, 0])
    return orders


def _assemble(parts: pd.DataFrame) -> "pd.Series[Any]":
    """Dates from their day, month and year. An invalid one is NaT."""
    parts = parts.set_axis(["day", "month", "year"], axis=1)
    latest = datetime.date.today().year + _DOUBTFUL_YEARS
    year = parts["year"].mask(parts["year"] < 100, latest - (latest - parts["year"]) % 100)
    return pd.to_datetime(parts.assign(year=year), errors="coerce")


def _refuse(is_wrong: "pd.Series[bool]", text: "pd.Series[str]", problem: str) -> None:
    if is_wrong.any():
        raise DateError(text[is_wrong].iloc[0], problem)


def _refuse_either(text: "pd.Series[str]", one: "pd.Series[Any]", other: "pd.Series[Any]") -> None:
    differs = one != other
    if differs.any():
        first, second = (days[differs].iloc[0].date() for days in (one, other))
        _refuse(differs, text, f"is ambiguous: it may be {first} or {second}")

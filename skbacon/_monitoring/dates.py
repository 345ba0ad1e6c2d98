"""Read a column of dates in the one order of day, month and year that fits them all."""

from typing import Any

import pandas as pd

# Such as 03/04/2024, which may follow a word such as its weekday.
NUMERIC_DATE = r"^(?:\D+\s)?(\d\d?)\s?[./-]\s?(\d\d?)\s?[./-]\s?(\d\d|\d{4})$"


class DateError(ValueError):
    """A date that is invalid or ambiguous."""

    def __init__(self, value: str, problem: str) -> None:
        super().__init__(
            f"The date {value!r} {problem}. Write dates as year-month-day, such as 2024-03-01."
        )
        self.value = value


def read_dates(text: "pd.Series[str]") -> "pd.Series[Any]":
    """Dates in any spelling. Two readings that both fit the whole column are refused."""
    numbers = text.str.extract(NUMERIC_DATE).dropna()
    readings = [_parse(text, numbers.set_axis(order, axis=1)) for order in _orders(text, numbers)]
    best, *others = sorted(readings, key=lambda dates: dates.isna().sum())
    if best.hasnans:
        row = best.isna().idxmax()
        expected = "a date in the order of the others" if row in numbers.index else "a valid date"
        raise DateError(text[row], f"is not {expected}")
    for other in others:
        if not other.hasnans and (other != best).any():
            row = (other != best).idxmax()
            choices = f"{best[row]:%d %B %Y} or {other[row]:%d %B %Y}"
            raise DateError(text[row], f"is ambiguous: it may be {choices}")
    return best


def _orders(text: "pd.Series[str]", numbers: pd.DataFrame) -> list[list[str]]:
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


def _parse(text: "pd.Series[str]", parts: pd.DataFrame) -> "pd.Series[Any]":
    """The whole column, with its numeric dates read from these parts. A wrong date is NaT."""
    years = ("20" + parts["year"].str.zfill(2)).str[-4:]
    iso = years + "-" + parts["month"] + "-" + parts["day"]
    # pandas would swap a 13th month with the day, in that cell alone.
    iso = iso.where(parts["month"].astype(int) <= 12, "")
    return pd.to_datetime(
        text.mask(text.index.isin(iso.index), iso), format="mixed", errors="coerce"
    )

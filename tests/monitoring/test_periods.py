"""Periods come in the order of time, however they are spelled."""

import numpy as np
import pandas as pd
import polars as pl
import pytest

from skbacon._monitoring.periods import read_periods, read_text_periods

DAYS = pd.to_datetime(["2023-12-25", "2024-01-08", "2024-02-05"])


def group(*text, every=None):
    codes, names = read_text_periods(np.arange(len(text)), pd.Series(text, dtype="string"), every)
    return codes.tolist(), names


def order(periods):
    return list(read_periods(periods, len(periods))[1])


@pytest.mark.parametrize(
    "spelling",
    [
        *["%Y-%m-%d", "%Y/%m/%d", "%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%d.%m.%y", "%m/%d/%y"],
        *["%d-%b-%y", "%d %B %Y", "%b %d, %Y", "%A, %B %d, %Y", "%Y-%m-%d 00:00:00"],
        *["%Y-%m-%dT12:00:00Z", "%m/%d/%Y 12:00:00 AM", "%Y-%m-%d 09:30:11.5+01:00"],
        *[
            "%Y%m%dT001149Z",
            "%d%b%Y",
            "%Y%m%dT0011",
            "%Y-%m-%d_00-11-49",
            "%d/%b/%Y:00:11:49 +0000",
            "%Y-%m-%d 00:11:49.5 +0000 UTC",
            "%Y-%m-%dT00:11:49+01:00[Europe/Paris]",
            "%a %b %d %Y 00:11:49 GMT+0100 (Central European Standard Time)",
            "%a %d/%m/%Y",
            "%a %b %d 10:15:00 %Y",
            "%a %b %d 10:15:00 UTC %Y",
        ],
    ],
)
def test_dates_are_read_in_the_usual_spellings(spelling):
    assert group(*DAYS[[2, 0, 1, 0]].strftime(spelling)) == ([2, 0, 1, 0], list(DAYS.astype(str)))


@pytest.mark.parametrize(
    "names",
    [
        ["-1", "2", "10"],
        ["week 2", "week 9", "week 10"],
        ["2023-W52", "2024-W2", "2024-W10"],
        ["03/24", "04/24", "11/24"],
        [f"week {week}" for week in range(1, 60)],
        ["Q4 2023", "Q1 2024", "Q2 2024"],
        ["12/2023", "1/2024", "10/2024"],
        ["Dec 2023", "February 2024", "Apr 2024"],
        ["Dec-23", "Feb-24", "Apr-24"],
        ["January", "February", "March"],
        ["2024-01-01 09:00", "2024-01-01 13:00", "2024-01-02 01:00"],
    ],
)
def test_other_periods_are_sorted_by_time(names):
    assert group(*names[::-1]) == (list(range(len(names)))[::-1], names)


WRAPPED = [*range(45, 53), *range(1, 9)]


@pytest.mark.parametrize(
    "names",
    [
        WRAPPED,
        [f"wk{week:02}" for week in WRAPPED],
        [52, 1],
        ["December", "January"],
        ["Q3 FY23", "Q4 FY23", "Q1 FY24"],
        ["Q4 23", "Q1 24"],
        ["11/23", "12/23", "01/24", "02/24"],
        [f"{month} FY2024" for month in ("Nov", "Dec", "Jan", "Feb", "Mar")],
        list(pd.date_range("2023-04-01", periods=12, freq="MS").month_name()),
        ["before", "after"],
    ],
)
def test_blocks_keep_the_logs_order(names):
    rows = [name for name in names for _ in range(20)]
    assert order(rows) == order(rows * 3) == names
    assert order(rows[1:] + rows[:1]) == names  # A row came late.


@pytest.mark.parametrize("names", [WRAPPED, ["Q3 FY23", "Q4 FY23", "Q1 FY24"], [1, 2]])
def test_a_log_with_its_latest_rows_first_is_turned_round(names):
    assert order(names[::-1]) == names


def test_blocks_in_an_alphabetical_or_a_random_order_are_sorted():
    days = list(range(1, 31))
    assert order(sorted(days, key=str)) == days
    assert order(np.random.default_rng(0).permutation(days)) == days


def test_ordered_categories_of_polars_keep_their_order():
    assert order(pl.Series(["b", "c", "a", "b"], dtype=pl.Enum(["c", "a", "b"]))) == list("cab")


def test_timestamps_of_any_kind_are_grouped_by_day():
    times = pd.Timestamp("2024-03-01 00:11:49") + pd.to_timedelta(np.arange(9) * 8, "h")
    seconds = np.array([each.timestamp() for each in times])
    for periods in times, seconds, seconds.astype(int) * 1000, seconds / 86_400 + 25_569:
        for given in periods, periods.astype(str):
            codes, index = read_periods(given, 9)
            assert codes.tolist() == [0, 0, 0, 1, 1, 1, 2, 2, 2]
            assert pd.Timestamp(index[0]) == pd.Timestamp("2024-03-01")


@pytest.mark.parametrize(
    ("every", "names"),
    [
        ("day", ["2024-12-29", "2024-12-30", "2025-01-05"]),
        ("week", ["2024-W52", "2025-W01"]),
        ("month", ["2024-12", "2025-01"]),
    ],
)
def test_dates_are_grouped_as_asked(every, names):
    for text in (
        ["2025-01-05T10:00", "2024-12-29T23:00", "2024-12-30T01:00"],
        ["20250105", "20241229", "20241230"],
        ["45662", "45655", "45656"],
    ):
        assert group(*text, every=every)[1] == names


def test_what_belongs_together_is_one_period():
    assert group("2024-01-05", "5 Jan 2024", "2024-01-05 17:31") == ([0, 0, 0], ["2024-01-05"])
    assert group("2024-W09", "2024-W9", "2024-W8") == ([1, 1, 0], ["2024-W8", "2024-W09"])
    assert group("1", "1.0", "01") == ([0, 0, 0], ["1"])
    assert group("1/13/2024 1:00 PM", "1/13/2024 9:00 AM")[0] == [1, 0]


def test_names_without_a_pattern_stay_in_the_logs_order():
    assert group("before", "after", "before") == ([0, 1, 0], ["before", "after"])
    shifts = ["from 6:00 to 14:00", "from 14:00 to 22:00"]
    assert order(np.repeat(shifts, 50)) == shifts


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (["01/01/2024", "01/02/2024"], "'01/02/2024' is ambiguous.*2024-02-01 or 2024-01-02"),
        (["24/01/22", "24/01/29", "24/02/05"], "'24/01/22' is ambiguous.*2022.*2024"),
        (["12/23", "01/24", "12/23"], "'01/24' may be before or after '12/23'"),
        (["Q1 24", "Q4 23", "Q1 24"], "'Q1 24' may be before"),
        (["Jan 6", "Dec 30", "Jan 6"], "'Jan 6' may be before"),
        (["week 1", "week 52", "week 2", "week 1"], "'week 1' may be before.*'week 52'"),
        ([f"15-Apr-{(pd.Timestamp.now().year + 5) % 100}"], "may be 20.* or 19"),
        ([f"W{week % 52 + 1}" for week in range(49, 104)], "'W50' comes again a year later"),
        (["24-01-15"], "'24-01-15' is ambiguous"),
        (["13/01/2024", "14/01/2024", "01/15/2024"], "'01/15/2024' is not a date in the order"),
        (["2024-02-28", "2024-02-30"], "'2024-02-30' is not a valid date"),
        (["2024-02-28", "soon"], "'soon' is not a valid date"),
    ],
)
def test_a_doubtful_date_is_named(text, message):
    with pytest.raises(ValueError, match=message):
        group(*text)


@pytest.mark.parametrize(
    "periods",
    [
        pd.Index([1, 2, 10]),
        pd.Index([1, "2", 10]),
        DAYS,
        DAYS.tz_localize("UTC"),
        DAYS.to_period("W"),
        pd.Index(DAYS.date),
        DAYS.strftime("%d/%m/%Y"),
        pd.CategoricalIndex(["c", "a", "b"], ["c", "a", "b"], ordered=True),
    ],
)
def test_an_index_keeps_the_periods_as_given(periods):
    codes, index = read_periods(pd.Series(periods[[2, 0, 1, 0]]), 4)
    assert (codes.tolist(), list(index)) == ([2, 0, 1, 0], list(periods))


def test_missing_and_countless_periods_are_refused():
    with pytest.raises(ValueError, match="missing at row 1"):
        read_periods([1, None], 2)
    with pytest.raises(ValueError, match="past the limit"):
        read_periods(np.arange(60_000), 60_000)

"""Periods come in the order of time, however they are spelled."""

import numpy as np
import pandas as pd
import pytest

from skbacon._monitoring.periods import read_periods, read_text_periods

DAYS = pd.to_datetime(["2023-12-25", "2024-01-08", "2024-02-05"])


def group(*text):
    codes, names = read_text_periods(pd.Series(text, dtype="string"))
    return codes.tolist(), names


@pytest.mark.parametrize(
    "spelling",
    [
        *["%Y-%m-%d", "%Y/%m/%d", "%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%d.%m.%y", "%m/%d/%y"],
        *["%d-%b-%y", "%d %B %Y", "%b %d, %Y", "%A, %B %d, %Y", "%Y-%m-%d 00:00:00"],
        *["%Y-%m-%dT12:00:00Z", "%m/%d/%Y 12:00:00 AM", "%Y-%m-%d 09:30:11.5+01:00"],
        *["%a %d/%m/%Y", "%a %b %d 10:15:00 %Y", "%a %b %d 10:15:00 UTC %Y"],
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


def test_what_belongs_together_is_one_period():
    assert group("2024-01-05", "5 Jan 2024", "2024-01-05 17:31") == ([0, 0, 0], ["2024-01-05"])
    assert group("1", "1.0", "01") == ([0, 0, 0], ["1"])
    assert group("1/13/2024 1:00 PM", "1/13/2024 9:00 AM")[0] == [1, 0]


def test_names_without_a_pattern_stay_in_the_logs_order():
    assert group("before", "after", "before") == ([0, 1, 0], ["before", "after"])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (["01/01/2024", "01/02/2024"], "'01/02/2024' is ambiguous.*01 February.*02 January"),
        (["24/01/22", "24/01/29", "24/02/05"], "'24/01/22' is ambiguous.*2022.*2024"),
        (["12/23", "01/24"], "'01/24' is ambiguous: it may be before or after '12/23'"),
        (["Q4 23", "Q1 24"], "'Q1 24' is ambiguous"),
        (["Dec 30", "Jan 6"], "'Jan 6' is ambiguous"),
        (["week 52", "week 1", "week 2"], "'week 1' is ambiguous.*'week 52'"),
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

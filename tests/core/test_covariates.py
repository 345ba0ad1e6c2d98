"""Categories in another spelling, and dates as text."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from skbacon import audit_subgroups
from skbacon._core.covariates import UNKNOWN, encode_covariates, find_covariates, read_frame

DAYS = pd.Series(pd.date_range("2023-01-01", periods=400))


def encode(fitted, later):
    columns = find_covariates(read_frame({"x": fitted}, "X"), ["x"], 2)
    return columns[0], encode_covariates(read_frame({"x": later}, "X"), columns)[:, 0]


def test_a_category_in_another_case_is_the_one_that_fits():
    fitted = ["South"] * 5 + ["west"] * 4 + ["a"] * 3 + ["A"] * 2
    _, codes = encode(fitted, ["SOUTH", " West", "A", "a ", "north"])
    assert codes.tolist() == [0, 1, 3, 2, UNKNOWN]


def test_spellings_are_one_category_under_the_most_common():
    fitted = ["PARIS", "Paris", "Paris", " paris", "Le  Mans", "le mans", "Nice", None]
    column, codes = encode(fitted + ["7", "007"] * 3, fitted)
    assert column["categories"] == ["Paris", "007", "7", "Le Mans"]
    assert_array_equal(codes, [0, 0, 0, 0, 3, 3, UNKNOWN, np.nan])


def test_a_typed_table_is_audited_as_a_clean_one():
    random = np.random.default_rng(0)
    clean = random.choice(["Paris", "Lyon"], 600)
    typed = np.where(random.random(600) < 0.3, np.char.upper(clean) + " ", clean)
    y = random.random(600) < np.where(clean == "Paris", 0.5, 0.2)
    found, expected = (audit_subgroups(y, np.full(600, 0.2), {"city": x}) for x in (typed, clean))
    pd.testing.assert_frame_equal(found, expected)


@pytest.mark.parametrize(
    "form", ["%Y-%m-%d", "%Y-%m-%dT%H:%M:%SZ", "%d/%m/%Y", "%m/%d/%y", "%d %b %Y"]
)
def test_a_few_dates_are_read_in_the_order_of_the_fit(form):
    text = DAYS.dt.strftime(form).tolist()
    _, seconds = encode([*text, "unknown"], [text[1], "unknown", None])
    assert_array_equal(seconds, [DAYS[1].timestamp(), np.nan, np.nan])
    assert np.isnan(encode(text, ["unknown"])[1]).all()


def test_dates_as_text_are_audited():
    days = DAYS.repeat(3)
    y = np.random.default_rng(0).random(1200) < np.where(days > "2023-11-01", 0.5, 0.1)
    found, expected = (
        audit_subgroups(y, np.full(1200, 0.1), {"day": each})
        for each in (days.dt.strftime("%d.%m.%Y"), days)
    )
    assert found["subgroup"][0].startswith("day > 2023-1")
    pd.testing.assert_frame_equal(found, expected)


def test_dates_that_have_two_readings_are_refused_and_versions_are_no_dates():
    with pytest.raises(ValueError, match=r"column 'x'.*ambiguous"):
        encode(["01/02/2024", "03/04/2024"], [])
    assert encode(["1.14.10", "1.14.10", "1.15.11"], ["1.14.10"])[0]["kind"] == "category"

import datetime
import decimal

import numpy as np
import pandas as pd
import polars as pl
import pytest
from matplotlib.figure import Figure
from scipy.special import expit, logit, softmax
from scipy.stats import binomtest

from skbacon import SubgroupDisplay, audit_subgroups
from skbacon._core.covariates import encode_covariates, find_covariates, read_frame
from skbacon._metrics.audit.counts import expected_interval, log_p_value
from skbacon._metrics.audit.search import make_families, rank_subgroups

N = 6000


@pytest.fixture(scope="module")
def rows():
    random = np.random.default_rng(0)
    age = random.integers(18, 95, N)
    return pd.DataFrame(
        {
            "age": age,
            "near_age": age + random.normal(0, 3, N),
            "sex": random.choice(["F", "M", None], N),
            "site": pd.Categorical(random.choice(list("abcdefgh"), N)),
            "urgent": pd.array(random.choice([True, False, False, None], N), "boolean"),
            "day": pd.Timestamp("2020-01-01") + pd.to_timedelta(random.integers(0, 20, N), "D"),
            "stay": pd.to_timedelta(random.integers(1, 9, N), "D"),
            "dose": pd.array(random.choice([1, 2, 3, 4, None], N), "Int64"),
            "id": [f"row {row}" for row in range(N)],
        }
    )


def draw(shift, seed=1):
    random = np.random.default_rng(seed)
    log_odds = random.normal(-2, 0.7, N)
    return random.random(N) < expit(log_odds + np.asarray(shift, float)), expit(log_odds)


def failing(table):
    return table.query("p_value <= 0.05")["subgroup"].tolist()


@pytest.mark.parametrize(
    ("text", "members"),
    [
        ("age > 75", lambda rows: rows.age > 75),
        ("age > 75 and sex = F", lambda rows: (rows.age > 75) & (rows.sex == "F")),
        ("age > 40 and age <= 56", lambda rows: rows.age.between(41, 56)),
        ("sex is missing and site = c", lambda rows: rows.sex.isna() & (rows.site == "c")),
        ("urgent = True", lambda rows: rows.urgent.fillna(False)),
        ("day > 2020-01-16", lambda rows: rows.day > "2020-01-16"),
        ("stay <= 2 days", lambda rows: rows.stay <= "2D"),
        ("dose = 3", lambda rows: rows.dose.fillna(0) == 3),
        ("dose is missing", lambda rows: rows.dose.isna()),
        ("all rows", lambda rows: rows.age > 0),
    ],
)
def test_one_fault_is_one_finding_with_its_own_counts(rows, text, members):
    members = members(rows).to_numpy(bool)
    y, risk = draw(2.5 * members)
    table = audit_subgroups(y, risk, rows)
    assert table["subgroup"].tolist() == [text]
    found, expected = table.iloc[0], risk[members].sum()
    assert (found.n_rows, found.observed) == (members.sum(), y[members].sum())
    assert [found.expected, found.ratio] == pytest.approx([expected, found.observed / expected])
    assert 1 < found.ratio_low < expit(logit(risk) + 2.5)[members].sum() / expected
    assert found.ratio_high > expit(logit(risk) + 2.5)[members].sum() / expected


def test_a_gradual_fault_is_listed_once_for_each_direction(rows):
    y, risk = draw((rows.age - 45) / 8)
    table = audit_subgroups(y, risk, rows[["age", "sex", "site"]])
    older, younger = table.query("subgroup != 'all rows'").itertuples()
    assert (older.subgroup[:5], younger.subgroup[:6]) == ("age >", "age <=")
    assert older.ratio > 1 > younger.ratio


def test_separate_faults_are_all_found_and_polars_agrees(rows):
    y, risk = draw(2 * (rows.site == "a") - 3 * (rows.site == "b") + 2 * (rows.stay > "7D"))
    table = audit_subgroups(y, risk, rows)
    assert {"site = a", "site = b"} < set(failing(table))
    assert any("stay = 8 days" in text for text in failing(table))
    assert table["p_value"].is_monotonic_increasing
    pd.testing.assert_frame_equal(audit_subgroups(y, risk, pl.from_pandas(rows)), table)
    assert len(audit_subgroups(y, risk, rows, max_findings=2)) == 2


@pytest.mark.parametrize("mean", [-7, -4, 0])
def test_tails_match_the_exact_distribution(mean):
    log_odds, exact = np.random.default_rng(0).normal(mean, 1.5, 50), np.ones(1)
    for chance in expit(log_odds):
        exact = np.convolve(exact, [1 - chance, chance])
    tails = 2 * np.minimum(exact.cumsum(), exact[::-1].cumsum()[::-1])
    for count in np.flatnonzero(tails < 0.05):
        assert 0.9 < np.exp(log_p_value(log_odds, count)) / tails[count] < 1.3


@pytest.mark.parametrize("count", [0, 3, 40, 80])
def test_with_equal_chances_the_interval_is_clopper_and_pearsons(count):
    exact = 80 * np.array(binomtest(count, 80).proportion_ci(0.999))
    assert expected_interval(np.full(80, -3.0), count, 0.001) == pytest.approx(exact, rel=0.03)


def test_the_budgets_of_all_that_can_be_tested_sum_to_one(rows):
    frame = read_frame(rows, "rows")
    columns = find_covariates(frame, frame.columns, 50)
    families = make_families(columns, encode_covariates(frame, columns), 50)
    assert sum(each.alpha_share + each.finer().alpha_share for each in families) == pytest.approx(1)
    y, risk = draw(0)
    for candidate in rank_subgroups(families, y[:, None], risk[:, None], 100)[:5]:
        first, second, budget = candidate.family
        sizes = first.holds[:, first.bins] @ second.holds[:, second.bins].T.astype(float)
        assert candidate.n_tests == (sizes >= 100).sum() / budget


def test_the_level_holds_for_rare_events_in_small_subgroups(rows):
    random, few = np.random.default_rng(0), rows.loc[:999, ["age", "site", "sex"]]
    risk = expit(random.normal(-6, 1.5, 1000))
    tables = [
        audit_subgroups(random.random(1000) < risk, risk, few, min_rows=5, max_findings=1)
        for _ in range(60)
    ]
    assert sum(bool(failing(table)) for table in tables) <= 3


def test_copies_of_a_row_are_no_evidence_if_they_share_a_group(rows):
    (y, risk), copies = draw(0), np.arange(600).repeat(10)
    arguments = y[copies], risk[copies], rows.iloc[copies]
    assert failing(audit_subgroups(*arguments, max_findings=1))
    assert not failing(audit_subgroups(*arguments, groups=copies))


def test_more_classes(rows):
    random, names = np.random.default_rng(0), np.array(["x", "y", "z"])
    logits, is_off = random.normal(0, 2, (N, 3)), (rows.site == "d").to_numpy()[:, None]
    proba, noise = softmax(logits, 1), random.gumbel(size=(N, 3))
    y = names[(logits + is_off * [0, 0, 2] + noise).argmax(1)]
    table = audit_subgroups(y, proba, rows)
    assert table[["subgroup", "label"]].to_numpy().tolist() == [["site = d", "z"]]
    one = audit_subgroups(y, proba, rows, pos_label="x").iloc[0]
    assert (one.subgroup, one.observed) == ("site = d", (y[is_off[:, 0]] == "x").sum())
    y = names[(logits / (1 + 2 * is_off) + noise).argmax(1)]
    assert audit_subgroups(y, proba, rows).loc[0, "label"] == "predicted class"


def test_a_vector_is_the_risk_of_the_positive_label(rows):
    y, risk = draw(2 * (rows.site == "a"))
    named = audit_subgroups(np.where(y, "fraud", "ok"), risk, rows, pos_label="fraud")
    pd.testing.assert_frame_equal(named, audit_subgroups(y, risk, rows))


@pytest.mark.parametrize(
    ("pair", "text"),
    [
        ([datetime.date(2021, 3, 4), datetime.date(2020, 1, 1)], "x0 = 2021-03-04"),
        (pd.to_datetime(["2021-03-04 06:30+01:00", "2020-01-01 00:00+01:00"]), "03-04 05:30:00"),
        ([decimal.Decimal("1.5"), decimal.Decimal(2)], "x0 = 1.5"),
        (np.float32([0.1, 0.2]), "x0 = 0.1"),
        ([np.inf, 1.0], "x0 = inf"),
        (["a", 1], "x0 = a"),
    ],
)
def test_other_kinds_of_values(pair, text):
    y = np.r_[np.ones(100), np.arange(100) < 10].astype(int)
    table = audit_subgroups(y, np.full(200, 0.1), pd.Series(pair).repeat(100))
    assert table["subgroup"][0].endswith(text)


def test_certain_forecasts_give_finite_figures():
    table = audit_subgroups(np.arange(200) < 150, np.repeat([1.0, 0.0], 100), np.arange(200))
    assert table["p_value"][0] == 0
    assert np.isfinite(table.drop(columns="subgroup")).all(axis=None)


def test_bad_input(rows):
    y, risk = draw(0)
    with pytest.raises(ValueError, match="features has 10 rows"):
        audit_subgroups(y, risk, rows[:10])
    for frame in pd.DataFrame, pl.DataFrame:
        with pytest.raises(TypeError, match="'tags' holds lists"):
            audit_subgroups(y, risk, frame({"tags": [[1, 2]] * N}))
    with pytest.warns(UserWarning, match="fewer than min_rows"):
        table = audit_subgroups(y[:20], risk[:20], rows[:20])
    assert table.empty
    assert "Too few" in SubgroupDisplay(table).plot(ax=Figure().subplots()).ax_.get_title()


def test_the_plot_keeps_names_as_text_and_inside_the_figure(rows):
    y, risk = draw(2 * ((rows.site == "a") & (rows.sex == "F")))
    names = {"site": r"$\bad{$", "sex": "a very long name of a column " * 4}
    ax = Figure((5.6, 2), layout="constrained").subplots()
    SubgroupDisplay.from_predictions(y, risk, rows.rename(columns=names), ax=ax, name="$^$")
    ax.figure.draw_without_rendering()
    (label,) = ax.get_yticklabels()
    assert label.get_text().endswith("= F\nand \\$\\bad{\\$ = a")
    assert label.get_window_extent().x0 >= 0
    assert ax.get_position().width > 0.5


def test_an_audit_that_can_test_no_subgroup_says_so():
    with pytest.warns(UserWarning, match="only all the rows together"):
        table = audit_subgroups(np.arange(200) % 2, [0.5] * 200, {"state": list("abcde") * 40})
    assert table["subgroup"].tolist() == ["all rows"]

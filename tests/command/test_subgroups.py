"""The command on a table with columns that describe each row."""

import datetime
import json
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit

from skbacon import SubgroupCalibrator, save_calibrator
from skbacon.__main__ import main
from skbacon._command import delimited
from skbacon._command.features import find_kind, read_features
from skbacon._command.tables import read_table
from skbacon._report import choosing
from skbacon._report.findings import RAW

pytestmark = pytest.mark.usefixtures("_no_page")
FIT = "risks.csv --label y --input proba --columns risk"


def make_table(path="risks.csv", n_rows=3000, seed=0):
    """Risks that are right at two sites. At 007, the odds are five times as high."""
    random = np.random.default_rng(seed)
    z, site = random.normal(-2, 1, n_rows), random.choice(["007", "7", "NA"], n_rows)
    truth = expit(z + np.log(5) * (site == "007"))
    age = np.where(random.random(n_rows) < 0.1, np.nan, random.integers(20, 90, n_rows))
    y = np.where(random.random(n_rows) < truth, "yes", "no")
    table = pd.DataFrame({"risk": expit(z).round(6), "Site": site, "age": age, "y": y})
    table.to_csv(path, index=False)
    return table, truth


def run(line):
    main([*line.split(), "--json", "figures.json"])
    return json.loads(Path("figures.json").read_text(encoding="utf-8"))


def test_by_finds_the_subgroup_and_changes_no_probability(capsys):
    make_table()
    assert run(f"{FIT} --write plain.csv")["test"]["passes"]
    capsys.readouterr()
    found = run(f"{FIT} --by age site --write audited.csv")
    assert found["subgroups"][0]["subgroup"] == "Site = 007"
    assert not found["test"]["passes"]
    assert "passes" not in capsys.readouterr().out
    assert Path("audited.csv").read_bytes() == Path("plain.csv").read_bytes()


def test_a_model_that_adjusts_reads_its_columns_in_any_chunk(monkeypatch, capsys):
    make_table()
    new, truth = make_table("new.csv", n_rows=60, seed=1)
    found = run(f"{FIT} --adjust-for site age --save model.skops --write own.csv")
    assert found["recommended"] == "Subgroup"
    own = pd.read_csv("own.csv", dtype={"Site": str}).query("Site == '007'")
    assert own["risk"].mean() == pytest.approx((own["y"] == "yes").mean(), abs=0.01)

    # The last chunk has only digits for a site, and no age.
    new.loc[59, ["Site", "age"]], truth = ["7", np.nan], truth[:59]
    new.rename(columns=str.upper).iloc[:, ::-1].to_csv("new.csv", index=False)
    monkeypatch.setattr(delimited, "CHUNK_CHARACTERS", 300)
    run("--load model.skops --apply new.csv --write out.csv")
    written = pd.read_csv("out.csv")["RISK"]
    assert_allclose(written[:59], truth, atol=0.06)
    exec(found["code"], built := {})
    assert_allclose(written, built["model"].predict_proba(new)[:, 1], atol=1e-6)

    new.drop(columns="age").to_csv("new.csv", index=False)
    with pytest.raises(SystemExit, match="1"):
        run("--load model.skops --apply new.csv --write out.csv")
    assert "no column 'age'" in capsys.readouterr().err


def test_the_audited_rows_are_those_that_are_scored(monkeypatch):
    make_table(n_rows=4000)
    make_table("test.csv", n_rows=2000, seed=1)
    monkeypatch.setattr(choosing, "_SCORED_ROWS", 500)
    monkeypatch.setattr(choosing, "_MAX_SCORED_ROWS", 1500)
    for flags in "", "--test test.csv":
        found = run(f"{FIT} --by site {flags}")
        assert found["n_scored_rows"] == 1500
        assert found["subgroups"][0]["subgroup"] == "Site = 007"


def test_the_rows_to_score_on_may_spell_a_column_otherwise():
    make_table(n_rows=200)
    make_table("test.csv", 200, 1)[0].rename(columns=str.upper).to_csv("test.csv", index=False)
    found = run(f"{FIT} --adjust-for site --by site --test test.csv")
    assert found["n_scored_rows"] == 200
    assert "Subgroup" in found["calibrators"]


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--by Y", "labels cannot make subgroups"),
        ("--adjust-for y", "labels cannot make subgroups"),
        ("--adjust-for risk", "is a score"),
        ("--groups site", "at least 10 groups"),
        ("--groups age", "Give every row a group"),
        ("--by height", "no column 'height'"),
        ("--adjust-for age --adapt --save model.skops", "cannot adapt"),
    ],
)
def test_columns_that_cannot_serve_are_refused(flags, cause, capsys):
    make_table(n_rows=60)
    with pytest.raises(SystemExit):
        run(f"{FIT} {flags}")
    assert cause in capsys.readouterr().err


def read(cells, kind=None):
    Path("table.csv").write_text("".join(f"a;{each}\n" for each in ["x", *cells]), encoding="utf-8")
    table = read_table(Path("table.csv"), ["x"])
    values = read_features(table, {"x": kind or find_kind(table, "x")})["x"]
    return [None if pd.isna(each) else each for each in values]


MARCH = [pd.Timestamp("2024-03-02"), pd.Timestamp("2024-03-13"), None]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["1,5", " 20 ", "NA", ""], [1.5, 20, None, None]),
        (["1,098", "2,500"], [1.098, 2.5]),
        (["950.5", "1,098.5"], [950.5, 1098.5]),
        (["4.200", "0,2", "1.000.000,5"], [4200, 0.2, 1000000.5]),
        (["950,5", "1\xa0098,5"], [950.5, 1098.5]),
        (["New York", "New\xa0York"], ["New York"] * 2),
        (["4.200", "1.5"], [4.2, 1.5]),
        (["15/04/66", "15-Apr-08"], [pd.Timestamp("1966-04-15"), pd.Timestamp("2008-04-15")]),
        (["15.04.66", "1.5.08"], [pd.Timestamp("1966-04-15"), pd.Timestamp("2008-05-01")]),
        (["1.2.10", "1.3.11"], ["1.2.10", "1.3.11"]),
        (["41", "?", "unknown"], [41, None, None]),
        (["Paris", "?", "unknown"], ["Paris", "?", "unknown"]),
        (["007", "7", ""], ["007", "7", None]),
        (["NA", "None", "EU ", ""], ["NA", "None", "EU", None]),
        (["TRUE", "false", ""], [True, False, None]),
        (["2024-03-02", "2024-03-13T01:00+01:00", ""], MARCH),
        (["02/03/2024", "13/03/2024", ""], MARCH),
        (["3/2/24", "3/13/24", "NULL"], MARCH),
        (["2 March 2024", "Mar 13, 2024", ""], MARCH),
        (["", ""], [None, None]),
    ],
)
def test_a_columns_cells_are_read_as_what_they_are(cells, values):
    assert read(cells * 2) == values * 2


@pytest.mark.parametrize(("score", "income"), [("0,2", 4200), ("0.2", 4.2)])
def test_the_other_columns_say_what_a_point_marks(score, income):
    Path("table.csv").write_text(f"p;income\n{score};4.200\n{score};950\n")
    table = read_table(Path("table.csv"), ["p"])
    assert read_features(table, {"income": "number"})["income"].tolist() == [income, 950]


def test_all_chunks_read_dates_in_one_order(monkeypatch):
    days = pd.date_range("2024-02-01", periods=20).repeat(10)
    table = pd.DataFrame({"z": np.tile([-1.0, 1.0], 100) + (days.day > 6), "day": days})
    model = SubgroupCalibrator(scores="z").fit(table, days.day > 6)
    save_calibrator(model, "model.skops")
    table.assign(day=days.strftime("%d/%m/%Y")).to_csv("new.csv", index=False)
    monkeypatch.setattr(delimited, "CHUNK_CHARACTERS", 1000)
    run("--load model.skops --apply new.csv --write out.csv")
    assert_allclose(pd.read_csv("out.csv")["z"], model.predict_proba(table)[:, 1], atol=1e-6)


def test_text_among_numbers_is_named():
    with pytest.warns(UserWarning, match=r"row 4, column 'x' has '3\+'.*read as categories"):
        assert read(["1", "2", "3+"] * 2) == ["1", "2", "3+"] * 2
    with pytest.warns(UserWarning, match="such as '71 kg'.*without units"):
        read(["71 kg", "80 kg"])


@pytest.mark.parametrize(
    ("cells", "kind", "cause"),
    [
        (["1/1/2024", "02/03/2024"], None, "row 3.*ambiguous"),
        (["2024-03-02", "2024-13-45"], None, "row 3.*not a valid date"),
        (["2024-03-02", "2024"], "date", "row 3.*Write a date"),
        (["950", "1,098"], None, "row 3.*decimals or thousands"),
        (["1,5", "4.200", "0.5"], None, "row 2.*Use one mark"),
        (["$950", "$10.50"], None, "row 2.*plain number"),
        (["1", "old"], "number", "row 3.*plain number"),
        (["1", "2"], "boolean", "row 3.*true or false"),
        (["1 day", "5"], "duration", "row 3.*Write a duration"),
    ],
)
def test_a_cell_that_is_not_of_its_columns_kind_is_named(cells, kind, cause):
    with pytest.raises(ValueError, match=cause):
        read(cells, kind)


def test_a_model_from_python_gets_every_kind_of_column_from_csv_and_parquet():
    random = np.random.default_rng(0)
    flags = random.integers(2, size=(2000, 5))
    table = pd.DataFrame(
        {
            "z": random.normal(size=2000),
            "flag": flags[:, 0] == 1,
            "code": pd.Categorical(flags[:, 1] * 7),
            "day": pd.Timestamp("2024-03-01", tz="Asia/Tokyo") + flags[:, 2] * pd.Timedelta("1h"),
            "born": [datetime.date(1990 + each, 1, 1) for each in flags[:, 3].tolist()],
            "stay": flags[:, 4] * pd.Timedelta("30h"),
        }
    )
    y = table["z"] + 2 * flags.sum(1) - 5 > random.logistic(size=2000)
    save_calibrator(model := SubgroupCalibrator(scores="z").fit(table, y), "model.skops")
    table.to_csv("new.csv", index=False)
    table.to_parquet("new.parquet")
    for path in "new.csv", "new.parquet":
        run(f"--load model.skops --apply {path} --write out.csv")
        assert_allclose(pd.read_csv("out.csv")["z"], model.predict_proba(table)[:, 1], atol=1e-6)
    stored = read_table(Path("new.parquet"), [])
    kinds = {name: find_kind(stored, name) for name in table.columns[1:]}
    assert kinds == model.feature_types_ | {"code": "number"}


@pytest.mark.parametrize("n_scored", [30_000, 250])
def test_a_patients_visits_give_no_false_gain_and_widen_the_intervals(n_scored, monkeypatch):
    patients = make_table(n_rows=150)[0].assign(patient=np.arange(150) * 7, risk=0.25)
    visits = patients.loc[patients.index.repeat(10)].reset_index(drop=True)
    visits["risk"] += np.random.default_rng(0).uniform(-0.01, 0.01, 1500)
    visits["age"] = np.random.default_rng(1).uniform(20, 90, 1500)
    visits.to_csv("risks.csv", index=False)
    monkeypatch.setattr(choosing, "_SCORED_ROWS", n_scored)
    monkeypatch.setattr(choosing, "_MAX_SCORED_ROWS", n_scored)
    alone = run(FIT)
    linked = run(f"{FIT} --adjust-for patient age")
    assert linked["recommended"] == RAW

    found = run(f"{FIT} --adjust-for patient age --groups patient --write out.csv")
    assert found["recommended"] == RAW
    assert found["test"]["passes"]

    def widths(each):
        loss, shift = each["calibrators"][RAW], each["risk"]["summary"][RAW]["intercept"]
        return np.r_[loss["log_loss_high"] - loss["log_loss_low"], shift["high"] - shift["low"]]

    assert_allclose(widths(found) / widths(alone), 10**0.5, rtol=0.3)
    if n_scored > len(visits):  # Or the two runs score different samples.
        assert_allclose(widths(linked), widths(found), rtol=0.15)


def test_the_code_passes_the_groups_and_an_emptied_column_is_warned_of(capsys):
    table = make_table()[0].assign(id=np.arange(3000) // 2)
    table.to_csv("risks.csv", index=False)
    table.assign(Site="").to_csv("new.csv", index=False)
    found = run(f"{FIT} --adjust-for site --groups ID --save model.skops")
    assert "groups=table['id']" in found["code"]
    exec(found["code"], {})
    run("--load model.skops --apply new.csv --write out.csv")
    assert "'Site' is empty or an unknown category in 100%" in capsys.readouterr().err


def test_missing_ids_are_warned_of(capsys):
    ids = ["NA"] * 40 + list(range(260))
    make_table(n_rows=300)[0].assign(id=ids).to_csv("risks.csv", index=False)
    run(f"{FIT} --groups id")
    assert re.search("40 rows .* 'NA' count as one group", capsys.readouterr().err)


def test_a_column_of_similarities_is_calibrated_without_temperature_scaling():
    make_table(n_rows=300)
    found = run("risks.csv --label y --input logits --columns risk --save model.skops")
    assert list(found["calibrators"]) == [RAW, "Logit"]
    assert found["recommended"] == "Logit"

import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit, logit, softmax
from scipy.stats import multivariate_normal
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

from skbacon import (
    Abstainer,
    GuaranteedThreshold,
    LogitCalibrator,
    PriorAdapter,
    SetPredictor,
    SubgroupCalibrator,
    load_calibrator,
    save_calibrator,
    to_torch,
)
from skbacon._calibration.subgroups.priors import _PRIOR_SDS, posterior


def make_rows(n_rows, seed):
    random = np.random.default_rng(seed)
    days = pd.to_timedelta(random.integers(0, 700, n_rows), "D")
    return pd.DataFrame(
        {
            "score": random.normal(-1, 1.5, n_rows),
            "age": random.integers(18, 95, n_rows),
            "site": random.choice(list("abcd"), n_rows),
            "urgent": random.random(n_rows) < 0.4,
            "day": pd.Timestamp("2020-01-01") + days,
            "dose": np.where(random.random(n_rows) < 0.2, np.nan, random.lognormal(size=n_rows)),
        }
    )


def draw(log_odds, seed=0):
    return np.asarray(log_odds > np.random.default_rng(seed).logistic(size=len(log_odds)))


def fit(X, y, *arguments, **options):
    return SubgroupCalibrator(scores="score", **options).fit(X, y, *arguments)


def loss(proba, log_odds):
    """The log loss that is expected under the true log odds."""
    return -np.mean(expit(log_odds) * np.log(proba[:, 1]) + expit(-log_odds) * np.log(proba[:, 0]))


def plain(model, X):
    return model.score_calibrator_.predict_proba(X[["score"]])


def change(model, X):
    return np.diff(model.predict_log_proba(X))[:, 0] - logit(plain(model, X)[:, 1])


def truth(X):
    return X.score + 1.5 * (X.site == "a") + (X.age - 55) / 25


X, NEW = make_rows(3000, 1), make_rows(3000, 2)
Y = draw(truth(X))


@pytest.fixture(scope="module")
def model():
    return fit(X, Y)


@pytest.mark.parametrize(
    ("feature", "error"),
    [
        ("site", lambda X: 2.0 * (X.site == "a")),
        ("age", lambda X: ((X.age - 55) / 25) ** 2),
        ("day", lambda X: 2.0 * (X.day > "2021-06-01")),
        ("dose", lambda X: 2.0 * X.dose.isna()),
        ("site and urgent", lambda X: 2.0 * ((X.site < "c") ^ X.urgent)),
        ("urgent", lambda X: -0.9 * (X.score + 1) * X.urgent),
    ],
)
def test_it_names_the_fault_and_repairs_most_of_it(feature, error):
    model, true = fit(X, draw(X.score + error(X))), NEW.score + error(NEW)
    best = loss(expit(np.c_[-true, true]), true)
    assert loss(model.predict_proba(NEW), true) - best < (loss(plain(model, NEW), true) - best) / 4
    assert model.effects_["feature"][0] == feature


@pytest.mark.parametrize("n_rows", [100, 500, 3000])
def test_useless_columns_cost_almost_nothing(n_rows):
    for seed in range(4):
        model = fit(X[:n_rows], draw(X.score[:n_rows], seed))
        assert loss(model.predict_proba(NEW), NEW.score) < 1.002 * loss(
            plain(model, NEW), NEW.score
        )


def test_a_reader_gets_the_predictions_from_the_effects():
    rows = X[["score", "age", "urgent"]]
    model = fit(rows, draw(X.score * (1 + X.urgent) + (X.age > 60) * (1.0 + 2 * X.urgent)))
    before, total = logit(plain(model, rows)[:, 1]), np.zeros(len(rows))
    assert {"age", "age and urgent"} < set(model.effects_["feature"])
    assert model.effects_["slope"].max() > 0.1
    for effect in model.effects_.itertuples():
        holds = rows.eval(effect.subgroup.replace(" = ", " == ") if effect.feature else "age > 0")
        assert holds.sum() == effect.n_rows
        total += holds * (np.log(effect.odds_ratio) + effect.slope * (before - model.pivot_))
    assert_allclose(change(model, rows), total, atol=1e-5)


def test_the_posterior_is_that_of_a_mixture_of_gaussians():
    random = np.random.default_rng(0)
    basis, curvatures = random.normal(size=(5, 3)), random.uniform(5, 50, 5)
    errors, noise = random.normal(0, 0.5, 5), np.diag(1 / curvatures)
    priors = [size**2 * basis @ basis.T for size in _PRIOR_SDS]
    densities = [multivariate_normal(cov=prior + noise).pdf(errors) for prior in priors]
    means = [prior @ np.linalg.solve(prior + noise, errors) for prior in priors]
    evidence, values = posterior((errors * curvatures)[:, None], curvatures[:, None], basis)
    assert_allclose(
        np.exp(evidence), np.mean(densities) / multivariate_normal(cov=noise).pdf(errors)
    )
    assert_allclose(values[:, 0], np.average(means, 0, densities))


@pytest.mark.parametrize("value", ["never seen", None, 7])
@pytest.mark.filterwarnings("ignore:The column 'site' is empty")
def test_an_unseen_category_gets_no_correction(model, value):
    alone, new = fit(X, Y, features="site"), NEW.assign(site=value)
    assert_allclose(
        alone.predict_proba(new), LogitCalibrator().fit(X.score, Y).predict_proba(new.score)
    )
    assert np.corrcoef(change(model, new), new.age)[0, 1] > 0.9


@pytest.mark.filterwarnings("ignore:The column 'site' is empty")
def test_an_unseen_category_is_not_sharpened_as_the_known_ones_are():
    model = fit(X, draw(X.score + 3 * (X.site == "a") - 3 * (X.site == "b") + X.age / 100))
    assert model.effects_["slope"].iloc[-1] > 0.5
    new = NEW.assign(site="never seen")
    assert abs(np.polyfit(new.score, change(model, new), 1)[0]) < 0.05


def test_ids_change_nothing_even_if_the_rows_are_sorted_by_label(model):
    numbers = 10_000 + 3 * np.argsort(np.argsort(Y)) // 2
    ids = {"number": numbers, "text": [f"patient {number}" for number in numbers]}
    with_ids = fit(X.assign(**ids), Y)
    assert_allclose(with_ids.predict_proba(NEW.assign(**ids)), model.predict_proba(NEW))
    assert b"patient" not in pickle.dumps(with_ids)


def test_frames_and_orders_change_nothing(model):
    expected, rows = model.predict_proba(NEW), np.random.default_rng(0).permutation(len(X))
    other = fit(pl.from_pandas(X.iloc[rows, ::-1]), pl.Series(Y[rows]))
    assert_allclose(other.predict_proba(NEW), expected, atol=1e-4)
    for new in pl.from_pandas(NEW), NEW.iloc[:, ::-1].assign(more=1), NEW.convert_dtypes():
        assert_allclose(model.predict_proba(new), expected)
    assert_allclose(model.predict_proba(NEW[7:8]), expected[7:8], atol=1e-6)
    kinds = "number", "category", "boolean", "date", "number"
    assert model.feature_types_ == dict(zip(X.columns[1:], kinds, strict=True))


def test_a_weight_is_a_number_of_copies():
    weights = np.random.default_rng(0).integers(0, 4, len(X))
    copies = np.arange(len(X)).repeat(weights)
    expected = fit(X.iloc[copies], Y[copies]).predict_proba(NEW)
    assert_allclose(fit(X, Y, weights).predict_proba(NEW), expected, atol=1e-4)


def test_a_table_of_counts():
    counts = pd.DataFrame({"score": 0.0, "site": list("aabbcc")})
    model = fit(counts, [0, 1] * 3, [900, 100, 700, 300, 500, 500])
    assert_allclose(model.predict_proba(counts[::2])[:, 1], [0.1, 0.3, 0.5], atol=0.01)


def test_related_rows_count_as_less_evidence():
    people = np.arange(200).repeat(15)
    rows, y = X.iloc[people].reset_index(drop=True), draw(X.score)[people]
    rows["score"] += NEW.score / 100
    assert change(fit(rows, y), NEW).std() < 0.2
    assert change(fit(X[:200], y[::15], np.full(200, 1000)), NEW).std() < 0.2
    rows["dose"] = NEW.dose  # Now no two rows are equal.
    assert change(fit(rows, y), NEW).std() < 0.2
    assert change(fit(rows, y, None, people), NEW).std() < 0.2


def test_cross_fitted_rows_come_from_a_fit_on_the_others():
    rows, y, groups = X[:900], Y[:900], np.arange(900) % 2
    model = SubgroupCalibrator(scores="score")
    proba = model.fit_predict_proba(rows, y, groups=groups)
    expected = fit(rows[1::2], y[1::2], None, groups[1::2]).predict_proba(rows[::2])
    assert_allclose(proba[::2], expected, atol=1e-6)
    assert_allclose(model.predict_proba(NEW), fit(rows, y, None, groups).predict_proba(NEW))


def test_more_classes_in_named_columns_with_a_mask():
    random, names = np.random.default_rng(0), ["pos", "neg", "mid"]
    logits = random.normal(0, 1.5, (3000, 3))
    logits[::10, 0] = -np.inf
    true = logits + 2 * np.outer(X.site == "a", [0, 0, 1])
    y = np.take(names, (true + random.gumbel(size=true.shape)).argmax(1))
    rows = pd.DataFrame(logits, columns=names).assign(site=X.site, age=X.age)
    model = SubgroupCalibrator(scores=names).fit(rows[:2000], y[:2000])
    proba = model.predict_proba(rows[2000:])
    assert model.classes_.tolist() == names[::-1]
    assert np.abs(proba - softmax(true[2000:], 1)[:, ::-1]).mean() < 0.025
    assert proba[::10, 2].max() < 1e-6
    top = model.effects_.nlargest(1, "odds_ratio").iloc[0]
    assert (top.subgroup, top.label) == ("site = a", "mid")


def test_a_single_column_is_paired_by_its_name(model):
    rows, new = (each.rename(columns={"score": "fraud"}) for each in (X, NEW))
    named = SubgroupCalibrator(scores="fraud").fit(rows, np.where(Y, "fraud", "ok"))
    assert_allclose(named.predict_proba(new)[:, ::-1], model.predict_proba(NEW), atol=1e-3)


def test_an_estimator_gets_its_own_columns_and_must_not_change():
    inner = LogisticRegression().fit(NEW[["score"]], draw(truth(NEW), 1))
    model = pickle.loads(pickle.dumps(SubgroupCalibrator(inner).fit(X, Y)))
    assert loss(model.predict_proba(NEW), truth(NEW)) < 0.9 * loss(
        inner.predict_proba(NEW[["score"]]), truth(NEW)
    )
    assert clone(model).estimator is model.estimator
    model.estimator.fit(X[["score"]], Y)
    with pytest.raises(ValueError, match="has been refitted"):
        model.predict(NEW)


def test_a_search_over_a_pipeline_finds_the_column():
    rename = FunctionTransformer(lambda rows: rows.rename(columns=str.upper))
    pipeline = make_pipeline(rename, SubgroupCalibrator(scores="SCORE"))
    grid = {"subgroupcalibrator__features": [[], ["DOSE"], ["AGE"]]}
    search = GridSearchCV(pipeline, grid, scoring="neg_log_loss", cv=2, error_score="raise")
    assert search.fit(X[:1000], Y[:1000]).best_index_ == 2


def test_under_the_wrappers_and_in_a_saved_file(model, tmp_path):
    y, proba = draw(truth(NEW), 1), model.predict_proba(NEW)
    rule = GuaranteedThreshold(model, min_recall=0.8).fit(NEW, y)
    assert_array_equal(rule.predict(NEW), proba[:, 1] >= rule.threshold_)
    assert SetPredictor(model).fit(NEW, y).predict_set(NEW)[np.arange(len(y)), 1 * y].mean() >= 0.9
    adapted = PriorAdapter(model, priors="uniform").fit().predict_proba(NEW)
    assert_allclose(logit(adapted[:, 1]), logit(proba[:, 1]) - logit(Y.mean()), atol=1e-3)
    save_calibrator(rule, tmp_path / "rule.skops")
    loaded = load_calibrator(tmp_path / "rule.skops")
    assert_array_equal(loaded.predict_proba(NEW), proba)
    pd.testing.assert_frame_equal(loaded.estimator.effects_, model.effects_)
    with pytest.raises(TypeError, match="SubgroupCalibrator cannot be exported"):
        to_torch(rule)


def test_a_rule_refuses_its_own_rows_although_their_scores_tie():
    rows, new = (each.assign(score=each.score.round()) for each in (X, NEW))
    rule = Abstainer(fit(rows, Y), max_error=0.2).fit(new, draw(truth(NEW), 1))
    with pytest.raises(ValueError, match="rows that the calibrator was fitted on"):
        rule.fit(rows, Y)


def test_it_needs_no_torch(model):
    script = """
import pickle, sys
model, X, y = pickle.load(sys.stdin.buffer)
model.fit(X, y).predict(X)
sys.exit("torch" in sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], input=pickle.dumps((model, X, Y)), check=True)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "either a fitted estimator, or scores="),
        ({"scores": "risk"}, "scores needs the column 'risk'"),
        ({"scores": "site"}, "site"),
        ({"scores": "score", "features": ["age", "sex"]}, "features needs the column 'sex'"),
        ({"scores": "score", "features": ["age", "age"]}, "repeats a column"),
        ({"scores": "score", "input": "proba"}, "probabilit"),
        ({"estimator": LogisticRegression()}, "needs a fitted classifier"),
    ],
)
def test_bad_parameters(options, message):
    model = SubgroupCalibrator(**options)
    with pytest.raises(ValueError, match=message):
        model.fit(X, Y)
    assert not hasattr(model, "effects_")


def test_bad_new_rows(model):
    with pytest.raises(ValueError, match="no column 'age'"):
        model.predict(NEW.drop(columns="age"))
    with pytest.raises(ValueError, match="'day' was a date in fit"):
        model.predict(NEW.astype({"day": str}))
    with pytest.raises(ValueError, match="NaN"):
        model.predict(NEW.assign(score=np.nan))


@pytest.mark.filterwarnings("error")
def test_a_used_column_that_comes_empty_or_unknown_is_warned_of():
    X = make_rows(3000, 0)
    X["dose"] = X.dose.where(X.urgent)
    y = draw(X.score + 2 * (X.site == "a") + 2 * (X.age > 70) + 2 * X.dose.isna())
    model = fit(X.assign(unused=1), np.where(y, "lived", "died"))
    assert set(model.effects_["label"]) == {"lived"}
    X["unused"] = np.nan
    model.predict_proba(X)
    model.predict_proba(X[:3].assign(site="new"))
    for change, said in [
        ({"age": np.nan}, "'age' is empty in 100% of the rows, against 0%"),
        ({"dose": np.nan}, f"'dose' is empty in 100% .* against {X.dose.isna().mean():.0%}"),
        ({"site": X.site.where(X.index % 4 == 0, "new")}, "'site'.*unknown.* 75%"),
    ]:
        with pytest.warns(UserWarning, match=said):
            model.predict(X.assign(**change))


def visits(n_patients, seed, drift):
    """Ten visits each, with one outcome. The score is calibrated, and no column adds to it."""
    patients = np.arange(n_patients).repeat(10)
    random = np.random.default_rng(seed)
    own = make_rows(n_patients, seed)[["score", "age"]]
    own["weight"] = random.normal(75, 12, n_patients).round(1)
    own["postcode"] = random.integers(150, size=n_patients).astype(str)
    rows = own.iloc[patients].assign(pulse=random.integers(50, 100, len(patients)))
    rows[["score", "weight"]] += random.normal(0, [0.1, drift], (len(patients), 2))
    return rows, draw(own.score, seed + 1)[patients]


@pytest.mark.parametrize("drift", [0, 0.5])
def test_repeated_visits_are_found_without_groups(drift):
    model = SubgroupCalibrator(scores="score")
    rows, y = visits(100, 0, drift)
    crossed = model.fit_predict_proba(rows, y)
    assert log_loss(y, crossed) > 0.97 * log_loss(y, expit(rows.score))
    new, _ = visits(300, 5, drift)
    assert loss(model.predict_proba(new), new.score) < 1.02 * loss(plain(model, new), new.score)


def test_a_real_effect_of_many_small_categories_is_not_taken_for_visits():
    random = np.random.default_rng(0)
    effects = random.normal(size=200)
    shops = random.integers(200, size=len(X))
    rows = X[["score", "site"]].assign(shop=shops.astype(str))
    model = fit(rows, draw(X.score + effects[shops] + 2 * (X.site == "a")))
    assert np.polyfit(effects[shops], change(model, rows), 1)[0] > 0.4


@pytest.mark.parametrize("how", ["weights", "copies", "groups"])
def test_it_stores_no_unused_or_rare_category_and_no_single_value(how):
    """Five rows or a weight of five are still one person."""
    rows = X[:600].assign(mail=[f"user{row}@mail" for row in range(600)], wing=NEW.site + "-wing")
    rows.loc[:3, "site"] = "rare site"
    y = draw(rows.score + 3 * np.isin(rows.site, ["a", "rare site"]) + 2 * (rows.dose > 1))
    people = np.arange(600).repeat(1 if how == "weights" else 6)
    rows = rows.iloc[people]
    if how == "groups":
        rows = rows.assign(score=rows.score + np.tile(np.arange(6) / 100, 600))
    weights = np.full(600, 1000) if how == "weights" else None
    model = fit(rows, y[people], weights, people if how == "groups" else None)
    assert {"site", "dose"} <= set(model.effects_["feature"])
    stored = pickle.dumps(model)
    assert not any(text in stored for text in (b"@mail", b"rare site", b"a-wing"))
    values = rows.dose.dropna().unique()
    for table in model._map["tables"]:
        for axis in table["axes"]:
            assert not np.isin(axis["points"], values).any()

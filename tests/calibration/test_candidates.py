"""CandidateCalibrator, on lists whose true probabilities are known."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit
from sklearn.metrics import log_loss

from skbacon import CandidateCalibrator, GuaranteedThreshold, load_calibrator, save_calibrator
from skbacon._calibration import candidates
from skbacon._core import description


def draw(n_right, n_queries=3000, seed=0):
    """Shuffled lists of 1 to 8, with each row's true probability and its query's of none."""
    random = np.random.default_rng(seed)
    queries = random.permutation(np.repeat(np.arange(n_queries), random.integers(1, 9, n_queries)))
    logits = pd.Series(random.normal(0, 2, len(queries)))
    scores = 5 + logits / 10
    if n_right == "any":
        truth = expit(logits - 2)
        label = random.random(len(queries)) < truth
        none = (1 - truth).groupby(queries).prod()
    else:
        # The softmax has one more option, "none", unless a candidate is always right.
        odds_of_none = 0 if n_right == "one" else 3
        totals = np.exp(logits).groupby(queries).transform("sum") + odds_of_none
        truth = np.exp(logits) / totals
        drawn = random.random(n_queries)[queries]
        reached = truth.groupby(queries).cumsum()
        label = (reached - truth <= drawn) & (drawn < reached)
        none = odds_of_none / totals.groupby(queries).transform("first")
        none = none.groupby(queries).first()
        if n_right == "one":
            scores += random.normal(size=n_queries)[queries]
    return pd.DataFrame({"query": queries, "score": scores, "y": label, "truth": truth}), none


def fitted(X, **options):
    return CandidateCalibrator(**options).fit(X, X["y"])


@pytest.mark.parametrize("n_right", ["one", "at most one", "any"])
def test_it_finds_the_true_probabilities(n_right):
    model = fitted(draw(n_right)[0])
    X, none = draw(n_right, seed=1)
    proba = model.predict_proba(X)[:, 1]
    found = model.predict_none(X)
    assert model.n_right_ == n_right
    assert np.abs(proba - X["truth"]).mean() < 0.01
    assert found.index.equals(none.index)
    assert np.abs(found - none).mean() < 0.02
    by_query = pd.Series(proba).groupby(X["query"])
    if n_right == "any":
        assert (1 - found).between(by_query.max() - 1e-9, by_query.sum() + 1e-9).all()
    else:
        assert_allclose(by_query.sum() + found, 1)


def test_a_sample_of_queries_keeps_the_kind_of_all(monkeypatch):
    for name in "_MAX_ROWS", "_MIN_RIGHT":
        monkeypatch.setattr(candidates, name, 500)
    X, _ = draw("one")
    X.loc[X["query"] == 7, "y"] = False
    model = fitted(X)
    assert model.n_right_ == "at most one"
    assert np.abs(model.predict_proba(X)[:, 1] - X["truth"]).mean() < 0.02


@pytest.mark.parametrize("n_right", ["at most one", "any"])
def test_neither_order_nor_other_queries_nor_units_matter(n_right):
    X, _ = draw(n_right, 300)
    X["score"] = X["score"].round(1)
    expected = fitted(X).predict_proba(X)
    distances = X.assign(score=1e6 - 1e4 * X["score"], query=X["query"].astype(str))[::-1]
    is_some = X["query"] < 9
    assert_allclose(fitted(distances).predict_proba(distances)[::-1], expected, atol=1e-6)
    assert_allclose(fitted(X).predict_proba(X[is_some]), expected[is_some])


def test_probabilities_and_polars_frames_are_read():
    polars = pytest.importorskip("polars")
    X, _ = draw("any", 300)
    frame = polars.DataFrame({"q": X["query"].to_numpy(), "p": expit(X["score"].to_numpy())})
    model = CandidateCalibrator(scores="p", query="q", input="proba").fit(frame, X["y"])
    assert_allclose(model.predict_proba(frame), fitted(X).predict_proba(X), atol=1e-6)


def test_two_rankers_are_better_than_either():
    X, _ = draw("one", 1000)
    noise = np.random.default_rng(0).normal(0, 0.3, len(X))
    X = X.assign(a=X["score"] + noise, b=X["score"] - noise)
    proba = fitted(X, scores=["a", "b"]).predict_proba(X)[:, 1]
    assert log_loss(X["y"], proba) < 0.7 * log_loss(X["y"], fitted(X, scores="a").predict_proba(X))


@pytest.mark.parametrize("mark", [-np.inf, -9999, -3.4e38])
def test_rows_without_a_score_get_their_own_rate(mark):
    X, _ = draw("any")
    is_marked = np.arange(len(X)) % 10 == 0
    X.loc[is_marked, "score"] = mark
    proba = fitted(X).predict_proba(X)[:, 1]
    assert proba[is_marked].mean() == pytest.approx(X["y"][is_marked].mean(), abs=0.01)
    assert np.abs(proba - X["truth"])[~is_marked].mean() < 0.01


@pytest.mark.parametrize("n_right", ["one", "at most one", "any"])
def test_extreme_new_scores_keep_their_order(n_right):
    new = pd.DataFrame({"query": 0, "score": [-1e308, -np.inf, 5, 1e308]})
    proba = fitted(draw(n_right, 100)[0]).predict_proba(new)
    assert_allclose(proba.sum(1), 1)
    assert proba[:, 1].argmax() == 3


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"y": [0, 1, 2, 0]}, "y >= 2"),
        ({"y": ["right", "wrong"] * 2}, "which candidates are right"),
        ({"y": 0}, "both 0 and 1"),
        ({"score": [1, np.nan, 2, 3]}, "NaN"),
        ({"score": -np.inf}, "Every score"),
        ({"query": ["a", None, "b", "b"]}, "missing values"),
    ],
)
def test_bad_input(change, cause):
    X = pd.DataFrame({"query": [0, 0, 1, 1], "score": [1, 2, 3, 4], "y": [0, 1, 1, 0]} | change)
    with pytest.raises(ValueError, match=cause):
        fitted(X)


def test_a_rule_keeps_each_query_whole_and_is_saved_without_rows(tmp_path, monkeypatch):
    X, _ = draw("any")
    rule = GuaranteedThreshold(CandidateCalibrator(), min_recall=0.8)
    by_hand = rule.fit(X, X["y"], groups=X["query"]).threshold_
    monkeypatch.setattr(description, "LARGE_CHUNK", 1000)
    assert rule.fit(X, X["y"]).threshold_ == by_hand
    save_calibrator(rule, tmp_path / "rule.skops")
    loaded = load_calibrator(tmp_path / "rule.skops")
    new, _ = draw("any", seed=1)
    flagged = loaded.predict(new)
    assert_array_equal(flagged, rule.estimator_.predict_proba(new)[:, 1] >= rule.threshold_)
    assert 0.8 < flagged[new["y"]].mean() < 0.88

    state = loaded.estimator_._map
    parts = [*state["each"].values(), *state["any"].values(), state["centre"], state["least"]]
    assert len(np.hstack(parts)) < 50
    assert not np.isin(np.hstack(parts), X["score"]).any()

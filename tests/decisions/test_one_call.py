"""Rules that split the rows themselves, take groups, and say what else the rows would buy."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit
from sklearn.datasets import make_classification
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from skbacon import (
    Abstainer,
    GeometricCalibrator,
    GuaranteedThreshold,
    LogitCalibrator,
    SetPredictor,
    TemperatureScaler,
    load_calibrator,
    save_calibrator,
)
from skbacon._core.description import Promise, describe
from skbacon._decisions.bounds import error_p_values, miss_p_values
from tests.decisions.test_guarantees import RULES, Given, draw


@pytest.mark.parametrize("name", RULES)
def test_a_rule_equals_one_that_is_fitted_by_hand_on_the_other_groups(name):
    class Recording(TemperatureScaler):
        def fit(self, X, y, groups=None):
            self.seen = X
            return super().fit(X, y)

    build, method = RULES[name]
    X, y = draw(3000)
    groups = np.arange(3000) // 3
    given = Recording()
    rule = build(given).fit(X, y, groups=groups)
    assert not hasattr(given, "classes_")
    left = ~np.isin(X[:, 0], rule.estimator_.seen[:, 0])
    assert left.sum() == 1500
    assert not set(groups[left]) & set(groups[~left])
    by_hand = build(rule.estimator_).fit(X[left], y[left], groups=groups[left])
    assert_array_equal(getattr(rule, method)(X), getattr(by_hand, method)(X))


def test_a_trained_model_and_its_scaler_are_left_alone_and_the_rule_is_saved(tmp_path):
    X, y = make_classification(1500, random_state=0)
    scaler = StandardScaler().fit(X[:500])
    network = LogisticRegression().fit(scaler.transform(X[:500]), y[:500])
    calibrator = make_pipeline(scaler, GeometricCalibrator(network))
    rule = Abstainer(calibrator, max_error=0.2).fit(X[500:1200], y[500:1200])
    assert rule.estimator_[-1].network is network
    assert_allclose(rule.estimator_[0].mean_, X[:500].mean(0))
    save_calibrator(rule, tmp_path / "rule.skops")
    for loaded in (
        load_calibrator(tmp_path / "rule.skops", network),
        pickle.loads(pickle.dumps(rule)),
    ):
        assert_array_equal(loaded.accept(X[1200:]), rule.accept(X[1200:]))
        assert describe(loaded).rule.promise == Promise("error", 0.2)
    with pytest.raises(NotFittedError, match="Fit the LogisticRegression"):
        Abstainer(LogisticRegression()).fit(X, y)


@pytest.mark.filterwarnings("ignore:These classes have no")
def test_a_class_of_one_row_may_fall_on_either_side():
    X, y = draw(200)
    X[:, 2] -= 5
    y = np.array(["a", "b", "c"])[np.r_[2, X[1:, :2].argmax(1) ^ (np.arange(199) % 9 == 0)]]
    for seed in range(4):
        rule = SetPredictor(LogitCalibrator(), random_state=seed).fit(X, y)
        assert rule.classes_.tolist() == ["a", "b", "c"]


def test_the_p_values_are_the_inverse_of_a_product_of_payouts():
    # With so few groups every stake is 0.95 / (0.5 × 2 rows), and a payout 1 − stake × excess.
    groups = np.array([0, 1, 0, 2, 1])
    is_wrong = np.array([0, 0, 0, 0, 1], bool)
    found = error_p_values(is_wrong, groups, np.array([0, 3, 5]), 0.5, 0.05, 2)
    assert_allclose(1 / found, [1, 1.95 * 1.475, 1.95 * 1 * 1.475])
    found = miss_p_values(groups, 5, 0.5, 0.05)
    assert_allclose(1 / found, [1.95**2 * 1.475, 1.95 * 1.475, 1.475, 1, 1])


def related_rows(random, n_groups):
    """Events whose risk is mostly their group's. The large groups are fewer, and much harder."""
    sizes = random.choice([2, 12], n_groups, p=[0.7, 0.3])
    groups = np.repeat(np.arange(n_groups), sizes)
    shared = random.normal(np.where(sizes == 2, 4, 1.5), 1.5)
    return expit(shared[groups] + random.normal(0, 0.3, len(groups))), groups


@pytest.mark.filterwarnings("ignore:.*nothing is")
def test_with_groups_the_promises_hold_among_rows_and_without_they_break():
    random = np.random.default_rng(0)
    population, _ = related_rows(random, 20_000)
    recall = GuaranteedThreshold(Given(), min_recall=0.7, confidence=0.9)
    sets = SetPredictor(Given(), coverage=0.7)
    found = []
    for _ in range(150):
        risk, groups = related_rows(random, 80)
        y = np.ones(len(risk), int)
        thresholds = [recall.fit(risk, y, groups=each).threshold_ for each in (groups, None)]
        thresholds.append(sets.fit(risk, y, groups=groups).thresholds_[1])
        found.append([np.mean(population >= each) for each in thresholds])
    grouped, ungrouped, covered = np.transpose(found)
    assert np.mean(grouped < 0.7) <= 0.1 < 0.2 < np.mean(ungrouped < 0.7)
    assert grouped.mean() < 0.9
    assert 0.7 <= covered.mean() < 0.74


@pytest.mark.filterwarnings("ignore:.*nothing is")
@pytest.mark.parametrize(("error", "least", "most"), [(0.21, 0, 0.1), (0.05, 0.9, 1)])
def test_groups_that_err_as_a_whole_pass_only_under_the_bound(error, least, most):
    random = np.random.default_rng(0)
    groups = np.repeat(np.arange(120), np.tile([3, 6], 60))
    risk = np.full(len(groups), 0.9)
    rules = (
        Abstainer(Given(), max_error=0.2, confidence=0.9),
        GuaranteedThreshold(Given(), min_precision=0.8, confidence=0.9),
    )
    draws = (random.random((30, 120)) > error)[:, groups] * 1
    for rule in rules:
        passed = [rule.fit(risk, y, groups=groups).threshold_ < 1 for y in draws]
        assert least <= np.mean(passed) <= most


@pytest.mark.parametrize("name", RULES)
def test_groups_of_one_row_cost_nothing(name):
    build, method = RULES[name]
    X, y = draw(1000)
    rule = build(TemperatureScaler().fit(*draw(200, seed=1)))
    expected = getattr(rule.fit(X, y), method)(X)
    assert_array_equal(getattr(rule.fit(X, y, groups=np.arange(1000)), method)(X), expected)


def test_too_few_groups_get_the_safe_answer():
    rows = np.full(100, 0.9), np.ones(100, int), np.arange(100) // 20
    with pytest.warns(UserWarning, match="59 groups with accepted rows.*There are 5"):
        assert Abstainer(Given()).fit(*rows).threshold_ == np.inf
    with pytest.warns(UserWarning, match="280 rows of 1 in groups of up to 20"):
        assert GuaranteedThreshold(Given(), min_recall=0.8).fit(*rows).threshold_ == 0
    with pytest.warns(UserWarning, match="groups of up to 20 rows.*at least 180 rows"):
        assert SetPredictor(Given()).fit(*rows).predict_set([1]).all()


@pytest.mark.filterwarnings("ignore:.*nothing is")
def test_the_frontier_is_what_each_bound_would_give():
    X, y = draw(400)
    model = TemperatureScaler().fit(*draw(200, seed=1))
    frontier = Abstainer(model, max_error=0.25).fit(X, y).frontier_
    assert frontier["coverage"].iloc[[0, -1]].tolist() == [0, 1]
    assert 0.25 in frontier["max_error"].tolist()
    for bound, coverage in frontier.itertuples(index=False):
        assert Abstainer(model, max_error=bound).fit(X, y).accept(X).mean() == coverage


@pytest.mark.parametrize("n_rows", [1000, 10_000, 100_000])
def test_a_bound_that_is_out_of_reach_is_called_so(n_rows):
    random = np.random.default_rng(0)
    confidence = random.uniform(0.5, 1, n_rows)
    y = (random.random(n_rows) < 0.9 * confidence) * 1
    with pytest.warns(UserWarning, match="out of reach.*max_error=0.(15|2|3) accepts"):
        Abstainer(Given(), max_error=0.05).fit(confidence, y)


def test_a_bound_that_more_rows_would_reach_is_not():
    # An error of 4% has a divergence of 0.00113 from 5%, and ln 20 / 0.00113 = 2,659.
    with pytest.warns(UserWarning, match="About 2,659 rows"):
        Abstainer(Given()).fit([0.9] * 500, [0] * 20 + [1] * 480)


@pytest.mark.parametrize("pos_label", [0, 1])
@pytest.mark.parametrize("kind", ["logits", "proba"])
@pytest.mark.parametrize("bound", ["min_recall", "min_precision"])
def test_the_cut_on_the_score_flags_the_same_rows(bound, kind, pos_label):
    random = np.random.default_rng(0)
    logits = random.normal(1, 3, 20_000)
    y = (logits / 2 > random.logistic(size=20_000)) * 1
    scores = expit(logits) if kind == "proba" else logits
    rule = GuaranteedThreshold(LogitCalibrator(input=kind), pos_label=pos_label, **{bound: 0.6})
    cut = rule.fit(scores[:1000], y[:1000]).score_threshold_
    expected = scores >= cut if pos_label else scores <= cut
    assert 0.1 < expected.mean() < 0.9
    assert_array_equal(rule.predict(scores) == pos_label, expected)


def test_several_scores_have_no_cut():
    rule = GuaranteedThreshold(TemperatureScaler(), min_recall=0.5, pos_label=1).fit(*draw(300))
    with pytest.raises(AttributeError, match="one score"):
        _ = rule.score_threshold_

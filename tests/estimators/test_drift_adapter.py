import copy
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

from skbacon import (
    Abstainer,
    DriftAdapter,
    GeometricCalibrator,
    HoldoutCalibrator,
    LogitCalibrator,
    LogitTransformer,
    PriorAdapter,
    TemperatureScaler,
)
from tests.problems import make_problem
from tests.test_stored import FIXTURES, load


@pytest.fixture(scope="module")
def model(problem):
    return GeometricCalibrator(problem.layer).fit(problem.X, problem.y)


def drifted(problem):
    """The test rows, pushed toward the first class and along directions that no class has."""
    return problem.X_test + 0.3 * problem.layer.weight[0] + 0.3


def thinned(y, shares):
    return np.random.default_rng(0).random(len(y)) < np.divide(shares, max(shares))[y]


def test_with_no_change_the_probabilities_stay(problem, model):
    adapter = DriftAdapter(model).fit(problem.X_test)
    assert adapter.drift_ == "none"
    assert_allclose(
        adapter.predict_proba(problem.X_test), model.predict_proba(problem.X_test), atol=1e-7
    )
    low, high = adapter.expected_accuracy_interval_
    assert low < adapter.score(problem.X_test, problem.y_test) < high < low + 0.08


def test_new_priors_are_told_from_drift(problem, model):
    rows = thinned(problem.y_test, shares := [0.55, 0.25, 0.15, 0.05])
    adapter = DriftAdapter(model).fit(problem.X_test[rows])
    assert adapter.drift_ == "priors"
    assert_allclose(adapter.priors_, shares, atol=0.04)


@pytest.mark.parametrize("kind", ["geometric", "logit"])
def test_drift_is_found_and_repaired_for_later_rows(problem, model, kind):
    if kind == "logit":
        model = make_pipeline(LogitTransformer(problem.layer), LogitCalibrator()).fit(
            problem.X, problem.y
        )
    X, y = drifted(problem), problem.y_test
    adapter = DriftAdapter(model).fit(X[:1000])
    assert (adapter.drift_, adapter.p_value_ < 0.01) == ("inputs", True)
    found = adapter.predict_proba(X[1000:])
    assert log_loss(y[1000:], found) < 0.85 * log_loss(y[1000:], model.predict_proba(X[1000:]))
    assert_allclose(adapter.predict_proba(X[1000:1001]), found[:1], atol=1e-6)
    low, high = adapter.expected_accuracy_interval_
    assert low < adapter.score(X[:1000], y[:1000]) < high


def test_two_classes_with_both_changes_and_with_known_priors():
    layer, X, y, X_test, y_test = problem = make_problem(n_classes=2, n_test=4000)
    rows, model = thinned(y_test, [0.15, 0.85]), GeometricCalibrator(layer).fit(X, y)
    X_test, y_test = drifted(problem)[rows], y_test[rows]
    plain, adapted, told = (
        log_loss(y_test, each.predict_proba(X_test))
        for each in (model, *(DriftAdapter(model, priors=p).fit(X_test) for p in (None, [15, 85])))
    )
    assert told < adapted < plain


@pytest.mark.parametrize("n_calibration", [40, 600])
def test_the_p_value_keeps_its_level(n_calibration):
    p_values = []
    for seed in range(50):
        layer, X, y, X_test, y_test = make_problem(n_calibration, seed=seed, n_test=1000)
        model = GeometricCalibrator(layer, evidence=[]).fit(X, y)
        for rows in slice(None), thinned(y_test, [4, 3, 2, 1]):
            p_values.append(DriftAdapter(model).fit(X_test[rows]).p_value_)
    assert np.mean(np.array(p_values) < 0.05) <= 0.1


def test_a_stream_is_followed_in_bounded_memory(problem, model):
    X, whole, forgetful = drifted(problem), DriftAdapter(model), DriftAdapter(model, window=500)
    for batch in np.split(X, 4):
        whole.partial_fit(batch)
        forgetful.partial_fit(batch)
    assert_allclose(whole.predict_proba(X), DriftAdapter(model).fit(X).predict_proba(X), atol=1e-5)
    assert forgetful.drift_ == "inputs"
    assert forgetful.partial_fit(problem.X_test[:500]).drift_ == "none"
    sizes = [len(pickle.dumps(whole.partial_fit(np.tile(X, (6, 1))))) for _ in range(2)]
    assert sizes[1] < 1.01 * sizes[0]
    assert whole.n_samples_seen_ == 26_000


def test_too_few_rows_change_nothing(problem, model):
    X = drifted(problem)
    with pytest.warns(UserWarning, match="too few"):
        adapter = DriftAdapter(model).fit(X[:10])
    assert_allclose(adapter.predict_proba(X), model.predict_proba(X), atol=1e-7)


def test_wrappers_are_adapted_and_pass_familiarity_on(problem, model):
    X, bare = drifted(problem), GeometricCalibrator(problem.layer)
    search = GridSearchCV(bare, {"max_references": [999]}, cv=2).fit(problem.X, problem.y)
    halved = make_pipeline(FunctionTransformer(lambda X: X / 2), bare).fit(2 * problem.X, problem.y)
    expected = DriftAdapter(model).fit(X).predict_proba(X)
    for wrapper, rows in (search, X), (halved, 2 * X):
        adapter = DriftAdapter(wrapper).fit(rows)
        assert_allclose(adapter.predict_proba(rows), expected, atol=1e-5)
        outer = Abstainer(PriorAdapter(adapter, priors="uniform").fit(), max_error=0.3)
        assert_allclose(
            outer.fit(rows, problem.y_test).score_samples(rows), model.score_samples(X), atol=1e-5
        )
    holdout = HoldoutCalibrator(LogisticRegression(), random_state=0).fit(problem.X, problem.y)
    adapter = DriftAdapter(holdout).fit(X)
    assert adapter.drift_ == "inputs"
    assert_allclose(adapter.score_samples(X), holdout.score_samples(X))


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")
def test_what_cannot_be_adapted(problem, model):
    with pytest.raises(TypeError, match="TemperatureScaler"):
        DriftAdapter(TemperatureScaler().fit(problem.X[:, :4], problem.y)).fit(problem.X[:, :4])
    old, inputs, _ = load(FIXTURES / "0.1.0/geometric.pkl.gz")
    with pytest.raises(ValueError, match="Refit"):
        DriftAdapter(old).fit(inputs)
    adapter = DriftAdapter(model := copy.deepcopy(model)).fit(problem.X_test)
    model.fit(problem.X[:300], problem.y[:300])
    with pytest.raises(ValueError, match="refitted"):
        adapter.predict(problem.X_test)

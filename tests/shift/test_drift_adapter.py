import copy
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit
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
    OutputLayer,
    PriorAdapter,
    TemperatureScaler,
    monitor,
)
from tests.problems import make_problem
from tests.storage.test_stored import FIXTURES, load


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
    assert low < adapter.score(problem.X_test, problem.y_test) < high < low + 0.12


def test_new_priors_are_told_from_drift(problem, model):
    rows = thinned(problem.y_test, shares := [0.55, 0.25, 0.15, 0.05])
    adapter = DriftAdapter(model).fit(problem.X_test[rows])
    assert adapter.drift_ == "priors"
    assert_allclose(adapter.priors_, shares, atol=0.04)


@pytest.mark.filterwarnings("ignore:These rows do not show")
@pytest.mark.parametrize("adapter", [DriftAdapter, PriorAdapter])
def test_rows_that_the_model_picked_keep_their_probabilities(problem, model, adapter):
    X, y = problem.X_test, problem.y_test
    proba = model.predict_proba(X)
    top = proba.max(1)
    for rows in proba.argmax(1) < 2, top < np.quantile(top, 0.2), top > np.median(top):
        adapted = adapter(model).fit(X[rows]).predict_proba(X[rows])
        ours, plain = (log_loss(y[rows], each, labels=range(4)) for each in (adapted, proba[rows]))
        assert ours < plain + 0.04 * max(plain, 0.1)


# Scores alone give less evidence of a distortion, so less of it is undone.
@pytest.mark.parametrize(("kind", "most"), [("geometric", 0.85), ("logit", 0.9)])
def test_drift_is_found_and_repaired_for_later_rows(problem, model, kind, most):
    if kind == "logit":
        model = make_pipeline(LogitTransformer(problem.layer), LogitCalibrator()).fit(
            problem.X, problem.y
        )
    X, y = drifted(problem), problem.y_test
    adapter = DriftAdapter(model).fit(X[:1000])
    assert (adapter.drift_, adapter.p_value_ < 0.01) == ("inputs", True)
    found = adapter.predict_proba(X[1000:])
    assert log_loss(y[1000:], found) < most * log_loss(y[1000:], model.predict_proba(X[1000:]))
    assert_allclose(adapter.predict_proba(X[1000:1001]), found[:1], atol=1e-6)
    low, high = adapter.expected_accuracy_interval_
    assert low < adapter.score(X[:1000], y[:1000]) < high < low + 0.5


@pytest.mark.filterwarnings("ignore:These rows do not show")
@pytest.mark.parametrize("centre", [-3.5, -2.5])
def test_a_sicker_cohort_keeps_its_risk(centre):
    random = np.random.default_rng(0)
    z = random.normal(-4.5, 1.2, (20_000, 1))
    model = LogitCalibrator().fit(z, random.random(len(z)) < expit(z[:, 0]))
    z = random.normal(centre, 1.2, (4000, 1))
    adapter = DriftAdapter(model).fit(z)
    shares = PriorAdapter(model).fit(z)
    assert shares.estimated_priors_[1] > 0.5  # What label shift would make of these scores.
    for each in adapter, shares:
        assert each.predict_proba(z)[:, 1].mean() == pytest.approx(expit(z).mean(), rel=0.15)
    low, high = adapter.expected_accuracy_interval_
    assert low < 1 - expit(z).mean() < high


def test_a_subpopulation_keeps_its_probabilities(problem, model):
    X, y = problem.X_test, problem.y_test
    scores = X @ problem.layer.weight.T
    rows = (scores[:, 0] > np.median(scores[:, 0])) & (X[:, 5] > 0)
    adapter = DriftAdapter(model).fit(X[rows])
    assert adapter.drift_ == "inputs"
    ours, plain = (log_loss(y[rows], each.predict_proba(X[rows])) for each in (adapter, model))
    assert ours < 1.05 * plain


def test_the_interval_holds_where_a_part_of_the_batch_passes_for_new_shares():
    layer, X, y, X_test, y_test = make_problem(n_classes=2, n_test=4000)
    # One row in eight looks like the second class, but is so only three times in four.
    rows = np.r_[:875, 875 + np.flatnonzero(y_test[875:])[:125]]
    labels = np.r_[y_test[:875], np.arange(125) % 4 > 0]
    adapter = DriftAdapter(GeometricCalibrator(layer).fit(X, y)).fit(X_test[rows])
    low, high = adapter.expected_accuracy_interval_
    assert adapter.drift_ == "priors"
    assert low < adapter.score(X_test[rows], labels) < min(high, adapter.expected_accuracy_ - 0.02)


@pytest.mark.parametrize("scale", [30, 1e30])
def test_one_outlier_changes_nothing(problem, model, scale):
    X = drifted(problem)[:300]
    wild, usual = (DriftAdapter(model).fit(rows) for rows in (np.r_[scale * X[:1], X[1:]], X[1:]))
    assert_allclose(wild.predict_proba(X), usual.predict_proba(X), atol=0.02)


@pytest.mark.parametrize("scale", [30, 1e30])
def test_one_outlier_is_no_drift(problem, model, scale):
    X = np.r_[scale * problem.X_test[:1], problem.X_test[1:300]].astype(np.float32)
    adapter = DriftAdapter(model).fit(X)
    assert adapter.drift_ == "none"
    assert adapter.p_value_ > 0.01
    assert adapter.expected_accuracy_ == pytest.approx(model.score(X, problem.y_test[:300]), 0.05)


def test_a_long_tail_of_risks_is_no_drift():
    random = np.random.default_rng(0)
    z = 0.2 * random.lognormal(sigma=1.2, size=(15_000, 1)) - 3
    model = LogitCalibrator().fit(z[:5000], random.random(5000) < expit(z[:5000, 0]))
    found = [DriftAdapter(model).fit(batch).drift_ for batch in np.split(z[5000:], 10)]
    assert found.count("none") >= 9
    assert monitor(model, z[5000:], np.arange(10).repeat(1000))["drift"].tolist() == found


def test_a_rare_and_distant_class_is_no_outlier():
    random, layer = np.random.default_rng(0), OutputLayer(np.eye(2, 3))
    y = random.random(2000) < np.repeat([0.02, 0.08], 1000)
    X = 30 * np.eye(2, 3)[1 * y] + random.normal(size=(2000, 3))
    adapter = DriftAdapter(GeometricCalibrator(layer).fit(X[:1000], y[:1000])).fit(X[1000:])
    assert adapter.priors_[1] > 0.02 + 1e-3


@pytest.mark.parametrize("label", [0, 1])
def test_a_drifted_batch_of_one_class_keeps_its_accuracy(problem, model, label):
    X = drifted(problem)[rows := problem.y_test == label]
    y = problem.y_test[rows]
    assert DriftAdapter(model).fit(X).score(X, y) > model.score(X, y) - 0.04


def test_the_order_of_the_networks_classes_changes_nothing(problem, model):
    order, X = [2, 0, 3, 1], drifted(problem)[:500]
    other = GeometricCalibrator(OutputLayer(problem.layer.weight[order]), classes=order)
    adapters = [DriftAdapter(each).fit(X) for each in (model, other.fit(problem.X, problem.y))]
    assert_allclose(*(each.predict_proba(X) for each in adapters), atol=1e-3)
    labels = problem.y_test[:100] % 3
    assert_allclose(*(a.add_labels(X[:100], labels).predict_proba(X) for a in adapters), atol=0.01)


@pytest.mark.parametrize("n_rows", [30, 300])
def test_equal_rows_give_probabilities(problem, model, n_rows):
    X, y = problem.X_test, problem.y_test
    adapter = DriftAdapter(model).fit(np.tile(X[0], (n_rows, 1)))
    assert_allclose(adapter.predict_proba(X[:50]).sum(1), 1)
    assert_allclose(adapter.add_labels(X[:9], y[:9]).predict_proba(X[:50]).sum(1), 1)
    assert 0 <= adapter.expected_accuracy_interval_[0] <= adapter.expected_accuracy_ <= 1


@pytest.mark.parametrize("shift", [0.2, 0.5])
def test_new_shares_under_a_mild_distortion_are_not_undone(shift):
    layer, X, y, X_test, y_test = make_problem(n_classes=10, n_test=4000)
    apart = layer.weight / np.linalg.norm(layer.weight[0])
    model = GeometricCalibrator(layer).fit(X + apart[y], y)
    rows = thinned(y_test, 0.6 ** np.arange(10))
    X, y = (X_test + apart[y_test] + shift)[rows], y_test[rows]
    adapter = DriftAdapter(model).fit(X)
    assert adapter.drift_ == "inputs"
    assert log_loss(y, adapter.predict_proba(X)) < log_loss(y, model.predict_proba(X))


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

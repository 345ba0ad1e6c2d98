import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import minimize
from scipy.spatial.distance import cdist
from scipy.special import expit, log_softmax
from sklearn.metrics import log_loss

from skbacon import (
    Abstainer,
    DriftAdapter,
    GeometricCalibrator,
    LogitCalibrator,
    SetPredictor,
    load_calibrator,
    save_calibrator,
)
from skbacon._shift.correction import _laplace, _Regression
from skbacon._shift.mixture import kernel_points
from tests.storage.test_stored import FIXTURES, load


@pytest.fixture(scope="module")
def model(problem):
    return GeometricCalibrator(problem.layer).fit(problem.X, problem.y)


def swapped(y):
    """The first two classes change places."""
    return np.array([1, 0, 2, 3])[y]


def test_labels_follow_a_change_in_their_meaning_and_calls_add_up(problem, model):
    X, y = problem.X_test, swapped(problem.y_test)
    adapter = DriftAdapter(model).fit(X)
    losses = [log_loss(y[200:], adapter.predict_proba(X[200:]))]
    for rows in np.split(np.arange(200), [20, 50]):
        losses.append(
            log_loss(y[200:], adapter.add_labels(X[rows], y[rows]).predict_proba(X[200:]))
        )
    assert losses == sorted(losses, reverse=True)
    assert adapter.score(X[200:], y[200:]) > model.score(X, problem.y_test) - 0.06
    low, high = adapter.expected_accuracy_interval_
    assert low < adapter.score(X, y) < high < low + 0.15
    at_once = DriftAdapter(model).fit(X).add_labels(X[:200], y[:200])
    assert_allclose(adapter.predict_proba(X), at_once.predict_proba(X), atol=1e-3)
    assert (adapter.n_labels_, adapter.partial_fit(X).n_labels_) == (200, 200)
    assert adapter.score(X, y) > 0.75
    assert adapter.fit(X, y).n_labels_ == 0


def test_labels_do_no_harm_to_a_right_model_and_one_changes_little(problem, model):
    X, y = problem.X_test, problem.y_test
    plain, adapter = model.predict_proba(X), DriftAdapter(model).fit(X)
    assert_allclose(
        adapter.add_labels(X[:1], plain[:1].argmin(1)).predict_proba(X), plain, atol=0.1
    )
    for rows in np.split(np.arange(1, 200), [20, 50]):
        proba = adapter.add_labels(X[rows], y[rows]).predict_proba(X)
        assert log_loss(y[200:], proba[200:]) < 1.02 * log_loss(y[200:], plain[200:])


def test_labels_settle_what_one_score_cannot_tell():
    random = np.random.default_rng(0)

    def draw(n_rows, share):
        y = random.random(n_rows) < share
        return random.normal(1.0 * y)[:, None], np.where(y, "ill", "well")

    X, y = draw(2000, 0.6)
    adapter = DriftAdapter(LogitCalibrator(classes=["well", "ill"]).fit(*draw(4000, 0.1))).fit(X)
    assert adapter.predict_proba(X)[:, 0].mean() < 0.25
    adapter.add_labels(X[:300], y[:300])
    assert adapter.explanations_["priors"] > 0.5
    assert adapter.predict_proba(X)[:, 0].mean() == pytest.approx(0.6, abs=0.1)
    assert_allclose(adapter.priors_, adapter.predict_proba(X).mean(0))


def test_the_window_forgets_labels_and_the_state_is_bounded(problem, model):
    X, y = problem.X_test, problem.y_test
    adapter = DriftAdapter(model, window=200).fit(X).add_labels(X[:300], swapped(y[:300]))
    assert adapter.partial_fit(X).score(X, swapped(y)) > 0.75
    assert adapter.add_labels(X[300:500], y[300:500]).score(X, y) > 0.8
    adapter = DriftAdapter(model).fit(X[:100])
    sizes = [len(pickle.dumps(adapter.add_labels(X, y))) for _ in range(2)]
    assert (adapter.n_labels_, sizes[1] < 1.01 * sizes[0]) == (2000, True)


def test_labels_alone_and_on_a_stored_adapter(problem, model):
    X, y = problem.X_test, swapped(problem.y_test)
    assert DriftAdapter(model).add_labels(X[:200], y[:200]).score(X, y) > 0.75
    assert DriftAdapter(model).add_labels(X[:1], y[:1]).partial_fit(X).n_labels_ == 1
    adapter, inputs, results = load(FIXTURES / "0.2.0/drift.pkl.gz")
    adapter.add_labels(inputs, results["predict"])
    assert np.mean(adapter.predict(inputs) == results["predict"]) > 0.9


@pytest.mark.parametrize(
    ("y", "cause"),
    [
        ([0, 1], "Inconsistent"),
        ([0, 1, 9], "9"),
        ([0, 1, np.nan], "(?i)missing|NaN"),
        (None, "needs y"),
    ],
)
def test_bad_labels_lose_nothing(problem, model, y, cause):
    X = problem.X_test[:100]
    adapter = DriftAdapter(model).fit(X).add_labels(X, swapped(problem.y_test[:100]))
    before = adapter.predict_proba(X)
    with pytest.raises(ValueError, match=cause):
        adapter.add_labels(X[:3], y)
    assert_allclose(adapter.predict_proba(X), before)


def test_a_rule_notices_new_labels(problem, model):
    X, y = problem.X_test, problem.y_test
    rule = Abstainer(adapter := DriftAdapter(model).fit(X), max_error=0.3).fit(X, y)
    adapter.add_labels(X[:5], y[:5])
    with pytest.raises(ValueError, match="updated"):
        rule.accept(X)


def test_the_mode_is_that_of_the_penalised_regression():
    random = np.random.default_rng(0)
    logits, features = random.normal(size=(50, 3)), random.normal(size=(50, 2))
    y, precision = random.integers(3, size=50), np.arange(1.0, 8)

    def loss(w):
        log_proba = log_softmax((1 + w[0]) * logits + features @ w[1:].reshape(2, 3), axis=1)
        return precision @ w**2 / 2 - log_proba[np.arange(50), y].sum()

    mode, _ = _laplace(_Regression(logits, features, y, np.ones(50)), precision, np.zeros(7))
    assert_allclose(mode, minimize(loss, np.zeros(7)).x, atol=0.02)


@pytest.fixture(scope="module")
def risks():
    """Scores at a mean risk of 5%, their labels, and a calibrator of other such rows."""
    random = np.random.default_rng(0)
    z = random.normal(-3.5, 1.2, (8000, 1))
    y = z[:, 0] > random.logistic(size=8000)
    return z[4000:], y[4000:], LogitCalibrator().fit(z[:4000], y[:4000])


@pytest.mark.parametrize(("n_events", "n_others"), [(20, 0), (50, 50)])
def test_labels_that_were_picked_by_class_need_their_chances(risks, n_events, n_others):
    z, y, model = risks
    adapter = DriftAdapter(model).fit(z)
    rows = np.r_[np.flatnonzero(y)[:n_events], np.flatnonzero(~y)[:n_others]]
    for chances in None, np.full(len(rows), 0.1):
        with pytest.raises(ValueError, match="chosen by their labels"):
            adapter.add_labels(z[rows], y[rows], chances=chances)
    if n_others:
        chances = np.where(y[rows], n_events / y.sum(), n_others / (~y).sum())
        adapter.add_labels(z[rows], y[rows], chances=chances)
    assert adapter.predict_proba(z)[:, 1].mean() == pytest.approx(expit(z).mean(), abs=0.01)


def test_events_that_come_one_at_a_time_are_refused(risks):
    z, y, model = risks
    adapter = DriftAdapter(model).fit(z[:300])
    with pytest.raises(ValueError, match="chosen by their labels"):
        _ = [adapter.add_labels(z[[row]], [True]) for row in np.flatnonzero(y)[:10]]


def test_a_real_change_and_a_choice_by_score_are_not_refused(risks):
    z, y, model = risks
    changed = z[:, 0] + 3 > np.random.default_rng(1).logistic(size=len(z))
    adapter = DriftAdapter(model).fit(z).add_labels(z[:100], changed[:100])
    assert adapter.predict_proba(z)[:, 1].mean() == pytest.approx(changed.mean(), abs=0.1)
    riskiest = np.argsort(z[:, 0])[-100:]
    assert adapter.fit(z).add_labels(z[riskiest], y[riskiest]).n_labels_ == 100


def test_a_row_counts_once_and_equal_scores_of_other_rows_count(problem, model, risks):
    X, y = problem.X_test[:300], problem.y_test[:300]
    weekly = DriftAdapter(model).fit(X)
    for rows in slice(20), slice(40), slice(30, 60):
        weekly.add_labels(X[rows], y[rows])
    once = DriftAdapter(model).fit(X).add_labels(X[:60], y[:60])
    assert weekly.n_labels_ == 60
    assert_allclose(weekly.predict_proba(X), once.predict_proba(X), atol=1e-5)

    z, y, model = risks
    z = z[:300].round()
    adapter = DriftAdapter(model).fit(z).add_labels(z[:40], y[:40]).add_labels(z[40:60], y[40:60])
    assert adapter.n_labels_ == 60
    assert adapter.add_labels(z[:80], y[:80]).n_labels_ == 80


@pytest.mark.parametrize("n_labels", [1, 300])
def test_a_saved_adapter_holds_no_row_but_knows_the_labelled(problem, model, tmp_path, n_labels):
    X, y = problem.X_test[:600] + 0.5, problem.y_test[:600]
    adapter = DriftAdapter(model).fit(X).add_labels(X[:n_labels], y[:n_labels])
    save_calibrator(adapter, tmp_path / "adapter")
    loaded = load_calibrator(tmp_path / "adapter")
    assert_allclose(loaded.predict_proba(X), adapter.predict_proba(X))
    assert not any(row.tobytes() in pickle.dumps(loaded) for row in X[:3])
    assert X[0].tobytes() in pickle.dumps(adapter)
    correction = loaded._mixture["correction"]
    points = kernel_points(correction["space"], correction["voters"], X)
    assert cdist(points, correction["points"]).min() > 0.01
    assert len(correction["voters"]["points"]) <= 600 / 5

    for learn in loaded.add_labels, loaded.partial_fit:
        with pytest.raises(ValueError, match="keep_rows=True"):
            learn(X, y)
    SetPredictor(loaded).fit(X[300:], y[300:])
    if n_labels > 1:
        with pytest.raises(ValueError, match="fitted on"):
            SetPredictor(loaded).fit(X[:300], y[:300])
    assert loaded.fit(X).add_labels(X[:9], y[:9]).n_labels_ == 9

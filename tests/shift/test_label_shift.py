import tracemalloc
import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import softmax
from sklearn.base import BaseEstimator, ClassifierMixin, clone
from sklearn.metrics import log_loss
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline

from skbacon import (
    AngleTransformer,
    BaconClassifier,
    GeometricCalibrator,
    PriorAdapter,
    TemperatureScaler,
)
from tests.problems import D, make_problem


class Echo(ClassifierMixin, BaseEstimator):
    def fit(self, classes):
        self.classes_ = np.array(classes)
        return self

    def predict_proba(self, X):
        return np.array(X, float)


def test_known_new_priors():
    adapter = PriorAdapter(Echo().fit([0, 1, 2]), priors=[0.1, 0.3, 0.6], source_priors="uniform")
    assert_allclose(adapter.fit().predict_proba([[0.6, 0.3, 0.1]]), [[2 / 7, 3 / 7, 2 / 7]])


def test_estimated_priors_and_weights():
    adapter = PriorAdapter(Echo().fit([0, 1]), source_priors=[0.5, 0.5])
    repeated = adapter.fit([[0.9, 0.1]] * 700 + [[0.1, 0.9]] * 300).estimated_priors_
    assert_allclose(repeated, [0.75, 0.25], atol=0.005)
    applied = adapter.priors_
    adapter.fit([[0.9, 0.1], [0.1, 0.9]], sample_weight=[700, 300])
    assert_allclose(adapter.estimated_priors_, repeated)
    assert_allclose(adapter.priors_, applied)


def test_untested_shares_gain_under_label_shift_and_cost_little_otherwise():
    random = np.random.default_rng(0)
    y = random.integers(4, size=8000)
    proba = softmax(3 * random.normal(3 * np.eye(4)[y]), axis=1)
    adapter = PriorAdapter(Echo().fit(range(4)), source_priors="uniform")

    def change(rows):
        adapted = adapter.fit(proba[rows]).predict_proba(proba[rows])
        ours, plain = (log_loss(y[rows], each, labels=range(4)) for each in (adapted, proba[rows]))
        return ours / plain - 1

    assert change((y == 0) | (random.random(8000) < 0.1)) < -0.1
    assert change(proba.argmax(1) < 3) < 0.05


@pytest.mark.filterwarnings("ignore:These rows do not show")
def test_rare_classes_are_not_driven_to_zero():
    adapter = PriorAdapter(Echo().fit([0, 1]), source_priors="uniform").fit([[1, 0]] * 98)
    assert_allclose(adapter.estimated_priors_, [0.99, 0.01])


def test_unsorted_classes_are_sorted():
    adapter = PriorAdapter(Echo().fit(["b", "a"]), priors={"a": 3, "b": 1}, source_priors="uniform")
    assert_allclose(adapter.fit().predict_proba([[0.9, 0.1]]), [[0.25, 0.75]])
    assert adapter.predict([[0.9, 0.1]]).tolist() == ["b"]


def test_weighted_bacon_without_an_oracle():
    layer, X, y, X_new, y_new = make_problem(2000, n_test=6000)
    names, new = np.array(list("abcd")), (y_new == 0) | (np.arange(6000) % 4 == 0)
    search = GridSearchCV(BaconClassifier(density="kde"), {"delta": [4]}, cv=2)
    model = make_pipeline(AngleTransformer(layer), search).fit(X, names[y])
    adapter = clone(PriorAdapter(model)).fit(X_new[new])
    assert adapter.estimator is model
    assert_allclose(adapter.estimated_priors_, np.bincount(y_new[new]) / new.sum(), atol=0.03)
    weighted = BaconClassifier(density="kde", delta=4, priors=adapter.priors_)
    weighted = make_pipeline(AngleTransformer(layer), weighted).fit(X, names[y])
    assert_allclose(weighted.predict_proba(X_new), adapter.predict_proba(X_new), atol=1e-5)


@pytest.mark.parametrize(
    ("adapter", "X", "cause"),
    [
        (PriorAdapter(TemperatureScaler()), D[0], "fitted classifier"),
        (PriorAdapter(TemperatureScaler().fit(*D)), D[0], "source_priors="),
        (PriorAdapter(Echo().fit([0, 1]), source_priors=[1, 0]), [[1, 0]], "positive"),
        (PriorAdapter(Echo().fit([0, 1]), source_priors="uniform"), None, "unlabelled"),
        (PriorAdapter(Echo().fit([0, 1]), source_priors="uniform"), [[np.nan, 1]], "NaN"),
    ],
)
def test_errors(adapter, X, cause):
    with pytest.raises(ValueError, match=cause):
        adapter.fit(X)


def test_a_refitted_classifier_is_noticed(problem):
    bacon = BaconClassifier().fit(problem.angles, problem.y)
    adapter = PriorAdapter(bacon).fit(problem.angles)
    bacon.set_params(priors=[9, 1, 1, 1]).fit(problem.angles, problem.y)
    with pytest.raises(ValueError, match="changed"):
        adapter.predict(problem.angles)


def test_many_rows_are_adapted_in_chunks():
    rows = np.random.default_rng(0).dirichlet([1, 1], 2_500_000)
    adapter = PriorAdapter(Echo().fit([0, 1]), priors=[1, 3], source_priors="uniform").fit()
    tracemalloc.start()
    proba = adapter.predict_proba(rows)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1.8 * proba.nbytes
    assert_allclose(proba[:, 0], rows[:, 0] / (rows @ [1, 3]))


def test_unchanged_shares_cost_nothing_with_many_classes():
    layer, X, y, X_test, y_test = make_problem(3000, 60, 64, n_test=600)
    model = GeometricCalibrator(layer).fit(X, y)
    rows = slice(400)
    before, after = (
        log_loss(y_test[rows], each.predict_proba(X_test[rows]), labels=model.classes_)
        for each in (model, PriorAdapter(model).fit(X_test[rows]))
    )
    assert after < 1.005 * before


def test_drift_is_not_taken_for_new_shares_in_silence(problem):
    model = GeometricCalibrator(problem.layer).fit(problem.X, problem.y)
    with warnings.catch_warnings(action="error"):
        PriorAdapter(model).fit(problem.X_test[problem.y_test < 2])
    with pytest.warns(UserWarning, match="drifted.*DriftAdapter"):
        adapter = PriorAdapter(model).fit(problem.X_test + 0.5)
    assert_allclose(
        adapter.predict_proba(problem.X_test), model.predict_proba(problem.X_test), 1e-5
    )

"""The calibrators inside other libraries' tools."""

import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import skops.io
from mapie.classification import SplitConformalClassifier
from matplotlib.figure import Figure
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.calibration import CalibrationDisplay
from sklearn.frozen import FrozenEstimator

import skbacon
from tests.fixtures.make import fit_all
from tests.problems import D, make_problem

LAYER, X, Y, X_TEST, Y_TEST = make_problem(n_classes=3)
NAMES = ["parametric", "kde", "temperature", "geometric", "adapter", "holdout"]


@pytest.fixture(scope="module")
def models():
    return fit_all(LAYER, X, Y)


@pytest.mark.parametrize("name", NAMES)
def test_frozen_estimator(models, name):
    frozen = clone(FrozenEstimator(models[name])).fit(X_TEST, Y_TEST)
    assert_array_equal(frozen.predict_proba(X), models[name].predict_proba(X))


def test_calibration_display():
    layer, X, y, X_test, y_test = make_problem(n_classes=2)
    for model in fit_all(layer, X, np.array(["no", "yes"])[y]).values():
        labels = model.classes_[y_test]
        options = {"n_bins": 4, "strategy": "quantile", "ax": Figure().subplots()}
        display = CalibrationDisplay.from_estimator(model, X_test, labels, **options)
        assert_allclose(display.prob_true, display.prob_pred, atol=0.1)


@pytest.mark.parametrize("name", NAMES)
def test_mapie(models, name):
    conformal = SplitConformalClassifier(models[name], confidence_level=0.95, prefit=True)
    _, sets = conformal.conformalize(X_TEST[:1000], Y_TEST[:1000]).predict_set(X_TEST[1000:])
    assert sets[np.arange(1000), Y_TEST[1000:], 0].mean() == pytest.approx(0.95, abs=0.03)


@pytest.mark.parametrize("name", NAMES)
def test_skops_needs_to_trust_only_public_classes(models, name):
    saved = skops.io.dumps(models[name])
    untrusted = skops.io.get_untrusted_types(data=saved)
    assert {each.rpartition(".")[2] for each in untrusted} <= set(skbacon.__all__)
    loaded = skops.io.loads(saved, trusted=untrusted)
    assert_array_equal(loaded.predict_proba(X), models[name].predict_proba(X))


def test_a_new_process_loads_and_works_on_arrays_without_torch():
    script = """
import pickle, sys, skbacon
from tests.problems import D, make_problem
print(pickle.load(sys.stdin.buffer).predict_proba([[2, 0]]).round(6).tolist())
skbacon.compare_calibrators(*make_problem(), n_bootstrap=2)
print(sorted({"torch", "skorch", "matplotlib", "dask"} & set(sys.modules)))
"""
    saved = pickle.dumps(skbacon.TemperatureScaler().fit(*D))
    printed = subprocess.check_output(
        [sys.executable, "-c", script], input=saved, cwd=Path(__file__).parents[1]
    )
    assert printed.decode().splitlines() == ["[[0.75, 0.25]]", "[]"]

"""Nets whose classes no other process can import, as a script's and a notebook's are."""

import pickle
import sys

import numpy as np
import pytest
import torch
from joblib.externals.loky import get_reusable_executor
from numpy.testing import assert_array_equal
from sklearn.datasets import load_iris
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import GridSearchCV, cross_val_score, cross_validate
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.parallel import Parallel, delayed
from skorch import NeuralNetClassifier
from torch import nn

from skbacon import (
    AngleTransformer,
    BaconClassifier,
    DecisionNetClassifier,
    HoldoutCalibrator,
    LogitTransformer,
    PriorAdapter,
    TemperatureScaler,
)

X, y = load_iris(return_X_y=True)
X = (X - X.mean(0)).astype(np.float32)
X_NEW = X + np.float32(0.05)
KINDS = pytest.mark.parametrize("kind", [NeuralNetClassifier, DecisionNetClassifier])
CELL = """
class Net(nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.hidden = nn.Linear(4, 8)
        self.head = nn.Linear(8, 3)

    def forward(self, x):
        return self.head(self.hidden(x).tanh())
"""


@pytest.fixture(scope="module", autouse=True)
def first_load():
    """What a new worker makes of a standard pickle. All the tests share these workers."""

    def load(content):
        shape = pickle.loads(content).transform(X[:1]).shape
        return shape, "skbacon._network.net" in sys.modules

    get_reusable_executor(reuse=True).shutdown(kill_workers=True)  # Another module's are not new.
    model = LogitTransformer(make_net(NeuralNetClassifier, nn.Linear(4, 3)).fit(X, y)).fit(X)
    yield Parallel(n_jobs=2)([delayed(load)(pickle.dumps(model))])[0]
    get_reusable_executor(reuse=True).shutdown(kill_workers=True)


@pytest.fixture
def module_class(monkeypatch):
    """A class that this process's __main__ has, and the workers' has not."""
    cell = {"__name__": "__main__", "torch": torch, "nn": nn}
    exec(CELL, cell)
    monkeypatch.setattr("__main__.Net", cell["Net"], raising=False)
    return cell["Net"]


def make_net(kind, module):
    options = {"lr": 0.5, "max_epochs": 5, "train_split": None, "verbose": 0}
    return kind(module, criterion=nn.CrossEntropyLoss, **options)


def test_a_plain_net_loads_where_skbacons_own_was_never_imported(first_load):
    shape, was_imported = first_load
    assert shape == (1, 3)
    assert not was_imported


@KINDS
def test_a_search_over_a_fitted_net(kind, module_class):
    net = make_net(kind, module_class).fit(X, y)
    model = make_pipeline(AngleTransformer(net), BaconClassifier())
    grid = {"baconclassifier__delta": [1.0, 4.0]}
    alone, parallel = (
        GridSearchCV(model, grid, scoring="neg_log_loss", cv=2, n_jobs=n_jobs, error_score="raise")
        .fit(X_NEW, y)
        .cv_results_["mean_test_score"]
        for n_jobs in (1, 2)
    )
    assert_array_equal(parallel, alone)


HOLDERS = {
    "pipeline": lambda net: make_pipeline(StandardScaler(), net).fit(X, y),
    "frozen": lambda net: FrozenEstimator(net.fit(X, y)),
    "search": lambda net: GridSearchCV(net, {"lr": [0.5]}, cv=2).fit(X, y),
}


@KINDS
@pytest.mark.parametrize("holder", HOLDERS)
def test_a_fitted_net_inside_another_estimator(kind, holder, module_class):
    network = HOLDERS[holder](make_net(kind, module_class))
    calibrator = make_pipeline(LogitTransformer(network), TemperatureScaler())
    for model in calibrator, PriorAdapter(network, priors=[1, 2, 3], source_priors=[1, 1, 1]):
        alone, parallel = (
            cross_val_score(model, X_NEW, y, cv=2, n_jobs=n_jobs, error_score="raise")
            for n_jobs in (1, 2)
        )
        assert_array_equal(parallel, alone)


@KINDS
@pytest.mark.parametrize("is_instance", [False, True])
def test_a_net_that_a_worker_trains_comes_back(kind, is_instance, module_class):
    net = make_net(kind, module_class() if is_instance else module_class)
    model = HoldoutCalibrator(net, make_pipeline(AngleTransformer(), BaconClassifier()))
    found = cross_validate(model, X, y, cv=2, n_jobs=2, return_estimator=True, error_score="raise")
    fitted = found["estimator"][0]
    assert type(fitted.estimator_.module_) is module_class
    assert fitted.calibrator_[0].network is fitted.estimator_
    assert fitted.score(X, y) > 0.6


@KINDS
def test_a_loaded_net_keeps_its_layer_and_trains_on(kind, module_class):
    net = make_net(kind, module_class).fit(X, y)
    names = list(net.cuda_dependent_attributes_)
    model = LogitTransformer(net, layer=net.module_.head).fit(X)
    loaded = pickle.loads(pickle.dumps(model))
    assert_array_equal(loaded.transform(X), model.transform(X))
    assert loaded.network.cuda_dependent_attributes_ == net.cuda_dependent_attributes_ == names
    assert_array_equal(
        loaded.network.partial_fit(X, y).forward(X), net.partial_fit(X, y).forward(X)
    )

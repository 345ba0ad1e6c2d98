"""A calibrator takes only the model that it was fitted on."""

import copy
import pickle

import accelerate
import numpy as np
import pandas as pd
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit
from sklearn.base import BaseEstimator, ClassifierMixin, clone
from sklearn.compose import make_column_transformer
from sklearn.datasets import load_breast_cancer
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import Normalizer, OneHotEncoder, StandardScaler
from sklearn.tree import DecisionTreeClassifier
from torch import nn

from skbacon import (
    LogitTransformer,
    MinimumCostClassifier,
    TemperatureScaler,
    load_calibrator,
    save_calibrator,
    to_torch,
)
from skbacon._storage.stand_ins import AbsentNetwork

X, Y = load_breast_cancer(return_X_y=True)
FRAME = pd.DataFrame({"size": X[:, 0], "band": pd.cut(X[:, 1], 3, labels=list("abc")).astype(str)})
TEXTS = [f"w{int(row[0])} v{int(row[1])}" for row in X]
REFUSAL = "another network or classifier"

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.skops"


def calibrate(network, rows=X):
    return make_pipeline(LogitTransformer(network), TemperatureScaler()).fit(rows, Y)


def make_network():
    body = nn.BatchNorm1d(30), nn.Linear(30, 30), nn.Tanh(), nn.Linear(30, 30)
    return nn.Sequential(*body, nn.Linear(30, 2))


def swap_layers(network):
    network[1], network[3] = network[3], network[1]


@pytest.mark.parametrize(
    "change",
    [
        lambda network: network[1].weight.data[3, 20].add_(1e-3),
        lambda network: network[0].running_mean.add_(1),
        lambda network: network[2].add_module("adapter", nn.Linear(30, 30)),
        swap_layers,
    ],
)
def test_another_body_under_the_same_head(change, path):
    network = make_network()
    save_calibrator(calibrate(network), path)
    change(network)
    with pytest.raises(ValueError, match=REFUSAL):
        load_calibrator(path, network)


@pytest.mark.parametrize(
    "move",
    [nn.DataParallel, lambda network: accelerate.cpu_offload(network, torch.device("cpu"))],
)
def test_a_wrapper_or_offloading_is_no_change_and_hides_none(move, path):
    network = make_network()
    model = calibrate(network)
    save_calibrator(model, path)
    loaded = load_calibrator(path, move(copy.deepcopy(network)))
    assert_allclose(loaded.predict_proba(X), model.predict_proba(X), atol=1e-6)
    network[1].reset_parameters()
    with pytest.raises(ValueError, match=REFUSAL):
        load_calibrator(path, move(network))


def test_a_body_that_is_trained_after_the_fit(path):
    network = make_network()
    model = calibrate(network)
    network[1].reset_parameters()
    uses = model.predict_proba, lambda _: to_torch(model), lambda _: save_calibrator(model, path)
    for use in uses:
        with pytest.raises(ValueError, match="changed since fit"):
            use(X)


def test_an_embedding_that_rescales_itself_is_no_change(path):
    network = nn.Sequential(nn.EmbeddingBag(3, 4, max_norm=0.1), nn.Linear(4, 2))
    untouched = copy.deepcopy(network)
    step = LogitTransformer(network).fit(torch.tensor([[0]]))
    step.transform(torch.tensor([[2]]))
    save_calibrator(step, path)
    assert load_calibrator(path, untouched).network is untouched


def test_a_file_that_knows_only_the_head_keeps_that_check():
    network = nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 1, bias=False))
    nn.init.zeros_(network[1].weight)
    # As release 0.3.0 wrote it, with the SHA-256 of eight zero bytes.
    digest = "af5570f5a1810b7af78caf4bc70a660f0df51e42baf91d4de5b2328de0e83dfc"
    absent = object.__new__(AbsentNetwork)
    vars(absent).update(name="Sequential", steps=[], layer=None, digests=[[[1, 2], digest]])
    absent.check(network)
    nn.init.ones_(network[1].weight)
    with pytest.raises(ValueError, match=REFUSAL):
        absent.check(network)


@pytest.mark.parametrize(
    ("step", "rows"),
    [
        (StandardScaler(), X),
        (SimpleImputer(), X[:, :2]),
        (make_column_transformer((OneHotEncoder(), [1]), (StandardScaler(), [0])), FRAME),
        (TfidfVectorizer(vocabulary=[f"w{size}" for size in range(30)]), TEXTS),
    ],
)
def test_a_refitted_step_before_the_same_classifier(step, rows, path):
    network = make_pipeline(step, LogisticRegression()).fit(rows, Y)
    model = calibrate(network, rows)
    save_calibrator(model, path)
    twin = pickle.loads(pickle.dumps(network))
    assert_array_equal(load_calibrator(path, twin).predict_proba(rows), model.predict_proba(rows))
    twin[0].fit(rows[:300])
    with pytest.raises(ValueError, match=REFUSAL):
        load_calibrator(path, twin)


def test_a_step_that_is_refitted_in_place_or_has_other_options(path):
    network = make_pipeline(StandardScaler(), Normalizer(), LogisticRegression()).fit(X, Y)
    model = calibrate(network)
    save_calibrator(model, path)
    network[1].set_params(norm="l1")
    with pytest.raises(ValueError, match=REFUSAL):
        load_calibrator(path, network)
    network[0].fit(X[:300])
    with pytest.raises(ValueError, match="changed since fit"):
        model.predict_proba(X)


@pytest.mark.parametrize("part", [0, 1])
@pytest.mark.parametrize(
    "last", [RandomForestClassifier(3), HistGradientBoostingClassifier(max_iter=2)], ids=repr
)
def test_a_nested_step_or_a_tree_that_is_refitted_in_place(last, part):
    columns = make_column_transformer((make_pipeline(SimpleImputer(), StandardScaler()), [0, 1]))
    network = make_pipeline(columns, clone(last)).fit(X[::2], Y[::2])
    model = make_pipeline(LogitTransformer(network, returns="proba"), TemperatureScaler())
    model.fit(X[1::2], Y[1::2])
    assert_array_equal(pickle.loads(pickle.dumps(model)).predict(X), model.predict(X))
    network[part].fit(X[:300] if part == 0 else columns.transform(X[:300]), Y[:300])
    with pytest.raises(ValueError, match="changed since fit"):
        model.predict_proba(X)


class Opaque(ClassifierMixin, BaseEstimator):
    """Like a boosting library's classifier, it shows nothing of what it has learned."""

    def fit(self, X, y):
        self.classes_ = np.unique(y)
        self.n_features_in_ = X.shape[1]
        self._cut = X[:, 0].mean()
        return self

    def predict_proba(self, X):
        proba = expit(self._cut - X[:, 0])
        return np.c_[1 - proba, proba]


@pytest.mark.parametrize(
    ("classifier", "rows"),
    [
        (RandomForestClassifier(3, random_state=0), X),
        (KNeighborsClassifier(), X),
        (Opaque(), X),
        (make_pipeline(TfidfVectorizer(), DecisionTreeClassifier(random_state=0)), TEXTS),
    ],
)
def test_another_classifier_under_a_rule(classifier, rows, path):
    fitted = clone(classifier).fit(rows[:300], Y[:300])
    rule = MinimumCostClassifier(fitted, [[0, 1], [4, 0]]).fit()
    save_calibrator(rule, path)
    loaded = load_calibrator(path, clone(classifier).fit(rows[:300], Y[:300]))
    assert_array_equal(loaded.predict(rows), rule.predict(rows))
    with pytest.raises(ValueError, match=REFUSAL):
        load_calibrator(path, clone(classifier).fit(rows[300:], Y[300:]))


def test_a_method_is_known_by_its_model(path):
    first = Opaque().fit(X[:300], Y[:300])
    save_calibrator(LogitTransformer(first.predict_proba, returns="proba").fit(X), path)
    load_calibrator(path, first.predict_proba)
    with pytest.raises(ValueError, match=REFUSAL):
        load_calibrator(path, Opaque().fit(X[300:], Y[300:]).predict_proba)


def test_a_step_that_this_scikit_learn_cannot_run(path):
    model = make_pipeline(SimpleImputer(), TemperatureScaler()).fit(X[:, :2], Y)
    save_calibrator(model, path)
    load_calibrator(path)
    del model[0].indicator_, model[0].keep_empty_features  # As if an older version had lacked them.
    save_calibrator(model, path)
    with pytest.raises(ValueError, match="SimpleImputer from another version of scikit-learn"):
        load_calibrator(path)

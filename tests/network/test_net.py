import pickle

import numpy as np
import pandas as pd
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import softmax
from sklearn.base import clone
from sklearn.datasets import load_iris
from sklearn.metrics import log_loss
from sklearn.utils import shuffle
from skorch.callbacks import EarlyStopping
from skorch.dataset import Dataset
from skorch.helper import predefined_split
from torch import nn
from torch.utils.data import TensorDataset

from skbacon import DecisionNetClassifier, GeometricCalibrator, LogitTransformer

X, y = load_iris(return_X_y=True)
X, y = shuffle(X - X.mean(0), y, random_state=0)
NAMES = np.array(["c", "a", "b"])


def make_net(n_outputs=3, end=(), **options):
    module = nn.Sequential(nn.Linear(4, 8), nn.ReLU(), nn.Linear(8, n_outputs), *end)
    defaults = {"max_epochs": 30, "optimizer": torch.optim.Adam, "lr": 0.05, "verbose": 0}
    return DecisionNetClassifier(module, **defaults | options)


@pytest.mark.parametrize("classes", [None, NAMES])
def test_string_labels_and_float64(classes):
    net = clone(make_net(classes=classes)).fit(pd.DataFrame(X), NAMES[y])
    assert net.classes_.tolist() == ["a", "b", "c"]
    assert net.score(X, NAMES[y]) > 0.9
    assert net.history[-1, "valid_acc"] > 0.8
    layer = net.output_layer_
    proba = softmax(net.decision_vectors(X) @ layer.weight.T + layer.bias, axis=1)
    assert_allclose(proba[:, np.argsort(net.output_labels_)], net.predict_proba(X), atol=1e-5)
    assert GeometricCalibrator(net).fit(X, NAMES[y]).score(X, NAMES[y]) > 0.9
    assert_array_equal(pickle.loads(pickle.dumps(net)).predict(X), net.predict(X))


def test_a_single_logit():
    net = make_net(1).fit(X, y > 0)
    assert net.score(X, y > 0) > 0.95
    assert_allclose(
        softmax(LogitTransformer(net).fit_transform(X), axis=1), net.predict_proba(X), atol=1e-5
    )


def test_the_classes_come_from_the_outputs():
    net = make_net().fit(X[y != 1], y[y != 1])
    assert net.classes_.tolist() == [0, 1, 2]
    assert set(net.predict(X[y == 2])) == {2}


@pytest.mark.parametrize(("load_best", "pick"), [(True, min), (False, lambda losses: losses[-1])])
def test_the_best_validation_weights_are_kept(load_best, pick):
    wrong = (y + 1) % 3  # So that the validation loss rises as the net learns.
    net = make_net(
        train_split=predefined_split(Dataset(X, wrong)),
        callbacks=[EarlyStopping(patience=3)],
        load_best=load_best,
    ).fit(X, y)
    losses = net.history[:, "valid_loss"]
    assert losses[-1] > min(losses) + 0.01
    assert log_loss(wrong, net.predict_proba(X)) == pytest.approx(pick(losses), rel=1e-4)


def test_a_module_that_ends_in_softmax_needs_its_loss():
    with pytest.raises(ValueError, match="NLLLoss"):
        make_net(end=[nn.Softmax(1)]).fit(X, y)
    assert make_net(end=[nn.Softmax(1)], criterion=nn.NLLLoss).fit(X, y).score(X, y) > 0.9


def test_training_to_nan_is_an_error():
    with pytest.raises(ValueError, match="NaN"):
        make_net().fit(X * np.nan, y)


def test_the_device_is_the_gpu_if_there_is_one(monkeypatch):
    for available, device in (True, "cuda"), (False, "cpu"):
        monkeypatch.setattr(torch.cuda, "is_available", lambda available=available: available)
        assert make_net().device == device


def test_datasets_train_in_the_order_of_the_outputs():
    dataset = TensorDataset(torch.tensor(X), torch.tensor(y))
    net = make_net(classes=NAMES, train_split=None).fit(dataset, None)
    assert net.score(X, NAMES[y]) > 0.9


def test_y_overrides_a_datasets_targets():
    dataset = TensorDataset(torch.tensor(X), torch.zeros(len(X)))
    assert make_net().fit(dataset, NAMES[y]).score(dataset, NAMES[y]) > 0.9


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"n_outputs": 1, "end": [nn.Sigmoid()]}, "sigmoid"),
        ({"n_outputs": 1, "criterion": nn.BCEWithLogitsLoss}, "Leave criterion out"),
        ({"end": [nn.LogSoftmax(1)], "criterion": nn.NLLLoss}, "Leave criterion out"),
    ],
)
def test_losses_that_do_not_suit_the_module(options, cause):
    with pytest.raises(ValueError, match=cause):
        make_net(**options).fit(X, y % 2)


def test_frames_of_mixed_columns_keep_their_order():
    frame = pd.DataFrame(X, columns=list("abcd")).assign(a=X[:, 0] > 0)
    net = make_net(end=[nn.LogSoftmax(1)]).fit(frame, y)
    for model in net, GeometricCalibrator(net.module_).fit(frame, y):
        assert model.score(frame, y) > 0.9
        with pytest.raises(ValueError, match="feature names"):
            model.predict(frame[list("dcba")])

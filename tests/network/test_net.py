import copy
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
from skorch import NeuralNet, NeuralNetClassifier
from skorch.callbacks import EarlyStopping, InputShapeSetter
from skorch.dataset import Dataset
from skorch.helper import predefined_split
from torch import nn
from torch.utils.data import TensorDataset

from skbacon import DecisionNetClassifier, GeometricCalibrator, LogitTransformer
from skbacon._core.pickling import SkorchRepair
from tests.storage.test_stored import FIXTURES, load

X, y = load_iris(return_X_y=True)
X, y = shuffle(X - X.mean(0), y, random_state=0)
NAMES = np.array(["c", "a", "b"])
# As it is when the tests are collected, before any has loaded a pickle.
SKORCH_SETSTATE = NeuralNet.__setstate__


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
    assert GeometricCalibrator(net).fit(X + 0.05, NAMES[y]).score(X, NAMES[y]) > 0.9
    assert_array_equal(pickle.loads(pickle.dumps(net)).predict(X), net.predict(X))


def test_a_pickle_holds_no_training_row():
    rows = np.random.default_rng(0).normal(size=X.shape).astype("f4")
    content = pickle.dumps(make_net(max_epochs=1).fit(rows, y))
    assert not any(row.tobytes() in content for row in rows)
    net = pickle.loads(content)
    assert_array_equal(net.output_layer_.weight, net.module_[2].weight.detach())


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


class Focal(nn.Module):
    def forward(self, logits, target):
        losses = nn.functional.cross_entropy(logits, target, reduction="none")
        return ((1 - (-losses).exp()) ** 2 * losses).mean()


def test_a_custom_loss_still_gives_probabilities():
    net = make_net(criterion=Focal).fit(X, y)
    assert_allclose(net.predict_proba(X), net.forward(X).softmax(1), atol=1e-6)
    ends_in_softmax = make_net(end=[nn.Softmax(1)], criterion=Focal).fit(X, y)
    assert_allclose(ends_in_softmax.predict_proba(X), ends_in_softmax.forward(X), atol=1e-6)


def test_saved_parameters_bring_their_labels_back(tmp_path):
    net, path = make_net().fit(X, y + 1), tmp_path / "weights.pt"
    net.save_params(f_params=path)
    (loaded := make_net().initialize()).load_params(f_params=path)
    assert_array_equal(loaded.predict(X), net.predict(X))
    assert loaded.partial_fit(X, y + 1).score(X, y + 1) > 0.9
    make_net().module.load_state_dict(torch.load(path))

    torch.save(net.module_.state_dict(), path)
    with pytest.warns(UserWarning, match="classes="):
        make_net().initialize().load_params(f_params=path)
    with pytest.raises(ValueError, match=r"classes=\[1, 2, 3\]"):
        net.save_params(f_params=path, use_safetensors=True)


@pytest.mark.parametrize("kind", [DecisionNetClassifier, NeuralNetClassifier])
def test_a_subclass_that_changes_its_input_in_infer(kind):
    class Scaled(kind):
        def infer(self, x, **fit_params):
            return super().infer(x / 10, **fit_params)

    X32 = X.astype("f4")
    net = Scaled(make_net().module, criterion=nn.CrossEntropyLoss, max_epochs=1, verbose=0).fit(
        X32, y
    )
    assert_allclose(LogitTransformer(net).fit_transform(X32), net.forward(X32), atol=1e-6)


@pytest.fixture
def unrepaired_skorch(monkeypatch):
    """From torch 2.16 on, a pickle of 0.1.0 that another test loaded leaves skorch repaired."""
    monkeypatch.setattr(NeuralNet, "__setstate__", SKORCH_SETSTATE)
    monkeypatch.setattr(SkorchRepair, "_n_open", 0)


@pytest.mark.usefixtures("unrepaired_skorch")
@pytest.mark.parametrize("kind", [DecisionNetClassifier, NeuralNetClassifier])
def test_whatever_holds_a_net_can_be_copied(kind):
    net = kind(make_net().module, criterion=nn.CrossEntropyLoss, max_epochs=1, verbose=0)
    model = LogitTransformer(net.fit(X.astype("f4"), y)).fit(X)
    twin = copy.deepcopy(model)
    assert NeuralNetClassifier.__setstate__ is SKORCH_SETSTATE
    assert SKORCH_SETSTATE.__module__ == "skorch.net"
    assert_array_equal(twin.transform(X), model.transform(X))
    assert twin.network.torch_load_kwargs is None


def test_no_float64_reaches_the_module():
    class WithoutDouble(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, func, types, args=(), kwargs=None):
            assert func is not torch.Tensor.double
            return func(*args, **(kwargs or {}))

    with WithoutDouble():
        assert make_net(max_epochs=1).fit(X, y).predict_proba(X).dtype == np.float32


def test_input_shape_setter_and_automatic_device():
    def module(input_dim=1):
        return nn.Sequential(nn.Linear(input_dim, 3))

    net = DecisionNetClassifier(module, callbacks=[InputShapeSetter()], lr=0.5, verbose=0)
    assert net.set_params(device="auto").fit(X, NAMES[y]).score(X, NAMES[y]) > 0.7
    assert net.device in ("cpu", "cuda")


class Pair(nn.Module):
    def __init__(self):
        super().__init__()
        self.head = nn.Linear(4, 3)

    def forward(self, pair):
        return self.head(torch.cat(pair, 1))


def test_a_list_of_two_inputs():
    halves = [X[:, :2], X[:, 2:]]
    net = DecisionNetClassifier(Pair, lr=0.5, verbose=0).fit(halves, y)
    assert_allclose(net.decision_vectors(halves), X, atol=1e-6)
    shifted = [half + 0.05 for half in halves]
    assert GeometricCalibrator(net).fit(shifted, y).score(halves, y) > 0.7


@pytest.mark.usefixtures("unrepaired_skorch")
@pytest.mark.parametrize("name", ["skorch-geometric", "holdout-net"])
def test_loading_a_pickle_leaves_skorch_as_it_was(name):
    content = pickle.dumps(load(FIXTURES / f"0.2.0/{name}.pkl.gz"))
    pickle.loads(content)
    with pytest.raises((pickle.UnpicklingError, EOFError)):
        pickle.loads(content[: len(content) // 2])
    assert NeuralNet.__setstate__ is SKORCH_SETSTATE

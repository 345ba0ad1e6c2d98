import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
import torch
import torchvision
import transformers
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from skorch import NeuralNetClassifier
from skorch.helper import SliceDataset, SliceDict
from torch import nn
from torch.utils.data import DataLoader, IterableDataset, TensorDataset

from skbacon import AngleTransformer, BaconClassifier, LogitTransformer, decision_vectors
from skbacon._core.pickling import CallOnLoad, move_if_present
from tests import oracle

X = np.random.default_rng(0).normal(size=(12, 4))
DATASET = TensorDataset(torch.tensor(X), torch.zeros(12))


class Net(nn.Module):
    """Its forward pass is `route`, and its last registered layer is a decoy."""

    def __init__(self, route=None):
        super().__init__()
        self.body = nn.Sequential(nn.Linear(4, 6), nn.Dropout(), nn.BatchNorm1d(6), nn.Tanh())
        self.head, self.auxiliary = nn.Linear(6, 3), nn.Linear(6, 3)
        self.route = route

    def forward(self, x):
        return self.route(self, self.body(x)) if self.route else self.head(self.body(x))

    def vectors(self):
        return self.eval().body(torch.tensor(X).float()).detach().numpy()


class Stream(IterableDataset):
    def __iter__(self):
        return iter(torch.tensor(X))


def has_hooks(module):
    return any(part._forward_pre_hooks or part._forward_hooks for part in module.modules())


@pytest.mark.parametrize("end", [nn.Identity(), nn.Softmax(1), nn.LogSoftmax(1), nn.Sigmoid()])
def test_how_a_module_ends(end):
    head = nn.Linear(2, 2, bias=False)
    nn.init.eye_(head.weight)
    assert_allclose(LogitTransformer(nn.Sequential(head, end)).fit_transform([[2, 0]]), [[2, 0]])


def test_a_single_logit_becomes_two():
    module = nn.Sequential(nn.Linear(4, 1), nn.Sigmoid(), nn.Flatten(0)).double()
    logits = torch.tensor(LogitTransformer(module).fit_transform(X))
    assert_allclose(logits.softmax(1)[:, 1], module(torch.tensor(X)).detach())


@pytest.mark.parametrize(
    "inputs",
    [
        X,
        X.tolist(),
        pd.DataFrame(X),
        torch.tensor(X),
        list(torch.tensor(X)),
        {"x": X, "labels": np.zeros(12)},
        SliceDict(x=X),
        DATASET,
        DataLoader(DATASET, batch_size=5),
        SliceDataset(DATASET),
        Stream(),
    ],
    ids=lambda inputs: type(inputs).__name__,
)
def test_forms_of_input(inputs):
    net = Net()
    assert_allclose(decision_vectors(net, inputs, batch_size=5)[0], net.vectors(), atol=1e-6)


@pytest.mark.parametrize(
    "options", [{"shuffle": True}, {"drop_last": True}, {"sampler": [1, 0, *range(2, 12)]}]
)
def test_loaders_that_misalign_rows(options):
    with pytest.raises(ValueError, match="shuffles or drops"):
        decision_vectors(Net(), DataLoader(DATASET, batch_size=5, **options))


@pytest.mark.parametrize(
    "route",
    [
        lambda net, x: net.head(input=x),
        lambda net, x: (net.head(x), net.auxiliary(x)),
        lambda net, x: {"logits": net.head(x), "other": net.auxiliary(x)},
        lambda net, x: (net.head(x), x.zero_())[0],
    ],
    ids=["keyword", "auxiliary head", "mapping", "overwritten input"],
)
def test_the_right_head_is_found(route):
    net = Net(route)
    vectors, layer = decision_vectors(net, X)
    assert_allclose(vectors, net.vectors(), atol=1e-6)
    assert_array_equal(layer.weight, net.head.weight.detach())


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_a_compiled_model_that_has_run():
    net = Net().eval()
    compiled = torch.compile(net, backend="eager")
    with torch.no_grad():
        compiled(torch.tensor(X).float())
    for layer in None, "head":
        assert_allclose(decision_vectors(compiled, X, layer=layer)[0], net.vectors(), atol=1e-6)


@pytest.mark.parametrize(
    "route",
    [lambda net, x: (net.head(x) + net.auxiliary(x)) / 2, lambda net, x: net.head(x).atan()],
    ids=["two heads", "squashed"],
)
def test_networks_with_no_output_layer(route):
    with pytest.raises(ValueError, match=r'returns="logits".*layer=.*OutputLayer'):
        decision_vectors(Net(route), X)


def test_naming_the_layer():
    net = Net(lambda net, x: net.head(x) + net.auxiliary(x))
    for layer in "auxiliary", net.auxiliary:
        found = clone(AngleTransformer(net, layer=layer)).fit(X).output_layer_
        assert_array_equal(found.weight, net.auxiliary.weight.detach())
    with pytest.raises(ValueError, match="'head', 'auxiliary'"):
        decision_vectors(net, X, layer="body")


@pytest.mark.parametrize("layer", [None, "0"])
def test_a_head_run_on_every_token(layer):
    module = nn.Sequential(nn.Linear(4, 2), nn.AdaptiveAvgPool2d((1, 2)), nn.Flatten())
    with pytest.raises(ValueError, match="one vector a row"):
        decision_vectors(module, torch.rand(2, 3, 4), layer=layer)


def test_a_convolution_as_head():
    module = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Conv2d(3, 5, 1), nn.Flatten())
    images = torch.rand(4, 3, 6, 6)
    assert_allclose(
        LogitTransformer(module).fit_transform(images), module(images).detach(), atol=1e-6
    )


def small_vit():
    model = torchvision.models.VisionTransformer(32, 8, 2, 2, 16, 32, num_classes=5)
    nn.init.normal_(model.heads.head.weight)  # torchvision starts it at zero.
    return model


@pytest.mark.parametrize(
    ("build", "width"),
    [
        (torchvision.models.resnet18, 512),
        (torchvision.models.efficientnet_b0, 1280),
        (small_vit, 16),
    ],
)
def test_torchvision(build, width):
    model, images = build(), torch.rand(3, 3, 32, 32)
    vectors, layer = decision_vectors(model, images, batch_size=2)
    assert vectors.shape == (3, width)
    assert_allclose(vectors @ layer.weight.T + layer.bias, model.eval()(images).detach(), atol=1e-4)
    expected = oracle.angles(vectors.astype(float), layer.weight)
    assert_allclose(AngleTransformer(model).fit_transform(images), expected, atol=1e-3)


def test_squeezenet_is_refused():
    with pytest.raises(ValueError, match="layer="):
        decision_vectors(torchvision.models.squeezenet1_1(), torch.rand(2, 3, 64, 64))


def test_a_transformers_classifier():
    sizes = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2}
    config = transformers.BertConfig(vocab_size=20, intermediate_size=8, num_labels=3, **sizes)
    model, ids = (transformers.BertForSequenceClassification(config), torch.randint(20, (5, 7)))
    tokens = transformers.BatchEncoding({"input_ids": ids, "attention_mask": torch.ones_like(ids)})
    transformer = LogitTransformer(model, batch_size=2).fit(ids[:, :4])
    assert_allclose(
        transformer.transform(tokens), model.eval()(**tokens).logits.detach(), atol=1e-6
    )
    assert transformer.transform(ids.tolist()).shape == (5, 3)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision(dtype):
    net = Net()
    expected = AngleTransformer(net).fit_transform(X)
    assert_allclose(AngleTransformer(net.to(dtype)).fit_transform(X), expected, atol=1)


@pytest.mark.parametrize(
    ("inputs", "cause"), [(X * np.nan, "NaN"), (X[:0], "empty"), (X[:, :3], "shapes")]
)
def test_the_network_is_left_as_it_was_even_after_an_error(inputs, cause):
    net = Net()
    net.body[1].eval()
    modes, state = (
        [part.training for part in net.modules()],
        pickle.dumps(net.body[2].running_mean.numpy()),
    )
    decision_vectors(net, X)
    with pytest.raises((ValueError, RuntimeError), match=cause):
        decision_vectors(net, inputs)
    assert [part.training for part in net.modules()] == modes
    assert pickle.dumps(net.body[2].running_mean.numpy()) == state
    assert not has_hooks(net)
    assert torch.is_grad_enabled()


def test_threads_share_a_network():
    net = Net()
    with ThreadPoolExecutor(4) as pool:
        rows = list(pool.map(lambda x: decision_vectors(net, x[None])[0][0], X))
    assert_allclose(rows, net.vectors(), atol=1e-6)


def test_a_changed_layer_is_noticed():
    net = Net()
    transformer = AngleTransformer(net).fit(X)
    net.head.weight.data[0] += 1
    with pytest.raises(ValueError, match="changed since fit"):
        transformer.transform(X)


def test_a_skorch_net_is_shared_and_never_reset():
    net = NeuralNetClassifier(Net, verbose=0).initialize()
    transformer = clone(AngleTransformer(net))
    assert transformer.network is net
    assert transformer.fit_transform(X).shape == (12, 3)
    with pytest.raises(ValueError, match="trained and shared"):
        make_pipeline(transformer).set_params(angletransformer__network__lr=1)


def test_a_search_runs_the_network_once(problem):
    module, seen = nn.Linear(16, 4), []
    module.weight.data = torch.tensor(problem.layer.weight).float()
    module.register_forward_hook(lambda _, args, __: seen.append(len(args[0])))
    search = GridSearchCV(BaconClassifier(), {"delta": [1, 2]}, cv=2)
    make_pipeline(AngleTransformer(module), search).fit(problem.X, problem.y)
    assert sum(seen) == len(problem.X)


def test_pickling_keeps_the_layer():
    net = Net()
    transformer = AngleTransformer(net, layer=net.head).fit(X)
    assert_array_equal(
        pickle.loads(pickle.dumps(transformer)).transform(X), transformer.transform(X)
    )


def test_a_module_from_a_missing_gpu_loads_on_the_cpu():
    net = Net()
    loaded = pickle.loads(pickle.dumps(CallOnLoad(move_if_present, net, "cuda:99")))
    assert_array_equal(loaded.vectors(), net.vectors())


@pytest.mark.parametrize("is_terminal", [True, False])
def test_long_passes_show_progress_on_a_terminal(monkeypatch, capsys, is_terminal):
    from skbacon._network import extractor

    tqdm = extractor.tqdm
    monkeypatch.setattr(extractor, "tqdm", lambda **options: tqdm(**options | {"delay": 0}))
    monkeypatch.setattr("sys.stderr.isatty", lambda: is_terminal)
    decision_vectors(Net(), X)
    assert ("/12" in capsys.readouterr().err) == is_terminal


def test_several_inputs_must_come_as_a_dict():
    with pytest.raises(ValueError, match="3 items a row"):
        decision_vectors(Net(), TensorDataset(*[torch.tensor(X)] * 3))
    with pytest.raises(TypeError, match="dict"):
        decision_vectors(Net(), (X, X))

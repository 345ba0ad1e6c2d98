"""Evidence from inner layers."""

import numpy as np
import pytest
import torch
import torchvision
from numpy.testing import assert_allclose
from sklearn.metrics import log_loss
from torch import nn

from skbacon import GeometricCalibrator, load_decision_vectors, save_decision_vectors
from tests.networks import bert, draw_labels, resnet, tokens
from tests.problems import as_module, make_problem

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def pooled(network, X, layers, tmp_path):
    y = np.arange(len(X["input_ids"] if isinstance(X, dict) else X)) % 3
    save_decision_vectors(tmp_path / "v.npz", network, X, y, X, y, inner_layers=layers)
    return load_decision_vectors(tmp_path / "v.npz")


def mlp(n_in):
    return nn.Sequential(nn.Linear(n_in, 7), nn.ReLU(), nn.Linear(7, 6), nn.ReLU(), nn.Linear(6, 3))


def headed():
    network = resnet()
    network.fc = mlp(512)
    return network


@pytest.mark.parametrize(
    ("make", "X", "expected"),
    [
        (resnet, torch.ones(3, 3, 64, 64), ["layer1.0", "layer2.0", "layer3.0"]),
        (
            lambda: torchvision.models.resnet18(num_classes=3),
            torch.ones(3, 3, 32, 32),
            ["layer1.1", "layer2.1", "layer3.1"],
        ),
        (headed, torch.ones(3, 3, 64, 64), ["layer2.0", "layer3.0", "fc.0:input"]),
        (lambda: mlp(5), torch.ones(3, 5), ["0:input", "2:input"]),
        (
            bert,
            tokens(3),
            ["bert.encoder.layer.0", "bert.encoder.layer.1", "bert.pooler.dense:input"],
        ),
        (lambda: nn.Linear(5, 3), torch.ones(3, 5), []),
    ],
)
def test_auto_picks_layers_through_the_depth(make, X, expected, tmp_path):
    assert list(pooled(make(), X, "auto", tmp_path).inner_layers or []) == expected


@pytest.mark.parametrize("size", [(1, 1), (3, 4), (6, 5)])
def test_maps_are_pooled_over_their_quarters(size, tmp_path):
    layers = nn.Conv2d(3, 2, 1), nn.ReLU(inplace=True), nn.AdaptiveAvgPool2d(1), nn.Flatten()
    network, X = nn.Sequential(*layers, nn.Linear(2, 3)), torch.randn(6, 3, *size)
    expected = nn.functional.adaptive_avg_pool2d(network[0](X), 2).detach().movedim(1, -1)
    found = pooled(network, X, [network[0]], tmp_path).inner["val"]
    assert_allclose(found, expected.flatten(1), atol=1e-6)


@pytest.mark.parametrize("side", ["left", "right"])
def test_tokens_are_pooled_without_the_padding(side, tmp_path):
    network, X = bert().eval(), tokens(6, side=side)
    rows = (ids[ids > 0][None] for ids in X["input_ids"])
    states = (network(ids, output_hidden_states=True).hidden_states[1] for ids in rows)
    expected = [each[0].mean(0).detach() for each in states]
    found = pooled(network, X, ["bert.encoder.layer.0"], tmp_path).inner["val"]
    assert_allclose(found, np.array(expected), atol=1e-5)


def test_padding_does_not_change_a_prediction():
    network, X = bert().eval(), tokens(200)
    model = GeometricCalibrator(network).fit(X, draw_labels(network(**X).logits))
    new = tokens(5)
    longer = {key: nn.functional.pad(value, (0, 6)) for key, value in new.items()}
    assert len(model.inner_layers_) == 3
    assert_allclose(model.predict_proba(longer), model.predict_proba(new), atol=1e-3)


def test_a_layer_that_knows_more_helps_in_the_same_pass_and_noise_does_not_drown_it():
    layer, X, y, X_test, y_test = make_problem(1000, hidden=3)
    squeeze, calls = as_module(layer), []

    class Network(nn.Module):
        def __init__(self):
            super().__init__()
            self.knows, self.noise, self.head = nn.Identity(), nn.Identity(), nn.Linear(4, 4)
            self.head.load_state_dict({"weight": torch.eye(4), "bias": torch.zeros(4)})

        def forward(self, x):
            calls.append(len(x))
            self.noise(1000 * (37 * x).sin().repeat(1, 3))
            return self.head(squeeze(self.knows(x)))

    def loss(layers):
        model = GeometricCalibrator(Network(), inner_layers=layers).fit(X, y)
        return log_loss(y_test, model.predict_proba(X_test))

    both = loss(["noise", "knows"])
    assert sum(calls) == len(X) + len(X_test)
    assert both == pytest.approx(loss(["knows"]), rel=0.05)
    assert both < 0.7 * loss([])


@pytest.mark.parametrize(("layers", "cause"), [(["nowhere"], "nowhere"), ("2", "list of names")])
def test_bad_layers(layers, cause):
    with pytest.raises(ValueError, match=cause):
        GeometricCalibrator(mlp(5), inner_layers=layers).fit(torch.ones(3, 5), [0, 1, 2])

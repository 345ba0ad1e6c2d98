"""Networks on other devices, as far as torch's fake and meta devices can show them."""

import pickle

import accelerate
import pytest
import torch
from numpy.testing import assert_allclose
from sklearn.pipeline import make_pipeline
from torch import nn
from torch._subclasses import FakeTensorMode
from torch.utils._pytree import tree_leaves

from skbacon import (
    AngleTransformer,
    BaconClassifier,
    GeometricCalibrator,
    LogitCalibrator,
    LogitTransformer,
    PriorAdapter,
    to_torch,
)
from skbacon._core.arrays import state_like
from skbacon._core.description import describe
from skbacon._core.pickling import portable
from skbacon._network.inner import Pooling, pool
from skbacon._network.linear_calls import LinearWatcher, VocabularyCut
from skbacon._network.tokens import at_position
from tests.networks import gpt2, tokens


def test_a_scalar_may_stay_on_the_cpu():
    with FakeTensorMode(), LinearWatcher(VocabularyCut(), is_dense=False) as watcher:
        x, weight = torch.ones(2, 4, device="meta"), torch.ones(3, 4, device="meta")
        nn.functional.linear(x, weight, weight[:, 0]) / torch.tensor(2.0) + torch.tensor(1.0)
        assert [each.device.type for each in watcher.calls()[0].parameters()] == ["meta"] * 2


def test_a_mask_may_lie_on_another_device():
    with FakeTensorMode():
        states, mask = torch.ones(2, 5, 4, device="meta"), torch.ones(2, 5, dtype=torch.bool)
        pooled = pool(states, Pooling(channels_first=False, by_quarter=False), mask)
        assert pooled.shape == at_position(states, "last", mask).shape == (2, 4)


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_an_offloaded_network():
    network, X, new = gpt2(), tokens(40, side="left"), tokens(5)
    model = GeometricCalibrator(network, outputs=[2, 3], position="last")
    expected = model.fit(X, [2, 3] * 20).predict_proba(new)
    accelerate.cpu_offload(network, torch.device("cpu"))
    lengths = []
    network.lm_head.register_forward_hook(lambda _, __, output: lengths.append(output.shape[1]))
    assert_allclose(model.fit(X, [2, 3] * 20).predict_proba(new), expected, atol=1e-6)
    assert lengths == [1, 1]
    with pytest.raises(TypeError, match="offloaded"):
        to_torch(model)


def test_pickling_makes_no_copy_on_the_gpu():
    class OnGpu(torch.Tensor):
        device = torch.device("cuda:99")

        def cpu(self):
            return self.as_subclass(torch.Tensor)

        def __deepcopy__(self, memo):
            pytest.fail("It was copied on the GPU.")

    network = nn.Sequential(nn.Linear(3, 3, bias=False), nn.Linear(3, 3, bias=False))
    network[0].weight = network[1].weight = nn.Parameter(torch.eye(3).as_subclass(OnGpu))
    state = pickle.loads(
        pickle.dumps(portable({"network": network, "layer": network[1]}, ["layer"]))
    )
    assert state["layer"] == "1"
    assert state["network"][0].weight is state["network"][1].weight
    assert type(state["network"][0].weight) is nn.Parameter
    assert_allclose(state["network"](torch.ones(1, 3)).detach(), [[1, 1, 1]])


@pytest.mark.parametrize(
    "build",
    [
        GeometricCalibrator,
        lambda network: make_pipeline(AngleTransformer(network), BaconClassifier()),
        lambda network: make_pipeline(LogitTransformer(network), LogitCalibrator()),
    ],
)
def test_fitted_state_goes_to_a_device_once(build, problem):
    model = build(problem.layer).fit(problem.X, problem.y)
    adapted = PriorAdapter(model, priors="uniform").fit()

    def upload():
        found = describe(adapted)
        states = [state_like(s, torch.ones(1)) for _, s in (*found.source.steps, *found.steps)]
        return [each for each in tree_leaves(states) if getattr(each, "ndim", 0) > 1]

    first = upload()
    assert first
    assert all(old is new for old, new in zip(first, upload(), strict=True))

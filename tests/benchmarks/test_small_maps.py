import copy

import pytest
import torch
from torch import nn

from benchmarks.study.small_maps import speed_up_efficientnet


@pytest.mark.parametrize("stride", [1, 2])
def test_the_quick_layers_have_torchs_own_gradients(stride):
    depthwise = nn.Conv2d(4, 4, 5, stride, 2, groups=4, bias=False)
    plain = nn.Sequential(depthwise, nn.Conv2d(4, 3, 1), nn.Tanh(), nn.AdaptiveAvgPool2d(1))
    quick = copy.deepcopy(plain)
    speed_up_efficientnet(quick)
    maps = torch.randn(2, 4, 6, 6, requires_grad=True)
    expected, found = (
        torch.autograd.grad(network(maps).square().sum(), [maps, network[0].weight])
        for network in (plain, quick)
    )
    assert set(map(type, quick)) & set(map(type, plain)) == {nn.Tanh}
    torch.testing.assert_close(found, expected)

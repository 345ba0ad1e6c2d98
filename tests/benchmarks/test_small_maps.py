import copy

import pytest
import torch
from torch import nn

from benchmarks.study.small_maps import speed_up_depthwise


@pytest.mark.parametrize("size", [3, 5])
@pytest.mark.parametrize("stride", [1, 2])
def test_a_quick_depthwise_convolution_has_torchs_own_gradients(size, stride):
    plain = nn.Sequential(nn.Conv2d(4, 4, size, stride, size // 2, groups=4, bias=False))
    quick = copy.deepcopy(plain)
    speed_up_depthwise(quick)
    maps = torch.randn(2, 4, 6, 6, requires_grad=True)
    expected, found = (
        torch.autograd.grad(network(maps).square().sum(), [maps, network[0].weight])
        for network in (plain, quick)
    )
    assert type(quick[0]) is not nn.Conv2d
    torch.testing.assert_close(found, expected)

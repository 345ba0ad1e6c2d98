"""Make the networks train faster on a CPU at small sizes, without changing what they compute."""

from itertools import product
from typing import Any

import torch
from torch import nn


def speed_up_at_32px(resnet: nn.Module) -> None:
    """Replace the convolutions of the last two stages, whose maps are 2 and 1 pixels wide."""
    resnet.to(memory_format=torch.channels_last)
    for name, layer in list(resnet.named_modules()):
        if isinstance(layer, nn.Conv2d) and name.startswith(("layer3", "layer4")):
            resnet.set_submodule(name, _PatchProduct(layer, one_pixel=name.startswith("layer4")))


class _PatchProduct(nn.Module):
    """A convolution without a bias, as one product of its weights with every patch."""

    def __init__(self, convolution: nn.Conv2d, *, one_pixel: bool) -> None:
        super().__init__()
        weight = convolution.weight.detach()
        self.stride = convolution.stride[0]
        self.padding = convolution.padding[0]
        if one_pixel:  # The rest of the kernel only ever lies on padding.
            used = slice(self.padding, self.padding + self.stride)
            weight = weight[:, :, used, used]
            self.padding = 0
        self.size = weight.shape[-1]
        self.weight = nn.Parameter(weight.permute(0, 2, 3, 1).flatten(1).contiguous())

    def forward(self, maps: torch.Tensor) -> torch.Tensor:
        pixels = nn.functional.pad(maps.permute(0, 2, 3, 1), (0, 0, *[self.padding] * 4))
        side = pixels.shape[1]
        index = torch.arange(side**2, device=maps.device).view(side, side)
        index = index.unfold(0, self.size, self.stride).unfold(1, self.size, self.stride)
        patches = pixels.flatten(1, 2).index_select(1, index.flatten())
        patches = patches.view(len(maps), *index.shape[:2], -1)
        return nn.functional.linear(patches, self.weight).permute(0, 3, 1, 2)


def speed_up_efficientnet(network: nn.Module) -> None:
    """Replace the layers whose gradients are slow on small maps with the channels last."""
    for name, layer in list(network.named_modules()):
        if isinstance(layer, nn.Conv2d) and layer.kernel_size == (5, 5):
            network.set_submodule(name, _Depthwise(layer))
        elif isinstance(layer, nn.Conv2d) and layer.kernel_size == (1, 1):
            network.set_submodule(name, _Pointwise(layer))
        elif isinstance(layer, nn.AdaptiveAvgPool2d):
            network.set_submodule(name, _MeanOfPixels())


class _Depthwise(nn.Module):
    """A 5 × 5 depthwise convolution without a bias."""

    def __init__(self, convolution: nn.Conv2d) -> None:
        super().__init__()
        self.weight = convolution.weight
        self.stride = convolution.stride[0]

    def forward(self, maps: torch.Tensor) -> torch.Tensor:
        return _DepthwiseFunction.apply(maps, self.weight, self.stride)


class _DepthwiseFunction(torch.autograd.Function):
    """Takes the kernel's gradient as four 3 × 3 corners, the widest that oneDNN is quick on."""

    @staticmethod
    def forward(ctx: Any, maps: torch.Tensor, weight: torch.Tensor, stride: int) -> torch.Tensor:
        ctx.save_for_backward(maps, weight)
        ctx.stride = stride
        return torch.conv2d(maps, weight, stride=stride, padding=2, groups=len(weight))

    @staticmethod
    def backward(ctx: Any, gradient: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor, None]:
        maps, weight = ctx.saved_tensors
        layout = [ctx.stride] * 2, [2, 2], [1, 1], False, [0, 0], len(weight)
        of_maps, _, _ = torch.ops.aten.convolution_backward(
            gradient, maps, weight, None, *layout, [True, False, False]
        )
        of_weight = torch.empty_like(weight)
        for top, left in product((0, 2), repeat=2):
            shifted = nn.functional.pad(maps, (2 - left, left, 2 - top, top))
            of_weight[:, :, top : top + 3, left : left + 3] = nn.grad.conv2d_weight(
                shifted, (len(weight), 1, 3, 3), gradient, ctx.stride, groups=len(weight)
            )
        return of_maps, of_weight, None


class _Pointwise(nn.Module):
    """A 1 × 1 convolution, as a product with the channels."""

    def __init__(self, convolution: nn.Conv2d) -> None:
        super().__init__()
        self.weight = nn.Parameter(convolution.weight.detach().flatten(1))
        self.bias = convolution.bias

    def forward(self, maps: torch.Tensor) -> torch.Tensor:
        pixels = nn.functional.linear(maps.permute(0, 2, 3, 1), self.weight, self.bias)
        return pixels.permute(0, 3, 1, 2)


class _MeanOfPixels(nn.Module):
    """Global pooling whose gradient keeps the channels last."""

    def forward(self, maps: torch.Tensor) -> torch.Tensor:
        return maps.permute(0, 2, 3, 1).mean((1, 2))[:, :, None, None]

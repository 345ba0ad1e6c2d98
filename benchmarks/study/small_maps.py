"""Make the networks train faster on a CPU at small sizes, without changing what they compute."""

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


def speed_up_depthwise(network: nn.Module) -> None:
    """Replace the depthwise convolutions, whose gradients take most of a CPU's time."""
    for name, layer in list(network.named_modules()):
        if isinstance(layer, nn.Conv2d) and layer.groups > 1:
            network.set_submodule(name, _Depthwise(layer))


class _Depthwise(nn.Module):
    """Always in single precision, since oneDNN has no quick gradient for it in bfloat16."""

    def __init__(self, convolution: nn.Conv2d) -> None:
        super().__init__()
        self.weight = convolution.weight
        self.stride = convolution.stride[0]

    def forward(self, maps: torch.Tensor) -> torch.Tensor:
        with torch.autocast(maps.device.type, enabled=False):
            return _TiledGradient.apply(maps.float(), self.weight, self.stride).to(maps.dtype)


class _TiledGradient(torch.autograd.Function):
    """Find the weights' gradient in 3 × 3 tiles, the largest for which oneDNN is quick."""

    @staticmethod
    def forward(
        context: Any, maps: torch.Tensor, weight: torch.Tensor, stride: int
    ) -> torch.Tensor:
        context.save_for_backward(maps, weight)
        context.stride = stride
        return torch.conv2d(maps, weight, None, stride, weight.shape[-1] // 2, groups=len(weight))

    @staticmethod
    def backward(context: Any, gradient: torch.Tensor) -> tuple[Any, ...]:
        maps, weight = context.saved_tensors
        size = weight.shape[-1]
        padding = size // 2

        def differentiate(maps: torch.Tensor, weight: torch.Tensor, padding: int, *wanted: bool):
            layout = [context.stride] * 2, [padding] * 2, [1, 1], False, [0, 0], len(weight)
            return torch.ops.aten.convolution_backward(
                gradient, maps, weight, None, *layout, [*wanted, False]
            )

        if size == 3:
            return differentiate(maps, weight, padding, True, True)
        of_maps = differentiate(maps, weight, padding, True, False)[0]
        padded = nn.functional.pad(maps, (padding, padding + 2) * 2)
        span = (gradient.shape[-1] - 1) * context.stride + 3
        rows = []
        for top in range(0, size, 3):
            windows = [padded[..., top : top + span, i : i + span] for i in range(0, size, 3)]
            tiles = [
                differentiate(each, weight[..., :3, :3], 0, False, True)[1] for each in windows
            ]
            rows.append(torch.cat(tiles, -1))
        return of_maps, torch.cat(rows, -2)[..., :size, :size], None

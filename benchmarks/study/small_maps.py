"""Make the networks train faster on a CPU at small sizes, without changing what they compute."""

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
    """Replace the layers whose gradients are slow in bfloat16, or with the channels last."""
    for name, layer in list(network.named_modules()):
        if isinstance(layer, nn.Conv2d) and layer.groups > 1:
            network.set_submodule(name, _SinglePrecision(layer))
        elif isinstance(layer, nn.AdaptiveAvgPool2d):
            network.set_submodule(name, _MeanOfPixels())


class _SinglePrecision(nn.Module):
    """A depthwise convolution without a bias, outside autocast."""

    def __init__(self, convolution: nn.Conv2d) -> None:
        super().__init__()
        self.weight = convolution.weight
        self.layout = convolution.stride, convolution.padding, 1, convolution.groups

    def forward(self, maps: torch.Tensor) -> torch.Tensor:
        with torch.autocast(maps.device.type, enabled=False):
            return torch.conv2d(maps.float(), self.weight, None, *self.layout).to(maps.dtype)


class _MeanOfPixels(nn.Module):
    """Global pooling whose gradient keeps the channels last."""

    def forward(self, maps: torch.Tensor) -> torch.Tensor:
        return maps.permute(0, 2, 3, 1).mean((1, 2))[:, :, None, None]

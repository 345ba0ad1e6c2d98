"""Make ResNet-18 train faster on a CPU at 32 px, without changing what it computes."""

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

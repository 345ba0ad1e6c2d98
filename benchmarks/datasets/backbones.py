"""Features of frozen, pretrained image backbones, computed once and cached."""

from functools import cache
from pathlib import Path

import joblib
import numpy as np
import torch
from numpy.typing import NDArray
from torch import nn
from tqdm.auto import tqdm

RESNET18 = "timm/resnet18.a1_in1k"
EFFICIENTNET_B0 = "timm/efficientnet_b0.ra_in1k"
DINOV2 = "facebook/dinov2-small"

_ROWS_PER_CHECKPOINT = 2500


class Preprocess(nn.Module):
    """Resize pixels of 0 to 255, and standardise them as ImageNet models expect."""

    def __init__(self, size: int) -> None:
        super().__init__()
        self.size = size
        self.mean = nn.Buffer(torch.tensor([0.485, 0.456, 0.406]).view(3, 1, 1), persistent=False)
        self.sd = nn.Buffer(torch.tensor([0.229, 0.224, 0.225]).view(3, 1, 1), persistent=False)

    def forward(self, pixels: torch.Tensor) -> torch.Tensor:
        x = nn.functional.interpolate(pixels.float() / 255, self.size, mode="bicubic")
        return ((x - self.mean) / self.sd).contiguous()


def frozen_features(
    backbone: str, size: int, pixels: NDArray[np.uint8], cache_dir: Path
) -> NDArray[np.float32]:
    """Embed images at `size` px. A killed run keeps the chunks that it finished."""
    embed = joblib.Memory(cache_dir, verbose=0).cache(_embed)
    starts = range(0, len(pixels), _ROWS_PER_CHECKPOINT)
    return np.concatenate(
        [
            embed(backbone, size, pixels[start : start + _ROWS_PER_CHECKPOINT].copy())
            for start in tqdm(starts, desc=backbone, delay=2)
        ]
    )


class Backbone(nn.Module):
    """From pixels to a CNN's pooled features, or a transformer's class token and mean patch."""

    def __init__(self, name: str, size: int) -> None:
        super().__init__()
        self.preprocess = Preprocess(size)
        self.model = _load(name)

    def forward(self, pixels: torch.Tensor) -> torch.Tensor:
        output = self.model(self.preprocess(pixels))
        if isinstance(output, torch.Tensor):
            return output
        tokens = output.last_hidden_state
        return torch.cat([tokens[:, 0], tokens[:, 1:].mean(1)], 1)


@cache
def _load(backbone: str) -> nn.Module:
    # Imported here because each takes seconds, and cached runs need neither.
    import timm
    import transformers

    with torch.random.fork_rng():  # So that training does not depend on what was cached.
        if backbone.startswith("timm/"):
            model = timm.create_model(f"hf_hub:{backbone}", pretrained=True, num_classes=0)
            return model.eval().to(memory_format=torch.channels_last)
        return transformers.AutoModel.from_pretrained(backbone).eval()


def _embed(backbone: str, size: int, pixels: NDArray[np.uint8]) -> NDArray[np.float32]:
    model = Backbone(backbone, size)
    with torch.inference_mode():
        return torch.cat([model(x) for x in torch.from_numpy(pixels).split(25)]).numpy()

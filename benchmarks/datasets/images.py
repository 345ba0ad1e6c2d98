"""Public image data as arrays of bytes."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import torchvision
from numpy.typing import NDArray
from tqdm.auto import tqdm


class Images(NamedTuple):
    """Pixels of shape (n, channels, height, width), with labels from 0."""

    pixels: NDArray[np.uint8]
    labels: NDArray[np.int64]
    class_names: list[str]


def load_images(name: str, split: str, folder: Path | None, downloads: Path) -> Images:
    """Read ``folder/split/<class>/*``, or else download torchvision's set `name`."""
    if folder is None:
        dataset = getattr(torchvision.datasets, name)(
            downloads, train=split == "train", download=True
        )
    else:
        dataset = torchvision.datasets.ImageFolder(folder / split)
    rows = tqdm(dataset, desc=f"Reading {name} {split}", delay=2, leave=False)
    pixels = np.stack([np.atleast_3d(image).transpose(2, 0, 1) for image, _ in rows])
    return Images(pixels, np.asarray(dataset.targets, np.int64), list(dataset.classes))

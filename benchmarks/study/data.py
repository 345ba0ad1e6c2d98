"""The study's images, and its imbalanced test set."""

from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.datasets import load_digits

from benchmarks.datasets.images import Images, load_images

# Columns in CIFAR-10's order.
AIRPLANE = 0
CAT = 3
DOG = 5
# Table 1 of the paper: the part of each class's test images that is kept.
KEPT = np.array([667, 667, 667, 333, 667, 1000, 667, 667, 667, 667]) / 1000

_SMOKE_ROWS = 250, 200


def load(preset: str, folder: Path | None, downloads: Path) -> tuple[Images, Images]:
    """The training and the test images. `smoke` takes a few, from digits by default."""
    if preset == "smoke" and folder is None:
        digits = load_digits()
        pixels = np.repeat(digits.images[:, None] * 15, 3, axis=1).astype(np.uint8)
        names = list("0123456789")
        splits = [Images(pixels[half::2], digits.target[half::2], names) for half in (0, 1)]
    else:
        splits = [load_images("CIFAR10", split, folder, downloads) for split in ("train", "test")]
    known, test = splits
    if len(known.class_names) != len(KEPT) or known.class_names != test.class_names:
        raise ValueError(f"train/ and test/ in {folder} must have the same ten class folders.")
    if preset == "smoke":
        known, test = map(_sample, splits, _SMOKE_ROWS)
    return known, test


def imbalanced_rows(labels: NDArray[Any], seed: int) -> NDArray[Any]:
    """Draw one seed's test rows."""
    random = np.random.default_rng([seed, 1])
    classes = (np.flatnonzero(labels == label) for label in range(len(KEPT)))
    return np.concatenate(
        [
            random.choice(rows, round(kept * len(rows)), replace=False)
            for rows, kept in zip(classes, KEPT, strict=True)
        ]
    )


def _sample(images: Images, n_rows: int) -> Images:
    rows = np.random.default_rng(0).permutation(len(images.labels))[:n_rows]
    return Images(images.pixels[rows], images.labels[rows], images.class_names)

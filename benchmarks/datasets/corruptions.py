"""Corruptions of images and texts, each at a strength from 0 to 1."""

import io
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.random import Generator
from PIL import Image
from scipy import ndimage

from benchmarks import Array

STRENGTHS = {"mild": 0.4, "strong": 1.0}


def gaussian_noise(x: Array, strength: float, random: Generator) -> Array:
    return x + random.normal(0, 22 * strength, x.shape)


def impulse_noise(x: Array, strength: float, random: Generator) -> Array:
    is_changed = random.random(x.shape) < 0.05 * strength
    return np.where(is_changed, 255 * random.integers(2, size=x.shape), x)


def blur(x: Array, strength: float, random: Generator) -> Array:
    return ndimage.gaussian_filter(x, 0.4 + 0.8 * strength, axes=(2, 3))


def low_contrast(x: Array, strength: float, random: Generator) -> Array:
    return x + 0.75 * strength * (x.mean((2, 3), keepdims=True) - x)


def brightness(x: Array, strength: float, random: Generator) -> Array:
    return x + 90 * strength


def rotation(x: Array, strength: float, random: Generator) -> Array:
    return ndimage.rotate(x, 20 * strength, (2, 3), reshape=False, order=1, mode="nearest")


def jpeg(x: Array, strength: float, random: Generator) -> Array:
    def compress(image: Array) -> Array:
        file = io.BytesIO()
        pixels = image.transpose(1, 2, 0).squeeze().astype(np.uint8)
        Image.fromarray(pixels).save(file, "JPEG", quality=round(70 - 55 * strength))
        return np.atleast_3d(Image.open(file)).transpose(2, 0, 1)

    return np.stack([compress(image) for image in x])


def typos(text: str, strength: float, random: Generator) -> str:
    letters = np.array(list(text))
    is_changed = (random.random(len(text)) < 0.12 * strength) & (letters != " ")
    letters[is_changed] = random.choice(list("abcdefghijklmnopqrstuvwxyz"), is_changed.sum())
    return "".join(letters)


def lost_words(text: str, strength: float, random: Generator) -> str:
    words = text.split()
    return " ".join(word for word in words if random.random() > 0.45 * strength) or words[0]


def lost_spaces(text: str, strength: float, random: Generator) -> str:
    return "".join(char for char in text if char != " " or random.random() > 0.6 * strength)


_OF_IMAGES = (gaussian_noise, impulse_noise, blur, low_contrast, brightness, rotation, jpeg)
_OF_TEXTS = (typos, lost_words, lost_spaces)


def corrupted_batches(X: Array, y: Array, n_rows: int) -> Iterator[tuple[str, Array, Array]]:
    """For each corruption and strength, its name and a draw of the rows, corrupted."""
    random = np.random.default_rng(0)
    for corrupt in _OF_TEXTS if X.ndim == 1 else _OF_IMAGES:
        for level, strength in STRENGTHS.items():
            rows = random.permutation(len(y))[:n_rows]
            name = f"{corrupt.__name__.replace('_', ' ')}, {level}"
            yield name, _apply(corrupt, X[rows], strength, random), y[rows]


def _apply(corrupt: Callable[..., Any], X: Array, strength: float, random: Generator) -> Array:
    if X.ndim == 1:
        return np.array([corrupt(text, strength, random) for text in X])
    return corrupt(X.astype(np.float32), strength, random).round().clip(0, 255).astype(np.uint8)

"""Networks trained on public data, each with its held-out inputs."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch
import transformers
from numpy.typing import NDArray
from torch import nn

from benchmarks.datasets.backbones import DINOV2, RESNET18, Backbone, Preprocess, frozen_features
from benchmarks.datasets.training import Rows, frozen_head, split_80_20, train
from benchmarks.sources import Sources
from benchmarks.texts import MINILM, SentenceModel, sentence_features, token_batches

_DISTILBERT = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
# In a long-tailed set, how many times more rows the commonest class has than the rarest.
_IMBALANCE = 50


class Task(NamedTuple):
    """A trained network. Its inputs are images as bytes, or texts that `encode` prepares."""

    network: nn.Module
    class_names: Sequence[str]
    X_val: NDArray[Any]
    y_val: NDArray[Any]
    X_test: NDArray[Any]
    y_test: NDArray[Any]
    encode: Callable[[NDArray[Any]], Any] = np.asarray
    # Inputs of none of the classes.
    X_foreign: NDArray[Any] | None = None
    # Labelled inputs from another source, by name.
    natural_shifts: dict[str, tuple[NDArray[Any], NDArray[Any]]] = {}  # noqa: RUF012


class _Rescale(nn.Module):
    def forward(self, pixels: torch.Tensor) -> torch.Tensor:
        return pixels.flatten(1) / 255


def fashion_mlp(sources: Sources) -> Task:
    layers = nn.Linear(784, 256), nn.ReLU(), nn.Linear(256, 128), nn.ReLU(), nn.Linear(128, 10)
    return _whole("FashionMNIST", nn.Sequential(_Rescale(), *layers), 20, sources)


def cifar10_cnn(sources: Sources) -> Task:
    module = nn.Sequential(Preprocess(32))
    for n_in, n_out in (3, 16), (16, 32), (32, 64):
        convolution = nn.Conv2d(n_in, n_out, 3, padding=1)
        module.extend([convolution, nn.MaxPool2d(2), nn.BatchNorm2d(n_out), nn.ReLU()])
    module.extend([nn.Flatten(), nn.Linear(64 * 4 * 4, 128), nn.ReLU(), nn.Linear(128, 10)])
    foreign = sources.images("CIFAR100", "test").pixels
    return _whole("CIFAR10", module, 6, sources)._replace(X_foreign=foreign)


def frozen_images(
    name: str, backbone: str, size: int, sources: Sources, *, long_tailed: bool = False
) -> Task:
    known, test = (sources.images(name, split) for split in ("train", "test"))
    features = frozen_features(backbone, size, known.pixels, sources.cache)
    n_classes, y = len(known.class_names), known.labels
    fit, val = split_80_20(len(y), seed=0)
    if long_tailed:
        chance = _IMBALANCE ** -(y / (n_classes - 1))
        is_kept = np.random.default_rng(0).random(len(y)) < chance
        fit, val = fit[is_kept[fit]], val[is_kept[val]]
    head = _train(frozen_head(features.shape[1], n_classes, 256), features, y, fit, val, 10)
    network = nn.Sequential(Backbone(backbone, size), head)
    return Task(network, known.class_names, known.pixels[val], y[val], test.pixels, test.labels)


def banking77_minilm(sources: Sources) -> Task:
    known, test = (pd.read_csv(sources.file("banking77", f"{s}.csv")) for s in ("train", "test"))
    rows = split_80_20(len(known), seed=0)
    return _sentences(known.to_numpy(str), rows, test.to_numpy(str), 30, sources)


def clinc150_minilm(sources: Sources) -> Task:
    splits = pd.read_json(sources.file("clinc150", "data_full.json"), typ="series").map(np.array)
    known = np.r_[splits["train"], splits["val"]]
    # The published validation rows resemble each other more than they resemble test rows.
    rows = np.split(np.arange(len(known)), [len(splits["train"])])
    task = _sentences(known, rows, splits["test"], 20, sources)
    return task._replace(X_foreign=splits["oos_test"][:, 0])


def hate_minilm(sources: Sources) -> Task:
    """TweetEval's hate task, whose published test split differs from its training split."""
    known, later = (sources.tweets("hate", split).to_numpy(str) for split in ("train", "test"))
    fit, val, test = np.split(np.random.default_rng(0).permutation(len(known)), [5000, 7000])
    task = _sentences(known, (fit, val), known[test], 10, sources)
    shift = later[:, 0], later[:, 1].astype(int)
    return task._replace(natural_shifts={"the task's own test split": shift})


def sst2_distilbert(sources: Sources) -> Task:
    network = transformers.AutoModelForSequenceClassification.from_pretrained(_DISTILBERT)
    val, test = sources.sst2("dev.tsv"), sources.sst2("test.tsv")
    # TweetEval's labels are negative, neutral and positive.
    tweets = sources.tweets("sentiment", "val").query("label != 1")
    shift = tweets["text"].to_numpy(str), tweets["label"].to_numpy(int) // 2
    return Task(
        network,
        ["negative", "positive"],
        *(val["text"].to_numpy(str), val["label"].to_numpy()),
        *(test["text"].to_numpy(str), test["label"].to_numpy()),
        encode=partial(token_batches, _DISTILBERT),
        natural_shifts={"tweets": shift},
    )


TASKS: dict[str, Callable[[Sources], Task]] = {
    "banking77-minilm": banking77_minilm,
    "cifar10-cnn": cifar10_cnn,
    "cifar10-dinov2": partial(frozen_images, "CIFAR10", DINOV2, 126),
    "cifar10-longtail": partial(frozen_images, "CIFAR10", RESNET18, 96, long_tailed=True),
    "cifar10-resnet18": partial(frozen_images, "CIFAR10", RESNET18, 96),
    "cifar100-resnet18": partial(frozen_images, "CIFAR100", RESNET18, 64),
    "clinc150-minilm": clinc150_minilm,
    "fashion-mlp": fashion_mlp,
    "hate-minilm": hate_minilm,
    "sst2-distilbert": sst2_distilbert,
}


def build_task(name: str, sources: Sources) -> Task:
    """Train a task's network. The same machine gives the same weights each time."""
    torch.manual_seed(0)
    return TASKS[name](sources)


def _whole(name: str, module: nn.Module, epochs: int, sources: Sources) -> Task:
    known, test = (sources.images(name, split) for split in ("train", "test"))
    X, y = known.pixels, known.labels
    fit, val = split_80_20(len(y), seed=0)
    module = _train(module, X, y, fit, val, epochs)
    return Task(module, known.class_names, X[val], y[val], test.pixels, test.labels)


def _sentences(
    known: NDArray[Any], rows: Any, test: NDArray[Any], epochs: int, sources: Sources
) -> Task:
    """Train a head on MiniLM. `known` and `test` have a column of texts and one of labels."""
    names, y = np.unique(known[:, 1], return_inverse=True)
    features, (fit, val) = sentence_features(known[:, 0], sources.cache), rows
    torch.manual_seed(0)  # Loading the encoder draws random numbers, but only if it is not cached.
    head = _train(frozen_head(features.shape[1], len(names), 256), features, y, fit, val, epochs)
    held_out = known[val, 0], y[val], test[:, 0], np.searchsorted(names, test[:, 1])
    return Task(SentenceModel(head), names, *held_out, encode=partial(token_batches, MINILM))


def _train(
    module: nn.Module, X: NDArray[Any], y: NDArray[Any], fit: Any, val: Any, epochs: int
) -> nn.Module:
    return train(module, Rows(X, y, fit), Rows(X, y, val), epochs=epochs, batch_size=128, lr=0.03)

"""Networks trained on public data, each with its held-out inputs."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch
import transformers
from torch import nn

from benchmarks import Array
from benchmarks.datasets.backbones import DINOV2, RESNET18, Backbone, Preprocess, frozen_features
from benchmarks.datasets.sources import Sources
from benchmarks.datasets.texts import MINILM, SentenceModel, sentence_features, token_batches
from benchmarks.datasets.training import Rows, frozen_head, split_80_20, train

_DISTILBERT = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
# In a long-tailed set, how many times more rows the commonest class has than the rarest.
_IMBALANCE = 50


class Task(NamedTuple):
    """A trained network. Its inputs are images as bytes, or texts that `encode` prepares."""

    network: nn.Module
    class_names: Sequence[str]
    X_val: Array
    y_val: Array
    X_test: Array
    y_test: Array
    encode: Callable[[Array], Any] = np.asarray
    # Inputs of none of the classes.
    X_foreign: Array | None = None
    # Labelled inputs from another source, by name.
    natural_shifts: dict[str, tuple[Array, Array]] = {}  # noqa: RUF012


class _Rescale(nn.Module):
    def forward(self, pixels: torch.Tensor) -> torch.Tensor:
        return pixels.flatten(1) / 255


def fashion_mlp(sources: Sources) -> Task:
    layers = nn.Linear(784, 256), nn.ReLU(), nn.Linear(256, 128), nn.ReLU(), nn.Linear(128, 10)
    return _whole_network("FashionMNIST", nn.Sequential(_Rescale(), *layers), 20, sources)


def cifar10_cnn(sources: Sources) -> Task:
    module = nn.Sequential(Preprocess(32))
    for n_in, n_out in (3, 16), (16, 32), (32, 64):
        convolution = nn.Conv2d(n_in, n_out, 3, padding=1)
        module.extend([convolution, nn.MaxPool2d(2), nn.BatchNorm2d(n_out), nn.ReLU()])
    module.extend([nn.Flatten(), nn.Linear(64 * 4 * 4, 128), nn.ReLU(), nn.Linear(128, 10)])
    foreign = sources.images("CIFAR100", "test").pixels
    return _whole_network("CIFAR10", module, 6, sources)._replace(X_foreign=foreign)


def head_on_backbone(
    name: str, backbone: str, size: int, sources: Sources, *, long_tailed: bool = False
) -> Task:
    """Train a head on a frozen backbone's features of images."""
    labelled = sources.images(name, "train")
    test = sources.images(name, "test")
    features = frozen_features(backbone, size, labelled.pixels, sources.cache)
    n_classes = len(labelled.class_names)
    y = labelled.labels
    fit, val = split_80_20(len(y), seed=0)
    if long_tailed:
        chance = _IMBALANCE ** -(y / (n_classes - 1))
        is_kept = np.random.default_rng(0).random(len(y)) < chance
        fit = fit[is_kept[fit]]
        val = val[is_kept[val]]
    head = _train(frozen_head(features.shape[1], n_classes, 256), features, y, fit, val, 10)
    network = nn.Sequential(Backbone(backbone, size), head)
    return Task(
        network, labelled.class_names, labelled.pixels[val], y[val], test.pixels, test.labels
    )


def banking77_minilm(sources: Sources) -> Task:
    labelled = pd.read_csv(sources.file("banking77", "train.csv"))
    test = pd.read_csv(sources.file("banking77", "test.csv"))
    rows = split_80_20(len(labelled), seed=0)
    return _head_on_minilm(labelled.to_numpy(str), rows, test.to_numpy(str), 30, sources)


def clinc150_minilm(sources: Sources) -> Task:
    splits = pd.read_json(sources.file("clinc150", "data_full.json"), typ="series").map(np.array)
    labelled = np.r_[splits["train"], splits["val"]]
    # The published validation rows resemble each other more than they resemble test rows.
    rows = np.split(np.arange(len(labelled)), [len(splits["train"])])
    task = _head_on_minilm(labelled, rows, splits["test"], 20, sources)
    return task._replace(X_foreign=splits["oos_test"][:, 0])


def hate_minilm(sources: Sources) -> Task:
    """TweetEval's hate task, whose published test split differs from its training split."""
    labelled = sources.tweets("hate", "train").to_numpy(str)
    shifted = sources.tweets("hate", "test").to_numpy(str)
    fit, val, test = np.split(np.random.default_rng(0).permutation(len(labelled)), [5000, 7000])
    task = _head_on_minilm(labelled, (fit, val), labelled[test], 10, sources)
    shift = shifted[:, 0], shifted[:, 1].astype(int)
    return task._replace(natural_shifts={"the task's own test split": shift})


def sst2_distilbert(sources: Sources) -> Task:
    network = transformers.AutoModelForSequenceClassification.from_pretrained(_DISTILBERT)
    val = sources.sst2("dev.tsv")
    test = sources.sst2("test.tsv")
    # TweetEval's labels are negative, neutral and positive.
    tweets = sources.tweets("sentiment", "val").query("label != 1")
    shift = tweets["text"].to_numpy(str), tweets["label"].to_numpy(int) // 2
    return Task(
        network,
        ["negative", "positive"],
        X_val=val["text"].to_numpy(str),
        y_val=val["label"].to_numpy(),
        X_test=test["text"].to_numpy(str),
        y_test=test["label"].to_numpy(),
        encode=partial(token_batches, _DISTILBERT),
        natural_shifts={"tweets": shift},
    )


TASKS: dict[str, Callable[[Sources], Task]] = {
    "banking77-minilm": banking77_minilm,
    "cifar10-cnn": cifar10_cnn,
    "cifar10-dinov2": partial(head_on_backbone, "CIFAR10", DINOV2, 126),
    "cifar10-longtail": partial(head_on_backbone, "CIFAR10", RESNET18, 96, long_tailed=True),
    "cifar10-resnet18": partial(head_on_backbone, "CIFAR10", RESNET18, 96),
    "cifar100-resnet18": partial(head_on_backbone, "CIFAR100", RESNET18, 64),
    "clinc150-minilm": clinc150_minilm,
    "fashion-mlp": fashion_mlp,
    "hate-minilm": hate_minilm,
    "sst2-distilbert": sst2_distilbert,
}


def build_task(name: str, sources: Sources) -> Task:
    """Train a task's network. The same machine gives the same weights each time."""
    torch.manual_seed(0)
    return TASKS[name](sources)


def _whole_network(name: str, module: nn.Module, epochs: int, sources: Sources) -> Task:
    """Train a whole network on images."""
    labelled = sources.images(name, "train")
    test = sources.images(name, "test")
    X = labelled.pixels
    y = labelled.labels
    fit, val = split_80_20(len(y), seed=0)
    module = _train(module, X, y, fit, val, epochs)
    return Task(module, labelled.class_names, X[val], y[val], test.pixels, test.labels)


def _head_on_minilm(labelled: Array, rows: Any, test: Array, epochs: int, sources: Sources) -> Task:
    """Train a head on MiniLM. `labelled` and `test` have a column of texts and one of labels."""
    names, y = np.unique(labelled[:, 1], return_inverse=True)
    features = sentence_features(labelled[:, 0], sources.cache)
    fit, val = rows
    torch.manual_seed(0)  # Loading the encoder draws random numbers, but only if it is not cached.
    head = _train(frozen_head(features.shape[1], len(names), 256), features, y, fit, val, epochs)
    return Task(
        SentenceModel(head),
        names,
        X_val=labelled[val, 0],
        y_val=y[val],
        X_test=test[:, 0],
        y_test=np.searchsorted(names, test[:, 1]),
        encode=partial(token_batches, MINILM),
    )


def _train(module: nn.Module, X: Array, y: Array, fit: Any, val: Any, epochs: int) -> nn.Module:
    return train(module, Rows(X, y, fit), Rows(X, y, val), epochs=epochs, batch_size=128, lr=0.03)

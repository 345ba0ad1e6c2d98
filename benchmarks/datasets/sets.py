"""Build decision-vector files from public data, for quality, drift and abstention."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.ensemble import HistGradientBoostingClassifier

from benchmarks import Array
from benchmarks.datasets.building import build_missing
from benchmarks.datasets.corruptions import corrupted_batches
from benchmarks.datasets.networks import TASKS, build_task
from benchmarks.datasets.sources import Sources
from benchmarks.datasets.training import split_80_20
from skbacon import OutputLayer, save_decision_vectors

_BATCH_ROWS = 1000
# These get no corrupted batches. DINOv2 would take too long on them.
_WITHOUT_DRIFT = ("cifar10-dinov2", "cifar10-longtail")
_SHIRT = 6
_PUBLISHED = (
    "adrenalmnist_resnet50",
    "agnews_gpt2",
    "cifar100_repvgg_a2",
    "cifar100_resnet-20",
    "cifar100_vgg19_bn",
    "cifar10_repvgg_a2",
    "cifar10_resnet-20",
    "cifar10_vgg19_bn",
    "fvcaus_plda",
    "iemocap_wav2vec_pt",
    "pathmnist_resnet50",
    "pneumoniamnist_resnet50",
    "sst2_gpt2",
    "sst2_gpt2_4shot",
)
_PUBLISHED_ROWS = 20_000


def main(argv: Sequence[str] | None = None) -> None:
    build_missing("build-sets", __doc__, argv, names=SETS, suffix=".npz", write=write_set)


def write_set(name: str, sources: Sources, path: Path) -> None:
    save_decision_vectors(path, **SETS[name](name, sources))


def network_set(name: str, sources: Sources) -> dict[str, Any]:
    """A network with its held-out rows, and batches of corrupted and of shifted inputs."""
    task = build_task(name, sources)
    drifted = {}
    if name not in _WITHOUT_DRIFT:
        for title, X, y in corrupted_batches(task.X_test, task.y_test, _BATCH_ROWS):
            drifted[title] = task.encode(X), y
    for title, (X, y) in task.natural_shifts.items():
        rows = np.random.default_rng(0).permutation(len(y))[:_BATCH_ROWS]
        drifted[f"natural: {title}"] = task.encode(X[rows]), y[rows]
    return {
        "network": task.network,
        "X_val": task.encode(task.X_val),
        "y_val": task.y_val,
        "X_test": task.encode(task.X_test),
        "y_test": task.y_test,
        "X_foreign": None if task.X_foreign is None else task.encode(task.X_foreign),
        "classes": np.arange(len(task.class_names)),
        "class_names": task.class_names,
        "batch_size": 50,
        "inner_layers": "auto",
        "drifted": drifted,
        "settings": {"set": name, "other_test_shares": name.endswith("longtail")},
    }


def boosted_set(name: str, sources: Sources) -> dict[str, Any]:
    """Gradient-boosted trees on Fashion-MNIST. Their scores stand where the vectors would."""
    pixels, y, names = sources.images("FashionMNIST", "train")
    test_pixels, y_test, _ = sources.images("FashionMNIST", "test")
    X = _halve_and_flatten(pixels)
    X_test = _halve_and_flatten(test_pixels)
    if name == "shirt-boosted":
        y = (y == _SHIRT).astype(int)
        y_test = (y_test == _SHIRT).astype(int)
        names = ["other", "shirt"]
    fit, val = split_80_20(len(y), seed=0)
    trees = HistGradientBoostingClassifier(random_state=0).fit(X[fit], y[fit])
    return {
        "network": OutputLayer(np.eye(len(names))),
        "X_val": np.log(trees.predict_proba(X[val])),
        "y_val": y[val],
        "X_test": np.log(trees.predict_proba(X_test)),
        "y_test": y_test,
        "class_names": names,
        "settings": {"set": name, "scores_only": True},
    }


def published_set(name: str, sources: Sources) -> dict[str, Any]:
    """Another team's model, from the scores that Ferrer gathered, in two random halves."""
    scores = np.load(sources.download("published", f"{name}/scores.npy"))
    y = np.load(sources.download("published", f"{name}/targets.npy"))
    val, test = np.array_split(np.random.default_rng(0).permutation(len(y))[:_PUBLISHED_ROWS], 2)
    return {
        "network": OutputLayer(np.eye(scores.shape[1])),
        "X_val": scores[val],
        "y_val": y[val],
        "X_test": scores[test],
        "y_test": y[test],
        "settings": {"set": name, "scores_only": True},
    }


def _halve_and_flatten(pixels: Array) -> Array:
    return pixels.reshape(-1, 14, 2, 14, 2).mean((2, 4)).reshape(len(pixels), -1)


# Each gives the arguments of save_decision_vectors.
SETS = {
    **dict.fromkeys(TASKS, network_set),
    **dict.fromkeys(["fashion-boosted", "shirt-boosted"], boosted_set),
    **dict.fromkeys(_PUBLISHED, published_set),
}

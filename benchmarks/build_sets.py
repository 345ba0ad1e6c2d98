"""Build decision-vector files from public data, for the quality and drift benchmarks."""

import argparse
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.ensemble import HistGradientBoostingClassifier

from benchmarks.corruptions import corrupted_batches
from benchmarks.datasets.training import split_80_20
from benchmarks.sources import Sources, add_source_flags
from benchmarks.tasks import TASKS, build_task
from skbacon import OutputLayer, save_decision_vectors

_BATCH_ROWS = 1000
# DINOv2 would take too long on corrupted images.
_WITHOUT_DRIFT = "cifar10-dinov2", "cifar10-longtail"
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


def network_set(name: str, sources: Sources) -> dict[str, Any]:
    """A network with its held-out rows, and batches of corrupted and of shifted inputs."""
    task, drifted = build_task(name, sources), {}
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
    known, test = (sources.images("FashionMNIST", split) for split in ("train", "test"))
    X, X_test = (each.pixels.reshape(-1, 14, 2, 14, 2).mean((2, 4)) for each in (known, test))
    X, X_test = X.reshape(len(X), -1), X_test.reshape(len(X_test), -1)
    y, y_test, names = known.labels, test.labels, known.class_names
    if name == "shirt-boosted":
        y, y_test, names = 1 * (y == _SHIRT), 1 * (y_test == _SHIRT), ["other", "shirt"]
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
    scores, y = (
        np.load(sources.download("published", f"{name}/{file}.npy"))
        for file in ("scores", "targets")
    )
    val, test = np.array_split(np.random.default_rng(0).permutation(len(y))[:_PUBLISHED_ROWS], 2)
    return {
        "network": OutputLayer(np.eye(scores.shape[1])),
        "X_val": scores[val],
        "y_val": y[val],
        "X_test": scores[test],
        "y_test": y[test],
        "settings": {"set": name, "scores_only": True},
    }


SETS = {name: partial(network_set, name) for name in TASKS}
SETS |= {name: partial(boosted_set, name) for name in ("fashion-boosted", "shirt-boosted")}
SETS |= {name: partial(published_set, name) for name in _PUBLISHED}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, required=True, help="the folder to fill")
    parser.add_argument("--only", nargs="+", choices=SETS, default=list(SETS))
    add_source_flags(parser)
    args = parser.parse_args()
    args.out.mkdir(parents=True, exist_ok=True)
    for name in args.only:
        if not (path := args.out / f"{name}.npz").exists():
            print(f"Building {path}", flush=True)
            save_decision_vectors(path, **SETS[name](Sources(args.data, args.cache)))


if __name__ == "__main__":
    main()

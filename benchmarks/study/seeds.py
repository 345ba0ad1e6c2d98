"""Train a network for each seed, and keep its decision vectors."""

import hashlib
import json
from collections.abc import Callable, Iterator
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torchvision
from joblib import Parallel, delayed
from numpy.typing import NDArray
from torch import nn
from tqdm.auto import tqdm

from benchmarks.backbones import Preprocess, frozen_features
from benchmarks.images import Images
from benchmarks.study.data import imbalanced_rows
from benchmarks.study.presets import Network, Preset
from benchmarks.study.small_maps import speed_up_at_32px
from benchmarks.training import Rows, frozen_head, head, split_80_20, train
from skbacon import decision_vectors, load_decision_vectors, save_decision_vectors


def vectors_path(out: Path, network: Network, seed: int) -> Path:
    return out / "vectors" / f"{network.name}-seed{seed:02}.npz"


def train_missing(
    preset: Preset, known: Images, test: Images, out: Path, finished: Callable[[Network], set[int]]
) -> Iterator[Network]:
    """Train each seed that is neither in `out` nor finished. Yield its network once it is saved."""
    settings = _settings(preset, known, test)
    (out / "vectors").mkdir(parents=True, exist_ok=True)
    for path in sorted((out / "vectors").glob("*.npz")):
        stored = load_decision_vectors(path).settings
        if differing := [key for key, value in settings.items() if stored.get(key) != value]:
            raise ValueError(
                f"{path} was made with other settings ({', '.join(differing)}). Choose "
                "another --out, or run with the settings that made it."
            )
    for network in preset.networks:
        seeds = [s for s in range(preset.n_seeds) if not vectors_path(out, network, s).exists()]
        if not (seeds := sorted(set(seeds) - finished(network))):
            continue
        X, X_test = known.pixels, test.pixels
        if network.frozen:
            X, X_test = (
                frozen_features(network.source, network.size, pixels, out / "cache")
                for pixels in (X, X_test)
            )
        # The vectors come back to be saved here, so that workers need no shared disk.
        results = Parallel(return_as="generator_unordered")(
            delayed(_train_seed)(preset, network, seed, X, known.labels, X_test, test.labels)
            for seed in seeds
        )
        done = preset.n_seeds - len(seeds)
        for seed, arguments in tqdm(
            results, f"Training {network.name}", preset.n_seeds, initial=done
        ):
            save_decision_vectors(
                vectors_path(out, network, seed),
                *arguments,
                class_names=known.class_names,
                settings=settings | {"network": network.name, "seed": seed},
            )
            yield network


def _settings(preset: Preset, known: Images, test: Images) -> dict[str, Any]:
    digest = hashlib.sha256()
    for array in *known[:2], *test[:2]:
        digest.update(np.ascontiguousarray(array))
    return json.loads(json.dumps(asdict(preset))) | {"data_sha256": digest.hexdigest()}


def _train_seed(
    preset: Preset,
    network: Network,
    seed: int,
    X: NDArray[Any],
    y: NDArray[Any],
    X_test: NDArray[Any],
    y_test: NDArray[Any],
) -> tuple[int, tuple[Any, ...]]:
    fit, val = split_80_20(len(y), seed)
    tested = imbalanced_rows(y_test, seed)
    torch.manual_seed(seed)
    module = train(
        frozen_head(X.shape[1], 10) if network.frozen else _whole(network),
        Rows(X, y, fit),
        Rows(X, y, val),
        epochs=preset.epochs,
        batch_size=preset.batch_size,
        lr=preset.lr,
    )
    val_vectors, layer = decision_vectors(module, X[val])
    test_vectors, _ = decision_vectors(module, X_test[tested])
    return seed, (layer, val_vectors, y[val], test_vectors, y_test[tested])


def _whole(network: Network) -> nn.Module:
    """torchvision's architecture, with the paper's head in place of its own."""
    model = torchvision.models.get_model(network.source, weights=network.weights)
    name, last = [pair for pair in model.named_modules() if isinstance(pair[1], nn.Linear)][-1]
    model.set_submodule(name, head(last.in_features, 10))
    if (network.source, network.size) == ("resnet18", 32):
        speed_up_at_32px(model)
    return nn.Sequential(Preprocess(network.size), model)

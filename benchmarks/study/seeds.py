"""Train a network for each seed, and keep its decision vectors."""

import hashlib
import json
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import torch
from joblib import Memory, Parallel, delayed
from torch import nn
from tqdm.auto import tqdm

from benchmarks.datasets.backbones import frozen_features
from benchmarks.datasets.images import Images
from benchmarks.datasets.training import Rows, frozen_head, split_80_20, train
from benchmarks.study.data import imbalanced_rows
from benchmarks.study.presets import Network, Preset
from benchmarks.study.whole_networks import Training, fixed_maps, train_together
from skbacon import decision_vectors, load_decision_vectors, save_decision_vectors

_SEEDS_PER_GPU = 4


def vectors_path(out: Path, network: Network, seed: int) -> Path:
    return out / "vectors" / f"{network.name}-seed{seed:02}.npz"


def checked_settings(preset: Preset, known: Images, test: Images, out: Path) -> dict[str, Any]:
    """What decides a run's vectors. A folder that was filled under other settings is refused."""
    digest = hashlib.sha256()
    for array in *known[:2], *test[:2]:
        digest.update(np.ascontiguousarray(array))
    settings = json.loads(json.dumps(asdict(preset))) | {"data_sha256": digest.hexdigest()}
    for path in sorted((out / "vectors").glob("*.npz")):
        stored = vars(Preset) | load_decision_vectors(path).settings
        differing = [key for key, value in settings.items() if stored.get(key) != value]
        if differing:
            raise ValueError(
                f"{path} was made with other settings ({', '.join(differing)}). Choose "
                "another --out, or run with the settings that made it."
            )
    return settings


def train_seeds(
    preset: Preset, network: Network, seeds: Sequence[int], known: Images, test: Images, out: Path
) -> Iterator[int]:
    """Train each of the seeds that has no vectors in `out`, and yield it once they are saved."""
    settings = checked_settings(preset, known, test, out)
    seeds = [seed for seed in seeds if not vectors_path(out, network, seed).exists()]
    if not seeds:
        return
    if network.frozen or network.fixed_stages:
        known = _embedded(network, known, out)
        test = _embedded(network, test, out)
    # Named for its settings, a checkpoint is never taken up by a run with others.
    digest = hashlib.sha256(json.dumps(settings).encode()).hexdigest()[:8]
    checkpoints = {
        seed: out / "checkpoints" / f"{network.name}-seed{seed:02}-{digest}.pt" for seed in seeds
    }
    size = _SEEDS_PER_GPU if torch.cuda.is_available() and not network.frozen else 1
    # The vectors come back to be saved here, so that workers need no shared disk.
    groups = Parallel(return_as="generator_unordered")(
        delayed(_train_group)(
            preset, network, {seed: checkpoints[seed] for seed in seeds[i : i + size]}, known, test
        )
        for i in range(0, len(seeds), size)
    )
    (out / "vectors").mkdir(parents=True, exist_ok=True)
    results = (result for group in groups for result in group.items())
    for seed, arguments in tqdm(results, f"Training {network.name}", len(seeds)):
        save_decision_vectors(
            vectors_path(out, network, seed),
            *arguments,
            class_names=known.class_names,
            settings=settings | {"network": network.name, "seed": seed},
        )
        checkpoints[seed].unlink(missing_ok=True)
        yield seed


def _embedded(network: Network, images: Images, out: Path) -> Images:
    if network.frozen:
        features = frozen_features(network.source, network.size, images.pixels, out / "cache")
    else:
        features = Memory(out / "cache", verbose=0).cache(fixed_maps)(network, images.pixels)
    return images._replace(pixels=features)


def _train_group(
    preset: Preset, network: Network, checkpoints: dict[int, Path], known: Images, test: Images
) -> dict[int, tuple[Any, ...]]:
    """For each seed, the arguments of `save_decision_vectors`."""
    if network.frozen:
        modules = {seed: _train_head(preset, seed, known) for seed in checkpoints}
    else:
        trainings = [
            Training(preset, network, seed, known.pixels, known.labels, checkpoint)
            for seed, checkpoint in checkpoints.items()
        ]
        train_together(trainings)
        modules = {training.seed: training.module for training in trainings}
    return {seed: _vectors(module, seed, known, test) for seed, module in modules.items()}


def _train_head(preset: Preset, seed: int, known: Images) -> nn.Module:
    fit, val = split_80_20(len(known.labels), seed)
    torch.manual_seed(seed)
    return train(
        frozen_head(known.pixels.shape[1], 10),
        Rows(known.pixels, known.labels, fit),
        Rows(known.pixels, known.labels, val),
        epochs=preset.epochs,
        batch_size=preset.batch_size,
        lr=preset.lr,
    )


def _vectors(module: nn.Module, seed: int, known: Images, test: Images) -> tuple[Any, ...]:
    _, val = split_80_20(len(known.labels), seed)
    tested = imbalanced_rows(test.labels, seed)
    val_vectors, layer = decision_vectors(module, known.pixels[val])
    test_vectors, _ = decision_vectors(module, test.pixels[tested])
    # Rounded to half precision, a seed's file compresses to a quarter of its size.
    return (
        layer,
        val_vectors.astype(np.float16),
        known.labels[val],
        test_vectors.astype(np.float16),
        test.labels[tested],
    )

"""Time skbacon and its peers in turn, on the same data and threads."""

import argparse
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import torch
import torchvision
from netcal.metrics import ECE
from numpy.typing import NDArray
from probmetrics.calibrators import get_calibrator
from probmetrics.distributions import CategoricalLogits
from scipy import stats
from scipy.special import softmax
from sklearn.pipeline import make_pipeline
from threadpoolctl import threadpool_limits
from torchmetrics.functional.classification import multiclass_calibration_error

import skbacon
from benchmarks.peers import scikit_learn
from benchmarks.timing import Cost, measure
from skbacon import AngleTransformer, BaconClassifier, GeometricCalibrator, OutputLayer

Array = NDArray[Any]
Rows = Iterator[dict[str, str]]

_SIZES = [(10_000, 10), (10_000, 100), (25_000, 1000)]


def bacon(device: str) -> Rows:
    for n_classes in 10, 100:
        layer, X, y = _problem(10_000, n_classes, 256)
        angles = AngleTransformer(layer).fit_transform(X)
        ours, loop = measure(
            partial(BaconClassifier().fit, angles, y), partial(_fit_loop, angles, y)
        )
        yield _faster(f"BaconClassifier.fit, 10,000 × {n_classes}", ours, {"SciPy loop": loop})
    model, fits = ours.result, loop.result
    ours, loop = measure(partial(model.predict_proba, angles), partial(_cdf_loop, fits, angles, y))
    gap = np.abs(model.predict_confidence(angles) - loop.result).max()
    yield _faster("predict_proba, 10,000 × 100", ours, {"SciPy loop": loop}, f"c within {gap:.0e}")


def temperature(device: str) -> Rows:
    for n_rows, n_classes in _SIZES:
        logits, y = _logits(n_rows, n_classes)
        tensors = CategoricalLogits(torch.from_numpy(logits)), torch.from_numpy(y)
        ours, first, second = measure(
            partial(skbacon.TemperatureScaler().fit, logits, y),
            partial(scikit_learn, "temperature", logits, y),
            partial(get_calibrator("temp-scaling").fit_torch, *tensors),
        )
        betas = (
            first.result.calibrated_classifiers_[0].calibrators[0].beta_,
            second.result.invtemp_,
        )
        gap = max(abs(beta * ours.result.temperature_ - 1) for beta in betas)
        work, peers = (
            f"TemperatureScaler.fit, {n_rows:,} × {n_classes:,}",
            {"scikit-learn": first, "probmetrics": second},
        )
        yield _faster(work, ours, peers, f"T within {gap:.0e}")


def ece(device: str) -> Rows:
    for n_rows, n_classes in _SIZES:
        logits, y = _logits(n_rows, n_classes)
        proba = softmax(logits, axis=1)
        tensors = torch.from_numpy(proba), torch.from_numpy(y)
        ours, first, second = measure(
            partial(skbacon.expected_calibration_error, y, proba),
            partial(multiclass_calibration_error, *tensors, n_classes),
            partial(ECE(15).measure, proba, y),
        )
        gap = max(abs(float(peer.result) - ours.result) for peer in (first, second))
        peers = {"torchmetrics": first, "netcal": second}
        yield _faster(f"ECE, {n_rows:,} × {n_classes:,}", ours, peers, f"within {gap:.0e}")


def extraction(device: str) -> Rows:
    network = torchvision.models.resnet18().eval().to(device)
    images, batch_size = torch.rand(32 if device == "cpu" else 4096, 3, 224, 224), 16

    def forward() -> torch.Tensor:
        with torch.no_grad():
            return torch.cat([network(x.to(device)).cpu() for x in images.split(batch_size)])

    to_angles = AngleTransformer(network, batch_size=batch_size).fit(images)
    ours, bare = measure(partial(to_angles.transform, images), forward, rounds=9)
    yield _times(f"Angles from ResNet-18, {len(images)} images", ours, "The forward pass", bare)


def imagenet(device: str) -> Rows:
    layer, X, y = _problem(50_000, 1000, 2048)
    network = _on_device(layer, device)
    models = {
        "Angles, BACON fit and predict": make_pipeline(
            AngleTransformer(network), BaconClassifier()
        ),
        "GeometricCalibrator fit and predict": GeometricCalibrator(network),
    }
    for name, model in models.items():
        ours, product = measure(
            lambda model=model: model.fit(X, y).predict_proba(X).shape,
            lambda: (X @ layer.weight.T).shape,
        )
        note = f"with X, {1 + ours.megabytes * 1e6 / X.nbytes:.1f}× X's memory"
        yield _times(f"{name}, 50,000 × 1,000 × 2,048", ours, "One product", product, note)


def scaling(device: str) -> Rows:
    layer, X, y = _problem(250_000, 100, 128)
    network, tenth = _on_device(layer, device), len(y) // 10
    models = {
        "BACON": make_pipeline(AngleTransformer(network), BaconClassifier()),
        "GeometricCalibrator": GeometricCalibrator(network),
    }
    for name, model in models.items():
        many, few = measure(partial(model.fit, X, y), partial(model.fit, X[:tenth], y[:tenth]))
        yield _times(f"{name} fit, 250,000 × 100", many, "25,000 rows", few)
        # BACON's own input is the angles.
        last, inputs = (model[-1], model[0].transform(X)) if name == "BACON" else (model, X)
        costs = measure(
            partial(last.predict_proba, inputs), partial(last.predict_proba, inputs[:tenth])
        )
        working = [cost.megabytes - cost.result.nbytes / 1e6 for cost in costs]
        note = "beyond the output, {:.0f} and {:.0f} MB".format(*np.maximum(working, 0))
        yield _times(f"{name} predict, 250,000 × 100", costs[0], "25,000 rows", costs[1], note)


def one_row(device: str) -> Rows:
    predictions = []
    for n_classes in 1000, 100:
        layer, X, y = _problem(20 * n_classes, n_classes, 256)
        angles = AngleTransformer(layer).fit_transform(X)
        predictions.append(partial(BaconClassifier().fit(angles, y).predict_confidence, angles[:1]))
    many, few = measure(*predictions)
    yield _times("BACON, one row of 1,000 classes", many, "100 classes", few)


PARTS = {f.__name__: f for f in (bacon, temperature, ece, extraction, imagenet, scaling, one_row)}


def _problem(n_rows: int, n_classes: int, n_features: int) -> tuple[OutputLayer, Array, Array]:
    """Vectors scattered about their class's weights, some of them too faintly to be right."""
    random = np.random.default_rng(0)
    weight = random.standard_normal((n_classes, n_features), np.float32) / n_features**0.5
    y = random.permutation(n_rows) % n_classes
    X = random.standard_normal((n_rows, n_features), np.float32)
    X += weight[y] * random.gamma(8, 0.2 + np.log10(n_classes) / 6, (n_rows, 1)).astype(np.float32)
    return OutputLayer(3 * weight), X, y


def _logits(n_rows: int, n_classes: int) -> tuple[Array, Array]:
    layer, X, y = _problem(n_rows, n_classes, 256)
    return X @ layer.weight.T, y


def _on_device(layer: OutputLayer, device: str) -> Any:
    if device == "cpu":
        return layer
    module = torch.nn.Linear(*layer.weight.shape[::-1], bias=False)
    module.weight.data = torch.tensor(layer.weight)
    return module.to(device)


def _fit_loop(angles: Array, y: Array) -> list[list[Any]]:
    """The distribution and parameters of each (label, node)."""
    fits = []
    for label in range(angles.shape[1]):
        own = angles[y == label].astype(np.float64)
        families = [
            stats.lognorm if node == label else stats.cauchy for node in range(own.shape[1])
        ]
        fits.append([(family, family.fit(x)) for family, x in zip(families, own.T, strict=True)])
    return fits


def _cdf_loop(fits: list[list[Any]], angles: Array, y: Array, delta: float = 0.45) -> Array:
    shares, confidence = np.bincount(y) / len(y), np.empty(angles.shape)
    for node, x in enumerate(angles.T.astype(np.float64)):
        column = (row[node] for row in fits)
        mass = np.array([f.cdf(x + delta, *fit) - f.cdf(x - delta, *fit) for f, fit in column])
        confidence[:, node] = shares[node] * mass[node] / (shares @ mass)
    return confidence


def _faster(work: str, ours: Cost, peers: dict[str, Cost], note: str = "") -> dict[str, str]:
    name = min(peers, key=lambda peer: peers[peer].seconds)
    ratio = f"{peers[name].seconds / ours.seconds:.1f}× faster"
    return _times(work, ours, name, peers[name], note) | {"Ratio": ratio}


def _times(work: str, ours: Cost, name: str, theirs: Cost, note: str = "") -> dict[str, str]:
    return {
        "Work": work,
        "Time": _duration(ours.seconds),
        "Beside": f"{name}: {_duration(theirs.seconds)}",
        "Ratio": f"{ours.seconds / theirs.seconds:.2f}× its time",
        "Peak MB, ours / its": f"{ours.megabytes:,.0f} / {theirs.megabytes:,.0f}",
        "Note": note,
    }


def _duration(seconds: float) -> str:
    return f"{seconds:.3g} s" if seconds >= 1 else f"{seconds * 1000:.3g} ms"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--threads", type=int, default=1, help="for every library (default: 1)")
    parser.add_argument("--device", default="cpu", help="of the networks, such as cuda")
    args = parser.parse_args()
    if args.device.startswith("cuda") and not torch.cuda.is_available():
        parser.error("torch finds no CUDA device; leave --device out")
    torch.set_num_threads(args.threads)
    rows = []
    with threadpool_limits(args.threads):
        for part in args.parts:
            for row in PARTS[part](args.device):
                print(*row.values(), sep=" | ", flush=True)
                rows.append(row)
    print(f"\n{args.threads} thread(s), on {args.device}\n")
    print(pd.DataFrame(rows).to_markdown(index=False))


if __name__ == "__main__":
    main()

"""Beside the network's own forward pass."""

import tempfile
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import onnxruntime
import torch
import torchvision

import skbacon
from benchmarks.speed.problems import Setup
from benchmarks.speed.timing import Results, measure, ratio_row
from skbacon import AngleTransformer, GeometricCalibrator

_BATCH_SIZE = 16


def extraction(setup: Setup) -> Results:
    network = torchvision.models.resnet18().eval().to(setup.device)
    images = torch.rand(32 if setup.device == "cpu" else 4096, 3, 224, 224)
    to_angles = AngleTransformer(network, batch_size=_BATCH_SIZE).fit(images)
    forward = partial(_run, network, images, setup.device)
    ours, bare = measure(partial(to_angles.transform, images), forward, rounds=9)
    yield ratio_row(f"Angles from ResNet-18, {len(images)} images", ours, "The forward pass", bare)


def inner(setup: Setup) -> Results:
    images = torch.rand(32 if setup.device == "cpu" else 4096, 3, 224, 224)
    for name in "resnet18", "resnet50":
        model = _calibrated(name, setup.device)
        module = skbacon.to_torch(model).to(setup.device)
        *ours, bare = measure(
            partial(model.predict_proba, images),
            partial(_run, module, images, setup.device),
            partial(_run, model.network, images, setup.device),
            rounds=9,
        )
        for way, cost in zip(["predict_proba", "to_torch"], ours, strict=True):
            work = f"{way}, {name} and its inner layers, {len(images)} images"
            yield ratio_row(work, cost, "The forward pass", bare)


def request(setup: Setup) -> Results:
    model = _calibrated("resnet18", "cpu")
    image = torch.rand(1, 3, 224, 224)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    with tempfile.TemporaryDirectory() as folder:
        paths = Path(folder, "calibrated.onnx"), Path(folder, "bare.onnx")
        skbacon.to_onnx(model, paths[0], image)
        torch.onnx.export(model.network, (image,), paths[1], verbose=False)
        sessions = [onnxruntime.InferenceSession(path, options) for path in paths]
    runs = (partial(s.run, None, {s.get_inputs()[0].name: image.numpy()}) for s in sessions)
    ours, bare = measure(*runs)
    yield ratio_row("One request in onnxruntime, resnet18 and its inner layers", ours, "Bare", bare)


PARTS = extraction, inner, request


def _calibrated(name: str, device: str) -> GeometricCalibrator:
    """With its defaults, 100 classes and 5,000 rows. Small images give vectors as wide."""
    torch.manual_seed(0)
    network = torchvision.models.get_model(name, num_classes=100).eval().to(device)
    images = torch.rand(5000, 3, 32, 32)
    y = np.arange(5000) % 100
    with warnings.catch_warnings(action="ignore"):  # It is untrained, which changes no time.
        return GeometricCalibrator(network).fit(images, y).set_params(batch_size=_BATCH_SIZE)


def _run(module: torch.nn.Module, images: torch.Tensor, device: str) -> torch.Tensor:
    with torch.no_grad():
        return torch.cat([module(x.to(device)).cpu() for x in images.split(_BATCH_SIZE)])

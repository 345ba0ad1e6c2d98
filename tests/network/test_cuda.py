"""CUDA against the CPU. Every test here is skipped without a GPU."""

import copy
import os
import pickle
import subprocess
import sys

import pytest
import torch
import torchvision
from numpy.testing import assert_allclose
from torch import nn

from skbacon import (
    AngleTransformer,
    DecisionNetClassifier,
    GeometricCalibrator,
    decision_vectors,
    to_torch,
)
from tests.problems import make_problem

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
DTYPES = pytest.mark.parametrize(
    ("dtype", "error"), [(torch.float32, 0.01), (torch.float16, 0.03), (torch.bfloat16, 0.2)]
)


def linear(layer):
    module = nn.Linear(*layer.weight.shape[::-1], bias=False)
    module.weight.data = torch.tensor(layer.weight).float()
    return module


@DTYPES
def test_extraction_and_angles(dtype, error):
    on_cpu, images = torchvision.models.resnet18(), torch.rand(6, 3, 64, 64)
    on_gpu = copy.deepcopy(on_cpu).to("cuda", dtype)
    expected, found = (decision_vectors(net, images)[0] for net in (on_cpu, on_gpu))
    assert_allclose(found, expected, atol=error * expected.max())
    expected, found = (AngleTransformer(net).fit_transform(images) for net in (on_cpu, on_gpu))
    assert_allclose(found, expected, atol=10 * error)
    assert next(on_gpu.parameters()).is_cuda


@DTYPES
def test_neighbour_search(dtype, error):
    layer, X, y, X_test, _ = make_problem(hidden=3)
    expected, found = (
        GeometricCalibrator(net).fit(X, y).predict_proba(X_test)
        for net in (linear(layer), linear(layer).to("cuda", dtype))
    )
    assert abs(found - expected).mean() < error


def test_an_exported_module_never_waits_for_the_gpu(problem):
    model = GeometricCalibrator(linear(problem.layer)).fit(problem.X, problem.y)
    module, inputs = to_torch(model).cuda(), torch.tensor(problem.X_test).float().cuda()
    torch.cuda.set_sync_debug_mode("error")
    try:
        proba = module(inputs)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert proba.is_cuda
    assert_allclose(proba.cpu(), model.predict_proba(problem.X_test), atol=1e-3)


def test_training_takes_the_gpu(problem):
    net = DecisionNetClassifier(linear(problem.layer), max_epochs=1, verbose=0)
    assert next(net.fit(problem.X, problem.y).module_.parameters()).is_cuda
    assert_allclose(net.decision_vectors(problem.X), problem.X, atol=1e-6)


def test_a_pickle_from_the_gpu_loads_without_one(problem):
    module = linear(problem.layer).cuda()
    fitted = AngleTransformer(module, layer=module).fit(problem.X)
    script = "import pickle, sys; t, X = pickle.load(sys.stdin.buffer); print(t.transform(X)[0, 0])"
    printed = subprocess.check_output(
        [sys.executable, "-c", script],
        input=pickle.dumps((fitted, problem.X)),
        env=os.environ | {"CUDA_VISIBLE_DEVICES": ""},
    )
    assert float(printed) == pytest.approx(problem.angles[0, 0], abs=1e-3)

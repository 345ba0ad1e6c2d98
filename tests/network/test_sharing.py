"""A network that is in use stays usable: by other threads, by forks, and by pickle."""

import multiprocessing
import pickle
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from torch import nn

from skbacon import (
    AngleTransformer,
    GeometricCalibrator,
    LogitTransformer,
    compare_calibrators,
    decision_vectors,
    save_decision_vectors,
)
from tests.problems import as_module, make_problem

LAYER, X, Y, X_TEST, _ = make_problem(200, n_test=20)
INSIDE, RELEASE = threading.Event(), threading.Event()


class Waits(nn.Module):
    """Stops in the middle of a forward pass on a worker thread."""

    def forward(self, x):
        if threading.current_thread().name.startswith("slow"):
            INSIDE.set()
            assert RELEASE.wait(60)
        return x


@pytest.fixture
def busy():
    """A calibrator, whose network is in training mode, that is in the middle of a prediction."""
    network = nn.Sequential(nn.Dropout(), Waits(), nn.Linear(16, 16), nn.Tanh(), as_module(LAYER))
    model = GeometricCalibrator(network, inner_layers=["0"]).fit(X, Y)
    expected = model.predict_proba(X_TEST)
    INSIDE.clear()
    RELEASE.clear()
    with ThreadPoolExecutor(1, "slow") as pool:
        result = pool.submit(model.predict_proba, X_TEST)
        assert INSIDE.wait(60)
        yield model, expected
        RELEASE.set()
        assert_array_equal(result.result(), expected)
    assert all(part.training for part in network.modules())


def test_other_threads_use_the_same_network_and_others_meanwhile(busy):
    model, expected = busy
    assert_array_equal(model.predict_proba(X_TEST), expected)
    assert_allclose(decision_vectors(as_module(LAYER), X)[0], X, atol=1e-6)


def test_pickling_meanwhile_copies_no_hook(busy):
    model, expected = busy
    loaded = pickle.loads(pickle.dumps(model))
    assert not any(
        part._forward_hooks or part._forward_pre_hooks for part in loaded.network.modules()
    )
    assert_array_equal(loaded.predict_proba(X_TEST), expected)


@pytest.mark.skipif(sys.platform != "linux", reason="needs fork")
@pytest.mark.filterwarnings("ignore:This process")
def test_a_fork_meanwhile_does_not_hang(busy):
    def predict():
        torch.set_num_threads(1)  # OpenMP's own threads do not survive a fork.
        assert_allclose(busy[0].predict_proba(X_TEST), busy[1], atol=1e-5)

    (child := multiprocessing.get_context("fork").Process(target=predict, daemon=True)).start()
    child.join(30)
    assert child.exitcode == 0


def test_autocast_changes_nothing():
    network = nn.Sequential(nn.Linear(16, 16), nn.Tanh(), as_module(LAYER))

    def run():
        steps = AngleTransformer(network), LogitTransformer(network)
        proba = GeometricCalibrator(network).fit(X, Y).predict_proba(X_TEST)
        return np.hstack([*(step.fit_transform(X_TEST) for step in steps), proba])

    with torch.autocast("cpu", torch.bfloat16):
        inside = run()
    assert_array_equal(inside, run())


@pytest.mark.skipif(not torch.distributed.is_gloo_available(), reason="needs gloo")
def test_a_distributed_module_is_unwrapped():
    network = nn.Sequential(nn.Linear(16, 8), nn.ReLU(), nn.Linear(8, 4))
    store = torch.distributed.HashStore()
    torch.distributed.init_process_group("gloo", store=store, rank=0, world_size=1)
    try:
        wrapped = nn.parallel.DistributedDataParallel(network)
        # Its own forward is where it would wait for the other ranks.
        wrapped.register_forward_pre_hook(lambda *_: pytest.fail("The wrapper ran."))
        for layer in None, "module.2", "2":
            assert_array_equal(
                decision_vectors(wrapped, X, layer=layer)[0], decision_vectors(network, X)[0]
            )
    finally:
        torch.distributed.destroy_process_group()


@pytest.mark.parametrize(
    ("call", "cause", "most_rows"),
    [
        (lambda net, _: GeometricCalibrator(net).fit(X, Y[1:]), "199 labels", 0),
        (lambda net, _: GeometricCalibrator(net).fit(X, Y, groups=Y[1:]), "groups", 0),
        (lambda net, _: GeometricCalibrator(net, priors="unifrom").fit(X, Y), "uniform", 0),
        (
            lambda net, _: GeometricCalibrator(net, priors={7: 1}, batch_size=8).fit(X, Y),
            "each class",
            8,
        ),
        (
            lambda net, _: GeometricCalibrator(net, batch_size=8).fit(X, np.arange(200)),
            "per class",
            8,
        ),
        (lambda net, _: AngleTransformer(net).fit_transform(X, Y[1:]), "199 labels", 0),
        (lambda net, _: decision_vectors(net, torch.ones(1, 16).expand(2**28, 16)), "limit", 256),
        (lambda net, _: compare_calibrators(net, X, Y, X, Y[1:], batch_size=8), "199 labels", 8),
        (lambda net, path: save_decision_vectors(path, net, X, Y, X, Y), "folder", 0),
    ],
)
def test_mistakes_are_refused_before_the_network_has_run(call, cause, most_rows, tmp_path):
    network, seen = as_module(LAYER), []
    network.register_forward_hook(lambda _, args, __: seen.append(len(args[0])))
    with pytest.raises((ValueError, OSError), match=cause):
        call(network, tmp_path)
    assert sum(seen) <= most_rows

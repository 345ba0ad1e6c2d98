"""Dask, on a local cluster with a worker process."""

import os
from dataclasses import replace

import dask.array as da
import numpy as np
import pytest
from distributed import Client, LocalCluster
from joblib import parallel_config
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from torch import nn

import skbacon
from benchmarks.study import __main__ as study
from skbacon import AngleTransformer, BaconClassifier, GeometricCalibrator, predict_blocks

pytestmark = pytest.mark.usefixtures("cluster")


@pytest.fixture(scope="module")
def cluster():
    # Each worker takes seconds to import torch. With one thread, joblib would not use the cluster.
    options = {"host": "127.0.0.1", "dashboard_address": None, "threads_per_worker": 2}
    with LocalCluster(n_workers=1, processes=True, **options) as local, Client(local):
        yield local


def test_predicting_over_blocks(problem):
    layer, X, y, X_test, _ = problem
    names = np.array(list("abcd"))[y]
    bacon = make_pipeline(AngleTransformer(layer), BaconClassifier()).fit(X, names)
    geometric = GeometricCalibrator(layer).fit(X, names)
    blocks = da.from_array(X_test, chunks=((1200, 0, 800), (10, 6)))

    lazy = predict_blocks(geometric, blocks)
    assert lazy.chunks == ((1200, 0, 800), (4,))
    assert_allclose(lazy.compute(), geometric.predict_proba(X_test))
    assert_array_equal(predict_blocks(bacon, blocks, method="predict"), bacon.predict(X_test))
    assert_allclose(
        predict_blocks(geometric, blocks, method="score_samples"), geometric.score_samples(X_test)
    )
    confidence = predict_blocks(bacon, blocks, method="predict_confidence")
    assert_allclose(confidence, skbacon.predict_confidence(bacon, X_test))
    with pytest.raises(TypeError, match="Dask array"):
        predict_blocks(bacon, X)


@pytest.mark.filterwarnings("ignore::UserWarning")  # Of an untrained network, and its own rows.
def test_blocks_of_images_through_a_torch_network(problem):
    images = problem.X.reshape(-1, 4, 4)
    model = GeometricCalibrator(nn.Sequential(nn.Flatten(), nn.Linear(16, 4))).fit(
        images, problem.y
    )
    lazy = predict_blocks(model, da.from_array(images, chunks=(300, 4, 4)))
    assert_allclose(lazy, model.predict_proba(images), atol=1e-5)


def test_a_search_on_the_dask_backend(problem):
    scoring = {"ece": skbacon.neg_ece_scorer, "pid": lambda *_: os.getpid()}
    search = GridSearchCV(BaconClassifier(), {"delta": [1, 4]}, scoring=scoring, refit="ece", cv=2)
    here = search.fit(problem.angles, problem.y).cv_results_
    with parallel_config("dask"):
        there = search.set_params(n_jobs=-1).fit(problem.angles, problem.y).cv_results_
    assert_allclose(there["mean_test_ece"], here["mean_test_ece"])
    assert os.getpid() not in there["split0_test_pid"]


@pytest.mark.filterwarnings("ignore::UserWarning")  # One epoch leaves the network at chance.
def test_a_killed_study_resumes_on_the_cluster(tmp_path, cluster, monkeypatch):
    smoke = study.PRESETS["smoke"]
    monkeypatch.setitem(
        study.PRESETS, "smoke", replace(smoke, networks=smoke.networks[:1], n_seeds=2)
    )
    monkeypatch.setattr(study, "analyse", lambda *_: None)
    # Scoring runs in this process, and has its own tests.
    monkeypatch.setattr(study.Results, "update", lambda *_: None)
    command = ["--preset", "smoke", "--out", str(tmp_path)]
    study.main(command)
    kept, lost = sorted((tmp_path / "vectors").iterdir())
    first = skbacon.load_decision_vectors(lost)
    written = kept.stat().st_mtime_ns
    lost.unlink()

    n_tasks = cluster.scheduler.n_tasks
    study.main([*command, "--scheduler", cluster.scheduler_address])
    assert cluster.scheduler.n_tasks > n_tasks
    again = skbacon.load_decision_vectors(lost)
    assert kept.stat().st_mtime_ns == written
    assert again.settings == first.settings
    assert_allclose(again.output_layer.weight, first.output_layer.weight, atol=0.01)

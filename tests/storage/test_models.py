"""A saved calibrator has no network in it, runs no code, and predicts as it did."""

import copy
import json
import os
import subprocess
import sys
import zipfile
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
import skops.io
import torch
import transformers
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler
from torch import nn

import skbacon
from skbacon import (
    Abstainer,
    DecisionNetClassifier,
    DriftAdapter,
    GeometricCalibrator,
    GuaranteedThreshold,
    LogitCalibrator,
    LogitTransformer,
    MinimumCostClassifier,
    OutputLayer,
    PriorAdapter,
    SetPredictor,
    SubgroupCalibrator,
    TemperatureScaler,
    load_calibrator,
    save_calibrator,
)
from skbacon._core.estimator import Estimator
from skbacon._core.wrappers import unwrap
from tests.fixtures.make import as_input
from tests.network.test_transformers import TEXTS, build, pipeline_of
from tests.networks import draw_labels
from tests.problems import D
from tests.storage.test_stored import FIXTURES, load

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

STORED = [path for path in sorted(FIXTURES.glob("*/*.pkl.gz")) if path.name != "net.pkl.gz"]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.skops"


@pytest.fixture
def calibrated():
    network = nn.Sequential(nn.Linear(2000, 8), nn.ReLU(), nn.Linear(8, 3))
    X = torch.randn(120, 2000)
    model = GeometricCalibrator(network, layer=network[2], inner_layers=[network[0]])
    return model.fit(X[:100], draw_labels(network(X[:100]))), X[100:]


def network_of(model):
    """What a user would pass to load_calibrator."""
    for part in [*(found := unwrap(model))[0], found[1]]:
        if not isinstance(part, Estimator):
            return part
        if hasattr(part, "estimator"):
            return network_of(part.estimator)
        if getattr(part, "network", None) is not None:
            return part.network
    return None


@pytest.mark.parametrize("stored", STORED, ids=lambda path: f"{path.parent.name}/{path.name}")
def test_every_stored_model_can_be_saved(stored, path):
    model, inputs, results = load(stored)
    save_calibrator(model, path)
    assert all(name.startswith("skbacon.") for name in skops.io.get_untrusted_types(file=path))
    loaded = load_calibrator(path, network_of(model))
    assert type(loaded) is type(getattr(model, "best_estimator_", model))
    inputs = as_input(inputs)
    for method in results:
        assert_array_equal(getattr(loaded, method)(inputs), getattr(model, method)(inputs))


def test_the_network_is_left_out_and_the_model_is_left_alone(calibrated, path):
    model, X = calibrated
    network, expected = model.network, model.predict_proba(X)
    save_calibrator(model, path)
    assert path.stat().st_size < network[0].weight.nbytes
    assert (model.network, model.layer) == (network, network[2])
    loaded = load_calibrator(path, twin := copy.deepcopy(network))
    assert (loaded.network, loaded.layer, loaded.inner_layers_) == (twin, "2", ["0"])
    assert_array_equal(loaded.predict_proba(X), expected)
    with pytest.raises(ValueError, match=r"Sequential, which is not in the file"):
        load_calibrator(path)


@pytest.mark.parametrize(
    "change",
    [
        lambda network: network[2].weight[2, 5].add_(0.01),
        lambda network: network[2].bias.add_(torch.tensor([0, 0.1, 0])),
        lambda network: network[2].weight.copy_(network[2].weight.flip(0)),
        lambda network: network.half(),
    ],
)
def test_another_output_layer_is_refused(calibrated, change, path):
    save_calibrator(calibrated[0], path)
    with torch.no_grad():
        change(network := calibrated[0].network)
    for other in network, calibrated[0].output_layer_:
        with pytest.raises(ValueError, match="does not have the output layer"):
            load_calibrator(path, other)


class Transposed(nn.Module):
    def __init__(self):
        super().__init__()
        self.weight, self.unused = nn.Parameter(torch.randn(16, 4)), nn.Linear(2, 2)

    def forward(self, x):
        return x @ self.weight


@pytest.mark.parametrize(
    "make", [Transposed, lambda: nn.utils.parametrizations.weight_norm(nn.Linear(16, 4))]
)
def test_a_head_whose_weights_are_computed_is_known_too(make, problem, path):
    save_calibrator(LogitTransformer(network := make()).fit(problem.X), path)
    assert load_calibrator(path, network).network is network
    next(network.parameters()).data += 0.1
    with pytest.raises(ValueError, match="does not have the output layer"):
        load_calibrator(path, network)


def test_a_network_that_was_trained_after_the_fit_is_not_saved(calibrated, path):
    calibrated[0].network[2].reset_parameters()
    with pytest.raises(ValueError, match="changed since fit"):
        save_calibrator(calibrated[0], path)


def test_networks_without_torch_are_checked_too(problem, path):
    layer, X, y, X_test, y_test = problem
    network, other = (
        make_pipeline(StandardScaler(), LogisticRegression()).fit(*rows)
        for rows in ((X_test, y_test), (X, y))
    )
    for model in GeometricCalibrator(network), Abstainer(network, max_error=0.3):
        save_calibrator(model.fit(X, y), path)
        with pytest.raises(ValueError, match="does not have the output layer"):
            load_calibrator(path, other)
        with pytest.raises(ValueError, match="whole Pipeline"):
            load_calibrator(path, network[-1])
    save_calibrator(GeometricCalibrator(layer).fit(X, y), path)
    assert load_calibrator(path).network == layer
    with pytest.raises(ValueError, match="does not have the output layer"):
        load_calibrator(path, OutputLayer(2 * layer.weight))
    save_calibrator(TemperatureScaler().fit(*D), path)
    with pytest.raises(ValueError, match="reads no network"):
        load_calibrator(path, layer)


def test_a_forest_under_a_rule_is_passed_as_the_network(problem, path):
    _, X, y, X_test, y_test = problem
    forest = RandomForestClassifier(5, random_state=0).fit(X, y)
    model = Abstainer(forest, max_error=0.3).fit(X_test, y_test)
    save_calibrator(model, path)
    assert_array_equal(load_calibrator(path, forest).accept(X_test), model.accept(X_test))
    with pytest.raises(ValueError, match="another network"):
        load_calibrator(path, RandomForestClassifier(1).fit(X, y + 1))


def test_a_rule_that_trained_its_network_takes_that_one(problem, path):
    _, X, y, X_test, _ = problem
    model = SetPredictor(skbacon.HoldoutCalibrator(LogisticRegression())).fit(X, y)
    save_calibrator(model, path)
    loaded = load_calibrator(path, model.estimator_.estimator_)
    assert_array_equal(loaded.predict_set(X_test), model.predict_set(X_test))


def test_a_rule_on_a_refitted_model_stays_refused(path):
    model = Abstainer(TemperatureScaler().fit(*D)).fit([[3, 0]] * 4, D[1])
    model.estimator.fit(D[0], [0, 0, 1, 1])
    save_calibrator(model, path)
    with pytest.raises(ValueError, match="refitted"):
        load_calibrator(path).accept([[1, 0]])


def test_a_loaded_adapter_goes_on_as_the_saved_one_does(problem, path):
    layer, X, y, X_test, y_test = problem
    adapter, X_new = DriftAdapter(GeometricCalibrator(layer).fit(X, y)), X_test + 1
    adapter.fit(X_new[:300]).add_labels(X_new[:40], y_test[:40])
    save_calibrator(adapter, path, keep_rows=True)
    loaded = load_calibrator(path)
    assert_array_equal(loaded.predict_proba(X_new[-9:]), adapter.predict_proba(X_new[-9:]))
    for each in loaded, adapter:
        each.partial_fit(X_new[300:600]).add_labels(X_new[300:320], y_test[300:320])
    assert loaded.n_labels_ == 60
    assert_array_equal(loaded.predict_proba(X_new[-9:]), adapter.predict_proba(X_new[-9:]))


@pytest.mark.parametrize(
    "priors", [{False: 1, True: 3}, pd.Series([3, 1], [True, False]), torch.tensor([1.0, 3])]
)
def test_parameters_keep_their_meaning(priors, path):
    scaler = TemperatureScaler(classes=pd.Index([False, True])).fit(D[0], np.array(D[1], bool))
    costs = pd.DataFrame({"wait": [9, 0], "act": [1, 1]}, [True, False])
    adapter = PriorAdapter(scaler, priors=priors, source_priors="uniform").fit()
    save_calibrator(MinimumCostClassifier(adapter, costs).fit(), path)
    loaded = load_calibrator(path)
    assert_allclose(loaded.estimator.fit().priors_, [0.25, 0.75])
    assert loaded.fit().predict([[20, 0], [0, 2]]).tolist() == ["wait", "act"]


def test_what_would_run_code_is_refused_when_saving_and_loading(path):
    model = make_pipeline(FunctionTransformer(copy.copy), TemperatureScaler()).fit(*D)
    with pytest.raises(TypeError, match=r"copy\.copy"):
        save_calibrator(model, path)
    with pytest.raises(TypeError, match="its own library"):
        save_calibrator(LogisticRegression().fit(*D), path)
    assert not list(path.parent.iterdir())
    for part in os.getcwd, skbacon.predict_blocks, DecisionNetClassifier(None), model[0].fit:
        skops.io.dump(LogitTransformer(part), path)
        with pytest.raises(ValueError, match="trusts only"):
            load_calibrator(path)
    skops.io.dump(LogitTransformer(model[-1].fit), path)
    with pytest.raises(ValueError, match="malicious"):  # skops refuses this one first.
        load_calibrator(path)


def test_a_damaged_file_is_refused_or_reads_the_same(path):
    save_calibrator(TemperatureScaler().fit(*D), path)
    whole = path.read_bytes()
    for size in 0, 10, len(whole) // 2, len(whole) - 1:
        path.write_bytes(whole[:size])
        with pytest.raises(ValueError, match="truncated"):
            load_calibrator(path)
    for place in range(0, len(whole), 23):
        path.write_bytes(whole[:place] + bytes([whole[place] ^ 255]) + whole[place + 1 :])
        try:
            assert_allclose(load_calibrator(path).predict_proba([[2, 0]]), [[0.75, 0.25]], 1e-3)
        except ValueError as error:
            assert "damaged" in str(error) or "limit" in str(error)  # noqa: PT017


def test_an_interrupted_save_leaves_the_old_file(path, monkeypatch):
    def interrupt(model, draft, **_):
        draft.write_bytes(b"PK")
        raise KeyboardInterrupt

    save_calibrator(model := TemperatureScaler().fit(*D), path)
    before = path.read_bytes()
    monkeypatch.setattr(skops.io, "dump", interrupt)
    with pytest.raises(KeyboardInterrupt):
        save_calibrator(model, path)
    assert {each: each.read_bytes() for each in path.parent.iterdir()} == {path: before}


def test_a_later_format_asks_for_an_upgrade(path):
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("skbacon.json", json.dumps({"format": 99, "release": "9.0"}))
    with pytest.raises(ValueError, match=r"skbacon 9\.0 in format 99.*Upgrade"):
        load_calibrator(path)


def test_a_model_of_scores_needs_no_torch(problem, path):
    logits = problem.X @ problem.layer.weight.T
    save_calibrator(DriftAdapter(LogitCalibrator().fit(logits, problem.y)).fit(logits + 1), path)
    script = f"""
import sys, skbacon
skbacon.load_calibrator({str(FIXTURES / "0.2.0/command/model.skops")!r})
skbacon.save_calibrator(skbacon.load_calibrator({str(path)!r}), {str(path)!r})
skbacon.load_calibrator({str(path)!r}).predict_proba([[1, 2, 3, 4]])
print([name for name in sys.modules if "torch" in name.split(".")])
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "[]"


@pytest.mark.parametrize("kind", ["scores", "estimator"])
def test_subgroups_and_guarantees(kind, path):
    random = np.random.default_rng(0)
    group, score = random.integers(3, size=1800), random.normal(size=1800)
    y = np.where(random.random(1800) < expit(score + group - 1), "yes", "no")
    columns = {
        "text": np.array(["a", "b", None])[group],
        "flag": group == 0,
        "day": pd.to_datetime(group, unit="D", utc=True),
        "band": pd.cut(group, 3),
        "amount": np.array([Decimal(1), Decimal(2), None])[group],
    }
    X = pd.DataFrame({"score": score, **columns})
    other = LogisticRegression().fit(X[["score"]], y) if kind == "estimator" else None
    model = SubgroupCalibrator(other, scores=None if other else pd.Index(["score"]))
    model.fit(X[:1200], y[:1200])
    rules = {
        "predict": GuaranteedThreshold(model, min_recall=0.8, pos_label="yes"),
        "predict_set": SetPredictor(model, per_class=True),
    }
    for method, rule in rules.items():
        save_calibrator(rule.fit(X[1200:], y[1200:]), path)
        loaded = load_calibrator(path, other)
        assert_array_equal(getattr(loaded, method)(X), getattr(rule, method)(X))
        assert_array_equal(loaded.predict_proba(X), model.predict_proba(X))
    assert len(model.effects_)
    pd.testing.assert_frame_equal(loaded.estimator.effects_, model.effects_)


@pytest.mark.skipif(transformers.__version__ == "5.0.0", reason="It cannot save a pipeline.")
def test_beside_save_pretrained(path):
    pipeline = pipeline_of(build("bert", id2label=dict(enumerate("zxy"))))
    model = GeometricCalibrator(pipeline).fit(TEXTS, list("xyz" * 4)[:11])
    pipeline.save_pretrained(path.parent)
    save_calibrator(model, path)
    loaded = load_calibrator(path, transformers.pipeline("text-classification", str(path.parent)))
    assert_allclose(loaded.predict_proba(["a b c"]), model.predict_proba(["a b c"]), atol=1e-5)
    with pytest.raises(ValueError, match="does not have the output layer"):
        load_calibrator(path, pipeline_of(build("bert")))

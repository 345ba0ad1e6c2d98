"""AutoCalibrator, on each kind of model, and wherever its winner can go."""

import pickle

import numpy as np
import onnxruntime
import pandas as pd
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import softmax
from sklearn.base import clone
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression, RidgeClassifier
from sklearn.metrics import log_loss
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from skbacon import (
    Abstainer,
    AutoCalibrator,
    DriftAdapter,
    GeometricCalibrator,
    HoldoutCalibrator,
    LogitCalibrator,
    PriorAdapter,
    TemperatureScaler,
    load_calibrator,
    monitor,
    save_calibrator,
    to_onnx,
)
from tests.networks import bert, draw_labels, tokens
from tests.problems import as_module, make_problem, make_scores

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
NAMES = np.array(["ant", "bee", "cat", "dog"])


@pytest.fixture(scope="module")
def hidden():
    return make_problem(hidden=3, n_test=900)


@pytest.fixture(scope="module")
def forest(hidden):
    model = RandomForestClassifier(10, min_samples_leaf=8, random_state=0)
    return model.fit(hidden.X_test[:300], NAMES[hidden.y_test[:300]])


@pytest.fixture(scope="module")
def of_forest(forest, hidden):
    return AutoCalibrator(forest).fit(hidden.X, NAMES[hidden.y])


@pytest.fixture(scope="module")
def of_network(hidden):
    return AutoCalibrator(as_module(hidden.layer)).fit(hidden.X, hidden.y)


def chosen(model):
    return model.results_["chosen"].idxmax()


def test_calibrated_scores_are_left_alone():
    logits, y = make_scores(600, 3, temperature=1)
    model = AutoCalibrator().fit(logits, y)
    assert model.results_.index.tolist() == ["Raw model", "Temperature", "Logit"]
    assert model.results_["log_loss"].iloc[0] == pytest.approx(log_loss(y, softmax(logits, 1)))
    assert_allclose(model.predict_proba(logits), softmax(logits, 1))
    assert "Deploy the model as it is." in model.summary()


def test_the_simplest_cure_wins_and_is_fitted_on_all_the_rows():
    logits, y = make_scores(600, 3, temperature=3)
    frame = pd.DataFrame(logits, columns=["c", "a", "b"])
    y = frame.columns[y]
    model = AutoCalibrator().fit(frame, y)
    assert chosen(model) == "Temperature"
    assert model.best_estimator_.temperature_ == TemperatureScaler().fit(frame, y).temperature_
    assert_allclose(model.predict_proba(frame[["a", "b", "c"]]), model.predict_proba(frame))
    assert_array_equal(model.predict(frame), frame.idxmax(axis=1))


def test_a_forest_is_calibrated_as_its_scores_would_be(of_forest, forest, hidden):
    X = hidden.X_test[300:]
    y = NAMES[hidden.y_test[300:]]
    by_scores = AutoCalibrator(input="proba").fit(forest.predict_proba(hidden.X), NAMES[hidden.y])
    assert_allclose(of_forest.predict_proba(X), by_scores.predict_proba(forest.predict_proba(X)))
    assert log_loss(y, of_forest.predict_proba(X)) < 0.8 * log_loss(y, forest.predict_proba(X))
    assert clone(of_forest).estimator is forest


@pytest.mark.parametrize("n_classes", [2, 4])
def test_a_pipeline_with_only_a_decision_function(problem, n_classes):
    ridge = make_pipeline(StandardScaler(), RidgeClassifier())
    ridge.fit(problem.X_test, problem.y_test % n_classes)
    y = problem.y % n_classes
    model = AutoCalibrator(ridge, candidates=[TemperatureScaler()]).fit(problem.X, y)
    scores = ridge.decision_function(problem.X)
    expected = TemperatureScaler().fit(scores, y).predict_proba(scores)
    assert_allclose(model.predict_proba(problem.X), expected)


def test_a_network_gains_from_its_decision_vectors(of_network, hidden):
    assert chosen(of_network) == "Geometric"
    direct = GeometricCalibrator(of_network.estimator).fit(hidden.X, hidden.y)
    X = hidden.X_test
    assert_allclose(of_network.predict_proba(X), direct.predict_proba(X), atol=1e-4)
    assert_allclose(of_network.score_samples(X), direct.score_samples(X), atol=1e-4)


def test_a_transformers_model_names_its_own_classes():
    names = np.array(["pos", "neg", "mid"])
    network = bert(id2label=dict(enumerate(names.tolist()))).eval()
    X = tokens(120)
    logits = network(**X).logits.detach()
    y = names[draw_labels(logits - logits.mean(0))]
    model = AutoCalibrator(network).fit(X, y)
    raw = log_loss(y, logits.double().softmax(1).numpy()[:, ::-1])
    assert model.results_.loc["Raw model", "log_loss"] == pytest.approx(raw, rel=1e-4)
    assert model.results_.loc[chosen(model), "log_loss"] < 0.9 * raw
    assert model.classes_.tolist() == ["mid", "neg", "pos"]


@pytest.mark.parametrize("kind", ["function", "module"])
def test_a_model_without_an_output_layer_is_read_by_its_scores(kind):
    logits, y = make_scores(200, 3)
    model = torch.nn.Softshrink(0.1) if kind == "module" else lambda X: X - X.clip(-0.1, 0.1)
    found = AutoCalibrator(model, candidates=[TemperatureScaler()]).fit(logits, y)
    scores = logits - logits.clip(-0.1, 0.1)
    expected = TemperatureScaler().fit(scores, y).predict_proba(scores)
    assert_allclose(found.predict_proba(logits), expected, atol=1e-5)


def test_the_network_sees_each_row_once_and_is_not_trained(problem):
    network = as_module(problem.layer)
    seen = []
    network.register_forward_hook(lambda module, inputs, output: seen.append(len(output)))
    rows = torch.utils.data.TensorDataset(torch.tensor(problem.X).float(), torch.tensor(problem.y))
    loader = torch.utils.data.DataLoader(rows, 100, shuffle=True)
    model = AutoCalibrator(network, candidates=[TemperatureScaler()]).fit(loader)
    # A few single rows verify the output layer.
    assert len(rows) <= sum(seen) < len(rows) + 20
    assert_allclose(network.weight.detach(), problem.layer.weight, atol=1e-6)
    assert model.best_estimator_[-1].temperature_ == pytest.approx(5 / 2.2, rel=0.15)


def test_it_is_saved_as_its_winner(of_forest, forest, hidden, tmp_path):
    save_calibrator(of_forest, tmp_path / "model.skops")
    loaded = load_calibrator(tmp_path / "model.skops", forest)
    assert type(loaded) is type(of_forest.best_estimator_)
    X = hidden.X_test
    assert_array_equal(loaded.predict_proba(X), of_forest.predict_proba(X))
    with pytest.raises(ValueError, match="RandomForestClassifier"):
        load_calibrator(tmp_path / "model.skops", clone(forest).fit(hidden.X, NAMES[hidden.y]))


def test_it_is_exported_as_its_winner(of_network, hidden, tmp_path):
    X = hidden.X_test[:20].astype(np.float32)
    to_onnx(of_network, tmp_path / "model.onnx", X)
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    proba = session.run(None, {session.get_inputs()[0].name: X})[0]
    assert_allclose(proba, of_network.predict_proba(X), atol=1e-4)


def test_a_rule_fits_a_clone_on_a_part_of_the_rows(forest, hidden, tmp_path):
    rule = Abstainer(AutoCalibrator(forest), max_error=0.2, random_state=0)
    rule.fit(hidden.X, NAMES[hidden.y], groups=np.arange(600) // 2)
    X = hidden.X_test[300:]
    accepted = rule.accept(X)
    assert accepted.mean() > 0.3
    assert np.mean(rule.predict(X)[accepted] != NAMES[hidden.y_test[300:]][accepted]) < 0.2
    assert rule.estimator_.estimator is forest
    save_calibrator(rule, tmp_path / "rule.skops")
    assert_array_equal(load_calibrator(tmp_path / "rule.skops", forest).accept(X), accepted)


@pytest.mark.parametrize("adapter", [DriftAdapter, PriorAdapter])
def test_it_is_adapted_as_its_winner(adapter, of_network, hidden):
    X = hidden.X_test[hidden.y_test > 0]
    expected = adapter(of_network.best_estimator_).fit(X).predict_proba(X)
    assert_allclose(adapter(of_network).fit(X).predict_proba(X), expected)


def test_it_is_monitored_as_its_winner(of_forest, hidden):
    X = hidden.X_test[300:]
    periods = np.arange(len(X)) // 300
    expected = monitor(of_forest.best_estimator_, X, periods)
    pd.testing.assert_frame_equal(monitor(of_forest, X, periods), expected)


@pytest.mark.parametrize("n_classes", [2, 3])
def test_a_pickle_holds_no_score_and_still_writes_its_report(n_classes, tmp_path):
    logits, y = make_scores(700, n_classes)
    proba = softmax(logits, 1)
    model = AutoCalibrator(input="proba").fit(proba, y)
    stored = pickle.dumps(model)
    own = np.r_[proba.ravel(), model.predict_proba(proba).ravel()]
    assert not any(each.tobytes() in stored for each in own[(own > 1e-3) & (own < 0.999)])

    loaded = pickle.loads(stored)
    assert loaded.summary() == model.summary()
    loaded.write_report(tmp_path / "report.html")
    view = loaded._repr_mimebundle_()["text/html"]
    for html in view, (tmp_path / "report.html").read_text(encoding="utf-8"):
        assert "Deploy temperature scaling" in html
        assert html.count("data:image/png") >= 2


def test_one_score_is_reported_as_the_risk_of_its_own_class_and_groups_widen_its_band():
    logits, y = make_scores(300, 2)
    score = np.repeat(logits[:, 1] - logits[:, 0], 4)
    y = np.repeat(np.where((y == 1) | (np.arange(300) < 100), "yes", "no"), 4)
    widths = []
    for groups in np.arange(1200), np.arange(1200) // 4:
        model = AutoCalibrator(candidates=[TemperatureScaler()]).fit(score, y, groups=groups)
        assert model.summary().startswith(f"“yes” occurred in {np.sum(y == 'yes')} of 1,200 rows")
        curve = model._diagrams["Raw model"]["smooth"]
        widths.append(np.median(curve["high"] - curve["low"]))
    assert widths[1] / widths[0] == pytest.approx(2, rel=0.1)


def test_similarities_are_not_given_to_temperature_scaling():
    random = np.random.default_rng(0)
    scores = random.random(300)
    y = random.random(300) < scores**2
    with pytest.raises(ValueError, match=r'input="proba".*LogitCalibrator'):
        TemperatureScaler().fit(scores, y)
    with pytest.warns(UserWarning, match="look like probabilities"):
        model = AutoCalibrator().fit(scores, y)
    assert model.results_["chosen"].to_dict() == {"Raw model": False, "Logit": True}
    assert log_loss(y, model.predict_proba(scores)) < 1.05 * log_loss(y, scores**2)

    # Only one fold then has all its rows in [0, 1].
    scores[0] = 1.01
    assert "Temperature" in AutoCalibrator().fit(scores, y).results_.index


def test_drift_needs_an_adaptable_winner():
    logits, y = make_scores(600, 3, temperature=3)
    with pytest.raises(TypeError, match="adaptable=True"):
        DriftAdapter(AutoCalibrator().fit(logits[:300], y[:300])).fit(logits[300:])
    model = AutoCalibrator(adaptable=True).fit(logits[:300], y[:300])
    assert DriftAdapter(model).fit(logits[300:]).drift_ == "none"


def test_copies_of_rows_do_not_flatter_a_candidate():
    logits, y = make_scores(100, 4, temperature=1)
    copies = np.repeat(logits, 6, axis=0) + np.random.default_rng(0).normal(0, 1e-3, (600, 4))
    assert chosen(AutoCalibrator().fit(copies, np.repeat(y, 6))) == "Raw model"


@pytest.mark.parametrize(
    "misuse",
    [
        lambda forest, X, y: GeometricCalibrator(forest).fit(X, y),
        lambda forest, X, y: LogitCalibrator(forest),
        lambda forest, X, y: TemperatureScaler().fit(forest, y),
        lambda forest, X, y: HoldoutCalibrator(forest).fit(X, y),
        lambda forest, X, y: AutoCalibrator().fit(forest, y),
    ],
)
def test_a_model_in_the_wrong_place_is_pointed_here(misuse, forest, hidden):
    with pytest.raises((TypeError, ValueError), match=r"AutoCalibrator\(model\)"):
        misuse(forest, hidden.X, NAMES[hidden.y])


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (AutoCalibrator(LogisticRegression()), "is not fitted"),
        (AutoCalibrator(candidates=[]), "list of unfitted calibrators"),
        (AutoCalibrator(candidates=[GeometricCalibrator()]), "linear output layer"),
        (AutoCalibrator(layer="head"), "need a network"),
    ],
)
def test_refusals(model, message):
    with pytest.raises(ValueError, match=message):
        model.fit(*make_scores(50, 3))

"""Exported models give the probabilities that predict_proba gives."""

import io
import json
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnxruntime
import pandas as pd
import pytest
import torch
import transformers
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit, softmax
from sklearn.ensemble import RandomForestClassifier
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from torch import nn

import skbacon
from skbacon import (
    Abstainer,
    AngleTransformer,
    BaconClassifier,
    DenseCalibrator,
    DriftAdapter,
    GeometricCalibrator,
    LogitCalibrator,
    LogitTransformer,
    MultilabelCalibrator,
    PriorAdapter,
    TemperatureScaler,
    to_onnx,
    to_torch,
)
from skbacon._core.description import Rule
from skbacon._decisions.base import DecisionRule
from tests import networks
from tests.problems import as_module, make_problem
from tests.storage.test_stored import FIXTURES, load

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::FutureWarning")

LAYER, X, Y, X_TEST, Y_TEST = make_problem(400, hidden=2, n_test=600)
X, X_TEST, NAMES = X.astype("f4"), X_TEST.astype("f4"), np.array(["d", "b", "ä", "c"])
Z, Z_TEST = ((x @ LAYER.weight.T).astype("f4") for x in (X, X_TEST))
Z_MASKED = np.where(np.arange(4) == (Y[:, None] + 1) % 4, -np.inf, Z)


def on_vectors(*steps):
    return make_pipeline(*steps).fit(X, NAMES[Y]), X_TEST


def geometric():
    return GeometricCalibrator(LAYER, classes=NAMES).fit(X, NAMES[Y])


def many_classes():
    layer, X, y, X_test, _ = make_problem(900, 90, 100, n_test=50)
    return GeometricCalibrator(layer).fit(X, y), X_test.astype("f4")


def bacon(**options):
    return on_vectors(AngleTransformer(LAYER), BaconClassifier(classes=NAMES, **options))


def mlp():
    network = nn.Sequential(nn.Linear(16, 16), nn.ReLU(inplace=True), as_module(LAYER))
    return GeometricCalibrator(network, keep_prediction=True).fit(X, Y), X_TEST


def masked():
    return LogitCalibrator().fit(Z_MASKED, Y), Z_MASKED[::-1] + np.float32(0.1) * Z


def pixels():
    network, images = networks.segmenter(), torch.randn(12, 3, 8, 6)
    model = DenseCalibrator(network, class_axis=1).fit(
        images, networks.draw_labels(network(images), 1)
    )
    return model, torch.randn(3, 3, 8, 6).numpy()


MODELS = {
    "geometric": lambda: (geometric(), X_TEST),
    "many classes": many_classes,
    "inner layers": mlp,
    "inner columns": lambda: (
        GeometricCalibrator(LAYER, inner_layers={"more": 16}).fit(np.c_[X, X**2], Y),
        np.c_[X_TEST, X_TEST**2],
    ),
    "bacon": lambda: bacon(priors={"d": 1, "b": 2, "ä": 3, "c": 4}),
    "bacon by sum": lambda: bacon(normalize="sum"),
    "search": lambda: on_vectors(
        AngleTransformer(LAYER),
        GridSearchCV(BaconClassifier(density="kde", classes=NAMES), {"delta": [4]}, cv=2),
    ),
    "rounded": lambda: (
        TemperatureScaler(input="proba").fit(softmax(Z, axis=1).round(3), Y),
        softmax(Z_TEST, axis=1).round(3),
    ),
    "binary": lambda: (LogitCalibrator().fit(Z[:, 0], Y == 0), Z_TEST[:, 0]),
    "masked": masked,
    "returns": lambda: on_vectors(
        LogitTransformer(nn.Sequential(as_module(LAYER), nn.Softmax(1)), returns="proba"),
        LogitCalibrator(classes=NAMES),
    ),
    "priors": lambda: (PriorAdapter(geometric()).fit(X_TEST[Y_TEST > 0]), X_TEST),
    "drift": lambda: (DriftAdapter(geometric()).fit(X_TEST + 1), X_TEST + 1),
    "drift with labels": lambda: (
        DriftAdapter(geometric()).add_labels(X_TEST + 1, np.roll(NAMES, 1)[Y_TEST]),
        X_TEST + 1,
    ),
    "drift of logits": lambda: (
        DriftAdapter(on_vectors(LogitTransformer(LAYER), LogitCalibrator(classes=NAMES))[0]).fit(
            X_TEST / 2
        ),
        X_TEST / 2,
    ),
    "holdout": lambda: (
        skbacon.HoldoutCalibrator(
            MLPClassifier((8,), max_iter=20, random_state=0), random_state=0
        ).fit(X, Y),
        X_TEST,
    ),
    "multilabel": lambda: (MultilabelCalibrator(as_module(LAYER)).fit(X, X[:, :4] + Z > 1), X_TEST),
    "pixels": pixels,
    "from 0.1.0": lambda: load(FIXTURES / "0.1.0/net-geometric.pkl.gz")[:2],
}


@pytest.fixture(scope="module")
def built():
    return {}


@pytest.fixture
def case(request, built):
    if request.param not in built:
        built[request.param] = MODELS[request.param]()
    return built[request.param]


def run(path, inputs):
    session = onnxruntime.InferenceSession(path)
    named = inputs if isinstance(inputs, dict) else {"input": inputs}
    return session.run(None, {name: np.asarray(value) for name, value in named.items()})


@pytest.mark.parametrize("case", MODELS, indirect=True)
def test_the_module_agrees_and_never_leaves_its_device(case):
    model, inputs = case
    module, expected = to_torch(model), model.predict_proba(inputs)
    assert_allclose(module(torch.tensor(inputs)), expected, atol=2e-4)
    # The meta device has no values, so NumPy or a branch on one would raise.
    on_meta = module.to("meta")(torch.tensor(inputs).to("meta"))
    assert (on_meta.device.type, on_meta.shape) == ("meta", expected.shape)
    assert_array_equal(model.predict_proba(inputs), expected)


# Tracing takes seconds, so each of the later tests of ONNX files covers another kind of model.
@pytest.mark.parametrize(
    "case", ["many classes", "bacon by sum", "multilabel", "pixels"], indirect=True
)
def test_the_file_agrees_at_any_batch_size(case, tmp_path):
    model, inputs = case
    to_onnx(model, path := tmp_path / "model.onnx", inputs[:1])
    assert_allclose(run(path, inputs)[0], model.predict_proba(inputs), atol=2e-4)
    assert list(tmp_path.iterdir()) == [path]
    example = np.ravel(inputs[0])[:3]
    assert example.tobytes() not in path.read_bytes()
    assert str(example[0])[:7].encode() not in path.read_bytes()


@pytest.mark.parametrize(
    "case",
    ["geometric", "inner layers", "binary", "multilabel", "priors", "drift", "drift with labels"],
    indirect=True,
)
def test_the_module_has_no_array_with_an_entry_for_each_row(case):
    module = to_torch(case[0])
    # Means of five of the 400 calibration rows, or of the adapter's 600.
    assert max(size for each in module.buffers() for size in each.shape) <= len(X_TEST) / 5
    content = pickle.dumps(module)
    assert b"numpy" not in content  # So all its arrays are those buffers.
    assert not any(row[:3].tobytes() in content for row in np.r_[X, X_TEST + 1])


@pytest.mark.parametrize("case", ["inner layers"], indirect=True)
def test_compile_export_autocast_threads_and_saving(case):
    model, inputs = case
    module, inputs = to_torch(model).train(), torch.tensor(inputs)
    expected = module(inputs)
    assert_allclose(
        torch.compile(module, backend="eager", fullgraph=True)(inputs), expected, atol=1e-6
    )
    exported = torch.export.export(
        module, (inputs[:5],), dynamic_shapes=({0: torch.export.Dim.DYNAMIC},)
    )
    assert_allclose(exported.module()(inputs), expected, atol=1e-6)
    with torch.autocast("cpu", torch.bfloat16):
        assert (module(inputs) - expected).abs().mean() < 0.01
    with ThreadPoolExecutor(4) as pool:
        assert_allclose(torch.cat(list(pool.map(module, inputs.split(20)))), expected, atol=1e-4)
    torch.save(module, file := io.BytesIO())
    assert_array_equal(
        torch.load(io.BytesIO(file.getvalue()), weights_only=False)(inputs), expected
    )


def test_autocast_leaves_the_calibrator_in_full_precision():
    module, inputs = to_torch(geometric()), torch.tensor(X_TEST)
    with torch.autocast("cpu", torch.bfloat16):
        inside = module(inputs)
    assert_array_equal(inside, module(inputs))


@pytest.mark.parametrize("case", ["drift with labels"], indirect=True)
def test_an_abstainer_adds_an_output_and_the_file_needs_only_onnxruntime(case, tmp_path):
    adapter, _ = case
    inputs = X + 1  # It has seen the labels of its own rows.
    rule = Abstainer(adapter, max_error=0.03).fit(inputs, np.roll(NAMES, 1)[Y])
    accepted = rule.accept(inputs)
    assert 0.2 < accepted.mean() < 1
    assert_array_equal(to_torch(rule)(torch.tensor(inputs))[1], accepted)
    to_onnx(rule, path := tmp_path / "model.onnx", inputs)
    assert_allclose(run(path, inputs)[0], adapter.predict_proba(inputs), atol=2e-4)
    script = """
import json, sys
sys.modules.update(torch=None, skbacon=None)
import numpy, onnxruntime
session = onnxruntime.InferenceSession(sys.argv[1])
accepted = session.run(["accepted"], {"input": numpy.array(json.load(sys.stdin), "f4")})[0]
print(json.dumps([accepted.tolist(), session.get_modelmeta().custom_metadata_map["classes"]]))
"""
    printed = subprocess.check_output(
        [sys.executable, "-c", script, path], input=json.dumps(inputs.tolist()), text=True
    )
    found, classes = json.loads(printed)
    assert (found, json.loads(classes)) == (accepted.tolist(), ["b", "c", "d", "ä"])


def test_a_resnet(tmp_path):
    network = networks.resnet().eval()
    images = torch.randn(124, 3, 32, 32)
    model = GeometricCalibrator(network, inner_layers=["layer1.0"])
    model.fit(images[:120], networks.draw_labels(network(images[:120])))
    to_onnx(model, path := tmp_path / "model.onnx", images[:2])
    assert_allclose(run(path, images[120:])[0], model.predict_proba(images[120:]), atol=2e-4)


@pytest.mark.parametrize(
    ("build", "options"),
    [
        (networks.bert, {}),
        (lambda: networks.gpt2(transformers.GPT2ForSequenceClassification), {}),
        (networks.gpt2, {"position": "last", "outputs": [7, 3, 9]}),
    ],
    ids=["bert", "gpt2 classifier", "language model"],
)
def test_transformers_models_at_any_length(build, options):
    network, known, longer = build(), networks.tokens(200), networks.tokens(5, 13)
    y = networks.draw_labels(
        torch.tensor(LogitTransformer(network, **options).fit_transform(known))
    )
    model = GeometricCalibrator(network, **options).fit(known, y)
    assert model.inner_layers_
    expected = model.predict_proba(longer)
    assert_allclose(to_torch(model)(**longer), expected, atol=2e-4)


def test_the_file_of_a_transformers_model_takes_any_length(tmp_path):
    network = networks.bert(num_hidden_layers=1).eval()
    known = networks.tokens(200)
    model = GeometricCalibrator(network, inner_layers=["bert.encoder.layer.0"])
    model.fit(known, networks.draw_labels(network(**known).logits))
    to_onnx(model, path := tmp_path / "model.onnx", networks.tokens(2, 6))
    longer = networks.tokens(5, 13)
    assert_allclose(run(path, longer)[0], model.predict_proba(longer), atol=2e-4)


class SoftCapped(nn.Linear):
    def forward(self, x):
        return 2 * torch.tanh(super().forward(x) / 2)


class ScaledAtOneToken(nn.Linear):
    """It scores every token, and itself picks the second."""

    def forward(self, x):
        return (super().forward(x.unflatten(1, (4, 4))) * 5)[:, 1]


@pytest.mark.parametrize(
    ("make", "outputs"),
    [
        (lambda: SoftCapped(16, 1), None),
        (lambda: ScaledAtOneToken(4, 2), None),
        (lambda: ScaledAtOneToken(4, 5), [1, 3]),
    ],
    ids=["one capped logit", "scaled token", "some outputs of a scaled token"],
)
def test_a_head_is_read_as_in_prediction(make, outputs):
    step = LogitTransformer(make(), outputs=outputs)
    y = networks.draw_labels(torch.tensor(step.fit_transform(X)))
    model = make_pipeline(step, TemperatureScaler()).fit(X, y)
    assert_allclose(to_torch(model)(torch.tensor(X_TEST)), model.predict_proba(X_TEST), atol=1e-5)


def test_a_head_that_does_not_run_as_in_fit_is_named():
    model = GeometricCalibrator(as_module(LAYER)).fit(X, Y)
    with pytest.raises(ValueError, match="did not run its output layer"):
        to_torch(model)(torch.ones(2, 5, 16))


def test_a_model_of_0_1_with_two_layers_like_its_head_predicts_but_is_not_exported():
    network = nn.Sequential(as_module(LAYER), nn.Linear(4, 4), nn.Linear(4, 4))
    step = LogitTransformer(network)
    model = make_pipeline(step, TemperatureScaler()).fit(X, Y)
    expected = model.predict_proba(X_TEST)
    step.__setstate__(step.__getstate__() | {"_readout": {"inner": {}}, "_format_version": 2})
    assert_array_equal(model.predict_proba(X_TEST), expected)
    with pytest.raises(ValueError, match="fit the calibrator again"):
        to_torch(model)(torch.tensor(X_TEST))


def test_a_net_that_changes_its_input_outside_its_module_is_refused():
    class Halving(skbacon.DecisionNetClassifier):
        def infer(self, x, **fit_params):
            return super().infer(x / 2, **fit_params)

    model = GeometricCalibrator(Halving(as_module(LAYER), device="cpu").initialize()).fit(X, Y)
    with pytest.raises(TypeError, match="A Halving cannot be exported"):
        to_torch(model)


@pytest.mark.parametrize(
    ("build", "name"),
    [
        (lambda: make_pipeline(StandardScaler(), GeometricCalibrator(LAYER)), "StandardScaler"),
        (
            lambda: GeometricCalibrator(
                make_pipeline(StandardScaler(), LogisticRegression()).fit(X, Y)
            ),
            "StandardScaler",
        ),
        (lambda: Abstainer(LogisticRegression().fit(X_TEST, Y_TEST)), "LogisticRegression"),
        (
            lambda: make_pipeline(
                LogitTransformer(RandomForestClassifier(3).fit(X_TEST, Y_TEST), returns="proba"),
                TemperatureScaler(),
            ),
            "RandomForestClassifier",
        ),
    ],
)
def test_what_cannot_be_exported_is_named(build, name):
    with pytest.raises(NotFittedError):
        to_torch(build())
    with pytest.raises(TypeError, match=f"A {name} cannot be exported"):
        to_torch(build().fit(X, Y))


class Unfaithful(nn.Module):
    def forward(self, x):
        return -x if torch.compiler.is_compiling() else x


def test_a_file_that_disagrees_replaces_nothing(tmp_path):
    model = make_pipeline(
        LogitTransformer(Unfaithful(), returns="logits"), TemperatureScaler()
    ).fit(Z, Y)
    (path := tmp_path / "model.onnx").write_text("before")
    with pytest.raises(ValueError, match="differ from predict_proba"):
        to_onnx(model, path, Z)
    assert [each.read_text() for each in tmp_path.iterdir()] == ["before"]


def test_a_network_that_was_trained_further_is_noticed():
    model = GeometricCalibrator(network := as_module(LAYER)).fit(X, Y)
    network.weight.data *= 1.01
    with pytest.raises(ValueError, match="changed since fit"):
        to_torch(model)


def test_a_scikit_learn_model_that_was_trained_further_is_noticed(tmp_path):
    network = MLPClassifier((8,), max_iter=20, random_state=0).fit(X_TEST, Y_TEST)
    model = GeometricCalibrator(network, outputs=[0, 1]).fit(X[Y < 2], Y[Y < 2])
    assert_allclose(to_torch(model)(torch.tensor(X_TEST)), model.predict_proba(X_TEST), atol=2e-4)
    network.partial_fit(X, Y)
    with pytest.raises(ValueError, match="changed since fit"):
        to_torch(model)
    with pytest.raises(ValueError, match="changed since fit"):
        skbacon.save_calibrator(model, tmp_path / "model.skops")


def test_a_rule_of_costs_exports_its_action():
    rule = skbacon.MinimumCostClassifier(geometric(), np.c_[1 - np.eye(4), [0.1] * 4]).fit()
    actions = skbacon.to_torch(rule)(torch.tensor(X_TEST))[1]
    assert len(set(actions.tolist())) == 5
    assert (rule.actions_[actions] == rule.predict(X_TEST)).all()


@pytest.mark.parametrize("kind", [LogitCalibrator, TemperatureScaler, MultilabelCalibrator])
def test_doubles_near_1_keep_their_digits(kind, tmp_path):
    random = np.random.default_rng(0)
    logits = random.normal(0, 8, (1500, 2))
    proba, y = expit(logits), random.random(logits.shape) < expit(logits / 8)
    if kind is not MultilabelCalibrator:
        proba, y = proba[:, 0], y[:, 0]
    model = kind(input="proba").fit(proba, y)
    assert (proba.astype("f4") == 1).any()
    assert_allclose(to_torch(model)(torch.tensor(proba)), model.predict_proba(proba), atol=1e-5)
    if kind is LogitCalibrator:
        to_onnx(model, path := tmp_path / "model.onnx", proba[:2])
        assert_allclose(run(path, proba)[0], model.predict_proba(proba), atol=1e-5)


@pytest.mark.skipif(torch.__version__ < "2.11", reason="There it is refused by name.")
def test_bacon_on_a_float64_network(tmp_path):
    model = make_pipeline(AngleTransformer(as_module(LAYER).double()), BaconClassifier())
    model.set_params(baconclassifier__normalize="sum").fit(X, Y)
    to_onnx(model, path := tmp_path / "model.onnx", X_TEST[:2])
    assert_allclose(run(path, X_TEST.astype("f8"))[0], model.predict_proba(X_TEST), atol=2e-4)


@pytest.mark.parametrize("name", ["bfloat16", "float64"])
def test_a_type_that_onnxruntime_lacks_is_named(name, tmp_path):
    network = nn.Sequential(nn.Conv2d(1, 3, 2), nn.Flatten()).to(getattr(torch, name))
    model = make_pipeline(LogitTransformer(network, returns="logits"), TemperatureScaler())
    model.fit(images := torch.randn(30, 1, 2, 2), np.arange(30) % 3)
    with pytest.raises(TypeError, match=f"cannot be exported.*{name}|{name}.*cannot be exported"):
        to_onnx(model, tmp_path / "model.onnx", images)


def test_the_file_takes_masked_columns_in_the_fitted_order(tmp_path):
    model = LogitCalibrator().fit(pd.DataFrame(Z_MASKED, columns=NAMES), NAMES[Y])
    new = pd.DataFrame(Z_MASKED[::-1] + np.float32(0.1) * Z, columns=NAMES)
    to_onnx(model, path := tmp_path / "model.onnx", new.iloc[:4, ::-1])
    assert_allclose(run(path, new.to_numpy())[0], model.predict_proba(new), atol=2e-4)


def test_a_new_rule_needs_no_change_to_the_exporter():
    class Likely(DecisionRule):
        def __init__(self, estimator):
            self.estimator = estimator

        def fit(self):
            self.classes_ = self._wrap().classes.labels
            return self

        def _rule(self):
            state = {"least": np.array([0.1, 0.2, 0.3, 0.4])}
            return Rule("likely", lambda state, proba: proba > state["least"], state)

    module = to_torch(Likely(geometric()).fit())
    proba, likely = module(torch.tensor(X_TEST))
    assert module.output_names == ["probabilities", "likely"]
    assert_array_equal(likely, proba > torch.tensor([0.1, 0.2, 0.3, 0.4]))

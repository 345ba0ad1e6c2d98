"""Every path that meets a GPU, against the CPU.

The tests run on CUDA where there is one. The first test runs them again on a simulated device.
"""

import copy
import os
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch
import torchvision
import transformers
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.pipeline import make_pipeline
from skorch import NeuralNetClassifier
from torch import nn

from skbacon import (
    Abstainer,
    AngleTransformer,
    BaconClassifier,
    DecisionNetClassifier,
    DenseCalibrator,
    GeometricCalibrator,
    HoldoutCalibrator,
    LogitCalibrator,
    LogitTransformer,
    MinimumCostClassifier,
    MultilabelCalibrator,
    PriorAdapter,
    TemperatureScaler,
    decision_vectors,
    expected_calibration_error,
    load_calibrator,
    save_calibrator,
    to_onnx,
    to_torch,
)
from tests import simulated_device
from tests.networks import bert, draw_labels, gpt2, segmenter, t5, tokens
from tests.problems import make_problem

IS_SIMULATED = hasattr(torch, "sim")
LAYER, X, Y, X_TEST, Y_TEST = make_problem(300, n_test=50, hidden=3)
X = X.astype(np.float32)
X_TEST = X_TEST.astype(np.float32)
DTYPES = pytest.mark.parametrize(
    ("dtype", "error"), [(torch.float32, 0.01), (torch.float16, 0.03), (torch.bfloat16, 0.2)]
)
NEEDS_CUDA = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")


@pytest.mark.skipif(IS_SIMULATED, reason="this is that process")
@pytest.mark.skipif(not simulated_device.IS_SUPPORTED, reason="torch has no Python backend")
def test_all_of_these_on_a_simulated_device():
    options = ["-q", "-rs", "-p", "tests.simulated_device", "-p", "no:cacheprovider"]
    run = subprocess.run(
        [sys.executable, "-m", "pytest", *options, __file__],
        cwd=Path(__file__).parents[2],
        env=os.environ | {"CUDA_VISIBLE_DEVICES": ""},
        capture_output=True,
        text=True,
    )
    assert run.returncode == 0, run.stdout + run.stderr
    assert "needs CUDA or the simulated device" not in run.stdout


def allow_tf32(convolutions, products):
    torch.backends.cudnn.allow_tf32 = convolutions
    torch.backends.cuda.matmul.allow_tf32 = products


@pytest.fixture
def device():
    """The device's name. It computes in full float32, unless a test asks for TF32."""
    if not (IS_SIMULATED or torch.cuda.is_available()):
        pytest.skip("needs CUDA or the simulated device")
    before = torch.backends.cudnn.allow_tf32, torch.backends.cuda.matmul.allow_tf32
    allow_tf32(convolutions=False, products=False)
    yield "sim" if IS_SIMULATED else "cuda"
    allow_tf32(*before)


@pytest.fixture
def tf32(device):
    allow_tf32(convolutions=True, products=True)


def linear():
    module = nn.Linear(*LAYER.weight.shape[::-1], bias=False)
    module.weight.data = torch.tensor(LAYER.weight).float()
    return module


def mlp():
    return nn.Sequential(nn.Linear(X.shape[1], 12), nn.Tanh(), nn.Linear(12, len(LAYER.bias)))


class SoftCapped(nn.Module):
    def __init__(self):
        super().__init__()
        self.head = linear()

    def forward(self, x):
        return 3 * torch.tanh(self.head(x) / 3)


def moved(module, *where):
    return copy.deepcopy(module).to(*where)


def device_of(module):
    (kind,) = {each.device.type for each in module.parameters()}
    return kind


def bacon(network=None, **options):
    return make_pipeline(AngleTransformer(network, **options), BaconClassifier())


def scaled(network=None, **options):
    return make_pipeline(LogitTransformer(network, **options), LogitCalibrator())


def make_net(kind, module, device):
    options = {"optimizer__momentum": 0.5, "max_epochs": 2, "lr": 0.1, "verbose": 0}
    return kind(module, criterion=nn.CrossEntropyLoss, device=device, **options)


@pytest.fixture(scope="module")
def resnet():
    torch.manual_seed(0)
    return torchvision.models.resnet18(num_classes=4).eval()


@DTYPES
@pytest.mark.usefixtures("tf32")
def test_extraction_and_angles(device, resnet, dtype, error):
    images = torch.rand(3, 3, 32, 32)
    network = moved(resnet, device, dtype)
    expected, found = (decision_vectors(net, images)[0] for net in (resnet, network))
    assert_allclose(found, expected, atol=error * expected.max())
    expected, found = (AngleTransformer(net).fit_transform(images) for net in (resnet, network))
    assert_allclose(found, expected, atol=10 * error)
    assert device_of(network) == device


@pytest.mark.usefixtures("tf32")
def test_a_single_logit_near_zero_is_read_under_tf32(device):
    head = nn.Linear(64, 1, bias=False)
    row = torch.randn(1, 64)
    weight = head.weight.detach()
    row -= weight * (row @ weight.T) / weight.square().sum()
    assert_array_equal(decision_vectors(head.to(device), row)[0], row)


@DTYPES
def test_neighbour_search(device, dtype, error):
    expected, found = (
        GeometricCalibrator(net).fit(X, Y).predict_proba(X_TEST)
        for net in (linear(), linear().to(device, dtype))
    )
    assert abs(found - expected).mean() < error


def images_case():
    network = nn.Sequential(*segmenter(8), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(8, 3))
    images = torch.randn(120, 3, 1, 1) * 4 + torch.randn(120, 3, 6, 6)
    return network, images, draw_labels(network(images))


def pixels_case():
    network = segmenter()
    images = torch.randn(20, 3, 6, 6)
    return network, images, draw_labels(network(images), 1)


def text_case(network):
    return network, tokens(60, side="left"), np.arange(60) % 3


ANSWERS = {"outputs": {0: 5, 1: 6, 2: 7}, "position": "last"}
# How to make a calibrator of a network, and a network with its rows and labels.
CASES = {
    "bacon": (bacon, lambda: (linear(), X, Y)),
    "logit": (scaled, lambda: (linear(), X, Y)),
    "geometric": (GeometricCalibrator, lambda: (linear(), X, Y)),
    "soft cap": (scaled, lambda: (SoftCapped(), X, Y)),
    "inner layers": (lambda net: GeometricCalibrator(net, inner_layers=["1"]), images_case),
    "dense": (lambda net: DenseCalibrator(net, class_axis=1), pixels_case),
    "multilabel": (MultilabelCalibrator, lambda: (linear(), X, np.eye(4, dtype=int)[Y])),
    "bert": (GeometricCalibrator, lambda: text_case(bert())),
    "gpt2": (lambda net: scaled(net, **ANSWERS), lambda: text_case(gpt2())),
    "t5": (lambda net: scaled(net, **ANSWERS), lambda: text_case(t5())),
}


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("name", CASES)
def test_fit_predict_and_to_torch(device, name):
    build, make_case = CASES[name]
    network, inputs, labels = make_case()
    expected = build(network).fit(inputs, labels).predict_proba(inputs)
    model = build(moved(network, device)).fit(inputs, labels)
    found = model.predict_proba(inputs)
    assert abs(found - expected).mean() < 1e-3

    module = to_torch(model)
    if isinstance(inputs, dict):
        proba = module({key: each.to(device) for key, each in inputs.items()})
    else:
        proba = module(torch.as_tensor(inputs).to(device))
    assert proba.device.type == device
    assert {each.device.type for each in module.buffers()} == {device}
    assert_allclose(proba.cpu(), found, atol=1e-3)


@NEEDS_CUDA
def test_an_exported_module_never_waits_for_the_gpu(device):
    model = GeometricCalibrator(linear()).fit(X, Y)
    module = to_torch(model).to(device)
    inputs = torch.tensor(X_TEST).to(device)
    torch.cuda.set_sync_debug_mode("error")
    try:
        proba = module(inputs)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert proba.is_cuda
    assert_allclose(proba.cpu(), model.predict_proba(X_TEST), atol=1e-3)


@NEEDS_CUDA
def test_a_callers_autocast_changes_nothing(device):
    model = GeometricCalibrator(mlp().to(device)).fit(X, Y)
    with torch.autocast(device, torch.bfloat16):
        inside = model.predict_proba(X_TEST)
    assert_array_equal(inside, model.predict_proba(X_TEST))


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.usefixtures("tf32")
def test_to_onnx_under_tf32(device, tmp_path):
    # The logits are small differences of large terms, so TF32 moves them far.
    network = nn.Sequential(nn.Conv2d(64, 64, 2), nn.Flatten(), nn.Linear(64, 3))
    images = torch.randn(300, 64, 2, 2) + 100
    network[2].bias.data -= network(images).detach().mean(0)
    labels = draw_labels(network(images))
    model = make_pipeline(LogitTransformer(moved(network, device)), TemperatureScaler())
    model.fit(images, labels)
    rounded = model.predict_proba(images[:32])

    to_onnx(model, tmp_path / "model.onnx", images.to(device))
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    found = session.run(None, {"input": images[:32].numpy()})[0]
    assert device_of(model[0].network) == device
    exact = model.set_params(logittransformer__network=network).predict_proba(images[:32])
    if IS_SIMULATED:  # CUDA is free to pick a kernel that does not round.
        assert abs(rounded - exact).max() > 1e-3
    assert_allclose(found, exact, atol=1e-3)


@NEEDS_CUDA
@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.usefixtures("tf32")
def test_to_onnx_of_a_resnet_under_tf32(device, resnet, tmp_path):
    images = torch.randn(200, 3, 32, 32)
    model = GeometricCalibrator(moved(resnet, device)).fit(images, np.arange(200) % 4)
    new = torch.randn(8, 3, 32, 32)
    to_onnx(model, tmp_path / "model.onnx", new)
    found = onnxruntime.InferenceSession(tmp_path / "model.onnx").run(None, {"input": new.numpy()})
    assert_allclose(found[0], model.set_params(network=resnet).predict_proba(new), atol=1e-3)


@pytest.mark.parametrize("kind", [NeuralNetClassifier, DecisionNetClassifier])
def test_training(device, kind):
    module = mlp()
    expected, found = (
        make_net(kind, copy.deepcopy(module), where).fit(X, Y) for where in ("cpu", device)
    )
    assert device_of(found.module_) == device
    assert_allclose(found.predict_proba(X_TEST), expected.predict_proba(X_TEST), atol=1e-4)

    loaded = pickle.loads(pickle.dumps(AngleTransformer(found))).network
    assert device_of(loaded.module_) == device
    for net in loaded, expected:
        net.partial_fit(X, Y)
    assert_allclose(loaded.predict_proba(X_TEST), expected.predict_proba(X_TEST), atol=1e-4)


@NEEDS_CUDA
def test_training_takes_the_gpu_by_default():
    net = DecisionNetClassifier(linear(), max_epochs=1, verbose=0).fit(X, Y)
    assert device_of(net.module_) == "cuda"
    assert_allclose(net.decision_vectors(X), X, atol=1e-6)


def of_module(device):
    network = mlp().to(device)
    priors = torch.tensor([1, 2, 3, 4]).to(device)
    model = GeometricCalibrator(network, layer=network[2], inner_layers=[network[0]], priors=priors)
    return model.fit(X, Y), X_TEST


def of_net(kind):
    def build(device):
        net = make_net(kind, mlp(), device).fit(X + 0.1, Y)
        return bacon(make_pipeline(net), layer=net.module_[2]).fit(X, Y), X_TEST

    return build


def of_holdout(kind):
    def build(device):
        return HoldoutCalibrator(make_net(kind, mlp().to(device), device)).fit(X, Y), X_TEST

    return build


def of_pipeline(device):
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *"abcdef"]
    tokenizer = transformers.BertTokenizer(vocab={word: n for n, word in enumerate(words)})
    pipeline = transformers.TextClassificationPipeline(
        model=bert(), tokenizer=tokenizer, device="cpu"
    )
    pipeline.device = pipeline.model.to(device).device
    texts = [f"{first} {second}" for first in "abcdef" for second in "abcdef"]
    labels = [f"LABEL_{number % 3}" for number in range(len(texts))]
    return scaled(pipeline).fit(texts, labels), ["a b c", "f"]


MODELS = {
    "module": of_module,
    "skorch net": of_net(NeuralNetClassifier),
    "decision net": of_net(DecisionNetClassifier),
    "holdout of a skorch net": of_holdout(NeuralNetClassifier),
    "holdout of a decision net": of_holdout(DecisionNetClassifier),
    "transformers pipeline": of_pipeline,
}


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("name", MODELS)
def test_a_pickle_loads_with_the_device_and_without(device, name, monkeypatch):
    model, inputs = MODELS[name](device)
    expected = model.predict_proba(inputs)
    content = pickle.dumps(model)
    loaded = pickle.loads(content)
    assert device_of(to_torch(loaded)) == device
    assert_allclose(loaded.predict_proba(inputs), expected, atol=1e-5)

    with monkeypatch.context() as patch:
        patch.setattr(torch.get_device_module(device), "is_available", lambda: False)
        loaded = pickle.loads(content)
    assert device_of(to_torch(loaded)) == "cpu"
    assert_allclose(loaded.predict_proba(inputs), expected, atol=1e-3)


@NEEDS_CUDA
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_pickles_load_in_a_process_without_cuda(device):
    pairs = [build(device) for build in MODELS.values()]
    script = """
import pickle, sys
for model, inputs in pickle.load(sys.stdin.buffer):
    print(model.predict_proba(inputs)[0, 0])
"""
    printed = subprocess.check_output(
        [sys.executable, "-c", script],
        input=pickle.dumps(pairs),
        env=os.environ | {"CUDA_VISIBLE_DEVICES": ""},
    )
    expected = [model.predict_proba(inputs)[0, 0] for model, inputs in pairs]
    assert_allclose([float(each) for each in printed.split()], expected, atol=1e-3)


def test_a_saved_calibrator_takes_its_network_on_any_device(device, tmp_path):
    model, inputs = of_module(device)
    save_calibrator(model, tmp_path / "model.skbacon")
    for where in "cpu", device:
        loaded = load_calibrator(tmp_path / "model.skbacon", moved(model.network, where))
        assert_allclose(loaded.predict_proba(inputs), model.predict_proba(inputs), atol=1e-3)


@pytest.mark.parametrize("wrap", [lambda part: part, lambda part: nn.Sequential(nn.Tanh(), part)])
def test_data_parallel_on_several_devices(device, wrap):
    part = mlp().to(device)
    parallel = nn.DataParallel(part)
    # Two replicas, even where there is one GPU.
    parallel.device_ids = [0, 0]
    model = scaled(wrap(parallel)).fit(X, Y)
    expected = scaled(wrap(part)).fit(X, Y).predict_proba(X_TEST)
    assert_array_equal(model.predict_proba(X_TEST), expected)
    assert_allclose(to_torch(model).cpu()(torch.tensor(X_TEST)), expected, atol=1e-4)
    assert parallel.device_ids == [0, 0]


ARGUMENTS = {
    "priors": lambda to, n, X, y: GeometricCalibrator(n, priors=to([1, 2, 3, 4])).fit(X, to(y)),
    "classes": lambda to, n, X, y: GeometricCalibrator(n, classes=to([0, 1, 2, 3])).fit(X, y),
    "outputs": lambda to, n, X, y: GeometricCalibrator(n, outputs=to([0, 1, 2, 3])).fit(X, y),
    "named outputs": lambda to, n, X, y: GeometricCalibrator(
        n, outputs={label: to(label) for label in range(4)}
    ).fit(X, y),
    "rows": lambda to, n, X, y: GeometricCalibrator(n).fit(X, y, to(y + 1), to(np.arange(len(y)))),
    "adapter": lambda to, n, X, y: PriorAdapter(
        GeometricCalibrator(n).fit(X, y), priors=to([1, 2, 3, 4]), source_priors=to([2, 1, 1, 1])
    ).fit(),
    "costs": lambda to, n, X, y: MinimumCostClassifier(
        GeometricCalibrator(n).fit(X, y), to(1 - np.eye(4))
    ).fit(),
    "rule": lambda to, n, X, y: Abstainer(
        GeometricCalibrator(n).fit(X[::2], y[::2]), max_error=0.5
    ).fit(X[1::2], to(y[1::2])),
}


@pytest.mark.parametrize("form", ["tensor", "list of tensors"])
@pytest.mark.parametrize("name", ARGUMENTS)
def test_arguments_may_be_on_the_device(device, name, form):
    def on_device(values):
        tensor = torch.tensor(as_lists(values)).to(device)
        return tensor if form == "tensor" or not tensor.ndim else list(tensor)

    def as_lists(values):
        return np.asarray(values).tolist()

    scores = [
        ARGUMENTS[name](to, LAYER, X[:200], Y[:200]).score(X_TEST, to(Y_TEST), to(Y_TEST))
        for to in (on_device, as_lists)
    ]
    assert scores[0] == scores[1] > 0.5


def test_scores_may_be_a_list_of_tensors_on_the_device(device):
    logits = linear()(torch.tensor(X)).detach()
    labels = list(torch.tensor(Y).to(device))
    proba = logits.softmax(1)
    found = expected_calibration_error(labels, list(proba.to(device)))
    assert found == expected_calibration_error(Y, proba.numpy())
    found = TemperatureScaler().fit(list(logits.to(device)), labels)
    assert found.temperature_ == TemperatureScaler().fit(list(logits.numpy()), Y).temperature_
    assert_array_equal(found.predict(list(logits[:5].to(device) + 1)), logits[:5].argmax(1))

"""Heads that are not a plain Linear, language models, pipelines, and models with no head."""

import numpy as np
import pandas as pd
import peft
import pytest
import torch
import transformers
from numpy.testing import assert_allclose
from PIL import Image
from scipy.special import softmax
from sklearn.ensemble import RandomForestClassifier
from sklearn.pipeline import make_pipeline
from torch import nn
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from skbacon import GeometricCalibrator, LogitCalibrator, LogitTransformer, decision_vectors
from tests.networks import VOCABULARY, alone, bert, draw_labels, gpt2, tokens

pytestmark = pytest.mark.filterwarnings("ignore:.*(torch.jit|quantiz)")


class Custom(nn.Module):
    def __init__(self, head):
        super().__init__()
        self.body, self.head = nn.Linear(5, 8), head
        self.weight, self.bias = nn.Parameter(torch.randn(3, 8)), nn.Parameter(torch.randn(3))
        self.scale, self.other = nn.Parameter(torch.tensor(2.5)), nn.Linear(5, 3)

    def forward(self, x):
        return self.head(self, self.body(x).relu(), x)


def with_lora(network, *targets):
    return peft.get_peft_model(
        network, peft.LoraConfig(r=2, target_modules=list(targets), init_lora_weights=False)
    )


def plain():
    return nn.Sequential(nn.Linear(5, 8), nn.ReLU(), nn.Linear(8, 3))


unit = functional.normalize
HEADS = {
    "F.linear": lambda: Custom(lambda m, v, _: functional.linear(v, m.weight, m.bias)),
    "matmul": lambda: Custom(lambda m, v, _: v @ m.weight.T + m.bias),
    "cosine": lambda: Custom(
        lambda m, v, _: m.scale.exp() * functional.linear(unit(v), unit(m.weight))
    ),
    "cosine over": lambda: Custom(lambda m, v, _: unit(v) @ unit(m.weight).t() / 0.07),
    "cosine_similarity": lambda: Custom(
        lambda m, v, _: 16 * functional.cosine_similarity(v[:, None], m.weight[None], dim=-1)
    ),
    "weight norm": lambda: plain()[:2].append(
        nn.utils.parametrizations.weight_norm(nn.Linear(8, 3))
    ),
    "LoRA": lambda: with_lora(plain(), "2"),
}


@pytest.mark.parametrize("name", HEADS)
def test_the_head_is_found(name):
    network, X = HEADS[name]().eval(), torch.randn(40, 5)
    vectors, layer = decision_vectors(network, X, batch_size=16)
    assert vectors.shape == (40, 8)
    assert_allclose(vectors @ layer.weight.T + layer.bias, network(X).detach(), atol=1e-4)


@pytest.mark.parametrize("side", ["left", "right"])
def test_gpt2s_sequence_classifier(side):
    network, X = gpt2(transformers.GPT2ForSequenceClassification).eval(), tokens(30, side=side)
    vectors, layer = decision_vectors(network, X)
    assert_allclose(vectors @ layer.weight.T, torch.stack(alone(network, X)), atol=1e-4)


class Shapes(TorchFunctionMode):
    def __init__(self):
        super().__init__()
        self.shapes = set()

    def __torch_function__(self, func, types, args=(), kwargs=None):
        result = func(*args, **(kwargs or {}))
        self.shapes.add(tuple(getattr(result, "shape", ())))
        return result


@pytest.mark.parametrize("side", ["left", "right"])
def test_a_language_models_answers_without_the_vocabulary_at_every_token(side):
    network, X = gpt2().eval(), tokens(60, side=side)
    logits = torch.stack([each[-1, [7, 3]] for each in alone(network, X)])
    options = {"outputs": {"yes": 7, "no": 3}, "position": "last"}
    with Shapes() as seen:
        found = LogitTransformer(network, **options).set_output(transform="pandas").fit_transform(X)
    assert (60, 9, 16) in seen.shapes
    assert (60, 9, VOCABULARY) not in seen.shapes
    assert_allclose(found[["logit_yes", "logit_no"]], logits, atol=1e-4)

    y = np.array(["yes", "no"])[logits.argmax(1)]
    y[:5], new = y[5:10], tokens(20, side=side)
    said = np.array(["yes", "no"])[
        LogitTransformer(network, **options).fit_transform(new).argmax(1)
    ]
    for model in (
        GeometricCalibrator(network, keep_prediction=True, **options),
        make_pipeline(LogitTransformer(network, **options), LogitCalibrator(keep_prediction=True)),
    ):
        assert (model.fit(X, y).predict(new) == said).all()


def test_a_whole_vocabulary_is_refused_with_the_cure():
    with pytest.raises(ValueError, match='position="last"'):
        decision_vectors(gpt2(vocabulary=10_000), tokens(4))


def test_some_of_the_outputs_are_the_classes():
    network, X = nn.Linear(5, 1000), torch.randn(300, 5)
    y = draw_labels(network(X)[:, [900, 4, 77]])
    by_number = GeometricCalibrator(network, outputs=[900, 4, 77]).fit(
        X[:200], np.array([900, 4, 77])[y[:200]]
    )
    by_name = GeometricCalibrator(network, outputs={"c": 900, "a": 4, "b": 77})
    by_name.fit(X[:200], np.array(list("cab"))[y[:200]])
    assert by_number.classes_.tolist() == [4, 77, 900]
    assert_allclose(by_number.predict_proba(X[200:]), by_name.predict_proba(X[200:]), atol=1e-5)
    assert by_name.score(X[200:], np.array(list("cab"))[y[200:]]) > 0.6


def two_heads():
    return Custom(lambda m, v, x: ((v @ m.weight.T).softmax(1) + m.other(x).softmax(1)) / 2)


@pytest.mark.parametrize(
    ("make", "returns"),
    [
        (two_heads, "proba"),
        (lambda: torch.ao.quantization.quantize_dynamic(plain()), "logits"),
        (lambda: torch.jit.trace(plain().append(nn.LogSoftmax(1)), torch.ones(1, 5)), "log_proba"),
    ],
)
def test_any_other_module_is_used_through_its_output(make, returns):
    try:
        network, X = make(), torch.randn(50, 5)
    except (AttributeError, NotImplementedError, RuntimeError) as error:
        pytest.skip(f"This torch cannot build the model: {error}")
    with pytest.raises((ValueError, TypeError), match=r"LogitTransformer\(.*returns="):
        decision_vectors(network, X)
    output = network(X).detach()
    found = LogitTransformer(network, returns=returns).fit_transform(X)
    expected = output if returns == "proba" else output.softmax(1)
    assert_allclose(softmax(found, axis=1), expected, atol=1e-5)


def test_any_classifier_or_function_is_used_through_its_output(problem):
    y = np.array(list("dcba"))[problem.y]
    forest = RandomForestClassifier(10, random_state=0).fit(problem.X[:300], y[:300])
    direct = LogitCalibrator(input="proba").fit(forest.predict_proba(problem.X[300:]), y[300:])
    expected = direct.predict_proba(forest.predict_proba(problem.X_test))
    for network in forest, forest.predict_proba:
        model = make_pipeline(LogitTransformer(network, returns="proba"), LogitCalibrator())
        found = model.fit(problem.X[300:], y[300:]).predict_proba(problem.X_test)
        assert np.abs(found - expected).mean() < 0.02
        assert found.min() > 0


def test_a_text_pipeline_takes_raw_texts_and_names_the_classes_by_index(tmp_path):
    names = [f"class {name}" for name in "kjihgfedcba"]
    id2label = {int(key): names[int(key)] for key in sorted(map(str, range(11)))}
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *"abcdefgh"]
    (tmp_path / "vocab.txt").write_text("\n".join(words))
    tokenizer = transformers.BertTokenizer.from_pretrained(tmp_path)
    pipeline = transformers.pipeline(
        "text-classification", bert(id2label=id2label).eval(), tokenizer=tokenizer, device="cpu"
    )
    random = np.random.default_rng(0)
    texts = [" ".join(random.choice(words[5:], random.integers(1, 9))) for _ in range(60)]
    said = [each["label"] for each in pipeline(texts)]
    with pytest.warns(UserWarning, match="no calibration rows"):
        model = GeometricCalibrator(pipeline, keep_prediction=True).fit(
            texts[:50], [*said[:49], names[0]]
        )
    assert model.classes_.tolist() == sorted(names)
    assert model.predict(pd.Series(texts[50:])).tolist() == said[50:]


def test_an_image_pipeline_takes_raw_images():
    config = transformers.ViTConfig(
        hidden_size=8,
        num_hidden_layers=1,
        num_attention_heads=1,
        intermediate_size=8,
        image_size=8,
        patch_size=4,
        id2label={0: "dog", 1: "cat"},
    )
    pipeline = transformers.pipeline(
        "image-classification",
        transformers.ViTForImageClassification(config).eval(),
        image_processor=transformers.ViTImageProcessor(size={"height": 8, "width": 8}),
        device="cpu",
    )
    pixels = np.random.default_rng(0).integers(256, size=(4, 12, 10, 3), dtype=np.uint8)
    images = [Image.fromarray(each) for each in pixels]
    found = LogitTransformer(pipeline).set_output(transform="pandas").fit_transform(images)
    expected = [next(e["score"] for e in each if e["label"] == "cat") for each in pipeline(images)]
    assert_allclose(softmax(found[["logit_cat", "logit_dog"]], axis=1)[:, 0], expected, atol=1e-5)


def test_labels_that_are_output_numbers_reach_the_next_step():
    network, X, outputs = nn.Linear(5, 1000), torch.randn(200, 5), np.array([900, 4, 77])
    y = outputs[draw_labels(network(X)[:, outputs])]
    model = make_pipeline(LogitTransformer(network, outputs=outputs), LogitCalibrator())
    assert model.fit(X[:100], y[:100]).score(X[100:], y[100:]) > 0.6

"""A transformers model gives each row the logits that it gives that row alone."""

import numpy as np
import pytest
import torch
import transformers
from numpy.testing import assert_allclose
from scipy.special import softmax
from torch import nn

from skbacon import (
    DenseCalibrator,
    GeometricCalibrator,
    LogitTransformer,
    MultilabelCalibrator,
    compare_calibrators,
    decision_vectors,
    to_torch,
)
from tests.networks import VOCABULARY, alone, bert, draw_labels, gpt2, t5, tokens

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

WORDS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *"abcdefgh"]
TEXTS = [" ".join(np.random.default_rng(i).choice(WORDS[5:], 1 + i % 5)) for i in range(11)]
CAUSAL = transformers.AutoModelForCausalLM
OWN_SIZES = {
    "xlnet": {"d_inner": 24, "d_head": 8, "d_model": 16, "n_head": 2},
    "gemma2": {"num_key_value_heads": 2, "head_dim": 8, "final_logit_softcapping": 2.0},
    "granite": {"num_key_value_heads": 2, "logits_scaling": 8.0},
    "convbert": {"embedding_size": 16},
}


def build(name, kind=transformers.AutoModelForSequenceClassification, **options):
    sizes = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2}
    common = {"vocab_size": VOCABULARY, "intermediate_size": 24, "initializer_range": 0.4}
    special = {"num_labels": 3, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 1}
    settings = sizes | common | special | OWN_SIZES.get(name, {}) | options
    return kind.from_config(transformers.AutoConfig.for_model(name, **settings)).eval()


def pipeline_of(model, side="right", **options):
    tokenizer = transformers.BertTokenizer(
        {word: index for index, word in enumerate(WORDS)},
        padding_side=side,
        model_input_names=["input_ids", "attention_mask"],
    )
    return transformers.pipeline(
        "text-classification", model, tokenizer=tokenizer, device="cpu", **options
    )


def assert_own_logits(pipeline, texts, **options):
    said = pipeline(texts, top_k=None, function_to_apply="none", **options)
    expected = [[e["score"] for e in sorted(each, key=lambda e: e["label"])] for each in said]
    found = LogitTransformer(pipeline, batch_size=2).fit_transform(texts)
    assert_allclose(found, expected, atol=1e-4)


@pytest.mark.parametrize(
    ("name", "pad_id"),
    [("bert", 0), ("roberta", 0), ("xlnet", 0), ("gpt2", 0), ("gpt2", 1), ("gpt2", None)],
)
@pytest.mark.parametrize("side", ["left", "right"])
def test_padding_changes_nothing(name, pad_id, side):
    network, X = build(name, pad_token_id=pad_id), tokens(9, side=side)
    found = LogitTransformer(network).fit_transform(X)
    assert_allclose(found, torch.stack(alone(network, X)), atol=1e-4)
    assert_own_logits(pipeline_of(network, side), TEXTS)


def test_left_padding_without_a_mask_and_inside_a_wrapper():
    class Wrapper(nn.Module):
        def __init__(self):
            super().__init__()
            self.model = network

        def forward(self, **inputs):
            return self.model(**inputs).logits

    network, X = gpt2(), tokens(9, side="left")
    expected = torch.stack([each[-1] for each in alone(network, X)])
    for each, inputs in (network, X["input_ids"]), (Wrapper(), X):
        found = LogitTransformer(each, position="last").fit_transform(inputs)
        assert_allclose(found, expected, atol=1e-4)


def test_right_padding_without_a_mask_is_skipped_and_otherwise_left_to_the_model():
    X = tokens(9)
    network = gpt2()
    found = LogitTransformer(network, position="last").fit_transform(X["input_ids"])
    assert_allclose(found, torch.stack([each[-1] for each in alone(network, X)]), atol=1e-4)
    network = bert().eval()
    found = LogitTransformer(network).fit_transform(X["input_ids"])
    assert_allclose(found, network(X["input_ids"]).logits.detach(), atol=1e-4)


def test_an_encoder_does_not_attend_to_left_padding_that_has_no_mask():
    network = bert()
    X = tokens(9, side="left")
    found = LogitTransformer(network).fit_transform(X["input_ids"])
    assert_allclose(found, torch.stack(alone(network, X)), atol=1e-4)


@pytest.mark.parametrize(
    ("pad_id", "used", "side"),
    [(1, 1, "left"), (None, 1, "left"), (None, 1, "right"), (0, 1, "left"), (None, 0, "left")],
)
def test_padding_that_looks_like_text_needs_its_mask(pad_id, used, side):
    step = LogitTransformer(build("gpt2", CAUSAL, pad_token_id=pad_id), position="last")
    X = tokens(9, side=side)
    X["input_ids"] += used * (1 - X["attention_mask"])
    step.fit(X)
    step.transform(nn.functional.pad(torch.randint(2, VOCABULARY, (4, 5)), (1, 0), value=1))
    with pytest.raises(ValueError, match="attention_mask"):
        step.transform(X["input_ids"])


def test_left_padded_tokens_keep_their_places():
    network, X = bert(transformers.BertForTokenClassification), tokens(40, side="left")
    is_token = X["attention_mask"].bool()
    logits, y = torch.cat(alone(network, X)), np.full(is_token.shape, -100)
    y[is_token] = draw_labels(logits)
    model = DenseCalibrator(network).fit(X, y)
    on_right = {
        key: torch.stack([r.roll(int(m.sum())) for r, m in zip(each, is_token, strict=True)])
        for key, each in X.items()
    }
    expected = model.predict_proba(on_right)[on_right["attention_mask"].bool()]
    assert_allclose(model.predict_proba(X)[is_token], expected, atol=1e-4)
    assert_allclose(to_torch(model)(**X), model.predict_proba(X), atol=1e-3)


def test_a_pipeline_never_pads_since_some_models_see_padding():
    assert_own_logits(pipeline_of(build("convbert")), TEXTS)


def test_a_pipeline_keeps_its_options_and_takes_dicts():
    assert_own_logits(pipeline_of(build("bert"), truncation=True, max_length=4), TEXTS)
    dicts = [{"text": "a b"}, {"text": "c", "text_pair": "d e"}, "f g h"]
    assert_own_logits(pipeline_of(build("bert")), dicts)
    with pytest.raises(TypeError, match=r"pass \[X\]"):
        decision_vectors(pipeline_of(build("bert")), {"text": "a b"})


@pytest.mark.parametrize(("name", "limit"), [("bert", 12), ("roberta", 11)])
def test_a_text_past_the_models_positions_is_cut(name, limit):
    pipeline = pipeline_of(build(name, max_position_embeddings=12))
    assert_own_logits(pipeline, ["a b c " * 9, "d"], truncation=True, max_length=limit)


@pytest.mark.parametrize("name", ["gemma2", "granite"])
@pytest.mark.parametrize("layer", [None, "lm_head"])
def test_capped_and_scaled_logits(name, layer):
    network, X, new = build(name, CAUSAL), tokens(60, side="left"), tokens(6, side="left")
    expected = torch.stack([each[-1] for each in alone(network, new)])
    options = {"position": "last", "layer": layer}
    assert_allclose(LogitTransformer(network, **options).fit_transform(new), expected, atol=1e-4)
    options["outputs"] = [7, 3, 9]
    y = draw_labels(torch.tensor(LogitTransformer(network, **options).fit_transform(X)))
    model = GeometricCalibrator(network, keep_prediction=True, **options).fit(X, y)
    assert model.predict(new).tolist() == expected[:, [7, 3, 9]].argmax(1).tolist()
    assert_allclose(to_torch(model)(**new), model.predict_proba(new), atol=1e-3)


def test_a_stored_fit_that_dropped_the_scale_still_does():
    network, X = build("granite", CAUSAL), tokens(4)
    step = LogitTransformer(network, position="last", layer="lm_head").fit(X)
    scaled, layer = step.transform(X), step.output_layer_
    del step._readout["head"]["cap"], step._readout["head"]["gives_output"]  # As 0.2.0 left it.
    step.output_layer_ = type(layer)(8 * layer.weight)
    step.__setstate__(step.__getstate__() | {"_format_version": 2})
    assert_allclose(softmax(step.transform(X), axis=1), softmax(8 * scaled, axis=1), atol=1e-4)


def test_a_multilabel_model_is_refused_with_the_cure():
    y = np.arange(len(TEXTS)) % 3
    multilabel = pipeline_of(build("bert", problem_type="multi_label_classification"))
    for pipeline in multilabel, pipeline_of(build("bert"), function_to_apply="sigmoid"):
        with pytest.raises(ValueError, match="MultilabelCalibrator"):
            compare_calibrators(pipeline, TEXTS, y, TEXTS, y)
    model = MultilabelCalibrator(multilabel).fit(TEXTS, np.eye(3)[y])
    assert model.predict_proba(TEXTS).shape == (11, 3)


def test_no_cache_is_built():
    network, caches = gpt2(), []
    network.register_forward_hook(lambda _, __, output: caches.append(output.past_key_values))
    for X in tokens(3), tokens(3)["input_ids"]:
        to_torch(GeometricCalibrator(network, position="last", outputs=[2, 3]).fit(X, [2, 3, 3]))(X)
    assert caches == [None] * 4
    assert network.config.use_cache


@pytest.mark.parametrize("position", [None, "last"])
@pytest.mark.parametrize("side", ["left", "right"])
def test_an_encoder_decoder_scores_the_first_token_of_its_answer(position, side):
    network = t5().eval()
    X = tokens(6, side=side)
    options = {"max_new_tokens": 1, "output_logits": True, "return_dict_in_generate": True}
    expected = network.generate(**X, **options).logits[0][:, [5, 6]]
    found = LogitTransformer(network, outputs=[5, 6], position=position).fit_transform(X)
    assert_allclose(found, expected, atol=1e-5)

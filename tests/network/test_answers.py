"""A local language model is read at the tokens that start its answers."""

import numpy as np
import pytest
import tokenizers
import torch
import transformers
from numpy.testing import assert_allclose, assert_array_equal
from torch import nn

from skbacon import (
    GeometricCalibrator,
    LogitTransformer,
    compare_calibrators,
    load_calibrator,
    save_calibrator,
    to_torch,
)
from tests.networks import VOCABULARY, bert, draw_labels, gpt2, t5

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

PIECES = ["<pad>", "</s>", "<unk>", "▁", "▁yes", "▁Yes", "▁no", "▁No", "▁ref", "und", "ill"]
PIECES += [*"1230", *(f"▁{letter}" for letter in "abcdefgh")]
RANDOM = np.random.default_rng(0)
PROMPTS = [" ".join(RANDOM.choice(list("abcdefgh"), 2 + i % 4)) for i in range(60)]


def make_tokenizer():
    inner = tokenizers.Tokenizer(tokenizers.models.Unigram([(each, -1.0) for each in PIECES], 2))
    inner.pre_tokenizer = tokenizers.pre_tokenizers.Metaspace()
    inner.decoder = tokenizers.decoders.Metaspace()
    template = "{% for m in messages %}a {{ m.content }} {% endfor %}"
    template += "{{ 'b' * add_generation_prompt }}"
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=inner, unk_token="<unk>", pad_token="<pad>", chat_template=template
    )


TOKENIZER = make_tokenizer()


def favouring(build, *pieces):
    """A model with its tokenizer, which likes these pieces far more than any others."""
    model = build().eval()
    model.lm_head = nn.Linear(16, VOCABULARY)
    model.lm_head.bias.data[[PIECES.index(each) for each in pieces]] += 10
    model.tokenizer = TOKENIZER
    return model


def own_logits(model, prompt, pieces, begun=()):
    ids = TOKENIZER.encode(prompt)
    begun = [PIECES.index(each) for each in begun]
    inputs = {"input_ids": ids + begun}
    if model.config.is_encoder_decoder:
        inputs = {"input_ids": ids, "decoder_input_ids": [0, *begun]}
    logits = model(**{key: torch.tensor([each]) for key, each in inputs.items()}).logits
    return logits[0, -1, [PIECES.index(each) for each in pieces]].detach().numpy()


@pytest.mark.parametrize("build", [gpt2, t5])
@pytest.mark.parametrize(
    ("words", "pieces", "begun"),
    [(["no", "yes"], ["▁no", "▁Yes"], []), (["1", "2"], ["1", "2"], ["▁"])],
)
def test_each_answer_is_read_as_the_model_writes_it(build, words, pieces, begun):
    model = favouring(build, *pieces, *begun)
    if begun:  # The space is likelier than the digits at once.
        model.lm_head.bias.data[PIECES.index("▁")] += 3
        model.register_forward_hook(_no_second_space, with_kwargs=True)
    expected = [own_logits(model, prompt, pieces, begun) for prompt in PROMPTS[:6]]
    step = LogitTransformer(model, outputs=words, layer="lm_head")
    assert_allclose(step.fit_transform(PROMPTS[:6]), expected, atol=1e-4)
    for side in "left", "right":
        encoded = TOKENIZER(PROMPTS[:6], padding=True, padding_side=side, return_tensors="pt")
        encoded.pop("token_type_ids", None)
        assert_allclose(step.transform(encoded), expected, atol=1e-4)
    assert step.get_feature_names_out().tolist() == [f"logit_{word}" for word in words]


def _no_second_space(model, args, kwargs, output):
    space = PIECES.index("▁")
    ids = kwargs.get("decoder_input_ids", kwargs["input_ids"])
    output.logits[..., space] -= 30 * (ids == space).any(1, keepdim=True)


def test_a_pipeline_takes_chats():
    model = favouring(gpt2, "▁yes", "▁no")
    del model.tokenizer
    pipeline = transformers.pipeline("text-generation", model, tokenizer=TOKENIZER, device="cpu")
    question = {"role": "user", "content": "c d"}
    chats = [[question], [question, {"role": "assistant", "content": "e"}]]
    expected = [own_logits(model, text, ["▁no", "▁yes"]) for text in ("a c d b", "a c d a e")]
    found = LogitTransformer(pipeline, outputs={0: "no", 1: "yes"}).fit_transform(chats)
    assert_allclose(found, expected, atol=1e-4)


def test_ratings_are_calibrated_saved_and_exported(tmp_path):
    model = favouring(gpt2, *"123")
    words = ["1", "2", "3"]
    y = 1 + draw_labels(torch.tensor(LogitTransformer(model, outputs=words).fit_transform(PROMPTS)))
    calibrator = GeometricCalibrator(model, outputs=words).fit(PROMPTS, np.minimum(y, 2))
    assert calibrator.classes_.tolist() == [1, 2, 3]
    new = ["h h a", "b g"]
    expected = calibrator.predict_proba(new)
    save_calibrator(calibrator, tmp_path / "model")
    assert_array_equal(load_calibrator(tmp_path / "model", model).predict_proba(new), expected)
    ids = TOKENIZER(new, padding=True, return_tensors="pt")["input_ids"]
    assert_allclose(to_torch(calibrator)(ids), expected, atol=1e-3)
    halves = PROMPTS[:40], y[:40], PROMPTS[40:], y[40:]
    calibrators = {"Geometric": GeometricCalibrator()}
    table = compare_calibrators(model, *halves, outputs=words, calibrators=calibrators)
    assert table.loc["Softmax", "accuracy"] > 0.5


def test_the_tokenizer_is_found_beside_the_model(tmp_path):
    model = gpt2().eval()
    step = LogitTransformer(model, outputs=["1", "2"])
    with pytest.raises(ValueError, match=r"model\.tokenizer = tokenizer"):
        step.fit(PROMPTS)
    TOKENIZER.save_pretrained(tmp_path)
    model.name_or_path = str(tmp_path)
    assert step.fit_transform(PROMPTS[:2]).shape == (2, 2)


@pytest.mark.parametrize(
    ("words", "X", "cause"),
    [
        (["refund", "refill"], PROMPTS, "'ref' starts the answers"),
        (["1", "10"], PROMPTS, "'1' starts the answers"),
        (["yes", "zzz"], PROMPTS, "no token for"),
        (["yes", "yes"], PROMPTS, "distinct"),
        (["yes", "no"], ["a " * 70], "longer than the model takes"),
    ],
)
def test_what_cannot_be_read_is_refused(words, X, cause):
    with pytest.raises(ValueError, match=cause):
        LogitTransformer(favouring(gpt2, "▁ref"), outputs=words).fit(X)


def test_a_classifier_has_no_words():
    with pytest.raises(ValueError, match="generates text"):
        LogitTransformer(bert(), outputs=["yes", "no"]).fit(torch.tensor([[2, 3]]))

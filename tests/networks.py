"""Small networks of real architectures, with random weights."""

import torch
import torchvision
import transformers
from torch import nn

_SIZES = {
    "hidden_size": 16,
    "num_hidden_layers": 3,
    "num_attention_heads": 2,
    "intermediate_size": 24,
}
VOCABULARY = 50


def bert(kind=transformers.BertForSequenceClassification, **options):
    labels = {} if "id2label" in options else {"num_labels": 3}
    settings = _SIZES | labels | options
    return kind(transformers.BertConfig(vocab_size=VOCABULARY, initializer_range=0.4, **settings))


def gpt2(kind=transformers.GPT2LMHeadModel, vocabulary=VOCABULARY):
    sizes = {"n_embd": 16, "n_layer": 2, "n_head": 2, "n_positions": 64, "initializer_range": 0.4}
    special = {"pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 1}
    return kind(transformers.GPT2Config(vocab_size=vocabulary, num_labels=3, **sizes, **special))


def tokens(n_rows, length=9, side="right"):
    """Token ids with their mask. Every row has at least two tokens."""
    mask = torch.arange(length) < torch.randint(2, length + 1, (n_rows, 1))
    mask = mask if side == "right" else mask.flip(1)
    return {
        "input_ids": torch.randint(2, VOCABULARY, mask.shape) * mask,
        "attention_mask": mask.long(),
    }


def alone(network, X):
    """Each row's logits, from a pass of its own with no padding."""
    rows = (ids[mask.bool()] for ids, mask in zip(X["input_ids"], X["attention_mask"], strict=True))
    with torch.no_grad():
        return [network.eval()(input_ids=ids[None]).logits[0] for ids in rows]


def resnet():
    """ResNet-18 with one block a stage instead of two."""
    return torchvision.models.ResNet(torchvision.models.resnet.BasicBlock, [1] * 4, num_classes=3)


def segmenter(n_classes=3):
    return nn.Sequential(nn.Conv2d(3, 8, 3, padding=1), nn.ReLU(), nn.Conv2d(8, n_classes, 1))


def draw_labels(logits, axis=-1):
    """Labels that follow the logits, made sharp enough to be right most of the time."""
    logits = logits.detach().float().movedim(axis, -1)
    centred = logits - logits.mean(-1, keepdim=True)
    return torch.distributions.Categorical(logits=2 * centred / centred.std()).sample().numpy()


def t5():
    sizes = {"d_model": 16, "d_kv": 8, "d_ff": 24, "num_layers": 2, "num_heads": 2}
    config = transformers.T5Config(vocab_size=VOCABULARY, decoder_start_token_id=0, **sizes)
    return transformers.T5ForConditionalGeneration(config)

"""Texts as a network's input, and MiniLM as a frozen encoder."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

import joblib
import numpy as np
import torch
import transformers
from numpy.typing import NDArray
from torch import nn
from torch.utils.data import DataLoader

MINILM = "sentence-transformers/all-MiniLM-L6-v2"


def token_batches(model_name: str, texts: Sequence[str]) -> DataLoader:
    """Tokenise the texts in order, a batch at a time."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(model_name)
    collate = partial(tokenizer, padding=True, truncation=True, return_tensors="pt")
    return DataLoader([str(text) for text in texts], 16, collate_fn=collate)


class SentenceModel(nn.Module):
    """A head on the mean of MiniLM's tokens."""

    def __init__(self, head: nn.Module) -> None:
        super().__init__()
        self.encoder = transformers.AutoModel.from_pretrained(MINILM)
        self.head = head

    def forward(self, attention_mask: torch.Tensor, **tokens: torch.Tensor) -> torch.Tensor:
        states = self.encoder(attention_mask=attention_mask, **tokens).last_hidden_state
        mask = attention_mask[..., None]
        return self.head((states * mask).sum(1) / mask.sum(1))


def sentence_features(texts: Sequence[str], cache_dir: Path) -> NDArray[np.float32]:
    """What a head on MiniLM is given, computed once."""
    return joblib.Memory(cache_dir, verbose=0).cache(_embed)([str(text) for text in texts])


def _embed(texts: list[str]) -> NDArray[np.float32]:
    # Texts of similar length share a batch, so that there is little padding.
    order = np.argsort([len(text) for text in texts], kind="stable")
    model = SentenceModel(nn.Identity()).eval()
    batches = token_batches(MINILM, np.take(texts, order))
    with torch.inference_mode():
        return torch.cat([model(**tokens) for tokens in batches]).numpy()[np.argsort(order)]

"""Real models whose outputs are not one label a sample: tokens, answers, pixels and label sets."""

import csv
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple
from urllib.request import urlopen

import joblib
import numpy as np
import pandas as pd
import torch
import transformers
from PIL import Image
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

from benchmarks import Array
from benchmarks.datasets.sources import Sources
from benchmarks.datasets.texts import sentence_features
from benchmarks.datasets.training import frozen_head

_NER = "dslim/bert-base-NER"
_LANGUAGE_MODEL = "google/flan-t5-small"
_N_SENTENCES = 1500
# CamVid has 11 classes, and this label for pixels of none.
VOID = 11
_IMAGE_SIZE = (240, 176)
# Frames go to calibration or test in runs of this many, since neighbouring ones are alike.
RUN_OF_FRAMES = 20


class Split(NamedTuple):
    """A network's input, and labels unless the input has them."""

    X: Any
    y: Any = None


def named_entities(sources: Sources) -> tuple[nn.Module, Split, Split]:
    """BERT on CoNLL-2003. A word's first token has its label, and the others are ignored."""
    network = transformers.AutoModelForTokenClassification.from_pretrained(_NER)
    tokenizer = transformers.AutoTokenizer.from_pretrained(_NER)

    def collate(sentences: list[pd.DataFrame]) -> dict[str, torch.Tensor]:
        words = [each["word"].tolist() for each in sentences]
        tokens = tokenizer(words, is_split_into_words=True, padding=True, return_tensors="pt")
        labels = torch.full_like(tokens["input_ids"], -100)
        for row, sentence in enumerate(sentences):
            for word, tag in enumerate(sentence["tag"]):
                span = tokens.word_to_tokens(row, word)
                if span:
                    labels[row, span.start] = network.config.label2id[tag]
        return {**tokens, "labels": labels}

    def read(file: str) -> Split:
        options = {"quoting": csv.QUOTE_NONE, "skip_blank_lines": False, "na_filter": False}
        table = pd.read_csv(
            sources.file("conll2003", file), sep=" ", names=["word", "tag", "_"], **options
        )
        is_break = table["word"] == ""
        sentences = [each for _, each in table[~is_break].groupby(is_break.cumsum())]
        drawn = np.random.default_rng(0).permutation(len(sentences))[:_N_SENTENCES]
        return Split(
            DataLoader(sorted((sentences[i] for i in drawn), key=len), 32, collate_fn=collate)
        )

    return network, read("valid.txt"), read("test.txt")


def multiple_choice(sources: Sources) -> tuple[nn.Module, dict[str, int], Split, Split]:
    """FLAN-T5 on Cosmos QA, with the token of each answer's letter."""
    network = transformers.AutoModelForSeq2SeqLM.from_pretrained(_LANGUAGE_MODEL)
    tokenizer = transformers.AutoTokenizer.from_pretrained(_LANGUAGE_MODEL)
    letters = np.array(list("ABCD"))
    table = pd.read_csv(sources.file("cosmosqa", "valid.csv"), na_filter=False)
    table["prompt"] = table["context"] + "\nQuestion: " + table["question"] + "\nOptions:"
    for index, letter in enumerate(letters):
        table["prompt"] += f"\n{letter}. " + table[f"answer{index}"]
    table["prompt"] += "\nAnswer with the letter:"
    # Questions on one passage stay on one side.
    is_test = pd.factorize(table["context"])[0] % 2 == 1

    def collate(prompts: list[str]) -> dict[str, torch.Tensor]:
        start = torch.full((len(prompts), 1), network.config.decoder_start_token_id)
        return {**tokenizer(prompts, padding=True, return_tensors="pt"), "decoder_input_ids": start}

    def split(rows: pd.DataFrame) -> Split:
        rows = rows.sort_values("prompt", key=lambda prompts: prompts.str.len(), kind="stable")
        return Split(
            DataLoader(rows["prompt"].tolist(), 16, collate_fn=collate), letters[rows["label"]]
        )

    answers = {str(letter): tokenizer.encode(letter)[0] for letter in letters}
    return network, answers, split(table[~is_test]), split(table[is_test])


class UNet(nn.Module):
    """A small U-Net whose last layer is a 1×1 convolution."""

    def __init__(self, n_classes: int, widths: tuple[int, ...] = (16, 32, 64, 96)) -> None:
        super().__init__()
        self.down = nn.ModuleList(map(_two_convolutions, (3, *widths), widths))
        self.up = nn.ModuleList(_two_convolutions(a + b, a) for a, b in pairwise(widths))
        self.head = nn.Conv2d(widths[0], n_classes, 1)

    def forward(self, pixels: torch.Tensor) -> torch.Tensor:
        x = pixels / 128 - 1
        skips = []
        for depth, block in enumerate(self.down):
            x = block(nn.functional.max_pool2d(x, 2) if depth else x)
            skips.append(x)
        for block, skip in zip(self.up[::-1], skips[-2::-1], strict=True):
            x = block(torch.cat([nn.functional.interpolate(x, scale_factor=2.0), skip], 1))
        return self.head(x)


def segmentation(sources: Sources) -> tuple[nn.Module, Split, Split]:
    """A U-Net trained on CamVid's training frames. The other frames are split in two."""
    train, val, test = (_camvid(sources, split) for split in ("train", "val", "test"))
    network = joblib.Memory(sources.cache, verbose=0).cache(_train_unet)(train.X, train.y)
    X = np.r_[val.X, test.X]
    y = np.r_[val.y, test.y]
    is_test = np.arange(len(y)) // RUN_OF_FRAMES % 2 == 1
    return network, Split(X[~is_test], y[~is_test]), Split(X[is_test], y[is_test])


def emotions(sources: Sources) -> tuple[nn.Module, Split, Split]:
    """A head on frozen MiniLM for the 28 labels of GoEmotions."""

    def read(file: str) -> Split:
        options = {"sep": "\t", "quoting": csv.QUOTE_NONE, "names": ["text", "labels", "id"]}
        table = pd.read_csv(sources.file("goemotions", file), dtype=str, **options)
        y = table["labels"].str.get_dummies(",").reindex(columns=map(str, range(28)), fill_value=0)
        return Split(sentence_features(table["text"], sources.cache), y.to_numpy())

    train = read("train.tsv")
    torch.manual_seed(0)
    network = frozen_head(train.X.shape[1], train.y.shape[1], 256)
    rows = TensorDataset(torch.tensor(train.X), torch.tensor(train.y).float())
    _train(network, rows, nn.BCEWithLogitsLoss(), epochs=8, batch_size=128)
    return network, read("dev.tsv"), read("test.tsv")


def _two_convolutions(n_in: int, n_out: int) -> nn.Module:
    block = nn.Sequential()
    for width in (n_in, n_out):
        block.extend([nn.Conv2d(width, n_out, 3, padding=1), nn.BatchNorm2d(n_out), nn.ReLU()])
    return block


def _camvid(sources: Sources, split: str) -> Split:
    def read(path: str, method: Image.Resampling) -> Array:
        place = sources.file("camvid", path.split("CamVid/")[1])
        with urlopen(place) if isinstance(place, str) else place.open("rb") as file:
            return np.asarray(Image.open(file).resize(_IMAGE_SIZE, method))

    paths = pd.read_csv(sources.file("camvid", f"{split}.txt"), sep=" ", names=["image", "mask"])
    images = np.stack(paths["image"].map(partial(read, method=Image.Resampling.BOX)))
    masks = np.stack(paths["mask"].map(partial(read, method=Image.Resampling.NEAREST)))
    return Split(np.ascontiguousarray(images.transpose(0, 3, 1, 2)), masks)


def _train_unet(X: Array, y: Array) -> nn.Module:
    torch.manual_seed(0)
    rows = TensorDataset(torch.tensor(X), torch.tensor(y).long())
    return _train(UNet(VOID), rows, nn.CrossEntropyLoss(ignore_index=VOID), epochs=12, batch_size=4)


def _train(
    network: nn.Module, rows: Any, loss: nn.Module, epochs: int, batch_size: int
) -> nn.Module:
    loader = DataLoader(rows, batch_size, shuffle=True, drop_last=True)
    optimizer = torch.optim.AdamW(network.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(
        optimizer, 5e-3, total_steps=epochs * len(loader)
    )
    for _ in range(epochs):
        for x, y in loader:
            optimizer.zero_grad()
            loss(network(x), y).backward()
            optimizer.step()
            schedule.step()
    return network.eval()

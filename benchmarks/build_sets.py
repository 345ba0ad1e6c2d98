"""Build decision-vector files from public data, for benchmarks.quality."""

import argparse
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch
import transformers
from numpy.typing import NDArray
from torch import nn

from benchmarks.backbones import DINOV2, RESNET18, Preprocess, frozen_features
from benchmarks.images import Images, load_images
from benchmarks.training import Rows, frozen_head, split_80_20, train
from skbacon import save_decision_vectors

_GITHUB = "https://raw.githubusercontent.com"
_TEXT_SOURCES = {
    "banking77": f"{_GITHUB}/PolyAI-LDN/task-specific-datasets/master/banking_data",
    "clinc150": f"{_GITHUB}/clinc/oos-eval/master/data",
    "sst2": f"{_GITHUB}/clairett/pytorch-sentiment-classification/master/data/SST2",
}
_MINILM = "sentence-transformers/all-MiniLM-L6-v2"
_DISTILBERT = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"


class Sources(NamedTuple):
    """Local copies under `data` are read where they exist, and the rest is downloaded."""

    data: Path
    cache: Path

    def images(self, name: str, split: str) -> Images:
        folder = self.data / name.lower()
        return load_images(name, split, folder if (folder / split).is_dir() else None, self.data)

    def text(self, name: str, file: str) -> Path | str:
        local = self.data / name / file
        return local if local.exists() else f"{_TEXT_SOURCES[name]}/{file}"


def fashion_mlp(sources: Sources) -> dict[str, Any]:
    known, test = (sources.images("FashionMNIST", split) for split in ("train", "test"))
    X, X_test = (each.pixels.reshape(-1, 784) / np.float32(255) for each in (known, test))
    module = nn.Sequential(
        nn.Linear(784, 256), nn.ReLU(), nn.Linear(256, 128), nn.ReLU(), nn.Linear(128, 10)
    )
    trained = _train(module, X, known.labels, epochs=20)
    return trained | {"X_test": X_test, "y_test": test.labels, "class_names": known.class_names}


def cifar10_cnn(sources: Sources) -> dict[str, Any]:
    known, test = (sources.images("CIFAR10", split) for split in ("train", "test"))
    module = nn.Sequential(Preprocess(32))
    for n_in, n_out in (3, 16), (16, 32), (32, 64):
        convolution = nn.Conv2d(n_in, n_out, 3, padding=1)
        module.extend([convolution, nn.MaxPool2d(2), nn.BatchNorm2d(n_out), nn.ReLU()])
    module.extend([nn.Flatten(), nn.Linear(64 * 4 * 4, 128), nn.ReLU(), nn.Linear(128, 10)])
    return _train(module, known.pixels, known.labels, epochs=6) | {
        "X_test": test.pixels,
        "y_test": test.labels,
        "X_foreign": sources.images("CIFAR100", "test").pixels,
        "class_names": known.class_names,
    }


def frozen_images(name: str, backbone: str, size: int, sources: Sources) -> dict[str, Any]:
    known, test = (sources.images(name, split) for split in ("train", "test"))
    X, X_test = (frozen_features(backbone, size, s.pixels, sources.cache) for s in (known, test))
    module = frozen_head(X.shape[1], len(known.class_names), 256)
    trained = _train(module, X, known.labels, epochs=10)
    return trained | {"X_test": X_test, "y_test": test.labels, "class_names": known.class_names}


def banking77_minilm(sources: Sources) -> dict[str, Any]:
    known, test = (pd.read_csv(sources.text("banking77", f"{s}.csv")) for s in ("train", "test"))
    names, y = np.unique(known["category"].to_numpy(str), return_inverse=True)
    trained = _train(frozen_head(384, len(names), 256), _embed(known["text"]), y, epochs=30)
    y_test = np.searchsorted(names, test["category"].to_numpy(str))
    return trained | {"X_test": _embed(test["text"]), "y_test": y_test, "class_names": names}


def clinc150_minilm(sources: Sources) -> dict[str, Any]:
    splits = pd.read_json(sources.text("clinc150", "data_full.json"), typ="series").map(np.array)
    known = np.r_[splits["train"], splits["val"]]
    names, y = np.unique(known[:, 1], return_inverse=True)
    # The published validation rows resemble each other more than they resemble test rows.
    rows = np.split(np.arange(len(y)), [len(splits["train"])])
    module = frozen_head(384, len(names), 256)
    return _train(module, _embed(known[:, 0]), y, epochs=20, rows=rows) | {
        "X_test": _embed(splits["test"][:, 0]),
        "y_test": np.searchsorted(names, splits["test"][:, 1]),
        "X_foreign": _embed(splits["oos_test"][:, 0]),
        "class_names": names,
    }


def sst2_distilbert(sources: Sources) -> dict[str, Any]:
    tokenizer = transformers.AutoTokenizer.from_pretrained(_DISTILBERT)
    network = transformers.AutoModelForSequenceClassification.from_pretrained(_DISTILBERT)
    arguments = {"network": network, "class_names": ["negative", "positive"]}
    collate = partial(tokenizer, padding=True, return_tensors="pt")
    for split, file in ("val", "dev.tsv"), ("test", "test.tsv"):
        table = pd.read_csv(sources.text("sst2", file), sep="\t", names=["text", "label"])
        table = table.sort_values("text", key=lambda text: text.str.len(), kind="stable")
        loader = torch.utils.data.DataLoader(table["text"].tolist(), 64, collate_fn=collate)
        arguments |= {f"X_{split}": loader, f"y_{split}": table["label"]}
    return arguments


SETS: dict[str, Callable[[Sources], dict[str, Any]]] = {
    "banking77-minilm": banking77_minilm,
    "cifar10-cnn": cifar10_cnn,
    "cifar10-dinov2": partial(frozen_images, "CIFAR10", DINOV2, 126),
    "cifar10-resnet18": partial(frozen_images, "CIFAR10", RESNET18, 96),
    "cifar100-resnet18": partial(frozen_images, "CIFAR100", RESNET18, 64),
    "clinc150-minilm": clinc150_minilm,
    "fashion-mlp": fashion_mlp,
    "sst2-distilbert": sst2_distilbert,
}


def _train(
    module: nn.Module, X: NDArray[Any], y: NDArray[Any], *, epochs: int, rows: Any = None
) -> dict[str, Any]:
    fit, val = split_80_20(len(y), seed=0) if rows is None else rows
    module = train(module, Rows(X, y, fit), Rows(X, y, val), epochs=epochs, batch_size=128, lr=0.03)
    return {"network": module, "X_val": X[val], "y_val": y[val]}


def _embed(texts: Sequence[str]) -> NDArray[np.float32]:
    """MiniLM's mean token. Texts of like length share a batch, to spare padding."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(_MINILM)
    model = transformers.AutoModel.from_pretrained(_MINILM).eval()
    texts = np.asarray(texts, str)
    order = np.argsort(np.strings.str_len(texts), kind="stable")
    features = np.empty((len(texts), model.config.hidden_size), np.float32)
    with torch.inference_mode():
        for rows in np.array_split(order, len(order) // 64):
            tokens = tokenizer(texts[rows].tolist(), padding=True, return_tensors="pt")
            mask = tokens["attention_mask"][..., None]
            features[rows] = (
                (model(**tokens).last_hidden_state * mask).sum(1) / mask.sum(1)
            ).numpy()
    return features


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, required=True, help="the folder to fill")
    parser.add_argument("--only", nargs="+", choices=SETS, default=list(SETS))
    parser.add_argument("--data", type=Path, default=Path("runs/data"), help=Sources.__doc__)
    parser.add_argument("--cache", type=Path, default=Path("runs/cache"), help="frozen features")
    args = parser.parse_args()
    args.out.mkdir(parents=True, exist_ok=True)
    for name in args.only:
        if not (path := args.out / f"{name}.npz").exists():
            print(f"Building {path}", flush=True)
            torch.manual_seed(0)
            arguments = SETS[name](Sources(args.data, args.cache))
            save_decision_vectors(path, **arguments, settings={"set": name})


if __name__ == "__main__":
    main()

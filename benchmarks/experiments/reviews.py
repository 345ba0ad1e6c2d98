"""Published language models on film reviews: their replies, their answers and a file's size."""

import pickle
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
import transformers
from scipy.special import softmax
from sklearn.metrics import log_loss
from sklearn.model_selection import train_test_split

from benchmarks import Array, cli
from benchmarks.datasets.sources import Sources, add_source_flags
from skbacon import (
    GeometricCalibrator,
    LogitCalibrator,
    compare_calibrators,
    read_logprobs,
    save_calibrator,
)

_JUDGE = "HuggingFaceTB/SmolLM2-135M-Instruct"
_FLAN_T5 = "google/flan-t5-small"
_DISTILBERT = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
_RATINGS = [1, 2, 3, 4, 5]
_N_ROWS = 400
_N_SHOWN = 20


def main(argv: Sequence[str] | None = None) -> None:
    parts = {part.__name__: part for part in (replies, words, size)}
    parser = cli.make_parser("reviews", __doc__, parts)
    add_source_flags(parser)
    args = parser.parse_args(argv)
    for part in args.parts:
        cli.print_table(str(parts[part].__doc__), parts[part](Sources(args.data, args.cache)), 3)


def replies(sources: Sources) -> pd.DataFrame:
    """SmolLM2 rates SST-5's reviews from 1 to 5, in replies of the chat API's form."""
    rows = pd.read_csv(sources.file("sst5", "sst_dev.txt"), sep="\t", names=["label", "text"])
    rows = rows.sample(_N_ROWS, random_state=0)
    y = rows["label"].str.removeprefix("__label__").to_numpy(int)
    X = read_logprobs(ask_judge(rows["text"].tolist()), _RATINGS).to_numpy()
    X_cal, X_test, y_cal, y_test = train_test_split(X, y, test_size=0.5, random_state=0)
    calibrator = LogitCalibrator(input="log_proba", classes=_RATINGS).fit(X_cal, y_cal)
    shares = np.bincount(y_cal)[1:] / len(y_cal)
    forecasts = {
        "As replied": softmax(X_test.clip(-20, None), axis=1),
        "The ratings' shares": np.tile(shares, (len(y_test), 1)),
        "LogitCalibrator": calibrator.predict_proba(X_test),
    }
    table = pd.DataFrame({name: _score(y_test, proba) for name, proba in forecasts.items()}).T
    return table.assign(shown=np.isfinite(X).mean())


def words(sources: Sources) -> pd.DataFrame:
    """FLAN-T5 says whether SST-2's reviews are positive or negative."""
    rows = sources.sst2("dev.tsv")
    prompts = [f"Review: {text}\nIs this review positive or negative?" for text in rows["text"]]
    answers = ["negative", "positive"]
    y = np.take(answers, rows["label"])
    model = transformers.AutoModelForSeq2SeqLM.from_pretrained(_FLAN_T5)
    splits = prompts[:_N_ROWS], y[:_N_ROWS], prompts[_N_ROWS:], y[_N_ROWS:]
    return compare_calibrators(model, *splits, outputs=answers)[["accuracy", "log_loss"]]


def size(sources: Sources) -> pd.DataFrame:
    """Megabytes of DistilBERT's calibrator, with its inner layers, on 400 of SST-2's reviews."""
    rows = sources.sst2("dev.tsv")[:_N_ROWS]
    pipeline = transformers.pipeline("text-classification", _DISTILBERT)
    labels = np.take(["NEGATIVE", "POSITIVE"], rows["label"])
    calibrator = GeometricCalibrator(pipeline).fit(rows["text"].tolist(), labels)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "calibrator.skops")
        save_calibrator(calibrator, path)
        sizes = {"save_calibrator": path.stat().st_size, "pickle": len(pickle.dumps(calibrator))}
    return pd.Series(sizes).to_frame("MB") / 1e6


def ask_judge(reviews: list[str]) -> list[dict[str, Any]]:
    """Generate three tokens for each review, and record them as the chat API does."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(_JUDGE, padding_side="left")
    model = transformers.AutoModelForCausalLM.from_pretrained(_JUDGE, dtype=torch.float32)
    options = {"max_new_tokens": 3, "output_logits": True, "return_dict_in_generate": True}
    found = {}
    # Reviews of similar length share a batch, so that there is little padding.
    for rows in np.array_split(np.argsort([len(each) for each in reviews]), -(-len(reviews) // 16)):
        chats = [judge_chat(reviews[row]) for row in rows]
        texts = tokenizer.apply_chat_template(chats, tokenize=False, continue_final_message=True)
        output = model.generate(**tokenizer(texts, padding=True, return_tensors="pt"), **options)
        top = torch.stack(output.logits, 1).log_softmax(2).topk(_N_SHOWN)
        for row, values, ids in zip(rows, top.values.tolist(), top.indices.tolist(), strict=True):
            places = [_place(tokenizer, *each) for each in zip(values, ids, strict=True)]
            found[row] = {"choices": [{"logprobs": {"content": places}}]}
    return [found[row] for row in range(len(reviews))]


def judge_chat(review: str) -> list[dict[str, str]]:
    return [
        {"role": "system", "content": "Rate the film from 1 (terrible) to 5 (excellent)."},
        {"role": "user", "content": review},
        {"role": "assistant", "content": "Rating:"},
    ]


def _place(tokenizer: Any, values: list[float], ids: list[int]) -> dict[str, Any]:
    pairs = zip(ids, values, strict=True)
    shown = [{"token": tokenizer.decode([each]), "logprob": value} for each, value in pairs]
    return shown[0] | {"top_logprobs": shown}


def _score(y: Array, proba: Array) -> dict[str, float]:
    accuracy = np.mean(np.take(_RATINGS, proba.argmax(1)) == y)
    return {"accuracy": float(accuracy), "log_loss": log_loss(y, proba, labels=_RATINGS)}

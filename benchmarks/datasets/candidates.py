"""Public lists of candidates, each as a table with the columns query, score and label."""

import ast
import csv

import numpy as np
import pandas as pd

from benchmarks.datasets.sources import Sources

_RERANKER = "cross-encoder/ms-marco-MiniLM-L6-v2"
_BATCH_SIZE = 64
_WORDS = (
    "apple arm bank bass bow chair club crane deck digit hood java mole pitcher pound seal spring "
    "square trunk yard"
)
_PHENOMENA = "CoherenceInference Deceits Humour IndirectSpeech Irony Maxims Metaphor"
_DEPTH = 100


def word_senses(sources: Sources) -> pd.DataFrame:
    """BERT's similarity to each sense of a word, on CoarseWSD-20 (Loureiro et al.)."""
    rows = []
    for word in _WORDS.split():
        uses = pd.read_json(sources.download("senses", f"{word}.jsonl"), lines=True)
        for use in uses.itertuples():
            rows += [(f"{word} {use.idx}", score, name == use.gold) for name, score in use.matches]
    return pd.DataFrame(rows, columns=["query", "score", "label"])


def pragmatics(sources: Sources) -> pd.DataFrame:
    """text-davinci-002's log-probability of each answer on pragmatics (Hu et al.)."""
    rows = []
    for name in _PHENOMENA.split():
        file = f"{name}_text-davinci-002_seed0_examples0.csv"
        for item in pd.read_csv(sources.download("pragmatics", file)).itertuples():
            for answer, proba in ast.literal_eval(item.distribution).items():
                is_right = int(answer) == item.randomized_true_answer
                rows.append((f"{name} {item.item_id}", np.log(proba), is_right))
    return pd.DataFrame(rows, columns=["query", "score", "label"])


def trec_run(sources: Sources, run: str) -> pd.DataFrame:
    """The top documents of a run of TREC's Robust 2003 track, where NIST judged them."""
    found = pd.read_csv(
        sources.download("robust03", f"runs/input.{run}.gz"),
        sep=r"\s+",
        names=["query", "_", "document", "rank", "score", "run"],
    )
    judged = pd.read_csv(
        sources.download("robust03", "qrel/robust03_qrels.txt"),
        sep=r"\s+",
        names=["query", "_", "document", "grade"],
    )
    top = found.sort_values("score", ascending=False, kind="stable").groupby("query")
    table = top.head(_DEPTH).merge(judged, on=["query", "document"])
    return table[["query", "score"]].assign(label=table["grade"] > 0)


def wikiqa(sources: Sources) -> pd.DataFrame:
    """A cross-encoder's score of each sentence for a question of WikiQA (Yang et al.)."""
    kept = sources.cache / "wikiqa-reranked.parquet"
    if not kept.exists():
        file = sources.download("wikiqa", "WikiQA-test.tsv")
        pairs = pd.read_csv(file, sep="\t", quoting=csv.QUOTE_NONE)
        table = {"query": pairs["QuestionID"], "score": _rerank(pairs), "label": pairs["Label"] > 0}
        kept.parent.mkdir(parents=True, exist_ok=True)
        pd.DataFrame(table).to_parquet(kept)
    return pd.read_parquet(kept)


def _rerank(pairs: pd.DataFrame) -> pd.Series:
    import torch
    import transformers

    network = transformers.AutoModelForSequenceClassification.from_pretrained(_RERANKER)
    tokenizer = transformers.AutoTokenizer.from_pretrained(_RERANKER)
    by_length = pairs.sort_values("Sentence", key=lambda texts: texts.str.len())
    scores = []
    for start in range(0, len(pairs), _BATCH_SIZE):
        batch = by_length.iloc[start : start + _BATCH_SIZE]
        texts = batch["Question"].tolist(), batch["Sentence"].tolist()
        tokens = tokenizer(*texts, padding=True, truncation=True, return_tensors="pt")
        with torch.inference_mode():
            scores += network(**tokens).logits[:, 0].tolist()
    return pd.Series(scores, by_length.index).sort_index()

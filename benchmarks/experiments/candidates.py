"""Compare CandidateCalibrator with Platt scaling and isotonic regression on public lists.

Each method is fitted on half of the queries and scored on the others, over ten random halves.
"""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from sklearn.isotonic import IsotonicRegression
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss

from benchmarks import cli
from benchmarks.datasets import candidates
from benchmarks.datasets.sources import Sources, add_source_flags
from skbacon import CandidateCalibrator

_N_SPLITS = 10
_TREC_RUNS = "aplrob03a", "pircRBa1", "uwmtCR0", "THUIRr0301"
# Isotonic regression gives probabilities of 0 and 1, whose log loss has no bound.
_ISOTONIC_LIMIT = 1e-3


def main(argv: Sequence[str] | None = None) -> None:
    parser = cli.make_parser("candidates", __doc__)
    add_source_flags(parser)
    args = parser.parse_args(argv)
    sources = Sources(args.data, args.cache)
    tables = {
        "word senses": candidates.word_senses(sources),
        "pragmatics": candidates.pragmatics(sources),
        "WikiQA": candidates.wikiqa(sources),
        **{f"TREC, {run}": candidates.trec_run(sources, run) for run in _TREC_RUNS},
    }
    losses = pd.DataFrame({name: measure(table) for name, table in tables.items()}).T
    cli.print_table("Log loss", losses, 3)


def measure(table: pd.DataFrame) -> pd.Series:
    """The mean log loss of each candidate's label, and of whether a query has a right one."""
    queries, names = pd.factorize(table["query"])
    results = []
    for seed in range(_N_SPLITS):
        is_known = (np.random.default_rng(seed).permutation(len(names)) % 2 == 0)[queries]
        known = table[is_known]
        new = table[~is_known]
        ours = CandidateCalibrator().fit(known, known["label"])
        platt = LogisticRegression(C=1e4).fit(known[["score"]], known["label"])
        isotonic = IsotonicRegression(
            y_min=_ISOTONIC_LIMIT, y_max=1 - _ISOTONIC_LIMIT, out_of_bounds="clip"
        ).fit(known["score"], known["label"])
        proba = {
            "Platt": platt.predict_proba(new[["score"]])[:, 1],
            "Isotonic": isotonic.predict(new["score"]),
            "CandidateCalibrator": ours.predict_proba(new)[:, 1],
        }
        losses = {name: log_loss(new["label"], each) for name, each in proba.items()}
        has_none = ~new.groupby("query")["label"].any()
        none = {
            "None: product of Platt's": new.assign(p=1 - proba["Platt"])
            .groupby("query")["p"]
            .prod(),
            "None: predict_none": ours.predict_none(new),
        }
        losses |= {name: log_loss(has_none, each, labels=[0, 1]) for name, each in none.items()}
        results.append(losses)
    return pd.DataFrame(results).mean()

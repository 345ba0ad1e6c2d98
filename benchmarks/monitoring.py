"""Measure estimates of performance, their intervals and the alarm on natural shifts.

It needs ``pip install nannyml ppi-python``, and the folder that ``benchmarks.shifts`` fills.
"""

import argparse
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import nannyml
import numpy as np
import pandas as pd
from ppi_py import ppi_mean_ci
from scipy.special import entr
from scipy.stats import binomtest
from sklearn import metrics
from sklearn.base import clone

from benchmarks import shifts
from benchmarks.sets import Array, log_loss
from skbacon import DriftAdapter, choose_rows_to_label, estimate_performance, monitor

Rows = Iterator[dict[str, Any]]
_N_DRAWS, _N_LOGS, _LABELS_PER_PERIOD = 40, 10, 30


class Case(NamedTuple):
    """A calibrator, cross-fitted probabilities and labels of its rows, and the shifted batches."""

    model: Any
    proba: Array
    y: Array
    batches: list[tuple[str, Array, Array]]


def unlabelled(case: Case) -> Rows:
    """Each method's error in the accuracy of the predictions that it judges."""
    # ATC (Garg et al., 2022) counts the rows above the confidence that splits off the errors.
    threshold = np.quantile(case.proba.max(1), np.mean(case.proba.argmax(1) != case.y))
    reference = _frame(case.proba).assign(y=case.y)
    n_classes = case.proba.shape[1]
    cbpe = nannyml.CBPE(
        metrics=["accuracy"],
        y_pred_proba="p1" if n_classes == 2 else {k: f"p{k}" for k in range(n_classes)},
        y_true="y",
        y_pred="predicted",
        problem_type=f"classification_{'binary' if n_classes == 2 else 'multiclass'}",
        chunk_number=1,
    ).fit(reference)
    for name, X, y in case.batches:
        proba, adapter = case.model.predict_proba(X), DriftAdapter(case.model).fit(X)
        accuracy = np.mean(proba.argmax(1) == y)
        found = cbpe.estimate(_frame(proba)).to_df()["accuracy"].iloc[-1]
        band = found["lower_confidence_boundary"], found["upper_confidence_boundary"]
        estimates = {
            "Mean confidence": (accuracy, proba.max(1).mean(), np.nan, np.nan),
            "CBPE": (accuracy, found["value"], *band),
            "ATC": (accuracy, np.mean(proba.max(1) > threshold), np.nan, np.nan),
            "DriftAdapter": (
                adapter.score(X, y),
                adapter.expected_accuracy_,
                *adapter.expected_accuracy_interval_,
            ),
        }
        for method, (truth, estimate, low, high) in estimates.items():
            yield {"batch": name, "method": method, "error": abs(estimate - truth)} | {
                "covered": np.nan if np.isnan(low) else float(low <= truth <= high),
                "width": high - low,
            }


def intervals(case: Case) -> Rows:
    """Whether each method's 95% interval holds the batch's own figure, and how wide it is."""
    for name, X, y in case.batches:
        proba = case.model.predict_proba(X)
        truth = {"accuracy": np.mean(proba.argmax(1) == y), "log_loss": log_loss(proba, y)}
        if proba.shape[1] == 2 and proba.argmax(1).any():
            truth["precision"] = metrics.precision_score(y, proba.argmax(1))
            truth["recall"] = metrics.recall_score(y, proba.argmax(1))
        for n_labels, seed in ((n, seed) for n in (30, 100) for seed in range(_N_DRAWS)):
            draw = {"batch": name, "labels": n_labels}
            for method, metric, low, high in _draw(proba, y, n_labels, seed, "recall" in truth):
                found = {"covered": low - 1e-9 <= truth[metric] <= high + 1e-9, "width": high - low}
                yield draw | {"metric": metric, "method": method} | found


def _draw(
    proba: Array, y: Array, n_labels: int, seed: int, has_positive: bool
) -> Iterator[tuple[str, str, float, float]]:
    uniform, rest = np.split(np.random.default_rng(seed).permutation(len(y)), [n_labels])
    goals = [(None, ["accuracy", "log_loss"]), (1, ["precision", "recall"])][: 1 + has_positive]
    for pos_label, names in goals:
        options = {"pos_label": pos_label, "labels": np.arange(proba.shape[1])}
        chosen = choose_rows_to_label(proba, n_labels, random_state=seed, **options)
        for method, (rows, chances) in {"Chosen": chosen, "Uniform": (uniform, None)}.items():
            table = estimate_performance(proba, rows, y[rows], chances=chances, **options)
            yield from ((method, name, *table.loc[name].iloc[1:]) for name in names)

    predicted, known = proba.argmax(1)[uniform], y[uniform]
    is_right = predicted == known
    hits = {"accuracy": is_right}
    if has_positive:
        hits |= {"precision": is_right[predicted == 1], "recall": is_right[known == 1]}
    for name, each in hits.items():
        test = binomtest(each.sum(), len(each)) if len(each) else None
        yield "Wilson", name, *(test.proportion_ci(method="wilson") if test else (0.0, 1.0))
    means = {
        "accuracy": (1.0 * is_right, proba.max(1)),
        "log_loss": (-np.log(proba[uniform, known].clip(np.finfo(float).eps)), entr(proba).sum(1)),
    }
    for name, (values, expected) in means.items():
        low, high = np.ravel(ppi_mean_ci(values, expected[uniform], expected[rest], alpha=0.05))
        yield "PPI++", name, max(low, 0), min(high, 1) if name == "accuracy" else high


def alarms(case: Case) -> Rows:
    """Whether the alarm goes off in sound logs, and within four periods of a shift."""
    random, n_before = np.random.default_rng(0), 10 * _LABELS_PER_PERIOD
    shifted = [(case.model.predict_proba(X), y) for _, X, y in case.batches]
    for _ in range(_N_LOGS):
        proba = case.proba[random.integers(len(case.y), size=100 * _LABELS_PER_PERIOD)]
        y = (np.log(proba.clip(1e-30)) + random.gumbel(size=proba.shape)).argmax(1)
        yield {"log": "Labels drawn from the probabilities", "alarm": _is_on(proba, y).any()}
        order = random.permutation(len(case.y))
        is_on = _is_on(case.proba[order], case.y[order])
        yield {"log": "Real labels, no shift", "alarm": is_on.any()}
        for new, y in shifted:
            gap = abs(new.max(1).mean() - np.mean(new.argmax(1) == y))
            size = ("under 5", "5 to 15", "over 15")[np.digitize(gap, [0.05, 0.15])]
            before, after = order[:n_before], random.permutation(len(y))[: 4 * _LABELS_PER_PERIOD]
            is_on = _is_on(np.r_[case.proba[before], new[after]], np.r_[case.y[before], y[after]])
            yield {"log": f"Shift, claimed accuracy {size} points off", "alarm": is_on[-4:].any()}


def _is_on(proba: Array, y: Array) -> Array:
    periods, labels = np.arange(len(y)) // _LABELS_PER_PERIOD, np.arange(proba.shape[1])
    return monitor(None, proba, periods, y, labels=labels)["alarm"].to_numpy()


def _frame(proba: Array) -> pd.DataFrame:
    return pd.DataFrame(proba).add_prefix("p").assign(predicted=proba.argmax(1))


def summarise(part: str, table: pd.DataFrame) -> pd.DataFrame:
    if part == "alarms":
        return table.groupby("log")["alarm"].agg(["size", "mean"])
    if part == "unlabelled":
        wanted = {"error": ["size", "mean", "median", "max"], "covered": "mean", "width": "mean"}
        return table.groupby("method", sort=False).agg(wanted)
    keys = ["metric", "labels", "method"]
    by_batch = table.groupby([*keys, "set", "batch"]).mean()
    return by_batch.groupby(keys).agg({"covered": ["size", "mean", "min"], "width": "mean"})


def main() -> None:
    parts = {part.__name__: part for part in (unlabelled, intervals, alarms)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="holds the shifts")
    parser.add_argument("--parts", nargs="+", choices=parts, default=list(parts))
    args = parser.parse_args()
    nannyml.disable_usage_logging()
    warnings.simplefilter("ignore")

    cases = {}
    for name, model, X, batches in shifts.load(args.folder):
        y = np.load(args.folder / f"{name}.npz")["val_labels"]
        cases[name] = Case(model, clone(model).fit_predict_proba(X, y), y, batches)
    for part in args.parts:
        rows = [row | {"set": name} for name, case in cases.items() for row in parts[part](case)]
        summary = summarise(part, pd.DataFrame(rows)).round(3)
        print(f"\n{parts[part].__doc__}\n\n{summary.to_string()}", flush=True)


if __name__ == "__main__":
    main()

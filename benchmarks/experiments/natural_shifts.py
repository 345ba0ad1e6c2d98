"""Adapt to natural shifts without labels and with a few, beside a plain refit on those labels."""

import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from scipy.optimize import minimize
from scipy.special import log_softmax

from benchmarks import Array, cli
from benchmarks.datasets.shifts import load_shift
from benchmarks.experiments.scoring import accuracy, log_loss, percent_change
from skbacon import DriftAdapter, PriorAdapter

_N_LABELS = (20, 50, 200)
_N_DRAWS = 5


def main(argv: Sequence[str] | None = None) -> None:
    parser = cli.make_parser("natural-shifts", __doc__)
    cli.add_input_folder(parser, ".npz", "build-shifts")
    cli.add_output_folder(parser, "for the table and the figure")
    args = parser.parse_args(argv)
    args.out.mkdir(parents=True, exist_ok=True)
    warnings.filterwarnings("ignore", "These rows do not show")

    results = []
    for path in args.files:
        model, X_cal, y_cal, batches = load_shift(path)
        model.fit(X_cal, y_cal)
        for name, X, y in batches:
            results += [{"batch": f"{path.stem} to {name}"} | row for row in measure(model, X, y)]
    table = pd.DataFrame(results)
    table.to_csv(args.out / "natural.csv", index=False)

    changes = table.pivot_table("change", "batch", ["method", "labels"])
    summary = pd.concat([changes, changes.agg(["mean", "median", "max"])])
    summary.columns = [f"{method}, {n_labels} labels" for method, n_labels in summary.columns]
    cli.print_table("Log loss against no adapting (%)", summary, 1)
    adapted = table.dropna()
    intervals = adapted[["labels"]].assign(
        covered=adapted["accuracy"].between(adapted["low"], adapted["high"]),
        width=adapted["high"] - adapted["low"],
    )
    cli.print_table("The interval of the accuracy", intervals.groupby("labels").mean(), 2)
    plot(changes, args.out / "drift.png")


def measure(model: Any, X: Array, y: Array) -> Iterator[dict[str, Any]]:
    """The change in log loss against the unadapted model, in %, on rows whose labels are unseen."""
    unadapted = model.predict_proba(X)

    def result(method: str, n_labels: int, proba: Array, rows: Any = slice(None)) -> dict[str, Any]:
        change = percent_change(log_loss(proba[rows], y[rows]), log_loss(unadapted[rows], y[rows]))
        return {"method": method, "labels": n_labels, "change": change}

    def adapted(adapter: DriftAdapter, n_labels: int, rows: Any = slice(None)) -> dict[str, Any]:
        proba = adapter.predict_proba(X)
        low, high = adapter.expected_accuracy_interval_
        interval = {"accuracy": accuracy(proba[rows], y[rows]), "low": low, "high": high}
        return result("DriftAdapter", n_labels, proba, rows) | interval

    yield result("PriorAdapter", 0, PriorAdapter(model).fit(X).predict_proba(X))
    yield adapted(DriftAdapter(model).fit(X), 0)

    random = np.random.default_rng(0)
    log_proba = np.log(unadapted.clip(1e-15))
    for _ in range(_N_DRAWS):
        labelled, unseen = np.split(random.permutation(len(y)), _N_LABELS[-1:])
        adapter = DriftAdapter(model).fit(X)
        for new, n_labels in zip(np.split(labelled, _N_LABELS[:-1]), _N_LABELS, strict=True):
            yield adapted(adapter.add_labels(X[new], y[new]), n_labels, unseen)
            so_far = labelled[:n_labels]
            yield result("Refit", n_labels, refit(log_proba, so_far, y[so_far]), unseen)


def refit(log_proba: Array, rows: Array, y: Array) -> Array:
    """A temperature and class biases, fitted on some rows under a standard normal prior."""

    def apply(change: Array, logs: Array) -> Array:
        return log_softmax((1 + change[0]) * logs + change[1:], axis=1)

    def loss(change: Array) -> float:
        return change @ change / 2 - apply(change, log_proba[rows])[np.arange(len(y)), y].sum()

    best = minimize(loss, np.zeros(1 + log_proba.shape[1])).x
    return np.exp(apply(best, log_proba))


def plot(changes: pd.DataFrame, path: Path) -> None:
    """A point for each batch, method and number of labels."""
    figure = Figure((8, 3.6), layout="constrained")
    ax = figure.subplots()
    counts = [0, *_N_LABELS]
    for method, offset, color in [("Refit", -0.12, "C7"), ("DriftAdapter", 0.12, "C0")]:
        points = changes[method].melt()
        places = points["labels"].map(counts.index) + offset
        ax.scatter(places, points["value"], 14, color, alpha=0.7, label=method)
    ax.axhline(0, color="black", linewidth=0.8)
    ax.set_xticks(range(len(counts)), map(str, counts))
    ax.set(xlabel="New labels", ylabel="Log loss against no adapting (%)")
    figure.legend(loc="outside upper center", ncols=2)
    figure.savefig(path, dpi=110)

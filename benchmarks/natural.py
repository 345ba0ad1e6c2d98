"""Adapt to natural shifts without labels and with a few, beside a plain refit on those labels."""

import argparse
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from scipy.optimize import minimize
from scipy.special import log_softmax

from benchmarks import shifts
from benchmarks.sets import Array, log_loss
from skbacon import DriftAdapter, PriorAdapter

_N_LABELS, _N_DRAWS = (20, 50, 200), 5


def refit(log_proba: Array, rows: Array, y: Array) -> Array:
    """A temperature and class biases, fitted on some rows under a standard normal prior."""

    def apply(change: Array, logs: Array) -> Array:
        return log_softmax((1 + change[0]) * logs + change[1:], axis=1)

    def loss(change: Array) -> float:
        return change @ change / 2 - apply(change, log_proba[rows])[np.arange(len(y)), y].sum()

    return np.exp(apply(minimize(loss, np.zeros(1 + log_proba.shape[1])).x, log_proba))


def measure(model: Any, X: Array, y: Array) -> Iterator[dict[str, Any]]:
    """The change in log loss against the unadapted model, in %, on rows whose labels are unseen."""
    plain, random = model.predict_proba(X), np.random.default_rng(0)

    def row(method: str, n_labels: int, proba: Array, rows: Any = slice(None)) -> dict[str, Any]:
        change = 100 * (log_loss(proba[rows], y[rows]) / log_loss(plain[rows], y[rows]) - 1)
        return {"method": method, "labels": n_labels, "change": change}

    adapter = DriftAdapter(model).fit(X)
    low, high = adapter.expected_accuracy_interval_
    yield row("PriorAdapter", 0, PriorAdapter(model).fit(X).predict_proba(X))
    yield row("DriftAdapter", 0, adapter.predict_proba(X)) | {
        "accuracy": adapter.score(X, y),
        "low": low,
        "high": high,
    }
    for _ in range(_N_DRAWS):
        known, rest = np.split(random.permutation(len(y)), _N_LABELS[-1:])
        adapter.fit(X)
        for new, n_labels in zip(np.split(known, _N_LABELS[:-1]), _N_LABELS, strict=True):
            proba = adapter.add_labels(X[new], y[new]).predict_proba(X)
            low, high = adapter.expected_accuracy_interval_
            found = {"accuracy": np.mean((proba.argmax(1) == y)[rest]), "low": low, "high": high}
            yield row("DriftAdapter", n_labels, proba, rest) | found
            rows = known[:n_labels]
            yield row("Refit", n_labels, refit(np.log(plain.clip(1e-15)), rows, y[rows]), rest)


def draw(changes: pd.DataFrame, path: Path) -> None:
    """A point for each batch, method and number of labels."""
    figure = Figure((8, 3.6), layout="constrained")
    ax, counts = figure.subplots(), [0, *_N_LABELS]
    for method, shift, color in ("Refit", -0.12, "C7"), ("DriftAdapter", 0.12, "C0"):
        points = changes[method].melt()
        places = points["labels"].map(counts.index) + shift
        ax.scatter(places, points["value"], 14, color, alpha=0.7, label=method)
    ax.axhline(0, color="black", linewidth=0.8)
    ax.set_xticks(range(len(counts)), map(str, counts))
    ax.set(xlabel="New labels", ylabel="Log loss against no adapting (%)")
    figure.legend(loc="outside upper center", ncols=2)
    figure.savefig(path, dpi=110)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="holds .npz files, as benchmarks.shifts writes")
    parser.add_argument("--out", type=Path, required=True, help="for the table and the figure")
    args = parser.parse_args()
    args.out.mkdir(parents=True, exist_ok=True)
    warnings.filterwarnings("ignore", "These rows cannot tell|The inputs have drifted")
    table = pd.DataFrame(
        {"batch": f"{name} to {target}"} | row
        for name, model, _, batches in shifts.load(args.folder)
        for target, X, y in batches
        for row in measure(model, X, y)
    )
    table.to_csv(args.out / "natural.csv", index=False)
    changes = table.pivot_table("change", "batch", ["method", "labels"])
    print(pd.concat([changes, changes.agg(["mean", "median", "max"])]).round(1).to_string())
    ours = table.dropna()
    held = {
        "held": ours["accuracy"].between(ours["low"], ours["high"]),
        "width": ours["high"] - ours["low"],
    }
    print(pd.DataFrame(held).groupby(ours["labels"]).mean().round(2))
    draw(changes, args.out / "drift.png")


if __name__ == "__main__":
    main()

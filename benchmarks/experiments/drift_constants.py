"""Set the margins of DriftAdapter's interval, and vary its constants, leaving whole sources out.

A file's source is its name up to the first hyphen. Unlike the other benchmarks, this one reaches
into the package, since the constants are not parameters.
"""

from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple
from unittest.mock import patch

import numpy as np
import pandas as pd
from scipy.special import expit, logit

from benchmarks import Array, cli
from benchmarks.datasets.shifts import load_shift
from benchmarks.experiments.drift import batches, change_in_loss
from benchmarks.experiments.scoring import accuracy, log_loss
from benchmarks.experiments.vector_files import fit_geometric
from skbacon import DriftAdapter, load_decision_vectors

# Each constant's module and name, and a lower and a higher value.
_VARIANTS = {
    ("label_shift", "_HARM_OF_SHARES"): (2.0, 8.0),
    ("label_shift", "_MIN_SENSITIVITY"): (0.06, 0.24),
    ("label_shift", "_DOUBTED_FIT"): (0.01, 0.25),
    ("diagnosis", "_HARM_WITHOUT_NOVELTY"): (0.0075, 0.03),
    ("diagnosis", "_HARM_BY_NOVELTY"): (0.75, 3.0),
    ("diagnosis", "_UNDONE_SHARE"): (0.8, 1.0),
    ("diagnosis", "_SLOPE"): (0.67, 0.87),
    ("diagnosis", "_IMBALANCE"): (3.0, 12.0),
    ("diagnosis", "_HIDDEN_IMBALANCE"): (24.0, 96.0),
    ("diagnosis", "_RESTORED_SHARE"): (0.25, 0.75),
    ("diagnosis", "_OWN_POWER"): (0.35, 0.65),
    ("diagnosis", "_VOTE_POWER"): (0.5, 0.8),
}
# A variant is chosen by its mean, plus this times its worst case.
_WEIGHT_OF_WORST = 0.1
# Of a network's many batches, one in this many is used.
_STRIDE = 5
# The shares of batches whose accuracy may lie below the interval, and above it.
_MISSES = 0.04, 0.01


class Case(NamedTuple):
    """A fitted calibrator, and one batch."""

    source: str
    change: str
    model: Any
    X: Array
    y: Array


def main(argv: Sequence[str] | None = None) -> None:
    parser = cli.make_parser("drift-constants", __doc__, ["interval", "constants"])
    cli.add_input_folder(parser, ".npz", "build-shifts")
    parser.add_argument("--sets", type=Path, metavar="FOLDER", help="as build-sets writes")
    args = parser.parse_args(argv)

    cases = list(natural_cases(args.files))
    if "interval" in args.parts:
        cli.print_table("The margins, in log odds, after a change", fit_margins(cases), 2)
    if "constants" in args.parts:
        cases += network_cases(sorted(args.sets.glob("*.npz")) if args.sets else [])
        changes = vary_constants(cases)
        by_change = changes.groupby("change").agg(["mean", "max"]).stack(0).unstack(0)
        by_change.columns = [f"{change}, {figure}" for figure, change in by_change.columns]
        cli.print_table("Log loss against no adapting (%)", by_change.loc[changes.columns], 1)
        cli.print_table("On sources that were left out (%)", choose_on_others(changes), 1)


def natural_cases(files: list[Path]) -> Iterator[Case]:
    for path in files:
        model, X_cal, y_cal, shifted = load_shift(path)
        model.fit(X_cal, y_cal)
        for _, X, y in shifted:
            yield Case(path.stem.split("-")[0], "natural", model, X, y)


def network_cases(files: list[Path]) -> Iterator[Case]:
    for path in files:
        data = load_decision_vectors(path)
        if data.drift_names is not None:
            model = fit_geometric(data)
            for change, _, X, y in islice(batches(data), 0, None, _STRIDE):
                kind = "picked" if change in ("cluster", "queue", "confidence") else change
                yield Case(path.stem.split("-")[0], kind, model, X, y)


def fit_margins(cases: list[Case]) -> pd.DataFrame:
    """The margins that all the sources give, and how those of the others hold on each source."""
    table = pd.DataFrame(map(_estimate_accuracy, cases))
    table["error"] = logit(table["accuracy"]) - logit(table["estimate"])

    def margins(rows: pd.DataFrame) -> tuple[float, float]:
        rows = rows[rows["has_changed"]]
        below = np.quantile(-rows["error"] / rows["growth"], 1 - _MISSES[0], method="inverted_cdf")
        above = np.quantile(rows["error"], 1 - _MISSES[1], method="inverted_cdf")
        return float(below), float(above)

    def judge(low: Any, high: Any) -> list[float]:
        return [table["accuracy"].between(low, high).mean(), (high - low).mean()]

    below, above = np.transpose([margins(table[table["source"] != s]) for s in table["source"]])
    centre = logit(table["estimate"])
    low = expit(centre - below * table["growth"]).where(table["has_changed"], table["low"])
    high = expit(centre + above).where(table["has_changed"], table["high"])
    results = {
        "Set on the other sources": [below.mean(), above.mean(), *judge(low, high)],
        "Set on all, as released": [*margins(table), *judge(table["low"], table["high"])],
    }
    return pd.DataFrame(results, ["below", "above", "coverage", "width"]).T


def vary_constants(cases: list[Case]) -> pd.DataFrame:
    """The change in log loss, with a row for each case and a column for each variant."""
    unadapted = np.array([log_loss(case.model.predict_proba(case.X), case.y) for case in cases])

    def changes() -> Array:
        adapted = (DriftAdapter(case.model).fit(case.X).predict_proba(case.X) for case in cases)
        losses = [log_loss(proba, case.y) for proba, case in zip(adapted, cases, strict=True)]
        return np.asarray(change_in_loss(np.array(losses), unadapted))

    columns = {"As released": changes()}
    for (module, name), values in _VARIANTS.items():
        for value in values:
            with patch(f"skbacon._shift.{module}.{name}", value):
                columns[f"{name} = {value}"] = changes()
    keys = [(case.source, case.change) for case in cases]
    return pd.DataFrame(columns, pd.MultiIndex.from_tuples(keys, names=["source", "change"]))


def choose_on_others(changes: pd.DataFrame) -> pd.DataFrame:
    """The released constants, beside the variant that the other sources would choose for each."""
    chosen = []
    for source, own in changes.groupby("source"):
        others = changes.drop(source, level="source")
        costs = others.mean() + _WEIGHT_OF_WORST * others.groupby("change").max().mean()
        chosen.append(own[costs.idxmin()])
    results = {"As released": changes["As released"], "Chosen on the others": pd.concat(chosen)}
    summaries = {
        name: each.groupby("change").agg(["mean", "max"]) for name, each in results.items()
    }
    return pd.concat(summaries, names=["constants"])


def _estimate_accuracy(case: Case) -> dict[str, Any]:
    adapter = DriftAdapter(case.model).fit(case.X)
    low, high = adapter.expected_accuracy_interval_
    shares = case.model.priors_
    imbalance = shares @ (case.model.predict_proba(case.X).mean(0) / shares - 1) ** 2
    return {
        "source": case.source,
        "has_changed": adapter.drift_ != "none",
        "accuracy": accuracy(adapter.predict_proba(case.X), case.y),
        "estimate": adapter.expected_accuracy_,
        "low": low,
        "high": high,
        "growth": 1 + 4 * min(imbalance, 0.5) ** 0.5,
    }

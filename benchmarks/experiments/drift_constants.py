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
    ("label_shift", "_ROWS_FOR_FULL_POWER"): (100, 400),
    ("label_shift", "_DOUBTED_FIT"): (0.01, 0.25),
    ("diagnosis", "_HARM_WITHOUT_NOVELTY"): (0.0075, 0.03),
    ("diagnosis", "_HARM_BY_NOVELTY"): (2.5, 10.0),
    ("diagnosis", "_WEAK_SENSITIVITY"): (0.15, 0.6),
    ("diagnosis", "_UNDONE_SHARE"): (0.8, 1.0),
    ("diagnosis", "_MIN_SLOPE"): (0.67, 0.87),
    ("diagnosis", "_IMBALANCE"): (4.0, 16.0),
    ("diagnosis", "_HIDDEN_IMBALANCE"): (18.0, 72.0),
    ("diagnosis", "_RESTORED_SHARE"): (0.25, 0.75),
    ("diagnosis", "_OWN_POWER"): (0.35, 0.65),
    ("diagnosis", "_VOTE_POWER"): (0.5, 0.8),
}
# A variant is chosen by its mean, plus this times its worst case.
_WEIGHT_OF_WORST = 0.1
# Of a network's many batches, one in this many is used.
_STRIDE = 5
_COVERAGE = 0.95
# How fast the interval's margin may grow with the imbalance of the class totals.
_GROWTHS = 0.0, 1.0, 1.5, 2.0, 3.0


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
        tables = {growth: fit_margins(cases, growth) for growth in _GROWTHS}
        cli.print_table("The interval, by its growth", pd.DataFrame(tables).T, 2)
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


def fit_margins(cases: list[Case], growth: float) -> pd.Series:
    """The margins that all the sources give, and how those of the others hold on each source."""
    with patch.multiple("skbacon._shift.drift_adapter", _MARGIN=1.0, _MARGIN_GROWTH=growth):
        table = pd.DataFrame(map(_estimate_accuracy, cases))
    table["error"] = (logit(table["accuracy"]) - logit(table["estimate"])).abs() / table["scale"]

    def margin(has_changed: bool, left_out: str | None = None) -> float:
        rows = table[(table["has_changed"] == has_changed) & (table["source"] != left_out)]
        if rows.empty:
            return np.nan
        return float(np.quantile(rows["error"], _COVERAGE, method="inverted_cdf"))

    of_others = np.array(list(map(margin, table["has_changed"], table["source"])))
    centre = logit(table["estimate"])
    half_width = of_others * table["scale"]
    figures = {
        "margin": margin(True),
        "margin without change": margin(False),
        "left out: coverage": (table["error"] <= of_others).mean(),
        "left out: width": (expit(centre + half_width) - expit(centre - half_width)).mean(),
    }
    return pd.Series(figures)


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
    has_changed = adapter.drift_ != "none"
    return {
        "source": case.source,
        "has_changed": has_changed,
        "accuracy": accuracy(adapter.predict_proba(case.X), case.y),
        "estimate": adapter.expected_accuracy_,
        "scale": adapter._margin if has_changed else 1.0,
    }

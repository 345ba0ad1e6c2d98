"""Compare GuaranteedThreshold and SetPredictor with MAPIE on a folder of tables.

A table's test rows are the population, so each rule's true recall, precision and coverage are
known. Every rule is fitted on the same draws from them, with the same calibrated risks.
"""

import warnings
from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd
from mapie.classification import SplitConformalClassifier
from sklearn.metrics import precision_recall_curve

from benchmarks import Array, cli
from benchmarks.datasets.tables import load_table
from benchmarks.experiments.peers import MAPIE_GRID, GivenProbabilities, mapie_threshold
from skbacon import GuaranteedThreshold, LogitCalibrator, SetPredictor

_N_DRAWS = 50
_ROWS_PER_DRAW = 2000
_CONFIDENCE = 0.9
_RECALL = 0.8
_COVERAGE = 0.9
# MAPIE's default comes first. A fixed sequence suits a recall, which only falls with the threshold.
_PROCEDURES = {
    "recall": ["bonferroni_holm", "fixed_sequence"],
    "precision": ["bonferroni_holm"],
}
# What is measured, the rule, and the share.
_Figures = Iterator[tuple[str, str, float]]


def main(argv: Sequence[str] | None = None) -> None:
    parser = cli.make_parser("guarantees", __doc__)
    cli.add_input_folder(parser, ".parquet", "build-tables")
    args = parser.parse_args(argv)
    warnings.simplefilter("ignore", UserWarning)  # In some draws no threshold passes.

    results = []
    for path in args.files:
        X, y, X_test, y_test = load_table(path)
        model = LogitCalibrator(input="proba").fit(X[["score"]], y)
        proba = model.predict_proba(X_test[["score"]])
        results += [(path.stem, *each) for each in measure(proba, y_test.astype(int))]
    table = pd.DataFrame(results, columns=["table", "figure", "rule", "share"])
    for figure, rows in table.astype({"share": float}).groupby("figure", sort=False):
        shares = rows.pivot_table("share", "table", "rule", sort=False)
        cli.print_with_mean(f"{figure} (%)", 100 * shares, 1)


def measure(proba: Array, y: Array) -> _Figures:
    """The precision that is asked for is the best at which half of the events are caught."""
    precisions, recalls, _ = precision_recall_curve(y, proba[:, 1])
    precision = precisions[recalls >= 0.5].max()
    for rows in np.random.default_rng(0).integers(len(y), size=(_N_DRAWS, _ROWS_PER_DRAW)):
        yield from measure_thresholds(proba, y, rows, "recall", _RECALL)
        yield from measure_thresholds(proba, y, rows, "precision", precision)
        yield from measure_sets(proba, y, rows)


def measure_thresholds(proba: Array, y: Array, rows: Array, bound: str, level: float) -> _Figures:
    """What each rule flags and catches in the population, and whether it breaks the bound."""
    risk = proba[:, 1]
    ours = GuaranteedThreshold(GivenProbabilities(2), confidence=_CONFIDENCE)
    ours.set_params(**{f"min_{bound}": level}).fit(proba[rows], y[rows])
    thresholds = {"GuaranteedThreshold": ours.threshold_}
    # MAPIE's default grid has steps of 0.01, which is coarse for a rare event.
    grids = {"": MAPIE_GRID, ", quantiles": np.unique(np.quantile(risk, MAPIE_GRID))}
    for procedure in _PROCEDURES[bound]:
        for suffix, grid in grids.items():
            thresholds[f"MAPIE, {procedure}{suffix}"] = mapie_threshold(
                risk[rows],
                y[rows],
                bound=bound,
                level=level,
                confidence=_CONFIDENCE,
                list_predict_params=grid,
                fwer_method=procedure,
            )
    for rule, threshold in thresholds.items():
        flagged = risk >= threshold
        promised_events = level * (y if bound == "recall" else flagged).sum()
        yield f"{bound}: rows flagged", rule, flagged.mean()
        yield f"{bound}: events caught", rule, flagged[y == 1].mean()
        yield f"{bound}: bound broken", rule, y[flagged].sum() < promised_events


def measure_sets(proba: Array, y: Array, rows: Array) -> _Figures:
    """Each rule's coverage of all rows and of the rarer class, and its sets of 0 or 2 classes."""
    classifier = GivenProbabilities(2)
    mapie = SplitConformalClassifier(classifier, _COVERAGE).conformalize(proba[rows], y[rows])
    sets = {"MAPIE": mapie.predict_set(proba)[1][..., 0]}
    for rule, per_class in {"SetPredictor": False, "SetPredictor, per class": True}.items():
        ours = SetPredictor(classifier, coverage=_COVERAGE, per_class=per_class)
        sets[rule] = ours.fit(proba[rows], y[rows]).predict_set(proba)
    for rule, members in sets.items():
        is_covered = members[np.arange(len(y)), y]
        yield "sets: rows covered", rule, is_covered.mean()
        yield "sets: rarer class covered", rule, is_covered[y == np.bincount(y).argmin()].mean()
        yield "sets: both classes", rule, members.all(1).mean()
        yield "sets: empty", rule, np.mean(~members.any(1))

"""Compare GuaranteedThreshold and SetPredictor with MAPIE on a folder of tables.

A table's test rows are the population, so each rule's true recall, precision and coverage are
known. Every rule is fitted on the same draws from them, with the same calibrated risks.
"""

import argparse
import warnings
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from mapie.classification import SplitConformalClassifier
from mapie.risk_control import BinaryClassificationController
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.metrics import precision_recall_curve

import skbacon
from benchmarks import tables
from benchmarks.sets import Array, show

_DRAWS, _ROWS, _CONFIDENCE, _RECALL, _COVERAGE = 50, 2000, 0.9, 0.8, 0.9
# MAPIE's default first. A fixed sequence suits a recall, which only falls with the threshold.
_PROCEDURES = {
    "recall": ["bonferroni_holm", "fixed_sequence"],
    "precision": ["bonferroni_holm"],
}
_Figure = tuple[str, str, float]


class Stored(ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    """A classifier whose input is its probabilities, so that they are computed once."""

    def __init__(self, n_classes: int) -> None:
        self.n_classes, self.classes_ = n_classes, np.arange(n_classes)

    def fit(self, proba: Array, y: Array) -> "Stored":
        return self

    def predict_proba(self, proba: Array) -> Array:
        return proba

    def predict(self, proba: Array) -> Array:
        return np.asarray(proba.argmax(1))


def mapie_threshold(
    risk: Array, y: Array, bound: str, level: float, confidence: float, **options: object
) -> float:
    """Where no threshold passes, the one that is safe."""
    controller = BinaryClassificationController(
        lambda each: np.c_[1 - each, each], bound, level, confidence, **options
    )
    found = controller.calibrate(risk, y).best_predict_param
    return {"recall": 0, "precision": np.inf}[bound] if found is None else float(found)


def thresholds(proba: Array, y: Array, rows: Array, bound: str, level: float) -> Iterator[_Figure]:
    """What each rule flags and catches in the population, and whether it breaks the bound."""
    ours = skbacon.GuaranteedThreshold(Stored(2), confidence=_CONFIDENCE)
    ours.set_params(**{f"min_{bound}": level}).fit(proba[rows], y[rows])
    found, drawn = {"GuaranteedThreshold": ours.threshold_}, (proba[rows, 1], y[rows], bound)
    # Its default grid has steps of 0.01, which is coarse for a rare event.
    grids = {"": np.linspace(0, 0.99, 100), ", quantiles": _quantiles(proba[:, 1])}
    for procedure in _PROCEDURES[bound]:
        for suffix, grid in grids.items():
            found[f"MAPIE, {procedure}{suffix}"] = mapie_threshold(
                *drawn, level, _CONFIDENCE, list_predict_params=grid, fwer_method=procedure
            )
    for name, threshold in found.items():
        flagged = proba[:, 1] >= threshold
        promised = level * (y if bound == "recall" else flagged).sum()
        yield f"{bound}: rows flagged", name, flagged.mean()
        yield f"{bound}: events caught", name, flagged[y == 1].mean()
        yield f"{bound}: bound broken", name, y[flagged].sum() < promised


def sets(proba: Array, y: Array, rows: Array) -> Iterator[_Figure]:
    """Each rule's coverage of all rows and of the rarer class, and its sets of 0 or 2 classes."""
    peer = SplitConformalClassifier(Stored(2), _COVERAGE).conformalize(proba[rows], y[rows])
    found = {"MAPIE": peer.predict_set(proba)[1][..., 0]}
    for name, per_class in {"SetPredictor": False, "SetPredictor, per class": True}.items():
        rule = skbacon.SetPredictor(Stored(2), coverage=_COVERAGE, per_class=per_class)
        found[name] = rule.fit(proba[rows], y[rows]).predict_set(proba)
    for name, members in found.items():
        is_covered = members[np.arange(len(y)), y]
        yield "sets: rows covered", name, is_covered.mean()
        yield "sets: rarer class covered", name, is_covered[y == np.bincount(y).argmin()].mean()
        yield "sets: both classes", name, members.all(1).mean()
        yield "sets: empty", name, np.mean(~members.any(1))


def measure(proba: Array, y: Array) -> Iterator[_Figure]:
    """The precision that is asked for is the best at which half of the events are caught."""
    precisions, recalls, _ = precision_recall_curve(y, proba[:, 1])
    for rows in np.random.default_rng(0).integers(len(y), size=(_DRAWS, _ROWS)):
        yield from thresholds(proba, y, rows, "recall", _RECALL)
        yield from thresholds(proba, y, rows, "precision", precisions[recalls >= 0.5].max())
        yield from sets(proba, y, rows)


def _quantiles(risk: Array) -> Array:
    return np.unique(np.quantile(risk, np.linspace(0, 0.99, 100)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="holds what benchmarks.tables writes")
    warnings.simplefilter("ignore", UserWarning)  # Of draws in which no threshold passes.
    results = []
    for name, cal, y_cal, test, y in tables.load(parser.parse_args().folder):
        model = skbacon.LogitCalibrator(input="proba").fit(cal[["score"]], y_cal)
        proba = model.predict_proba(test[["score"]])
        results += [(name, *each) for each in measure(proba, y.astype(int))]
    found = pd.DataFrame(results, columns=["table", "figure", "rule", "share"])
    for figure, rows in found.astype({"share": float}).groupby("figure", sort=False):
        show(f"{figure} (%)", 100 * rows.pivot_table("share", "table", "rule", sort=False), 1)


if __name__ == "__main__":
    main()

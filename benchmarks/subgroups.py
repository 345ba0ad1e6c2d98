"""Compare SubgroupCalibrator and audit_subgroups with MCGrad on the tables of `benchmarks.tables`.

Each method is fitted on a table's first half and scored on its second. MCGrad has its defaults, and
starts from LogitCalibrator's probabilities, as SubgroupCalibrator does. Only ours is timed
with that first step.
"""

import argparse
import logging
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from mcgrad.methods import MCGrad
from scipy.special import expit, logit
from sklearn.metrics import log_loss

from benchmarks import tables
from benchmarks.sets import Array
from skbacon import LogitCalibrator, SubgroupCalibrator, audit_subgroups

_SIZES, _SHUFFLES, _AUDITS = (300, 1000, 10_000), 3, 10


class Peer:
    """MCGrad on top of LogitCalibrator, with the interface of SubgroupCalibrator."""

    def fit(self, X: pd.DataFrame, y: Array) -> "Peer":
        features = X.drop(columns="score")
        self.numbers = features.select_dtypes(["number", "bool"]).columns.tolist()
        self.categories = features.columns.drop(self.numbers).tolist()
        self.first = _plain(X, y)
        rows, columns = self._prepared(X).assign(label=y), (self.categories, self.numbers)
        self.model = MCGrad()
        self.seconds = _seconds(self.model.fit, rows, "score", "label", None, *columns)
        return self

    def predict_proba(self, X: pd.DataFrame) -> Array:
        risk = self.model.predict(self._prepared(X), "score", self.categories, self.numbers)
        return np.c_[1 - risk, risk]

    def _prepared(self, X: pd.DataFrame) -> pd.DataFrame:
        types = dict.fromkeys(self.numbers, float) | dict.fromkeys(self.categories, object)
        return X.astype(types).assign(score=self.first.predict_proba(X[["score"]])[:, 1])


def quality(X: pd.DataFrame, y: Array, X_test: pd.DataFrame, y_test: Array) -> dict[str, float]:
    """The change in log loss (%), the CPU seconds of a fit, and whether the audit then fails."""
    before = _plain(X, y).predict_proba(X_test[["score"]])
    results = {"rows": len(X), "fails: before": _fails(y_test, before, X_test)}
    ours, peer = _ours(), Peer().fit(X, y)
    results |= {"seconds: ours": _seconds(ours.fit, X, y), "seconds: MCGrad": peer.seconds}
    for name, model in {"ours": ours, "MCGrad": peer}.items():
        proba = model.predict_proba(X_test)
        results[f"change: {name}"] = 100 * (log_loss(y_test, proba) / log_loss(y_test, before) - 1)
        results[f"fails: {name}"] = _fails(y_test, proba, X_test)
    return dict(sorted(results.items()))


def useless(X: pd.DataFrame, y: Array, X_test: pd.DataFrame, y_test: Array) -> dict[str, float]:
    """The change in log loss (%) on up to so many rows, whose other columns are shuffled."""
    results, random = {}, np.random.default_rng(0)
    for size in _SIZES:
        changes = []
        for _ in range(_SHUFFLES):
            rows = random.permutation(len(X))[:size]
            own, test = _shuffled(X.iloc[rows], random), _shuffled(X_test, random)
            model = _ours().fit(own, y[rows])
            before = log_loss(y_test, model.score_calibrator_.predict_proba(test[["score"]]))
            changes.append(100 * (log_loss(y_test, model.predict_proba(test)) / before - 1))
        results |= {f"{size}: mean": np.mean(changes), f"{size}: worst": np.max(changes)}
    return results


def audit(X: pd.DataFrame, y: Array, X_test: pd.DataFrame, _: Array) -> dict[str, float]:
    """How often it fails on labels drawn from the risks, and from odds that are 2.5 times off."""
    risk, random = _plain(X, y).predict_proba(X_test[["score"]])[:, 1], np.random.default_rng(0)
    features, results = X_test.drop(columns="score"), []
    for _draw in range(_AUDITS):
        truths = risk, expit(logit(risk) + np.log(2.5) * _pick_subgroup(features, random))
        results.append([_fails(random.random(len(risk)) < each, risk, X_test) for each in truths])
    return dict(zip(["false alarms", "found"], np.mean(results, 0), strict=True))


def speed(n_rows: int = 100_000, n_columns: int = 30) -> pd.Series:
    """CPU seconds on made-up rows. A third of the columns are categories, and three matter."""
    random = np.random.default_rng(0)
    X = pd.DataFrame(random.normal(size=(n_rows, n_columns))).add_prefix("x")
    for name in X.columns[::3]:
        X[name] = random.choice(list("abcdefghij"), n_rows)
    log_odds = random.normal(-3, 1.2, n_rows)
    errors = 0.3 * X["x1"] + ((X["x0"] == "a") & (X["x2"] > 0.5))
    y = (log_odds + errors > random.logistic(size=n_rows)).to_numpy(int)
    rows = X.assign(score=expit(log_odds))
    return pd.Series(
        {
            "audit_subgroups": _seconds(audit_subgroups, y, rows["score"], X),
            "SubgroupCalibrator.fit": _seconds(_ours().fit, rows, y),
            "MCGrad.fit": Peer().fit(rows, y).seconds,
        }
    )


def _ours() -> SubgroupCalibrator:
    return SubgroupCalibrator(scores="score", input="proba")


def _plain(X: pd.DataFrame, y: Array) -> LogitCalibrator:
    return LogitCalibrator(input="proba").fit(X[["score"]], y)


def _seconds(function: Callable[..., Any], *arguments: Any) -> float:
    start = time.process_time()
    function(*arguments)
    return time.process_time() - start


def _fails(y: Array, proba: Array, X: pd.DataFrame) -> float:
    table = audit_subgroups(y, proba, X.drop(columns="score"), max_findings=1)
    return float(table["p_value"].min() <= 0.05)


def _shuffled(X: pd.DataFrame, random: np.random.Generator) -> pd.DataFrame:
    return X.iloc[random.permutation(len(X))].assign(score=X["score"].to_numpy())


def _pick_subgroup(features: pd.DataFrame, random: np.random.Generator) -> Array:
    """From 4% to 8% of the rows, which are like a random one in two columns."""
    while True:
        row, members = random.integers(len(features)), np.ones(len(features), bool)
        for name in random.choice(features.columns, 2, replace=False):
            column, value = features[name], features[name].iloc[row]
            is_amount = column.dtype.kind in "if" and column.nunique() > 12
            members &= (column >= value if is_amount else column == value).to_numpy()
        if 0.04 <= members.mean() <= 0.08:
            return members


def main() -> None:
    parts = {"quality": quality, "useless": useless, "audit": audit}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tables", type=Path, default=Path("runs/tables"), help="their folder")
    parser.add_argument("--parts", nargs="+", choices=[*parts, "speed"], default=[*parts, "speed"])
    args = parser.parse_args()
    logging.disable(logging.WARNING)  # MCGrad reports each round.
    for part in args.parts:
        print(f"\n{part}")
        if part == "speed":
            print(speed().round(1).to_string())
            continue
        results = {name: parts[part](*rows) for name, *rows in tables.load(args.tables)}
        table = pd.DataFrame.from_dict(results, "index")
        kinds = np.where(table.index.isin(tables.HELD_OUT), "mean, held out", "mean, development")
        means = table.groupby(kinds).mean()
        print(
            pd.concat([table, means, table.mean().to_frame("mean").T]).round(2).to_string(),
            flush=True,
        )


if __name__ == "__main__":
    main()

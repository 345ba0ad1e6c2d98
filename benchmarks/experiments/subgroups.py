"""Compare SubgroupCalibrator and audit_subgroups with MCGrad on a folder of tables.

Each method is fitted on a table's first half and scored on its second. MCGrad has its defaults, and
starts from LogitCalibrator's probabilities, as SubgroupCalibrator does. Only ours is timed
with that first step. The parts "quality" and "speed" need ``pip install mcgrad``.
"""

import logging
from collections.abc import Sequence
from typing import Self

import numpy as np
import pandas as pd
from scipy.special import expit, logit
from sklearn.metrics import log_loss

from benchmarks import Array, cli
from benchmarks.datasets.tables import HELD_OUT, load_table
from benchmarks.experiments.scoring import percent_change
from benchmarks.speed.timing import cpu_seconds
from skbacon import LogitCalibrator, SubgroupCalibrator, audit_subgroups

_SIZES = (300, 1000, 10_000)
_N_SHUFFLES = 3
_N_AUDITS = 10


def main(argv: Sequence[str] | None = None) -> None:
    parts = {part.__name__: part for part in (quality, useless, audit, speed)}
    parser = cli.make_parser("subgroups", __doc__, parts)
    cli.add_input_folder(parser, ".parquet", "build-tables")
    args = parser.parse_args(argv)
    logging.disable(logging.WARNING)  # MCGrad reports each round.

    for part in args.parts:
        if part == "speed":
            cli.print_table(speed.__doc__, speed().to_frame("seconds"), 1)
            continue
        results = {path.stem: parts[part](*load_table(path)) for path in args.files}
        table = pd.DataFrame.from_dict(results, "index")
        kinds = np.where(table.index.isin(HELD_OUT), "Mean, held out", "Mean, development")
        means = [table.groupby(kinds).mean(), table.mean().to_frame("Mean").T]
        cli.print_table(parts[part].__doc__, pd.concat([table, *means]), 2)


def quality(X: pd.DataFrame, y: Array, X_test: pd.DataFrame, y_test: Array) -> dict[str, float]:
    """The change in log loss (%), the CPU seconds of a fit, and whether the audit then fails."""
    before = _fit_on_score(X, y).predict_proba(X_test[["score"]])
    ours = _subgroup_calibrator()
    mcgrad = MCGradCalibrator().fit(X, y)
    results = {
        "rows": len(X),
        "fails: before": _audit_fails(y_test, before, X_test),
        "seconds: ours": cpu_seconds(ours.fit, X, y),
        "seconds: MCGrad": mcgrad.seconds,
    }
    loss_before = log_loss(y_test, before)
    for name, model in {"ours": ours, "MCGrad": mcgrad}.items():
        proba = model.predict_proba(X_test)
        results[f"change: {name}"] = percent_change(log_loss(y_test, proba), loss_before)
        results[f"fails: {name}"] = _audit_fails(y_test, proba, X_test)
    return dict(sorted(results.items()))


def useless(X: pd.DataFrame, y: Array, X_test: pd.DataFrame, y_test: Array) -> dict[str, float]:
    """The change in log loss (%) on up to so many rows, whose other columns are shuffled."""
    random = np.random.default_rng(0)
    results = {}
    for size in _SIZES:
        changes = []
        for _ in range(_N_SHUFFLES):
            rows = random.permutation(len(X))[:size]
            model = _subgroup_calibrator().fit(_shuffle_features(X.iloc[rows], random), y[rows])
            test = _shuffle_features(X_test, random)
            before = log_loss(y_test, model.score_calibrator_.predict_proba(test[["score"]]))
            changes.append(percent_change(log_loss(y_test, model.predict_proba(test)), before))
        results[f"{size}: mean"] = np.mean(changes)
        results[f"{size}: worst"] = np.max(changes)
    return results


def audit(X: pd.DataFrame, y: Array, X_test: pd.DataFrame, y_test: Array) -> dict[str, float]:
    """How often it fails on labels drawn from the risks, and from odds that are 2.5 times off."""
    risk = _fit_on_score(X, y).predict_proba(X_test[["score"]])[:, 1]
    random = np.random.default_rng(0)

    def fails(true_risk: Array) -> float:
        return _audit_fails(random.random(len(risk)) < true_risk, risk, X_test)

    false_alarms = []
    found = []
    for _ in range(_N_AUDITS):
        members = _draw_subgroup(X_test.drop(columns="score"), random)
        false_alarms.append(fails(risk))
        found.append(fails(expit(logit(risk) + np.log(2.5) * members)))
    return {"false alarms": np.mean(false_alarms), "found": np.mean(found)}


def speed(n_rows: int = 100_000, n_columns: int = 30) -> pd.Series:
    """CPU seconds on synthetic rows. A third of the columns are categories, and three matter."""
    random = np.random.default_rng(0)
    features = pd.DataFrame(random.normal(size=(n_rows, n_columns))).add_prefix("x")
    for name in features.columns[::3]:
        features[name] = random.choice(list("abcdefghij"), n_rows)
    log_odds = random.normal(-3, 1.2, n_rows)
    errors = 0.3 * features["x1"] + ((features["x0"] == "a") & (features["x2"] > 0.5))
    y = (log_odds + errors > random.logistic(size=n_rows)).to_numpy(int)
    X = features.assign(score=expit(log_odds))
    return pd.Series(
        {
            "audit_subgroups": cpu_seconds(audit_subgroups, y, X["score"], features),
            "SubgroupCalibrator.fit": cpu_seconds(_subgroup_calibrator().fit, X, y),
            "MCGrad.fit": MCGradCalibrator().fit(X, y).seconds,
        }
    )


class MCGradCalibrator:
    """MCGrad on top of LogitCalibrator, with the interface of SubgroupCalibrator."""

    def fit(self, X: pd.DataFrame, y: Array) -> Self:
        from mcgrad.methods import MCGrad  # Only two parts need it.

        features = X.drop(columns="score")
        self.numbers = features.select_dtypes(["number", "bool"]).columns.tolist()
        self.categories = features.columns.drop(self.numbers).tolist()
        self.score_calibrator = _fit_on_score(X, y)
        table = self._prepare(X).assign(label=y)
        self.model = MCGrad()
        self.seconds = cpu_seconds(
            self.model.fit, table, "score", "label", None, self.categories, self.numbers
        )
        return self

    def predict_proba(self, X: pd.DataFrame) -> Array:
        risk = self.model.predict(self._prepare(X), "score", self.categories, self.numbers)
        return np.c_[1 - risk, risk]

    def _prepare(self, X: pd.DataFrame) -> pd.DataFrame:
        types = dict.fromkeys(self.numbers, float) | dict.fromkeys(self.categories, object)
        return X.astype(types).assign(score=self.score_calibrator.predict_proba(X[["score"]])[:, 1])


def _subgroup_calibrator() -> SubgroupCalibrator:
    return SubgroupCalibrator(scores="score", input="proba")


def _fit_on_score(X: pd.DataFrame, y: Array) -> LogitCalibrator:
    return LogitCalibrator(input="proba").fit(X[["score"]], y)


def _audit_fails(y: Array, proba: Array, X: pd.DataFrame) -> float:
    table = audit_subgroups(y, proba, X.drop(columns="score"), max_findings=1)
    return float(table["p_value"].min() <= 0.05)


def _shuffle_features(X: pd.DataFrame, random: np.random.Generator) -> pd.DataFrame:
    return X.iloc[random.permutation(len(X))].assign(score=X["score"].to_numpy())


def _draw_subgroup(features: pd.DataFrame, random: np.random.Generator) -> Array:
    """A mask of 4% to 8% of the rows, which are like a random row in two columns."""
    while True:
        row = random.integers(len(features))
        members = np.ones(len(features), bool)
        for name in random.choice(features.columns, 2, replace=False):
            column = features[name]
            value = column.iloc[row]
            is_continuous = column.dtype.kind in "if" and column.nunique() > 12
            members &= (column >= value if is_continuous else column == value).to_numpy()
        if 0.04 <= members.mean() <= 0.08:
            return members

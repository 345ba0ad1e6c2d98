"""Compare repairs of drift on the corrupted batches of decision-vector files."""

import warnings
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy.optimize import minimize
from scipy.special import softmax
from sklearn.base import clone
from sklearn.cluster import KMeans
from sklearn.neighbors import NearestNeighbors

import skbacon
from benchmarks import sets
from benchmarks.sets import Array, geometric, log_loss, on_logits, show
from skbacon import DecisionVectors, DriftAdapter

OURS = "DriftAdapter"
_STEADY_BATCHES, _N_CLUSTERS, _BATCH_ROWS = 10, 5, 1000
_N_NEIGHBOURS, _EM_STEPS = 50, 200


class DensityAware:
    """Tomani et al. (2023): a temperature that grows with each layer's distance to its neighbours.

    The neighbours are calibration rows, since the files have no training rows.
    """

    def __init__(self, data: DecisionVectors) -> None:
        self.layer = data.output_layer
        self.ends = np.cumsum([self.layer.weight.shape[1], *(data.inner_layers or {}).values()])
        X, one_hot = data.inputs("val"), np.eye(len(data.class_names))[data.val_labels]
        search = NearestNeighbors(n_neighbors=_N_NEIGHBOURS, metric="cosine")
        self.searches = [clone(search).fit(part) for part in self._split(X)]
        distances, logits = self._distances([None] * len(self.ends)), self._logits(X)

        def brier(weights: Array) -> float:
            proba = softmax(logits / (distances @ weights)[:, None], axis=1)
            return np.square(proba - one_hot).sum(1).mean()

        start = np.r_[1, np.zeros(len(self.ends))]
        self.weights = minimize(brier, start, bounds=[(1e-3, None)] * len(start)).x
        scaled = logits / (distances @ self.weights)[:, None]
        self.scaler = skbacon.TemperatureScaler().fit(scaled, data.val_labels)

    def predict_proba(self, X: Array) -> Array:
        temperatures = self._distances(self._split(X)) @ self.weights
        return self.scaler.predict_proba(self._logits(X) / temperatures[:, None])

    def _split(self, X: Array) -> list[Array]:
        return np.split(X, self.ends[:-1], axis=1)

    def _logits(self, X: Array) -> Array:
        return (X[:, : self.ends[0]] @ self.layer.weight.T + self.layer.bias).astype(float)

    def _distances(self, parts: list[Any]) -> Array:
        pairs = zip(self.searches, parts, strict=True)
        cosines = np.array([search.kneighbors(part)[0][:, -1] for search, part in pairs])
        return np.c_[np.ones(cosines.shape[1]), np.sqrt(2 * cosines.T)]


def expectation_maximisation(proba: Array, source: Array) -> Array:
    """Saerens et al. (2002): blame every change on the class shares."""
    shares = source
    for _ in range(_EM_STEPS):
        adapted = proba * shares / source
        adapted /= adapted.sum(1, keepdims=True)
        shares = adapted.mean(0)
    return adapted


def batches(data: DecisionVectors) -> Iterator[tuple[str, str, Array, Array]]:
    """What has changed in each batch, its name, its rows and their labels."""
    random, n_classes = np.random.default_rng(0), len(data.class_names)
    for name, X, y in zip(data.drift_names, data.inputs("drift"), data.drift_labels, strict=True):
        yield "natural" if name.startswith("natural") else "inputs", name, X, y
        rows = sets.redraw_shares(y, n_classes, random)
        yield "both", name, X[rows], y[rows]
    X, y = data.inputs("test"), data.test_labels
    for draw in range(_STEADY_BATCHES):
        rows = random.permutation(len(y))[:_BATCH_ROWS]
        yield "none", str(draw), X[rows], y[rows]
        rows = random.permutation(np.flatnonzero(sets.redraw_shares(y, n_classes, random)))
        yield "priors", str(draw), X[rows[:_BATCH_ROWS]], y[rows[:_BATCH_ROWS]]
    # The probabilities of these stay right, since only their inputs picked them.
    clusters = KMeans(_N_CLUSTERS, random_state=0).fit_predict(data.test_features)
    for cluster in range(_N_CLUSTERS):
        rows = random.permutation(np.flatnonzero(clusters == cluster))[:_BATCH_ROWS]
        yield "cluster", str(cluster), X[rows], y[rows]


def drift(data: DecisionVectors) -> pd.DataFrame:
    """A row for each batch and method."""
    if data.drift_names is None:
        return pd.DataFrame()
    width, source = data.val_features.shape[1], pd.Series(data.val_labels).value_counts(True)
    scaler, density_aware = on_logits(skbacon.TemperatureScaler, data), DensityAware(data)
    full, logit = geometric(data), on_logits(skbacon.LogitCalibrator, data)
    plain = geometric(replace(data, inner=None, inner_layers=None))
    # ATC (Garg et al., 2022) counts the rows above the confidence that splits off the errors.
    known = scaler.predict_proba(data.val_features)
    threshold = np.quantile(known.max(1), np.mean(known.argmax(1) != data.val_labels))

    rows = []
    for change, name, X, y in batches(data):
        scaled = scaler.predict_proba(vectors := X[:, :width])
        results = {
            "Temperature": (scaled, {"estimate": scaled.max(1).mean()}),
            "ATC": (scaled, {"estimate": np.mean(scaled.max(1) > threshold)}),
            "Density-aware": (density_aware.predict_proba(X), {}),
            "EM": (expectation_maximisation(scaled, source.sort_index().to_numpy()), {}),
            "Geometric": (full.predict_proba(X), {}),
            OURS: _adapted(full, X),
            f"{OURS}, no inner layers": _adapted(plain, vectors),
            f"{OURS} on Logit": _adapted(logit, vectors),
        }
        for method, (proba, more) in results.items():
            figures = {
                "log_loss": log_loss(proba, y),
                "ece": skbacon.expected_calibration_error(
                    y, proba, labels=scaler.classes_, n_bins=10
                ),
                "accuracy": np.mean(proba.argmax(1) == y),
            }
            rows.append({"change": change, "batch": name, "method": method} | figures | more)
    return pd.DataFrame(rows)


def _adapted(model: Any, X: Array) -> tuple[Array, dict[str, Any]]:
    adapter = DriftAdapter(model).fit(X)
    low, high = adapter.expected_accuracy_interval_
    found = {"estimate": adapter.expected_accuracy_, "low": low, "high": high}
    return adapter.predict_proba(X), found | {"found": adapter.drift_}


def main() -> None:
    warnings.filterwarnings("ignore", "These rows cannot tell")
    for _, table, _ in sets.run_parts(__doc__, {"drift": drift}):
        table["miss"] = (table["estimate"] - table["accuracy"]).abs()
        for change, rows in table.groupby("change", sort=False):
            means = rows.groupby(["set", "method"], sort=False).mean(numeric_only=True)
            loss = means["log_loss"].unstack(sort=False)
            gain = 100 * (loss.div(loss["Temperature"], axis=0) - 1)
            show(f"{change}: log loss against temperature scaling (%)", gain, 1)
            for key, title in {"ece": "ECE", "accuracy": "accuracy", "miss": "its error"}.items():
                show(f"{change}: {title}", means[key].dropna().unstack(sort=False), 3)
        loss = table.pivot_table("log_loss", ["change", "set", "batch"], "method")
        changes = (100 * (loss[OURS] / loss["Geometric"] - 1)).groupby("change")
        print("\nEach batch's log loss against no adapting (%)\n")
        print(changes.describe().to_markdown(floatfmt=".1f"))
        ours = table.dropna(subset="found")
        is_covered = ours["accuracy"].between(ours["low"], ours["high"])
        summary = pd.get_dummies(ours["found"]).assign(
            covered=is_covered, half_width=(ours["high"] - ours["low"]) / 2
        )
        groups = summary.groupby([ours["method"], ours["change"]])
        print("\nWhat was found, and the interval's coverage\n")
        print(groups.mean().assign(batches=groups.size()).to_markdown(floatfmt=".3f"))


if __name__ == "__main__":
    main()

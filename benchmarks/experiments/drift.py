"""Compare repairs of drift on the corrupted batches of decision-vector files."""

import warnings
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy.optimize import minimize
from scipy.special import softmax
from sklearn.base import clone
from sklearn.cluster import KMeans
from sklearn.neighbors import NearestNeighbors

from benchmarks import Array, cli
from benchmarks.experiments.peers import atc_accuracy
from benchmarks.experiments.scoring import accuracy, log_loss, percent_change
from benchmarks.experiments.vector_files import (
    draw_label_shift,
    fit_geometric,
    fit_logit,
    fit_temperature,
    run_parts,
)
from skbacon import (
    DecisionVectors,
    DriftAdapter,
    PriorAdapter,
    TemperatureScaler,
    expected_calibration_error,
)

_N_DRAWS = 10
_N_PARTS = 5
_BATCH_ROWS = 1000
_N_NEIGHBOURS = 50
_EM_STEPS = 200
_UNADAPTED = {
    "DriftAdapter": "Geometric",
    "PriorAdapter": "Geometric",
    "PriorAdapter, untested": "Temperature",
    "EM": "Temperature",
}


def main(argv: Sequence[str] | None = None) -> None:
    warnings.filterwarnings("ignore", "These rows do not show")
    for part, table in run_parts("drift", __doc__, argv, {"adapters": adapters, "rivals": rivals}):
        if part == "adapters":
            _print_adapters(table)
        else:
            _print_rivals(table)


def adapters(data: DecisionVectors) -> pd.DataFrame:
    """The adapters and what they wrap, with a row for each batch and method."""
    if data.drift_names is None:
        return pd.DataFrame()
    temperature = fit_temperature(data)
    geometric = fit_geometric(data)
    shares = np.bincount(data.val_labels) / len(data.val_labels)
    # Like another library's classifier, temperature scaling keeps nothing to compare rows with.
    untested = PriorAdapter(temperature, source_priors=shares)

    rows = []
    for change, name, X, y in batches(data):
        vectors = X[:, : data.val_features.shape[1]]
        scaled = temperature.predict_proba(vectors)
        results = {
            "Temperature": (scaled, {}),
            "EM": (expectation_maximisation(scaled, shares), {}),
            "PriorAdapter, untested": (untested.fit(vectors).predict_proba(vectors), {}),
            "Geometric": (geometric.predict_proba(X), {}),
            "PriorAdapter": (PriorAdapter(geometric).fit(X).predict_proba(X), {}),
            "DriftAdapter": _adapt(geometric, X),
        }
        rows += _score(change, name, y, results)
    return pd.DataFrame(rows)


def rivals(data: DecisionVectors) -> pd.DataFrame:
    """DriftAdapter beside published methods, on the batches whose inputs were changed."""
    if data.drift_names is None:
        return pd.DataFrame()
    temperature = fit_temperature(data)
    density_aware = DensityAware(data)
    geometric = fit_geometric(data)
    logit = fit_logit(data)
    proba_cal = temperature.predict_proba(data.val_features)

    rows = []
    for change, name, X, y in batches(data):
        if change not in ("inputs", "natural"):
            continue
        vectors = X[:, : data.val_features.shape[1]]
        scaled = temperature.predict_proba(vectors)
        results = {
            "Temperature": (scaled, {"estimate": scaled.max(1).mean()}),
            "ATC": (scaled, {"estimate": atc_accuracy(scaled, proba_cal, data.val_labels)}),
            "Density-aware": (density_aware.predict_proba(X), {}),
            "DriftAdapter": _adapt(geometric, X),
            "DriftAdapter on Logit": _adapt(logit, vectors),
        }
        rows += _score(change, name, y, results)
    return pd.DataFrame(rows)


def batches(data: DecisionVectors) -> Iterator[tuple[str, str, Array, Array]]:
    """What has changed in each batch, its name, its rows and their labels."""
    random = np.random.default_rng(0)
    n_classes = len(data.class_names)
    for name, X, y in zip(data.drift_names, data.inputs("drift"), data.drift_labels, strict=True):
        yield "natural" if name.startswith("natural") else "inputs", name, X, y
        rows = draw_label_shift(y, n_classes, random)
        yield "both", name, X[rows], y[rows]

    X = data.inputs("test")
    y = data.test_labels
    for draw in range(_N_DRAWS):
        rows = random.permutation(len(y))[:_BATCH_ROWS]
        yield "none", str(draw), X[rows], y[rows]
        is_kept = draw_label_shift(y, n_classes, random)
        rows = random.permutation(np.flatnonzero(is_kept))[:_BATCH_ROWS]
        yield "priors", str(draw), X[rows], y[rows]

    # Covariate shift: the rows are picked by their inputs alone, so their probabilities stay right.
    clusters = KMeans(_N_PARTS, random_state=0).fit_predict(data.test_features)
    layer = data.output_layer
    proba = softmax(data.test_features.astype(float) @ layer.weight.T + layer.bias, axis=1)
    fifths = np.argsort(np.argsort(proba.max(1))) * _N_PARTS // len(y)
    queues = random.permutation(n_classes)[proba.argmax(1)] % _N_PARTS
    for change, parts in {"cluster": clusters, "queue": queues, "confidence": fifths}.items():
        for part in np.unique(parts):
            rows = random.permutation(np.flatnonzero(parts == part))[:_BATCH_ROWS]
            yield change, str(part), X[rows], y[rows]


class DensityAware:
    """Tomani et al. (2023): a temperature that grows with each layer's distance to its neighbours.

    The neighbours are calibration rows, since the files have no training rows.
    """

    def __init__(self, data: DecisionVectors) -> None:
        self.layer = data.output_layer
        self.ends = np.cumsum([self.layer.weight.shape[1], *(data.inner_layers or {}).values()])
        X = data.inputs("val")
        search = NearestNeighbors(n_neighbors=_N_NEIGHBOURS, metric="cosine")
        self.searches = [clone(search).fit(vectors) for vectors in self._layers(X)]
        # Given None, a search takes its own rows, and none is its own neighbour.
        distances = self._distances([None] * len(self.ends))
        logits = self._logits(X)
        one_hot = np.eye(len(data.class_names))[data.val_labels]

        def brier(weights: Array) -> float:
            proba = softmax(logits / (distances @ weights)[:, None], axis=1)
            return np.square(proba - one_hot).sum(1).mean()

        start = np.r_[1, np.zeros(len(self.ends))]
        self.weights = minimize(brier, start, bounds=[(1e-3, None)] * len(start)).x
        scaled = logits / (distances @ self.weights)[:, None]
        self.scaler = TemperatureScaler().fit(scaled, data.val_labels)

    def predict_proba(self, X: Array) -> Array:
        temperatures = self._distances(self._layers(X)) @ self.weights
        return self.scaler.predict_proba(self._logits(X) / temperatures[:, None])

    def _layers(self, X: Array) -> list[Array]:
        return np.split(X, self.ends[:-1], axis=1)

    def _logits(self, X: Array) -> Array:
        return (X[:, : self.ends[0]] @ self.layer.weight.T + self.layer.bias).astype(float)

    def _distances(self, layers: list[Any]) -> Array:
        """A column of ones, and each layer's distance to its last neighbour on the unit sphere."""
        pairs = zip(self.searches, layers, strict=True)
        cosine = np.array([search.kneighbors(vectors)[0][:, -1] for search, vectors in pairs])
        return np.c_[np.ones(cosine.shape[1]), np.sqrt(2 * cosine.T)]


def change_in_loss(loss: Any, unadapted: Any) -> Any:
    """In % of the unadapted loss, or of 0.1 if that is more: a share of almost 0 means little."""
    return 100 * (loss - unadapted) / np.maximum(unadapted, 0.1)


def expectation_maximisation(proba: Array, source_shares: Array) -> Array:
    """Saerens et al. (2002): treat any change as label shift."""
    shares = source_shares
    for _ in range(_EM_STEPS):
        adapted = proba * shares / source_shares
        adapted /= adapted.sum(1, keepdims=True)
        shares = adapted.mean(0)
    return adapted


def _adapt(model: Any, X: Array) -> tuple[Array, dict[str, Any]]:
    adapter = DriftAdapter(model).fit(X)
    low, high = adapter.expected_accuracy_interval_
    claims = {"estimate": adapter.expected_accuracy_, "low": low, "high": high}
    return adapter.predict_proba(X), claims | {"found": adapter.drift_}


def _score(
    change: str, name: str, y: Array, results: dict[str, tuple[Array, dict[str, Any]]]
) -> Iterator[dict[str, Any]]:
    """`results` has each method's probabilities, and what it says of the batch without labels."""
    for method, (proba, claims) in results.items():
        classes = np.arange(proba.shape[1])
        figures = {
            "log_loss": log_loss(proba, y),
            "ece": expected_calibration_error(y, proba, labels=classes, n_bins=10),
            "accuracy": accuracy(proba, y),
        }
        yield {"change": change, "batch": name, "method": method} | figures | claims


def _print_rivals(table: pd.DataFrame) -> None:
    table = table.assign(error=(table["estimate"] - table["accuracy"]).abs())
    titles = {"ece": "ECE", "accuracy": "accuracy", "error": "error of the estimated accuracy"}
    for change, rows in table.groupby("change", sort=False):
        means = rows.groupby(["set", "method"], sort=False).mean(numeric_only=True)
        loss = means["log_loss"].unstack(sort=False)
        changes = loss.apply(percent_change, baseline=loss["Temperature"])
        cli.print_with_mean(f"{change}: log loss against temperature scaling (%)", changes, 1)
        for key, title in titles.items():
            cli.print_with_mean(f"{change}: {title}", means[key].dropna().unstack(sort=False), 3)


def _print_adapters(table: pd.DataFrame) -> None:
    loss = table.pivot_table("log_loss", ["change", "set", "batch"], "method")
    for method, plain in _UNADAPTED.items():
        changes = change_in_loss(loss[method], loss[plain]).groupby("change")
        summary = changes.agg(["size", "mean", "median", "max"])
        cli.print_table(f"{method}: each batch's log loss against no adapting (%)", summary, 1)

    adapted = table.dropna(subset="found")
    summary = pd.get_dummies(adapted["found"]).assign(
        covered=adapted["accuracy"].between(adapted["low"], adapted["high"]),
        half_width=(adapted["high"] - adapted["low"]) / 2,
    )
    groups = summary.groupby([adapted["method"], adapted["change"]])
    means = groups.mean().assign(batches=groups.size())
    cli.print_table("What was found, and the interval's coverage", means, 3)

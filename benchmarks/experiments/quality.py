"""Compare calibrators on a folder of decision-vector files."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import log_softmax, softmax
from sklearn.cluster import MiniBatchKMeans
from sklearn.metrics import roc_auc_score
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import normalize

from benchmarks import Array, cli
from benchmarks.experiments.peers import peer_calibrators
from benchmarks.experiments.scoring import log_loss, percent_change
from benchmarks.experiments.vector_files import (
    by_set,
    draw_label_shift,
    fit_geometric,
    fit_logit,
    fit_temperature,
    is_plain_network,
    run_parts,
    without_inner_layers,
)
from skbacon import (
    AngleTransformer,
    BaconClassifier,
    DecisionVectors,
    GeometricCalibrator,
    LogitCalibrator,
    LogitTransformer,
    PriorAdapter,
    TemperatureScaler,
    compare_calibrators,
)

_N_DRAWS = 5
_ABLATION_ROWS = 6000
_FEW_ROWS = (100, 300, 1000)
_TOP_K_ROWS = 300


def main(argv: Sequence[str] | None = None) -> None:
    parts = {
        part.__name__: part for part in (peers, scores, ablation, few_rows, top_k, shift, novelty)
    }
    for part, table in run_parts("quality", __doc__, argv, parts):
        title = parts[part].__doc__
        if part in ("peers", "scores"):
            _print_comparison(title, table)
            continue
        digits = 3 if part in ("shift", "novelty") else 1
        for column in table:
            cli.print_with_mean(f"{title} [{column}]", by_set(table[column]), digits)


def peers(data: DecisionVectors) -> pd.DataFrame:
    """Networks' test rows."""
    if not is_plain_network(data):
        return pd.DataFrame()
    of_vectors = {
        "Geometric": GeometricCalibrator(),
        "Geometric, no inner layers": GeometricCalibrator(inner_layers=[]),
        "BACON": _bacon(),
        "BACON (tempered)": _bacon(normalize="tempered"),
        "BACON (kde, tempered)": _bacon(density="kde", delta=4, normalize="tempered"),
    }
    return _compare(data, of_vectors, peer_calibrators())


def scores(data: DecisionVectors) -> pd.DataFrame:
    """Test rows of the models that give only scores, and of those with two classes."""
    is_binary = len(data.class_names) == 2
    if not (is_binary or data.settings.get("scores_only")):
        return pd.DataFrame()
    return _compare(data, {}, peer_calibrators(binary=is_binary))


def ablation(data: DecisionVectors) -> pd.DataFrame:
    """Log loss against temperature scaling (%) without inner layers, on calibration rows alone."""
    if not is_plain_network(data):
        return pd.DataFrame()
    data = without_inner_layers(data)
    sources = [name for name in fit_geometric(data, slice(100)).weights_ if name != "logits"]
    variants = {"all sources": sources, "no source": []}
    for dropped in sources:
        variants[f"without {dropped}"] = [name for name in sources if name != dropped]

    X = data.val_features[:_ABLATION_ROWS]
    k_means = MiniBatchKMeans(len(X) // 5, init="random", n_init=1, max_iter=5, random_state=0)
    folds_by_kind = {
        "plain": np.random.default_rng(0).permutation(len(X)) % 2,
        "clustered": k_means.fit_predict(normalize(X)) % 2,
    }
    changes = {}
    for kind, folds in folds_by_kind.items():
        losses = {
            name: _two_fold_loss(partial(fit_geometric, evidence=evidence), data, folds)
            for name, evidence in variants.items()
        }
        baseline = _two_fold_loss(fit_temperature, data, folds)
        changes[kind] = percent_change(pd.Series(losses), baseline)
    return pd.DataFrame(changes)


def few_rows(data: DecisionVectors) -> pd.DataFrame:
    """Test log loss against temperature scaling (%), with few calibration rows."""
    if not is_plain_network(data):
        return pd.DataFrame()

    def total_loss(fit: Callable[..., Any], X_test: Array, draws: list[Array]) -> float:
        forecasts = (fit(data, rows).predict_proba(X_test) for rows in draws)
        return sum(log_loss(proba, data.test_labels) for proba in forecasts)

    random = np.random.default_rng(0)
    changes = {}
    for size in _FEW_ROWS:
        draws = [random.permutation(len(data.val_labels))[:size] for _ in range(_N_DRAWS)]
        losses = {
            "Geometric": total_loss(fit_geometric, data.inputs("test"), draws),
            "Logit": total_loss(fit_logit, data.test_features, draws),
        }
        baseline = total_loss(fit_temperature, data.test_features, draws)
        changes[f"{size} rows"] = percent_change(pd.Series(losses), baseline)
    return pd.DataFrame(changes).T


def top_k(data: DecisionVectors) -> pd.DataFrame:
    """Test log loss from the top k, against temperature scaling of all the scores (%)."""
    n_classes = len(data.class_names)
    if not (data.settings.get("scores_only") and 2 < n_classes <= 10):
        return pd.DataFrame()
    rows = slice(_TOP_K_ROWS)
    scaled = fit_temperature(data, rows).predict_proba(data.test_features)
    baseline = log_loss(scaled, data.test_labels)
    changes = {}
    for k in (1, 2, 3):
        for kind in ("log_proba", "proba"):
            model = LogitCalibrator(input=kind, classes=np.arange(n_classes))
            model.fit(_keep_top(data.val_features[rows], k, kind), data.val_labels[rows])
            proba = model.predict_proba(_keep_top(data.test_features, k, kind))
            loss = log_loss(proba, data.test_labels)
            changes[f"{kind}, top {k}"] = percent_change(loss, baseline)
    return pd.DataFrame({"change": changes})


def shift(data: DecisionVectors) -> pd.DataFrame:
    """Geometric's test log loss under label shift, to class shares from a flat Dirichlet."""
    if data.settings.get("scores_only"):
        return pd.DataFrame()
    model = fit_geometric(data)
    X = data.inputs("test")
    y = data.test_labels
    n_classes = len(data.class_names)

    random = np.random.default_rng(0)
    losses = []
    for _ in range(_N_DRAWS):
        rows = draw_label_shift(y, n_classes, random)
        counts = np.bincount(y[rows], minlength=n_classes)
        models = [
            model,
            PriorAdapter(model).fit(X[rows]),
            PriorAdapter(model, priors=counts).fit(X[rows]),
        ]
        losses.append([log_loss(each.predict_proba(X[rows]), y[rows]) for each in models])
    unadapted, estimated, true = np.mean(losses, axis=0)

    before = log_loss(model.predict_proba(X), y)
    after = log_loss(PriorAdapter(model).fit(X).predict_proba(X), y)
    values = {
        "unadapted": unadapted,
        "estimated shares": estimated,
        "true shares": true,
        "share of the gain": (unadapted - estimated) / (unadapted - true),
        "change on all test rows (%)": percent_change(after, before),
    }
    return pd.DataFrame({"log_loss": values})


def novelty(data: DecisionVectors) -> pd.DataFrame:
    """AUROC of test rows against foreign ones."""
    if data.foreign_features is None:
        return pd.DataFrame()
    data = without_inner_layers(data)  # score_samples does not read them.
    X = np.r_[data.test_features, data.foreign_features]
    is_familiar = np.arange(len(X)) < len(data.test_labels)
    ratings = {
        "score_samples": fit_geometric(data).score_samples(X),
        "Temperature's confidence": fit_temperature(data).predict_proba(X).max(1),
    }
    aurocs = {name: roc_auc_score(is_familiar, rating) for name, rating in ratings.items()}
    return pd.DataFrame({"auroc": aurocs})


def _bacon(**options: Any) -> Pipeline:
    return make_pipeline(AngleTransformer(), BaconClassifier(**options))


def _compare(
    data: DecisionVectors, of_vectors: dict[str, Any], peers: dict[str, Any]
) -> pd.DataFrame:
    """Each metric, and its difference from temperature scaling's with a paired interval."""
    of_logits = {"Temperature": TemperatureScaler(), "Logit": LogitCalibrator(), **peers}
    pipelines = {name: make_pipeline(LogitTransformer(), each) for name, each in of_logits.items()}
    return compare_calibrators(
        data.output_layer,
        data.inputs("val"),
        data.val_labels,
        data.inputs("test"),
        data.test_labels,
        calibrators=of_vectors | pipelines,
        baseline="Temperature",
        inner_layers=data.inner_layers,
    )


def _two_fold_loss(fit: Callable[..., Any], data: DecisionVectors, folds: Array) -> float:
    """Fit on each fold of the first calibration rows, and add up the log loss on the other."""
    total = 0.0
    for fold in (0, 1):
        model = fit(data, np.flatnonzero(folds == fold))
        others = np.flatnonzero(folds != fold)
        total += log_loss(model.predict_proba(data.val_features[others]), data.val_labels[others])
    return total


def _keep_top(logits: Array, k: int, kind: str) -> Array:
    """The k largest log-probabilities, as an API shows them, or rescaled to sum to 1."""
    logs = log_softmax(logits, axis=1)
    shown = np.where(logs >= np.sort(logs)[:, [-k]], logs, -np.inf)
    return softmax(shown, axis=1) if kind == "proba" else shown


def _print_comparison(title: str, table: pd.DataFrame) -> None:
    for metric in ("log_loss", "brier", "ece", "ece_diff_low", "ece_null", "ace", "accuracy"):
        cli.print_with_mean(f"{title} [{metric}]", by_set(table[metric]), 4)
    baseline = by_set(table["log_loss"])["Temperature"]
    for column in ("log_loss_diff", "log_loss_diff_low", "log_loss_diff_high"):
        changes = 100 * by_set(table[column]).div(baseline, axis=0)
        cli.print_with_mean(f"{title} [{column}, in % of temperature scaling's]", changes, 1)

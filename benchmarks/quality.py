"""Compare calibrators on a folder of decision-vector files."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial, wraps
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import log_softmax, softmax
from sklearn.cluster import MiniBatchKMeans
from sklearn.metrics import roc_auc_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import normalize

import skbacon
from benchmarks import sets
from benchmarks.peers import BINARY_PEERS, PEERS
from benchmarks.sets import Part, geometric, log_loss, on_logits, show, spread
from skbacon import (
    AngleTransformer,
    BaconClassifier,
    DecisionVectors,
    GeometricCalibrator,
    LogitCalibrator,
    LogitTransformer,
    PriorAdapter,
    TemperatureScaler,
)

_DRAWS, _ABLATION_ROWS, _API_ROWS = 5, 6000, 300
_temperature = partial(on_logits, TemperatureScaler)


def _of_networks(part: Part) -> Part:
    """Skip the files that hold only scores, or whose test rows have other class shares."""

    @wraps(part)
    def guarded(data: DecisionVectors) -> pd.DataFrame:
        is_other = data.settings.get("scores_only") or data.settings.get("other_test_shares")
        return pd.DataFrame() if is_other else part(data)

    return guarded


@_of_networks
def peers(data: DecisionVectors) -> pd.DataFrame:
    """Networks' test rows."""
    calibrators = {
        "Geometric": GeometricCalibrator(inner_layers=data.inner_layers),
        "Geometric, no inner layers": GeometricCalibrator(inner_layers=[]),
        "BACON": make_pipeline(AngleTransformer(), BaconClassifier()),
        "BACON (kde)": make_pipeline(AngleTransformer(), BaconClassifier(density="kde", delta=4)),
    }
    return _compare(data, calibrators, PEERS)


def scores(data: DecisionVectors) -> pd.DataFrame:
    """Test rows of the models that give only scores, and of those with two classes."""
    is_binary = len(data.class_names) == 2
    if not (is_binary or data.settings.get("scores_only")):
        return pd.DataFrame()
    return _compare(data, {}, PEERS | BINARY_PEERS if is_binary else PEERS)


@_of_networks
def ablation(data: DecisionVectors) -> pd.DataFrame:
    """Log loss against temperature scaling (%) without inner layers, on calibration rows alone."""
    data = replace(data, inner=None, inner_layers=None)
    X, y = data.val_features[:_ABLATION_ROWS], data.val_labels[:_ABLATION_ROWS]
    sources = list(geometric(data, slice(100)).weights_)[1:]
    variants = {"all sources": sources, "no source": []}
    variants |= {f"without {out}": [name for name in sources if name != out] for out in sources}
    clusters = MiniBatchKMeans(len(y) // 5, init="random", n_init=1, max_iter=5, random_state=0)
    shuffled = np.random.default_rng(0).permutation(len(y))
    changes = {}
    for kind, units in (("plain", shuffled), ("clustered", clusters.fit_predict(normalize(X)))):
        folds = [np.flatnonzero(units % 2 == half) for half in (0, 1)]

        def loss(fit: Callable[..., Any], folds: Any = folds, **options: Any) -> float:
            pairs = zip(folds, folds[::-1], strict=True)
            return sum(
                log_loss(fit(data, a, **options).predict_proba(X[b]), y[b]) for a, b in pairs
            )

        losses = {name: loss(geometric, evidence=kept) for name, kept in variants.items()}
        changes[kind] = 100 * (pd.Series(losses) / loss(_temperature) - 1)
    return pd.DataFrame(changes)


@_of_networks
def few_rows(data: DecisionVectors) -> pd.DataFrame:
    """Test log loss against temperature scaling (%), with few calibration rows."""
    random, changes = np.random.default_rng(0), {}
    methods = {
        "Temperature": (_temperature, data.test_features),
        "Geometric": (geometric, data.inputs("test")),
        "Logit": (partial(on_logits, LogitCalibrator), data.test_features),
    }
    for size in 100, 300, 1000:
        draws = [random.permutation(len(data.val_labels))[:size] for _ in range(_DRAWS)]
        losses = pd.Series(
            {
                name: sum(log_loss(fit(data, r).predict_proba(X), data.test_labels) for r in draws)
                for name, (fit, X) in methods.items()
            }
        )
        changes[f"{size} rows"] = 100 * (losses / losses.pop("Temperature") - 1)
    return pd.DataFrame(changes).T.dropna(axis=1)


def top_k(data: DecisionVectors) -> pd.DataFrame:
    """Test log loss from the top k, against temperature scaling of all the scores (%)."""
    n_classes, rows = len(data.class_names), slice(_API_ROWS)
    if not (data.settings.get("scores_only") and 2 < n_classes <= 10):
        return pd.DataFrame()
    logs = [log_softmax(each, axis=1) for each in (data.val_features[rows], data.test_features)]
    whole = log_loss(_temperature(data, rows).predict_proba(data.test_features), data.test_labels)
    changes = {}
    for k in 1, 2, 3:
        shown = [np.where(each >= np.sort(each)[:, [-k]], each, -np.inf) for each in logs]
        for kind, read in ("log_proba", np.asarray), ("proba", partial(softmax, axis=1)):
            model = LogitCalibrator(input=kind, classes=np.arange(n_classes))
            proba = model.fit(read(shown[0]), data.val_labels[rows]).predict_proba(read(shown[1]))
            changes[f"{kind}, top {k}"] = 100 * (log_loss(proba, data.test_labels) / whole - 1)
    return pd.DataFrame({"change": changes})


def shift(data: DecisionVectors) -> pd.DataFrame:
    """Geometric's test log loss when the class shares are redrawn from a flat Dirichlet."""
    if data.settings.get("scores_only"):
        return pd.DataFrame()
    random, model, losses = np.random.default_rng(0), geometric(data), []
    X, y, n_classes = data.inputs("test"), data.test_labels, len(data.class_names)
    for _ in range(_DRAWS):
        rows = sets.redraw_shares(y, n_classes, random)
        true = np.bincount(y[rows], minlength=n_classes)
        adapters = (PriorAdapter(model, priors=priors).fit(X[rows]) for priors in (None, true))
        losses.append([log_loss(m.predict_proba(X[rows]), y[rows]) for m in (model, *adapters)])
    plain, estimated, told = np.mean(losses, axis=0)
    before, after = (log_loss(m.predict_proba(X), y) for m in (model, PriorAdapter(model).fit(X)))
    values = {
        "unadapted": plain,
        "estimated shares": estimated,
        "true shares": told,
        "share of the gain": (plain - estimated) / (plain - told),
        "change on all test rows (%)": 100 * (after / before - 1),
    }
    return pd.DataFrame({"log_loss": values})


def novelty(data: DecisionVectors) -> pd.DataFrame:
    """AUROC of test rows against foreign ones."""
    if data.foreign_features is None:
        return pd.DataFrame()
    data = replace(data, inner=None, inner_layers=None)  # Familiarity does not read them.
    X = np.r_[data.test_features, data.foreign_features]
    is_familiar = np.arange(len(X)) < len(data.test_labels)
    signs = {
        "score_samples": geometric(data).score_samples(X),
        "Temperature's confidence": _temperature(data).predict_proba(X).max(1),
    }
    return pd.DataFrame({"auroc": {k: roc_auc_score(is_familiar, v) for k, v in signs.items()}})


PARTS = {part.__name__: part for part in (peers, scores, ablation, few_rows, top_k, shift, novelty)}


def _compare(data: DecisionVectors, own: dict[str, Any], others: dict[str, Any]) -> pd.DataFrame:
    """Each metric, and its difference from temperature scaling's with a paired interval."""
    of_scores = {"Temperature": TemperatureScaler(), "Logit": LogitCalibrator(), **others}
    calibrators = own | {k: make_pipeline(LogitTransformer(), v) for k, v in of_scores.items()}
    return skbacon.compare_calibrators(
        data.output_layer,
        *(data.inputs("val"), data.val_labels, data.inputs("test"), data.test_labels),
        calibrators=calibrators,
        baseline="Temperature",
        inner_layers=data.inner_layers,
    )


def main() -> None:
    for part, table, _ in sets.run_parts(__doc__, PARTS):
        title = PARTS[part].__doc__
        if part not in ("peers", "scores"):
            digits = 3 if part in ("shift", "novelty") else 1
            for column in table:
                show(f"{title} [{column}]", spread(table[column]), digits)
            continue
        for metric in "log_loss", "brier", "ece", "ece_diff_low", "ece_null", "ace", "accuracy":
            show(f"{title} [{metric}]", spread(table[metric]), 4)
        baseline = spread(table["log_loss"])["Temperature"]
        for column in "log_loss_diff", "log_loss_diff_low", "log_loss_diff_high":
            change = 100 * spread(table[column]).div(baseline, axis=0)
            show(f"{title} [{column}, in % of temperature scaling's]", change, 1)


if __name__ == "__main__":
    main()

"""Compare calibrators on a folder of decision-vector files."""

import argparse
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.cluster import MiniBatchKMeans
from sklearn.metrics import log_loss, roc_auc_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import normalize

import skbacon
from benchmarks.peers import PEERS
from skbacon import (
    AngleTransformer,
    BaconClassifier,
    DecisionVectors,
    GeometricCalibrator,
    LogitTransformer,
    TemperatureScaler,
)

_DRAWS = 5


def peers(data: DecisionVectors) -> pd.DataFrame:
    """Test-row metrics, and their differences from temperature scaling with paired intervals."""
    calibrators = {
        "Temperature": make_pipeline(LogitTransformer(), TemperatureScaler()),
        "BACON": make_pipeline(AngleTransformer(), BaconClassifier()),
        "BACON (kde)": make_pipeline(AngleTransformer(), BaconClassifier(density="kde", delta=4)),
        "Geometric": GeometricCalibrator(),
    }
    calibrators |= {name: make_pipeline(LogitTransformer(), peer) for name, peer in PEERS.items()}
    rows = data.val_features, data.val_labels, data.test_features, data.test_labels
    return skbacon.compare_calibrators(
        data.output_layer, *rows, calibrators=calibrators, baseline="Temperature"
    )


def ablation(data: DecisionVectors) -> pd.DataFrame:
    """Log loss against temperature scaling (%), by two folds of the calibration rows alone."""
    X, y = data.val_features[:6000], data.val_labels[:6000]
    sources = list(_geometric(data, slice(100)).weights_)[1:]
    variants = {"all sources": sources, "no source": []}
    variants |= {f"without {out}": [name for name in sources if name != out] for out in sources}
    clusters = MiniBatchKMeans(len(y) // 5, init="random", n_init=1, max_iter=5, random_state=0)
    shuffled = np.random.default_rng(0).permutation(len(y))
    changes = {}
    for kind, units in (("plain", shuffled), ("clustered", clusters.fit_predict(normalize(X)))):
        folds = [np.flatnonzero(units % 2 == half) for half in (0, 1)]

        def loss(fit: Callable[..., Any], folds: Any = folds, **options: Any) -> float:
            pairs = zip(folds, folds[::-1], strict=True)
            return sum(_loss(fit(data, a, **options), X[b], y[b]) for a, b in pairs)

        losses = {name: loss(_geometric, evidence=kept) for name, kept in variants.items()}
        changes[kind] = 100 * (pd.Series(losses) / loss(_temperature) - 1)
    return pd.DataFrame(changes)


def few_rows(data: DecisionVectors) -> pd.DataFrame:
    """Geometric's test log loss against temperature scaling (%), with few calibration rows."""
    random, changes = np.random.default_rng(0), {}
    for size in 100, 300, 1000:
        draws = [random.permutation(len(data.val_labels))[:size] for _ in range(_DRAWS)]
        ours, theirs = (
            sum(_loss(fit(data, rows), data.test_features, data.test_labels) for rows in draws)
            for fit in (_geometric, _temperature)
        )
        changes[f"{size} rows"] = 100 * (ours / theirs - 1)
    return pd.DataFrame({"change": changes})


def shift(data: DecisionVectors) -> pd.DataFrame:
    """Geometric's test log loss when the class shares are redrawn from a flat Dirichlet."""
    random, model, losses = np.random.default_rng(0), _geometric(data), []
    for _ in range(_DRAWS):
        chance = random.dirichlet(np.ones(len(model.classes_)))[data.test_labels]
        rows = random.random(len(chance)) < chance / chance.max()
        X, y = data.test_features[rows], data.test_labels[rows]
        true = np.bincount(y, minlength=len(model.classes_))
        adapters = (skbacon.PriorAdapter(model, priors=priors).fit(X) for priors in (None, true))
        losses.append([_loss(each, X, y) for each in (model, *adapters)])
    plain, estimated, told = np.mean(losses, axis=0)
    values = [plain, estimated, told, (plain - estimated) / (plain - told)]
    index = ["unadapted", "estimated shares", "true shares", "share of the gain"]
    return pd.DataFrame({"log_loss": values}, index)


def novelty(data: DecisionVectors) -> pd.DataFrame:
    """AUROC of test rows against foreign ones."""
    if data.foreign_features is None:
        return pd.DataFrame()
    X = np.r_[data.test_features, data.foreign_features]
    is_familiar = np.arange(len(X)) < len(data.test_labels)
    scores = {
        "score_samples": _geometric(data).score_samples(X),
        "Temperature's confidence": _temperature(data).predict_proba(X).max(1),
    }
    return pd.DataFrame({"auroc": {k: roc_auc_score(is_familiar, v) for k, v in scores.items()}})


PARTS = {part.__name__: part for part in (peers, ablation, few_rows, shift, novelty)}


def _geometric(data: DecisionVectors, rows: Any = slice(None), **options: Any) -> Any:
    model = GeometricCalibrator(data.output_layer, classes=_classes(data), **options)
    return model.fit(data.val_features[rows], data.val_labels[rows])


def _temperature(data: DecisionVectors, rows: Any = slice(None)) -> Any:
    scaler = TemperatureScaler(classes=_classes(data))
    model = make_pipeline(LogitTransformer(data.output_layer), scaler)
    return model.fit(data.val_features[rows], data.val_labels[rows])


def _classes(data: DecisionVectors) -> NDArray[Any]:
    return np.arange(len(data.class_names))


def _loss(model: Any, X: NDArray[Any], y: NDArray[Any]) -> float:
    return log_loss(y, model.predict_proba(X), labels=model.classes_)


def _print(title: str, by_set: pd.DataFrame, digits: int) -> None:
    table = by_set.assign(mean=by_set.mean(axis=1))
    print(f"\n{title}\n\n{table.to_markdown(floatfmt=f'.{digits}f')}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="holds .npz files, as build_sets writes")
    parser.add_argument(
        "--out", type=Path, required=True, help="for CSV files; finished ones are kept"
    )
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    args = parser.parse_args()
    if not (paths := sorted(args.folder.glob("*.npz"))):
        parser.error(f"{args.folder} has no .npz file")
    args.out.mkdir(parents=True, exist_ok=True)
    # Small draws lack classes on purpose.
    warnings.filterwarnings("ignore", "These classes have no calibration rows")

    for part in args.parts:
        tables = {}
        for path in paths:
            saved = args.out / f"{part}-{path.stem}.csv"
            if not saved.exists() or saved.stat().st_mtime < path.stat().st_mtime:
                print(f"{part}: {path.stem}", flush=True)
                PARTS[part](skbacon.load_decision_vectors(path)).to_csv(saved)
            if len(table := pd.read_csv(saved, index_col=0)):
                tables[path.stem] = table
        if not tables:
            continue
        wide = pd.concat(tables, axis=1).swaplevel(axis=1)
        if part != "peers":
            for column in wide.columns.unique(0):
                _print(
                    f"{PARTS[part].__doc__} [{column}]",
                    wide[column],
                    3 if part in ("shift", "novelty") else 1,
                )
            continue
        for metric in "log_loss", "brier", "ece", "ace", "accuracy":
            _print(metric, wide[metric], 4)
        for end in "", "_low", "_high":
            change = 100 * wide[f"log_loss_diff{end}"] / wide["log_loss"].loc["Temperature"]
            _print(f"log_loss_diff{end}, in % of temperature scaling's", change, 1)


if __name__ == "__main__":
    main()

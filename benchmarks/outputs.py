"""Calibrate tokens, a language model's answers, pixels and label sets, beside the usual methods."""

import argparse
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from scipy.special import expit, softmax
from sklearn.linear_model import LogisticRegression

import skbacon
from benchmarks import output_tasks
from benchmarks.sets import Array
from benchmarks.sources import Sources, add_source_flags
from skbacon import DenseCalibrator, MultilabelCalibrator, TemperatureScaler

_N_BOOTSTRAP = 1000
# Pixels are scored, and their temperature is fitted, on every so many.
_PIXEL_STEP = 13


def tokens(sources: Sources) -> pd.DataFrame:
    """BERT's named entities."""
    network, known, test = output_tasks.named_entities(sources)

    def run(loader: Any) -> tuple[list[Array], list[Array]]:
        with torch.no_grad():
            batches = [(batch.pop("labels"), network(**batch).logits) for batch in loader]
        labels, logits = (
            [row.numpy() for each in part for row in each] for part in zip(*batches, strict=True)
        )
        return logits, labels

    (logits, y), (test_logits, y_test) = run(known.X), run(test.X)
    classes = np.arange(network.config.num_labels)
    of_vectors = DenseCalibrator(network, classes=classes).fit(known.X).predict_proba(test.X)
    of_scores = DenseCalibrator().fit(logits, y).predict_proba(test_logits)
    groups = np.repeat(np.arange(len(y_test)), [len(each) for each in y_test])
    y, y_test, logits, test_logits = map(np.concatenate, (y, y_test, logits, test_logits))
    forecasts = _of_logits(logits[y >= 0], y[y >= 0], test_logits)
    forecasts |= _dense(np.concatenate(of_scores), np.concatenate(of_vectors))
    return _score(forecasts, y_test, groups, y_test >= 0)


def answers(sources: Sources) -> pd.DataFrame:
    """FLAN-T5's multiple-choice answers."""
    network, letters, known, test = output_tasks.multiple_choice(sources)
    to_logits = skbacon.LogitTransformer(network, outputs=letters, position="last")
    logits, test_logits = to_logits.fit_transform(known.X), to_logits.transform(test.X)
    geometric = skbacon.GeometricCalibrator(network, outputs=letters, position="last").fit(*known)
    forecasts = _of_logits(logits, known.y, test_logits) | {
        "LogitCalibrator": skbacon.LogitCalibrator()
        .fit(logits, known.y)
        .predict_proba(test_logits),
        "GeometricCalibrator": geometric.predict_proba(test.X),
    }
    return _score(forecasts, np.searchsorted(geometric.classes_, test.y), np.arange(len(test.y)))


def pixels(sources: Sources) -> pd.DataFrame:
    """A U-Net's street scenes."""
    network, known, test = output_tasks.segmentation(sources)
    with torch.no_grad():
        logits, test_logits = (
            torch.cat([network(x) for x in torch.tensor(each.X).split(8)]).numpy()
            for each in (known, test)
        )

    def some(values: Array) -> Array:
        """Every so many pixels as rows. All of them would only take longer."""
        last = np.moveaxis(values, 1, -1) if values.ndim == 4 else values
        return last.reshape(-1, *last.shape[3:])[::_PIXEL_STEP].copy()

    options, y, y_test = (
        {"class_axis": 1, "ignore_index": output_tasks.VOID},
        some(known.y),
        some(test.y),
    )
    is_known = y != output_tasks.VOID
    forecasts = _of_logits(some(logits)[is_known], y[is_known], some(test_logits))
    forecasts |= _dense(
        some(DenseCalibrator(**options).fit(logits, known.y).predict_proba(test_logits)),
        some(DenseCalibrator(network, **options).fit(*known).predict_proba(test.X)),
    )
    runs = np.arange(len(test.y)) // output_tasks.RUN_OF_FRAMES
    groups = some(np.broadcast_to(runs[:, None, None], test.y.shape))
    return _score(forecasts, y_test, groups, y_test != output_tasks.VOID)


def labels(sources: Sources) -> pd.DataFrame:
    """The emotions of comments. Each label of each row counts as a binary forecast."""
    network, known, test = output_tasks.emotions(sources)
    with torch.no_grad():
        logits, test_logits = (network(torch.tensor(each.X)).numpy() for each in (known, test))
    scaler, platt = TemperatureScaler().fit(logits.ravel(), known.y.ravel()), []
    for column, y in enumerate(known.y.T):
        model = LogisticRegression(C=1e6).fit(logits[:, [column]], y)
        platt.append(model.predict_proba(test_logits[:, [column]])[:, 1])
    forecasts = {
        "Raw": expit(test_logits.astype(float)),
        "Temperature": expit(test_logits.astype(float) / scaler.temperature_),
        "Platt, each label": np.stack(platt, axis=1),
        "MultilabelCalibrator, scores": MultilabelCalibrator()
        .fit(logits, known.y)
        .predict_proba(test_logits),
        "MultilabelCalibrator, network": MultilabelCalibrator(network)
        .fit(*known)
        .predict_proba(test.X),
    }
    pairs = {name: np.c_[1 - each.ravel(), each.ravel()] for name, each in forecasts.items()}
    return _score(pairs, test.y.ravel(), np.arange(len(test.y)).repeat(test.y.shape[1]))


PARTS = {part.__name__: part for part in (tokens, answers, pixels, labels)}


def _of_logits(logits: Array, y: Array, test_logits: Array) -> dict[str, Array]:
    scaled = TemperatureScaler().fit(logits, y).predict_proba(test_logits)
    return {"Raw": softmax(test_logits.astype(float), axis=1), "Temperature": scaled}


def _dense(of_scores: Array, of_vectors: Array) -> dict[str, Array]:
    return {"DenseCalibrator, scores": of_scores, "DenseCalibrator, network": of_vectors}


def _score(
    forecasts: dict[str, Array], y: Array, groups: Array, kept: Any = slice(None)
) -> pd.DataFrame:
    """The metrics, and the log loss against temperature scaling's as the groups are resampled."""
    y, groups, rows = y[kept].astype(int), pd.factorize(groups[kept])[0], {}
    forecasts = {name: proba[kept] for name, proba in forecasts.items()}
    totals = {
        name: np.bincount(groups, -np.log(proba[np.arange(len(y)), y].astype(float).clip(1e-15)))
        for name, proba in forecasts.items()
    }
    n_groups, baseline = groups.max() + 1, totals["Temperature"]
    draws = np.random.default_rng(0).integers(n_groups, size=(_N_BOOTSTRAP, n_groups))
    for name, proba in forecasts.items():
        changes = 100 * (totals[name][draws].sum(1) / baseline[draws].sum(1) - 1)
        rows[name] = {
            "log loss": totals[name].sum() / len(y),
            "against temperature (%)": 100 * (totals[name].sum() / baseline.sum() - 1),
            "low": np.quantile(changes, 0.025),
            "high": np.quantile(changes, 0.975),
            "ECE": skbacon.expected_calibration_error(y, proba),
            "accuracy": np.mean(proba.argmax(1) == y),
            "groups": n_groups,
        }
    return pd.DataFrame(rows).T


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, required=True, help="finished CSV files in it are kept")
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    add_source_flags(parser)
    args = parser.parse_args()
    args.out.mkdir(parents=True, exist_ok=True)
    for part in args.parts:
        if not (saved := args.out / f"{part}.csv").exists():
            PARTS[part](Sources(args.data, args.cache)).to_csv(saved)
        table = pd.read_csv(saved, index_col=0).to_markdown(floatfmt=".4f")
        print(f"\n{PARTS[part].__doc__}\n\n{table}", flush=True)


if __name__ == "__main__":
    main()

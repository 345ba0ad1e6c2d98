"""Calibrate tokens, a language model's answers, pixels and label sets, beside the usual methods."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import torch
from scipy.special import expit, softmax
from sklearn.linear_model import LogisticRegression

from benchmarks import Array, cli
from benchmarks.datasets import outputs as tasks
from benchmarks.datasets.sources import Sources, add_source_flags
from benchmarks.experiments.scoring import accuracy, percent_change
from skbacon import (
    DenseCalibrator,
    GeometricCalibrator,
    LogitCalibrator,
    LogitTransformer,
    MultilabelCalibrator,
    TemperatureScaler,
    expected_calibration_error,
)

_N_BOOTSTRAP = 1000
# One pixel in so many is scored, and fits the temperature. All of them would only take longer.
_PIXEL_STEP = 13


def main(argv: Sequence[str] | None = None) -> None:
    parts = {part.__name__: part for part in (tokens, answers, pixels, labels)}
    parser = cli.make_parser("outputs", __doc__, parts)
    cli.add_output_folder(parser, "for the CSV files; finished ones are kept")
    add_source_flags(parser)
    args = parser.parse_args(argv)
    args.out.mkdir(parents=True, exist_ok=True)

    for part in args.parts:
        saved = args.out / f"{part}.csv"
        if not saved.exists():
            parts[part](Sources(args.data, args.cache)).to_csv(saved)
        cli.print_table(parts[part].__doc__, pd.read_csv(saved, index_col=0), 4)


def tokens(sources: Sources) -> pd.DataFrame:
    """BERT's named entities."""
    network, cal, test = tasks.named_entities(sources)
    logits, y = _run_on_sentences(network, cal.X)
    test_logits, y_test = _run_on_sentences(network, test.X)
    of_scores = DenseCalibrator().fit(logits, y)
    of_network = DenseCalibrator(network, classes=np.arange(network.config.num_labels)).fit(cal.X)

    logits = np.concatenate(logits)
    y = np.concatenate(y)
    forecasts = _baselines(logits[y >= 0], y[y >= 0], np.concatenate(test_logits)) | {
        "DenseCalibrator, scores": np.concatenate(of_scores.predict_proba(test_logits)),
        "DenseCalibrator, network": np.concatenate(of_network.predict_proba(test.X)),
    }
    sentences = np.repeat(np.arange(len(y_test)), [len(each) for each in y_test])
    y_test = np.concatenate(y_test)
    return _score(forecasts, y_test, sentences, y_test >= 0)


def answers(sources: Sources) -> pd.DataFrame:
    """FLAN-T5's multiple-choice answers."""
    network, letters, cal, test = tasks.multiple_choice(sources)
    to_logits = LogitTransformer(network, outputs=letters, position="last")
    logits = to_logits.fit_transform(cal.X)
    test_logits = to_logits.transform(test.X)
    geometric = GeometricCalibrator(network, outputs=letters, position="last").fit(cal.X, cal.y)
    forecasts = _baselines(logits, cal.y, test_logits) | {
        "LogitCalibrator": LogitCalibrator().fit(logits, cal.y).predict_proba(test_logits),
        "GeometricCalibrator": geometric.predict_proba(test.X),
    }
    return _score(forecasts, np.searchsorted(geometric.classes_, test.y), np.arange(len(test.y)))


def pixels(sources: Sources) -> pd.DataFrame:
    """A U-Net's street scenes."""
    network, cal, test = tasks.segmentation(sources)
    with torch.no_grad():
        logits = torch.cat([network(x) for x in torch.tensor(cal.X).split(8)]).numpy()
        test_logits = torch.cat([network(x) for x in torch.tensor(test.X).split(8)]).numpy()
    options = {"class_axis": 1, "ignore_index": tasks.VOID}
    of_scores = DenseCalibrator(**options).fit(logits, cal.y)
    of_network = DenseCalibrator(network, **options).fit(cal.X, cal.y)

    y = _some_pixels(cal.y)
    has_label = y != tasks.VOID
    forecasts = _baselines(_some_pixels(logits)[has_label], y[has_label], _some_pixels(test_logits))
    forecasts["DenseCalibrator, scores"] = _some_pixels(of_scores.predict_proba(test_logits))
    forecasts["DenseCalibrator, network"] = _some_pixels(of_network.predict_proba(test.X))

    runs = np.arange(len(test.y)) // tasks.RUN_OF_FRAMES
    groups = _some_pixels(np.broadcast_to(runs[:, None, None], test.y.shape))
    y_test = _some_pixels(test.y)
    return _score(forecasts, y_test, groups, y_test != tasks.VOID)


def labels(sources: Sources) -> pd.DataFrame:
    """The emotions of comments. Each label of each row counts as a binary forecast."""
    network, cal, test = tasks.emotions(sources)
    with torch.no_grad():
        logits = network(torch.tensor(cal.X)).numpy()
        test_logits = network(torch.tensor(test.X)).numpy()
    scaler = TemperatureScaler().fit(logits.ravel(), cal.y.ravel())
    platt = []
    for column, y in enumerate(cal.y.T):
        model = LogisticRegression(C=1e6).fit(logits[:, [column]], y)
        platt.append(model.predict_proba(test_logits[:, [column]])[:, 1])
    of_scores = MultilabelCalibrator().fit(logits, cal.y)
    of_network = MultilabelCalibrator(network).fit(cal.X, cal.y)
    risks = {
        "Raw": expit(test_logits.astype(float)),
        "Temperature": expit(test_logits.astype(float) / scaler.temperature_),
        "Platt, each label": np.stack(platt, axis=1),
        "MultilabelCalibrator, scores": of_scores.predict_proba(test_logits),
        "MultilabelCalibrator, network": of_network.predict_proba(test.X),
    }
    forecasts = {name: np.c_[1 - risk.ravel(), risk.ravel()] for name, risk in risks.items()}
    return _score(forecasts, test.y.ravel(), np.arange(len(test.y)).repeat(test.y.shape[1]))


def _run_on_sentences(network: torch.nn.Module, loader: Any) -> tuple[list[Array], list[Array]]:
    """Each sentence's logits, and its labels."""
    logits = []
    y = []
    with torch.no_grad():
        for batch in loader:
            y.extend(batch.pop("labels").numpy())
            logits.extend(network(**batch).logits.numpy())
    return logits, y


def _some_pixels(values: Array) -> Array:
    """One pixel in `_PIXEL_STEP` as a row, from masks or from scores with classes on axis 1."""
    if values.ndim == 4:
        values = np.moveaxis(values, 1, -1)
    return values.reshape(-1, *values.shape[3:])[::_PIXEL_STEP].copy()


def _baselines(logits: Array, y: Array, test_logits: Array) -> dict[str, Array]:
    return {
        "Raw": softmax(test_logits.astype(float), axis=1),
        "Temperature": TemperatureScaler().fit(logits, y).predict_proba(test_logits),
    }


def _score(
    forecasts: dict[str, Array], y: Array, groups: Array, kept: Any = slice(None)
) -> pd.DataFrame:
    """The metrics, and the log loss against temperature scaling's as the groups are resampled."""
    y = y[kept].astype(int)
    groups = pd.factorize(groups[kept])[0]
    forecasts = {name: proba[kept] for name, proba in forecasts.items()}
    group_losses = {
        name: np.bincount(groups, -np.log(proba[np.arange(len(y)), y].astype(float).clip(1e-15)))
        for name, proba in forecasts.items()
    }
    baseline = group_losses["Temperature"]
    n_groups = len(baseline)
    draws = np.random.default_rng(0).integers(n_groups, size=(_N_BOOTSTRAP, n_groups))

    rows = {}
    for name, losses in group_losses.items():
        changes = percent_change(losses[draws].sum(1), baseline[draws].sum(1))
        rows[name] = {
            "log loss": losses.sum() / len(y),
            "against temperature (%)": percent_change(losses.sum(), baseline.sum()),
            "low": np.quantile(changes, 0.025),
            "high": np.quantile(changes, 0.975),
            "ECE": expected_calibration_error(y, forecasts[name]),
            "accuracy": accuracy(forecasts[name], y),
            "groups": n_groups,
        }
    return pd.DataFrame(rows).T

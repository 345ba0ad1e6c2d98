"""Run an experiment's parts on a folder of decision-vector files, and fit calibrators on one."""

import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from sklearn.pipeline import Pipeline, make_pipeline

import skbacon
from benchmarks import Array, cli
from skbacon import DecisionVectors, GeometricCalibrator

# A part returns an empty table for a file that it does not apply to.
Part = Callable[[DecisionVectors], pd.DataFrame]
_ALL = slice(None)


def run_parts(
    command: str, description: str | None, argv: Sequence[str] | None, parts: Mapping[str, Part]
) -> Iterator[tuple[str, pd.DataFrame]]:
    """Read the arguments, and yield each part's name and its tables, stacked by set."""
    parser = cli.make_parser(command, description, parts)
    cli.add_input_folder(parser, ".npz", "build-sets")
    cli.add_output_folder(parser, "for the CSV files; finished ones are kept")
    args = parser.parse_args(argv)
    args.out.mkdir(parents=True, exist_ok=True)
    # Small draws lack classes on purpose.
    warnings.filterwarnings("ignore", "These classes have no calibration rows")

    for part in args.parts:
        tables = {}
        for path in args.files:
            saved = args.out / f"{part}-{path.stem}.csv"
            if not saved.exists() or saved.stat().st_mtime < path.stat().st_mtime:
                print(f"{part}: {path.stem}", flush=True)
                parts[part](skbacon.load_decision_vectors(path)).to_csv(saved)
            table = pd.read_csv(saved, index_col=0)
            if len(table):
                tables[path.stem] = table
        if tables:
            yield part, pd.concat(tables, names=["set", "row"])


def by_set(column: pd.Series) -> pd.DataFrame:
    """One column of stacked tables, with a row for each set. The tables' rows keep their order."""
    return column.unstack().reindex(columns=column.index.unique("row"))


def is_plain_network(data: DecisionVectors) -> bool:
    """Whether the file has a network's vectors, and test rows with the same class shares."""
    return not (data.settings.get("scores_only") or data.settings.get("other_test_shares"))


def without_inner_layers(data: DecisionVectors) -> DecisionVectors:
    return replace(data, inner=None, inner_layers=None)


def fit_geometric(data: DecisionVectors, rows: Any = _ALL, **options: Any) -> GeometricCalibrator:
    """GeometricCalibrator with the file's inner layers, fitted on some calibration rows."""
    model = GeometricCalibrator(
        data.output_layer, classes=_classes(data), inner_layers=data.inner_layers, **options
    )
    return model.fit(data.inputs("val")[rows], data.val_labels[rows])


def fit_temperature(data: DecisionVectors, rows: Any = _ALL) -> Pipeline:
    """TemperatureScaler behind the output layer, fitted on some calibration rows."""
    return _fit_on_logits(skbacon.TemperatureScaler, data, rows)


def fit_logit(data: DecisionVectors, rows: Any = _ALL) -> Pipeline:
    """LogitCalibrator behind the output layer, fitted on some calibration rows."""
    return _fit_on_logits(skbacon.LogitCalibrator, data, rows)


def draw_label_shift(y: Array, n_classes: int, random: np.random.Generator) -> Array:
    """A mask that thins the rows to class shares from a flat Dirichlet."""
    chance = random.dirichlet(np.ones(n_classes))[y]
    return random.random(len(y)) < chance / chance.max()


def _fit_on_logits(kind: type, data: DecisionVectors, rows: Any) -> Pipeline:
    model = make_pipeline(skbacon.LogitTransformer(data.output_layer), kind(classes=_classes(data)))
    return model.fit(data.val_features[rows], data.val_labels[rows])


def _classes(data: DecisionVectors) -> Array:
    return np.arange(len(data.class_names))

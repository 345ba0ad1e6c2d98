"""Run a benchmark's parts on each decision-vector file of a folder, and keep the results."""

import argparse
import warnings
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.pipeline import make_pipeline

import skbacon
from skbacon import DecisionVectors

Array = NDArray[Any]
Part = Callable[[DecisionVectors], pd.DataFrame]


def run_parts(
    description: str, parts: Mapping[str, Part]
) -> Iterator[tuple[str, pd.DataFrame, Path]]:
    """Read the flags. Yield each part's name, its tables stacked by set, and the output folder."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("folder", type=Path, help="holds .npz files, as build_sets writes")
    parser.add_argument("--out", type=Path, required=True, help="finished CSV files in it are kept")
    parser.add_argument("--parts", nargs="+", choices=parts, default=list(parts))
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
                parts[part](skbacon.load_decision_vectors(path)).to_csv(saved)
            if len(table := pd.read_csv(saved, index_col=0)):
                tables[path.stem] = table
        if tables:
            yield part, pd.concat(tables, names=["set", "row"]), args.out


def show(title: str, by_set: pd.DataFrame, digits: int) -> None:
    """Print a table that has a row for each set, with their mean."""
    table = pd.concat([by_set, by_set.mean().to_frame("Mean").T])
    print(f"\n{title}\n\n{table.to_markdown(floatfmt=f'.{digits}f')}")


def spread(column: "pd.Series[float]") -> pd.DataFrame:
    """A column of stacked tables with a row for each set, in the order in which they came."""
    return column.unstack().reindex(columns=column.index.unique("row"))


def geometric(data: DecisionVectors, rows: Any = slice(None), **options: Any) -> Any:
    """GeometricCalibrator with the file's inner layers, fitted on some calibration rows."""
    model = skbacon.GeometricCalibrator(
        data.output_layer, classes=_classes(data), inner_layers=data.inner_layers, **options
    )
    return model.fit(data.inputs("val")[rows], data.val_labels[rows])


def on_logits(kind: type, data: DecisionVectors, rows: Any = slice(None)) -> Any:
    """A calibrator of scores behind the output layer, fitted on some calibration rows."""
    model = make_pipeline(skbacon.LogitTransformer(data.output_layer), kind(classes=_classes(data)))
    return model.fit(data.val_features[rows], data.val_labels[rows])


def log_loss(proba: Array, y: Array) -> float:
    """With scikit-learn's floor on the probability."""
    return float(-np.log(proba[np.arange(len(y)), y].clip(np.finfo(float).eps)).mean())


def redraw_shares(y: Array, n_classes: int, random: np.random.Generator) -> Array:
    """A mask that thins the rows to class shares from a flat Dirichlet."""
    chance = random.dirichlet(np.ones(n_classes))[y]
    return random.random(len(y)) < chance / chance.max()


def _classes(data: DecisionVectors) -> Array:
    return np.arange(len(data.class_names))

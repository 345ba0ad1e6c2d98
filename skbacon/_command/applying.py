"""Apply a fitted calibrator to the rows of a file."""

from argparse import Namespace
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np
import pandas as pd
from tqdm.auto import tqdm

from skbacon._command.columns import read_features, read_scores
from skbacon._command.output import write_results
from skbacon._command.tables import Table, read_chunks
from skbacon._core.arrays import Array
from skbacon._core.chunks import take_rows
from skbacon._core.description import Source, describe
from skbacon._report import findings, words
from skbacon._report.findings import Findings
from skbacon._shift.drift_adapter import DriftAdapter
from skbacon._storage.npz import load_decision_vectors

# DriftAdapter keeps fewer rows than this.
_MAX_ROWS_TO_ADAPT = 100_000


class NewRows(NamedTuple):
    """A model's input, and the cells to write its results into."""

    X: Any
    table: Table
    # For each score column, the class that it is of.
    classes: dict[str, Any]


def read_new_rows(model: Any, path: Path, encoding: str | None) -> Iterator[NewRows]:
    """Read the columns that the model was fitted on, or a decision-vector file's test rows."""
    source = _check_takes(model, path)
    if source.input is None:
        data = load_decision_vectors(path)
        names = [str(label) for label in model.classes_]
        inner = source.options and source.options.inner_layers
        X = data.inputs("test") if inner and isinstance(inner, Mapping) else data.test_features
        cells = pd.DataFrame(index=range(len(X)), columns=names)
        yield NewRows(X, Table(path, cells, None), dict(zip(names, model.classes_, strict=True)))
        return
    assert source.column_labels is not None
    labels = source.column_labels
    named = source.column_names
    columns = [str(name) for name in (labels if named is None else named)]
    chunks = read_chunks(path, columns, encoding)
    for table in tqdm(chunks, desc=path.name, unit="chunk", delay=2, leave=False, disable=None):
        frame = read_scores(table, columns, source.input)
        if source.features:
            frame = frame.join(read_features(table, source.features))
        classes = dict(zip(map(table.find, columns), labels, strict=True))
        yield NewRows(frame.to_numpy() if named is None else frame, table, classes)


def apply(args: Namespace, model: Any, drafts: dict[str, Path]) -> Findings:
    """Adapt to the rows of --apply, write them calibrated, or both."""
    model, found = _adapt(model, args) if args.adapt else (model, {})
    if args.write:
        has_rule = not describe(model).predicts_most_probable
        with drafts["write"].open("wb") as file:
            for rows in read_new_rows(model, args.apply, args.encoding):
                predictions = model.predict(rows.X) if has_rule else None
                write_rows(file, rows, model.predict_proba(rows.X), model.classes_, predictions)
    return found


def check_can_adapt(model: Any) -> None:
    """Refuse --adapt for a model that cannot."""
    if not describe(model).can_adapt:
        raise ValueError(
            f"A {type(model).__name__} keeps nothing to compare new rows with. To save a model "
            "that can adapt, pass --adapt together with --save."
        )


def write_rows(
    file: BinaryIO, rows: NewRows, proba: Array, classes: Array, predictions: Array | None = None
) -> None:
    """Append the rows with their probabilities, whose columns follow `classes`."""
    places = {label: place for place, label in enumerate(classes)}
    by_column = {name: proba[:, places[label]] for name, label in rows.classes.items()}
    if predictions is None:
        predictions = classes[proba.argmax(1)]
    write_results(file, rows.table.cells, by_column, predictions)


def _check_takes(model: Any, path: Path) -> Source:
    """The model's source, if this kind of file has its input."""
    description = describe(model)
    name = type(model).__name__
    source = description.source
    if description.is_multilabel or (source.input is None and source.layer is None):
        raise ValueError(
            f"The command applies calibrators of a row's scores or decision vector, which this "
            f"{name} is not. Use load_calibrator in Python."
        )
    if (source.input is None) != (path.suffix.lower() == ".npz"):
        kind = "a table of scores" if source.input else "decision vectors, in an .npz file"
        raise ValueError(f"The {name} takes {kind}, so it cannot be applied to {path}.")
    return source


def _adapt(model: Any, args: Namespace) -> tuple[DriftAdapter, Findings]:
    """Adapt to the rows of --apply, and say what has changed in them."""
    check_can_adapt(model)
    adapter = DriftAdapter(model).fit(_sample(read_new_rows(model, args.apply, args.encoding)))
    found = findings.describe_adapter(adapter)
    print(words.describe_adaptation(found), flush=True)
    return adapter, {"adaptation": found}


def _sample(chunks: Iterator[NewRows]) -> Any:
    """The input of all the rows, or of a uniform sample if there are very many."""
    random = np.random.default_rng(0)
    X = next(chunks).X
    keys = random.random(len(X))
    for rows in chunks:
        X = pd.concat([X, rows.X]) if isinstance(X, pd.DataFrame) else np.r_[X, rows.X]
        keys = np.r_[keys, random.random(len(rows.X))]
        kept = np.sort(keys.argsort()[:_MAX_ROWS_TO_ADAPT])
        X = take_rows(X, kept)
        keys = keys[kept]
    return X

"""Apply a fitted calibrator to the rows of a file."""

from argparse import Namespace
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np
import pandas as pd
from tqdm.auto import tqdm

from skbacon._arrays.operations import Array
from skbacon._arrays.rows import take_rows
from skbacon._estimators.drift_adapter import DriftAdapter
from skbacon._inputs.wrappers import innermost, unwrap
from skbacon._io.npz import load_decision_vectors
from skbacon._io.results import write_results
from skbacon._io.scores import read_scores
from skbacon._io.tables import Table, read_chunks
from skbacon._report import findings, words
from skbacon._report.candidates import can_adapt
from skbacon._report.findings import Findings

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
    transformers, calibrator = unwrap(model)
    while hasattr(calibrator, "estimator"):  # An adapter.
        more, calibrator = unwrap(calibrator.estimator)
        transformers += more
    takes_vectors = bool(transformers) or hasattr(calibrator, "network")
    if takes_vectors != is_vector_file(path) or not (takes_vectors or hasattr(calibrator, "input")):
        kind = "decision vectors, in an .npz file" if takes_vectors else "a table of scores"
        raise ValueError(
            f"The {type(innermost(model)[0]).__name__} takes {kind}, so it cannot be applied to "
            f"{path}."
        )
    if takes_vectors:
        data, names = load_decision_vectors(path), [str(label) for label in model.classes_]
        X = data.inputs("test") if getattr(calibrator, "inner_layers", None) else data.test_features
        cells = pd.DataFrame(index=range(len(X)), columns=names)
        yield NewRows(X, Table(path, cells, None), dict(zip(names, model.classes_, strict=True)))
        return
    labels = calibrator._classes.column_labels[-calibrator.n_features_in_ :]
    is_named = hasattr(calibrator, "feature_names_in_")
    columns = [str(name) for name in (calibrator.feature_names_in_ if is_named else labels)]
    chunks = read_chunks(path, columns, encoding)
    for table in tqdm(chunks, desc=path.name, unit="chunk", delay=2, leave=False, disable=None):
        scores = read_scores(table, columns, calibrator.input)
        X = scores if is_named else scores.to_numpy()
        yield NewRows(X, table, dict(zip(map(table.find, columns), labels, strict=True)))


def apply(args: Namespace, model: Any, drafts: dict[str, Path]) -> Findings:
    """Adapt to the rows of --apply, write them calibrated, or both."""
    model, found = adapt(model, args) if args.adapt else (model, {})
    if args.write:
        with drafts["write"].open("wb") as file:
            for rows in read_new_rows(model, args.apply, args.encoding):
                write_rows(file, rows, model.predict_proba(rows.X), model.classes_)
    return found


def adapt(model: Any, args: Namespace) -> tuple[DriftAdapter, Findings]:
    """Adapt to the rows of --apply, and say what has changed in them."""
    if not can_adapt(model):
        raise ValueError(
            f"A {type(innermost(model)[0]).__name__} keeps nothing to compare new rows with. To "
            "save a model that can adapt, pass --adapt together with --save."
        )
    adapter = DriftAdapter(model).fit(_sample(read_new_rows(model, args.apply, args.encoding)))
    found = findings.describe_adapter(adapter)
    print(words.describe_adaptation(found), flush=True)
    return adapter, {"adaptation": found}


def write_rows(
    file: BinaryIO,
    rows: NewRows,
    proba: Array,
    classes: Array,
    more: Mapping[str, Array] | None = None,
) -> None:
    """Append the rows with their probabilities, whose columns follow `classes`.

    The columns in `more` replace those of the same name, or are added. NaN is an empty cell.
    """
    by_column = {
        name: proba[:, np.flatnonzero(classes == label)[0]] for name, label in rows.classes.items()
    }
    write_results(
        file, rows.table.cells.assign(**(more or {})), by_column, classes[proba.argmax(1)]
    )


def _sample(chunks: Iterator[NewRows]) -> Any:
    """The input of all the rows, or of a uniform sample if there are very many."""
    random, X = np.random.default_rng(0), next(chunks).X
    keys = random.random(len(X))
    for rows in chunks:
        X = pd.concat([X, rows.X]) if isinstance(X, pd.DataFrame) else np.r_[X, rows.X]
        keys = np.r_[keys, random.random(len(rows.X))]
        kept = np.sort(keys.argsort()[:_MAX_ROWS_TO_ADAPT])
        X, keys = take_rows(X, kept), keys[kept]
    return X


def is_vector_file(path: Path) -> bool:
    """Whether a file is named as one of decision vectors."""
    return path.suffix.lower() == ".npz"

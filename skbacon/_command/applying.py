"""Apply a fitted calibrator to the rows of a file."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np
import pandas as pd
from tqdm.auto import tqdm

from skbacon._arrays.operations import Array
from skbacon._arrays.rows import row_chunks, stack_rows, take_rows
from skbacon._inputs.wrappers import innermost, unwrap
from skbacon._io.npz import load_decision_vectors
from skbacon._io.results import write_results
from skbacon._io.scores import read_scores
from skbacon._io.tables import Table, read_chunks

# Rows between two steps of the progress bar.
_STEP_ROWS = 50_000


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
    for table in read_chunks(path, columns, encoding):
        scores = read_scores(table, columns, calibrator.input)
        X = scores if is_named else scores.to_numpy()
        yield NewRows(X, table, dict(zip(columns, labels, strict=True)))


def predict_rows(model: Any, X: Any) -> Array:
    """The model's probabilities, with a progress bar."""
    chunks = tqdm(
        list(row_chunks(len(X), 1, values=_STEP_ROWS)), desc="Calibrating", delay=2, leave=False
    )
    return stack_rows((model.predict_proba(take_rows(X, rows)) for rows in chunks), len(X))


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


def is_vector_file(path: Path) -> bool:
    """Whether a file is named as one of decision vectors."""
    return path.suffix.lower() == ".npz"

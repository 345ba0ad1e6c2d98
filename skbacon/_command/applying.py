"""Apply a fitted calibrator to the rows of a file, and write them as CSV, a chunk at a time."""

from argparse import Namespace
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np
import pandas as pd
import pyarrow
from pyarrow import compute, csv
from tqdm.auto import tqdm

from skbacon import DriftAdapter, load_decision_vectors
from skbacon._command.columns import read_features, read_scores
from skbacon._command.tables import Table, as_text, read_chunks
from skbacon._core.arrays import Array
from skbacon._core.chunks import LARGE_CHUNK, row_chunks, take_rows
from skbacon._core.description import Source, describe
from skbacon._core.warnings import warn_caller
from skbacon._report import findings, words
from skbacon._report.findings import Findings

PREDICTION = "prediction"
# A spreadsheet takes text that starts so for a formula, unless all of it is a number.
_FORMULA_START = r"^(?:[\t\r]|[\pZ\pC]*[=+\-@])"
_NUMBER = r"^\s*[+-]?(?:\d+[.,]?\d*|[.,]\d+)(?:[eE][+-]?\d+)?%?\s*$"
_NEEDS_QUOTES = r'[",\r\n]'
# DriftAdapter would keep no more rows than this anyway.
_MAX_ROWS_TO_ADAPT = 100_000


class NewRows(NamedTuple):
    """A model's input, and the cells to write its results into."""

    X: Any
    table: Table
    # For each score column, the class that it is of.
    classes: dict[str, Any]


def apply(args: Namespace, model: Any, drafts: dict[str, Path]) -> Findings:
    """Adapt to the rows of --apply, write them calibrated, or both."""
    found = {}
    if args.adapt:
        check_can_adapt(model)
        X = _sample(read_new_rows(model, args.apply, args.encoding))
        model = DriftAdapter(model).fit(X)
        found["adaptation"] = findings.describe_adapter(model)
        print(words.describe_adaptation(found["adaptation"]), flush=True)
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


def read_new_rows(model: Any, path: Path, encoding: str | None) -> Iterator[NewRows]:
    """Read the columns that the model was fitted on, or a decision-vector file's test rows."""
    source = _check_source(model, path)
    if source.input is None:
        yield _read_vectors(model, source, path)
        return
    assert source.column_labels is not None
    labels = source.column_labels
    names = source.column_names
    columns = [str(name) for name in (labels if names is None else names)]
    chunks = read_chunks(path, columns, encoding)
    for table in tqdm(chunks, desc=path.name, unit="chunk", delay=2, leave=False, disable=None):
        frame = read_scores(table, columns, source.input)
        if source.features:
            frame = frame.join(read_features(table, source.features))
        classes = dict(zip(map(table.find, columns), labels, strict=True))
        yield NewRows(frame.to_numpy() if names is None else frame, table, classes)


def _read_vectors(model: Any, source: Source, path: Path) -> NewRows:
    """The file's test rows, with an empty table that has a column for each class."""
    data = load_decision_vectors(path)
    inner_layers = source.options and source.options.inner_layers
    reads_inner_layers = inner_layers and isinstance(inner_layers, Mapping)
    X = data.inputs("test") if reads_inner_layers else data.test_features
    classes = {str(label): label for label in model.classes_}
    cells = pd.DataFrame(index=range(len(X)), columns=list(classes))
    return NewRows(X, Table(path, cells, None), classes)


def _check_source(model: Any, path: Path) -> Source:
    """What the model reads. Refuse a kind of file that does not hold it."""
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


def write_rows(
    file: BinaryIO, rows: NewRows, proba: Array, classes: Array, predictions: Array | None = None
) -> None:
    """Append the rows with their probabilities, whose columns follow `classes`."""
    places = {label: place for place, label in enumerate(classes)}
    by_column = {name: proba[:, places[label]] for name, label in rows.classes.items()}
    if predictions is None:
        predictions = classes[proba.argmax(1)]
    write_results(file, rows.table.cells, by_column, predictions)


def write_results(
    file: BinaryIO, cells: pd.DataFrame, proba: dict[str, Array], predictions: Array | None
) -> None:
    """Append the cells as typed, with `proba` in the score columns, and any predictions last."""
    if not file.tell():
        names = list(cells.columns) if predictions is None else _header(list(cells.columns))
        _append(file, [_escaped(pd.Series([name])) for name in names])
    for rows in row_chunks(*cells.shape, values=LARGE_CHUNK // 8):
        # float32's eight digits are short, yet keep a tiny probability from becoming 0.
        columns = [
            pyarrow.array(proba[name][rows].astype(np.float32))
            if name in proba
            else _escaped(cells.iloc[rows, index])
            for index, name in enumerate(cells.columns)
        ]
        if predictions is not None:
            columns.append(_escaped(pd.Series(predictions[rows])))
        _append(file, columns)


def _header(names: list[str]) -> list[str]:
    """The names with "prediction" last. A column that already has that name gets another."""
    renamed = f"{PREDICTION}_original"
    while renamed in names:
        renamed += "_"
    if PREDICTION in names:
        warn_caller(f"The file's own column {PREDICTION!r} is written as {renamed!r}.")
    return [*(renamed if name == PREDICTION else name for name in names), PREDICTION]


def _append(file: BinaryIO, columns: list[pyarrow.Array]) -> None:
    """Arrow quotes all the text or none of it, so rows go without quotes where they can."""
    needs_quotes = any(
        compute.any(compute.match_substring_regex(column, _NEEDS_QUOTES)).as_py()
        for column in columns
        if column.type == pyarrow.string()
    )
    options = csv.WriteOptions(
        include_header=False, quoting_style="needed" if needs_quotes else "none"
    )
    csv.write_csv(pyarrow.table(columns, names=[""] * len(columns)), file, options)


def _escaped(cells: "pd.Series[Any]") -> pyarrow.Array:
    """As text, with an apostrophe before any that a spreadsheet would run as a formula."""
    text = pyarrow.array(as_text(cells)).cast(pyarrow.string())
    is_formula = compute.match_substring_regex(text, _FORMULA_START)
    if not compute.any(is_formula).as_py():
        return text
    is_formula = compute.and_not(is_formula, compute.match_substring_regex(text, _NUMBER))
    return compute.if_else(is_formula, compute.binary_join_element_wise("'", text, ""), text)

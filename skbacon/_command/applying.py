"""Apply a fitted calibrator to the rows of a file, and write them, a chunk at a time."""

import warnings
from argparse import Namespace
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow
from tqdm.auto import tqdm

from skbacon import DriftAdapter, load_decision_vectors
from skbacon._command.columns import (
    PREDICTION,
    RAW_SUFFIX,
    raw_columns,
    read_columns,
    read_scores,
)
from skbacon._command.features import find_days, has_iso_dates, read_features
from skbacon._command.served import Served
from skbacon._command.tables import Table, read_chunks
from skbacon._command.writers import Append, writing
from skbacon._core.arrays import Array
from skbacon._core.chunks import take_rows
from skbacon._core.description import Source, describe
from skbacon._core.warnings import warn_caller
from skbacon._report import findings, words
from skbacon._report.findings import Findings

_ORIGINAL_SUFFIX = "_original"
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
        with writing(drafts["write"], args.write) as append:
            for rows in read_new_rows(model, args.apply, args.encoding):
                proba = model.predict_proba(rows.X)
                write_rows(append, rows, proba, model.classes_, decide(model, rows.X, proba))
    return found


def decide(model: Any, X: Any, proba: Array) -> dict[str, Any]:
    """The columns of a model's decisions: a rule's own output, and the prediction."""
    description = describe(model)
    if description.predicts_most_probable:
        return {PREDICTION: model.classes_[proba.argmax(1)]}
    return rule_columns(model, proba) | {PREDICTION: model.predict(X)}


def rule_columns(model: Any, proba: Array) -> dict[str, Any]:
    """Whether each row is accepted or flagged, or its set of classes. An action is predicted."""
    rule = describe(model).rule
    if rule is None or rule.name == "action":
        return {}
    output = np.asarray(rule.function(rule.state, proba))
    if output.ndim == 1:
        return {rule.name: output}
    members = pyarrow.array(model.classes_[output.nonzero()[1]].tolist())
    sets = pyarrow.ListArray.from_arrays(np.r_[0, output.sum(1).cumsum()], members)
    return {rule.name: pd.arrays.ArrowExtensionArray(sets)}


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
    # What --write made is what was served, but a model takes the scores from before it.
    read = read_columns if isinstance(model, Served) else read_scores
    days = None
    for table in tqdm(chunks, desc=path.name, unit="chunk", delay=2, leave=False, disable=None):
        frame = read(table, columns, source.input)
        if source.features:
            days = _find_days(table, source, columns, encoding) if days is None else days
            frame = frame.join(read_features(table, source.features, days))
        classes = dict(zip(map(table.find, columns), labels, strict=True))
        yield NewRows(frame.to_numpy() if names is None else frame, table, classes)


def _find_days(
    first: Table, source: Source, columns: list[str], encoding: str | None
) -> dict[str, Any]:
    """Read the whole file beforehand for each column of dates whose spelling leaves room."""
    return {
        name: find_days(read_chunks(first.path, columns, encoding), name)
        for name, kind in source.features.items()
        if kind == "date" and not has_iso_dates(first, name)
    }


def _read_vectors(model: Any, source: Source, path: Path) -> NewRows:
    """The file's test rows, with a table that has no columns yet."""
    data = load_decision_vectors(path)
    inner_layers = source.options and source.options.inner_layers
    reads_inner_layers = inner_layers and isinstance(inner_layers, Mapping)
    X = data.inputs("test") if reads_inner_layers else data.test_features
    classes = {str(label): label for label in model.classes_}
    cells = pd.DataFrame(index=range(len(X)))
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
    append: Append,
    rows: NewRows,
    proba: Array,
    classes: Array,
    decisions: Mapping[str, Any] | None = None,
) -> None:
    """Append the rows with probabilities in place of their scores, which move to NAME_raw."""
    table = rows.table
    decisions = decisions or {PREDICTION: classes[proba.argmax(1)]}
    raw = raw_columns(table, list(rows.classes))
    kept = {}
    if raw is None:
        kept = {name + RAW_SUFFIX: table.cells[name] for name in rows.classes if table.has(name)}
        raw = list(kept)
        table = _make_room(table, [*kept, *decisions])
    labels = {
        name + _ORIGINAL_SUFFIX if name in decisions else name: label
        for name, label in rows.classes.items()
    }
    added = by_column(labels, proba, classes) | kept | dict(decisions)
    append(with_columns(table, added), raw)


def by_column(labels: Mapping[str, Any], proba: Array, classes: Array) -> dict[str, Any]:
    """The probabilities of each column's class."""
    places = {label: place for place, label in enumerate(classes)}
    # float32's eight digits are short, yet keep a tiny probability from becoming 0.
    return {name: proba[:, places[label]].astype(np.float32) for name, label in labels.items()}


def with_columns(table: Table, added: Mapping[str, Any]) -> Table:
    """Set these columns. New ones come last."""
    cells = table.cells.copy(deep=False)
    # With many classes pandas objects to so many insertions, though they copy nothing.
    with warnings.catch_warnings(action="ignore", category=pd.errors.PerformanceWarning):
        for name, values in added.items():
            cells[name] = values
    return table._replace(cells=cells)


def _make_room(table: Table, added: list[str]) -> Table:
    """Rename the file's own columns that have the name of an added one."""
    names = list(table.cells.columns)
    for taken in sorted(set(added) & set(names)):
        renamed = taken + _ORIGINAL_SUFFIX
        while renamed in names:
            renamed += "_"
        warn_caller(f"The file's own column {taken!r} is written as {renamed!r}.")
        names = [renamed if name == taken else name for name in names]
    return table._replace(cells=table.cells.set_axis(names, axis=1))

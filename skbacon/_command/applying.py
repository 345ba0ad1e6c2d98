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
    read_candidates,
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
    # Otherwise they came from replies or from decision vectors.
    has_score_cells: bool = True


def apply(args: Namespace, model: Any, drafts: dict[str, Path]) -> Findings:
    """Adapt to the rows of --apply, write them calibrated, or both."""
    found = {}
    if args.adapt:
        check_can_adapt(model)
        X = _sample(read_new_rows(model, args))
        model = DriftAdapter(model).fit(X)
        found["adaptation"] = findings.describe_adapter(model)
        print(words.describe_adaptation(found["adaptation"]), flush=True)
    if args.write:
        with writing(drafts["write"], args.write) as append:
            for rows, proba, predicted in _predict_chunks(model, args):
                decisions = rule_columns(model, proba) | {PREDICTION: predicted}
                write_rows(append, rows, proba, model.classes_, decisions)
    return found


def _predict_chunks(model: Any, args: Namespace) -> Iterator[tuple[NewRows, Array, Array]]:
    """Each chunk of rows, with its probabilities and its predictions."""
    if not describe(model).needs_all_rows:
        for rows in read_new_rows(model, args):
            yield rows, *_predict(model, rows.X)
        return
    # A query's candidates may lie anywhere in the file, so all the scores are read first.
    proba, predicted = _predict(model, pd.concat(rows.X for rows in read_new_rows(model, args)))
    start = 0
    for rows in read_new_rows(model, args):
        some = slice(start, start + len(rows.X))
        yield rows, proba[some], predicted[some]
        start = some.stop


def _predict(model: Any, X: Any) -> tuple[Array, Array]:
    proba = model.predict_proba(X)
    if describe(model).predicts_most_probable:
        return proba, model.classes_[proba.argmax(1)]
    return proba, model.predict(X)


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


def read_new_rows(model: Any, args: Namespace) -> Iterator[NewRows]:
    """Read the model's columns from the file of --apply, or a decision-vector file's test rows."""
    path = args.apply
    source = _check_source(model, args)
    if source.input is None:
        yield _read_vectors(model, source, path)
        return
    assert source.column_labels is not None
    labels = source.column_labels
    names = source.column_names
    columns = [str(name) for name in (labels if names is None else names)]
    chunks = read_chunks(path, [args.replies] if args.replies else columns, args.encoding)
    days = None
    for table in tqdm(chunks, desc=path.name, unit="chunk", delay=2, leave=False, disable=None):
        frame = _read_scores(model, table, columns, args)
        others = {name: kind for name, kind in source.features.items() if name not in frame}
        if others:
            days = _find_days(table, source, columns, args.encoding) if days is None else days
            frame = frame.join(read_features(table, others, days))
        # Of several rankers, the first one's column gets the probability.
        written = columns if args.replies else map(table.find, columns)
        classes = dict(zip(written, labels, strict=False))
        X = frame.to_numpy() if names is None else frame
        yield NewRows(X, table, classes, has_score_cells=not args.replies)


def _read_scores(model: Any, table: Table, columns: list[str], args: Namespace) -> pd.DataFrame:
    """The scores that this kind of model takes, and for lists of candidates their queries."""
    description = describe(model)
    kind = str(description.source.input)
    if isinstance(model, Served):  # What --write made is what was served.
        return read_columns(table, columns, kind)
    if description.needs_all_rows:
        (query,) = description.source.features
        frame = read_candidates(table, columns, kind, args.query or query)
        return frame.set_axis([*columns, query], axis=1)
    return read_scores(table, columns, kind, args.replies)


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
    return NewRows(X, Table(path, cells, None), classes, has_score_cells=False)


def _check_source(model: Any, args: Namespace) -> Source:
    """What the model reads. Refuse a kind of file that does not hold it."""
    description = describe(model)
    name = type(model).__name__
    source = description.source
    if description.is_multilabel or (source.input is None and source.layer is None):
        raise ValueError(
            f"The command applies calibrators of a row's scores or decision vector, which this "
            f"{name} is not. Use load_calibrator in Python."
        )
    if (source.input is None) != (args.apply.suffix.lower() == ".npz"):
        kind = "a table of scores" if source.input else "decision vectors, in an .npz file"
        raise ValueError(f"The {name} takes {kind}, so it cannot be applied to {args.apply}.")
    if args.replies and source.input != "log_proba":
        raise ValueError(f"The {name} takes no log-probabilities. Fit a model with --replies.")
    if args.query and not (description.needs_all_rows or isinstance(model, Served)):
        raise ValueError(f"The {name} takes each row alone. Fit a model with --query.")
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
    if not rows.has_score_cells:
        added = by_column(rows.classes, proba, classes) | dict(decisions)
        append(with_columns(_make_room(table, list(added)), added), [])
        return
    raw = raw_columns(table, list(rows.classes))
    kept = {}
    if raw is None:
        kept = {name + RAW_SUFFIX: table.cells[name] for name in rows.classes}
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

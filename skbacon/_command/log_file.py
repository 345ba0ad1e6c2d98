"""Read a log in one pass and bounded memory, and write it back."""

from argparse import Namespace
from pathlib import Path
from typing import Any

import joblib
import numpy as np
import pandas as pd

from skbacon._command import applying
from skbacon._command.columns import MISSING, read_known_labels, read_numbers
from skbacon._command.output import PREDICTION, write_results
from skbacon._command.tables import Table, spelt_like
from skbacon._core.arrays import Array
from skbacon._core.chunks import count_rows, take_rows
from skbacon._monitoring.dates import DateError
from skbacon._monitoring.periods import group_text
from skbacon._monitoring.watch import Chunk, Log

# The columns that --choose writes.
CHANCE = "label_chance"
_MARK = "to_label"
_SUFFIX = "_calibrated"


class StoredInputs:
    """A model's input on disk, a file for each chunk, to be read period by period."""

    def __init__(self, prefix: Path) -> None:
        self._prefix = prefix
        self._starts = [0]

    def append(self, X: Any) -> None:
        """Add rows at the end."""
        joblib.dump(X, f"{self._prefix}{len(self._starts) - 1}")
        self._starts.append(self._starts[-1] + count_rows(X))

    def take(self, rows: Array) -> Any:
        """The rows of these numbers."""
        order = rows.argsort(stable=True)
        by_file = np.split(rows[order], rows[order].searchsorted(self._starts[1:-1]))
        parts = [
            take_rows(joblib.load(f"{self._prefix}{file}", "r"), some - self._starts[file])
            for file, some in enumerate(by_file)
            if len(some)
        ]
        joined = pd.concat(parts) if isinstance(parts[0], pd.DataFrame) else np.concatenate(parts)
        return take_rows(joined, order.argsort(stable=True))


class Results:
    """Each row's probabilities, in a file that is mapped only while it is used, and its class."""

    def __init__(self, folder: Path, n_rows: int, n_classes: int) -> None:
        self._path = folder / "proba.npy"
        self.predicted = np.empty(n_rows, np.int32)
        self.n_classes = n_classes
        np.lib.format.open_memmap(self._path, "w+", np.float32, (n_rows, n_classes))

    def store(self, chunk: Chunk) -> None:
        """Set the probabilities and the classes of some rows."""
        rows, proba, predicted = chunk
        np.load(self._path, "r+")[rows] = proba
        self.predicted[rows] = proba.argmax(1) if predicted is None else predicted

    def proba(self, rows: Array) -> Array:
        """The probabilities of some rows."""
        return np.asarray(np.load(self._path, "r")[rows])


def read_log(args: Namespace, model: Any, folder: Path) -> tuple[Log, Array]:
    """The log, with the model's input kept in `folder`, and each row's number in the file."""
    inputs = StoredInputs(folder / "input")
    parts = []
    # Each chunk's distinct periods, which are read together once all are known.
    spellings = []
    n_spellings = 0
    for X, table, _ in applying.read_new_rows(model, args.apply, args.encoding):
        inputs.append(X)
        codes = np.zeros(len(table.cells), np.int32)
        truth = np.full(len(table.cells), -1)
        if args.period:
            codes, distinct = table.text(args.period).factorize()
            found = pd.Series(distinct)
            is_missing = pd.Series(found.isin(MISSING).to_numpy()[codes], table.cells.index)
            table.refuse(is_missing, args.period, "Give the row a period.")
            codes = codes + n_spellings
            n_spellings += len(found)
            spellings.append(found)
        if args.label:
            table.find(args.label, "If no row has a label yet, leave out --label.")
            truth = read_known_labels(table, args.label, model.classes_)
        columns = codes.astype(np.int32), truth.astype(np.int32), _read_chances(table)
        parts.append((*columns, table.cells.index.to_numpy()))
    codes, truth, chances, numbers = map(np.concatenate, zip(*parts, strict=True))
    names = ["all"]
    if args.period:
        text = pd.concat(spellings, ignore_index=True)
        try:
            periods, names = group_text(text)
        except DateError as error:
            row = numbers[(codes == text.str.startswith(error.value).argmax()).argmax()]
            raise ValueError(f"{args.apply}: row {row}, column {args.period!r}. {error}") from None
        codes = periods.astype(np.int32)[codes]
    return Log(inputs.take, codes, pd.Index(names, name="period"), truth, chances), numbers


def write_log(
    path: Path, args: Namespace, model: Any, results: Results, log: Log, chosen: Array
) -> None:
    """Add the calibrated columns. A later run may read the file, so its scores stay."""
    classes = model.classes_
    start = 0
    with path.open("wb") as file:
        for _, table, columns in applying.read_new_rows(model, args.apply, args.encoding):
            rows = start + np.arange(len(table.cells))
            start += len(rows)
            proba = results.proba(rows)
            predicted = classes[results.predicted[rows]]
            by_column = {
                name: proba[:, classes.tolist().index(label)] for name, label in columns.items()
            }
            by_column = {name + _SUFFIX: values for name, values in by_column.items()}
            added = dict.fromkeys(by_column, 0) | {PREDICTION + _SUFFIX: predicted}
            if args.choose:
                marks = np.where(np.isin(rows, chosen), "yes", "")
                added |= {_MARK: marks, CHANCE: log.chances[rows]}
            header = table.cells.columns
            spelt = {[*spelt_like(name, header), name][0]: each for name, each in added.items()}
            write_results(file, table.cells.assign(**spelt), by_column, None)


def _read_chances(table: Table) -> Array:
    if not spelt_like(CHANCE, table.cells.columns):
        return np.full(len(table.cells), np.nan)
    chances = read_numbers(table, CHANCE)
    cure = "A chance is above 0 and at most 1. Keep it as --choose wrote it."
    table.refuse((chances <= 0) | (chances > 1), CHANCE, cure)
    return chances.to_numpy()

"""Read a log in one pass and bounded memory, and write it back."""

from argparse import Namespace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from skbacon._arrays.operations import Array
from skbacon._command import applying
from skbacon._command.spool import Spool
from skbacon._io.results import PREDICTION, write_results
from skbacon._io.scores import MISSING, read_known_labels, read_numbers
from skbacon._io.tables import Table, spelt_like
from skbacon._monitoring.periods import PeriodError, group_text
from skbacon._monitoring.watch import Chunk, Log

CHANCE, MARK, SUFFIX = "label_chance", "to_label", "_calibrated"


class Results:
    """Each row's probabilities, in a file that is mapped only while it is used, and its class."""

    def __init__(self, folder: Path, n_rows: int, n_classes: int) -> None:
        self._path, self.predicted = folder / "proba.npy", np.empty(n_rows, np.int32)
        self.n_classes = n_classes
        np.lib.format.open_memmap(self._path, "w+", np.float32, (n_rows, n_classes))

    def store(self, chunk: Chunk) -> None:
        """Set those of some rows."""
        rows, proba, predicted = chunk
        np.load(self._path, "r+")[rows] = proba
        self.predicted[rows] = proba.argmax(1) if predicted is None else predicted

    def proba(self, rows: Array) -> Array:
        """Those of some rows."""
        return np.asarray(np.load(self._path, "r")[rows])


def read_log(args: Namespace, model: Any, folder: Path) -> tuple[Log, Array]:
    """The log, with the model's input kept in `folder`, and each row's number in the file."""
    spool, parts, spellings, n_spellings = Spool(folder / "input"), [], [], 0
    for X, table, _ in applying.read_new_rows(model, args.apply, args.encoding):
        spool.append(X)
        codes, truth = np.zeros(len(table.cells), np.int32), np.full(len(table.cells), -1)
        if args.period:
            codes, distinct = table.text(args.period).factorize()
            found = pd.Series(distinct)
            if (
                is_missing := pd.Series(found.isin(MISSING).to_numpy()[codes], table.cells.index)
            ).any():
                raise table.error_at(is_missing, args.period, "Give the row a period.")
            codes, n_spellings = codes + n_spellings, n_spellings + len(found)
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
        except PeriodError as error:
            row = numbers[(codes == text.str.startswith(error.value).argmax()).argmax()]
            raise ValueError(f"{args.apply}: row {row}, column {args.period!r}. {error}") from None
        codes = periods.astype(np.int32)[codes]
    return Log(spool.take, codes, pd.Index(names, name="period"), truth, chances), numbers


def write_log(
    path: Path, args: Namespace, model: Any, results: Results, log: Log, chosen: Array
) -> None:
    """Add the calibrated columns. A later run may read the file, so its scores stay."""
    start, classes = 0, model.classes_
    with path.open("wb") as file:
        for _, table, columns in applying.read_new_rows(model, args.apply, args.encoding):
            rows, start = start + np.arange(len(table.cells)), start + len(table.cells)
            proba, predicted = results.proba(rows), classes[results.predicted[rows]]
            by_column = {
                name: proba[:, classes.tolist().index(label)] for name, label in columns.items()
            }
            by_column = {name + SUFFIX: values for name, values in by_column.items()}
            added = dict.fromkeys(by_column, 0) | {PREDICTION + SUFFIX: predicted}
            if args.choose:
                marks = np.where(np.isin(rows, chosen), "yes", "")
                added |= {MARK: marks, CHANCE: log.chances[rows]}
            header = table.cells.columns
            spelt = {[*spelt_like(name, header), name][0]: each for name, each in added.items()}
            write_results(file, table.cells.assign(**spelt), by_column, None)


def _read_chances(table: Table) -> Array:
    if not spelt_like(CHANCE, table.cells.columns):
        return np.full(len(table.cells), np.nan)
    chances = read_numbers(table, CHANCE)
    if (is_wrong := (chances <= 0) | (chances > 1)).any():
        raise table.error_at(
            is_wrong, CHANCE, "A chance is above 0 and at most 1. Keep it as --choose wrote it."
        )
    return chances.to_numpy()

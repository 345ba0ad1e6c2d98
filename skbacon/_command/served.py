"""Stand in for the model, where a log holds the probabilities that were served."""

from argparse import Namespace
from itertools import chain, product
from typing import Any

import numpy as np
import pandas as pd

from skbacon._command.columns import (
    CALIBRATED_SUFFIX,
    CHANCE,
    MISSING,
    RAW_SUFFIX,
    read_names,
)
from skbacon._command.score_columns import (
    USUAL_PAIRS,
    Pairing,
    are_probabilities,
    find_fractions,
    find_pairing,
)
from skbacon._command.tables import Table, read_chunks, spelt_like
from skbacon._core.arrays import Array
from skbacon._core.description import Description, Source
from skbacon._core.frames import find_score_columns
from skbacon._core.labels import Classes, preview
from skbacon._core.rows import Rows, Stream

# Columns are paired with classes by this many of the first labelled rows, and one of each label.
_MAX_EXAMPLES = 5000


class Served:
    """A classifier whose input is its probabilities."""

    def __init__(self, pairing: Pairing) -> None:
        self.pairing = pairing
        self.classes_ = np.array(pairing.classes)

    def predict_proba(self, X: Any) -> Array:
        """The columns as they are, after the first class's if only the second's was logged."""
        proba = np.asarray(X, np.float64)
        return np.c_[1 - proba, proba] if proba.shape[1] == 1 else proba

    def __skbacon_description__(self) -> Description:
        def read(X: Any, *, in_order: bool = True) -> Stream:
            logs = np.log(self.predict_proba(X).clip(np.finfo(float).tiny))
            return Stream(iter([Rows(logs)]), *logs.shape)

        names = np.array(self.pairing.columns)
        labels = self.classes_[-len(names) :]
        source = Source(input="proba", column_labels=labels, column_names=names)
        return Description(Classes.of_columns(self.classes_), read, [], source)


def read_served(args: Namespace) -> Served:
    """Find a log's columns of probabilities, and the class of each."""
    others = [name for name in (args.label, args.period, args.predicted) if name]
    chunks = read_chunks(args.apply, args.columns or others, args.encoding)
    first = next(chunks)
    if args.label:
        first.find(args.label, "If no row has a label yet, leave out --label.")
    examples = {
        name: first._replace(cells=first.cells[:0]) for name in (args.label, args.predicted) if name
    }
    for table in chain([first], chunks if examples else ()):
        examples = {name: _add_examples(own, table, name) for name, own in examples.items()}
    # While the labels show few classes or none, the logged decisions may name the others.
    examples = {name: own for name, own in examples.items() if len(own.cells)}
    texts = (text for name, own in examples.items() for text in read_names(own, name).unique())
    seen = list(dict.fromkeys(texts))
    names = args.columns or _find_columns(first.head(), others, seen)
    columns = [first.find(name) for name in names]

    if len(columns) == 1 and len(seen) < 2:
        seen = _two_classes(columns[0], seen, args.positive)
    if not examples:
        return Served(Pairing(columns, seen or columns))
    label, own = next(iter(examples.items()))
    return Served(find_pairing([own], label, "proba", columns, args.positive, unseen=seen))


def _find_columns(table: Table, others: list[str], labels: list[str]) -> list[str]:
    """The one column of fractions, those that sum to 1, or else those named after the labels."""
    skipped = [CHANCE, *map(table.find, others)]
    skipped += [name + RAW_SUFFIX for name in table.cells.columns]
    names = list(table.cells.columns.drop_duplicates(keep=False).difference(skipped, sort=False))
    fractions = find_fractions(table, names)
    if are_probabilities(fractions):
        return list(fractions.columns)
    named = [names[column] for column in find_score_columns(names, labels)]
    # Beside calibrated columns, either set may have been served.
    if named and not table.has(named[0] + CALIBRATED_SUFFIX):
        return named
    found = f" The fractions in {preview(np.array(list(fractions)))} do not sum to 1."
    raise ValueError(
        f"Name the columns of {table.path} that hold the probabilities, with --columns."
        + (found if len(fractions.columns) else "")
    )


def _add_examples(examples: Table, table: Table, label: str) -> Table:
    labelled = table.cells[~table.text(label).isin(MISSING)]
    joined = examples._replace(cells=pd.concat([examples.cells, labelled]))
    is_early = np.arange(len(joined.cells)) < _MAX_EXAMPLES
    return joined._replace(cells=joined.cells[is_early | ~joined.text(label).duplicated()])


def _two_classes(column: str, seen: list[str], positive: str | None) -> list[str]:
    """Both classes, while the labels show one or none. The column is the second's by default."""
    label = seen[0] if seen else None
    if positive and label and not spelt_like(positive, [label]):
        return [label, positive]
    known = label or positive or "1"
    for usual, case in product(USUAL_PAIRS, (str.lower, str.title, str.upper)):
        pair = list(map(case, usual))
        if known in pair:
            return pair if known == pair[1] or not positive else pair[::-1]
    if not positive:
        raise ValueError(
            f"Every label so far is {known!r}. Say with --positive which class {column!r} is the "
            "probability of."
        )
    return [f"not {known}", known]

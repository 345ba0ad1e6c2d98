"""Read labelled rows, of scores or of decision vectors, and list the calibrators for them."""

import json
from argparse import Namespace
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline

from skbacon import (
    AngleTransformer,
    BaconClassifier,
    DecisionVectors,
    LogitCalibrator,
    LogitTransformer,
    SubgroupCalibrator,
    neg_ece_scorer,
)
from skbacon._command.columns import (
    MISSING,
    find_label,
    raw_columns,
    read_labels,
    read_names,
    read_scores,
)
from skbacon._command.delimited import WESTERN
from skbacon._command.features import find_kind, read_features
from skbacon._command.pairing import Pairing, find_pairing
from skbacon._command.tables import Table, read_table
from skbacon._core.arrays import Array
from skbacon._core.labels import as_groups
from skbacon._core.warnings import warn_caller
from skbacon._report.compare import (
    KDE_DELTA,
    LOGIT,
    SUBGROUP,
    TEMPERATURE,
    InputFormat,
    network_calibrators,
    score_calibrators,
)

SEARCHED = "BACON (searched)"
_GRID = {"delta": [0.45, 1, 2, 4], "density": ["parametric", "kde"]}
# Cross-fitting takes five folds.
_MIN_ROWS = 10
# Fewer groups can be neither folded nor resampled.
_MIN_GROUPS = 10


class Job(NamedTuple):
    """Labelled rows, and the calibrators to compare on them."""

    input_format: InputFormat
    calibrators: dict[str, Any]
    X: Any
    y: Array
    # Other rows to score on. Without them, the first are cross-fitted.
    test: tuple[Any, Array] | None
    notes: list[str]
    positive: str | None = None
    # What the rows came from.
    table: Table | None = None
    data: DecisionVectors | None = None
    # The columns to audit by, of the rows to score on.
    features: pd.DataFrame | None = None
    # Those of them that may change a probability, with their kinds. X has them too.
    adjusted: Mapping[str, str] = {}
    # Numbers that related rows share, in X and in the rows to score on.
    groups: Array | None = None
    scored_groups: Array | None = None


def table_job(args: Namespace) -> Job:
    """Read a table of scores, and a second one to score on if there is one."""
    wanted = [args.label, *(args.columns or ())]
    tables = [read_table(path, wanted, args.encoding) for path in (args.file, args.test) if path]
    first = tables[0]
    last = tables[-1]
    adjusted = {name: find_kind(first, name) for name in map(first.find, args.adjust_for or ())}
    audited = _audited_columns(last, args.by or (), adjusted, args.label)
    groups = _read_groups(tables, args.groups) if args.groups else [None]
    not_scores = list(audited)
    if args.groups:
        not_scores.append(first.find(args.groups))
    pairing = find_pairing(tables, args.label, args.input, args.columns, args.positive, not_scores)
    adjusted_scores = adjusted.keys() & pairing.columns
    if adjusted_scores:
        raise ValueError(
            f"{min(adjusted_scores)!r} is a score. Name only other columns in --adjust-for."
        )

    def read_rows(table: Table) -> tuple[pd.DataFrame, Array]:
        X = read_scores(table, pairing.columns, args.input).join(read_features(table, adjusted))
        # Converting only the distinct labels saves a Python string for each row.
        codes, names = read_labels(table, args.label).factorize()
        return X, np.array(names.tolist(), str).take(codes)

    X, y = read_rows(first)
    test = read_rows(last) if args.test else None
    if len(y) < _MIN_ROWS and not test:
        raise ValueError(
            f"{args.file} has {len(y)} rows, but calibrating and scoring take at least {_MIN_ROWS}."
        )
    if args.positive and len(pairing.classes) > 2:
        raise ValueError(f"--positive is for two classes, but there are {len(pairing.classes)}.")
    positive = find_label(args.positive, pairing.classes) if args.positive else None
    if positive is None and len(pairing.columns) == 1:
        positive = pairing.classes[-1]

    calibrators = score_calibrators(args.input)
    if adjusted:
        calibrators[SUBGROUP] = SubgroupCalibrator(
            scores=pairing.columns, input=args.input, features=list(adjusted)
        )
    return Job(
        InputFormat(np.array(pairing.classes), input=args.input, columns=pairing.columns),
        calibrators,
        X,
        y,
        test,
        _notes(first, pairing, args.encoding),
        positive=positive,
        table=first,
        features=read_features(last, audited) if audited else None,
        adjusted=adjusted,
        groups=groups[0],
        scored_groups=groups[-1],
    )


def _audited_columns(
    table: Table, by: Sequence[str], adjusted: dict[str, str], label: str
) -> dict[str, str]:
    """The kind of each column of --by and of --adjust-for, in the table that is scored."""
    adjusted_here = [table.find(name) for name in adjusted]
    only_audited = [name for name in map(table.find, by) if name not in adjusted_here]
    kinds = {name: find_kind(table, name) for name in only_audited}
    if table.find(label) in (*only_audited, *adjusted_here):
        raise ValueError("The labels cannot make subgroups. Name other columns than --label's.")
    return kinds | adjusted


def _read_groups(tables: Sequence[Table], name: str) -> list[Array]:
    """Number each table's groups from 0."""
    ids = [read_names(table, name) for table in tables]
    for table, own in zip(tables, ids, strict=True):
        table.refuse(own == "", name, "Give every row a group.")
        for unknown, count in own[own.isin(MISSING)].value_counts().items():
            warn_caller(
                f"The {count:,} rows of {table.path} whose {name!r} is {unknown!r} "
                "count as one group. If their id is missing, give each its own."
            )
        if own.nunique() < _MIN_GROUPS:
            raise ValueError(
                f"--groups needs at least {_MIN_GROUPS} groups, but the column {name!r} of "
                f"{table.path} has {own.nunique()}. To audit by a column, pass --by."
            )
    share = ids[1].isin(ids[0].unique()).mean() if len(ids) > 1 else 0
    if share:
        warn_caller(
            f"{share:.1%} of the rows of --test share a group with FILE's, so the figures may look "
            "better than they will for new groups."
        )
    return [as_groups(own.to_numpy(object), len(own)) for own in ids]


def _notes(table: Table, pairing: Pairing, encoding: str | None) -> list[str]:
    notes = pairing.notes
    raw = raw_columns(table, pairing.columns)
    if raw:
        notes.append(f"The scores were read from before --write, in columns such as {raw[0]!r}.")
    if table.encoding == WESTERN and not encoding:
        notes.append(
            "The file is not UTF-8, and was read as windows-1252. To change that, pass --encoding."
        )
    return notes


def vectors_job(data: DecisionVectors, *, searches: bool = False) -> Job:
    """Take the rows of a decision-vector file. With `searches`, also tune BACON on a grid."""
    names = data.class_names
    if len(np.unique(names)) < len(names):  # As ImageNet's two cranes do.
        names = np.array([f"{index}: {name}" for index, name in enumerate(names)])
    usual = network_calibrators()
    logit = make_pipeline(LogitTransformer(), LogitCalibrator())
    calibrators = {TEMPERATURE: usual.pop(TEMPERATURE), LOGIT: logit} | usual
    if searches:
        calibrators[SEARCHED] = make_pipeline(
            AngleTransformer(), GridSearchCV(BaconClassifier(), _GRID, scoring=neg_ece_scorer)
        )
    notes = [
        f"BACON has the paper's densities and delta = 0.45; BACON (kde) has delta = {KDE_DELTA}."
    ]
    notes += [f"{key}: {json.dumps(value)}" for key, value in data.settings.items()]
    return Job(
        InputFormat(names, data.output_layer, data.inner_layers),
        calibrators,
        data.inputs("val"),
        names[data.val_labels],
        (data.inputs("test"), names[data.test_labels]),
        notes,
        data=data,
    )

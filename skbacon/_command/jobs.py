"""Read labelled rows, of scores or of decision vectors, and list the calibrators for them."""

import json
from argparse import Namespace
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline

from skbacon import (
    AngleTransformer,
    BaconClassifier,
    CandidateCalibrator,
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
    read_candidates,
    read_classes,
    read_names,
    read_scores,
)
from skbacon._command.delimited import WESTERN
from skbacon._command.features import find_kind, read_features
from skbacon._command.score_columns import find_pairing, find_wrong_and_right
from skbacon._command.tables import Table, read_table
from skbacon._core.arrays import Array
from skbacon._core.frames import fold
from skbacon._core.labels import as_groups, preview
from skbacon._core.warnings import warn_caller
from skbacon._report.compare import (
    CANDIDATE,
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
# The mean probability that replies must give to the labels, for those to be their answers.
_MIN_ANSWERS_SHARE = 0.01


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
    wanted = [args.label, *([args.replies] if args.replies else args.columns or ())]
    tables = [read_table(path, wanted, args.encoding) for path in (args.file, args.test) if path]
    first = tables[0]
    last = tables[-1]
    if len(first.cells) < _MIN_ROWS and not args.test:
        raise ValueError(
            f"{args.file} has {len(first.cells)} rows, but calibrating and scoring take at least "
            f"{_MIN_ROWS}."
        )
    adjusted = {name: find_kind(first, name) for name in map(first.find, args.adjust_for or ())}
    audited = _audited_columns(last, args.by or (), adjusted, args.label)
    groups = _read_groups(tables, args.groups or args.query, is_query=not args.groups)
    if args.query:
        job = _lists_job(args, tables)
        _check_whole_lists(job.X[first.find(args.query)], groups[0])
    else:
        job = _classes_job(args, tables, adjusted, audited)
    return job._replace(
        notes=job.notes + _notes(first, job.input_format.columns or [], args.encoding),
        table=first,
        features=read_features(last, audited) if audited else None,
        groups=groups[0],
        scored_groups=groups[-1],
    )


def _classes_job(
    args: Namespace, tables: Sequence[Table], adjusted: dict[str, str], audited: Iterable[str]
) -> Job:
    """Rows that each have a score for each class, or one for two classes."""
    not_scores = [*audited, *([tables[0].find(args.groups)] if args.groups else [])]
    pairing = find_pairing(
        tables,
        args.label,
        args.input,
        args.columns,
        args.positive,
        not_scores,
        replies=args.replies,
    )
    adjusted_scores = adjusted.keys() & pairing.columns
    if adjusted_scores:
        raise ValueError(
            f"{min(adjusted_scores)!r} is a score. Name only other columns in --adjust-for."
        )
    if args.positive and len(pairing.classes) > 2:
        raise ValueError(f"--positive is for two classes, but there are {len(pairing.classes)}.")
    positive = find_label(args.positive, pairing.classes) if args.positive else None
    if positive is None and len(pairing.columns) == 1:
        positive = pairing.classes[-1]

    def read_rows(table: Table) -> tuple[pd.DataFrame, Array]:
        scores = read_scores(table, pairing.columns, args.input, args.replies)
        X = scores.join(read_features(table, adjusted))
        return X, read_classes(table, args.label, pairing.classes)

    X, y = read_rows(tables[0])
    if args.replies and not args.columns:
        _check_answers(X[pairing.columns])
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
        read_rows(tables[-1]) if args.test else None,
        pairing.notes,
        positive=positive,
        adjusted=adjusted,
    )


def _check_answers(log_proba: pd.DataFrame) -> None:
    """Labels such as 0 and 1 need not be the answers, and yet may be among a reply's tokens."""
    if np.exp(log_proba.to_numpy()).sum(1).mean() < _MIN_ANSWERS_SHARE:
        raise ValueError(
            f"The replies hardly ever give a label ({preview(log_proba.columns.to_numpy())}). Name "
            "the answers that the prompt asks for with --columns, in the labels' sorted order."
        )


def _lists_job(args: Namespace, tables: Sequence[Table]) -> Job:
    """Candidates. To show what their lists add, the first ranker's score is calibrated alone."""
    first = tables[0]
    advice = "Name the candidates' scores with --columns."
    columns = [first.find(name, advice) for name in args.columns or ["score"]]
    query = first.find(args.query)
    if len({first.find(args.label), query, *columns}) < len(columns) + 2:
        raise ValueError("--label, --query and --columns must each name columns of their own.")
    wrong, right = find_wrong_and_right(tables, args.label, args.positive)
    classes = np.array([False, True] if fold(right) == "true" else [0, 1])

    def read_rows(table: Table) -> tuple[pd.DataFrame, Array]:
        is_right = read_classes(table, args.label, [wrong, right]) == right
        return read_candidates(table, columns, args.input, query), is_right.astype(classes.dtype)

    rows = [read_rows(table) for table in tables]
    calibrators: dict[str, Any] = {}
    if all(np.isfinite(X[columns[0]]).all() for X, _ in rows):
        calibrators[LOGIT] = LogitCalibrator(input=args.input)
    calibrators[CANDIDATE] = CandidateCalibrator(scores=columns, query=query, input=args.input)
    return Job(
        InputFormat(classes, input=args.input, columns=columns[:1]),
        calibrators,
        *rows[0],
        rows[-1] if args.test else None,
        [],
        positive=classes.tolist()[1],
    )


def _check_whole_lists(queries: "pd.Series[Any]", groups: Array | None) -> None:
    if pd.Series(groups, queries.index).groupby(queries).nunique().max() > 1:
        raise ValueError(
            "--groups parts the candidates of one query. Name a column that they share, or leave "
            "it out: each query is then a group."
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


def _read_groups(
    tables: Sequence[Table], name: str | None, *, is_query: bool
) -> Sequence[Array | None]:
    """Number each table's groups from 0."""
    if name is None:
        return [None]
    noun, plural = ("query", "queries") if is_query else ("group", "groups")
    ids = [read_names(table, name) for table in tables]
    for table, own in zip(tables, ids, strict=True):
        table.refuse(own == "", name, f"Give every row a {noun}.")
        for unknown, count in own[own.isin(MISSING)].value_counts().items():
            warn_caller(
                f"The {count:,} rows of {table.path} whose {name!r} is {unknown!r} "
                f"count as one {noun}. If their id is missing, give each its own."
            )
        if own.nunique() < _MIN_GROUPS:
            raise ValueError(
                f"Calibrating needs at least {_MIN_GROUPS} {plural}, but the column {name!r} of "
                f"{table.path} has {own.nunique()}. To audit by a column, pass --by."
            )
    share = ids[1].isin(ids[0].unique()).mean() if len(ids) > 1 else 0
    if share:
        warn_caller(
            f"{share:.1%} of the rows of --test share a {noun} with FILE's, so the figures may "
            f"look better than they will for new {plural}."
        )
    return [as_groups(own.to_numpy(object), len(own)) for own in ids]


def _notes(table: Table, columns: list[str], encoding: str | None) -> list[str]:
    notes = []
    raw = raw_columns(table, columns)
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

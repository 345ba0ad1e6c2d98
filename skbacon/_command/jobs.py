"""Read labelled rows, of scores or of decision vectors, and list the calibrators for them."""

import json
from argparse import Namespace
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline

from skbacon._calibration.bacon.classifier import BaconClassifier
from skbacon._calibration.geometric.logit import LogitCalibrator
from skbacon._calibration.subgroups.calibrator import SubgroupCalibrator
from skbacon._calibration.transformers import AngleTransformer, LogitTransformer
from skbacon._command.columns import find_kind, find_label, read_features, read_labels, read_scores
from skbacon._command.delimited import WESTERN
from skbacon._command.groups import read_groups
from skbacon._command.pairing import Pairing, find_pairing
from skbacon._command.tables import Table, read_table
from skbacon._core.arrays import Array
from skbacon._metrics.scorers import neg_ece_scorer
from skbacon._report import candidates
from skbacon._report.candidates import LOGIT, SUBGROUP, TEMPERATURE, Source
from skbacon._storage.vectors import DecisionVectors

SEARCHED = "BACON (searched)"
_GRID = {"delta": [0.45, 1, 2, 4], "density": ["parametric", "kde"]}
# Cross-fitting takes five folds.
_MIN_ROWS = 10


class Job(NamedTuple):
    """Labelled rows, and the calibrators to compare on them."""

    source: Source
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
    only_audited = [n for n in map(last.find, args.by or ()) if n not in map(last.find, adjusted)]
    audited = {name: find_kind(last, name) for name in only_audited} | adjusted
    if last.find(args.label) in map(last.find, audited):
        raise ValueError("The labels cannot make subgroups. Name other columns than --label's.")
    groups = read_groups(tables, args.groups) if args.groups else [None]
    others = [*audited, *([first.find(args.groups)] if args.groups else [])]
    pairing = find_pairing(tables, args.label, args.input, args.columns, args.positive, others)
    both = adjusted.keys() & pairing.columns
    if both:
        raise ValueError(f"{min(both)!r} is a score. Name only other columns in --adjust-for.")
    (X, y), *test = (
        (
            read_scores(each, pairing.columns, args.input).join(read_features(each, adjusted)),
            _as_array(read_labels(each, args.label)),
        )
        for each in tables
    )
    if len(y) < _MIN_ROWS and not test:
        raise ValueError(
            f"{args.file} has {len(y)} rows, but calibrating and scoring take at least {_MIN_ROWS}."
        )
    if args.positive and len(pairing.classes) > 2:
        raise ValueError(f"--positive is for two classes, but there are {len(pairing.classes)}.")
    positive = find_label(args.positive, pairing.classes) if args.positive else None
    calibrators = candidates.score_calibrators(args.input)
    if adjusted:
        calibrators[SUBGROUP] = SubgroupCalibrator(
            scores=pairing.columns, input=args.input, features=list(adjusted)
        )
    return Job(
        Source(np.array(pairing.classes), input=args.input, columns=pairing.columns),
        calibrators,
        X,
        y,
        test[0] if test else None,
        _notes(first, pairing, args.encoding),
        positive=pairing.classes[-1] if len(pairing.columns) == 1 else positive,
        table=first,
        features=read_features(last, audited) if audited else None,
        adjusted=adjusted,
        groups=groups[0],
        scored_groups=groups[-1],
    )


def vectors_job(data: DecisionVectors, *, searches: bool = False) -> Job:
    """Take the rows of a decision-vector file."""
    names = data.class_names
    if len(np.unique(names)) < len(names):  # As ImageNet's two cranes do.
        names = np.array([f"{index}: {name}" for index, name in enumerate(names)])
    usual = candidates.network_calibrators()
    logit = make_pipeline(LogitTransformer(), LogitCalibrator())
    calibrators = {TEMPERATURE: usual.pop(TEMPERATURE), LOGIT: logit} | usual
    if searches:
        calibrators[SEARCHED] = make_pipeline(
            AngleTransformer(), GridSearchCV(BaconClassifier(), _GRID, scoring=neg_ece_scorer)
        )
    notes = [
        "BACON has the paper's densities and delta = 0.45; BACON (kde) has delta = "
        f"{candidates.KDE_DELTA}."
    ]
    notes += [f"{key}: {json.dumps(value)}" for key, value in data.settings.items()]
    source = Source(names, data.output_layer, data.inner_layers)
    test = data.inputs("test"), names[data.test_labels]
    return Job(
        source, calibrators, data.inputs("val"), names[data.val_labels], test, notes, data=data
    )


def _as_array(labels: "pd.Series[str]") -> Array:
    codes, names = labels.factorize()
    return np.array(names.tolist(), str).take(codes)


def _notes(table: Table, pairing: Pairing, encoding: str | None) -> list[str]:
    notes = [
        f"The column {column!r} is the score of {name!r}."
        for column, name in pairing.pairs.items()
        if column != name
    ]
    if table.dialect and table.dialect.encoding == WESTERN and not encoding:
        notes.append(
            "The file is not UTF-8, and was read as windows-1252. To change that, pass --encoding."
        )
    return notes

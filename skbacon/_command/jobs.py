"""The two kinds of file that the command calibrates: tables of scores, and decision vectors."""

import json
from argparse import Namespace
from collections.abc import Mapping
from contextlib import nullcontext
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from tqdm.auto import tqdm

from skbacon._arrays.operations import Array
from skbacon._arrays.rows import take_rows
from skbacon._base.metadata import fit_with
from skbacon._command.features import find_kind, read_features
from skbacon._command.groups import read_groups, split_groups
from skbacon._estimators.bacon import BaconClassifier
from skbacon._estimators.logit import LogitCalibrator
from skbacon._estimators.subgroup import SubgroupCalibrator
from skbacon._estimators.transformers import AngleTransformer, LogitTransformer
from skbacon._inputs.warnings import silenced
from skbacon._io.layout import Layout, find_layout
from skbacon._io.scores import find_label, read_labels, read_scores
from skbacon._io.tables import Table, read_table
from skbacon._io.vectors import DecisionVectors
from skbacon._metrics.forecast import read_forecast
from skbacon._metrics.scorers import neg_ece_scorer
from skbacon._report import candidates
from skbacon._report.candidates import LOGIT, SUBGROUP, TEMPERATURE, Source
from skbacon._report.findings import RAW, Comparison
from skbacon._streams.sampling import N_FOLDS
from skbacon._streams.stream import Labels

SEARCHED = "BACON (searched)"
_GRID = {"delta": [0.45, 1, 2, 4], "density": ["parametric", "kde"]}
# More rows than the first would slow the report, and hardly narrow its intervals. Of two classes,
# up to the second are scored, to have this many of the rarer.
_SCORED_ROWS, _MIN_EVENTS = (30_000, 300_000), 3000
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
    first, last = tables[0], tables[-1]
    adjusted = {name: find_kind(first, name) for name in map(first.find, args.adjust_for or ())}
    only_audited = [n for n in map(last.find, args.by or ()) if n not in map(last.find, adjusted)]
    audited = {name: find_kind(last, name) for name in only_audited} | adjusted
    if last.find(args.label) in map(last.find, audited):
        raise ValueError("The labels cannot make subgroups. Name other columns than --label's.")
    groups = read_groups(tables, args.groups) if args.groups else [None]
    others = [*audited, *([first.find(args.groups)] if args.groups else [])]
    layout = find_layout(tables, args.label, args.input, args.columns, args.positive, others)
    if both := adjusted.keys() & layout.columns:
        raise ValueError(f"{min(both)!r} is a score. Name only other columns in --adjust-for.")
    (X, y), *test = (
        (
            read_scores(each, layout.columns, args.input).join(read_features(each, adjusted)),
            _as_array(read_labels(each, args.label)),
        )
        for each in tables
    )
    if len(y) < _MIN_ROWS and not test:
        raise ValueError(
            f"{args.file} has {len(y)} rows, but calibrating and scoring take at least {_MIN_ROWS}."
        )
    if args.positive and len(layout.classes) > 2:
        raise ValueError(f"--positive is for two classes, but there are {len(layout.classes)}.")
    positive = find_label(args.positive, layout.classes) if args.positive else None
    calibrators = candidates.score_calibrators(args.input)
    if adjusted:
        calibrators[SUBGROUP] = SubgroupCalibrator(
            scores=layout.columns, input=args.input, features=list(adjusted)
        )
    return Job(
        Source(np.array(layout.classes), input=args.input, columns=layout.columns),
        calibrators,
        X,
        y,
        test[0] if test else None,
        _notes(first, layout, args.encoding),
        positive=layout.classes[-1] if len(layout.columns) == 1 else positive,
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
    source, test = (
        Source(names, data.output_layer, data.inner_layers),
        (data.inputs("test"), names[data.test_labels]),
    )
    return Job(
        source, calibrators, data.inputs("val"), names[data.val_labels], test, notes, data=data
    )


def compare(job: Job) -> Comparison:
    """Fit each calibrator, and forecast rows that it has not seen."""
    (X, y), features, source = job.test or (job.X, job.y), job.features, job.source
    known, groups = (job.X, Labels.read(job.y, None, job.groups)), job.scored_groups
    if (sample := _sample(y, groups, has_test=job.test is not None)) is not None:
        rows, others = sample
        theirs = None if groups is None else groups[others]
        groups = None if groups is None else pd.factorize(groups[rows])[0]
        known = known if job.test else (take_rows(X, others), Labels.read(y[others], None, theirs))
        X, y = take_rows(X, rows), y[rows]
        features = None if features is None else features.iloc[rows]
    models, forecasts = {}, {RAW: source.raw_forecast(X, y)}
    for name, calibrator in tqdm(
        job.calibrators.items(), desc="Fitting", delay=2, leave=False, disable=None
    ):
        model = models[name] = source.prepare(calibrator)
        inputs = source.input_of(model, known[0])
        if X is job.X:
            proba = model.fit_predict_proba(inputs, y, groups=groups)
            forecasts[name] = read_forecast(y, proba, model.classes_)
        else:
            # What a sample warns of may not hold for all the rows.
            with nullcontext() if job.test else silenced():
                forecasts[name] = source.forecast(fit_with(model, inputs, known[1]), X, y)
    about = job.positive, features, list(job.adjusted), groups
    return Comparison(source, models, forecasts, X, len(job.y), job.test is None, *about)


def _sample(y: Array, groups: Array | None, *, has_test: bool) -> tuple[Array, Array] | None:
    """Of very many rows, some to score and others to fit on, by whole groups or by class."""
    codes = pd.factorize(y)[0]
    counts = np.bincount(codes)
    n_needed = _MIN_EVENTS * len(y) // counts.min() if len(counts) == 2 else 0
    n_scored = int(np.clip(n_needed, *_SCORED_ROWS))
    if len(y) <= n_scored * (1 if has_test else 2):
        return None
    if groups is None:
        order = np.lexsort([np.random.default_rng(0).random(len(y)), codes])
        is_scored = np.arange(len(y)) * n_scored % len(y) < n_scored
        rows, others = order[is_scored], order[~is_scored]
    else:
        rows, others = split_groups(groups, n_scored)
    n_fitted = min(len(others), (N_FOLDS - 1) * n_scored)
    return np.sort(rows), np.sort(others[np.arange(n_fitted) * len(others) // n_fitted])


def _as_array(labels: "pd.Series[str]") -> Array:
    codes, names = labels.factorize()
    return np.array(names.tolist(), str).take(codes)


def _notes(table: Table, layout: Layout, encoding: str | None) -> list[str]:
    notes = [
        f"The column {column!r} is the score of {name!r}."
        for column, name in layout.pairs.items()
        if column != name
    ]
    if (table.options or {}).get("encoding") == "windows-1252" and not encoding:
        notes.append(
            "The file is not UTF-8, and was read as windows-1252. To change that, pass --encoding."
        )
    return notes

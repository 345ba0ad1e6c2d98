"""The two kinds of file that the command calibrates: tables of scores, and decision vectors."""

import json
from argparse import Namespace
from typing import Any, NamedTuple

import numpy as np
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from tqdm.auto import tqdm

from skbacon._arrays.operations import Array
from skbacon._arrays.rows import take_rows
from skbacon._estimators.bacon import BaconClassifier
from skbacon._estimators.logit import LogitCalibrator
from skbacon._estimators.transformers import AngleTransformer, LogitTransformer
from skbacon._inputs.warnings import silenced
from skbacon._io.layout import find_layout
from skbacon._io.scores import find_label, read_labels, read_scores
from skbacon._io.tables import Table, read_table
from skbacon._io.vectors import DecisionVectors
from skbacon._metrics.forecast import read_forecast
from skbacon._metrics.scorers import neg_ece_scorer
from skbacon._report import candidates
from skbacon._report.candidates import LOGIT, TEMPERATURE, Source
from skbacon._report.findings import RAW, Comparison

SEARCHED = "BACON (searched)"
_GRID = {"delta": [0.45, 1, 2, 4], "density": ["parametric", "kde"]}
# More rows than this would slow the report, and hardly narrow its intervals.
_MAX_SCORED_ROWS = 30_000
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


def table_job(args: Namespace) -> Job:
    """Read a table of scores, and a second one to score on if there is one."""
    wanted = [args.label, *(args.columns or ())]
    tables = [read_table(path, wanted, args.encoding) for path in (args.file, args.test) if path]
    layout = find_layout(tables, args.label, args.input, args.columns, args.positive)
    (X, y), *test = (
        (read_scores(each, layout.columns, args.input), read_labels(each, args.label).to_numpy(str))
        for each in tables
    )
    if len(y) < _MIN_ROWS and not test:
        raise ValueError(
            f"{args.file} has {len(y)} rows, but calibrating and scoring take at least {_MIN_ROWS}."
        )
    if args.positive and len(layout.classes) > 2:
        raise ValueError(f"--positive is for two classes, but there are {len(layout.classes)}.")
    positive = find_label(args.positive, layout.classes) if args.positive else None
    notes = [
        f"The column {column!r} is the score of {name!r}."
        for column, name in layout.pairs.items()
        if column != name
    ]
    if (tables[0].options or {}).get("encoding") == "windows-1252" and not args.encoding:
        notes.append(
            "The file is not UTF-8, and was read as windows-1252. To change that, pass --encoding."
        )
    return Job(
        Source(np.array(layout.classes), input=args.input),
        candidates.score_calibrators(args.input),
        X,
        y,
        test[0] if test else None,
        notes,
        positive=layout.classes[-1] if len(layout.columns) == 1 else positive,
        table=tables[0],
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
    """Fit each calibrator on all the rows, and forecast rows that it has not seen."""
    X, y = job.test or (job.X, job.y)
    if len(y) > _MAX_SCORED_ROWS:
        rows = np.sort(np.random.default_rng(0).permutation(len(y))[:_MAX_SCORED_ROWS])
        X, y = take_rows(X, rows), y[rows]
    source, models, forecasts = job.source, {}, {RAW: job.source.raw_forecast(X, y)}
    for name, calibrator in tqdm(
        job.calibrators.items(), desc="Fitting", delay=2, leave=False, disable=None
    ):
        model = source.prepare(calibrator)
        models[name] = model.fit(source.input_of(model, job.X), job.y)
        if job.test is None:
            with silenced():
                proba = source.prepare(calibrator).fit_predict_proba(X, y)
            forecasts[name] = read_forecast(y, proba, model.classes_)
        else:
            forecasts[name] = source.forecast(model, X, y)
    return Comparison(source, models, forecasts, X, len(job.y), job.test is None, job.positive)

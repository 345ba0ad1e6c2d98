"""The command on labelled rows: compare calibrators, and use the one that is recommended."""

import copy
from argparse import Namespace
from collections.abc import Callable
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from tqdm.auto import tqdm

from skbacon._command import applying, jobs
from skbacon._command.groups import split_groups, warn_of_ids
from skbacon._command.recipes import recipe
from skbacon._core.arrays import Array
from skbacon._core.chunks import take_rows
from skbacon._core.rows import Rows
from skbacon._core.sampling import N_FOLDS
from skbacon._core.warnings import silenced
from skbacon._core.wrappers import fit_with, innermost
from skbacon._metrics.forecast import read_forecast
from skbacon._report import findings, page, words
from skbacon._report.candidates import SUBGROUP, TEMPERATURE, can_adapt
from skbacon._report.findings import RAW, Comparison, Findings
from skbacon._storage.calibrators import save_calibrator
from skbacon._storage.npz import load_decision_vectors

# More scored rows than the first would slow the report, and hardly narrow its intervals. Of two
# classes, up to the second are scored, to have `_MIN_EVENTS` of the rarer.
_SCORED_ROWS = 30_000, 300_000
_MIN_EVENTS = 3000


def run_fit(
    args: Namespace, drafts: dict[str, Path], with_warnings: Callable[[list[str]], list[str]]
) -> Findings:
    """Print the verdict, write the drafts, and return what --json holds."""
    job = _read_job(args)
    comparison = _compare(job)
    adaptable = [name for name, model in comparison.models.items() if can_adapt(model)]
    found = findings.find(comparison, adaptable if args.adapt else None)
    print(words.as_text(found), "", sep="\n", flush=True)
    if job.data is not None:
        found |= findings.find_in_file(comparison, job.data)

    name = found["recommended"]
    model, proba = _final_model(
        job, comparison, name, cross_fits=bool(args.write and not args.apply)
    )
    if args.apply:
        found |= applying.apply(args, model, drafts)
    elif proba is not None:
        assert job.table is not None
        columns = job.source.columns or []
        classes = dict(zip(columns, job.source.labels[-len(columns) :], strict=True))
        rows = applying.NewRows(job.X, job.table, classes)
        with drafts["write"].open("wb") as file:
            applying.write_rows(file, rows, proba, model.classes_)
    if args.save:
        save_calibrator(model, drafts["save"])

    if args.adapt:
        job.notes.append("With --adapt, only the methods that can adapt to drift are recommended.")
    if job.adjusted and name != SUBGROUP:
        job.notes.append("The columns of --adjust-for gain nothing beyond noise, and are not used.")
    if args.groups and "risk" in found:
        job.notes.append(
            "The thresholds' margins and the curves' bands take the rows as independent, and so "
            "are too narrow. The other intervals and the tests allow for --groups."
        )
    if job.adjusted and not args.groups:
        warn_of_ids(job.X[list(job.adjusted)], job.y)
    if jobs.SEARCHED in comparison.models:
        searched = comparison.models[jobs.SEARCHED][-1].best_params_
        job.notes.append(
            "The search chose delta = {delta} and {density} densities.".format(**searched)
        )
    found["code"] = (
        "# No calibrator is needed. Use the model's own probabilities."
        if name == RAW
        else recipe(job, model, str(args.file or "vectors.npz"), args.label, args.groups)
    )
    found["notes"] = with_warnings(job.notes)
    title = args.file.name if args.file else "a small CNN on digits"
    drafts["out"].write_text(page.as_html(title, found, comparison), encoding="utf-8")
    return found


def _read_job(args: Namespace) -> jobs.Job:
    if args.is_table:
        return jobs.table_job(args)
    if args.file:
        return jobs.vectors_job(load_decision_vectors(args.file))
    from skbacon._command.demo import digits_vectors

    print("Training a small CNN on scikit-learn's digits.", flush=True)
    return jobs.vectors_job(digits_vectors(), searches=True)


def _compare(job: jobs.Job) -> Comparison:
    """Fit each calibrator, and forecast rows that it has not seen."""
    X, y = job.test or (job.X, job.y)
    features = job.features
    source = job.source
    groups = job.scored_groups
    fit_X = job.X
    fit_labels = Rows.read(job.y, None, job.groups)
    sample = _sample(y, groups, has_test=job.test is not None)
    if sample is not None:
        rows, others = sample
        if not job.test:
            fit_X = take_rows(X, others)
            fit_labels = Rows.read(y[others], None, None if groups is None else groups[others])
        groups = None if groups is None else pd.factorize(groups[rows])[0]
        X = take_rows(X, rows)
        y = y[rows]
        features = None if features is None else features.iloc[rows]
    models = {}
    forecasts = {RAW: source.raw_forecast(X, y)}
    for name, calibrator in tqdm(
        job.calibrators.items(), desc="Fitting", delay=2, leave=False, disable=None
    ):
        model = source.prepare(calibrator)
        models[name] = model
        inputs = source.input_of(model, fit_X)
        if X is job.X:
            proba = model.fit_predict_proba(inputs, y, groups=groups)
            forecasts[name] = read_forecast(y, proba, model.classes_)
        else:
            # What a sample warns of may not hold for all the rows.
            with nullcontext() if job.test else silenced():
                forecasts[name] = source.forecast(fit_with(model, inputs, fit_labels), X, y)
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


def _final_model(
    job: jobs.Job, comparison: Comparison, name: str, *, cross_fits: bool
) -> tuple[Any, Array | None]:
    """A calibrator fitted on all the rows, and if asked, their cross-fitted probabilities."""
    model = comparison.models[TEMPERATURE if name == RAW else name]
    X = job.source.input_of(model, job.X)
    scored_all = comparison.X is job.X
    if cross_fits and name != RAW:
        proba = comparison.forecasts[name].proba
        return model, proba if scored_all else model.fit_predict_proba(X, job.y, groups=job.groups)
    if not (scored_all or job.test):  # So far it has seen only a sample.
        fit_with(model, X, Rows.read(job.y, None, job.groups))
    raw = job.source.raw_forecast(job.X, job.y).proba if cross_fits else None
    return _leave_as_is(model) if name == RAW else model, raw


def _leave_as_is(scaler: Any) -> Any:
    """A model that gives the raw probabilities: temperature scaling with a temperature of 1."""
    model = copy.deepcopy(scaler)
    innermost(model)[0].temperature_ = 1.0
    return model

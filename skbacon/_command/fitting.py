"""The command on labelled rows: compare calibrators, and use the one that is recommended."""

import copy
from argparse import Namespace
from collections.abc import Callable
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy.stats import fisher_exact
from tqdm.auto import tqdm

from skbacon import load_decision_vectors, save_calibrator
from skbacon._command import applying, jobs
from skbacon._command.recipes import recipe
from skbacon._command.writers import writing
from skbacon._core.arrays import Array
from skbacon._core.chunks import take_rows
from skbacon._core.description import describe
from skbacon._core.rows import Rows
from skbacon._core.sampling import N_FOLDS
from skbacon._core.warnings import silenced, warn_caller
from skbacon._core.wrappers import fit_with, innermost
from skbacon._metrics.forecast import read_forecast
from skbacon._report import findings, page, words
from skbacon._report.compare import SUBGROUP, TEMPERATURE
from skbacon._report.findings import RAW, Comparison, Findings

# Scoring more rows would slow the report, and hardly narrow its intervals.
_SCORED_ROWS = 30_000
# Of two classes, more are scored, up to a limit, until the rarer has this many.
_MIN_EVENTS = 3000
_MAX_SCORED_ROWS = 300_000
# A value that more rows share is no id.
_MAX_ROWS_OF_ID = 100
# The significance level of the test that a column is an id.
_ID_LEVEL = 1e-4


def run_fit(
    args: Namespace, drafts: dict[str, Path], with_warnings: Callable[[list[str]], list[str]]
) -> Findings:
    """Print the verdict, write the drafts, and return what --json holds."""
    job = _read_job(args)
    comparison = _compare(job)
    candidates = None
    if args.adapt:
        candidates = [name for name, each in comparison.models.items() if describe(each).can_adapt]
    found = findings.find(comparison, candidates)
    print(words.as_text(found), "", sep="\n", flush=True)
    if job.data is not None:
        found |= findings.find_in_file(comparison, job.data)

    name = found["recommended"]
    writes_own_rows = bool(args.write and not args.apply)
    model, proba = _final_model(job, comparison, name, cross_fits=writes_own_rows)
    if args.apply:
        found |= applying.apply(args, model, drafts)
    elif proba is not None:
        _write_own_rows(drafts["write"], args.write, job, proba, model.classes_)
    if args.save:
        save_calibrator(model, drafts["save"])

    if job.adjusted and not args.groups:
        _warn_of_ids(job.X[list(job.adjusted)], job.y)
    if name == RAW:
        found["code"] = "# No calibrator is needed. Use the model's own probabilities."
    else:
        found["code"] = recipe(job, model, str(args.file or "vectors.npz"), args.label, args.groups)
    found["notes"] = with_warnings(job.notes + _notes(args, comparison, found))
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
    input_format = job.input_format
    X_fit = job.X
    fit_rows = Rows.read(job.y, None, job.groups)
    # These describe the rows that are scored.
    X, y = job.test or (job.X, job.y)
    features = job.features
    groups = job.scored_groups
    sample = _sample(y, groups, has_test=job.test is not None)
    if sample is not None:
        scored, fitted = sample
        if not job.test:
            X_fit = take_rows(X, fitted)
            fit_rows = Rows.read(y[fitted], None, None if groups is None else groups[fitted])
        X = take_rows(X, scored)
        y = y[scored]
        features = None if features is None else features.iloc[scored]
        groups = None if groups is None else pd.factorize(groups[scored])[0]

    models = {name: input_format.prepare(each) for name, each in job.calibrators.items()}
    forecasts = {RAW: input_format.raw_forecast(X, y)}
    for name, model in tqdm(models.items(), desc="Fitting", delay=2, leave=False, disable=None):
        inputs = input_format.input_of(model, X_fit)
        if sample is None and not job.test:
            proba = model.fit_predict_proba(inputs, y, groups=groups)
            forecasts[name] = read_forecast(y, proba, model.classes_)
        else:
            # What a sample warns of may not hold for all the rows.
            with nullcontext() if job.test else silenced():
                fit_with(model, inputs, fit_rows)
                forecasts[name] = input_format.forecast(model, X, y)
    return Comparison(
        input_format,
        models,
        forecasts,
        X,
        n_calibration=len(job.y),
        is_cross_fitted=job.test is None,
        positive=job.positive,
        features=features,
        adjusted=list(job.adjusted),
        groups=groups,
    )


def _sample(y: Array, groups: Array | None, *, has_test: bool) -> tuple[Array, Array] | None:
    """Of very many rows, some to score and others to fit on, by whole groups or by class."""
    codes = pd.factorize(y)[0]
    counts = np.bincount(codes)
    n_needed = _MIN_EVENTS * len(y) // counts.min() if len(counts) == 2 else 0
    n_scored = int(np.clip(n_needed, _SCORED_ROWS, _MAX_SCORED_ROWS))
    if len(y) <= n_scored * (1 if has_test else 2):
        return None
    if groups is None:
        # Even steps through the rows in the order of their classes keep each class's share.
        order = np.lexsort([np.random.default_rng(0).random(len(y)), codes])
        is_scored = np.arange(len(y)) * n_scored % len(y) < n_scored
    else:
        # The first groups of a random order are scored, and at least the last is left to fit on.
        places = np.random.default_rng(0).permutation(groups.max() + 1)[groups]
        order = places.argsort(kind="stable")
        is_scored = places[order] <= min(places[order[n_scored - 1]], places.max() - 1)
    others = order[~is_scored]
    n_fitted = min(len(others), (N_FOLDS - 1) * n_scored)
    fitted = others[np.arange(n_fitted) * len(others) // n_fitted]
    return np.sort(order[is_scored]), np.sort(fitted)


def _final_model(
    job: jobs.Job, comparison: Comparison, name: str, *, cross_fits: bool
) -> tuple[Any, Array | None]:
    """A calibrator fitted on all the rows, and if asked, their cross-fitted probabilities."""
    model = comparison.models[TEMPERATURE if name == RAW else name]
    X = job.input_format.input_of(model, job.X)
    scored_all = comparison.X is job.X
    if cross_fits and name != RAW:
        if scored_all:
            return model, comparison.forecasts[name].proba
        return model, model.fit_predict_proba(X, job.y, groups=job.groups)
    if not (scored_all or job.test):  # So far it has seen only a sample.
        fit_with(model, X, Rows.read(job.y, None, job.groups))
    if name != RAW:
        return model, None
    # The model to save for the raw probabilities is temperature scaling with a temperature of 1.
    model = copy.deepcopy(model)
    scaler, _ = innermost(model)
    scaler.temperature_ = 1.0
    return model, job.input_format.raw_forecast(job.X, job.y).proba if cross_fits else None


def _write_own_rows(draft: Path, name: Path, job: jobs.Job, proba: Array, classes: Array) -> None:
    assert job.table is not None
    columns = job.input_format.columns or []
    # A single column is the score of the last class.
    labels = job.input_format.labels[-len(columns) :]
    rows = applying.NewRows(job.X, job.table, dict(zip(columns, labels, strict=True)))
    with writing(draft, name) as append:
        applying.write_rows(append, rows, proba, classes)


def _notes(args: Namespace, comparison: Comparison, found: Findings) -> list[str]:
    notes = []
    if args.adapt:
        notes.append("With --adapt, only the methods that can adapt to drift are recommended.")
    if comparison.adjusted and found["recommended"] != SUBGROUP:
        notes.append("The columns of --adjust-for gain nothing beyond noise, and are not used.")
    if args.groups and "risk" in found:
        notes.append(
            "The thresholds' margins and the curves' bands take the rows as independent, and so "
            "are too narrow. The other intervals and the tests allow for --groups."
        )
    if jobs.SEARCHED in comparison.models:
        best = comparison.models[jobs.SEARCHED][-1].best_params_
        notes.append(f"The search chose delta = {best['delta']} and {best['density']} densities.")
    return notes


def _warn_of_ids(features: pd.DataFrame, y: Array) -> None:
    """Warn of a column whose equal values share a label far more often than adjacent ones do."""
    shuffled = np.random.default_rng(0).permutation(len(y))
    for name, values in features.items():
        codes = pd.factorize(values, sort=True)[0] + 1  # A missing value becomes 0.
        sizes = np.bincount(codes)[codes]
        is_repeated = (codes > 0) & (sizes > 1) & (sizes <= _MAX_ROWS_OF_ID)
        rows = shuffled[is_repeated[shuffled]]
        rows = rows[codes[rows].argsort(kind="stable")]
        is_same = np.diff(codes[rows]) == 0
        agrees = y[rows[1:]] == y[rows[:-1]]
        counts = np.bincount(2 * is_same + agrees, minlength=4).reshape(2, 2)
        if fisher_exact(counts, alternative="greater").pvalue < _ID_LEVEL:
            warn_caller(
                f"The column {name!r} looks like an id of repeated rows. If rows are related, a "
                "gain may not hold for new ones: name their id in --groups, not in --adjust-for."
            )

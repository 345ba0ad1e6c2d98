"""The command on labelled rows: compare calibrators, and use the one that is recommended."""

from argparse import Namespace
from collections.abc import Callable
from pathlib import Path
from typing import Any

from sklearn.model_selection import GroupKFold, cross_val_predict

from skbacon import load_decision_vectors, save_calibrator
from skbacon._command import applying, jobs
from skbacon._command.recipes import recipe
from skbacon._command.writers import writing
from skbacon._core.arrays import Array
from skbacon._core.rows import Rows
from skbacon._core.sampling import N_FOLDS
from skbacon._core.wrappers import fit_with
from skbacon._report import choosing, diagrams, findings, page, words
from skbacon._report.choosing import Labelled
from skbacon._report.compare import CANDIDATE, SUBGROUP, TEMPERATURE
from skbacon._report.findings import RAW, Comparison, Findings


def run_fit(
    args: Namespace, drafts: dict[str, Path], with_warnings: Callable[[list[str]], list[str]]
) -> Findings:
    """Print the verdict, write the drafts, and return what --json holds."""
    job = _read_job(args)
    comparison = _compare(job)
    among = choosing.find_adaptable(comparison) if args.adapt else None
    found = findings.find(comparison, [CANDIDATE] if args.query else among)
    print(words.as_text(found), "", sep="\n", flush=True)
    if job.data is not None:
        found |= findings.find_in_file(comparison, job.data)

    name = found["recommended"]
    writes_own_rows = bool(args.write and not args.apply)
    model, proba = _final_model(job, comparison, name, cross_fits=writes_own_rows)
    if args.apply:
        found |= applying.apply(args, model, drafts)
    elif proba is not None:
        _write_own_rows(drafts["write"], args, job, proba, model.classes_)
    if args.save:
        save_calibrator(model, drafts["save"])

    if name == RAW:
        found["code"] = "# No calibrator is needed. Use the model's own probabilities."
    else:
        found["code"] = recipe(job, model, args)
    found["notes"] = with_warnings(job.notes + _notes(args, comparison, found))
    title = args.file.name if args.file else "a small CNN on digits"
    html = page.as_html(
        title, found, diagrams.tabulate(found, comparison), page.angle_plots(comparison)
    )
    drafts["out"].write_text(html, encoding="utf-8")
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
    rows = Labelled(job.X, job.y, job.groups, None if job.test else job.features)
    test = Labelled(*job.test, job.scored_groups, job.features) if job.test else None
    comparison = choosing.compare(job.input_format, job.calibrators, rows, test)
    comparison = comparison._replace(positive=job.positive, adjusted=list(job.adjusted))
    if job.adjusted and job.groups is None:
        return choosing.with_subjects(comparison)
    return comparison


def _final_model(
    job: jobs.Job, comparison: Comparison, name: str, *, cross_fits: bool
) -> tuple[Any, Array | None]:
    """A calibrator fitted on all the rows, and if asked, their cross-fitted probabilities."""
    model = job.input_format.prepare(job.calibrators[TEMPERATURE if name == RAW else name])
    X = job.input_format.input_of(model, job.X)
    given = Rows(labels=job.y, groups=job.groups)
    scored_all = comparison.X is job.X
    proba = comparison.forecasts[name].proba if cross_fits and scored_all else None
    if name == RAW:
        proba = job.input_format.raw_forecast(job.X, job.y).proba if cross_fits else None
        return choosing.fit_unchanging(model, X, given), proba
    if cross_fits and not scored_all and name == CANDIDATE:
        folds = GroupKFold(N_FOLDS).split(X, groups=job.groups)
        proba = cross_val_predict(model, X, job.y, cv=folds, method="predict_proba")
    elif cross_fits and not scored_all:
        return model, model.fit_predict_proba(X, job.y, groups=job.groups)
    # SubgroupCalibrator's own cross-fitting ends with a fit on all the rows.
    if job.test or (name == SUBGROUP and scored_all):
        return comparison.models[name], proba
    return fit_with(model, X, given), proba


def _write_own_rows(
    draft: Path, args: Namespace, job: jobs.Job, proba: Array, classes: Array
) -> None:
    assert job.table is not None
    columns = job.input_format.columns or []
    # A single column is the score of the last class.
    labels = job.input_format.labels[-len(columns) :]
    by_name = dict(zip(columns, labels, strict=True))
    rows = applying.NewRows(job.X, job.table, by_name, has_score_cells=not args.replies)
    with writing(draft, args.write) as append:
        applying.write_rows(append, rows, proba, classes)


def _notes(args: Namespace, comparison: Comparison, found: Findings) -> list[str]:
    notes = []
    if args.adapt:
        notes.append("With --adapt, only the methods that can adapt to drift are recommended.")
    if comparison.adjusted and found["recommended"] != SUBGROUP:
        notes.append("The columns of --adjust-for gain nothing beyond noise, and are not used.")
    if jobs.SEARCHED in comparison.models:
        best = comparison.models[jobs.SEARCHED][-1].best_params_
        notes.append(f"The search chose delta = {best['delta']} and {best['density']} densities.")
    return notes

"""What the command does, once its flags are read."""

import copy
import json
import shutil
import sys
import warnings
from argparse import Namespace
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from skbacon._arrays.operations import Array
from skbacon._command import applying, jobs
from skbacon._command.arguments import INPUTS, OUTPUTS, check_paths
from skbacon._command.recipes import recipe
from skbacon._inputs.warnings import silenced
from skbacon._inputs.wrappers import innermost
from skbacon._io.models import load_calibrator, save_calibrator
from skbacon._io.npz import load_decision_vectors
from skbacon._io.writing import replacing
from skbacon._report import findings, page, words
from skbacon._report.candidates import SUBGROUP, TEMPERATURE, can_adapt
from skbacon._report.findings import RAW, Findings


def run(args: Namespace) -> None:
    """Do the work. Each output is written aside, and none replaces a file unless all succeed."""
    check_paths(args)
    paths = {name: path for name in OUTPUTS if (path := getattr(args, name))}
    with ExitStack() as stack:
        drafts = {name: stack.enter_context(replacing(path)) for name, path in paths.items()}
        for name in INPUTS:  # An input is read more than once, which a pipe does not allow.
            if (path := getattr(args, name)) and path.is_fifo():
                setattr(args, name, Path(stack.enter_context(TemporaryDirectory()), path.name))
                with path.open("rb") as pipe, getattr(args, name).open("wb") as file:
                    shutil.copyfileobj(pipe, file)
        caught = stack.enter_context(warnings.catch_warnings(record=True))
        warnings.simplefilter("always", UserWarning)
        if args.is_log:
            from skbacon._command.log import run_log

            found = run_log(args, load_calibrator(args.load), drafts)
        elif args.load:
            found = applying.apply(args, load_calibrator(args.load), drafts)
        else:
            found = _fit(args, drafts, caught)
        for note in _notes(found.get("notes", []), caught):
            print(note, file=sys.stderr if note.startswith("Warning") else sys.stdout)
        if "json" in drafts:
            drafts["json"].write_text(
                json.dumps(found, indent=2, allow_nan=False), encoding="utf-8"
            )
    for path in paths.values():
        print(f"Wrote {path}")


def _fit(
    args: Namespace, drafts: dict[str, Path], caught: list[warnings.WarningMessage]
) -> Findings:
    job = _read_job(args)
    comparison = jobs.compare(job)
    adaptable = [name for name, model in comparison.models.items() if can_adapt(model)]
    found = findings.find(comparison, adaptable if args.adapt else None)
    print(words.as_text(found), "", sep="\n", flush=True)
    if job.data is not None:
        found |= findings.find_in_file(comparison, job.data)

    name = found["recommended"]
    model = _leave_as_is(comparison.models[TEMPERATURE]) if name == RAW else comparison.models[name]
    if args.apply:
        found |= applying.apply(args, model, drafts)
    elif args.write:
        assert job.table is not None
        columns = job.source.columns or []
        classes = dict(zip(columns, job.source.labels[-len(columns) :], strict=True))
        rows = applying.NewRows(job.X, job.table, classes)
        with drafts["write"].open("wb") as file:
            applying.write_rows(file, rows, _own_rows(job, comparison, name), model.classes_)
    if args.save:
        save_calibrator(model, drafts["save"])

    if args.adapt:
        job.notes.append("With --adapt, only the methods that can adapt to drift are recommended.")
    if job.adjusted and name != SUBGROUP:
        job.notes.append("The columns of --adjust-for gain nothing beyond noise, and are not used.")
    if jobs.SEARCHED in comparison.models:
        searched = comparison.models[jobs.SEARCHED][-1].best_params_
        job.notes.append(
            "The search chose delta = {delta} and {density} densities.".format(**searched)
        )
    found["code"] = (
        "# No calibrator is needed. Use the model's own probabilities."
        if name == RAW
        else recipe(job, model, str(args.file or "vectors.npz"), args.label)
    )
    found["notes"] = _notes(job.notes, caught)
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


def _own_rows(job: jobs.Job, comparison: findings.Comparison, name: str) -> Array:
    """The cross-fitted probabilities of the file's own rows."""
    if comparison.is_cross_fitted and len(comparison.X) == len(job.y):
        return comparison.forecasts[name].proba
    if name == RAW:
        return job.source.raw_forecast(job.X, job.y).proba
    with silenced():
        model = job.source.prepare(job.calibrators[name])
        proba: Array = model.fit_predict_proba(job.source.input_of(model, job.X), job.y)
    return proba


def _leave_as_is(scaler: Any) -> Any:
    """A model that gives the raw probabilities: temperature scaling with a temperature of 1."""
    model = copy.deepcopy(scaler)
    innermost(model)[0].temperature_ = 1.0
    return model


def _notes(notes: list[str], caught: list[warnings.WarningMessage]) -> list[str]:
    """The notes, and each warning once, in the command's own terms."""
    said = (f"Warning: {each.message}" for each in caught if issubclass(each.category, UserWarning))
    reworded = (
        each.replace('input="proba"', "--input proba").replace("classes=", "--columns")
        for each in said
    )
    return list(dict.fromkeys([*notes, *reworded]))

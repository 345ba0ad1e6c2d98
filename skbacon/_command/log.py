"""The command on a log: judge a saved model period by period, and choose the rows to label."""

from argparse import Namespace
from collections.abc import Iterable, Iterator
from contextlib import nullcontext
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from tqdm.auto import tqdm

from skbacon._command import applying
from skbacon._command.columns import find_label
from skbacon._command.log_file import CHANCE, Results, read_log, write_log
from skbacon._core.arrays import Array
from skbacon._core.chunks import row_chunks
from skbacon._core.description import describe
from skbacon._core.warnings import silenced, warn_caller
from skbacon._monitoring.choosing import draw_rows
from skbacon._monitoring.drift import find_drift
from skbacon._monitoring.predictions import Predictions, find_positive
from skbacon._monitoring.watch import Chunk, Log, Watch, by_period, predict_chunks, sample_rows
from skbacon._report import findings
from skbacon._report.log import as_text, judge
from skbacon._shift.drift_adapter import DriftAdapter

_LEVEL = 0.95
# The adapter's window is a usual period, within these bounds.
_WINDOW = 500, 10_000


def run_log(args: Namespace, model: Any, drafts: dict[str, Path]) -> findings.Findings:
    """Print the verdict, write the drafts, and return what --json holds."""
    pos_label = _pos_label(args, model)
    positive = find_positive(pos_label, model.classes_)
    chosen = np.empty(0, int)
    if args.adapt:
        applying.check_can_adapt(model)
    with TemporaryDirectory() as folder:
        log, numbers = read_log(args, model, Path(folder))
        results = Results(Path(folder), len(numbers), len(model.classes_)) if args.write else None
        judged = _without_unlabelled_draws(log)
        watch = Watch(judged, model.classes_, positive, _LEVEL)
        notes = _notes(args, log, judged)
        served = (_adapt if args.adapt else _judge)(model, log, watch, results)
        if results is not None:
            if args.choose:
                chosen = _choose(args.choose, log, results, positive)
            write_log(drafts["write"], args, model, results, log, chosen)

    table = watch.table()
    found = judge(table, args.adapt, pos_label, watch.symptoms)
    if len(chosen):
        task = f"Label the {len(chosen):,} rows that {args.write.name} marks, and run this on it"
        task += "." if args.label else " with --label COLUMN."
        needs_no_other_step = found["action"] in ("label", "none")
        found["next_step"] = task if needs_no_other_step else f"{found['next_step']} {task}"
    print(as_text(table, found), flush=True)
    found |= {
        "periods": table.reset_index().to_dict("records"),
        "chosen": [{"row": int(numbers[row]), "chance": float(log.chances[row])} for row in chosen],
        "notes": notes,
    }
    if args.adapt:
        found["adaptation"] = findings.describe_adapter(served)
    if args.out:
        from skbacon._report.log_page import as_html

        drafts["out"].write_text(as_html(args.apply.name, table, found), encoding="utf-8")
    return found


def _pos_label(args: Namespace, model: Any) -> Any:
    """The class of interest: the one that is named, or that a single score column is of."""
    if args.positive is not None:
        return find_label(args.positive, model.classes_)
    labels = describe(model).source.column_labels
    return labels.tolist()[0] if labels is not None and len(labels) == 1 else None


def _without_unlabelled_draws(log: Log) -> Log:
    """Until some drawn row of a period has a label, the period counts as before the draw."""
    is_answered = np.zeros(len(log.names), bool)
    is_answered[log.periods[(log.truth >= 0) & (log.chances < 1)]] = True
    return log._replace(chances=np.where(is_answered[log.periods], log.chances, np.nan))


def _judge(model: Any, log: Log, watch: Watch, results: Results | None) -> Any:
    """Judge the model as it is in each period."""
    description = describe(model)
    order, periods = log.split()
    chunks = by_period(log, _stored(predict_chunks(model, description, log, order), results))
    for period in zip(
        _with_progress(periods), chunks, find_drift(description, log, periods), strict=True
    ):
        watch.add_period(*period)
    return model


def _adapt(model: Any, log: Log, watch: Watch, results: Results | None) -> DriftAdapter:
    """Adapt to each period, judge the result, and only then learn from its labels."""
    description = describe(model)
    periods = log.split()[1]
    window = int(np.clip(np.median([len(rows) for rows in periods]), *_WINDOW))
    adapter = DriftAdapter(model, window=window)
    for rows, drift in zip(
        _with_progress(periods), find_drift(description, log, periods), strict=True
    ):
        X = log.take(sample_rows(rows, window))
        # Only the latest period's warnings still apply.
        with nullcontext() if rows is periods[-1] else silenced():
            adapter.partial_fit(X)
        was_on = watch.alarm.is_on
        labelled = sample_rows(rows[log.truth[rows] >= 0], window)
        chunks = predict_chunks(adapter, description, log, rows)
        watch.add_period(rows, _stored(chunks, results), drift)
        if len(labelled):
            are_picked = watch.symptoms.has_picked_labels
            if are_picked or (watch.alarm.is_on and not was_on):  # Earlier labels are in doubt too.
                with silenced():
                    adapter.fit(X)
            if not are_picked:
                adapter.add_labels(log.take(labelled), model.classes_[log.truth[labelled]])
            if results is not None:
                for chunk in predict_chunks(adapter, description, log, rows):
                    results.store(chunk)
    return adapter


def _stored(chunks: Iterator[Chunk], results: Results | None) -> Iterator[Chunk]:
    for chunk in chunks:
        if results is not None:
            results.store(chunk)
        yield chunk


def _with_progress(periods: list[Array]) -> Iterable[Array]:
    return tqdm(periods, desc="Periods", delay=2, leave=False, disable=None)


def _choose(n_rows: int, log: Log, results: Results, positive: int | None) -> Array:
    """Draw among the latest period's free rows, and set their chances in the log."""
    latest = np.flatnonzero(log.periods == len(log.names) - 1)
    has_chance = log.chances[latest] > 0
    is_labelled = log.truth[latest] >= 0
    free = latest[~has_chance & ~is_labelled]
    if len(free) < n_rows:
        warn_caller(f"The latest period has only {len(free):,} rows left to choose from.")
    n_rows = min(n_rows, len(free))
    if not n_rows:
        return free
    parts = (free[some] for some in row_chunks(len(free), results.n_classes))
    predictions = Predictions.join(
        [Predictions.of(results.proba(rows), positive, results.predicted[rows]) for rows in parts]
    )
    # The same log gives the same rows, and a longer one a fresh draw.
    drawn, chances = draw_rows(
        predictions, n_rows, np.random.default_rng([len(log.truth), len(free)])
    )
    # Two draws each stand for the period in proportion to their sizes, and other labelled rows
    # for themselves alone.
    earlier = latest[log.chances[latest] < 1]
    log.chances[free[drawn]] = chances
    log.chances[latest[is_labelled & ~has_chance]] = 1
    for rows in earlier, free[drawn]:
        share = len(rows) / (len(earlier) + n_rows)
        log.chances[rows] = 1 / (1 + (1 / log.chances[rows] - 1) * share)
    return np.sort(free[drawn])


def _notes(args: Namespace, log: Log, judged: Log) -> list[str]:
    is_labelled = log.truth >= 0
    notes = []
    if (is_labelled & ~(judged.chances > 0)).any() and not is_labelled.all():
        notes.append(
            f"Labels without a {CHANCE} are taken for a random sample of their period. If people "
            "chose those rows, the figures and the alarm do not hold: draw rows with --choose."
        )
    n_waiting = np.count_nonzero(~is_labelled & (log.chances > 0))
    if n_waiting:
        notes.append(
            f"{n_waiting:,} rows that were chosen earlier have no label yet. If they were skipped "
            "for being hard, the figures are too good."
        )
    if args.adapt and is_labelled.any():
        notes.append(
            "Each period was judged before the adapter learned from its labels, since labels that "
            "were fitted on cannot also be the test. Written probabilities have learned from them, "
            "unless they were all of one improbable class."
        )
    return notes

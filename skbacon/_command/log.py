"""The command on a log: judge a model period by period, and choose the rows to label.

The scores and the probabilities are kept on disk, and only a few numbers of each row in memory.
"""

from argparse import Namespace
from collections.abc import Iterable, Iterator
from contextlib import nullcontext
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import joblib
import numpy as np
import pandas as pd
from tqdm.auto import tqdm

from skbacon import DriftAdapter
from skbacon._command import applying
from skbacon._command.columns import (
    CALIBRATED_SUFFIX,
    CHANCE,
    MISSING,
    PREDICTION,
    find_label,
    read_known_labels,
    read_numbers,
)
from skbacon._command.served import Served
from skbacon._command.tables import Table
from skbacon._command.writers import writing
from skbacon._core.arrays import Array
from skbacon._core.chunks import count_rows, row_chunks, take_rows
from skbacon._core.dates import DateError, without_time
from skbacon._core.description import describe
from skbacon._core.warnings import silenced, warn_caller
from skbacon._monitoring.choosing import draw_rows
from skbacon._monitoring.monitor import (
    Chunk,
    Log,
    Tracker,
    by_period,
    find_drift,
    predict_chunks,
    subsample,
)
from skbacon._monitoring.periods import read_periods, read_text_periods
from skbacon._monitoring.predictions import Predictions, find_positive
from skbacon._report import findings
from skbacon._report.log import as_text, judge

_CONFIDENCE_LEVEL = 0.95
# The adapter's window is the median size of a period, within these bounds.
_MIN_WINDOW = 500
_MAX_WINDOW = 10_000
# The column in which --choose marks rows.
_MARK = "to_label"


def run_log(args: Namespace, model: Any, drafts: dict[str, Path]) -> findings.Findings:
    """Print the verdict, write the drafts, and return what --json holds."""
    description = describe(model)
    pos_label = _pos_label(args, model)
    positive = find_positive(pos_label, model.classes_)
    chosen = np.empty(0, int)
    if args.adapt:
        applying.check_can_adapt(model)
    with TemporaryDirectory() as folder:
        log, numbers = read_log(args, model, Path(folder))
        results = None
        if args.write:
            results = StoredResults(Path(folder), len(numbers), len(model.classes_))
        judged = _without_unlabelled_draws(log)
        tracker = Tracker(judged, model.classes_, positive, _CONFIDENCE_LEVEL, description.rule)
        notes = _notes(args, log, judged)
        if isinstance(model, Served):
            notes += model.pairing.notes
        if args.adapt:
            adapter = _judge_and_adapt(model, log, tracker, results)
        else:
            _judge(model, log, tracker, results)
        if results is not None:
            if args.choose:
                chosen = _choose(args.choose, log, results, positive)
            _write_log(drafts["write"], args, model, results, log)

    table = tracker.table()
    found = judge(
        table,
        args.adapt,
        pos_label,
        tracker.diagnostics,
        tracker.promise,
        can_adapt=description.can_adapt,
    )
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
        found["adaptation"] = findings.describe_adapter(adapter)
    if args.out:
        from skbacon._report.page import log_as_html  # Importing matplotlib takes half a second.

        drafts["out"].write_text(log_as_html(args.apply.name, table, found), encoding="utf-8")
    return found


def _pos_label(args: Namespace, model: Any) -> Any:
    """The class of interest: the one that is named, or flagged, or that a single column is of."""
    if args.positive is not None:
        return find_label(args.positive, model.classes_)
    description = describe(model)
    promise = description.rule.promise if description.rule else None
    if promise and promise.label is not None:
        return promise.label
    labels = description.source.column_labels
    return labels.tolist()[0] if labels is not None and len(labels) == 1 else None


class StoredInputs:
    """A model's input on disk, a file for each chunk, to be read period by period."""

    def __init__(self, prefix: Path) -> None:
        self._prefix = prefix
        self._starts = [0]

    def append(self, X: Any) -> None:
        """Add rows at the end."""
        joblib.dump(X, f"{self._prefix}{len(self._starts) - 1}")
        self._starts.append(self._starts[-1] + count_rows(X))

    def take(self, rows: Array) -> Any:
        """The rows of these numbers."""
        order = rows.argsort(stable=True)
        by_file = np.split(rows[order], rows[order].searchsorted(self._starts[1:-1]))
        parts = [
            take_rows(joblib.load(f"{self._prefix}{file}", "r"), some - self._starts[file])
            for file, some in enumerate(by_file)
            if len(some)
        ]
        joined = pd.concat(parts) if isinstance(parts[0], pd.DataFrame) else np.concatenate(parts)
        return take_rows(joined, order.argsort(stable=True))


class StoredResults:
    """Each row's predicted class, and its probabilities in a file, mapped only while in use."""

    def __init__(self, folder: Path, n_rows: int, n_classes: int) -> None:
        self._path = folder / "proba.npy"
        self.predicted = np.empty(n_rows, np.int32)
        self.n_classes = n_classes
        np.lib.format.open_memmap(self._path, "w+", np.float64, (n_rows, n_classes))

    def store(self, chunk: Chunk) -> None:
        """Set the probabilities and the classes of some rows."""
        rows, proba, predicted = chunk
        np.load(self._path, "r+")[rows] = proba
        self.predicted[rows] = proba.argmax(1) if predicted is None else predicted

    def proba(self, rows: Array) -> Array:
        """The probabilities of some rows."""
        return np.asarray(np.load(self._path, "r")[rows])


def read_log(args: Namespace, model: Any, folder: Path) -> tuple[Log, Array]:
    """The log, with the model's input kept in `folder`, and each row's number in the file."""
    inputs = StoredInputs(folder / "input")
    parts = []
    decisions = []
    # Each chunk's distinct periods. Whether a day or a month comes first shows only in all of them.
    spellings = []
    n_spellings = 0
    categories: dict[str, None] = {}
    for X, table, *_ in applying.read_new_rows(model, args):
        inputs.append(X)
        codes = np.zeros(len(table.cells), np.int32)
        truth = np.full(len(table.cells), -1, np.int32)
        if args.period:
            cells = table.text(args.period)
            table.refuse(cells.isin(MISSING), args.period, "Give the row a period.")
            in_chunk, distinct = cells.factorize()
            codes[:] = n_spellings + in_chunk
            spellings.append(pd.Series(distinct))
            n_spellings += len(distinct)
            categories |= dict.fromkeys(table.categories(args.period) or ())
        if args.label:
            table.find(args.label, "If no row has a label yet, leave out --label.")
            truth[:] = read_known_labels(table, args.label, model.classes_)
        if args.predicted:
            decided = read_known_labels(table, args.predicted, model.classes_)
            is_missing = pd.Series(decided < 0, table.cells.index)
            table.refuse(is_missing, args.predicted, "Give every row the class that was decided.")
            decisions.append(decided.astype(np.int32))
        parts.append((codes, truth, _read_chances(table), table.cells.index.to_numpy()))
    codes, truth, chances, numbers = map(np.concatenate, zip(*parts, strict=True))
    names = ["all"]
    if args.period:
        text = pd.concat(spellings, ignore_index=True)
        periods, names = _order_periods(args, codes, text, list(categories), numbers)
        codes = periods.astype(np.int32)[codes]
    log = Log(inputs.take, codes, pd.Index(names, name="period"), truth, chances)
    return log._replace(decided=np.concatenate(decisions) if decisions else None), numbers


def _order_periods(
    args: Namespace, codes: Array, text: "pd.Series[str]", categories: list[str], numbers: Array
) -> tuple[Array, list[str]]:
    """The place in time of each text, and the periods' names."""
    if categories and not args.every:
        places, index = read_periods(pd.Categorical(text, categories, ordered=True), len(text))
        return places, list(index)
    try:
        return read_text_periods(codes, text, args.every)
    except DateError as error:
        row = numbers[(codes == (without_time(text) == error.value).argmax()).argmax()]
        raise ValueError(f"{args.apply}: row {row}, column {args.period!r}. {error}") from None


def _read_chances(table: Table) -> Array:
    if not table.has(CHANCE):
        return np.full(len(table.cells), np.nan)
    chances = read_numbers(table, CHANCE)
    advice = "A chance is above 0 and at most 1. Keep it as --choose wrote it."
    table.refuse((chances <= 0) | (chances > 1), CHANCE, advice)
    return chances.to_numpy()


def _without_unlabelled_draws(log: Log) -> Log:
    """Until some drawn row of a period has a label, the period counts as before the draw."""
    is_answered = np.zeros(len(log.names), bool)
    is_answered[log.periods[(log.truth >= 0) & (log.chances < 1)]] = True
    return log._replace(chances=np.where(is_answered[log.periods], log.chances, np.nan))


def _judge(model: Any, log: Log, tracker: Tracker, results: StoredResults | None) -> None:
    """Judge the model as it is in each period."""
    description = describe(model)
    order, periods = log.split()
    chunks = by_period(log, _stored(predict_chunks(model, description, log, order), results))
    drifts = find_drift(description, log, periods)
    for rows, own_chunks, drift in zip(_with_progress(periods), chunks, drifts, strict=True):
        tracker.add_period(rows, own_chunks, drift)


def _judge_and_adapt(
    model: Any, log: Log, tracker: Tracker, results: StoredResults | None
) -> DriftAdapter:
    """Adapt to each period, judge the result, and only then learn from its labels."""
    description = describe(model)
    _, periods = log.split()
    window = int(np.clip(np.median([len(rows) for rows in periods]), _MIN_WINDOW, _MAX_WINDOW))
    adapter = DriftAdapter(model, window=window)
    drifts = find_drift(description, log, periods)
    for rows, drift in zip(_with_progress(periods), drifts, strict=True):
        X = log.take(subsample(rows, window))
        # Only the latest period's warnings still apply.
        with nullcontext() if rows is periods[-1] else silenced():
            adapter.partial_fit(X)
        was_on = tracker.alarm.is_on
        chunks = predict_chunks(adapter, description, log, rows)
        tracker.add_period(rows, _stored(chunks, results), drift)

        labelled = subsample(rows[log.truth[rows] >= 0], window)
        if not len(labelled):
            continue
        are_selected = tracker.diagnostics.has_selected_labels
        if are_selected or (tracker.alarm.is_on and not was_on):
            with silenced():
                adapter.fit(X)  # This forgets the earlier labels, which are now in doubt.
        if not are_selected:
            _learn(adapter, log, labelled)
        if results is not None:
            for chunk in predict_chunks(adapter, description, log, rows):
                results.store(chunk)
    return adapter


def _learn(adapter: DriftAdapter, log: Log, labelled: Array) -> None:
    """Add one period's labels, or only those that were drawn if some were."""
    drawn = labelled[log.chances[labelled] > 0]
    rows = drawn if len(drawn) else labelled
    chances = log.chances[drawn] if len(drawn) else None
    try:
        adapter.add_labels(log.take(rows), adapter.classes_[log.truth[rows]], chances=chances)
    except ValueError as error:  # One period's labels must not stop the verdict on the log.
        warn_caller(f"The labels of {log.names[log.periods[rows[0]]]} were not learned. {error}")


def _stored(chunks: Iterator[Chunk], results: StoredResults | None) -> Iterator[Chunk]:
    """Pass the chunks on, and store each on the way."""
    for chunk in chunks:
        if results is not None:
            results.store(chunk)
        yield chunk


def _with_progress(periods: list[Array]) -> Iterable[Array]:
    return tqdm(periods, desc="Periods", delay=2, leave=False, disable=None)


def _choose(n_rows: int, log: Log, results: StoredResults, positive: int | None) -> Array:
    """Draw among the latest period's rows without a label or a chance, and set their chances."""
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
    decided = results.predicted if log.decided is None else log.decided
    predictions = Predictions.join(
        [Predictions.of(results.proba(rows), positive, decided[rows]) for rows in parts]
    )
    # The same log gives the same rows, and a longer one a fresh draw.
    random = np.random.default_rng([len(log.truth), len(free)])
    drawn, chances = draw_rows(predictions, n_rows, random)
    # Two draws each stand for the period in proportion to their sizes, and other labelled rows
    # for themselves alone.
    earlier = latest[log.chances[latest] < 1]
    log.chances[free[drawn]] = chances
    log.chances[latest[is_labelled & ~has_chance]] = 1
    for rows in earlier, free[drawn]:
        share = len(rows) / (len(earlier) + n_rows)
        log.chances[rows] = 1 / (1 + (1 / log.chances[rows] - 1) * share)
    return np.sort(free[drawn])


def _write_log(draft: Path, args: Namespace, model: Any, results: StoredResults, log: Log) -> None:
    """Add the calibrated columns. A later run may read the file, so its scores stay."""
    start = 0
    with writing(draft, args.write) as append:
        for _, table, labels, has_score_cells in applying.read_new_rows(model, args):
            rows = start + np.arange(len(table.cells))
            start += len(rows)
            found = {}
            if not isinstance(model, Served):
                proba = results.proba(rows)
                found = applying.by_column(labels, proba, model.classes_)
                found |= applying.rule_columns(model, proba)
                found[PREDICTION] = model.classes_[results.predicted[rows]]
            added = {name + CALIBRATED_SUFFIX: values for name, values in found.items()}
            if args.choose:
                is_open = (log.chances[rows] > 0) & (log.truth[rows] < 0)
                added[_MARK] = np.where(is_open, "yes", "")
                added[CHANCE] = log.chances[rows]
            # An earlier run's column is replaced, in whatever letter case it has by now.
            added = {table.find(name) if table.has(name) else name: added[name] for name in added}
            append(applying.with_columns(table, added), labels if has_score_cells else [])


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

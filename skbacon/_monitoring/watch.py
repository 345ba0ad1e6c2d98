"""Judge a model period by period. `monitor` and the command both go through this."""

from collections.abc import Callable, Iterable, Iterator
from itertools import groupby, pairwise, starmap
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from skbacon._core.arrays import Array
from skbacon._core.chunks import LARGE_CHUNK, row_chunks
from skbacon._core.description import Description
from skbacon._core.labels import find_columns
from skbacon._core.warnings import warn_caller
from skbacon._monitoring.alarm import Alarm
from skbacon._monitoring.estimates import Sample, make_ratios
from skbacon._monitoring.intervals import Ratio, solve
from skbacon._monitoring.predictions import Predictions
from skbacon._monitoring.symptoms import Symptoms


class Log(NamedTuple):
    """A log's rows."""

    # The model's input, for some row numbers.
    take: Callable[[Array], Any]
    # Each row's place in `names`.
    periods: Array
    names: "pd.Index[Any]"
    # Each row's class as a column, or -1, and its chance of being labelled, or NaN.
    truth: Array
    chances: Array

    def split(self) -> tuple[Array, list[Array]]:
        """The rows in the order of their periods, and those of each period."""
        order = np.argsort(self.periods.astype(np.uint16), stable=True)
        return order, np.split(order, np.bincount(self.periods).cumsum()[:-1])


class Chunk(NamedTuple):
    """What a model said of some rows. Without `predicted`, it took the likeliest class."""

    rows: Array
    proba: Array
    predicted: Array | None = None


class Watch:
    """Takes the periods of a log in order, and keeps a few numbers of each."""

    def __init__(self, log: Log, classes: Array, positive: int | None, level: float) -> None:
        self._log, self._positive, self._level = _without_picked_labels(log), positive, level
        self.alarm, self.symptoms = Alarm(classes, positive, level), Symptoms()
        self._rows: list[dict[str, Any]] = []
        self._ratios: list[dict[str, Ratio]] = []

    def add_period(self, rows: Array, chunks: Iterable[Chunk], drift: str) -> None:
        """Judge the next period, from chunks that cover its rows in order."""
        labelled = np.flatnonzero(self._log.truth[rows] >= 0)
        truth, chances = self._log.truth[rows[labelled]], self._log.chances[rows[labelled]]
        # Beside a real draw, a label that was certain to come may be one that people chose.
        is_tested = (chances < 1) | ~(chances < 1).any()
        parts, own, start, totals = [], np.empty(len(labelled)), 0, np.zeros(1)
        for _, proba, predicted in chunks:
            parts.append(Predictions.of(proba, self._positive, predicted))
            totals = totals + proba.sum(0, np.float64)
            some = slice(*labelled.searchsorted([start, start + len(proba)]))
            known, start = proba[labelled[some] - start], start + len(proba)
            own[some] = known[np.arange(len(known)), truth[some]]
            self.alarm.add(known[is_tested[some]], truth[some][is_tested[some]])
        self.alarm.end_period()

        predictions = Predictions.join(parts)
        self.symptoms.add_rows(predictions)
        is_partial = len(labelled) < len(rows)
        self.symptoms.add_labels(truth[is_tested], own[is_tested], totals / len(rows), is_partial)
        sample = Sample(labelled, truth, own, chances if (chances > 0).all() else None)
        self._ratios.append(make_ratios(predictions, sample))
        row = {"n_rows": len(rows), "n_labels": len(labelled), "drift": drift}
        row["expected_accuracy"] = predictions.confidence.mean()
        if self._positive is not None:
            row["expected_prevalence"] = predictions.risk.mean()
        alarm = self.alarm
        self._rows.append(
            row | {"evidence": alarm.evidence, "cause": alarm.cause, "alarm": alarm.is_on}
        )

    def table(self) -> pd.DataFrame:
        """A row for each period."""
        index = self._log.names
        ends = solve([each for ratios in self._ratios for each in ratios.values()], self._level)
        names = [metric + end for metric in self._ratios[0] for end in ("", "_low", "_high")]
        rest = pd.DataFrame(self._rows, index)
        estimates = pd.DataFrame(ends.reshape(len(index), -1), index, names)
        return pd.concat([rest.iloc[:, :3], estimates, rest.iloc[:, 3:]], axis=1)


def predict_chunks(model: Any, description: Description, log: Log, rows: Array) -> Iterator[Chunk]:
    """The model's probabilities of some rows, and its decisions if it has a rule of its own."""
    for some in row_chunks(len(rows), len(model.classes_), values=LARGE_CHUNK // 8):
        X, predicted = log.take(rows[some]), None
        proba = np.asarray(model.predict_proba(X))
        if proba.shape != (len(rows[some]), len(model.classes_)) or description.is_multilabel:
            raise ValueError(
                "monitor needs a classifier that gives each row one class. Flatten tokens or "
                "pixels to rows, and watch each of several labels on its own, with estimator=None."
            )
        if not description.predicts_most_probable:
            predicted = find_columns(np.asarray(model.predict(X)), model.classes_, "predict")
        yield Chunk(rows[some], proba, predicted)


def by_period(log: Log, chunks: Iterable[Chunk]) -> Iterator[Iterator[Chunk]]:
    """Cut chunks that run through the periods. One call of a model can then serve many."""

    def pieces() -> Iterator[Chunk]:
        for rows, proba, predicted in chunks:
            starts = np.flatnonzero(np.diff(log.periods[rows])) + 1
            for some in starmap(slice, pairwise([0, *starts, len(rows)])):
                yield Chunk(rows[some], proba[some], None if predicted is None else predicted[some])

    return (each for _, each in groupby(pieces(), lambda chunk: log.periods[chunk.rows[0]]))


def sample_rows(rows: Array, most: int) -> Array:
    """At most so many of the rows, drawn uniformly and left in order."""
    if len(rows) <= most:
        return rows
    return np.sort(np.random.default_rng(len(rows)).choice(rows, most, replace=False))


def _without_picked_labels(log: Log) -> Log:
    """Where a period's labels were drawn with chances, people must have picked any others."""
    labelled = np.flatnonzero(log.truth >= 0)
    periods, has_chance = log.periods[labelled], log.chances[labelled] > 0
    if not len(picked := labelled[~has_chance & np.isin(periods, periods[has_chance])]):
        return log
    warn_caller(
        f"{len(picked):,} labels have no chance, though others of their period do. They are "
        "left out of the estimates and the alarm, which rows that people chose would bias."
    )
    truth = log.truth.copy()
    truth[picked] = -1
    return log._replace(truth=truth)

"""Judge a model's log period by period: drift, estimates of the metrics, and the alarm."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import groupby, pairwise
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from skbacon._calibration.geometric.predict import base_logits
from skbacon._calibration.geometric.summary import Summary
from skbacon._core.arrays import Array, column_major_if_short, softmax, to_numpy
from skbacon._core.chunks import LARGE_CHUNK, count_rows, row_chunks, take_rows
from skbacon._core.description import Description, Rule, describe
from skbacon._core.labels import as_labels, find_columns
from skbacon._core.naming import public
from skbacon._core.pairing import check_same_rows
from skbacon._core.rows import Rows, concatenate
from skbacon._core.validation import as_floats, check_fraction
from skbacon._core.warnings import silenced, warn_caller
from skbacon._monitoring.alarm import Alarm, Diagnostics
from skbacon._monitoring.estimates import LabelledRows, make_ratios, read_chances
from skbacon._monitoring.intervals import Ratio, ratio_intervals
from skbacon._monitoring.periods import read_periods
from skbacon._monitoring.predictions import Predictions, find_positive, read_proba
from skbacon._monitoring.promise import PromiseTest, promised_column
from skbacon._shift.label_shift import LEVEL, MIN_ROWS, measure_drift, shares_p_value

_UNKNOWN = "unknown"
# Drift is tested on this many rows of each period.
_MAX_DRIFT_ROWS = 1000
# One call of the model serves the samples of this many periods.
_PERIODS_PER_CALL = 10


@public
def monitor(
    estimator: Any,
    X: Any,
    periods: ArrayLike,
    y: ArrayLike | None = None,
    *,
    y_pred: ArrayLike | None = None,
    chances: ArrayLike | None = None,
    pos_label: Any = None,
    labels: ArrayLike | None = None,
    confidence_level: float = 0.95,
) -> pd.DataFrame:
    """For each period of a log, report drift, estimate the metrics, and say whether to act.

    The alarm says that the labels contradict the probabilities. While those are right, it goes
    off in at most ``1 - confidence_level`` of logs, however long they grow and however often
    you look. The estimator is judged as it is, and is not changed. The promise of an
    :class:`Abstainer`, a :class:`GuaranteedThreshold` or a :class:`SetPredictor` is tested in the
    same way.

    The labelled rows must be drawn at random, by :func:`choose_rows_to_label` or uniformly.
    Labels that the estimator was fitted on, or that people chose, cannot also serve as the test.
    So for a model that learns as it goes, log its probabilities, and pass those.

    Parameters
    ----------
    estimator : estimator or None
        Any fitted classifier or rule, or None if `X` holds the probabilities that were served.
    X : array-like
        The input of each row of the log.
    periods : array-like of shape (n_samples,)
        Each row's period: numbers, dates, or text such as ``"2024-W07"``. Those without a year
        keep the order of the log, if they come in blocks.
    y : array-like of shape (n_samples,), default=None
        The labels, with NaN or None where a row has none.
    y_pred : array-like of shape (n_samples,), default=None
        The decisions that were logged. By default the estimator's, or the likeliest classes.
    chances : array-like of shape (n_samples,), default=None
        Each labelled row's chance of being drawn, and NaN elsewhere. The labels of a period
        without any are taken for a uniform sample.
    pos_label : label, default=None
        Also estimate the precision, recall, F1 and prevalence of this class. By default, the
        class that a rule flags.
    labels : array-like of shape (n_classes,), default=None
        Without an estimator, the label of each column of `X`.
    confidence_level : float, default=0.95
        Of each interval, and of the alarm over the whole log.

    Returns
    -------
    DataFrame
        A row for each period, in the order of time, with these columns.

        - ``n_rows`` and ``n_labels``.
        - ``drift``: ``"none"``, ``"priors"`` or ``"inputs"``, as in :class:`DriftAdapter`. It is
          ``"unknown"`` under 30 rows, and for a model that keeps no summary of its calibration.
        - Each metric of :func:`estimate_performance`, with its ``_low`` and ``_high``.
        - ``expected_accuracy``, and with `pos_label` ``expected_prevalence``: what the
          probabilities claim.
        - ``evidence``: the likelihood ratio against them, from all the labels so far.
        - ``cause``: their likeliest fault, while the alarm is on.
        - ``alarm``: on from an evidence of ``1 / (1 - confidence_level)``, until it is under 1.
        - For a rule, what it promised: the ``error`` among accepted rows, the ``recall``, the
          ``precision`` or the ``coverage``. Its bound is ``promised``, and ``broken`` is on while
          the labels contradict that.

    Examples
    --------
    >>> import numpy as np
    >>> from skbacon import LogitCalibrator, monitor
    >>> random = np.random.default_rng(0)
    >>> X = random.normal(0, 3, size=(8000, 1))
    >>> y = 1.0 * (X[:, 0] > random.logistic(size=8000))
    >>> model = LogitCalibrator().fit(X[:2000], y[:2000])
    >>> y[6000:] = random.permutation(y[6000:])  # From week 4, the scores say nothing.
    >>> y[random.random(8000) > 0.04] = np.nan
    >>> table = monitor(model, X[2000:], np.arange(6000) // 1000, y[2000:])
    >>> table["alarm"].tolist(), table["cause"].iloc[-1]
    ([False, False, False, False, True, True], 'overconfident')
    """
    check_fraction("confidence_level", confidence_level)
    check_same_rows(X, periods, y, y_pred, chances)
    n_rows = count_rows(X)
    if not n_rows:
        raise ValueError("X has no rows.")
    codes, names = read_periods(periods, n_rows)
    labelled, known = _read_labels(y, n_rows)
    rule = None
    if estimator is None:
        X, classes = read_proba(X, labels, pos_label, known, y_pred, labelled)
    elif labels is None:
        description = describe(estimator)
        rule = description.rule
        classes = np.asarray(estimator.classes_)
    else:
        raise ValueError("labels= is for estimator=None. An estimator has its own classes_.")
    truth = np.full(n_rows, -1, np.int32)
    truth[labelled] = find_columns(known, classes)
    log = Log(partial(_take, X), codes, names, truth, _read_chances(chances, labelled, n_rows))
    if y_pred is not None:
        log = log._replace(
            decided=find_columns(as_labels(y_pred, n_rows, "y_pred"), classes, "y_pred")
        )

    tracker = Tracker(log, classes, find_positive(pos_label, classes), confidence_level, rule)
    order, period_rows = log.split()
    if estimator is None:
        parts = (order[some] for some in row_chunks(n_rows, len(classes)))
        chunks: Iterator[Chunk] = (Chunk(part, log.take(part)) for part in parts)
        drifts = iter([_UNKNOWN] * len(period_rows))
    else:
        chunks = predict_chunks(estimator, description, log, order)
        drifts = find_drift(description, log, period_rows)
    for rows, own_chunks, drift in zip(period_rows, by_period(log, chunks), drifts, strict=True):
        tracker.add_period(rows, own_chunks, drift)
    return tracker.table()


def _take(X: Any, rows: Array) -> Any:
    """Some rows of `X`. Most logs are in order, where a slice saves a copy."""
    are_consecutive = (np.diff(rows) == 1).all()
    return take_rows(X, slice(rows[0], rows[-1] + 1) if are_consecutive else rows)


def _read_labels(y: Any, n_rows: int) -> tuple[Array, Array]:
    """The rows that have labels, and those labels."""
    if y is None:
        return np.empty(0, np.intp), np.empty(0)
    y = y.tolist() if np.ma.isMaskedArray(y) else y
    # NumPy would turn a NaN among strings into text.
    values = np.array(y, object) if isinstance(y, list | tuple) else np.asarray(to_numpy(y))
    if values.shape != (n_rows,):
        raise ValueError(
            f"y has shape {values.shape}. Give a label for each of the {n_rows} rows, with NaN or "
            "None where a row has none."
        )
    labelled = np.flatnonzero(~pd.isna(values))
    known = as_labels(values[labelled])
    if known.dtype.kind == "f" and (known % 1 == 0).all():  # A NaN among integers makes floats.
        known = known.astype(np.int64)
    return labelled, known


def _read_chances(chances: ArrayLike | None, labelled: Array, n_rows: int) -> Array:
    """Each row's chance. Only those of labelled rows are checked, and 0 counts as missing."""
    if chances is None:
        return np.broadcast_to(np.nan, n_rows)
    values = as_floats(chances, "chances")
    if values.shape != (n_rows,):
        raise ValueError(
            f"chances has shape {values.shape}. Give one for each of the {n_rows} rows, with NaN "
            "where a row was not drawn."
        )
    given = values[labelled][np.nan_to_num(values[labelled]) != 0]
    read_chances(given, len(given))
    return values.astype(np.float64, copy=False)


class Log(NamedTuple):
    """The rows of a log, which need not be in memory."""

    # Gives the model's input for some row numbers.
    take: Callable[[Array], Any]
    # Each row's period, as a place in `names`.
    periods: Array
    names: "pd.Index[Any]"
    # The column of each row's label, or -1 if it has none.
    truth: Array
    # Each row's chance of being drawn for labelling, or NaN.
    chances: Array
    # The column of each row's decision, if those were logged.
    decided: Array | None = None

    def split(self) -> tuple[Array, list[Array]]:
        """The rows in the order of their periods, and those of each period."""
        # NumPy sorts 16-bit integers in linear time, and there are never more periods than fit.
        order = np.argsort(self.periods.astype(np.uint16), stable=True)
        return order, np.split(order, np.bincount(self.periods).cumsum()[:-1])


class Chunk(NamedTuple):
    """A model's probabilities for some rows of a log."""

    rows: Array
    proba: Array
    # The predicted columns, unless they are those of the likeliest classes.
    predicted: Array | None = None


class Tracker:
    """Judges the periods of a log in order, and keeps only a few figures of each."""

    def __init__(
        self, log: Log, classes: Array, positive: int | None, level: float, rule: Rule | None = None
    ) -> None:
        positive = promised_column(rule, classes, positive)
        self.promise = PromiseTest(rule, classes, level) if rule and rule.promise else None
        self.alarm = Alarm(classes, positive, level)
        self.diagnostics = Diagnostics()
        self._log = _without_selected_labels(log)
        self._positive = positive
        self._level = level
        self._figures: list[dict[str, Any]] = []
        self._ratios: list[dict[str, Ratio]] = []

    def add_period(self, rows: Array, chunks: Iterable[Chunk], drift: str) -> None:
        """Judge the next period, from chunks that cover its rows in order."""
        labelled = np.flatnonzero(self._log.truth[rows] >= 0)
        truth = self._log.truth[rows[labelled]]
        chances = self._log.chances[rows[labelled]]
        # If some rows were drawn at random, those with a chance of 1 may be ones that people chose.
        is_tested = (chances < 1) | ~(chances < 1).any()

        parts = []
        label_proba = np.empty(len(labelled))
        class_totals = np.zeros(1)
        start = 0
        for numbers, proba, predicted in chunks:
            if self._log.decided is not None:
                predicted = self._log.decided[numbers]
            parts.append(Predictions.of(proba, self._positive, predicted))
            class_totals = class_totals + column_major_if_short(proba).sum(0, np.float64)
            here = slice(*labelled.searchsorted([start, start + len(proba)]))
            of_labelled = proba[labelled[here] - start]
            label_proba[here] = of_labelled[np.arange(len(of_labelled)), truth[here]]
            self.alarm.add(of_labelled[is_tested[here]], truth[here][is_tested[here]])
            if self.promise:
                self.promise.add_rows(proba, labelled[here] - start, truth[here])
            start += len(proba)
        self.alarm.end_period()

        predictions = Predictions.join(parts)
        self.diagnostics.add_rows(predictions)
        self.diagnostics.add_labels(
            truth[is_tested],
            label_proba[is_tested],
            class_totals / len(rows),
            has_unlabelled_rows=len(labelled) < len(rows),
        )
        sample = LabelledRows(
            labelled, truth, label_proba, chances if (chances > 0).all() else None
        )
        self._ratios.append(make_ratios(predictions, sample))

        figures = {"n_rows": len(rows), "n_labels": len(labelled), "drift": drift}
        figures["expected_accuracy"] = predictions.confidence.mean()
        if self._positive is not None:
            figures["expected_prevalence"] = predictions.risk.mean()
        figures["evidence"] = self.alarm.evidence
        figures["cause"] = self.alarm.cause
        figures["alarm"] = self.alarm.is_on
        if self.promise:
            self._ratios[-1] |= self.promise.judge_period(predictions, sample)
            figures["promised"] = self.promise.promise.bound
            figures["broken"] = self.promise.is_on
        self._figures.append(figures)

    def table(self) -> pd.DataFrame:
        """What `monitor` returns."""
        index = self._log.names
        ratios = [ratio for period in self._ratios for ratio in period.values()]
        intervals = ratio_intervals(ratios, self._level)
        columns = [metric + end for metric in self._ratios[0] for end in ("", "_low", "_high")]
        estimates = pd.DataFrame(intervals.reshape(len(index), -1), index, columns)
        figures = pd.DataFrame(self._figures, index)
        first = ["n_rows", "n_labels", "drift"]
        return pd.concat([figures[first], estimates, figures.drop(columns=first)], axis=1)


def _without_selected_labels(log: Log) -> Log:
    """Drop the labels that have no chance where others of their period do: people chose them."""
    labelled = np.flatnonzero(log.truth >= 0)
    periods = log.periods[labelled]
    has_chance = log.chances[labelled] > 0
    selected = labelled[~has_chance & np.isin(periods, periods[has_chance])]
    if not len(selected):
        return log
    warn_caller(
        f"{len(selected):,} labels have no chance, though others of their period do. They are "
        "left out of the estimates and the alarm, which rows that people chose would bias."
    )
    truth = log.truth.copy()
    truth[selected] = -1
    return log._replace(truth=truth)


def predict_chunks(model: Any, description: Description, log: Log, rows: Array) -> Iterator[Chunk]:
    """The model's probabilities of some rows, and its decisions if it has a rule of its own."""
    parts = row_chunks(len(rows), len(model.classes_), values=LARGE_CHUNK // 8)
    # A list of candidates is served at one time, and its query may come again in another period.
    for some in _period_slices(log, rows) if description.needs_all_rows else parts:
        X = log.take(rows[some])
        proba = np.asarray(model.predict_proba(X))
        if proba.shape != (len(rows[some]), len(model.classes_)) or description.is_multilabel:
            raise ValueError(
                "monitor needs a classifier that gives each row one class. Flatten tokens or "
                "pixels to rows, and watch each of several labels on its own, with estimator=None."
            )
        predicted = None
        if log.decided is None and not description.predicts_most_probable:
            predicted = find_columns(np.asarray(model.predict(X)), model.classes_, "predict")
        yield Chunk(rows[some], proba, predicted)


def by_period(log: Log, chunks: Iterable[Chunk]) -> Iterator[Iterator[Chunk]]:
    """Cut chunks where a period ends, and group them. One call of a model can then serve many."""

    def pieces() -> Iterator[Chunk]:
        for rows, proba, predicted in chunks:
            for some in _period_slices(log, rows):
                yield Chunk(rows[some], proba[some], None if predicted is None else predicted[some])

    return (group for _, group in groupby(pieces(), lambda chunk: log.periods[chunk.rows[0]]))


def _period_slices(log: Log, rows: Array) -> list[slice]:
    """The runs of these rows that each lie in one period."""
    starts = np.flatnonzero(np.diff(log.periods[rows])) + 1
    return [slice(start, stop) for start, stop in pairwise([0, *starts, len(rows)])]


def find_drift(description: Description, log: Log, period_rows: list[Array]) -> Iterator[str]:
    """Name each period's drift by DriftAdapter's tests, without the cost of adapting."""
    summary = description.summary
    if summary is None:
        yield from [_UNKNOWN] * len(period_rows)
        return
    for first in range(0, len(period_rows), _PERIODS_PER_CALL):
        together = period_rows[first : first + _PERIODS_PER_CALL]
        samples = [subsample(rows, _MAX_DRIFT_ROWS) for rows in together]
        with silenced():  # Predicting the same rows gives the same warnings.
            stream = description.read(log.take(np.concatenate(samples)))
            sampled = concatenate(list(stream.apply(summary.before)))
        for start, stop in pairwise(np.cumsum([0, *map(len, samples)])):
            yield _name_drift(summary, sampled.take(slice(start, stop)))


def _name_drift(summary: Summary, rows: Rows) -> str:
    """Covariate shift is "inputs", and label shift alone is "priors"."""
    if rows.n_rows < MIN_ROWS:
        return _UNKNOWN
    reference = summary.reference
    rows = rows._replace(scores=column_major_if_short(rows.scores))
    if measure_drift(reference, summary.map, rows).is_found:
        return "inputs"
    proba = softmax(base_logits(summary.map, rows.scores)).astype(np.float64)
    variance = 1 / len(proba) + 1 / reference["counts"].sum()
    p_value = shares_p_value(proba, np.ones(len(proba)), reference["shares"], variance)
    return "priors" if p_value < LEVEL else "none"


def subsample(rows: Array, max_rows: int) -> Array:
    """At most `max_rows` of these row numbers, drawn uniformly and left in order."""
    if len(rows) <= max_rows:
        return rows
    return np.sort(np.random.default_rng(len(rows)).choice(rows, max_rows, replace=False))

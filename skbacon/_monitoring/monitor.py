"""Watch a model's log, period by period."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from skbacon._core.arrays import Array, to_numpy
from skbacon._core.chunks import count_rows, row_chunks, take_rows
from skbacon._core.description import describe
from skbacon._core.labels import as_labels, find_columns
from skbacon._core.naming import public
from skbacon._core.validation import as_floats, check_fraction
from skbacon._monitoring.drift import UNKNOWN, find_drift
from skbacon._monitoring.estimates import read_chances
from skbacon._monitoring.periods import read_periods
from skbacon._monitoring.predictions import find_positive, read_proba
from skbacon._monitoring.watch import Chunk, Log, Watch, by_period, predict_chunks


@public
def monitor(
    estimator: Any,
    X: Any,
    periods: ArrayLike,
    y: ArrayLike | None = None,
    *,
    chances: ArrayLike | None = None,
    pos_label: Any = None,
    labels: ArrayLike | None = None,
    confidence_level: float = 0.95,
) -> pd.DataFrame:
    """For each period of a log, report drift, estimate the metrics, and say whether to act.

    The alarm says that the labels contradict the probabilities. While those are right, it goes
    off in at most ``1 - confidence_level`` of logs, however long they grow and however often
    you look. The estimator is judged as it is, and is not changed.

    The labelled rows must be drawn at random, by :func:`choose_rows_to_label` or uniformly.
    Labels that the estimator was fitted on, or that people chose, cannot also serve as the test.
    So for a model that learns as it goes, log its probabilities, and pass those.

    Parameters
    ----------
    estimator : estimator or None
        Any fitted classifier, or None if `X` holds the probabilities that were served.
    X : array-like
        The input of each row of the log.
    periods : array-like of shape (n_samples,)
        Each row's period: numbers, dates, or text such as ``"2024-W07"``.
    y : array-like of shape (n_samples,), default=None
        The labels, with NaN or None where a row has none.
    chances : array-like of shape (n_samples,), default=None
        Each labelled row's chance of being drawn, and NaN elsewhere. The labels of a period
        without any are taken for a uniform sample.
    pos_label : label, default=None
        Also estimate the precision, recall, F1 and prevalence of this class.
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
    if not (n_rows := count_rows(X)):
        raise ValueError("X has no rows.")
    codes, index = read_periods(periods, n_rows)
    labelled, known = _read_labels(y, n_rows)
    if estimator is None:
        X, classes = read_proba(X, labels, pos_label, known)
    elif labels is None:
        description, classes = describe(estimator), np.asarray(estimator.classes_)
    else:
        raise ValueError("labels= is for estimator=None. An estimator has its own classes_.")
    truth = np.full(n_rows, -1, np.int32)
    truth[labelled] = find_columns(known, classes)
    log = Log(partial(_take, X), codes, index, truth, _read_chances(chances, labelled, n_rows))

    watch = Watch(log, classes, find_positive(pos_label, classes), confidence_level)
    order, split = log.split()
    if estimator is None:
        parts = (order[some] for some in row_chunks(n_rows, len(classes)))
        chunks: Iterator[Chunk] = (Chunk(part, log.take(part)) for part in parts)
        drifts = iter([UNKNOWN] * len(split))
    else:
        chunks = predict_chunks(estimator, description, log, order)
        drifts = find_drift(description, log, split)
    for period in zip(split, by_period(log, chunks), drifts, strict=True):
        watch.add_period(*period)
    return watch.table()


def _take(X: Any, rows: Array) -> Any:
    """Most logs are in order, and a slice is no copy."""
    is_run = (np.diff(rows) == 1).all()
    return take_rows(X, slice(rows[0], rows[-1] + 1) if is_run else rows)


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
    return labelled, as_labels(values[labelled])


def _read_chances(chances: ArrayLike | None, labelled: Array, n_rows: int) -> Array:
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

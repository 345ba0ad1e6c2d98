"""Marks: values, such as 0 among credit scores, that say that a row has no score.

A mark repeats, and lies apart from the other values, in its size or in its rows' labels. It gets
the class shares that its rows had, and is no point on the scale.
"""

from typing import NamedTuple, TypedDict

import numpy as np
from scipy.special import xlogy

from skbacon._calibration.missing import LEAST_MASK_GAP, count_merged, round_between
from skbacon._core.arrays import Array, Batch, namespace, row_max
from skbacon._core.microaggregation import MIN_ROWS_IN_MEAN
from skbacon._core.rows import Rows

# The scale's span leaves out this share of the distinct values at each end.
_TRIMMED_SHARE = 0.05
# A gap is wide from the first number of spans on, plus the second over the number of distinct
# values. So the steps of a discrete score, such as a rating, are not.
_WIDE_GAP = 0.5
_WIDE_STEPS = 10
# A value that does not repeat must lie this many spans out.
_LONE_GAP = 1.5
# Even a discrete score may have this many marks on one side, such as −7, −8 and −9.
_FEW_MARKS = 3
# The labels can show a value to be a mark if it has this share of the rows.
_LEAST_SHARE = 0.01
# A value stands out if it has this many times the rows of the median one.
_SPIKE = 5
# Its labels are compared with those of at least this many rows on each side.
_LEAST_NEIGHBOURS = 50
# In nats: how much better than the scale's order its own rate must explain them.
_MIN_GAIN = 10.0
# In nats: what rows of equal scores must gain by their own shares, if ties are ordinary.
_MIN_GAIN_OF_TIES = 2.0
_ROUNDING = 5e-5
_FLOAT32 = np.finfo(np.float32)


class Marks(TypedDict):
    """The rows that have no score, and the logits that they get."""

    # What the scores are: "logits", "proba" or "log_proba".
    kind: str
    # A row has mark i if its key lies strictly between `ranges[i]`. The last such mark counts.
    ranges: Array
    logits: Array


class _Tally(NamedTuple):
    """The distinct values of a binary score, in rising order, and what their rows add up to."""

    values: Array
    n_rows: Array
    weights: Array
    events: Array


def find_marks(rows: Rows, kind: str) -> Marks | None:
    """The marks among these rows' scores, each with the logarithms of its class shares.

    Of more than two classes, the one mark is a row whose scores are all equal.
    """
    if rows.n_classes == 2:
        ranges = _binary_ranges(rows, kind)
    else:
        ranges = [_around(0.0)] if _are_ties_marks(rows, kind) else []
    if not ranges:
        return None
    keys = _keys(kind, rows.scores)
    logits = []
    for low, high in ranges:
        counts = _class_counts(rows, (keys > low) & (keys < high)) + _prior_counts(rows)
        logits.append(np.log(counts / counts.sum()))
    return Marks(kind=kind, ranges=np.array(ranges), logits=np.array(logits))


def are_marked(marks: Marks, scores: Array) -> Array:
    """Which rows have any of the marks."""
    keys = _keys(marks["kind"], scores)[:, None]
    return np.asarray(((keys > marks["ranges"][:, 0]) & (keys < marks["ranges"][:, 1])).any(1))


def replace_marked(marks: Marks, scores: Batch, logits: Batch) -> Batch:
    """The `logits`, with a mark's own in each row whose `scores` have that mark."""
    xp = namespace(scores)
    keys = _keys(marks["kind"], scores)[:, None]
    own = xp.astype(marks["logits"], logits.dtype)
    for index in range(own.shape[0]):
        is_marked = (keys > marks["ranges"][index, 0]) & (keys < marks["ranges"][index, 1])
        logits = xp.where(is_marked, own[index], logits)
    return logits


def _keys(kind: str, scores: Batch) -> Batch:
    """One number a row: the binary score, or with more classes, how far the scores spread."""
    if kind == "log_proba":  # So that all the values for "not shown" are alike.
        scores = namespace(scores).exp(scores)
    with np.errstate(over="ignore"):  # A mask may be the least float.
        if scores.shape[1] > 2:
            return (row_max(scores) + row_max(-scores))[:, 0]
        return scores[:, 1] if kind == "proba" else scores[:, 1] - scores[:, 0]


def _binary_ranges(rows: Rows, kind: str) -> list[tuple[float, float]]:
    keys = _keys(kind, rows.scores)
    is_finite = np.isfinite(keys)
    if not is_finite.all():
        rows = rows.take(is_finite)
        keys = keys[is_finite]
    values, n_rows = np.unique(keys, return_counts=True)
    if len(values) < 3:
        return []
    values = values.astype(np.float64)
    # Probabilities have ends of their own, so a gap among them is no sign of a mark.
    gaps = _wide_gaps(values) if kind == "logits" else {}
    if rows.n_merged is not None:
        n_rows = np.bincount(np.searchsorted(values, keys), rows.n_merged)
    if not gaps and n_rows.max() < max(_LEAST_SHARE * n_rows.sum(), MIN_ROWS_IN_MEAN):
        return []
    places = np.searchsorted(values, keys)
    tally = _Tally(
        values,
        n_rows,
        weights=np.bincount(places, rows.weights),
        events=np.bincount(places, rows.weights * rows.labels),
    )

    ranges = []
    is_apart = np.zeros(len(values), bool)
    for (outer, inner), n_spans in gaps.items():
        beyond = slice(outer + 1) if outer < inner else slice(outer, None)
        if not is_apart[outer] and _starts_marks(tally, outer, inner, n_spans):
            is_apart[beyond] = True
            # Other values out there, also new ones, get the shares of that whole side.
            border = round_between(values[outer], values[inner])
            ranges.append((-np.inf, border) if outer < inner else (border, np.inf))
    # A sample merges rows that differ by rounding, so such values have no rates of their own.
    is_near = np.isclose(values[1:], values[:-1], rtol=_ROUNDING, atol=0)
    is_mark = is_apart & ~np.r_[is_near, False] & ~np.r_[False, is_near]
    is_mark[~is_apart] = _break_order(_Tally(*(each[~is_apart] for each in tally)))
    is_mark &= (n_rows >= MIN_ROWS_IN_MEAN) & (np.abs(values) < _FLOAT32.max)
    return ranges + [_around(value) for value in values[is_mark]]


def _wide_gaps(values: Array) -> dict[tuple[int, int], float]:
    """The width in spans of each wide gap near an end, by its outer and its inner value's place.

    On each side, the gap that is nearest to the middle comes first.
    """
    n_values = len(values)
    values = values.clip(_FLOAT32.min, _FLOAT32.max)
    n_trimmed = int(np.ceil(_TRIMMED_SHARE * n_values))
    steps = np.diff(values)
    span = max(values[-n_trimmed - 1] - values[n_trimmed], steps.min(), _FLOAT32.tiny)
    wide = np.flatnonzero(steps > (_WIDE_GAP + _WIDE_STEPS / n_values) * span).tolist()
    most = min(max(n_trimmed, _FEW_MARKS), (n_values - 1) // 2)
    below = {(place, place + 1): steps[place] / span for place in wide[::-1] if place < most}
    above = {(p + 1, p): steps[p] / span for p in wide if n_values - 1 - p <= most}
    return below | above


def _starts_marks(tally: _Tally, outer: int, inner: int, n_spans: float) -> bool:
    """Whether the values from `outer` outward are marks.

    With too few rows to store, they are marks only if a label shows that they are no masks.
    """
    if tally.n_rows[outer] >= MIN_ROWS_IN_MEAN:
        return True
    if outer < inner:
        against = tally.events[: outer + 1].sum()
    else:
        against = (tally.weights - tally.events)[outer:].sum()
    width = abs(tally.values[outer] - tally.values[inner])
    is_far = n_spans >= _LONE_GAP and width >= LEAST_MASK_GAP
    return bool(against > 0 and (is_far or tally.n_rows[outer] > 1))


def _break_order(tally: _Tally) -> Array:
    """Which common values have far more events than the next higher ones, or fewer than the lower.

    Copies of one row, and the rows of one subject, may do so by chance. But they do not stand out.
    """
    _, n_rows, weights, events = tally
    # Large weights must not pass for many rows.
    scale = min(n_rows.sum() / weights.sum(), 1)
    weights = scale * weights
    events = scale * events
    is_candidate = (events > 0) & (events < weights)
    is_candidate[1:-1] = False
    is_candidate |= n_rows >= _SPIKE * np.median(n_rows)
    is_candidate &= n_rows >= max(_LEAST_SHARE * n_rows.sum(), MIN_ROWS_IN_MEAN)

    edges = np.r_[0, weights.cumsum()]
    events_under = np.r_[0, events.cumsum()]
    found = np.flatnonzero(is_candidate)
    own = np.stack([events[found], weights[found]])
    width = np.maximum(weights[found], _LEAST_NEIGHBOURS)

    def between(start: Array, stop: Array) -> Array:
        ends = np.clip([start, stop], 0, edges[-1])
        n_events = np.diff(np.interp(ends, edges, events_under), axis=0)
        return np.concatenate([n_events, np.diff(ends, axis=0)])

    lower = between(edges[found] - width, edges[found])
    higher = between(edges[found + 1], edges[found + 1] + width)
    is_off = np.zeros(len(weights), bool)
    is_off[found] = np.maximum(_gain_of_fall(lower, own), _gain_of_fall(own, higher)) > _MIN_GAIN

    # Unless the other values rise with the labels, there is no order to break.
    rest = weights * ~is_off
    ranks = rest.cumsum() - rest / 2
    rises = (events * ~is_off) @ (ranks - rest.sum() / 2) > 0
    return np.asarray(is_off & rises)


def _gain_of_fall(first: Array, second: Array) -> Array:
    """In nats, what two rates save over one, where the first is higher. Both are (events, rows)."""

    def loss(events: Array, total: Array) -> Array:
        others = (total - events).clip(0)
        return np.asarray(xlogy(total, total) - xlogy(events, events) - xlogy(others, others))

    falls = first[0] * second[1] > second[0] * first[1]
    return np.where(falls, loss(*(first + second)) - loss(*first) - loss(*second), 0)


def _are_ties_marks(rows: Rows, kind: str) -> bool:
    """Whether the rows of equal scores are marks. Among a few voters they may be true ties."""
    n_rows = count_merged(rows)
    first = np.exp(rows.scores[:, :2]) if kind == "log_proba" else rows.scores
    if n_rows @ (first[:, 0] == first[:, 1]) < MIN_ROWS_IN_MEAN:  # This spares reading all columns.
        return False
    keys = _keys(kind, rows.scores)
    is_tie = keys == 0
    if is_tie.all() or n_rows @ is_tie < MIN_ROWS_IN_MEAN:
        return False
    if len(np.unique(keys)) > n_rows @ ~is_tie / 2:
        return True
    counts = _class_counts(rows, is_tie)
    gain = xlogy(counts, counts / counts.mean()).sum()
    return bool(gain > rows.n_classes + _MIN_GAIN_OF_TIES)


def _class_counts(rows: Rows, which: Array) -> Array:
    return np.bincount(rows.labels[which], rows.weights[which], rows.n_classes)


def _prior_counts(rows: Rows) -> Array:
    """Half a row a class, spread as all the labels are."""
    counts = np.bincount(rows.labels, rows.weights, rows.n_classes) + 0.5
    return np.asarray(rows.n_classes / 2 * counts / counts.sum())


def _around(value: float) -> tuple[float, float]:
    """The open range of what equals `value` in float32, in which an exported model works."""
    ends = np.nextafter(np.float32(value), np.array([-np.inf, np.inf], np.float32))
    low, high = ends.tolist()
    return min(low, value - float(_FLOAT32.tiny)), max(high, value + float(_FLOAT32.tiny))

"""Classes that have no score in a row: masks, marks, and what an API leaves out of its top k."""

from typing import NotRequired, TypedDict

import numpy as np

from skbacon._core.arrays import Array, Batch, namespace, row_max, row_sum
from skbacon._core.microaggregation import MIN_ROWS_IN_MEAN
from skbacon._core.rows import Rows
from skbacon._core.warnings import warn_caller

# A logit is a mask if it lies this far under its row's largest, where float32 has no probability
# left, and this many times as far as all the ordinary ones.
LEAST_MASK_GAP = 90.0
_MASK_RATIO = 10.0
# The same ratio for one score, measured from its median.
_SENTINEL_RATIO = 3.0
# A value that repeats need only lie this many times as far as ordinary ones, and this much more.
_APART_RATIO = 1.25
_APART_MARGIN = 5.0
# Beside such a value, this many rows with two ordinary logits are enough to fit a scale on.
_ROWS_FOR_SCALE = 50
# The spellings of one mark, such as −9999 and −9998.31, lie within this ratio.
_NARROW_RATIO = 1.05
# A log-probability that does not repeat is not shown from this many times the least other on.
_UNSEEN_RATIO = 3.0
LARGEST = float(np.finfo(np.float32).max)
# What some APIs write for a token that is not among those shown.
NOT_SHOWN = -9999.0
# Less than this is left over by the rounding of the shown probabilities alone.
LEAST_LEFTOVER = 1e-4
# What is not shown has at most half of the least probability that is.
_UNDER_SHOWN = float(np.log(2))


class UnshownMap(TypedDict):
    """What a log-probability that is not among those shown is taken for."""

    # Values up to this one were written for "not shown".
    threshold: float
    # The least that a row's shown probabilities are taken to leave over.
    least_leftover: float
    # What is added to the logarithm of an even share of that. It is not positive.
    offset: float
    # If False, what is not shown may be likelier than what is: a top answer's value was lost.
    is_under_shown: NotRequired[bool]


class UnscoredMap(TypedDict):
    """What a logit that marks its class as having no score is taken for."""

    # Such a logit is finite, and lies more than this far under its row's largest.
    min_gap: float
    # It is taken for that largest one plus this.
    offset: float


def find_masks(logits: Array) -> Array:
    """The logits, with −inf for values such as −1e9 or −9999 that lie far from all the others."""
    if logits.shape[1] < 2 or not float(logits.max()) - float(logits.min()) >= LEAST_MASK_GAP:
        return logits
    logits = np.where(_are_far(logits, _MASK_RATIO), -np.inf, logits)
    is_finite = np.isfinite(logits).all(1)
    if logits.shape[1] == 2 and is_finite.any():
        # One score may have a scale of its own, such as 300 to 850.
        centred = logits - np.median(logits[is_finite], axis=0)
        logits[_are_far(centred, _SENTINEL_RATIO)] = -np.inf
    return logits


def find_unscored(rows: Rows, masked: Array, own: Array) -> float | None:
    """How far under its row's largest a logit lies that marks a class as having no score.

    Such a logit differs from a mask in that it may hold the label. `masked` is from `find_masks`,
    and `own` has its values at the labels.
    """
    logits = rows.scores
    n_rows = count_merged(rows)
    at_label = np.arange(rows.n_rows), rows.labels
    row = np.where(own > -np.inf, own, np.inf).argmin()
    least = own[row]
    # A value such as −100 is known by being the least, and by repeating. The labels show where
    # to look, which spares most fits a pass over all the logits.
    is_suspect = n_rows[own == least].sum() > 1 or least <= logits[row].max() - LEAST_MASK_GAP
    limits = [least] if is_suspect and _repeats(logits == least, n_rows) else []
    if own.min() == -np.inf and (own != logits[at_label]).any():
        limits.append(-np.inf)
    for limit in limits:
        gaps = _gaps(logits)
        is_scored = (masked > limit) | (gaps == 0)
        is_marked = ~is_scored & (logits > -np.inf)
        widest = float(gaps.max(where=is_scored, initial=0))
        nearest = float(gaps.min(where=is_marked, initial=np.inf))
        repeats = is_marked[at_label].any() and _repeats(is_marked, n_rows)
        has_scale = n_rows @ _has_choice(is_scored) > min(n_rows.sum() / 2, _ROWS_FOR_SCALE)
        if repeats and has_scale and _lies_apart(nearest, widest):
            return round_between(widest, nearest)
    return None


def fill_unscored(state: UnscoredMap, logits: Batch) -> Batch:
    """Give each class that has no score its fitted place beside the row's largest logit."""
    is_marked = (_gaps(logits) > state["min_gap"]) & (logits > -np.inf)
    return namespace(logits).where(is_marked, row_max(logits) + state["offset"], logits)


def find_unshown(rows: Rows) -> float:
    """The log-probability up to which values stand for "not shown", here or in new rows."""
    log_proba = rows.scores
    is_value = ~_are_far(log_proba, _MASK_RATIO) & (log_proba > -np.inf)
    is_value &= log_proba != NOT_SHOWN
    depths = np.unique(-log_proba[is_value]).astype(np.float64)
    # From the far end, drop each narrow cluster that lies apart, and repeats or is very far.
    stop = len(depths)
    for start in np.flatnonzero(_lies_apart(depths[1:], depths[:-1]))[::-1] + 1:
        is_narrow = depths[stop - 1] / _NARROW_RATIO <= depths[start]
        repeats = _repeats(is_value & (log_proba <= -depths[start]), count_merged(rows))
        is_far = depths[start] >= max(LEAST_MASK_GAP, _UNSEEN_RATIO * depths[start - 1])
        if not (is_narrow and (repeats or is_far)):
            break
        stop = start
    least = -float(depths[:stop].max(initial=0))
    # One digit gives no row's score back.
    threshold = min(float(f"{_UNSEEN_RATIO * least:.0e}"), -LEAST_MASK_GAP)
    highest_mark = float(log_proba.max(where=log_proba < least, initial=-np.inf))
    return threshold if highest_mark <= threshold else round_between(least, highest_mark)


def are_unshown(threshold: float, log_proba: Batch) -> Batch:
    """Which values stand for "not shown"."""
    return (log_proba <= threshold) | (log_proba == NOT_SHOWN)


def count_merged(rows: Rows) -> Array:
    """How many of the user's rows each row stands for. A sample merges those that are equal."""
    return np.ones(rows.n_rows) if rows.n_merged is None else np.asarray(rows.n_merged)


def round_between(first: float, second: float) -> float:
    """A round number near the middle of two distinct ones, from which neither can be solved."""
    first, second = np.clip([first, second], -LARGEST, LARGEST).tolist()
    step = 2 ** np.floor(np.log2(abs(first - second) / 4))
    return float(step * np.round((first + second) / 2 / step))


def warn_of_masked_labels(weights: Array) -> None:
    """Warn if any rows have a mask at their label. These are their weights."""
    if len(weights):
        warn_caller(
            f"{weights.sum():,.0f} rows have a logit of −inf at their label, or one that lies far "
            "from all the others, and are left out. Check the masks and the labels."
        )


def fill_unshown(state: UnshownMap, log_proba: Batch) -> Batch:
    """Give each class that is not shown a share of what the shown ones leave over."""
    xp = namespace(log_proba)
    is_unshown = are_unshown(state["threshold"], log_proba)
    leftover = (1 - row_sum(xp.exp(log_proba))).clip(state["least_leftover"], None)
    filled = xp.log(leftover / row_sum(xp.astype(is_unshown, log_proba.dtype)).clip(1, None))
    if state.get("is_under_shown", True):
        least_shown = -row_max(-xp.where(is_unshown, xp.zeros_like(log_proba), log_proba))
        filled = xp.minimum(filled, least_shown - _UNDER_SHOWN)
    return xp.where(is_unshown, filled + state["offset"], log_proba)


def _gaps(logits: Batch) -> Batch:
    """How far each logit lies under its row's largest."""
    with np.errstate(over="ignore", invalid="ignore"):  # A mask may be the least float.
        return row_max(logits) - logits


def _lies_apart(far: Batch, near: Batch) -> Batch:
    return (far - _APART_MARGIN) / _APART_RATIO > near


def _repeats(is_marked: Array, n_rows: Array) -> bool:
    """Whether so many rows have a value that storing it gives none of them away."""
    return bool(n_rows @ is_marked.any(1) >= MIN_ROWS_IN_MEAN)


def _has_choice(is_ordinary: Array) -> Array:
    return np.asarray(is_ordinary.sum(1) > 1)


def _are_far(logits: Array, ratio: float) -> Array:
    """Which logits lie `ratio` times as far under their row's largest as all the ordinary ones."""
    gaps = _gaps(logits)
    is_far = (gaps >= LEAST_MASK_GAP) & (logits > -np.inf)
    sorted_gaps = np.r_[gaps.max(where=gaps < LEAST_MASK_GAP, initial=0), np.sort(gaps[is_far])]
    for step in np.flatnonzero(
        (sorted_gaps[1:] / ratio >= sorted_gaps[:-1]) & (sorted_gaps[:-1] > 0)
    ):
        # Most rows keep a choice, or it is the far values that are the ordinary ones.
        if _has_choice(gaps <= sorted_gaps[step]).mean() > 0.5:
            return np.asarray(gaps > sorted_gaps[step])
    return np.zeros(logits.shape, bool)

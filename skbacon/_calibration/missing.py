"""Scores that stand for no score: masks, sentinels, and what an API leaves out of its top k."""

from typing import TypedDict

import numpy as np

from skbacon._core.arrays import Array, Batch, namespace, row_max, row_sum
from skbacon._core.warnings import warn_caller

# A logit is a mask if it lies this far under its row's largest, where float32 has no probability
# left, and this many times as far as all the ordinary ones.
_LEAST_MASK_GAP = 90.0
_MASK_RATIO = 10.0
# The same ratio for one score, measured from its median.
_SENTINEL_RATIO = 3.0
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


def find_masks(logits: Array) -> Array:
    """The logits, with −inf for values such as −1e9 or −9999 that lie far from all the others."""
    if logits.shape[1] < 2 or not float(logits.max()) - float(logits.min()) >= _LEAST_MASK_GAP:
        return logits
    logits = np.where(_are_far(logits, _MASK_RATIO), -np.inf, logits)
    is_finite = np.isfinite(logits).all(1)
    if logits.shape[1] == 2 and is_finite.any():
        # One score may have a scale of its own, such as 300 to 850.
        centred = logits - np.median(logits[is_finite], axis=0)
        logits[_are_far(centred, _SENTINEL_RATIO)] = -np.inf
    return logits


def find_unshown(log_proba: Array) -> float:
    """The highest value that lies far from the others, and so must stand for "not shown"."""
    return float(log_proba.max(where=_are_far(log_proba, _MASK_RATIO), initial=-np.inf))


def warn_of_masked_labels(weights: Array) -> None:
    """Warn if any rows have a mask at their label. These are their weights."""
    if len(weights):
        warn_caller(
            f"{weights.sum():,.0f} rows have a logit of −inf at their label, or one that lies far "
            "from all the others, and are left out. Check the masks and the labels. If a value "
            "such as −9999 stands for no score, do not predict from it either."
        )


def fill_unshown(state: UnshownMap, log_proba: Batch) -> Batch:
    """Give each class that is not shown a share of what the shown ones leave over."""
    xp = namespace(log_proba)
    is_unshown = (log_proba <= state["threshold"]) | (log_proba == NOT_SHOWN)
    leftover = (1 - row_sum(xp.exp(log_proba))).clip(state["least_leftover"], None)
    even = xp.log(leftover / row_sum(xp.astype(is_unshown, log_proba.dtype)).clip(1, None))
    least_shown = -row_max(-xp.where(is_unshown, xp.zeros_like(log_proba), log_proba))
    filled = xp.minimum(even, least_shown - _UNDER_SHOWN) + state["offset"]
    return xp.where(is_unshown, filled, log_proba)


def _are_far(logits: Array, ratio: float) -> Array:
    """Which logits lie `ratio` times as far under their row's largest as all the ordinary ones."""
    with np.errstate(over="ignore", invalid="ignore"):  # A mask may be the least float.
        gaps = row_max(logits) - logits
    is_far = (gaps >= _LEAST_MASK_GAP) & (logits > -np.inf)
    sorted_gaps = np.r_[gaps.max(where=gaps < _LEAST_MASK_GAP, initial=0), np.sort(gaps[is_far])]
    for step in np.flatnonzero(
        (sorted_gaps[1:] / ratio >= sorted_gaps[:-1]) & (sorted_gaps[:-1] > 0)
    ):
        # Most rows keep a choice, or it is the far values that are the ordinary ones.
        if ((gaps <= sorted_gaps[step]).sum(1) > 1).mean() > 0.5:
            return np.asarray(gaps > sorted_gaps[step])
    return np.zeros(logits.shape, bool)

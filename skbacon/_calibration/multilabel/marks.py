"""Marks for "no score", found in each label's column as in one binary score."""

from typing import TypedDict

import numpy as np

from skbacon._calibration.marks import find_marks
from skbacon._calibration.missing import LEAST_MASK_GAP
from skbacon._core.arrays import Array, Batch, namespace
from skbacon._core.rows import Rows


class LabelMarks(TypedDict):
    """A score strictly between `low` and `high` gets `log_odds`. Each has a column a label."""

    low: Array
    high: Array
    log_odds: Array


def find_label_marks(rows: Rows, *, is_proba: bool) -> LabelMarks | None:
    """Each label's marks. The rows' labels are 1, 0, or −1 where one is not known."""
    # Values such as −1e9 are masks, as long as no label ever holds at one.
    is_far = (rows.scores <= -LEAST_MASK_GAP) & (rows.scores > -np.inf)
    is_used = rows.labels >= 0
    if not (rows.labels[is_far] > 0).any():
        is_used &= ~is_far

    found = {}
    for label, used in enumerate(is_used.T):
        scores = rows.scores[used, label]
        binary = Rows(
            np.c_[np.zeros_like(scores), scores],
            labels=rows.labels[used, label].astype(np.intp),
            weights=rows.weights[used],
        )
        marks = find_marks(binary, "proba" if is_proba else "logits")
        if marks is not None:
            found[label] = np.c_[marks["ranges"], np.diff(marks["logits"])].T
    if not found:
        return None
    # A label with fewer marks than the others is left with empty ranges.
    table = np.zeros((3, max(each.shape[1] for each in found.values()), rows.n_classes))
    for label, each in found.items():
        table[:, : each.shape[1], label] = each
    return LabelMarks(low=table[0], high=table[1], log_odds=table[2])


def without_marks(marks: LabelMarks, rows: Rows) -> Rows:
    """The rows, with an unknown label and the column's median score in each marked cell."""
    is_marked = (
        (rows.scores > marks["low"][:, None]) & (rows.scores < marks["high"][:, None])
    ).any(0)
    medians = np.nanmedian(np.where(is_marked, np.nan, rows.scores), axis=0)
    return rows._replace(
        scores=np.where(is_marked, medians, rows.scores),
        labels=np.where(is_marked, -1, rows.labels),
    )


def replace_marked(marks: LabelMarks, scores: Batch, log_odds: Batch) -> Batch:
    """The `log_odds`, with a mark's own wherever the `scores` have one."""
    xp = namespace(scores)
    own = xp.astype(marks["log_odds"], log_odds.dtype)
    for index in range(own.shape[0]):
        is_marked = (scores > marks["low"][index]) & (scores < marks["high"][index])
        log_odds = xp.where(is_marked, own[index], log_odds)
    return log_odds

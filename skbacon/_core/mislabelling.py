"""Notice when a model's columns do not belong to the labels that they were paired with."""

import numpy as np
import pandas as pd

from skbacon._core.arrays import Array
from skbacon._core.rows import Rows
from skbacon._core.warnings import warn_caller

# With fewer rows, agreement at chance says little.
_MIN_ROWS_TO_JUDGE = 30
# Above this agreement or AUC, few rows or a lopsided y are a likelier cause than a wrong order.
_MAX_CHANCE = 0.6
# A class is taken for another if this share of its rows goes there, and at least this many.
_SWAPPED_SHARE, _SWAPPED_ROWS = 0.6, 6
# The most scores that are ranked.
_MAX_RANKED = 2**21


def warn_if_mislabelled(rows: Rows, predicted: Array | None = None, sign: int = 1) -> None:
    """Warn when the scores look unrelated to the labels, or swapped. `sign` is −1 for angles.

    A score that is far too high for one class still ranks its rows well, so what the predicted
    classes suggest must be confirmed by the ranks.
    """
    predicted = rows.scores.argmax(1) if predicted is None else predicted
    is_at_chance, is_swapped = _is_at_chance(predicted, rows), _has_swap(predicted, rows)
    if not (is_at_chance or is_swapped):
        return
    rows = rows.take(slice(None, None, rows.scores.size // _MAX_RANKED + 1))
    ranks = _rank_columns(sign * rows.scores, rows.weights)
    if is_at_chance and not _ranks_beat_chance(ranks, rows):
        symptom = "ranks the rows no better than chance"
    elif is_swapped and _has_swap(ranks.argmax(1), rows):
        symptom = "takes some classes for each other on most of their rows"
    else:
        return
    hint = " A single score is the second class's, so give y as y == event."
    warn_caller(
        f"The model {symptom}. Unless it is untrained, the label order is wrong: pass "
        "classes= in the order of the model's outputs, and check that X and y line up."
        + (hint if rows.n_classes == 2 else "")
    )


def _is_at_chance(predicted: Array, rows: Rows) -> bool:
    y = rows.labels
    weights = rows.weights
    n_classes = rows.n_classes
    n_rows = weights.sum()
    true, said = (np.bincount(each, weights, n_classes) / n_rows for each in (y, predicted))
    chance = float(true @ said)
    noise = 2 * np.sqrt(chance * max(1 - chance, 0) / n_rows)
    agreement = weights @ (predicted == y) / n_rows
    return bool(n_rows >= _MIN_ROWS_TO_JUDGE and agreement <= min(chance + noise, _MAX_CHANCE))


def _has_swap(predicted: Array, rows: Rows) -> bool:
    """Whether a class mostly goes to one that mostly goes elsewhere."""
    y = rows.labels
    weights = rows.weights
    n_classes = rows.n_classes
    is_wrong, counts = predicted != y, np.bincount(y, weights, n_classes)
    pair_of_row, pairs = pd.factorize(y[is_wrong] * n_classes + predicted[is_wrong])
    source, goal = np.divmod(pairs, n_classes)
    sizes = np.bincount(pair_of_row, weights[is_wrong])
    moved = sizes >= np.maximum(_SWAPPED_SHARE * counts[source], _SWAPPED_ROWS)
    return bool(np.isin(goal[moved], source[moved]).any())


def _rank_columns(scores: Array, weights: Array) -> Array:
    """The share of the rows that lie lower in each column, with ties counted as half."""
    is_finite = np.isfinite(scores)
    means = scores.sum(1, np.float64, where=is_finite) / np.maximum(is_finite.sum(1), 1)
    ranks = scores - means[:, None]
    for column in ranks.T:
        levels = np.unique(column, return_inverse=True)[1]
        shares = np.bincount(levels, weights) / weights.sum()
        column[:] = (np.cumsum(shares) - shares / 2)[levels]
    return np.asarray(ranks)


def _ranks_beat_chance(ranks: Array, rows: Rows) -> bool:
    """Whether the mean AUC of each class against the rest is clearly above a half."""
    y = rows.labels
    weights = rows.weights
    n_classes = rows.n_classes
    counts = np.bincount(y, weights, n_classes)
    pairs = counts * (counts.sum() - counts)
    if not pairs.any():
        return False
    # Mann and Whitney's U of all the classes, less its mean under chance.
    excess = counts.sum() * weights @ (ranks[np.arange(len(y)), y] - 0.5)
    noise = 2 * np.sqrt(pairs.sum() * counts.sum() / 12 * n_classes / (n_classes - 1))
    return bool(excess > min(noise, (_MAX_CHANCE - 0.5) * pairs.sum()))

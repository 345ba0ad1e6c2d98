"""Notice when a model's columns do not belong to the labels that they were paired with.

The checks rank the rows within each column, so a score that is merely far too high or too low for
one class passes them.
"""

import numpy as np
import pandas as pd
from scipy.special import ndtri

from skbacon._core.arrays import Array
from skbacon._core.chunks import sum_by
from skbacon._core.rows import Rows
from skbacon._core.warnings import warn_caller

# How often scores that say nothing are found to contradict the labels.
SWAP_LEVEL = 0.002
# With fewer rows, agreement at chance says little.
_MIN_ROWS_TO_JUDGE = 30
# Above this agreement or AUC, few rows or a lopsided y are a likelier cause than a wrong order.
_MAX_CHANCE = 0.6
# A class is taken for another if this share of its rows goes there, and at least this many.
_CONFUSED_SHARE = 0.6
_CONFUSED_ROWS = 6
_MAX_RANKED_SCORES = 2**21


def find_swap(
    scores: Array, y: Array, weights: Array | None = None, level: float = SWAP_LEVEL
) -> tuple[int, int] | None:
    """Two classes whose rows rank each other's columns above their own, beyond chance.

    `y` has each row's column, and a single column is the second class's. With two classes, this is
    the Mann-Whitney test of an AUC below one half.
    """
    some = _rows_to_rank(scores)
    weights = np.ones(len(y[some])) if weights is None else weights[some]
    ranks = _centred_ranks(scores[some], weights)
    if ranks.shape[1] == 1:
        ranks = np.c_[-ranks, ranks]
    counts = np.bincount(y[some], weights, ranks.shape[1])
    present = np.flatnonzero(counts)
    if len(present) < 2:
        return None
    ranks = ranks[:, present]
    counts = counts[present]
    deviations = np.sqrt(weights @ ranks**2 / weights.sum()).clip(1e-12)
    sums = sum_by(y[some], ranks, y.max() + 1, weights)[present]
    # Row i, column j: the mean standardised rank that class i's rows have in class j's column.
    means = sums / counts[:, None] / deviations
    excess = means - means.diagonal()
    z = (excess + excess.T) / (2 * np.sqrt(1 / counts + 1 / counts[:, None]))
    n_pairs = len(present) * (len(present) - 1) / 2
    if z.max() <= -ndtri(level / n_pairs):
        return None
    first, second = divmod(z.argmax(), len(present))
    return int(present[first]), int(present[second])


def warn_if_mislabelled(rows: Rows, predicted: Array | None = None, sign: int = 1) -> None:
    """Warn when the scores look unrelated to the labels, or swapped. `sign` is −1 for angles.

    Ranking is slow, so it only confirms what the predicted classes suggest.
    """
    if predicted is None:
        predicted = rows.scores.argmax(1)
    is_at_chance = _agrees_at_chance(predicted, rows)
    is_confused = _confuses_classes(predicted, rows)
    if not (is_at_chance or is_confused):
        return
    rows = rows.take(_rows_to_rank(rows.scores))
    scores = _without_row_means(sign * rows.scores)
    if is_at_chance and not _ranks_above_chance(scores, rows):
        symptom = "ranks the rows no better than chance"
    elif is_confused and find_swap(scores, rows.labels, rows.weights):
        symptom = "takes some classes for each other on most of their rows"
    else:
        return
    hint = " A single score is the second class's, so give y as y == event."
    warn_caller(
        f"The model {symptom}. Unless it is untrained, the label order is wrong: pass "
        "classes= in the order of the model's outputs, and check that X and y line up."
        + (hint if rows.n_classes == 2 else "")
    )


def _agrees_at_chance(predicted: Array, rows: Rows) -> bool:
    """Whether the accuracy is within noise of that of the same predictions in a random order."""
    n_rows = rows.weights.sum()
    true_shares = np.bincount(rows.labels, rows.weights, rows.n_classes) / n_rows
    predicted_shares = np.bincount(predicted, rows.weights, rows.n_classes) / n_rows
    chance = float(true_shares @ predicted_shares)
    noise = 2 * np.sqrt(chance * max(1 - chance, 0) / n_rows)
    accuracy = rows.weights @ (predicted == rows.labels) / n_rows
    return bool(n_rows >= _MIN_ROWS_TO_JUDGE and accuracy <= min(chance + noise, _MAX_CHANCE))


def _confuses_classes(predicted: Array, rows: Rows) -> bool:
    """Whether a class is mostly predicted as one that is itself mostly predicted as another."""
    is_wrong = predicted != rows.labels
    counts = np.bincount(rows.labels, rows.weights, rows.n_classes)
    pair_of_row, pairs = pd.factorize(rows.labels[is_wrong] * rows.n_classes + predicted[is_wrong])
    actual, taken_for = np.divmod(pairs, rows.n_classes)
    sizes = np.bincount(pair_of_row, rows.weights[is_wrong])
    is_common = sizes >= np.maximum(_CONFUSED_SHARE * counts[actual], _CONFUSED_ROWS)
    return bool(np.isin(taken_for[is_common], actual[is_common]).any())


def _ranks_above_chance(scores: Array, rows: Rows) -> bool:
    """Whether the mean AUC of each class against the rest is clearly above a half."""
    counts = np.bincount(rows.labels, rows.weights, rows.n_classes)
    n_rows = counts.sum()
    n_pairs = counts @ (n_rows - counts)
    if not n_pairs:
        return False
    own_ranks = _centred_ranks(scores, rows.weights)[np.arange(rows.n_rows), rows.labels]
    # Mann and Whitney's U of all the classes, less its mean under chance.
    excess = n_rows * rows.weights @ own_ranks
    noise = 2 * np.sqrt(n_pairs * n_rows / 12 * rows.n_classes / (rows.n_classes - 1))
    return bool(excess > min(noise, (_MAX_CHANCE - 0.5) * n_pairs))


def _rows_to_rank(scores: Array) -> slice:
    return slice(None, None, scores.size // _MAX_RANKED_SCORES + 1)


def _without_row_means(scores: Array) -> Array:
    """Logits are defined only up to a constant in each row, which would decide the ranks."""
    is_finite = np.isfinite(scores)
    means = scores.sum(1, np.float64, where=is_finite) / np.maximum(is_finite.sum(1), 1)
    return np.asarray(scores - means[:, None])


def _centred_ranks(scores: Array, weights: Array) -> Array:
    """The share of the rows that lie lower in each column, less a half. Ties count as half."""
    ranks = np.empty(scores.shape, order="F")
    for place, column in enumerate(scores.T):
        levels = np.unique(column, return_inverse=True)[1]
        shares = np.bincount(levels, weights) / weights.sum()
        ranks[:, place] = (shares.cumsum() - shares / 2 - 0.5)[levels]
    return ranks

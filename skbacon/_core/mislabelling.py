"""Notice when a model's columns do not belong to the labels that they were paired with.

The tests rank the rows within each column, so a score that is merely far too high or too low for
one class passes them. With two classes they are Mann and Whitney's test of the AUC.
"""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.optimize import linear_sum_assignment

from skbacon._core.arrays import Array, row_peaks
from skbacon._core.chunks import sum_by
from skbacon._core.design_effect import effective_size

# In standard errors. Scores that say nothing pass it about once in a thousand tests.
_CLEAR_Z = 3.1
# An AUC this close to a half is that of a useless model, however many rows show it.
_AUC_MARGIN = 0.05
# These bound the time that the tests take.
_MAX_ROWS_PER_CLASS = 1000
_MAX_RANKED_SCORES = 2**17
_ROWS_FOR_ACCURACY = 10_000
_MAX_SUSPECTS = 250
_MIN_CONFUSED_ROWS = 4


class _Sample(NamedTuple):
    """Labelled rows. `y` has each row's column, and the weights count independent rows."""

    scores: Array
    y: Array
    weights: Array


def find_swap(
    scores: Array, y: Array, weights: Array | None = None, predicted: Array | None = None
) -> tuple[int, int] | None:
    """A class and another's column that is clearly more its own, if the columns are out of order.

    `y` has each row's column, and a single column is the second class's.
    """
    sample = _as_sample(scores, y, weights)
    if sample.scores.shape[1] == 2:
        both = np.arange(2)
        is_reversed = _is_clearly_better(sample, both, both[::-1])
        return (0, 1) if is_reversed and not _is_reversed_by_a_mark(sample) else None

    if predicted is None:
        predicted = row_peaks(scores)[0]
    if not _may_be_out_of_order(sample, predicted):
        return None
    # There are too many orders to test each, so one half of the rows proposes one to the other.
    halves = _halves(y, sample.weights)
    for proposing, testing in halves, halves[::-1]:
        classes, columns = _propose_order(sample._replace(weights=proposing), predicted)
        if not len(classes):
            continue
        order = np.arange(scores.shape[1])
        order[classes] = columns
        # The column of a class that the model never learnt may rank below chance in any order.
        gains = (predicted == order[y]).astype(float) - (predicted == y)
        gains = np.bincount(y, sample.weights * gains)
        if gains.sum() > 0 and _is_clearly_better(
            sample._replace(weights=testing), classes, columns
        ):
            return int(gains.argmax()), int(order[gains.argmax()])
    return None


def ranks_below_chance(score: Array, is_event: Array) -> bool:
    """Whether the AUC is under a half, by however little."""
    sample = _as_sample(score[:, None], is_event.astype(np.intp), None)
    return _auc_excess(*_ranked(sample, np.arange(2)))[0] < 0


def says_nothing(scores: Array, y: Array, weights: Array, predicted: Array) -> bool:
    """Whether the AUC is within noise of a half, on enough rows for a useful model to show."""
    n_classes = scores.shape[1]
    some = slice(None, None, len(y) // _ROWS_FOR_ACCURACY + 1)
    shares = weights[some] / max(weights[some].sum(), 1e-300)
    chance = np.bincount(y[some], shares, n_classes) @ np.bincount(
        predicted[some], shares, n_classes
    )
    # Ranking is slow, so it only confirms what the accuracy suggests.
    if shares @ (predicted[some] == y[some]) > chance + _AUC_MARGIN:
        return False
    sample = _as_sample(scores, y, weights)
    excess, error = _auc_excess(*_ranked(sample, np.arange(min(n_classes, _MAX_SUSPECTS))))
    return abs(excess) < 2 * error < _AUC_MARGIN


def _as_sample(scores: Array, y: Array, weights: Array | None) -> _Sample:
    if scores.shape[1] == 1:
        scores = np.c_[-scores, scores]
    if weights is None:
        weights = np.ones(len(y))
    elif (weights != weights.round()).any():  # Sampling weights, whose scale is arbitrary.
        weights = weights / weights.sum() * effective_size(weights)
    return _Sample(scores, y, weights)


def _halves(y: Array, weights: Array) -> tuple[Array, Array]:
    """The weights of two halves of each class. The copies that a weight counts are shared out."""
    first = np.empty(len(y))
    # Stable sorts of short integers take linear time.
    first[np.argsort(y.astype(np.min_scalar_type(y.max())), kind="stable")] = np.arange(len(y)) & 1
    in_pairs = 2 * np.floor(weights / 2)
    first *= weights - in_pairs
    if in_pairs.any():
        first += np.random.default_rng(0).binomial(in_pairs.astype(np.int64), 0.5)
    return first, weights - first


def _confusions(sample: _Sample, predicted: Array) -> tuple[Array, Array, Array, Array]:
    """Each pair of a class and another that it is taken for, its rows, and each class's hits."""
    n_classes = sample.scores.shape[1]
    keys = sample.y * n_classes + predicted
    if n_classes**2 <= len(keys):
        pairs = np.arange(n_classes**2)
    else:
        keys, pairs = pd.factorize(keys)
    sizes = np.bincount(keys, sample.weights, len(pairs))
    actual, taken_for = np.divmod(pairs, n_classes)
    is_wrong = actual != taken_for
    hits = np.bincount(actual, sizes * ~is_wrong, n_classes)
    return actual[is_wrong], taken_for[is_wrong], sizes[is_wrong], hits


def _may_be_out_of_order(sample: _Sample, predicted: Array) -> bool:
    """Whether some class is taken for another more often than either is predicted rightly."""
    actual, taken_for, sizes, hits = _confusions(sample, predicted)
    excess = (sizes - np.maximum(hits[actual], hits[taken_for])).clip(0)
    return bool(excess.max(initial=0) >= _MIN_CONFUSED_ROWS or excess.sum() > hits.sum())


def _propose_order(sample: _Sample, predicted: Array) -> tuple[Array, Array]:
    """The classes that rank higher in each other's columns, and the best column for each."""
    actual, taken_for, sizes, hits = _confusions(sample, predicted)
    excess = sizes - hits[actual]
    worst = np.argsort(-excess)[: min((excess > 0).sum(), _MAX_SUSPECTS)]
    suspects = np.union1d(actual[worst], taken_for[worst])
    if not len(suspects):
        return suspects, suspects
    ranks, places, weights = _ranked(sample, suspects)
    sums = sum_by(places, ranks, len(suspects), weights)
    columns = suspects[linear_sum_assignment(sums, maximize=True)[1]]
    return suspects[columns != suspects], columns[columns != suspects]


def _is_clearly_better(sample: _Sample, classes: Array, columns: Array) -> bool:
    """Whether these classes, in rising order, have a higher AUC in `columns` than in their own."""
    ranks, places, weights = _ranked(sample, classes)
    gain, error = _auc_excess(ranks[:, classes.searchsorted(columns)] - ranks, places, weights)
    return gain > max(_CLEAR_Z * error, 2 * _AUC_MARGIN)


def _is_reversed_by_a_mark(sample: _Sample) -> bool:
    """Whether two classes rank above chance without the commonest score, which may mean "none"."""
    levels = pd.factorize(_margins(sample.scores)[:, 1])[0]
    is_commonest = levels == np.bincount(levels, sample.weights).argmax()
    others = sample._replace(weights=sample.weights * ~is_commonest)
    excess, error = _auc_excess(*_ranked(others, np.arange(2)))
    return excess > 2 * error


def _ranked(sample: _Sample, classes: Array) -> _Sample:
    """Some rows of these classes, with the centred ranks of their margins in those columns."""
    counts = np.bincount(sample.y, sample.weights > 0, sample.scores.shape[1])
    most = np.clip(_MAX_RANKED_SCORES // len(classes) ** 2, 4, _MAX_ROWS_PER_CLASS)
    chances = np.zeros(len(counts))
    chances[classes] = most / counts[classes].clip(1)
    is_drawn = np.random.default_rng(0).random(len(sample.y)) < chances[sample.y]
    rows = np.flatnonzero(is_drawn & (sample.weights > 0))
    weights = sample.weights[rows]
    ranks = np.empty((len(rows), len(classes)), order="F")
    if len(rows):
        for place, column in enumerate(_margins(sample.scores[np.ix_(rows, classes)]).T):
            levels = np.unique(column, return_inverse=True)[1]
            shares = np.bincount(levels, weights) / weights.sum()
            ranks[:, place] = (shares.cumsum() - shares / 2 - 0.5)[levels]
    return _Sample(ranks, classes.searchsorted(sample.y[rows]), weights)


def _margins(scores: Array) -> Array:
    """Each score less the best other one, since logits have an arbitrary constant in each row."""
    scores = scores.astype(np.float64)
    if 0 <= scores.min() <= scores.max() <= 1:
        scores = np.log(scores.clip(1e-300))
    scores = scores.clip(-1e300, 1e300)
    second, best = np.sort(scores)[:, -2:, None].swapaxes(0, 1)
    return np.asarray(scores - np.where(scores == best, second, best))


def _auc_excess(ranks: Array, y: Array, weights: Array) -> tuple[float, float]:
    """The mean one-against-rest AUC less a half, and its standard error if `y` were shuffled."""
    counts = np.bincount(y, weights, ranks.shape[1])
    n_rows = counts.sum()
    n_pairs = counts @ (n_rows - counts)
    if n_rows <= 1 or not n_pairs > 0:
        return 0.0, np.inf
    centred = ranks - (ranks @ counts / n_rows)[:, None]
    total = weights @ centred[np.arange(len(y)), y]
    # Hoeffding's variance of a sum over a random permutation.
    variance = weights @ centred**2 @ counts / (n_rows - 1)
    return float(total * n_rows / n_pairs), float(np.sqrt(variance) * n_rows / n_pairs)

"""Choose the calibration rows to keep, in bounded memory, and split rows into folds.

Which rows are kept depends only on their content. So neither their order nor exact copies
change a fit.
"""

from collections.abc import Iterable
from typing import Any, TypedDict

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from skbacon._core.arrays import Array, to_numpy
from skbacon._core.fingerprints import fingerprint, number_distinct
from skbacon._core.rows import Rows, concatenate

# Scales a fingerprint so that its fractional part is unrelated to the row's place, while
# rows that differ only by rounding still get nearly the same one.
_SCRAMBLE = 100
# Each row is then predicted by a fit on four fifths of the rows.
N_FOLDS = 5


def sample_rows(
    batches: Iterable[Rows], max_rows: int, *, links_groups: bool = True
) -> tuple[Rows, Array]:
    """At most `max_rows` distinct rows in random order, and every label that was seen.

    Common classes give up rows first, and the weights restore each class's total. Rows that must
    share a fold get one group. With `links_groups`, equal rows are copies of one input, so their
    groups are related.
    """
    parts: list[Rows] = []
    totals: list[Any] = []
    for chunk in (chunk for batch in batches for chunk in batch.map(to_numpy).chunks(max_rows)):
        totals.append(pd.Series(chunk.weights, chunk.labels))
        totals = [pd.concat(totals).groupby(level=0).sum()]
        is_counted = chunk.weights > 0
        chunk = chunk._replace(
            fingerprints=fingerprint(chunk.values), n_merged=np.ones(chunk.n_rows)
        )
        parts.append(chunk if is_counted.all() else chunk.take(is_counted))
        if sum(part.n_rows for part in parts) >= 2 * max_rows:
            parts = [_prune(parts, max_rows, links_groups)]
    kept = _prune(parts, max_rows, links_groups)
    kept = kept.take(np.random.default_rng(0).permutation(kept.n_rows))

    kept_totals = pd.Series(kept.weights).groupby(kept.labels).transform("sum").to_numpy()
    weights = kept.weights * (totals[0].reindex(kept.labels).to_numpy() / kept_totals)
    if kept.groups is not None and not links_groups:
        groups = group_units(kept)
    else:
        groups = find_units(kept.fingerprints, kept.groups)
    seen = np.array(totals[0].index.tolist())
    return kept._replace(weights=weights, copies=kept.weights, groups=groups), seen


def weighted_as_copies(rows: Rows) -> Rows:
    """A sample whose weights add up to the number of independent rows that it stands for."""
    return rows._replace(weights=rows.weights * rows.copies.sum() / rows.weights.sum())


def find_units(fingerprints: Array, groups: Array | None) -> Array:
    """Number the sets of rows that are linked by an equal vector or a shared group."""
    units = number_distinct(fingerprints)
    if groups is not None:
        groups = units.max() + 1 + pd.factorize(groups)[0]
        size = groups.max() + 1
        links = sparse.coo_array((np.ones(len(units)), (units, groups)), (size, size))
        units = connected_components(links, directed=False)[1][units]
    return np.asarray(pd.factorize(units)[0])


def make_folds(units: Array, y: Array, n_folds: int = N_FOLDS) -> list[Array]:
    """A mask of each fold's rows. Units, numbered from 0, go to them in turn, class by class."""
    if units.max() == 0:
        raise ValueError(
            "Cross-fitting needs at least two rows, and two groups if there are groups."
        )
    first = y[np.unique(units, return_index=True)[1]]
    order = np.argsort(pd.factorize(first if y.ndim == 1 else first.sum(1))[0], kind="stable")
    folds = np.argsort(order)[units] % n_folds
    return [folds == fold for fold in np.unique(folds)]


def group_units(rows: Rows) -> Array:
    """Number the groups from 0, or the rows if there are none."""
    if rows.groups is None:
        return np.arange(rows.n_rows)
    return np.asarray(pd.factorize(rows.groups)[0])


def first_of_each_class(y: Array, n_rows: int) -> Array:
    """Pick `n_rows` rows, taking each class's next row in turn. They stay in their order."""
    turns = pd.Series(y).groupby(y).cumcount().to_numpy()
    return np.sort(np.argsort(turns, kind="stable")[:n_rows])


def _prune(parts: list[Rows], max_rows: int, links_groups: bool) -> Rows:
    """Merge equal rows of equal label, and keep each class's first in a scrambled order."""
    rows = concatenate(parts)
    parts.clear()
    assert rows.labels is not None
    fingerprints, labels = np.asarray(rows.fingerprints), pd.factorize(rows.labels, sort=True)[0]
    distinct = number_distinct(fingerprints) * (labels.max() + 1) + labels
    _, first, copy_of = np.unique(distinct, return_index=True, return_inverse=True)
    weights = np.bincount(copy_of, rows.weights)

    order = np.argsort(fingerprints[first].sum(1) * _SCRAMBLE % 1, kind="stable")
    order = np.sort(order[first_of_each_class(labels[first[order]], max_rows)])
    n_merged = np.bincount(copy_of, rows.n_merged)
    kept = rows.take(first[order])._replace(weights=weights[order], n_merged=n_merged[order])
    if rows.groups is None:
        return kept
    linked = find_units(fingerprints, rows.groups) if links_groups else copy_of
    least = pd.Series(rows.groups).groupby(linked).transform("min").to_numpy()
    return kept._replace(groups=least[first[order]])


class Reservoir(TypedDict):
    """Unlabelled rows as plain arrays, to which more can be added."""

    scores: Array
    vectors: dict[str, Array]
    # The rows with the lowest are kept.
    priorities: Array
    n_seen: int


def keep_rows(
    kept: Reservoir | None, batches: Iterable[Rows], most: int, *, latest: bool
) -> Reservoir:
    """Add the batches, and keep `most` rows: the latest, or a uniform sample of all."""
    parts, n_seen = [], 0
    if kept is not None:
        parts = [Rows(kept["scores"], kept["vectors"], priorities=kept["priorities"])]
        n_seen = kept["n_seen"]
    unlabelled = (Rows(batch.scores, batch.vectors) for batch in batches)
    rows, n_seen = _sample(parts, n_seen, unlabelled, most, latest)
    priorities = np.asarray(rows.priorities)
    return Reservoir(scores=rows.scores, vectors=rows.vectors, priorities=priorities, n_seen=n_seen)


def sample_uniformly(batches: Iterable[Rows], most: int) -> Rows:
    """At most `most` of the rows that have weight, in random order."""
    weighted = (batch.take(np.asarray(batch.weights) > 0) for batch in batches)
    return _sample([], 0, weighted, most, latest=False)[0]


def _sample(
    parts: list[Rows], n_seen: int, batches: Iterable[Rows], most: int, latest: bool
) -> tuple[Rows, int]:
    for batch in batches:
        numbers = np.arange(n_seen, n_seen := n_seen + batch.n_rows)
        priorities = -numbers if latest else np.random.default_rng(n_seen).random(batch.n_rows)
        parts.append(batch._replace(priorities=priorities).map(to_numpy))
        if sum(part.n_rows for part in parts) >= 2 * most:
            parts = [_lowest(parts, most)]
    return _lowest(parts, most), n_seen


def _lowest(parts: list[Rows], most: int) -> Rows:
    rows = concatenate(parts)
    # Indexing copies, so nothing that is kept is a view of the user's array.
    return rows.take(np.argsort(np.asarray(rows.priorities), kind="stable")[:most])

"""Choose the calibration rows to keep, in bounded memory, and split rows into folds.

Which rows are kept depends only on their content. So neither their order nor exact copies
change a fit.
"""

from collections.abc import Iterable
from typing import NamedTuple, TypedDict

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from skbacon._core.arrays import Array, to_numpy
from skbacon._core.fingerprints import fingerprint, number_distinct
from skbacon._core.rows import Outputs, concatenate

# Scales a fingerprint so that its fractional part is unrelated to the row's place, while
# rows that differ only by rounding still get nearly the same one.
_SCRAMBLE = 100
# Each row is then predicted by a fit on four fifths of the rows.
N_FOLDS = 5


class Sample(NamedTuple):
    """Distinct rows in random order. Their weights restore each class's total."""

    outputs: Outputs
    # How often each row itself was seen, by its weights.
    copies: Array
    # Rows of one unit share a group or a vector, and must share a fold.
    units: Array
    # Every label that was seen, on rows of weight 0 too.
    seen: Array


def sample_rows(batches: Iterable[Outputs], max_rows: int, *, links_groups: bool = True) -> Sample:
    """Merge duplicates, and keep at most `max_rows` rows. Common classes give up rows first.

    With `links_groups`, equal rows are copies of one input, so their groups are related.
    """
    parts: list[Outputs] = []
    totals: list[pd.Series[float]] = []
    for chunk in (chunk for batch in batches for chunk in batch.map(to_numpy).chunks(max_rows)):
        assert chunk.labels is not None
        assert chunk.weights is not None
        totals = [
            pd.concat([*totals, pd.Series(chunk.weights, chunk.labels)]).groupby(level=0).sum()
        ]
        is_counted = chunk.weights > 0
        chunk = chunk._replace(
            fingerprints=fingerprint(chunk.values), n_merged=np.ones(chunk.n_rows)
        )
        parts.append(chunk if is_counted.all() else chunk.take(is_counted))
        if sum(part.n_rows for part in parts) >= 2 * max_rows:
            parts = [_prune(parts, max_rows, links_groups)]
    kept = _prune(parts, max_rows, links_groups)
    kept = kept.take(np.random.default_rng(0).permutation(kept.n_rows))

    labels, weights = pd.Series(kept.labels), pd.Series(kept.weights, copy=True)
    copies = weights.to_numpy(copy=True)
    weights *= totals[0].reindex(labels).to_numpy() / weights.groupby(labels).transform("sum")
    if kept.groups is not None and not links_groups:
        units = group_units(kept)
    else:
        units = find_units(np.asarray(kept.fingerprints), kept.groups)
    seen = np.array(totals[0].index.tolist())
    return Sample(kept._replace(weights=weights.to_numpy()), copies, units, seen)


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


def group_units(outputs: Outputs) -> Array:
    """Number the groups from 0, or the rows if there are none."""
    if outputs.groups is None:
        return np.arange(outputs.n_rows)
    return np.asarray(pd.factorize(outputs.groups)[0])


def first_of_each_class(y: Array, n_rows: int) -> Array:
    """Pick `n_rows` rows, taking each class's next row in turn. They stay in their order."""
    turns = pd.Series(y).groupby(y).cumcount().to_numpy()
    return np.sort(np.argsort(turns, kind="stable")[:n_rows])


def _prune(parts: list[Outputs], max_rows: int, links_groups: bool) -> Outputs:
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
    kept: Reservoir | None, batches: Iterable[Outputs], most: int, *, latest: bool
) -> Reservoir:
    """Add the batches, and keep `most` rows: the latest, or a uniform sample of all."""
    parts, n_seen = [], 0
    if kept is not None:
        parts = [Outputs(kept["scores"], kept["vectors"], priorities=kept["priorities"])]
        n_seen = kept["n_seen"]
    unlabelled = (Outputs(batch.scores, batch.vectors) for batch in batches)
    rows, n_seen = _sample(parts, n_seen, unlabelled, most, latest)
    priorities = np.asarray(rows.priorities)
    return Reservoir(scores=rows.scores, vectors=rows.vectors, priorities=priorities, n_seen=n_seen)


def sample_uniformly(batches: Iterable[Outputs], most: int) -> Outputs:
    """At most `most` of the rows that have weight, in random order."""
    weighted = (batch.take(np.asarray(batch.weights) > 0) for batch in batches)
    return _sample([], 0, weighted, most, latest=False)[0]


def _sample(
    parts: list[Outputs], n_seen: int, batches: Iterable[Outputs], most: int, latest: bool
) -> tuple[Outputs, int]:
    for batch in batches:
        numbers = np.arange(n_seen, n_seen := n_seen + batch.n_rows)
        priorities = -numbers if latest else np.random.default_rng(n_seen).random(batch.n_rows)
        parts.append(batch._replace(priorities=priorities).map(to_numpy))
        if sum(part.n_rows for part in parts) >= 2 * most:
            parts = [_lowest(parts, most)]
    return _lowest(parts, most), n_seen


def _lowest(parts: list[Outputs], most: int) -> Outputs:
    rows = concatenate(parts)
    # Indexing copies, so nothing that is kept is a view of the user's array.
    return rows.take(np.argsort(np.asarray(rows.priorities), kind="stable")[:most])

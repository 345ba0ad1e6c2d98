"""Sample a stream of rows in bounded memory, and split rows into folds."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from skbacon._core.arrays import Array, to_numpy
from skbacon._core.fingerprints import fingerprint, number_distinct
from skbacon._core.related import join, link_near_copies
from skbacon._core.rows import Rows, concatenate

# Scales a fingerprint so that its fractional part is unrelated to the row's place, while
# rows that differ only by rounding still get nearly the same one.
_SCRAMBLE = 100
# A value is common if it has this many times the rows that a row of the sample stands for.
_COMMON_ROWS = 10
# Each row is then predicted by a fit on four fifths of the rows.
N_FOLDS = 5


def sample_rows(
    batches: Iterable[Rows], max_rows: int, *, links_groups: bool = True
) -> tuple[Rows, Array]:
    """A stratified sample of distinct labelled rows in random order, and every label that was seen.

    Which rows are kept depends only on their content, so neither their order nor exact copies
    change a fit. Common classes give up rows first, and the weights restore each class's total.
    Rows that must share a fold get one group. With `links_groups`, equal rows are copies of one
    input, so their groups are related. Without groups, near copies are linked.
    """
    buffer = _Buffer(max_rows, partial(_select_distinct, links_groups=links_groups))
    class_totals: Any = None
    n_counted = 0
    for batch in batches:
        for chunk in batch.map(to_numpy).chunks(max_rows):
            class_totals = pd.concat([class_totals, pd.Series(chunk.weights, chunk.labels)])
            class_totals = class_totals.groupby(level=0).sum()
            is_counted = chunk.weights > 0
            n_counted += is_counted.sum()
            chunk = chunk._replace(
                fingerprints=fingerprint(chunk.values),
                n_merged=np.ones(chunk.n_rows),
                priorities=np.ones(chunk.n_rows, bool),
            )
            buffer.add(chunk if is_counted.all() else chunk.take(is_counted))
    kept = buffer.select()
    kept = kept.take(np.random.default_rng(0).permutation(kept.n_rows))

    # Common values were all kept, so only the others stand for rows that were dropped.
    drawn = kept.weights * kept.priorities
    codes = class_totals.index.get_indexer(kept.labels)
    dropped = class_totals.to_numpy()[codes] - np.bincount(codes, kept.weights)[codes]
    weights = kept.weights + dropped * drawn / np.bincount(codes, drawn)[codes].clip(1e-300)
    if kept.groups is not None and not links_groups:
        groups = group_units(kept)
    else:
        groups = find_units(kept.fingerprints, kept.groups)
    # Of a dense binary score, each class keeps narrow stripes, which would pass for near copies.
    is_striped = not links_groups and kept.values.shape[1] <= 2 and kept.n_merged.sum() < n_counted
    if kept.groups is None and not is_striped:
        groups = link_near_copies(kept.values, kept.labels, groups)
    seen = np.array(class_totals.index.tolist())
    return kept._replace(weights=weights, copies=kept.weights, groups=groups, priorities=None), seen


def sample_stream(
    batches: Iterable[Rows],
    max_rows: int,
    *,
    latest: bool = False,
    kept: Rows | None = None,
    n_seen: int = 0,
) -> tuple[Rows, int]:
    """A uniform sample of the rows in random order, and the number of rows that were seen.

    With `latest`, the sample is the last rows, the newest first. To go on with a stream, pass an
    earlier result as `kept` and `n_seen`.
    """
    buffer = _Buffer(max_rows, _select_by_priority)
    if kept is not None:
        buffer.add(kept)
    for batch in batches:
        first = n_seen
        n_seen += batch.n_rows
        if latest:
            priorities: Array = -np.arange(first, n_seen)
        else:
            priorities = np.random.default_rng(n_seen).random(batch.n_rows)
        buffer.add(batch._replace(priorities=priorities).map(to_numpy))
    return buffer.select(), n_seen


def weighted_as_copies(rows: Rows) -> Rows:
    """A sample whose weights add up to the number of independent rows that it stands for."""
    return rows._replace(weights=rows.weights * rows.copies.sum() / rows.weights.sum())


def first_of_each_class(y: Array, n_rows: int) -> Array:
    """Pick `n_rows` rows, taking each class's next row in turn. They stay in their order."""
    turns = pd.Series(y).groupby(y).cumcount().to_numpy()
    return np.sort(np.argsort(turns, kind="stable")[:n_rows])


def find_units(fingerprints: Array, groups: Array | None) -> Array:
    """Number the sets of rows that are linked by an equal vector or a shared group."""
    units = number_distinct(fingerprints)
    if groups is not None:
        return join(units, pd.factorize(groups)[0])
    return np.asarray(pd.factorize(units)[0])


def group_units(rows: Rows) -> Array:
    """Number the groups from 0, or the rows if there are none."""
    if rows.groups is None:
        return np.arange(rows.n_rows)
    return np.asarray(pd.factorize(rows.groups)[0])


def make_folds(units: Array, y: Array, n_folds: int = N_FOLDS) -> list[Array]:
    """A mask of each fold's rows. Units, numbered from 0, go to them in turn, class by class."""
    if units.max() == 0:
        raise ValueError(
            "Cross-fitting needs at least two rows, and two groups if there are groups."
        )
    first_labels = y[np.unique(units, return_index=True)[1]]
    # Multilabel rows are stratified by their number of labels.
    strata = first_labels if y.ndim == 1 else first_labels.sum(1)
    order = np.argsort(pd.factorize(strata)[0], kind="stable")
    folds = np.argsort(order)[units] % n_folds
    return [folds == fold for fold in np.unique(folds)]


def hold_out(
    y: Array, units: Array, share: float, random: np.random.RandomState
) -> tuple[Array, Array]:
    """Split the rows at random, holding out whole units and about `share` of each class's.

    Unlike scikit-learn's stratified splits, this allows a class of one unit, which is not held.
    """
    labels = pd.Series(y[np.unique(units, return_index=True)[1]])
    labels = labels.sample(frac=1, random_state=random)
    by_class = labels.groupby(labels)
    counts = by_class.transform("size")
    n_held = np.minimum(np.maximum((counts * share).round(), 1), counts - 1)
    is_held = (by_class.cumcount() < n_held).sort_index().to_numpy()[units]
    order = np.argsort(np.argsort(labels.index)[units], kind="stable")
    return order[~is_held[order]], order[is_held[order]]


class _Buffer:
    """Collects batches, and cuts them down to `max_rows` whenever it holds twice as many."""

    def __init__(self, max_rows: int, select: Callable[[Rows, int], Rows]) -> None:
        self._max_rows = max_rows
        self._select = select
        self._parts: list[Rows] = []

    def add(self, batch: Rows) -> None:
        self._parts.append(batch)
        if sum(part.n_rows for part in self._parts) >= 2 * self._max_rows:
            self._parts = [self.select()]

    def select(self) -> Rows:
        """Empty the buffer, and return the rows to keep. They are never a view of a batch."""
        rows = concatenate(self._parts)
        self._parts = []
        return self._select(rows, self._max_rows)


def _select_by_priority(rows: Rows, max_rows: int) -> Rows:
    return rows.take(np.argsort(rows.priorities, kind="stable")[:max_rows])


def _select_distinct(rows: Rows, max_rows: int, *, links_groups: bool) -> Rows:
    """Merge equal rows of equal label, and keep each class's first in a scrambled order."""
    labels = pd.factorize(rows.labels, sort=True)[0]
    values = number_distinct(rows.fingerprints)
    distinct = values * (labels.max() + 1) + labels
    _, first, copy_of = np.unique(distinct, return_index=True, return_inverse=True)
    # A common value, such as a forest's 0 or a mark for no score, is too heavy to leave to chance.
    n_equal = np.bincount(values, rows.n_merged)
    is_drawn = n_equal[values[first]] < _COMMON_ROWS * max(n_equal.mean(), n_equal.sum() / max_rows)
    order = np.argsort(is_drawn + rows.fingerprints[first].sum(1) * _SCRAMBLE % 1, kind="stable")
    chosen = np.sort(order[first_of_each_class(labels[first[order]], max_rows)])

    groups = None
    if rows.groups is not None:
        linked = find_units(rows.fingerprints, rows.groups) if links_groups else copy_of
        groups = pd.Series(rows.groups).groupby(linked).transform("min").to_numpy()[first[chosen]]
    return rows.take(first[chosen])._replace(
        weights=np.bincount(copy_of, rows.weights)[chosen],
        n_merged=np.bincount(copy_of, rows.n_merged)[chosen],
        groups=groups,
        priorities=is_drawn[chosen],
    )

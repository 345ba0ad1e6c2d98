"""Keep a bounded sample of a stream of rows, whatever their labels."""

from collections.abc import Iterable
from typing import TypedDict

import numpy as np

from skbacon._arrays.operations import Array, to_numpy
from skbacon._streams.outputs import Outputs, concatenate

# The key under which each row's priority travels with the vectors. The lowest are kept.
_PRIORITY = ":priority"


class Kept(TypedDict):
    """Unlabelled rows as plain arrays, to which more can be added."""

    scores: Array
    vectors: dict[str, Array]
    priorities: Array
    n_seen: int


def keep_rows(kept: Kept | None, batches: Iterable[Outputs], most: int, *, latest: bool) -> Kept:
    """Add the batches, and keep `most` rows: the latest, or a uniform sample of all."""
    parts = (
        []
        if kept is None
        else [Outputs(kept["scores"], kept["vectors"] | {_PRIORITY: kept["priorities"]})]
    )
    unlabelled = (Outputs(batch.scores, batch.vectors) for batch in batches)
    rows, n_seen = _sample(parts, 0 if kept is None else kept["n_seen"], unlabelled, most, latest)
    priorities = rows.vectors.pop(_PRIORITY)
    return Kept(scores=rows.scores, vectors=rows.vectors, priorities=priorities, n_seen=n_seen)


def sample_uniformly(batches: Iterable[Outputs], most: int) -> Outputs:
    """At most `most` of the rows that have weight, in random order."""
    weighted = (batch.take(np.asarray(batch.weights) > 0) for batch in batches)
    rows, _ = _sample([], 0, weighted, most, latest=False)
    del rows.vectors[_PRIORITY]
    return rows


def _sample(
    parts: list[Outputs], n_seen: int, batches: Iterable[Outputs], most: int, latest: bool
) -> tuple[Outputs, int]:
    for batch in batches:
        numbers = np.arange(n_seen, n_seen := n_seen + batch.n_rows)
        priorities = -numbers if latest else np.random.default_rng(n_seen).random(batch.n_rows)
        parts.append(batch._replace(vectors=batch.vectors | {_PRIORITY: priorities}).map(to_numpy))
        if sum(part.n_rows for part in parts) >= 2 * most:
            parts = [_lowest(parts, most)]
    return _lowest(parts, most), n_seen


def _lowest(parts: list[Outputs], most: int) -> Outputs:
    rows = concatenate(parts)
    # Indexing copies, so nothing that is kept is a view of the user's array.
    return rows.take(np.argsort(rows.vectors[_PRIORITY], kind="stable")[:most])

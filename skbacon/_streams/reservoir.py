"""Keep a bounded sample of a stream of rows, whatever their labels."""

from collections.abc import Iterable
from typing import TypedDict

import numpy as np

from skbacon._arrays.operations import Array, to_numpy
from skbacon._streams.outputs import Outputs, concatenate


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

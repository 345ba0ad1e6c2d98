"""Keep a bounded sample of a stream of unlabelled rows."""

from collections.abc import Iterable
from typing import TypedDict

import numpy as np

from skbacon._core.arrays import Array, to_numpy
from skbacon._core.outputs import Outputs, concatenate


class Kept(TypedDict):
    """The rows with the lowest keys so far, as plain arrays."""

    scores: Array
    vectors: dict[str, Array]
    keys: Array
    n_seen: int


def keep_rows(kept: Kept | None, batches: Iterable[Outputs], most: int, *, latest: bool) -> Kept:
    """Add the batches, and keep `most` rows: the latest, or a uniform sample of all."""
    parts = [] if kept is None else [Outputs(kept["scores"], kept["vectors"], weights=kept["keys"])]
    n_seen = 0 if kept is None else kept["n_seen"]
    for batch in batches:
        numbers = np.arange(n_seen, n_seen := n_seen + batch.n_rows)
        keys = -numbers if latest else np.random.default_rng(n_seen).random(batch.n_rows)
        parts.append(Outputs(batch.scores, batch.vectors).map(to_numpy)._replace(weights=keys))
        if sum(part.n_rows for part in parts) >= 2 * most:
            parts = [_lowest(parts, most)]
    rows = _lowest(parts, most)
    return Kept(
        scores=rows.scores, vectors=rows.vectors, keys=np.asarray(rows.weights), n_seen=n_seen
    )


def _lowest(parts: list[Outputs], most: int) -> Outputs:
    rows = concatenate(parts)
    # Indexing copies, so nothing that is kept is a view of the user's array.
    return rows.take(np.sort(np.argsort(np.asarray(rows.weights), kind="stable")[:most]))

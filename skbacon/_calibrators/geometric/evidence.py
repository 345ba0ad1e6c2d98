"""The sources of evidence. Each gives every row a score for every class."""

from collections.abc import Callable

import numpy as np

from skbacon._arrays import Array
from skbacon._calibrators.geometric.neighbours import N_NEIGHBOURS
from skbacon._calibrators.geometric.queries import Query
from skbacon._network.layer import directions

# Of 1 − cosine: nothing counts as nearer than 0.8°, or as farther than 90°.
NEAREST, FARTHEST = 1e-4, 1.0


def cosine(query: Query) -> Array:
    """The cosine to the class's weights: the logit without lengths or bias."""
    return query.cosines


def length(query: Query) -> Array:
    """The logit times the vector's log length: a temperature that varies by row."""
    return np.asarray(query.logits * query.log_lengths[:, None])


def discriminant(query: Query) -> Array:
    """The log density of a Gaussian about the class's mean, up to a constant."""
    means = query.references.means
    return np.asarray(
        query.whitened @ means.T - np.einsum("ij,ij->i", means, means) / 2
    )


def centroid(query: Query) -> Array:
    """How small the angle to the class's mean is."""
    cosines = directions(query.whitened) @ directions(query.references.means).T
    return np.asarray(-np.log(np.maximum(1 - cosines, NEAREST)) / 2)


def nearest(query: Query) -> Array:
    """How small the angle to the class's nearest reference is."""
    return np.asarray(-np.log(query.distances[0].clip(NEAREST, FARTHEST)) / 2)


def neighbours(query: Query) -> Array:
    """How small the mean angle to the class's ten nearest references is."""
    chords = np.sqrt(query.distances.clip(NEAREST, FARTHEST)).sum(0)
    # The padding of a small class was clipped to 1, and is taken off again.
    found = query.references.counts.clip(1, N_NEIGHBOURS).astype(chords.dtype)
    return np.asarray(-np.log((chords - (N_NEIGHBOURS - found)) / found))


def vote(query: Query) -> Array:
    """The class's share of a vote in which nearer references count for much more."""
    votes = np.maximum(query.distances, NEAREST)
    np.divide(NEAREST**0.5, votes, out=votes)
    votes *= votes
    votes *= votes
    # Per reference, so that a class does not win by being common.
    votes = votes.sum(0) / np.maximum(query.references.counts, 1).astype(votes.dtype)
    return np.asarray(np.log(votes / votes.sum(1, keepdims=True) + 0.01))


def familiarity(query: Query) -> Array:
    """Two signs that a row belongs to some class: near neighbours, and a clear top logit."""
    closeness = neighbours(query)[:, query.references.counts > 0].max(1)
    return np.stack([closeness, query.logits.max(1) - query.logits.mean(1)], axis=1)


SOURCES: dict[str, Callable[[Query], Array]] = {
    source.__name__: source
    for source in (cosine, length, discriminant, centroid, nearest, neighbours, vote)
}

"""The sources of evidence. Each gives every row a score for every class."""

from collections.abc import Callable

import numpy as np

from skbacon._arrays import Array
from skbacon._calibrators.geometric.queries import NEAREST, Query
from skbacon._network.layer import directions


def length(query: Query) -> Array:
    """The logit times the vector's log length: a temperature that varies by row."""
    return np.asarray(query.logits * query.log_lengths[:, None])


def remoteness(query: Query) -> Array:
    """The logit times the log distance to any reference: another such temperature."""
    distances = query.distances.min(1, keepdims=True)
    return np.asarray(query.logits * np.log(distances))


def discriminant(query: Query) -> Array:
    """The log density of a Gaussian about the class's mean, up to a constant."""
    means = query.references.means
    return np.asarray(query.whitened @ means.T - np.einsum("ij,ij->i", means, means) / 2)


def centroid(query: Query) -> Array:
    """How small the angle to the class's mean is."""
    cosines = directions(query.whitened) @ directions(query.references.means).T
    return np.asarray(-np.log(np.maximum(1 - cosines, NEAREST)) / 2)


def nearest(query: Query) -> Array:
    """How small the angle to the class's nearest reference is."""
    return np.asarray(-np.log(query.distances) / 2)


def density(query: Query) -> Array:
    """The log of a kernel density over the class's nearest references."""
    return np.asarray(np.log(query.densities + 1e-12) / 8)


def vote(query: Query) -> Array:
    """The class's share of all the classes' densities, which a far class cannot sink."""
    return np.asarray(np.log(query.densities / query.densities.sum(1, keepdims=True) + 0.01))


def familiarity(query: Query) -> Array:
    """Two signs that a row belongs to some class: near neighbours, and a clear top logit."""
    closeness = density(query).max(1)
    return np.stack([closeness, query.logits.max(1) - query.logits.mean(1)], axis=1)


SOURCES: dict[str, Callable[[Query], Array]] = {
    source.__name__: source
    for source in (length, remoteness, discriminant, centroid, nearest, density, vote)
}

"""Measure decision vectors against the output layer and the references."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from sklearn.decomposition import PCA

from skbacon._arrays import Array, row_chunks
from skbacon._calibrators.geometric.neighbours import N_NEIGHBOURS, References, Search
from skbacon._network.layer import OutputLayer, directions, logits

# Values in one chunk of the search.
_SEARCH_VALUES = 2**22
# Of 1 − cosine: nothing counts as nearer than 0.8°, or as farther than 90°.
NEAREST, _FARTHEST = 1e-4, 1.0


class Space(NamedTuple):
    """The centre and the main axes of the calibration directions. It uses no labels."""

    centre: Array
    axes: Array
    usual_log_length: float


class Query(NamedTuple):
    """Some rows, as the network and the references see them."""

    logits: Array
    log_lengths: Array
    whitened: Array
    # 1 − cosine to each class's nearest reference.
    distances: Array
    densities: Array
    references: References


def fit_space(vectors: Array, n_classes: int) -> Space:
    """Keep 256 to 512 axes, so that the search's cost does not grow with the features."""
    unit = directions(vectors)
    n_axes = min(max(2 * n_classes, 256), 512, len(unit))
    centre, usual_log_length = (unit.mean(0), float(np.median(_log_lengths(vectors, unit))))
    if unit.shape[1] <= n_axes or not np.ptp(unit, axis=0).any():
        return Space(
            centre,
            np.eye(unit.shape[1], min(unit.shape[1], n_axes), dtype=unit.dtype),
            usual_log_length,
        )
    pca = PCA(n_axes, copy=False, iterated_power=2, random_state=0).fit(unit)
    return Space(centre, pca.components_.T.astype(unit.dtype), usual_log_length)


def project(vectors: Array, space: Space) -> Array:
    """The centred directions of `vectors`, along the axes."""
    return np.asarray((directions(vectors) - space.centre) @ space.axes)


def make_queries(
    vectors: Array, layer: OutputLayer, temperature: float, space: Space, search: Search
) -> Iterator[Query]:
    """Yield a query for each chunk of `vectors`."""
    references = search.references
    width = max(len(references.points), N_NEIGHBOURS * len(layer.bias))
    for rows in row_chunks(len(vectors), width, values=_SEARCH_VALUES):
        unit = directions(vectors[rows])
        log_lengths = _log_lengths(vectors[rows], unit) - space.usual_log_length
        whitened = project(unit, space) @ references.whitening
        distances = search.nearest(directions(whitened))
        yield Query(
            logits=logits(vectors[rows], layer) / temperature,
            # Bounded, so that a zero or a huge vector cannot turn the logits upside down.
            log_lengths=log_lengths.clip(-1, 1),
            whitened=whitened,
            distances=distances[0].clip(NEAREST, _FARTHEST),
            densities=_densities(distances, references.counts),
            references=references,
        )


def _densities(distances: Array, counts: Array) -> Array:
    """The sum of distance⁻⁴, per reference so that a class does not win by being common."""
    kernel = NEAREST**0.5 / np.maximum(distances, NEAREST)  # Scaled to fit float32.
    kernel *= kernel
    kernel *= kernel
    return np.asarray(kernel.sum(0) / np.maximum(counts, 1).astype(kernel.dtype))


def _log_lengths(vectors: Array, unit: Array) -> Array:
    return np.asarray(np.log(np.maximum(np.einsum("ij,ij->i", vectors, unit), 1e-30)))

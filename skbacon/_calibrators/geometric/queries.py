"""Measure decision vectors against the output layer and the references."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from sklearn.decomposition import PCA

from skbacon._arrays import Array, like, row_chunks
from skbacon._calibrators.geometric.neighbours import N_NEIGHBOURS, References, Search
from skbacon._network.layer import OutputLayer, directions

# Values in one chunk of the search.
_SEARCH_VALUES = 2**22


class Space(NamedTuple):
    """The centre and the main axes of the calibration directions. It uses no labels."""

    centre: Array
    axes: Array
    usual_log_length: float


class Query(NamedTuple):
    """Some rows, as the network and the references see them."""

    logits: Array
    cosines: Array
    log_lengths: Array
    whitened: Array
    # 1 − cosine to each class's nearest references: (N_NEIGHBOURS, n_rows, n_classes).
    distances: Array
    references: References


def fit_space(vectors: Array, n_classes: int) -> Space:
    """Keep 256 to 512 axes, so that the search's cost does not grow with the features."""
    unit = directions(vectors)
    n_axes = min(max(2 * n_classes, 256), 512, len(unit))
    centre, usual_log_length = (
        unit.mean(0),
        float(np.median(_log_lengths(vectors, unit))),
    )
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
    weight, bias = like(layer.weight, vectors), like(layer.bias, vectors)
    weight_lengths = np.sqrt(np.einsum("ij,ij->i", weight, weight))
    width = max(len(references.points), N_NEIGHBOURS * len(bias))
    for rows in row_chunks(len(vectors), width, _SEARCH_VALUES):
        unit = directions(vectors[rows])
        log_lengths = _log_lengths(vectors[rows], unit)
        products = vectors[rows] @ weight.T
        whitened = project(unit, space) @ references.whitening
        yield Query(
            logits=(products + bias) / temperature,
            cosines=products / np.exp(log_lengths)[:, None] / weight_lengths,
            # Bounded, so that a zero or a huge vector cannot turn the logits upside down.
            log_lengths=(log_lengths - space.usual_log_length).clip(-1, 1),
            whitened=whitened,
            distances=search.nearest(directions(whitened)),
            references=references,
        )


def _log_lengths(vectors: Array, unit: Array) -> Array:
    return np.asarray(np.log(np.maximum(np.einsum("ij,ij->i", vectors, unit), 1e-30)))

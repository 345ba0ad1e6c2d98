"""The sources of evidence. Each gives every row a score for every class."""

from collections.abc import Callable
from typing import NamedTuple, TypedDict

import numpy as np

from skbacon._core.arrays import (
    Batch,
    largest_columns,
    log_softmax,
    moderate_lengths,
    namespace,
    put_columns,
    row_min,
    row_sum,
)
from skbacon._core.neighbours import References, search


class Constants(TypedDict):
    """What shapes the evidence. A fitted map keeps its own copy. Distances are 1 − cosine."""

    # How many of a class's nearest references make up its density.
    n_neighbours: int
    # How many classes are searched for a row: mostly those whose means are nearest.
    n_candidates: int
    # Nothing counts as nearer than 0.8°, where rounding decides, or as farther than 90°.
    min_distance: float
    max_distance: float
    # Keeps the logarithm finite for a class with no references.
    min_density: float
    # A class with less than this share of the votes is as good as one with none.
    min_vote: float
    # A zero or a huge vector must not turn the logits upside down.
    max_log_length: float
    # Below this, a log-probability is too rare for a term in it to be fitted.
    min_log_proba: float


CONSTANTS = Constants(
    n_neighbours=10,
    n_candidates=16,
    min_distance=1e-4,
    max_distance=1.0,
    min_density=1e-12,
    min_vote=0.01,
    max_log_length=1.0,
    min_log_proba=-10.0,
)


class Query(NamedTuple):
    """Some rows, as the network and one layer's references see them."""

    logits: Batch
    proba: Batch
    constants: Constants
    log_lengths: Batch = None
    directions: Batch = None
    # Of the whitened point with each class's mean.
    products: Batch = None
    cosines: Batch = None
    mean_lengths: Batch = None
    # The classes that were searched, and a column for each of them.
    candidates: Batch = None
    distances: Batch = None
    densities: Batch = None


def measure(query: Query, references: References, whitened: Batch) -> Query:
    """Add how some whitened points lie to the class means."""
    xp = namespace(whitened)
    mean_lengths = references["mean_lengths"]
    tiny = xp.finfo(whitened.dtype).tiny
    products = whitened @ references["means"].T
    norms = moderate_lengths(whitened).clip(tiny, None)
    cosines = products / norms
    cosines /= mean_lengths.clip(tiny, None)
    return query._replace(
        directions=whitened / norms, products=products, cosines=cosines, mean_lengths=mean_lengths
    )


def measure_nearest(query: Query, references: References, min_distance: float) -> Query:
    """Add how near each class's references are."""
    xp = namespace(query.directions)
    constants = query.constants
    classes = _candidates(query) if query.candidates is None else query.candidates
    found = search(references, query.directions, classes, constants["n_neighbours"])
    found = found.clip(min_distance, None)
    distances = found[:, :, 0].clip(None, constants["max_distance"])
    # The kernel is distance⁻⁴, scaled to fit float32. The sum is per reference, so that a class
    # does not win by being common.
    kernel = xp.square(xp.square(constants["min_distance"] ** 0.5 / found))
    sizes = xp.astype(references["sizes"].clip(1, None), kernel.dtype)
    densities = row_sum(kernel.reshape(-1, kernel.shape[2])).reshape(classes.shape) / sizes[classes]
    return query._replace(candidates=classes, distances=distances, densities=densities)


def _candidates(query: Query) -> Batch:
    xp = namespace(query.cosines)
    shape = query.cosines.shape
    if shape[1] <= query.constants["n_candidates"]:
        every = xp.arange(shape[1], dtype=xp.int64, device=query.cosines.device)
        return xp.broadcast_to(every, shape)
    # A class that the network finds likely is searched even if its mean is far.
    merits = xp.sqrt(query.proba) + query.cosines
    return largest_columns(merits, query.constants["n_candidates"])


def _for_all_classes(query: Query, scores: Batch) -> Batch:
    """The candidates' scores in their classes' columns. The other classes get the lowest."""
    if scores.shape[1] == query.logits.shape[1]:
        return scores
    lowest = namespace(scores).broadcast_to(row_min(scores), query.logits.shape)
    return put_columns(lowest, query.candidates, scores)


def length(query: Query) -> Batch:
    """The logit times the vector's log length: a temperature that varies by row."""
    limit = query.constants["max_log_length"]
    return query.logits * query.log_lengths.clip(-limit, limit)


def remoteness(query: Query) -> Batch:
    """The logit times the log distance to any reference: another such temperature."""
    return query.logits * namespace(query.logits).log(row_min(query.distances))


def discriminant(query: Query) -> Batch:
    """The log density of a Gaussian about the class's mean, up to a constant."""
    return query.products - query.mean_lengths**2 / 2


def centroid(query: Query) -> Batch:
    """How small the angle to the class's mean is."""
    xp = namespace(query.cosines)
    return -xp.log((1 - query.cosines).clip(query.constants["min_distance"], None))


def nearest(query: Query) -> Batch:
    """How small the angle to the class's nearest reference is."""
    return _for_all_classes(query, -namespace(query.distances).log(query.distances))


def density(query: Query) -> Batch:
    """The log of a kernel density over the class's nearest references."""
    return _for_all_classes(query, log_densities(query))


def log_densities(query: Query) -> Batch:
    """The same, for the candidates alone."""
    return namespace(query.densities).log(query.densities + query.constants["min_density"])


def vote(query: Query) -> Batch:
    """The log of the class's share of all the classes' densities."""
    xp = namespace(query.densities)
    n_unsearched = query.logits.shape[1] - query.densities.shape[1]
    total = row_sum(query.densities) + n_unsearched * row_min(query.densities)
    shares = query.densities / total.clip(float(np.finfo(np.float32).tiny), None)
    return _for_all_classes(query, xp.log(shares + query.constants["min_vote"]))


def probability(query: Query) -> Batch:
    """The class's probability, which bends the map near the middle."""
    return query.proba


def square(query: Query) -> Batch:
    """The square of the class's log-probability, which bends the map in the tails."""
    return bounded_log_proba(query.logits, query.constants) ** 2


def bounded_log_proba(logits: Batch, constants: Constants) -> Batch:
    """Log-probabilities in which all the very unlikely classes are alike."""
    return log_softmax(logits).clip(constants["min_log_proba"], None)


class Source(NamedTuple):
    """A source of evidence. A new one is a function above, and a row below."""

    score: Callable[[Query], Batch]
    # "logits", "vectors", or the "search" for their nearest references.
    needs: str
    # The others say something only of the vector that the logits come from.
    reads_inner_layers: bool = False


SOURCES = {
    "probability": Source(probability, "logits"),
    "square": Source(square, "logits"),
    "length": Source(length, "vectors"),
    "remoteness": Source(remoteness, "search"),
    "discriminant": Source(discriminant, "vectors", reads_inner_layers=True),
    "centroid": Source(centroid, "vectors", reads_inner_layers=True),
    "nearest": Source(nearest, "search", reads_inner_layers=True),
    "density": Source(density, "search", reads_inner_layers=True),
    "vote": Source(vote, "search", reads_inner_layers=True),
}
BENDING = tuple(name for name, source in SOURCES.items() if source.needs == "logits")
GEOMETRIC = tuple(name for name in SOURCES if name not in BENDING)

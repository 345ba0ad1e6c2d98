"""A fitted geometric map, and the pure functions that apply it."""

from collections.abc import Iterator, Mapping
from typing import NotRequired, TypedDict

import numpy as np

from skbacon._calibration.geometric.evidence import (
    SOURCES,
    Constants,
    Query,
    bounded_log_proba,
    log_densities,
    measure,
    measure_nearest,
)
from skbacon._calibration.geometric.pool import as_correction
from skbacon._calibration.geometric.spaces import Space, project, project_whitened
from skbacon._core.arrays import (
    Array,
    Batch,
    directions,
    namespace,
    put_columns,
    row_max,
    row_sum,
    softmax,
    take_columns,
)
from skbacon._core.neighbours import References
from skbacon._core.rows import DECISION, Rows


class Layer(TypedDict):
    """What one layer's vectors contribute."""

    space: Space
    references: References
    # Nothing counts as nearer than the nearest rows did in cross-fitting.
    min_distance: float
    is_searched: bool
    sources: list[str]


class GeometricMap(TypedDict):
    """Scores are ``logits + corrections + bias``, where ``logits = slope · z + intercept``."""

    slope: float
    intercept: Array
    # The sources that need only the logits, and then each layer's.
    sources: list[str]
    layers: dict[str, Layer]
    constants: Constants
    # For the logits, for the logits as a correction, and for each source in the order above.
    coefficients: Array
    bias: Array
    # Row j is what class j's log-probability adds to each class's score, as in matrix scaling.
    matrix: NotRequired[Array]
    # From 0 for a class with no rows to 1 for one with many.
    trust: Array
    # If not None, the network's class is raised to at least this much above the others.
    keep_margin: float | None
    # The mean and the standard deviation of each sign of familiarity.
    familiarity: Array


def apply_geometric(state: GeometricMap, rows: Rows) -> Rows:
    """Turn logits and vectors into calibrated scores."""
    xp = namespace(rows.scores)
    logits = base_logits(state, rows.scores)
    coefficients = xp.astype(state["coefficients"], logits.dtype)
    # Corrections are linear, so the sources are summed first and corrected once.
    total = coefficients[1] * logits
    projected = {key: _whiten(layer, rows.vectors[key]) for key, layer in state["layers"].items()}
    proba = softmax(logits)
    queries = make_queries(state, logits, proba, projected)
    evidence = (SOURCES[name].score(query) for names, query in queries for name in names)
    for index, source in enumerate(evidence, start=2):
        total += coefficients[index] * source
    trust = xp.astype(state["trust"], logits.dtype)
    scores = as_correction(total, proba * trust, trust)
    scores += coefficients[0] * logits
    scores += xp.astype(state["bias"], logits.dtype)
    if "matrix" in state:
        matrix = xp.astype(state["matrix"], logits.dtype)
        scores += bounded_log_proba(logits, state["constants"]) @ matrix
    return rows._replace(scores=keep_prediction(state, scores, rows.scores))


def keep_prediction(state: GeometricMap, scores: Batch, original: Batch) -> Batch:
    """Raise the class that leads in `original` above the others, if the map asks for it."""
    if state["keep_margin"] is None:
        return scores
    xp = namespace(scores)
    kept = xp.argmax(original, axis=1)[:, None]
    own = take_columns(scores, kept)
    best_other = row_max(put_columns(scores, kept, xp.full_like(own, -np.inf)))
    return put_columns(
        scores - best_other, kept, (own - best_other).clip(state["keep_margin"], None)
    )


def score_familiarity(state: GeometricMap, rows: Rows) -> Rows:
    """Replace the scores by one number a row, which is about 0 for familiar rows."""
    layer = state["layers"][DECISION]
    logits = base_logits(state, rows.scores)
    points, _ = _whiten(layer, rows.vectors[DECISION])
    query = Query(logits, softmax(logits), state["constants"])
    query = measure(query, layer["references"], points)
    query = measure_nearest(query, layer["references"], layer["min_distance"])
    standard = (familiarity_signs(query) - state["familiarity"][0]) / state["familiarity"][1]
    return rows._replace(scores=row_sum(standard)[:, 0] / 2)


def whitened_directions(state: GeometricMap, vectors: Batch) -> Batch:
    """Decision vectors in the form of the stored references."""
    layer = state["layers"][DECISION]
    return directions(project(layer["space"], vectors)[0] @ layer["references"]["whitening"])


def _whiten(layer: Layer, vectors: Batch) -> tuple[Batch, Batch]:
    return project_whitened(layer["space"], layer["references"]["whitening"], vectors)


def familiarity_signs(query: Query) -> Batch:
    """Two signs that a row belongs to some class: near neighbours, and a clear top logit."""
    margin = row_max(query.logits) - row_sum(query.logits) / query.logits.shape[1]
    return namespace(margin).concat([row_max(log_densities(query)), margin], axis=1)


def base_logits(state: GeometricMap, scores: Batch) -> Batch:
    """The logits that the evidence corrects."""
    xp = namespace(scores)
    logits = scores * state["slope"]
    logits += xp.astype(state["intercept"], scores.dtype)
    return logits


def make_queries(
    state: GeometricMap, logits: Batch, proba: Batch, projected: Mapping[str, tuple[Batch, Batch]]
) -> Iterator[tuple[list[str], Query]]:
    """Each query with its sources, given each layer's whitened points and log lengths."""
    query = Query(logits, proba, state["constants"])
    yield state["sources"], query
    for key, layer in state["layers"].items():
        points, log_lengths = projected[key]
        # The query is passed on, so every layer searches the classes that the first one picked.
        query = measure(query._replace(log_lengths=log_lengths), layer["references"], points)
        if layer["is_searched"]:
            query = measure_nearest(query, layer["references"], layer["min_distance"])
        yield layer["sources"], query

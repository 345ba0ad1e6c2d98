"""A fitted multilabel map, and the pure functions that apply it."""

from typing import TypedDict

import numpy as np

from skbacon._core.arrays import Array, Batch, directions, largest, log_sigmoid, namespace, row_sum
from skbacon._core.rows import DECISION, Rows

SOURCES = "logits", "constant", "bend", "prevalence", "others", "vote"


class Constants(TypedDict):
    """What shapes the evidence. A fitted map keeps its own copy."""

    n_neighbours: int
    # The neighbours' vote is shrunk by this share toward the label's prevalence.
    vote_shrinkage: float
    # Fewer expected other labels than this are as good as none.
    min_others: float
    # A logit beyond this is as sure as any.
    max_logit: float


CONSTANTS = Constants(n_neighbours=80, vote_shrinkage=0.05, min_others=0.05, max_logit=30.0)


class MultilabelMap(TypedDict):
    """A label's log-odds are ``weights @ evidence + own slope · logit + own bias``."""

    # If the scores are probabilities, how near to 0 or 1 one is taken to be.
    min_proba: float | None
    # The logits are the scores' log-odds, times this slope plus this intercept. Each label
    # has its own if their scales differ.
    slope: float | Array
    intercept: float | Array
    # The calibration rows as directions from their centre, and their labels as 0 and 1.
    centre: Array
    points: Array
    labels: Array
    prevalence: Array
    constants: Constants
    weights: Array
    own_slopes: Array
    own_biases: Array


def apply_multilabel(state: MultilabelMap, outputs: Rows) -> Rows:
    """Turn scores, and decision vectors if there are any, into each label's log-odds."""
    logits = base_logits(state, outputs.scores)
    cosines = to_points(state, outputs.vectors.get(DECISION, logits)) @ state["points"].T
    log_odds = state["own_slopes"] * logits + state["own_biases"]
    for index, source in enumerate(evidence(state, logits, vote(state, cosines))):
        log_odds = log_odds + state["weights"][index] * source
    return outputs._replace(scores=log_odds)


def to_log_odds(scores: Batch, min_proba: float | None) -> Batch:
    """The scores as log-odds."""
    if min_proba is None:
        return scores
    xp = namespace(scores)
    return xp.log(scores.clip(min_proba, None)) - xp.log((1 - scores).clip(min_proba, None))


def base_logits(state: MultilabelMap, scores: Batch) -> Batch:
    """The scores under the slope and the intercept that all labels share."""
    with np.errstate(over="ignore"):  # A mask may be the least float.
        logits = to_log_odds(scores, state["min_proba"]) * state["slope"] + state["intercept"]
    limit = state["constants"]["max_logit"]
    return namespace(logits).astype(logits.clip(-limit, limit), scores.dtype, copy=False)


def to_points(state: MultilabelMap, vectors: Batch) -> Batch:
    """Directions from the calibration rows' centre."""
    return directions(namespace(vectors).astype(vectors, state["centre"].dtype) - state["centre"])


def vote(state: MultilabelMap, cosines: Batch) -> Batch:
    """Each label's share among a row's nearest calibration rows. Nearer ones count for more."""
    xp, n_neighbours = namespace(cosines), min(state["constants"]["n_neighbours"], cosines.shape[1])
    # The weights fall to 0 at the last neighbour, so rounding cannot swap one for another.
    last = largest(cosines + 0, n_neighbours)[:, -1:].clip(-1, None)
    weights = (cosines - last).clip(0, None)
    total = row_sum(weights)
    prior = state["constants"]["vote_shrinkage"] * total + xp.finfo(total.dtype).eps ** 0.5
    return (weights @ state["labels"] + prior * state["prevalence"]) / (total + prior)


def evidence(state: MultilabelMap, logits: Batch, votes: Batch) -> list[Batch]:
    """A score from each of `SOURCES`, for every row and label."""
    xp, ones = namespace(logits), namespace(logits).ones_like(logits)
    proba = xp.exp(log_sigmoid(logits))
    others = xp.log((row_sum(proba) - proba).clip(0, None) + state["constants"]["min_others"])
    return [
        logits,
        ones,
        log_sigmoid(-logits),
        ones * xp.log(state["prevalence"]),
        others,
        xp.log(votes),
    ]

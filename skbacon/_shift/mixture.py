"""An adapted geometric map, and the pure functions that apply it.

It is a mixture of explanations of the new rows, corrected by any labels.
"""

from math import log
from typing import TypedDict

import numpy as np

from skbacon._calibration.geometric.predict import GeometricMap, apply_geometric, keep_prediction
from skbacon._core.arrays import Array, Batch, directions, log_softmax, namespace, row_sum
from skbacon._core.chunks import stack_rows
from skbacon._core.neighbours import neighbour_weights
from skbacon._core.rows import DECISION, Rows

# Covariate shift: the rows are another part of the population, and the probabilities still hold.
POPULATION = "population"
# Label shift: the class shares have changed, and each class looks as it did.
PRIORS = "priors"
# The inputs of each class have changed, as with another scanner.
DISTORTION = "distortion"
EXPLANATIONS = POPULATION, PRIORS, DISTORTION


class BatchSpace(TypedDict):
    """Where new rows are compared. A point is ``(vector - centre) @ axes``, of mean square 1."""

    centre: Array
    axes: Array


class Voters(TypedDict):
    """Unlabelled rows, whose probabilities their neighbours take on in part."""

    space: BatchSpace
    directions: Array
    # Their probabilities and their points, each blended with its neighbours'.
    proba: Array
    points: Array
    n_neighbours: int
    # Scores become ``own_power · log p + vote_power · log votes + bias``.
    own_power: float
    vote_power: float
    bias: Array


class Explanation(TypedDict):
    """Scores are ``slope · map(rows − offsets) + bias``, and then the neighbours vote."""

    weight: float
    # What is taken from each layer's vectors, and what that takes from the scores.
    offsets: dict[str, Array]
    score_offset: Array | None
    slope: float
    bias: Array
    voters: Voters | None


class Correction(TypedDict):
    """Scores gain ``slope · log p + bias + kernel(row, landmarks) @ coefficients``."""

    space: BatchSpace
    voters: Voters | None
    # The landmarks' points, and their probabilities before the correction.
    points: Array
    proba: Array
    floor: float
    slope: float
    bias: Array
    coefficients: Array


class Mixture(TypedDict):
    """The weighted mean of the explanations' probabilities, and then the correction."""

    geometric: GeometricMap
    explanations: dict[str, Explanation]
    correction: Correction | None


def apply_mixture(state: Mixture, rows: Rows) -> Rows:
    """Turn logits and vectors into calibrated scores for the new rows."""
    log_proba = _explain(state["geometric"], state["explanations"], rows)
    return rows._replace(scores=mix_and_correct(state, rows, log_proba))


def explain_in_chunks(
    geometric: GeometricMap, explanations: dict[str, Explanation], rows: Rows
) -> dict[str, Array]:
    """Each explanation's log-probabilities, in bounded working memory."""
    parts = (_explain(geometric, explanations, chunk).values() for chunk in rows.chunks())
    stacked = stack_rows((np.stack(list(part), 1) for part in parts), rows.n_rows)
    return dict(zip(explanations, stacked.swapaxes(0, 1), strict=True))


def mix_and_correct(state: Mixture, rows: Rows, log_proba: dict[str, Batch]) -> Batch:
    """The scores, given each explanation's log-probabilities."""
    scores = mix(state["explanations"], log_proba)
    if state["correction"] is not None:
        scores = _apply_correction(state["correction"], rows.vectors[DECISION], scores)
    return keep_prediction(state["geometric"], scores, rows.scores)


def mix(explanations: dict[str, Explanation], log_proba: dict[str, Batch]) -> Batch:
    """The log of the weighted mean of the probabilities, without underflow."""
    total, *others = (log_proba[name] + log(each["weight"]) for name, each in explanations.items())
    xp = namespace(total)
    for term in others:
        total = xp.maximum(total, term) + xp.log1p(xp.exp(-xp.abs(total - term)))
    return total


def to_points(space: BatchSpace, vectors: Batch) -> Batch:
    """Place decision vectors in the space."""
    vectors = namespace(vectors).astype(vectors, space["axes"].dtype, copy=False)
    return (vectors - space["centre"]) @ space["axes"]


def add_votes(voters: Voters, vectors: Batch, log_proba: Batch) -> Batch:
    """Pool each row's log-probabilities with those of its nearest voters."""
    xp = namespace(log_proba)
    weights = _weigh_voters(voters, to_points(voters["space"], vectors))
    votes = xp.astype(weights @ voters["proba"], log_proba.dtype)
    log_votes = xp.log(blend(xp.exp(log_proba), votes, 1.0).clip(1e-30, None))
    pooled = voters["own_power"] * log_proba + voters["vote_power"] * log_votes
    return log_softmax(pooled + xp.astype(voters["bias"], log_proba.dtype))


def vote_weights(cosines: Batch, n_neighbours: int) -> Batch:
    """Equal for the nearest `n_neighbours`, and falling to 0 at twice as many.

    They sum to about 1, or to less for a row whose neighbours are nearly tied.
    """
    weights = neighbour_weights(cosines, 2 * n_neighbours, n_equal=n_neighbours)
    return weights / (row_sum(weights) + 1e-3)


def blend(own: Batch, votes: Batch, share: float) -> Batch:
    """Give the votes their `share`, and the row's own probabilities what is left of 1."""
    return own * (1 - share * row_sum(votes)).clip(0, None) + share * votes


def kernel_points(space: BatchSpace, voters: Voters | None, vectors: Batch) -> Batch:
    """Points of at most about unit length, so that a far row's correction is bounded."""
    points = to_points(space, vectors)
    if voters is not None:  # Halfway to its neighbours, so that clusters tighten.
        points = (points + _weigh_voters(voters, points) @ voters["points"]) / 2
    return points / namespace(points).sqrt(0.25 + 0.75 * row_sum(points * points))


def kernel(points: Batch, proba: Batch, other_points: Batch, other_proba: Batch) -> Batch:
    """Rows are alike if they lie near each other or in one direction, or share a likely class."""
    xp = namespace(points)
    products = points @ other_points.T
    squares = row_sum(points * points) + row_sum(other_points * other_points).T - 2 * products
    return xp.exp(-squares) + products + xp.astype(proba, points.dtype) @ other_proba.T / 2


def _explain(
    geometric: GeometricMap, explanations: dict[str, Explanation], rows: Rows
) -> dict[str, Batch]:
    """Each explanation's log-probabilities. Those that move no rows share one pass of the map."""
    xp = namespace(rows.scores)
    # The network's prediction is kept once, after the mixing.
    unconstrained = geometric.copy()
    unconstrained["keep_margin"] = None
    unmoved = None
    log_proba = {}
    for name, each in explanations.items():
        if each["offsets"]:
            scores = apply_geometric(unconstrained, _move_back(each, rows)).scores
        else:
            if unmoved is None:
                unmoved = apply_geometric(unconstrained, rows).scores
            scores = unmoved
        scores = log_softmax(scores * each["slope"] + xp.astype(each["bias"], scores.dtype))
        if each["voters"] is not None:
            scores = add_votes(each["voters"], rows.vectors[DECISION], scores)
        log_proba[name] = scores
    return log_proba


def _move_back(explanation: Explanation, rows: Rows) -> Rows:
    moved = {name: rows.vectors[name] - offset for name, offset in explanation["offsets"].items()}
    return Rows(rows.scores - explanation["score_offset"], rows.vectors | moved)


def _weigh_voters(voters: Voters, points: Batch) -> Batch:
    return vote_weights(directions(points) @ voters["directions"].T, voters["n_neighbours"])


def _apply_correction(state: Correction, vectors: Batch, log_proba: Batch) -> Batch:
    """Correct the rows' log-probabilities, up to a constant."""
    xp = namespace(log_proba)
    proba = xp.exp(log_proba)
    points = kernel_points(state["space"], state["voters"], vectors)
    similarities = kernel(points, proba, state["points"], state["proba"])
    shift = xp.astype(similarities @ state["coefficients"] + state["bias"], proba.dtype)
    return (1 + state["slope"]) * xp.log(proba + state["floor"]) + shift

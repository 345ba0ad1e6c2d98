"""The new rows' own geometry: a space to compare them in, and the votes of their neighbours."""

from typing import TypedDict

import numpy as np

from skbacon._core.arrays import Array, Batch, directions, largest, log_softmax, namespace, row_sum

_N_AXES = 64
# A row's nearest neighbours count in full, and the weights fall to 0 at twice as many.
_N_NEIGHBOURS = 8
# The neighbours' share of a voter's probabilities, and how often those are passed on.
_VOTE_SHARE, _N_ROUNDS = 0.7, 3
# The powers of a row's own probabilities and of the votes. They share much of their evidence.
_OWN_POWER, _VOTE_POWER = 0.45, 0.8
MAX_VOTERS = 2000


class BatchSpace(TypedDict):
    """A point is ``(vector - centre) @ axes``. Its mean squared length is 1."""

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
    own_power: float
    vote_power: float
    bias: Array


def fit_batch_space(vectors: Array) -> BatchSpace:
    """Whiten the main axes by half, so that neither the widest nor the noisiest decide alone."""
    centre = vectors.mean(0)
    spreads, axes = _main_axes(vectors - centre)
    is_kept = spreads > 1e-3 * spreads[0]
    scales = np.sqrt(spreads[is_kept] * spreads.sum() / len(vectors))
    whitening = axes.T[:, is_kept] / scales if is_kept.any() else 0 * axes.T
    return BatchSpace(centre=centre, axes=whitening)


def to_points(space: BatchSpace, vectors: Batch) -> Batch:
    """Place decision vectors in the space."""
    vectors = namespace(vectors).astype(vectors, space["axes"].dtype, copy=False)
    return (vectors - space["centre"]) @ space["axes"]


def fit_voters(vectors: Array, proba: Array) -> Voters:
    """Spread the probabilities over the graph of neighbours (Zhou et al., 2003)."""
    space = fit_batch_space(vectors)
    points = to_points(space, vectors)
    cosines = (units := directions(points)) @ units.T
    np.fill_diagonal(cosines, -1)
    weights, spread = _neighbour_weights(cosines, _N_NEIGHBOURS), proba
    for _ in range(_N_ROUNDS):
        spread = _blend(proba, weights @ spread, _VOTE_SHARE)
    mean = (spread.sum(0) + 1) / (len(spread) + spread.shape[1])
    return Voters(
        space=space,
        directions=units,
        points=(points + weights @ points) / 2,
        # No vote rules a class out.
        proba=(0.999 * spread + 0.001 * mean).astype(points.dtype),
        n_neighbours=_N_NEIGHBOURS,
        own_power=_OWN_POWER,
        vote_power=_VOTE_POWER,
        bias=(1 - _OWN_POWER - _VOTE_POWER) * np.log(mean),
    )


def add_votes(voters: Voters, vectors: Batch, log_proba: Batch) -> Batch:
    """Pool each row's log-probabilities with those of its nearest voters."""
    xp, kind = namespace(log_proba), log_proba.dtype
    weights = _search(voters, to_points(voters["space"], vectors))
    votes = _blend(xp.exp(log_proba), xp.astype(weights @ voters["proba"], kind), 1.0)
    pooled = voters["own_power"] * log_proba + voters["vote_power"] * xp.log(
        votes.clip(1e-30, None)
    )
    return log_softmax(pooled + xp.astype(voters["bias"], kind))


def draw_together(voters: Voters, points: Batch) -> Batch:
    """Move points of the voters' space halfway to their neighbours, so that clusters tighten."""
    return (points + _search(voters, points) @ voters["points"]) / 2


def _search(voters: Voters, points: Batch) -> Batch:
    return _neighbour_weights(directions(points) @ voters["directions"].T, voters["n_neighbours"])


def _main_axes(centred: Array) -> tuple[Array, Array]:
    """The largest singular values and their axes, by subspace iteration (Halko et al., 2011)."""
    width = min(*centred.shape, _N_AXES)
    basis = np.random.default_rng(0).normal(size=(centred.shape[1], width)).astype(centred.dtype)
    for _ in range(3):
        basis = np.linalg.qr(centred.T @ (centred @ basis))[0]
    _, spreads, turn = np.linalg.svd(centred @ basis, full_matrices=False)
    return spreads, turn @ basis.T


def _neighbour_weights(cosines: Batch, n_neighbours: int) -> Batch:
    """Continuous in the cosines, so rounding cannot swap a neighbour. Many ties get no weight."""
    nearest = largest(cosines + 0, 2 * n_neighbours)
    excess = namespace(cosines).minimum(cosines, nearest[:, n_neighbours - 1 : n_neighbours])
    excess = (excess - nearest[:, -1:]).clip(0, None)
    return excess / (row_sum(excess) + 1e-3)


def _blend(own: Batch, votes: Batch, share: float) -> Batch:
    return own * (1 - share * row_sum(votes)).clip(0, None) + share * votes

"""Combine the paper's confidences c with the cosines, as softmax(β · logit c + γ · cos φ + b)."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from skbacon._calibration.bacon.tables import look_up
from skbacon._calibration.geometric.cross_fitting import count_independent
from skbacon._calibration.geometric.rare import trust_of
from skbacon._calibration.geometric.start import fit_scale, log_loss, refit_affine
from skbacon._calibration.temperature import fit_beta
from skbacon._core.arrays import Array, row_max
from skbacon._core.chunks import map_rows
from skbacon._core.labels import Target
from skbacon._core.logistic import fit_pool
from skbacon._core.rows import Outputs
from skbacon._core.sampling import make_folds, sample_rows
from skbacon._core.warnings import silenced

# Two weights and a shrunk bias gain little from more rows than this.
_MAX_ROWS = 10_000
# Each fold refits the densities, and five did no better than two.
_N_FOLDS = 2
# In nats: the ridge toward the better of the two terms alone.
_PENALTY = 20.0
# Scores within this of 0 keep every probability above 0 in float64.
_MAX_SCORE = 350.0


class Combination(NamedTuple):
    """The weights of logit c and of the cosine, and each class's bias."""

    beta: float
    gamma: float
    bias: Array

    def tabulate(self, log_odds: Array) -> Array:
        """Turn a table of logit c over the angle into one of the whole score."""
        cosines = np.cos(np.linspace(0, np.pi, log_odds.shape[1]))
        scores = self.beta * log_odds + self.gamma * cosines + self.bias[:, None]
        return np.asarray(scores.clip(-_MAX_SCORE, _MAX_SCORE), log_odds.dtype)


def fit_combination(
    angles: Array, target: Target, fit_log_odds: Callable[[Array, Target], Array]
) -> Combination:
    """Fit by log loss. `fit_log_odds` gives the table of logit c that some rows lead to."""
    rows = Outputs(angles, {}, labels=target.y, weights=target.weights)
    sample = sample_rows([rows], _MAX_ROWS)
    angles = sample.outputs.scores
    weights = np.asarray(sample.outputs.weights)
    weights = weights * sample.copies.sum() / weights.sum()
    target = Target(np.asarray(sample.outputs.labels), weights, target.n_classes)
    trust = trust_of(np.bincount(target.y, sample.copies, target.n_classes))

    cosines = np.cos(np.radians(angles))
    with silenced():
        _, start = fit_scale(cosines, target, np.inf)
    start = refit_affine(start, cosines, target, trust, sample.copies, sample.units)
    by_cosine = start.apply(cosines)
    # A constant changes no probability, and this one keeps the scores far from their limit.
    intercept = start.intercept - np.median(row_max(by_cosine))
    if sample.units.max() == 0 or (by_cosine.argmax(1) == target.y).all():
        return Combination(0.0, start.slope, intercept)  # The log loss has no minimum.

    log_odds = _cross_fit(angles, target, sample.units, fit_log_odds)
    with silenced():
        temper = fit_beta(log_odds, target.y, weights)
    pair = by_cosine, temper * log_odds
    first = int(np.argmin([log_loss(each, target) for each in pair]))
    # Which of the pair each of the pool's terms is. It takes its starting point twice.
    sources = np.array([first, first, 1 - first])
    terms = np.stack([pair[source] - row_max(pair[source]) for source in sources])
    n_independent = count_independent(terms[0], target, sample.copies, sample.units)
    # γ stays positive, or an angle smaller than any that was fitted would count against its class.
    is_cosine = (sources == 0)[None].astype(float)
    pool = fit_pool(terms, target, n_independent, trust, _PENALTY, rises=is_cosine)
    of_cosine, of_log_odds = np.bincount(sources, pool.coefficients).tolist()
    return Combination(
        beta=of_log_odds * temper,
        gamma=of_cosine * start.slope,
        bias=of_cosine * intercept + pool.bias,
    )


def _cross_fit(
    angles: Array, target: Target, units: Array, fit_log_odds: Callable[[Array, Target], Array]
) -> Array:
    """Each row's logit c under densities that were fitted without it."""
    log_odds = np.empty_like(angles)
    for is_held in make_folds(units, target.y, _N_FOLDS):
        others = Target(target.y[~is_held], target.weights[~is_held], target.n_classes)
        table = fit_log_odds(angles[~is_held], others)
        log_odds[is_held] = map_rows(partial(look_up, table), angles[is_held])
    return log_odds

"""Combine the paper's confidences c with the cosines, as softmax(β · logit c + γ · cos φ + b)."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from skbacon._calibration.bacon.tables import look_up
from skbacon._calibration.geometric.pool import count_independent, fit_pool
from skbacon._calibration.geometric.rare import trust_of
from skbacon._calibration.geometric.start import fit_scale, log_loss, refit_affine
from skbacon._calibration.temperature import fit_beta
from skbacon._core.arrays import Array, row_max
from skbacon._core.chunks import map_rows
from skbacon._core.rows import DECISION, Rows
from skbacon._core.sampling import make_folds, sample_rows, weighted_as_copies
from skbacon._core.warnings import silenced

# Two weights and a shrunk bias gain little from more rows than this.
_MAX_ROWS = 10_000
# Each fold refits the densities, and five did no better than two.
_N_FOLDS = 2
# In nats: the ridge toward the better of the two terms alone.
_PENALTY = 20.0
# The prior standard deviation of b, which also stands in for the layer's bias and weights' lengths.
_BIAS_SD = 0.5
# Scores within this of 0 keep every probability above 0 in float64.
_MAX_SCORE = 350.0


class Combination(NamedTuple):
    """The weights of logit c and of the cosine, and each class's bias."""

    beta: float
    gamma: float
    bias: Array
    # The least and the largest cosine of the rows that they were fitted on.
    seen: tuple[float, float]

    def tabulate(self, log_odds: Array) -> Array:
        """Turn a table of logit c over the angle into one of the whole score."""
        cosines = np.cos(np.linspace(0, np.pi, log_odds.shape[1]))
        if self.gamma < 0:  # Or an angle smaller than any that was seen would rule its class out.
            cosines = cosines.clip(*self.seen)
        scores = self.beta * log_odds + self.gamma * cosines + self.bias[:, None]
        return np.asarray(scores.clip(-_MAX_SCORE, _MAX_SCORE), log_odds.dtype)


def fit_combination(rows: Rows, fit_log_odds: Callable[[Rows], Array]) -> Combination:
    """Fit by log loss. `fit_log_odds` gives the table of logit c that some rows lead to."""
    rows = weighted_as_copies(sample_rows([_with_keys(rows)], _MAX_ROWS)[0])
    trust = trust_of(np.bincount(rows.labels, rows.copies, rows.n_classes))

    # The cosines alone, under their own temperature.
    cosines = rows._replace(scores=np.cos(np.radians(rows.scores)))
    seen = float(cosines.scores.min()), float(cosines.scores.max())
    with silenced():
        _, start = fit_scale(cosines, np.inf)
    start = refit_affine(start, cosines, trust)
    by_cosine = start.apply(cosines.scores)
    # A constant changes no probability, and this one keeps the scores far from their limit.
    intercept = start.intercept - np.median(row_max(by_cosine))
    if rows.groups.max() == 0 or (by_cosine.argmax(1) == rows.labels).all():
        return Combination(0.0, start.slope, intercept, seen)  # The log loss has no minimum.

    # The confidences alone, under theirs.
    log_odds = _cross_fit(rows, fit_log_odds)
    with silenced():
        beta = fit_beta(log_odds, rows.labels, rows.weights)

    # The pool starts from the better of the two, which it takes as its first two terms.
    pair = by_cosine, beta * log_odds
    better = int(np.argmin([log_loss(each, rows) for each in pair]))
    sources = np.array([better, better, 1 - better])
    terms = np.stack([pair[source] - row_max(pair[source]) for source in sources])
    n_independent = count_independent(terms[0], rows)
    pool = fit_pool(terms, rows, n_independent, trust, _PENALTY, bias_sd=_BIAS_SD)
    of_cosine, of_log_odds = np.bincount(sources, pool.coefficients).tolist()
    bias = of_cosine * intercept + pool.bias
    return Combination(of_log_odds * beta, of_cosine * start.slope, bias, seen)


def _with_keys(rows: Rows) -> Rows:
    """Add what tells rows apart. It decides the folds, so it ignores the order of the classes."""
    angles = rows.scores
    own = angles[np.arange(rows.n_rows), rows.labels]
    keys = np.c_[own, angles.min(1), angles.max(1), angles.mean(1, np.float64)]
    return rows._replace(vectors={DECISION: keys})


def _cross_fit(rows: Rows, fit_log_odds: Callable[[Rows], Array]) -> Array:
    """Each row's logit c under densities that were fitted without it."""
    log_odds: Array = np.empty_like(rows.scores)
    for is_held in make_folds(rows.groups, rows.labels, _N_FOLDS):
        table = fit_log_odds(rows.take(~is_held))
        log_odds[is_held] = map_rows(partial(look_up, table), rows.scores[is_held])
    return log_odds

"""Logistic regression with weights that all labels share, and effects that each has alone."""

from typing import NamedTuple

import numpy as np
from scipy.special import expit, log_expit

from skbacon._core.arrays import Array

_MAX_STEPS, _MAX_HALVINGS = 30, 20
# In nats: Newton's method stops when a step would gain less.
_LEAST_GAIN = 1e-4
# The prior standard deviation that the labels' own effects start from.
_FIRST_SD = 0.5


class Coefficients(NamedTuple):
    """The shared weights, and each label's own."""

    shared: Array
    # Of shape (n_labels, n_own).
    own: Array


def fit_mixed(
    offset: Array,
    shared: Array,
    own: Array,
    y: Array,
    weights: Array,
    ridges: Array,
    least_sds: Array,
) -> Coefficients:
    """Fit ``offset + Σ shared · weight + Σ own · label's weight`` by Newton's method.

    `shared` and `own` stack terms of the shape of `y` and `weights`. The prior variance of each own
    term is re-estimated at every step from all the labels (MacKay, 1992), so a rare label follows
    the others while a common one may stray as far as its rows show.
    """
    found = Coefficients(np.zeros(len(shared)), np.zeros((y.shape[1], len(own))))
    variances, weights = np.full(len(own), _FIRST_SD**2), weights.astype(offset.dtype)

    def log_odds(at: Coefficients) -> Array:
        common = np.tensordot(at.shared.astype(offset.dtype), shared, 1)
        return np.asarray(
            offset + common + np.einsum("ink,ki->nk", own, at.own.astype(offset.dtype))
        )

    def loss(at: Coefficients) -> float:
        likelihood = (weights * log_expit(np.where(y, 1, -1) * log_odds(at))).sum(dtype=np.float64)
        return float(ridges @ at.shared**2 / 2 + (at.own**2 / variances).sum() / 2 - likelihood)

    for _ in range(_MAX_STEPS):
        proba = expit(log_odds(found))
        residuals, curvature = weights * (proba - y), weights * proba * (1 - proba)
        by_shared = np.tensordot(shared, residuals, 2) + ridges * found.shared
        by_own = np.einsum("ink,nk->ki", own, residuals) + found.own / variances
        weighted = shared * curvature
        inverses = np.linalg.inv(
            np.einsum("ink,jnk->kij", own * curvature, own) + np.diag(1 / variances)
        )
        # The labels' blocks are eliminated first, which leaves a small system.
        cross = np.einsum("snk,ink->ksi", weighted, own).astype(np.float64)
        solved = cross @ inverses
        system = np.tensordot(weighted, shared, ([1, 2], [1, 2])) + np.diag(ridges)
        system -= np.einsum("ksi,kti->st", solved, cross)
        step = np.linalg.lstsq(system, by_shared - np.einsum("ksi,ki->s", solved, by_own))[0]
        own_step = np.einsum("kij,kj->ki", inverses, by_own - np.einsum("ksi,s->ki", cross, step))

        before = loss(found)
        for size in 0.5 ** np.arange(_MAX_HALVINGS):
            trial = Coefficients(found.shared - size * step, found.own - size * own_step)
            if (after := loss(trial)) <= before:
                found = trial
                break
        if before - after < _LEAST_GAIN:
            break
        determined = (1 - np.einsum("kii->ki", inverses) / variances).sum(0)
        variances = np.maximum((found.own**2).sum(0) / np.maximum(determined, 1), least_sds**2)
    return found

"""Weigh the evidence by log loss, shrinking toward temperature scaling."""

from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize

from skbacon._arrays import Array, row_chunks
from skbacon._calibrators.base import log_softmax, softmax
from skbacon._calibrators.priors import count_shares

# A class with this many references has its evidence count for half.
_HALF_TRUST = 5
# The weights are shrunk as if rows with this much log loss in all had shown no gain.
_PRIOR_NATS = 75.0
# With this many rows, they are shrunk twice as hard.
_FEW_ROWS = 300
# How large a class's bias is expected to be, where the rows show no more.
_BIAS_SD = 0.15


class Pool(NamedTuple):
    """Scores are ``coefficients @ terms + bias``."""

    coefficients: Array
    bias: Array
    # The logits' and each source's weight, on a common scale.
    weights: Array
    gain: float


def make_terms(logits: Array, evidence: list[Array], counts: Array) -> Array:
    """Stack the logits, then the logits again and each source as corrections to them.

    A correction is centred under the network's probabilities. It fades as its class's
    references grow few, and a whole row's fade when the network favours such a class.
    So a class with none keeps its temperature-scaled probability.
    """
    trust = _trust(counts).astype(logits.dtype)
    mass = softmax(logits).astype(logits.dtype) * trust
    row_trust = mass.sum(1, keepdims=True)
    terms = np.stack([logits, logits, *evidence], dtype=logits.dtype)
    centres = np.einsum("snk,nk->sn", terms[1:], mass)[:, :, None]
    terms[1:] *= row_trust
    terms[1:] -= centres
    terms[1:] *= trust
    return terms


def plain_pool(n_sources: int, n_classes: int) -> Pool:
    """Temperature scaling alone."""
    return Pool(np.eye(n_sources + 2)[0], np.zeros(n_classes), np.eye(n_sources + 1)[0], 0.0)


def fit_pool(terms: Array, y: Array, weights: Array, n_independent: float, counts: Array) -> Pool:
    """Fit on cross-fitted `terms`, whose rows are worth `n_independent` unrelated ones."""
    weights = weights / weights.sum()
    n_terms, _, n_classes = terms.shape
    plain = plain_pool(n_terms - 2, n_classes)
    plain_loss, _, excess = _loss(terms, y, weights, plain.coefficients, plain.bias)
    covariance, bias_information = _information(terms, weights)
    if not covariance[1, 1] > 1e-12:
        return plain

    # Each source enters by what it says beyond the logits, scaled to unit information.
    basis = np.delete(np.eye(n_terms), 1, axis=1)
    basis[1, 1:] = -covariance[1, 2:] / covariance[1, 1]
    variances = np.einsum("ij,ik,kj->j", basis, covariance, basis)
    is_new = variances > 1e-6 * np.delete(covariance.diagonal(), 1) + 1e-12
    basis *= is_new / np.sqrt(np.where(is_new, variances, 1))
    # Few references make poor evidence, so less is expected of it. And the rescaling above
    # would undo the fading of small classes.
    trust = _trust(counts)
    doubt = (1 + _FEW_ROWS / n_independent) / (weights @ trust[y]) ** 2
    ridge = doubt * _PRIOR_NATS / (plain_loss * n_independent)

    # A bias fades with its class's rows too, and its prior is on the part before that.
    variance = _bias_variance(trust * excess, bias_information, n_independent)
    sizes = [n_terms - 1, n_classes]
    ridges = np.repeat([ridge, 1 / (variance * n_independent)], sizes)
    # Solving for rescaled unknowns of like curvature takes far fewer steps.
    scale = 1 / np.sqrt(np.r_[np.ones(n_terms - 1), trust**2 * bias_information] + ridges)

    def fade(bias: Array) -> Array:
        """Centred, or the other classes could rise together against a rare one."""
        return np.asarray(trust * (bias - trust @ bias / trust.sum()))

    def unpack(x: Array) -> tuple[Array, Array]:
        steps, bias = np.split(x * scale, [n_terms - 1])
        return plain.coefficients + basis @ steps, fade(bias)

    def objective(x: Array) -> tuple[float, Array]:
        loss, by_term, by_class = _loss(terms, y, weights, *unpack(x))
        pull = ridges * scale * x
        return loss + pull @ (scale * x) / 2, scale * (
            np.r_[by_term @ basis, fade(by_class)] + pull
        )

    x = minimize(objective, np.zeros(len(scale)), jac=True, method="L-BFGS-B", tol=1e-8).x
    coefficients, bias = unpack(x)
    gain = 1 - _loss(terms, y, weights, coefficients, bias)[0] / plain_loss
    shown = (x * scale)[1 : n_terms - 1] / np.sqrt(covariance[0, 0])
    return Pool(coefficients, bias, np.r_[coefficients[0], shown], float(gain))


def independent_rows(residuals: Array, weights: Array, clusters: Array) -> float:
    """How many unrelated rows these are worth, given that near copies err together."""
    errors = weights * residuals
    inflation = (np.bincount(clusters, errors) ** 2).sum() / max(errors @ errors, 1e-300)
    return float(weights.sum() ** 2 / (weights @ weights) / max(inflation, 1))


def assumed_shares(logits: Array, y: Array, weights: Array) -> Array:
    """The class shares that pooled probabilities assume.

    They are those of `y`, except that a rare class keeps much of its share in training.
    That is unknown. But a calibrated network gives a class about as much probability on
    other classes' rows as it withholds on the class's own, and the former can be counted.
    """
    n_classes = logits.shape[1]
    shares, counts = count_shares(y, weights, n_classes), np.bincount(y, minlength=n_classes)
    given = np.zeros(n_classes)
    for rows in row_chunks(*logits.shape):
        proba = softmax(logits[rows])
        proba[np.arange(len(proba)), y[rows]] = 0
        given += weights[rows] @ proba
    # The estimate is rough, so it may only move a share toward the uniform one.
    ends = np.minimum(shares, 1 / n_classes), np.maximum(shares, 1 / n_classes)
    trained = np.clip(given / max(given.sum(), 1e-300), *ends)
    trust = np.where(counts < 2 * _HALF_TRUST, _trust(counts), 1)
    shares = shares**trust * trained ** (1 - trust)
    return np.asarray(shares / shares.sum())


def _trust(counts: Array) -> Array:
    return np.asarray(counts**2 / (counts**2 + _HALF_TRUST**2))


def _bias_variance(excess: Array, information: Array, n_independent: float) -> float:
    """Widen the biases' prior by as much as the class totals are off beyond chance."""
    information = n_independent * information + 1
    freedom = max(len(excess) - 1, 1)
    surplus = ((n_independent * excess) ** 2 / information).sum() - freedom
    return _BIAS_SD**2 + max(surplus - 2 * np.sqrt(2 * freedom), 0) / float(information.sum())


def _loss(
    terms: Array, y: Array, weights: Array, coefficients: Array, bias: Array
) -> tuple[float, Array, Array]:
    """The log loss, and its gradients by the coefficients and by the bias."""
    loss, by_term, by_class = 0.0, np.zeros(len(terms)), np.zeros(len(bias))
    for rows in row_chunks(*terms.shape[1:], values=2**14):
        chunk, w = (terms[:, rows].reshape(len(terms), -1).astype(np.float64), weights[rows])
        truth = np.arange(len(w)), y[rows]
        log_proba = log_softmax((coefficients @ chunk).reshape(len(w), -1) + bias)
        loss -= float(w @ log_proba[truth])
        residuals = np.exp(log_proba)
        residuals[truth] -= 1
        residuals *= w[:, None]
        by_term += chunk @ residuals.ravel()
        by_class += residuals.sum(0)
    return loss, by_term, by_class


def _information(terms: Array, weights: Array) -> tuple[Array, Array]:
    """The Fisher information at temperature scaling, of the terms and of each bias."""
    covariance, by_class = np.zeros((len(terms), len(terms))), np.zeros(terms.shape[2])
    for rows in row_chunks(*terms.shape[1:], values=2**14):
        chunk, w = terms[:, rows].astype(np.float64), weights[rows]
        proba = softmax(chunk[0])
        chunk -= np.einsum("snk,nk->sn", chunk, proba)[:, :, None]
        flat = (chunk * np.sqrt(proba * w[:, None])).reshape(len(terms), -1)
        covariance += flat @ flat.T
        by_class += w @ (proba * (1 - proba))
    return covariance, by_class

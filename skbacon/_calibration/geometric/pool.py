"""Weigh the evidence by log loss, shrinking toward temperature scaling."""

from typing import NamedTuple

import numpy as np
from scipy import linalg
from scipy.optimize import LinearConstraint, minimize

from skbacon._calibration.temperature import fit_beta
from skbacon._core.arrays import Array, Batch, row_dot, row_max, row_sum, softmax
from skbacon._core.chunks import map_rows, row_chunks
from skbacon._core.design_effect import design_effect, effective_size
from skbacon._core.rows import Rows
from skbacon._core.warnings import silenced

# The ridge penalty on the weights, in nats. It equals that of extra rows with this much log loss
# in all, on which the evidence gained nothing.
PENALTY = 60.0
# Evidence makes the scores more accurate, so a slope that is held near the temperature leaves them
# too modest. A free scale bears only this share of the penalty.
_SLOPE_SHARE = 0.1
# With this many rows the penalty is doubled, since few references make poor evidence.
_FEW_ROWS = 300
# The prior standard deviation of a class's bias, where the class totals show no more.
_BIAS_SD = 0.15
# The errors must be off by this many standard deviations of chance to widen a prior.
_SURPLUS_THRESHOLD = 2.0
# The prior standard deviation of what the K × K term adds to a class's score on a typical row:
# at the least, and at the most where the errors show more.
_MATRIX_SDS = 0.1, 0.3
# Keeps inputs that hardly vary from being scaled up.
_LEAST_INPUT_VARIANCE = 1e-2
# A source adds nothing if less than this share of its variance is left beside the logits.
_MIN_NEW_VARIANCE = 1e-6
# The least slope of a map that must rise. It leaves room between the points where it is checked.
_LEAST_RISE = 0.02


class Pool(NamedTuple):
    """Scores are ``coefficients @ terms + matrix_inputs @ matrix + bias``."""

    coefficients: Array
    bias: Array
    # The logits' and each source's weight, on a common scale.
    weights: Array
    # The share of the first term's log loss that is saved.
    gain: float
    # How far each class's mean probability lies above its share of the rows.
    excess: Array
    matrix: Array | None = None


class Information(NamedTuple):
    """The log loss of the first term alone, and its derivatives there."""

    loss: float
    # The Fisher information of the terms.
    covariance: Array
    # The gradient by each class's bias, and the information of that bias.
    excess: Array
    of_bias: Array
    # What is left of that information once the temperature is fitted too.
    of_bias_alone: Array


def as_correction(evidence: Batch, mass: Batch, trust: Batch) -> Batch:
    """Centre a source under `mass`, which is the network's probabilities times `trust`.

    It fades as its class's references grow few, and a whole row's fades when the network
    favours such a class. So a class with none keeps its temperature-scaled probability.
    """
    correction = evidence * row_sum(mass)
    correction -= row_dot(evidence, mass)
    correction *= trust
    return correction


def count_independent(logits: Array, rows: Rows) -> float:
    """How many unrelated rows would say as much, given that the rows of a group err together."""
    confidence = map_rows(lambda chunk: row_max(softmax(chunk)), logits)[:, 0]
    errors = rows.weights * ((logits.argmax(1) == rows.labels) - confidence) / np.sqrt(rows.copies)
    return effective_size(rows.weights, rows.copies) / design_effect(errors, rows.groups)


def plain_pool(n_sources: int, n_classes: int) -> Pool:
    """The logits alone."""
    zeros = np.zeros(n_classes)
    return Pool(np.eye(n_sources + 2)[0], zeros, np.eye(n_sources + 1)[0], 0.0, zeros)


def fit_pool(
    terms: Array,
    truth: Rows,
    n_independent: float,
    trust: Array,
    penalty: float = PENALTY,
    *,
    rises: Array | None = None,
    bias_sd: float = _BIAS_SD,
    frees_scale: bool = False,
    matrix_inputs: Array | None = None,
) -> Pool:
    """Fit on `terms`: the logits, then the logits again and each source as corrections.

    The rows count as `n_independent` unrelated ones. ``rises @ coefficients`` is kept positive.
    With `frees_scale`, the penalty limits how the terms are mixed, but hardly the scores' scale.
    With `matrix_inputs`, each class also gets a ridge-penalised weight for each of their columns.
    """
    y = truth.labels
    weights = truth.weights / truth.weights.sum()
    n_terms, _, n_classes = terms.shape
    plain = plain_pool(n_terms - 2, n_classes)
    start = information(terms, truth)
    if not start.covariance[1, 1] > 1e-12:
        return plain

    basis = _beyond_logits(start.covariance)
    # Dividing by the trust keeps the basis's rescaling from undoing the fading of small classes.
    ridge = penalty * (1 + _FEW_ROWS / n_independent) / max(weights @ trust[y], 1e-6) ** 2
    bias_variance = bias_sd**2 + surplus_bias_variance(start, trust, n_independent)
    # A class's bias and its column of the matrix are the coefficients of one design.
    design, to_inputs = _standardise(matrix_inputs, terms[0], weights)
    matrix_variance = _matrix_variance(design[:, 1:], terms[0], truth, n_independent)
    matrix_ridge = (1 + _FEW_ROWS / n_independent) / matrix_variance
    design_ridges = np.r_[1 / bias_variance, np.full(design.shape[1] - 1, matrix_ridge)]
    ridges = np.r_[np.full(n_terms - 1, ridge / start.loss), design_ridges.repeat(n_classes)]
    if frees_scale:
        ridges[0] *= _SLOPE_SHARE
    ridges /= n_independent
    # The optimiser works on unknowns of unit curvature, which takes far fewer steps.
    curvature = basis.T @ start.covariance @ basis + np.diag(ridges[: n_terms - 1])
    root = linalg.inv(linalg.cholesky(curvature))
    of_design = np.outer(weights @ design**2, trust**2 * start.of_bias)
    scales = 1 / np.sqrt(of_design.ravel() + ridges[n_terms - 1 :])

    def unscale(x: Array) -> Array:
        return np.asarray(np.r_[root @ x[: n_terms - 1], scales * x[n_terms - 1 :]])

    def split(unknowns: Array) -> tuple[Array, Array]:
        steps, effects = np.split(unknowns, [n_terms - 1])
        return plain.coefficients + basis @ steps, _fade(effects.reshape(-1, n_classes), trust)

    def objective(x: Array) -> tuple[float, Array]:
        unknowns = unscale(x)
        loss, by_term, by_effect = _loss(terms, design, y, weights, *split(unknowns))
        gradient = np.r_[by_term @ basis, _fade(by_effect, trust).ravel()] + ridges * unknowns
        scaled = np.r_[gradient[: n_terms - 1] @ root, gradient[n_terms - 1 :] * scales]
        return loss + ridges @ unknowns**2 / 2, scaled

    # float32 cannot resolve the loss more finely.
    tolerance = 1e-6 if terms.dtype == np.float32 else 1e-9
    found = minimize(objective, np.zeros(len(ridges)), jac=True, method="L-BFGS-B", tol=tolerance)
    if rises is not None:
        by_x = np.c_[rises @ basis @ root, np.zeros((len(rises), len(scales)))]
        rising = LinearConstraint(by_x, _LEAST_RISE - rises @ plain.coefficients)
        if (by_x @ found.x < rising.lb).any():
            found = minimize(objective, 0 * found.x, jac=True, constraints=rising, tol=tolerance)
    unknowns = unscale(found.x)
    coefficients, effects = split(unknowns)
    factor = 1.0
    if frees_scale:
        scores = np.tensordot(coefficients.astype(terms.dtype), terms, 1)
        scores += design @ effects.astype(terms.dtype)
        factor = _sharpening(scores, truth, n_independent)
    coefficients = factor * coefficients
    effects = factor * effects
    of_sources = factor * unknowns[1 : n_terms - 1] / np.sqrt(start.covariance[0, 0])
    loss, _, by_effect = _loss(terms, design, y, weights, coefficients, effects)
    effects = to_inputs @ effects
    return Pool(
        coefficients,
        bias=effects[0],
        weights=np.r_[coefficients[0], of_sources],
        gain=1 - loss / start.loss,
        excess=by_effect[0],
        matrix=None if matrix_inputs is None else effects[1:],
    )


def information(terms: Array, truth: Rows) -> Information:
    """Measure the loss and its derivatives at the first term."""
    n_terms, n_rows, n_classes = terms.shape
    weights = truth.weights / truth.weights.sum()
    loss = 0.0
    covariance = np.zeros((n_terms, n_terms))
    by_class = np.zeros((3, n_classes))
    for rows in row_chunks(n_rows, n_terms * n_classes // 2):
        chunk = terms[:, rows].astype(np.float64)
        w = weights[rows]
        proba = softmax(chunk[0])
        loss -= float(w @ np.log(proba[np.arange(len(w)), truth.labels[rows]] + 1e-300))
        chunk -= np.einsum("snk,nk->sn", chunk, proba)[:, :, None]
        by_class += w @ proba, w @ (proba * (1 - proba)), w @ (proba * chunk[0])
        chunk *= np.sqrt(proba * w[:, None])
        flat = chunk.reshape(n_terms, -1)
        covariance += flat @ flat.T
    expected, of_bias, with_logits = by_class
    excess = expected - np.bincount(truth.labels, weights, n_classes)
    alone = np.maximum(of_bias - with_logits**2 / max(covariance[0, 0], 1e-300), 0)
    return Information(loss, covariance, excess, of_bias, alone)


def surplus_bias_variance(start: Information, trust: Array, n_independent: float) -> float:
    """The variance of biases that would put the class totals as far off beyond chance."""
    n_classes = len(trust)
    of_bias = n_independent * start.of_bias_alone + 1
    freedom = n_classes - 1
    chi_squared = (
        ((n_independent * trust * start.excess) ** 2 / of_bias).sum() * freedom / n_classes
    )
    surplus = chi_squared - freedom - _SURPLUS_THRESHOLD * np.sqrt(2 * freedom)
    return float(max(surplus, 0) / of_bias.sum())


def _sharpening(scores: Array, truth: Rows, n_independent: float) -> float:
    """The factor by which shrunk scores are too modest, itself shrunk as James and Stein's mean."""
    with silenced():
        weights = n_independent * truth.weights / truth.weights.sum()
        log_beta = np.log(fit_beta(scores, truth.labels, weights))
    z = log_beta * np.sqrt(n_independent * information(scores[None], truth).covariance[0, 0])
    return float(np.exp(log_beta * (1 - 1 / z**2))) if z > 1 else 1.0


def _matrix_variance(inputs: Array, logits: Array, truth: Rows, n_independent: float) -> float:
    """The prior variance of the matrix: larger as the errors follow its inputs beyond chance."""
    least, most = np.square(_MATRIX_SDS)
    if not inputs.size:
        return float(least)
    weights = (n_independent * truth.weights / truth.weights.sum())[:, None]
    proba = softmax(logits)
    errors = proba - np.eye(logits.shape[1])[truth.labels]
    gradient = inputs.T @ (weights * errors)
    variances = np.square(inputs).T @ (weights * proba * (1 - proba)) + 1
    surplus = (
        (gradient**2 / variances).sum()
        - gradient.size
        - _SURPLUS_THRESHOLD * np.sqrt(2 * gradient.size)
    )
    return float(np.clip(surplus / variances.sum(), least, most))


def _beyond_logits(covariance: Array) -> Array:
    """A basis in which each source enters by what it adds to the logits, at unit information."""
    basis = np.delete(np.eye(len(covariance)), 1, axis=1)
    basis[1, 1:] = -covariance[1, 2:] / covariance[1, 1]
    variances = np.einsum("ij,ik,kj->j", basis, covariance, basis)
    is_new = variances > _MIN_NEW_VARIANCE * np.delete(covariance.diagonal(), 1) + 1e-12
    return np.asarray(basis * is_new / np.sqrt(np.where(is_new, variances, 1)))


def _standardise(inputs: Array | None, logits: Array, weights: Array) -> tuple[Array, Array]:
    """A design of ones and half-whitened inputs, and the map from its coefficients to theirs.

    A row counts by how unsure it is, and the inputs of a typical one get a length of 1.
    """
    if inputs is None:
        return np.ones((len(logits), 1), logits.dtype), np.eye(1)
    doubts = weights * (1 - row_sum(softmax(logits) ** 2)[:, 0]).clip(1e-12)
    centre = np.average(inputs, axis=0, weights=doubts)
    covariance = np.cov(inputs, rowvar=False, ddof=0, aweights=doubts)
    variances, axes = np.linalg.eigh(covariance)
    variances = variances.clip(0) + _LEAST_INPUT_VARIANCE
    shrunk = variances + variances.mean()
    axes /= np.sqrt(shrunk * (variances / shrunk).sum())
    to_inputs = linalg.block_diag(np.eye(1), axes)
    to_inputs[0, 1:] = -centre @ axes
    design = np.c_[np.ones(len(inputs)), inputs] @ to_inputs
    return design.astype(logits.dtype), to_inputs


def _fade(effects: Array, trust: Array) -> Array:
    """Scale by the trust. It is centred, or the others could rise together against a rare class."""
    return np.asarray(trust * (effects - (effects @ trust)[:, None] / trust.sum()))


def _loss(
    terms: Array, design: Array, y: Array, weights: Array, coefficients: Array, effects: Array
) -> tuple[float, Array, Array]:
    """The log loss of ``coefficients @ terms + design @ effects``, and its gradients by both."""
    n_terms, n_rows, n_classes = terms.shape
    loss = 0.0
    by_term = np.zeros(n_terms)
    by_effect = np.zeros(effects.shape)
    coefficients = coefficients.astype(terms.dtype)
    effects = effects.astype(terms.dtype)
    for rows in row_chunks(n_rows, n_terms * n_classes // 2):
        chunk = terms[:, rows].reshape(n_terms, -1)
        w = weights[rows]
        at_label = np.arange(len(w)), y[rows]
        scores = (coefficients @ chunk).reshape(len(w), -1)
        scores += effects if len(effects) == 1 else design[rows] @ effects
        scores -= row_max(scores)
        residuals = np.exp(np.maximum(scores, -60))  # Subnormal results would be slow.
        totals = row_sum(residuals)[:, 0]
        loss += float(w @ (np.log(totals) - scores[at_label]))
        residuals *= (w / totals).astype(terms.dtype)[:, None]
        residuals[at_label] -= w
        by_term += chunk @ residuals.ravel()
        by_effect += design[rows].T @ residuals
    return loss, by_term, by_effect

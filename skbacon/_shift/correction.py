"""Correct probabilities by a few labels: a temperature, class biases and a Gaussian process."""

from typing import Any, NamedTuple, TypedDict

import numpy as np
from scipy.optimize import minimize

from skbacon._core.arrays import Array, Batch, log_softmax, namespace, row_sum, softmax
from skbacon._shift.batch_space import BatchSpace, Voters, draw_together, to_points

# The prior standard deviations of the slope and of each class's bias.
_SLOPE_SD, _BIAS_SD = 0.2, 0.3
# Those of the Gaussian process. The result is averaged over them, and over no correction.
_AMPLITUDES = np.array([0.5, 1.0, 2.0, 4.0, 8.0])
# A large one must be earned, or a few unlucky labels would bend the probabilities.
_AMPLITUDE_PRIOR = _AMPLITUDES**-2 / (_AMPLITUDES**-2).sum()
# The mode is surer than the posterior, most of all with few labels. With these, it is halved.
_FEW_LABELS = 10
# The Hessian's diagonal overstates its log determinant (Hadamard's inequality).
_DIAGONAL_SHARE = 0.8
# The process is spanned by this many of the labelled rows.
_MAX_LANDMARKS = 200
# Added to each probability, so that labels can raise a class that the model had ruled out.
_FLOOR = 1e-6
_MAX_STEPS = 30


class Correction(TypedDict):
    """Scores gain ``slope · log p + bias + kernel(row, landmarks) @ coefficients``."""

    space: BatchSpace
    voters: Voters | None
    # The landmarks' places, and their probabilities before the correction.
    points: Array
    proba: Array
    floor: float
    slope: float
    bias: Array
    coefficients: Array


def apply_correction(state: Correction, vectors: Batch, log_proba: Batch) -> Batch:
    """Correct the rows' log-probabilities, up to a constant."""
    xp = namespace(log_proba)
    proba = xp.exp(log_proba)
    kernel = _kernel(
        _place(state["space"], state["voters"], vectors), proba, state["points"], state["proba"]
    )
    shift = xp.astype(kernel @ state["coefficients"] + state["bias"], proba.dtype)
    return (1 + state["slope"]) * xp.log(proba + state["floor"]) + shift


def fit_correction(
    space: BatchSpace,
    voters: Voters | None,
    vectors: Array,
    log_proba: Array,
    y: Array,
    odds_of_none: float,
) -> Correction:
    """The posterior mean, by Laplace's approximation at each amplitude.

    Any `voters` lie in `space`. `odds_of_none` are the prior odds that nothing needs correcting.
    """
    points = _place(space, voters, vectors)
    proba = np.exp(log_proba).astype(points.dtype)
    landmarks = np.random.default_rng(0).permutation(len(y))[:_MAX_LANDMARKS]
    kernel = _kernel(points, proba, points[landmarks], proba[landmarks]).astype(np.float64)
    values, axes = np.linalg.eigh(kernel[landmarks])
    is_kept = values > 1e-4 * values[-1]
    basis = axes[:, is_kept] / np.sqrt(values[is_kept])
    features = np.c_[np.ones(len(y)), kernel @ basis]
    problem = _Problem(np.log(proba + _FLOOR, dtype=np.float32), features.astype(np.float32), y)

    fits = [np.zeros(1 + features.shape[1] * proba.shape[1])]
    evidence = [-problem.loss(fits[0])[0]]
    for amplitude in _AMPLITUDES:
        spreads = np.r_[_BIAS_SD, np.full(basis.shape[1], amplitude)].repeat(proba.shape[1])
        fit, log_likelihood = _laplace(problem, np.r_[_SLOPE_SD, spreads] ** -2, fits[-1])
        fits.append(fit)
        evidence.append(log_likelihood)
    mean = softmax(np.log([np.r_[odds_of_none, _AMPLITUDE_PRIOR]]) + evidence)[0] @ np.array(fits)
    mean /= 1 + (_FEW_LABELS / len(y)) ** 2
    weights = mean[1:].reshape(features.shape[1], -1)
    return Correction(
        space=space,
        voters=voters,
        points=points[landmarks],
        proba=proba[landmarks],
        floor=_FLOOR,
        slope=float(mean[0]),
        bias=weights[0].astype(points.dtype),
        coefficients=(basis @ weights[1:]).astype(points.dtype),
    )


class _Problem(NamedTuple):
    """A multinomial regression. Its parameters are the slope, and then each feature's weights."""

    logits: Array
    features: Array
    y: Array

    def log_proba(self, parameters: Array) -> Array:
        weights = parameters[1:].astype(np.float32).reshape(self.features.shape[1], -1)
        return np.asarray(
            log_softmax(float(1 + parameters[0]) * self.logits + self.features @ weights)
        )

    def loss(self, parameters: Array) -> tuple[float, Array]:
        """The summed log loss, and its gradient."""
        log_proba, truth = self.log_proba(parameters), (np.arange(len(self.y)), self.y)
        errors = np.exp(log_proba.clip(-40, None))  # Subnormal numbers are slow.
        errors[truth] -= 1
        gradient = np.r_[np.vdot(errors, self.logits), (self.features.T @ errors).ravel()]
        return -float(log_proba[truth].sum(dtype=np.float64)), gradient

    def curvature(self, parameters: Array) -> Array:
        """The diagonal of the loss's Hessian."""
        proba = np.exp(self.log_proba(parameters).clip(-40, None))
        centred = self.logits - row_sum(proba * self.logits)
        of_weights = (self.features**2).T @ (proba * (1 - proba))
        return np.asarray(np.r_[(proba * centred**2).sum(), of_weights.ravel()])


def _laplace(problem: _Problem, precision: Array, start: Array) -> tuple[Array, float]:
    """The posterior's mode under a normal prior, and the log of the marginal likelihood."""
    scale = (problem.curvature(start) + precision) ** -0.5

    def objective(scaled: Array) -> tuple[float, Array]:
        loss, gradient = problem.loss(parameters := scale * scaled)
        return loss + precision @ parameters**2 / 2, scale * (gradient + precision * parameters)

    options: Any = {"maxiter": _MAX_STEPS, "ftol": 1e-4, "maxcor": 5}
    found = minimize(objective, start / scale, jac=True, method="L-BFGS-B", options=options)
    mode = scale * found.x
    # A row's probabilities sum to 1, so one class in K is not free.
    free = 1 - 1 / problem.logits.shape[1]
    log_determinant = free * np.log1p(problem.curvature(mode) / precision / free).sum()
    return mode, -found.fun - _DIAGONAL_SHARE * log_determinant / 2


def _place(space: BatchSpace, voters: Voters | None, vectors: Batch) -> Batch:
    """Points of at most about unit length, so that a far row gets no boundless correction."""
    points = to_points(space, vectors)
    points = points if voters is None else draw_together(voters, points)
    return points / namespace(points).sqrt(0.25 + 0.75 * row_sum(points * points))


def _kernel(points: Batch, proba: Batch, other_points: Batch, other_proba: Batch) -> Batch:
    """Rows are alike if they lie near each other or in one direction, or share a likely class."""
    xp, products = namespace(points), points @ other_points.T
    squares = row_sum(points * points) + row_sum(other_points * other_points).T - 2 * products
    return xp.exp(-squares) + products + xp.astype(proba, points.dtype) @ other_proba.T / 2

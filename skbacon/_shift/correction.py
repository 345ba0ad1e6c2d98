"""Learn from a few labelled rows: weigh the explanations again, and correct their mixture.

The correction is a temperature, class biases and a Gaussian process.
"""

from typing import Any, NamedTuple

import numpy as np
from scipy.optimize import minimize
from sklearn.metrics import pairwise_distances_argmin

from skbacon._core.arrays import Array, log_softmax, row_sum, softmax
from skbacon._core.fingerprints import fingerprint, number_distinct
from skbacon._core.microaggregation import MIN_ROWS_IN_MEAN, cell_means
from skbacon._core.rows import Rows
from skbacon._shift.diagnosis import cells_of, fit_batch_space
from skbacon._shift.label_shift import expectation_maximisation
from skbacon._shift.mixture import (
    DISTORTION,
    BatchSpace,
    Correction,
    Explanation,
    Mixture,
    explain_in_chunks,
    kernel,
    kernel_points,
    mix,
)

# The explanations' weights from the unlabelled rows count for this many labels.
_PRIOR_LABELS = 10.0
_EM_STEPS = 50
# The prior odds that labels will show nothing to correct, with and without a change in the rows.
_ODDS_AFTER_CHANGE = 1.0
_ODDS_WITHOUT_CHANGE = 10.0
# The prior standard deviations of the slope and of each class's bias.
_SLOPE_SD = 0.2
_BIAS_SD = 0.3
# Those of the Gaussian process. The result is averaged over them, and over no correction.
_AMPLITUDES = np.array([0.5, 1.0, 2.0, 4.0, 8.0])
# Large ones are unlikely beforehand, or a few untypical labels would bend the probabilities.
_AMPLITUDE_PRIOR = _AMPLITUDES**-2 / (_AMPLITUDES**-2).sum()
# The mode is surer than the posterior, most of all with few labels. With these, it is halved.
_FEW_LABELS = 10
# The Hessian's diagonal overstates its log determinant (Hadamard's inequality).
_DIAGONAL_SHARE = 0.8
# The process is spanned by the means of these rows, five at a time (the Nyström approximation).
_ROWS_FOR_LANDMARKS = 1000
# Added to each probability, so that labels can raise a class that the model had ruled out.
_FLOOR = 1e-6
_MAX_STEPS = 30
# Labels of one class look picked if there are this many, and their joint chance is below this.
_FEWEST_PICKED = 5
_PICKED_CHANCE = 1e-6
# Any labels were picked by their classes if two log likelihood ratios both exceed this.
_PICKED_LOG_RATIO = 5.0


def learn_from_labels(
    mixture: Mixture,
    labelled: Rows,
    unlabelled: Rows,
    of_unlabelled: dict[str, Array],
    *,
    has_changed: bool,
) -> Mixture:
    """The mixture after the labels. `of_unlabelled` has each explanation's log-probabilities."""
    log_proba = explain_in_chunks(mixture["geometric"], mixture["explanations"], labelled)
    explanations = _reweigh(mixture["explanations"], log_proba, labelled)
    labelled = labelled._replace(scores=mix(explanations, log_proba))
    unlabelled = unlabelled._replace(scores=mix(explanations, of_unlabelled))
    odds_of_none = _ODDS_AFTER_CHANGE if has_changed else _ODDS_WITHOUT_CHANGE
    return Mixture(
        geometric=mixture["geometric"],
        explanations=explanations,
        correction=_fit_correction(explanations, labelled, unlabelled, odds_of_none),
    )


def are_picked_by_label(labelled: Rows, batch_shares: Array) -> bool:
    """Whether labels, with their probabilities as scores, were chosen by their classes.

    Such a choice moves both the labels away from their probabilities, and the probabilities away
    from the batch's. A real change moves only the first, and a choice by inputs only the second.
    """
    y = labelled.labels
    weights = labelled.weights
    proba = labelled.scores
    # Each class's chance of being chosen, as the other rows show it.
    counts = np.bincount(y, weights, len(batch_shares)) + batch_shares
    others = counts - weights[:, None] * (y[:, None] == np.arange(len(counts)))
    ratios = others / others.sum(1, keepdims=True) / batch_shares
    # The log likelihood ratios of the rows' inputs, and of their labels given the inputs.
    at_label = np.arange(len(y)), y
    of_inputs = weights @ np.log((proba * ratios).sum(1))
    of_labels = weights @ np.log(ratios[at_label]) - of_inputs
    if look_picked(y, proba[at_label]):
        return bool(of_inputs > 0)
    return bool(min(of_inputs, of_labels) > _PICKED_LOG_RATIO)


def look_picked(y: Array, at_label: Array) -> bool:
    """Whether labels are all of one class against their probabilities, as in a record of events."""
    is_one_class = len(y) >= _FEWEST_PICKED and (y == y[0]).all()
    return bool(is_one_class and np.prod(at_label, dtype=np.float64) < _PICKED_CHANCE)


def _reweigh(
    explanations: dict[str, Explanation], log_proba: dict[str, Array], labelled: Rows
) -> dict[str, Explanation]:
    """Estimate the explanations' shares of the labels, under a Dirichlet prior at their weights."""
    y = labelled.labels
    prior = np.array([each["weight"] for each in explanations.values()])
    log_likelihoods = np.stack([each[np.arange(len(y)), y] for each in log_proba.values()], 1)
    responsibilities = softmax(log_likelihoods + np.log(prior))
    weights = expectation_maximisation(
        responsibilities, labelled.weights, prior, _PRIOR_LABELS * prior, _EM_STEPS
    )
    return {
        name: each | {"weight": float(weight)}
        for (name, each), weight in zip(explanations.items(), weights, strict=True)
    }


def _fit_correction(
    explanations: dict[str, Explanation], rows: Rows, unlabelled: Rows, odds_of_none: float
) -> Correction | None:
    """The posterior mean, by Laplace's approximation at each amplitude.

    The scores of both sets of rows are log-probabilities. `odds_of_none` are the prior odds that
    nothing needs correcting.
    """
    vectors = np.r_[unlabelled.values, rows.values]
    voters = explanations[DISTORTION]["voters"] if DISTORTION in explanations else None
    space = fit_batch_space(vectors) if voters is None else voters["space"]
    # A labelled row may be among the unlabelled ones too, and must be in one mean only.
    numbers = number_distinct(fingerprint(vectors[:_ROWS_FOR_LANDMARKS]))
    first = np.sort(np.unique(numbers, return_index=True)[1])
    some = kernel_points(space, voters, vectors[first])
    some_proba = np.exp(np.r_[unlabelled.scores, rows.scores][first]).astype(some.dtype)
    cells = cells_of(some)
    landmarks = cell_means(cells, some)
    landmark_proba = cell_means(cells, some_proba)
    if not len(landmarks):  # The space would give so few distinct rows back.
        space = BatchSpace(centre=0 * space["centre"], axes=0 * space["axes"])
        landmarks = 0 * some[:1]
        landmark_proba = 0 * some_proba[:1]
    gram = kernel(landmarks, landmark_proba, landmarks, landmark_proba).astype(np.float64)
    eigenvalues, eigenvectors = np.linalg.eigh(gram)
    is_kept = eigenvalues > 1e-4 * eigenvalues[-1]
    basis = eigenvectors[:, is_kept] / np.sqrt(eigenvalues[is_kept])

    points = kernel_points(space, voters, rows.values)
    proba = np.exp(rows.scores).astype(points.dtype)
    similarities = kernel(points, proba, landmarks, landmark_proba)
    # The coefficients of a class with few labels would give its rows back, so landmarks stand in.
    is_scarce = (rows.counts < MIN_ROWS_IN_MEAN)[rows.labels, None]
    nearest = pairwise_distances_argmin(points, landmarks)
    features = np.where(is_scarce, gram[nearest], similarities) @ basis
    # Fewer labels than landmarks span fewer features.
    rotation = np.linalg.svd(features, full_matrices=False)[2].T
    basis = basis @ rotation
    features = np.c_[np.ones(rows.n_rows), features @ rotation].astype(np.float32)
    logits = np.log(proba + _FLOOR, dtype=np.float32)
    regression = _Regression(logits, features, rows.labels, rows.weights.astype(np.float32))

    modes = [np.zeros(1 + features.shape[1] * rows.n_classes)]
    log_likelihoods = [-regression.loss_and_gradient(modes[0])[0]]
    for amplitude in _AMPLITUDES:
        prior_sds = np.r_[_BIAS_SD, np.full(basis.shape[1], amplitude)].repeat(rows.n_classes)
        mode, log_likelihood = _laplace(regression, np.r_[_SLOPE_SD, prior_sds] ** -2, modes[-1])
        modes.append(mode)
        log_likelihoods.append(log_likelihood)
    posterior = softmax(np.log([np.r_[odds_of_none, _AMPLITUDE_PRIOR]]) + log_likelihoods)[0]
    mean = posterior @ np.array(modes) / (1 + (_FEW_LABELS / rows.n_rows) ** 2)
    weights = mean[1:].reshape(features.shape[1], -1)
    return Correction(
        space=space,
        voters=voters,
        points=landmarks,
        proba=landmark_proba,
        floor=_FLOOR,
        slope=float(mean[0]),
        bias=weights[0].astype(points.dtype),
        coefficients=(basis @ weights[1:]).astype(points.dtype),
    )


class _Regression(NamedTuple):
    """A multinomial regression. Its parameters are the slope, and then each feature's weights."""

    logits: Array
    features: Array
    y: Array
    row_weights: Array

    def log_proba(self, parameters: Array) -> Array:
        weights = parameters[1:].astype(np.float32).reshape(self.features.shape[1], -1)
        scores = float(1 + parameters[0]) * self.logits + self.features @ weights
        return np.asarray(log_softmax(scores))

    def loss_and_gradient(self, parameters: Array) -> tuple[float, Array]:
        """Of the summed log loss."""
        log_proba = self.log_proba(parameters)
        at_label = np.arange(len(self.y)), self.y
        errors = np.exp(log_proba.clip(-40, None))  # Subnormal numbers are slow.
        errors[at_label] -= 1
        errors *= self.row_weights[:, None]
        gradient = np.r_[np.vdot(errors, self.logits), (self.features.T @ errors).ravel()]
        return -float(self.row_weights @ log_proba[at_label].astype(np.float64)), gradient

    def curvature(self, parameters: Array) -> Array:
        """The diagonal of the loss's Hessian."""
        proba = np.exp(self.log_proba(parameters).clip(-40, None))
        centred = self.logits - row_sum(proba * self.logits)
        of_weights = ((self.features**2).T * self.row_weights) @ (proba * (1 - proba))
        of_slope = self.row_weights @ (proba * centred**2).sum(1)
        return np.asarray(np.r_[of_slope, of_weights.ravel()])


def _laplace(regression: _Regression, precision: Array, start: Array) -> tuple[Array, float]:
    """The posterior's mode under a normal prior, and the log of the marginal likelihood.

    With up to 200 parameters a class, Newton's method would be too slow. L-BFGS works on
    parameters of unit curvature.
    """
    scale = (regression.curvature(start) + precision) ** -0.5

    def objective(scaled: Array) -> tuple[float, Array]:
        parameters = scale * scaled
        loss, gradient = regression.loss_and_gradient(parameters)
        return loss + precision @ parameters**2 / 2, scale * (gradient + precision * parameters)

    options: Any = {"maxiter": _MAX_STEPS, "ftol": 1e-4, "maxcor": 5}
    found = minimize(objective, start / scale, jac=True, method="L-BFGS-B", options=options)
    mode = scale * found.x
    # A row's probabilities sum to 1, so one class in K is not free.
    free = 1 - 1 / regression.logits.shape[1]
    log_determinant = free * np.log1p(regression.curvature(mode) / precision / free).sum()
    return mode, -found.fun - _DIAGONAL_SHARE * log_determinant / 2

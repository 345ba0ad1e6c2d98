"""Undo a distortion of the inputs: move the rows back, soften them, and restore the totals."""

import numpy as np

from skbacon._calibration.geometric.predict import base_logits
from skbacon._calibration.geometric.reference import Reference, Summary, mean_squares, vectors_of
from skbacon._core.arrays import Array, log_softmax, softmax
from skbacon._core.rows import DECISION, Rows
from skbacon._shift.batch_space import MAX_VOTERS, add_votes, fit_voters
from skbacon._shift.mixture import DISTORTION, Explanation, explain_all, unmoved

# The share of the mean's offset that is undone. The rest may be due to new class shares.
_SHIFT = 0.9
# A distortion adds noise, which the scores are multiplied by this to allow for.
_SLOPE, _MIN_SLOPE = 0.8, 0.25
# The slope follows the logits' spread to this power, and the vectors' variance down to this share.
_SIGNAL_POWER, _MIN_NOISE = 1.4, 0.45
# Neighbours are of one class only if each class has about this many rows.
_MIN_VOTERS_PER_CLASS = 50
# A distortion leaves an imbalance in the class totals, as a χ² a row, of this share of its size.
_IMBALANCE = 0.2
# The prior of each class's bias counts for this share of its rows, and for one row.
_RIDGE = 0.1
_N_NEWTON_STEPS = 8


def fit_distortion(
    summary: Summary, rows: Rows, shares: Array, prior_shift: Array, size: float, are_known: bool
) -> tuple[Explanation, Array]:
    """The explanation, and the rows' log-probabilities under it.

    The classes are taken to have these `shares`, for which `prior_shift` adjusts the map.
    `size` is that of the drift.
    """
    state, vectors = unmoved(prior_shift), rows.vectors[DECISION]
    for key, each in vectors_of(rows).items():
        offset = each.mean(0, np.float64) - shares @ summary.reference["means"][key]
        state["offsets"][key] = (_SHIFT * offset).astype(each.dtype)
    offset = state["offsets"][DECISION]
    offset = offset if summary.weight is None else summary.weight @ offset
    state["score_offset"] = offset.astype(rows.scores.dtype)
    logits = base_logits(summary.map, rows.scores - state["score_offset"])
    state["slope"] = _fit_slope(summary.reference, logits, vectors, shares)
    scores = explain_all(summary.map, {DISTORTION: state}, rows)[DISTORTION]

    bias = fit_bias(scores, shares if are_known else _estimate_shares(scores, shares, size))
    state["bias"], scores = prior_shift + bias, log_softmax(scores + bias.astype(scores.dtype))
    # Rows of two classes cluster by much else than their class.
    if 2 < len(shares) <= min(len(scores), MAX_VOTERS) / _MIN_VOTERS_PER_CLASS:
        state["voters"] = voters = fit_voters(vectors[:MAX_VOTERS], np.exp(scores[:MAX_VOTERS]))
        scores = add_votes(voters, vectors, scores)
    return state, scores


def fit_bias(scores: Array, totals: Array) -> Array:
    """The ridge-penalised bias that draws the mean probabilities toward `totals`."""
    proba = softmax(scores.astype(np.float64))
    (n_rows, n_classes), squares = proba.shape, proba**2
    ridge, bias = (_RIDGE + n_classes / n_rows) * totals, np.zeros(n_classes)
    for _ in range(_N_NEWTON_STEPS):
        ratio = np.exp(bias)
        inverse = 1 / (proba @ ratio)
        means = ratio * (inverse @ proba) / n_rows
        # Each class steps on its own, so the curvature allows for the others' steps.
        curvature = (
            (means - ratio**2 * (inverse**2 @ squares) / n_rows) * n_classes / (n_classes - 1)
        )
        bias += np.clip((totals - means - ridge * bias) / (curvature + ridge + 1e-4), -1, 1)
    return bias


def _estimate_shares(log_proba: Array, shares: Array, size: float) -> Array:
    """Blame new shares for the moved rows' totals, as far as drift and chance leave them open."""
    n_rows, n_classes = log_proba.shape
    ratios = (np.exp(log_proba).sum(0) / shares + n_classes) / (n_rows + n_classes)
    imbalance = shares @ (ratios - 1) ** 2
    blame = imbalance / (imbalance + _IMBALANCE * size + (n_classes - 1) / n_rows)
    # Moving the mean hides much of a change in the shares, and most with two classes.
    power = blame * (n_classes / (n_classes - 1)) ** 3 / 2
    # Where the shares are plainly to blame, caution would draw good rows into the wrong classes.
    totals = shares * ratios ** max(power, 2 * blame**3)
    return np.asarray(totals / totals.sum())


def _fit_slope(reference: Reference, logits: Array, vectors: Array, shares: Array) -> float:
    """The logits' spread over the vectors' variance, as in Bayes' rule for Gaussian classes."""
    means = reference["means"][DECISION].astype(np.float64)
    usual = reference["variance"] + shares @ np.square(means - shares @ means).sum(1)
    noise = vectors.var(0, dtype=np.float64).sum() / max(usual, 1e-300)
    signal = np.sqrt(mean_squares(logits).mean() / max(shares @ reference["squares"], 1e-300))
    return float(np.clip(_SLOPE * signal**_SIGNAL_POWER / max(noise, _MIN_NOISE), _MIN_SLOPE, 1))

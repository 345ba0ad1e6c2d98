"""The one number β for which softmax(β · scores) has the least log loss."""

import numpy as np

from skbacon._arrays import Array, row_chunks
from skbacon._warnings import warn_caller


def fit_beta(
    scores: Array, y: Array, weights: Array, predicted: Array, *, warn: bool = True
) -> float:
    """Find a finite, positive β, given each row's argmax as `predicted`."""
    n_seen, rows = weights.sum(), np.arange(len(y))
    weights, peaks = weights / n_seen, scores[rows, predicted]
    # The loss is convex, and least where the expected gap to the peak is the observed one.
    observed = float(weights @ np.subtract(peaks, scores[rows, y], dtype=np.float64))
    at_zero = float(weights @ (peaks - _row_means(scores)))
    if at_zero <= 1e-6 * np.abs(peaks).max() and not np.ptp(scores, 1).any():
        _warn(warn, "Every row's scores are all equal", "left at 1")
        return 1.0
    if observed >= at_zero * (1 - 1e-6):
        _warn(warn, "The scores do not favour the true labels", "set to flatten them")
        return 1e-3 / float(np.ptp(scores, 1).max())
    if observed == 0:
        _warn(warn, "Every calibration row is right", "set by Laplace's rule of succession")
        observed = float(weights @ _margins(scores, peaks)) / (n_seen + 2)
        observed = min(observed, at_zero / 2)

    # Newton's method in log-log, where the gap is nearly straight, inside a bracket.
    beta, low, high = (min(np.log(at_zero / observed) / at_zero * 3, 1 / observed), 0.0, np.inf)
    for _ in range(200):
        expected, variance = _gap_moments(scores, peaks, weights, beta)
        low, high = (beta, high) if expected > observed else (low, beta)
        step = np.inf
        if expected > 0 and variance > 0:
            step = np.log(expected / observed) * expected / (variance * beta)
        if abs(step) < 1e-4:  # Convergence is quadratic, so about 1e-8 remains.
            return float(beta * np.exp(step))
        beta *= np.exp(np.clip(step, -3, 3))
        if not low < beta < high:
            beta = np.sqrt(low * high) if low > 0 else high / 20
    raise ValueError("The temperature did not converge. Check the scores for huge values.")


def _gap_moments(scores: Array, peaks: Array, weights: Array, beta: float) -> Array:
    """The mean and variance of the gap to the peak under softmax(β · scores)."""
    moments = np.zeros(2)
    dtype = np.result_type(scores, np.float32)
    ones = np.ones(scores.shape[1], dtype)
    for rows in row_chunks(*scores.shape, values=2**16):
        logits = np.subtract(scores[rows], peaks[rows, None], dtype=dtype)
        logits *= float(beta)
        # Subnormal results would be slow, and are too small to count.
        np.maximum(logits, np.log(np.finfo(dtype).tiny) + 10, out=logits)
        terms = np.exp(logits)
        total = terms @ ones
        terms *= logits
        mean = terms @ ones / total
        square = np.einsum("ij,ij->i", terms, logits) / total
        moments += -weights[rows] @ mean, weights[rows] @ (square - mean**2)
    return moments / [beta, beta**2]


def _row_means(scores: Array) -> Array:
    n_columns = scores.shape[1]
    return scores @ np.full(n_columns, 1 / n_columns, np.result_type(scores, np.float32))


def _margins(scores: Array, peaks: Array) -> Array:
    """How far each row's runner-up lies below its peak; 0 where all are equal."""
    below = scores < peaks[:, None]
    runner_up = np.max(scores, 1, where=below, initial=-np.inf)
    return np.where(below.any(1), peaks - runner_up, 0)


def _warn(enabled: bool, cause: str, remedy: str) -> None:
    if enabled:
        warn_caller(
            f"{cause}, so no finite temperature is best, and it is {remedy}. Calibrate on "
            "more held-out rows, and check their labels."
        )

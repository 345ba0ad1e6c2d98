"""The slope and the intercept that the logits alone ask for.

The pool shrinks toward this starting point, so it must not be far from the truth.
"""

from typing import NamedTuple

import numpy as np

from skbacon._calibration.geometric.cross_fitting import count_independent
from skbacon._calibration.geometric.rare import expected_counts, shortfalls
from skbacon._calibration.temperature import fit_beta
from skbacon._core import logistic
from skbacon._core.arrays import Array, log_softmax, row_max
from skbacon._core.chunks import map_rows
from skbacon._core.labels import Target
from skbacon._core.priors import count_shares
from skbacon._core.warnings import silenced

# An intercept is fitted before the evidence if it would save this share of the log loss.
_MIN_INTERCEPT_GAIN = 0.03
# In nats: next to none, since the slope must be free to undo a temperature that was far off.
_SLOPE_PENALTY = 0.01
# The temperature and the intercepts of missing classes are fitted in turn this often.
_N_TURNS = 5
# This many rows show whether the columns lie apart.
_ROWS_FOR_OFFSETS = 500


class Start(NamedTuple):
    """Logits are ``slope · scores + intercept``."""

    slope: float
    intercept: Array

    def apply(self, scores: Array) -> Array:
        """The logits."""
        return np.asarray(scores * self.slope + self.intercept.astype(scores.dtype))


def fit_scale(scores: Array, target: Target, max_beta: float) -> tuple[float, Start]:
    """The inverse temperature, and a start from it, or from standardised scores if far better.

    No temperature suits a score such as ``z + 100``, and none leads to one that does.
    """
    (y, weights, n_classes), some = target, scores[:_ROWS_FOR_OFFSETS]
    some = some - some.mean(1, keepdims=True)
    some /= np.abs(some).max() or 1  # Or its squares could overflow.
    if some.mean(0).var() >= some.var(0).mean():
        shares = count_shares(*target)
        # With the classes made equally common, centred scores need no intercept.
        even = weights / shares[y] / n_classes
        centre = (even @ scores / even.sum()).astype(scores.dtype)
        with silenced():
            beta, slope = fit_beta(scores, y, weights), fit_beta(scores - centre, y, even)
        standard = Start(slope, np.log(shares) - slope * centre.astype(np.float64))
        saved = log_loss(scores * beta, target) - log_loss(standard.apply(scores), target)
        if saved * weights.sum() > n_classes:  # Akaike's price of the intercepts.
            return beta, standard
    beta = min(fit_beta(scores, y, weights), max_beta)
    return beta, Start(beta, np.zeros(n_classes))


def lower_missing(
    start: Start, scores: Array, target: Target, counts: Array
) -> tuple[Start, Array]:
    """Lower the classes of which far more rows were expected than came, and say by how much."""
    pools, wanted = shortfalls(start.apply(scores), target, counts)
    lowering = np.zeros(len(counts))
    for _ in range(_N_TURNS if len(wanted) else 0):
        expected = pools @ expected_counts(start.apply(scores), target)
        steps = np.log(wanted / np.maximum(expected, wanted / 2)) @ pools
        start = start._replace(intercept=start.intercept + steps)
        with silenced():
            factor = fit_beta(start.apply(scores), target.y, target.weights)
        start = Start(start.slope * factor, start.intercept * factor)
        lowering = (lowering + steps) * factor
    return start, lowering


def refit_affine(
    start: Start, scores: Array, target: Target, trust: Array, copies: Array, units: Array
) -> Start:
    """Refit the slope with an intercept, if the class totals are far off."""
    logits = start.apply(scores)
    n_rows = count_independent(logits, target, copies, units)
    found = logistic.information(logits[None], target)
    variance = logistic.surplus_bias_variance(found, trust, n_rows)
    if variance * found.of_bias_alone.sum() / 2 <= _MIN_INTERCEPT_GAIN * found.loss:
        return start
    terms = np.stack([logits - row_max(logits)] * 2)
    pool = logistic.fit_pool(terms, target, n_rows, trust, _SLOPE_PENALTY)
    if (factor := float(pool.coefficients[0])) <= 0:
        return start
    return Start(start.slope * factor, start.intercept * factor + pool.bias)


def log_loss(logits: Array, target: Target) -> float:
    """The mean over the rows."""
    at_label = map_rows(log_softmax, logits)[np.arange(len(logits)), target.y]
    return float(-np.average(at_label, weights=target.weights))

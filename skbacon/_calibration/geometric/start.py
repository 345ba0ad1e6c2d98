"""The slope and the intercept that the logits alone ask for.

The pool shrinks toward this starting point, so it must not be far from the truth.
"""

from contextlib import nullcontext
from typing import NamedTuple

import numpy as np

from skbacon._calibration.geometric.pool import (
    count_independent,
    fit_pool,
    information,
    surplus_bias_variance,
)
from skbacon._calibration.geometric.rare import expected_counts, shortfalls
from skbacon._calibration.temperature import fit_beta
from skbacon._core.arrays import Array, log_softmax, row_max
from skbacon._core.chunks import map_rows
from skbacon._core.rows import Rows
from skbacon._core.warnings import silenced

# An intercept is fitted before the evidence if it would save this share of the log loss.
_MIN_INTERCEPT_GAIN = 0.03
# In nats: next to none, since the slope must be free to undo a temperature that was far off.
_SLOPE_PENALTY = 0.01
# The temperature and the intercepts of missing classes are fitted in turn this often.
_N_TURNS = 5
# This many rows show whether the columns lie apart.
_ROWS_FOR_OFFSETS = 500
# A model that errs on one row in twenty is seldom right on this many that it was not trained on.
_ROWS_TO_ERR = 50


class Start(NamedTuple):
    """Logits are ``slope · scores + intercept``."""

    slope: float
    intercept: Array

    def apply(self, scores: Array) -> Array:
        """The logits."""
        logits = scores * self.slope
        logits += self.intercept.astype(scores.dtype)
        return logits


def fit_scale(rows: Rows, max_beta: float) -> tuple[float, Start]:
    """The inverse temperature, and a start from it, or from standardised scores if far better.

    No temperature suits a score such as ``z + 100``, and none leads to one that does.
    """
    scores = rows.scores
    some = scores[:_ROWS_FOR_OFFSETS]
    some = some - some.mean(1, keepdims=True)
    some /= np.abs(some).max() or 1  # Or its squares could overflow.
    if some.mean(0).var() >= some.var(0).mean():
        shares = rows.shares
        # With the classes made equally common, centred scores need no intercept.
        even = rows.weights / shares[rows.labels] / rows.n_classes
        centre = (even @ scores / even.sum()).astype(scores.dtype)
        with silenced():
            beta = fit_beta(scores, rows.labels, rows.weights)
            slope = fit_beta(scores - centre, rows.labels, even)
        standard = Start(slope, np.log(shares) - slope * centre.astype(np.float64))
        saved = log_loss(scores * beta, rows) - log_loss(standard.apply(scores), rows)
        if saved * rows.weights.sum() > rows.n_classes:  # Akaike's criterion for the intercepts.
            return beta, standard
    # A good model is often right on a few rows, for which the rule of succession is sound.
    is_lucky = rows.n_rows < _ROWS_TO_ERR and (scores.argmax(1) == rows.labels).all()
    with silenced() if is_lucky else nullcontext():
        beta = min(fit_beta(scores, rows.labels, rows.weights), max_beta)
    return beta, Start(beta, np.zeros(rows.n_classes))


def lower_missing(start: Start, logits: Array, rows: Rows, counts: Array) -> tuple[Start, Array]:
    """Lower the classes of which far more rows were expected than came, and say by how much."""
    pools, wanted = shortfalls(logits, rows, counts)
    lowering = np.zeros(len(counts))
    for _ in range(_N_TURNS if len(wanted) else 0):
        expected = pools @ expected_counts(start.apply(rows.scores), rows)
        steps = np.log(wanted / np.maximum(expected, wanted / 2)) @ pools
        start = start._replace(intercept=start.intercept + steps)
        with silenced():
            factor = fit_beta(start.apply(rows.scores), rows.labels, rows.weights)
        start = Start(start.slope * factor, start.intercept * factor)
        lowering = (lowering + steps) * factor
    return start, lowering


def refit_affine(start: Start, rows: Rows, trust: Array) -> Start:
    """Refit the slope with an intercept, if the class totals are far off."""
    logits = start.apply(rows.scores)
    n_rows = count_independent(logits, rows)
    found = information(logits[None], rows)
    variance = surplus_bias_variance(found, trust, n_rows)
    if variance * found.of_bias_alone.sum() / 2 <= _MIN_INTERCEPT_GAIN * found.loss:
        return start
    terms = np.stack([logits - row_max(logits)] * 2)
    pool = fit_pool(terms, rows, n_rows, trust, _SLOPE_PENALTY)
    factor = float(pool.coefficients[0])
    if factor <= 0:
        return start
    return Start(start.slope * factor, start.intercept * factor + pool.bias)


def log_loss(logits: Array, rows: Rows) -> float:
    """The mean over the rows."""
    at_label = map_rows(log_softmax, logits)[np.arange(len(logits)), rows.labels]
    return float(-np.average(at_label, weights=rows.weights))

"""Estimate class shares without labels, and apply them."""

from typing import NamedTuple

import numpy as np
from scipy.special import chdtrc

from skbacon._core.arrays import Array, Batch
from skbacon._core.rows import Rows

_MAX_STEPS, _TOLERANCE = 5000, 1e-6
# The class totals must be off by this many standard deviations of chance to count at all.
_THRESHOLD = 1.0
# With this many rows a class or fewer, a row's own vote for its class sways the estimate, so a
# small change is shrunk harder.
_FEW_ROWS_PER_CLASS = 10
# Under this sensitivity, an estimate of the shares magnifies any other change more than fivefold.
MIN_SENSITIVITY = 0.2


class Shares(NamedTuple):
    """The estimated class shares of a batch."""

    shares: Array
    # Of the hypothesis that they are still the source's.
    p_value: float
    has_converged: bool


def add_offset(state: dict[str, Batch], outputs: Rows) -> Rows:
    """Add a constant to each class's score."""
    return outputs._replace(scores=outputs.scores + state["offset"])


def estimate_shares(
    proba: Array, weights: Array, source: Array, n_source: float = np.inf
) -> Shares:
    """The most probable shares under a Dirichlet prior about `source`, which `proba` assumes.

    The prior is as wide as the class totals show it to be, beyond chance. So the shares stay as
    they were if nothing has changed. `source` was counted on `n_source` rows.
    """
    proba, n_rows, n_classes = proba.astype(np.float64, copy=False), weights.sum(), len(source)
    totals, freedom = weights @ proba / n_rows, n_classes - 1
    sensitivity = sensitivity_of(proba, weights)
    chi_squared = n_rows * ((totals - source) ** 2 / source).sum() / sensitivity
    p_value = shares_p_value(proba, weights, source, 1 / n_rows + 1 / n_source)
    excess = chi_squared - freedom - _THRESHOLD * np.sqrt(2 * freedom)
    if excess <= 0:
        return Shares(source, p_value, has_converged=True)

    # In rows a class, by the method of moments. One row keeps a class from being driven to zero.
    strength = max(n_rows * sensitivity * freedom / n_classes / excess, 1)
    strength *= 1 + (strength - 1) * min(_FEW_ROWS_PER_CLASS * n_classes / n_rows, 1)
    prior = strength * n_classes * source
    shares, has_converged = maximise(proba, weights, source, prior, _MAX_STEPS)
    return Shares(shares, p_value, has_converged)


def sensitivity_of(proba: Array, weights: Array) -> float:
    """The share of a change in the priors that shows in the class totals, from 0 to 1.

    It is also the share of a count's variance that they have. Each class's own is too noisy when
    it has few rows.
    """
    totals = weights @ proba / weights.sum()
    variances = np.einsum("i,ij,ij->j", weights, proba, proba) / weights.sum() - totals**2
    is_seen = (totals > 0) & (totals < 1)
    ratios = variances[is_seen] / (totals * (1 - totals))[is_seen]
    return float(np.clip(ratios.mean(), 1e-6, 1)) if is_seen.any() else 1.0


def maximise(
    proba: Array, weights: Array, source: Array, prior: Array | float, max_steps: int
) -> tuple[Array, bool]:
    """Run expectation-maximisation with `prior` extra rows in each class. Say if it converged."""
    shares = source
    for _ in range(max_steps):
        ratio = shares / source
        counts = ratio * ((weights / (proba @ ratio)) @ proba) + prior
        shares, before = counts / counts.sum(), shares
        if np.abs(shares / before - 1).max() < _TOLERANCE:
            return shares, True
    return shares, False


def quadratic_p_value(statistic: float, trace: float, trace_of_square: float) -> float:
    """The tail of a normal vector's squared length, by Satterthwaite's two moments."""
    if not trace_of_square > 0:  # The rows are all alike.
        return float(statistic <= 1e-12)
    return float(chdtrc(trace**2 / trace_of_square, statistic * trace / trace_of_square))


def shares_p_value(proba: Array, weights: Array, source: Array, variance: float) -> float:
    """Test the class totals, each on the scale of a count's noise."""
    totals = weights @ proba / weights.sum()
    spreads = (np.einsum("i,ij,ij->j", weights, proba, proba) / weights.sum() - totals**2) / source
    # A row's probabilities sum to 1, which takes one degree of freedom from the totals.
    square = (spreads**2).sum() * len(source) / (len(source) - 1)
    return quadratic_p_value(
        ((totals - source) ** 2 / source).sum() / variance, spreads.sum(), square
    )

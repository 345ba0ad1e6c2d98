"""Test a count of independent events, each with its own chance.

The tails are Lugannani and Rice's saddlepoint approximation, in Barndorff-Nielsen's form and with
a correction for continuity. Unlike a normal one, it holds far out and where events are rare.
"""

import numpy as np
from scipy.optimize import brentq
from scipy.special import expit, log_ndtr, ndtri

from skbacon._core.arrays import Array
from skbacon._core.logistic import fit_intercept

# Chances are clipped to this, so that no shift of the log odds needs to pass the largest.
MIN_CHANCE = 1e-12
_MAX_SHIFT = 80.0


def matching_shift(log_odds: Array, count: float) -> float:
    """What must be added to the log odds for `count` events to be expected."""
    return fit_intercept(log_odds, np.clip(count, 0.5, len(log_odds) - 0.5))


class _UpperTail:
    """The chance of at least `count` events, as a z-score, for any shift of the log odds."""

    def __init__(self, log_odds: Array, count: float) -> None:
        self.odds = np.exp(log_odds)
        self.count = count - 0.5
        self.saddle = matching_shift(log_odds, self.count)
        chances = expit(log_odds + self.saddle)
        self.spread = np.sqrt(chances @ (1 - chances))
        self.peak = self._log_likelihood(self.saddle)

    def z_score(self, shift: float = 0.0) -> float:
        """Large where the count is too high for the shifted log odds."""
        tilt = self.saddle - shift
        root = np.sign(tilt) * np.sqrt(2 * max(self.peak - self._log_likelihood(shift), 0))
        if root < 0.1:  # The formula is 0/0 at the centre, where its correction matters little.
            return float(root)
        return float(root + np.log(2 * np.sinh(tilt / 2) * self.spread / root) / root)

    def least_expected(self, z_score: float) -> float:
        """The expected count below which the z-score passes this one."""
        low = self.saddle - _MAX_SHIFT
        if self.z_score(low) <= z_score:
            return 0.0
        shift = brentq(lambda shift: self.z_score(shift) - z_score, low, self.saddle, xtol=1e-6)
        return float((self.odds / (self.odds + np.exp(-shift))).sum())

    def _log_likelihood(self, shift: float) -> float:
        return float(self.count * shift - np.log1p(self.odds * np.exp(shift)).sum())


def log_p_value(log_odds: Array, count: float, design_effect: float = 1.0) -> float:
    """The logarithm of twice the smaller tail. Related rows multiply the variance."""
    if count < expit(log_odds).sum():
        log_odds = -log_odds
        count = len(log_odds) - count
    z_score = _UpperTail(log_odds, count).z_score() / np.sqrt(design_effect)
    return float(min(np.log(2) + log_ndtr(-z_score), 0))


def expected_interval(
    log_odds: Array, count: float, alpha: float, design_effect: float = 1.0
) -> tuple[float, float]:
    """The expected counts that a test at level `alpha` accepts, over shifts of the log odds."""
    z_score = -ndtri(alpha / 2) * np.sqrt(design_effect)
    n_rows = len(log_odds)

    def least(log_odds: Array, count: float) -> float:
        return _UpperTail(log_odds, count).least_expected(z_score) if count else 0.0

    return least(log_odds, count), n_rows - least(-log_odds, n_rows - count)

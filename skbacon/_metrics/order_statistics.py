"""Thresholds that a share of new rows will reach, from the ranks of labelled ones.

The k-th lowest of n independent scores has at most a Beta(k, n + 1 - k) share of the population
under it, whatever their distribution. Ties can only lower that share.
"""

import math
from fractions import Fraction

import numpy as np
from scipy.special import bdtr

from skbacon._arrays.operations import Array

# How far float32 may move a probability: in its log odds, and as a share of itself.
_LOG_ODDS_ROUNDING, _ROUNDING = 1e-4, 4 * float(np.finfo(np.float32).eps)


def just_under(proba: Array) -> Array:
    """Thresholds that these probabilities reach, also when an export computes them in float32."""
    proba = np.minimum(proba, 1, dtype=np.float64)
    return np.asarray(proba * (1 - _LOG_ODDS_ROUNDING * (1 - proba) - _ROUNDING))


def recall_threshold(proba: Array, recall: float, risk: float) -> float:
    """What a share `recall` of such rows reach, but for a chance `risk`. 0 if they are too few."""
    chances = bdtr(np.arange(len(proba)), len(proba), 1 - recall)
    return _kth_lowest(proba, int(np.sum(chances <= risk)))


def coverage_threshold(proba: Array, coverage: float) -> float:
    """What a new such row reaches with a chance of `coverage`. 0 if they are too few."""
    return _kth_lowest(proba, math.floor(_missed(coverage) * (len(proba) + 1)))


def rows_needed_to_cover(coverage: float) -> int:
    """The fewest rows on which `coverage_threshold` can be above 0."""
    return math.ceil(1 / _missed(coverage)) - 1


def _missed(coverage: float) -> Fraction:
    """As it was typed. In floats, 1 - 0.9 is under a tenth."""
    return 1 - Fraction(str(coverage))


def _kth_lowest(proba: Array, k: int) -> float:
    return float(just_under(np.partition(proba, k - 1)[k - 1])) if k else 0.0

"""Keep rounding from deciding whether a probability reaches a threshold or the edge of a bin."""

import numpy as np

from skbacon._core.arrays import Array

# What np.linspace, 1 - p and the like can add to a float64 between 0 and 1.
DOUBLE_ROUNDING = 1e-15
# In units of a type's epsilon: more than rounding p and 1 - p adds, and less than a step near 1.
_SHORT_ROUNDING = 3 / 8
# No threshold moves by more than this share of itself, so tiny ones keep their meaning.
_MAX_RELATIVE_SHIFT = 1e-3
_VALUES_TO_INSPECT = 200


def rounding_error(values: Array) -> float:
    """How far probabilities may lie from what they stand for, as float32 0.9 does from 0.9."""
    if values.dtype == np.float16:
        return _SHORT_ROUNDING * float(np.finfo(np.float16).eps)
    # Values that were float32 keep its rounding in a list or a wider type.
    some = values.flat[:_VALUES_TO_INSPECT]
    if (some.astype(np.float32) == some).all():
        return _SHORT_ROUNDING * float(np.finfo(np.float32).eps)
    return DOUBLE_ROUNDING


def lowered(thresholds: Array | float, error: float) -> Array:
    """The least value that reaches each threshold, if a rounding `error` is allowed for."""
    exact = np.asarray(thresholds, np.float64)
    return np.asarray(exact - np.minimum(error, _MAX_RELATIVE_SHIFT * exact))


def merge_ties(confidence: Array) -> Array:
    """Confidences in which 1 - 0.07 equals 0.93, which it does not in float64."""
    return confidence.round(15)

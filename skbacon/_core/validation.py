"""Checks of the numbers, scores and options that users pass."""

from numbers import Integral, Real
from typing import Any, TypeGuard

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from skbacon._core.arrays import Array, row_max, row_sum, to_numpy
from skbacon._core.chunks import row_chunks
from skbacon._core.warnings import warn_caller

FLOATS = [np.float64, np.float32, np.float16]

# How far a row of probabilities may sum from 1, at full and at half precision.
_SUM_TOLERANCE = 1e-3
_HALF_SUM_TOLERANCE = 1e-2
# More rows than this cannot be told from infinitely many, and their squares would overflow.
_MAX_TOTAL_WEIGHT = 1e15
INPUTS = "logits", "proba", "log_proba"
# Those of a model that gives every score, as a network does.
FULL_INPUTS = INPUTS[:2]
# Rounded log-probabilities can add up to this much.
_MAX_TOTAL = 1.05
# Enough rows to notice probabilities, and for logits not to stay in [0, 1] by chance.
_ROWS_TO_INSPECT = 1000
_MIN_ROWS_TO_TELL = 20


def check_option(name: str, value: object, *options: str) -> None:
    """Refuse a value that is none of `options`."""
    if not (isinstance(value, str) and value in options):
        raise ValueError(f"{name} must be one of {options}, got {value!r}.")


def check_count(name: str, value: Any, least: int = 1) -> None:
    """Refuse a value that is not an integer of at least `least`."""
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise ValueError(f"{name} must be an integer of {least} or more, got {value!r}.")


def check_finite(values: Array, name: str) -> None:
    """Refuse NaN and infinity."""
    if not np.isfinite(values).all():
        raise ValueError(f"{name} contains NaN or infinity. Drop or mend those rows.")


def check_fraction(name: str, value: Any) -> None:
    """Refuse a value that is not a number strictly between 0 and 1."""
    if not (isinstance(value, Real) and 0 < float(value) < 1):
        raise ValueError(f"{name} must lie between 0 and 1, such as 0.05, got {value!r}.")


def check_flag(name: str, value: object) -> None:
    """Refuse a value that is not True or False."""
    if not isinstance(value, bool | np.bool_):
        raise ValueError(f"{name} must be a bool, got {value!r}.")


def is_model(value: object) -> bool:
    """Whether it is an estimator or a network, and not data."""
    return callable(value) or any(hasattr(type(value), name) for name in ("fit", "predict"))


def check_is_no_model(X: object) -> None:
    """Refuse a model in the place of its scores."""
    if is_model(X):
        raise TypeError(
            f"X must hold a model's scores, but it is a {type(X).__name__}. To calibrate a model "
            "itself, use AutoCalibrator(model).fit(X, y), with its held-out inputs as X."
        )


def as_floats(values: Any, name: str) -> Array:
    """An array of floats, in which pandas' missing values are NaN. Floats are not copied."""
    array = np.asarray(to_numpy(values))
    if array.dtype.kind == "f":
        return np.asarray(to_numpy(array))
    if array.dtype.kind == "c":
        raise ValueError(f"Complex data not supported: {name} must hold real numbers.")
    if array.dtype.kind == "O":
        array = np.where(pd.isna(array), np.nan, array)
    try:
        return array.astype(np.float64)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must hold numbers ({error}).") from error


def check_weights(sample_weight: ArrayLike | None, n_rows: int) -> Array:
    """Return one weight for each row, to be read as how often that row was seen."""
    if sample_weight is None:
        return np.broadcast_to(1.0, n_rows)
    weights = as_floats(sample_weight, "sample_weight").astype(np.float64)
    if weights.shape != (n_rows,):
        raise ValueError(
            f"sample_weight has shape {weights.shape}; give one weight for each of the "
            f"{n_rows} rows."
        )
    check_finite(weights, "sample_weight")
    if weights.min() < 0:
        raise ValueError("sample_weight has negative values; weights must be 0 or more.")
    if not weights.any():
        raise ValueError("sample_weight is zero on every row; some weight must be positive.")
    # Weights that were normalised to a small sum still stand for whole rows.
    relative = weights / weights.max()
    bounds = np.array([np.count_nonzero(weights), _MAX_TOTAL_WEIGHT]) / relative.sum()
    peak = np.clip(weights.max(), *bounds)
    return weights if peak == weights.max() else np.asarray(relative * peak)


def check_probabilities(proba: Array, name: str, *, one_vs_rest: bool = False) -> None:
    """Refuse rows that are not probabilities, and say what they may be instead."""
    if proba.dtype == np.float16:
        proba = proba.astype(np.float32)
    low = proba.min()
    if not low >= 0:  # Also true of NaN.
        check_finite(proba, name)
    sums = np.empty(0) if one_vs_rest else wrong_sums(proba)
    if len(sums):
        check_finite(proba, name)
        cure = (
            "Apply softmax to logits."
            if low < 0 or proba.max() > 1
            else "If each class was scored against the rest, divide each row by its sum, or pass "
            "one_vs_rest=True to a metric. If labels can hold at once, use MultilabelCalibrator. "
            'If only the top few are shown, pass their logarithms with input="log_proba".'
        )
        raise ValueError(
            f"{name} has a row sum of {sums[0]:.6g}, but probabilities sum to 1. {cure}"
        )
    if low < 0 or (one_vs_rest and proba.max() > 1 + _SUM_TOLERANCE):
        raise ValueError(
            f"{name} has values from {low:.6g} to {proba.max():.6g}, but probabilities "
            "lie in [0, 1]. Apply softmax to logits."
        )


def wrong_sums(proba: Array) -> Array:
    """The row sums that lie farther from 1 than the rounding of their values explains."""
    with np.errstate(invalid="ignore", over="ignore"):
        sums = row_sum(proba)[:, 0]
        is_off = ~(np.abs(sums - 1) <= _SUM_TOLERANCE)
        if not is_off.any():
            return np.empty(0)
        rows = proba[is_off]
        sums = sums[is_off]
        # float16 keeps 11 significant bits, and bfloat16 keeps 8.
        is_half = (np.ldexp(np.frexp(rows)[0], 11) % 1 == 0).all(1)
        tolerance = np.where(is_half, _HALF_SUM_TOLERANCE, 0)
        # Any value may have been rounded down, but only one above 0 can have been rounded up.
        n_rounded = np.where(sums < 1, rows.shape[1], np.count_nonzero(rows, axis=1))
        for decimals in 6, 5, 4, 3, 2:
            is_rounded = np.isclose(rows, rows.round(decimals), rtol=1e-6, atol=0).all(1)
            half_step = 0.50001 * 10.0**-decimals
            tolerance = np.maximum(tolerance, is_rounded * n_rounded * half_step)
        return np.asarray(sums[~(np.abs(sums - 1) <= np.minimum(tolerance, 0.5))])


def check_scores(scores: Array, kind: str, name: str = "X") -> None:
    """Refuse what cannot be scores of this kind. One column is a binary score."""
    is_binary = scores.shape[1] == 1
    for rows in row_chunks(*scores.shape):
        chunk = scores[rows]
        if kind == "proba":
            check_probabilities(chunk, name, one_vs_rest=is_binary)
        elif kind == "log_proba":
            _check_log_proba(chunk, name)
        elif not np.isfinite(chunk).all():
            # −inf masks a class, but each row must leave one.
            check_finite(chunk if is_binary else row_max(chunk), name)


def is_list_of_outputs(scores: Any) -> TypeGuard[list[Any]]:
    """Whether this is what a multilabel forest predicts: two columns for each label, in a list."""
    if not isinstance(scores, list | tuple) or not all(hasattr(each, "shape") for each in scores):
        return False
    shapes = {tuple(each.shape) for each in scores}
    return bool(shapes) and shapes <= {(len(scores[0]), 1), (len(scores[0]), 2)}


def join_outputs(outputs: Any) -> Array:
    """The probability of each label, from such a list."""
    narrow = [index for index, each in enumerate(outputs) if each.shape[1] == 1]
    if narrow:
        raise ValueError(
            f"The model gives label {narrow[0]} one column, since it never or always held in "
            "training. Drop that label, or pass a matrix with each label's probability."
        )
    return np.column_stack([to_numpy(each)[:, 1] for each in outputs])


def check_not_probabilities(scores: Array, option: str = "input") -> None:
    """Refuse, as logits, enough rows that all lie in [0, 1] and sum to 1."""
    if len(scores) >= _MIN_ROWS_TO_TELL and scores.shape[1] > 1 and _are_probabilities(scores):
        raise ValueError(
            "The scores look like probabilities, since each row lies in [0, 1] and sums to 1, but "
            f'are read as logits. Fit with {option}="proba", or pass logits both to fit and to '
            "predict."
        )


def check_logits(scores: Array, option: str = "input", *, rows_sum_to_one: bool = True) -> None:
    """Refuse probabilities that are to be fitted as logits, and warn of what only may be such."""
    if rows_sum_to_one and scores.shape[1] > 1:
        check_not_probabilities(scores, option)
        is_suspect = _are_probabilities(scores)
    else:  # A similarity or a rating can lie in [0, 1] too.
        is_suspect = scores.size >= _MIN_ROWS_TO_TELL and lie_in_unit_interval(scores)
    if is_suspect:
        warn_caller(
            "The scores look like probabilities, but are read as logits. If they are "
            f'probabilities, pass {option}="proba".'
        )


def check_suits_temperature(scores: Array) -> None:
    """Refuse, as logits to be divided by a temperature, one column of enough rows in [0, 1]."""
    if len(scores) >= _MIN_ROWS_TO_TELL and scores.shape[1] == 1 and lie_in_unit_interval(scores):
        raise ValueError(
            "The scores all lie in [0, 1] but are read as logits, so no temperature could give a "
            'probability under 0.5. If they are probabilities, pass input="proba". For other '
            "scores, such as similarities, use LogitCalibrator."
        )


def lie_in_unit_interval(scores: Array) -> bool:
    """Whether all the scores are from 0 to 1."""
    # One row settles it for nearly all logits.
    return all(0 <= each.min() <= each.max() <= 1 for each in (scores[:1], scores))


def _are_probabilities(scores: Array) -> bool:
    some = scores[:: len(scores) // _ROWS_TO_INSPECT + 1]
    return lie_in_unit_interval(some) and not len(wrong_sums(some.astype(np.float64)))


def _check_log_proba(log_proba: Array, name: str) -> None:
    """Any of a row's classes may be missing from an API's top k, so its sum may be small."""
    check_finite(log_proba.clip(0, None), name)
    total = row_sum(np.exp(log_proba.clip(None, 1), dtype=np.float64)).max()
    if total > _MAX_TOTAL:
        raise ValueError(
            f"{name} has a row whose probabilities add up to more than 1, so these are not "
            'log-probabilities. Pass input="logits" or input="proba", and write −inf, not 0, '
            "for a class that is not among those shown."
        )

"""Cut an encoded column at round values, and write its values as a reader knows them."""

import numpy as np
import pandas as pd

from skbacon._arrays.operations import Array
from skbacon._inputs.covariates import Column

# In seconds: a day, an hour, a minute and a second.
_TIME_STEPS = 86_400, 3_600, 60, 1
# Rounding may move a cut by this share of the rows on its smaller side.
_ROUNDING = 0.02


def tally(values: Array, weights: Array | None = None) -> tuple[Array, Array]:
    """The distinct values that are not missing, and the weight of each."""
    is_known = ~np.isnan(values)
    if weights is None:
        return np.unique(values[is_known], return_counts=True)
    distinct, places = np.unique(values[is_known], return_inverse=True)
    return distinct, np.bincount(places, weights[is_known])


def round_cuts(column: Column, distinct: Array, counts: Array, shares: Array) -> Array:
    """Round values that have about these `shares` of the rows at or below them."""
    if len(distinct) < 2:
        return np.empty(0)
    below = np.r_[0, counts.cumsum() / counts.sum()]
    cuts = []
    for place in np.unique(np.interp(shares, below[1:-1], np.arange(len(below) - 2)).round()):
        value, share = distinct[int(place)], below[int(place) + 1]
        if column["kind"] in ("date", "duration"):
            rounded = [round(value / step) * step for step in _TIME_STEPS]
        else:
            rounded = [float(f"{value:.{digits}g}") for digits in range(2, 16)]
        moves = np.abs(below[distinct.searchsorted(rounded, "right")] - share)
        cuts.append(
            [*rounded, value][np.r_[moves <= _ROUNDING * min(share, 1 - share), 1].argmax()]
        )
    return np.unique(np.array(cuts, float))


def show(column: Column, value: float) -> str:
    """An encoded value as text."""
    match column["kind"]:
        case "category":
            return column["categories"][int(value)]
        case "boolean":
            return str(bool(value))
        case "date":
            return str(pd.Timestamp(np.datetime64(round(value * 1e6), "us"))).removesuffix(
                " 00:00:00"
            )
        case "duration":
            return str(pd.Timedelta(round(value * 1e6), "us")).removesuffix(" 00:00:00")
    # A value that came as a float32 has no more digits than that.
    is_single = 1e-30 < abs(value) < 2**24 and float(np.float32(value)) == value
    return str(np.float32(value) if is_single else value).removesuffix(".0")

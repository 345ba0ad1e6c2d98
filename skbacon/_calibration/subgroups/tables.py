"""The fitted tables, and how they correct a row. They are looked up in NumPy alone."""

from collections.abc import Sequence
from typing import TypedDict

import numpy as np

from skbacon._core.arrays import Array, row_max
from skbacon._core.rows import Rows

# A slope acts on a class as if it were at most this far below the row's most probable one.
_MAX_GAP = 15.0


class Axis(TypedDict):
    """The bins of one column. After those of `points` come all other values, then missing ones."""

    column: int
    # In rising order: each bin's one value, or else its upper edge.
    points: Array
    is_exact: bool


class Table(TypedDict):
    """What is added in each cell of none, one or two axes."""

    axes: list[Axis]
    # A row for each cell. Offsets have a column for each class, or one for two classes.
    values: Array
    # The calibration rows in each cell, for a reader.
    counts: Array
    # Whether the values multiply the row's centred log odds.
    is_slope: bool
    # Its share of all the tables' gain if it has a category, which may be unknown. Otherwise 0.
    share: float


class SubgroupMap(TypedDict):
    """The tables, the most useful first. If there are any, the last two have no axis."""

    tables: list[Table]
    # The log odds that no slope changes.
    pivot: float


def n_bins(axis: Axis) -> int:
    """The number of bins, with those of other and of missing values."""
    return len(axis["points"]) + 2


def find_bins(axis: Axis, covariates: Array) -> Array:
    """The bin of each row."""
    values, points = covariates[:, axis["column"]], axis["points"]
    bins = points.searchsorted(values)
    if axis["is_exact"]:
        bins[np.r_[points, np.nan][bins] != values] = len(points)
    bins[np.isnan(values)] = len(points) + 1
    return np.asarray(bins)


def find_cells(axes: Sequence[Axis], covariates: Array) -> Array:
    """The cell of each row."""
    cells = np.zeros(len(covariates), np.intp)
    for axis in axes:
        cells = cells * n_bins(axis) + find_bins(axis, covariates)
    return cells


def log_odds(scores: Array) -> Array:
    """Those of the second of two classes, or else of each class against the most probable."""
    return scores[:, 1:] - scores[:, :1] if scores.shape[1] == 2 else scores - row_max(scores)


def levers(log_odds: Array, pivot: float) -> Array:
    """What a slope multiplies."""
    return (log_odds - pivot).clip(-_MAX_GAP, _MAX_GAP)


def correct_subgroups(state: SubgroupMap, outputs: Rows) -> Rows:
    """Add each table's value in the row's cell to the scores."""
    scores = outputs.scores.astype(np.float64)
    lever = levers(log_odds(scores), state["pivot"])
    change, known = np.zeros_like(lever), np.ones((len(scores), 1))
    for table in state["tables"]:
        values = table["values"][find_cells(table["axes"], outputs.covariates)]
        known -= table["share"] * ~values.any(1, keepdims=True)
        # What all rows share makes up for the other tables, so it goes where they know the row.
        values = values if table["axes"] else values * known
        change += values * lever if table["is_slope"] else values
    scores[:, -change.shape[1] :] += change
    return outputs._replace(scores=scores)

"""The fitted tables: how they correct a row, and how they are listed for a reader.

They are looked up in NumPy alone.
"""

from collections.abc import Sequence
from copy import deepcopy
from itertools import product
from typing import TypedDict

import numpy as np
import pandas as pd

from skbacon._core.arrays import Array, row_max
from skbacon._core.covariates import UNKNOWN, Column, show
from skbacon._core.rows import Rows

# Among an axis's bins, that of all other values. The bin of missing values follows it.
OTHER_BIN = -2
# A slope acts on log odds as if they were at most this far from the pivot.
_MAX_DISTANCE = 15.0


class Axis(TypedDict):
    """The bins of one column. After those of `points` come all other values, then missing ones."""

    column: int
    # In rising order: each bin's one value if `is_exact`, or else its upper edge.
    points: Array
    is_exact: bool


class Table(TypedDict):
    """What is added in each cell of none, one or two axes."""

    axes: list[Axis]
    # A row for each cell. Offsets have a column for each class, or one for two classes.
    values: Array
    # The calibration rows in each cell, for a reader, or 0 if they are under five.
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


def apply_tables(state: SubgroupMap, rows: Rows) -> Rows:
    """Add each table's value in the row's cell to the scores."""
    scores = rows.scores.astype(np.float64)
    centred = centre_log_odds(to_log_odds(scores), state["pivot"])
    change = np.zeros_like(centred)
    known_share = np.ones((len(scores), 1))
    for table in state["tables"]:
        values = table["values"][_find_cells(table["axes"], rows.covariates)]
        known_share -= table["share"] * ~values.any(1, keepdims=True)
        if not table["axes"]:
            # It makes up for the other tables, so it applies only as far as they know the row.
            values = values * known_share
        change += values * centred if table["is_slope"] else values
    scores[:, -change.shape[1] :] += change
    return rows._replace(scores=scores)


def to_log_odds(scores: Array) -> Array:
    """Those of the second of two classes, or else of each class against the most probable."""
    return scores[:, 1:] - scores[:, :1] if scores.shape[1] == 2 else scores - row_max(scores)


def centre_log_odds(log_odds: Array, pivot: float) -> Array:
    """What a slope multiplies."""
    return (log_odds - pivot).clip(-_MAX_DISTANCE, _MAX_DISTANCE)


def n_bins(axis: Axis) -> int:
    """The number of bins, with those of other and of missing values."""
    return len(axis["points"]) + 2


def find_bins(axis: Axis, covariates: Array) -> Array:
    """The bin of each row."""
    values = covariates[:, axis["column"]]
    points = axis["points"]
    bins = points.searchsorted(values)
    if axis["is_exact"]:
        bins[np.r_[points, np.nan][bins] != values] = len(points)
    bins[np.isnan(values)] = len(points) + 1
    return np.asarray(bins)


def used_columns(state: SubgroupMap) -> list[int]:
    """The columns that any table reads."""
    return sorted({axis["column"] for table in state["tables"] for axis in table["axes"]})


def drop_unused_categories(
    state: SubgroupMap, columns: Sequence[Column], covariates: Array
) -> tuple[SubgroupMap, list[Column], Array]:
    """The same three, with only the categories that some table has a bin for."""
    state = deepcopy(state)
    covariates = covariates.copy()
    axes = [axis for table in state["tables"] for axis in table["axes"]]
    kept = []
    for index, column in enumerate(columns):
        kept.append(column.copy())
        if column["kind"] != "category":
            continue
        own = [axis for axis in axes if axis["column"] == index]
        used = pd.Index(np.unique([code for axis in own for code in axis["points"]]), float)
        kept[index]["categories"] = [column["categories"][int(code)] for code in used]
        for axis in own:
            axis["points"] = used.get_indexer(pd.Index(axis["points"])).astype(float)
        is_known = covariates[:, index] > UNKNOWN
        covariates[is_known, index] = used.get_indexer(pd.Index(covariates[is_known, index]))
    return state, kept, covariates


def list_effects(state: SubgroupMap, columns: Sequence[Column], labels: Array) -> pd.DataFrame:
    """A line for each cell that changes anything, and each class that has a value there."""
    lines = []
    for table in state["tables"]:
        axes = table["axes"]
        values = table["values"]
        feature = " and ".join(str(columns[axis["column"]]["name"]) for axis in axes)
        conditions = list(product(*(_name_bins(axis, columns[axis["column"]]) for axis in axes)))
        # A single column of values is the second of two classes', or a slope for all of more.
        is_for_all = table["is_slope"] and len(labels) > 2
        value_labels = [None] if is_for_all else labels[-values.shape[1] :]
        for cell, index in np.argwhere(values):
            subgroup = " and ".join(conditions[cell]) or "all rows"
            odds_ratio = 1 if table["is_slope"] else np.exp(values[cell, index])
            slope = values[cell, index] if table["is_slope"] else 0
            n_rows = table["counts"][cell]
            lines.append([feature, subgroup, n_rows, value_labels[index], odds_ratio, slope])
    names = ["feature", "subgroup", "n_rows", "label", "odds_ratio", "slope"]
    effects = pd.DataFrame(lines, columns=names, dtype=object)
    return effects.astype({"n_rows": float, "odds_ratio": float, "slope": float})


def _find_cells(axes: Sequence[Axis], covariates: Array) -> Array:
    cells = np.zeros(len(covariates), np.intp)
    for axis in axes:
        cells = cells * n_bins(axis) + find_bins(axis, covariates)
    return cells


def _name_bins(axis: Axis, column: Column) -> list[str]:
    name = column["name"]
    points = [show(column, point) for point in axis["points"]]
    if axis["is_exact"]:
        texts = [*(f"{name} = {point}" for point in points), f"{name} is any other"]
    else:
        tops = [f"{name} <= {point}" for point in points]
        ranges = [f"{low} < {top}" for low, top in zip(points, tops[1:], strict=False)]
        texts = [tops[0], *ranges, f"{name} > {points[-1]}"]
    return [*texts, f"{name} is missing"]

"""Write the fitted tables out for a reader."""

from collections.abc import Sequence
from itertools import product

import numpy as np
import pandas as pd

from skbacon._calibration.subgroups.tables import Axis, SubgroupMap
from skbacon._core.arrays import Array
from skbacon._core.covariates import Column, show

_TYPES = {"n_rows": float, "odds_ratio": float, "slope": float}


def list_effects(state: SubgroupMap, columns: Sequence[Column], labels: Array) -> pd.DataFrame:
    """A line for each cell that changes anything, and each class that has a value there."""
    lines = []
    for table in state["tables"]:
        axes, values = table["axes"], table["values"]
        feature = " and ".join(str(columns[axis["column"]]["name"]) for axis in axes)
        cells = list(product(*(_name_bins(axis, columns[axis["column"]]) for axis in axes)))
        # One value is that of the second of two classes, or a slope for all of more.
        owners = [None] if table["is_slope"] and len(labels) > 2 else labels[-values.shape[1] :]
        for cell, place in np.argwhere(values):
            value, subgroup = values[cell, place], " and ".join(cells[cell]) or "all rows"
            effect = (1, value) if table["is_slope"] else (np.exp(value), 0)
            lines.append([feature, subgroup, table["counts"][cell], owners[place], *effect])
    names = ["feature", "subgroup", "n_rows", "label", "odds_ratio", "slope"]
    return pd.DataFrame(lines, columns=names, dtype=object).astype(_TYPES)


def _name_bins(axis: Axis, column: Column) -> list[str]:
    name, points = column["name"], [show(column, point) for point in axis["points"]]
    if axis["is_exact"]:
        texts = [*(f"{name} = {point}" for point in points), f"{name} is any other"]
    else:
        tops = [f"{name} <= {point}" for point in points]
        ranges = [f"{low} < {top}" for low, top in zip(points, tops[1:], strict=False)]
        texts = [tops[0], *ranges, f"{name} > {points[-1]}"]
    return [*texts, f"{name} is missing"]

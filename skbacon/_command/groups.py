"""Related rows, such as a patient's visits: read --groups, and notice where it is needed."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from scipy.stats import fisher_exact

from skbacon._command.columns import MISSING, read_names
from skbacon._command.tables import Table
from skbacon._core.arrays import Array
from skbacon._core.warnings import warn_caller

# Fewer groups can be neither folded nor resampled.
_MIN_GROUPS = 10
# An id has at most this many rows, and chance would make its labels agree this seldom.
_ID_ROWS = 100
_ID_CHANCE = 1e-4


def read_groups(tables: Sequence[Table], name: str) -> list[Array]:
    """Number each table's groups from 0."""
    ids = [read_names(table, name) for table in tables]
    for table, each in zip(tables, ids, strict=True):
        table.refuse(each == "", name, "Give every row a group.")
        for unknown, count in each[each.isin(MISSING)].value_counts().items():
            warn_caller(
                f"The {count:,} rows of {table.path} whose {name!r} is {unknown!r} "
                "count as one group. If their id is missing, give each its own."
            )
        if each.nunique() < _MIN_GROUPS:
            raise ValueError(
                f"--groups needs at least {_MIN_GROUPS} groups, but the column {name!r} of "
                f"{table.path} has {each.nunique()}. To audit by a column, pass --by."
            )
    share = ids[1].isin(ids[0].unique()).mean() if len(ids) > 1 else 0
    if share:
        warn_caller(
            f"{share:.1%} of the rows of --test share a group with FILE's, so the figures may look "
            "better than they will for new groups."
        )
    return [pd.factorize(each)[0] for each in ids]


def split_groups(groups: Array, n_rows: int) -> tuple[Array, Array]:
    """The rows of random groups that have about `n_rows` together, and the others, shuffled."""
    places = np.random.default_rng(0).permutation(groups.max() + 1)[groups]
    order = places.argsort(kind="stable")
    is_first = places[order] <= min(places[order[n_rows - 1]], places.max() - 1)
    return order[is_first], order[~is_first]


def warn_of_ids(features: pd.DataFrame, y: Array) -> None:
    """Warn of a column whose equal values share a label far more often than its next values do."""
    shuffled = np.random.default_rng(0).permutation(len(y))
    for name, values in features.items():
        codes = pd.factorize(values, sort=True)[0] + 1
        sizes = np.bincount(codes)[codes]
        rows = shuffled[((codes > 0) & (sizes > 1) & (sizes <= _ID_ROWS))[shuffled]]
        rows = rows[codes[rows].argsort(kind="stable")]
        is_same = np.diff(codes[rows]) == 0
        agrees = y[rows[1:]] == y[rows[:-1]]
        counts = np.bincount(2 * is_same + agrees, minlength=4).reshape(2, 2)
        if fisher_exact(counts, alternative="greater").pvalue < _ID_CHANCE:
            warn_caller(
                f"The column {name!r} looks like an id of repeated rows. If rows are related, a "
                "gain may not hold for new ones: name their id in --groups, not in --adjust-for."
            )

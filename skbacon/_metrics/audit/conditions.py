"""The conditions on each column, and the families of subgroups that they make."""

from collections.abc import Callable, Sequence
from functools import cache, partial
from itertools import combinations
from typing import NamedTuple

import numpy as np

from skbacon._core.arrays import Array
from skbacon._core.covariates import Column, round_cuts, show, tally

_SHARES = np.array([1, 2.5, 5, 10, 20, 30, 40, 50, 60, 70, 80, 90, 95, 97.5, 99]) / 100
# Where a family nearly fails, its numbers are cut again at these, for this share of its budget.
_FINE_SHARES, _FINE_BUDGET = np.union1d(_SHARES, np.r_[0.2, 0.5, 1:100, 99.5, 99.8] / 100), 0.1
# Numbers with this few values may be codes, so each value is a subgroup. So is a common value.
_FEW_VALUES, _COMMON_SHARE = 25, 0.05
# A condition that holds in more of the rows than this adds nothing to having no condition.
_MAX_SHARE = 0.91
# Every category is tested alone, and this many of a column's most common ones in pairs.
_PAIRED_CATEGORIES = 50


class Conditions(NamedTuple):
    """Conditions on one column, each of which holds in some of its bins."""

    # The bin of each row.
    bins: Array
    # A row for each condition, and a column for each bin.
    holds: Array
    texts: list[str]
    # For numbers, the column's name: conditions that differ only in their cuts have one topic.
    topic: str = ""
    # Makes the same kind of conditions at more cuts, which is seldom needed.
    make_finer: Callable[[], "Conditions"] | None = None

    def rows(self, condition: int) -> Array:
        """Whether each row meets the condition."""
        return np.asarray(self.holds[condition][self.bins])


class Family(NamedTuple):
    """The subgroups that meet one of the `first` conditions and one of the `second`."""

    first: Conditions
    second: Conditions
    # The share of the chance of a false alarm that this family may spend.
    budget: float

    def finer(self) -> "Family":
        """This family with its numbers cut at each percentile."""
        first, second = (each.make_finer() if each.make_finer else each for each in self[:2])
        return Family(first, second, self.budget * _FINE_BUDGET / (1 - _FINE_BUDGET))


def make_families(columns: Sequence[Column], matrix: Array, min_rows: int) -> list[Family]:
    """All rows first, then each column and each pair. Half of the budget goes to the pairs."""
    anything = Conditions(np.zeros(len(matrix), np.int32), np.ones((1, 1), bool), [""])
    singles, ranges, paired = [(anything, anything)], [], []
    for column, values in zip(columns, matrix.T, strict=True):
        if column["kind"] in ("category", "boolean"):
            alone = _of_categories(column, values, min_rows)
            in_pairs = _of_categories(column, values, min_rows, _PAIRED_CATEGORIES)
        else:
            alone, above, below = _refinable(column, values, min_rows)
            in_pairs = alone
            ranges += [(above, below)] if min(len(above.texts), len(below.texts)) > 1 else []
        if alone.texts:
            singles.append((alone, anything))
            paired.append(in_pairs)
    kinds = [kind for kind in (singles, [*ranges, *combinations(paired, 2)]) if kind]
    budget = (1 - _FINE_BUDGET) / len(kinds)
    return [Family(*each, budget / len(kind)) for kind in kinds for each in kind]


def _refinable(column: Column, values: Array, min_rows: int) -> list[Conditions]:
    finer = cache(lambda kind: _of_numbers(column, values, min_rows, _FINE_SHARES)[kind])
    coarse = _of_numbers(column, values, min_rows, _SHARES)
    return [each._replace(make_finer=partial(finer, kind)) for kind, each in enumerate(coarse)]


def _of_categories(
    column: Column, values: Array, min_rows: int, most: int | None = None
) -> Conditions:
    name = column["name"]
    n_known = 2 if column["kind"] == "boolean" else len(column["categories"][:most])
    # The last two bins have the other categories, and the missing values.
    bins = np.where((values >= 0) & (values < n_known), values, n_known + np.isnan(values))
    places, counts = np.arange(n_known + 2), np.bincount(bins.astype(int), minlength=n_known)
    is_missing = places == n_known + 1
    tests = {f"{name} = {show(column, code)}": places == code for code in range(n_known)}
    tests |= {f"{name} is missing": is_missing, f"{name} is not missing": ~is_missing}
    for code in np.flatnonzero(counts[:n_known] >= _COMMON_SHARE * len(values)).tolist():
        tests[f"{name} != {show(column, code)}"] = (places != code) & ~is_missing
    return _distinct(bins, tests, min_rows)


def _of_numbers(column: Column, values: Array, min_rows: int, shares: Array) -> list[Conditions]:
    """All the conditions, and apart from them the lower and the upper ends of ranges."""
    name, (distinct, counts) = column["name"], tally(values)
    least = 0 if len(distinct) <= _FEW_VALUES else _COMMON_SHARE * len(values)
    common = np.flatnonzero(counts >= max(least, min_rows))
    cuts = round_cuts(column, distinct, counts, shares)
    # A common value has a bin of its own, which starts just below it.
    edges = np.unique(np.r_[cuts, distinct[common], np.nextafter(distinct[common], -np.inf)])
    bins = np.where(np.isnan(values), len(edges) + 1, edges.searchsorted(values))
    tops = np.r_[edges, np.inf, np.nan]
    equal = {f"{name} = {show(column, value)}": tops == value for value in distinct[common]}
    above = {f"{name} > {show(column, cut)}": tops > cut for cut in cuts}
    below = {f"{name} <= {show(column, cut)}": tops <= cut for cut in cuts}
    missing = {f"{name} is missing": np.isnan(tops), f"{name} is not missing": ~np.isnan(tops)}
    return [
        _distinct(bins, tests, min_rows)._replace(topic=str(name))
        for tests in (equal | missing | above | below, above, below)
    ]


def _distinct(bins: Array, tests: dict[str, Array], min_rows: int) -> Conditions:
    """Drop the tests that hold in too few rows, in too many, or in the rows of an earlier one."""
    bins = bins.astype(np.int32)
    counts = np.bincount(bins)
    is_used = counts > 0
    kept: dict[bytes, tuple[str, Array]] = {}
    for text, test in tests.items():
        holds = test[: len(counts)][is_used]
        if min_rows <= counts[is_used] @ holds <= _MAX_SHARE * len(bins):
            kept.setdefault(holds.tobytes(), (text, holds))
    return Conditions(
        (is_used.cumsum(dtype=np.int32) - 1)[bins],
        np.array([holds for _, holds in kept.values()]),
        [text for text, _ in kept.values()],
    )

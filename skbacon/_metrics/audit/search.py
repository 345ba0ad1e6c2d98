"""Form the subgroups of each column and pair of columns, and rank them by how far they are off.

A family of subgroups is ranked from one histogram of the rows.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial
from itertools import combinations
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from skbacon._core.arrays import Array
from skbacon._core.chunks import sum_by
from skbacon._core.covariates import Column, round_cuts, show, tally

ALL_ROWS = "all rows"
# The quantiles at which a column of numbers is cut.
_QUANTILES = np.array([1, 2.5, 5, 10, 20, 30, 40, 50, 60, 70, 80, 90, 95, 97.5, 99]) / 100
# The worst few families are cut again at these, which takes this part of their share of alpha.
_FINE_QUANTILES = np.union1d(_QUANTILES, np.r_[0.2, 0.5, 1:100, 99.5, 99.8] / 100)
_FINE_SHARE = 0.1
_REFINED_FAMILIES = 3
# Numbers with this few values may be codes, so each value is a subgroup.
_FEW_VALUES = 25
# So is any value that has this share of the rows.
_COMMON_SHARE = 0.05
# A condition that holds in more of the rows than this adds nothing to having no condition.
_MAX_SHARE = 0.91
# Every category is tested alone, and this many of a column's most common ones in pairs.
_PAIRED_CATEGORIES = 50
_CANDIDATES_PER_FAMILY = 5


class Conditions(NamedTuple):
    """Conditions on one column, each of which holds in some of its bins."""

    # The bin of each row.
    bins: Array
    # A row for each condition, and a column for each bin.
    holds: Array
    texts: list[str]
    # For numbers, the column's name, which conditions share that differ only in their cuts.
    column: str = ""
    # Makes the same kind of conditions at more cuts, which is seldom needed.
    make_finer: Callable[[], "Conditions"] | None = None

    def rows(self, condition: int) -> Array:
        """Whether each row meets the condition."""
        return np.asarray(self.holds[condition][self.bins])

    def finer(self) -> "Conditions":
        """The same kind of conditions, with numbers cut at each percentile."""
        return self if self.make_finer is None else self.make_finer()


class Family(NamedTuple):
    """The subgroups that meet one of the `first` conditions and one of the `second`."""

    first: Conditions
    second: Conditions
    # Its part of the significance level, in a weighted Bonferroni correction.
    alpha_share: float

    def finer(self) -> "Family":
        """This family with its numbers cut at each percentile."""
        alpha_share = self.alpha_share * _FINE_SHARE / (1 - _FINE_SHARE)
        return Family(self.first.finer(), self.second.finer(), alpha_share)


class Candidate(NamedTuple):
    """A subgroup in which one event may be off."""

    # About the logarithm of its p-value, with the search allowed for.
    rough_log_p: float
    family: Family
    # Its place among the family's first conditions, and among the second.
    first: int
    second: int
    event: int
    # What its own p-value must be multiplied by to allow for the search.
    n_tests: float

    def text(self) -> str:
        """Its conditions in words."""
        texts = self.family.first.texts[self.first], self.family.second.texts[self.second]
        return " and ".join(filter(None, texts)) or ALL_ROWS

    def without_cuts(self) -> set[str]:
        """Its conditions, with only the column's name for one on numbers."""
        first, second, _ = self.family
        names = {
            first.column or first.texts[self.first],
            second.column or second.texts[self.second],
        }
        return names - {""}

    def rows(self) -> Array:
        """Whether each row is in it."""
        return self.family.first.rows(self.first) & self.family.second.rows(self.second)


def make_families(columns: Sequence[Column], matrix: Array, min_rows: int) -> list[Family]:
    """All rows first, then each column and each pair. Half of alpha goes to the pairs."""
    no_condition = Conditions(np.zeros(len(matrix), np.int32), np.ones((1, 1), bool), [""])
    singles = [(no_condition, no_condition)]
    ranges = []
    paired = []
    for column, values in zip(columns, matrix.T, strict=True):
        if column["kind"] in ("category", "boolean"):
            alone = _of_categories(column, values, min_rows)
            in_pairs = _of_categories(column, values, min_rows, _PAIRED_CATEGORIES)
        else:
            alone, above, below = _refinable(column, values, min_rows)
            in_pairs = alone
            if min(len(above.texts), len(below.texts)) > 1:
                ranges.append((above, below))
        if alone.texts:
            singles.append((alone, no_condition))
            paired.append(in_pairs)
    kinds = [kind for kind in (singles, [*ranges, *combinations(paired, 2)]) if kind]
    alpha_share = (1 - _FINE_SHARE) / len(kinds)
    return [Family(*each, alpha_share / len(kind)) for kind in kinds for each in kind]


def rank_subgroups(
    families: Sequence[Family], happened: Array, chances: Array, min_rows: int
) -> list[Candidate]:
    """The worst few of each family, worst first. The arrays have a column for each event."""
    errors = happened - chances
    terms = np.empty((len(chances), 1 + 3 * chances.shape[1]))
    parts = np.ones((len(chances), 1)), errors, errors**2, chances * (1 - chances)
    np.concatenate(parts, axis=1, out=terms)
    found = [list(_rank(family, terms, min_rows)) for family in families]
    by_p_value = attrgetter("rough_log_p")
    worst = sorted((each[0] for each in found if each and each[0].rough_log_p < 0), key=by_p_value)
    # A pair often wins only by making up for a coarse cut, so single columns are refined too.
    for is_single in True, False:
        alike = [each.family for each in worst if (each.family.second.texts == [""]) == is_single]
        found += [list(_rank(each.finer(), terms, min_rows)) for each in alike[:_REFINED_FAMILIES]]
    return sorted((candidate for each in found for candidate in each), key=by_p_value)


def _rank(family: Family, terms: Array, min_rows: int) -> Iterator[Candidate]:
    """A family's worst subgroups. `terms` has 1, the errors, their squares and the variances."""
    sums = _sum_subgroups(family, terms)
    tested = np.flatnonzero(sums[:, 0] >= min_rows)
    errors, squares, variances = np.split(sums[tested, 1:], 3, axis=1)
    # With this mix of the expected and the observed spread, z² is close to the deviance even where
    # less than one event is expected.
    spreads = (2 * np.sqrt(variances) + np.sqrt(squares)) / 3
    z = ((np.abs(errors) - 0.5).clip(0) / spreads).ravel()
    n_tests = z.size / family.alpha_share
    firsts = np.arange(z.size)[:_CANDIDATES_PER_FAMILY]
    for place in np.argpartition(-z, firsts)[:_CANDIDATES_PER_FAMILY]:
        subgroup, event = divmod(int(place), errors.shape[1])
        first, second = divmod(int(tested[subgroup]), len(family.second.texts))
        rough_log_p = np.log(n_tests) - z[place] ** 2 / 2 - np.log1p(z[place])
        yield Candidate(rough_log_p, family, first, second, event, n_tests)


def _sum_subgroups(family: Family, terms: Array) -> Array:
    """The sums of the columns of `terms` in each of the family's subgroups."""
    first, second, _ = family
    height = first.holds.shape[1]
    width = second.holds.shape[1]
    cells = sum_by(first.bins * width + second.bins, terms, height * width)
    by_first = (first.holds @ cells.reshape(height, -1)).reshape(len(first.holds), width, -1)
    return np.asarray(second.holds @ by_first).reshape(-1, terms.shape[1])


def _refinable(column: Column, values: Array, min_rows: int) -> list[Conditions]:
    """`_of_numbers`, each with a way to make it finer."""
    fine = cache(partial(_of_numbers, column, values, min_rows, _FINE_QUANTILES))

    def finer(kind: int) -> Conditions:
        return fine()[kind]

    coarse = _of_numbers(column, values, min_rows, _QUANTILES)
    return [each._replace(make_finer=partial(finer, kind)) for kind, each in enumerate(coarse)]


def _of_categories(
    column: Column, values: Array, min_rows: int, most: int | None = None
) -> Conditions:
    name = column["name"]
    n_known = 2 if column["kind"] == "boolean" else len(column["categories"][:most])
    # The last two bins have the other categories, and the missing values.
    bins = np.where((values >= 0) & (values < n_known), values, n_known + np.isnan(values))
    places = np.arange(n_known + 2)
    counts = np.bincount(bins.astype(int), minlength=n_known)
    is_missing = places == n_known + 1
    tests = {f"{name} = {show(column, code)}": places == code for code in range(n_known)}
    tests |= {f"{name} is missing": is_missing, f"{name} is not missing": ~is_missing}
    for code in np.flatnonzero(counts[:n_known] >= _COMMON_SHARE * len(values)).tolist():
        tests[f"{name} != {show(column, code)}"] = (places != code) & ~is_missing
    return _distinct(bins, tests, min_rows)


def _of_numbers(column: Column, values: Array, min_rows: int, shares: Array) -> list[Conditions]:
    """All the conditions, and apart from them the lower and the upper ends of ranges."""
    name = column["name"]
    distinct, counts = tally(values)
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
        _distinct(bins, tests, min_rows)._replace(column=str(name))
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

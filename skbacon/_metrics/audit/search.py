"""Rank subgroups by how far they are off, from one histogram for each family."""

from collections.abc import Iterator, Sequence
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from skbacon._core.arrays import Array
from skbacon._core.chunks import sum_by
from skbacon._metrics.audit.conditions import Family

ALL_ROWS = "all rows"
# The most subgroups of one family that are ranked, and the most families that are cut finer.
_PER_FAMILY, _N_REFINED = 5, 3


class Candidate(NamedTuple):
    """A subgroup in which one event may be off."""

    # About the logarithm of its p-value, with the search allowed for.
    rank: float
    family: Family
    conditions: tuple[int, int]
    event: int
    # What its own p-value must be multiplied by to allow for the search.
    n_tests: float

    def text(self) -> str:
        """Its conditions in words."""
        (first, second, _), (i, j) = self.family, self.conditions
        return " and ".join(filter(None, [first.texts[i], second.texts[j]])) or ALL_ROWS

    def topics(self) -> set[str]:
        """Its conditions without their cuts."""
        pairs = zip(self.family[:2], self.conditions, strict=True)
        return {each.topic or each.texts[place] for each, place in pairs} - {""}

    def rows(self) -> Array:
        """Whether each row is in it."""
        (first, second, _), (i, j) = self.family, self.conditions
        return first.rows(i) & second.rows(j)


def rank_subgroups(
    families: Sequence[Family], happened: Array, chances: Array, min_rows: int
) -> list[Candidate]:
    """The worst few of each family, worst first. The arrays have a column for each event."""
    errors, terms = happened - chances, np.ones((len(chances), 1 + 3 * chances.shape[1]))
    terms[:, 1:] = np.c_[errors, errors**2, chances * (1 - chances)]
    found = [list(_rank(family, terms, min_rows)) for family in families]
    worst = sorted((each[0] for each in found if each and each[0].rank < 0), key=attrgetter("rank"))
    # A pair often wins only by making up for a coarse cut, so single columns get their turn.
    for is_single in True, False:
        alike = [each.family for each in worst if (each.family.second.texts == [""]) == is_single]
        found += [list(_rank(each.finer(), terms, min_rows)) for each in alike[:_N_REFINED]]
    return sorted((candidate for each in found for candidate in each), key=attrgetter("rank"))


def _rank(family: Family, terms: Array, min_rows: int) -> Iterator[Candidate]:
    sums = _sum_subgroups(family, terms)
    tested = np.flatnonzero(sums[:, 0] >= min_rows)
    errors, squares, variances = np.split(sums[tested, 1:], 3, axis=1)
    # With this mix of the expected and the observed spread, z² is close to the deviance even where
    # less than one event is expected.
    spreads = (2 * np.sqrt(variances) + np.sqrt(squares)) / 3
    z = ((np.abs(errors) - 0.5).clip(0) / spreads).ravel()
    n_tests = z.size / family.budget
    for place in np.argpartition(-z, np.arange(z.size)[:_PER_FAMILY])[:_PER_FAMILY]:
        subgroup, event = divmod(int(place), errors.shape[1])
        conditions = divmod(int(tested[subgroup]), len(family.second.texts))
        rank = np.log(n_tests) - z[place] ** 2 / 2 - np.log1p(z[place])
        yield Candidate(rank, family, conditions, event, n_tests)


def _sum_subgroups(family: Family, terms: Array) -> Array:
    """The sums of the columns of `terms` in each of the family's subgroups."""
    first, second, _ = family
    height, width = first.holds.shape[1], second.holds.shape[1]
    cells = sum_by(first.bins * width + second.bins, terms, height * width)
    partial = (first.holds @ cells.reshape(height, -1)).reshape(len(first.holds), width, -1)
    return np.asarray(second.holds @ partial).reshape(-1, terms.shape[1])

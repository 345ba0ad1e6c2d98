"""Pick the subgroups that are off for reasons of their own, and test each in full."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import expit, logit

from skbacon._core.arrays import Array
from skbacon._metrics.audit.conditions import Family
from skbacon._metrics.audit.counts import MIN_CHANCE, expected_interval, log_p_value, matching_shift
from skbacon._metrics.audit.search import ALL_ROWS, Candidate, rank_subgroups

ALPHA = 0.05
# How far down a ranking to look for a subgroup that is no version of an earlier one.
_MAX_CANDIDATES = 100
# A smooth fault has ever more versions on ever more rows. The search ends after this many.
_MAX_VERSIONS = 20


class Evidence(NamedTuple):
    """For each row and event, whether it happened and the log odds that were claimed."""

    happened: Array
    log_odds: Array
    # The group of each row, if rows are related.
    units: Array | None

    def test(self, candidate: Candidate, rows: Array) -> tuple[float, bool]:
        """The logarithm of the p-value, and whether there were too many events."""
        log_odds, count, dispersion = self._summarize(rows, candidate.event)
        log_p = log_p_value(log_odds, count, dispersion) + np.log(candidate.n_tests)
        return log_p, count > expit(log_odds).sum()

    def counts(self, candidate: Candidate, rows: Array) -> tuple[int, float, float, float]:
        """The observed and the expected count, and the ends of an interval for its true mean."""
        log_odds, count, dispersion = self._summarize(rows, candidate.event)
        ends = expected_interval(log_odds, count, ALPHA / candidate.n_tests, dispersion)
        return count, expit(log_odds).sum(), *ends

    def repaired(self, rows: Array) -> "Evidence":
        """With the odds of these rows scaled so that they expect what they saw."""
        log_odds = self.log_odds.copy()
        for event, count in enumerate(self.happened[rows].sum(0)):
            log_odds[rows, event] += matching_shift(log_odds[rows, event], count)
        return self._replace(log_odds=log_odds.clip(logit(MIN_CHANCE), -logit(MIN_CHANCE)))

    def _summarize(self, rows: Array, event: int) -> tuple[Array, int, float]:
        events, log_odds, dispersion = self.happened[rows, event], self.log_odds[rows, event], 1.0
        if self.units is not None:
            errors = events - expit(log_odds)
            totals = np.bincount(self.units[rows], errors)
            dispersion = max(totals @ totals / (errors @ errors), 1.0)
        return log_odds, int(events.sum()), dispersion


class Finding(NamedTuple):
    """A subgroup to list."""

    candidate: Candidate
    rows: Array
    log_p: float
    is_high: bool

    def is_version_of(self, other: "Finding") -> bool:
        """Whether both are off in one way, and in mostly the same rows or only at other cuts."""
        topics = self.candidate.topics(), other.candidate.topics()
        if (self.is_high, self.candidate.event) != (other.is_high, other.candidate.event):
            return False
        shared, sizes = (self.rows & other.rows).sum(), (self.rows.sum(), other.rows.sum())
        return all(topics) and bool(shared > (min if topics[0] == topics[1] else max)(sizes) / 2)


def find_distinct(families: Sequence[Family], claim: Evidence, min_rows: int) -> Iterator[Finding]:
    """The subgroups that fail, or if there is none, those that come closest."""
    ranking = rank_subgroups(families, claim.happened, expit(claim.log_odds), min_rows)
    everything, *others = families
    repaired, is_covered = claim, np.zeros(len(claim.happened), bool)
    found: list[Finding] = []
    n_versions = 0
    while n_versions < _MAX_VERSIONS and (
        finding := _next_failure(ranking, claim, repaired, found)
    ):
        # A version is repaired all the same, or it would come back under other conditions.
        if any(map(finding.is_version_of, found)):
            n_versions += 1
        else:
            yield finding
        found.append(finding)
        repaired = repaired.repaired(finding.candidate.rows())
        is_covered |= finding.rows
        # A family that was far from failing is not searched again.
        suspects = {id(each.family) for each in ranking if each.rank < 0}
        others = [family for family in others if id(family) in suspects]
        # Repaired rows would hide that all the others are off too.
        rest = everything.first._replace(
            bins=is_covered.astype(int), holds=np.array([[True, False]])
        )
        searched = [everything._replace(first=rest), *others]
        ranking = rank_subgroups(searched, claim.happened, expit(repaired.log_odds), min_rows)
    if not found:
        yield from _closest(ranking, claim)


def _closest(ranking: Sequence[Candidate], claim: Evidence) -> Iterator[Finding]:
    """The worst subgroups that overlap little."""
    listed: list[Array] = []
    for candidate in ranking[:_MAX_CANDIDATES]:
        rows = candidate.rows()
        if all((rows & other).sum() <= min(rows.sum(), other.sum()) / 2 for other in listed):
            yield Finding(candidate, rows, *claim.test(candidate, rows))
            listed.append(rows)


def _next_failure(
    ranking: Sequence[Candidate], claim: Evidence, repaired: Evidence, found: Sequence[Finding]
) -> Finding | None:
    """The first that fails, and fails in the same way once those found are repaired."""
    for candidate in (each for each in ranking[:_MAX_CANDIDATES] if each.rank < 0):
        left = candidate.rows()
        rows = np.ones_like(left) if candidate.text() == ALL_ROWS else left
        log_p, is_high = claim.test(candidate, rows)
        if log_p <= np.log(ALPHA) and not any(np.array_equal(rows, each.rows) for each in found):
            log_p_left, is_still_high = repaired.test(candidate, left)
            if log_p_left <= np.log(ALPHA) and is_still_high == is_high:
                return Finding(candidate, rows, log_p, is_high)
    return None

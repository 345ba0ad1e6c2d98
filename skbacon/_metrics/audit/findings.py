"""List the subgroups that are off for reasons of their own, and test each in full."""

from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.special import expit, logit

from skbacon._core.arrays import Array
from skbacon._core.covariates import UNKNOWN, encode_covariates, find_covariates, read_frame
from skbacon._core.design_effect import design_effect
from skbacon._core.labels import find_label
from skbacon._core.naming import public
from skbacon._core.pairing import check_same_rows
from skbacon._core.validation import check_count
from skbacon._core.warnings import warn_caller
from skbacon._metrics.audit.counts import MIN_CHANCE, expected_interval, log_p_value, matching_shift
from skbacon._metrics.audit.search import ALL_ROWS, Candidate, Family, make_families, rank_subgroups
from skbacon._metrics.events import check_default_event
from skbacon._metrics.forecast import Forecast, groups_of, read_forecast

ALPHA = 0.05
# The name of the event that the predicted class is right.
PREDICTED = "predicted class"
# Of more classes than this, the most expected are audited one by one.
_MAX_CLASSES = 20
# How far down a ranking to look for a subgroup that is no variant of an earlier one.
_MAX_CANDIDATES = 100
# A smooth fault has ever more variants on ever more rows. The search ends after this many.
_MAX_VARIANTS = 20
_COLUMNS = ["subgroup", "n_rows", "observed", "expected", "ratio", "ratio_low", "ratio_high"]


@public
def audit_subgroups(
    y_true: ArrayLike,
    y_proba: ArrayLike,
    features: Any,
    *,
    labels: ArrayLike | None = None,
    pos_label: Any = None,
    min_rows: int = 50,
    max_findings: int = 10,
    groups: ArrayLike | None = None,
    random_state: Any = None,
) -> pd.DataFrame:
    """Find the subgroups in which more or fewer events occurred than the probabilities expect.

    It tests all rows together, each condition on a column, and each pair of conditions. If the
    probabilities are right, the chance that any ``p_value`` is 0.05 or less is at most 5%. A
    subgroup that is off only because it overlaps a worse one is left out, and so is the same fault
    at another cut.

    Parameters
    ----------
    y_true : array-like of shape (n_samples,)
        The labels of rows that neither the model nor its calibrator was fitted on.
    y_proba : array-like of shape (n_samples, n_classes) or (n_samples,)
        The probabilities. A vector is that of `pos_label`, unless it is named after the other
        class.
    features : DataFrame
        The columns to search, from pandas or polars: numbers, categories, booleans, durations and
        dates, also as text, with or without missing values. Rows are paired by position.
    labels : array-like of shape (n_classes,), default=None
        The label of each column of `y_proba`.
    pos_label : label, default=None
        The class whose rows are the events. By default the second of two. With more classes, by
        default each of the 20 most expected, and whether the predicted class is right.
    min_rows : int, default=50
        The size of the smallest subgroup to test. Nothing is said of a rarer category.
    max_findings : int, default=10
        The most subgroups to list.
    groups : array-like of shape (n_samples,), default=None
        Related rows, such as a patient's visits, share a group and count as less evidence.
    random_state : int, default=None
        Has no effect: the p-values are computed, not simulated.

    Returns
    -------
    DataFrame
        A row for each subgroup that fails, worst first, or if none does, for those that come
        closest. The columns are ``subgroup``, ``n_rows``, the ``observed`` and ``expected``
        numbers of events, their ``ratio``, its 95% interval from ``ratio_low`` to ``ratio_high``,
        and ``p_value``. The interval and the p-value allow for the whole search. Where several
        classes are audited, ``label`` says whose events were counted.

    Examples
    --------
    A risk of 10% is claimed for all, but it is 30% for women over 79:

    >>> import numpy as np, pandas as pd
    >>> from skbacon import audit_subgroups
    >>> random = np.random.default_rng(0)
    >>> rows = pd.DataFrame({"age": random.integers(16, 96, 5000)})
    >>> rows["sex"] = random.choice(["F", "M"], 5000)
    >>> y = random.random(5000) < np.where((rows.age > 79) & (rows.sex == "F"), 0.3, 0.1)
    >>> table = audit_subgroups(y, np.full(5000, 0.1), rows)
    >>> table.query("p_value <= 0.05")[["subgroup", "n_rows", "observed", "expected"]]
                   subgroup  n_rows  observed  expected
    0  age > 80 and sex = F     484       160      48.4
    """
    check_count("min_rows", min_rows)
    check_count("max_findings", max_findings)
    check_same_rows(y_true, y_proba, features, groups)
    forecast = read_forecast(y_true, y_proba, labels, pos_label=pos_label)
    frame = read_frame(features, "features")
    if forecast.samples is not None or len(frame) != len(forecast.truth):
        raise ValueError(
            f"features has {len(frame)} rows, but y_true has {len(forecast.truth)} labels. Pass "
            "one row for each label, and audit the labels of a multilabel model one at a time."
        )
    columns = find_covariates(frame, frame.columns, min_rows)
    families = make_families(columns, encode_covariates(frame, columns), min_rows)
    if len(frame) < min_rows:
        warn_caller(f"{len(frame)} rows are fewer than min_rows={min_rows}, so none is audited.")
    elif len(families) == 1:
        warn_caller(
            f"No column sets apart a subgroup of min_rows={min_rows} rows, so only all the rows "
            "together are tested."
        )
    names, happened, chances = _events(forecast, pos_label)
    if pos_label is None and len(names) == 1:
        check_default_event(forecast.labels, happened[:, 0], y_proba)
    log_odds = logit(chances.clip(MIN_CHANCE, 1 - MIN_CHANCE))
    outcomes = _Outcomes(happened, log_odds, groups_of(forecast, groups))

    findings = islice(_find_distinct(families, outcomes, min_rows), max_findings)
    lines = []
    for candidate, rows, log_p, _ in sorted(findings, key=lambda finding: finding.log_p):
        observed, expected, low, high = outcomes.counts(candidate, rows)
        ratios = np.divide([observed, low, high], expected)
        p_value = np.exp(min(log_p, 0))
        label = names[candidate.event]
        lines.append([candidate.text(), rows.sum(), observed, expected, *ratios, p_value, label])
    table = pd.DataFrame(lines, columns=[*_COLUMNS, "p_value", "label"])
    return table if len(names) > 1 else table.drop(columns="label")


def count_untested(features: Any, min_rows: int) -> dict[Any, int]:
    """For each column, the rows whose category, or missing value, is too rare to be audited."""
    frame = read_frame(features, "features")
    columns = find_covariates(frame, frame.columns, min_rows)
    counts = {}
    for column, values in zip(columns, encode_covariates(frame, columns).T, strict=True):
        is_amount = column["kind"] not in ("category", "boolean")
        kinds, sizes = np.unique(np.isnan(values) if is_amount else values, return_counts=True)
        counts[column["name"]] = int(sizes @ ((sizes < min_rows) | (kinds == UNKNOWN)))
    return counts


def _events(forecast: Forecast, pos_label: Any) -> tuple[list[Any], Array, Array]:
    """The name of each event, whether it happened in each row, and its chance there."""
    proba = forecast.proba
    truth = forecast.truth
    if pos_label is not None:
        classes = np.array([find_label(pos_label, forecast.labels, "pos_label")])
    elif proba.shape[1] == 2:
        classes = np.array([1])
    else:
        classes = np.argsort(-proba.sum(0), kind="stable")[:_MAX_CLASSES]
    names = forecast.labels[classes].tolist()
    happened = truth[:, None] == classes
    chances = proba[:, classes].astype(np.float64)
    if len(classes) == 1:
        return names, happened, chances
    is_right = truth == forecast.predicted
    return [*names, PREDICTED], np.c_[happened, is_right], np.c_[chances, forecast.top]


class _Outcomes(NamedTuple):
    """For each row and event, whether it happened and the log odds that were claimed."""

    happened: Array
    log_odds: Array
    groups: Array | None

    def test(self, candidate: Candidate, rows: Array) -> tuple[float, bool]:
        """The logarithm of the p-value, and whether there were too many events."""
        log_odds, count, effect = self._summarise(rows, candidate.event)
        log_p = log_p_value(log_odds, count, effect) + np.log(candidate.n_tests)
        return log_p, count > expit(log_odds).sum()

    def counts(self, candidate: Candidate, rows: Array) -> tuple[int, float, float, float]:
        """The observed and the expected count, and the ends of an interval for its true mean."""
        log_odds, count, effect = self._summarise(rows, candidate.event)
        low, high = expected_interval(log_odds, count, ALPHA / candidate.n_tests, effect)
        return count, expit(log_odds).sum(), low, high

    def recalibrated(self, rows: Array) -> "_Outcomes":
        """With the odds of these rows scaled so that they expect the events that occurred."""
        log_odds = self.log_odds.copy()
        for event, count in enumerate(self.happened[rows].sum(0)):
            log_odds[rows, event] += matching_shift(log_odds[rows, event], count)
        return self._replace(log_odds=log_odds.clip(logit(MIN_CHANCE), -logit(MIN_CHANCE)))

    def _summarise(self, rows: Array, event: int) -> tuple[Array, int, float]:
        """These rows' log odds, their number of events, and their design effect."""
        happened = self.happened[rows, event]
        log_odds = self.log_odds[rows, event]
        effect = 1.0
        if self.groups is not None:
            effect = design_effect(happened - expit(log_odds), self.groups[rows])
        return log_odds, int(happened.sum()), effect


class _Finding(NamedTuple):
    """A subgroup to list."""

    candidate: Candidate
    rows: Array
    log_p: float
    is_high: bool

    def is_variant_of(self, other: "_Finding") -> bool:
        """Whether both are off in one way, and in mostly the same rows or only at other cuts."""
        if self.is_high != other.is_high or self.candidate.event != other.candidate.event:
            return False
        own_conditions = self.candidate.without_cuts()
        other_conditions = other.candidate.without_cuts()
        if not (own_conditions and other_conditions):  # One of them is all the rows.
            return False
        sizes = self.rows.sum(), other.rows.sum()
        size = min(sizes) if own_conditions == other_conditions else max(sizes)
        return bool((self.rows & other.rows).sum() > size / 2)


def _find_distinct(
    families: Sequence[Family], outcomes: _Outcomes, min_rows: int
) -> Iterator[_Finding]:
    """The subgroups that fail, or if there is none, those that come closest.

    Each that is found is recalibrated, so that the next must fail for another reason.
    """
    ranking = rank_subgroups(families, outcomes.happened, expit(outcomes.log_odds), min_rows)
    all_rows, *others = families
    recalibrated = outcomes
    is_covered = np.zeros(len(outcomes.happened), bool)
    found: list[_Finding] = []
    n_variants = 0
    while n_variants < _MAX_VARIANTS:
        finding = _next_failure(ranking, outcomes, recalibrated, found)
        if finding is None:
            break
        # A variant is recalibrated all the same, or it would come back under other conditions.
        if any(map(finding.is_variant_of, found)):
            n_variants += 1
        else:
            yield finding
        found.append(finding)
        recalibrated = recalibrated.recalibrated(finding.candidate.rows())
        is_covered |= finding.rows
        # A family that was far from failing is not searched again.
        close = {id(each.family) for each in ranking if each.rough_log_p < 0}
        others = [family for family in others if id(family) in close]
        # The recalibrated rows would hide that all the others are off too.
        rest = all_rows.first._replace(bins=is_covered.astype(int), holds=np.array([[True, False]]))
        searched = [all_rows._replace(first=rest), *others]
        ranking = rank_subgroups(
            searched, outcomes.happened, expit(recalibrated.log_odds), min_rows
        )
    if not found:
        yield from _closest(ranking, outcomes)


def _next_failure(
    ranking: Sequence[Candidate],
    outcomes: _Outcomes,
    recalibrated: _Outcomes,
    found: Sequence[_Finding],
) -> _Finding | None:
    """The first that fails, and fails in the same way once those found are recalibrated."""
    for candidate in ranking[:_MAX_CANDIDATES]:
        if candidate.rough_log_p >= 0:
            break
        searched = candidate.rows()
        rows = np.ones_like(searched) if candidate.text() == ALL_ROWS else searched
        log_p, is_high = outcomes.test(candidate, rows)
        if log_p <= np.log(ALPHA) and not any(np.array_equal(rows, each.rows) for each in found):
            log_p_after, is_still_high = recalibrated.test(candidate, searched)
            if log_p_after <= np.log(ALPHA) and is_still_high == is_high:
                return _Finding(candidate, rows, log_p, is_high)
    return None


def _closest(ranking: Sequence[Candidate], outcomes: _Outcomes) -> Iterator[_Finding]:
    """The worst subgroups that overlap little."""
    listed: list[Array] = []
    for candidate in ranking[:_MAX_CANDIDATES]:
        rows = candidate.rows()
        if all((rows & other).sum() <= min(rows.sum(), other.sum()) / 2 for other in listed):
            yield _Finding(candidate, rows, *outcomes.test(candidate, rows))
            listed.append(rows)

"""Thresholds with a guarantee on new rows: Learn then Test, and order statistics.

`alpha` is the chance, over the labelled rows, that a guarantee fails.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import bdtrc, expit, logit, rel_entr

from skbacon._core.arrays import Array
from skbacon._core.logistic import fit_intercept
from skbacon._decisions.bounds import (
    error_p_values,
    largest_group,
    miss_p_values,
    rows_needed_without_errors,
)

# The error bounds whose reach is reported.
ERROR_BOUNDS = 0.001, 0.002, 0.005, 0.01, 0.02, 0.03, 0.05, 0.1, 0.15, 0.2, 0.3, 0.4, 0.5
# The share of the rows that plan the tests, and the fewest that are worth setting aside.
_PLANNING_SHARE = 0.1
_MIN_PLANNING_ROWS = 10
_N_THRESHOLDS = 500
# A threshold lies this far under a quantile, so that rounding cannot move tied rows across it.
_QUANTILE_MARGIN = 1e-6
# This share of alpha starts at the threshold that the probabilities make likeliest to pass. The
# rest is spread over some other starts, in case they are not calibrated.
_MAIN_SHARE = 0.75
_N_OTHER_STARTS = 4
# A threshold that takes under this share of the right rows is no sign that a bound is in reach.
_MIN_USEFUL_SHARE = 0.1
# How far float32 may move a probability: in its log odds, and as a share of itself.
_LOG_ODDS_ROUNDING = 1e-4
_RELATIVE_ROUNDING = 4 * float(np.finfo(np.float32).eps)


class _Plan(NamedTuple):
    """Falling thresholds, and for each what the planning rows expect of the tested ones."""

    thresholds: Array
    n_accepted: Array
    errors: Array


class ThresholdSearch:
    """Finds the lowest threshold above which the error is shown to be under a bound.

    Some rows choose the thresholds and share `alpha` among them, and the others test them.
    `confidence` is that of the predicted class, or with `of_one_class`, one class's probability.
    `groups` are numbered from 0, with no gaps.
    """

    def __init__(
        self,
        confidence: Array,
        is_wrong: Array,
        groups: Array | None,
        alpha: float,
        random: np.random.RandomState,
        *,
        of_one_class: bool = False,
    ) -> None:
        order = np.argsort(-confidence)
        units = order if groups is None else groups[order]
        self._confidence = confidence[order]
        self._is_wrong = is_wrong[order]
        self._groups = None if groups is None else units
        self._alpha = alpha
        self._of_one_class = of_one_class
        self._n_units = int(units.max()) + 1
        # The rows or groups plan in this order.
        self._turns = np.argsort(random.permutation(self._n_units))[units]
        # Few of a group's rows may be of one class, so there only the flagged ones count.
        self._largest = None if of_one_class else largest_group(groups)
        self._plans: dict[int, _Plan] = {}

    def threshold(self, max_error: float) -> float:
        """The lowest that passes, or infinity."""
        n_needed = rows_needed_without_errors(max_error, self._alpha)
        if self._n_units < n_needed:
            return np.inf
        n_planning = min(int(_PLANNING_SHARE * self._n_units), self._n_units - 2 * n_needed)
        is_tested = self._turns >= n_planning
        if np.count_nonzero(~is_tested) < _MIN_PLANNING_ROWS:
            # Two fixed thresholds share alpha. If half of it could not pass, the second gets all.
            is_tested[:] = True
            thresholds = _just_under(np.array([1 - max_error, 0]))
            can_halve = self._n_units >= rows_needed_without_errors(max_error, self._alpha / 2)
            shares = np.array([0.5, 0.5] if can_halve else [0.0, 1.0])
        else:
            if n_planning not in self._plans:
                self._plans[n_planning] = self._plan(~is_tested)
            plan = self._plans[n_planning]
            thresholds = plan.thresholds
            shares = _share_alpha(plan, max_error, n_needed * (self._largest or 1))
        p_values = error_p_values(
            self._is_wrong[is_tested],
            None if self._groups is None else self._groups[is_tested],
            _count_reaching(self._confidence[is_tested], thresholds),
            max_error,
            self._alpha,
            self._largest,
        )
        return _test_in_sequence(thresholds, shares * self._alpha, p_values)

    def coverage(self, threshold: float) -> float:
        """The share of the rows that reach a threshold."""
        return float(np.mean(self._confidence >= threshold))

    def explain_failure(self, max_error: float) -> str:
        """Where no threshold passed, say whether more rows would help, and what these support."""
        sentences = [self._describe_need(max_error)]
        for bound in (each for each in ERROR_BOUNDS if each > max_error):
            share = self.coverage(self.threshold(bound))
            if share:
                option = f"max_error={bound:g} accepts"
                if self._of_one_class:
                    option = f"min_precision={1 - bound:g} flags"
                sentences.append(f"Of these rows, {option} {100 * share:.3g}%.")
                break
        return " ".join(sentences)

    def _describe_need(self, max_error: float) -> str:
        n_rows = len(self._confidence)
        n_accepted = _count_reaching(self._confidence, np.unique(self._confidence))
        # The very surest rows are often all right by chance, however many rows there are.
        n_accepted = n_accepted[n_accepted >= _MIN_USEFUL_SHARE * np.sum(~self._is_wrong)]
        n_wrong = self._is_wrong.cumsum()[n_accepted - 1]
        errors = n_wrong / n_accepted
        n_needed = rows_needed_without_errors(max_error, self._alpha)
        surest = f"its surest rows are wrong {100 * errors.min():.3g}% of the time"
        if bdtrc(n_wrong - 1, n_accepted, max_error).max() <= self._alpha:
            return f"That is out of reach for this model, since even {surest}."
        verb = "flagged" if self._of_one_class else "accepted"
        need = f"It takes at least {n_needed:,} {verb} rows, even with no error."
        if self._groups is not None:
            need = (
                f"It takes at least {n_needed:,} groups with {verb} rows, even with no error, and "
                f"more if their sizes differ. There are {self._n_units:,}."
            )
        # By Chernoff's bound on the binomial tail, where one more error would still do.
        divergence = rel_entr(errors, max_error) + rel_entr(1 - errors, 1 - max_error)
        is_under = n_wrong + 1 < max_error * n_accepted
        evidence = (n_accepted * divergence).max(where=is_under, initial=0)
        if not evidence and errors.min():
            return f"{need} It may be out of reach, since {surest}."
        if not evidence or self._groups is not None:
            return need
        n_more = max(np.ceil(-np.log(self._alpha) / evidence * n_rows), n_rows + 1)
        return f"{need} About {n_more:,.0f} rows or more like these are needed."

    def _plan(self, is_planning: Array) -> _Plan:
        confidence = self._confidence[is_planning]
        if self._of_one_class:
            thresholds, errors = _plan_for_one_class(confidence, self._is_wrong[is_planning])
        else:
            thresholds, errors = _plan_for_top_class(confidence)
        n_accepted = _count_reaching(confidence, thresholds)
        return _Plan(
            thresholds,
            n_accepted * np.count_nonzero(~is_planning) / len(confidence),
            errors.cumsum()[n_accepted - 1] / n_accepted,
        )


def recall_threshold(proba: Array, groups: Array | None, recall: float, alpha: float) -> float:
    """From the probabilities that some rows of a class gave that class: Wilks's tolerance limit.

    With probability 1 − `alpha`, a share `recall` of the class reaches it. It is 0 if the rows
    are too few.
    """
    rising = None if groups is None else groups[np.argsort(proba)]
    p_values = miss_p_values(rising, len(proba), 1 - recall, alpha)
    return order_statistic_threshold(proba, int(np.sum(p_values <= alpha)))


def order_statistic_threshold(proba: Array, rank: int) -> float:
    """A threshold just under the `rank`-th lowest probability, or 0 for a rank under 1."""
    return float(_just_under(np.partition(proba, rank - 1)[rank - 1])) if rank > 0 else 0.0


def _count_reaching(falling: Array, thresholds: Array) -> Array:
    return np.asarray(np.searchsorted(-falling, -thresholds, side="right"))


def _plan_for_top_class(confidence: Array) -> tuple[Array, Array]:
    """Falling thresholds, down to accepting every row, and each row's expected error."""
    quantiles = np.quantile(confidence, np.linspace(0, 1, _N_THRESHOLDS))
    lowered = quantiles - np.minimum(_QUANTILE_MARGIN, (1 - quantiles) / 2)
    return np.unique(np.r_[0, lowered].clip(0))[::-1], 1 - confidence


def _plan_for_one_class(proba: Array, is_wrong: Array) -> tuple[Array, Array]:
    """The same for one class. It may be rare, so the thresholds are densest at the top."""
    levels = 1 - np.geomspace(1 / len(proba), 1, _N_THRESHOLDS)
    thresholds = _just_under(np.quantile(proba, levels, method="higher"))
    # Class weights in training may have raised its probabilities, so their intercept is refitted.
    log_odds = logit(proba.clip(1e-15, 1 - 1e-15))
    n_right = (np.sum(~is_wrong) + 0.5) * len(proba) / (len(proba) + 1)
    errors = expit(-log_odds - fit_intercept(log_odds, n_right))
    return np.unique(np.r_[0, thresholds])[::-1], errors


def _share_alpha(plan: _Plan, max_error: float, n_needed: int) -> Array:
    """Each threshold's share of alpha, from the errors that the planning rows expect."""
    n_accepted = plan.n_accepted
    fewest = min(2 * n_needed, n_accepted[-1])
    margins = (max_error - plan.errors) * np.sqrt(n_accepted)
    margins[n_accepted < fewest] = -np.inf

    shares = np.zeros(len(n_accepted))
    shares[margins.argmax()] = _MAIN_SHARE
    counts = np.geomspace(fewest, n_accepted[-1], _N_OTHER_STARTS)
    other_starts = np.searchsorted(n_accepted, counts * (1 - 1e-9))
    np.add.at(shares, other_starts, (1 - _MAIN_SHARE) / _N_OTHER_STARTS)
    return shares


def _test_in_sequence(thresholds: Array, alphas: Array, p_values: Array) -> float:
    """The lowest threshold whose test passes. One that passes hands its level on."""
    lowest = np.inf
    level = 0.0
    starts = np.flatnonzero(alphas)
    for start, stop in zip(starts, [*starts[1:], len(alphas)], strict=True):
        level += alphas[start]
        n_passed = np.logical_and.accumulate(p_values[start:stop] <= level).sum()
        if n_passed:
            lowest = float(thresholds[start + n_passed - 1])
        if start + n_passed < stop:
            level = 0.0
    return lowest


def _just_under(proba: Array) -> Array:
    """Thresholds that these probabilities reach, also when an export computes them in float32."""
    proba = np.minimum(proba, 1, dtype=np.float64)
    return np.asarray(proba * (1 - _LOG_ODDS_ROUNDING * (1 - proba) - _RELATIVE_ROUNDING))

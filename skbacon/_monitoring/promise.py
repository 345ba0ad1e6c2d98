"""Watch whether a decision rule keeps its promise on the rows that it serves."""

import numpy as np

from skbacon._core.arrays import Array
from skbacon._core.chunks import sum_by
from skbacon._core.description import Rule
from skbacon._core.labels import find_label
from skbacon._monitoring.alarm import SequentialTest
from skbacon._monitoring.estimates import LabelledRows, share_ratio
from skbacon._monitoring.intervals import Ratio
from skbacon._monitoring.predictions import Predictions

# The faults multiply the odds of a failure by these. A slight excess does not count as one.
_ODDS_RATIOS = np.array([1.25, 1.6, 2.5, 5, 12])


class PromiseTest(SequentialTest):
    """A test that a rule fails on no more rows than it promised.

    Each fault bets on the failures, which for a uniform sample is their likelihood ratio. A row's
    stake is in proportion to the rows that it stands for, so that no way of drawing them pays.
    """

    def __init__(self, rule: Rule, classes: Array, level: float) -> None:
        assert rule.promise is not None
        self.promise = rule.promise
        self._rule = rule
        self._classes = classes
        bound = self.promise.bound
        self._allowed = bound if self.promise.kind == "error" else 1 - bound
        # A row of faults for all the rows together, and then one for each class.
        n_parts = len(classes) * self.promise.per_class
        shares = np.r_[0.5, np.full(n_parts, 0.5 / n_parts)] if n_parts else np.ones(1)
        super().__init__(np.log(shares / len(_ODDS_RATIOS)).repeat(len(_ODDS_RATIOS)), level)
        self._outputs: list[Array] = []
        self._covered: list[Array] = []

    @property
    def worst_class(self) -> object:
        """The class whose own coverage is broken, or None if the fault is not one class's."""
        part = self._log_posterior().argmax() // len(_ODDS_RATIOS)
        return self._classes[part - 1] if part else None

    def add_rows(self, proba: Array, labelled: Array, truth: Array) -> None:
        """Keep a number of the rule's output for each of some rows. `labelled` are among them."""
        if self.promise.label is not None:  # The flagged rows are those predicted as the label.
            return
        output = np.asarray(self._rule.function(self._rule.state, proba.astype(np.float64)))
        if self.promise.kind == "coverage":
            self._covered.append(output[labelled, truth])
            output = proba.sum(1, where=output)
        self._outputs.append(output)

    def judge_period(self, predictions: Predictions, labelled: LabelledRows) -> dict[str, Ratio]:
        """End the period whose rows were added. Return its metric, unless a class's has that."""
        kind = self.promise.kind
        rows = labelled.numbers
        predicted = predictions.predicted[rows]
        has_failed = predicted != labelled.truth
        ratios = {}
        if kind == "error":
            is_accepted = np.concatenate(self._outputs)
            is_counted = is_accepted[rows]
            ratios[kind] = share_ratio(
                is_accepted, 1 - predictions.confidence, labelled, has_failed
            )
        elif kind == "coverage":
            claimed = np.concatenate(self._outputs)
            is_covered = np.concatenate(self._covered)
            has_failed = ~is_covered
            is_counted = np.ones(len(rows), bool)
            ratios[kind] = share_ratio(np.ones(len(claimed), bool), claimed, labelled, is_covered)
        else:
            is_counted = (labelled.truth if kind == "recall" else predicted) == predictions.positive
        self._outputs = []
        self._covered = []

        stakes = _stakes(labelled, len(predictions.top))
        if stakes.any():
            self._bet(stakes * is_counted * (has_failed - self._allowed), labelled.truth)
        self.end_period()
        return ratios

    def _bet(self, excess: Array, truth: Array) -> None:
        bets = (_ODDS_RATIOS - 1) / (1 + (_ODDS_RATIOS - 1) * self._allowed)
        log_ratios = np.log1p(np.outer(excess, bets))
        totals = [log_ratios.sum(0)]
        if self.promise.per_class:
            totals.append(sum_by(truth, log_ratios, len(self._classes)).ravel())
        self.add_log_ratios(np.concatenate(totals))


def promised_column(rule: Rule | None, classes: Array, positive: int | None) -> int | None:
    """The column of the positive class, which is the one that a rule flags if there is one."""
    if rule is None or rule.promise is None or rule.promise.label is None:
        return positive
    flagged = find_label(rule.promise.label, classes, "pos_label")
    if positive not in (None, flagged):
        raise ValueError(
            f"The rule promises the {rule.promise.kind} of class {classes[flagged]}, so that is "
            "the positive one. Name no other."
        )
    return flagged


def _stakes(labelled: LabelledRows, n_rows: int) -> Array:
    """The rows that each label stands for, itself included, as a share of the largest number."""
    n_unlabelled = n_rows - len(labelled.numbers)
    others = labelled.weights()
    if not others.any():
        return np.full(len(others), float(n_unlabelled == 0))
    counts = 1 + others * n_unlabelled / others.sum()
    return np.asarray(counts / counts.max())

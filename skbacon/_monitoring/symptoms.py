"""Faults of a log that calibrating cannot repair, and that the alarm may miss or misname."""

import numpy as np

from skbacon._core.arrays import Array
from skbacon._monitoring.alarm import MOST_CARRIED, MOST_LOG_RATIO
from skbacon._monitoring.predictions import Predictions
from skbacon._shift.labels import look_picked

# Right probabilities lose to a constant by this likelihood ratio at most once in so many looks.
_UNRANKED = 100
# Stuck scores: nine rows in ten span less than this share of what the middle half once did.
_NARROW = 0.25
# The rows that it takes to measure a spread, and to say that there never was one.
_FEWEST_ROWS, _FEWEST_EQUAL = 30, 100


class Symptoms:
    """Takes the periods in order, and says what holds at the latest."""

    def __init__(self) -> None:
        self.is_stuck = self.is_unranked = self.has_picked_labels = False
        self._first_spread: float | None = None
        self._has_varied, self._log_ratio = False, 0.0
        self._truth, self._own = np.empty(0, int), np.empty(0)

    def add_rows(self, predictions: Predictions) -> None:
        """See whether the scores still tell the rows apart."""
        if len(predictions.top) < _FEWEST_ROWS:
            return
        doubt = np.log(np.maximum(1 - predictions.top, 1e-15))
        # Sure rows of different classes differ too.
        is_usual = predictions.predicted == np.bincount(predictions.predicted).argmax()
        places = np.where(is_usual, doubt, -doubt)
        lowest, low, high, highest = np.quantile(places, [0.05, 0.25, 0.75, 0.95])
        if self._first_spread is None:
            self._first_spread = high - low
        self._has_varied |= bool(np.ptp(places) > 1e-4)
        self.is_stuck = highest - lowest < _NARROW * self._first_spread or (
            not self._has_varied and len(places) >= _FEWEST_EQUAL
        )

    def add_labels(self, truth: Array, own: Array, mean: Array, is_partial: bool) -> None:
        """Weigh the labels' `own` probabilities against the period's `mean` of each class."""
        if not len(truth):
            return
        # Page's cumulative sum, so that earlier good periods do not hide a new fault.
        ratios = np.log(mean[truth] + 1e-30) - np.log(own + 1e-30)
        carried = np.clip(self._log_ratio, 0, np.log(MOST_CARRIED))
        self._log_ratio = carried + np.minimum(ratios, MOST_LOG_RATIO).sum()
        self.is_unranked = self._log_ratio >= np.log(_UNRANKED)

        # A few events a period show only together.
        if (self._truth == truth[0]).all() and (truth == truth[0]).all():
            truth, own = np.r_[self._truth, truth], np.r_[self._own, own]
        self._truth, self._own = truth, own
        self.has_picked_labels = is_partial and look_picked(truth, own)

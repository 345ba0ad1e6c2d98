"""A sequential test that the labels follow the model's probabilities.

The evidence is a likelihood ratio, averaged over some faults and over the periods in which one
may have begun. While the probabilities are right it is a supermartingale, so it ever reaches
1 / alpha with a chance of at most alpha (Ville's inequality). Each label is judged given its own
row, so the rows may be chosen in any way that does not look at their labels.
"""

import numpy as np

from skbacon._core.arrays import Array

# The faults are powers of the probabilities, and shifts of one class's log odds. None is slight,
# so the small errors of any fitted model speak against them, however many labels come.
_POWERS = np.array([0.15, 0.4, 0.65, 1.5, 2.5])
_SHIFTS = np.array([-2.5, -1.3, -0.6, 0.6, 1.3, 2.5])
# No label counts for more than this, since it may be a slip.
MOST_LOG_RATIO = 3.0
# Half of the prior for a fault's start lies on this many first periods. It must not depend on the
# log's length, or a new period would change the verdict on old ones.
_HORIZON = 20
# No more evidence than this is carried into the next period, so that a repair shows in time.
MOST_CARRIED = 1000


class Alarm:
    """Takes the labelled rows of one period after another."""

    def __init__(self, classes: Array, positive: int | None, level: float) -> None:
        self._columns = np.arange(len(classes))
        if len(classes) == 2:
            self._columns = np.array([1 if positive is None else positive])
        self._causes = ["overconfident" if power < 1 else "underconfident" for power in _POWERS]
        self._causes += [
            f"too {'low' if shift > 0 else 'high'} for class {label}"
            for shift in _SHIFTS
            for label in classes[self._columns]
        ]
        sizes = np.array([len(_POWERS), len(self._causes) - len(_POWERS)])
        self._log_prior = -np.log(2 * sizes).repeat(sizes)
        self._log_ratios = np.full(sizes.sum(), -np.inf)
        self._threshold, self._n_periods, self._has_labels = 1 / (1 - level), 0, False
        self.evidence, self.is_on = 0.0, False

    @property
    def cause(self) -> str:
        """The likeliest fault of the probabilities, while the alarm is on."""
        return self._causes[(self._log_ratios + self._log_prior).argmax()] if self.is_on else ""

    def add(self, proba: Array, truth: Array) -> None:
        """Weigh some of the period's labelled rows."""
        if not len(truth):
            return
        if not self._has_labels:
            self._begin_period()
        proba = np.maximum(np.ascontiguousarray(proba.T), 1e-30, dtype=np.float64)
        proba /= proba.sum(0)
        log_proba = np.log(proba)
        own = log_proba[truth, np.arange(len(truth))]
        powered = [(b - 1) * own - np.log(np.exp(b * log_proba).sum(0)) for b in _POWERS]
        counts = np.bincount(truth, minlength=len(proba))[self._columns]
        shares = proba[self._columns]
        shifted = [b * counts - np.log(1 + np.expm1(b) * shares).sum(1) for b in _SHIFTS]
        self._log_ratios += np.concatenate([np.minimum(powered, MOST_LOG_RATIO).sum(1), *shifted])

    def end_period(self) -> None:
        """Give the verdict. Once on, the alarm stays on until the evidence is gone."""
        self.evidence = float(np.exp(min(self._log_evidence(), 700)))
        self.is_on = self.evidence >= (1 if self.is_on else self._threshold)
        self._has_labels = False

    def _begin_period(self) -> None:
        """Allow for a fault that begins now."""
        most = max(MOST_CARRIED, self._threshold)
        self._log_ratios -= max(self._log_evidence() - np.log(most), 0)
        later = _HORIZON + self._n_periods
        self._log_ratios = np.logaddexp(self._log_ratios, np.log(_HORIZON / later / (later + 1)))
        self._n_periods, self._has_labels = self._n_periods + 1, True

    def _log_evidence(self) -> float:
        return float(np.logaddexp.reduce(self._log_ratios + self._log_prior))

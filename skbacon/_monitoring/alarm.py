"""The alarm on a log's labels, and checks for the faults that it may miss or misname."""

import numpy as np

from skbacon._core.arrays import Array
from skbacon._core.chunks import sum_by
from skbacon._monitoring.predictions import Predictions
from skbacon._shift.correction import look_picked

# The alternatives to the model are powers of its probabilities, and shifts of one class's log
# odds. All are far from the model, so its small errors raise no alarm however many labels come.
_POWERS = np.array([0.15, 0.4, 0.65, 1.5, 2.5])
_SHIFTS = np.array([-2.5, -1.3, -0.6, 0.6, 1.3, 2.5])
# The most that one label adds to a log likelihood ratio, since the label may be a mistake.
_MAX_LOG_RATIO = 3.0
# Swapped classes only name a fault. Each pair is followed, so there must not be too many.
_MAX_CLASSES_TO_PAIR = 1000
# The share of labels that a swap leaves as they were, since it may begin within a period.
_UNSWAPPED_SHARE = 0.05
# Half of the prior for a fault's start lies on this many first periods. It must not depend on the
# log's length, or a new period would change the verdict on old ones.
_HORIZON = 20
# No more evidence than this is carried into the next period, so that a repair soon ends the alarm.
MAX_CARRIED_EVIDENCE = 1000

# The likelihood ratio by which a constant must beat the scores. Right probabilities lose by that
# much in at most one period of as many.
_UNRANKED_RATIO = 100
# Scores are stuck if 90% of them span less than this share of their first interquartile range.
_STUCK_SPREAD = 0.25
_MIN_ROWS_FOR_SPREAD = 30
# Scores that have never varied are stuck once a period has this many rows.
_MIN_EQUAL_ROWS = 100


class SequentialTest:
    """A test that may be read after every period.

    The evidence is a likelihood ratio, averaged over some faults and over the periods in which one
    may have begun. While there is no fault it is a supermartingale, so it ever reaches 1 / alpha
    with a chance of at most alpha (Ville's inequality).
    """

    def __init__(self, log_prior: Array, level: float, n_unweighed: int = 0) -> None:
        self.evidence = 0.0
        self.is_on = False
        self._log_prior = log_prior
        # Those of the faults with a prior, and then of others, which are only followed.
        self._log_ratios = np.full(len(log_prior) + n_unweighed, -np.inf)
        self._threshold = 1 / (1 - level)
        self._n_labelled_periods = 0
        self._period_has_labels = False

    def add_log_ratios(self, log_ratios: Array) -> None:
        """Add each fault's log likelihood ratio on some of the period's labelled rows."""
        if not self._period_has_labels:
            self._begin_period()
        self._log_ratios += log_ratios

    def end_period(self) -> None:
        """Give the verdict. Once on, it stays on until the evidence is under 1."""
        self.evidence = float(np.exp(min(self._log_evidence(), 700)))  # More would overflow.
        self.is_on = self.evidence >= (1 if self.is_on else self._threshold)
        self._period_has_labels = False

    def _begin_period(self) -> None:
        """Cap the evidence so far, and add the prior of a fault that begins now."""
        cap = max(MAX_CARRIED_EVIDENCE, self._threshold)
        self._log_ratios -= max(self._log_evidence() - np.log(cap), 0)
        later = _HORIZON + self._n_labelled_periods
        self._log_ratios = np.logaddexp(self._log_ratios, np.log(_HORIZON / later / (later + 1)))
        self._n_labelled_periods += 1
        self._period_has_labels = True

    def _log_posterior(self) -> Array:
        return np.asarray(self._log_ratios[: len(self._log_prior)] + self._log_prior)

    def _log_evidence(self) -> float:
        return float(np.logaddexp.reduce(self._log_posterior()))


class Alarm(SequentialTest):
    """A test that the labels follow the model's probabilities.

    Each label is judged given its own row, so the rows may be chosen in any way that does not look
    at their labels.
    """

    def __init__(self, classes: Array, positive: int | None, level: float) -> None:
        self._classes = classes
        # Of two classes, a shift of one is the opposite shift of the other.
        self._shifted_columns = np.arange(len(classes))
        if len(classes) == 2:
            self._shifted_columns = np.array([1 if positive is None else positive])
        self._causes = ["overconfident" if power < 1 else "underconfident" for power in _POWERS]
        self._causes += [
            f"too {'low' if shift > 0 else 'high'} for class {label}"
            for shift in _SHIFTS
            for label in classes[self._shifted_columns]
        ]
        self._pairs = np.triu_indices(len(classes) * (len(classes) <= _MAX_CLASSES_TO_PAIR), 1)
        # The powers share half of the prior, and the shifts the other half.
        sizes = np.array([len(_POWERS), len(self._causes) - len(_POWERS)])
        super().__init__(-np.log(2 * sizes).repeat(sizes), level, len(self._pairs[0]))

    @property
    def cause(self) -> str:
        """The likeliest fault of the probabilities, while the alarm is on."""
        if not self.is_on:
            return ""
        posterior = self._log_posterior()
        of_swaps = self._log_ratios[len(posterior) :]
        if len(of_swaps) and of_swaps.max() - np.log(2 * len(of_swaps)) > posterior.max():
            first, second = (self._classes[each[of_swaps.argmax()]] for each in self._pairs)
            return f"swapped for classes {first} and {second}"
        return self._causes[posterior.argmax()]

    def add(self, proba: Array, truth: Array) -> None:
        """Add the evidence of some of the period's labelled rows."""
        if not len(truth):
            return
        # With a row for each class, the sums over classes are much faster.
        proba = np.maximum(np.ascontiguousarray(proba.T), 1e-30, dtype=np.float64)
        proba /= proba.sum(0)
        log_proba = np.log(proba)
        of_labels = log_proba[truth, np.arange(len(truth))]
        by_power = [
            (power - 1) * of_labels - np.log(np.exp(power * log_proba).sum(0)) for power in _POWERS
        ]
        counts = np.bincount(truth, minlength=len(proba))[self._shifted_columns]
        shares = proba[self._shifted_columns]
        by_shift = [
            shift * counts - np.log(1 + np.expm1(shift) * shares).sum(1) for shift in _SHIFTS
        ]
        capped = np.minimum(by_power, _MAX_LOG_RATIO).sum(1)
        self.add_log_ratios(np.concatenate([capped, *by_shift, self._by_swap(proba, truth)]))

    def _by_swap(self, proba: Array, truth: Array) -> Array:
        """The log likelihood ratio of exchanging each pair of classes' probabilities."""
        first, second = self._pairs
        if not len(first):
            return np.empty(0)
        ratios = proba / proba[truth, np.arange(len(truth))]
        log_ratios = np.log(_UNSWAPPED_SHARE + (1 - _UNSWAPPED_SHARE) * ratios)
        totals = sum_by(truth, np.minimum(log_ratios, _MAX_LOG_RATIO).T, len(proba))
        return np.asarray(totals[first, second] + totals[second, first])


class Diagnostics:
    """Faults that calibrating cannot repair. Takes the periods in order, and describes the last."""

    def __init__(self) -> None:
        # Nearly all rows get the same score.
        self.is_stuck = False
        # A constant predicts the labels better than the scores do.
        self.is_unranked = False
        # The labels are all of one improbable class, as when only events are recorded.
        self.has_selected_labels = False
        self._first_spread: float | None = None
        self._has_varied = False
        self._log_ratio = 0.0
        self._truth = np.empty(0, int)
        self._label_proba = np.empty(0)

    def add_rows(self, predictions: Predictions) -> None:
        """Check whether the scores still tell the rows apart."""
        if len(predictions.top) < _MIN_ROWS_FOR_SPREAD:
            return
        log_error = np.log(np.maximum(1 - predictions.top, 1e-15))
        # The sign keeps equally confident rows of different classes apart.
        is_commonest = predictions.predicted == np.bincount(predictions.predicted).argmax()
        scores = np.where(is_commonest, log_error, -log_error)
        # These are np.quantile's, in a fraction of its time.
        places = np.array([0.05, 0.25, 0.75, 0.95]) * (len(scores) - 1)
        lowest, low, high, highest = np.interp(places, np.arange(len(scores)), np.sort(scores))
        if self._first_spread is None:
            self._first_spread = high - low
        self._has_varied |= bool(np.ptp(scores) > 1e-4)
        has_narrowed = highest - lowest < _STUCK_SPREAD * self._first_spread
        is_constant = not self._has_varied and len(scores) >= _MIN_EQUAL_ROWS
        self.is_stuck = has_narrowed or is_constant

    def add_labels(
        self, truth: Array, label_proba: Array, mean_proba: Array, *, has_unlabelled_rows: bool
    ) -> None:
        """Compare each label's probability in its own row with its class's mean in the period."""
        if not len(truth):
            return
        # Page's cumulative sum, so that earlier good periods do not hide a new fault.
        log_ratios = np.log(mean_proba[truth] + 1e-30) - np.log(label_proba + 1e-30)
        carried = np.clip(self._log_ratio, 0, np.log(MAX_CARRIED_EVIDENCE))
        self._log_ratio = carried + np.minimum(log_ratios, _MAX_LOG_RATIO).sum()
        self.is_unranked = self._log_ratio >= np.log(_UNRANKED_RATIO)

        # One period's few labels may be of one class by chance, so a run of such is pooled.
        if (self._truth == truth[0]).all() and (truth == truth[0]).all():
            truth = np.r_[self._truth, truth]
            label_proba = np.r_[self._label_proba, label_proba]
        self._truth = truth
        self._label_proba = label_proba
        self.has_selected_labels = has_unlabelled_rows and look_picked(truth, label_proba)

"""Estimate a model's performance on many rows from the labels of a few.

The rows are cut into strata of like probability, and the labels estimate each stratum's outcomes.
The model only orders the rows, so a wrong one widens the intervals and does not lower coverage.
"""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from skbacon._core.arrays import Array, to_numpy
from skbacon._core.chunks import count_rows
from skbacon._core.design_effect import effective_size
from skbacon._core.labels import as_labels, find_columns
from skbacon._core.naming import public
from skbacon._core.pairing import check_same_rows
from skbacon._core.validation import as_floats, check_fraction
from skbacon._monitoring.intervals import Ratio, ratio_intervals
from skbacon._monitoring.predictions import Predictions, read_predictions

# Fewer chosen rows than this may well all be unsure ones, so they stand only for themselves.
_MIN_CHOSEN = 5
# The loss of a row whose class had no probability, with scikit-learn's floor.
_MAX_LOSS = float(-np.log(np.finfo(float).eps))
# More strata than this gain nothing.
_MAX_STRATA = 6
# Each stratum after the first takes this many labels, so that its variance can be estimated.
_LABELS_PER_STRATUM = 20


@public
def estimate_performance(
    y_proba: ArrayLike,
    rows: ArrayLike,
    y_true: ArrayLike,
    *,
    chances: ArrayLike | None = None,
    y_pred: ArrayLike | None = None,
    pos_label: Any = None,
    labels: ArrayLike | None = None,
    confidence_level: float = 0.95,
) -> pd.DataFrame:
    """Estimate the metrics of all the rows from the labels of a random few, with intervals.

    The intervals hold however wrong `y_proba` is, and a good model makes them narrower. They
    are for these very rows, so they close as the last row gets its label.

    The labelled rows must be drawn at random, by :func:`choose_rows_to_label` or uniformly.
    Labels that the model was fitted on, as by ``add_labels``, or that people chose, such as
    complaints, cannot also serve as the test.

    Parameters
    ----------
    y_proba : array-like of shape (n_samples, n_classes) or (n_samples,)
        Any classifier's probabilities for all the rows. A vector is that of `pos_label`, or else
        of the second of two classes.
    rows : array-like of int
        The distinct numbers of the labelled rows, from 0.
    y_true : array-like of the shape of `rows`
        Their labels.
    chances : array-like of the shape of `rows`, default=None
        The chance that each had of being drawn. By default they are a uniform sample.
    y_pred : array-like of shape (n_samples,), default=None
        The decisions to be judged. By default, the likeliest classes.
    pos_label : label, default=None
        Also estimate the precision, recall, F1 and prevalence of this class.
    labels : array-like of shape (n_classes,), default=None
        The label of each column, such as ``model.classes_``.
    confidence_level : float, default=0.95
        Of each interval.

    Returns
    -------
    DataFrame
        The columns ``estimate``, ``low`` and ``high``, for ``accuracy`` and ``log_loss``, and with
        `pos_label` for ``precision``, ``recall``, ``f1`` and ``prevalence``. Where the labels say
        nothing, the estimate is the model's own expectation, and the interval is as wide as can be.
        Where they say little, precision, recall and F1 lean on that expectation.

    Examples
    --------
    >>> import numpy as np
    >>> from skbacon import choose_rows_to_label, estimate_performance
    >>> random = np.random.default_rng(0)
    >>> proba = random.beta(0.3, 0.3, 5000)
    >>> y = random.random(5000) < 0.15 + 0.7 * proba  # The model is overconfident.
    >>> rows, chances = choose_rows_to_label(proba, 200, random_state=0)
    >>> table = estimate_performance(proba, rows, y[rows], chances=chances)
    >>> table.loc["accuracy"].round(2).tolist(), np.mean((proba > 0.5) == y).round(2).item()
    ([0.79, 0.73, 0.84], 0.77)
    """
    check_fraction("confidence_level", confidence_level)
    check_same_rows(rows, y_true, chances)
    y = as_labels(y_true, name="y_true")
    rows = _read_rows(rows, count_rows(y_proba))
    if len(y) != len(rows):
        raise ValueError(
            f"y_true has {len(y)} labels for {len(rows)} rows. Give those of `rows` alone, in "
            "their order."
        )
    proba, predictions, labels = read_predictions(y_proba, y, y_pred, pos_label, labels, rows)
    truth = find_columns(y, labels, "y_true")
    chances = None if chances is None else read_chances(chances, len(rows))
    ratios = make_ratios(predictions, LabelledRows(rows, truth, proba[rows, truth], chances))
    intervals = ratio_intervals(list(ratios.values()), confidence_level)
    return pd.DataFrame(intervals, pd.Index(ratios, name="metric"), ["estimate", "low", "high"])


def _read_rows(rows: ArrayLike, n_rows: int) -> Array:
    values = np.asarray(to_numpy(rows))
    if values.ndim != 1 or (len(values) and values.dtype.kind not in "iu"):
        raise ValueError("rows must be a vector of row numbers. For a mask, use np.flatnonzero.")
    wrong = values[(values < 0) | (values >= n_rows)]
    if len(wrong):
        raise ValueError(
            f"rows has {wrong[0]}, but y_proba has rows 0 to {n_rows - 1}. It must cover all the "
            "rows, labelled or not."
        )
    if len(np.unique(values)) < len(values):
        raise ValueError("rows repeats a row. Draw them without replacement.")
    return values.astype(np.intp)


def read_chances(chances: ArrayLike, n_rows: int) -> Array:
    """Check the chances of the labelled rows."""
    values = as_floats(chances, "chances").astype(np.float64)
    if values.shape != (n_rows,):
        raise ValueError(f"chances has shape {values.shape}. Give one for each of {n_rows} rows.")
    wrong = values[~((values > 0) & (values <= 1))]
    if len(wrong):
        raise ValueError(
            f"chances must be above 0 and at most 1, got {wrong[0]:g}. Pass those that "
            "choose_rows_to_label gave, and not weights."
        )
    return values


class LabelledRows(NamedTuple):
    """The rows that have labels."""

    numbers: Array
    # The column of each label, and the probability that the model gave it.
    truth: Array
    label_proba: Array
    # The chance that each had of being drawn, or None for a uniform sample.
    chances: Array | None

    def weights(self) -> Array:
        """How many unlabelled rows each label stands for, up to a common factor."""
        if self.chances is None:
            return np.ones(len(self.numbers))
        weights = 1 / self.chances - 1
        return weights if np.count_nonzero(weights) >= _MIN_CHOSEN else np.zeros(len(weights))


class _Strata(NamedTuple):
    """An outcome's total in each stratum is ``known + scale * share``, for a share in [0, 1]."""

    # The total of the labelled rows.
    known: Array
    # The unlabelled rows' total if their share is 1.
    scale: Array
    share: Array
    # The share is as precise as that of a simple random sample of this size.
    n_effective: Array

    def total(self, factors: Any, constant: float = 0.0) -> Array:
        """The coefficients of `constant` plus the strata's totals, each times its factor."""
        return np.concatenate([[constant + (factors * self.known).sum()], factors * self.scale])

    def ratio(self, numerator: Array, denominator: Array, estimate: float = np.nan) -> Ratio:
        """The ratio of two such totals."""
        return Ratio(numerator, denominator, self.share, self.n_effective, estimate)

    def mean(self, n_rows: int, constant: float = 0.0) -> Ratio:
        """The mean outcome of all the rows, after `constant` is added to their total."""
        return self.ratio(self.total(1.0, constant), self.total(0.0, n_rows))


def make_ratios(predictions: Predictions, labelled: LabelledRows) -> dict[str, Ratio]:
    """Each metric, in terms of the unknown shares of some strata."""
    rows = labelled.numbers
    n_rows = len(predictions.top)
    weights = labelled.weights()

    is_right = predictions.predicted[rows] == labelled.truth
    accuracy = _estimate_strata(predictions.confidence, rows, weights, is_right)

    # A row's loss is at least that of its likeliest class. Only what an error adds is estimated.
    least_loss = _loss(predictions.top)
    error_proba = np.maximum(1 - predictions.top, 0)
    usual_excess = np.maximum(_loss(error_proba / (predictions.n_classes - 1)) - least_loss, 0)
    excess = np.maximum(_loss(labelled.label_proba) - least_loss[rows], 0)
    loss = _estimate_strata(error_proba, rows, weights, excess, usual_excess)

    ratios = {"accuracy": accuracy.mean(n_rows), "log_loss": loss.mean(n_rows, least_loss.sum())}
    if predictions.positive is not None:
        ratios |= _positive_class_ratios(predictions, labelled, weights)
    return ratios


def share_ratio(is_member: Array, claimed: Array, labelled: LabelledRows, outcome: Array) -> Ratio:
    """The share of some rows that have an outcome, whose chance in each row is `claimed`."""
    members = np.flatnonzero(is_member)
    is_within = is_member[labelled.numbers]
    places = members.searchsorted(labelled.numbers[is_within])
    weights = labelled.weights()[is_within]
    strata = _estimate_strata(claimed[members], places, weights, outcome[is_within])
    return strata.mean(len(members))


def _positive_class_ratios(
    predictions: Predictions, labelled: LabelledRows, weights: Array
) -> dict[str, Ratio]:
    """Precision, recall, F1 and prevalence, from the positives among flagged and other rows."""

    def count_positives(is_member: Array) -> tuple[_Strata, float]:
        members = np.flatnonzero(is_member)
        is_within = is_member[labelled.numbers]
        is_positive = labelled.truth[is_within] == predictions.positive
        risk = predictions.risk[members]
        places = members.searchsorted(labelled.numbers[is_within])
        strata = _estimate_strata(risk, places, weights[is_within], is_positive)
        return strata, _shrunk_total(strata, np.delete(risk, places).sum())

    is_flagged = predictions.predicted == predictions.positive
    n_flagged = is_flagged.sum()
    flagged, n_hits = count_positives(is_flagged)
    unflagged, n_missed = count_positives(~is_flagged)
    strata = _Strata(*map(np.concatenate, zip(flagged, unflagged, strict=True)))
    hits = strata.total(np.arange(len(strata.share)) < len(flagged.share))

    # By the labels alone, recall would be 1 whenever they happen to hold no missed row. So the
    # estimates come from the shrunk totals.
    n_positive = max(n_hits + n_missed, 1e-300)
    precision = n_hits / max(n_flagged, 1)
    recall = n_hits / n_positive
    f1 = 2 * n_hits / (n_positive + n_flagged)
    return {
        "precision": strata.ratio(hits, strata.total(0.0, n_flagged), precision),
        "recall": strata.ratio(hits, strata.total(1.0), recall),
        "f1": strata.ratio(2 * hits, strata.total(1.0, n_flagged), f1),
        "prevalence": strata.mean(len(is_flagged)),
    }


def _loss(proba: Array) -> Array:
    return np.asarray(-np.log(np.maximum(proba, np.exp(-_MAX_LOSS), dtype=np.float64)))


def _estimate_strata(
    proba: Array, rows: Array, weights: Array, outcome: Array, size: Array | None = None
) -> _Strata:
    """Estimate an outcome from the labelled `rows`, which have these `weights`.

    The model gives each row's outcome the probability `proba`. It is 0 or 1, or with `size`, a
    loss that is about that size where there is one.
    """
    if not weights.any():
        return _unsampled_stratum(proba, rows, outcome, size)
    stratum = _stratify(proba, np.sort(proba[rows[weights > 0]]))
    counts = np.bincount(stratum)
    of_labelled = stratum[rows]

    def total(values: Array | None) -> Array:
        return np.bincount(of_labelled, values, len(counts))

    n_labelled = total(None)
    n_unlabelled = counts - n_labelled
    weights = weights / total(weights)[of_labelled]
    known = total(outcome)
    mean = total(weights * outcome)
    unit = np.ones(len(counts))
    if size is not None:
        # Treat a loss as either 0 or `unit`. That gives the variance of the losses that were seen,
        # together with one more of the usual size.
        usual = np.bincount(stratum, size**2) / np.bincount(stratum, size).clip(1e-300) + 1e-9
        unit = (total(outcome**2) + usual**2) / (known + usual)
        unit = np.maximum(unit, mean + usual / (1 + n_labelled))
    variance = np.maximum(mean * (unit - mean), 1e-12)
    # Kish's effective size is too large where the heavier rows have the unusual outcomes, so the
    # observed variance of the weighted mean bounds it.
    observed_variance = total((weights * (outcome - mean[of_labelled])) ** 2)
    inverse_size = np.maximum(total(weights**2), observed_variance / variance)
    n_effective = 1 / (inverse_size + 1 / np.maximum(n_unlabelled, 1))
    if size is not None:
        # A loss can exceed its unit, so leave as much room above the mean as below.
        n_effective *= np.maximum(mean**2 / variance, 1)
        unit = np.maximum(unit, 2 * mean)
    return _Strata(known, n_unlabelled * unit, np.minimum(mean / unit, 1), n_effective)


def _unsampled_stratum(proba: Array, rows: Array, outcome: Array, size: Array | None) -> _Strata:
    """One stratum whose labels say nothing of its other rows. The share is the model's own."""
    largest = 1 if size is None else _MAX_LOSS
    expected = proba if size is None else proba * size
    n_unlabelled = len(proba) - len(rows)
    share = (expected.sum() - expected[rows].sum()) / max(n_unlabelled, 1) / largest
    return _Strata(
        known=np.array([outcome.sum()], float),
        scale=np.array([n_unlabelled * largest], float),
        share=np.array([np.clip(share, 0, 1)], float),
        n_effective=np.zeros(1),
    )


def _stratify(proba: Array, drawn: Array) -> Array:
    """Number each row's stratum, so that they hold about equally many of the sorted `drawn`."""
    n_strata = min(1 + len(drawn) // _LABELS_PER_STRATUM, _MAX_STRATA)
    stratum = np.zeros(len(proba), np.uint8)
    for below in {drawn[place * len(drawn) // n_strata - 1] for place in range(1, n_strata)}:
        if below < drawn[-1]:
            above = drawn[drawn.searchsorted(below, "right")]
            stratum += proba >= max((below + above) / 2, np.nextafter(below, above))
    return stratum.astype(np.intp)


def _shrunk_total(strata: _Strata, expected: float) -> float:
    """The total of a 0 or 1 outcome, shrunk toward the `expected` total of the unlabelled rows.

    The model counts only while the labels hold, or should hold, about one event or fewer.
    """
    known = strata.known.sum()
    n_unlabelled = strata.scale.sum()
    if not n_unlabelled:
        return float(known)
    observed = (strata.scale / n_unlabelled) @ strata.share
    claimed = expected / n_unlabelled
    n_labels = effective_size(strata.scale, np.maximum(strata.n_effective, 1e-12))
    rate = max(observed * (1 - observed), claimed * (1 - claimed), abs(observed - claimed))
    n_events = n_labels * rate
    return float(known + n_unlabelled * (observed + (claimed - observed) / (1 + n_events**2)))

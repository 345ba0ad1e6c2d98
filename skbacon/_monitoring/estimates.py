"""Estimate a model's performance on many rows from the labels of a few."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from skbacon._core.arrays import Array, to_numpy
from skbacon._core.labels import as_labels, find_columns
from skbacon._core.naming import public
from skbacon._core.validation import as_floats, check_fraction
from skbacon._monitoring.intervals import Ratio, solve
from skbacon._monitoring.predictions import Predictions, read_predictions
from skbacon._monitoring.strata import MOST_LOSS, Strata, estimate_strata, lean_total

# Fewer chosen rows than this may well all be unsure ones, so they stand only for themselves.
_FEWEST_CHOSEN = 5


class Sample(NamedTuple):
    """The labelled rows."""

    rows: Array
    truth: Array
    # The probability that the model gave the true class.
    own: Array
    chances: Array | None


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
    y = as_labels(y_true, name="y_true")
    proba, predictions, labels = read_predictions(y_proba, y, y_pred, pos_label, labels)
    rows = _read_rows(rows, len(proba))
    if len(y) != len(rows):
        raise ValueError(
            f"y_true has {len(y)} labels for {len(rows)} rows. Give those of `rows` alone, in "
            "their order."
        )
    truth = find_columns(y, labels, "y_true")
    chances = None if chances is None else read_chances(chances, len(rows))
    ratios = make_ratios(predictions, Sample(rows, truth, proba[rows, truth], chances))
    ends = solve(list(ratios.values()), confidence_level)
    return pd.DataFrame(ends, pd.Index(ratios, name="metric"), ["estimate", "low", "high"])


def read_chances(chances: ArrayLike, n_rows: int) -> Array:
    """Check the chances of the labelled rows."""
    values = as_floats(chances, "chances").astype(np.float64)
    if values.shape != (n_rows,):
        raise ValueError(f"chances has shape {values.shape}. Give one for each of {n_rows} rows.")
    if len(wrong := values[~((values > 0) & (values <= 1))]):
        raise ValueError(
            f"chances must be above 0 and at most 1, got {wrong[0]:g}. Pass those that "
            "choose_rows_to_label gave, and not weights."
        )
    return values


def make_ratios(predictions: Predictions, sample: Sample) -> dict[str, Ratio]:
    """Each metric, in terms of the unknown shares of some strata."""
    rows, n_rows = sample.rows, len(predictions.top)
    odds = np.ones(len(rows)) if sample.chances is None else 1 / sample.chances - 1
    if np.count_nonzero(odds) < _FEWEST_CHOSEN and sample.chances is not None:
        odds = np.zeros(len(rows))

    def mean(strata: Strata, constant: float = 0.0) -> Ratio:
        return Ratio(_total(strata, 1.0, constant), _total(strata, 0.0, n_rows), *strata[2:])

    is_right = predictions.predicted[rows] == sample.truth
    ratios = {"accuracy": mean(estimate_strata(predictions.confidence, rows, odds, is_right))}

    # A row's loss is at least that of its likeliest class. An error adds to that.
    least, rest = _loss(predictions.top), np.maximum(1 - predictions.top, 0)
    size = np.maximum(_loss(rest / (predictions.n_classes - 1)) - least, 0)
    excess = np.maximum(_loss(sample.own) - least[rows], 0)
    ratios["log_loss"] = mean(estimate_strata(rest, rows, odds, excess, size), least.sum())
    if predictions.positive is None:
        return ratios

    is_flagged, sides, totals = predictions.predicted == predictions.positive, [], []
    for is_in in is_flagged, ~is_flagged:
        members, mine = np.flatnonzero(is_in), is_in[rows]
        is_positive = sample.truth[mine] == predictions.positive
        risk, places = predictions.risk[members], members.searchsorted(rows[mine])
        sides.append(estimate_strata(risk, places, odds[mine], is_positive))
        totals.append(lean_total(sides[-1], np.delete(risk, places).sum()))
    strata, n_flagged = Strata(*map(np.concatenate, zip(*sides, strict=True))), is_flagged.sum()
    found = _total(strata, np.arange(len(strata.share)) < len(sides[0].share))
    # By the labels alone, recall would be 1 whenever they happen to hold no missed row.
    hits, n_positive = totals[0], max(sum(totals), 1e-300)
    precision, f1 = hits / max(n_flagged, 1), 2 * hits / (n_positive + n_flagged)
    return ratios | {
        "precision": Ratio(found, _total(strata, 0.0, n_flagged), *strata[2:], precision),
        "recall": Ratio(found, _total(strata, 1.0), *strata[2:], hits / n_positive),
        "f1": Ratio(2 * found, _total(strata, 1.0, n_flagged), *strata[2:], f1),
        "prevalence": mean(strata),
    }


def _loss(proba: Array) -> Array:
    return np.asarray(-np.log(np.maximum(proba, np.exp(-MOST_LOSS), dtype=np.float64)))


def _total(strata: Strata, factors: Any, constant: float = 0.0) -> Array:
    """The coefficients of `constant` plus the strata's totals, each times its factor."""
    return np.concatenate([[constant + (factors * strata.known).sum()], factors * strata.scale])


def _read_rows(rows: ArrayLike, n_rows: int) -> Array:
    values = np.asarray(to_numpy(rows))
    if values.ndim != 1 or (len(values) and values.dtype.kind not in "iu"):
        raise ValueError("rows must be a vector of row numbers. For a mask, use np.flatnonzero.")
    if len(wrong := values[(values < 0) | (values >= n_rows)]):
        raise ValueError(
            f"rows has {wrong[0]}, but y_proba has rows 0 to {n_rows - 1}. It must cover all the "
            "rows, labelled or not."
        )
    if len(np.unique(values)) < len(values):
        raise ValueError("rows repeats a row. Draw them without replacement.")
    return values.astype(np.intp)

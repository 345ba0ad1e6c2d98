"""Choose the rows whose labels say the most about a model's performance."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils import check_random_state

from skbacon._core.arrays import Array
from skbacon._core.naming import public
from skbacon._core.validation import check_count
from skbacon._monitoring.predictions import Predictions, read_predictions

# This share of the labels is drawn uniformly, in case the model is sure and wrong.
_UNIFORM_SHARE = 0.4
# A row may change places with those up to this many draws away.
_JITTER = 8


@public
def choose_rows_to_label(
    y_proba: ArrayLike,
    n_rows: int,
    *,
    y_pred: ArrayLike | None = None,
    pos_label: Any = None,
    labels: ArrayLike | None = None,
    random_state: Any = None,
) -> tuple[Array, Array]:
    """Draw the rows to label, so that :func:`estimate_performance` gives narrow intervals.

    Rows that the model is unsure of are likelier to be drawn, and with `pos_label` so are those
    that it flags. Every row has a chance, so that the intervals hold if the model is wrong. Keep
    the chances with the labels: the plain accuracy of these rows is too low.

    Parameters
    ----------
    y_proba : array-like of shape (n_samples, n_classes) or (n_samples,)
        Any classifier's probabilities. A vector is that of `pos_label`, or else of the second of
        two classes.
    n_rows : int
        How many rows to draw, at most all.
    y_pred : array-like of shape (n_samples,), default=None
        The decisions to be judged. By default, the likeliest classes.
    pos_label : label, default=None
        Choose for the precision and recall of this class, and not for accuracy.
    labels : array-like of shape (n_classes,), default=None
        The label of each column, such as ``model.classes_``.
    random_state : int, RandomState or None, default=None
        The seed of the draw.

    Returns
    -------
    rows : ndarray of shape (n_rows,)
        Distinct row numbers. Their order is random, so labelling may stop early.
    chances : ndarray of shape (n_rows,)
        The chance that each had of being drawn.

    Examples
    --------
    >>> from skbacon import choose_rows_to_label
    >>> rows, chances = choose_rows_to_label([0.5] * 100 + [1.0] * 900, 50, random_state=0)
    >>> int((rows < 100).sum()), chances.min().round(2).item(), chances.max().round(2).item()
    (31, 0.02, 0.32)
    """
    check_count("n_rows", n_rows)
    _, predictions, _ = read_predictions(y_proba, np.empty(0), y_pred, pos_label, labels)
    n_samples = len(predictions.top)
    if n_rows > n_samples:
        raise ValueError(f"n_rows={n_rows} is more than the {n_samples} rows of y_proba.")
    return draw_rows(predictions, n_rows, check_random_state(random_state))


def draw_rows(predictions: Predictions, n_rows: int, random: Any) -> tuple[Array, Array]:
    """Sample systematically along the sorted rows, so that every level of confidence is covered."""
    sort_key, deviations = _neyman_allocation(predictions)
    if deviations.any():
        deviations = deviations / deviations.mean()
    chances = _as_chances(_UNIFORM_SHARE + (1 - _UNIFORM_SHARE) * deviations, n_rows)
    certain = np.flatnonzero(chances == 1)
    shuffled = random.permutation(np.flatnonzero(chances < 1))
    order = shuffled[np.argsort(sort_key[shuffled])]
    # A strict order allows only a few samples, and for some labels most of them would mislead.
    order = order[np.argsort(chances[order].cumsum() + random.uniform(0, _JITTER, len(order)))]
    points = random.uniform() + np.arange(n_rows - len(certain))
    drawn = order[np.searchsorted(chances[order].cumsum()[:-1], points, side="right")]
    rows = random.permutation(np.r_[certain, drawn])
    return rows, chances[rows]


def _neyman_allocation(predictions: Predictions) -> tuple[Array, Array]:
    """What to sort by, and the standard deviation that each row's label adds to the estimates."""
    if predictions.positive is None:
        confidence = predictions.confidence.clip(0, 1)
        return confidence, np.sqrt(confidence * (1 - confidence))
    risk = predictions.risk.clip(0, 1)
    is_flagged = predictions.predicted == predictions.positive
    n_positive = max(risk.sum(), 1)
    recall = risk[is_flagged].sum() / n_positive
    # How far a row's label moves precision and recall together.
    of_flagged = 1 / max(is_flagged.sum(), 1) + (1 - recall) / n_positive
    # With nothing flagged, only the prevalence is left to learn.
    of_unflagged = (recall or 1) / n_positive
    influence = np.where(is_flagged, of_flagged, of_unflagged)
    return risk + 2 * is_flagged, influence * np.sqrt(risk * (1 - risk))


def _as_chances(sizes: Array, n_rows: int) -> Array:
    """Chances in proportion to `sizes` that sum to `n_rows`, with none above 1."""
    descending = np.sort(sizes)[::-1]
    # If the k largest are certain, the others share the rest. Too small a k gives too little.
    factors = (n_rows - np.arange(n_rows)) / descending[::-1].cumsum()[::-1][:n_rows]
    chances = sizes * factors.max()
    return np.where(chances > 1 - 1e-9, 1.0, chances)

"""Choose the rows whose labels say the most about a model's performance."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils import check_random_state

from skbacon._core.arrays import Array
from skbacon._core.naming import public
from skbacon._core.validation import check_count
from skbacon._monitoring.predictions import Predictions, read_predictions

# This share of the labels is spread evenly, for the case that the model is sure and wrong.
_EVEN_SHARE = 0.4
# A row may change places with those up to this many draws away.
_SHUFFLE = 8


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
    predictions = read_predictions(y_proba, np.empty(0), y_pred, pos_label, labels)[1]
    if n_rows > (n_samples := len(predictions.top)):
        raise ValueError(f"n_rows={n_rows} is more than the {n_samples} rows of y_proba.")
    return draw_rows(predictions, n_rows, check_random_state(random_state))


def draw_rows(predictions: Predictions, n_rows: int, random: Any) -> tuple[Array, Array]:
    """Sample systematically along the sorted rows, so that every level of confidence is met."""
    key, need = _rank(predictions)
    need = need / need.mean() if need.any() else need
    chances = _scale(_EVEN_SHARE + (1 - _EVEN_SHARE) * need, n_rows)
    shuffled = random.permutation(np.flatnonzero(chances < 1))
    order, certain = shuffled[np.argsort(key[shuffled])], np.flatnonzero(chances == 1)
    # In a strict order only a few samples are possible, and some rows make most of them unlucky.
    order = order[np.argsort(chances[order].cumsum() + random.uniform(0, _SHUFFLE, len(order)))]
    points = random.uniform() + np.arange(n_rows - len(certain))
    drawn = order[np.searchsorted(chances[order].cumsum()[:-1], points, side="right")]
    rows = random.permutation(np.r_[certain, drawn])
    return rows, chances[rows]


def _rank(predictions: Predictions) -> tuple[Array, Array]:
    """What to sort by, and the standard deviation that each row's label adds to the estimates."""
    if predictions.positive is None:
        confidence = predictions.confidence.clip(0, 1)
        return confidence, np.sqrt(confidence * (1 - confidence))
    risk, is_flagged = predictions.risk.clip(0, 1), predictions.predicted == predictions.positive
    n_positive = max(risk.sum(), 1)
    recall = risk[is_flagged].sum() / n_positive
    of_flagged = 1 / max(is_flagged.sum(), 1) + (1 - recall) / n_positive
    # With nothing flagged, only the prevalence is left to learn.
    influence = np.where(is_flagged, of_flagged, (recall or 1) / n_positive)
    return risk + 2 * is_flagged, influence * np.sqrt(risk * (1 - risk))


def _scale(sizes: Array, n_rows: int) -> Array:
    """Chances in proportion to `sizes` that sum to `n_rows`, with none above 1."""
    falling = np.sort(sizes)[::-1]
    # If the k largest are certain, the others share the rest. Too small a k gives too little.
    factors = (n_rows - np.arange(n_rows)) / falling[::-1].cumsum()[::-1][:n_rows]
    chances = sizes * factors.max()
    return np.where(chances > 1 - 1e-9, 1.0, chances)

"""What a calibrator keeps of its rows, so that later rows can be compared with them."""

from typing import NamedTuple, TypedDict

import numpy as np
from scipy import linalg

from skbacon._calibration.geometric.predict import GeometricMap, base_logits
from skbacon._calibration.geometric.spaces import project_all
from skbacon._core.arrays import Array, lengths, log_softmax, row_max, row_sum, softmax
from skbacon._core.chunks import map_rows, row_chunks, sum_by
from skbacon._core.priors import count_shares
from skbacon._core.rows import DECISION, Rows, Step

# Together, the summaries of a row's logits count for this share of its point's variance.
_SUMMARY_WEIGHT = 0.3
# Along the directions in which the class means differ, a change may be one of the priors. They
# are shrunk as if the classes lay this many times farther apart, in variance.
_BETWEEN_CLASS_DAMPING = 30.0
# Enough rows to measure the variance of the points.
_ROWS_FOR_VARIANCE = 500
# Of a row's scaled logits. One far longer row would otherwise hide a drift in its variance.
_MAX_LENGTH = 1000


class Reference(TypedDict):
    """The calibration rows, class by class."""

    counts: Array
    # The mean of the uncorrected probabilities: the shares that they assume.
    shares: Array
    # For each layer, the class means of its vectors.
    means: dict[str, Array]
    # Of the decision vectors within a class, summed over their features.
    variance: float
    # Each class's mean square of the centred logits.
    squares: Array
    # From a row's description to the space of the test, and the class means there.
    transform: Array
    centres: Array
    # The variance that an error in the estimated priors adds along each axis of that space.
    prior_noise: Array


class Summary(NamedTuple):
    """What a calibrator remembers of its rows, with its steps split around its geometric map."""

    reference: Reference
    before: list[Step]
    map: GeometricMap
    after: list[Step]
    # What makes the map's scores from its decision vectors, unless those are the scores.
    weight: Array | None


def fit_reference(state: GeometricMap, rows: Rows, points: Array | None) -> Reference:
    """Summarise the calibration rows. `points` are those of their decision vectors, if any."""
    y = rows.labels
    weights = rows.weights / rows.weights.sum()
    n_classes = rows.n_classes
    shares = count_shares(y, weights * len(y), n_classes)
    totals = np.bincount(y, weights, n_classes)

    def class_means(values: Array) -> Array:
        sums = sum_by(y, values, n_classes, weights)
        # A class with no rows takes the mean of all.
        return np.where(
            totals[:, None] > 0, sums / np.maximum(totals, 1e-300)[:, None], sums.sum(0)
        ).astype(values.dtype)

    logits = base_logits(state, rows.scores)
    summaries = map_rows(summarise_logits, logits)
    scales = 1 / np.maximum(summaries.std(0), 1e-6)
    scaling, centres = np.diag(scales), class_means(summaries) * scales
    if points is not None:
        whitening, means = state["layers"][DECISION]["references"]["whitening"], class_means(points)
        residuals = (points[:_ROWS_FOR_VARIANCE] - means[y[:_ROWS_FOR_VARIANCE]]) @ whitening
        weight = np.sqrt(_SUMMARY_WEIGHT * max(residuals.var(0).sum(), 1) / len(scales))
        scaling = linalg.block_diag(whitening, weight * scaling)
        centres = np.c_[means @ whitening, weight * centres]
    spread = centres - shares @ centres
    between, axes = np.linalg.eigh((spread.T * shares) @ spread)
    damping = 1 / (1 + _BETWEEN_CLASS_DAMPING * np.maximum(between, 0))
    axes *= np.sqrt(damping)

    vectors = vectors_of(rows)
    means_by_layer = {key: class_means(values) for key, values in vectors.items()}
    some, labels = vectors[DECISION][: 10 * _ROWS_FOR_VARIANCE], y[: 10 * _ROWS_FOR_VARIANCE]
    scatter = np.square(some - means_by_layer[DECISION][labels], dtype=np.float64).sum(1)
    return Reference(
        counts=rows.counts,
        shares=np.maximum(_mean_proba(logits, weights), 1e-3 * shares),
        means=means_by_layer,
        variance=float(np.average(scatter, weights=weights[: len(some)])),
        squares=class_means(map_rows(mean_squares, logits))[:, 0],
        transform=(scaling @ axes).astype(logits.dtype),
        centres=(centres @ axes).astype(logits.dtype),
        prior_noise=np.maximum(between, 0) * damping,
    )


def describe(state: GeometricMap, rows: Rows, logits: Array) -> Array:
    """The numbers by which rows are compared: their points, and summaries of their logits."""
    summaries = map_rows(summarise_logits, logits)
    if DECISION not in state["layers"]:
        return summaries
    points, _ = project_all(state["layers"][DECISION]["space"], rows.vectors[DECISION])
    return np.asarray(np.c_[points, summaries.astype(points.dtype)])


def summarise_logits(logits: Array) -> Array:
    """Each row's top probability, entropy and log length, which change when it grows unsure."""
    log_proba = log_softmax(logits)
    proba, centred = np.exp(log_proba), logits - row_sum(logits) / logits.shape[1]
    length = lengths(centred).clip(None, _MAX_LENGTH)
    return np.asarray(np.c_[row_max(proba), -row_sum(proba * log_proba), np.log1p(length)])


def mean_squares(logits: Array) -> Array:
    """The variance of each row's logits, as a column."""
    centred = logits - row_sum(logits) / logits.shape[1]
    return np.asarray(row_sum(centred * centred) / logits.shape[1])


def vectors_of(rows: Rows) -> dict[str, Array]:
    """The vectors that drift can move: those of floats."""
    return {key: values for key, values in rows.vectors.items() if values.dtype.kind == "f"}


def _mean_proba(logits: Array, weights: Array) -> Array:
    parts = (weights[chunk] @ softmax(logits[chunk]) for chunk in row_chunks(*logits.shape))
    return np.asarray(sum(parts))

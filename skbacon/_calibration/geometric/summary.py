"""What a calibrator keeps of its rows, so that later rows can be compared with them."""

from typing import NamedTuple, TypedDict

import numpy as np
from scipy import linalg

from skbacon._calibration.geometric.predict import GeometricMap, base_logits
from skbacon._calibration.geometric.spaces import project_all
from skbacon._core.arrays import Array, directions, lengths, log_softmax, row_max, row_sum, softmax
from skbacon._core.chunks import map_rows, row_chunks, sum_by
from skbacon._core.microaggregation import MIN_ROWS_IN_MEAN, cell_means, find_cells
from skbacon._core.neighbours import nearest_points
from skbacon._core.priors import count_shares
from skbacon._core.rows import DECISION, Rows, Step

# Together, the summaries of a row's logits count for this share of its point's variance.
_SUMMARY_WEIGHT = 0.3
# Along the directions in which the class means differ, a change may be label shift. They
# are shrunk as if the classes lay this many times farther apart, in variance.
_BETWEEN_CLASS_DAMPING = 30.0
# Enough rows to measure the variance within the classes.
_ROWS_FOR_POINT_VARIANCE = 500
# The longest that a row's logits count as. One outlier would otherwise raise the test's variance
# enough to hide a drift.
_MAX_LENGTH = 1000

# Rows are binned by confidence, with about this many in each of at most so many bins.
_ROWS_PER_BIN = 25
_MAX_BINS = 8
# The most entries of the histogram, which has the square of the number of classes for each bin.
_MAX_ENTRIES = 2**20
# Of this many rows, three in five become anchors, and the others are held out.
_ROWS_FOR_ANCHORS = 2500
_N_NEAREST_ANCHORS = 3


class Histogram(TypedDict):
    """A confusion matrix for each bin of confidence."""

    edges: Array
    # By true class, predicted class and bin. All 0 for a class with too few rows.
    counts: Array


class Anchors(TypedDict):
    """Means of near rows, and how held-out rows differ from the mean of their nearest anchors."""

    points: Array
    edges: Array
    # For each bin of confidence, the number of held-out rows and their mean residual.
    counts: Array
    residuals: Array
    # Of one row's residual, summed over its features.
    variance: float


class Reference(TypedDict):
    """The calibration rows, class by class."""

    counts: Array
    # The mean of the uncorrected probabilities: the shares that they assume.
    shares: Array
    # For each layer, the class means of its vectors.
    means: dict[str, Array]
    # From `drift_features` to the space of the drift test, and the class means there.
    transform: Array
    centres: Array
    # The variance that an error in the estimated priors adds along each axis of that space.
    prior_noise: Array
    # None with too many classes, and in a calibrator of an earlier release.
    histogram: Histogram | None
    # None for a single score, and with too few rows.
    anchors: Anchors | None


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
    weights = rows.weights / rows.weights.sum()
    shares = count_shares(rows.labels, weights * rows.n_rows, rows.n_classes)
    logits = base_logits(state, rows.scores)

    # The test's features are put on a common scale.
    summaries = map_rows(_summarise_logits, logits)
    scales = 1 / np.maximum(summaries.std(0), 1e-6)
    scaling = np.diag(scales)
    centres = _class_means(summaries, rows) * scales
    confidence = confidence_of(logits)
    anchors = None
    if points is not None:
        whitening = state["layers"][DECISION]["references"]["whitening"]
        first = slice(_ROWS_FOR_ANCHORS)
        whitened = directions(points[first] @ whitening)
        anchors = fit_anchors(whitened, confidence[first], rows.groups[first])
        point_means = _class_means(points, rows)
        first = slice(_ROWS_FOR_POINT_VARIANCE)
        residuals = (points[first] - point_means[rows.labels[first]]) @ whitening
        weight = np.sqrt(_SUMMARY_WEIGHT * max(residuals.var(0).sum(), 1) / len(scales))
        scaling = linalg.block_diag(whitening, weight * scaling)
        centres = np.c_[point_means @ whitening, weight * centres]

    # Then the directions in which label shift could move a batch's mean are damped.
    spread = centres - shares @ centres
    between, axes = np.linalg.eigh((spread.T * shares) @ spread)
    between = np.maximum(between, 0)
    damping = 1 / (1 + _BETWEEN_CLASS_DAMPING * between)
    axes *= np.sqrt(damping)

    return Reference(
        counts=rows.counts,
        shares=np.maximum(_mean_proba(logits, weights), 1e-3 * shares),
        means={name: _class_means(vectors, rows) for name, vectors in rows.vectors.items()},
        transform=(scaling @ axes).astype(logits.dtype),
        centres=(centres @ axes).astype(logits.dtype),
        prior_noise=between * damping,
        histogram=_fit_histogram(logits.argmax(1), confidence, rows),
        anchors=anchors,
    )


def fit_anchors(points: Array, confidence: Array, groups: Array) -> Anchors | None:
    """Average some groups' points, which are of length 1, and compare the others with them."""
    groups = np.unique(groups, return_inverse=True)[1]
    is_held_out = groups % 5 >= 3
    cells = find_cells(points[~is_held_out], 0 * groups[~is_held_out], groups[~is_held_out])
    if cells.max() < _N_NEAREST_ANCHORS or is_held_out.sum() < _ROWS_PER_BIN:
        return None
    anchors = cell_means(cells, points[~is_held_out])
    residuals = anchor_residuals(anchors, points[is_held_out])
    edges = _bin_edges(confidence[is_held_out], len(residuals) // _ROWS_PER_BIN)
    bins = np.searchsorted(edges, confidence[is_held_out])
    counts = np.bincount(bins, minlength=len(edges) + 1)
    means = sum_by(bins, residuals, len(counts)) / np.maximum(counts, 1)[:, None]
    means[counts < MIN_ROWS_IN_MEAN] = 0
    variance = float(residuals.var(0).sum())
    return Anchors(points=anchors, edges=edges, counts=counts, residuals=means, variance=variance)


def anchor_residuals(anchors: Array, points: Array) -> Array:
    """Each point less the mean of its nearest anchors."""
    nearest, _ = nearest_points(points, directions(anchors), _N_NEAREST_ANCHORS)
    return np.asarray(points - anchors[nearest].mean(1))


def confidence_of(logits: Array) -> Array:
    """Minus the log of each row's chance of an error."""
    top = map_rows(lambda chunk: row_max(softmax(chunk)), logits)[:, 0]
    return np.asarray(-np.log((1 - top).clip(1e-6, None)))


def drift_features(state: GeometricMap, rows: Rows, logits: Array) -> Array:
    """The numbers by which rows are compared: their points, and summaries of their logits."""
    summaries = map_rows(_summarise_logits, logits)
    if DECISION not in state["layers"]:
        return summaries
    points, _ = project_all(state["layers"][DECISION]["space"], rows.vectors[DECISION])
    return np.asarray(np.c_[points, summaries.astype(points.dtype)])


def _fit_histogram(predicted: Array, confidence: Array, rows: Rows) -> Histogram | None:
    n_classes = rows.n_classes
    most = _MAX_ENTRIES // n_classes**2
    if not most:
        return None
    n_rows = np.bincount(rows.labels, rows.copies, n_classes)
    edges = _bin_edges(confidence, min(int(n_rows.sum()) // (_ROWS_PER_BIN * n_classes), most))
    counts = np.zeros((n_classes, n_classes, len(edges) + 1), np.float32)
    # Weights count only within a class, which keeps its number of rows.
    totals = np.bincount(rows.labels, rows.weights, n_classes)[rows.labels]
    weights = rows.weights / totals * n_rows[rows.labels]
    np.add.at(counts, (rows.labels, predicted, np.searchsorted(edges, confidence)), weights)
    counts[n_rows < MIN_ROWS_IN_MEAN] = 0
    return Histogram(edges=edges, counts=counts)


def _bin_edges(confidence: Array, n_bins: int) -> Array:
    """Quantiles, moved to a grid so that none is a row's own score."""
    n_bins = min(max(n_bins, 1), _MAX_BINS)
    quantiles = np.quantile(confidence.astype(np.float64), np.arange(1, n_bins) / n_bins)
    return np.unique(np.exp(np.log(quantiles).round(2) + 0.005))


def _summarise_logits(logits: Array) -> Array:
    """Each row's top probability, entropy and log length, which change when it grows unsure."""
    log_proba = log_softmax(logits)
    proba = np.exp(log_proba)
    centred = logits - row_sum(logits) / logits.shape[1]
    length = lengths(centred).clip(None, _MAX_LENGTH)
    return np.asarray(np.c_[row_max(proba), -row_sum(proba * log_proba), np.log1p(length)])


def _class_means(values: Array, rows: Rows) -> Array:
    """A class of too few rows takes the mean of the others, so that its rows are not stored."""
    has_mean = rows.counts >= MIN_ROWS_IN_MEAN
    weights = rows.weights / rows.weights.sum()
    sums = sum_by(rows.labels, values, rows.n_classes, weights)
    totals = np.bincount(rows.labels, weights, rows.n_classes)
    is_pooled = (
        has_mean if has_mean.any() else np.full(rows.n_classes, rows.n_rows >= MIN_ROWS_IN_MEAN)
    )
    pooled = sums[is_pooled].sum(0) / (totals[is_pooled].sum() or 1)
    means = sums / np.where(totals > 0, totals, 1)[:, None]
    return np.where(has_mean[:, None], means, pooled).astype(values.dtype)


def _mean_proba(logits: Array, weights: Array) -> Array:
    parts = (weights[chunk] @ softmax(logits[chunk]) for chunk in row_chunks(*logits.shape))
    return np.asarray(sum(parts))

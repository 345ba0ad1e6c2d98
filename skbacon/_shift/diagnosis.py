"""Tell what has changed in unlabelled rows, fit an explanation of it, and weigh that explanation.

Covariate shift, under which the probabilities need no change, can never be ruled out. So a change
gets only the weight at which it would do limited harm in that case, and evidence raises the limit.
"""

from functools import partial
from typing import NamedTuple

import numpy as np

from skbacon._calibration.geometric.predict import GeometricMap, base_logits, whitened_directions
from skbacon._calibration.geometric.summary import (
    Reference,
    Summary,
    anchor_residuals,
    confidence_of,
)
from skbacon._core.arrays import Array, directions, lengths, log_softmax, softmax
from skbacon._core.fingerprints import fingerprint, number_distinct
from skbacon._core.microaggregation import cell_means, find_cells
from skbacon._core.neighbours import main_axes
from skbacon._core.priors import log_ratio
from skbacon._core.rows import DECISION, Rows
from skbacon._shift.label_shift import (
    LEVEL,
    MIN_ROWS,
    estimate_shares,
    harm_allowed_to_shares,
    largest_safe_weight,
    measure_drift,
    sensitivity_of,
)
from skbacon._shift.mixture import (
    DISTORTION,
    POPULATION,
    PRIORS,
    BatchSpace,
    Explanation,
    Voters,
    add_votes,
    blend,
    explain_in_chunks,
    to_points,
    vote_weights,
)

# More rows than this, or than this many a class, hardly improve the fit of a distortion.
_MAX_ROWS = 4000
_MAX_ROWS_PER_CLASS = 20
# An outlier lies this many times as far from the median as nine rows in ten do, and as the mean of
# any class, which may be rare.
_OUTLIER_DISTANCE = 4
_ROWS_FOR_MEDIAN = 201

# If it is wrong, undoing a distortion may raise the log loss by this share, and by this times the
# rows' novelty to the power of 1.5. The first is less where the sensitivity is under the third.
_HARM_WITHOUT_NOVELTY = 0.015
_HARM_BY_NOVELTY = 5.0
_WEAK_SENSITIVITY = 0.3
# The most weight for new shares, and for a distortion.
_MAX_WEIGHTS = {PRIORS: 0.99, DISTORTION: 0.95}

# The share of the mean's offset that is undone.
_UNDONE_SHARE = 0.9
# A distortion adds noise, so scores are scaled by the sensitivity's cube root, or at least this.
_MIN_SLOPE = 0.77
# The imbalance of the class totals, as a χ² a row, that a distortion of novelty 1 explains.
_IMBALANCE = 8.0
# Moving the mean hides much of a label shift if the classes are few. So the imbalance before the
# move counts too, by this over the cube of their number.
_HIDDEN_IMBALANCE = 36.0
# How far the class totals are then drawn to the shares, on the log scale.
_RESTORED_SHARE = 0.5
# The prior of each class's bias counts for this share of its rows, and for one row.
_BIAS_RIDGE = 0.1
_N_BIAS_STEPS = 8

# Of the space in which new rows are compared with each other.
_N_AXES = 64
_MAX_VOTERS = 2000
# Neighbours are of one class only if each class has about this many rows.
_MIN_VOTERS_PER_CLASS = 50
_N_NEIGHBOURS = 8
# Each voter is a mean of five rows, so these stand for about as many.
_N_NEAREST_VOTERS = 2
# The neighbours' share of a voter's probabilities, and how often those are passed on.
_VOTE_SHARE = 0.7
_N_VOTE_ROUNDS = 3
# The powers of a row's own probabilities and of the votes. They share much of their evidence.
_OWN_POWER = 0.5
_VOTE_POWER = 0.65


class Diagnosis(NamedTuple):
    """What has changed, and the explanations with their weights."""

    drift: str
    p_value: float
    priors_p_value: float
    # Of the class totals against the expected shares, as a χ² a row.
    imbalance: float
    explanations: dict[str, Explanation]
    # Enough of the rows, and each explanation's log-probabilities of them.
    rows: Rows
    log_proba: dict[str, Array]


def diagnose(summary: Summary, rows: Rows, source: Array, priors: Array | None) -> Diagnosis:
    """Explain a batch. The map assumes the shares `source`. `priors` are the batch's, if known."""
    # The tests need every row, since the reference has the calibration rows' own long tails.
    drift = measure_drift(summary.reference, summary.map, rows)
    if drift.is_found:
        rows = sample_in_any_order(_without_outliers(summary.reference, rows))
    at_source = _log_proba_under(summary.map, _with_bias(np.zeros(len(source))), rows)
    proba = np.exp(at_source)
    weights = np.ones(rows.n_rows)
    estimate = estimate_shares(proba, weights, source, summary.reference["counts"].sum())
    priors_p_value = estimate.p_value if rows.n_rows >= MIN_ROWS else 1.0
    sensitivity = sensitivity_of(proba, weights)

    shares = source if priors is None else priors
    prior_bias = log_ratio(shares, source)
    explanations = {POPULATION: _with_bias(prior_bias)}
    if priors is not None and drift.is_found:
        explanations[POPULATION] = _with_bias(
            prior_bias + _fit_bias(at_source + prior_bias, priors)
        )
    log_proba = {POPULATION: log_softmax(at_source + explanations[POPULATION]["bias"])}
    imbalance = _imbalance(np.exp(log_proba[POPULATION]), shares)
    max_harms = {}
    if drift.is_found:
        novelty = min(_measure_novelty(summary, rows), drift.size)
        least_harm = _HARM_WITHOUT_NOVELTY * min(sensitivity / _WEAK_SENSITIVITY, 1) ** 2
        max_harms[DISTORTION] = least_harm + _HARM_BY_NOVELTY * novelty**1.5
        if priors is None:
            shares = _shares_under_distortion(summary, rows, proba, source, novelty, sensitivity)
        start = _with_bias(log_ratio(shares, source))
        start["slope"] = max(sensitivity ** (1 / 3), _MIN_SLOPE)
        explanations[DISTORTION], log_proba[DISTORTION] = _fit_distortion(
            summary, rows, start, shares, _RESTORED_SHARE if priors is None else 1.0
        )
    if priors is None and priors_p_value < LEVEL:
        max_harms[PRIORS] = harm_allowed_to_shares(sensitivity, drift)
        explanations[PRIORS] = _with_bias(log_ratio(estimate.shares, source))
        log_proba[PRIORS] = log_softmax(at_source + explanations[PRIORS]["bias"])

    # Each change takes its weight from what is left to the unchanged probabilities.
    for name, max_harm in max_harms.items():
        blend_by = partial(_mix_two, log_proba[POPULATION], log_proba[name])
        weight = largest_safe_weight(log_proba[POPULATION], blend_by, max_harm, _MAX_WEIGHTS[name])
        explanations[name]["weight"] = weight * explanations[POPULATION]["weight"]
        explanations[POPULATION]["weight"] *= 1 - weight
    kind = "inputs" if drift.is_found else "priors" if priors_p_value < LEVEL else "none"
    return Diagnosis(kind, drift.p_value, priors_p_value, imbalance, explanations, rows, log_proba)


def sample_in_any_order(rows: Rows) -> Rows:
    """Enough of the rows, in a random order that does not depend on the one they came in."""
    max_rows = max(_MAX_ROWS, _MAX_ROWS_PER_CLASS * rows.n_classes)
    random = np.random.default_rng(0)
    order = np.argsort(rows.values @ random.normal(size=rows.values.shape[1]), kind="stable")
    return rows.take(random.permutation(order)[:max_rows])


def fit_batch_space(vectors: Array) -> BatchSpace:
    """Whiten the main axes by half, so that neither the widest nor the noisiest decide alone."""
    centre = vectors.mean(0)
    centred = vectors - centre
    # A batch comes in any order, so its first rows may be a poor start.
    start = np.random.default_rng(0).normal(size=(centred.shape[1], min(*centred.shape, _N_AXES)))
    axes = main_axes(centred, _N_AXES, start.astype(centred.dtype))
    spreads = lengths((centred @ axes).T)[:, 0]
    is_kept = spreads > 1e-3 * spreads[0]
    if not is_kept.any():  # The rows are all alike.
        return BatchSpace(centre=centre, axes=np.zeros_like(axes))
    scales = np.sqrt(spreads[is_kept] * spreads.sum() / len(vectors))
    return BatchSpace(centre=centre, axes=axes[:, is_kept] / scales)


def cells_of(points: Array) -> Array:
    """Number cells of at least five near and distinct points, whose means may be stored."""
    return find_cells(points, np.zeros(len(points), int), number_distinct(fingerprint(points)))


def _with_bias(bias: Array) -> Explanation:
    """The explanation that only adds a bias."""
    return Explanation(weight=1.0, offsets={}, score_offset=None, slope=1.0, bias=bias, voters=None)


def _log_proba_under(state: GeometricMap, explanation: Explanation, rows: Rows) -> Array:
    (log_proba,) = explain_in_chunks(state, {"only": explanation}, rows).values()
    return log_proba


def _without_outliers(reference: Reference, rows: Rows) -> Rows:
    """Drop the few rows that would decide a mean or a variance on their own."""
    is_outlier = np.zeros(rows.n_rows, bool)
    for name, vectors in rows.vectors.items():
        median = np.median(vectors[:: 1 + len(vectors) // _ROWS_FOR_MEDIAN], axis=0)
        distances = lengths(vectors - median)[:, 0]
        usual = max(np.quantile(distances, 0.9), lengths(reference["means"][name] - median).max())
        is_outlier |= distances > _OUTLIER_DISTANCE * usual
    return rows.take(~is_outlier) if is_outlier.any() else rows


def _mix_two(unchanged: Array, changed: Array, weight: float) -> Array:
    return np.asarray(np.logaddexp(unchanged + np.log1p(-weight), changed + np.log(weight)))


def _measure_novelty(summary: Summary, rows: Rows) -> float:
    """How far the rows lie from their nearest anchors, all in one direction.

    It is the squared mean residual beyond chance, over the variance of one row's. Calibration rows
    of like confidence are the baseline, so it is near 0 for any part of the same population.
    """
    anchors = summary.reference["anchors"]
    if anchors is None:
        return 0.0
    points = whitened_directions(summary.map, rows.vectors[DECISION])
    confidence = confidence_of(base_logits(summary.map, rows.scores))
    bins = np.searchsorted(anchors["edges"], confidence)
    shares = np.bincount(bins, minlength=len(anchors["counts"])) / rows.n_rows
    mean = anchor_residuals(anchors["points"], points).mean(0) - shares @ anchors["residuals"]
    noise = 1 / rows.n_rows + (shares**2 / np.maximum(anchors["counts"], 1)).sum()
    return max(float(mean @ mean / max(anchors["variance"], 1e-12) - noise), 0.0)


def _shares_under_distortion(
    summary: Summary, rows: Rows, proba: Array, source: Array, novelty: float, sensitivity: float
) -> Array:
    """Follow the batch's class totals, as far as its distortion is too slight to explain them."""
    # What is left of the imbalance once the mean is back in place shows a label shift.
    _, score_offset = _find_offsets(summary, rows, source)
    moved = softmax(base_logits(summary.map, rows.scores - score_offset))
    left = _imbalance(moved, summary.reference["shares"])
    hidden = _HIDDEN_IMBALANCE / rows.n_classes**3 * _imbalance(proba, source)
    # A model that still tells the classes apart has not been misled about their totals.
    of_shares = (left + hidden) * sensitivity**2
    of_distortion = _IMBALANCE * novelty**1.5 * (1 - sensitivity) ** 2 + 1e-12
    shares = source * _total_ratios(proba, source) ** (of_shares / (of_shares + of_distortion))
    return np.asarray(shares / shares.sum())


def _imbalance(proba: Array, shares: Array) -> float:
    return float(shares @ (_total_ratios(proba, shares) - 1) ** 2)


def _total_ratios(proba: Array, shares: Array) -> Array:
    """Each class's mean probability over its share, with a prior of one row a class."""
    totals = proba.sum(0, np.float64) + len(shares) * shares
    return np.asarray(totals / totals.sum() / shares.clip(1e-300, None))


def _find_offsets(summary: Summary, rows: Rows, shares: Array) -> tuple[dict[str, Array], Array]:
    """What to take from each layer's vectors, and what that takes from the scores."""
    offsets = {}
    for name, values in rows.vectors.items():
        offset = values.mean(0, np.float64) - shares @ summary.reference["means"][name]
        offsets[name] = (_UNDONE_SHARE * offset).astype(values.dtype)
    offset = offsets[DECISION] if summary.weight is None else summary.weight @ offsets[DECISION]
    return offsets, offset.astype(rows.scores.dtype)


def _fit_distortion(
    summary: Summary, rows: Rows, start: Explanation, shares: Array, restored_share: float
) -> tuple[Explanation, Array]:
    """Move the rows back, and draw the class totals toward `shares`.

    `start` has the slope, and the bias for those shares. Return the whole explanation, and
    the rows' log-probabilities under it.
    """
    explanation = start.copy()
    explanation["offsets"], explanation["score_offset"] = _find_offsets(summary, rows, shares)
    log_proba = _log_proba_under(summary.map, explanation, rows)

    totals = shares * _total_ratios(np.exp(log_proba), shares) ** (1 - restored_share)
    bias = _fit_bias(log_proba, totals / totals.sum())
    explanation["bias"] = start["bias"] + bias
    log_proba = log_softmax(log_proba + bias.astype(log_proba.dtype))

    # Rows of two classes cluster by much else than their class.
    if 2 < rows.n_classes <= min(rows.n_rows, _MAX_VOTERS) / _MIN_VOTERS_PER_CLASS:
        vectors = rows.vectors[DECISION]
        voters = _fit_voters(vectors[:_MAX_VOTERS], np.exp(log_proba[:_MAX_VOTERS]))
        explanation["voters"] = voters
        log_proba = log_proba if voters is None else add_votes(voters, vectors, log_proba)
    return explanation, log_proba


def _fit_bias(scores: Array, totals: Array) -> Array:
    """The ridge-penalised bias that draws the mean probabilities toward `totals`.

    Each class takes its own Newton steps, since a joint one would cost the square of their number.
    """
    proba = softmax(scores.astype(np.float64))
    squares = proba**2
    n_rows, n_classes = proba.shape
    ridge = (_BIAS_RIDGE + n_classes / n_rows) * totals
    bias = np.zeros(n_classes)
    for _ in range(_N_BIAS_STEPS):
        factors = np.exp(bias)
        normalisers = 1 / (proba @ factors)
        means = factors * (normalisers @ proba) / n_rows
        variances = means - factors**2 * (normalisers**2 @ squares) / n_rows
        # This allows for the other classes' steps.
        curvature = variances * n_classes / (n_classes - 1)
        bias += np.clip((totals - means - ridge * bias) / (curvature + ridge + 1e-4), -1, 1)
    return bias


def _fit_voters(vectors: Array, proba: Array) -> Voters | None:
    """Label spreading (Zhou et al., 2003) of the probabilities over the graph of neighbours."""
    space = fit_batch_space(vectors)
    points = to_points(space, vectors)
    unit_points = directions(points)
    cells = cells_of(unit_points)
    if cells.max() < 2 * _N_NEAREST_VOTERS:
        return None
    cosines = unit_points @ unit_points.T
    np.fill_diagonal(cosines, -1)
    weights = vote_weights(cosines, _N_NEIGHBOURS)
    spread = proba
    for _ in range(_N_VOTE_ROUNDS):
        spread = blend(proba, weights @ spread, _VOTE_SHARE)
    mean = (spread.sum(0) + 1) / (len(spread) + spread.shape[1])
    return Voters(
        space=space,
        directions=directions(cell_means(cells, unit_points)),
        points=cell_means(cells, (points + weights @ points) / 2),
        # No vote rules a class out.
        proba=(0.999 * cell_means(cells, spread) + 0.001 * mean).astype(points.dtype),
        n_neighbours=_N_NEAREST_VOTERS,
        own_power=_OWN_POWER,
        vote_power=_VOTE_POWER,
        bias=(1 - _OWN_POWER - _VOTE_POWER) * np.log(mean),
    )

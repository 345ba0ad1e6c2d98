"""Tell what has changed in unlabelled rows, fit an explanation of it, and weigh that explanation.

Covariate shift, under which the probabilities need no change, can never be ruled out. So it always
keeps some weight beside label shift or a distortion of the inputs.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.optimize import brentq
from scipy.special import ndtri

from skbacon._calibration.geometric.predict import GeometricMap, base_logits, whitened_directions
from skbacon._calibration.geometric.reference import Reference, Summary, mean_squares
from skbacon._core.arrays import Array, directions, lengths, log_softmax, softmax
from skbacon._core.neighbours import main_axes, nearest_points
from skbacon._core.priors import log_ratio
from skbacon._core.rows import DECISION, Rows
from skbacon._shift.label_shift import (
    LEVEL,
    MIN_ROWS,
    MIN_SENSITIVITY,
    estimate_shares,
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
    mix,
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

# Novelty is measured by the distance to this neighbour, since a nearer one may be a near copy.
_NOVELTY_RANK = 3
# So many calibration rows are searched, and half as many others stand for an unchanged batch.
_ROWS_FOR_NOVELTY = 1000
# Label shift alone gives up to about this novelty, since the classes are not equally dense.
_MIN_NOVELTY = 0.1

# If the probabilities were right as they stood, changing them may raise the log loss by a share:
# these multiples of the squared sensitivity, the rows' squared novelty and the drift's size.
_HARM_BY_SENSITIVITY = 0.06
_HARM_BY_NOVELTY = 2.0
_HARM_BY_SIZE = 0.04
# The most weight for a change, and for label shift where the rows do not clearly show it.
_MAX_WEIGHT = 0.95
_MAX_UNCLEAR_WEIGHT = 0.5
# A change that would treble the log loss contradicts the model, as a batch of one class does.
_MAX_CONTRADICTING_WEIGHT = 0.35

# The share of the mean's offset that is undone. The rest may be due to label shift.
_UNDONE_SHARE = 0.9
# A distortion adds noise, which the scores are multiplied by this to allow for.
_SLOPE = 0.8
_MIN_SLOPE = 0.25
# The slope follows the logits' spread to this power, and the vectors' variance down to this share.
_SIGNAL_POWER = 1.4
_MIN_NOISE = 0.45
# A distortion leaves an imbalance in the class totals, as a χ² a row, of this share of its size.
_IMBALANCE = 0.2
# The prior of each class's bias counts for this share of its rows, and for one row.
_BIAS_RIDGE = 0.1
_N_BIAS_STEPS = 8

# Of the space in which new rows are compared with each other.
_N_AXES = 64
_MAX_VOTERS = 2000
# Neighbours are of one class only if each class has about this many rows.
_MIN_VOTERS_PER_CLASS = 50
_N_NEIGHBOURS = 8
# The neighbours' share of a voter's probabilities, and how often those are passed on.
_VOTE_SHARE = 0.7
_N_VOTE_ROUNDS = 3
# The powers of a row's own probabilities and of the votes. They share much of their evidence.
_OWN_POWER = 0.45
_VOTE_POWER = 0.8


@dataclass
class Diagnosis:
    """What has changed, and the explanations with their weights."""

    # Enough of the rows, and each explanation's log-probabilities of them.
    rows: Rows
    explanations: dict[str, Explanation]
    log_proba: dict[str, Array]
    # The class shares that the mixture assumes, if those are new.
    shares: Array | None
    p_value: float
    priors_p_value: float = 1.0
    drift: str = "none"
    novelty: float = 0.0
    # Whether the explanations disagree, and nothing in the rows favours one.
    is_ambiguous: bool = False

    def add(self, name: str, explanation: Explanation, log_proba: Array, weight: float) -> None:
        """Add the second explanation. The first, that the probabilities hold, keeps the rest."""
        self.explanations[POPULATION]["weight"] = 1 - weight
        self.explanations[name] = explanation | {"weight": weight}
        self.log_proba[name] = log_proba


class _Novelty(NamedTuple):
    """How far a batch lies outside the calibration rows. It is near 0 for a subpopulation."""

    # The mean log of the local outlier factor (Breunig et al., 2000): a row's distance to its
    # neighbours over theirs to their own. In standard deviations of held-out calibration rows.
    size: float
    # Whether it is beyond chance, and beyond what label shift gives.
    is_found: bool


def diagnose(summary: Summary, rows: Rows, source: Array, priors: Array | None) -> Diagnosis:
    """Explain a batch. The map assumes the shares `source`. `priors` are the batch's, if known."""
    # The tests need every row, since the reference has the calibration rows' own long tails.
    drift = measure_drift(summary.reference, summary.map, rows)
    sample = sample_in_any_order(_without_outliers(summary.reference, rows))
    if drift.is_found:
        rows = sample
    shares = source if priors is None else priors
    unchanged = _with_bias(log_ratio(shares, source))
    at_source = _log_proba_under(summary.map, _with_bias(np.zeros(len(source))), rows)
    found = Diagnosis(
        rows,
        {POPULATION: unchanged},
        {POPULATION: log_softmax(at_source + unchanged["bias"])},
        priors,
        drift.p_value,
    )

    proba = np.exp(at_source)
    weights = np.ones(rows.n_rows)
    if not drift.is_found:
        if rows.n_rows < MIN_ROWS:
            return found
        estimate = estimate_shares(proba, weights, source, summary.reference["counts"].sum())
        found.priors_p_value = estimate.p_value
        found.drift = "priors" if estimate.p_value < LEVEL else "none"
        if found.drift == "none" or priors is not None:
            return found

    novelty = _measure_novelty(summary.map, sample.vectors[DECISION])
    sensitivity = sensitivity_of(proba, weights)
    # Scores have too few dimensions for the test of the mean to see every drift.
    has_novel_scores = summary.weight is None and novelty is not None and novelty.is_found
    if drift.is_found or has_novel_scores:
        found.drift = "inputs"
        if not drift.is_found:
            found.rows = sample
            found.log_proba[POPULATION] = _log_proba_under(summary.map, unchanged, sample)
        name = DISTORTION
        max_weight = _MAX_WEIGHT
        change, changed = _fit_distortion(
            summary, sample, shares, unchanged["bias"], drift.size, are_known=priors is not None
        )
    else:
        name = PRIORS
        max_weight = _MAX_UNCLEAR_WEIGHT
        change = _with_bias(log_ratio(estimate.shares, source))
        changed = log_softmax(at_source + change["bias"])
        is_clear = novelty is not None and sensitivity >= MIN_SENSITIVITY and drift.p_value >= LEVEL
        if is_clear:
            found.add(name, change, changed, _MAX_WEIGHT)
            found.shares = estimate.shares
            return found

    if priors is not None:
        bias = _fit_bias(found.log_proba[POPULATION], priors)
        unchanged["bias"] = unchanged["bias"] + bias
        found.log_proba[POPULATION] = log_softmax(found.log_proba[POPULATION] + bias)
    max_harm = _HARM_BY_SENSITIVITY * sensitivity**2
    if novelty is not None:
        found.novelty = novelty.size
        max_harm += _HARM_BY_NOVELTY * novelty.size**2 + _HARM_BY_SIZE * drift.size
    weight = _largest_safe_weight(found.log_proba[POPULATION], changed, max_harm, max_weight)
    found.add(name, change, changed, weight)
    found.is_ambiguous = weight <= _MAX_UNCLEAR_WEIGHT
    if priors is None:
        totals = np.exp(mix(found.explanations, found.log_proba)).mean(0, np.float64) + 1e-12
        found.shares = totals / totals.sum()
    return found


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


def _measure_novelty(state: GeometricMap, vectors: Array) -> _Novelty | None:
    """Compare decision vectors with the map's references. None if it keeps too few."""
    if DECISION not in state["layers"]:
        return None
    points = state["layers"][DECISION]["references"]["points"]
    n_held_out = min(len(points) // 3, _ROWS_FOR_NOVELTY // 2)
    if n_held_out <= _NOVELTY_RANK:
        return None
    order = np.random.default_rng(0).permutation(len(points))  # They are stored class by class.
    held_out = points[order[:n_held_out]]
    searched = points[order[n_held_out:][:_ROWS_FOR_NOVELTY]]

    def search(queries: Array, rank: int) -> tuple[Array, Array]:
        """Each query's neighbours, and its log distance to the farthest of them."""
        neighbours, gaps = nearest_points(queries, searched, rank)
        return neighbours, np.log(gaps.max(1).clip(state["constants"]["min_distance"], None)) / 2

    _, log_radii = search(searched, _NOVELTY_RANK + 1)  # Each is its own nearest.

    def log_outlier_factors(queries: Array) -> Array:
        neighbours, log_distances = search(queries, _NOVELTY_RANK)
        return np.asarray(log_distances - log_radii[neighbours].mean(1))

    usual = log_outlier_factors(held_out)
    new = log_outlier_factors(whitened_directions(state, vectors[:_ROWS_FOR_NOVELTY]))
    size = max(float((new.mean() - usual.mean()) / (usual.std() + 1e-3)), 0.0)
    standard_error = np.sqrt(1 / len(new) + 1 / len(usual))
    return _Novelty(size, bool(size > _MIN_NOVELTY + ndtri(1 - LEVEL) * standard_error))


def _largest_safe_weight(
    unchanged: Array, changed: Array, max_harm: float, max_weight: float
) -> float:
    """The most weight for `changed` that adds `max_harm` to the log loss if `unchanged` is right.

    Both are log-probabilities, and the harm is a share of that loss.
    """
    proba = np.exp(unchanged, dtype=np.float64)
    entropy = max(-float(np.vdot(proba, unchanged)), 1e-9)
    min_weight = 1e-6

    def harm(weight: float) -> float:
        mixed = np.logaddexp(unchanged + np.log1p(-weight), changed + np.log(weight))
        return float(np.vdot(proba, unchanged - mixed)) / entropy

    # The limit falls as the whole change goes from doubling the log loss to trebling it.
    limit = np.interp(harm(1 - min_weight), [1, 2], [_MAX_WEIGHT, _MAX_CONTRADICTING_WEIGHT])
    max_weight = min(max_weight, float(limit))
    if harm(max_weight) <= max_harm:
        return max_weight
    if harm(min_weight) >= max_harm:
        return min_weight
    return float(brentq(lambda weight: harm(weight) - max_harm, min_weight, max_weight, rtol=1e-6))


def _fit_distortion(
    summary: Summary, rows: Rows, shares: Array, prior_bias: Array, size: float, *, are_known: bool
) -> tuple[Explanation, Array]:
    """Move the rows back, soften their scores, and restore the class totals.

    The classes are taken to have these `shares`, for which `prior_bias` adjusts the map. `size` is
    that of the drift. Return the explanation, and the rows' log-probabilities under it.
    """
    offsets = {}
    for name, values in rows.vectors.items():
        offset = values.mean(0, np.float64) - shares @ summary.reference["means"][name]
        offsets[name] = (_UNDONE_SHARE * offset).astype(values.dtype)
    offset = offsets[DECISION] if summary.weight is None else summary.weight @ offsets[DECISION]
    score_offset = offset.astype(rows.scores.dtype)
    logits = base_logits(summary.map, rows.scores - score_offset)
    vectors = rows.vectors[DECISION]
    explanation = Explanation(
        weight=1.0,
        offsets=offsets,
        score_offset=score_offset,
        slope=_fit_slope(summary.reference, logits, vectors, shares),
        bias=prior_bias,
        voters=None,
    )
    log_proba = _log_proba_under(summary.map, explanation, rows)

    totals = shares if are_known else _shares_under_distortion(log_proba, shares, size)
    bias = _fit_bias(log_proba, totals)
    explanation["bias"] = prior_bias + bias
    log_proba = log_softmax(log_proba + bias.astype(log_proba.dtype))

    # Rows of two classes cluster by much else than their class.
    if 2 < rows.n_classes <= min(rows.n_rows, _MAX_VOTERS) / _MIN_VOTERS_PER_CLASS:
        voters = _fit_voters(vectors[:_MAX_VOTERS], np.exp(log_proba[:_MAX_VOTERS]))
        explanation["voters"] = voters
        log_proba = add_votes(voters, vectors, log_proba)
    return explanation, log_proba


def _fit_slope(reference: Reference, logits: Array, vectors: Array, shares: Array) -> float:
    """The logits' spread over the vectors' variance, as in Bayes' rule for Gaussian classes."""
    means = reference["means"][DECISION].astype(np.float64)
    usual = reference["variance"] + shares @ np.square(means - shares @ means).sum(1)
    noise = vectors.var(0, dtype=np.float64).sum() / max(usual, 1e-300)
    signal = np.sqrt(mean_squares(logits).mean() / max(shares @ reference["squares"], 1e-300))
    return float(np.clip(_SLOPE * signal**_SIGNAL_POWER / max(noise, _MIN_NOISE), _MIN_SLOPE, 1))


def _shares_under_distortion(log_proba: Array, shares: Array, size: float) -> Array:
    """Follow the moved rows' class totals, as far as neither drift nor chance explains them."""
    n_rows, n_classes = log_proba.shape
    ratios = (np.exp(log_proba).sum(0) / shares + n_classes) / (n_rows + n_classes)
    imbalance = shares @ (ratios - 1) ** 2
    from_label_shift = imbalance / (imbalance + _IMBALANCE * size + (n_classes - 1) / n_rows)
    # Moving the mean hides much of a label shift, and most with two classes.
    power = from_label_shift * (n_classes / (n_classes - 1)) ** 3 / 2
    # Where the label shift is plain, a low power would draw good rows into the wrong classes.
    totals = shares * ratios ** max(power, 2 * from_label_shift**3)
    return np.asarray(totals / totals.sum())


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


def _fit_voters(vectors: Array, proba: Array) -> Voters:
    """Label spreading (Zhou et al., 2003) of the probabilities over the graph of neighbours."""
    space = fit_batch_space(vectors)
    points = to_points(space, vectors)
    unit_points = directions(points)
    cosines = unit_points @ unit_points.T
    np.fill_diagonal(cosines, -1)
    weights = vote_weights(cosines, _N_NEIGHBOURS)
    spread = proba
    for _ in range(_N_VOTE_ROUNDS):
        spread = blend(proba, weights @ spread, _VOTE_SHARE)
    mean = (spread.sum(0) + 1) / (len(spread) + spread.shape[1])
    return Voters(
        space=space,
        directions=unit_points,
        points=(points + weights @ points) / 2,
        # No vote rules a class out.
        proba=(0.999 * spread + 0.001 * mean).astype(points.dtype),
        n_neighbours=_N_NEIGHBOURS,
        own_power=_OWN_POWER,
        vote_power=_VOTE_POWER,
        bias=(1 - _OWN_POWER - _VOTE_POWER) * np.log(mean),
    )

"""Move drifted rows back, soften their scores, and draw the class totals toward the priors.

The constants were fitted by log loss on corrupted and shifted batches of 13 networks, with and
without new priors. Each is the median of seven fits that left one data set out.
"""

from typing import NamedTuple, TypedDict

import numpy as np
from scipy.special import expit

from skbacon._arrays.operations import Array, log_softmax, namespace, softmax
from skbacon._arrays.rows import stack_rows
from skbacon._inputs.priors import log_ratio
from skbacon._maps.drift.detection import Drift
from skbacon._maps.drift.reference import Reference, mean_squares, vectors_of
from skbacon._maps.geometric.predict import (
    GeometricMap,
    apply_geometric,
    base_logits,
    keep_prediction,
)
from skbacon._streams.outputs import DECISION, Outputs

# The share of the mean's offset that is undone. The rest may be due to new priors.
_SHIFT = 0.8
# The scores are multiplied by about signal / noise², as Bayes' rule for Gaussian classes has it.
# These are the log of the factor at a typical drift, and the powers of the logits' spread, the
# vectors' spread and the drift's size, each relative to its usual value.
_LOG_SLOPE, _SIGNAL_POWER, _NOISE_POWER, _SIZE_POWER = -0.25, 1.39, -2.02, -0.05
_TYPICAL_SIZE = 0.1
# A drift of this size or less is slight: its size is added to all, and it is softened less.
_SLIGHT_SIZE = 0.02
# The slope stays within these, since the powers were not fitted beyond them.
_SLOPE_RANGE = 0.25, 1.5
# The probabilities are raised to this power to count the rows that are surely of each class.
_SURE_POWER = 4
# The log-odds that the priors have changed, from how far those counts are off for a drift of this
# size: a slope, an intercept, and an addition over K − 1, as few classes show less.
_ODDS_SLOPE, _ODDS_INTERCEPT, _ODDS_FEW_CLASSES = 1.66, -1.6, 1.14
# Counts that are off by a χ² of this much a row are as good as right.
_MIN_IMBALANCE = 0.01
# Moving the mean hides much of a change in the priors, and most with two classes. What is left
# is multiplied by this gain, and by K / (K − 1) to this power.
_GAIN, _GAIN_POWER = 1.3, 2.4
# The ridge penalty on each class's bias, over its share: a constant, and a part over rows a class.
_RIDGE, _RIDGE_FEW_ROWS = 0.082, 0.88
_N_NEWTON_STEPS = 6


class Repair(TypedDict):
    """Scores are ``slope · map(outputs − offsets) + bias``."""

    geometric: GeometricMap
    offsets: dict[str, Array]
    score_offset: Array
    slope: float
    bias: Array


class Repaired(NamedTuple):
    """A repair, with the class shares that it assumes and the batch's repaired probabilities."""

    state: Repair
    priors: Array
    proba: Array


def apply_repair(state: Repair, outputs: Outputs) -> Outputs:
    """Turn logits and vectors into calibrated scores for drifted rows."""
    xp = namespace(outputs.scores)
    moved = {key: outputs.vectors[key] - offset for key, offset in state["offsets"].items()}
    inputs = Outputs(outputs.scores - state["score_offset"], outputs.vectors | moved)
    free = state["geometric"].copy()
    free["keep_margin"] = None
    scores = apply_geometric(free, inputs).scores
    scores = scores * state["slope"] + xp.astype(state["bias"], scores.dtype)
    return outputs._replace(scores=keep_prediction(state["geometric"], scores, outputs.scores))


def no_repair(geometric: GeometricMap) -> Repair:
    """The map as it is."""
    zeros = np.zeros(len(geometric["bias"]), np.float32)
    return Repair(geometric=geometric, offsets={}, score_offset=zeros, slope=1.0, bias=zeros)


def log_proba_under(state: Repair, outputs: Outputs) -> Array:
    """The log-probabilities of some rows."""
    parts = (log_softmax(apply_repair(state, chunk).scores) for chunk in outputs.chunks())
    return stack_rows(parts, outputs.n_rows)


def fit_repair(
    reference: Reference,
    geometric: GeometricMap,
    outputs: Outputs,
    weight: Array | None,
    drift: Drift,
    source: Array,
    priors: Array | None,
) -> Repaired:
    """Fit on a drifted batch. `weight` makes scores from vectors, unless they are the same.

    The map assumes the shares `source`. `priors` are the batch's, if they are known.
    """
    expected = source if priors is None else priors
    state = no_repair(geometric)
    for key, vectors in vectors_of(outputs).items():
        offset = vectors.mean(0, dtype=np.float64) - expected @ reference["means"][key]
        state["offsets"][key] = (_SHIFT * offset).astype(vectors.dtype)
    offset = state["offsets"][DECISION]
    state["score_offset"] = (offset if weight is None else weight @ offset).astype(
        outputs.scores.dtype
    )

    prior_shift = log_ratio(expected, source)
    scores = log_softmax(log_proba_under(state, outputs) + prior_shift)
    totals = _estimate_priors(np.exp(scores), source, drift.size) if priors is None else priors
    logits = base_logits(geometric, outputs.scores - state["score_offset"])
    state["slope"] = _fit_slope(reference, logits, outputs.vectors[DECISION], expected, drift.size)
    scores *= state["slope"]
    bias = _fit_bias(softmax(scores), totals, expected)
    state["bias"] = state["slope"] * prior_shift + bias
    return Repaired(state, totals, softmax(scores + bias))


def _estimate_priors(proba: Array, source: Array, size: float) -> Array:
    """Blame the priors for the class totals as far as the drift is too small to explain them.

    Drift moves unsure rows between classes, while new priors change the count of sure ones too.
    """
    n_classes = len(source)

    def as_shares(counts: Array) -> Array:
        return np.asarray((counts + n_classes * source) / (counts.sum() + n_classes))

    imbalance = ((as_shares((proba**_SURE_POWER).sum(0)) - source) ** 2 / source).sum()
    log_odds = _ODDS_SLOPE * np.log((imbalance + _MIN_IMBALANCE) / (size + _SLIGHT_SIZE))
    chance = expit(log_odds + _ODDS_INTERCEPT + _ODDS_FEW_CLASSES / (n_classes - 1))
    gain = chance * _GAIN * (n_classes / (n_classes - 1)) ** _GAIN_POWER
    log_shares = np.log(source) + gain * np.log(as_shares(proba.sum(0)) / source)
    return np.asarray(softmax(log_shares[None])[0])


def _fit_slope(
    reference: Reference, logits: Array, vectors: Array, shares: Array, size: float
) -> float:
    means = reference["means"][DECISION].astype(np.float64)
    usual_variance = reference["variance"] + shares @ np.square(means - shares @ means).sum(1)
    with np.errstate(divide="ignore", invalid="ignore"):
        signal = np.log(mean_squares(logits).mean() / (shares @ reference["squares"])) / 2
        noise = np.log(vectors.var(0, dtype=np.float64).sum() / usual_variance) / 2
        log_slope = _LOG_SLOPE + _SIGNAL_POWER * signal + _NOISE_POWER * noise
    log_slope += _SIZE_POWER * np.log((size + _SLIGHT_SIZE) / _TYPICAL_SIZE)
    if not np.isfinite(log_slope):  # The rows are all alike, and say nothing.
        return _SLOPE_RANGE[0]
    return float(np.clip(np.exp(log_slope * min(size / _SLIGHT_SIZE, 1)), *_SLOPE_RANGE))


def _fit_bias(proba: Array, totals: Array, shares: Array) -> Array:
    """The ridge-penalised bias that draws the mean probabilities toward `totals`."""
    (n_rows, n_classes), squares = proba.shape, proba**2
    ridge = (_RIDGE + _RIDGE_FEW_ROWS * n_classes / n_rows) * shares
    bias = np.zeros(n_classes)
    for _ in range(_N_NEWTON_STEPS):
        ratio = np.exp(bias)
        inverse = 1 / (proba @ ratio)
        means = ratio * (inverse @ proba) / n_rows
        # Each class steps on its own, so the curvature allows for the others' steps.
        curvature = (
            (means - ratio**2 * (inverse**2 @ squares) / n_rows) * n_classes / (n_classes - 1)
        )
        bias += np.clip((totals - means - ridge * bias) / (curvature + ridge + 1e-4), -1, 1)
    return bias

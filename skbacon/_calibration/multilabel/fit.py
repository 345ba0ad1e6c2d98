"""Fit a multilabel map: a shared slope and intercept, then the evidence and each label's own."""

import numpy as np
from scipy.special import expit, logit

from skbacon._calibration.missing import find_masks, warn_of_masked_labels
from skbacon._calibration.multilabel.predict import (
    CONSTANTS,
    SOURCES,
    MultilabelMap,
    base_logits,
    evidence,
    to_log_odds,
    to_points,
    vote,
)
from skbacon._calibration.multilabel.regression import fit_mixed
from skbacon._core.arrays import Array
from skbacon._core.chunks import LARGE_CHUNK, row_chunks, stack_rows
from skbacon._core.rows import DECISION, Rows

# Every row is compared with the references, whose labels must fit in this many values too.
_MAX_REFERENCES, _MAX_LABEL_VALUES = 5000, 2**23
# What a probability of 0 or 1 is taken for, if the calibration rows have none: float32's step.
_UNSEEN_EXTREME = 2.0**-24
# A label whose logits spread or lie this many times off the usual has a scale of its own.
_ODD_SCALE = 10
# Ridge penalties in nats, on terms of unit spread: slight on the logits, firm on the evidence.
_SLIGHT_RIDGE, _EVIDENCE_RIDGE = 0.1, 20.0
# The least prior standard deviations of a label's own bias and slope.
_LEAST_SDS = np.array([0.15, 0.07])


def fit_multilabel(
    outputs: Rows, y: Array, weights: Array, units: Array, *, is_proba: bool
) -> MultilabelMap:
    """Fit on rows in random order. Those of one unit never vote for each other.

    `y` is −1 where a label is not known.
    """
    min_proba = _least_proba(outputs.scores) if is_proba else None
    log_odds, n_labels = to_log_odds(outputs.scores, min_proba), y.shape[1]
    scales = [np.arange(n_labels)] if is_proba else _group_by_scale(log_odds)
    is_masked = np.zeros(y.shape, bool)
    for own in scales:
        is_masked[:, own] = _are_masked(log_odds[:, own])
    if not (is_used := (y >= 0) & ~is_masked).any():
        raise ValueError("Every label is ignored or masked, so there is nothing to fit.")
    warn_of_masked_labels(weights[(is_masked & (y == (log_odds < 0))).any(1)])
    y, weights = y > 0, weights[:, None] * is_used
    # Half a row of each kind keeps a label that never or always holds from being certain.
    prevalence = ((weights * y).sum(0) + 0.5) / (weights.sum(0) + 1)
    slope, intercept = np.ones((2, n_labels))
    for own in scales:
        if weights[:, own].any():
            slope[own], intercept[own] = _fit_shared(log_odds[:, own], y[:, own], weights[:, own])
    n_references = min(len(y), _MAX_REFERENCES, _MAX_LABEL_VALUES // n_labels)
    state = MultilabelMap(
        min_proba=min_proba,
        slope=slope if len(scales) > 1 else float(slope[0]),
        intercept=intercept if len(scales) > 1 else float(intercept[0]),
        centre=np.zeros(0),
        points=np.zeros(0),
        labels=np.where(is_used, y, prevalence)[:n_references].astype(outputs.values.dtype),
        prevalence=prevalence.astype(outputs.values.dtype),
        constants=CONSTANTS.copy(),
        weights=np.zeros(len(SOURCES)),
        own_slopes=np.zeros(n_labels),
        own_biases=np.zeros(n_labels),
    )
    logits = base_logits(state, outputs.scores)
    vectors = np.asarray(outputs.vectors.get(DECISION, logits))
    state["centre"] = vectors.mean(0)
    state["points"] = to_points(state, vectors[:n_references])

    def vote_of_others(rows: slice) -> Array:
        cosines = to_points(state, vectors[rows]) @ state["points"].T
        cosines[units[rows, None] == units[:n_references]] = -np.inf
        return np.asarray(vote(state, cosines))

    chunks = row_chunks(len(y), n_references, values=LARGE_CHUNK)
    terms = np.stack(evidence(state, logits, stack_rows(map(vote_of_others, chunks), len(y))))
    information = weights * expit(logits) * expit(-logits) + 1e-12
    # A label's slope turns about the middle of its unsure rows, so that it leaves the bias alone.
    middles = (information * logits).sum(0) / information.sum(0)
    own = np.stack([terms[1], logits - middles.astype(logits.dtype)])
    ridges = np.where(np.arange(len(SOURCES)) < 2, _SLIGHT_RIDGE, _EVIDENCE_RIDGE)
    found = fit_mixed(logits, terms, own, y, weights, ridges, _LEAST_SDS)
    state["weights"] = found.shared + np.eye(len(SOURCES))[0]
    state["own_slopes"] = found.own[:, 1]
    state["own_biases"] = found.own[:, 0] - found.own[:, 1] * middles
    return state


def _least_proba(proba: Array) -> float:
    """Half of the rounding step if there are zeros or ones, as far as the values show it."""
    nearest = np.minimum(proba, 1 - proba)
    half_step = float(nearest.min(where=nearest > 0, initial=0.5)) / 2
    return max(half_step if (nearest <= 0).any() else min(half_step, _UNSEEN_EXTREME), 1e-37)


def _group_by_scale(log_odds: Array) -> list[Array]:
    """The columns that share a scale, and then alone each whose values lie far from theirs."""
    low, middle, high = np.quantile(log_odds.clip(-1e30, 1e30), [0.25, 0.5, 0.75], axis=0)
    spreads = high - low
    usual = np.median(spreads)
    is_odd = (spreads > _ODD_SCALE * usual) | (spreads < usual / _ODD_SCALE)
    is_odd |= np.abs(middle - np.median(middle)) > _ODD_SCALE * np.maximum(usual, 2)
    is_odd &= (spreads > 0) & (usual > 0)
    return [own for own in (np.flatnonzero(~is_odd), *np.flatnonzero(is_odd)[:, None]) if len(own)]


def _are_masked(log_odds: Array) -> Array:
    """Which cells are infinite, or hold a value such as −1e9 that lies far from all the others."""
    cells = log_odds.reshape(-1, 1)
    pairs = find_masks(np.c_[np.zeros_like(cells), cells])
    return np.asarray(np.isinf(pairs).any(1).reshape(log_odds.shape))


def _fit_shared(log_odds: Array, y: Array, weights: Array) -> tuple[float, float]:
    """One slope and one intercept for all the labels."""
    scale = float(np.abs(used := log_odds[weights > 0]).max()) or 1.0
    mean, spread = float((used / scale).mean()), float((used / scale).std()) or 1.0
    standard = (np.where(weights > 0, log_odds, 0) / scale - mean) / spread
    start = float(logit(((weights * y).sum() + 0.5) / (weights.sum() + 1)))
    terms = np.stack([standard, np.ones_like(standard)])
    found = fit_mixed(
        np.full_like(standard, start),
        terms,
        terms[:0],
        y,
        weights,
        np.full(2, _SLIGHT_RIDGE),
        np.zeros(0),
    )
    slope = found.shared[0] / spread or np.finfo(np.float32).eps  # 0 times a mask is not a number.
    return float(slope / scale), float(start + found.shared[1] - slope * mean)

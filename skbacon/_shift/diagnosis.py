"""Tell what has changed in unlabelled rows, and weigh the explanations of it."""

from typing import NamedTuple

import numpy as np
from scipy.optimize import brentq

from skbacon._calibration.geometric.reference import Summary
from skbacon._core.arrays import Array, log_softmax
from skbacon._core.priors import log_ratio
from skbacon._core.rows import DECISION, Rows
from skbacon._shift.detection import LEVEL, MIN_ROWS, measure_drift, without_wild_rows
from skbacon._shift.distortion import fit_bias, fit_distortion
from skbacon._shift.mixture import (
    DISTORTION,
    POPULATION,
    PRIORS,
    Explanation,
    explain_all,
    unmoved,
)
from skbacon._shift.priors import MIN_SENSITIVITY, estimate_shares, sensitivity_of
from skbacon._shift.support import measure_novelty, measure_restoration

# More rows than this, or than this many a class, hardly improve the repair of a distortion.
_MAX_ROWS, _MAX_ROWS_PER_CLASS = 4000, 20
# If the probabilities were right as they stood, changing them may raise the log loss by a share:
# these multiples of the squared sensitivity, the rows' squared novelty and the drift's size.
_HARM_BY_SENSITIVITY, _HARM_BY_NOVELTY, _HARM_BY_SIZE = 0.06, 2.0, 0.04
# No rows rule out that they were right, so that explanation keeps some weight.
_MAX_WEIGHT = 0.95
# A change that would double or treble the log loss contradicts the model. A batch of one class
# looks like that, so the model keeps the majority.
_CONTRADICTIONS, _MAX_WEIGHTS = (1, 2), (_MAX_WEIGHT, 0.35)


class Diagnosis(NamedTuple):
    """What has changed, and the explanations with their weights."""

    drift: str
    p_value: float
    priors_p_value: float
    explanations: dict[str, Explanation]
    # The class shares that their mixture assumes, if those are new.
    shares: Array | None
    # Enough of the rows, and each explanation's log-probabilities of them.
    rows: Rows
    log_proba: dict[str, Array]
    novelty: float = 0.0
    # Whether the explanations disagree, and nothing in the rows favours one.
    is_ambiguous: bool = False


def diagnose(summary: Summary, rows: Rows, source: Array, priors: Array | None) -> Diagnosis:
    """Explain a batch. The map assumes the shares `source`. `priors` are the batch's, if known."""
    reference, shares = summary.reference, source if priors is None else priors
    # The tests need every row, since the reference has the calibration rows' own long tails.
    drift = measure_drift(reference, summary.map, rows)
    some = sample_of(without_wild_rows(reference, rows))
    rows, stay = some if drift.is_found else rows, unmoved(log_ratio(shares, source))
    base = explain_all(summary.map, {POPULATION: unmoved(0 * source)}, rows)[POPULATION]
    proba, plain, ones = np.exp(base), log_softmax(base + stay["bias"]), np.ones(rows.n_rows)
    found = Diagnosis(
        "none", drift.p_value, 1.0, {POPULATION: stay}, priors, rows, {POPULATION: plain}
    )
    if not drift.is_found:
        if rows.n_rows < MIN_ROWS:
            return found
        estimate = estimate_shares(proba, ones, source, reference["counts"].sum())
        kind = "priors" if estimate.p_value < LEVEL else "none"
        found = found._replace(drift=kind, priors_p_value=estimate.p_value)
        if kind == "none" or priors is not None:
            return found

    novelty = measure_novelty(summary.map, some.vectors[DECISION])
    sensitivity = sensitivity_of(proba, ones)
    # Scores have too few dimensions for the test of the mean to see every drift.
    if drift.is_found or (summary.weight is None and novelty is not None and novelty.is_found):
        name, most, are_known = DISTORTION, _MAX_WEIGHT, priors is not None
        other, changed = fit_distortion(summary, some, shares, stay["bias"], drift.size, are_known)
        if rows is not some:
            rows, plain = some, explain_all(summary.map, found.explanations, some)[POPULATION]
        found = found._replace(drift="inputs", rows=rows)
    else:
        name, other, most = PRIORS, unmoved(log_ratio(estimate.shares, source)), 0.5
        changed = log_softmax(base + other["bias"])
        if novelty is not None and sensitivity >= MIN_SENSITIVITY and drift.p_value >= LEVEL:
            stay["weight"], other["weight"] = 1 - _MAX_WEIGHT, _MAX_WEIGHT
            return found._replace(
                explanations={POPULATION: stay, name: other},
                shares=estimate.shares,
                log_proba={POPULATION: plain, name: changed},
            )
    if priors is not None:
        bias = fit_bias(plain, priors)
        stay["bias"], plain = stay["bias"] + bias, log_softmax(plain + bias)

    harm, restored = _HARM_BY_SENSITIVITY * sensitivity**2, 0.0
    if novelty is not None:
        harm += _HARM_BY_NOVELTY * novelty.size**2 + _HARM_BY_SIZE * drift.size
        found = found._replace(novelty=novelty.size)
        if name == DISTORTION:
            vectors, offset = some.vectors[DECISION], other["offsets"][DECISION]
            restored = measure_restoration(summary.map, vectors, offset)
    weight = _affordable(plain, changed, harm, most)
    # Moving any cloud back restores it in part. Only a full return to distinct classes counts.
    weight += (most - weight) * restored**3 * sensitivity
    stay["weight"], other["weight"] = 1 - weight, weight
    totals = ((1 - weight) * np.exp(plain) + weight * np.exp(changed)).mean(0, np.float64) + 1e-12
    return found._replace(
        explanations={POPULATION: stay, name: other},
        shares=totals / totals.sum() if priors is None else priors,
        log_proba={POPULATION: plain, name: changed},
        is_ambiguous=weight <= 0.5,
    )


def sample_of(rows: Rows) -> Rows:
    """Enough of the rows, in a random order that does not depend on the one they came in."""
    most = max(_MAX_ROWS, _MAX_ROWS_PER_CLASS * rows.scores.shape[1])
    random = np.random.default_rng(0)
    order = np.argsort(rows.values @ random.normal(size=rows.values.shape[1]), kind="stable")
    return rows.take(random.permutation(order)[:most])


def _affordable(plain: Array, other: Array, harm: float, most: float) -> float:
    """The most weight for `other` that adds `harm` to the log loss, as a share, if it is wrong."""
    proba, least = np.exp(plain, dtype=np.float64), 1e-6
    entropy = max(-float(np.vdot(proba, plain)), 1e-9)

    def cost(weight: float) -> float:
        mixed = np.logaddexp(plain + np.log1p(-weight), other + np.log(weight))
        return float(np.vdot(proba, plain - mixed)) / entropy

    most = min(most, float(np.interp(cost(1 - least), _CONTRADICTIONS, _MAX_WEIGHTS)))
    if cost(most) <= harm:
        return most
    if cost(least) >= harm:
        return least
    return float(brentq(lambda weight: cost(weight) - harm, least, most, rtol=1e-6))

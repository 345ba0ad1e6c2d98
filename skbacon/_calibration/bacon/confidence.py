"""Fit BACON's tables, and turn angles into confidences and scores."""

from typing import TypedDict

import numpy as np

from skbacon._calibration.bacon import kde, parametric
from skbacon._calibration.bacon.distributions import Lognormals, as_lognormals, lognormal_mass
from skbacon._calibration.bacon.tables import look_up
from skbacon._calibration.temperature import fit_beta
from skbacon._core.arrays import Array, log_sigmoid, namespace
from skbacon._core.chunks import map_rows, row_chunks
from skbacon._core.priors import log_ratio
from skbacon._core.rows import Rows
from skbacon._core.warnings import silenced

# Added to c and to 1 − c before the logit, so that no one node can be certain.
_CONFIDENCE_FLOOR = 1e-4
# Keeps every probability above 0 in float64, as those logits span at most 18.4.
_MAX_BETA = 30.0
# β is one number. Past this many angles it is fitted on a sample, of at least this many rows.
_MAX_VALUES_FOR_BETA = 2**23
_MIN_ROWS_FOR_BETA = 10_000
# Added to c before a row is divided by its sum, so that a row of zeros comes out uniform.
_SUM_FLOOR = 1e-12
# In degrees: the same input can come out of two batches this far apart.
_ROUNDING = 1e-4


class BaconMap(TypedDict):
    """Tables over the angle, with a row for each node."""

    # The mass of a node's angle under its own label.
    own: Array
    # With the paper's densities, the same exactly: a table would blunt the log-normal's edge.
    lognormals: Lognormals | None
    delta: float
    priors: Array
    # The log of its mass under the other labels, weighted by their priors.
    log_other: Array
    # What predict_proba starts from: a score that β multiplies, or without a β, c.
    evidence: Array
    beta: float | None
    offset: Array
    # Without a β, whether rows take the paper's c where it picks the same class.
    prefers_paper: bool
    sum_floor: float


def fit_bacon(
    sample: Rows, priors: Array, delta: float, density: str, *, tempered: bool
) -> tuple[BaconMap, parametric.Parameters | None]:
    """Fit the densities. If `tempered`, the evidence is logit c, and its β is left at 1."""
    shares = sample.shares
    # β is fitted under the rows' own shares, so that the priors are not raised to it.
    fitting_shares = shares if tempered else priors
    n_distinct = count_distinct_rows(sample)
    trust = np.minimum(n_distinct / parametric.ENOUGH_ROWS, 1) ** 2

    parameters = None
    if density == "kde":
        own, pooled_own = kde.tabulate_own(sample, delta)
        other = shrunk_other = kde.tabulate_other(sample, delta, priors)
        if not np.array_equal(priors, fitting_shares * trust):
            mean_trust = float(np.average(trust, weights=shares))
            shrunk_other = kde.tabulate_other(sample, delta, fitting_shares, mean_trust)
    else:
        parameters, pooled = parametric.fit_parameters(sample, n_distinct)
        own, pooled_own = parametric.tabulate_own(parameters, pooled, delta)
        other, shrunk_other = parametric.tabulate_other(
            parameters, pooled, delta, priors, fitting_shares, trust
        )

    evidence = np.empty_like(own)
    for nodes in row_chunks(*own.shape):
        shrunk_own = pooled_own + trust[nodes, None] * (own[nodes] - pooled_own)
        weighted = shrunk_own * fitting_shares[nodes, None]
        c = weighted / (weighted + shrunk_other[nodes])
        c = _make_ends_monotone(c, shrunk_own, shrunk_other[nodes])
        odds = (c + _CONFIDENCE_FLOOR) / (1 - c + _CONFIDENCE_FLOOR)
        evidence[nodes] = np.log(odds) if tempered else c

    state = BaconMap(
        own=own,
        lognormals=None if parameters is None else as_lognormals(*parameters[:3]),
        delta=delta,
        priors=priors,
        log_other=np.log(other),
        evidence=evidence,
        beta=1.0 if tempered else None,
        offset=log_ratio(priors, shares),
        prefers_paper=bool(trust.min() == 1),
        sum_floor=_SUM_FLOOR,
    )
    return state, parameters


def apply_bacon(state: BaconMap, rows: Rows) -> Rows:
    """Turn angles into scores whose softmax is `predict_proba`."""
    angles = rows.scores
    xp = namespace(angles)
    evidence = look_up(state["evidence"], angles)
    if state["beta"] is not None:
        return rows._replace(scores=evidence * state["beta"] + state["offset"])
    if state["prefers_paper"]:  # Except on rows where its edge case would pick the class.
        c = confidence(state, rows).scores
        agrees = xp.argmax(c, axis=1) == xp.argmax(evidence, axis=1)
        evidence = xp.where(agrees[:, None], c, evidence)
    return rows._replace(scores=xp.log(evidence + state["sum_floor"]))


def confidence(state: BaconMap, rows: Rows) -> Rows:
    """Turn angles into the paper's confidences."""
    angles = rows.scores
    xp = namespace(rows.scores)
    if state["lognormals"] is None:
        own = look_up(state["own"], angles)
    else:
        own = lognormal_mass(state["lognormals"], angles, state["delta"])
    own = own * state["priors"]
    log_own = xp.log(own.clip(xp.finfo(own.dtype).tiny, None))
    return rows._replace(scores=xp.exp(log_sigmoid(log_own - look_up(state["log_other"], angles))))


def count_distinct_rows(sample: Rows) -> Array:
    """How many distinct angles each class has at its own node."""
    own = sample.scores[np.arange(sample.n_rows), sample.labels]
    # No angle exceeds 180, so one key sorts by class and then by angle.
    keys = np.sort(360.0 * sample.labels + own)
    distinct = keys[np.r_[True, np.diff(keys) > _ROUNDING]]
    return np.bincount((distinct / 360).astype(np.intp), minlength=sample.n_classes)


def fit_tempering(evidence: Array, sample: Rows) -> float:
    """The β for which softmax(β · logit c) fits best."""
    if sample.scores.size > _MAX_VALUES_FOR_BETA:
        n_rows = max(_MAX_VALUES_FOR_BETA // sample.n_classes, _MIN_ROWS_FOR_BETA)
        sample = sample.take(np.sort(np.random.default_rng(0).permutation(sample.n_rows)[:n_rows]))
    log_odds = map_rows(lambda angles: look_up(evidence, angles), sample.scores)
    with silenced():
        return min(fit_beta(log_odds, sample.labels, sample.weights), _MAX_BETA)


def _make_ends_monotone(c: Array, own: Array, other: Array) -> Array:
    """Beyond the bulk of the data, keep a smaller angle from meaning less confidence.

    The log-normal has no mass left of its start, so without this the surest inputs would
    score lowest. The arguments are tables, and the bulk lies between the two modes.
    """
    points = np.arange(c.shape[1])
    first, last = np.sort([own.argmax(1), other.argmax(1)], axis=0)[:, :, None]
    left = points <= first
    right = points >= last
    rising = np.maximum.accumulate(np.where(left, c, 0)[:, ::-1], axis=1)[:, ::-1]
    falling = np.minimum.accumulate(np.where(right, c, 1), axis=1)
    return np.where(left, rising, np.where(right, falling, c))

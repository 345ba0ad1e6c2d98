"""The multilabel model: a logistic regression with shared weights, and random effects by label."""

from typing import NotRequired, TypedDict

import numpy as np
from scipy import sparse
from scipy.special import expit, logit

from skbacon._calibration.missing import find_masks, warn_of_masked_labels
from skbacon._calibration.multilabel.marks import (
    LabelMarks,
    find_label_marks,
    replace_marked,
    without_marks,
)
from skbacon._core.arrays import Array, Batch, directions, log_sigmoid, namespace, row_sum
from skbacon._core.chunks import LARGE_CHUNK, row_chunks, stack_rows
from skbacon._core.logistic import binary_log_loss, damped_newton, fit_logistic
from skbacon._core.microaggregation import MIN_ROWS_IN_MEAN, cell_means, find_cells
from skbacon._core.neighbours import neighbour_weights
from skbacon._core.rows import DECISION, Rows

# The terms whose weights all the labels share.
SOURCES = "logits", "constant", "bend", "prevalence", "others", "vote"

# Every row is compared with the references, whose labels must fit in this many values too.
_MAX_REFERENCES = 2000
_MAX_LABEL_VALUES = 2**23
# What a probability of 0 or 1 is taken for, if the calibration rows have none: float32's step.
_UNSEEN_EXTREME = 2.0**-24
# A label whose logits spread or lie this many times off the usual has a scale of its own.
_ODD_SCALE = 10
# Ridge penalties in nats, on terms of unit spread: for the logits and the constant, and the rest.
_LOGIT_RIDGE = 0.1
_EVIDENCE_RIDGE = 20.0
# The prior standard deviations of a label's own bias and slope: at the start, and at the least.
_FIRST_SD = 0.5
_LEAST_SDS = np.array([0.15, 0.07])
# Newton's method stops when a step gains fewer nats than this.
_TOLERANCE = 1e-4
_MAX_STEPS = 30


class Constants(TypedDict):
    """What shapes the evidence. A fitted map keeps its own copy."""

    n_neighbours: int
    # The neighbours' vote is shrunk by this share toward the label's prevalence.
    vote_shrinkage: float
    # Added to the expected number of other labels, before its logarithm is taken.
    min_others: float
    # Logits are clipped to this.
    max_logit: float


_CONSTANTS = Constants(n_neighbours=20, vote_shrinkage=0.05, min_others=0.05, max_logit=30.0)


class MultilabelMap(TypedDict):
    """A label's log odds are ``weights @ evidence + own slope · logit + own bias``."""

    # If the scores are probabilities, how near to 0 or 1 one is taken to be.
    min_proba: float | None
    # The logits are the scores' log odds, times this slope plus this intercept. Each label
    # has its own if their scales differ.
    slope: float | Array
    intercept: float | Array
    # The references: means of a few near rows' directions from the centre, and of their labels.
    centre: Array
    points: Array
    labels: Array
    prevalence: Array
    constants: Constants
    weights: Array
    own_slopes: Array
    own_biases: Array
    # Only if some scores were marks for "no score".
    marks: NotRequired[LabelMarks]


def fit_multilabel(rows: Rows, units: Array, *, is_proba: bool) -> MultilabelMap:
    """Fit on rows in random order. Those of one unit never vote for each other.

    The rows' labels are 1, 0, or −1 where one is not known.
    """
    n_labels = rows.labels.shape[1]
    given = rows.scores
    marks = find_label_marks(rows, is_proba=is_proba)
    if marks is not None:
        rows = without_marks(marks, rows)
    min_proba = _least_proba(rows.scores) if is_proba else None
    log_odds = _to_log_odds(rows.scores, min_proba)
    scale_groups = [np.arange(n_labels)] if is_proba else _group_by_scale(log_odds)
    is_used = _find_usable(rows, log_odds, scale_groups)
    y = rows.labels > 0
    weights = rows.weights[:, None] * is_used

    # Platt scaling, with one slope and one intercept for all the labels of a scale.
    slope = np.ones(n_labels)
    intercept = np.ones(n_labels)
    for group in scale_groups:
        if weights[:, group].any():
            slope[group], intercept[group] = _fit_platt(
                log_odds[:, group], y[:, group], weights[:, group]
            )

    # Half a row of each kind keeps a label that never or always holds from being certain.
    prevalence = ((weights * y).sum(0) + 0.5) / (weights.sum(0) + 1)
    state = MultilabelMap(
        min_proba=min_proba,
        slope=slope if len(scale_groups) > 1 else float(slope[0]),
        intercept=intercept if len(scale_groups) > 1 else float(intercept[0]),
        prevalence=prevalence.astype(rows.values.dtype),
        constants=_CONSTANTS.copy(),
        # The rest is fitted below, with the functions that predict.
        centre=np.zeros(0),
        points=np.zeros(0),
        labels=np.zeros(0),
        weights=np.zeros(0),
        own_slopes=np.zeros(0),
        own_biases=np.zeros(0),
    )
    if marks is not None:
        state["marks"] = marks
    logits = _base_logits(state, given)
    vectors = np.asarray(rows.vectors.get(DECISION, logits))
    state["centre"] = vectors.mean(0) * (units.max() + 1 >= MIN_ROWS_IN_MEAN)
    kept = slice(MIN_ROWS_IN_MEAN * min(_MAX_REFERENCES, _MAX_LABEL_VALUES // n_labels))
    points = _to_points(state, vectors[kept])
    cells = find_cells(points, np.zeros(len(points), int), units[kept])
    if cells.max() < 0:  # With no reference, every vote is the prevalence.
        state["points"] = np.zeros_like(points[:1])
        state["labels"] = state["prevalence"][None]
    else:
        state["points"] = directions(cell_means(cells, points))
        labels = np.where(is_used[kept], y[kept], prevalence).astype(rows.values.dtype)
        state["labels"] = cell_means(cells, labels)
    terms = np.stack(_evidence(state, logits, _held_out_votes(state, vectors, units, cells)))

    # A label's slope turns about the middle of its unsure rows, so that it leaves the bias alone.
    information = weights * expit(logits) * expit(-logits) + 1e-12
    pivots = (information * logits).sum(0) / information.sum(0)
    own_terms = np.stack([np.ones_like(logits), logits - pivots.astype(logits.dtype)])
    shared, own = _MixedModel(logits, terms, own_terms, y, weights).fit()
    shared[0] += 1  # The logits were the offset.
    state["weights"] = shared
    state["own_slopes"] = own[:, 1]
    state["own_biases"] = own[:, 0] - own[:, 1] * pivots
    return state


def apply_multilabel(state: MultilabelMap, rows: Rows) -> Rows:
    """Turn scores, and decision vectors if there are any, into each label's log odds."""
    logits = _base_logits(state, rows.scores)
    cosines = _to_points(state, rows.vectors.get(DECISION, logits)) @ state["points"].T
    log_odds = state["own_slopes"] * logits + state["own_biases"]
    for index, term in enumerate(_evidence(state, logits, _vote(state, cosines))):
        log_odds = log_odds + state["weights"][index] * term
    if "marks" in state:
        log_odds = replace_marked(state["marks"], rows.scores, log_odds)
    return rows._replace(scores=log_odds)


def _to_log_odds(scores: Batch, min_proba: float | None) -> Batch:
    if min_proba is None:
        return scores
    xp = namespace(scores)
    return xp.log(scores.clip(min_proba, None)) - xp.log((1 - scores).clip(min_proba, None))


def _base_logits(state: MultilabelMap, scores: Batch) -> Batch:
    """The scores after Platt scaling."""
    with np.errstate(over="ignore"):  # A mask may be the least float.
        logits = _to_log_odds(scores, state["min_proba"]) * state["slope"] + state["intercept"]
    if "marks" in state:
        logits = replace_marked(state["marks"], scores, logits)
    limit = state["constants"]["max_logit"]
    return namespace(logits).astype(logits.clip(-limit, limit), scores.dtype, copy=False)


def _to_points(state: MultilabelMap, vectors: Batch) -> Batch:
    """Directions from the calibration rows' centre."""
    return directions(namespace(vectors).astype(vectors, state["centre"].dtype) - state["centre"])


def _vote(state: MultilabelMap, cosines: Batch) -> Batch:
    """Each label's share among a row's nearest references. Nearer ones count for more."""
    constants = state["constants"]
    weights = neighbour_weights(cosines, min(constants["n_neighbours"], cosines.shape[1]))
    total = row_sum(weights)
    prior = constants["vote_shrinkage"] * total + namespace(total).finfo(total.dtype).eps ** 0.5
    return (weights @ state["labels"] + prior * state["prevalence"]) / (total + prior)


def _held_out_votes(state: MultilabelMap, vectors: Array, units: Array, cells: Array) -> Array:
    """The votes on the calibration rows, each without the references that its unit is part of."""
    n_references = len(state["points"])
    placed = np.flatnonzero(cells >= 0)
    members = sparse.csr_array(
        (np.ones(len(placed), bool), (units[placed], cells[placed])),
        (units.max() + 1, n_references),
    )

    def vote(chunk: slice) -> Array:
        cosines = _to_points(state, vectors[chunk]) @ state["points"].T
        cosines[members[units[chunk]].nonzero()] = -np.inf
        return np.asarray(_vote(state, cosines))

    chunks = row_chunks(len(vectors), n_references, values=LARGE_CHUNK)
    return stack_rows(map(vote, chunks), len(vectors))


def _evidence(state: MultilabelMap, logits: Batch, votes: Batch) -> list[Batch]:
    """A term for each of `SOURCES`, with a value for every row and label."""
    xp = namespace(logits)
    ones = xp.ones_like(logits)
    proba = xp.exp(log_sigmoid(logits))
    n_others = (row_sum(proba) - proba).clip(0, None)
    return [
        logits,
        ones,
        log_sigmoid(-logits),
        ones * xp.log(state["prevalence"]),
        xp.log(n_others + state["constants"]["min_others"]),
        xp.log(votes),
    ]


def _least_proba(proba: Array) -> float:
    """Half of the rounding step if there are zeros or ones, as far as the values show it."""
    gaps = np.minimum(proba, 1 - proba)
    half_step = float(gaps.min(where=gaps > 0, initial=0.5)) / 2
    half_step = float(f"{half_step:.0e}")  # Or it would be one row's score.
    return max(half_step if (gaps <= 0).any() else min(half_step, _UNSEEN_EXTREME), 1e-37)


def _group_by_scale(log_odds: Array) -> list[Array]:
    """The columns that share a scale, and a group of one for each column that lies far off."""
    low, middle, high = np.quantile(log_odds.clip(-1e30, 1e30), [0.25, 0.5, 0.75], axis=0)
    spreads = high - low
    usual = np.median(spreads)
    is_odd = (spreads > _ODD_SCALE * usual) | (spreads < usual / _ODD_SCALE)
    is_odd |= np.abs(middle - np.median(middle)) > _ODD_SCALE * np.maximum(usual, 2)
    is_odd &= (spreads > 0) & (usual > 0)
    groups = [np.flatnonzero(~is_odd), *np.flatnonzero(is_odd)[:, None]]
    return [group for group in groups if len(group)]


def _find_usable(rows: Rows, log_odds: Array, scale_groups: list[Array]) -> Array:
    """Which cells have a known label, and a score that is no mask such as −inf or −1e9."""
    is_masked = np.zeros(log_odds.shape, bool)
    for group in scale_groups:
        cells = log_odds[:, group].reshape(-1, 1)
        as_two_classes = find_masks(np.c_[np.zeros_like(cells), cells])
        is_masked[:, group] = np.isinf(as_two_classes).any(1).reshape(-1, len(group))
    is_used = (rows.labels >= 0) & ~is_masked
    if not is_used.any():
        raise ValueError("Every label is ignored or masked, so there is nothing to fit.")
    contradicts_mask = is_masked & (rows.labels == (log_odds < 0))
    warn_of_masked_labels(rows.weights[contradicts_mask.any(1)])
    return np.asarray(is_used)


def _fit_platt(log_odds: Array, y: Array, weights: Array) -> tuple[float, float]:
    """One slope and one intercept for all the cells that have weight."""
    is_used = weights > 0
    y = y[is_used]
    weights = weights[is_used]
    values = log_odds[is_used]
    scale = float(np.abs(values).max()) or 1.0
    values = values / scale  # So that no square overflows.
    mean = float(values.mean())
    spread = float(values.std()) or 1.0
    design = np.stack([(values - mean) / spread, np.ones_like(values)]).T
    base_rate = float(logit((weights @ y + 0.5) / (weights.sum() + 1)))
    slope, intercept = fit_logistic(
        design, y, weights, offset=base_rate, ridge=_LOGIT_RIDGE, tolerance=_TOLERANCE
    )
    slope = slope / spread or np.finfo(np.float32).eps  # 0 times a mask is not a number.
    return float(slope / scale), float(base_rate + intercept - slope * mean)


class _MixedModel:
    """Log odds of ``offset + Σ term · shared weight + Σ own term · the label's own weight``.

    `terms` and `own_terms` stack arrays of the shape of `y`. The prior variance of each own term
    is re-estimated at every step from all the labels (MacKay, 1992). So a rare label follows the
    others, while a common one may stray as far as its rows show.

    In subscripts, n is a row, k a label, s and t are shared terms, and i and j are own terms.
    """

    def __init__(
        self, offset: Array, terms: Array, own_terms: Array, y: Array, weights: Array
    ) -> None:
        self.offset = offset
        self.terms = terms
        self.own_terms = own_terms
        self.y = y.astype(offset.dtype)
        self.weights = weights.astype(offset.dtype)
        self.ridges = np.where(np.arange(len(terms)) < 2, _LOGIT_RIDGE, _EVIDENCE_RIDGE)
        self.prior_variances = np.full(len(own_terms), _FIRST_SD**2)
        # Of each label's own weights, as of the last step.
        self.posterior_variances: Array | None = None

    def fit(self) -> tuple[Array, Array]:
        """The shared weights, and a row of own weights for each label."""
        start = np.zeros(len(self.terms) + self.y.shape[1] * len(self.own_terms))
        found = damped_newton(self._loss, self._newton_step, start, _TOLERANCE, _MAX_STEPS)
        return self._split(found)

    def _split(self, parameters: Array) -> tuple[Array, Array]:
        shared, own = np.split(parameters, [len(self.terms)])
        return shared, own.reshape(-1, len(self.own_terms))

    def _log_odds(self, shared: Array, own: Array) -> Array:
        of_shared = np.tensordot(shared.astype(self.offset.dtype), self.terms, 1)
        of_own = np.einsum("ink,ki->nk", self.own_terms, own.astype(self.offset.dtype))
        return np.asarray(self.offset + of_shared + of_own)

    def _loss(self, parameters: Array) -> float:
        shared, own = self._split(parameters)
        penalty = float(self.ridges @ shared**2 + (own**2 / self.prior_variances).sum()) / 2
        return binary_log_loss(self._log_odds(shared, own), self.y, self.weights) + penalty

    def _newton_step(self, parameters: Array) -> Array:
        shared, own = self._split(parameters)
        if self.posterior_variances is not None:
            n_determined = (1 - self.posterior_variances / self.prior_variances).sum(0)
            estimates = (own**2).sum(0) / np.maximum(n_determined, 1)
            self.prior_variances = np.maximum(estimates, _LEAST_SDS**2)

        proba = expit(self._log_odds(shared, own))
        residuals = self.weights * (proba - self.y)
        shared_gradient = np.tensordot(self.terms, residuals, 2) + self.ridges * shared
        own_gradient = np.einsum("ink,nk->ki", self.own_terms, residuals)
        own_gradient = own_gradient + own / self.prior_variances

        curvature = self.weights * proba * (1 - proba)
        weighted = self.terms * curvature
        shared_hessian = np.tensordot(weighted, self.terms, ([1, 2], [1, 2])) + np.diag(self.ridges)
        cross_hessians = np.einsum("snk,ink->ksi", weighted, self.own_terms).astype(np.float64)
        own_hessians = np.einsum("ink,jnk->kij", self.own_terms * curvature, self.own_terms)
        own_inverses = np.linalg.inv(own_hessians + np.diag(1 / self.prior_variances))
        self.posterior_variances = np.einsum("kii->ki", own_inverses)

        # The labels' blocks are eliminated first, which leaves a small Schur complement.
        solved = cross_hessians @ own_inverses
        complement = shared_hessian - np.einsum("ksi,kti->st", solved, cross_hessians)
        shared_gradient -= np.einsum("ksi,ki->s", solved, own_gradient)
        shared_step = np.linalg.lstsq(complement, shared_gradient)[0]
        own_gradient -= np.einsum("ksi,s->ki", cross_hessians, shared_step)
        own_step = np.einsum("kij,kj->ki", own_inverses, own_gradient)
        return np.concatenate([shared_step, own_step.ravel()])

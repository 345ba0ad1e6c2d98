"""Give a model's scores the form that the geometric map takes, when there are no vectors."""

from typing import Any, NotRequired, TypedDict

import numpy as np
from numpy.typing import DTypeLike
from scipy.optimize import root

from skbacon._calibration.geometric.evidence import BENDING, CONSTANTS, GEOMETRIC
from skbacon._calibration.geometric.fit import Settings, fit_geometric, with_scores
from skbacon._calibration.geometric.predict import apply_geometric
from skbacon._calibration.marks import Marks, are_marked, replace_marked
from skbacon._calibration.missing import (
    LARGEST,
    are_unshown,
    find_masks,
    find_unshown,
    warn_of_masked_labels,
)
from skbacon._calibration.temperature import TemperatureMap, apply_temperature, fit_temperature
from skbacon._core.arrays import Array, Batch, namespace, row_max, row_sum, softmax
from skbacon._core.fingerprints import fingerprint, number_distinct
from skbacon._core.rows import DECISION, Rows, concatenate
from skbacon._core.sampling import weighted_as_copies
from skbacon._core.warnings import silenced

# After temperature scaling, a logit counts as at most this far below the row's largest. So a
# masked class has a place, and one that is very far below cannot decide a row's direction.
MAX_GAP = 40.0
# Labels at a probability of 0 count for at most this many times what rounding explains.
_MAX_SURPRISE = 10
# Logits have few dimensions, which this many references of a class cover.
_REFERENCES_PER_CLASS = 400
# Of more than a few classes, a row's likeliest are searched. The rest take time and add little.
_FEW_CLASSES = 8
_SEARCHED_SHARE = 0.4
# Past this, a K × K term has too few rows for each of its weights to repay its time.
_MAX_MATRIX_CLASSES = 32
# Scores that repeat need this many distinct rows a class for neighbours to be weighed.
_MIN_VALUES_PER_CLASS = 10
# A few weights are fitted well on the first number of values of evidence. Up to the second are
# used where the classes' biases need more rows: 20 a class, which is this times K².
_MIN_TERMS = 2**22
_MAX_TERMS = 2**23
_TERMS_PER_PAIR = 440
# More scores than this are fitted in float32, which halves the time.
_MAX_DOUBLE_VALUES = 2**17
# A mark's logits are solved to this error, in at most this many evaluations of the map.
_SOLVED = 1e-3
_MAX_EVALUATIONS = 60


class ScoreMap(TypedDict):
    """From logits or probabilities to finite logits, which also serve as the vector."""

    temperature: TemperatureMap
    max_gap: float
    marks: NotRequired[Marks]


def score_settings(rows: Rows) -> Settings:
    """What is pooled when there are only scores. Two classes' scores lie on a line."""
    rows = with_scores(rows)
    n_classes = rows.n_classes
    constants = CONSTANTS.copy()
    if n_classes > _FEW_CLASSES:
        n_searched = int(np.ceil(_SEARCHED_SHARE * n_classes))
        constants["n_candidates"] = min(n_searched, constants["n_candidates"])
    return Settings(
        sources=BENDING + (GEOMETRIC if n_classes > 2 and not _are_coarse(rows) else ()),
        has_matrix=2 < n_classes <= _MAX_MATRIX_CLASSES,
        max_beta=1.0,
        max_references=_REFERENCES_PER_CLASS * n_classes,
        max_terms=int(np.clip(_TERMS_PER_PAIR * n_classes**2, _MIN_TERMS, _MAX_TERMS)),
        constants=constants,
    )


def score_keys(scores: Array, kind: str) -> Array:
    """The vectors by which equal scores are recognised, whatever offset a row has."""
    if kind == "log_proba":  # There the offset says how much is not shown.
        return np.where(are_unshown(find_unshown(Rows(scores)), scores), -np.inf, scores)
    with np.errstate(divide="ignore"):
        logits = np.log(scores) if kind == "proba" else find_masks(scores)
    if logits.shape[1] > 1:
        return np.asarray(logits - row_max(logits))
    # A mark may be the least float, whose fingerprint would overflow.
    return np.where(np.isfinite(logits), logits.clip(-LARGEST, LARGEST), logits)


def fit_embedding(rows: Rows, kind: str) -> tuple[ScoreMap, Rows]:
    """Fit what turns scores into vectors, and apply it to the rows.

    If some rows have a mark for no score, the result's `mask` is true in all their columns.
    """
    with silenced():  # The geometric fit may yet find a scale where no temperature will do.
        temperature = fit_temperature(weighted_as_copies(rows), kind)
    state = ScoreMap(temperature=temperature, max_gap=MAX_GAP)
    marks = temperature.pop("marks", None)
    if marks is None:
        return state, _embed_scored(state, rows, kind)
    is_marked = are_marked(marks, rows.scores)
    scored = _embed_scored(state, rows.take(~is_marked), kind)
    shares = softmax(marks["logits"] / temperature["temperature"])
    state["marks"] = marks | {"logits": _solve_logits(scored, shares)}
    marked = _embed(state, rows.take(is_marked), scored.scores.dtype)
    both = concatenate([scored, marked._replace(groups=np.zeros(marked.n_rows, int))])
    has_no_score = np.arange(both.n_rows) >= scored.n_rows
    return state, both._replace(mask=np.broadcast_to(has_no_score[:, None], both.scores.shape))


def embed_scores(state: ScoreMap, rows: Rows) -> Rows:
    """Scale the scores by their temperature, and take the centred logits for the vector."""
    logits = apply_temperature(state["temperature"], rows).scores
    bounded = logits.clip(-state["max_gap"], None)
    if "marks" in state:
        logits = replace_marked(state["marks"], rows.scores, logits)
        bounded = replace_marked(state["marks"], rows.scores, bounded)
    return rows._replace(scores=bounded, vectors=_as_vectors(bounded), mask=logits == -np.inf)


def restore_mask(_: dict[str, float], rows: Rows) -> Rows:
    """Give the classes that came with a logit of −inf no probability."""
    xp = namespace(rows.scores)
    scores = rows.scores
    masked = xp.where(rows.mask, xp.full_like(scores, -np.inf), scores)
    return rows._replace(scores=masked)


def _embed_scored(state: ScoreMap, rows: Rows, kind: str) -> Rows:
    """Embed rows that have no mark, less those that say nothing of the scale."""
    if kind == "logits":
        if "unscored" not in state["temperature"]:
            rows = rows._replace(scores=find_masks(rows.scores))
        at_label = rows.scores[np.arange(rows.n_rows), rows.labels]
        warn_of_masked_labels(rows.copies[at_label == -np.inf])
    is_large = rows.scores.size > _MAX_DOUBLE_VALUES
    embedded = _embed(state, rows, np.float32 if is_large else None)
    weights = rows.weights
    if kind != "log_proba":
        weights = weights * _plausibility(rows, embedded.scores, kind == "proba")
    if not weights.any():
        raise ValueError(
            "Every row has a logit of −inf at its label, or at all the others. Check the masks."
        )
    used = embedded._replace(weights=weights).take(weights > 0)
    return used._replace(groups=np.unique(used.groups, return_inverse=True)[1])


def _embed(state: ScoreMap, rows: Rows, dtype: DTypeLike | None) -> Rows:
    embedded = embed_scores(state, Rows(rows.scores))._replace(mask=None)
    if dtype is not None:
        embedded = embedded.map(lambda values: values.astype(dtype))
    return embedded._replace(
        labels=rows.labels,
        weights=rows.weights,
        groups=rows.groups,
        copies=np.maximum(rows.copies, 1),
    )


def _solve_logits(scored: Rows, shares: Array) -> Array:
    """The logits to which the map of the `scored` rows gives these class shares.

    A marked row then passes through the map like any other, so priors and adapters act on it too.
    """
    with silenced():
        state = fit_geometric(scored, score_settings(scored), None).state

    def error(logits: Array, wanted: Array) -> Array:
        logits = logits[None] - logits.max()
        excess = apply_geometric(state, Rows(logits, _as_vectors(logits))).scores[0] - wanted
        return np.asarray(excess - excess.mean())

    options: Any = {"sigma_0": 1 / state["slope"], "fatol": _SOLVED, "maxfev": _MAX_EVALUATIONS}
    solved = []
    for wanted in np.log(shares):
        start = (wanted - state["intercept"]) / state["slope"]
        with np.errstate(divide="ignore"):  # The solver bounds its own steps.
            found = root(error, start, args=(wanted,), method="df-sane", options=options).x
        solved.append(found - found.max())
    return np.array(solved)


def _as_vectors(logits: Batch) -> dict[str, Batch]:
    return {DECISION: logits - row_sum(logits) / logits.shape[1]}


def _plausibility(rows: Rows, logits: Array, is_proba: bool) -> Array:
    """A factor for each row's weight: 0 where its label is masked, and small at an unexplained 0.

    Such rows say that something else went wrong, and would drag the slope for all the others.
    """
    is_zero = rows.scores == (0 if is_proba else -np.inf)
    is_at_zero = is_zero[np.arange(rows.n_rows), rows.labels]
    if not is_proba:  # A row with one class left says nothing.
        return np.asarray(~is_at_zero & ((~is_zero).sum(1) > 1))
    if not is_at_zero.any():
        return np.ones(rows.n_rows)
    expected = rows.weights @ (softmax(logits) * is_zero).sum(1)
    return np.where(is_at_zero, min(_MAX_SURPRISE * expected / (rows.weights @ is_at_zero), 1), 1)


def _are_coarse(rows: Rows) -> bool:
    """Whether the scores repeat a few values, as hard votes do.

    Equal rows share a fold, so cross-fitting would find no neighbour where new rows find many.
    """
    if rows.copies.max() <= 1:
        return False
    most = min(_MIN_VALUES_PER_CLASS * rows.n_classes, rows.copies.sum() / 2)
    return bool(number_distinct(fingerprint(rows.scores)).max() + 1 < most)

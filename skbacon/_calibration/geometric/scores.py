"""Give a model's scores the form that the geometric map takes, when there are no vectors."""

from typing import TypedDict

import numpy as np

from skbacon._calibration.geometric.evidence import BENDING, CONSTANTS, GEOMETRIC
from skbacon._calibration.geometric.fit import CalibrationRows, Settings
from skbacon._calibration.missing import NOT_SHOWN, find_masks, warn_of_masked_labels
from skbacon._calibration.temperature import TemperatureMap, apply_temperature, fit_temperature
from skbacon._core.arrays import Array, namespace, row_max, row_sum, softmax
from skbacon._core.fingerprints import fingerprint, number_distinct
from skbacon._core.labels import Target
from skbacon._core.rows import DECISION, Outputs
from skbacon._core.warnings import silenced

# After temperature scaling, a logit counts as at most this far below the row's largest. So a
# masked class has a place, and one that is very far below cannot decide a row's direction.
MAX_GAP = 40.0
# Labels at a probability of 0 count for at most this many times what rounding explains.
_MAX_SURPRISE = 10
# Logits have few dimensions, which this many references of a class cover.
_REFERENCES_PER_CLASS = 400
# Of more than a few classes, a row's likeliest are searched. The rest take time and add little.
_FEW_CLASSES, _SEARCHED_SHARE = 8, 0.4
# Scores that repeat need this many distinct rows a class for neighbours to be weighed.
_MIN_VALUES_PER_CLASS = 10
# A few weights are fitted well on the first number of values of evidence. Up to the second are
# used where the classes' biases need more rows: 20 a class, which is this times K².
_MIN_TERMS, _MAX_TERMS, _TERMS_PER_PAIR = 2**22, 2**23, 440
# More scores than this are fitted in float32, which halves the time.
_MAX_DOUBLE_VALUES = 2**17


class ScoreMap(TypedDict):
    """From logits or probabilities to finite logits, which also serve as the vector."""

    temperature: TemperatureMap
    max_gap: float


def score_settings(rows: CalibrationRows) -> Settings:
    """What is pooled when there are only scores. Two classes' scores lie on a line."""
    n_classes, constants = rows.target.n_classes, CONSTANTS.copy()
    if n_classes > _FEW_CLASSES:
        n_searched = int(np.ceil(_SEARCHED_SHARE * n_classes))
        constants["n_candidates"] = min(n_searched, constants["n_candidates"])
    return Settings(
        sources=BENDING + (GEOMETRIC if n_classes > 2 and not _are_coarse(rows) else ()),
        max_beta=1.0,
        max_references=_REFERENCES_PER_CLASS * n_classes,
        max_terms=int(np.clip(_TERMS_PER_PAIR * n_classes**2, _MIN_TERMS, _MAX_TERMS)),
        constants=constants,
    )


def score_keys(scores: Array, kind: str) -> Array:
    """The vectors by which equal scores are recognised, whatever offset a row has."""
    if kind == "log_proba":  # There the offset says how much is not shown.
        return find_masks(np.where(scores == NOT_SHOWN, -np.inf, scores))
    with np.errstate(divide="ignore"):
        logits = np.log(scores) if kind == "proba" else find_masks(scores)
    return np.asarray(logits - row_max(logits)) if logits.shape[1] > 1 else logits


def fit_embedding(rows: CalibrationRows, kind: str) -> tuple[ScoreMap, CalibrationRows]:
    """Fit what turns scores into vectors, and apply it to the rows."""
    scores, target = rows.outputs.scores, rows.target
    if kind == "logits":
        scores = find_masks(scores)
        warn_of_masked_labels(rows.copies[scores[np.arange(len(scores)), target.y] == -np.inf])
    counted = target._replace(weights=target.weights * rows.copies.sum() / target.weights.sum())
    with silenced():  # The geometric fit may yet find a scale where no temperature will do.
        state = ScoreMap(temperature=fit_temperature(scores, counted, kind), max_gap=MAX_GAP)
    embedded = embed_scores(state, Outputs(scores, {}))
    embedded = Outputs(embedded.scores, embedded.vectors)
    if embedded.scores.size > _MAX_DOUBLE_VALUES:
        embedded = embedded.map(lambda values: values.astype(np.float32))
    weights = target.weights
    if kind != "log_proba":
        weights = weights * plausibility(scores, embedded.scores, target, kind == "proba")
    if not (is_used := weights > 0).any():
        raise ValueError(
            "Every row has a logit of −inf at its label, or at all the others. Check the masks."
        )
    return state, CalibrationRows(
        embedded.take(is_used),
        Target(target.y[is_used], weights[is_used], target.n_classes),
        np.maximum(rows.copies[is_used], 1),
        np.unique(rows.units[is_used], return_inverse=True)[1],
    )


def embed_scores(state: ScoreMap, outputs: Outputs) -> Outputs:
    """Scale the scores by their temperature, and take the centred logits for the vector."""
    scaled = apply_temperature(state["temperature"], outputs).scores
    logits = scaled.clip(-state["max_gap"], None)
    centred = logits - row_sum(logits) / logits.shape[1]
    return outputs._replace(scores=logits, vectors={DECISION: centred}, mask=scaled == -np.inf)


def restore_mask(_: dict[str, float], outputs: Outputs) -> Outputs:
    """Give the classes that came with a logit of −inf no probability."""
    xp, scores = namespace(outputs.scores), outputs.scores
    masked = xp.where(outputs.mask, xp.full_like(scores, -np.inf), scores)
    return outputs._replace(scores=masked)


def plausibility(scores: Array, logits: Array, target: Target, is_proba: bool) -> Array:
    """A factor for each row's weight: 0 where its label is masked, and small at an unexplained 0.

    Such rows say that something else went wrong, and would drag the slope for all the others.
    """
    is_zero = scores == (0 if is_proba else -np.inf)
    is_at_zero = is_zero[np.arange(len(scores)), target.y]
    if not is_proba:  # A row with one class left says nothing.
        return np.asarray(~is_at_zero & ((~is_zero).sum(1) > 1))
    if not is_at_zero.any():
        return np.ones(len(scores))
    expected = target.weights @ (softmax(logits) * is_zero).sum(1)
    return np.where(is_at_zero, min(_MAX_SURPRISE * expected / (target.weights @ is_at_zero), 1), 1)


def _are_coarse(rows: CalibrationRows) -> bool:
    """Whether the scores repeat a few values, as hard votes do.

    Equal rows share a fold, so cross-fitting would find no neighbour where new rows find many.
    """
    if rows.copies.max() <= 1:
        return False
    most = min(_MIN_VALUES_PER_CLASS * rows.target.n_classes, rows.copies.sum() / 2)
    return bool(number_distinct(fingerprint(rows.outputs.scores)).max() + 1 < most)

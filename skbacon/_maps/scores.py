"""Give a model's scores the form that the geometric map takes, when there are no vectors."""

from typing import TypedDict

import numpy as np

from skbacon._arrays.operations import Array, namespace, row_sum, softmax
from skbacon._inputs.target import Target
from skbacon._maps.temperature import TemperatureMap, apply_temperature
from skbacon._streams.outputs import DECISION, Outputs

# The key under which the mask of classes travels with the vectors.
_MASK = "mask"
# After temperature scaling, a logit counts as at most this far below the row's largest. So a
# masked class has a place, and one that is very far below cannot decide a row's direction.
MAX_GAP = 40.0
# Labels at a probability of 0 count for at most this many times what rounding explains.
_MAX_SURPRISE = 10


class ScoreMap(TypedDict):
    """From logits or probabilities to finite logits, which also serve as the vector."""

    temperature: TemperatureMap
    max_gap: float


def embed_scores(state: ScoreMap, outputs: Outputs) -> Outputs:
    """Scale the scores by their temperature, and take the centred logits for the vector."""
    scaled = apply_temperature(state["temperature"], outputs).scores
    logits = scaled.clip(-state["max_gap"], None)
    centred = logits - row_sum(logits) / logits.shape[1]
    return outputs._replace(scores=logits, vectors={DECISION: centred, _MASK: scaled == -np.inf})


def restore_mask(_: dict[str, float], outputs: Outputs) -> Outputs:
    """Give the classes that came with a logit of −inf no probability."""
    xp, scores = namespace(outputs.scores), outputs.scores
    masked = xp.where(outputs.vectors[_MASK], xp.full_like(scores, -np.inf), scores)
    return outputs._replace(scores=masked)


def plausibility(scores: Array, logits: Array, target: Target, is_proba: bool) -> Array:
    """A factor for each row's weight: 0 where its label is masked, and small at an unexplained 0.

    Such rows say that something else went wrong, and would drag the slope for all the others.
    """
    is_zero = scores == (0 if is_proba else -np.inf)
    is_at_zero = is_zero[np.arange(len(scores)), target.y]
    if not (is_proba and is_at_zero.any()):
        return np.asarray(~is_at_zero)
    expected = target.weights @ (softmax(logits) * is_zero).sum(1)
    return np.where(is_at_zero, min(_MAX_SURPRISE * expected / (target.weights @ is_at_zero), 1), 1)

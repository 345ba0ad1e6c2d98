"""A geometric map adapted to new rows: a mixture of explanations, corrected by any labels."""

from math import log
from typing import TypedDict

import numpy as np

from skbacon._calibration.geometric.predict import GeometricMap, apply_geometric, keep_prediction
from skbacon._core.arrays import Array, Batch, log_softmax, namespace
from skbacon._core.chunks import stack_rows
from skbacon._core.rows import DECISION, Rows
from skbacon._shift.batch_space import Voters, add_votes
from skbacon._shift.correction import Correction, apply_correction

# The probabilities were right as they stood; the class shares changed; the inputs were distorted.
EXPLANATIONS = POPULATION, PRIORS, DISTORTION = "population", "priors", "distortion"


class Explanation(TypedDict):
    """Scores are ``slope · map(outputs − offsets) + bias``, and then the neighbours vote."""

    weight: float
    offsets: dict[str, Array]
    score_offset: Array | None
    slope: float
    bias: Array
    voters: Voters | None


class Mixture(TypedDict):
    """The weighted mean of the explanations' probabilities."""

    geometric: GeometricMap
    explanations: dict[str, Explanation]
    correction: Correction | None


def unmoved(bias: Array, weight: float = 1.0) -> Explanation:
    """The explanation that only adds a bias."""
    return Explanation(
        weight=weight, offsets={}, score_offset=None, slope=1.0, bias=bias, voters=None
    )


def apply_mixture(state: Mixture, outputs: Rows) -> Rows:
    """Turn logits and vectors into calibrated scores for the new rows."""
    log_proba = explain(state["geometric"], state["explanations"], outputs)
    return outputs._replace(scores=finish(state, outputs, log_proba))


def finish(state: Mixture, outputs: Rows, log_proba: dict[str, Batch]) -> Batch:
    """The scores, given each explanation's log-probabilities."""
    scores = mix(state["explanations"], log_proba)
    if state["correction"] is not None:
        scores = apply_correction(state["correction"], outputs.vectors[DECISION], scores)
    return keep_prediction(state["geometric"], scores, outputs.scores)


def explain(
    geometric: GeometricMap, explanations: dict[str, Explanation], outputs: Rows
) -> dict[str, Batch]:
    """Each explanation's log-probabilities. Those that move no rows share one pass of the map."""
    xp, passes, found = namespace(outputs.scores), {}, {}
    for name, each in explanations.items():
        key = name if each["offsets"] else None
        if key not in passes:
            passes[key] = _map_moved(geometric, each, outputs)
        scores = passes[key] * each["slope"] + xp.astype(each["bias"], passes[key].dtype)
        found[name] = log_softmax(scores)
        if each["voters"] is not None:
            found[name] = add_votes(each["voters"], outputs.vectors[DECISION], found[name])
    return found


def explain_all(
    geometric: GeometricMap, explanations: dict[str, Explanation], outputs: Rows
) -> dict[str, Array]:
    """`explain`, in bounded working memory."""
    parts = (explain(geometric, explanations, chunk).values() for chunk in outputs.chunks())
    stacked = stack_rows((np.stack(list(part), 1) for part in parts), outputs.n_rows)
    return dict(zip(explanations, stacked.swapaxes(0, 1), strict=True))


def mix(explanations: dict[str, Explanation], log_proba: dict[str, Batch]) -> Batch:
    """The log of the weighted mean of the probabilities, without underflow."""
    total, *others = (log_proba[name] + log(each["weight"]) for name, each in explanations.items())
    xp = namespace(total)
    for term in others:
        total = xp.maximum(total, term) + xp.log1p(xp.exp(-xp.abs(total - term)))
    return total


def _map_moved(geometric: GeometricMap, explanation: Explanation, outputs: Rows) -> Batch:
    if explanation["offsets"]:
        moved = {key: outputs.vectors[key] - by for key, by in explanation["offsets"].items()}
        outputs = Rows(outputs.scores - explanation["score_offset"], outputs.vectors | moved)
    free = geometric.copy()
    free["keep_margin"] = None
    return apply_geometric(free, outputs).scores

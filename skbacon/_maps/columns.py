"""Give each class a column of the scores, in the order of the labels."""

import numpy as np

from skbacon._arrays.operations import Array, Batch, namespace
from skbacon._inputs.target import Classes
from skbacon._streams.outputs import Outputs, Step


def column_steps(classes: Classes, kind: str = "logits") -> list[Step]:
    """The steps from a model's columns, which hold this `kind` of score."""
    steps = [binary_step(kind)]
    return steps if classes.is_sorted else [*steps, reorder_step(classes.order)]


def binary_step(kind: str) -> Step:
    """The step that turns one binary score into two columns, and leaves other scores alone."""
    return Step(_two_columns, {"kind": kind})


def reorder_step(order: Array) -> Step:
    """The step that picks these columns of the scores."""
    return Step(_reorder, {"order": order})


def _two_columns(state: dict[str, str], outputs: Outputs) -> Outputs:
    xp, scores = namespace(outputs.scores), outputs.scores
    if scores.shape[1] != 1:
        return outputs
    if state["kind"] == "log_proba":
        with np.errstate(divide="ignore"):
            pair = [xp.log((1 - xp.exp(scores)).clip(0, None)), scores]
    else:
        pair = [1 - scores, scores] if state["kind"] == "proba" else [-scores / 2, scores / 2]
    return outputs._replace(scores=xp.concat(pair, axis=1))


def _reorder(state: dict[str, Batch], outputs: Outputs) -> Outputs:
    return outputs._replace(scores=outputs.scores[:, state["order"]])

"""The steps from a model's output to one column for each class."""

from typing import TypedDict
from weakref import WeakKeyDictionary

import numpy as np

from skbacon._core.arrays import Array, Batch, directions, divisors, lengths, namespace
from skbacon._core.chunks import row_chunks
from skbacon._core.labels import Classes
from skbacon._core.layer import OutputLayer
from skbacon._core.rows import DECISION, Rows, Step

# Past this cosine, arccos loses half of the digits.
_NEARLY_PARALLEL = 0.9999
# Relative to the largest. A softmax's weights often sum to 0, which rounding must not hide.
_LEAST_SINGULAR_VALUE = 1e-6
# One array for each layer, so that it goes to a device only once.
_DIRECTIONS: WeakKeyDictionary[OutputLayer, Array] = WeakKeyDictionary()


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


def _two_columns(state: dict[str, str], rows: Rows) -> Rows:
    xp = namespace(rows.scores)
    scores = rows.scores
    if scores.shape[1] != 1:
        return rows
    if state["kind"] == "log_proba":
        with np.errstate(divide="ignore"):
            pair = [xp.log((1 - xp.exp(scores)).clip(0, None)), scores]
    else:
        pair = [1 - scores, scores] if state["kind"] == "proba" else [-scores / 2, scores / 2]
    return rows._replace(scores=xp.concat(pair, axis=1))


def _reorder(state: dict[str, Batch], rows: Rows) -> Rows:
    return rows._replace(scores=rows.scores[:, state["order"]])


class LinearMap(TypedDict):
    """An output layer."""

    weight: Array
    bias: Array


def logit_step(layer: OutputLayer) -> Step:
    """The step that applies `layer`."""
    return Step(_logits, LinearMap(weight=layer.weight, bias=layer.bias))


def angle_step(layer: OutputLayer) -> Step:
    """The step that measures the degrees from each vector to each of `layer`'s weight rows."""
    is_nonzero = layer.weight.any(1)
    if not is_nonzero.all():
        raise ValueError(
            f"Row {is_nonzero.argmin()} of weight is all zeros, so it has no direction. Train "
            "the output layer, drop that class, or calibrate its logits."
        )
    if layer not in _DIRECTIONS:
        _DIRECTIONS[layer] = directions(layer.weight)
    return Step(_angles, {"directions": _DIRECTIONS[layer]})


def bias_step(layer: OutputLayer) -> Step:
    """The step that moves the origin to where `layer` gives logits of 0, or as near as it can."""
    offset = np.linalg.lstsq(layer.weight, layer.bias, rcond=_LEAST_SINGULAR_VALUE)[0]
    return Step(_shifted, {"offset": offset})


def _shifted(state: dict[str, Batch], rows: Rows) -> Rows:
    vectors = rows.vectors[DECISION]
    return rows._replace(vectors={DECISION: vectors + _cast(state["offset"], vectors)})


def _logits(state: LinearMap, rows: Rows) -> Rows:
    vectors = rows.vectors[DECISION]
    weight = _cast(state["weight"], vectors)
    bias = _cast(state["bias"], vectors)
    logits = vectors @ weight.T
    logits += bias
    return rows._replace(scores=logits)


def _angles(state: dict[str, Batch], rows: Rows) -> Rows:
    vectors = rows.vectors[DECISION]
    xp = namespace(vectors)
    weights = _cast(state["directions"], vectors)
    cosines = vectors @ weights.T
    cosines /= divisors(vectors)
    if xp is np and max(-cosines.min(), cosines.max()) < _NEARLY_PARALLEL:
        # Nothing needs clipping, and working in place spares four copies.
        radians = np.acos(cosines, out=cosines)
        return rows._replace(scores=np.multiply(radians, 180 / np.pi, out=radians))
    radians = xp.acos(cosines.clip(-1, 1))
    if xp is np:  # Picking rows by their values would stall a GPU, for at most 0.03°.
        _refine(radians, cosines, vectors, weights)
    return rows._replace(scores=(radians * (180 / np.pi)).clip(0, 180))


def _refine(radians: Array, cosines: Array, vectors: Array, weights: Array) -> None:
    """Measure angles near 0° and 180° by the chord, which keeps their digits."""
    rows, columns = np.nonzero(np.abs(cosines) > _NEARLY_PARALLEL)
    for pairs in row_chunks(len(rows), vectors.shape[1]):
        u = directions(vectors[rows[pairs]])
        w = weights[columns[pairs]]
        chords = lengths(u - w)[:, 0], lengths(u + w)[:, 0]
        radians[rows[pairs], columns[pairs]] = 2 * np.arctan2(*chords)


def _cast(array: Batch, like: Batch) -> Batch:
    return namespace(like).astype(array, like.dtype, copy=False)

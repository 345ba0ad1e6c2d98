"""Find a torch network's output layer, its head, among its linear calls, and verify it."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from skbacon._core.arrays import to_numpy
from skbacon._core.layer import OutputLayer
from skbacon._core.options import Options
from skbacon._network.linear_calls import LinearCall, widen
from skbacon._network.tokens import at_position, at_tokens

# The position of a head that the network itself reads at one token, as GPT-2's classifier does.
MATCHED = "matched"
# The output may differ from the head's by this many rounding errors of its largest value.
_N_ROUNDINGS = 5
# Sums in float32 err by about this much, and a GPU may round float32 to TF32's 10 bits.
_CPU_ROUNDING = 2e-5
_GPU_ROUNDING = 1e-3
# Enough rows of a weight to notice training, at little cost for a whole vocabulary.
_ROWS_IN_NORM = 8


class Output(NamedTuple):
    """What a network returned for one batch."""

    scores: Any
    n_rows: int
    # True for the tokens that the head ran on and that are not padding.
    mask: Tensor | None
    # If every token or pixel has scores, their shape without the classes, which are last.
    shape: tuple[int, ...] | None


class Head(NamedTuple):
    """An output layer, with its inputs on one batch."""

    call: LinearCall
    vectors: Tensor
    position: str | None
    # False for a layer that the user named, and whose result is not the network's output.
    gives_output: bool


def read_output(returned: Any, class_axis: int | None, n_rows: int, mask: Tensor | None) -> Output:
    """Take the scores from what a module returned. With `class_axis`, every position has some."""
    scores = output_scores(returned)
    if class_axis is None:
        return Output(scores, n_rows, mask, None)
    if not (isinstance(scores, Tensor) and 0 < abs(class_axis) < scores.ndim):
        found = f"shape {tuple(scores.shape)}" if isinstance(scores, Tensor) else type(scores)
        raise ValueError(
            f"class_axis={class_axis} is not an axis of classes in an output of {found}."
        )
    scores = scores.movedim(class_axis, -1)
    return Output(scores, n_rows, mask, tuple(scores.shape[:-1]))


def output_scores(returned: Any) -> Any:
    """The class scores within whatever a module returns."""
    if isinstance(returned, Mapping):
        # The keys of transformers and of torchvision's segmentation models.
        return returned.get("logits", returned.get("out"))
    if isinstance(returned, (list, tuple)):
        return returned[0]
    return getattr(returned, "logits", returned)


def plain_scores(output: Output, options: Options) -> Tensor:
    """A network's output as it is, with one row for each sample or position."""
    scores = output.scores
    if not isinstance(scores, Tensor) or scores.ndim == 0 or scores.shape[0] != output.n_rows:
        raise ValueError(
            "The network must return a tensor with X's rows along its first axis, alone, first in "
            'a tuple, or under the key "logits".'
        )
    scores = scores.dequantize() if scores.is_quantized else scores
    if output.shape is not None:
        scores = scores.flatten(0, -2)
    elif options.position is not None and scores.ndim == 3:
        scores = at_position(scores, options.position, output.mask)
    elif scores.ndim != 2:
        if scores.ndim > 2 and scores.shape[1:].numel() != max(scores.shape[1:]):
            raise ValueError(
                f"The network's output has shape {tuple(scores.shape)}, not one row of scores a "
                "sample. Pass position=, or use DenseCalibrator."
            )
        scores = scores[..., None].flatten(1)
    columns = options.columns(scores.shape[1])
    return widen(scores if columns is None else scores[:, columns])


def find_head(calls: list[LinearCall], output: Output, position: str | None) -> Head | None:
    """The first of `calls` whose result is the network's output."""
    scores = output.scores
    if output.shape is not None:
        scores = scores.flatten(0, -2)
        calls = [call for call in calls if call.x.shape[:-1] == output.shape]
    elif isinstance(scores, Tensor) and scores.shape[:1] == (output.n_rows,):
        if position is not None and scores.ndim == 3:
            scores = at_position(scores, position, output.mask)
        scores = scores.reshape(output.n_rows, -1)
    else:
        return None
    for call in calls:
        if not _could_give(call, scores.shape[1]):
            continue
        has_tokens = output.shape is None and call.x.ndim == 3 and call.x.shape[1] > 1
        read_at = position or (MATCHED if has_tokens else None)
        vectors = pick_vectors(call, output, read_at)
        if vectors is not None and _reproduces(vectors, call, scores):
            return Head(call, vectors, read_at, gives_output=True)
    return None


def unverified_head(call: LinearCall, output: Output, position: str | None) -> Head | None:
    """The user's choice of head, if it ran on one vector for each row or position."""
    vectors = pick_vectors(call, output, position)
    if vectors is None:
        return None
    _check_finite(vectors)
    return Head(call, vectors, position, gives_output=False)


def pick_vectors(
    call: LinearCall, output: Output, position: str | None, columns: list[int] | None = None
) -> Tensor | None:
    """One vector a row from a head's input. `columns` are the outputs that the call computes."""
    x = call.x
    if output.shape is not None and len(output.shape) > 1:
        return x.flatten(0, -2) if tuple(x.shape[:-1]) == output.shape else None
    if x.shape[0] != output.n_rows:
        return None
    if position is None or x.ndim == 2:
        return x.flatten(1) if all(size == 1 for size in x.shape[1:-1]) else None
    if x.ndim != 3:
        return None
    if position != MATCHED:
        return at_position(x, position, output.mask)
    scores = output.scores.reshape(output.n_rows, 1, -1).to(x.device)
    if columns is not None:
        scores = scores[..., columns]
    errors = nn.functional.linear(widen(x), *call.parameters()) - scores
    return at_tokens(x, errors.abs().sum(2).argmin(1))


def locate(head: Head) -> dict[str, Any]:
    """What a fit stores of its head, so that it is read alike later and found without a search."""
    weight = head.call.weight
    return {
        "shape": list(weight.shape),
        "number": head.call.number,
        "position": head.position,
        "cap": head.call.cap,
        "gives_output": head.gives_output,
        # A weight that is computed in the forward pass cannot be checked without one.
        "norm": leading_norm(weight) if isinstance(weight, nn.Parameter) else None,
    }


def leading_norm(weight: Tensor) -> float:
    """The norm of a weight's first rows, which any training changes."""
    return float(np.linalg.norm(to_numpy(weight[:_ROWS_IN_NORM]).astype(np.float64)))


def with_cap_features(vectors: Tensor, head: LinearCall) -> Tensor:
    """Append what a soft cap adds to each logit, which makes the capped logits linear again."""
    assert head.cap is not None
    logits = nn.functional.linear(vectors, head.weight, head.bias)
    return torch.cat([vectors, _cap_change(logits, head.cap)], 1)


def to_layer(weight: Tensor, bias: Tensor, cap: float | None) -> OutputLayer:
    """The layer from decision vectors to logits. It adds a cap's features to their own logits."""
    if cap:
        weight = torch.cat([weight, torch.eye(len(weight)).to(weight)], 1)
    return OutputLayer(weight, bias)


def from_layer(layer: OutputLayer, shape: list[int]) -> tuple[Tensor, Tensor]:
    """Undo `to_layer`, for a head whose own weight has this shape."""
    n_outputs, width = shape
    weight = torch.tensor(layer.weight[:, :width])
    bias = torch.tensor(layer.bias)
    if n_outputs == 1:  # OutputLayer made two rows of it: [−w, w] / 2.
        return 2 * weight[1:], 2 * bias[1:]
    return weight, bias


def _cap_change(logits: Tensor, cap: float) -> Tensor:
    return cap * (logits / cap).tanh() - logits


def _could_give(call: LinearCall, n_scores: int) -> bool:
    is_binary = len(call.weight) == 1 and n_scores == 2
    return is_binary or len(call.weight) == n_scores


def _reproduces(vectors: Tensor, call: LinearCall, scores: Tensor) -> bool:
    """Whether `scores` are the call's logits, or their softmax, log-softmax or sigmoid."""
    types = [each.dtype for each in (vectors, call.weight, scores) if each.is_floating_point()]
    device_rounding = _CPU_ROUNDING if vectors.is_cpu else _GPU_ROUNDING
    rounding = max(device_rounding, *(torch.finfo(each).eps for each in (*types, call.dtype)))
    _check_finite(vectors)
    vectors = widen(vectors)
    weight, bias = (each.to(vectors) for each in call.parameters())
    logits = nn.functional.linear(vectors, weight, bias)
    if call.cap:
        logits = logits + _cap_change(logits, call.cap)
    scores = scores.to(logits.device)
    if logits.shape != scores.shape:  # One output may have been made two: [−s, s] / 2.
        if torch.equal(scores[:, 0], -scores[:, 1]):
            scores = 2 * scores[:, 1:]
        else:
            logits = torch.cat([-logits, logits], 1) / 2
    if _is_form_of(scores, logits, rounding, 0):
        return True
    # Where a logit's terms cancel, or a softmax follows, their rounding outweighs the output's.
    terms = nn.functional.linear(vectors.square(), weight.square(), bias.square()).sqrt()
    terms = terms.nan_to_num(posinf=0)  # Squares that overflow would let anything match.
    sizes = torch.maximum(logits.abs(), terms).amax(1, keepdim=True)
    return _is_form_of(scores, logits, rounding, 2 * rounding * sizes)


def _is_form_of(
    scores: Tensor, logits: Tensor, rounding: float, logit_error: Tensor | float
) -> bool:
    """Whether `scores` are some form of the logits, which may each be off by `logit_error`."""

    def matches(form: Tensor, slope: Tensor | float) -> bool:
        own_error = _N_ROUNDINGS * rounding * form.abs().max()
        return bool(((form - scores).abs() <= own_error + slope * logit_error).all())

    has_classes = logits.shape[1] > 1
    if matches(logits, 1) or (has_classes and matches(logits.log_softmax(1), 1)):
        return True
    probabilities = [logits.sigmoid(), logits.softmax(1)] if has_classes else [logits.sigmoid()]
    return any(matches(each, each * (1 - each)) for each in probabilities)


def _check_finite(vectors: Tensor) -> None:
    if not vectors.isfinite().all():
        raise ValueError(
            "The decision vectors contain NaN or infinity. Check X and the network's weights "
            "for them, and half precision for overflow."
        )

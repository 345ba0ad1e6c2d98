"""Pick a torch network's output layer among its linear calls, and verify it."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from skbacon._core.options import Options
from skbacon._network.linear_calls import LinearCall, cap_change, widen
from skbacon._network.tokens import at_position, at_tokens

# The position of a head that the network itself reads at one token, as GPT-2's classifier does.
MATCHED = "matched"
# The output may differ from the head's by this many rounding errors of its largest value.
_N_ROUNDINGS = 5
# Sums in float32 err by about this much, and a GPU may round float32 to TF32's 10 bits.
_CPU_ROUNDING = 2e-5
_GPU_ROUNDING = 1e-3


class Head(NamedTuple):
    """An output layer, with its inputs on one batch."""

    call: LinearCall
    vectors: Tensor
    position: str | None


def output_scores(output: Any) -> Any:
    """The class scores within whatever a module returns."""
    if isinstance(output, Mapping):
        # The keys of transformers and of torchvision's segmentation models.
        return output.get("logits", output.get("out"))
    return output[0] if isinstance(output, (list, tuple)) else getattr(output, "logits", output)


def find_head(
    calls: list[LinearCall], scores: Any, n_rows: int, position: str | None, mask: Tensor | None
) -> Head | None:
    """The latest call whose result on one vector a row is the network's `scores`."""
    if not isinstance(scores, Tensor) or scores.shape[:1] != (n_rows,):
        return None
    if position is not None and scores.ndim == 3:
        scores = at_position(scores, position, mask)
    scores = scores.reshape(n_rows, -1)
    for call in calls:
        if len(call.x) != n_rows or not _could_give(call, scores.shape[1]):
            continue
        read_at = position or (MATCHED if call.x.ndim == 3 and call.x.shape[1] > 1 else None)
        weight, bias = call.parameters()
        vectors = pick_vectors(call.x, read_at, mask, (weight, bias, scores))
        if vectors is not None and _reproduces(vectors, call, scores):
            return Head(call, vectors, read_at)
    return None


def find_dense_head(calls: list[LinearCall], scores: Tensor) -> Head | None:
    """The latest call whose result at every position is `scores`, which has classes last."""
    rows = scores.reshape(-1, scores.shape[-1])
    for call in calls:
        if call.x.shape[:-1] == scores.shape[:-1] and _could_give(call, rows.shape[1]):
            vectors = call.x.reshape(len(rows), -1)
            if _reproduces(vectors, call, rows):
                return Head(call, vectors, None)
    return None


def named_head(
    call: LinearCall | None, shape: tuple[int, ...], position: str | None, mask: Tensor | None
) -> Head | None:
    """The user's choice of head, if it ran on one vector for each place in `shape`."""
    if call is None or len(call.x) != shape[0]:
        return None
    if len(shape) > 1:
        fits = call.x.shape[:-1] == shape
        vectors = call.x.flatten(0, -2) if fits else None
    else:
        vectors = pick_vectors(call.x, position, mask, None)
    return None if vectors is None else Head(call, _checked(vectors), position)


def classes_last(scores: Any, class_axis: int) -> Tensor:
    """The output of a network that scores every token or pixel."""
    if not (isinstance(scores, Tensor) and 0 < abs(class_axis) < scores.ndim):
        found = f"shape {tuple(scores.shape)}" if isinstance(scores, Tensor) else type(scores)
        raise ValueError(
            f"class_axis={class_axis} is not an axis of classes in an output of {found}."
        )
    return scores.movedim(class_axis, -1)


def plain_scores(scores: Any, options: Options, mask: Tensor | None, n_rows: int) -> Tensor:
    """A network's output as it is, with one row for each sample or position."""
    if not isinstance(scores, Tensor) or scores.ndim == 0 or scores.shape[0] != n_rows:
        raise ValueError(
            "The network must return a tensor with X's rows along its first axis, alone, first in "
            'a tuple, or under the key "logits".'
        )
    scores = scores.dequantize() if scores.is_quantized else scores
    if options.class_axis is not None:
        scores = scores.flatten(0, -2)
    elif options.position is not None and scores.ndim == 3:
        scores = at_position(scores, options.position, mask)
    elif scores.ndim != 2:
        if scores.ndim > 2 and scores.shape[1:].numel() != max(scores.shape[1:]):
            raise ValueError(
                f"The network's output has shape {tuple(scores.shape)}, not one row of scores a "
                "sample. Pass position=, or use DenseCalibrator."
            )
        scores = scores[..., None].flatten(1)
    columns = options.columns(scores.shape[1])
    return widen(scores if columns is None else scores[:, columns])


def pick_vectors(
    x: Tensor,
    position: str | None,
    mask: Tensor | None,
    head: tuple[Tensor, Tensor | None, Tensor] | None,
) -> Tensor | None:
    """One vector a row from a head's input. To match a token, `head` is (weight, bias, scores)."""
    if position is None or x.ndim == 2:
        return x.flatten(1) if all(size == 1 for size in x.shape[1:-1]) else None
    if x.ndim != 3:
        return None
    if position != MATCHED:
        return at_position(x, position, mask)
    assert head is not None
    weight, bias, scores = head
    errors = nn.functional.linear(widen(x), weight, bias) - scores[:, None].to(x.device)
    return at_tokens(x, errors.abs().sum(2).argmin(1))


def with_cap_features(vectors: Tensor, weight: Tensor, bias: Tensor, cap: float) -> Tensor:
    """Append what a soft cap adds to each logit, so that the capped logits are linear in all."""
    return torch.cat([vectors, cap_change(nn.functional.linear(vectors, weight, bias), cap)], 1)


def _could_give(call: LinearCall, n_scores: int) -> bool:
    return len(call.weight) == n_scores or (len(call.weight), n_scores) == (1, 2)


def _reproduces(vectors: Tensor, call: LinearCall, scores: Tensor) -> bool:
    """Whether `scores` are the call's logits, or their softmax, log-softmax or sigmoid."""
    types = [each.dtype for each in (vectors, call.weight, scores) if each.is_floating_point()]
    least = _CPU_ROUNDING if vectors.is_cpu else _GPU_ROUNDING
    rounding = max(least, *(torch.finfo(each).eps for each in (*types, call.dtype)))
    vectors = widen(_checked(vectors))
    weight, bias = (each.to(vectors) for each in call.parameters())
    logits = nn.functional.linear(vectors, weight, bias)
    logits = logits + cap_change(logits, call.cap) if call.cap else logits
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
    def matches(form: Tensor, slope: Tensor | float) -> bool:
        own_error = _N_ROUNDINGS * rounding * form.abs().max()
        return bool(((form - scores).abs() <= own_error + slope * logit_error).all())

    has_classes = logits.shape[1] > 1
    if matches(logits, 1) or (has_classes and matches(logits.log_softmax(1), 1)):
        return True
    probabilities = [logits.sigmoid(), logits.softmax(1)] if has_classes else [logits.sigmoid()]
    return any(matches(each, each * (1 - each)) for each in probabilities)


def _checked(vectors: Tensor) -> Tensor:
    if not vectors.isfinite().all():
        raise ValueError(
            "The decision vectors contain NaN or infinity. Check X and the network's weights "
            "for them, and half precision for overflow."
        )
    return vectors

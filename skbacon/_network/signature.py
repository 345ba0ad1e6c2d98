"""Recognise a network by its output layer, without running it."""

import hashlib
import math
from collections.abc import Iterator, Mapping
from typing import Any

from torch import Tensor, nn

from skbacon._arrays.operations import to_numpy
from skbacon._network.modules import norm_of


def find_head_part(module: nn.Module, head: Mapping[str, Any]) -> nn.Module:
    """The part that holds the `head` of a fit's readout, or else the last part with weights."""
    owners = [part for part in module.modules() if any(True for _ in _weights(part))]
    alike = [part for part in owners if any(_is_head(each, head) for each in _weights(part))]
    if head.get("norm") and not alike:
        raise ValueError(
            "The network's output layer has changed since fit. Fit the calibrator again."
        )
    return (alike or owners or [module])[-1]


def head_digests(module: nn.Module, head: Mapping[str, Any]) -> list[list[Any]]:
    """The shape and the digest of each weight of the output layer that is not offloaded."""
    weights = _weights(find_head_part(module, head))
    return [[list(each.shape), _digest(each)] for each in weights if not each.is_meta]


def has_digests(module: nn.Module, digests: list[list[Any]]) -> bool:
    """Whether the module has those weights. Offloaded ones are known by their shapes alone."""
    return all(
        any(
            list(each.shape) == shape and (each.is_meta or _digest(each) == digest)
            for each in reversed(list(module.parameters()))
        )
        for shape, digest in digests
    )


def _weights(part: nn.Module) -> Iterator[Tensor]:
    return part.parameters(recurse=False)


def _is_head(weight: Tensor, head: Mapping[str, Any]) -> bool:
    if list(weight.shape[:2]) != head.get("shape"):
        return False
    norm = head.get("norm")
    return not norm or weight.is_meta or math.isclose(norm_of(weight), norm, rel_tol=1e-5)


def _digest(weight: Tensor) -> str:
    return hashlib.sha256(to_numpy(weight.detach().cpu().float().contiguous())).hexdigest()

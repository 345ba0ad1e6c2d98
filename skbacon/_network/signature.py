"""Recognise a network by its output layer, without running it."""

import hashlib
import math
from collections.abc import Mapping
from typing import Any

from torch import Tensor, nn
from torch.nn.utils import parametrize

from skbacon._core.arrays import to_numpy
from skbacon._network.modules import norm_of


def head_weights(module: nn.Module, head: Mapping[str, Any]) -> list[Tensor]:
    """The weights of the parts that may hold a readout's `head`, or else of the last part."""
    parts = [weights for part in module.modules() if (weights := _own_weights(part))]
    alike = [weights for weights in parts if any(_is_head(each, head) for each in weights)]
    if head.get("norm") and not alike:
        raise ValueError(
            "The network's output layer has changed since fit. Fit the calibrator again."
        )
    return [each for weights in alike or parts[-1:] for each in weights]


def head_digests(module: nn.Module, head: Mapping[str, Any]) -> list[list[Any]]:
    """The shape and the digest of each of those weights that is not offloaded."""
    weights = dict.fromkeys(head_weights(module, head))  # Tied weights count once.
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


def _own_weights(part: nn.Module) -> list[Tensor]:
    return list(part.parameters(recurse=parametrize.is_parametrized(part)))


def _is_head(weight: Tensor, head: Mapping[str, Any]) -> bool:
    # Only a weight that is used as it is stored has a norm. Another may be used transposed.
    shape, norm = list(weight.shape[:2]), head.get("norm")
    if not norm:
        return head.get("shape") in (shape, shape[::-1])
    return shape == head["shape"] and (
        weight.is_meta or math.isclose(norm_of(weight), norm, rel_tol=1e-5)
    )


def _digest(weight: Tensor) -> str:
    return hashlib.sha256(to_numpy(weight.detach().cpu().float().contiguous())).hexdigest()

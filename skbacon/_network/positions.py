"""Which tokens are padding, and which token a head is read at."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn


def padding_id(module: nn.Module) -> int | None:
    """The token that pads this network's input, if it says."""
    for part in module.modules():
        declared = getattr(getattr(part, "config", None), "pad_token_id", None)
        if isinstance(declared, int):
            return declared
        if isinstance(part, nn.Embedding) and part.padding_idx is not None:
            return part.padding_idx
    return None


def token_mask(inputs: Any, pad_id: int | None, prefix: str = "") -> Tensor | None:
    """True where a token is not padding, or None if the input does not show it."""
    named = inputs if isinstance(inputs, Mapping) else {"input_ids": inputs}
    mask, ids = named.get(f"{prefix}attention_mask"), named.get(f"{prefix}input_ids")
    if isinstance(mask, Tensor) and mask.ndim == 2:
        return mask != 0
    if pad_id is not None and not prefix and are_token_ids(ids):
        return torch.as_tensor(ids != pad_id)
    return None


def output_mask(inputs: Any, pad_id: int | None) -> Tensor | None:
    """The mask of the tokens that the head runs on: a decoder's, if there is one."""
    has_decoder = isinstance(inputs, Mapping) and "decoder_input_ids" in inputs
    return token_mask(inputs, pad_id, "decoder_" if has_decoder else "")


def are_token_ids(value: Any) -> bool:
    """Whether `value` is a matrix of integers of the kinds that an embedding takes."""
    return (
        isinstance(value, Tensor) and value.ndim == 2 and value.dtype in (torch.int32, torch.int64)
    )


def at_position(states: Tensor, position: str, mask: Tensor | None) -> Tensor:
    """From states of shape (rows, tokens, width), each row's first or last unpadded token's."""
    if mask is None or states.shape[1] == 1:
        return states[:, -1 if position == "last" else 0]
    if mask.shape[1] != states.shape[1]:
        raise ValueError(
            f"The head ran on {states.shape[1]} tokens, but the input has {mask.shape[1]}, so "
            "position= cannot skip the padding. Pass an attention_mask of the head's tokens."
        )
    steps = torch.arange(1, mask.shape[1] + 1, device=states.device)
    return at_tokens(states, (mask * (steps if position == "last" else steps.flip(0))).argmax(1))


def at_tokens(states: Tensor, tokens: Tensor) -> Tensor:
    """Each row's state at its own token."""
    return states.gather(1, tokens[:, None, None].expand(-1, 1, states.shape[2]))[:, 0]

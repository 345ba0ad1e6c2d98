"""Pool the outputs of inner layers to one vector a row, and choose such layers."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypedDict

import torch
from torch import Tensor, nn

from skbacon._core.rows import DECISION
from skbacon._network.linear_calls import widen
from skbacon._network.modules import find_part, plain_name
from skbacon._network.tokens import are_token_ids, token_mask

# After a layer's name, this asks for its input.
INPUT = ":input"
# Each layer costs about as much time and storage as the decision vector.
_MAX_LAYERS = 3
# A wider vector is not chosen, since the calibration rows would take too much memory.
_MAX_WIDTH = 4096
# A map with at most this many channels is pooled over each quarter, which keeps some layout.
_MAX_QUARTERED_CHANNELS = 256
_CONTAINERS = nn.Sequential, nn.ModuleList


class Pooling(TypedDict):
    """How a layer's output becomes one vector a row."""

    channels_first: bool
    by_quarter: bool


class PooledLayer(NamedTuple):
    """A layer's vectors on one batch."""

    vectors: Tensor
    pooling: Pooling
    # Of the output before pooling.
    shape: torch.Size


class Pooler:
    """Pools inner layers as they run, for one batch."""

    def __init__(
        self,
        module: nn.Module,
        poolings: Mapping[str, Pooling],
        inputs: Any,
        n_rows: int,
        pad_id: int | None,
    ) -> None:
        self.module = module
        # Those that an earlier batch has settled.
        self.poolings = poolings
        self.n_rows = n_rows
        self.mask = token_mask(inputs, pad_id)
        self.may_pool_padding = self.mask is None and are_token_ids(first_tensor(inputs))
        # In running order. Of a layer that ran twice, the second result.
        self.layers: dict[str, PooledLayer] = {}

    def record(self, name: str, args: Any, result: Any) -> None:
        """Pool a layer's input or output, unless it has no vector for each row."""
        self.layers.pop(name, None)
        states = first_tensor(args if name.endswith(INPUT) else result)
        if not isinstance(states, Tensor) or states.is_nested or not states.is_floating_point():
            return
        if states.ndim < 2 or states.shape[0] != self.n_rows:
            return
        pooling = self.poolings.get(name) or _plan_pooling(states, self.mask, self.module)
        self.layers[name] = PooledLayer(pool(states, pooling, self.mask), pooling, states.shape)

    def vectors(self, name: str) -> Tensor:
        """The vectors of a layer that is needed."""
        if name not in self.layers:
            raise ValueError(
                f"The inner layer {name!r} did not give a tensor of floats with X's rows along "
                "its first axis. Name other inner_layers, or pass inner_layers=[] for none."
            )
        return self.layers[name].vectors


def first_tensor(value: Any) -> Any:
    """The states within a layer's arguments or result."""
    if isinstance(value, Mapping):
        value = list(value.values())
    return first_tensor(value[0]) if isinstance(value, (list, tuple)) and value else value


def _plan_pooling(states: Tensor, mask: Tensor | None, module: nn.Module) -> Pooling:
    """Tell channels from positions."""
    shape = states.shape
    if states.ndim == 3:
        has_tokens = mask is not None and mask.shape[1] == shape[1]
        widths = {part.out_channels for part in module.modules() if isinstance(part, nn.Conv1d)}
        return Pooling(channels_first=shape[1] in widths and not has_tokens, by_quarter=False)
    is_channels_last = states.ndim == 4 and shape[1] == shape[2] != shape[3]
    n_channels = shape[-1 if is_channels_last else 1]
    by_quarter = states.ndim == 4 and n_channels <= _MAX_QUARTERED_CHANNELS
    return Pooling(channels_first=not is_channels_last, by_quarter=by_quarter)


def pool(states: Tensor, pooling: Pooling, mask: Tensor | None) -> Tensor:
    """The mean over space, or over the tokens that are not padding."""
    if states.ndim == 2:
        return widen(states).clone()  # The next layer may overwrite it.
    states = widen(states if pooling["channels_first"] else states.movedim(-1, 1))
    if pooling["by_quarter"]:
        # The halves of an odd side overlap, and those of a side of 1 are the same.
        sizes = [(side + 1) // 2 for side in states.shape[2:]]
        strides = [max(side // 2, 1) for side in states.shape[2:]]
        quarters = nn.functional.avg_pool2d(states, sizes, strides).expand(-1, -1, 2, 2)
        return quarters.movedim(1, -1).flatten(1)
    if mask is None or states.ndim != 3 or states.shape[2] != mask.shape[1]:
        return states.flatten(2).mean(2)
    mask = mask.to(states.device)
    total = torch.where(mask[:, None], states, 0).sum(2)
    return total / mask.sum(1, keepdim=True).clamp(min=1)


def resolve(module: nn.Module, wanted: Any) -> dict[str, nn.Module]:
    """The part that each of the user's names or modules stands for."""
    if isinstance(wanted, str | nn.Module) or not isinstance(wanted, Sequence | Mapping):
        raise ValueError(
            f'inner_layers must be "auto" or a list of names or modules, got {wanted!r:.80}.'
        )
    parts = {}
    for each in wanted:
        is_input = isinstance(each, str) and each.endswith(INPUT)
        layer = each.removesuffix(INPUT) if is_input else each
        name, part = find_part(module, layer, "inner_layers")
        if name == DECISION:  # That name belongs to the output layer's input.
            name = f"module.{name}"
        parts[name + INPUT if is_input else name] = part
    return parts


def candidates(module: nn.Module) -> dict[str, nn.Module]:
    """The parts that "auto" chooses among: blocks, layers outside them, and Linears' inputs."""
    return {
        name + INPUT if isinstance(part, nn.Linear) else name: part
        for name, part in _blocks_and_leaves(module)
    }


def choose(pooler: Pooler, parts: Mapping[str, nn.Module], decision: Tensor) -> list[str]:
    """Pick a few of the pooled layers, spread over the network's depth."""
    layers = _usable_layers(pooler, decision)
    flat = [name for name, each in layers.items() if len(each.shape) == 2 and name.endswith(INPUT)]
    # These have a vector for each token or pixel.
    maps = [name for name, each in layers.items() if each.shape[1:].numel() > max(each.shape[1:])]
    if not maps:  # An MLP: its input, and hidden layers at even steps.
        step = max(math.ceil(len(flat) / _MAX_LAYERS), 1)
        return flat[::step]

    # What the backbone hands to a head of several layers.
    features = flat[:1]
    n_more = _MAX_LAYERS - len(features)
    blocks = [name for name in maps if list(parts[name].children())]
    backbone = blocks if len(blocks) > 1 else maps
    if len(layers[backbone[-1]].shape) == 4:
        # A convolutional network: the last layer of each width ends a stage.
        last_by_width = {_count_channels(layers[name]): name for name in backbone}
        stages = [
            name
            for name in last_by_width.values()
            if not any(_are_close(layers[name].vectors, layers[each].vectors) for each in features)
        ]
        return stages[-n_more:] + features
    depths = (max(len(backbone) * step // (n_more + 1) - 1, 0) for step in range(1, n_more + 1))
    return [*dict.fromkeys(backbone[depth] for depth in depths), *features]


def _usable_layers(pooler: Pooler, decision: Tensor) -> dict[str, PooledLayer]:
    # Otherwise padding, or other rows, may have been pooled into a row's vector.
    pools_rightly = not (
        pooler.may_pool_padding or any(map(_has_tokens_first, pooler.module.modules()))
    )
    return {
        name: each
        for name, each in pooler.layers.items()
        if (pools_rightly or len(each.shape) == 2)
        and each.vectors.shape[1] <= _MAX_WIDTH
        and each.vectors.isfinite().all()
        and not _are_close(each.vectors, decision)
    }


def _has_tokens_first(part: nn.Module) -> bool:
    """Whether a part keeps its rows along the second axis."""
    is_xlnet = getattr(getattr(part, "config", None), "model_type", None) == "xlnet"
    return is_xlnet or getattr(part, "batch_first", True) is False


def _count_channels(layer: PooledLayer) -> int:
    return layer.shape[1 if layer.pooling["channels_first"] else -1]


def _blocks_and_leaves(module: nn.Module) -> Iterator[tuple[str, nn.Module]]:
    """The outermost blocks, which are of a class that containers repeat, and the other leaves."""
    containers = (part for part in module.modules() if isinstance(part, _CONTAINERS))
    repeats = Counter(type(child) for part in containers for child in part.children())
    stack = list(module.named_children())[::-1]
    while stack:
        name, part = stack.pop()
        children = [(f"{name}.{key}", child) for key, child in part.named_children()]
        is_block = repeats[type(part)] > 1 and not isinstance(part, _CONTAINERS)
        if is_block or not children:
            yield plain_name(name), part
        else:
            stack += children[::-1]


def _are_close(first: Tensor, second: Tensor) -> bool:
    return first.shape == second.shape and torch.allclose(
        first, second.to(first), rtol=1e-3, atol=1e-5
    )

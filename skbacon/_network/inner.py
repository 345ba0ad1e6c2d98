"""Pool the outputs of inner layers to one vector a row, and choose such layers."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypedDict

import torch
from torch import Tensor, nn

from skbacon._core.rows import DECISION
from skbacon._network.linear_calls import widen
from skbacon._network.names import find_part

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
    # False if padding or other rows may have been pooled in.
    is_exact: bool


class InnerReader(NamedTuple):
    """The inner layers to pool on one batch."""

    network: nn.Module
    parts: Mapping[str, nn.Module]
    # Those that an earlier batch has settled.
    poolings: Mapping[str, Pooling]
    n_rows: int
    mask: Tensor | None
    # Whether it is certain which tokens are padding, and that the rows are the first axis.
    knows_layout: bool

    def read(self, name: str, args: Any, output: Any) -> PooledLayer | None:
        """Pool a layer's input or output, unless it has no vector for each row."""
        states = first_tensor(args if name.endswith(INPUT) else output)
        if not isinstance(states, Tensor) or states.is_nested or not states.is_floating_point():
            return None
        if states.ndim < 2 or states.shape[0] != self.n_rows:
            return None
        pooling = self.poolings.get(name) or plan_pooling(states, self.mask, self.network)
        is_exact = states.ndim == 2 or self.knows_layout
        return PooledLayer(pool(states, pooling, self.mask), pooling, states.shape, is_exact)


def resolve(module: nn.Module, wanted: Any) -> dict[str, nn.Module]:
    """The part that each of the user's names or modules stands for."""
    if isinstance(wanted, str | nn.Module) or not isinstance(wanted, Sequence | Mapping):
        raise ValueError(
            f'inner_layers must be "auto" or a list of names or modules, got {wanted!r:.80}.'
        )
    parts = {}
    for each in wanted:
        is_input = isinstance(each, str) and each.endswith(INPUT)
        name, part = find_part(
            module, each.removesuffix(INPUT) if is_input else each, "inner_layers"
        )
        # That name belongs to the output layer's input.
        name = f"module.{name}" if name == DECISION else name
        parts[name + INPUT * is_input] = part
    return parts


def candidates(module: nn.Module) -> dict[str, nn.Module]:
    """The parts that "auto" chooses among: blocks, layers outside them, and Linears' inputs."""
    return {name + INPUT * isinstance(part, nn.Linear): part for name, part in _units(module)}


def has_tokens_first(part: nn.Module) -> bool:
    """Whether a part keeps its rows along the second axis."""
    is_xlnet = getattr(getattr(part, "config", None), "model_type", None) == "xlnet"
    return is_xlnet or getattr(part, "batch_first", True) is False


def choose(
    seen: Mapping[str, PooledLayer], parts: Mapping[str, nn.Module], decision: Tensor
) -> list[str]:
    """Pick a few layers that are spread over the network's depth. `seen` is in running order."""
    usable = {
        name: each
        for name, each in seen.items()
        if each.is_exact
        and each.vectors.shape[1] <= _MAX_WIDTH
        and each.vectors.isfinite().all()
        and not _are_close(each.vectors, decision)
    }
    flat = [name for name, each in usable.items() if len(each.shape) == 2 and name.endswith(INPUT)]
    spread = [name for name, each in usable.items() if each.shape[1:].numel() > max(each.shape[1:])]
    blocks = [name for name in spread if next(parts[name].children(), None) is not None]
    if not spread:  # An MLP: its input, and hidden layers at even steps.
        return flat[:: -(-len(flat) // _MAX_LAYERS) or 1]

    # The features under a head of several layers, and then the backbone.
    chosen, spread = flat[:1], blocks if len(blocks) > 1 else spread
    if len(usable[spread[-1]].shape) == 4:
        # The last of each width ends a stage.
        spread = list(
            {
                usable[name].shape[1 if usable[name].pooling["channels_first"] else -1]: name
                for name in spread
            }.values()
        )
        spread = [
            name
            for name in spread
            if not any(_are_close(usable[name].vectors, usable[other].vectors) for other in chosen)
        ]
        return spread[len(chosen) - _MAX_LAYERS :] + chosen
    n_more = _MAX_LAYERS - len(chosen)
    depths = (max(len(spread) * (step + 1) // (n_more + 1) - 1, 0) for step in range(n_more))
    return [*dict.fromkeys(spread[depth] for depth in depths), *chosen]


def first_tensor(value: Any) -> Any:
    """The states within a layer's arguments or result."""
    if isinstance(value, Mapping):
        value = list(value.values())
    return first_tensor(value[0]) if isinstance(value, (list, tuple)) and value else value


def plan_pooling(states: Tensor, mask: Tensor | None, module: nn.Module) -> Pooling:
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


def _units(module: nn.Module) -> Iterator[tuple[str, nn.Module]]:
    """The outermost blocks, which are of a class that containers repeat, and the other leaves."""
    containers = (part for part in module.modules() if isinstance(part, _CONTAINERS))
    repeats = Counter(type(child) for part in containers for child in part.children())
    stack = list(module.named_children())[::-1]
    while stack:
        name, part = stack.pop()
        children = [(f"{name}.{key}", child) for key, child in part.named_children()]
        is_block = repeats[type(part)] > 1 and not isinstance(part, _CONTAINERS)
        if is_block or not children:
            yield name.replace("_orig_mod.", ""), part
        else:
            stack += children[::-1]


def _are_close(first: Tensor, second: Tensor) -> bool:
    return first.shape == second.shape and torch.allclose(
        first, second.to(first), rtol=1e-3, atol=1e-5
    )

"""Find the parts of a torch network by name, whatever it is wrapped in."""

from typing import Any

from torch import nn

_PARALLEL = nn.DataParallel, nn.parallel.DistributedDataParallel


def unwrap_module(module: nn.Module) -> nn.Module:
    """The module within torch.compile and the parallel wrappers, which would wait for others."""
    while isinstance(module, _PARALLEL) or list(dict(module.named_children())) == ["_orig_mod"]:
        module = next(module.children())
    return module


def find_part(module: nn.Module, wanted: Any, option: str) -> tuple[str, nn.Module]:
    """The name and the part that `wanted` is or names, with or without a wrapper's prefix."""
    parts = {_plain(name): part for name, part in module.named_modules()}
    if isinstance(wanted, str):
        for name in _plain(wanted), _plain(wanted).removeprefix("module."):
            if name in parts:
                return name, parts[name]
    for name, part in parts.items():
        if part is wanted:
            return name, part
    raise ValueError(
        f"{option} has {wanted!r:.80}, which is not a part of the network. Its last parts in "
        f"named_modules() are {list(parts)[-6:]}."
    )


def last_linear_names(module: nn.Module) -> list[str]:
    """The names of the layers that are likeliest to be the output layer."""
    kinds = nn.Linear, nn.Conv2d
    return [_plain(name) for name, part in module.named_modules() if isinstance(part, kinds)][-3:]


def _plain(name: str) -> str:
    return name.replace("_orig_mod.", "")

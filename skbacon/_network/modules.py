"""Find a torch module and its parts within any wrapper, and run it without changing it."""

import os
import sys
import threading
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from itertools import chain
from typing import Any

import torch
from torch import nn

from skbacon._core.arrays import is_instance
from skbacon._network.pipelines import is_pipeline

# An object, and the name of one of its settings.
_Setting = tuple[Any, str]

_PARALLEL = nn.DataParallel, nn.parallel.DistributedDataParallel
# The attribute under which torch.compile keeps the module that it wraps.
_COMPILED = "_orig_mod"

# Threads may share a module. So a setting is restored only when the last batch that needs it ends.
_n_users: Counter[_Setting] = Counter()
_originals: dict[_Setting, Any] = {}
_eager_stance = ExitStack()
_STANCE: _Setting = (torch.compiler, "stance")
# It guards only the above, and is never held while a network or a loader runs.
_lock = threading.Lock()

if sys.platform != "win32":
    os.register_at_fork(
        before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release
    )


def is_skorch(network: object) -> bool:
    """Whether `network` is a skorch net."""
    return is_instance(network, "skorch", "NeuralNet")


def module_of(network: Any) -> nn.Module:
    """The module within a pipeline, a skorch net, torch.compile or a parallel wrapper."""
    module = network
    if is_pipeline(network):
        module = network.model
    elif not isinstance(network, nn.Module):
        network.check_is_fitted()
        module = network.module_
    # A DistributedDataParallel would wait for the other processes.
    while isinstance(module, _PARALLEL) or list(dict(module.named_children())) == [_COMPILED]:
        module = next(module.children())
    return module  # type: ignore[no-any-return]


def find_part(module: nn.Module, wanted: Any, option: str) -> tuple[str, nn.Module]:
    """The name and the part that `wanted` is or names, with or without a wrapper's prefix."""
    parts = {plain_name(name): part for name, part in module.named_modules()}
    if isinstance(wanted, str):
        for name in plain_name(wanted), plain_name(wanted).removeprefix("module."):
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
    names = [name for name, part in module.named_modules() if isinstance(part, kinds)]
    return [plain_name(name) for name in names[-3:]]


def plain_name(name: str) -> str:
    """A part's name as it is without torch.compile."""
    return name.replace(f"{_COMPILED}.", "")


def placement(module: nn.Module) -> tuple[torch.device, torch.dtype]:
    """The device and the type of floats that a module's input needs."""
    tensors = chain(module.parameters(), module.buffers())
    first = next((each for each in tensors if each.is_floating_point()), torch.empty(0))
    # accelerate leaves offloaded weights on the meta device, and moves the input itself.
    device = torch.device("cpu") if first.is_meta else first.device
    # A module that has only buffers, as a quantised one has, takes the default type.
    dtype = first.dtype if isinstance(first, nn.Parameter) else torch.float32
    return device, dtype


@contextmanager
def evaluating(module: nn.Module) -> Iterator[None]:
    """Run with no dropout, gradients, autocast, replicas or compiled code, and restore them."""
    with _lock:
        changed = _change_settings(module)
    try:
        accelerator = torch.accelerator.current_accelerator() or torch.device("cpu")
        with torch.no_grad(), torch.autocast("cpu", enabled=False), ExitStack() as stack:
            if torch.is_autocast_enabled(accelerator.type):
                stack.enter_context(torch.autocast(accelerator.type, enabled=False))
            yield
    finally:
        with _lock:
            _restore_settings(changed)


def _change_settings(module: nn.Module) -> list[_Setting]:
    parts = list(module.modules())
    modes = [
        (part, "training") for part in parts if part.training or (part, "training") in _n_users
    ]
    devices = [(part, "device_ids") for part in parts if isinstance(part, nn.DataParallel)]
    changed: list[_Setting] = [*modes, *devices]
    for setting in changed:
        _originals.setdefault(setting, getattr(*setting))
    if modes:
        module.eval()
    for wrapper, _ in devices:
        # Its replicas would run in other threads, where no call is seen. Now it makes none.
        wrapper.device_ids = []
    if "torch._dynamo" in sys.modules:  # Compiled code would hide its calls.
        if _STANCE not in _n_users:
            _eager_stance.enter_context(torch.compiler.set_stance("force_eager"))
        changed.append(_STANCE)
    _n_users.update(changed)
    return changed


def _restore_settings(changed: list[_Setting]) -> None:
    _n_users.subtract(changed)
    for setting in changed:
        if _n_users[setting]:
            continue
        del _n_users[setting]
        if setting is _STANCE:
            _eager_stance.close()
        else:
            setattr(*setting, _originals.pop(setting))

"""Make pickles of torch networks load on other machines, and with other versions of torch."""

import copy
from collections.abc import Callable
from functools import cache, wraps
from typing import Any

import torch
from torch import nn


class CallOnLoad:
    """Pickles as a call, and unpickles to that call's result."""

    def __init__(self, function: Callable[..., Any], *arguments: Any) -> None:
        self.call = function, arguments

    def __reduce__(self) -> tuple[Any, ...]:
        return self.call


def portable(module: nn.Module, parts: dict[str, Any]) -> dict[str, Any]:
    """The state that lets a module on a GPU load without one. `parts` refer to it by name then."""
    device = next((each.device for each in module.parameters()), torch.device("cpu"))
    if device.type == "cpu":
        return {}
    names = {id(part): name for name, part in module.named_modules()}

    def by_name(value: Any) -> Any:
        if isinstance(value, list | tuple):
            return [by_name(each) for each in value]
        return names.get(id(value), value)

    stand_in = CallOnLoad(move_if_present, copy.deepcopy(module).cpu(), str(device))
    return {"network": stand_in} | {key: by_name(value) for key, value in parts.items()}


def move_if_present(module: nn.Module, name: str) -> nn.Module:
    """Move a module to the named device, if this machine has it."""
    device = torch.device(name)
    backend = torch.get_device_module(device)
    is_present = backend.is_available() and (device.index or 0) < backend.device_count()
    return module.to(device) if is_present else module


@cache
def repair_skorch_unpickling() -> None:
    """Let skorch unpickle its nets on torch 2.16 and later.

    It reads their tensors with ``weights_only=True``, which torch now refuses for the format
    that pickle uses. The flag protects nothing there, as the enclosing pickle is already trusted.
    A net's own ``torch_load_kwargs``, which also govern ``load_params``, stay as they are.
    """
    from skorch import NeuralNet

    original = NeuralNet.__setstate__

    @wraps(original)
    def set_state(net: Any, state: dict[str, Any]) -> None:
        own = state.get("torch_load_kwargs")
        original(net, state | {"torch_load_kwargs": own or {"weights_only": False}})
        vars(net)["torch_load_kwargs"] = own

    NeuralNet.__setstate__ = set_state

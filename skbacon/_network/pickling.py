"""Make pickles of torch networks load on other machines, and with other versions of torch."""

import copy
import threading
import weakref
from collections.abc import Callable
from itertools import chain
from typing import Any

import torch
from torch import nn

_lock = threading.RLock()


class CallOnLoad:
    """Pickles as a call, and unpickles to that call's result."""

    def __init__(self, function: Callable[..., Any], *arguments: Any) -> None:
        self.call = function, arguments

    def __reduce__(self) -> tuple[Any, ...]:
        return self.call


def portable(module: nn.Module, parts: dict[str, Any]) -> dict[str, Any]:
    """The state that lets a module on a GPU load without one. `parts` refer to it by name then."""
    tensors = list(chain(module.parameters(), module.buffers()))
    devices = {each.device for each in tensors}
    if len(devices) != 1 or (device := devices.pop()).type in ("cpu", "meta"):
        return {}
    names = {id(part): name for name, part in module.named_modules()}

    def by_name(value: Any) -> Any:
        if isinstance(value, list | tuple):
            return [by_name(each) for each in value]
        return names.get(id(value), value)

    # deepcopy takes these for its copies, so that it makes none on the GPU.
    copies = {id(each): _on_cpu(each) for each in tensors}
    stand_in = CallOnLoad(move_if_present, copy.deepcopy(module, copies), str(device))
    return {"network": stand_in} | {key: by_name(value) for key, value in parts.items()}


def move_if_present(module: nn.Module, name: str) -> nn.Module:
    """Move a module to the named device, if this machine has it."""
    device = torch.device(name)
    backend = torch.get_device_module(device)
    is_present = backend.is_available() and (device.index or 0) < backend.device_count()
    return module.to(device) if is_present else module


def set_net_state(set_state: Callable[..., None], net: Any, state: dict[str, Any]) -> None:
    """Call skorch's ``__setstate__`` so that it works on torch 2.16 and later.

    It reads the tensors with ``weights_only=True``, which torch now refuses for the format that
    pickle uses. The flag protects nothing there, as the enclosing pickle is already trusted.
    A net's own ``torch_load_kwargs``, which also govern ``load_params``, stay as they are.
    """
    own = state.get("torch_load_kwargs")
    set_state(net, state | {"torch_load_kwargs": own or {"weights_only": False}})
    vars(net)["torch_load_kwargs"] = own


class SkorchRepair:
    """Routes a plain skorch net's unpickling through `set_net_state`, while this object lives.

    The unpickler holds it, so skorch is as it was once the load has ended or failed.
    """

    _n_open = 0
    _original: Any = None

    def __init__(self) -> None:
        self._count(1)
        self.end = weakref.finalize(self, self._count, -1)

    @classmethod
    def _count(cls, change: int) -> None:
        from skorch import NeuralNet

        with _lock:
            if not cls._n_open:
                original = cls._original = NeuralNet.__setstate__
                NeuralNet.__setstate__ = lambda net, state: set_net_state(original, net, state)
            cls._n_open += change
            if not cls._n_open:
                NeuralNet.__setstate__ = cls._original


def repair_skorch_unpickling() -> SkorchRepair:
    """Begin a `SkorchRepair`. Pickles name this function."""
    return SkorchRepair()


def _on_cpu(tensor: torch.Tensor) -> torch.Tensor:
    values = tensor.detach().cpu()
    if type(values) is torch.Tensor and isinstance(tensor, nn.Parameter):
        return nn.Parameter(values, tensor.requires_grad)
    return values

"""Pickle a module that is on a GPU so that it also loads where there is none."""

import copy
from dataclasses import dataclass
from typing import Any

import torch
from torch import nn


def portable(module: nn.Module, layer: Any) -> tuple[Any, Any]:
    """Stand-ins that unpickle to `module` and to its `layer`, or that layer's name."""
    device = next((p.device for p in module.parameters()), torch.device("cpu"))
    if device.type == "cpu":
        return module, layer
    names = (name for name, part in module.named_modules() if part is layer)
    return _Travelling(copy.deepcopy(module).cpu(), str(device)), next(names, layer)


@dataclass
class _Travelling:
    module: nn.Module
    device: str

    def __reduce__(self) -> tuple[Any, ...]:
        return _arrive, (self.module, self.device)


def _arrive(module: nn.Module, name: str) -> nn.Module:
    device = torch.device(name)
    backend = torch.get_device_module(device)
    present = backend.is_available() and (device.index or 0) < backend.device_count()
    return module.to(device) if present else module

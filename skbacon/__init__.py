"""Calibrated probabilities from a trained model's outputs."""

import sys
from typing import Any

import lazy_loader

from skbacon._storage.old_paths import OldModuleFinder

__version__ = "0.4.0"

# The names are in __init__.pyi. So a metric loads no calibrator, and work on arrays no torch.
_load, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)


def __getattr__(name: str) -> Any:
    try:
        return _load(name)
    except ModuleNotFoundError as error:
        if error.name not in ("torch", "skorch"):
            raise
        raise ModuleNotFoundError(
            f"skbacon.{name} needs {error.name}. Install it, or import the other names one by one.",
            name=error.name,
        ) from error


sys.meta_path.append(OldModuleFinder())

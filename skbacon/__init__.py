"""Calibrated probabilities from a trained model's outputs."""

import lazy_loader

from skbacon._legacy.paths import register_old_paths

__version__ = "0.3.0"

# The names are in __init__.pyi. So a metric loads no calibrator, and work on arrays no torch.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)

register_old_paths()

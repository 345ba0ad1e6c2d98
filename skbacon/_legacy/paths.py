"""The private module paths that stored objects name, and where those objects are now."""

import sys
from importlib import import_module
from types import ModuleType
from typing import Any

# For each old module, each old name with the module and the name that it has now.
_MOVED = {
    "_calibrators": {},
    "_calibrators.bacon": {"BaconClassifier": "skbacon:BaconClassifier"},
    "_calibrators.confidence": {"predict_confidence": "skbacon:predict_confidence"},
    "_calibrators.geometric": {},
    "_calibrators.geometric.calibrator": {"GeometricCalibrator": "skbacon:GeometricCalibrator"},
    "_calibrators.holdout": {"HoldoutCalibrator": "skbacon:HoldoutCalibrator"},
    "_calibrators.prior_adapter": {"PriorAdapter": "skbacon:PriorAdapter"},
    "_calibrators.temperature": {"TemperatureScaler": "skbacon:TemperatureScaler"},
    "_core": {},
    "_core.layer": {"OutputLayer": "skbacon:OutputLayer"},
    "_network.files": {"DecisionVectors": "skbacon:DecisionVectors"},
    "_network.layer": {"OutputLayer": "skbacon:OutputLayer"},
    "_network.portable": {"_arrive": "skbacon._network.pickling:move_if_present"},
    "_network.transformers": {
        "AngleTransformer": "skbacon:AngleTransformer",
        "LogitTransformer": "skbacon:LogitTransformer",
    },
}
# The classes among those, by the names that old files have for them.
OLD_CLASSES = {
    f"skbacon.{module}.{name}" for module in _MOVED for name in _MOVED[module] if name[0].isupper()
}


class _MovedModule(ModuleType):
    """Stands in for an old module, and imports nothing until a name is looked up."""

    def __getattr__(self, name: str) -> Any:
        target = _MOVED[self.__name__.removeprefix("skbacon.")].get(name)
        if target is None:
            raise AttributeError(f"module {self.__name__!r} has no attribute {name!r}")
        # The object may hold a plain skorch net, and its pickle does not say where that ends.
        # Those of 0.2.0, which name _core, begin and end the repair themselves.
        is_first_release = not self.__name__.startswith("skbacon._core")
        if (
            is_first_release
            and "skorch" in sys.modules
            and sys.modules["torch"].__version__ >= "2.16"
        ):
            repair = import_module("skbacon._network.pickling").SkorchRepair()
            repair.end.detach()
        module, _, attribute = target.partition(":")
        return getattr(import_module(module), attribute)


def register_old_paths() -> None:
    """Make the old modules importable."""
    for name in _MOVED:
        sys.modules[f"skbacon.{name}"] = _MovedModule(f"skbacon.{name}")

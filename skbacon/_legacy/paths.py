"""The private module paths that stored objects name, and where those objects are now."""

import sys
from importlib import import_module
from types import ModuleType
from typing import Any

# For each old module, each old name with the module and the name that it has now.
_MOVED_SINCE_0_1 = {
    "_calibrators": {},
    "_calibrators.bacon": {"BaconClassifier": "skbacon:BaconClassifier"},
    "_calibrators.confidence": {"predict_confidence": "skbacon:predict_confidence"},
    "_calibrators.geometric": {},
    "_calibrators.geometric.calibrator": {"GeometricCalibrator": "skbacon:GeometricCalibrator"},
    "_calibrators.holdout": {"HoldoutCalibrator": "skbacon:HoldoutCalibrator"},
    "_calibrators.prior_adapter": {"PriorAdapter": "skbacon:PriorAdapter"},
    "_calibrators.temperature": {"TemperatureScaler": "skbacon:TemperatureScaler"},
    "_network.files": {"DecisionVectors": "skbacon:DecisionVectors"},
    "_network.layer": {"OutputLayer": "skbacon:OutputLayer"},
    "_network.portable": {"_arrive": "skbacon._network.pickling:move_if_present"},
    "_network.transformers": {
        "AngleTransformer": "skbacon:AngleTransformer",
        "LogitTransformer": "skbacon:LogitTransformer",
    },
}
_MOVED_SINCE_0_2 = {"_core": {}, "_core.layer": {"OutputLayer": "skbacon:OutputLayer"}}
_MOVED = _MOVED_SINCE_0_1 | _MOVED_SINCE_0_2
# The classes among those, by the names that old files have for them.
OLD_CLASSES = {
    f"skbacon.{module}.{name}" for module in _MOVED for name in _MOVED[module] if name[0].isupper()
}


class _MovedModule(ModuleType):
    """Stands in for an old module, and imports nothing until a name is looked up."""

    def __getattr__(self, name: str) -> Any:
        old = self.__name__.removeprefix("skbacon.")
        if (target := _MOVED[old].get(name)) is None:
            raise AttributeError(f"module {self.__name__!r} has no attribute {name!r}")
        # The object may hold a plain skorch net, and its pickle does not say where that ends.
        # Those of 0.2.0 begin and end the repair themselves.
        if (
            old in _MOVED_SINCE_0_1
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

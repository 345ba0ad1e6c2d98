"""Resolve the private module paths that the files of releases up to 0.3.0 name.

Later files name only ``skbacon`` and ``skbacon._stored``, so this list never grows.
"""

import sys
from functools import partial
from importlib import import_module
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

# Release 0.1.0's pickles may hold a plain skorch net, and do not begin its repair themselves.
_ONLY_IN_0_1 = {
    "skbacon._calibrators.bacon",
    "skbacon._calibrators.confidence",
    "skbacon._calibrators.geometric.calibrator",
    "skbacon._calibrators.holdout",
    "skbacon._calibrators.prior_adapter",
    "skbacon._calibrators.temperature",
    "skbacon._network.files",
    "skbacon._network.layer",
    "skbacon._network.portable",
    "skbacon._network.transformers",
}
OLD_MODULES = _ONLY_IN_0_1 | {
    "skbacon._core.layer",
    "skbacon._estimators.abstainer",
    "skbacon._estimators.bacon",
    "skbacon._estimators.dense",
    "skbacon._estimators.drift_adapter",
    "skbacon._estimators.geometric",
    "skbacon._estimators.guaranteed_threshold",
    "skbacon._estimators.holdout",
    "skbacon._estimators.logit",
    "skbacon._estimators.minimum_cost",
    "skbacon._estimators.multilabel",
    "skbacon._estimators.prior_adapter",
    "skbacon._estimators.set_predictor",
    "skbacon._estimators.subgroup",
    "skbacon._estimators.temperature",
    "skbacon._estimators.transformers",
    "skbacon._io.stand_ins",
    "skbacon._io.vectors",
    "skbacon._metrics.errors",
    "skbacon._metrics.response",
    "skbacon._metrics.risk",
    "skbacon._metrics.scorers",
    "skbacon._metrics.significance",
    "skbacon._metrics.smooth",
    "skbacon._network.net",
    "skbacon._network.pickling",
    "skbacon._streams.layer",
}
_RENAMED = {"_arrive": "move_if_present"}


class OldModuleFinder(MetaPathFinder, Loader):
    """Supplies an old module that no longer exists. Its names are looked up in today's package."""

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        """Claim the old modules and the packages above them."""
        is_old = name.startswith("skbacon.") and any(
            f"{module}.".startswith(f"{name}.") for module in OLD_MODULES
        )
        return ModuleSpec(name, self, is_package=True) if is_old else None

    def exec_module(self, module: ModuleType) -> None:
        """Import nothing until a name is looked up."""
        vars(module)["__getattr__"] = partial(_look_up, module.__name__)


def _look_up(module: str, name: str) -> Any:
    stored = import_module("skbacon._stored")
    name = _RENAMED.get(name, name)
    home = stored if name in stored.MODULES else import_module("skbacon")
    if home is not stored and name not in home.__all__:
        raise AttributeError(f"module {module!r} has no attribute {name!r}")
    needs_repair = "skorch" in sys.modules and sys.modules["torch"].__version__ >= "2.16"
    if module in _ONLY_IN_0_1 and needs_repair:
        repair = stored.repair_skorch_unpickling()  # Without a name, it would end at once.
        repair.end.detach()
    return getattr(home, name)

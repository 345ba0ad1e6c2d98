"""The private names that stored files use. When one moves, only its line here changes."""

from importlib import import_module
from typing import Any

MODULES = {
    "AbsentNetwork": "skbacon._storage.stand_ins",
    "LabelledValues": "skbacon._storage.stand_ins",
    "ModelScores": "skbacon._calibration.model_scores",
    "_KeepBest": "skbacon._network.net",
    "move_if_present": "skbacon._core.pickling",
    "repair_skorch_unpickling": "skbacon._core.pickling",
    "restore_estimator": "skbacon._core.pickling",
    "restore_net": "skbacon._core.pickling",
    "restore_pipeline": "skbacon._core.pickling",
}


def __getattr__(name: str) -> Any:
    if name not in MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(MODULES[name]), name)

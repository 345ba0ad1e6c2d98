"""Copy a model with stand-ins for what a file leaves out or cannot hold, and put those back."""

import copy
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator

from skbacon._core.arrays import Array, is_instance, to_numpy
from skbacon._core.estimator import Estimator
from skbacon._core.layer import OutputLayer
from skbacon._core.naming import stored
from skbacon._core.wrappers import innermost, unwrap
from skbacon._network import arrays
from skbacon._network.extractor import is_torch_network

State = dict[str, Any]


@stored
class AbsentNetwork:
    """What a file knows of the network, or the other library's classifier, that it leaves out."""

    def __init__(self, network: Any, readout: Mapping[str, Any] | None) -> None:
        transformers, last = unwrap(network)
        self.name = type(network).__name__
        self.steps = [type(each).__name__ for each in transformers]
        self.layer, self.digests = _array_layer(last), None
        if is_torch_network(last):
            from skbacon._network.modules import module_of
            from skbacon._network.signature import head_digests

            self.digests = head_digests(module_of(last), (readout or {}).get("head") or {})
        # A wrapper reads these of its estimator while it is loaded.
        for name in "classes_", "priors_":
            if readout is None and hasattr(last, name):
                setattr(self, name, np.asarray(getattr(last, name)))

    def predict_proba(self, X: Any) -> Array:
        """Refuse, since this file was opened without `load_calibrator`."""
        raise ValueError(f"The {self.name} is not in the file. Use load_calibrator(path, network).")

    def check(self, network: Any) -> None:
        """Refuse a network that is not the one that was left out."""
        transformers, last = unwrap(network)
        if (steps := [type(each).__name__ for each in transformers]) != self.steps:
            raise ValueError(
                f"The network that was calibrated had the steps {self.steps} before it, but this "
                f"one has {steps}. Pass the whole {self.name}."
            )
        is_same = _array_layer(last) == self.layer
        if self.digests is not None and (is_same := is_torch_network(last)):
            from skbacon._network.modules import module_of
            from skbacon._network.signature import has_digests

            is_same = has_digests(module_of(last), self.digests)
        if is_same and hasattr(self, "classes_"):
            is_same = np.array_equal(getattr(last, "classes_", ()), self.classes_)
        if not is_same:
            raise other_layer_error(network, self.name)


@stored
class LabelledValues:
    """A pandas Series or DataFrame as arrays, or a dict with keys that JSON would change."""

    def __init__(self, value: Any) -> None:
        self.is_dict = isinstance(value, Mapping)
        if self.is_dict:
            self.index, self.values = list(value), list(value.values())
        else:
            self.index, self.values = value.index.tolist(), value.to_numpy()
        self.columns = value.columns.tolist() if isinstance(value, pd.DataFrame) else None

    def restore(self) -> Any:
        """The object that this stands for."""
        if self.is_dict:
            return dict(zip(self.index, self.values, strict=True))
        if self.columns is None:
            return pd.Series(self.values, self.index)
        return pd.DataFrame(self.values, self.index, self.columns)


def with_stand_ins(model: Any) -> Any:
    """A copy of `model` that has no network, and only arrays and plain containers as its data."""
    absent: dict[int, AbsentNetwork] = {}

    def leave_out(state: State) -> State:
        key = next((key for key in ("network", "estimator_", "estimator") if key in state), None)
        if key is None or not _is_foreign(network := state[key]):
            return state
        if id(network) not in absent or key == "network":
            readout = None if key == "estimator" else state.get("_readout") or {}
            absent[id(network)] = AbsentNetwork(network, readout)
        if len(absent) > 1:
            raise ValueError("The model reads several networks. Save each one's part on its own.")
        # HoldoutCalibrator's untrained `estimator` may hold a module as well.
        keys = {key, "estimator"} & state.keys()
        return state | _parts_by_name(network, state) | dict.fromkeys(keys, absent[id(network)])

    return _rebuild(model, _storable, leave_out)


def without_stand_ins(model: Any, network: Any, path: object) -> Any:
    """A copy of a loaded `model` with `network` in its place."""
    held: list[Any] = []

    def restore(value: Any) -> Any:
        if isinstance(value, AbsentNetwork):
            if network is None:
                raise ValueError(
                    f"{path} calibrates a {value.name}, which is not in the file. Pass it: "
                    "load_calibrator(path, network)."
                )
            value.check(network)
            held.append(network)
            return network
        return value.restore() if isinstance(value, LabelledValues) else value

    def note_network(state: State) -> State:
        if not isinstance(state.get("network"), AbsentNetwork | None):
            held.append(state["network"])
        return state

    model = _rebuild(model, restore, note_network)
    if network is None or any(each is network for each in held):
        return model
    if not held:
        raise ValueError(f"{path} calibrates scores, and reads no network. Leave network out.")
    if _array_layer(innermost(network)[0]) != _array_layer(innermost(held[0])[0]):
        raise other_layer_error(network, type(held[0]).__name__)
    return model


def other_layer_error(network: Any, name: str) -> ValueError:
    """The error for a network other than the calibrated one, which was of the class `name`."""
    return ValueError(
        f"This {type(network).__name__} does not have the output layer of the {name} that was "
        "calibrated: it is another network, or was trained further or cast. Pass that network "
        "itself, not its path or its weights, or fit a calibrator on this one."
    )


def _rebuild(model: Any, convert: Callable[[Any], Any], edit: Callable[[State], State]) -> Any:
    """Copy a tree of estimators. `convert` may replace a value, and `edit` one of our states."""
    # Each original is kept beside its copy, so that its id is not used again.
    copies: dict[int, tuple[Any, Any]] = {}

    def visit(value: Any) -> Any:
        if id(value) not in copies:
            found = convert(value)
            copies[id(value)] = value, (rebuild(value) if found is value else found)
        return copies[id(value)][1]

    def rebuild(value: Any) -> Any:
        if type(value) in (list, tuple):
            return type(value)(map(visit, value))
        if type(value) is dict:
            return {key: visit(each) for key, each in value.items()}
        if not isinstance(value, BaseEstimator):
            return value
        if "best_estimator_" in vars(value):
            return visit(value.best_estimator_)
        state = edit(_state_of(value)) if isinstance(value, Estimator) else value.__getstate__()
        twin = object.__new__(type(value))
        twin.__setstate__({key: visit(state[key]) for key in state if key != "_metadata_request"})
        return twin

    return visit(model)


def _state_of(estimator: Estimator) -> State:
    """The state as it is pickled, but with the network itself, and not a copy off its GPU."""
    network = {"network": estimator.network} if "network" in vars(estimator) else {}
    bare = copy.copy(estimator)
    bare.__dict__.update(dict.fromkeys(network))
    return bare.__getstate__() | network


def _storable(value: Any) -> Any:
    # skops writes keys as JSON does, and would read "false" as True.
    has_odd_keys = isinstance(value, dict) and any(isinstance(k, bool | np.bool_) for k in value)
    if has_odd_keys or isinstance(value, pd.Series | pd.DataFrame):
        return LabelledValues(value)
    if isinstance(value, Mapping) and type(value) is not dict:
        return dict(value)
    if isinstance(value, range):
        return list(value)
    is_array = hasattr(value, "__array__") and not isinstance(value, np.ndarray | np.generic)
    return np.asarray(to_numpy(value)) if is_array else value


def _is_foreign(model: Any) -> bool:
    return not isinstance(innermost(model)[0], OutputLayer | Estimator | None)


def _array_layer(network: Any) -> OutputLayer | None:
    return arrays.parts_of(network)[1] if isinstance(network, arrays.ArrayNetwork) else None


def _parts_by_name(network: Any, state: State) -> State:
    """The parameters that may hold parts of a torch network, with their names instead."""

    def by_name(value: Any) -> Any:
        if isinstance(value, list | tuple):
            return [by_name(each) for each in value]
        if not is_instance(value, "torch.nn", "Module"):
            return value
        from skbacon._network.modules import module_of
        from skbacon._network.names import find_part

        return find_part(module_of(innermost(network)[0]), value, "The calibrator")[0]

    return {key: by_name(state[key]) for key in ("layer", "inner_layers") if key in state}

"""Copy a model with stand-ins for what a file leaves out or cannot hold, and put those back."""

import copy
import inspect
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
from skbacon._network.arrays import output_layer_of
from skbacon._network.digests import are_same_weights, quick_digest, state_digest, weight_digests
from skbacon._network.extractor import is_torch_network
from skbacon._network.signature import (
    Digests,
    changed_model_error,
    check_quick_digest,
    check_stored_weights,
)
from skbacon._storage.probes import Probe, answers_alike, check_runs, probe

State = dict[str, Any]


def with_stand_ins(model: Any, *, keep_rows: bool) -> Any:
    """A copy of `model` that has no network, and only arrays and plain containers as its data."""
    absent: dict[int, AbsentNetwork] = {}

    def leave_out(estimator: Estimator) -> State:
        state = _state_of(estimator if keep_rows else estimator._without_rows())
        key = next((key for key in ("network", "estimator_", "estimator") if key in state), None)
        if key is None or not _is_left_out(state[key]):
            return state
        network = state[key]
        check_quick_digest(network, state.get("_network_digest"))
        layer = state.get("output_layer_")
        if layer is not None:
            head = (state.get("_readout") or {}).get("head")
            last = innermost(network)[0]
            check_stored_weights(last, layer=layer, outputs=state["outputs"], head=head)
        if absent and "calibrator" in state and key == "estimator":
            # A rule's unfitted HoldoutCalibrator. Its fitted clone has been seen already.
            return state | {"estimator": next(iter(absent.values()))}
        if id(network) not in absent:
            absent[id(network)] = AbsentNetwork(network, is_wrapped=key == "estimator")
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
        check_runs(value, path)
        return value.restore() if isinstance(value, LabelledValues) else value

    def note_network(estimator: Estimator) -> State:
        state = _state_of(estimator)
        if isinstance(state.get("network"), AbsentNetwork):
            # The file's check allows for what this one does not, such as weights in another order.
            state["_network_digest"] = quick_digest(network)
        elif state.get("network") is not None:
            held.append(state["network"])
        return state

    model = _rebuild(model, restore, note_network)
    if network is None or any(each is network for each in held):
        return model
    if not held:
        raise ValueError(f"{path} calibrates scores, and reads no network. Leave network out.")
    # The file holds its own network, an OutputLayer, and the one that was passed must agree.
    check_stored_weights(innermost(network)[0], layer=output_layer_of(innermost(held[0])[0]))
    return model


@stored
class AbsentNetwork:
    """What a file knows of the network, or the other library's classifier, that it leaves out."""

    # The files of release 0.3.0 have the `digests` of a torch network's head, and not the others.
    digests: Digests | None = None
    weights: dict[str, str] | None = None
    outputs: Probe | None = None
    state: str | None = None

    def __init__(self, network: Any, *, is_wrapped: bool) -> None:
        transformers, last = unwrap(network)
        self.name = type(network).__name__
        self.steps = _class_names(transformers)
        self.layer = output_layer_of(last)
        if is_torch_network(last):
            self.digests = []
            self.weights = weight_digests(last)
        else:
            self.outputs = probe(_owner(network))
        self.state = self._state_digest(network)
        # An adapter or a rule reads these of the classifier that it wraps while it is loaded.
        for name in "classes_", "priors_":
            if is_wrapped and hasattr(last, name):
                setattr(self, name, np.asarray(getattr(last, name)))

    def predict_proba(self, X: Any) -> Array:
        """Refuse, since this file was opened without `load_calibrator`."""
        raise ValueError(f"The {self.name} is not in the file. Use load_calibrator(path, network).")

    def check(self, network: Any) -> None:
        """Refuse a network that is not the one that was left out."""
        transformers, last = unwrap(network)
        steps = _class_names(transformers)
        if steps != self.steps:
            raise ValueError(
                f"The network that was calibrated had the steps {self.steps} before it, but this "
                f"one has {steps}. Pass the whole {self.name}."
            )
        check_stored_weights(last, layer=self.layer, digests=self.digests)
        classes = getattr(self, "classes_", None)
        if classes is not None and not np.array_equal(getattr(last, "classes_", ()), classes):
            raise changed_model_error(last)
        if self.weights is not None and not are_same_weights(weight_digests(last), self.weights):
            raise changed_model_error(last)
        if self.state is not None and self._state_digest(network) != self.state:
            raise changed_model_error(network)
        if self.outputs is not None and not answers_alike(_owner(network), self.outputs):
            raise changed_model_error(network)

    def _state_digest(self, network: Any) -> str:
        transformers, last = unwrap(_owner(network))
        # Another library's own files may restore its attributes in another form.
        is_sklearn = type(last).__module__.startswith("sklearn.")
        needs_digest = self.weights is None and (is_sklearn or self.outputs is None)
        return state_digest([*transformers, last] if needs_digest else transformers)


@stored
class LabelledValues:
    """A pandas Series or DataFrame as arrays, or a dict with keys that JSON would change."""

    def __init__(self, value: Any) -> None:
        self.is_dict = isinstance(value, Mapping)
        if self.is_dict:
            self.index = list(value)
            self.values = list(value.values())
        else:
            self.index = value.index.tolist()
            self.values = value.to_numpy()
        self.columns = value.columns.tolist() if isinstance(value, pd.DataFrame) else None

    def restore(self) -> Any:
        """The object that this stands for."""
        if self.is_dict:
            return dict(zip(self.index, self.values, strict=True))
        if self.columns is None:
            return pd.Series(self.values, self.index)
        return pd.DataFrame(self.values, self.index, self.columns)


def _rebuild(
    model: Any, convert: Callable[[Any], Any], get_state: Callable[[Estimator], State]
) -> Any:
    """Copy a tree of estimators. `convert` may replace any value, and `get_state` reads ours."""
    # Each original is kept beside its copy, so that its id is not used again.
    copies: dict[int, tuple[Any, Any]] = {}

    def visit(value: Any) -> Any:
        if id(value) not in copies:
            converted = convert(value)
            copies[id(value)] = value, (rebuild(value) if converted is value else converted)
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
        state = get_state(value) if isinstance(value, Estimator) else value.__getstate__()
        twin = object.__new__(type(value))
        visit(state.get("estimator_"))  # Before the unfitted estimator of which it is a clone.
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
    has_bool_keys = isinstance(value, dict) and any(isinstance(k, bool | np.bool_) for k in value)
    if has_bool_keys or isinstance(value, pd.Series | pd.DataFrame):
        return LabelledValues(value)
    if isinstance(value, Mapping) and type(value) is not dict:
        return dict(value)
    if isinstance(value, range):
        return list(value)
    is_array = hasattr(value, "__array__") and not isinstance(value, np.ndarray | np.generic)
    return np.asarray(to_numpy(value)) if is_array else value


def _owner(network: Any) -> Any:
    """The model of a bound method, such as ``model.predict_proba``. Any other network as it is."""
    return network.__self__ if inspect.ismethod(network) else network


def _is_left_out(model: Any) -> bool:
    return not isinstance(innermost(model)[0], OutputLayer | Estimator | None)


def _class_names(estimators: list[Any]) -> list[str]:
    return [type(each).__name__ for each in estimators]


def _parts_by_name(network: Any, state: State) -> State:
    """The parameters that may hold parts of a torch network, with their names instead."""

    def by_name(value: Any) -> Any:
        if isinstance(value, list | tuple):
            return [by_name(each) for each in value]
        if not is_instance(value, "torch.nn", "Module"):
            return value
        from skbacon._network.modules import find_part, module_of

        return find_part(module_of(innermost(network)[0]), value, "The calibrator")[0]

    return {key: by_name(state[key]) for key in ("layer", "inner_layers") if key in state}

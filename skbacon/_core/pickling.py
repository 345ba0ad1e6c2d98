"""Make pickles of torch networks load in other processes, and on machines without their GPU.

An estimator pickles its state through `portable`, which puts a stand-in wherever there is a module
or a tensor on a GPU, or a skorch net. The stand-in pickles a copy that is on the CPU, with the call
that restores it. Pickles name those functions, so each is marked as stored.
"""

import copy
import threading
import weakref
from collections.abc import Callable, Iterable, Iterator
from contextvars import ContextVar
from itertools import chain
from typing import Any, TypeVar

import torch
from sklearn.base import BaseEstimator
from torch import Tensor, nn
from torch.optim import Optimizer

from skbacon._core.arrays import is_instance
from skbacon._core.naming import stored
from skbacon._core.wrappers import innermost

State = dict[str, Any]
Copied = TypeVar("Copied")
Movable = TypeVar("Movable", nn.Module, Tensor)

_lock = threading.RLock()
# Set while `model_on_cpu` copies a model, so that the copy does not return to the GPU.
_stays_on_cpu = ContextVar("stays_on_cpu", default=False)
# One stand-in for each object, so that estimators that share a network still do once loaded.
_stand_ins: "weakref.WeakValueDictionary[int, _StandIn]" = weakref.WeakValueDictionary()


class CallOnLoad:
    """Pickles as a call, and unpickles to that call's result."""

    def __init__(self, function: Callable[..., Any], *arguments: Any) -> None:
        self.call = function, arguments

    def __reduce__(self) -> tuple[Any, ...]:
        return self.call


class _StandIn:
    """Pickles in place of an object whose own pickle would not load everywhere."""

    def __init__(self, original: Any) -> None:
        self.original = original

    def __reduce__(self) -> tuple[Any, ...]:
        value = self.original
        kind: Any = type(value)
        if isinstance(value, nn.Module | Tensor):
            return move_if_present, (_copy_to_cpu(value, [value]), _sole_device(value))
        if _is_pipeline(value):
            twin = copy.copy(value)
            twin.model = _stand_in(value.model)
            twin.device = torch.device("cpu")
            return restore_pipeline, (twin,)
        if _is_net(value):
            return restore_net, (kind, get_net_state(kind.__getstate__, value))
        return restore_estimator, (kind, _stand_in(value.__getstate__()))


def portable(state: State, parts: Iterable[str]) -> State:
    """An estimator's state with stand-ins. The entries `parts` may hold parts of its network."""
    # A network on a GPU is pickled as a copy, in which only their names find the parts.
    module = _module_on_accelerator(state.get("network"))
    names = {} if module is None else {id(part): name for name, part in module.named_modules()}

    def by_name(value: Any) -> Any:
        if isinstance(value, list | tuple):
            return [by_name(each) for each in value]
        return names.get(id(value), value)

    named = {key: by_name(state[key]) for key in parts if names and key in state}
    return {key: _stand_in(value) for key, value in (state | named).items()}


def model_on_cpu(model: Any, network: Any) -> Any:
    """`model` itself, or if its `network` is on an accelerator, a copy that is on the CPU."""
    if _module_on_accelerator(network) is None:
        return model
    token = _stays_on_cpu.set(True)
    try:
        return copy.deepcopy(model)
    finally:
        _stays_on_cpu.reset(token)


@stored
def move_if_present(value: Movable, name: str) -> Movable:
    """Move a module or a tensor to the named device, if this machine has it."""
    return value.to(name) if _is_present(name) else value


@stored
def restore_pipeline(pipeline: Any) -> Any:
    """Point a transformers pipeline at the device on which its model was loaded."""
    pipeline.device = pipeline.model.device
    return pipeline


@stored
def restore_estimator(kind: Any, state: State) -> Any:
    """Build a scikit-learn estimator from its state."""
    estimator = kind.__new__(kind)
    estimator.__setstate__(state)
    return estimator


@stored
def restore_net(kind: Any, state: State) -> Any:
    """Build a skorch net from the result of `get_net_state`."""
    net = kind.__new__(kind)
    set_net_state(kind.__setstate__, net, state)
    return net


def get_net_state(get_state: Callable[[Any], State], net: Any) -> State:
    """Call skorch's ``__getstate__`` so that the state holds the modules themselves, on the CPU.

    skorch turns them into bytes with the standard pickler, which stores a class by its name. The
    workers of ``n_jobs`` cannot import a script's or a notebook's class: joblib must send it.
    """
    twin = object.__new__(type(net))
    vars(twin).update(vars(net), cuda_dependent_attributes_=[])
    state = get_state(twin) | {"cuda_dependent_attributes_": net.cuda_dependent_attributes_}
    return _copy_to_cpu(state, state.values(), keep=net)


def set_net_state(set_state: Callable[..., None], net: Any, state: State) -> None:
    """Call skorch's ``__setstate__``, and put the net on its device or else on the CPU.

    skorch reads the tensors of its own pickles with ``weights_only=True``, which torch 2.16 refuses
    for their format. The flag protects nothing there, as the enclosing pickle is already trusted.
    A net's own ``torch_load_kwargs``, which also govern ``load_params``, stay as they are.
    """
    own_options = state.get("torch_load_kwargs")
    state = state | {"torch_load_kwargs": own_options or {"weights_only": False}}
    if state["device"] is not None and not _is_present(state["device"]):
        state["device"] = "cpu"
    set_state(net, state)
    vars(net)["torch_load_kwargs"] = own_options
    if torch.device(net.device).type == "cpu":
        return
    trained = [vars(net).get(name) for name in net.cuda_dependent_attributes_]
    for part in trained:
        if isinstance(part, nn.Module):
            part.to(net.device)
    for part in trained:
        if isinstance(part, Optimizer):  # Loading moves its state to its parameters' device.
            part.load_state_dict(part.state_dict())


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
                original = NeuralNet.__setstate__
                cls._original = original
                NeuralNet.__setstate__ = lambda net, state: set_net_state(original, net, state)
            cls._n_open += change
            if not cls._n_open:
                NeuralNet.__setstate__ = cls._original


@stored
def repair_skorch_unpickling() -> SkorchRepair:
    """Begin a `SkorchRepair`."""
    return SkorchRepair()


def _stand_in(value: Any) -> Any:
    """What to pickle for `value`: itself, unless something in it would not load everywhere."""
    if not _needs_stand_in(value, set()):
        return value
    if type(value) in (list, tuple):
        return type(value)(map(_stand_in, value))
    if type(value) is dict:
        return {key: _stand_in(each) for key, each in value.items()}
    with _lock:
        return _stand_ins.setdefault(id(value), _StandIn(value))


def _needs_stand_in(value: Any, seen: set[int]) -> bool:
    if isinstance(value, nn.Module | Tensor):
        return _sole_device(value) is not None
    if _is_pipeline(value):
        return _sole_device(value.model) is not None
    if _is_net(value):  # A DecisionNetClassifier pickles itself in this way.
        return not is_instance(value, "skbacon._network.net", "DecisionNetClassifier")
    kind: Any = type(value)
    if kind in (list, tuple):
        contents = value
    elif kind is dict:
        contents = value.values()
    # An estimator that defines its own pickling, as ours do, is left to it.
    elif isinstance(value, BaseEstimator) and kind.__reduce_ex__ is object.__reduce_ex__:
        contents = vars(value).values()
    else:
        return False
    if id(value) in seen:
        return False
    seen.add(id(value))
    return any(_needs_stand_in(each, seen) for each in contents)


def _module_on_accelerator(network: Any) -> nn.Module | None:
    """The module that does a network's work, if it is on an accelerator."""
    module = innermost(network)[0]
    if _is_pipeline(module):
        module = module.model
    elif _is_net(module):
        module = getattr(module, "module_", None)
    return module if isinstance(module, nn.Module) and _sole_device(module) else None


def _is_pipeline(value: Any) -> bool:
    return is_instance(value, "transformers.pipelines.base", "Pipeline")


def _is_net(value: Any) -> bool:
    return is_instance(value, "skorch", "NeuralNet")


def _is_present(name: str | torch.device) -> bool:
    try:
        device = torch.device(name)
        backend = torch.get_device_module(device)
    except RuntimeError:  # The plugin that defines this kind of device is not installed.
        return False
    if _stays_on_cpu.get():
        return device.type == "cpu"
    return bool(backend.is_available() and (device.index or 0) < backend.device_count())


def _sole_device(value: nn.Module | Tensor) -> str | None:
    """The accelerator that holds all of a module's tensors, if one does."""
    devices = {each.device for each in _tensors(value)}
    if len(devices) != 1:
        return None
    device = devices.pop()
    return None if device.type in ("cpu", "meta") else str(device)


def _tensors(value: Any) -> Iterator[Tensor]:
    if isinstance(value, Tensor):
        yield value
    elif isinstance(value, nn.Module):
        yield from chain(value.parameters(), value.buffers())
    elif isinstance(value, Optimizer):
        for moments in value.state.values():
            yield from (each for each in moments.values() if isinstance(each, Tensor))


def _copy_to_cpu(value: Copied, holders: Iterable[Any], keep: Any = None) -> Copied:
    """`value`, with the tensors of `holders` on the CPU. `keep` is not copied."""
    tensors = (each for holder in holders for each in _tensors(holder))
    # deepcopy takes these for its copies, so that it makes none on the GPU.
    copies = {
        id(each): _on_cpu(each) for each in tensors if each.device.type not in ("cpu", "meta")
    }
    return copy.deepcopy(value, copies | {id(keep): keep}) if copies else value


def _on_cpu(tensor: Tensor) -> Tensor:
    values = tensor.detach().cpu()
    if type(values) is Tensor and isinstance(tensor, nn.Parameter):
        return nn.Parameter(values, tensor.requires_grad)
    return values

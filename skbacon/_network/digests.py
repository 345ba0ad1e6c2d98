"""Digests of all that a model has learned. They are the same on every device."""

import hashlib
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, nullcontext
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy import sparse

from skbacon._core.arrays import Array, is_instance, to_numpy
from skbacon._core.wrappers import unwrap
from skbacon._network.extractor import is_torch_network

if TYPE_CHECKING:
    from torch import Tensor, nn

# Training moves nearly every value of an array, so a few of each show it.
_N_SAMPLED = 8
# All that a nearest-neighbours model has learned is in these private attributes.
_NEIGHBOURS = "_fit_X", "_y"
# A Pipeline's fitted steps, and private attributes that change with each fit of some models.
_OTHER_LEARNED = "steps", "_fit_X", "_bin_mapper", "_baseline_prediction"
# Deep enough for the arrays of a Pipeline's step within a ColumnTransformer.
_MAX_DEPTH = 8
# Reading such a weight would wait for the other processes.
_SHARDED = "torch.distributed.tensor", "DTensor"


def weight_digests(network: Any) -> dict[str, str]:
    """The digest of each weight and stored buffer of a torch network, by name."""
    from skbacon._network.modules import module_of, plain_name

    module = module_of(network)
    unstable = _changed_by_running(module)
    digests = {}
    for name, value in module.state_dict(keep_vars=True).items():
        if id(value) in unstable:
            continue
        if getattr(value, "is_meta", False):
            owner, _, attribute = name.rpartition(".")
            part = module.get_submodule(owner)
            with _loaded(part):
                digests[plain_name(name)] = _digest(_tensor_values(getattr(part, attribute)))
        else:
            digests[plain_name(name)] = _digest(_tensor_values(value))
    return digests


def are_same_weights(first: Mapping[str, str], second: Mapping[str, str]) -> bool:
    """Compare two results of `weight_digests`. A wrapper or an upgrade may have renamed some."""
    shared_names = first.keys() & second.keys()
    if any(first[name] != second[name] for name in shared_names):
        return False
    return set(first.values()) == set(second.values())


def state_digest(estimators: list[Any]) -> str:
    """One digest of these estimators' fitted arrays, and of those of the estimators in them."""
    return _digest(_fitted_values(estimators, set(), is_fitted=False))


def quick_digest(network: Any) -> str | None:
    """A digest of a few values of each fitted array, which is cheap enough for every prediction.

    It is None if the weights are offloaded.
    """
    transformers, last = unwrap(network)
    samples = [sample for each in transformers for sample in _sample_arrays(each)]
    if not is_torch_network(last):
        return _digest([*samples, *_sample_arrays(last)])
    sample = _sample_parameters(last)
    return None if sample is None else _digest([*samples, sample])


def _sample_arrays(value: Any, depth: int = _MAX_DEPTH) -> Iterator[Array]:
    """Yield the first values of an estimator's fitted arrays, and of its first parts' arrays."""
    if isinstance(value, np.ndarray) and value.dtype != object:
        if value.dtype.kind == "f":
            yield value.flat[:_N_SAMPLED]
    elif is_instance(value, "sklearn.tree._tree", "Tree"):
        yield value.threshold[:_N_SAMPLED]
    elif depth and isinstance(value, list | tuple | np.ndarray):
        for each in (value.flat if isinstance(value, np.ndarray) else value)[:_N_SAMPLED]:
            yield from _sample_arrays(each, depth - 1)
    elif depth and _may_be_fitted(value):
        for name, each in sorted(vars(value).items()):
            # A linear model's weights are its output layer, which is compared as a whole.
            if name in _OTHER_LEARNED or (_is_fitted_name(name) and name != "coef_"):
                yield from _sample_arrays(each, depth - 1)


def _sample_parameters(network: Any) -> Array | None:
    import torch

    from skbacon._network.modules import module_of

    module = module_of(network)
    unstable = _changed_by_running(module)
    samples = []
    for weight in module.parameters():
        if weight.is_meta:
            return None
        is_plain = weight.is_floating_point() and weight.layout == torch.strided
        if not is_plain or id(weight) in unstable or is_instance(weight, *_SHARDED):
            continue
        if weight.numel():
            last_row = (-1,) * (weight.ndim - 1) if weight.ndim else (None,)
            samples.append(weight.detach()[last_row][:_N_SAMPLED])
    if not samples:
        return np.empty(0)
    # They leave a GPU in one transfer.
    device = samples[0].device
    return _to_array(torch.cat([each.to(device, torch.float32) for each in samples]))


def _changed_by_running(module: "nn.Module") -> set[int]:
    """The ids of the embedding tables with a ``max_norm``, which rescale the rows they look up."""
    from torch import nn

    tables = (part for part in module.modules() if isinstance(part, nn.Embedding | nn.EmbeddingBag))
    return {id(table.weight) for table in tables if table.max_norm is not None}


def _fitted_values(value: Any, seen: set[int], *, is_fitted: bool) -> Iterator[Any]:
    """Yield the arrays and texts in fitted attributes. Other attributes only lead to estimators."""
    is_plain_array = isinstance(value, np.ndarray) and value.dtype != object
    if is_plain_array or isinstance(value, str | bytes | int | float | np.generic | None):
        if is_fitted:
            yield value
    elif isinstance(value, list | tuple | np.ndarray):
        for each in value.flat if isinstance(value, np.ndarray) else value:
            yield from _fitted_values(each, seen, is_fitted=is_fitted)
    elif isinstance(value, Mapping):
        for key in sorted(value, key=str):
            yield from _fitted_values((key, value[key]), seen, is_fitted=is_fitted)
    elif isinstance(value, pd.Series | pd.DataFrame):
        yield from _fitted_values(value.to_numpy(), seen, is_fitted=is_fitted)
    elif sparse.issparse(value):
        matrix: Any = value
        yield from _fitted_values(sparse.coo_array(matrix).data, seen, is_fitted=is_fitted)
    elif is_instance(value, "sklearn.tree._tree", "Tree"):
        yield from (value.feature, value.threshold, value.value)
    elif is_torch_network(value):
        if getattr(value, "initialized_", True):
            yield from sorted(set(weight_digests(value).values()))
    elif id(value) not in seen and _may_be_fitted(value):
        seen.add(id(value))
        for name, each in sorted(vars(value).items()):
            # Integers are left out, since some models count their calls.
            if not isinstance(each, int | np.integer):
                is_learned = _is_fitted_name(name) or name in _NEIGHBOURS
                yield from _fitted_values(each, seen, is_fitted=is_learned)


def _may_be_fitted(value: Any) -> bool:
    is_estimator = hasattr(value, "fit") or type(value).__module__.startswith("sklearn.")
    return is_estimator and hasattr(value, "__dict__") and not isinstance(value, type)


def _is_fitted_name(name: str) -> bool:
    # A search's results hold times, which differ between equal fits.
    return name.endswith("_") and not name.startswith(("_", "cv_results", "refit_time"))


def _tensor_values(value: Any) -> Iterator[Array]:
    """Yield the values in one entry of a state dict. A quantised layer's has several tensors."""
    if isinstance(value, list | tuple):
        for each in value:
            yield from _tensor_values(each)
    elif is_instance(value, "torch", "Tensor") and not value.is_meta:
        yield _to_array(value)


def _to_array(tensor: "Tensor") -> Array:
    tensor = tensor.detach().cpu()
    tensor = tensor.dequantize() if tensor.is_quantized else tensor.to_dense()
    return np.asarray(to_numpy(tensor.float() if tensor.is_floating_point() else tensor))


def _loaded(part: "nn.Module") -> AbstractContextManager[Any]:
    """Bring in the weights that accelerate has offloaded, for as long as the block lasts."""
    utils = sys.modules.get("accelerate.utils")
    return nullcontext() if utils is None else utils.align_module_device(part, "cpu")


def _digest(values: Iterable[Any]) -> str:
    """Stored models depend on this. Floats count in float32, so widening them is no change."""
    digest = hashlib.sha256()
    for value in values:
        if isinstance(value, np.ndarray) and value.dtype.kind in "biuf":
            with np.errstate(over="ignore"):
                digest.update(np.ascontiguousarray(value, "<f4").ravel().data)
        else:
            digest.update(repr(np.asarray(value).tolist()).encode())
    return digest.hexdigest()[:32]

"""Refuse a network that is not the one that was calibrated.

Prediction has run the network, and compares the output layer that it computed. Export and saving
have no input to run it on, and go by its stored weights. All three also compare a quick digest.
"""

import hashlib
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from skbacon._core.arrays import to_numpy
from skbacon._core.layer import OutputLayer
from skbacon._core.options import Options
from skbacon._network.arrays import output_layer_of, select_outputs
from skbacon._network.digests import quick_digest
from skbacon._network.extractor import is_torch_network

if TYPE_CHECKING:
    from torch import Tensor

# The shape and the SHA-256 of each of a head's stored weights.
Digests = list[list[Any]]

# Weights that are computed, as a cosine head's are, differ this much between devices.
_TOLERANCE = 1e-5


def check_layer(network: Any, found: OutputLayer | None, fitted: OutputLayer | None) -> None:
    """Refuse a network whose output layer, `found`, is not the fitted one up to rounding."""
    if found == fitted:
        return
    if found is None or fitted is None:
        raise changed_model_error(network)
    if not (_are_close(found.weight, fitted.weight) and _are_close(found.bias, fitted.bias)):
        raise changed_model_error(network)


def check_stored_weights(
    network: Any,
    *,
    layer: OutputLayer | None = None,
    outputs: Any = None,
    head: Mapping[str, Any] | None = None,
    digests: Digests | None = None,
) -> None:
    """Refuse a network that differs from what is known of the fitted one, without running it.

    An array network is known by its `layer`, which may have only some `outputs`. A torch network
    is known by the `head` of a fit's readout, or by its `digests` in a file of release 0.3.0.
    """
    is_torch = is_torch_network(network)
    if head is None:
        found = output_layer_of(network)
        check_layer(network, found and select_outputs(found, Options(outputs=outputs)), layer)
    elif not is_torch or (head["norm"] and not _head_parts(network, head)):
        raise changed_model_error(network)
    if digests is not None and not (is_torch and _has_digests(network, digests)):
        raise changed_model_error(network)


def check_quick_digest(network: Any, fitted: str | None) -> None:
    """Refuse a network of which any part has been trained since the fit took its digest."""
    if fitted is not None and quick_digest(network) not in (fitted, None):
        raise changed_model_error(network)


def changed_model_error(network: Any) -> ValueError:
    """The error for a network other than the calibrated one."""
    return ValueError(
        f"This {type(network).__name__} does not have the output layer and the other fitted values "
        "that were calibrated: it is another network or classifier, or has changed since fit by "
        "training or a cast. Pass the calibrated one itself, not its path or its weights, or fit "
        "the calibrator again."
    )


def _are_close(found: Any, fitted: Any) -> bool:
    if np.shape(found) != np.shape(fitted):
        return False
    return bool(np.abs(found - fitted).max() <= _TOLERANCE * np.abs(fitted).max())


def _head_parts(network: Any, head: Mapping[str, Any]) -> "list[list[Tensor]]":
    """The weights of each part that may be the head."""
    from skbacon._network.heads import leading_norm

    def may_be_head(weight: "Tensor") -> bool:
        shape = list(weight.shape[:2])
        if not head["norm"]:  # The head's weight is computed from this one, perhaps transposed.
            return head["shape"] in (shape, shape[::-1])
        if shape != head["shape"]:
            return False
        return weight.is_meta or _are_close(leading_norm(weight), head["norm"])

    return [part for part in _weights_by_part(network) if any(map(may_be_head, part))]


def _has_digests(network: Any, digests: Digests) -> bool:
    """Whether the network has all those weights. Offloaded ones are known by their shapes alone."""
    # The head is usually last, so few others are digested.
    weights = [each for part in reversed(_weights_by_part(network)) for each in part]

    def has_weight(shape: list[int], digest: str) -> bool:
        alike = (each for each in weights if list(each.shape) == shape)
        return any(each.is_meta or _digest(each) == digest for each in alike)

    return all(has_weight(shape, digest) for shape, digest in digests)


def _weights_by_part(network: Any) -> "list[list[Tensor]]":
    from torch.nn.utils.parametrize import is_parametrized

    from skbacon._network.modules import module_of

    parts = module_of(network).modules()
    weights = (list(part.parameters(recurse=is_parametrized(part))) for part in parts)
    return [list(each) for each in weights if each]


def _digest(weight: "Tensor") -> str:
    return hashlib.sha256(to_numpy(weight.detach().cpu().float().contiguous())).hexdigest()

"""Run an estimator's trained network: to fit, and later on new rows."""

from collections.abc import Callable
from typing import Any

import numpy as np
from sklearn.utils.validation import validate_data

from skbacon._core.description import Source
from skbacon._core.layer import OutputLayer
from skbacon._core.options import Options
from skbacon._core.rows import Labels, Stream
from skbacon._core.wrappers import innermost
from skbacon._network.extractor import RunRequest, extract, is_torch_network

# Weights that are computed, as a cosine head's are, differ this much between devices.
_ROUNDING = 1e-5

Extractor = Callable[[Any, Any, Options, RunRequest], Stream]


def run_to_fit(
    estimator: Any,
    X: Any,
    labels: Labels,
    options: Options,
    run: Extractor = extract,
    *,
    in_order: bool = False,
) -> Stream:
    """Start a pass, and set the estimator's `output_layer_` and where that was found."""
    for name in "n_features_in_", "feature_names_in_":
        vars(estimator).pop(name, None)
    request = RunRequest(labels, in_order or any(each is not None for each in labels))
    stream = _run(estimator, X, options, request, run)
    estimator.output_layer_, estimator._readout = stream.layer, stream.readout
    return stream


def run_fitted(
    estimator: Any, X: Any, options: Options, run: Extractor = extract, *, in_order: bool = True
) -> Stream:
    """Start a pass, unless the network's output layer is not the fitted one."""
    stream = _run(estimator, X, options, RunRequest(None, in_order, estimator._readout), run)
    if not _are_alike(stream.layer, estimator.output_layer_):
        raise ValueError(
            "The network's output layer has changed since fit: it was trained "
            f"further, cast or replaced. Fit this {type(estimator).__name__} again."
        )
    return stream


def network_source(estimator: Any, options: Options) -> Source:
    """What a fitted estimator declares of its network."""
    return Source(options, estimator.network, estimator._readout, estimator.output_layer_)


def _run(estimator: Any, X: Any, options: Options, request: RunRequest, run: Extractor) -> Stream:
    if run is not extract:  # The estimator reads its own kind of array.
        return run(estimator.network, X, options, request)
    if (network := estimator.network) is None:
        raise ValueError(
            f"{type(estimator).__name__} has no network. Pass a trained one, or an "
            "OutputLayer(weight, bias) if X holds decision vectors. To train one as well, use "
            "HoldoutCalibrator(network, calibrator)."
        )
    # A torch network's input may be token ids, whose width differs between calls.
    has_width = not is_torch_network(innermost(network)[0]) and options.returns is None
    if hasattr(X, "columns") or (has_width and len(getattr(X, "shape", ())) == 2):
        validate_data(estimator, X, reset=request.labels is not None, skip_check_array=True)
    return extract(network, X, options, request)


def _are_alike(found: OutputLayer | None, fitted: OutputLayer | None) -> bool:
    if found == fitted:
        return True
    if found is None or fitted is None or found.weight.shape != fitted.weight.shape:
        return False
    pairs = (found.weight, fitted.weight), (found.bias, fitted.bias)
    return all(np.abs(new - old).max() <= _ROUNDING * np.abs(old).max() for new, old in pairs)

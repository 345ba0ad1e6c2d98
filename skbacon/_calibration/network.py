"""The base of the estimators that run a trained network."""

from typing import Any

import numpy as np
from sklearn.utils.validation import validate_data

from skbacon._core.description import Source
from skbacon._core.estimator import Estimator
from skbacon._core.layer import OutputLayer
from skbacon._core.options import Options
from skbacon._core.rows import Rows, Stream
from skbacon._core.wrappers import innermost
from skbacon._network.extractor import RunRequest, extract, is_torch_network

# Weights that are computed, as a cosine head's are, differ this much between devices.
_ROUNDING = 1e-5


class NetworkEstimator(Estimator):
    """An estimator that finds its network's output layer in `fit`, and reads it there later."""

    network: Any

    def _options(self) -> Options:
        """How the network is to be read."""
        raise NotImplementedError

    def _run_to_fit(self, X: Any, given: Rows, *, in_order: bool = False) -> Stream:
        """Start a pass, and keep the output layer and where it was found."""
        for name in "n_features_in_", "feature_names_in_":
            self.__dict__.pop(name, None)
        is_paired = any(each is not None for each in (given.labels, given.weights, given.groups))
        stream = self._extract(X, RunRequest(given, in_order or is_paired))
        self.output_layer_ = stream.layer
        self._readout = stream.readout
        return stream

    def _run_fitted(self, X: Any, *, in_order: bool = True) -> Stream:
        """Start a pass, unless the network's output layer is not the fitted one."""
        stream = self._extract(X, RunRequest(None, in_order, self._readout))
        if not _are_alike(stream.layer, self.output_layer_):
            raise ValueError(
                "The network's output layer has changed since fit: it was trained "
                f"further, cast or replaced. Fit this {type(self).__name__} again."
            )
        return stream

    def _extract(self, X: Any, request: RunRequest) -> Stream:
        if self.network is None:
            raise ValueError(
                f"{type(self).__name__} has no network. Pass a trained one, or an "
                "OutputLayer(weight, bias) if X holds decision vectors. To train one as well, use "
                "HoldoutCalibrator(network, calibrator)."
            )
        options = self._options()
        # A torch network's input may be token ids, whose width differs between calls.
        has_width = not is_torch_network(innermost(self.network)[0]) and options.returns is None
        if hasattr(X, "columns") or (has_width and len(getattr(X, "shape", ())) == 2):
            validate_data(self, X, reset=request.given is not None, skip_check_array=True)
        return extract(self.network, X, options, request)

    def _network_source(self) -> Source:
        return Source(self._options(), self.network, self._readout, self.output_layer_)


def _are_alike(found: OutputLayer | None, fitted: OutputLayer | None) -> bool:
    if found == fitted:
        return True
    if found is None or fitted is None or found.weight.shape != fitted.weight.shape:
        return False
    pairs = (found.weight, fitted.weight), (found.bias, fitted.bias)
    return all(np.abs(new - old).max() <= _ROUNDING * np.abs(old).max() for new, old in pairs)

"""What every estimator that runs a trained network has in common."""

from typing import Any

import numpy as np
from sklearn.utils.validation import validate_data

from skbacon._arrays.operations import is_instance
from skbacon._base.estimator import HoldsTrainedModel
from skbacon._inputs.wrappers import innermost
from skbacon._network.extractor import Purpose, extract, is_torch_network
from skbacon._network.options import Options
from skbacon._streams.layer import OutputLayer
from skbacon._streams.stream import Labels, Stream

# Weights that are computed, as a cosine head's are, differ this much between devices.
_ROUNDING = 1e-5


class RunsNetwork(HoldsTrainedModel):
    """An estimator that reads both vectors and weights from one trained network."""

    _shared: tuple[str, ...] = ("network", "layer")
    network: Any
    layer: Any
    batch_size: Any
    outputs: Any
    output_layer_: OutputLayer | None

    def _options(self) -> Options:
        """How the network is to be read, from this estimator's parameters."""
        raise NotImplementedError

    def _run_to_fit(self, X: Any, labels: Labels, *, needs_order: bool = True) -> Stream:
        """Start a pass, and keep the output layer and where it was found."""
        stream = self._run(X, Purpose(labels, needs_order))
        self.output_layer_, self._readout = stream.layer, stream.readout
        return stream

    def _run_fitted(self, X: Any, *, needs_order: bool = True) -> Stream:
        """Start a pass, unless the network's output layer is not the fitted one."""
        stream = self._run(X, Purpose(None, needs_order, self._readout))
        if not _are_alike(stream.layer, self.output_layer_):
            raise ValueError(
                "The network's output layer has changed since fit: it was trained "
                f"further, cast or replaced. Fit this {type(self).__name__} again."
            )
        return stream

    def _run(self, X: Any, purpose: Purpose) -> Stream:
        if self.network is None:
            raise ValueError(
                f"{type(self).__name__} has no network. Pass a trained one, or an "
                "OutputLayer(weight, bias) if X holds decision vectors."
            )
        options, is_fitting = self._options(), purpose.labels is not None
        if is_fitting:
            for name in "n_features_in_", "feature_names_in_":
                self.__dict__.pop(name, None)
        # A torch network's input may be token ids, whose width differs between calls.
        has_width = not is_torch_network(innermost(self.network)[0]) and options.returns is None
        if hasattr(X, "columns") or (has_width and len(getattr(X, "shape", ())) == 2):
            validate_data(self, X, reset=is_fitting, skip_check_array=True)
        return extract(self.network, X, options, purpose)

    def __getstate__(self) -> dict[str, Any]:
        state = super().__getstate__()
        if is_instance(self.network, "torch.nn", "Module"):
            from skbacon._network.pickling import portable

            state |= portable(self.network, {name: state[name] for name in self._shared[1:]})
        return state

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags


def _are_alike(found: OutputLayer | None, fitted: OutputLayer | None) -> bool:
    if found == fitted:
        return True
    if found is None or fitted is None or found.weight.shape != fitted.weight.shape:
        return False
    pairs = (found.weight, fitted.weight), (found.bias, fitted.bias)
    return all(np.abs(new - old).max() <= _ROUNDING * np.abs(old).max() for new, old in pairs)

"""The base of the estimators that run a trained network."""

from contextlib import nullcontext
from typing import Any

from sklearn.base import is_classifier
from sklearn.utils.validation import validate_data

from skbacon._core.arrays import is_instance
from skbacon._core.description import Source
from skbacon._core.estimator import Estimator
from skbacon._core.options import Options
from skbacon._core.own_rows import refusing_own_rows
from skbacon._core.rows import Rows, Stream
from skbacon._core.wrappers import innermost, unwrap
from skbacon._network.answers import with_answer_tokens
from skbacon._network.digests import quick_digest
from skbacon._network.extractor import RunRequest, extract, is_torch_network
from skbacon._network.signature import check_layer, check_quick_digest


class NetworkEstimator(Estimator):
    """An estimator that finds its network's output layer in `fit`, and reads it there later."""

    network: Any
    # Where the fit found a torch network's head and inner layers.
    _readout: dict[str, Any] | None
    # Of the network as it was at fit. The models of releases up to 0.3.0 have none.
    _network_digest: str | None = None

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if vars(self).get("_readout"):
            self._readout = _complete_readout(dict(vars(self)))

    def _options(self) -> Options:
        """How the network is to be read."""
        raise NotImplementedError

    def _fitted_options(self) -> Options:
        """The same, with the tokens that the fit chose for any answers' words."""
        return with_answer_tokens(self._options(), (self._readout or {}).get("answers"))

    def _run_to_fit(self, X: Any, given: Rows, *, in_order: bool = False) -> Stream:
        """Start a pass, and keep the output layer and where it was found."""
        for name in "n_features_in_", "feature_names_in_":
            self.__dict__.pop(name, None)
        is_paired = any(each is not None for each in (given.labels, given.weights, given.groups))
        # Without labels, a transformer only shows what the network does, on any rows.
        calibrates = is_classifier(self) or given.labels is not None
        cure = "Calibrate on held-out rows, or let HoldoutCalibrator split them."
        with refusing_own_rows(cure) if calibrates else nullcontext():
            stream = self._extract(X, RunRequest(given, in_order or is_paired))
        self.output_layer_ = stream.layer
        self._readout = stream.readout
        self._network_digest = quick_digest(self.network)
        return stream

    def _run_fitted(self, X: Any, *, in_order: bool = True) -> Stream:
        """Start a pass, unless the network is not the fitted one."""
        stream = self._extract(X, RunRequest(None, in_order, self._readout))
        check_layer(self.network, stream.layer, self.output_layer_)
        check_quick_digest(self.network, self._network_digest)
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
        has_columns = hasattr(X, "columns") or (has_width and len(getattr(X, "shape", ())) == 2)
        is_fitting = request.given is not None
        if has_columns and (is_fitting or not _picks_columns_by_name(self.network)):
            validate_data(self, X, reset=is_fitting, skip_check_array=True)
        return extract(self.network, X, options, request)

    def _network_source(self) -> Source:
        readout = (self._readout or {}) | {"digest": self._network_digest}
        return Source(self._fitted_options(), self.network, readout, self.output_layer_)


def _picks_columns_by_name(model: Any) -> bool:
    """Whether it takes a data frame's columns in any order, and among others."""
    first = next(iter(unwrap(model)[0]), None)
    is_picker = is_instance(first, "sklearn.compose", "ColumnTransformer")
    return is_picker and hasattr(first, "feature_names_in_")


def _complete_readout(state: dict[str, Any]) -> dict[str, Any]:
    """Add what earlier releases did not record of a torch network's head."""
    readout: dict[str, Any] = state["_readout"]
    head = readout["head"] if "head" in readout else _head_of_0_1(state)
    if head is not None:
        # Release 0.2.0 knew no cap, and took a named head without the scale that came after it.
        head = {"cap": None, "gives_output": "cap" in head} | head
    return readout | {"head": head}


def _head_of_0_1(state: dict[str, Any]) -> dict[str, Any] | None:
    """The one layer that has the head's shape. With several, the model cannot be exported."""
    network = innermost(state["network"])[0]
    shapes = []
    if is_torch_network(network):
        from torch import nn

        from skbacon._network.modules import module_of

        parts = (p for p in module_of(network).modules() if isinstance(p, nn.Linear | nn.Conv2d))
        shapes = [list(part.weight.flatten(1).shape) for part in parts]
    elif getattr(network, "digests", None) is None:  # Nor the stand-in of a torch network.
        return None
    n_classes, width = state["output_layer_"].weight.shape
    found = [each for each in shapes if each in ([n_classes, width], [n_classes // 2, width])]
    # No weight has 0 rows.
    shape = found[0] if len(found) == 1 else [0, width]
    return {"shape": shape, "number": -1, "position": None, "norm": None}

"""What every estimator that holds a trained network has in common."""

import copy
from collections.abc import Callable
from typing import Any, Self

from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted, validate_data

from skbacon._arrays import Array, Batch, is_torch
from skbacon._network.layer import OutputLayer
from skbacon._network.vectors import Pass, map_vectors, open_pass
from skbacon._wrappers import innermost


class SharesTrained(BaseEstimator):  # type: ignore[misc]
    """An estimator around a trained model, which it must neither unfit nor alter."""

    _shared: tuple[str, ...]

    def __sklearn_clone__(self) -> Self:
        hollow = copy.copy(self)
        hollow.__dict__.update(dict.fromkeys(self._shared))
        twin: Self = super(SharesTrained, hollow).__sklearn_clone__()
        twin.__dict__.update({name: getattr(self, name) for name in self._shared})
        return twin

    def __copy__(self) -> Self:
        twin = object.__new__(type(self))
        twin.__dict__.update(vars(self))
        return twin

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Get this estimator's parameters, but not those of the trained model.

        Parameters
        ----------
        deep : bool, default=True
            Has no effect, as the trained model's parameters cannot be set.

        Returns
        -------
        dict
            Parameter names mapped to their values.
        """
        return dict(super().get_params(deep=False))

    def set_params(self, **params: Any) -> Self:
        """Set this estimator's parameters, but not those of the trained model.

        Parameters
        ----------
        **params : dict
            Parameter names and their new values.

        Returns
        -------
        self
            This estimator.
        """
        for key in params:
            name, nested, _ = key.partition("__")
            if nested and name in self._shared:
                raise ValueError(
                    f"Cannot set {key}: the {name} is trained and shared, and that would "
                    "alter or reset it. To search over its training, use HoldoutCalibrator."
                )
        super().set_params(**params)
        return self


class NetworkStep(SharesTrained):
    """An estimator that reads both vectors and weights from one trained network."""

    _shared = ("network", "layer")
    network: Any
    layer: Any
    batch_size: int
    output_layer_: OutputLayer

    def _open(self, X: Any, *, reset: bool) -> Pass:
        if self.network is None:
            raise ValueError(
                f"{type(self).__name__} has no network. Pass a trained one, or an "
                "OutputLayer(weight, bias) if X holds decision vectors."
            )
        is_matrix = len(getattr(X, "shape", ())) == 2
        if hasattr(X, "columns") or (is_matrix and not _takes_any_width(self.network)):
            validate_data(self, X, reset=reset, skip_check_array=True)
        return open_pass(self.network, X, self.layer, self.batch_size)

    def _map_fitted(self, function: Callable[[Batch, OutputLayer], Batch], X: Any) -> Array:
        check_is_fitted(self, "output_layer_")
        checked = None

        def unless_changed(vectors: Batch, layer: OutputLayer) -> Batch:
            nonlocal checked
            if layer is not checked and layer != self.output_layer_:
                raise ValueError(
                    "The network's output layer has changed since fit: it was trained "
                    f"further, cast or replaced. Fit this {type(self).__name__} again."
                )
            checked = layer
            return function(vectors, layer)

        return map_vectors(unless_changed, self._open(X, reset=False))[0]

    def __getstate__(self) -> dict[str, Any]:
        state = dict(super().__getstate__())
        if is_torch(self.network, "nn", "Module"):
            from skbacon._network.portable import portable

            state["network"], state["layer"] = portable(self.network, self.layer)
        return state

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags


def _takes_any_width(network: Any) -> bool:
    """A torch network's input may be token ids, whose width differs between calls."""
    network, _ = innermost(network)
    return is_torch(getattr(network, "module_", network), "nn", "Module")

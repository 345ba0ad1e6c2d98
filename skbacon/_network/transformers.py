"""Pipeline steps from a network's input to its angles or logits."""

from collections.abc import Callable
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import TransformerMixin
from sklearn.utils.validation import check_is_fitted

from skbacon._arrays import Array, Batch
from skbacon._network.layer import OutputLayer, angles, logits
from skbacon._network.step import NetworkStep
from skbacon._network.vectors import map_vectors, network_labels


class _OutputTransformer(TransformerMixin, NetworkStep):  # type: ignore[misc]
    """One column for each output of the network; a subclass says of what."""

    _quantity: ClassVar[Callable[[Batch, OutputLayer], Batch]]

    def __init__(self, network: Any = None, *, layer: Any = None, batch_size: int = 256):
        self.network = network
        self.layer = layer
        self.batch_size = batch_size

    def fit(self, X: Any, y: ArrayLike | None = None) -> Self:
        """Find the output layer on the first batch, and copy it. Nothing is trained.

        Parameters
        ----------
        X : array-like, tensor, dict, Dataset or DataLoader
            The network's input.
        y : None
            Ignored.

        Returns
        -------
        self
            The fitted transformer.
        """
        with self._open(X, reset=True) as (batches, _):
            _, self.output_layer_ = next(batches)
        return self

    def transform(self, X: Any) -> Array:
        """Run the network on `X`.

        Parameters
        ----------
        X : array-like, tensor, dict, Dataset or DataLoader
            The network's input.

        Returns
        -------
        ndarray of shape (n_samples, n_classes)
            Columns in the order of the network's outputs.
        """
        return self._map_fitted(type(self)._quantity, X)

    def fit_transform(self, X: Any, y: ArrayLike | None = None) -> Array:
        """Fit and transform in a single pass of the network.

        Parameters
        ----------
        X : array-like, tensor, dict, Dataset or DataLoader
            The network's input.
        y : None
            Ignored.

        Returns
        -------
        ndarray of shape (n_samples, n_classes)
            Columns in the order of the network's outputs.
        """
        result, self.output_layer_ = map_vectors(type(self)._quantity, self._open(X, reset=True))
        return result

    def get_feature_names_out(self, input_features: ArrayLike | None = None) -> Array:
        """Name the columns after the network's labels, or else number them.

        Parameters
        ----------
        input_features : array-like of str, default=None
            Ignored.

        Returns
        -------
        ndarray of str objects
            Such as ``angle_cat`` or ``logit_0``.
        """
        check_is_fitted(self, "output_layer_")
        labels = network_labels(self.network)
        if labels is None:
            labels = np.arange(len(self.output_layer_.weight))
        prefix = type(self)._quantity.__name__.removesuffix("s")
        return np.array([f"{prefix}_{label}" for label in labels], dtype=object)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags


class AngleTransformer(_OutputTransformer):
    """Degrees between each input's decision vector and each class's weight vector.

    The angle is the arccosine of the signed cosine, from 0 to 180, and ignores the
    bias. The network is never trained, and clones share it.

    Parameters
    ----------
    network : object, default=None
        A trained network of any kind that :func:`decision_vectors` takes. Leave it None
        only inside :class:`HoldoutCalibrator`.
    layer : str or torch.nn.Module, default=None
        The output layer or its name. Found and verified by default.
    batch_size : int, default=256
        Rows for each forward pass of a torch network.

    Attributes
    ----------
    output_layer_ : OutputLayer
        The layer as it was at `fit`. If it changes afterwards, `transform` raises.

    Examples
    --------
    >>> from skbacon import AngleTransformer, OutputLayer
    >>> AngleTransformer(OutputLayer([[1, 0], [0, 1]])).fit_transform([[3, 4]]).round(2)
    array([[53.13, 36.87]])
    """

    _quantity = angles


class LogitTransformer(_OutputTransformer):
    """The network's logits, whether it ends in logits, softmax or log-softmax.

    The network is never trained, and clones share it.

    Parameters
    ----------
    network : object, default=None
        A trained network of any kind that :func:`decision_vectors` takes. Leave it None
        only inside :class:`HoldoutCalibrator`.
    layer : str or torch.nn.Module, default=None
        The output layer or its name. Found and verified by default.
    batch_size : int, default=256
        Rows for each forward pass of a torch network.

    Attributes
    ----------
    output_layer_ : OutputLayer
        The layer as it was at `fit`. If it changes afterwards, `transform` raises.

    Examples
    --------
    >>> from skbacon import LogitTransformer, OutputLayer
    >>> LogitTransformer(OutputLayer([[1, 0], [0, 1]], [0, 1])).fit_transform([[3, 4]])
    array([[3., 5.]])
    """

    _quantity = logits

"""A skorch classifier whose defaults suit calibration."""

import copy
import math
from collections.abc import Mapping
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from numpy.typing import ArrayLike
from sklearn.exceptions import NotFittedError
from skorch import NeuralNetClassifier
from skorch.callbacks import Callback

from skbacon._arrays import Array, count_rows
from skbacon._labels import as_labels, find_columns, name_columns
from skbacon._network.hooks import output_scores
from skbacon._network.layer import OutputLayer
from skbacon._network.vectors import decision_vectors, open_pass


class DecisionNetClassifier(NeuralNetClassifier):  # type: ignore[misc]
    """A skorch classifier that also supplies its decision vectors.

    Unlike ``skorch.NeuralNetClassifier``, it expects a module that returns logits,
    takes labels of any type and float64 input, ends training with the best validation
    weights, stops with an error if the loss turns NaN, and uses the GPU if there is one.

    Parameters
    ----------
    module : torch.nn.Module or its class
        Returns one logit a class, a single logit for two classes, or a mapping with
        the key ``"logits"``. For one that returns probabilities, pass
        ``criterion=torch.nn.NLLLoss``.
    criterion : class, default=torch.nn.CrossEntropyLoss
        The training loss.
    device : str or torch.device, default="auto"
        ``"auto"`` is CUDA if it is available, else the CPU.
    load_best : bool, default=True
        Whether to end with the weights of the epoch with the lowest validation loss.
        An ``EarlyStopping`` or ``Checkpoint`` with its own ``load_best=True`` overrides it.
    **skorch_options : dict
        Any other option of ``skorch.NeuralNetClassifier``. Its ``classes`` names the
        module's outputs in order.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The labels, sorted, as in the columns of `predict_proba`.
    output_labels_ : ndarray of shape (n_classes,)
        The labels in the order of the module's outputs.
    output_layer_ : OutputLayer
        The module's output layer, as it is now. One training row is kept to find it.

    Examples
    --------
    >>> import torch
    >>> from sklearn.datasets import load_iris
    >>> from skbacon import DecisionNetClassifier
    >>> X, y = load_iris(return_X_y=True)
    >>> module = torch.nn.Sequential(
    ...     torch.nn.Linear(4, 16), torch.nn.ReLU(), torch.nn.Linear(16, 3)
    ... )
    >>> net = DecisionNetClassifier(module, max_epochs=3, verbose=0).fit(X, y)
    >>> net.decision_vectors(X).shape, net.output_layer_
    ((150, 16), OutputLayer(<3 classes, 16 features>))
    """

    def __init__(
        self,
        module: Any,
        *,
        criterion: Any = torch.nn.CrossEntropyLoss,
        device: Any = "auto",
        load_best: bool = True,
        **skorch_options: Any,
    ) -> None:
        if device == "auto":
            device = "cuda" if torch.cuda.is_available() else "cpu"
        super().__init__(module, criterion=criterion, device=device, **skorch_options)
        self.load_best = load_best

    def decision_vectors(self, X: Any) -> Array:
        """Return the inputs of the module's output layer.

        Parameters
        ----------
        X : array-like, tensor, dict, Dataset or DataLoader
            The module's input.

        Returns
        -------
        ndarray of shape (n_samples, n_features)
            One decision vector a row.
        """
        batch_size = self.batch_size if self.batch_size > 0 else count_rows(X)
        return decision_vectors(self, X, batch_size=batch_size)[0]

    @property
    def output_layer_(self) -> OutputLayer:
        """The module's output layer, found by running it on a training row."""
        if not hasattr(self, "probe_"):
            raise NotFittedError(
                "output_layer_ is known after fit. For a net that was only initialised, "
                "use skbacon.decision_vectors(net, X)."
            )
        with open_pass(self.module_, self.probe_, None, 1) as (batches, _):
            return next(batches)[1]

    @property
    def classes_(self) -> Array:
        """The labels, sorted."""
        if getattr(self, "encoded_", False):
            return np.arange(len(self.output_labels_))
        if hasattr(self, "output_labels_"):
            return np.sort(self.output_labels_)
        return np.sort(super().classes_)

    # The rest overrides skorch's methods, which skorch documents.

    def initialize(self) -> Self:
        self.__dict__.pop("output_labels_", None)
        super().initialize()
        return self

    def get_default_callbacks(self) -> list[Any]:
        return [*super().get_default_callbacks(), ("keep_best", _KeepBest())]

    def partial_fit(
        self, X: Any, y: ArrayLike | None = None, classes: Any = None, **fit_params: Any
    ) -> Self:
        if not self.initialized_:
            self.initialize()
        if y is not None:
            y = as_labels(y, count_rows(X))
        if not hasattr(self, "output_labels_"):
            self._name_outputs(X, y, self.classes if classes is None else classes)
        if y is not None:
            y = find_columns(y, self.classes_).astype(np.int64)
        # Scoring callbacks compare predictions with the encoded y.
        self.encoded_ = True
        try:
            super().partial_fit(X, y, **fit_params)
        finally:
            del self.encoded_
        return self

    def predict(self, X: Any) -> Array:
        columns = super().predict(X)
        known = hasattr(self, "output_labels_") or self.classes is not None
        return np.asarray(self.classes_[columns] if known else columns)

    def get_dataset(self, X: Any, y: Any = None) -> Any:
        # skorch would pass a frame's columns as keyword arguments.
        if isinstance(X, pd.DataFrame):
            X = X.to_numpy(copy=True)
        return super().get_dataset(dict(X.items()) if isinstance(X, Mapping) else X, y)

    def infer(self, x: Any, **fit_params: Any) -> torch.Tensor:
        dtype = next(self.module_.parameters()).dtype
        scores: torch.Tensor = output_scores(super().infer(_cast(x, dtype), **fit_params))
        scores = scores.reshape(len(scores), -1)
        if scores.shape[1] == 1:
            scores = torch.cat([-scores, scores], 1) / 2
        labels = getattr(self, "output_labels_", self.classes)
        if labels is None or len(labels) != scores.shape[1]:
            return scores
        return scores[:, np.argsort(labels)]

    def __getstate__(self) -> dict[str, Any]:
        state = dict(super().__getstate__())
        state.pop("encoded_", None)  # Checkpoint can pickle the net while it trains.
        return state

    def _name_outputs(self, X: Any, y: Array | None, declared: Any) -> None:
        dataset = self.get_dataset(X)
        if not len(dataset):
            raise ValueError("X is empty: it has 0 samples, and at least 1 is needed.")
        batch = next(iter(self.get_iterator(dataset, training=False)))
        scores = self.evaluation_step(batch)
        if isinstance(self.criterion_, torch.nn.CrossEntropyLoss) and _sum_to_one(scores):
            raise ValueError(
                "The module's outputs are positive and sum to 1, but the loss takes logits. "
                "Remove its final softmax, or pass criterion=torch.nn.NLLLoss."
            )
        n_outputs = scores.shape[1]
        seen = np.arange(n_outputs) if y is None else y
        self.output_labels_ = name_columns(seen, n_outputs, declared, "classes")
        self.probe_ = _first_row(batch[0])


class _KeepBest(Callback):  # type: ignore[misc]
    """End with the best validation weights, and stop if training diverges."""

    def on_train_begin(self, net: Any, **_: Any) -> None:
        self.loss_, self.weights_ = math.inf, None
        overridden = any(getattr(each, "load_best", False) for _, each in net.callbacks_)
        self.active_ = net.load_best and not overridden

    def on_epoch_end(self, net: Any, **_: Any) -> None:
        epoch = net.history[-1]
        if not math.isfinite(epoch["train_loss"]):
            raise ValueError(
                "The training loss is NaN or infinite. Check X for such values, scale it, "
                "or lower lr."
            )
        if self.active_ and epoch.get("valid_loss", math.inf) < self.loss_:
            self.loss_ = epoch["valid_loss"]
            self.weights_ = copy.deepcopy(net.module_.state_dict())

    def on_train_end(self, net: Any, **_: Any) -> None:
        if self.weights_ is not None:
            net.module_.load_state_dict(self.weights_)
        self.weights_ = None


def _cast(x: Any, dtype: torch.dtype) -> Any:
    if isinstance(x, Mapping):
        return {key: _cast(value, dtype) for key, value in x.items()}
    return x.to(dtype) if isinstance(x, torch.Tensor) and x.is_floating_point() else x


def _first_row(x: Any) -> Any:
    """A dataset of one (input, target) pair, whatever the input's structure."""
    return torch.utils.data.Subset([(_pick_first(x), 0)], [0])  # type: ignore[arg-type]


def _pick_first(x: Any) -> Any:
    if isinstance(x, Mapping):
        return {key: _pick_first(value) for key, value in x.items()}
    if isinstance(x, list | tuple):
        return [_pick_first(item) for item in x]
    return x[0].cpu().clone()


def _sum_to_one(scores: torch.Tensor) -> bool:
    return bool((scores >= 0).all() and ((scores.sum(1) - 1).abs() < 1e-5).all())

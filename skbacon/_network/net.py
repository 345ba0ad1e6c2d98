"""A skorch classifier whose defaults suit calibration."""

import copy
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from numpy.typing import ArrayLike
from sklearn.exceptions import NotFittedError
from sklearn.utils.validation import validate_data
from skorch import NeuralNetClassifier
from skorch.callbacks import Callback
from torch import nn
from torch.utils.data import DataLoader, Dataset, Subset

from skbacon._core.arrays import Array, softmax, to_numpy
from skbacon._core.fingerprints import remember
from skbacon._core.labels import as_labels, find_columns, name_columns
from skbacon._core.layer import OutputLayer
from skbacon._core.naming import public, stored
from skbacon._core.pickling import get_net_state, set_net_state
from skbacon._core.validation import wrong_sums
from skbacon._core.warnings import warn_caller
from skbacon._network.extractor import decision_vectors
from skbacon._network.heads import output_scores
from skbacon._network.inputs import split_pair, to_numbers
from skbacon._network.training_rows import count_training_rows, fingerprint_inputs

# The key of the labels in a state dict's metadata, which a module that loads it ignores.
_LABELS_KEY = "skbacon_output_labels"
# A module's output is its logits if, up to a constant, it is within this share of their range.
_LOGIT_TOLERANCE = 0.1
# Of more training rows, some are recognised, and that is enough to refuse a set of them.
_MAX_KNOWN_ROWS = 200_000


@public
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
        The training loss. Whichever it is, `predict_proba` gives probabilities.
    device : str or torch.device, default="auto"
        ``"auto"`` is CUDA if it is available, else the CPU.
    load_best : bool, default=True
        Whether to end with the weights of the epoch with the lowest validation loss.
        An ``EarlyStopping`` or ``Checkpoint`` with its own ``load_best=True`` overrides it.
    **skorch_options : dict
        Any other option of ``skorch.NeuralNetClassifier``. Its ``classes`` names the
        module's outputs in order. Scoring callbacks see labels as output numbers, and the
        targets of a Dataset that comes without ``y`` must be output numbers too.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The labels, sorted, as in the columns of `predict_proba`.
    output_labels_ : ndarray of shape (n_classes,)
        The labels in the order of the module's outputs. ``save_params`` stores them with the
        weights, except in safetensors, and ``load_params`` brings them back.
    output_layer_ : OutputLayer
        The module's output layer, as it is now.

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
        super().__init__(
            module, criterion=criterion, device=_resolve_device(device), **skorch_options
        )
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
        batch_size = self.batch_size if self.batch_size > 0 else len(self.get_dataset(X))
        return decision_vectors(self, X, batch_size=batch_size)[0]

    @property
    def output_layer_(self) -> OutputLayer:
        """The module's output layer, found by running it on a made-up row."""
        if not hasattr(self, "_probe_"):
            raise NotFittedError(
                "output_layer_ is known after fit. For a net that was only initialised, "
                "use skbacon.decision_vectors(net, X)."
            )
        return decision_vectors(self, DataLoader(self._probe_))[1]

    @property
    def classes_(self) -> Array:
        """The labels, sorted."""
        if getattr(self, "_encoded_", False):
            return np.arange(len(self.output_labels_))
        if hasattr(self, "output_labels_"):
            return np.sort(self.output_labels_)
        return np.sort(super().classes_)

    # The rest overrides skorch's methods, which skorch documents.

    def initialize(self) -> Self:
        for name in "output_labels_", "_probe_", "feature_names_in_", "n_features_in_":
            self.__dict__.pop(name, None)
        self.__dict__.pop("_known_rows_", None)
        super().initialize()
        return self

    def get_default_callbacks(self) -> list[Any]:
        return [*super().get_default_callbacks(), ("keep_best", _KeepBest())]

    def set_params(self, **params: Any) -> Self:
        device = {"device": _resolve_device(params["device"])} if "device" in params else {}
        super().set_params(**params | device)
        return self

    def partial_fit(
        self, X: Any, y: ArrayLike | None = None, classes: Any = None, **fit_params: Any
    ) -> Self:
        super().partial_fit(X, y, _classes=classes, **fit_params)
        return self

    def fit_loop(self, X: Any, y: Any = None, epochs: int | None = None, **fit_params: Any) -> Self:
        classes = fit_params.pop("_classes", None)
        if y is not None:
            y = as_labels(y, len(self.get_dataset(X)))
        # Not sooner, since a callback such as InputShapeSetter may have rebuilt the module.
        if not (hasattr(self, "output_labels_") and hasattr(self, "_probe_")):
            known = getattr(self, "output_labels_", self.classes)
            self._name_outputs(X, y, known if classes is None else classes)
        if y is not None:
            y = find_columns(y, self.output_labels_).astype(np.int64)
        # Scoring callbacks compare predictions with the encoded y.
        self._encoded_ = True
        self._first_epoch_: list[Array] = []
        try:
            super().fit_loop(X, y, epochs, **fit_params)
        finally:
            del self._encoded_
            self._remember_rows()
        return self

    def on_batch_begin(self, net: Any, batch: Any = None, **info: Any) -> None:
        super().on_batch_begin(net, batch=batch, **info)
        if info.get("training") and hasattr(self, "_first_epoch_"):
            self._first_epoch_.append(fingerprint_inputs(split_pair(batch)[0]))

    def on_epoch_end(self, net: Any, **info: Any) -> None:
        super().on_epoch_end(net, **info)
        self._remember_rows()

    def _remember_rows(self) -> None:
        """Keep hashes of the rows of the first epoch, so that no calibrator is fitted on them."""
        batches = self.__dict__.pop("_first_epoch_", [])
        if sum(map(len, batches)):
            self._known_rows_ = remember(np.concatenate(batches), None, _MAX_KNOWN_ROWS)

    def save_params(self, *args: Any, **kwargs: Any) -> None:
        if not hasattr(self, "output_labels_"):
            return super().save_params(*args, **kwargs)  # type: ignore[no-any-return]
        labels = self.output_labels_.tolist()
        are_numbers = labels == list(range(len(labels)))
        if kwargs.get("use_safetensors") and self.classes is None and not are_numbers:
            raise ValueError(
                "safetensors cannot hold the labels, so they would be lost. Make the net with "
                f"classes={labels!r:.80}, here and where it is loaded."
            )

        def store(module: nn.Module, state: Any, prefix: str, metadata: dict[str, Any]) -> None:
            metadata[_LABELS_KEY] = labels

        with self.module_.register_state_dict_post_hook(store):
            super().save_params(*args, **kwargs)

    def load_params(self, *args: Any, **kwargs: Any) -> None:
        def restore(module: nn.Module, state: Any, prefix: str, metadata: Any, *_: Any) -> None:
            if _LABELS_KEY in metadata:
                self.output_labels_ = np.array(metadata[_LABELS_KEY])
            elif self.classes is None and not hasattr(self, "output_labels_"):
                warn_caller(
                    "These weights do not name their labels, so predict gives output numbers from "
                    "0. If the labels are others, make the net with classes=."
                )

        if not self.initialized_ and kwargs.get("checkpoint") is not None:
            self.initialize()
        if not self.initialized_:
            return super().load_params(*args, **kwargs)  # type: ignore[no-any-return]
        with self.module_.register_load_state_dict_pre_hook(restore):
            super().load_params(*args, **kwargs)

    def predict_proba(self, X: Any) -> Array:
        count_training_rows(self, X)
        proba: Array = super().predict_proba(X)
        # For a loss that it does not know, skorch returns the module's output as it is.
        knows_loss = isinstance(self.criterion_, nn.NLLLoss | nn.CrossEntropyLoss)
        is_raw = self.predict_nonlinearity == "auto" and not knows_loss
        if is_raw and (proba.min() < 0 or len(wrong_sums(proba))):
            proba = softmax(proba)
        labels = getattr(self, "output_labels_", self.classes)
        if labels is None or hasattr(self, "_encoded_"):
            return proba
        return proba[:, np.argsort(labels)]

    def predict(self, X: Any) -> Array:
        columns = super().predict(X)
        known = hasattr(self, "output_labels_") or self.classes is not None
        return np.asarray(self.classes_[columns] if known else columns)

    def get_dataset(self, X: Any, y: Any = None) -> Any:
        if isinstance(X, pd.DataFrame):  # skorch would pass its columns as keyword arguments.
            validate_data(self, X, reset=not hasattr(self, "n_features_in_"), skip_check_array=True)
            X = to_numbers(X)
        if isinstance(X, Dataset) and y is not None:  # skorch would ignore y.
            return _Relabelled(X, y)
        return super().get_dataset(dict(X.items()) if isinstance(X, Mapping) else X, y)

    def infer(self, x: Any, **fit_params: Any) -> torch.Tensor:
        dtype = next(self.module_.parameters()).dtype
        x = _map_tensors(
            lambda values: values.to(dtype) if values.is_floating_point() else values, x
        )
        scores: torch.Tensor = output_scores(super().infer(x, **fit_params))
        scores = scores.reshape(len(scores), -1)
        return torch.cat([-scores, scores], 1) / 2 if scores.shape[1] == 1 else scores

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "module_")

    def __getstate__(self) -> dict[str, Any]:
        state = get_net_state(NeuralNetClassifier.__getstate__, self)
        state.pop("_first_epoch_", None)
        state.pop("_encoded_", None)  # Checkpoint can pickle the net while it trains.
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        set_net_state(NeuralNetClassifier.__setstate__, self, state)

    def _name_outputs(self, X: Any, y: Array | None, declared: Any) -> None:
        dataset = self.get_dataset(X)
        if not len(dataset):
            raise ValueError("X is empty: it has 0 samples, and at least 1 is needed.")
        batch = next(iter(self.get_iterator(dataset, training=False)))
        scores = self.evaluation_step(batch)
        inputs = split_pair(batch)[0]
        first_row = _map_tensors(lambda values: values[0], inputs)
        self._check_loss(first_row, to_numpy(scores[0]).astype(np.float64))
        # The output layer is found on this later. A real row would be pickled with the net.
        self._probe_ = _as_dataset(_map_tensors(_made_up_row, inputs))
        seen = np.arange(scores.shape[1]) if y is None else y
        self.output_labels_ = name_columns(seen, scores.shape[1], declared, "classes")

    def _check_loss(self, row: Any, scores: Array) -> None:
        """Refuse a loss that does not suit the module's `scores` on a row."""
        loss = self.criterion_
        is_binary = isinstance(loss, nn.BCELoss | nn.BCEWithLogitsLoss)
        # skorch takes the logarithm of the module's output before an NLLLoss.
        if is_binary or (isinstance(loss, nn.NLLLoss) and scores.min() < 0):
            raise ValueError(
                f"{type(loss).__name__} does not suit this module. Leave criterion out: the "
                "default takes logits, log-probabilities or a single logit."
            )
        try:
            vectors, layer = decision_vectors(self, DataLoader(_as_dataset(row)))
        except ValueError:  # It has no output layer to compare with, but can still train.
            return
        logits = layer.weight @ vectors[0] + layer.bias
        are_logits = np.ptp(scores - logits) <= _LOGIT_TOLERANCE * np.ptp(logits) + 1e-6
        if not are_logits and isinstance(loss, nn.CrossEntropyLoss):
            raise ValueError(
                "The module ends in softmax or sigmoid, but the loss takes logits. Remove that "
                "last step, or after softmax pass criterion=torch.nn.NLLLoss."
            )


@dataclass
class _Relabelled(Dataset[Any]):
    """A dataset's inputs with other targets."""

    dataset: Any
    y: Array

    def __len__(self) -> int:
        return len(self.y)

    def __getitem__(self, index: int) -> tuple[Any, Any]:
        return split_pair(self.dataset[index])[0], self.y[index]


@stored
class _KeepBest(Callback):  # type: ignore[misc]
    """End with the best validation weights, and stop if training diverges."""

    def on_train_begin(self, net: Any, **_: Any) -> None:
        self.loss_ = math.inf
        self.weights_: Any = None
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


def _resolve_device(device: Any) -> Any:
    if device != "auto":
        return device
    return "cuda" if torch.cuda.is_available() else "cpu"


def _map_tensors(function: Callable[[torch.Tensor], torch.Tensor], x: Any) -> Any:
    """Apply `function` to each tensor in a module's input."""
    if isinstance(x, Mapping):
        return {key: _map_tensors(function, value) for key, value in x.items()}
    if isinstance(x, list | tuple):
        return [_map_tensors(function, item) for item in x]
    return function(x) if isinstance(x, torch.Tensor) else x


def _made_up_row(batch: torch.Tensor) -> torch.Tensor:
    """A row of the batch's shape and type that a module can take, with none of its values."""
    shape = batch.shape[1:]
    if batch.is_floating_point():
        # Positive and unequal, in case the module takes logarithms or standardises a row.
        return torch.linspace(0.1, 0.9, shape.numel(), dtype=batch.dtype).reshape(shape)
    if batch.dtype == torch.bool:
        # A mask may mark the tokens or the padding, and the first place is seldom padding.
        return torch.full(shape, bool(batch.reshape(len(batch), -1)[:, 0].float().mean() > 0.5))
    # 1 is valid as a mask, a length or an id, unless only 0 occurs.
    return torch.full(shape, int(batch.any()), dtype=batch.dtype)


def _as_dataset(row: Any) -> Any:
    return Subset([(row, 0)], [0])  # type: ignore[arg-type]

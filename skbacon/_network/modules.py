"""Run a torch module, a skorch net or a transformers pipeline, one batch at a time."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils.data import DataLoader

from skbacon._arrays.operations import Array, is_instance, to_numpy
from skbacon._network import heads, inner, positions
from skbacon._network.alignment import checked_pairs
from skbacon._network.hooks import watch
from skbacon._network.inputs import Batches, count_batch, input_batches, placement, prepare
from skbacon._network.linear_calls import (
    LinearCall,
    LinearWatcher,
    Vocabulary,
    vocabulary_weights,
    widen,
)
from skbacon._network.names import find_part, last_linear_names, unwrap_module
from skbacon._network.options import NO_HEAD_ADVICE, Options
from skbacon._network.pipelines import is_pipeline, pipeline_batches
from skbacon._network.state import evaluating
from skbacon._streams.layer import OutputLayer
from skbacon._streams.outputs import DECISION, Outputs


def module_of(network: Any) -> nn.Module:
    """The module that does a network's work."""
    if is_pipeline(network):
        network = network.model
    elif not isinstance(network, nn.Module):
        network.check_is_fitted()
        network = network.module_
    return unwrap_module(network)


def open_input(network: Any, X: Any, batch_size: int, *, in_order: bool) -> Batches:
    """Cut `X` into batches as this kind of network takes them."""
    if is_pipeline(network) and not isinstance(X, DataLoader | Mapping):
        return Batches(pipeline_batches(network, X, batch_size), len(X))
    if _is_skorch(network) and not isinstance(X, DataLoader):
        # The net's own dataset and loader may transform or collate the rows.
        options = network.get_params_for("iterator_valid") | {"batch_size": batch_size}
        dataset = network.get_dataset(X)
        batches = input_batches(
            network.iterator_valid(dataset, **options), batch_size, in_order=in_order
        )
        if dataset is not X or getattr(dataset, "y", True) is None:  # skorch makes up targets.
            return batches._replace(pairs=((inputs, None) for inputs, _ in batches.pairs))
        return batches
    return input_batches(X, batch_size, in_order=in_order)


class TorchReader:
    """One pass of a network. The first batch settles where its head and inner layers are.

    `readout` records that. Given that of an earlier pass, the same inner layers are read.
    """

    def __init__(self, network: Any, options: Options, readout: Mapping[str, Any] | None) -> None:
        self.network, self.options, self.module = network, options, module_of(network)
        self.layer: OutputLayer | None = None
        self.readout: dict[str, Any] = dict(readout or {})
        self._pad_id = positions.padding_id(self.module)
        self._parameters: tuple[Tensor, Tensor] | None = None
        self._named_head = None
        if options.layer is not None:
            self._named_head = find_part(self.module, options.layer, "layer")[1]
        self._is_choosing = not readout and options.inner_layers == "auto"
        if self._is_choosing:
            self._inner = inner.candidates(self.module)
        else:
            self._inner = inner.resolve(
                self.module, readout["inner"] if readout else options.inner_layers
            )

    def run(self, batches: Batches, y: Array | None) -> Iterator[Outputs]:
        """Yield each batch's outputs. Nothing stays on the network between batches."""
        for inputs, target in checked_pairs(batches, y):
            with evaluating(self.module, placement(self.module)[0]):
                outputs = self._read(prepare(inputs, self.module))
            if outputs.values.is_cpu:  # NumPy shares the memory, and has the faster search.
                outputs = outputs.map(to_numpy)._replace(shape=outputs.shape)
            yield outputs._replace(labels=to_numpy(target))

    def _read(self, inputs: Any) -> Outputs:
        options, n_rows = self.options, count_batch(inputs)
        mask = positions.output_mask(inputs, self._pad_id)
        watcher = LinearWatcher(
            vocabulary_of(self.module, options, mask), is_dense=options.class_axis is not None
        )
        seen = watch(self._call, inputs, watcher, self._named_head, self._inner_taps(inputs))
        scores, shape = heads.output_scores(seen.output), None
        if options.class_axis is not None:
            scores = heads.classes_last(scores, options.class_axis)
            shape = tuple(scores.shape[:-1])
        if watcher.has_picked_words:
            options = options._replace(outputs=None)

        head = self._find_head(watcher, seen.named_call, scores, shape or (n_rows,), mask)
        if head is None:
            self.readout = {"head": None, "inner": {}}
            return Outputs(heads.plain_scores(scores, options, mask, n_rows), {}, shape=shape)
        self._keep_head(head, options)
        vectors = {DECISION: widen(head.vectors)} | self._inner_vectors(seen.pooled, head.vectors)
        return Outputs(None, vectors, shape=shape)

    def _call(self, inputs: Any) -> Any:
        if _is_skorch(self.network):  # A subclass may change its input or its output on the way.
            return self.network.evaluation_step((inputs, None), training=False)
        return self.module(**inputs) if isinstance(inputs, dict) else self.module(inputs)

    def _inner_taps(self, inputs: Any) -> inner.Taps:
        mask = positions.token_mask(inputs, self._pad_id)
        may_be_padded = mask is None and positions.are_token_ids(inner.first_tensor(inputs))
        poolings = self.readout.get("inner", {})
        return inner.Taps(
            self.module, self._inner, poolings, count_batch(inputs), mask, may_be_padded
        )

    def _find_head(
        self,
        watcher: LinearWatcher,
        named_call: LinearCall | None,
        scores: Any,
        shape: tuple[int, ...],
        mask: Tensor | None,
    ) -> heads.Head | None:
        options, is_dense = self.options, self.options.class_axis is not None
        if self._named_head is not None:
            head = heads.named_head(named_call, shape, options.position, mask)
            if head is None:
                raise ValueError(
                    "The layer given as layer= is not a linear layer that ran on exactly one "
                    f"vector a row. The last linear layers are {last_linear_names(self.module)}. "
                    "For a head on every token, pass position=. Or pool the vectors yourself, and "
                    "pass OutputLayer(weight, bias) as the network."
                )
            return head
        if options.returns is not None or self.readout.get("head", True) is None:
            return None
        if is_dense:
            head = heads.find_dense_head(watcher.calls(), scores)
        else:
            head = heads.find_head(watcher.calls(), scores, shape[0], options.position, mask)
        if head is None and (self.readout or not options.head_is_optional):
            raise ValueError(
                "No linear layer takes one vector a row and reproduces the network's output. "
                "Check that X has rows along its first axis. For a head on every token, pass "
                f"position= or use DenseCalibrator. {NO_HEAD_ADVICE}"
            )
        return head

    def _keep_head(self, head: heads.Head, options: Options) -> None:
        weight, bias = head.call.parameters()
        if (columns := options.columns(len(weight))) is not None:
            weight, bias = weight[columns], bias[columns]
        if self._parameters is None:
            self._parameters, self.layer = (weight, bias), OutputLayer(weight, bias)
            shape, number = list(head.call.weight.shape), head.call.number
            # An export sees no batch, and can tell only by this that the weights have changed.
            norm = norm_of(head.call.weight) if isinstance(head.call.weight, nn.Parameter) else None
            self.readout["head"] = {
                "shape": shape,
                "number": number,
                "position": head.position,
                "norm": norm,
            }
        elif not all(map(torch.equal, self._parameters, (weight, bias))):
            raise ValueError(f"The output layer's weights vary with the input. {NO_HEAD_ADVICE}")

    def _inner_vectors(
        self, pooled: dict[str, inner.Pooled], decision: Tensor
    ) -> dict[str, Tensor]:
        if self._is_choosing:
            chosen = inner.choose(pooled, self._inner, decision)
            self._inner, self._is_choosing = {name: self._inner[name] for name in chosen}, False
        for name in self._inner:
            if name not in pooled:
                raise ValueError(
                    f"The inner layer {name!r} did not give a tensor of floats with X's rows along "
                    "its first axis. Name other inner_layers, or pass inner_layers=[] for none."
                )
            if not pooled[name].vectors.isfinite().all():
                raise ValueError(f"The inner layer {name!r} gave NaN or infinity. Leave it out.")
        self.readout["inner"] = {name: pooled[name].pooling for name in self._inner}
        return {name: pooled[name].vectors for name in self._inner}


def norm_of(weight: Tensor) -> float:
    """The length of a weight's first rows, which any training changes."""
    return float(np.linalg.norm(to_numpy(weight[:8]).astype(np.float64)))


def check_is_traceable(network: Any) -> None:
    """Refuse a skorch net that does more to its input than its module does."""
    own = (
        kind
        for kind in type(network).__mro__
        if not kind.__module__.startswith(("skorch.", "skbacon."))
    )
    hooks = {"infer", "evaluation_step", "get_dataset"}
    if _is_skorch(network) and any(hooks & vars(kind).keys() for kind in own):
        raise TypeError(
            f"A {type(network).__name__} cannot be exported, as it changes its input outside its "
            "module. Move that step into the module."
        )


def vocabulary_of(module: nn.Module, options: Options, mask: Tensor | None) -> Vocabulary:
    """How these options spare a language model from scoring every word at every token."""
    if options.class_axis is None:
        return Vocabulary(vocabulary_weights(module), options.position, mask)
    words = options.columns()
    return Vocabulary(vocabulary_weights(module) if words else (), words=words)


def _is_skorch(network: object) -> bool:
    return is_instance(network, "skorch", "NeuralNet")

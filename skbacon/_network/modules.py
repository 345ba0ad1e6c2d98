"""Run a torch module, a skorch net or a transformers pipeline, one batch at a time."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils.data import DataLoader

from skbacon._core.arrays import Array, is_instance, to_numpy
from skbacon._core.layer import OutputLayer
from skbacon._core.limits import check_class_count
from skbacon._core.options import Options
from skbacon._core.rows import DECISION, Rows, concatenate
from skbacon._network import heads, inner, tokens
from skbacon._network.alignment import checked_pairs
from skbacon._network.arrays import NO_HEAD_ADVICE
from skbacon._network.hooks import watch
from skbacon._network.inputs import Batches, count_batch, input_batches, prepare
from skbacon._network.linear_calls import (
    LinearCall,
    LinearWatcher,
    VocabularyCut,
    vocabulary_weights,
    widen,
)
from skbacon._network.names import find_part, last_linear_names, unwrap_module
from skbacon._network.pipelines import is_pipeline, pipeline_batches
from skbacon._network.state import evaluating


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
    is_encoded = isinstance(X, DataLoader) or (isinstance(X, Mapping) and "text" not in X)
    if is_pipeline(network) and not is_encoded:
        return Batches(pipeline_batches(network, X, batch_size), len(X), must_unpad=True)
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
        self._rules = tokens.token_rules(self.module, options.position)
        self._has_rows_first = not any(map(inner.has_tokens_first, self.module.modules()))
        # A fit of 0.2.0 knew no cap, and took a named head without the scale that came after it.
        self._follows_head = not readout or "cap" in (readout.get("head") or {})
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

    def run(self, batches: Batches, y: Array | None) -> Iterator[Rows]:
        """Yield each batch's outputs. Nothing stays on the network between batches."""
        for inputs, target in checked_pairs(batches, y):
            with evaluating(self.module):
                outputs = self._read_batch(prepare(inputs, self.module), batches.must_unpad)
            yield outputs._replace(labels=to_numpy(target))

    def _read_batch(self, inputs: Any, must_unpad: bool) -> Rows:
        # A classifier without a padding token takes one row at a time.
        is_alone = self._rules.reads_pad_id and self._rules.pad_id is None
        has_mask = tokens.token_mask(inputs, None) is not None and "input_ids" in inputs
        if has_mask and (must_unpad or is_alone) and self.options.class_axis is None:
            size = 1 if is_alone else self.options.batch_size
            rows, parts = zip(*tokens.unpadded_parts(inputs, size), strict=True)
            outputs = concatenate([self._read(part) for part in parts])
            return outputs.take(to_numpy(torch.cat(rows).argsort()))
        tokens.warn_if_padding_is_hidden(inputs, self._rules)
        inputs, places = tokens.move_padding(inputs, self._rules)
        outputs = tokens.restore_padding(self._read(inputs), places)
        if outputs.values.is_cpu:  # NumPy shares the memory, and has the faster search.
            return outputs.map(to_numpy)._replace(shape=outputs.shape)
        return outputs

    def _read(self, inputs: Any) -> Rows:
        options, n_rows = self.options, count_batch(inputs)
        mask = tokens.output_mask(inputs, self._rules.pad_id)
        watcher = LinearWatcher(
            vocabulary_of(self.module, options, mask), is_dense=options.class_axis is not None
        )
        seen = watch(self._call, inputs, watcher, self._named_head, self._inner_reader(inputs))
        scores, shape = heads.output_scores(seen.output), None
        if options.class_axis is not None:
            scores = heads.classes_last(scores, options.class_axis)
            shape = tuple(scores.shape[:-1])
        if watcher.has_picked_words:
            options = options._replace(outputs=None)

        head = self._find_head(watcher, seen.named_call, scores, shape or (n_rows,), mask)
        if head is None:
            self.readout = {"head": None, "inner": {}}
            return Rows(heads.plain_scores(scores, options, mask, n_rows), shape=shape)
        weight, bias = self._keep_head(head, options)
        decision = widen(head.vectors)
        pooled = self._inner_vectors(seen.pooled, decision)
        if head.call.cap:
            decision = heads.with_cap_features(decision, weight, bias, head.call.cap)
        return Rows(None, {DECISION: decision} | pooled, shape=shape)

    def _call(self, inputs: Any) -> Any:
        if _is_skorch(self.network):  # A subclass may change its input or its output on the way.
            return self.network.evaluation_step((inputs, None), training=False)
        return call_module(self.module, inputs, self._rules)

    def _inner_reader(self, inputs: Any) -> inner.InnerReader:
        mask = tokens.token_mask(inputs, self._rules.pad_id)
        may_be_padded = mask is None and tokens.are_token_ids(inner.first_tensor(inputs))
        knows_layout = self._has_rows_first and not may_be_padded
        poolings = self.readout.get("inner", {})
        return inner.InnerReader(
            self.module, self._inner, poolings, count_batch(inputs), mask, knows_layout
        )

    def _find_head(
        self,
        watcher: LinearWatcher,
        named_call: LinearCall | None,
        scores: Any,
        shape: tuple[int, ...],
        mask: Tensor | None,
    ) -> heads.Head | None:
        options = self.options

        def reproducing(calls: list[LinearCall]) -> heads.Head | None:
            calls = [call for call in calls if self._follows_head or not call.cap]
            if options.class_axis is not None:
                return heads.find_dense_head(calls, scores)
            return heads.find_head(calls, scores, shape[0], options.position, mask)

        if self._named_head is not None:
            head = None
            if named_call is not None and self._follows_head:
                head = reproducing([c for c in watcher.calls() if c.weight is named_call.weight])
            head = head or heads.named_head(named_call, shape, options.position, mask)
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
        head = reproducing(watcher.calls())
        if head is None and (self.readout or not options.head_is_optional):
            raise ValueError(
                "No linear layer takes one vector a row and reproduces the network's output. "
                "Check that X has rows along its first axis. For a head on every token, pass "
                f"position= or use DenseCalibrator. {NO_HEAD_ADVICE}"
            )
        return head

    def _keep_head(self, head: heads.Head, options: Options) -> tuple[Tensor, Tensor]:
        weight, bias = head.call.parameters()
        if (columns := options.columns(len(weight))) is not None:
            weight, bias = weight[columns], bias[columns]
        if self._parameters is None:
            check_class_count(max(len(weight), 2))
            of_cap = [torch.eye(len(weight)).to(weight)] if head.call.cap else []
            self._parameters = weight, bias
            self.layer = OutputLayer(torch.cat([weight, *of_cap], 1), bias)
            shape, number = list(head.call.weight.shape), head.call.number
            # An export sees no batch, and can tell only by this that the weights have changed.
            norm = norm_of(head.call.weight) if isinstance(head.call.weight, nn.Parameter) else None
            self.readout["head"] = {
                "shape": shape,
                "number": number,
                "position": head.position,
                "norm": norm,
            } | ({"cap": head.call.cap} if self._follows_head else {})
        elif not all(map(torch.equal, self._parameters, (weight, bias))):
            raise ValueError(f"The output layer's weights vary with the input. {NO_HEAD_ADVICE}")
        return weight, bias

    def _inner_vectors(
        self, pooled: dict[str, inner.PooledLayer], decision: Tensor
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
        return {name: pooled[name].vectors.to(decision.device) for name in self._inner}


def call_module(module: nn.Module, inputs: Any, rules: tokens.TokenRules) -> Any:
    """Run a module on a tensor, a list of them, or a dict of its arguments."""
    added = dict.fromkeys(rules.arguments, False) | tokens.decoder_start(inputs, rules)
    return module(**inputs | added) if isinstance(inputs, dict) else module(inputs, **added)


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


def vocabulary_of(module: nn.Module, options: Options, mask: Tensor | None) -> VocabularyCut:
    """How these options spare a language model from scoring every word at every token."""
    if options.class_axis is None:
        return VocabularyCut(vocabulary_weights(module), options.position, mask)
    words = options.columns()
    return VocabularyCut(vocabulary_weights(module) if words else (), words=words)


def _is_skorch(network: object) -> bool:
    return is_instance(network, "skorch", "NeuralNet")

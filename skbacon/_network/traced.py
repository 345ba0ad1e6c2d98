"""Read a network where a fit found its head and inner layers, in a way that can be traced.

Nothing here looks at a tensor's values, so it works under torch.compile and torch.export.
"""

import copy
import threading
from collections.abc import Callable, Mapping
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from skbacon._core.layer import OutputLayer
from skbacon._core.options import Options
from skbacon._core.rows import DECISION, Rows
from skbacon._network import heads, inner, tokens
from skbacon._network.inputs import placement
from skbacon._network.linear_calls import (
    LinearCall,
    VocabularyCut,
    function_name,
    narrow,
    read_call,
    widen,
)
from skbacon._network.modules import call_module, vocabulary_of
from skbacon._network.signature import head_weights

# Each thread's inner states, by name, while its forward pass is under way.
_local = threading.local()


class TracedNetwork(nn.Module):
    """A frozen copy of a network, which returns Rows."""

    def __init__(
        self,
        module: nn.Module,
        options: Options,
        readout: Mapping[str, Any],
        layer: OutputLayer | None,
    ) -> None:
        super().__init__()
        if any(each.is_meta for each in module.parameters()):
            raise TypeError("An offloaded network cannot be exported. Load it onto one device.")
        self.module = copy.deepcopy(module).eval().requires_grad_(False)
        self.options = options._replace(layer=None, inner_layers=())
        self.rules, self.poolings = tokens.token_rules(module, options.position), readout["inner"]
        self.head = readout["head"] if "head" in readout else _only_head(module, layer)
        head_weights(module, self.head or {})  # It raises if the head has changed.
        if layer is not None and self.head.get("cap"):
            # A single logit became two rows of half its size.
            self.cap = self.head["cap"] / (2 if self.head["shape"][0] == 1 else 1)
            device = placement(module)[0]
            weight = layer.weight[:, : self.head["shape"][1]]
            self.register_buffer("weight", torch.tensor(weight).to(device))
            self.register_buffer("bias", torch.tensor(layer.bias).to(device))
        for part in self.module.modules():
            if isinstance(part, nn.DataParallel):
                part.device_ids = []  # It then calls its module, on whichever device that is.
        for name, part in inner.resolve(self.module, self.poolings).items():
            part.register_forward_hook(_Recorder(name))

    def train(self, mode: bool = True) -> Self:
        """Stay in evaluation mode, in which the calibrator was fitted."""
        return super().train(False)

    def forward(self, inputs: Any) -> Rows:
        """Run the network on a tensor, a list of them, or a dict of its arguments."""
        inputs, places = tokens.move_padding(inputs, self.rules)
        return tokens.restore_padding(self._read(inputs), places)

    def _read(self, inputs: Any) -> Rows:
        options, n_rows = self.options, inner.first_tensor(inputs).shape[0]
        mask = tokens.output_mask(inputs, self.rules.pad_id)
        tap = _HeadTap(self.head, vocabulary_of(self.module, options, mask))
        states: dict[str, Any] = {}
        _local.states = states
        with tap:
            output = call_module(self.module, inputs, self.rules)
        _local.states = None

        scores, shape = heads.output_scores(output), None
        if options.class_axis is not None:
            scores = heads.classes_last(scores, options.class_axis)
            shape = tuple(scores.shape[:-1])
        if self.head is None:
            options = options._replace(outputs=None) if tap.has_picked_words else options
            return Rows(heads.plain_scores(scores, options, mask, n_rows), shape=shape)
        call = tap.calls[self.head["number"]]
        if shape is None:
            matching = (widen(call.weight), None if call.bias is None else widen(call.bias), scores)
            decision = heads.pick_vectors(call.x, self.head["position"], mask, matching)
        else:
            decision = call.x.flatten(0, -2)
        assert decision is not None
        if self.head.get("cap"):
            weight, bias = (self.get_buffer(name) for name in ("weight", "bias"))
            decision = heads.with_cap_features(widen(decision), weight, bias, self.cap)
        token_mask = tokens.token_mask(inputs, self.rules.pad_id)
        pooled = {
            name: inner.pool(states[name], how, token_mask) for name, how in self.poolings.items()
        }
        return Rows(None, {DECISION: widen(decision), **pooled}, shape=shape)


class _HeadTap(TorchFunctionMode):
    """Keeps the linear calls whose weight has the shape of the head's."""

    def __init__(self, head: Mapping[str, Any] | None, vocabulary: VocabularyCut) -> None:
        super().__init__()
        self.shape = None if head is None else tuple(head["shape"])
        self.vocabulary = vocabulary
        self.calls: list[LinearCall] = []
        self.has_picked_words = False

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if (call := read_call(function_name(func), args, kwargs)) is not None:
            if self.vocabulary.has(call.weight):
                call = narrow(call, self.vocabulary)
                func, args, kwargs = nn.functional.linear, (call.x, call.weight, call.bias), {}
                self.has_picked_words = self.vocabulary.words is not None
            if tuple(call.weight.shape) == self.shape:
                self.calls.append(LinearCall(call.x.clone(), call.weight, call.bias))
        return func(*args, **kwargs)


class _Recorder:
    """A forward hook that keeps a layer's input or output for the pass that is under way."""

    def __init__(self, name: str) -> None:
        self.name = name

    def __call__(self, part: nn.Module, args: Any, output: Any) -> None:
        states: Tensor = inner.first_tensor(args if self.name.endswith(inner.INPUT) else output)
        _local.states[self.name] = states.clone()  # The next layer may overwrite it.


def _only_head(module: nn.Module, layer: OutputLayer | None) -> dict[str, Any]:
    """The head of a model from release 0.1.0, which did not record where it was."""
    assert layer is not None
    n_classes, width = layer.weight.shape
    kinds, wanted = (nn.Linear, nn.Conv2d), {(n_classes, width), (n_classes // 2, width)}
    shapes = [
        tuple(part.weight.flatten(1).shape) for part in module.modules() if isinstance(part, kinds)
    ]
    if len(found := [shape for shape in shapes if shape in wanted]) != 1:
        raise ValueError(
            "Several of the network's layers have the shape of its head, and release 0.1.0 did "
            "not record which it is. Refit the calibrator with this release."
        )
    return {"shape": found[0], "number": -1, "position": None}

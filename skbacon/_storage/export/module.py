"""The torch module that an exported model is."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from skbacon._core.arrays import softmax
from skbacon._core.description import Description, Source, export_refusal
from skbacon._core.layer import OutputLayer
from skbacon._core.rows import DECISION, Rows, Step, apply_steps, full_precision
from skbacon._core.steps import reorder_step
from skbacon._core.wrappers import unwrap
from skbacon._network import arrays
from skbacon._network.extractor import inner_widths, is_torch_network
from skbacon._network.inputs import placement
from skbacon._network.linear_calls import widen
from skbacon._network.modules import check_is_traceable, module_of
from skbacon._network.traced import TracedNetwork


class _Buffer(NamedTuple):
    """Stands in a step's state for the buffer of this name."""

    name: str


class CalibratedModule(nn.Module):
    """From a network's input to calibrated probabilities. The fitted arrays are its buffers."""

    def __init__(self, model: Description) -> None:
        super().__init__()
        source, rule = model.source, model.rule
        self.rule = rule and rule._replace(state=self._store(rule.state))
        self.output_names = ["probabilities", *([rule.name] if rule else [])]
        self.is_multilabel, self.has_class_axis = model.is_multilabel, source.has_class_axis
        self.class_axis = source.options.class_axis if source.options else None
        self.network: TracedNetwork | None = None
        self.takes_vectors = False
        steps = [*self._read_source(source), *source.steps, *model.steps]
        self.steps = [Step(function, self._store(state)) for function, state in steps]
        # Its type is that of all the floats, even if the steps have no arrays.
        self.register_buffer("one", torch.ones(()))
        if self.network is not None:
            device, dtype = placement(self.network)
            for name, buffer in list(self.named_buffers(recurse=False)):
                is_double = buffer.is_floating_point() and dtype == torch.float64
                setattr(self, name, buffer.to(device, dtype if is_double else buffer.dtype))
        self.eval()

    def forward(self, inputs: Any = None, **named: Tensor) -> Any:
        """Return the probabilities, and for a decision rule also its output."""
        inputs = (
            named if inputs is None else dict(inputs) if isinstance(inputs, Mapping) else inputs
        )
        outputs = self._from_array(inputs) if self.network is None else self.network(inputs)
        one = widen(self.get_buffer("one"))
        # In float32, a probability within 6e-8 of 1 would be 1.
        has_doubles = outputs.scores is not None and outputs.scores.dtype == torch.float64
        dtype = torch.float64 if has_doubles else one.dtype
        with full_precision(one):
            steps = [Step(function, self._load(state, dtype)) for function, state in self.steps]
            scores = apply_steps(steps, outputs.map(lambda values: values.to(dtype))).scores
            exact = scores.sigmoid() if self.is_multilabel else softmax(scores)
            proba = exact.to(one.dtype)
            if self.rule is not None:
                return proba, self.rule.function(self._load(self.rule.state, dtype), exact)
        if self.class_axis is not None and outputs.shape is not None:
            proba = proba.unflatten(0, outputs.shape).movedim(-1, self.class_axis)
        return proba

    def _from_array(self, values: Tensor) -> Rows:
        shape = None
        if self.class_axis is not None:
            values = (
                values.movedim(self.class_axis, -1) if self.has_class_axis else values[..., None]
            )
            shape, values = tuple(values.shape[:-1]), values.flatten(0, -2)
        values = values[:, None] if values.ndim == 1 else values
        if self.takes_vectors:
            return Rows(None, {DECISION: values}, shape=shape)
        return Rows(values, shape=shape)

    def _read_source(self, source: Source) -> list[Step]:
        """Take over the network. Return the steps that stand for one that needs no torch."""
        if (options := source.options) is None:
            return []
        before, network = unwrap(source.network)
        if before:
            raise TypeError(
                export_refusal(before[0], "Move that step into the network, or run it beforehand.")
            )
        if is_torch_network(network):
            check_is_traceable(network)
            readout, layer = source.readout or {}, source.layer
            self.network = TracedNetwork(module_of(network), options, readout, layer)
            return []
        if network is None:
            columns = options.columns()
            return [] if columns is None else [reorder_step(np.array(columns))]
        if not isinstance(network, OutputLayer) and (
            options.returns or not isinstance(network, arrays.ArrayNetwork)
        ):
            raise TypeError(
                export_refusal(
                    network, "Export the calibrator alone, which then takes the model's scores."
                )
            )
        self.takes_vectors = True
        widths = Step(arrays.split_columns, inner_widths(options.inner_layers))
        return [widths, Step(arrays.apply_hidden_layers, arrays.parts_of(network)[0])]

    def _store(self, state: Any) -> Any:
        if isinstance(state, dict):
            return {key: self._store(value) for key, value in state.items()}
        if not isinstance(state, np.ndarray):
            return state.item() if isinstance(state, np.generic) else state
        name = f"state_{len(list(self.buffers(recurse=False)))}"
        dtype = torch.float32 if state.dtype.kind == "f" else torch.int64
        self.register_buffer(name, torch.tensor(np.ascontiguousarray(state), dtype=dtype))
        return _Buffer(name)

    def _load(self, state: Any, dtype: torch.dtype) -> Any:
        if isinstance(state, dict):
            return {key: self._load(value, dtype) for key, value in state.items()}
        if not isinstance(state, _Buffer):
            return state
        buffer = getattr(self, state.name)
        return buffer.to(dtype) if buffer.is_floating_point() else buffer

"""The torch module that an exported model is, and the ONNX file that is traced from it.

The libraries of the ``onnx`` extra are imported where they are used, as `to_torch` needs none.
"""

import json
import warnings
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.export import Dim

from skbacon._core.arrays import Array, softmax, to_numpy
from skbacon._core.description import Description, Source, export_refusal
from skbacon._core.layer import OutputLayer
from skbacon._core.rows import DECISION, Rows, Step, apply_steps, full_precision
from skbacon._core.steps import reorder_step
from skbacon._core.wrappers import innermost, unwrap
from skbacon._network.arrays import ArrayNetwork, vector_steps
from skbacon._network.extractor import is_torch_network
from skbacon._network.inputs import open_input, prepare, to_numbers
from skbacon._network.linear_calls import widen
from skbacon._network.modules import placement
from skbacon._network.reader import TracedNetwork
from skbacon._network.signature import check_quick_digest, check_stored_weights

# float32 rounding moves a probability by less than this, and a wrong graph by more.
_TOLERANCE = 1e-3


class _Buffer(NamedTuple):
    """Stands in a step's state for the buffer of this name."""

    name: str


class CalibratedModule(nn.Module):
    """From a network's input to calibrated probabilities. The fitted arrays are its buffers."""

    def __init__(self, model: Description) -> None:
        super().__init__()
        source = model.source
        self.rule = None
        self.output_names = ["probabilities"]
        if model.rule is not None:
            self.rule = model.rule._replace(state=self._store(model.rule.state))
            self.output_names.append(model.rule.name)
        self.is_multilabel = model.is_multilabel
        self.has_class_axis = source.has_class_axis
        self.class_axis = source.options.class_axis if source.options else None
        self.takes_vectors = source.layer is not None
        self.network, network_steps = _export_network(source)
        steps = [*network_steps, *source.steps, *model.steps]
        self.steps = [Step(function, self._store(state)) for function, state in steps]
        # It follows casts and moves, so it shows the module's type even if no step has an array.
        self.register_buffer("one", torch.ones(()))
        if self.network is not None:
            device, dtype = placement(self.network)
            for name, buffer in list(self.named_buffers(recurse=False)):
                is_double = buffer.is_floating_point() and dtype == torch.float64
                setattr(self, name, buffer.to(device, dtype if is_double else buffer.dtype))
        self.eval()

    def forward(self, inputs: Any = None, **named: Tensor) -> Any:
        """Return the probabilities, and for a decision rule also its output."""
        if inputs is None:
            inputs = named
        elif isinstance(inputs, Mapping):
            inputs = dict(inputs)
        rows = self._rows_of_array(inputs) if self.network is None else self.network(inputs)
        one = widen(self.get_buffer("one"))
        # In float32, a probability within 6e-8 of 1 would be 1.
        has_doubles = rows.scores is not None and rows.scores.dtype == torch.float64
        dtype = torch.float64 if has_doubles else one.dtype
        with full_precision(one):
            steps = [Step(function, self._load(state, dtype)) for function, state in self.steps]
            scores = apply_steps(steps, rows.map(lambda values: values.to(dtype))).scores
            exact = scores.sigmoid() if self.is_multilabel else softmax(scores)
            proba = exact.to(one.dtype)
            if self.rule is not None:
                return proba, self.rule.function(self._load(self.rule.state, dtype), exact)
        if self.class_axis is not None and rows.shape is not None:
            proba = proba.unflatten(0, rows.shape).movedim(-1, self.class_axis)
        return proba

    def _rows_of_array(self, values: Tensor) -> Rows:
        shape = None
        if self.class_axis is not None:
            if self.has_class_axis:
                values = values.movedim(self.class_axis, -1)
            else:
                values = values[..., None]
            shape = tuple(values.shape[:-1])
            values = values.flatten(0, -2)
        values = values[:, None] if values.ndim == 1 else values
        if self.takes_vectors:
            return Rows(None, {DECISION: values}, shape=shape)
        return Rows(values, shape=shape)

    def _store(self, state: Any) -> Any:
        """Register a state's arrays as buffers, and return it with their names instead."""
        if isinstance(state, dict):
            return {key: self._store(value) for key, value in state.items()}
        if not isinstance(state, np.ndarray):
            return state.item() if isinstance(state, np.generic) else state
        name = f"state_{len(list(self.buffers(recurse=False)))}"
        dtype = torch.float32 if state.dtype.kind == "f" else torch.int64
        self.register_buffer(name, torch.tensor(np.ascontiguousarray(state), dtype=dtype))
        return _Buffer(name)

    def _load(self, state: Any, dtype: torch.dtype) -> Any:
        """Undo `_store`, with the buffers wherever they are now."""
        if isinstance(state, dict):
            return {key: self._load(value, dtype) for key, value in state.items()}
        if not isinstance(state, _Buffer):
            return state
        buffer = getattr(self, state.name)
        return buffer.to(dtype) if buffer.is_floating_point() else buffer


def _export_network(source: Source) -> tuple[TracedNetwork | None, list[Step]]:
    """A copy of a torch network, or else the steps that do any other network's work."""
    options = source.options
    if options is None:
        return None, []
    before, network = unwrap(source.network)
    if before:
        cure = "Move that step into the network, or run it beforehand."
        raise TypeError(export_refusal(before[0], cure))
    if network is None:
        columns = options.columns()
        return None, [] if columns is None else [reorder_step(np.array(columns))]
    is_torch = is_torch_network(network)
    has_layer = isinstance(network, ArrayNetwork) and options.returns is None
    if not (is_torch or has_layer or isinstance(network, OutputLayer)):
        cure = "Export the calibrator alone, which then takes the model's scores."
        raise TypeError(export_refusal(network, cure))
    readout = source.readout or {}
    head = readout.get("head")
    check_stored_weights(network, layer=source.layer, outputs=options.outputs, head=head)
    check_quick_digest(source.network, readout.get("digest"))
    if is_torch:
        return TracedNetwork(network, options, readout, source.layer), []
    return None, vector_steps(network, options)


def example_inputs(
    source: Source, module: CalibratedModule, example: Any, most_rows: int
) -> Tensor | dict[str, Tensor]:
    """The example as the tensors that the module takes."""
    if module.network is None:
        values = torch.from_numpy(to_numbers(example))
        return values if values.dtype == torch.float64 else values.float()
    if placement(module.network)[1] == torch.bfloat16:
        raise TypeError(
            "A bfloat16 network cannot be exported to ONNX, as onnxruntime does not run that type. "
            "Cast it with .float() and fit the calibrator again, or serve it with to_torch."
        )
    batches = open_input(innermost(source.network)[0], example, most_rows, in_order=True)
    inputs = prepare(next(iter(batches.pairs))[0], module.network)
    if not isinstance(inputs, Tensor | Mapping):
        raise TypeError(
            "An ONNX file needs named inputs. Have the network take a tensor or a dict."
        )
    return inputs if isinstance(inputs, Tensor) else dict(inputs)


def write_onnx(
    module: CalibratedModule, inputs: Tensor | dict[str, Tensor], classes: Array, path: Path
) -> None:
    """Write the file, with the batch's size and any sequence's length left open."""
    named = {"input": inputs} if isinstance(inputs, Tensor) else inputs
    # torch takes an axis of size 1 for a constant.
    tensors = tuple(torch.cat([each, each]) for each in named.values())
    shapes = tuple(_open_axes(each, module.class_axis) for each in tensors)
    with warnings.catch_warnings(action="ignore"), torch.no_grad():
        program = torch.onnx.export(
            _Positional(module, None if isinstance(inputs, Tensor) else list(named)).eval(),
            tensors,
            input_names=list(named),
            output_names=module.output_names,
            dynamic_shapes=(shapes,),
            dynamo=True,
            custom_translation_table=_float32_translations(),
            verbose=False,
        )
    assert program is not None
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()  # They hold stack traces, with this machine's paths.
    labels = [each.decode() if isinstance(each, bytes) else each for each in classes.tolist()]
    program.model.metadata_props["classes"] = json.dumps(labels, ensure_ascii=False)
    program.save(path)


def check_onnx(path: Path, inputs: Tensor | dict[str, Tensor], expected: Array) -> None:
    """Run the file on the example and on its first row alone."""
    import onnxruntime
    from onnxruntime.capi.onnxruntime_pybind11_state import NotImplemented as MissingKernel

    named = {"input": inputs} if isinstance(inputs, Tensor) else inputs
    try:
        session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    except MissingKernel as cause:
        raise TypeError(
            "This network cannot be exported to ONNX, as onnxruntime lacks one of its operations, "
            "as it does many in float64 and bfloat16. Cast it with .float(), or remove its "
            "autocast, as accelerate's unwrap_model(network, keep_fp32_wrapper=False) does, and "
            f"fit the calibrator again. Or serve it with to_torch. ({cause})"
        ) from cause
    for rows in slice(None), slice(1):
        feed = {each.name: to_numpy(named[each.name][rows]) for each in session.get_inputs()}
        found = session.run(None, feed)[0]
        wanted = expected[: len(next(iter(feed.values())))]
        error = np.abs(found - wanted).max() if found.shape == wanted.shape else np.inf
        if not error <= _TOLERANCE:
            raise ValueError(
                f"The ONNX file's probabilities differ from predict_proba's by {error:.2g} on the "
                "example, so it was not written. The network may use an operation that ONNX "
                "computes otherwise, or half precision. Serve it with to_torch."
            )


class _Positional(nn.Module):
    """Takes a dict of inputs one by one, as ONNX does."""

    def __init__(self, module: CalibratedModule, names: list[str] | None) -> None:
        super().__init__()
        self.module = module
        self.names = names

    def forward(self, *tensors: Tensor) -> Any:
        if self.names is None:
            return self.module(tensors[0])
        return self.module(dict(zip(self.names, tensors, strict=True)))


def _float32_translations() -> dict[Any, Any]:
    """Compute in float32 the operations that onnxruntime lacks in float64."""
    from onnxscript import FLOAT
    from onnxscript import opset18 as op

    def in_float32(function: Callable[[Any], Any]) -> Callable[[Any], Any]:
        return lambda x: op.CastLike(function(op.Cast(x, to=FLOAT.dtype)), x)

    aten = torch.ops.aten
    return {aten.acos.default: in_float32(op.Acos), aten.erf.default: in_float32(op.Erf)}


def _open_axes(tensor: Tensor, class_axis: int | None) -> dict[int, Any]:
    """The batch, and whichever axes of tokens or pixels the network leaves free."""
    is_sequence = tensor.ndim == 3 or (tensor.ndim == 2 and not tensor.is_floating_point())
    free = range(1, tensor.ndim) if is_sequence or class_axis is not None else ()
    return {0: Dim.DYNAMIC} | dict.fromkeys(free, Dim.AUTO)

"""Trace a module to ONNX, and check the file against the model."""

import json
import warnings
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
import torch
from onnxruntime.capi.onnxruntime_pybind11_state import NotImplemented as MissingKernel
from onnxscript import FLOAT
from onnxscript import opset18 as op
from torch import Tensor, nn
from torch.export import Dim

from skbacon._core.arrays import Array, to_numpy
from skbacon._core.description import Source
from skbacon._core.wrappers import innermost
from skbacon._network.inputs import placement, prepare, to_numbers
from skbacon._network.modules import open_input
from skbacon._storage.export.module import CalibratedModule

# float32 rounding moves a probability by less than this, and a wrong graph by more.
_TOLERANCE = 1e-3
# The most rows of the example that are traced and checked.
MAX_EXAMPLE_ROWS = 32


class _Positional(nn.Module):
    """Takes a dict of inputs one by one, as ONNX does."""

    def __init__(self, module: CalibratedModule, names: list[str] | None) -> None:
        super().__init__()
        self.module, self.names = module, names

    def forward(self, *tensors: Tensor) -> Any:
        if self.names is None:
            return self.module(tensors[0])
        return self.module(dict(zip(self.names, tensors, strict=True)))


def example_inputs(
    source: Source, module: CalibratedModule, example: Any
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
    batches = open_input(innermost(source.network)[0], example, MAX_EXAMPLE_ROWS, in_order=True)
    inputs = prepare(next(iter(batches.pairs))[0], module.network)
    if not isinstance(inputs, Tensor | Mapping):
        raise TypeError(
            "An ONNX file needs named inputs. Have the network take a tensor or a dict."
        )
    return inputs if isinstance(inputs, Tensor) else dict(inputs)


def write_graph(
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
            custom_translation_table={
                torch.ops.aten.acos.default: _in_float32(op.Acos),
                torch.ops.aten.erf.default: _in_float32(op.Erf),
            },
            verbose=False,
        )
    assert program is not None
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()  # They hold stack traces, with this machine's paths.
    labels = [each.decode() if isinstance(each, bytes) else each for each in classes.tolist()]
    program.model.metadata_props["classes"] = json.dumps(labels, ensure_ascii=False)
    program.save(path)


def check_graph(path: Path, inputs: Tensor | dict[str, Tensor], expected: Array) -> None:
    """Run the file on the example and on its first row alone."""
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


def _in_float32(function: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """An operation that onnxruntime lacks in float64."""
    return lambda x: op.CastLike(function(op.Cast(x, to=FLOAT.dtype)), x)


def _open_axes(tensor: Tensor, class_axis: int | None) -> dict[int, Any]:
    """The batch, and whichever axes of tokens or pixels the network leaves free."""
    is_sequence = tensor.ndim == 3 or (tensor.ndim == 2 and not tensor.is_floating_point())
    free = range(1, tensor.ndim) if is_sequence or class_axis is not None else ()
    return {0: Dim.DYNAMIC} | dict.fromkeys(free, Dim.AUTO)

"""Export a fitted model to torch or ONNX. `tracing.py`, which needs torch, does the work."""

import os
from typing import TYPE_CHECKING, Any

from sklearn.utils.validation import check_is_fitted

from skbacon._core.chunks import count_rows, take_rows
from skbacon._core.description import Description, describe, export_refusal
from skbacon._core.frames import in_order_of
from skbacon._core.naming import public
from skbacon._core.warnings import silenced
from skbacon._storage.writing import replacing

if TYPE_CHECKING:
    from torch import nn

# The most rows of an ONNX file's example that are traced and checked.
_MAX_EXAMPLE_ROWS = 32


@public
def to_torch(model: Any) -> "nn.Module":
    """Return one torch module from the network's input to calibrated probabilities.

    It runs the same functions as ``predict_proba``, in float32 unless the network or the scores are
    in float64, and never leaves its device. It holds a frozen copy of the network, and the fitted
    arrays as buffers, so it follows ``.to(device)``. Under autocast only the network runs in half
    precision. It works with ``torch.compile`` and ``torch.export``. Unlike ``predict_proba``, it
    does not check its input.

    Parameters
    ----------
    model : estimator
        A fitted calibrator, or a Pipeline, search, adapter or decision rule of one.

    Returns
    -------
    torch.nn.Module
        It takes a tensor, or the network's arguments by name or in a dict: for a transformers
        pipeline, those of its model. It returns probabilities in the order of ``classes_``. For
        a decision rule it returns those and the rule's output.

    Raises
    ------
    TypeError
        With the name of the part that cannot be exported.

    Examples
    --------
    >>> import torch
    >>> from skbacon import TemperatureScaler, to_torch
    >>> module = to_torch(TemperatureScaler().fit([[2, 0]] * 4, [0, 0, 0, 1]))
    >>> module(torch.tensor([[2.0, 0.0]]))
    tensor([[0.7500, 0.2500]])
    """
    from skbacon._storage.tracing import CalibratedModule

    return CalibratedModule(_describe_exportable(model))


@public
def to_onnx(model: Any, path: str | os.PathLike[str], example: Any) -> None:
    """Write the module of :func:`to_torch` as an ONNX file. It needs the ``onnx`` extra.

    The file takes any batch size and sequence length, and needs only onnxruntime. Its first
    output is ``probabilities``, and a decision rule adds one of its own. Its metadata has the
    labels under ``classes``, as a JSON list. The file is checked against ``predict_proba`` on the
    example, and replaces `path` only if they agree within 0.001. For a network on a GPU, both are
    computed with a copy on the CPU.

    Parameters
    ----------
    model : estimator
        As in :func:`to_torch`.
    path : str or path-like
        The file to write. A model past 2 GB gets a second file of weights beside it.
    example : array-like, tensor or dict
        A few rows of the model's input. The file's input is named ``input``, or after a dict's
        keys. It has the types that the network takes, and else those of the example. It
        takes columns in the order that they had in `fit`.

    Examples
    --------
    >>> import tempfile
    >>> import numpy as np
    >>> import onnxruntime
    >>> from skbacon import TemperatureScaler, to_onnx
    >>> X = np.array([[2, 0]] * 4, np.float32)
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     to_onnx(TemperatureScaler().fit(X, [0, 0, 0, 1]), f"{folder}/model.onnx", X)
    ...     session = onnxruntime.InferenceSession(f"{folder}/model.onnx")
    >>> session.run(None, {"input": X[:1]})[0].round(2).tolist()
    [[0.75, 0.25]]
    """
    from skbacon._core.pickling import model_on_cpu
    from skbacon._storage.tracing import CalibratedModule, check_onnx, example_inputs, write_onnx

    # A GPU may round float32 to TF32, which is too coarse to check the file against.
    model = model_on_cpu(model, _describe_exportable(model).source.network)
    described = describe(model)
    with replacing(path) as draft, silenced():
        if hasattr(example, "__getitem__") and count_rows(example) > _MAX_EXAMPLE_ROWS:
            example = take_rows(example, slice(_MAX_EXAMPLE_ROWS))
        names = getattr(model, "feature_names_in_", described.source.column_labels)
        example = in_order_of(example, names)
        expected = model.predict_proba(example)
        module = CalibratedModule(described).cpu()
        inputs = example_inputs(described.source, module, example, _MAX_EXAMPLE_ROWS)
        write_onnx(module, inputs, model.classes_, draft)
        check_onnx(draft, inputs, expected)


def _describe_exportable(model: Any) -> Description:
    if not hasattr(model, "fit"):
        raise TypeError(f"model must be a fitted calibrator, got a {type(model).__name__}.")
    check_is_fitted(model)
    if not hasattr(model, "predict_proba"):
        raise TypeError(
            export_refusal(model, "Export a calibrator, or a Pipeline that ends in one.")
        )
    found = describe(model)
    if found.source.refusal is not None:
        raise TypeError(found.source.refusal)
    return found

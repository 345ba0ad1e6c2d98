"""The decision-vector file: an ``.npz`` that is read without pickle."""

import json
import os
import zipfile
import zlib
from collections.abc import Mapping
from typing import IO, Any

import numpy as np
from numpy.typing import ArrayLike

from skbacon._core.arrays import Array
from skbacon._core.labels import find_columns
from skbacon._core.limits import MAX_FILE_BYTES
from skbacon._core.naming import public
from skbacon._core.options import Options
from skbacon._core.rows import DECISION
from skbacon._network.splits import read_splits
from skbacon._storage.vectors import (
    EXTRAS,
    FORMAT_VERSION,
    KEYS,
    DecisionVectors,
    as_text,
    assemble,
)
from skbacon._storage.writing import replacing


@public
def save_decision_vectors(
    path: str | os.PathLike[str],
    network: Any,
    X_val: Any,
    y_val: ArrayLike | None,
    X_test: Any,
    y_test: ArrayLike | None,
    *,
    X_foreign: Any = None,
    classes: ArrayLike | None = None,
    class_names: ArrayLike | None = None,
    settings: Mapping[str, Any] | None = None,
    layer: Any = None,
    batch_size: int = 256,
    outputs: Any = None,
    position: str | None = None,
    inner_layers: Any = (),
    drifted: Mapping[str, tuple[Any, ArrayLike]] | None = None,
) -> None:
    """Run a network on held-out rows, and write its decision vectors in float32.

    The file appears whole or not at all.

    Parameters
    ----------
    path : str or path-like
        The file to write, usually ending in ``.npz``.
    network : object
        A trained network of any kind that :func:`decision_vectors` takes.
    X_val : array-like, tensor, dict, Dataset or DataLoader
        Inputs to calibrate on. The network must not have been trained on them.
    y_val : array-like of shape (n_val,)
        Their labels, or None to take a loader's own.
    X_test : array-like, tensor, dict, Dataset or DataLoader
        Inputs to evaluate on.
    y_test : array-like of shape (n_test,)
        Their labels, or None to take a loader's own.
    X_foreign : array-like, tensor, dict, Dataset or DataLoader, default=None
        Inputs that belong to no class.
    classes : array-like of shape (n_classes,), default=None
        The label of each of the network's outputs, if not the sorted labels.
    class_names : array-like of shape (n_classes,), default=None
        A name to show for each output. By default, its label.
    settings : dict, default=None
        Anything to record with the vectors. It must be JSON serialisable.
    layer : str or torch.nn.Module, default=None
        The output layer or its name. Found and verified by default.
    batch_size : int, default=256
        Rows for each forward pass of a torch network.
    outputs : sequence of int or dict, default=None
        The outputs that are the classes: their numbers, or a dict from label to number.
    position : {"last", "first"}, default=None
        For a head that runs on every token, the unpadded token to read.
    inner_layers : "auto" or sequence, default=()
        Inner layers whose pooled outputs are stored too, as in :class:`GeometricCalibrator`.
    drifted : dict of str to tuple, default=None
        Batches of changed inputs by name, each as ``(X, y)``, all of one length.

    Examples
    --------
    >>> import tempfile
    >>> from skbacon import OutputLayer, load_decision_vectors, save_decision_vectors
    >>> X, y = [[2, 0], [0, 3]], ["cat", "dog"]
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     save_decision_vectors(f"{folder}/pets.npz", OutputLayer(X), X, y, X, y)
    ...     load_decision_vectors(f"{folder}/pets.npz").class_names.tolist()
    ['cat', 'dog']
    """
    arrays: dict[str, Any] = {
        "format_version": np.array(FORMAT_VERSION),
        "settings": np.array(json.dumps(dict(settings or {}))),
    }
    drift = {f"drift {name}": pair for name, pair in (drifted or {}).items()}
    labelled = {"val": (X_val, y_val), "test": (X_test, y_test)} | drift
    options = Options(layer, batch_size, outputs, position, inner_layers=inner_layers)
    with replacing(path) as draft:
        splits = read_splits(network, labelled, {"foreign": X_foreign}, options, classes)
        assert splits.layer is not None
        arrays["weight"], arrays["bias"] = (
            splits.layer.weight.astype("f4"),
            splits.layer.bias.astype("f4"),
        )
        names = splits.classes.names[np.argsort(splits.classes.order)]
        arrays["class_names"] = as_text(names if class_names is None else class_names)
        for split, rows in splits.outputs.items():
            inner = {key: value for key, value in rows.vectors.items() if key != DECISION}
            arrays[f"{split}_features"] = rows.values.astype(np.float32, copy=False)
            if rows.labels is not None:
                arrays[f"{split}_labels"] = find_columns(rows.labels, splits.classes.column_labels)
            if inner:
                arrays[f"{split}_inner"] = np.hstack(list(inner.values()), dtype=np.float32)
                arrays["inner_names"] = np.array(list(inner))
                arrays["inner_widths"] = np.array([each.shape[1] for each in inner.values()])
        if drifted:
            arrays["drift_names"] = as_text(list(drifted))
            _stack_batches(arrays, list(drift))
        _check_bytes(sum(array.nbytes for array in arrays.values()))
        assemble(arrays)
        with draft.open("wb") as file:
            np.savez(file, **arrays)


@public
def load_decision_vectors(path: str | os.PathLike[str]) -> DecisionVectors:
    """Read and check a decision-vector file, without pickle.

    Parameters
    ----------
    path : str or path-like
        An ``.npz`` file, as :func:`save_decision_vectors` writes.

    Returns
    -------
    DecisionVectors
        Its contents, with features in the dtype in which they were stored.

    Raises
    ------
    ValueError
        In one line, if the file is damaged, too large, or lacks or misshapes a key.

    Examples
    --------
    >>> import tempfile
    >>> from skbacon import OutputLayer, load_decision_vectors, save_decision_vectors
    >>> X, y = [[2, 0], [0, 3]], [0, 1]
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     path = f"{folder}/run.npz"
    ...     save_decision_vectors(path, OutputLayer(X), X, y, X, y, settings={"seed": 7})
    ...     load_decision_vectors(path).settings
    {'seed': 7}
    """
    try:
        with zipfile.ZipFile(path) as archive:
            members = {
                key: member
                for member in archive.infolist()
                if (key := member.filename.removesuffix(".npy")) in KEYS
            }
            _check_bytes(sum(member.file_size for member in members.values()))
            arrays = {}
            for key, member in members.items():
                with archive.open(member) as stream:
                    arrays[key] = _read_array(stream, key, member.file_size)
        return assemble(arrays)
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError) as error:
        raise ValueError(
            f"{path} is truncated, damaged or not an .npz file ({error}). Write it again."
        ) from error
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from error


def _stack_batches(arrays: dict[str, Any], splits: list[str]) -> None:
    for part in "features", "labels", "inner":
        batches = [arrays.pop(key) for split in splits if (key := f"{split}_{part}") in arrays]
        if len({len(batch) for batch in batches}) > 1:
            raise ValueError("The drifted batches differ in length. Cut them to one length.")
        if batches:
            arrays[f"drift_{part}"] = np.stack(batches)


def _read_array(stream: IO[bytes], key: str, n_bytes: int) -> Array:
    """Check the header first: NumPy would allocate whatever shape it claims."""
    npy = np.lib.format
    is_first_version = npy.read_magic(stream) == (1, 0)
    read_header = npy.read_array_header_1_0 if is_first_version else npy.read_array_header_2_0
    shape, _, dtype = read_header(stream)
    if dtype.hasobject and key in EXTRAS:
        return np.empty(0)
    if dtype.hasobject:
        raise ValueError(f"{key} holds pickled objects. Save it as numbers or as str.")
    if np.prod(shape, dtype=float) * max(dtype.itemsize, 1) > n_bytes:
        raise ValueError(f"{key} is truncated: it is too short for its shape {shape}.")
    stream.seek(0)
    return npy.read_array(stream, allow_pickle=False)


def _check_bytes(n_bytes: int) -> None:
    if n_bytes > MAX_FILE_BYTES:
        raise ValueError(
            f"The arrays unpack to {n_bytes / 2**30:.1f} GiB, past the limit of "
            f"{MAX_FILE_BYTES / 2**30:g} GiB. Save fewer rows."
        )

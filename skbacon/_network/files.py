"""The decision-vector file: an ``.npz`` that is read without pickle."""

import json
import os
import zipfile
import zlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import IO, Any

import numpy as np
from numpy.typing import ArrayLike

from skbacon._arrays import Array
from skbacon._labels import as_labels, find_columns, name_columns
from skbacon._limits import MAX_FILE_BYTES
from skbacon._network.layer import OutputLayer
from skbacon._network.vectors import decision_vectors, network_labels
from skbacon._validation import check_finite

FORMAT_VERSION = 1

# Each key's number of dimensions, and the kinds of dtype that it may have.
_REQUIRED = {
    "weight": (2, "f"),
    "bias": (1, "f"),
    "val_features": (2, "f"),
    "val_labels": (1, "iuf"),
    "test_features": (2, "f"),
    "test_labels": (1, "iuf"),
    "class_names": (1, "USiu"),
}
_OPTIONAL = {"foreign_features": (2, "f"), "format_version": (0, "iu"), "settings": (0, "US")}


@dataclass(frozen=True, eq=False)
class DecisionVectors:
    """The contents of a decision-vector file, from :func:`load_decision_vectors`.

    Parameters
    ----------
    output_layer : OutputLayer
        The network's output layer.
    val_features : ndarray of shape (n_val, n_features)
        Decision vectors to calibrate on.
    val_labels : ndarray of shape (n_val,)
        Their classes, from 0.
    test_features : ndarray of shape (n_test, n_features)
        Decision vectors to evaluate on.
    test_labels : ndarray of shape (n_test,)
        Their classes, from 0.
    class_names : ndarray of shape (n_classes,)
        The name of each class.
    foreign_features : ndarray of shape (n_foreign, n_features), default=None
        Decision vectors of inputs that belong to no class.
    settings : dict, default={}
        Whatever the writer recorded.

    Examples
    --------
    >>> import numpy as np
    >>> from skbacon import DecisionVectors, OutputLayer
    >>> X, y = np.eye(2), np.arange(2)
    >>> DecisionVectors(OutputLayer(X), X, y, X, y, np.array(["no", "yes"])).settings
    {}
    """

    output_layer: OutputLayer
    val_features: Array
    val_labels: Array
    test_features: Array
    test_labels: Array
    class_names: Array
    foreign_features: Array | None = None
    settings: dict[str, Any] = field(default_factory=dict)


def save_decision_vectors(
    path: str | os.PathLike[str],
    network: Any,
    X_val: Any,
    y_val: ArrayLike,
    X_test: Any,
    y_test: ArrayLike,
    *,
    X_foreign: Any = None,
    classes: ArrayLike | None = None,
    class_names: ArrayLike | None = None,
    settings: Mapping[str, Any] | None = None,
    layer: Any = None,
    batch_size: int = 256,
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
        Their labels.
    X_test : array-like, tensor, dict, Dataset or DataLoader
        Inputs to evaluate on.
    y_test : array-like of shape (n_test,)
        Their labels.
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
    path = Path(path)
    arrays: dict[str, Any] = {
        "format_version": np.array(FORMAT_VERSION),
        "settings": np.array(json.dumps(dict(settings or {}))),
    }
    ys = {"val": as_labels(y_val, name="y_val"), "test": as_labels(y_test, name="y_test")}
    if not path.parent.is_dir():
        raise FileNotFoundError(f"The folder {path.parent} does not exist. Create it first.")
    with TemporaryDirectory(dir=path.parent, prefix=".") as folder:
        for split, X in ("val", X_val), ("test", X_test), ("foreign", X_foreign):
            if X is not None:
                vectors, output = decision_vectors(network, X, layer=layer, batch_size=batch_size)
                arrays[f"{split}_features"] = vectors.astype(np.float32, copy=False)
        declared = network_labels(network, classes)
        labels = name_columns(np.r_[ys["val"], ys["test"]], len(output.bias), declared, "classes")
        arrays |= {f"{split}_labels": find_columns(y, labels) for split, y in ys.items()}
        arrays["weight"], arrays["bias"] = (output.weight.astype("f4"), output.bias.astype("f4"))
        arrays["class_names"] = np.array(labels if class_names is None else class_names, str)
        _check_bytes(sum(array.nbytes for array in arrays.values()))
        _assemble(arrays)
        draft = Path(folder, "draft.npz")
        np.savez(draft, **arrays)
        draft.replace(path)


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
                if (key := member.filename.removesuffix(".npy")) in _REQUIRED | _OPTIONAL
            }
            _check_bytes(sum(member.file_size for member in members.values()))
            arrays = {}
            for key, member in members.items():
                with archive.open(member) as stream:
                    arrays[key] = _read_array(stream, key, member.file_size)
        return _assemble(arrays)
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError) as error:
        raise ValueError(
            f"{path} is truncated, damaged or not an .npz file ({error}). Write it again."
        ) from error
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from error


def _read_array(stream: IO[bytes], key: str, n_bytes: int) -> Array:
    """Check the header first: NumPy would allocate whatever shape it claims."""
    npy = np.lib.format
    is_first_version = npy.read_magic(stream) == (1, 0)
    read_header = npy.read_array_header_1_0 if is_first_version else npy.read_array_header_2_0
    shape, _, dtype = read_header(stream)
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


def _assemble(arrays: dict[str, Array]) -> DecisionVectors:
    """Check the arrays of a file, alone and against each other."""
    version = arrays.get("format_version", np.array(FORMAT_VERSION))
    if version.shape != () or version.item() != FORMAT_VERSION:
        raise ValueError(
            f"format_version is {version.tolist()!r:.40}, but this release reads "
            f"{FORMAT_VERSION}. Upgrade skbacon."
        )
    if missing := [key for key in _REQUIRED if key not in arrays]:
        raise ValueError(f"missing {', '.join(missing)}. See save_decision_vectors.")
    for key, array in arrays.items():
        ndim, kinds = (_REQUIRED | _OPTIONAL)[key]
        if array.ndim != ndim or not array.size:
            raise ValueError(f"{key} has shape {array.shape}; it must be {ndim}-D and not empty.")
        if array.dtype.kind not in kinds:
            raise ValueError(
                f"{key} has dtype {array.dtype}. Weights and features must be floats, labels "
                "class numbers from 0, and names and settings text."
            )

    layer = OutputLayer(arrays["weight"], arrays["bias"])
    n_classes, width = layer.weight.shape
    names = arrays["class_names"].astype(str)
    if len(names) != n_classes:
        raise ValueError(f"class_names has shape {names.shape}, for {n_classes} classes.")
    rows = {key: array for key, array in arrays.items() if key.endswith("_features")}
    for key, features in rows.items():
        if features.shape[1] != width:
            raise ValueError(f"{key} has shape {features.shape}, but weight has {width} columns.")
        check_finite(features, key)
    for split in "val", "test":
        key = f"{split}_labels"
        labels = as_labels(arrays[key], len(rows[f"{split}_features"]), key)
        rows[key] = find_columns(labels, np.arange(n_classes), key)
    return DecisionVectors(layer, class_names=names, settings=_settings(arrays), **rows)


def _settings(arrays: dict[str, Array]) -> dict[str, Any]:
    try:
        settings = json.loads(arrays["settings"].item()) if "settings" in arrays else {}
    except json.JSONDecodeError as error:
        raise ValueError(f"settings is not JSON text ({error}).") from error
    if not isinstance(settings, dict):
        raise ValueError("settings must be a JSON object, such as {}.")
    return settings

"""The decision-vector file: an ``.npz`` that is checked, and read without pickle."""

import json
import os
import zipfile
import zlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import IO, Any

import numpy as np
from numpy.typing import ArrayLike

from skbacon._core.arrays import Array, to_numpy
from skbacon._core.labels import as_labels, find_columns
from skbacon._core.layer import OutputLayer
from skbacon._core.limits import MAX_FILE_BYTES, check_class_count
from skbacon._core.naming import public
from skbacon._core.options import Options
from skbacon._core.rows import DECISION
from skbacon._core.validation import check_finite
from skbacon._core.warnings import warn_caller
from skbacon._network.extractor import Splits, read_splits
from skbacon._storage.writing import replacing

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
# Users write this format too, and may have these names for other things. Such a file still opens.
_EXTRAS = {
    "inner_names": (1, "US"),
    "inner_widths": (1, "iu"),
    "val_inner": (2, "f"),
    "test_inner": (2, "f"),
    "foreign_inner": (2, "f"),
    "drift_inner": (3, "f"),
    "drift_features": (3, "f"),
    "drift_labels": (2, "iu"),
    "drift_names": (1, "US"),
}
_KEYS = _REQUIRED | _OPTIONAL | _EXTRAS


@public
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
    inner_layers : dict of str to int, default=None
        The name and width of each inner layer, as :class:`GeometricCalibrator` takes them.
    inner : dict of str to ndarray, default=None
        Those layers' vectors side by side, under ``"val"``, ``"test"``, ``"foreign"`` and
        ``"drift"``.
    drift_features : ndarray of shape (n_batches, n_rows, n_features), default=None
        Decision vectors of batches whose inputs have changed.
    drift_labels : ndarray of shape (n_batches, n_rows), default=None
        Their classes, from 0.
    drift_names : ndarray of shape (n_batches,), default=None
        The name of each batch.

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
    inner_layers: dict[str, int] | None = None
    inner: dict[str, Array] | None = None
    drift_features: Array | None = None
    drift_labels: Array | None = None
    drift_names: Array | None = None

    def inputs(self, split: str) -> Array:
        """Return a split's decision vectors, followed by its inner layers' if there are any.

        Parameters
        ----------
        split : {"val", "test", "foreign", "drift"}
            Which rows.

        Returns
        -------
        ndarray
            The input of ``GeometricCalibrator(output_layer, inner_layers=inner_layers)``.
        """
        features: Array | None = getattr(self, f"{split}_features", None)
        if features is None or (self.inner is not None and split not in self.inner):
            raise ValueError(f"The file has no {split!r} rows, or lacks their inner layers.")
        return features if self.inner is None else np.concatenate([features, self.inner[split]], -1)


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
    outputs : sequence or dict, default=None
        The outputs that are the classes, as in :func:`decision_vectors`.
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
        arrays |= _split_arrays(splits, class_names)
        if drifted:
            arrays["drift_names"] = _as_text(list(drifted))
            _stack_batches(arrays, list(drift))
        _check_bytes(sum(array.nbytes for array in arrays.values()))
        _assemble(arrays)  # So that no file is written that could not be loaded.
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
            members = {each.filename.removesuffix(".npy"): each for each in archive.infolist()}
            members = {key: member for key, member in members.items() if key in _KEYS}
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


def _split_arrays(splits: Splits, class_names: ArrayLike | None) -> dict[str, Array]:
    """The file's arrays of the output layer and of each split."""
    assert splits.layer is not None
    own_names = splits.classes.names[np.argsort(splits.classes.order)]
    arrays = {
        "weight": splits.layer.weight.astype(np.float32),
        "bias": splits.layer.bias.astype(np.float32),
        "class_names": _as_text(own_names if class_names is None else class_names),
    }
    for split, rows in splits.outputs.items():
        arrays[f"{split}_features"] = rows.values.astype(np.float32, copy=False)
        if rows.labels is not None:
            arrays[f"{split}_labels"] = find_columns(rows.labels, splits.classes.column_labels)
        inner = {key: value for key, value in rows.vectors.items() if key != DECISION}
        if inner:
            arrays[f"{split}_inner"] = np.hstack(list(inner.values()), dtype=np.float32)
            arrays["inner_names"] = np.array(list(inner))
            arrays["inner_widths"] = np.array([each.shape[1] for each in inner.values()])
    return arrays


def _stack_batches(arrays: dict[str, Any], splits: list[str]) -> None:
    """Replace the arrays of the drifted splits by one array for each part."""
    for part in "features", "labels", "inner":
        keys = [f"{split}_{part}" for split in splits]
        batches = [arrays.pop(key) for key in keys if key in arrays]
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
    if dtype.hasobject and key in _EXTRAS:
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


def _assemble(arrays: dict[str, Array]) -> DecisionVectors:
    """Check the arrays of a file, alone and against each other."""
    version = arrays.get("format_version", np.array(FORMAT_VERSION))
    if version.shape != () or version.item() != FORMAT_VERSION:
        raise ValueError(
            f"format_version is {version.tolist()!r:.40}, but this release reads "
            f"{FORMAT_VERSION}. Upgrade skbacon."
        )
    missing = [key for key in _REQUIRED if key not in arrays]
    if missing:
        raise ValueError(f"missing {', '.join(missing)}. See save_decision_vectors.")
    extras = {key: array for key, array in arrays.items() if key in _EXTRAS}
    arrays = {key: to_numpy(array) for key, array in arrays.items() if key not in _EXTRAS}
    _check_types(arrays)

    layer = OutputLayer(arrays["weight"], arrays["bias"])
    n_classes, width = layer.weight.shape
    check_class_count(n_classes)
    names = _as_text(arrays["class_names"])
    if len(names) != n_classes:
        raise ValueError(f"class_names has shape {names.shape}, for {n_classes} classes.")
    fields: dict[str, Any] = {key: arrays[key] for key in arrays if key.endswith("_features")}
    for key, features in fields.items():
        if features.shape[1] != width:
            raise ValueError(f"{key} has shape {features.shape}, but weight has {width} columns.")
        check_finite(features, key)
    for split in "val", "test":
        key = f"{split}_labels"
        labels = as_labels(arrays[key], len(fields[f"{split}_features"]), key)
        fields[key] = find_columns(labels, np.arange(n_classes), key)
    try:
        _check_types(extras)
        drift = _read_drift(extras, n_classes, width)
        fields |= drift | _read_inner(extras, fields | drift)
    except ValueError as error:
        warn_caller(f"The file's inner layers and drifted batches are left out: {error}")
    return DecisionVectors(layer, class_names=names, settings=_settings(arrays), **fields)


def _as_text(names: Any) -> Array:
    """Names as strings. Bytes are read as UTF-8."""
    return np.array(
        [n.decode() if isinstance(n, bytes) else str(n) for n in np.asarray(names).tolist()]
    )


def _check_types(arrays: dict[str, Array]) -> None:
    for key, array in arrays.items():
        ndim, kinds = _KEYS[key]
        if array.ndim != ndim or not array.size:
            raise ValueError(f"{key} has shape {array.shape}; it must be {ndim}-D and not empty.")
        if array.dtype.kind not in kinds:
            raise ValueError(
                f"{key} has dtype {array.dtype}. Weights and features must be floats, labels "
                "class numbers from 0, and names and settings text."
            )


def _read_drift(extras: dict[str, Array], n_classes: int, width: int) -> dict[str, Array]:
    """The fields of the drifted batches, if the file has any."""
    if "drift_features" not in extras:
        return {}
    features = extras["drift_features"]
    labels = extras.get("drift_labels", np.empty(0))
    names = _as_text(extras.get("drift_names", np.arange(len(features))))
    if features.shape != (*labels.shape, width) or len(names) != len(features):
        raise ValueError("drift_features, drift_labels and drift_names differ in shape.")
    check_finite(features, "drift_features")
    columns = find_columns(labels.ravel(), np.arange(n_classes), "drift_labels")
    labels = columns.reshape(labels.shape)
    return {"drift_features": features, "drift_labels": labels, "drift_names": names}


def _read_inner(extras: dict[str, Array], fields: dict[str, Array]) -> dict[str, Any]:
    """The fields of the inner layers, if the file has any. `fields` has each split's features."""
    if "val_inner" not in extras:
        return {}
    widths = extras.get("inner_widths", np.array(extras["val_inner"].shape[1:]))
    names = _as_text(extras.get("inner_names", ["inner"]))
    inner = {key.removesuffix("_inner"): extras[key] for key in extras if key.endswith("_inner")}
    for split, vectors in inner.items():
        features = fields.get(f"{split}_features", np.empty(0))
        if vectors.shape != (*features.shape[:-1], widths.sum()):
            raise ValueError(f"{split}_inner has shape {vectors.shape}, which does not fit.")
        check_finite(vectors, f"{split}_inner")
    if "test" not in inner or len(set(names)) != len(widths):
        raise ValueError("test_inner is missing, or inner_names does not name each width once.")
    return {"inner": inner, "inner_layers": dict(zip(names.tolist(), widths.tolist(), strict=True))}


def _settings(arrays: dict[str, Array]) -> dict[str, Any]:
    try:
        settings = json.loads(arrays["settings"].item()) if "settings" in arrays else {}
    except json.JSONDecodeError as error:
        raise ValueError(f"settings is not JSON text ({error}).") from error
    if not isinstance(settings, dict):
        raise ValueError("settings must be a JSON object, such as {}.")
    return settings

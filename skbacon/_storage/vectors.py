"""The contents of a decision-vector file, and their checks."""

import json
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from skbacon._core.arrays import Array, to_numpy
from skbacon._core.labels import as_labels, find_columns
from skbacon._core.layer import OutputLayer
from skbacon._core.limits import check_class_count
from skbacon._core.naming import public
from skbacon._core.validation import check_finite
from skbacon._core.warnings import warn_caller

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
# Release 0.1.0 ignored these, so a file that uses the names otherwise must still open.
EXTRAS = {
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
KEYS = _REQUIRED | _OPTIONAL | EXTRAS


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


def assemble(arrays: dict[str, Array]) -> DecisionVectors:
    """Check the arrays of a file, alone and against each other."""
    version = arrays.get("format_version", np.array(FORMAT_VERSION))
    if version.shape != () or version.item() != FORMAT_VERSION:
        raise ValueError(
            f"format_version is {version.tolist()!r:.40}, but this release reads "
            f"{FORMAT_VERSION}. Upgrade skbacon."
        )
    if missing := [key for key in _REQUIRED if key not in arrays]:
        raise ValueError(f"missing {', '.join(missing)}. See save_decision_vectors.")
    extras = {key: array for key, array in arrays.items() if key in EXTRAS}
    arrays = {key: to_numpy(array) for key, array in arrays.items() if key not in EXTRAS}
    _check_types(arrays)

    layer = OutputLayer(arrays["weight"], arrays["bias"])
    n_classes, width = layer.weight.shape
    check_class_count(n_classes)
    names = as_text(arrays["class_names"])
    if len(names) != n_classes:
        raise ValueError(f"class_names has shape {names.shape}, for {n_classes} classes.")
    rows: dict[str, Any] = {
        key: array for key, array in arrays.items() if key.endswith("_features")
    }
    for key, features in rows.items():
        if features.shape[1] != width:
            raise ValueError(f"{key} has shape {features.shape}, but weight has {width} columns.")
        check_finite(features, key)
    for split in "val", "test":
        key = f"{split}_labels"
        labels = as_labels(arrays[key], len(rows[f"{split}_features"]), key)
        rows[key] = find_columns(labels, np.arange(n_classes), key)
    try:
        more = _read_extras(extras, rows, n_classes)
    except ValueError as error:
        warn_caller(f"The file's inner layers and drifted batches are left out: {error}")
        more = {}
    return DecisionVectors(layer, class_names=names, settings=_settings(arrays), **rows, **more)


def as_text(names: Any) -> Array:
    """Names as strings. Bytes are read as UTF-8."""
    return np.array(
        [n.decode() if isinstance(n, bytes) else str(n) for n in np.asarray(names).tolist()]
    )


def _check_types(arrays: dict[str, Array]) -> None:
    for key, array in arrays.items():
        ndim, kinds = KEYS[key]
        if array.ndim != ndim or not array.size:
            raise ValueError(f"{key} has shape {array.shape}; it must be {ndim}-D and not empty.")
        if array.dtype.kind not in kinds:
            raise ValueError(
                f"{key} has dtype {array.dtype}. Weights and features must be floats, labels "
                "class numbers from 0, and names and settings text."
            )


def _read_extras(
    extras: dict[str, Array], rows: dict[str, Array], n_classes: int
) -> dict[str, Any]:
    _check_types(extras)
    found: dict[str, Any] = {}
    if (drift := extras.get("drift_features")) is not None:
        labels = extras.get("drift_labels", np.empty(0))
        names = as_text(extras.get("drift_names", np.arange(len(drift))))
        if drift.shape != (*labels.shape, rows["val_features"].shape[1]) or len(names) != len(
            drift
        ):
            raise ValueError("drift_features, drift_labels and drift_names differ in shape.")
        check_finite(drift, "drift_features")
        labels = find_columns(labels.ravel(), np.arange(n_classes), "drift_labels").reshape(
            labels.shape
        )
        found |= {"drift_features": drift, "drift_labels": labels, "drift_names": names}
    if "val_inner" in extras:
        widths = extras.get("inner_widths", np.array(extras["val_inner"].shape[1:]))
        names = as_text(extras.get("inner_names", ["inner"]))
        inner = {
            key.removesuffix("_inner"): extras[key] for key in extras if key.endswith("_inner")
        }
        for split, vectors in inner.items():
            features = (rows | found).get(f"{split}_features", np.empty(0))
            if vectors.shape != (*features.shape[:-1], widths.sum()):
                raise ValueError(f"{split}_inner has shape {vectors.shape}, which does not fit.")
            check_finite(vectors, f"{split}_inner")
        if "test" not in inner or len(set(names)) != len(widths):
            raise ValueError("test_inner is missing, or inner_names does not name each width once.")
        found |= {
            "inner": inner,
            "inner_layers": dict(zip(names.tolist(), widths.tolist(), strict=True)),
        }
    return found


def _settings(arrays: dict[str, Array]) -> dict[str, Any]:
    try:
        settings = json.loads(arrays["settings"].item()) if "settings" in arrays else {}
    except json.JSONDecodeError as error:
        raise ValueError(f"settings is not JSON text ({error}).") from error
    if not isinstance(settings, dict):
        raise ValueError("settings must be a JSON object, such as {}.")
    return settings

"""Save and load a calibrator with skops, which runs no code from the file."""

import io
import json
import os
import sys
import zipfile
import zlib
from importlib import import_module
from pathlib import Path
from typing import Any

from sklearn.utils.validation import check_is_fitted

import skbacon
from skbacon._core.estimator import FORMAT_VERSION, Estimator
from skbacon._core.limits import MAX_FILE_BYTES
from skbacon._core.naming import public
from skbacon._core.wrappers import innermost
from skbacon._storage.old_paths import OLD_MODULES
from skbacon._storage.stand_ins import with_stand_ins, without_stand_ins
from skbacon._storage.writing import replacing

# The archive's member that holds its version. Files from before 0.3.0 have none.
_HEADER = "skbacon.json"
# Besides skbacon's estimators, and what skops trusts by itself, a file may hold these.
_FOREIGN_DATA = {"datetime.date", "datetime.datetime", "numpy.dtype"}
_OWN_DATA = {"AbsentNetwork", "LabelledValues", "ModelScores", "OutputLayer"}
_OWN_MODULES = {"skbacon", "skbacon._stored", *OLD_MODULES}
# What zipfile and skops raise, depending on where a file is damaged.
_DAMAGE_ERRORS = (
    zipfile.BadZipFile,
    zlib.error,
    json.JSONDecodeError,
    UnicodeError,
    EOFError,
    OSError,
    RuntimeError,
    LookupError,
    TypeError,
    AttributeError,
)


@public
def save_calibrator(model: Any, path: str | os.PathLike[str], *, keep_rows: bool = False) -> None:
    """Write a fitted model without its network, to a file that runs no code when it is loaded.

    The file is a skops archive with a version. It replaces `path` only once it is whole.

    Parameters
    ----------
    model : estimator
        Any of skbacon's fitted estimators, with its adapters and decision rules, or a Pipeline
        that ends in one. A search is saved as its best estimator. The network is left out, unless
        it is an :class:`OutputLayer`. So is another library's classifier under a wrapper.
    path : str or path-like
        The file to write, by convention with the suffix ``.skops``.
    keep_rows : bool, default=False
        Whether to write the rows that an adapter keeps to go on learning. Without them it predicts
        the same. With them, guard the file as you would the data.

    Raises
    ------
    TypeError
        With the names of any parts that could not be loaded without running code.

    Examples
    --------
    >>> import tempfile
    >>> from skbacon import TemperatureScaler, load_calibrator, save_calibrator
    >>> model = TemperatureScaler().fit([[2, 0]] * 4, [0, 0, 0, 1])
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     save_calibrator(model, f"{folder}/model.skops")
    ...     load_calibrator(f"{folder}/model.skops").predict_proba([[2, 0]]).round(2)
    array([[0.75, 0.25]])
    """
    if not isinstance(innermost(model)[0], Estimator):
        raise TypeError(
            f"model must be one of skbacon's calibrators, adapters or rules, or end in one, got a "
            f"{type(model).__name__}. Save a network with its own library."
        )
    check_is_fitted(model)
    skops = _import_skops()
    with replacing(path) as draft:
        storable = with_stand_ins(model, keep_rows=keep_rows)
        skops.dump(storable, draft, compression=zipfile.ZIP_DEFLATED, compresslevel=1)
        untrusted = _list_untrusted(skops.get_untrusted_types(file=draft))
        if untrusted:
            raise TypeError(
                f"The model holds {untrusted}, which could not be loaded without running code. Run "
                "that step beforehand or move it into the network, or pickle the model."
            )
        with zipfile.ZipFile(draft, "a") as archive:
            header = {"format": FORMAT_VERSION, "release": skbacon.__version__}
            archive.writestr(_HEADER, json.dumps(header))


@public
def load_calibrator(path: str | os.PathLike[str], network: Any = None) -> Any:
    """Read a model that :func:`save_calibrator` or the command wrote, in any release so far.

    It builds only skbacon's and scikit-learn's estimators and plain data, so the file runs no
    code. A model of scores loads without torch.

    Parameters
    ----------
    path : str or path-like
        The file.
    network : object, default=None
        What the file leaves out: the network as it was given to the calibrator, a
        :class:`HoldoutCalibrator`'s ``estimator_``, or another library's classifier under a
        wrapper. None for a model of scores or of an :class:`OutputLayer`.

    Returns
    -------
    estimator
        It predicts as the saved one did. An adapter that was saved with ``keep_rows=True`` can go
        on learning.

    Raises
    ------
    ValueError
        If `network` is not the one that was calibrated. Also if the file is damaged, is from a
        later release, or holds other classes or a step that this scikit-learn cannot run.

    Examples
    --------
    >>> import tempfile
    >>> from sklearn.datasets import load_digits
    >>> from sklearn.linear_model import LogisticRegression
    >>> from skbacon import GeometricCalibrator, load_calibrator, save_calibrator
    >>> X, y = load_digits(return_X_y=True)
    >>> network = LogisticRegression(max_iter=1000).fit(X[0::3], y[0::3])
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     save_calibrator(GeometricCalibrator(network).fit(X[1::3], y[1::3]), f"{folder}/m.skops")
    ...     model = load_calibrator(f"{folder}/m.skops", network)
    >>> model.score(X[2::3], y[2::3]) > 0.9
    True
    """
    skops = _import_skops()
    with Path(path).open("rb") as file:
        try:
            _check_archive(file, path)
            file.seek(0)
            content = file.read()
            names = skops.get_untrusted_types(data=content)
            untrusted = _list_untrusted(names)
            if untrusted:
                raise ValueError(
                    f"{path} holds {untrusted}, and skbacon trusts only its own calibrators and "
                    "the installed scikit-learn's estimators. Install the versions that wrote "
                    "the file, or if you trust it, load it with skops."
                )
            model = skops.loads(content, trusted=names)
        except _DAMAGE_ERRORS as error:
            raise ValueError(
                f"{path} is truncated, damaged or not a skops file ({error}). Copy it again, "
                "or write it with save_calibrator or --save."
            ) from error
    if not isinstance(innermost(model)[0], Estimator):
        raise ValueError(
            f"{path} holds a {type(model).__name__}, and not one of skbacon's fitted calibrators."
        )
    model = without_stand_ins(model, network, path)
    check_is_fitted(model)
    return model


def _check_archive(file: io.BufferedReader, path: object) -> None:
    with zipfile.ZipFile(file) as archive:
        if sum(member.file_size for member in archive.infolist()) > MAX_FILE_BYTES:
            raise ValueError(f"{path} unpacks past the limit of {MAX_FILE_BYTES:,} bytes.")
        header = json.loads(archive.read(_HEADER)) if _HEADER in archive.namelist() else {}
    if header.get("format", 0) > FORMAT_VERSION:
        raise ValueError(
            f"{path} was written by skbacon {header['release']} in format {header['format']}, but "
            f"this release reads up to {FORMAT_VERSION}. Upgrade skbacon."
        )


def _list_untrusted(names: list[str]) -> str:
    """The first few of a file's classes and functions that are not trusted, as text."""
    return ", ".join([name for name in names if not _is_trusted(name)][:5])


def _is_trusted(name: str) -> bool:
    module, _, short = name.rpartition(".")
    if module not in _OWN_MODULES:
        return name in _FOREIGN_DATA
    # A DecisionNetClassifier is no Estimator. It is left out, as its state is a pickle.
    kind = getattr(skbacon, short, None)
    return short in _OWN_DATA or (isinstance(kind, type) and issubclass(kind, Estimator))


def _import_skops() -> Any:
    """Import ``skops.io``. It imports all of scikit-learn, so hide the parts that load torch."""
    backends = {f"sklearn.externals.array_api_compat.{name}" for name in ("torch", "dask", "cupy")}
    hidden = set() if "skops.io" in sys.modules else backends - sys.modules.keys()
    sys.modules.update(dict.fromkeys(hidden))  # type: ignore[arg-type]
    try:
        return import_module("skops.io")
    finally:
        for name in hidden:
            sys.modules.pop(name, None)

"""Save and load a calibrator with skops, which runs no code from the file."""

import zipfile
from pathlib import Path
from typing import Any

import skops.io

from skbacon._legacy.paths import OLD_CLASSES

# DecisionNetClassifier is left out: its state is a pickle, which could run anything.
_TRUSTED = {
    "skbacon._streams.layer.OutputLayer",
    "skbacon._estimators.bacon.BaconClassifier",
    "skbacon._estimators.drift_adapter.DriftAdapter",
    "skbacon._estimators.geometric.GeometricCalibrator",
    "skbacon._estimators.logit.LogitCalibrator",
    "skbacon._estimators.prior_adapter.PriorAdapter",
    "skbacon._estimators.temperature.TemperatureScaler",
    "skbacon._estimators.transformers.AngleTransformer",
    "skbacon._estimators.transformers.LogitTransformer",
    *OLD_CLASSES,
}


def save_model(model: Any, path: Path) -> None:
    """Write a fitted calibrator."""
    skops.io.dump(model, path, compression=zipfile.ZIP_DEFLATED)


def load_model(path: Path) -> Any:
    """Read a calibrator, unless the file names a class that is neither ours nor safe to skops."""
    try:
        names = skops.io.get_untrusted_types(file=path)
        if foreign := sorted(set(names) - _TRUSTED):
            raise ValueError(
                f"{path} holds {', '.join(foreign[:5])}, and --load trusts only skbacon's own "
                "calibrators. If you trust the file, load it in Python with skops."
            )
        model = skops.io.load(path, trusted=names)
    except (zipfile.BadZipFile, KeyError, TypeError, AttributeError) as error:
        raise ValueError(
            f"{path} is damaged or not a skops file ({error}). Write it with --save."
        ) from error
    if not (names and hasattr(model, "classes_") and hasattr(model, "predict_proba")):
        raise ValueError(
            f"{path} holds a {type(model).__name__}, and not one of skbacon's fitted calibrators."
        )
    return model

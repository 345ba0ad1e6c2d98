"""Fit several calibrators on the same stored outputs of a model."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import clone
from sklearn.pipeline import make_pipeline

from skbacon._calibration.bacon.classifier import BaconClassifier
from skbacon._calibration.geometric.calibrator import GeometricCalibrator
from skbacon._calibration.geometric.logit import LogitCalibrator
from skbacon._calibration.missing import LEAST_LEFTOVER, UnshownMap, fill_unshown
from skbacon._calibration.temperature import TemperatureScaler
from skbacon._calibration.transformers import AngleTransformer, LogitTransformer
from skbacon._core.arrays import Array
from skbacon._core.description import describe, to_proba
from skbacon._core.labels import Classes
from skbacon._core.layer import OutputLayer
from skbacon._core.rows import Rows, apply_steps
from skbacon._core.steps import column_steps
from skbacon._core.wrappers import empty_parameters, fill_empty
from skbacon._metrics.forecast import Forecast, read_forecast

TEMPERATURE, LOGIT, GEOMETRIC, SUBGROUP = "Temperature", "Logit", "Geometric", "Subgroup"
# The width of BACON's kernel, in degrees, that does best on most networks.
KDE_DELTA = 4


class Source(NamedTuple):
    """What the rows are the outputs of."""

    # The label of each column of the scores.
    labels: Array
    # If there is one, the rows are its decision vectors, followed by any inner layers' vectors.
    layer: OutputLayer | None = None
    inner_layers: dict[str, int] | None = None
    # If not, the kind of the scores.
    input: str = "logits"
    # Their names, in a data frame that may hold other columns too.
    columns: list[str] | None = None

    def prepare(self, calibrator: Any) -> Any:
        """A clone of an unfitted calibrator, with its empty parameters filled for these rows."""
        filled = fill_empty(clone(calibrator), classes=self.labels)
        if self.layer is None:
            return filled
        return fill_empty(filled, network=self.layer, inner_layers=self.inner_layers or ())

    def input_of(self, model: Any, X: Any) -> Any:
        """The rows as a prepared model takes them: with other columns only if it reads them."""
        if self.columns and "features" not in model.get_params():
            return X[self.columns]
        if self.layer is None or not self.inner_layers:
            return X
        values = model.get_params().items()
        reads_inner = any(key.endswith("inner_layers") and value for key, value in values)
        return X if reads_inner else X[:, : self.layer.weight.shape[1]]

    def raw_forecast(self, X: Any, y: Array) -> Forecast:
        """What the model itself says."""
        classes, is_proba = (
            Classes.of_columns(self.labels),
            self.layer is None and self.input == "proba",
        )
        if self.layer is None:
            scores = np.asarray(X[self.columns] if self.columns else X, np.float64).reshape(
                len(y), -1
            )
        else:
            scores = LogitTransformer(self.layer).fit_transform(X[:, : self.layer.weight.shape[1]])
        scores = apply_steps(column_steps(classes, self.input), Rows(scores)).scores
        if self.input == "log_proba":  # A label that is not shown would cost an infinite loss.
            scores = fill_unshown(
                UnshownMap(threshold=-np.inf, least_leftover=LEAST_LEFTOVER, offset=0), scores
            )
        proba = scores / scores.sum(1, keepdims=True) if is_proba else to_proba(scores)
        return read_forecast(y, proba, classes.labels)

    def forecast(self, model: Any, X: Any, y: Array) -> Forecast:
        """What a fitted model says."""
        return read_forecast(y, model.predict_proba(self.input_of(model, X)), model.classes_)


def score_calibrators(kind: str) -> dict[str, Any]:
    """Those that need only scores, from the simplest on."""
    return {TEMPERATURE: TemperatureScaler(input=kind), LOGIT: LogitCalibrator(input=kind)}


def network_calibrators() -> dict[str, Any]:
    """One of each kind that takes a network, from the simplest on."""
    return {
        TEMPERATURE: make_pipeline(LogitTransformer(), TemperatureScaler()),
        "BACON": make_pipeline(AngleTransformer(), BaconClassifier()),
        "BACON (kde)": make_pipeline(
            AngleTransformer(), BaconClassifier(density="kde", delta=KDE_DELTA)
        ),
        GEOMETRIC: GeometricCalibrator(),
    }


def wants_inner_layers(calibrators: Mapping[str, Any]) -> bool:
    """Whether any calibrator leaves its inner layers to be filled."""
    return any(empty_parameters(each, "inner_layers") for each in calibrators.values())


def can_adapt(model: Any) -> bool:
    """Whether DriftAdapter takes this model."""
    return describe(model).can_adapt

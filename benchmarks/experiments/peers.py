"""Other libraries' methods, and published baselines, that more than one benchmark runs."""

import sys
from functools import cache
from importlib import import_module
from typing import Any, Self

import numpy as np
from scipy.special import logit, softmax
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.calibration import CalibratedClassifierCV
from sklearn.frozen import FrozenEstimator

from benchmarks import Array

_MODULES = {
    "scikit-learn": "sklearn.calibration",
    "probmetrics": "probmetrics.calibrators",
    "netcal": "netcal.scaling",
}
# Each row's library and method.
_CALIBRATORS = {
    "scikit-learn temperature": ("scikit-learn", "temperature"),
    "scikit-learn sigmoid": ("scikit-learn", "sigmoid"),
    "scikit-learn isotonic": ("scikit-learn", "isotonic"),
    "probmetrics matrix": ("probmetrics", "logistic"),
    "probmetrics vector": ("probmetrics", "svs"),
    "netcal temperature": ("netcal", "temperature"),
}
# With two classes, scikit-learn's sigmoid is Platt scaling.
_BINARY_CALIBRATORS = {
    "probmetrics beta": ("probmetrics", "beta"),
    "probmetrics quadratic": ("probmetrics", "quadratic-scaling"),
}
# The thresholds that MAPIE tries by default.
MAPIE_GRID = np.linspace(0, 0.99, 100)


def peer_calibrators(*, binary: bool = False) -> dict[str, "Peer"]:
    """The calibrators whose library loads. `binary` adds those that take only two classes."""
    wanted = _CALIBRATORS | _BINARY_CALIBRATORS if binary else _CALIBRATORS
    return {
        name: Peer(library, method)
        for name, (library, method) in wanted.items()
        if try_import(_MODULES[library])
    }


@cache
def try_import(module: str) -> Any:
    """A peer's module. If it cannot be imported, say so and return None."""
    try:
        return import_module(module)
    except Exception as error:  # A library that is older than torch fails in many ways.
        print(f"Skipping {module}, which cannot be loaded: {error!r}", file=sys.stderr)
        return None


class Peer(ClassifierMixin, BaseEstimator):
    """One library's calibrator of logits, in float64: netcal's does nothing in float32."""

    def __init__(self, library: str, method: str) -> None:
        self.library = library
        self.method = method

    def fit(self, X: Array, y: Array) -> Self:
        self.classes_ = np.arange(X.shape[1])
        module = import_module(_MODULES[self.library])
        if self.library == "scikit-learn":
            self.model_ = fit_scikit_learn(self.method, self._input(X), y)
        elif self.library == "probmetrics":
            self.model_ = module.get_calibrator(self.method).fit(self._input(X), y)
        else:
            self.model_ = module.TemperatureScaling().fit(self._input(X), y, tensorboard=False)
        return self

    def predict_proba(self, X: Array) -> Array:
        if self.library != "netcal":
            return self.model_.predict_proba(self._input(X))
        proba = self.model_.transform(self._input(X))
        return np.c_[1 - proba, proba] if proba.ndim == 1 else proba

    def _input(self, logits: Array) -> Array:
        logits = logits.astype(np.float64)
        if self.library != "scikit-learn":
            return softmax(logits, axis=1)
        if self.method == "temperature":
            return logits
        # One class against the rest does far better on log-odds than on raw logits.
        return logit(softmax(logits, axis=1).clip(1e-300, 1 - 1e-16))


def fit_scikit_learn(method: str, logits: Array, y: Array) -> CalibratedClassifierCV:
    """Fit scikit-learn's calibrator. A frozen model needs no folds, so it gets just one."""
    rows = np.arange(len(y))
    frozen = FrozenEstimator(_GivenLogits().fit(logits))
    return CalibratedClassifierCV(frozen, method=method, cv=[(rows, rows)]).fit(logits, y)


class _GivenLogits(ClassifierMixin, BaseEstimator):
    """A classifier whose input is its logits."""

    def fit(self, X: Array, y: object = None) -> Self:
        self.classes_ = np.arange(X.shape[1])
        return self

    def decision_function(self, X: Array) -> Array:
        return X[:, 1] - X[:, 0] if X.shape[1] == 2 else X

    def predict(self, X: Array) -> Array:
        return X.argmax(1)


class GivenProbabilities(ClassifierMixin, BaseEstimator):
    """A fitted classifier whose input is its probabilities, so that they are computed once."""

    def __init__(self, n_classes: int) -> None:
        self.n_classes = n_classes
        self.classes_ = np.arange(n_classes)

    def fit(self, proba: Array, y: Array) -> Self:
        return self

    def predict_proba(self, proba: Array) -> Array:
        return proba

    def predict(self, proba: Array) -> Array:
        return proba.argmax(1)


def mapie_threshold(
    risk: Array, y: Array, bound: str, level: float, confidence: float, **options: object
) -> float:
    """MAPIE's threshold for a recall or a precision. If none passes, flag all rows or none."""
    from mapie.risk_control import BinaryClassificationController  # Few benchmarks need it.

    controller = BinaryClassificationController(
        lambda each: np.c_[1 - each, each], bound, level, confidence, **options
    )
    threshold = controller.calibrate(risk, y).best_predict_param
    if threshold is None:
        return 0 if bound == "recall" else np.inf
    return float(threshold)


def atc_accuracy(proba: Array, proba_cal: Array, y_cal: Array) -> float:
    """Estimate the accuracy of `proba` by average thresholded confidence (Garg et al., 2022).

    As many calibration rows lie under the threshold as are wrong. The estimate is the share of the
    new rows that lie above it.
    """
    threshold = np.quantile(proba_cal.max(1), np.mean(proba_cal.argmax(1) != y_cal))
    return float(np.mean(proba.max(1) > threshold))

"""Other libraries' calibrators, as classifiers of logits."""

import sys
from functools import cache
from importlib import import_module
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from scipy.special import logit, softmax
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.calibration import CalibratedClassifierCV
from sklearn.frozen import FrozenEstimator

_MODULES = {
    "scikit-learn": "sklearn.calibration",
    "probmetrics": "probmetrics.calibrators",
    "netcal": "netcal.scaling",
}


@cache
def load(module: str) -> Any:
    """A peer's module. If it cannot be imported, say so and return None."""
    try:
        return import_module(module)
    except Exception as error:  # A library that is older than torch fails in many ways.
        print(f"Skipping {module}, which cannot be loaded: {error!r}", file=sys.stderr)
        return None


class _Logits(ClassifierMixin, BaseEstimator):
    """A classifier whose input is its own output."""

    def fit(self, X: NDArray[Any], y: object = None) -> Self:
        self.classes_ = np.arange(X.shape[1])
        return self

    def decision_function(self, X: NDArray[Any]) -> NDArray[Any]:
        return X[:, 1] - X[:, 0] if X.shape[1] == 2 else X

    def predict(self, X: NDArray[Any]) -> NDArray[Any]:
        return X.argmax(1)


def scikit_learn(method: str, logits: NDArray[Any], y: NDArray[Any]) -> CalibratedClassifierCV:
    """Fit scikit-learn's calibrator. A frozen model needs no folds, so it gets just one."""
    every = np.arange(len(y))
    frozen = FrozenEstimator(_Logits().fit(logits))
    return CalibratedClassifierCV(frozen, method=method, cv=[(every, every)]).fit(logits, y)


class Peer(ClassifierMixin, BaseEstimator):
    """One library's method, in float64: netcal's does nothing in float32."""

    def __init__(self, library: str, method: str) -> None:
        self.library = library
        self.method = method

    def fit(self, X: NDArray[Any], y: NDArray[Any]) -> Self:
        self.classes_ = np.arange(X.shape[1])
        module = load(_MODULES[self.library])
        if self.library == "scikit-learn":
            self.model_ = scikit_learn(self.method, self._input(X), y)
        elif self.library == "probmetrics":
            self.model_ = module.get_calibrator(self.method).fit(self._input(X), y)
        else:
            self.model_ = module.TemperatureScaling().fit(self._input(X), y, tensorboard=False)
        return self

    def predict_proba(self, X: NDArray[Any]) -> NDArray[Any]:
        if self.library != "netcal":
            return self.model_.predict_proba(self._input(X))
        proba = self.model_.transform(self._input(X))
        return np.c_[1 - proba, proba] if proba.ndim == 1 else proba

    def _input(self, logits: NDArray[Any]) -> NDArray[Any]:
        logits = logits.astype(np.float64)
        if self.library != "scikit-learn":
            return softmax(logits, axis=1)
        if self.method == "temperature":
            return logits
        # One class against the rest does far better on log-odds than on raw logits.
        return logit(softmax(logits, axis=1).clip(1e-300, 1 - 1e-16))


def _loadable(peers: dict[str, Peer]) -> dict[str, Peer]:
    return {name: peer for name, peer in peers.items() if load(_MODULES[peer.library])}


PEERS = _loadable(
    {
        "scikit-learn temperature": Peer("scikit-learn", "temperature"),
        "scikit-learn sigmoid": Peer("scikit-learn", "sigmoid"),
        "scikit-learn isotonic": Peer("scikit-learn", "isotonic"),
        "probmetrics matrix": Peer("probmetrics", "logistic"),
        "probmetrics vector": Peer("probmetrics", "svs"),
        "netcal temperature": Peer("netcal", "temperature"),
    }
)
# With two classes, scikit-learn's sigmoid is Platt scaling.
BINARY_PEERS = _loadable(
    {
        "probmetrics beta": Peer("probmetrics", "beta"),
        "probmetrics quadratic": Peer("probmetrics", "quadratic-scaling"),
    }
)

"""Calibrate and score one seed, as the paper does and beyond."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.special import softmax
from sklearn.metrics import log_loss
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.pipeline import make_pipeline

import skbacon
from skbacon import BaconClassifier, DecisionVectors, PriorAdapter

COLUMNS = ["network", "seed", "method", "tilt", "label", "metric", "value"]
CLASSES = np.arange(10)
# The paper's K − 1 bins.
BINNING = {"labels": CLASSES, "n_bins": len(CLASSES) - 1, "one_vs_rest": True}
DELTAS = [0.1, 0.45, 1, 2, 5, 10]
# Wrong shares are the true ones raised to these powers: 0 is uniform, and -1 reversed.
TILTS = [-1, -0.5, 0, 0.5, 1, 1.5, 2, 3]

SOFTMAX = "Softmax"
TEMPERATURE = "Temperature"
UNWEIGHTED = "BACON, unweighted"
WEIGHTED = "BACON, weighted"
RIVAL = "Temperature, true shares"
PAPERS_METHODS = [SOFTMAX, TEMPERATURE, UNWEIGHTED, WEIGHTED]


class Shared(NamedTuple):
    """What the held-out seed chooses for the others."""

    delta: float
    scaler: skbacon.TemperatureScaler


def choose(data: DecisionVectors) -> Shared:
    """Choose δ and the temperature within one seed's validation rows."""
    X = data.val_features
    y = data.val_labels
    to_logits = skbacon.LogitTransformer(data.output_layer).fit(X)

    def neg_ece(model: Any, X: NDArray[Any], y: NDArray[Any]) -> float:
        confidence = skbacon.predict_confidence(model, X)
        predicted = to_logits.transform(X).argmax(1)
        return -skbacon.expected_calibration_error(y, confidence, y_pred=predicted, **BINNING)

    bacon = BaconClassifier(normalize="tempered", priors="uniform", classes=CLASSES)
    search = GridSearchCV(
        make_pipeline(skbacon.AngleTransformer(data.output_layer, use_bias=False), bacon),
        {"baconclassifier__delta": DELTAS},
        scoring=neg_ece,
        cv=KFold(5),
        refit=False,
        error_score="raise",
        n_jobs=1,
    ).fit(X, y)
    scaler = skbacon.TemperatureScaler(classes=CLASSES).fit(to_logits.transform(X), y)
    return Shared(DELTAS[search.best_index_], scaler)


def stored_choice(results: pd.DataFrame) -> Shared | None:
    """The same, from one network's results, if they hold it."""
    values = results.groupby("metric")["value"].first()
    if "delta" not in values:
        return None
    # Any fit sets the classes up, and the temperature is then replaced.
    scaler = skbacon.TemperatureScaler().fit(2 * np.eye(10)[[*CLASSES, 1]], [*CLASSES, 0])
    scaler.temperature_ = values["temperature"]
    return Shared(values["delta"], scaler)


class Seed:
    """One trained network, and each method's confidences on its test rows."""

    def __init__(self, data: DecisionVectors, shared: Shared) -> None:
        self.data = data
        self.shared = shared
        to_angles = skbacon.AngleTransformer(data.output_layer, use_bias=False)
        self.val_angles = to_angles.fit_transform(data.val_features)
        self.angles = to_angles.transform(data.test_features)
        self.logits = skbacon.LogitTransformer(data.output_layer).fit_transform(data.test_features)
        self.predicted = self.logits.argmax(1)
        self.shares = np.bincount(data.test_labels, minlength=len(CLASSES))

    def bacon(self, priors: Any, normalize: str = "tempered") -> BaconClassifier:
        model = BaconClassifier(
            delta=self.shared.delta, normalize=normalize, priors=priors, classes=CLASSES
        )
        return model.fit(self.val_angles, self.data.val_labels)

    def temperature(self, priors: Any) -> NDArray[Any]:
        """Temperature scaling under `priors`; None estimates them. Training is balanced."""
        adapter = PriorAdapter(self.shared.scaler, priors=priors, source_priors="uniform")
        adapter.set_params(priors=adapter.fit(self.logits).estimated_priors_)
        return adapter.fit().predict_proba(self.logits)

    def papers_methods(self) -> dict[str, NDArray[Any]]:
        return {
            SOFTMAX: softmax(self.logits.astype(float), axis=1),
            TEMPERATURE: self.shared.scaler.predict_proba(self.logits),
            UNWEIGHTED: self.bacon("uniform").predict_confidence(self.angles),
            WEIGHTED: self.bacon(self.shares).predict_confidence(self.angles),
        }

    def further_methods(self) -> dict[str, NDArray[Any]]:
        data = self.data
        X = self.data.test_features
        geometric = skbacon.GeometricCalibrator(data.output_layer, classes=CLASSES)
        estimated = PriorAdapter(geometric.fit(data.val_features, data.val_labels)).fit(X)
        told = PriorAdapter(geometric, priors=self.shares).fit()
        return {
            "BACON, estimated shares": self.bacon(estimated.priors_).predict_confidence(
                self.angles
            ),
            "Tempered BACON": self.bacon("uniform").predict_proba(self.angles),
            "Tempered BACON, true shares": self.bacon(self.shares).predict_proba(self.angles),
            "Combined BACON": self.bacon("uniform", "combined").predict_proba(self.angles),
            "Combined BACON, true shares": self.bacon(self.shares, "combined").predict_proba(
                self.angles
            ),
            RIVAL: self.temperature(self.shares),
            "Temperature, estimated shares": self.temperature(None),
            "Geometric": geometric.predict_proba(X),
            "Geometric, true shares": told.predict_proba(X),
            "Geometric, estimated shares": estimated.predict_proba(X),
        }

    def overall(self, confidence: NDArray[Any]) -> dict[str, float]:
        y = self.data.test_labels
        top = BINNING | {"y_pred": self.predicted}
        bins = skbacon.calibration_table(y, confidence, **top)
        scores = {
            "ece": skbacon.expected_calibration_error(y, confidence, **top),
            "ace": skbacon.adaptive_calibration_error(y, confidence, **BINNING),
            "mce": skbacon.maximum_calibration_error(y, confidence, **top),
            "mce_count": bins["count"][(bins["accuracy"] - bins["confidence"]).abs().idxmax()],
            "accuracy": np.mean(confidence.argmax(1) == y),
        }
        if np.allclose(confidence.sum(1), 1, atol=1e-9, rtol=0):  # The paper's BACON has none.
            scores["log_loss"] = log_loss(y, confidence, labels=CLASSES)
        return scores

    def by_class(self, confidence: NDArray[Any]) -> dict[str, pd.Series]:
        y = self.data.test_labels
        options = BINNING | {"per_class": True}
        return {
            "ece": skbacon.expected_calibration_error(
                y, confidence, y_pred=self.predicted, **options
            ),
            "ace": skbacon.adaptive_calibration_error(y, confidence, **options),
            "network_accuracy": pd.Series(self.predicted == y).groupby(y).mean(),
        }


def score(data: DecisionVectors, shared: Shared) -> pd.DataFrame:
    """One seed's rows of results.csv."""
    where = data.settings["network"], data.settings["seed"]
    rows = pd.DataFrame([(*where, *row) for row in _rows(Seed(data, shared))], columns=COLUMNS)
    return rows.astype({"tilt": float})


def _rows(seed: Seed) -> Iterator[tuple[Any, ...]]:
    for method, confidence in (seed.papers_methods() | seed.further_methods()).items():
        for metric, value in seed.overall(confidence).items():
            yield method, None, None, metric, value
        for metric, values in seed.by_class(confidence).items() if method in PAPERS_METHODS else ():
            for label, value in values.items():
                yield method, None, seed.data.class_names[label], metric, value
    yield UNWEIGHTED, None, None, "delta", seed.shared.delta
    yield TEMPERATURE, None, None, "temperature", seed.shared.scaler.temperature_
    for tilt in TILTS:
        wrong = seed.shares ** float(tilt)
        weighted = seed.bacon(wrong).predict_confidence(seed.angles)
        for method, confidence in ((WEIGHTED, weighted), (RIVAL, seed.temperature(wrong))):
            for metric, value in seed.overall(confidence).items():
                yield method, tilt, None, metric, value

"""A warning points at the user's call, however deep in skbacon it arose."""

import numpy as np
import pytest

from skbacon import BaconClassifier, GeometricCalibrator, OutputLayer, TemperatureScaler
from skbacon import expected_calibration_error as ece

X = np.random.default_rng(0).normal(size=(60, 3))
RIGHT = X.argmax(1)


@pytest.mark.filterwarnings("ignore::UserWarning")  # The others that the same call gives.
@pytest.mark.parametrize(
    ("call", "y", "cause"),
    [
        (TemperatureScaler().fit, RIGHT, "row is right"),
        (TemperatureScaler().fit, X.argmin(1), "label order"),
        (lambda X, y: TemperatureScaler().fit(X[:, 0], y), X[:, 0] < 0, "y == event"),
        (TemperatureScaler().fit, np.arange(60) % 2 + 1, "lack 0"),
        (GeometricCalibrator(OutputLayer(np.eye(3))).fit, RIGHT, "row is right"),
        (GeometricCalibrator(OutputLayer(np.eye(3))).fit, X.argmin(1), "label order"),
        (GeometricCalibrator(OutputLayer(np.eye(3))).fit, RIGHT.clip(0, 1), "no calibration rows"),
        (lambda X, y: BaconClassifier().fit(90 - X, y), RIGHT.clip(1), "fewer than 3"),
        (lambda X, y: ece(y, np.full(X.shape, 1 / 3)), RIGHT.clip(1), "lack 0"),
    ],
)
def test_warnings_name_the_callers_file(call, y, cause):
    with pytest.warns(UserWarning, match=cause) as caught:
        call(X, y)
    assert {warning.filename for warning in caught} == {__file__}

"""A network that cannot be run as it was passed."""

import subprocess
import sys

import numpy as np
import pytest
from sklearn.exceptions import NotFittedError
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from skorch import NeuralNetClassifier
from torch import nn

from skbacon import AngleTransformer, DecisionNetClassifier, GeometricCalibrator

X = np.eye(4, dtype=np.float32)
Y = [0, 1, 0, 1]


@pytest.mark.parametrize("kind", [AngleTransformer, GeometricCalibrator])
@pytest.mark.parametrize(
    "network",
    [
        NeuralNetClassifier(nn.Linear(4, 2)),
        DecisionNetClassifier(nn.Linear(4, 2)),
        MLPClassifier(),
        make_pipeline(StandardScaler(), DecisionNetClassifier(nn.Linear(4, 2))),
    ],
)
def test_an_unfitted_network_points_to_holdout(kind, network):
    with pytest.raises(NotFittedError, match=r"is not fitted.*HoldoutCalibrator"):
        kind(network).fit(X, Y)


def test_a_missing_network_points_to_holdout():
    with pytest.raises(ValueError, match=r"has no network.*HoldoutCalibrator"):
        AngleTransformer().fit(X, Y)


def test_without_torch_the_error_names_the_one_name_that_needs_it():
    script = """
import sys

class NoTorch:
    def find_spec(self, name, path, target=None):
        if name == "torch":
            raise ModuleNotFoundError("No module named 'torch'", name=name)

sys.meta_path.insert(0, NoTorch())
import skbacon
for name in skbacon.__all__:
    try:
        getattr(skbacon, name)
    except ModuleNotFoundError as error:
        print(error)
"""
    lines = subprocess.check_output([sys.executable, "-c", script], text=True).splitlines()
    assert len(lines) == 1
    assert lines[0].startswith("skbacon.DecisionNetClassifier needs torch.")

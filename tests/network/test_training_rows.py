"""Nothing is calibrated on the rows that a DecisionNetClassifier was trained on."""

import pickle

import pytest
import torch
from sklearn.datasets import make_classification
from sklearn.pipeline import make_pipeline
from torch.utils.data import DataLoader, TensorDataset

from skbacon import (
    AngleTransformer,
    BaconClassifier,
    DecisionNetClassifier,
    GeometricCalibrator,
    SetPredictor,
)

X, Y = make_classification(600, random_state=0)


@pytest.fixture(scope="module")
def net():
    torch.manual_seed(0)
    module = torch.nn.Sequential(torch.nn.Linear(20, 8), torch.nn.ReLU(), torch.nn.Linear(8, 2))
    net = DecisionNetClassifier(module, max_epochs=2, lr=0.5, verbose=0)
    return pickle.loads(pickle.dumps(net.fit(X[:200], Y[:200])))


@pytest.mark.parametrize(
    "build",
    [
        GeometricCalibrator,
        SetPredictor,
        lambda net: make_pipeline(AngleTransformer(net), BaconClassifier()),
        lambda net: SetPredictor(GeometricCalibrator(net).fit(X[400:], Y[400:])),
    ],
)
def test_training_rows_are_refused_and_others_are_not(net, build):
    model = build(net).fit(X[200:400], Y[200:400])
    with pytest.raises(ValueError, match="rows that the network was trained on"):
        model.fit(X[100:300], Y[100:300])


def test_they_are_recognised_in_a_loader_but_may_be_transformed(net):
    dataset = TensorDataset(torch.tensor(X[:200]).float(), torch.tensor(Y[:200]))
    with pytest.raises(ValueError, match="trained on"):
        GeometricCalibrator(net).fit(DataLoader(dataset, 32, shuffle=True))
    assert AngleTransformer(net).fit_transform(X[:200]).shape == (200, 2)

"""A saved calibrator gives none of its calibration rows back."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.spatial.distance import cdist
from sklearn.datasets import load_diabetes
from sklearn.linear_model import LogisticRegression

from skbacon import GeometricCalibrator, load_calibrator, save_calibrator
from skbacon._calibration.geometric.predict import whitened_directions

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
X, PROGRESSION = load_diabetes(return_X_y=True)
Y = (PROGRESSION > 140).astype(int)


def saved(model, path, network=None):
    save_calibrator(model, path / "model.skops")
    return load_calibrator(path / "model.skops", network)


def solve(layer, points):
    """The vectors that have these whitened directions. Each lies on a unit sphere before that."""
    space = layer["space"]
    axes = np.r_[space["axes"], space["constant_along_axes"][None] / space["constant"]]
    rays = points @ np.linalg.inv(layer["references"]["whitening"])
    along = rays @ space["centre"]
    squares = np.square(rays).sum(1)
    reach = (
        np.sqrt(along**2 + squares * (1 - space["centre"] @ space["centre"])) - along
    ) / squares
    unit = (space["centre"] + reach[:, None] * rays) @ axes.T
    return unit[:, :-1] / unit[:, -1:] * space["constant"]


def test_no_patient_can_be_solved_from_the_references(tmp_path):
    network = LogisticRegression(C=100).fit(X[::2], Y[::2])
    state = saved(GeometricCalibrator(network).fit(X[1::2], Y[1::2]), tmp_path, network)._map
    layer = state["layers"]["decision"]
    # The attack works: it would solve every row that was stored singly.
    assert_allclose(solve(layer, whitened_directions(state, X[1::2])), X[1::2], atol=1e-6)

    solved = solve(layer, layer["references"]["points"])
    assert len(solved) <= len(X[1::2]) / 5
    between_patients = np.sort(cdist(X[1::2], X[1::2]), axis=1)[:, 1]
    assert cdist(solved, X[1::2]).min() > np.median(between_patients) / 4


def test_a_lone_row_of_a_class_is_in_no_mean(tmp_path):
    y = Y.copy()
    y[:2] = 2
    network = LogisticRegression(C=100).fit(X[::2], y[::2])
    moved = X[1::2].copy()
    moved[0] += 0.05
    first, second = (
        saved(GeometricCalibrator(network).fit(rows, y[1::2]), tmp_path, network)
        for rows in (X[1::2], moved)
    )
    assert_allclose(first._reference["means"]["decision"], second._reference["means"]["decision"])
    for model in first, second:
        layer = model._map["layers"]["decision"]
        assert layer["references"]["sizes"][2] == 0
        assert not layer["references"]["means"][2].any()
        # The centre is that of the other classes, so nothing is left over to solve for.
        assert_allclose(np.bincount(y[1::2]) @ layer["references"]["means"], 0, atol=1e-6)

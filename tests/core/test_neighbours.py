import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.neighbors import NearestNeighbors

from skbacon._core.arrays import directions
from skbacon._core.neighbours import main_axes, nearest_points, neighbour_weights


def test_the_nearest_points_are_scikit_learns():
    queries, points = np.split(directions(np.random.default_rng(0).normal(size=(60, 5))), [10])
    distances, expected = NearestNeighbors(metric="cosine").fit(points).kneighbors(queries, 3)
    nearest, gaps = nearest_points(queries, points, 3)
    assert_array_equal(np.sort(nearest), np.sort(expected))
    assert_allclose(np.sort(gaps), distances)


def test_weights_fall_to_zero_at_the_last_neighbour():
    cosines = np.array([[0.5, 0.9, -np.inf, 0.1, 0.7]])
    assert_allclose(neighbour_weights(cosines, 4), [[0.4, 0.8, 0, 0, 0.6]])
    assert_allclose(neighbour_weights(cosines, 4, n_equal=2), [[0.4, 0.6, 0, 0, 0.6]])
    assert_allclose(neighbour_weights(cosines, 5), [[1.5, 1.9, 0, 1.1, 1.7]])


@pytest.mark.parametrize("width", [10, 100])
def test_the_main_axes_are_the_singular_vectors(width):
    rows = np.random.default_rng(0).normal(size=(300, width)) * 0.5 ** np.arange(width)
    expected = np.linalg.svd(rows, full_matrices=False)[2][:4]
    assert_allclose(np.abs(expected @ main_axes(rows, 4)), np.eye(4), atol=0.05)

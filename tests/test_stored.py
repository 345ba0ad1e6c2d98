"""What earlier releases stored still opens, with the same results."""

import gzip
import pickle
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import skbacon

FIXTURES = Path(__file__).parent / "fixtures"


def test_this_release_has_its_fixtures():
    assert len(list((FIXTURES / skbacon.__version__).iterdir())) == 8


@pytest.mark.parametrize("path", sorted(FIXTURES.glob("*/*.pkl.gz")), ids=lambda path: path.name)
def test_pickles(path):
    model, inputs, results = pickle.loads(gzip.decompress(path.read_bytes()))
    assert results
    for method, expected in results.items():
        compare = assert_array_equal if method == "predict" else assert_allclose
        compare(getattr(model, method)(inputs), expected)


@pytest.mark.parametrize(
    "path", sorted(FIXTURES.glob("*/vectors.npz")), ids=lambda path: path.parent.name
)
def test_decision_vectors(path):
    data = skbacon.load_decision_vectors(path)
    with np.load(path) as stored:
        for key in ("val_features", "val_labels", "test_features", "test_labels", "class_names"):
            assert_array_equal(getattr(data, key), stored[key])
        assert data.output_layer == skbacon.OutputLayer(stored["weight"], stored["bias"])
    assert data.settings == {"seed": 0}

import io
import zipfile

import numpy as np
import pytest
import torch
from numpy.testing import assert_array_equal
from torch import nn

from skbacon import load_decision_vectors, save_decision_vectors
from skbacon._storage import vectors

NAMES = np.array(["d", "c", "b", "a"])


@pytest.fixture
def path(problem, tmp_path):
    layer, X, y, X_test, y_test = problem
    path = tmp_path / "vectors.npz"
    options = {"classes": NAMES, "X_foreign": -X, "settings": {"seed": 3}}
    save_decision_vectors(path, layer, X, NAMES[y], X_test, NAMES[y_test], **options)
    return path


def rewrite(path, **changes):
    with np.load(path) as file:
        arrays = dict(file) | changes
    np.savez(path, **{key: value for key, value in arrays.items() if value is not None})


def test_round_trip(problem, path):
    data = load_decision_vectors(path)
    assert data.val_features.dtype == data.output_layer.weight.dtype == np.float32
    assert_array_equal(data.foreign_features, -problem.X.astype("f4"))
    assert_array_equal(data.test_labels, problem.y_test)
    assert_array_equal(data.class_names, NAMES)
    assert data.settings == {"seed": 3}
    assert list(path.parent.iterdir()) == [path]


@pytest.mark.parametrize("dtype", ["f2", "f8", ">f4", np.longdouble])
def test_any_float_dtype_and_no_optional_keys(problem, path, dtype):
    rewrite(path, val_features=problem.X.astype(dtype), settings=None, format_version=None)
    assert_array_equal(load_decision_vectors(path).val_features, problem.X.astype(dtype))


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"bias": None}, "missing bias"),
        ({"bias": np.zeros(3)}, "bias has shape"),
        ({"val_features": np.zeros((600, 5))}, "val_features has shape"),
        ({"test_features": np.zeros((0, 16))}, "not empty"),
        ({"val_features": np.full((600, 16), np.nan)}, "NaN"),
        ({"val_labels": np.zeros(5, int)}, "5 labels in val_labels"),
        ({"val_labels": np.full(600, 4)}, "unknown labels"),
        ({"class_names": np.array(["a"])}, "class_names"),
        ({"class_names": NAMES.astype(object)}, "pickled"),
        ({"settings": "{"}, "JSON"),
        ({"format_version": 2}, "Upgrade"),
    ],
)
def test_bad_contents_get_one_line(path, changes, cause):
    rewrite(path, **changes)
    with pytest.raises(ValueError, match=cause) as error:
        load_decision_vectors(path)
    assert "\n" not in str(error.value)


@pytest.mark.parametrize("kept", [0, 10, 5000, -1])
def test_truncated(path, kept):
    path.write_bytes(path.read_bytes()[:kept])
    with pytest.raises(ValueError, match="truncated"):
        load_decision_vectors(path)


def test_a_header_that_claims_terabytes_allocates_nothing(path):
    rewrite(path, weight=None)
    header = io.BytesIO()
    claim = {"descr": "<f4", "fortran_order": False, "shape": (10**6, 10**6)}
    np.lib.format.write_array_header_1_0(header, claim)
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr("weight.npy", header.getvalue())
    with pytest.raises(ValueError, match="too short"):
        load_decision_vectors(path)


def test_a_file_that_unpacks_past_the_limit(path, monkeypatch):
    np.savez_compressed(path, val_features=np.zeros((1000, 1000)))
    monkeypatch.setattr(vectors, "MAX_FILE_BYTES", 10 * path.stat().st_size)
    with pytest.raises(ValueError, match="past the limit"):
        load_decision_vectors(path)


def test_a_failed_save_keeps_the_old_file(problem, path):
    before = path.read_bytes()
    with pytest.raises(ValueError, match="Inconsistent"):
        save_decision_vectors(path, problem.layer, problem.X, problem.y[1:], problem.X, problem.y)
    assert path.read_bytes() == before


def test_inner_layers_and_drifted_batches(tmp_path):
    network = nn.Sequential(nn.Linear(5, 6), nn.Tanh(), nn.Linear(6, 4), nn.Linear(4, 2))
    X, y = torch.randn(20, 5), np.arange(20) % 2
    names = ["é".encode(), b"b"]
    save_decision_vectors(
        path := tmp_path / "deep.npz",
        *(network, X, y, X, y),
        class_names=names,
        inner_layers=["1"],
        drifted={"doubled": (2 * X[:8], y[:8])},
    )
    data = load_decision_vectors(path)
    with torch.no_grad():
        expected = torch.cat([network[:3](2 * X[:8]), network[:2](2 * X[:8])], 1)
    np.testing.assert_allclose(data.inputs("drift"), expected[None], atol=1e-6)
    assert (data.inner_layers, data.drift_names.tolist()) == ({"1": 6}, ["doubled"])
    assert data.class_names.tolist() == ["é", "b"]

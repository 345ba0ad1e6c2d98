import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import sparse
from scipy.special import softmax
from sklearn.datasets import load_iris
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from skbacon import AngleTransformer, LogitTransformer, OutputLayer, decision_vectors
from tests import oracle

IDENTITY = OutputLayer(np.eye(2))


def angles(layer, X):
    return AngleTransformer(layer).fit_transform(X)


def test_plain_angles_are_signed_and_ignore_the_bias():
    layer = OutputLayer(np.eye(2), [5, -9])
    expected = [[53.1301, 36.8699], [126.8699, 36.8699], [90, 90]]
    assert_allclose(angles(layer, [[3, 4], [-3, 4], [0, 0]]), expected, atol=1e-4)


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8"])
def test_rounding_past_one(dtype):
    rows = np.array([[1, 1, 1], [-1, -1, -1]], dtype)
    assert_allclose(angles(OutputLayer(rows), rows), [[0, 180], [180, 0]], atol=2e-5)


@pytest.mark.parametrize(("dtype", "error"), [("f4", 1e-4), ("f8", 1e-10)])
def test_angles_match_the_oracle(problem, dtype, error):
    found = angles(problem.layer, problem.X.astype(dtype))
    assert found.dtype == dtype
    assert_allclose(found, oracle.angles(problem.X, problem.layer.weight), atol=error, rtol=0)


@given(st.integers(-30, 30))
def test_rescaled_vectors_have_the_same_angles(problem, power):
    scaled = (problem.X * 10.0**power).astype("f4")
    assert_allclose(angles(problem.layer, scaled), problem.angles, atol=1e-4)


@pytest.mark.parametrize(
    ("weight", "bias", "cause"),
    [
        ([[1, 2], [0, 0]], None, "Row 1 .* zeros"),
        ([[1, np.nan], [1, 1]], None, "NaN"),
        (np.ones((3, 2)), [1, 2], "transpose"),
        (np.ones((2, 2, 2)), None, "shape"),
        (np.ones((40_000, 1)), None, "limit"),
    ],
)
def test_bad_layers(weight, bias, cause):
    with pytest.raises(ValueError, match=cause):
        OutputLayer(weight, bias)


@pytest.mark.parametrize(
    ("X", "cause"),
    [
        ([[np.nan, 1]], "NaN"),
        ([[np.inf, 1]], "infinity"),
        (np.empty((0, 2)), "0 sample"),
        ([[1, 2, 3]], "3 features"),
        ([1, 2], "2D"),
    ],
)
def test_bad_vectors(X, cause):
    with pytest.raises(ValueError, match=cause):
        angles(IDENTITY, X)


def test_bad_networks():
    with pytest.raises(ValueError, match="no network"):
        angles(None, [[1, 2]])
    with pytest.raises(TypeError, match="OutputLayer"):
        angles(np.eye(2), [[1, 2]])
    with pytest.raises(ValueError, match="not fitted"):
        angles(LogisticRegression(), [[1, 2]])
    with pytest.raises(ValueError, match="batch_size"):
        decision_vectors(IDENTITY, [[1, 2]], batch_size=0)


def test_the_layer_keeps_its_own_copy():
    weight = np.eye(2)
    layer = OutputLayer(weight)
    weight[0, 0] = 7
    assert layer == IDENTITY


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize(
    "network",
    [
        LogisticRegression(),
        make_pipeline(StandardScaler(), LogisticRegression()),
        *(
            MLPClassifier((6, 5), activation=activation, max_iter=5, random_state=0)
            for activation in ("relu", "tanh", "logistic", "identity")
        ),
    ],
)
def test_scikit_learn_networks_give_their_own_probabilities(network, n_classes):
    X, y = load_iris(return_X_y=True)
    network.fit(X, y % n_classes)
    for each in network, FrozenEstimator(network):
        logits = LogitTransformer(each).fit_transform(X)
        assert_allclose(softmax(logits, axis=1), network.predict_proba(X), atol=1e-12)


def test_sparse_input(problem):
    assert_allclose(angles(problem.layer, sparse.csr_array(problem.X)), problem.angles)


def test_pandas_output_is_named_after_the_labels():
    X = pd.DataFrame({"a": [0.0, 1, 2], "b": [1.0, 0, 0]}, index=[7, 8, 9])
    network = LogisticRegression().fit(X, ["no", "yes", "yes"])
    transformer = AngleTransformer(network).set_output(transform="pandas")
    for frame in transformer.fit_transform(X), transformer.transform(X):
        assert frame.columns.tolist() == ["angle_no", "angle_yes"]
        assert frame.index.tolist() == [7, 8, 9]
    with pytest.raises(ValueError, match="feature names"):
        transformer.transform(X[["b", "a"]])
    assert LogitTransformer(IDENTITY).fit(X).get_feature_names_out()[1] == "logit_1"

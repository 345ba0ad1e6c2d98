import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import sparse
from scipy.special import expit, softmax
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
        ([[1, np.nan], [1, 1]], None, "NaN"),
        (np.ones((3, 2)), [1, 2], "transpose"),
        (np.ones((2, 2, 2)), None, "shape"),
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


def test_a_zero_weight_row_has_a_logit_but_no_angle():
    layer = OutputLayer([[1, 2], [0, 0]], [0, 3])
    assert LogitTransformer(layer).fit_transform([[1, 1]]).tolist() == [[3, 3]]
    with pytest.raises(ValueError, match=r"Row 1 .* zeros"):
        AngleTransformer(layer).fit([[1, 1]])


def test_the_class_limit_applies_after_outputs():
    layer = OutputLayer(np.arange(40_000.0)[:, None])
    assert LogitTransformer(layer, outputs=[39_999, 5]).fit_transform([[1]]).tolist() == [
        [39_999, 5]
    ]
    with pytest.raises(ValueError, match=r"limit.*outputs="):
        LogitTransformer(layer).fit([[1]])


class OneVsRest(LogisticRegression):
    """What liblinear gave for several classes, up to scikit-learn 1.7."""

    def predict_proba(self, X):
        each = expit(self.decision_function(X))
        return each / each.sum(1, keepdims=True)


def test_one_vs_rest_models_are_refused_with_the_cure():
    X, y = load_iris(return_X_y=True)
    model = OneVsRest(max_iter=500).fit(X, y)
    with pytest.raises(ValueError, match=r'one-vs-rest.*returns="proba"'):
        LogitTransformer(model).fit(X)
    logits = LogitTransformer(model, returns="proba").fit_transform(X)
    assert_allclose(softmax(logits, axis=1), model.predict_proba(X))


def test_a_failed_refit_of_a_transformer_keeps_the_old_fit():
    transformer = AngleTransformer(IDENTITY).fit(pd.DataFrame({"a": [3.0], "b": [4.0]}))
    with pytest.raises(ValueError, match="3 features"):
        transformer.fit(np.ones((1, 3)))
    assert transformer.feature_names_in_.tolist() == ["a", "b"]
    assert transformer.n_features_in_ == 2

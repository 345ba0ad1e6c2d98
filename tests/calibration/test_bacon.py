import warnings

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from scipy.special import softmax
from sklearn.datasets import load_wine
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline

from skbacon import (
    AngleTransformer,
    BaconClassifier,
    OutputLayer,
    TemperatureScaler,
    expected_calibration_error,
    predict_confidence,
)
from skbacon._calibration.bacon.combination import Combination
from tests import oracle

DENSITIES = pytest.mark.parametrize("density", ["parametric", "kde"])
NORMALIZE = pytest.mark.parametrize("normalize", ["combined", "tempered", "sum"])
TINY = [[29, 79], [30, 80], [31, 81], [79, 29], [80, 30], [81, 31]], [0, 0, 0, 1, 1, 1]


def skewed(n_rows=900, n_classes=3, spread=1.0, seed=0):
    """Angles like a real network's: own ones skewed right, and overlapping the others."""
    random, y = np.random.default_rng(seed), np.arange(n_rows) % n_classes
    X = random.uniform(-4, 4, (n_classes, n_classes))[y] + 5 * random.standard_t(
        6, (n_rows, n_classes)
    )
    X[np.arange(n_rows), y] = -35 + random.lognormal(2.7, 0.45, n_rows)
    return (80 + spread * X).clip(0, 180), y


@pytest.mark.parametrize("spread", [1, 0.1])
@pytest.mark.parametrize(("delta", "priors"), [(0.45, [1, 1, 1]), (5, [1, 3, 6])])
@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_confidence_is_the_oracles(spread, delta, priors, dtype):
    X, y = skewed(spread=spread)
    everywhere = np.linspace([0] * 3, [180] * 3, 5003).astype(dtype)
    expected = oracle.confidence(oracle.densities(X, y), everywhere.astype(float), priors, delta)
    model = BaconClassifier(delta=delta, priors=priors).fit(X.astype(dtype), y)
    assert_allclose(model.predict_confidence(everywhere), expected, atol=1e-4, rtol=0)


def test_the_coarsest_table_stays_near_the_exact_sum():
    X, y = skewed(130 * 40, 130, spread=0.3)
    model = BaconClassifier().fit(X, y)
    X, masses = X[:130], []
    lognorm = stats.lognorm(model.lognorm_shape_, model.lognorm_loc_, model.lognorm_scale_)
    for label in range(130):
        cauchy = stats.cauchy(model.cauchy_loc_[label], model.cauchy_scale_[label])
        masses.append((cauchy.cdf(X + 0.45) - cauchy.cdf(X - 0.45)) * (np.arange(130) != label))
    own = lognorm.cdf(X + 0.45) - lognorm.cdf(X - 0.45)
    assert_allclose(model.predict_confidence(X), own / (own + sum(masses)), atol=1e-4, rtol=0)


def test_tempering_is_the_oracles_and_priors_are_not_raised_to_beta():
    X, y = skewed()
    model = BaconClassifier(normalize="tempered").fit(X, y)
    # Rows clear of both ends, where predict_proba holds the confidence.
    rows = X[((X > 60) & (X < 78)).all(1)]
    c = oracle.confidence(oracle.densities(X, y), rows, [1, 1, 1], 0.45)
    expected = softmax(model.beta_ * np.log((c + 1e-4) / (1 - c + 1e-4)), axis=1)
    assert len(rows) > 5
    assert_allclose(model.predict_proba(rows), expected, atol=1e-4)
    assert oracle.beta(model.predict_log_proba(X), y) == pytest.approx(1, abs=1e-6)

    tilted = model.predict_proba(X) * [1, 3, 6]
    weighted = BaconClassifier(normalize="tempered", priors=[1, 3, 6]).fit(X, y)
    assert_allclose(weighted.predict_proba(X), tilted / tilted.sum(1, keepdims=True), atol=1e-5)


def test_the_default_adds_the_cosines_to_the_oracles_confidence():
    X, y = skewed()
    model = BaconClassifier().fit(X, y)
    rows = X[((X > 60) & (X < 78)).all(1)]
    c = oracle.confidence(oracle.densities(X, y), rows, [1, 1, 1], 0.45)
    log_odds = np.log((c + 1e-4) / (1 - c + 1e-4))
    scores = model.beta_ * log_odds + model.gamma_ * np.cos(np.radians(rows)) + model.bias_
    assert_allclose(model.predict_proba(rows), softmax(scores, axis=1), atol=1e-4)

    tilted = model.predict_proba(X) * [1, 3, 6]
    weighted = BaconClassifier(priors=[1, 3, 6]).fit(X, y)
    assert_allclose(weighted.predict_proba(X), tilted / tilted.sum(1, keepdims=True), atol=1e-5)
    tempered = BaconClassifier(normalize="tempered").fit(X, y)
    assert_array_equal(model.predict_confidence(X), tempered.predict_confidence(X))


def test_the_default_recovers_a_softmax_of_the_cosines():
    random = np.random.default_rng(0)
    angles = random.uniform(55, 100, (6000, 5))
    truth = softmax(12 * np.cos(np.radians(angles)) + [0.8, 0, 0, 0, -0.8], axis=1)
    y = (np.log(truth) + random.gumbel(size=truth.shape)).argmax(1)
    errors = {}
    for normalize in "combined", "tempered":
        model = BaconClassifier(normalize=normalize).fit(angles[:4000], y[:4000])
        errors[normalize] = np.abs(model.predict_proba(angles[4000:]) - truth[4000:]).mean()
    assert errors["combined"] < min(0.01, errors["tempered"] / 2)


def test_a_negative_gamma_does_not_rule_out_the_surest_inputs():
    log_odds = np.tile(np.linspace(9, -9, 181).clip(-4, 4), (2, 1))
    table = Combination(1.0, -20.0, np.zeros(2), seen=(-0.1, 0.1)).tabulate(log_odds)
    assert_allclose(table[:, [0, 180]], [[2, -2], [2, -2]])


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.filterwarnings("ignore:The angles are too narrow")
@pytest.mark.parametrize("max_iter", [100, 10_000])
def test_a_linear_model_of_unscaled_inputs_keeps_its_accuracy(max_iter):
    X, y = load_wine(return_X_y=True)
    net = LogisticRegression(max_iter=max_iter).fit(X[::3], y[::3])
    model = make_pipeline(AngleTransformer(net), BaconClassifier()).fit(X[1::3], y[1::3])
    assert model.score(X[2::3], y[2::3]) >= net.score(X[2::3], y[2::3]) - 0.04


def test_angles_use_the_bias_only_where_they_are_useless_without():
    layer = OutputLayer([[0, 1], [0, -1]], [-5, 5])
    narrow, wide = [[1000, 4], [1000, 6]], [[1, 4], [-9, 6]]
    assert not AngleTransformer(layer).fit(wide).uses_bias_
    assert not AngleTransformer(layer, use_bias=False).fit(narrow).uses_bias_
    shifted = oracle.angles(np.subtract(narrow, [0, 5]), layer.weight)
    assert_allclose(AngleTransformer(layer).fit_transform(narrow), shifted)


def test_sum_divides_the_confidence_by_its_row_sum():
    X, y = skewed()
    model = BaconClassifier(normalize="sum", priors=[1, 3, 6]).fit(X, y)
    rows = X[(X > 55).all(1) & (X < 85).all(1)]
    c = model.predict_confidence(rows)
    assert_allclose(model.predict_proba(rows), c / c.sum(1, keepdims=True), atol=1e-9)


def test_kernel_densities_are_the_oracles():
    X, y = skewed()
    points, priors = np.linspace(50, 90, 41), np.array([1, 3, 6]) / 10

    def density(node, weights):
        """Each node's kernel sum, and ten rows of their mean."""
        sums = [stats.norm.pdf(points[:, None], X[:, j], 2) @ weights(j) for j in range(3)]
        totals = [weights(j).sum() for j in range(3)]
        return (sums[node] + 10 * sum(sums) / sum(totals)) / (totals[node] + 10)

    own = priors[1] * density(1, lambda j: 1.0 * (y == j))
    other = (1 - priors[1]) * density(1, lambda j: (y != j) * priors[y] * 3)
    model = BaconClassifier(density="kde", delta=2, priors=priors).fit(X, y)
    found = model.predict_confidence(np.c_[points, points, points])[:, 1]
    assert_allclose(found, own / (own + other), atol=1e-3)


@DENSITIES
def test_better_calibrated_than_an_overconfident_softmax(problem, density):
    model = BaconClassifier(density=density, delta=4).fit(problem.angles, problem.y)
    plain = softmax(problem.X_test @ problem.layer.weight.T, axis=1)
    ours = expected_calibration_error(problem.y_test, model.predict_proba(problem.test_angles))
    assert ours < expected_calibration_error(problem.y_test, plain) / 2


@DENSITIES
@NORMALIZE
def test_the_surest_inputs_keep_their_class(density, normalize):
    model = BaconClassifier(density=density, normalize=normalize).fit(*skewed())
    surest = [[5, 72, 85]]
    assert model.predict_proba(surest)[0, 0] > 0.5
    if density == "parametric":
        assert model.predict_confidence(surest)[0, 0] < 1e-9


@DENSITIES
@NORMALIZE
def test_far_from_all_data(density, normalize):
    model = BaconClassifier(density=density, normalize=normalize).fit(*TINY)
    assert_allclose(model.predict_proba([[150, 150], [0, 0], [180, 180]]), 0.5, atol=1e-4)


@DENSITIES
@NORMALIZE
@pytest.mark.parametrize("own", [[], [30], [30, 30, 30]])
def test_a_class_with_no_one_or_only_equal_rows(density, normalize, own):
    X = np.r_[
        np.c_[TINY[0], [85, 86, 88, 84, 87, 89]], np.reshape([[80, 80, a] for a in own], (-1, 3))
    ]
    y = np.array(["ant", "bee", "cat"])[TINY[1] + [2] * len(own)]
    model = BaconClassifier(density=density, normalize=normalize, classes=["ant", "bee", "cat"])
    with pytest.warns(UserWarning, match="'cat'.*pooled"):
        model.fit(X, y)
    proba = model.predict_proba([[30, 80, 85], [80, 80, 30], [150, 150, 150]])
    assert (proba > 0).all()
    assert (model.priors_ > 0).all()
    assert_allclose(proba.sum(1), 1)
    assert proba[:2].argmax(1).tolist() == [0, 2]


def test_left_skewed_angles_take_the_normal_limit():
    X, y = skewed()
    X[y == 0, 0] = 120 - X[y == 0, 0]
    model, own = BaconClassifier().fit(X, y), X[y == 0, 0]
    fitted = stats.lognorm(model.lognorm_shape_[0], model.lognorm_loc_[0], model.lognorm_scale_[0])
    assert_allclose(fitted.cdf(own), stats.norm(own.mean(), own.std()).cdf(own), atol=1e-4)


@pytest.mark.filterwarnings("ignore::UserWarning")
@DENSITIES
@NORMALIZE
@given(
    st.lists(
        st.tuples(*[st.sampled_from([0, 30, 30.001, 90, 180])] * 3, st.integers(0, 2)), min_size=1
    )
)
def test_degenerate_samples_never_give_nan(density, normalize, rows):
    X, y = np.array(rows)[:, :3], [row[3] for row in rows]
    model = BaconClassifier(density=density, normalize=normalize, classes=range(3)).fit(X, y)
    assert_allclose(model.predict_proba(X).sum(1), 1)
    assert (abs(model.predict_confidence(X) - 0.5) <= 0.5).all()


@pytest.mark.parametrize(
    "priors", [{"c": 6, "a": 1, "b": 3}, pd.Series([6, 1, 3], list("cab")), [1, 3, 6]]
)
def test_forms_of_priors(priors):
    X, y = skewed()
    assert_allclose(
        BaconClassifier(priors=priors).fit(X, np.array(list("abc"))[y]).priors_, [0.1, 0.3, 0.6]
    )


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        *(({"delta": delta}, "delta") for delta in (0, -1, np.nan, np.inf, "1", None)),
        ({"density": "normal"}, "density"),
        ({"normalize": None}, "normalize"),
        ({"priors": "equal"}, "uniform"),
        ({"priors": [1, 2, 3]}, "2 classes"),
        ({"priors": [1, -1]}, "negative"),
        ({"priors": [0, 0]}, "all zero"),
        ({"priors": [1, np.nan]}, "NaN"),
        ({"priors": {0: 1, 5: 1}}, "name each class"),
        ({"priors": [1, 2], "classes": [1, 0]}, "ambiguous"),
        ({"classes": [0, 0]}, "repeats"),
        ({"classes": [0, 5]}, "unknown labels"),
    ],
)
def test_bad_options(options, cause):
    with pytest.raises(ValueError, match=cause):
        BaconClassifier(**options).fit(*TINY)


@pytest.mark.parametrize("value", [-1, 181])
def test_values_that_are_not_angles(value):
    with pytest.raises(ValueError, match="degrees"):
        BaconClassifier().fit(*TINY).predict([[value, 30]])


def test_too_many_classes_for_the_papers_densities():
    with pytest.raises(ValueError, match=r"limit.*kde"):
        BaconClassifier().fit(np.ones((2, 10_001)), [0, 1])


def test_predict_confidence_through_wrappers(problem):
    search = GridSearchCV(BaconClassifier(), {"delta": [2]}, cv=2)
    model = make_pipeline(AngleTransformer(problem.layer), search).fit(problem.X, problem.y)
    expected = (
        BaconClassifier(delta=2).fit(problem.angles, problem.y).predict_confidence(problem.angles)
    )
    assert_allclose(predict_confidence(FrozenEstimator(model), problem.X), expected)
    with pytest.raises(TypeError, match="only BaconClassifier"):
        predict_confidence(TemperatureScaler().fit(-problem.angles, problem.y), problem.angles)


def test_new_parameters_wait_for_a_new_fit():
    X, y = skewed()
    model = BaconClassifier().fit(X, y)
    before = model.predict_proba(X), model.predict_confidence(X)
    model.set_params(normalize="sum", density="kde", delta=4)
    assert_allclose((model.predict_proba(X), model.predict_confidence(X)), before)
    assert not {"beta_", "cauchy_loc_"} & set(vars(model.fit(X, y)))


def test_radians_are_noticed():
    with pytest.warns(UserWarning, match="radians"):
        BaconClassifier().fit(np.radians(TINY[0]), TINY[1])


@DENSITIES
@pytest.mark.parametrize("per_class", [2, 3, 5, 10])
def test_few_rows_a_class_keep_the_networks_accuracy(density, per_class):
    X, y = skewed(40 * 60, 40)
    model = BaconClassifier(density=density).fit(X[: 40 * per_class], y[: 40 * per_class])
    assert model.score(X[400:], y[400:]) > (X[400:].argmin(1) == y[400:]).mean() - 0.02


@DENSITIES
def test_rows_that_are_all_right_get_a_warning(density):
    X, y = skewed()
    is_right = X.argmin(1) == y
    with pytest.warns(UserWarning, match="Every calibration row is right"):
        BaconClassifier(density=density).fit(X[is_right][:200], y[is_right][:200])


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_narrow_angles_are_named_as_the_cause():
    X, y = load_wine(return_X_y=True)
    network = MLPClassifier(max_iter=2000, tol=0, n_iter_no_change=2000, random_state=0)
    network.fit(X[::2], y[::2])
    assert network.score(X[1::2], y[1::2]) > 0.9
    model = make_pipeline(AngleTransformer(network), BaconClassifier(density="kde", delta=4))
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "The angles are too narrow")
        assert model.fit(X[1::2], y[1::2]).score(X[1::2], y[1::2]) > 0.9
    with pytest.warns(UserWarning, match="too narrow for delta=4") as caught:
        model.set_params(baconclassifier__normalize="tempered").fit(X[1::2], y[1::2])
    assert not any("label order" in str(warning.message) for warning in caught)

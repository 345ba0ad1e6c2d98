import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from skbacon import TemperatureScaler
from tests import oracle
from tests.problems import D


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8"])
def test_dtype(dtype):
    Z = np.array(D[0], dtype)
    model = TemperatureScaler().fit(Z, D[1])
    assert model.temperature_ == pytest.approx(2 / np.log(3), rel=1e-6)
    assert_allclose(model.predict_proba(Z), [[0.75, 0.25]] * 4, rtol=1e-6)


@given(st.integers(-6, 6), st.integers(2, 40), st.floats(0.5, 5), st.sampled_from(["f4", "f8"]))
def test_the_optimum_is_the_oracles_at_any_scale(power, n_classes, signal, dtype):
    random, y = np.random.default_rng(0), np.arange(2000) % n_classes
    Z = random.standard_t(4, (2000, n_classes)) + signal * np.eye(n_classes)[y]
    Z = (Z * 10.0**power).astype(dtype)
    found = TemperatureScaler().fit(Z, y).temperature_
    assert found * oracle.beta(Z.astype(float), y) == pytest.approx(1, rel=1e-5)


@pytest.mark.parametrize("y", [[1, 0], [0, 1]])
def test_no_finite_optimum(y):
    with pytest.warns(UserWarning, match="no finite temperature"):
        model = TemperatureScaler().fit([[2, 0], [0, 2]], y)
    assert 0 < model.temperature_ < np.inf
    assert model.predict_proba([[2, 0], [0, 2]]).argmax(1).tolist() == [0, 1]


def test_rows_that_are_all_right_follow_the_rule_of_succession():
    with pytest.warns(UserWarning, match="succession"):
        model = TemperatureScaler().fit([[2, 0], [0, 2]] * 4, [0, 1] * 4)
    assert_allclose(model.predict_proba([[2, 0]]), [[0.9, 0.1]])


def test_equal_logits():
    with pytest.warns(UserWarning, match="all equal"):
        assert TemperatureScaler().fit(np.full((4, 3), 0.1), [0, 1, 2, 0]).temperature_ == 1


@pytest.mark.parametrize(("kind", "temperature"), [("logits", 0.728191), ("proba", 2)])
def test_declared_input(kind, temperature):
    model = TemperatureScaler(input=kind).fit([[0.9, 0.1]] * 4, D[1])
    assert model.temperature_ == pytest.approx(temperature, abs=1e-6)


def test_probabilities_of_zero_and_logits_passed_as_probabilities():
    model = TemperatureScaler(input="proba").fit([[1, 0]] * 4, D[1])
    assert_allclose(model.predict_proba([[1, 0]]), [[0.75, 0.25]])
    with pytest.raises(ValueError, match="row sum of 2"):
        model.fit(*D)


def test_log_probabilities_do_not_underflow():
    model = TemperatureScaler().fit(*D)
    assert_allclose(model.predict_log_proba([[4000, 0]]), [[0, -2000 * np.log(3)]])


def test_labels_that_may_count_from_one():
    with pytest.warns(UserWarning, match="count from 1"):
        TemperatureScaler().fit([[0, 2, 0]] * 4, [1, 1, 1, 2])
    with pytest.raises(ValueError, match="classes="):
        TemperatureScaler().fit([[0, 2, 0]] * 4, ["a", "a", "a", "b"])


@pytest.mark.parametrize(("n_rows", "n_folds"), [(199_999, 5), (200_000, 2)])
def test_very_many_rows_are_cross_fitted_in_two_folds(n_rows, n_folds):
    random = np.random.default_rng(0)
    z = random.uniform(1, 4, n_rows)
    y = random.logistic(size=n_rows) < z / 2
    proba = TemperatureScaler().fit_predict_proba(np.c_[0 * z, z], y)
    temperatures = z / np.log(proba[:, 1] / proba[:, 0])
    assert len(np.unique(temperatures.round(7))) == n_folds
    assert_allclose(temperatures, 2, rtol=0.02)

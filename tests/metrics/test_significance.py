import numpy as np
import pytest
from scipy.special import expit, softmax

from skbacon import calibration_test
from tests.problems import make_scores


def p_values(draw, n_draws, **options):
    return np.array(
        [calibration_test(*draw(s), random_state=s, **options).pvalue for s in range(n_draws)]
    )


@pytest.mark.parametrize(("n_rows", "n_classes"), [(40, 2), (300, 10)])
def test_the_level(n_rows, n_classes):
    def draw(seed):
        logits, y = make_scores(n_rows, n_classes, seed, temperature=1)
        return y, softmax(logits, axis=1)

    found = p_values(draw, 100, labels=range(n_classes))
    assert np.mean(found <= 0.05) <= 0.1
    assert 0.35 < np.mean(found <= 0.5) < 0.65


@pytest.mark.parametrize(
    ("slope", "bias", "kind"),
    [(1.4, 0, "overconfident"), (0.7, 0, "underconfident"), (1, 0.8, "class bias")],
)
def test_the_fault_is_named(slope, bias, kind):
    logits, y = make_scores(2000, 4, temperature=slope)
    logits[:, 2] += bias
    found = calibration_test(np.array(list("abcd"))[y], softmax(logits, axis=1), random_state=0)
    assert (found.pvalue < 0.01, found.kind) == (True, kind)
    assert kind != "class bias" or found.label == "c"


def test_an_s_shape_that_leaves_the_temperature_and_the_totals_right():
    random = np.random.default_rng(0)
    z = random.normal(0, 1.5, 3000)
    p, wave = expit(z), np.sin(2 * z)
    # Take out of the wave what a temperature or a bias would see.
    basis, spread = np.c_[np.ones_like(z), z], p * (1 - p)
    wave -= basis @ np.linalg.solve(basis.T * spread @ basis, basis.T @ (spread * wave))
    found = calibration_test(random.random(3000) < p + 0.5 * spread * wave, p, random_state=0)
    assert (found.pvalue < 0.01, found.kind) == (True, "bent")


def test_groups_keep_the_level_of_related_rows():
    def draw(seed, temperature=1):
        logits, y = make_scores(80, 3, seed, temperature)
        return y.repeat(10), softmax(logits, axis=1).repeat(10, 0)

    groups = np.arange(80).repeat(10)
    assert np.mean(p_values(draw, 20) <= 0.05) > 0.7
    assert np.mean(p_values(draw, 60, groups=groups) <= 0.05) <= 0.12
    y, proba = draw(0, temperature=6)
    assert calibration_test(y, proba, groups=groups, random_state=0).pvalue < 0.05
    y, proba = draw(0)
    by_shape = calibration_test(y.reshape(80, 10), proba.reshape(80, 10, 3), random_state=0)
    assert by_shape == calibration_test(y, proba, groups=groups, random_state=0)


def test_a_label_that_was_given_no_chance():
    found = calibration_test([0] * 9 + [1], [[1, 0]] * 10, random_state=0)
    assert found.pvalue < 0.01
    assert np.isfinite(found.statistic)

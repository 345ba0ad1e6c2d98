import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit, softmax
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss

from skbacon import GeometricCalibrator, LogitCalibrator, TemperatureScaler
from tests import oracle
from tests.problems import make_problem, make_scores


def binary(curve, n_rows, seed):
    random = np.random.default_rng(seed)
    score = random.normal(0, 1.5, n_rows)
    return score, random.random(n_rows) < expit(curve(score))


@pytest.mark.parametrize("kind", ["logits", "proba"])
@pytest.mark.parametrize(
    ("curve", "most"),
    [(lambda z: z - 3, 1.005), (lambda z: z / 4 + 1, 1.005), (lambda z: 3 * np.tanh(2 * z), 0.97)],
)
def test_against_platt_scaling(curve, most, kind):
    (score, y), (new, y_new) = binary(curve, 4000, 0), binary(curve, 20_000, 1)
    platt = LogisticRegression(C=1e9).fit(score[:, None], y).predict_proba(new[:, None])
    given = expit if kind == "proba" else np.asarray
    ours = LogitCalibrator(input=kind).fit(given(score), y).predict_proba(given(new))
    assert log_loss(y_new, ours) < most * log_loss(y_new, platt)


def test_an_offset_common_to_a_row_changes_nothing():
    logits, y = make_scores(700, 4)
    moved = logits + np.random.default_rng(0).normal(0, 50, (700, 1))
    expected = LogitCalibrator().fit(logits[:600], y[:600]).predict_proba(logits[600:])
    assert_allclose(
        LogitCalibrator().fit(moved[:600], y[:600]).predict_proba(moved[600:]), expected, atol=1e-5
    )
    of_proba = LogitCalibrator(input="proba").fit(softmax(moved[:600], axis=1), y[:600])
    assert_allclose(of_proba.predict_proba(softmax(moved[600:], axis=1)), expected, atol=1e-3)


def test_with_100_rows_it_is_no_worse_than_temperature_scaling():
    new, y_new = make_scores(5000, 5, seed=99)
    ours, theirs = (
        sum(
            log_loss(y_new, kind().fit(*make_scores(100, 5, seed)).predict_proba(new))
            for seed in range(8)
        )
        for kind in (LogitCalibrator, TemperatureScaler)
    )
    assert ours < 1.01 * theirs


def test_a_large_bias_and_confused_classes_are_learnt():
    logits, y = make_scores(8000, 4, temperature=1)
    spoilt = logits @ (np.eye(4) + 0.6 * np.eye(4, k=1)) + [6, 0, -4, 0]
    found = LogitCalibrator().fit(spoilt[:4000], y[:4000]).predict_proba(spoilt[4000:])
    centred = spoilt - spoilt.mean(1, keepdims=True)
    matrix = LogisticRegression().fit(centred[:4000], y[:4000]).predict_proba(centred[4000:])
    scaled = TemperatureScaler().fit(spoilt[:4000], y[:4000]).predict_proba(spoilt[4000:])
    ours, best, start = (log_loss(y[4000:], each) for each in (found, matrix, scaled))
    assert start - ours > 0.9 * (start - best)  # Matrix scaling is the true model here.


@pytest.mark.parametrize("n_classes", [3, 6])
def test_scores_that_leak_into_other_classes_are_unmixed(n_classes):
    logits, y = make_scores(8000, n_classes, temperature=1)
    mixed = logits + 0.4 * np.roll(logits - logits.mean(1, keepdims=True), 1, axis=1)
    found = LogitCalibrator().fit(mixed[:4000], y[:4000]).predict_proba(mixed[4000:])
    assert log_loss(y[4000:], found) < 1.02 * log_loss(y[4000:], softmax(logits[4000:], axis=1))


def test_exact_zeros_get_a_probability_and_masked_classes_none():
    logits, y = make_scores(2000, 4)
    rounded = softmax(logits, axis=1).round(2)
    found = (
        LogitCalibrator(input="proba").fit(rounded[:1000], y[:1000]).predict_proba(rounded[1000:])
    )
    assert found.min() > 0
    assert log_loss(y[1000:], found) < log_loss(y[1000:], softmax(logits[1000:], axis=1))
    masked = LogitCalibrator().fit(logits, y).predict_proba([[1, -np.inf, 0, 0]])
    assert masked[0, 1] == 0
    assert masked.sum() == pytest.approx(1)


def test_keep_prediction_and_priors():
    logits, y = make_scores(1500, 3)
    logits[:, 0] += 5
    X, new = logits[:1000], logits[1000:]
    plain = LogitCalibrator().fit(X, y[:1000])
    kept = LogitCalibrator(keep_prediction=True).fit(X, y[:1000])
    assert (kept.predict(new) == new.argmax(1)).all()
    assert (plain.predict(new) != new.argmax(1)).any()
    expected = plain.predict_proba(new) * [8, 1, 1] / plain.priors_
    found = LogitCalibrator(priors=[8, 1, 1]).fit(X, y[:1000]).predict_proba(new)
    assert_allclose(found, expected / expected.sum(1, keepdims=True), atol=1e-6)


def test_strong_evidence_does_not_leave_the_probabilities_too_modest():
    layer, X, y, new, y_new = make_problem(400, hidden=3)
    logs = GeometricCalibrator(layer).fit(X, y).predict_log_proba(new)
    assert oracle.beta(logs, y_new) == pytest.approx(1, abs=0.15)

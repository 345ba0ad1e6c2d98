"""Values that stand for no score get their own rates, and leave the scale to the others."""

import pickle
import struct

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from scipy.special import expit, log_softmax, logit, softmax
from sklearn.metrics import log_loss

from skbacon import DenseCalibrator, LogitCalibrator, PriorAdapter, TemperatureScaler, to_torch
from tests.problems import make_scores

pytestmark = pytest.mark.filterwarnings("error")
both = pytest.mark.parametrize("kind", [TemperatureScaler, LogitCalibrator])

RANDOM = np.random.default_rng(0)
SCORE = RANDOM.normal(size=1500)
EVENT = RANDOM.random(1500) < expit(1.5 * SCORE + 1)
CREDIT = (650 + 80 * SCORE).round()
Z, Y = make_scores(1600, 4, temperature=1.3)
FIT = slice(800)
NEW = slice(800, None)


def with_marks(scores, marks, y=EVENT):
    """Append 100 rows for each mark, of which the given number are events."""
    events = [np.arange(100) < n_events for n_events in marks.values()]
    return np.r_[scores, np.repeat(list(marks), 100)], np.concatenate([y, *events])


def top(logits, k):
    logs = log_softmax(logits, axis=1)
    return np.where(logs >= np.sort(logs)[:, [-k]], logs, -np.inf)


@pytest.mark.parametrize(
    ("kind", "holds", "scores", "marks"),
    [
        (LogitCalibrator, "logits", CREDIT, {0: 87}),
        (LogitCalibrator, "logits", CREDIT, {-9999: 87, -1: 30, 9999: 60}),
        (LogitCalibrator, "logits", CREDIT, {np.finfo(float).min: 0}),
        (LogitCalibrator, "logits", 100 * expit(SCORE), {-1: 87}),
        (LogitCalibrator, "logits", (SCORE + 3).round().clip(1, 5), {0: 87, 99: 40}),
        (LogitCalibrator, "proba", expit(SCORE), {0: 87, 0.5: 5}),
        (TemperatureScaler, "proba", expit(SCORE), {0: 87}),
        (TemperatureScaler, "logits", 3 * SCORE + 2, {-99: 87}),
        (TemperatureScaler, "log_proba", np.log(expit(SCORE)), {-9999: 87}),
    ],
)
def test_a_mark_gets_its_rate_and_leaves_the_scale_alone(kind, holds, scores, marks):
    model = kind(input=holds).fit(*with_marks(scores, marks))
    found = model.predict_proba(list(marks))[:, 1]
    assert_allclose(found, np.array(list(marks.values())) / 100, atol=0.01)
    without = kind(input=holds).fit(scores, EVENT)
    assert_allclose(model.predict_proba(scores), without.predict_proba(scores), atol=0.003)


def test_a_mark_beyond_the_rates_that_any_score_has():
    y = np.random.default_rng(1).random(1500) < 0.2 + 0.6 * expit(4 * SCORE)
    model = LogitCalibrator().fit(*with_marks(CREDIT, {0: 98}, y))
    assert model.predict_proba([0])[0, 1] == pytest.approx(0.975, abs=0.003)


@both
def test_a_mark_on_too_few_rows_is_used_but_not_stored(kind):
    mark = -9876.5
    model = kind().fit(np.r_[SCORE, mark, mark, mark], np.r_[EVENT, True, True, False])
    assert model.predict_proba([mark])[0, 1] == pytest.approx((2 + EVENT.mean()) / 4, abs=0.002)
    expected = kind().fit(SCORE, EVENT).predict_proba(SCORE)
    assert_allclose(model.predict_proba(SCORE), expected, atol=0.003)
    # The leading bytes are those of any float that is within rounding of the mark.
    assert struct.pack("<d", mark - 0.001)[4:] not in pickle.dumps(model)
    assert struct.pack("<d", mark)[4:] not in pickle.dumps(model)


@both
def test_the_least_probability_is_not_stored(kind):
    def floor(least):
        model = kind(input="proba").fit(np.r_[expit(SCORE), least], np.r_[EVENT, False])
        return model.predict_log_proba([0])[0, 1]

    assert floor(4.2e-12) == pytest.approx(floor(5.8e-12), abs=0.01)


def test_priors_and_adapters_act_on_marked_rows_too():
    X, y = with_marks(CREDIT, {0: 20})
    plain = LogitCalibrator().fit(X, y)
    expected = plain.predict_proba([0, 600]) / np.bincount(y)
    expected /= expected.sum(1, keepdims=True)
    found = LogitCalibrator(priors="uniform").fit(X, y).predict_proba([0, 600])
    assert_allclose(found, expected, atol=1e-6)
    assert PriorAdapter(plain).fit(X).priors_[1] == pytest.approx(y.mean(), abs=0.005)


def test_marks_among_the_scores_of_tokens():
    X, y = with_marks(CREDIT, {0: 87})
    model = DenseCalibrator().fit(X.reshape(10, -1).T, y.reshape(10, -1).T)
    found = model.predict_proba(np.array([[0, 650.0]]))[0, :, 1]
    assert_allclose(found, [0.87, expit(1)], atol=0.03)


@both
@pytest.mark.parametrize(("holds", "value"), [("logits", -9999), ("proba", 0.25)])
def test_rows_with_no_score_for_any_class(kind, holds, value):
    scores = Z[FIT] + [2, 0, 0, -2] if holds == "logits" else softmax(Z[FIT], axis=1)
    X = np.r_[scores, np.full((200, 4), value)]
    model = kind(input=holds).fit(X, np.r_[Y[FIT], np.repeat(range(4), [140, 20, 30, 10])])
    assert_allclose(model.predict_proba([[value] * 4]), [[0.7, 0.1, 0.15, 0.05]], atol=0.01)


IS_LOST = (np.arange(len(Z)) % 20 == 0)[:, None] & (Z.max(1, keepdims=True) == Z)


@both
@pytest.mark.parametrize("holds", ["logits", "log_proba"])
@pytest.mark.parametrize("mark", [-100, -9999])
def test_a_mark_in_place_of_one_top_answer_in_twenty(kind, holds, mark):
    X = np.where(IS_LOST, mark, log_softmax(Z, axis=1))
    found = kind(input=holds).fit(X[FIT], Y[FIT]).predict_proba(X[NEW])
    assert log_loss(Y[NEW], found) < 1.03 * log_loss(Y[NEW], softmax(Z[NEW] / 1.3, axis=1))


@both
def test_a_log_probability_far_under_any_fitted_is_not_shown(kind):
    X = top(Z, 2)
    model = kind(input="log_proba").fit(X[FIT], Y[FIT])
    for mark in -100, -9998.31, -3.4e38:
        found = model.predict_proba(X[NEW].clip(mark).astype(np.float32))
        assert_allclose(found, model.predict_proba(X[NEW]), atol=1e-3)


@both
@pytest.mark.parametrize("mark", [-100, -9999, -3.4e38])
def test_two_classes_of_which_one_is_often_not_shown(kind, mark):
    logits, y = make_scores(1000, 2)
    X = top(logits, 2)
    X[X < -5] = -np.inf
    expected = kind(input="log_proba").fit(X, y).predict_proba(X)
    marked = X.clip(mark)
    assert_allclose(kind(input="log_proba").fit(marked, y).predict_proba(marked), expected)
    as_logits = kind().fit(marked, y).predict_proba(marked)
    assert log_loss(y, as_logits) < 1.02 * log_loss(y, expected)


STEPS = np.array([0.5, 0.7, 0.8, 0.9, 0.95, 0.99])


@pytest.mark.parametrize(
    ("holds", "scale", "scores"),
    [
        ("logits", np.arange(1, 6), (SCORE + 3).round().clip(1, 5)),
        ("logits", logit(STEPS), logit(STEPS)[np.digitize(SCORE, [-2.5, -1, -0.5, 0.3, 1.5])]),
        ("proba", STEPS, STEPS[np.digitize(SCORE, [-2.5, -1, -0.5, 0.3, 1.5])]),
        ("proba", np.arange(11) / 10, expit(3 * SCORE).round(1)),
    ],
)
def test_discrete_scores_stay_on_their_scale(holds, scale, scores):
    model = TemperatureScaler(input=holds).fit(scores, EVENT)
    inner = scale[(scale != 0) & (scale != 1)] if holds == "proba" else scale
    expected = (logit(inner) if holds == "proba" else inner) / model.temperature_
    assert_allclose(logit(model.predict_proba(inner)[:, 1]), expected, atol=1e-6)
    rising = LogitCalibrator(input=holds).fit(scores, EVENT)
    assert (np.diff(rising.predict_proba(np.linspace(scale[0], scale[-1], 41))[:, 1]) > 0).all()


def test_copies_of_a_surprising_row_are_no_mark():
    X = np.repeat(3 * SCORE[:60], 25)
    y = np.repeat(EVENT[:60], 25)
    expected = TemperatureScaler().fit(X[::25], y[::25]).temperature_
    assert TemperatureScaler().fit(X, y).temperature_ == pytest.approx(expected)


@both
@pytest.mark.parametrize(
    ("X", "y"),
    [with_marks(SCORE, {-99.9: 87, 999: 30}), (np.where(IS_LOST, -100, Z), Y)],
    ids=["of a row", "of a class"],
)
def test_an_exported_model_knows_the_marks(kind, X, y):
    model = kind().fit(X, y)
    new = X[::10] if X.ndim == 1 else np.where(IS_LOST, -100, Z[:, ::-1])[:100]
    found = to_torch(model)(torch.tensor(new, dtype=torch.float32))
    assert_allclose(found, model.predict_proba(new), atol=1e-3)

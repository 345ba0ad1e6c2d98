"""Scores as other people's models give them: masked, shifted, rounded, cut or with idle classes."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit, log_softmax, softmax
from sklearn.metrics import log_loss

from skbacon import (
    GeometricCalibrator,
    LogitCalibrator,
    OutputLayer,
    PriorAdapter,
    TemperatureScaler,
)
from skbacon._core.warnings import silenced
from tests.problems import make_scores

pytestmark = pytest.mark.filterwarnings("error", "ignore:These classes have no calibration rows")

Z, Y = make_scores(1500, 4)
Z_NEW, Y_NEW = make_scores(5000, 4, seed=1)


def binary(n_rows, seed, chance=expit, spread=2):
    random = np.random.default_rng(seed)
    score = random.normal(0, spread, n_rows)
    return score, random.random(n_rows) < chance(score)


def loss(model, X, y):
    return log_loss(y, model.predict_proba(X), labels=model.classes_)


def with_idle_columns(logits, n_idle, seed):
    idle = np.random.default_rng(seed).normal(logits.mean(), logits.std(), (len(logits), n_idle))
    return np.c_[logits, idle]


@pytest.mark.parametrize("n_idle", [1, 60])
@pytest.mark.parametrize("takes_vectors", [False, True])
def test_classes_that_never_occur_lose_their_probability(n_idle, takes_vectors):
    def fit(X):
        layer = OutputLayer(np.eye(X.shape[1]))
        return (GeometricCalibrator(layer) if takes_vectors else LogitCalibrator()).fit(X, Y)

    model, new = fit(with_idle_columns(Z, n_idle, 2)), with_idle_columns(Z_NEW, n_idle, 3)
    assert model.predict_proba(new)[:, 4:].sum(1).mean() < 0.002
    assert loss(model, new, Y_NEW) < 1.02 * loss(fit(Z), Z_NEW, Y_NEW)


def test_classes_that_are_merely_rare_keep_their_share():
    (X, y), (new, y_new) = make_scores(300, 200), make_scores(3000, 200, seed=1)
    is_absent = np.bincount(y, minlength=200) == 0
    proba = LogitCalibrator(classes=np.arange(200)).fit(X, y).predict_proba(new)
    assert proba[:, is_absent].sum(1).mean() == pytest.approx(is_absent[y_new].mean(), rel=0.2)


def test_a_class_that_was_missing_comes_back_under_new_shares():
    X, y = Z[Y < 3], Y[Y < 3]
    complete = loss(LogitCalibrator().fit(Z, Y), Z_NEW, Y_NEW)
    assert loss(LogitCalibrator(priors="uniform").fit(X, y), Z_NEW, Y_NEW) < 1.1 * complete
    adapted = PriorAdapter(LogitCalibrator().fit(X, y)).fit(Z_NEW)
    assert loss(adapted, Z_NEW, Y_NEW) < 1.1 * complete


@pytest.mark.parametrize("mask", [-1e4, -1e9, np.finfo(np.float32).min])
@pytest.mark.parametrize("share", [1, 0.3])
@pytest.mark.parametrize("kind", [TemperatureScaler, LogitCalibrator])
def test_a_finite_mask_is_as_minus_infinity(kind, share, mask):
    is_masked = (np.random.default_rng(0).random(Z.shape) < share) & (np.arange(4) == 3)
    rows = ~is_masked[np.arange(len(Y)), Y]
    X, y = Z[rows].astype(np.float32), Y[rows]
    infinite, finite = (np.where(is_masked[rows], each, X) for each in (-np.inf, np.float32(mask)))
    expected = kind().fit(infinite[:800], y[:800]).predict_proba(infinite[800:])
    assert_allclose(
        kind().fit(finite[:800], y[:800]).predict_proba(finite[800:]), expected, atol=1e-6
    )


@pytest.mark.parametrize("shift", [0, 4])
@pytest.mark.parametrize(
    ("slope", "offset"), [(0.01, -3), (1, 100), (50, 600), (1e-4, -5), (1e5, 0)]
)
def test_a_score_on_another_scale(slope, offset, shift):
    (score, y), (new, y_new) = (binary(3000, i, lambda s: expit(s - shift)) for i in (0, 1))
    moved = LogitCalibrator().fit(slope * score + offset, y)
    expected = loss(LogitCalibrator().fit(score, y), new, y_new)
    assert loss(moved, slope * new + offset, y_new) == pytest.approx(expected, rel=0.005)


@pytest.mark.parametrize("kind", [TemperatureScaler, LogitCalibrator])
def test_one_odd_row_among_hard_votes(kind):
    votes, y = np.repeat([0.0, 1], 400), np.arange(800) % 4 < np.repeat([1, 3], 400)
    model = kind(input="proba").fit(np.r_[votes, 0.25], np.r_[y, False])
    assert_allclose(model.predict_proba([0, 1])[:, 1], [0.25, 0.75], atol=0.01)


@pytest.mark.parametrize("kind", [TemperatureScaler, LogitCalibrator])
def test_few_rows_of_a_few_voters_give_no_certainty(kind):
    votes = np.repeat([0, 0.2, 0.4, 0.6, 0.8, 1], [6, 3, 2, 2, 3, 24])
    y = np.r_[[0] * 6, 0, 1, 0, 1, 1, 0, 0, 1, 1, 0, [1] * 24]
    assert kind(input="proba").fit(votes, y).predict_proba([0, 1]).min() > 0.005


@pytest.mark.parametrize("kind", [TemperatureScaler, LogitCalibrator])
def test_answers_that_are_seldom_shown_give_no_certainty(kind):
    y = np.arange(130) % 4
    X = np.full((130, 4), -np.inf)
    X[np.arange(60), np.where(np.arange(60) % 3, y[:60], (y[:60] + 1) % 4)] = -3
    X[1, 3] = -3.6  # The only row that shows two, and it is right.
    model = kind(input="log_proba").fit(X, y)
    assert model.predict_proba([[-np.inf, -3.6, -np.inf, -3]])[0, 1] > 0.05


def test_many_classes_on_another_scale():
    offsets = np.array([-3, 0, 100, 7])
    moved = LogitCalibrator().fit(0.01 * Z + offsets, Y)
    expected = loss(LogitCalibrator().fit(Z, Y), Z_NEW, Y_NEW)
    assert loss(moved, 0.01 * Z_NEW + offsets, Y_NEW) == pytest.approx(expected, rel=0.01)


@pytest.mark.parametrize("value", [0, 3, -7])
def test_a_constant_score_gives_the_base_rate(value):
    with silenced():  # It may well be called useless.
        model = LogitCalibrator().fit(np.full(1000, value), np.arange(1000) < 100)
    assert model.predict_proba([value])[0, 1] == pytest.approx(0.1, abs=1e-3)


CURVES = [lambda s: 0.1 + 0.8 * expit(2 * s), lambda s: expit(s**3), lambda s: expit(s - s**2 / 3)]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("seed", range(12))
def test_a_binary_map_never_falls(seed):
    score, y = binary(1000, seed, CURVES[seed % 3], spread=3)
    line = np.linspace(-60, 60, 6001)
    ends = np.r_[0, 1e-300, expit(line[2000:-2000]), 1 - 1e-9, 1]
    with np.errstate(divide="ignore"):
        for kind, X, new in (
            ("logits", score, line),
            ("proba", expit(score), ends),
            ("proba", expit(score).round(2), ends),
            ("log_proba", np.log(expit(score)), np.log(ends)),
        ):
            logs = LogitCalibrator(input=kind).fit(X, y).predict_log_proba(new)
            assert np.diff(logs[:, 1] - logs[:, 0]).min() > -1e-9


def votes(logits, n_voters, seed):
    noisy = logits[..., None] + np.random.default_rng(seed).gumbel(size=(*logits.shape, n_voters))
    return np.eye(logits.shape[1])[noisy.argmax(1)].mean(1)


def top(logits, k):
    logs = log_softmax(logits, axis=1)
    return np.where(logs >= np.sort(logs)[:, [-k]], logs, -np.inf)


SPOILERS = {
    "hard votes": ("proba", lambda z: np.eye(z.shape[1])[z.argmax(1)]),
    "three voters": ("proba", lambda z: votes(z, 3, 0)),
    "ten voters": ("proba", lambda z: votes(z, 10, 0)),
    "rounded": ("proba", lambda z: softmax(z, axis=1).round(2)),
    "whole logits": ("logits", lambda z: (z / 4).round()),
    "ranks": ("logits", lambda z: z.argsort(1).argsort(1) + 1),
    "heavy tails": ("logits", lambda z: np.sinh(z / 3)),
    "top 1": ("log_proba", lambda z: top(z, 1)),
    "top 2": ("log_proba", lambda z: top(z, 2)),
}


@pytest.mark.parametrize(("n_classes", "n_rows"), [(2, 300), (4, 2000), (30, 1000)])
@pytest.mark.parametrize("name", SPOILERS)
def test_never_far_worse_than_temperature_scaling(name, n_classes, n_rows):
    (kind, spoil), (logits, y) = SPOILERS[name], make_scores(n_rows + 2000, n_classes)
    X, new = np.split(spoil(logits), [n_rows])
    ours, theirs = (
        loss(each(input=kind).fit(X, y[:n_rows]), new, y[n_rows:])
        for each in (LogitCalibrator, TemperatureScaler)
    )
    assert ours < 1.02 * theirs


@pytest.mark.parametrize("n_classes", [3, 10, 40])
def test_hard_votes_of_a_good_model(n_classes):
    random = np.random.default_rng(0)
    y = random.integers(n_classes, size=4000)
    X = np.eye(n_classes)[(y + (random.random(4000) < 0.08)) % n_classes]
    model = LogitCalibrator(input="proba").fit(X[:2000], y[:2000])
    scaled = TemperatureScaler(input="proba").fit(X[:2000], y[:2000])
    assert loss(model, X[2000:], y[2000:]) < 1.02 * loss(scaled, X[2000:], y[2000:])


@pytest.mark.parametrize("kind", [TemperatureScaler, LogitCalibrator])
def test_sound_scores_are_not_called_mislabelled(kind):
    score, y = binary(5000, 0)
    kind(input="proba").fit(expit(score).round(2), y)
    score, y = binary(5000, 0, lambda s: expit(s - 6), spread=2.5)
    if kind is LogitCalibrator:  # No temperature suits this one, and TemperatureScaler says so.
        kind().fit(score, y)
    with pytest.warns(UserWarning) as caught:  # noqa: PT030
        kind().fit(-score, y)
    assert "The model ranks the rows no better than chance" in str(caught[0].message)


@pytest.mark.parametrize("kind", [TemperatureScaler, LogitCalibrator])
def test_the_top_k_of_an_api(kind):
    full = loss(kind().fit(Z, Y), Z_NEW, Y_NEW)
    whole = kind(input="log_proba").fit(top(Z, 4), Y)
    assert loss(whole, top(Z_NEW, 4), Y_NEW) == pytest.approx(full, rel=5e-3)
    hard = SPOILERS["hard votes"][1]
    of_votes = loss(kind(input="proba").fit(hard(Z), Y), hard(Z_NEW), Y_NEW)
    for k, most in (3, 1.01 * full), (2, 1.05 * full), (1, 0.95 * of_votes):
        model, new = kind(input="log_proba").fit(top(Z, k), Y), top(Z_NEW, k)
        assert loss(model, new, Y_NEW) < most
    assert_allclose(model.predict_proba(new.clip(-9999)), model.predict_proba(new))
    assert_allclose(model.predict_proba([[-np.inf] * 4]), 0.25, atol=0.07)


@pytest.mark.parametrize("row", [[2.0, -1], [0, 0], [0.7, 0.3], [np.nan, -1]])
def test_what_is_no_log_probability_is_refused(row):
    with pytest.raises(ValueError, match=r"not log-probabilities|NaN"):
        LogitCalibrator(input="log_proba").fit([row] * 4, [0, 1, 0, 1])


def test_one_vs_rest_probabilities_get_their_cure():
    with pytest.raises(ValueError, match="divide each row by its sum"):
        LogitCalibrator(input="proba").fit(expit(Z), Y)

import numpy as np
import pandas as pd
import pytest
import torch
from numpy.testing import assert_allclose
from scipy.special import expit
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.model_selection import cross_val_score
from sklearn.preprocessing import normalize
from torch import nn

from skbacon import MultilabelCalibrator, neg_ece_scorer


def label_sets(n_rows, n_labels=20, mean=-4, seed=0):
    """Logits that are too sure and too high, their labels, and the true probabilities."""
    random = np.random.default_rng(seed)
    logits = random.normal(mean, 1.5, (n_rows, n_labels))
    return 2 * logits + 3, 1 * (logits > random.logistic(size=logits.shape)), expit(logits)


def test_rare_labels_borrow_from_the_others():
    (X, y, _), (new, y_new, truth) = label_sets(200), label_sets(3000, seed=1)
    y[:, 0] = 0
    found = MultilabelCalibrator().fit(X, y).predict_proba(new)
    platt = [
        LogisticRegression(C=1e6).fit(X[:, [k]], y[:, k]).predict_proba(new[:, [k]])[:, 1]
        for k in range(1, 20)
    ]
    ours, theirs, best = (
        log_loss(y_new[:, 1:].ravel(), each.ravel())
        for each in (found[:, 1:], np.transpose(platt), truth[:, 1:])
    )
    assert ours - best < (theirs - best) / 2
    assert found[:, 0].mean() > truth.mean() / 4


@pytest.mark.parametrize("kind", ["logits", "proba"])
def test_a_common_label_gets_its_own_correction(kind):
    X, y, truth = label_sets(6000, 3, mean=0)
    X = X * [1, 0.3, 1] + [0, 0, -5]
    X = expit(X) if kind == "proba" else X
    found = MultilabelCalibrator(input=kind).fit(X[:4000], y[:4000]).predict_proba(X[4000:])
    assert np.abs(found - truth[4000:]).mean(0).max() < 0.025


def test_decision_vectors_add_what_the_head_misses():
    network, X = nn.Linear(4, 2), torch.randn(2500, 4)
    network.weight.data = torch.eye(2, 4)
    y = 1 * (X[:, :2] + 3 * X[:, 2:] > 0).numpy()
    scores = network(X).detach().numpy()
    deep = MultilabelCalibrator(network).fit(X[:2000], y[:2000]).predict_proba(X[2000:])
    plain = MultilabelCalibrator().fit(scores[:2000], y[:2000]).predict_proba(scores[2000:])
    assert log_loss(y[2000:].ravel(), deep.ravel()) < 0.7 * log_loss(
        y[2000:].ravel(), plain.ravel()
    )


def test_named_columns_scorers_and_cross_fitting():
    X, y, truth = label_sets(900, 3, mean=0)
    X, y = (pd.DataFrame(each, columns=["c", "a", "b"]) for each in (X, y))
    model = MultilabelCalibrator()
    assert np.abs(model.fit_predict_proba(X, y) - truth).mean() < 0.03
    assert model.classes_.tolist() == ["c", "a", "b"]
    new = X[:10] + 0.1
    assert_allclose(model.predict_proba(new[["a", "b", "c"]]), model.predict_proba(new))
    assert (model.predict(new) == (model.predict_proba(new) > 0.5)).all()
    assert cross_val_score(model, X, y, scoring=neg_ece_scorer, cv=2).min() > -0.06


@pytest.mark.parametrize(
    ("y", "cause"), [([0, 1, 1], "shape"), ([[0, 2]] * 3, "0"), ([[0, 1, 1]] * 3, "label")]
)
def test_bad_labels(y, cause):
    with pytest.raises(ValueError, match=cause):
        MultilabelCalibrator().fit(np.eye(3, 2), y)


@pytest.mark.parametrize("n_copies", [1, 6])
def test_no_reference_is_one_row_or_one_rows_near_copies(n_copies):
    X, y, _ = label_sets(200, mean=-1)
    noise = np.random.default_rng(1).normal(0, 0.01, (200 * n_copies, 20))
    X, y = X.repeat(n_copies, 0) + noise, y.repeat(n_copies, 0)
    model = MultilabelCalibrator().fit(X, y)
    state = model._map
    rows = normalize(X * state["slope"] + state["intercept"] - state["centre"])
    assert len(state["points"]) <= len(X) / 5
    assert 0.5 < (rows @ state["points"].T).max() < 0.95
    assert model.weights_["vote"] < 0.1  # The logits say all there is.


def test_too_few_rows_for_a_mean_leave_none():
    X, y, _ = label_sets(4, mean=0)
    model = MultilabelCalibrator().fit(X, y)
    assert not model._map["points"].any()
    assert not model._map["centre"].any()
    assert np.isfinite(model.predict_proba(X)).all()


@pytest.mark.parametrize(("holds", "mark"), [("logits", -9999), ("logits", -50), ("proba", 0)])
def test_a_mark_for_no_score_gets_each_labels_rate(holds, mark):
    random = np.random.default_rng(0)
    logits = random.normal(0, 2, (1200, 3))
    y = logits > random.logistic(size=logits.shape)
    X = expit(logits) if holds == "proba" else logits.copy()
    X[:100] = mark
    y[:100] = np.arange(100)[:, None] < [87, 50, 70]
    model = MultilabelCalibrator(input=holds).fit(X[:800], y[:800])
    assert np.abs(model.predict_proba(X[:1]) - [0.87, 0.5, 0.7]).max() < 0.01
    assert np.abs(model.predict_proba(X[800:]) - expit(logits[800:])).mean() < 0.03

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import sparse
from scipy.special import softmax
from sklearn.metrics import adjusted_rand_score, log_loss

from skbacon import LogitCalibrator
from skbacon._core.related import link_rows
from skbacon._core.rows import Rows
from skbacon._core.sampling import sample_rows

SUBJECTS = np.arange(300).repeat(8)


def calibrated(n_rows, n_classes, seed=0):
    random = np.random.default_rng(seed)
    logits = random.normal(0, 1.5, (n_rows, n_classes))
    return logits, (logits + random.gumbel(size=logits.shape)).argmax(1)


def near_copies(n_classes, jitter):
    logits, y = calibrated(300, n_classes)
    noise = np.random.default_rng(1).normal(0, jitter, (len(SUBJECTS), n_classes))
    return logits[SUBJECTS] + noise, y[SUBJECTS]


@pytest.mark.parametrize("width", [1, 3, 40])
def test_independent_rows_are_left_alone(width):
    X, y = calibrated(2000, 40)
    assert np.bincount(link_rows(X[:, :width], X[:, 0] + y / 20 > 1)).max() <= 2


def test_a_sample_of_a_dense_score_has_no_near_copies():
    random = np.random.default_rng(0)
    logits = random.normal(-3, 1.2, (100_000, 1))
    y = logits[:, 0] > random.logistic(size=len(logits))
    rows = Rows(logits, labels=y.astype(int), weights=np.ones(len(y)))
    sample, _ = sample_rows([rows], 20_000, links_groups=False)
    assert sample.groups.max() > 0.9 * sample.n_rows


def test_a_tight_class_is_no_set_of_copies():
    centres, _ = calibrated(60, 20)
    y = np.arange(60).repeat(20)
    assert len(set(link_rows(centres[y] + calibrated(1200, 20, 1)[0] / 50, y))) == 1200


@pytest.mark.parametrize("jitter", [0, 0.05])
@pytest.mark.parametrize(
    "convert",
    [
        np.asarray,
        torch.tensor,
        lambda X: sparse.csr_array(np.tile(X, 30)),
        lambda X: {"a": X[:, :5], "b": X[:, 5:].reshape(-1, 3, 5)},
        lambda X: pd.DataFrame(X * 1e4).assign(text="same", masked=-np.inf),
    ],
)
def test_copies_are_found_in_any_input(convert, jitter):
    X, y = near_copies(20, jitter)
    assert adjusted_rand_score(SUBJECTS[:800], link_rows(convert(X[:800]), y[:800])) > 0.98


def test_equal_texts_are_copies_unless_their_labels_disagree():
    texts = [f"review {subject}" for subject in SUBJECTS]
    assert (link_rows(texts, SUBJECTS % 2) == SUBJECTS).all()
    assert len(set(link_rows(texts, calibrated(2400, 2)[1]))) == 2400


@pytest.mark.parametrize("jitter", [0.02, 0.15])
def test_near_copies_claim_no_gain_and_do_no_harm(jitter):
    X, y = near_copies(4, jitter)
    new, y_new = calibrated(3000, 4, seed=2)
    model = LogitCalibrator().fit(X, y)
    assert model.gain_ < LogitCalibrator().fit(X, y, groups=SUBJECTS).gain_ + 0.015
    assert log_loss(y_new, model.predict_proba(new)) < 1.025 * log_loss(y_new, softmax(new, 1))


def test_near_copies_share_a_fold():
    X, y = (each[:400] for each in near_copies(4, 0.02))
    assert log_loss(y, LogitCalibrator().fit_predict_proba(X, y)) > 0.98 * log_loss(
        y, softmax(X, 1)
    )


def test_a_dense_region_among_near_copies_is_no_set_of_copies():
    X, y = (each[:400] for each in near_copies(4, 0.1))
    region, mixed = calibrated(70, 4, seed=3)
    units = link_rows(np.r_[X, 8 + region / 4], np.r_[y, mixed])
    assert adjusted_rand_score(SUBJECTS[:400], units[:400]) > 0.8
    assert len(set(units[400:])) == 70

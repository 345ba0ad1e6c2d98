import tracemalloc

import numpy as np
import pytest
import torch
import transformers
from numpy.testing import assert_allclose
from scipy.special import expit, softmax
from sklearn.model_selection import GridSearchCV
from torch import nn
from torch.utils.data import DataLoader

from skbacon import CalibrationScorer, DenseCalibrator, expected_calibration_error, neg_ece_scorer
from tests.networks import bert, draw_labels, segmenter, tokens


def images(n_images=12, side=24, seed=0):
    """Logits that are three times too sure, with classes first, and their masks."""
    random = np.random.default_rng(seed)
    logits = random.normal(0, 2, (n_images, 3, side, side)).astype(np.float32)
    return 3 * logits, (logits + random.gumbel(size=logits.shape)).argmax(1)


def test_pixels_get_their_true_probabilities_along_any_axis():
    (X, y), (new, _) = images(), images(2, seed=1)
    found = DenseCalibrator(class_axis=1).fit(X, y).predict_proba(new)
    assert (found.shape, found.dtype) == (new.shape, np.float32)
    assert np.abs(found - softmax(new / 3, axis=1)).mean() < 0.01
    last = DenseCalibrator().fit(np.moveaxis(X, 1, -1), y).predict_proba(np.moveaxis(new, 1, -1))
    assert_allclose(np.moveaxis(last, -1, 1), found, atol=1e-5)


def test_ignored_positions_do_not_count():
    X, y = images()
    y[:, :8], spoilt = 255, X.copy()
    spoilt[:, :, :8] *= -1
    first, second = (
        DenseCalibrator(class_axis=1, ignore_index=255).fit(each, y) for each in (X, spoilt)
    )
    assert_allclose(first.predict_proba(X[:1]), second.predict_proba(X[:1]))
    assert first.score(spoilt, y) == pytest.approx((first.predict(X) == y)[:, 8:].mean())
    with pytest.raises(ValueError, match="ignore_index=255"):
        DenseCalibrator(class_axis=1).fit(X, y)


def test_one_score_a_pixel():
    random = np.random.default_rng(0)
    score = random.normal(0, 2, (10, 30, 30))
    y = random.random(score.shape) < expit(score - 2)
    found = DenseCalibrator(input="proba").fit(expit(score), y).predict_proba(expit(score))
    assert np.abs(found[..., 1] - expit(score - 2)).mean() < 0.015


def test_a_segmenters_head_gives_vectors_and_an_upsampled_one_scores():
    X = torch.randn(8, 3, 16, 16)
    for network, has_head in (segmenter(), True), (segmenter().append(nn.Upsample(32)), False):
        y = draw_labels(network(X), axis=1)
        model = DenseCalibrator(network, class_axis=1).fit(X[:6], y[:6])
        assert (model.output_layer_ is not None) == has_head
        proba = model.predict_proba(X[6:])
        assert expected_calibration_error(y[6:], proba, class_axis=1) < 0.06


def test_tokens_from_a_loader_of_padded_batches():
    names = {0: "O", 1: "B", 2: "I"}
    network = bert(transformers.BertForTokenClassification, id2label=names).eval()
    batches = [tokens(40, length) for length in (5, 9)]
    for each in batches:
        labels = torch.tensor(draw_labels(network(**each).logits))
        each["labels"] = labels.masked_fill(each["attention_mask"] == 0, -100)
    model = DenseCalibrator(network).fit(loader := DataLoader(batches, None))
    found = model.predict_proba(loader)
    assert [each.shape for each in found] == [(5, 3)] * 40 + [(9, 3)] * 40
    assert model.classes_.tolist() == [0, 1, 2]
    labels = [row.numpy() for each in batches for row in each["labels"]]
    assert model.score(loader, labels) > 0.6


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_samples_positions_are_not_each_others_neighbours():
    # Every pixel of an image has nearly the same scores and the same label, which is random.
    random = np.random.default_rng(0)
    X = random.normal(size=(60, 1, 4)) + random.normal(0, 0.01, (60, 50, 4))
    y = np.repeat(random.integers(4, size=(60, 1)), 50, axis=1)
    model = DenseCalibrator().fit(X, y)
    assert model.predict_proba(random.normal(size=(1, 200, 4))).max(-1).mean() < 0.45


def test_a_search_and_cross_fitting():
    X, y = images()
    X, y[:, 0] = np.moveaxis(X, 1, -1), -100
    grid = {"priors": [None, [1, 1, 20]]}
    for scoring in None, neg_ece_scorer, CalibrationScorer(expected_calibration_error, n_bins=5):
        search = GridSearchCV(DenseCalibrator(), grid, scoring=scoring, cv=2, error_score="raise")
        assert search.fit(X, y).best_params_ == {"priors": None}
    assert (
        np.abs(DenseCalibrator().fit_predict_proba(X, y) - softmax(X / 3, axis=-1)).mean() < 0.015
    )


def test_memory_does_not_grow_with_the_images():
    peaks = []
    for n_images in 160, 480:
        X, y = images(n_images, side=32)
        tracemalloc.start()
        DenseCalibrator(class_axis=1).fit(X, y)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < 1.25 * peaks[0]


def test_a_wrong_axis_is_named():
    with pytest.raises(ValueError, match="class_axis"):
        DenseCalibrator().fit(*images())


def test_probabilities_are_refused_by_a_model_of_logits():
    logits = np.random.default_rng(0).normal(size=(6, 20, 3))
    model = DenseCalibrator().fit(logits, (logits + logits[::-1]).argmax(2))
    with pytest.raises(ValueError, match="look like probabilities"):
        model.predict(np.exp(logits) / np.exp(logits).sum(2, keepdims=True))

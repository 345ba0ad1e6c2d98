"""Columns are paired by name in any kind of data frame, and labels come in their usual shapes."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit, softmax
from sklearn.datasets import make_classification, make_multilabel_classification
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.svm import LinearSVC

from skbacon import (
    DenseCalibrator,
    HoldoutCalibrator,
    LogitCalibrator,
    LogitTransformer,
    MultilabelCalibrator,
    TemperatureScaler,
    compare_calibrators,
    expected_calibration_error,
)
from tests.problems import make_scores

ece = expected_calibration_error
NAMES = np.array(["pos", "neg", "mid"])
Z, Y = make_scores(900, 3)
RANDOM = np.random.default_rng(0)
LOGITS = RANDOM.normal(-1, 2, (1500, 3))
TAGS = RANDOM.logistic(size=LOGITS.shape) < LOGITS


@pytest.fixture(params=[pd.DataFrame, pl.DataFrame])
def frame(request):
    return lambda values, names: request.param(dict(zip(map(str, names), values.T, strict=True)))


@pytest.mark.parametrize("name", ["churn", "p_churn", "Churn_prob"])
def test_one_column_is_of_the_label_that_it_names(frame, name):
    proba, y = expit(LOGITS[:, :1]), np.where(TAGS[:, 0], "churn", "stay")
    assert ece(y, frame(proba, [name])) == pytest.approx(ece(TAGS[:, 0], proba))
    assert ece(y, frame(proba, [name])[name]) == pytest.approx(ece(TAGS[:, 0], proba))
    model = LogitCalibrator(input="proba").fit(frame(proba, [name]), y)
    assert model.predict(frame(np.array([[0.9]]), [name])) == "churn"
    X = frame(proba, [name])
    table = compare_calibrators(None, X, y, X, y, input="proba", n_bootstrap=2)
    assert table["accuracy"].min() > 0.7


@pytest.mark.parametrize("kind", [TemperatureScaler, LogitCalibrator])
@pytest.mark.parametrize("seed", range(3))
def test_no_order_of_rows_or_columns_and_no_kind_of_frame_matters(frame, kind, seed):
    random = np.random.default_rng(seed)
    rows, at_fit, later = random.permutation(600), random.permutation(3), random.permutation(3)
    expected = kind(classes=NAMES).fit(Z[:600], NAMES[Y[:600]]).predict_proba(Z[600:])
    model = kind().fit(frame(Z[rows][:, at_fit], NAMES[at_fit]), NAMES[Y[rows]])
    found = model.predict_proba(frame(Z[600:, later], NAMES[later]))
    assert_allclose(found, expected, atol=1e-6)


def test_metrics_and_comparisons_follow_names(frame):
    proba, y = softmax(Z, axis=1), NAMES[Y]
    assert ece(y, frame(proba, NAMES)) == pytest.approx(ece(Y, proba))
    cal, test = frame(Z[:600], NAMES), frame(Z[600:, ::-1], NAMES[::-1])
    table = compare_calibrators(None, cal, y[:600], test, y[600:], n_bootstrap=2)
    assert table.loc["Softmax", "accuracy"] == pytest.approx((Z.argmax(1) == Y)[600:].mean())


@pytest.mark.parametrize(
    "names", [["POS", "NEG", "MID"], ["P_Pos", "P_Neg", "P_Mid"], ["positive", "neg", "mid"]]
)
def test_names_in_another_case_or_one_that_is_left_over(frame, names):
    proba = softmax(Z, axis=1)
    assert ece(NAMES[Y], frame(proba, names)) == pytest.approx(ece(Y, proba))
    assert TemperatureScaler().fit(frame(Z, names), NAMES[Y]).score(frame(Z, names), NAMES[Y]) > 0.7
    with pytest.raises(ValueError, match="only some columns"):
        ece(NAMES[Y], frame(proba, ["good", "bad", "mid"]))


def test_a_pipeline_that_passes_polars_on():
    network = LogisticRegression().fit(Z[:300], NAMES[Y[:300]])
    plain, framed = (
        make_pipeline(LogitTransformer(network), LogitCalibrator())
        .set_output(transform=output)
        .fit(Z[300:600], NAMES[Y[300:600]])
        for output in ("default", "polars")
    )
    assert_allclose(framed.predict_proba(Z[600:]), plain.predict_proba(Z[600:]))


@pytest.mark.parametrize("prefix", ["", "logit_"])
@pytest.mark.parametrize("names_y", [True, False])
def test_multilabel_columns_follow_their_names(frame, prefix, names_y):
    expected = MultilabelCalibrator().fit(LOGITS[:1000], TAGS[:1000]).predict_proba(LOGITS[1000:])
    names, order = np.char.add(prefix, NAMES), [2, 0, 1] if names_y else [0, 1, 2]
    y = frame(TAGS[:1000], NAMES) if names_y else TAGS[:1000]
    model = MultilabelCalibrator().fit(frame(LOGITS[:1000, order], names[order]), y)
    assert_allclose(model.predict_proba(frame(LOGITS[1000:, ::-1], names[::-1])), expected)
    assert_allclose(model.predict_proba(LOGITS[1000:, order]), expected)
    found = ece(frame(TAGS[1000:, ::-1], NAMES[::-1]), frame(expected, names))
    assert found == pytest.approx(ece(TAGS[1000:], expected))


@pytest.mark.parametrize("missing", [-1, np.nan])
def test_multilabel_labels_that_are_not_known(missing):
    y = np.where(np.random.default_rng(1).random(TAGS.shape) < 0.4, missing, TAGS)
    with pytest.raises(ValueError, match="ignore_index"):
        MultilabelCalibrator().fit(LOGITS, y)
    model = MultilabelCalibrator(ignore_index=missing).fit(3 * LOGITS[:1200], y[:1200])
    proba = model.predict_proba(3 * LOGITS[1200:])
    assert np.abs(proba - expit(LOGITS[1200:])).mean() < 0.03
    is_known = y[1200:] >= 0
    expected = ece(TAGS[1200:][is_known], proba[is_known])
    assert ece(y[1200:], proba, ignore_index=missing) == pytest.approx(expected)


@pytest.mark.parametrize("mask", [-np.inf, -1e9, -9999])
def test_a_masked_cell_of_a_multilabel_matrix(mask):
    X = LOGITS[:1000].copy()
    X[np.argmin(TAGS[:, 0]), 0] = mask
    expected = MultilabelCalibrator().fit(LOGITS[:1000], TAGS[:1000]).predict_proba(LOGITS[1000:])
    model = MultilabelCalibrator().fit(X, TAGS[:1000])
    assert_allclose(model.predict_proba(LOGITS[1000:]), expected, atol=0.01)
    assert model.predict_proba([[mask, 0, 0]])[0, 0] < 1e-6


def test_a_label_on_a_scale_of_its_own():
    X = LOGITS * [1, 50, 1] + [0, 600, 0]
    proba = MultilabelCalibrator().fit(X[:1200], TAGS[:1200]).predict_proba(X[1200:])
    assert np.abs(proba - expit(LOGITS[1200:])).mean() < 0.03


@pytest.mark.parametrize("void", [0, 255])
def test_one_hot_masks_with_an_unlabelled_pixel(void):
    logits, y = make_scores(12 * 25, 3)
    X, y = np.moveaxis(logits.reshape(12, 5, 5, 3), -1, 1), y.reshape(12, 5, 5)
    masks = np.moveaxis(np.eye(3)[y], -1, 1)
    masks[0, :, 0, 0], y[0, 0, 0] = void, 255
    found, expected = (
        DenseCalibrator(class_axis=1, ignore_index=255).fit(X, each).predict_proba(X)
        for each in (masks, y)
    )
    assert_allclose(found, expected)


def test_the_list_of_a_multilabel_forest():
    X, y = make_multilabel_classification(500, random_state=0)
    outputs = (
        RandomForestClassifier(10, random_state=0).fit(X[:200], y[:200]).predict_proba(X[200:])
    )
    matrix = np.stack(outputs)[:, :, 1].T
    assert ece(y[200:], outputs) == ece(y[200:], matrix)
    found, expected = (
        MultilabelCalibrator(input="proba").fit_predict_proba(each, y[200:])
        for each in (outputs, matrix)
    )
    assert_allclose(found, expected)
    with pytest.raises(ValueError, match="MultilabelCalibrator"):
        LogitCalibrator(input="proba").fit(outputs, y[200:, 0])


@pytest.mark.parametrize("n_classes", [1, 2, 3])
def test_masks_with_an_axis_of_classes(n_classes):
    logits, y = make_scores(12 * 25, max(n_classes, 2))
    X, y = np.moveaxis(logits[:, -n_classes:].reshape(12, 5, 5, -1), -1, 1), y.reshape(12, 5, 5)
    plain = DenseCalibrator(class_axis=1).fit(X, y)
    expected = plain.predict_proba(X)
    one_hot = [np.moveaxis(np.eye(n_classes)[y], -1, 1)] if n_classes > 1 else []
    for masks in y[:, None], *one_hot:
        model = DenseCalibrator(class_axis=1).fit(X, masks)
        assert_allclose(model.predict_proba(X), expected)
        assert model.score(X, masks) == plain.score(X, y)
        assert ece(masks, expected, class_axis=1) == ece(y, expected, class_axis=1)


@pytest.mark.parametrize(
    "model",
    [HistGradientBoostingClassifier(max_iter=40, learning_rate=0.5), GaussianNB(), LinearSVC()],
)
@pytest.mark.parametrize("n_classes", [2, 3])
def test_a_model_without_a_linear_head_is_calibrated_from_its_scores(model, n_classes):
    X, y = make_classification(
        2000, n_informative=4, n_redundant=14, n_classes=n_classes, flip_y=0.2, random_state=0
    )
    y = NAMES[y]
    holdout = HoldoutCalibrator(model, calibration_size=0.4, random_state=0).fit(X[:1000], y[:1000])
    table = compare_calibrators(
        holdout.estimator_, X[1000:1400], y[1000:1400], X[1400:], y[1400:], n_bootstrap=2
    )
    assert table.index.tolist() == ["Softmax", "Temperature", "Logit"]
    found = log_loss(y[1400:], holdout.predict_proba(X[1400:]))
    assert found == pytest.approx(table.loc["Logit", "log_loss"], rel=0.05)
    assert found < 1.02 * table.loc["Softmax", "log_loss"]

"""How the calibrators of logits and probabilities read their input."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
import torch
from numpy.testing import assert_allclose
from scipy.special import softmax
from sklearn.metrics import log_loss

from skbacon import LogitCalibrator, TemperatureScaler, expected_calibration_error
from tests.problems import D, make_scores

Z, Y = make_scores(2000, 5)
Z_TEST, Y_TEST = make_scores(5000, 5, seed=1)
P, P_TEST = softmax(Z, axis=1), softmax(Z_TEST, axis=1)


@pytest.fixture(params=[TemperatureScaler, LogitCalibrator])
def kind(request):
    return request.param


@pytest.mark.parametrize("X", [[2, 2, 2, 2], [[2]] * 4, pd.Series([2] * 4), torch.full((4,), 2.0)])
def test_one_binary_logit(kind, X):
    model = kind().fit(X, [1, 1, 1, 0])
    assert model.temperature_ == pytest.approx(1.820478)
    assert_allclose(model.predict_proba(X), [[0.25, 0.75]] * 4, rtol=1e-6)
    assert_allclose(model.predict_proba([2]), model.predict_proba([[2]]))


def test_one_binary_probability_is_of_the_second_class(kind):
    model = kind(input="proba", classes=["yes", "no"]).fit([0.9] * 4, ["no"] * 3 + ["yes"])
    assert model.classes_.tolist() == ["no", "yes"]
    assert_allclose(model.predict_proba([0.9]), [[0.75, 0.25]])
    with pytest.raises(ValueError, match=r"\[0, 1\]"):
        model.predict([1.5])


def test_a_vector_is_not_taken_for_a_row(kind):
    with pytest.raises(ValueError, match="Reshape"):
        kind().fit(*D).predict_proba([2, 0])


@pytest.mark.filterwarnings("ignore:These classes")
def test_masked_classes(kind):
    masked = np.c_[D[0], [-np.inf] * 4]
    model = kind().fit(masked, D[1])
    assert model.temperature_ == pytest.approx(1.820478)
    assert_allclose(model.predict_proba(masked), [[0.75, 0.25, 0]] * 4, rtol=1e-6)
    with pytest.warns(UserWarning, match="1 rows have a logit of −inf at their label"):
        again = kind().fit(np.r_[masked, masked[:1]], [*D[1], 2])
    assert again.temperature_ == pytest.approx(1.820478)
    for row in [-np.inf] * 3, [np.inf, 0, 0]:
        with pytest.raises(ValueError, match="infinity"):
            model.predict([row])


@pytest.mark.parametrize("decimals", [2, 4])
def test_a_zero_means_under_the_rounding_step(kind, decimals):
    rounded = P_TEST.round(decimals)
    assert (rounded[np.arange(len(rounded)), Y_TEST] == 0).any()
    proba = kind(input="proba").fit(P.round(decimals), Y).predict_proba(rounded)
    assert (
        expected_calibration_error(Y_TEST, proba) < expected_calibration_error(Y_TEST, rounded) / 2
    )
    exact = log_loss(Y_TEST, TemperatureScaler().fit(Z, Y).predict_proba(Z_TEST))
    assert log_loss(Y_TEST, proba) < (1.15 if decimals == 2 else 1.04) * exact


def test_zeros_at_the_true_label_do_not_drag_the_temperature(kind):
    spoiled = P.copy()
    spoiled[np.arange(10), Y[:10]] = 0
    spoiled /= spoiled.sum(1, keepdims=True)
    with_them, without = (
        log_loss(Y_TEST, kind(input="proba").fit(*rows).predict_proba(P_TEST))
        for rows in ((spoiled, Y), (P[10:], Y[10:]))
    )
    assert with_them == pytest.approx(without, rel=0.02)


@pytest.mark.parametrize("X", [P, P.round(2), P[:, 1]])
def test_probabilities_passed_as_logits_are_noticed(kind, X):
    is_refused = X.ndim == 2 or kind is TemperatureScaler
    notices = partial(pytest.raises, ValueError) if is_refused else pytest.warns
    with notices(match='input="proba"'):
        kind().fit(X, Y if X.ndim == 2 else Y == 1)


@pytest.mark.parametrize(
    "X",
    [
        torch.tensor(Z[:50]).bfloat16().softmax(1),
        torch.tensor(Z[:50]).bfloat16().softmax(1).float().numpy(),
        np.tile([0.331, 0.333, 0.332, 0.001, 0.001], (50, 1)),
    ],
)
def test_coarse_probabilities_are_accepted(kind, X):
    assert np.abs(np.asarray(torch.as_tensor(X).float().sum(1)) - 1).max() > 1e-3
    assert_allclose(kind(input="proba").fit(X, Y[:50]).predict_proba(X).sum(1), 1)
    assert 0 <= expected_calibration_error(Y[:50], X) <= 1


@pytest.mark.parametrize("row", [[0.9, 0.1, 0.2], [0.51234, 0.48312, 0], [0.3, 0.3, 0.3]])
def test_sums_that_rounding_does_not_explain_are_refused(kind, row):
    with pytest.raises(ValueError, match="row sum"):
        kind(input="proba").fit([row] * 3, [0, 1, 2])


@pytest.mark.parametrize("names", [list("edcab"), [4, 3, 2, 0, 1], list("43201")])
def test_columns_follow_their_names(kind, names):
    labels = np.array(names if names[0] != "4" else [4, 3, 2, 0, 1])
    expected = kind(classes=labels).fit(Z, labels[Y]).predict_proba(Z_TEST)
    model, frame = (
        kind().fit(pd.DataFrame(Z, columns=names), labels[Y]),
        pd.DataFrame(Z_TEST, columns=names),
    )
    for X in frame, frame[sorted(names)], frame[names[::-1]]:
        assert_allclose(model.predict_proba(X), expected)
    from_array = kind(classes=labels).fit(Z, labels[Y])
    assert_allclose(from_array.predict_proba(frame[names[::-1]]), expected)


def test_numbered_columns_do_not_overrule_classes(kind):
    labels, frame = np.array([4, 3, 2, 0, 1]), pd.DataFrame(Z).add_prefix("logit_")
    model = kind(classes=labels).fit(frame, labels[Y])
    assert model.score(pd.DataFrame(Z_TEST).add_prefix("logit_"), labels[Y_TEST]) > 0.6


def test_big_endian_arrays_and_missing_values(kind):
    expected = kind().fit(Z, Y).predict_proba(Z_TEST)
    assert_allclose(
        kind().fit(Z.astype(">f8"), Y.astype(">i4")).predict_proba(Z_TEST.astype(">f8")), expected
    )
    for dtype in "Float64", object:
        frame = pd.DataFrame(Z).astype(dtype)
        frame.iloc[3, 1] = pd.NA
        with pytest.raises(ValueError, match="NaN"):
            kind().fit(frame, Y)
    with pytest.raises(ValueError, match="NaN"):
        kind().fit(Z, pd.array([pd.NA, *Y[1:]], "Int64"))
    with pytest.raises(ValueError, match="sample_weight contains NaN"):
        kind().fit(Z, Y, sample_weight=[pd.NA] + [1] * 1999)


def test_an_ignored_label_is_not_taken_for_a_class(kind):
    with pytest.raises(ValueError, match="ignore_index"):
        kind().fit(Z, np.where(Y == 4, -100, Y))

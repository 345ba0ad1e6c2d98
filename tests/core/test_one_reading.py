"""One frame of probabilities is read alike by every entry point."""

from functools import partial

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import torch
from numpy.testing import assert_allclose
from scipy.special import expit, softmax
from sklearn.metrics import roc_auc_score

import skbacon
from skbacon._core.frames import frame_labels, in_order_of
from tests.command.test_score_columns import pairs as command_pairs
from tests.problems import make_scores

LOGITS, Y = make_scores(600, 12, temperature=1)
PROBA = softmax(LOGITS, axis=1)
# As text sorts them: 0, 1, 10, 11, 2, ...
ORDER = sorted(range(12), key=str)

RANDOM = np.random.default_rng(0)
RENEWAL = expit(RANDOM.normal(0.8, 1.5, 600))
LAPSED = RANDOM.random(600) > RENEWAL
OUTCOME = np.where(LAPSED, "lapsed", "renewed")
SITES = {"site": np.arange(600) % 2}
PERIODS = np.arange(600) // 300


def calibrated(kind, y, proba):
    return kind(input="proba").fit(proba, y).predict_proba(proba[:10])


def compared(y, proba):
    calibrators = {"Temperature": skbacon.TemperatureScaler(input="proba")}
    options = {"input": "proba", "calibrators": calibrators, "n_bootstrap": 2, "random_state": 0}
    return skbacon.compare_calibrators(None, proba, y, proba, y, **options)[["ece", "log_loss"]]


# Each takes the labels and the probabilities, and returns numbers.
OF_ALL_CLASSES = {
    "ece": skbacon.expected_calibration_error,
    "smooth": skbacon.smooth_calibration_error,
    "aurc": skbacon.area_under_risk_coverage,
    "table": skbacon.calibration_table,
    "temperature": partial(calibrated, skbacon.TemperatureScaler),
    "logit": partial(calibrated, skbacon.LogitCalibrator),
    "compare": compared,
    "reliability": lambda y, p: skbacon.ReliabilityDisplay.from_predictions(y, p).table,
    "angles": lambda y, p: skbacon.AngleDisplay.from_predictions(y, p, node=2).samples["Own label"],
}
# Each also takes pos_label.
OF_ONE_CLASS = {
    "summary": skbacon.risk_summary,
    "audit": lambda y, p, **event: skbacon.audit_subgroups(y, p, SITES, **event)["expected"],
    "decision curve": lambda y, p, **event: (
        skbacon.DecisionCurveDisplay.from_predictions(y, p, **event).table
    ),
    "smooth diagram": lambda y, p, **event: (
        skbacon.ReliabilityDisplay.from_predictions(y, p, kind="smooth", **event).table
    ),
    "monitor": lambda y, p, **event: skbacon.monitor(None, p, PERIODS, y, **event)[
        ["accuracy", "recall", "expected_prevalence"]
    ],
    "estimate": lambda y, p, **event: skbacon.estimate_performance(
        p, np.arange(200), y[:200], **event
    ),
}


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    plt.close("all")


def twelve_columns(form="prediction_{}"):
    return pd.DataFrame(PROBA[:, ORDER], columns=[form.format(label) for label in ORDER])


@pytest.mark.parametrize("name", [*OF_ALL_CLASSES, *OF_ONE_CLASS])
def test_twelve_numbered_columns_in_the_order_of_text(name):
    call = OF_ALL_CLASSES.get(name) or partial(OF_ONE_CLASS[name], pos_label=2)
    assert_allclose(call(Y, twelve_columns()), call(Y, PROBA), atol=1e-6)


@pytest.mark.parametrize("form", ["prediction_{}", "y{}", "m1_{}_v2", "P({})", "out{:02}", "{}.0"])
def test_any_shared_prefix_or_suffix(form):
    frame = twelve_columns(form)
    assert frame_labels(frame, Y).tolist() == ORDER
    assert list(command_pairs(frame, Y, "proba").values()) == list(map(str, ORDER))


@pytest.mark.parametrize("name", OF_ONE_CLASS)
@pytest.mark.parametrize("labels", [None, ["lapsed", "renewed"]])
def test_one_column_that_is_named_after_the_other_class(name, labels):
    call = OF_ONE_CLASS[name]
    found = call(OUTCOME, pd.DataFrame({"p_renewed": RENEWAL}), pos_label="lapsed", labels=labels)
    assert_allclose(found, call(LAPSED, 1 - RENEWAL, pos_label=True), atol=1e-6)


@pytest.mark.parametrize("name", ["p_renewed", "xgb_renewed_v2"])
def test_the_auc_of_a_column_of_the_other_class(name):
    frame = pd.DataFrame({name: RENEWAL})
    auc = skbacon.risk_summary(OUTCOME, frame, pos_label="lapsed").loc["auc", "estimate"]
    assert auc == pytest.approx(roc_auc_score(LAPSED, -RENEWAL))
    assert command_pairs(frame, OUTCOME, "proba", "lapsed") == {name: "renewed"}


@pytest.mark.parametrize("name", ["summary", "audit", "decision curve"])
def test_a_tensor_is_the_risk_of_pos_label(name):
    call = partial(OF_ONE_CLASS[name], LAPSED.astype(int), pos_label=0)
    assert_allclose(call(torch.tensor(RENEWAL)), call(np.c_[RENEWAL, 1 - RENEWAL]))


@pytest.mark.parametrize(
    ("name", "event", "other"),
    [
        ("xgb_fraud_v2", "fraud", "ok"),
        ("not_fraud", "ok", "fraud"),
        ("no_show_prob", "Yes", "No"),
        ("class_0_prob", 0, 1),
        ("model_0", 1, 0),
    ],
)
def test_the_labels_decide_whether_a_word_in_a_name_is_its_class(name, event, other):
    y = np.where(LAPSED, other, event)
    frame = pd.DataFrame({name: RENEWAL})
    ece = skbacon.expected_calibration_error
    assert ece(y, frame) == pytest.approx(ece(~LAPSED, RENEWAL))
    model = skbacon.TemperatureScaler(input="proba").fit(frame, y)
    assert model.predict(pd.DataFrame({name: [0.9]})) == event


@pytest.mark.parametrize(
    ("names", "labels", "expected"),
    [
        (["p_1", "p_-1"], [-1, 1], [1, -1]),
        (["P(-ve)", "+ve prob"], ["+ve", "-ve"], ["-ve", "+ve"]),
        (["netdog", "netcow", "netcat"], ["cat", "dog"], ["dog", "cow", "cat"]),
        (["p_high_risk", "lowRiskScore"], ["high risk", "low risk"], ["high risk", "low risk"]),
        (["p_not_fraud", "p_fraud"], ["fraud", "ok"], ["ok", "fraud"]),
        (["is_True", "is_False"], [False, True], [True, False]),
        (["p_1.0", "0.0_prob"], [0.0, 1.0], [1, 0]),
        (["p_2", "1", "0"], [0, 1], [2, 1, 0]),
        (["0"], ["0", "1"], ["1", "0"]),
        (["a", "A"], ["A", "a"], ["a", "A"]),
        (["x0", "x1", "x2"], [1, 2, 3], None),
        (["x0", "x1", "x2"], ["1", "2", "3"], None),
        (["12", "11", "10"], [0, 1, 2], None),
        (["show_prob", "no_show_prob"], ["No", "Yes"], None),
    ],
)
def test_which_label_a_name_has(names, labels, expected):
    found = frame_labels(pd.DataFrame(columns=names), np.array(labels))
    assert (found if found is None else found.tolist()) == expected


def test_classes_outrank_names_that_only_count_the_columns():
    logits, y = make_scores(300, 3)
    classes = np.array([3, 1, 2])
    frame = pd.DataFrame(logits, columns=["V1", "V2", "V3"])
    model = skbacon.TemperatureScaler(classes=classes).fit(frame, classes[y])
    assert (model.predict(frame) == classes[logits.argmax(1)]).all()


def test_multilabel_names_with_a_shared_prefix():
    tags = pd.DataFrame(columns=["b", "a"])
    assert list(in_order_of(tags, ["net_a", "net_b"])) == ["a", "b"]
    assert list(in_order_of(tags.add_prefix("net_"), ["a", "b"])) == ["net_a", "net_b"]


def test_labels_that_are_named_like_their_one_score():
    ece = skbacon.expected_calibration_error
    found = ece(pd.Series(LAPSED, name="lapsed"), pd.Series(1 - RENEWAL, name="p_lapsed"))
    assert found == ece(LAPSED, 1 - RENEWAL)

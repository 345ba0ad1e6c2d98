"""Which class a score column is taken to be of."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

from skbacon._command.score_columns import find_pairing
from skbacon._command.tables import Table
from tests.problems import make_scores


def pairs(scores, y, kind="logits", positive=None):
    table = Table(Path("scores.csv"), pd.DataFrame(scores).assign(y=y), None)
    return find_pairing([table], "y", kind, list(scores), positive).pairs


def binary(name, event, other, positive=None, signal=1, seed=0):
    """The class that is found for a column which is truly the probability of a rare `event`."""
    random = np.random.default_rng(seed)
    z = random.normal(-4, 2, 1000)
    y = np.where(random.random(1000) < expit(signal * (z + 4) - 4), event, other)
    return pairs({name: expit(z)}, y, "proba", positive)[name]


@pytest.mark.parametrize(
    ("name", "event", "other"),
    [
        ("fraud_prob", "fraud", "ok"),
        ("P_Fraud", "fraud", "ok"),
        ("fraudScore", "FRAUD", "ok"),
        ("xgb_fraud_v2", "fraud", "ok"),
        ("P(not spam)", "not spam", "spam"),
        ("not_spam_prob", "not spam", "spam"),
        ("not_fraud_prob", "ok", "fraud"),
        ("not_fraud", "ok", "fraud"),
        ("no_show_prob", "Yes", "No"),
        ("model_0_score", "1", "0"),
        ("logit0", "1", "0"),
        ("class_0_prob", "0", "1"),
        ("score", "yes", "no"),
    ],
)
def test_one_score_is_paired_by_its_name_or_else_with_the_second_label(name, event, other):
    assert binary(name, event, other) == event


def test_positive_says_whose_score_it_is():
    assert binary("score", "fraud", "ok", positive="Fraud") == "fraud"
    with pytest.raises(ValueError, match=r"--positive is 'bad'.*fraud"):
        binary("score", "fraud", "ok", positive="bad")


@pytest.mark.parametrize(("event", "other"), [("fraud", "ok"), ("ok", "fraud")])
def test_a_name_yields_to_positive_only_if_the_labels_contradict_it(event, other):
    assert binary("fraud_prob", event, other, positive="ok") == event


def test_an_assumed_pairing_that_the_labels_contradict_is_refused():
    with pytest.raises(ValueError, match=r"contradict.*score of 'fraud'.*--positive"):
        binary("score", "fraud", "ok")


@pytest.mark.parametrize(
    ("arguments", "stated"),
    [
        (("fraud_prob", "ok", "fraud"), "fraud"),
        (("score", "ok", "fraud", "fraud"), "fraud"),
        (("score", "0", "1"), "1"),
    ],
)
def test_a_stated_pairing_stands_though_the_model_is_wrong(arguments, stated):
    assert binary(*arguments) == stated


def test_a_score_that_says_nothing_contradicts_nothing():
    assert {binary("score", "yes", "no", signal=0, seed=seed) for seed in range(20)} == {"yes"}


@pytest.mark.parametrize("form", ["P_{}", "{}_prob", "prob{}", "net {} v2"])
def test_several_scores_are_paired_by_name_in_any_case(form):
    logits, y = make_scores(300, 3, 0, 1)
    labels = np.array(["dog", "cat", "emu"])
    names = [form.format(each.title()) for each in labels]
    found = pairs(dict(zip(names, logits.T, strict=True)), labels[y])
    assert found == dict(zip(names, labels, strict=True))


@pytest.mark.parametrize("order", [[1, 0], [1, 2, 0], [0, 1, 2, 3, 7, 5, 6, 4]])
def test_columns_in_the_wrong_order_are_refused(order):
    logits, y = make_scores(600, len(order), 0, 1)
    logits += np.random.default_rng(0).normal(0, 50, (600, 1))
    y = np.array(list("abcdefgh"))[y]
    names = list("stuvwxzq"[: len(order)])
    assert len(pairs(dict(zip(names, logits.T, strict=True)), y)) == len(order)
    with pytest.raises(ValueError, match="contradict"):
        pairs(dict(zip(names, logits.T[order], strict=True)), y)


def test_the_only_columns_of_probabilities_need_no_naming():
    p = np.linspace(0.05, 0.95, 10)
    cells = pd.DataFrame({"age": range(10), "y": np.where(p > 0.5, "bad", "good")})

    def found(**columns):
        table = Table(Path("scores.csv"), cells.assign(**columns), None)
        return find_pairing([table], "y", "proba").pairs

    assert found(prob_bad=p) == {"prob_bad": "bad"}
    assert found(first=p, second=1 - p) == {"first": "bad", "second": "good"}
    for columns in {"debt_ratio": p}, {"score": p, "debt_ratio": p}:
        with pytest.raises(ValueError, match="--columns"):
            found(**columns)

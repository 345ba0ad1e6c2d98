"""A pairing that is contradicted is refused by every entry point, and a sound one by none."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit, softmax
from sklearn.metrics import roc_auc_score

import skbacon
from skbacon._core.labels import as_groups
from skbacon._core.mislabelling import find_swap
from tests.core.test_one_reading import LAPSED, OUTCOME, PERIODS, RENEWAL, SITES
from tests.problems import make_scores

ece = skbacon.expected_calibration_error
NAMES = np.array(list("hcjafbiedg"))
LOGITS, Y = make_scores(600, 10, temperature=1)
PROBA = softmax(LOGITS, axis=1)


def fit(kind, y, proba, labels=None):
    return kind(input="proba", classes=labels).fit(proba, y)


def compare(y, proba, labels=None):
    options = {"input": "proba", "calibrators": {}, "n_bootstrap": 2, "classes": labels}
    return skbacon.compare_calibrators(None, proba, y, proba, y, **options)


ENTRY_POINTS = {
    "metric": ece,
    "audit": lambda y, p, **labels: skbacon.audit_subgroups(y, p, SITES, **labels),
    "temperature": partial(fit, skbacon.TemperatureScaler),
    "logit": partial(fit, skbacon.LogitCalibrator),
    "compare": compare,
    "monitor": lambda y, p, **labels: skbacon.monitor(None, p, PERIODS, y, **labels),
}
everywhere = pytest.mark.parametrize("call", ENTRY_POINTS.values(), ids=ENTRY_POINTS)


@everywhere
@pytest.mark.parametrize(
    ("y", "proba", "cause"),
    [
        (OUTCOME, 1 - RENEWAL, r"contradict.*\['renewed', 'lapsed'\]"),
        (OUTCOME, np.c_[RENEWAL, 1 - RENEWAL], "contradict"),
        (NAMES[Y], PROBA, "contradict.*order of the model's outputs"),
        (np.array(list("bacdefghij"))[Y], PROBA, "score of '[ab]'.*rows of '[ab]'"),
        (pd.Series(Y).sample(frac=1, random_state=0), pd.DataFrame(PROBA), "another order"),
    ],
    ids=["one column", "two columns", "ten names", "two of ten", "indexes"],
)
def test_what_was_assumed_and_is_contradicted(call, y, proba, cause):
    with pytest.raises(ValueError, match=cause):
        call(y, proba)


@everywhere
@pytest.mark.parametrize(
    ("y", "frame"),
    [
        (NAMES[Y], pd.DataFrame(PROBA, columns=NAMES).add_prefix("p_")),
        (OUTCOME, pd.DataFrame({"p_lapsed": 1 - RENEWAL})),
    ],
    ids=["ten", "one"],
)
def test_names_that_contradict_the_argument(call, y, frame):
    with pytest.raises(ValueError, match="names make their order"):
        call(y, frame, labels=np.unique(y))


@pytest.mark.parametrize(
    ("y", "options"),
    [
        (~LAPSED, {}),
        (1 - LAPSED, {}),
        (OUTCOME, {"pos_label": "renewed"}),
        (OUTCOME, {"labels": ["lapsed", "renewed"], "pos_label": "renewed"}),
    ],
)
def test_where_it_was_stated_the_figures_blame_the_model(y, options):
    auc = skbacon.risk_summary(y, 1 - RENEWAL, **options).loc["auc", "estimate"]
    assert auc == pytest.approx(roc_auc_score(~LAPSED, -RENEWAL))


@pytest.mark.parametrize(
    "risk",
    [
        *(
            pd.Series(RENEWAL, name=name)
            for name in ("p_not_lapsed", "NonLapsedProb", "p_unlapsed", "one_minus_p_lapsed")
        ),
        1 - pd.Series(RENEWAL, name="p_renewed"),
    ],
)
def test_a_name_that_is_negated_or_out_of_date(risk):
    auc = skbacon.risk_summary(OUTCOME, risk, pos_label="lapsed").loc["auc", "estimate"]
    assert auc == pytest.approx(roc_auc_score(LAPSED, -RENEWAL))


def test_other_index_labels_are_paired_by_position():
    y = pd.Series(Y, 1000 - np.arange(600))
    assert ece(y, pd.DataFrame(PROBA)) == ece(Y, PROBA)
    with pytest.raises(ValueError, match="another order"):
        skbacon.audit_subgroups(y, PROBA, pd.DataFrame(SITES, y.index[::-1]))


@pytest.mark.parametrize("n_classes", [2, 3, 10])
def test_few_rows_of_a_weak_or_lopsided_model_contradict_nothing(n_classes):
    for seed in range(60):
        logits, y = make_scores(30 + seed, n_classes, seed)
        random = np.random.default_rng(seed)
        noisy = logits + random.normal(0, 30, logits.shape) + random.normal(0, 30, n_classes)
        assert find_swap(noisy, y) is None


def test_a_mark_for_no_score_does_not_reverse_the_order():
    random = np.random.default_rng(0)
    is_marked = random.random(3000) < 0.6
    score = np.where(is_marked, -1, random.normal(650, 80, 3000))
    y = 1 * (random.random(3000) < np.where(is_marked, 0.9, expit((score - 620) / 80)))
    assert roc_auc_score(y, score) < 0.4
    assert find_swap(score[:, None], y) is None
    assert find_swap(score[:, None], np.where(is_marked, y, 1 - y)) is not None


def test_a_rare_event_and_a_table_of_counts_are_enough():
    random = np.random.default_rng(0)
    risk = expit(random.normal(-8, 1.5, 30_000))
    y = np.where(random.random(30_000) < risk, "fraud", "ok")
    with pytest.raises(ValueError, match="contradict"):
        skbacon.LogitCalibrator(input="proba").fit(risk, y)
    with pytest.raises(ValueError, match="contradict"):
        ece(["fraud", "ok"] * 2, [0.1, 0.1, 0.8, 0.8], sample_weight=[10, 90, 80, 20])


@pytest.mark.filterwarnings("error")
def test_the_scores_show_where_labels_that_lack_0_count_from():
    inner = (Y > 0) & (Y < 9)
    assert ece(Y[inner], PROBA[inner]) == ece(Y[inner], PROBA[inner], labels=range(10))
    with pytest.raises(ValueError, match=r"labels=range\(1, 11\)"):
        ece(Y[inner] + 1, PROBA[inner])


@pytest.mark.parametrize("kind", [skbacon.TemperatureScaler, skbacon.LogitCalibrator])
def test_probabilities_for_a_calibrator_of_logits(kind):
    model = kind().fit(LOGITS[:300], Y[:300])
    with pytest.raises(ValueError, match='input="proba"'):
        model.predict_proba(PROBA[300:320])
    assert_allclose(model.predict_proba(PROBA[300:319]).sum(1), 1)


def test_group_ids_in_another_case():
    assert as_groups(["pt7", "PT7", "pt8", "pt7 "], 4).tolist() == [0, 0, 1, 0]

from functools import partial

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit, logit
from scipy.stats import norm
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import brier_score_loss, roc_auc_score

from skbacon import GuaranteedThreshold, audit_subgroups, risk_summary
from skbacon._metrics.events import read_events
from skbacon._metrics.summary import summarise


def draw(n_rows, seed=0, intercept=-0.4, slope=0.8):
    random = np.random.default_rng(seed)
    log_odds = random.normal(-3, 1.5, n_rows).round(2)  # Rounded, so that there are ties.
    return (random.random(n_rows) < expit(intercept + slope * log_odds)) * 1, expit(log_odds)


def test_the_intercept_and_the_slope_are_statsmodels():
    import statsmodels.api as sm

    y, risk = draw(3000)
    table, family = risk_summary(y, risk, confidence_level=0.9), sm.families.Binomial()
    fits = {
        "intercept": sm.GLM(y, np.ones(len(y)), family, offset=logit(risk)).fit(),
        "slope": sm.GLM(y, sm.add_constant(logit(risk)), family).fit(),
    }
    for name, fit in fits.items():
        assert_allclose(table.loc[name], [fit.params[-1], *fit.conf_int(0.1)[-1]], rtol=1e-4)


def test_the_briers_parts_are_those_of_model_diagnostics():
    from model_diagnostics.scoring import SquaredError, decompose

    y, risk = draw(3000)
    ours = risk_summary(y, risk)["estimate"].rename({"brier": "score"})
    for name, (value,) in decompose(y, risk, scoring_function=SquaredError()).to_dict().items():
        assert ours[name] == pytest.approx(value)
    assert ours["score"] == pytest.approx(brier_score_loss(y, risk))
    assert ours["observed_expected"] == pytest.approx(y.sum() / risk.sum())


def test_the_auc_has_delongs_interval():
    y, risk = draw(600)
    wins, auc = np.heaviside(risk[y == 1, None] - risk[y == 0], 0.5), roc_auc_score(y, risk)
    error = np.sqrt(sum(each.var(ddof=1) / len(each) for each in (wins.mean(0), wins.mean(1))))
    ends = expit(norm.interval(0.95, logit(auc), error / (auc * (1 - auc))))
    assert_allclose(risk_summary(y, risk).loc["auc"], [auc, *ends])


@pytest.mark.parametrize("model", [{}, {"intercept": 0, "slope": 1}])
def test_the_intervals_hold_and_are_not_wide(model):
    truth = risk_summary(*draw(400_000, **model))["estimate"]
    if model:
        truth["miscalibration"] = 0
    tables = np.array([risk_summary(*draw(2000, seed, **model)) for seed in range(1, 151)])
    estimates, lows, highs = tables.transpose(2, 0, 1)
    assert ((lows <= truth.values) & (truth.values <= highs)).mean(0).min() >= 0.9
    ratios = pd.Series((highs - lows).mean(0) / (3.92 * estimates.std(0)), truth.index)
    assert ratios.drop("miscalibration").max() < 1.4


def test_weights_count_as_repeated_rows():
    (y, risk), weights = draw(500), np.arange(500) % 4
    repeated = risk_summary(y.repeat(weights), risk.repeat(weights))
    assert_allclose(risk_summary(y, risk, sample_weight=weights), repeated)


def test_every_way_to_name_the_event():
    y, risk = draw(500)
    names, expected = np.where(y, "churn", "stay"), risk_summary(y, risk)
    three = np.where(y, "b", np.where(np.arange(500) % 2, "a", "c"))
    for labels, proba, event in [
        (names, risk, "churn"),
        (names, np.c_[risk, 1 - risk], "churn"),
        (names, pd.DataFrame({"stay": 1 - risk, "churn": risk}), "churn"),
        (names, pd.DataFrame({"churn": risk}), "churn"),
        (three, np.c_[(1 - risk) / 2, risk, (1 - risk) / 2], "b"),
    ]:
        assert_allclose(risk_summary(labels, proba, pos_label=event), expected, atol=1e-7)


@pytest.mark.parametrize(
    ("risk", "warning", "slope"),
    [
        ([0.3] * 4, "same risk", 1),
        ([0.1, 0.2, 0.3, 0.4], "separates", np.inf),
        ([0, 0, 1, 1], "separates", np.inf),
        ([0, 1, 0, 1], "exactly 0 or 1", 0),
    ],
)
def test_scores_without_a_slope_warn_and_give_no_nan(risk, warning, slope):
    with pytest.warns(UserWarning, match=warning):
        table = risk_summary([0, 0, 1, 1], risk)
    assert table.loc["slope", "estimate"] == pytest.approx(slope)
    assert (table["low"] <= table["estimate"]).all()
    assert (table["estimate"] <= table["high"]).all()


@pytest.mark.parametrize(
    ("y", "proba", "options", "cause"),
    [
        ([0, 0], [0.1, 0.2], {}, "No row has the label 1"),
        ([0, 1, 2], np.eye(3), {}, "Pass pos_label"),
        ([0, 1], [0.1, 0.2], {"pos_label": "yes"}, "pos_label='yes' is none of the classes"),
        ([0, 1], [0.1, 0.2], {"confidence_level": 95}, "confidence_level"),
        ([[0, 0], [1, 1]], [[0.1, 0.2]] * 2, {}, "one label's column"),
    ],
)
def test_bad_input(y, proba, options, cause):
    with pytest.raises(ValueError, match=cause):
        risk_summary(y, proba, **options)


@pytest.mark.parametrize("design", ["sampling weights", "groups"])
def test_the_intervals_hold_for_rows_that_are_not_one_draw_each(design):
    def table(seed):
        y, risk = draw(2000, seed)
        if design == "groups":
            groups = np.arange(2000).repeat(1 + np.arange(2000) % 8)
            return summarise(read_events(y[groups], risk[groups]), 0.95, groups)
        weights = np.random.default_rng(seed + 1000).uniform(1, 400, 2000) * np.where(y, 1, 3)
        return risk_summary(y, risk, sample_weight=weights)

    estimates, lows, highs = np.array([table(seed) for seed in range(100)]).transpose(2, 0, 1)
    ratios = pd.Series((highs - lows).mean(0) / (3.92 * estimates.std(0)), table(0).index)
    assert ratios.min() > 0.85
    # These two also reach down by the optimism of the fitted map.
    assert ratios.drop(["miscalibration", "discrimination"]).max() < 1.2


def test_sampling_weights_have_no_scale_and_give_the_sandwichs_interval():
    (y, risk), weights = (
        draw(3000, intercept=0, slope=1),
        np.random.default_rng(1).lognormal(size=3000),
    )
    table = risk_summary(y, risk, sample_weight=weights)
    assert_allclose(risk_summary(y, risk, sample_weight=weights * 1e4), table, rtol=1e-6)
    assert table.loc["auc", "estimate"] == pytest.approx(
        roc_auc_score(y, risk, sample_weight=weights)
    )
    shift, low, _ = table.loc["intercept"]
    fitted = expit(logit(risk) + shift)
    error = np.linalg.norm(weights * (y - fitted)) / (weights @ (fitted * (1 - fitted)))
    assert shift - low == pytest.approx(1.96 * error, rel=0.03)


@pytest.mark.filterwarnings("error")
def test_a_doubtful_default_event_is_warned_of():
    y, risk = draw(1000)
    names, proba = np.where(y, "bad", "good"), np.c_[risk, 1 - risk]
    model = LogisticRegression().fit(proba, names)
    for call in (
        partial(risk_summary, names, proba),
        partial(audit_subgroups, names, proba, np.arange(1000) % 2),
        lambda **event: GuaranteedThreshold(model, min_recall=0.8, **event).fit(proba, names),
    ):
        with pytest.warns(UserWarning, match=f"'good'.* {1 - y.mean():.0%} of the rows.*pos_label"):
            call()
        call(pos_label="good")
    for call in risk_summary, partial(audit_subgroups, features=np.arange(1000) % 2):
        with pytest.raises(ValueError, match=r"score of 2.*contradict.*pos_label=1"):
            call(2 - y, risk)
        call(1 - y, 1 - risk)
        call(1 - y, risk)
        call(np.where(y, "yes", "no"), risk)
        for rare, common in ("no", "yes"), ("Neg", "Pos"), ("not spam", "spam"), ("0", "1"):
            call(np.where(y, rare, common), 1 - risk)
        call(np.where(y, "lapsed", "renewed"), pd.Series(1 - risk, name="p_renewed"))

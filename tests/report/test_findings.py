"""What the report says, in figures and in words."""

import json

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, softmax

from skbacon._metrics.intervals import log_losses
from skbacon._report import diagrams, findings, page, words
from skbacon._report.compare import InputFormat, score_calibrators
from skbacon._report.findings import RAW, Comparison

WARD = "<script>$\\broken{$\x1b"


def compare(X, y, labels, n_fitted=None, **fields):
    """Calibrators that are fitted on the first rows, and scored on the others."""
    input_format = InputFormat(np.array(labels), input="proba")
    half = n_fitted or len(y) // 2
    models = {
        name: input_format.prepare(each).fit(X[:half], y[:half])
        for name, each in score_calibrators("proba").items()
    }
    forecasts = {RAW: input_format.raw_forecast(X[half:], y[half:])}
    forecasts |= {
        name: input_format.forecast(each, X[half:], y[half:]) for name, each in models.items()
    }
    return Comparison(input_format, models, forecasts, X[half:], half, False, **fields)


def report(comparison):
    found = findings.find(comparison) | {"code": "", "notes": []}
    json.dumps(found, allow_nan=False)
    html = page.as_html("scores.csv", found, diagrams.tabulate(found, comparison))
    return found, words.as_text(found), html


def test_a_rare_event_is_the_subject_and_a_failing_subgroup_forbids_a_pass():
    random = np.random.default_rng(0)
    log_odds, in_ward = random.normal(-4.3, 1.2, 12_000), random.random(12_000) < 0.1
    died = random.random(12_000) < expit(log_odds + 1.3 * in_ward)
    features = pd.DataFrame({"ward": np.where(in_ward, WARD, "general")[6000:]})
    X, y = expit(log_odds + 2)[:, None], np.where(died, "died", "lived")
    comparison = compare(X, y, ["lived", "died"], features=features)
    found, text, html = report(comparison)

    assert found["test"]["pvalue"] > 0.05
    assert not found["test"]["passes"]
    assert found["subgroups"][0]["observed"] == (died & in_ward)[6000:].sum()
    assert text.startswith(f"“died” occurred in {died[6000:].sum()} of 6,000 rows")
    for said in text, html:
        assert not any(each in said for each in ("passes", "ccuracy", "accepted", "\x1b"))
    assert "<script" not in html
    assert {"acceptance", "worst_classes", "changed_predictions"} <= set(found)

    risk = comparison.models[found["recommended"]].predict_proba(X[6000:])[:, 0]
    for row in found["risk"]["thresholds"]:
        flagged = risk >= row["threshold"]
        assert (row["flagged"], row["caught"]) == (flagged.sum(), died[6000:][flagged].sum())
        assert row["min_recall"] < row["caught"] / died[6000:].sum() < row["min_recall"] + 0.12
        assert str(row["threshold"]) in text


def test_thresholds_near_one_keep_the_digits_that_tell_the_rows_apart():
    random = np.random.default_rng(0)
    risk = expit(random.normal(7, 3, 1000))
    y = (random.random(1000) < risk).astype(int)
    comparison = compare(risk[:, None], y, [0, 1], positive=1)
    found = findings.find(comparison)
    shown = comparison.forecasts[found["recommended"]].proba[:, 1]
    for row in found["risk"]["thresholds"]:
        assert str(row["threshold"]) in words.as_text(found)
        recall = np.mean(shown[y[500:] == 1] >= row["threshold"])
        assert row["min_recall"] < recall < row["min_recall"] + 0.06


def test_a_failing_subgroup_forbids_a_pass_among_more_classes():
    random = np.random.default_rng(0)
    logits, site = random.normal(0, 1.5, (4000, 3)), np.arange(4000) % 2
    y = (logits + np.outer(2 * site - 1, [0.5, 0, 0]) + random.gumbel(size=(4000, 3))).argmax(1)
    comparison = compare(softmax(logits, 1), y, [0, 1, 2])
    assert "It passes" in words.as_text(findings.find(comparison))
    found = findings.find(comparison._replace(features=pd.DataFrame({"site": site[2000:]})))
    assert "passes" not in words.as_text(found)
    assert "off in" in words.headline(found)


def test_a_model_that_fails_the_test_is_not_kept_for_being_simplest():
    # Of the 500 scored rows, the raw model expects 50 events and 30 occur.
    risk, y = np.tile([0.05, 0.15], 500), np.isin(np.arange(1000) % 50, [0, 1, 3])
    found = findings.find(comparison := compare(risk[:, None], y, [False, True]))
    assert not findings.find(comparison, [RAW])["test"]["passes"]
    assert not findings.find(comparison, [found["lowest_log_loss"]])["gain_over_raw"][
        "beyond_noise"
    ]
    assert found["recommended"] != RAW
    assert found["test"]["passes"]
    assert "errors in the raw model, so the choice is" in words.as_text(found)


@pytest.mark.parametrize(
    ("shift", "slope", "fault"),
    [(0.5, 1, "too high on average"), (-0.7, 0.7, "too close together"), (1, 1.5, "too extreme")],
)
def test_a_rare_events_fault_is_named_as_its_figures_show_it(shift, slope, fault):
    random = np.random.default_rng(0)
    log_odds = random.normal(-3, 1, 6000)
    X, y = expit(shift + slope * log_odds)[:, None], random.random(6000) < expit(log_odds)
    found = findings.find(compare(X, y, [False, True], 500), [RAW])
    assert fault in words.reasons(found)[-1]
    assert words.headline(found) == "Deploy the model as it is, but it fails the calibration test."


def test_only_the_adjusted_columns_sway_the_choice():
    # The wards' rates are 7% and 13%. The gain from knowing that is within noise.
    ward, place = np.arange(3000) % 2, np.arange(3000) // 2 % 100
    y, features = place < 7 + 6 * ward, pd.DataFrame({"ward": ward[1200:]})
    comparison = compare(np.full((3000, 1), 0.1), y, [False, True], 1200, features=features)
    adjusted = comparison.input_format.raw_forecast(np.where(ward, 0.15, 0.06)[1200:], y[1200:])
    comparison.forecasts["Subgroup"] = adjusted
    audited = findings.find(comparison)
    assert (audited["recommended"], audited["test"]["passes"]) == (RAW, False)
    assert findings.find(comparison._replace(adjusted=["ward"]))["recommended"] == "Subgroup"


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("scored", [[0, 0, 0, 0], [0, 0, 0, 1]])
def test_next_to_no_events_still_give_a_report(scored):
    X, y = np.tile([0, 0.2, 0.3, 0.9], 11)[:, None], np.r_[[0, 1, 0, 1] * 10, scored]
    found, text, _ = report(compare(X, y, [0, 1], 40, features=pd.DataFrame({"a": range(4)})))
    assert all(row["threshold"] is None for row in found["risk"]["thresholds"])
    assert "too few rows to audit" in text


def test_small_subgroups_are_audited_and_those_too_small_are_named():
    y, band = np.arange(1200) % 10 == 0, np.full(600, "under 90")
    y[-14:-6], band[-14:], band[1:5] = True, "over 90", "unknown"
    features = pd.DataFrame({"band": band, "state": (np.arange(600) // 5).astype(str)})
    comparison = compare(np.full((1200, 1), 0.1), y, [False, True], features=features)
    found, text, html = report(comparison)
    worst = found["subgroups"][0]
    assert (worst["subgroup"], worst["n_rows"], worst["fails"]) == ("band = over 90", 14, True)
    untested = {"band": 4, "state": 600}
    assert found["audit"] == {"columns": [*untested], "min_rows": 10, "untested_rows": untested}
    for said in text, html:
        assert "Audited by “band”, “state”" in said
        assert "4 rows of “band”, 600 rows of “state”" in said

    text = words.as_text(findings.find(comparison._replace(features=features[["state"]])))
    assert "only all the rows together were tested" in text
    assert "subgroup fails" not in text
    assert "off beyond chance" not in text


def test_a_gains_interval_is_that_of_the_ratio():
    random = np.random.default_rng(0)
    y = random.random(1200) < 0.02
    comparison = compare(np.full((1200, 1), 1e-12), y, [False, True])
    found = findings.find(comparison)
    ours, raw = (log_losses(comparison.forecasts[each]) for each in (found["recommended"], RAW))
    draws = random.integers(600, size=(2000, 600))
    ends = np.quantile(1 - ours[draws].mean(1) / raw[draws].mean(1), [0.025, 0.975])
    assert [found["gain_over_raw"][end] for end in ("low", "high")] == pytest.approx(ends, abs=0.02)

import numpy as np
import pandas as pd
import pytest
import torch
from scipy.special import softmax
from sklearn.metrics import log_loss
from torch import nn

import skbacon
from skbacon import GeometricCalibrator, compare_calibrators
from skbacon._metrics.forecast import read_forecast
from skbacon._metrics.intervals import METRICS, resample_all
from tests.problems import as_module, make_scores


def by_hand(y, proba):
    return [
        np.mean(proba.argmax(1) == y),
        log_loss(y, proba),
        ((proba - np.eye(4)[y]) ** 2).sum(1).mean(),
        skbacon.expected_calibration_error(y, proba),
        skbacon.adaptive_calibration_error(y, proba),
        skbacon.maximum_calibration_error(y, proba),
    ]


def test_the_table(problem):
    layer, X, y, X_test, y_test = problem
    names = np.array(list("dbca"))
    table = compare_calibrators(
        layer, X, names[y], X_test, names[y_test], classes=names, baseline="Temperature"
    )
    plain = softmax(X_test @ layer.weight.T, axis=1)
    geometric = GeometricCalibrator(layer).fit(X, y).predict_proba(X_test)
    for name, proba in ("Softmax", plain), ("Geometric", geometric):
        assert table.loc[name, list(METRICS)].tolist() == pytest.approx(
            by_hand(y_test, proba), abs=1e-4
        )
    for metric in METRICS:
        assert table[metric].between(table[f"{metric}_low"], table[f"{metric}_high"]).all()

    row = table.loc["Softmax"]
    binomial = 2 * 1.96 * np.sqrt(row["accuracy"] * (1 - row["accuracy"]) / len(y_test))
    assert row["accuracy_high"] - row["accuracy_low"] == pytest.approx(binomial, rel=0.2)
    # Temperature keeps every prediction, so a paired interval has no width.
    assert row["accuracy_diff_low"] == row["accuracy_diff_high"] == 0
    assert row["log_loss_diff_low"] > 0


def test_a_resample_scores_as_its_repeated_rows(problem):
    y, proba = problem.y, softmax(problem.X[:, :4], axis=1)
    rows = np.random.default_rng(7).integers(600, size=600)
    (found,) = resample_all({"": read_forecast(y, proba)}, None, 15, 1, seed=7).values()
    assert found.resamples[0] == pytest.approx(by_hand(y[rows], proba[rows]))


def intervals(logits, y, **options):
    """The raw scores' row of the table."""
    options = {"calibrators": {}, "n_bootstrap": 60, "classes": range(logits.shape[1]), **options}
    return compare_calibrators(None, logits, y, logits, y, **options).iloc[0]


@pytest.mark.parametrize("temperature", [1, 1.15, 2])
def test_the_intervals_cover_the_true_values(temperature):
    logits, y = make_scores(400_000, 3, seed=99, temperature=temperature)
    proba = softmax(logits, axis=1)
    truth = {"accuracy": np.mean(proba.argmax(1) == y), "log_loss": log_loss(y, proba)}
    truth["ece"] = 0 if temperature == 1 else skbacon.expected_calibration_error(y, proba)
    rows = pd.DataFrame([intervals(*make_scores(400, 3, seed, temperature)) for seed in range(80)])
    for metric, value in truth.items():
        is_covered = (rows[f"{metric}_low"] <= value) & (value <= rows[f"{metric}_high"])
        assert is_covered.mean() >= 0.875  # Three standard errors under 95%.
    if temperature == 1:
        assert rows["ece_null"].mean() == pytest.approx(rows["ece"].mean(), rel=0.12)
        assert (rows[["ace_low", "mce_low"]] == 0).to_numpy().mean() >= 0.9
    if temperature == 2:
        assert (rows["ece_low"] > 0).mean() >= 0.95


def test_copies_in_one_group_do_not_narrow_the_intervals():
    logits, y = make_scores(300, 3, temperature=1)
    once, copies = intervals(logits, y), (logits.repeat(16, 0), y.repeat(16))
    apart, grouped = intervals(*copies), intervals(*copies, groups=np.arange(300).repeat(16))
    widths = [row["log_loss_high"] - row["log_loss_low"] for row in (once, apart, grouped)]
    assert widths == pytest.approx([widths[0], widths[0] / 4, widths[0]], rel=0.3)
    assert grouped["ece_low"] == 0 < apart["ece_low"]


@pytest.mark.parametrize("kind", ["logits", "proba"])
def test_scores_with_no_network(kind):
    logits, y = make_scores(2000, 3)
    names = np.array(list("cab"))
    frame = pd.DataFrame(logits if kind == "logits" else softmax(logits, axis=1), columns=names)
    rows = frame[:1000], names[y[:1000]], frame[1000:][["a", "b", "c"]], names[y[1000:]]
    table = compare_calibrators(
        None, *rows, input=kind, groups=(np.arange(1000) // 2,) * 2, n_bootstrap=5
    )
    assert table.index.tolist() == ["Softmax", "Temperature", "Logit"]
    best, raw = (log_loss(y[1000:], softmax(logits[1000:] / t, axis=1)) for t in (2, 1))
    assert table["log_loss"].tolist() == pytest.approx([raw, best, best], rel=0.02)


def test_a_torch_network_is_compared_with_its_inner_layers(problem):
    layer, X, y, X_test, y_test = problem
    network = nn.Sequential(nn.Linear(16, 16), nn.Tanh(), as_module(layer))
    network[0].weight.data = torch.eye(16) / 3
    calibrators = {"with": GeometricCalibrator(), "without": GeometricCalibrator(inner_layers=[])}
    table = compare_calibrators(
        network, X, y, X_test, y_test, calibrators=calibrators, n_bootstrap=2
    )
    for name, calibrator in calibrators.items():
        proba = calibrator.set_params(network=network).fit(X, y).predict_proba(X_test)
        assert table.loc[name, "log_loss"] == pytest.approx(log_loss(y_test, proba), abs=1e-5)
    assert table["log_loss"].nunique() == 3


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"baseline": "Best"}, "baseline"),
        ({"calibrators": {"x": skbacon.BaconClassifier()}}, "network"),
    ],
)
def test_bad_options(problem, options, cause):
    with pytest.raises(ValueError, match=cause):
        compare_calibrators(*problem, **options)

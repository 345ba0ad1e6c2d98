import numpy as np
import pytest
from scipy.special import softmax
from sklearn.metrics import log_loss

import skbacon
from skbacon import GeometricCalibrator, compare_calibrators
from skbacon._metrics.forecast import read_forecast
from skbacon._metrics.summary import METRICS, summariser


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
    rows = np.random.default_rng(0).integers(600, size=600)
    summarise = summariser(read_forecast(y, proba, None, None, False), 15)
    assert summarise(np.bincount(rows, minlength=600)) == pytest.approx(
        by_hand(y[rows], proba[rows])
    )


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

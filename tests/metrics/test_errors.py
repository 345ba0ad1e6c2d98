import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import stats

from skbacon import adaptive_calibration_error as ace
from skbacon import calibration_table
from skbacon import expected_calibration_error as ece
from skbacon import maximum_calibration_error as mce
from tests import oracle

pytestmark = pytest.mark.filterwarnings("ignore:The labels lack 0")
seeds = st.integers(0, 2**16).map(np.random.default_rng)


def draw(random, n_rows=120):
    return random.permutation(n_rows) % 3, random.dirichlet([0.5] * 3, n_rows)


@pytest.mark.parametrize(
    ("metric", "y", "proba", "options", "expected"),
    [
        (ece, [1, 0], [0.95, 1], {}, 0.475),
        (mce, [1, 0], [0.95, 1], {}, 0.475),
        (ece, [1, 1], [[0.75, 0.25], [0.25, 0.75]], {}, 0.5),
        (ece, [1, 1], [[0.75, 0.25], [0.25, 0.75]], {"scope": "top"}, 0.25),
        (ece, [1, 1], [0.25, 0.75], {"y_pred": [0, 1]}, 0.25),
        (ece, [0, 2], [[0.7, 0.2, 0.1], [0.1, 0.2, 0.7]], {"pos_label": 1}, 0.2),
        (ece, ["a", "a", "b"], [0.9, 0.9, 0.3], {"pos_label": "a"}, 0.5 / 3),
        (ece, [1, 1], [[0.75, 0.25], [0.25, 0.75]], {"scope": "classwise"}, 0.5),
        (ece, [0, 2], [[0.7, 0.2, 0.1], [0.1, 0.2, 0.7]], {}, 0.3),
        (ace, [0, 1], [[0.8, 0.2], [0.3, 0.7]], {}, 0.25),
        (ace, [0, 0, 0, 1, 1, 1], [[0.8, 0.2]] * 6, {"n_bins": 3}, 0.3),
        (ace, [0, 1, 0, 1, 0, 1], [[0.8, 0.2]] * 6, {"n_bins": 3}, 0.3),
        (ece, [1, 0], [0.75, 0.75], {"sample_weight": [3, 1]}, 0),
        (ece, [True, False], [0.75, 0.75], {}, 0.25),
        (ece, ["b", "a"], pd.DataFrame({"b": [0.9, 0.1], "a": [0.1, 0.9]}), {}, 0.1),
        (ece, ["b"], [[0.9, 0.1]], {"labels": ["b", "a"]}, 0.1),
        (ece, [0], [[0.9, 0.6]], {"one_vs_rest": True, "y_pred": [1]}, 0.6),
        (ace, [0], [[0.9, 0.0005]], {"one_vs_rest": True}, 0.1),
    ],
)
def test_worked_values(metric, y, proba, options, expected):
    assert metric(y, proba, **{"n_bins": 10} | options) == pytest.approx(expected)


@given(seeds)
def test_against_the_oracle(random):
    y, proba = draw(random)
    shares, gaps = oracle.top_bins(y, proba, 15)
    assert ece(y, proba) == pytest.approx(shares @ gaps)
    assert mce(y, proba) == pytest.approx(gaps.max())
    assert ace(y, proba, threshold=0) == pytest.approx(oracle.ace(y, proba, 15))


@pytest.mark.parametrize(
    ("metric", "options"),
    [(ece, {}), (ece, {"strategy": "quantile"}), (mce, {"scope": "classwise"}), (ace, {})],
)
@given(seeds)
def test_row_order_class_order_and_weights(metric, options, random):
    y, proba = draw(random)
    counts, order = random.integers(0, 4, len(y)), random.permutation(3)
    rows = random.permutation(np.arange(len(y)).repeat(counts))
    repeated = metric(y[rows], proba[rows][:, order], labels=order, **options)
    for scale in 1, 1e-3:
        assert metric(y, proba, sample_weight=scale * counts, **options) == pytest.approx(repeated)


def test_per_class():
    y, proba = ["a", "b", "c"], [[0.7, 0.3, 0], [0.7, 0.3, 0], [0.1, 0.9, 0]]
    assert ece(y, proba, per_class=True).to_dict() == pytest.approx({"a": 0.2, "b": 0.9})
    assert ace(y, proba, per_class=True).to_dict() == pytest.approx({"a": 0.15, "b": 0.55})
    worst = mce(y, proba, scope="classwise", per_class=True)
    assert worst.to_dict() == pytest.approx({"a": 0.2, "b": 0.9, "c": 1 / 3})


def test_a_nearly_empty_bin():
    table = calibration_table([1], [0.95], n_bins=10)
    assert_allclose(table, [[0.9, 1, 1, 0.95, 1, 0.025, 1]])


def test_intervals_are_exact_and_bins_hold_their_rows():
    y, proba = draw(np.random.default_rng(0))
    table = calibration_table(
        pd.Series(y), pd.DataFrame(proba), strategy="quantile", scope="classwise", n_bins=4
    )
    assert table["count"].tolist() == [30] * 12
    for row in table.itertuples():
        inside = (proba[:, row.label] >= row.lower) & (proba[:, row.label] <= row.upper)
        exact = stats.binomtest((y[inside] == row.label).sum(), inside.sum()).proportion_ci()
        assert (row.accuracy_low, row.accuracy_high) == pytest.approx(exact)


@pytest.mark.parametrize("metric", [ece, mce, ace, calibration_table])
@pytest.mark.parametrize(
    ("y", "proba", "options", "cause"),
    [
        ([0], [[0.9, 0.1, 0.2]], {}, "row sum of 1.2"),
        ([0], [[1.5, -0.5]], {}, r"\[0, 1\]"),
        ([0], [[1.5, 0.5]], {"one_vs_rest": True}, r"\[0, 1\]"),
        ([0], [1.5], {}, r"\[0, 1\]"),
        ([0], [[np.nan, 1]], {}, "NaN"),
        ([0], [[np.inf, 1]], {}, "infinity"),
        ([], [], {}, "empty"),
        ([0], [[[0.5, 0.5]]], {}, "shape"),
        ([0, 1], [0.5], {}, "Inconsistent"),
        (["a"], [0.5], {}, "labels="),
        (["c"], [0.5], {"labels": ["a", "b"]}, "unknown labels"),
        ([0], [0.5], {"n_bins": 0}, "n_bins"),
    ],
)
def test_bad_input(metric, y, proba, options, cause):
    with pytest.raises(ValueError, match=cause):
        metric(y, proba, **options)


@pytest.mark.parametrize("metric", [ece, mce, ace])
@pytest.mark.parametrize("ignored", [-100, 255])
def test_an_ignored_label(metric, ignored):
    y, proba = [ignored, 0, 1], [[0.1, 0.1, 0.8], [0.7, 0.2, 0.1], [0.6, 0.3, 0.1]]
    for labels in None, [0, 1, 2]:
        with pytest.raises(ValueError, match=f"ignore_index={ignored}"):
            metric(y, proba, labels=labels)
    found = metric(y, proba, ignore_index=ignored, sample_weight=[9, 1, 2])
    assert found == metric(y[1:], proba[1:], sample_weight=[1, 2])


@pytest.mark.parametrize("metric", [ece, mce, ace])
@given(seeds)
def test_tokens_and_pixels_score_as_their_rows(metric, random):
    y, proba = draw(random)
    y[random.random(120) < 0.2] = -100
    weights, kept = random.integers(1, 4, 6), y != -100
    expected = metric(y[kept], proba[kept], sample_weight=weights.repeat(20)[kept])
    options = {"ignore_index": -100, "sample_weight": weights}
    images, masks = proba.reshape(6, 4, 5, 3), y.reshape(6, 4, 5)
    assert metric(masks, images, **options) == pytest.approx(expected)
    assert metric(masks, np.moveaxis(images, -1, 1), class_axis=1, **options) == pytest.approx(
        expected
    )
    ragged = [np.split(each, [7, 50]) for each in (y, proba)]
    assert metric(*ragged, ignore_index=-100) == pytest.approx(metric(y[kept], proba[kept]))
    with pytest.raises(ValueError, match="class_axis"):
        metric(masks, images, class_axis=1)


@given(seeds)
def test_each_label_of_a_multilabel_forecast_is_a_binary_one(random):
    proba = pd.DataFrame(random.random((50, 3)), columns=list("cab"))
    y = random.random((50, 3)) < 0.3
    assert ece(y, proba) == pytest.approx(ece(y.ravel(), proba.to_numpy().ravel()))
    found = ece(y, proba, scope="classwise", per_class=True)
    for column, name in enumerate(proba):
        alone = ece(
            y[:, column], proba[name], labels=[False, True], scope="classwise", per_class=True
        )
        assert found[name] == pytest.approx(alone[True])


def test_one_hot_rows_are_not_taken_for_multilabel_ones():
    with pytest.raises(ValueError, match="argmax"):
        ece([[1, 0], [0, 1]], [[0.7, 0.3], [0.6, 0.4]])

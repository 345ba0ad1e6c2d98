"""Abstainer and MinimumCostClassifier."""

import numpy as np
import pandas as pd
import pytest
from sklearn.pipeline import make_pipeline

from skbacon import (
    Abstainer,
    GeometricCalibrator,
    LogitCalibrator,
    LogitTransformer,
    MinimumCostClassifier,
)


class Given:
    """A classifier whose input is its probability of the second class."""

    classes_ = np.array(["no", "yes"])

    def predict_proba(self, X):
        return np.c_[1 - np.asarray(X), X]


# Confidences are uniform from 0.5 to 1. These give the chance of an error at each.
ERRORS = {
    "calibrated": lambda c: 1 - c,
    "too sure": lambda c: np.minimum(2.5 * (1 - c), 1),
    "worst when surest": lambda c: np.where(c > 0.97, 0.3, 0.7 * (1 - c)),
    "just over the bound": lambda c: np.full_like(c, 0.101),
}


@pytest.mark.filterwarnings("ignore:.*nothing is accepted")
@pytest.mark.parametrize("n_rows", [60, 1000])
@pytest.mark.parametrize("name", ERRORS)
def test_the_promise_holds(name, n_rows):
    random, grid, broken, covered = np.random.default_rng(0), np.linspace(0.5, 1, 5001), [], []
    for _ in range(200):
        confidence = random.uniform(0.5, 1, n_rows)
        y = np.where(random.random(n_rows) < ERRORS[name](confidence), "no", "yes")
        accepted = Abstainer(Given(), max_error=0.1, confidence=0.9).fit(confidence, y).accept(grid)
        broken.append(ERRORS[name](grid)[accepted].sum() > 0.1 * accepted.sum())
        covered.append(accepted.mean())
    assert np.mean(broken) <= 0.1 + 2 * np.sqrt(0.09 / 200)
    if (name, n_rows) == ("calibrated", 1000):
        assert np.mean(covered) > 0.24  # The most that any rule could accept is 0.4.


def test_59_rows_without_an_error_are_just_enough():
    # 0.95⁵⁹ = 0.048 and 0.95⁵⁸ = 0.051.
    assert Abstainer(Given()).fit([0.9] * 59, ["yes"] * 59).coverage_ == 1
    with pytest.warns(UserWarning, match="at least 59 accepted rows"):
        rule = Abstainer(Given()).fit([0.9] * 58, ["yes"] * 58)
    assert (rule.threshold_, rule.coverage_, rule.accept([1.0]).any()) == (np.inf, 0, False)


@pytest.mark.parametrize("kind", ["geometric", "logit"])
def test_the_calibrators_own_rows_are_refused(problem, kind):
    layer, X, y, X_test, y_test = problem
    of_logits = make_pipeline(LogitTransformer(layer), LogitCalibrator())
    model = (GeometricCalibrator(layer) if kind == "geometric" else of_logits).fit(X, y)
    with pytest.raises(ValueError, match="Split the held-out rows"):
        Abstainer(model).fit(np.r_[X_test, X[:200]], np.r_[y_test, y[:200]])
    rule = Abstainer(model).fit(X_test, y_test)
    assert 0.3 < rule.coverage_ == rule.accept(X_test).mean()
    assert (rule.predict(X_test) == model.predict(X_test)).all()


@pytest.mark.parametrize(
    "options", [{"max_error": 0}, {"max_error": 5}, {"confidence": 1}, {"confidence": np.nan}]
)
def test_bad_bounds(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        Abstainer(Given(), **options).fit([0.9], ["yes"])


def test_the_cheapest_action():
    # A miss costs 9 and a false alarm 1, so the threshold is 0.1.
    square = MinimumCostClassifier(Given(), [[0, 1], [9, 0]]).fit()
    assert square.predict([0.09, 0.11]).tolist() == ["no", "yes"]
    assert square.predict([0.1, np.float32(0.1), 1 - 0.9]).tolist() == ["no"] * 3
    costs = pd.DataFrame({"pass": [9, 0], "ask": [0.5, 0.5], "stop": [0, 1]}, index=["yes", "no"])
    rule = MinimumCostClassifier(Given(), costs).fit()
    assert rule.predict([0.05, 0.3, 0.6]).tolist() == ["pass", "ask", "stop"]
    assert rule.expected_costs([0.3])[0] == pytest.approx([2.7, 0.5, 0.7])


@pytest.mark.parametrize(
    ("costs", "cause"),
    [
        (np.ones((3, 2)), "a row for each of the 2"),
        ([1, 2], "shape"),
        ([[0, np.nan], [1, 0]], "NaN"),
        (pd.DataFrame(np.eye(2), ["no", "maybe"]), "name each class"),
    ],
)
def test_bad_costs(costs, cause):
    with pytest.raises(ValueError, match=cause):
        MinimumCostClassifier(Given(), costs).fit()

"""GuaranteedThreshold and SetPredictor, and what they share with Abstainer."""

import pickle
from itertools import product

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy.special import expit, softmax
from scipy.stats import beta
from sklearn.base import BaseEstimator, ClassifierMixin

from skbacon import (
    Abstainer,
    GuaranteedThreshold,
    LogitCalibrator,
    MinimumCostClassifier,
    SetPredictor,
    TemperatureScaler,
    to_onnx,
    to_torch,
)

RULES = {
    "error": (lambda model: Abstainer(model, max_error=0.2), "accept"),
    "recall": (lambda model: GuaranteedThreshold(model, min_recall=0.8, pos_label=1), "predict"),
    "precision": (
        lambda model: GuaranteedThreshold(model, min_precision=0.7, pos_label=1),
        "predict",
    ),
    "sets": (lambda model: SetPredictor(model, coverage=0.7, per_class=True), "predict_set"),
}


class Given(ClassifierMixin, BaseEstimator):
    """A classifier whose input is its probabilities, or that of the second of two classes."""

    def __init__(self, classes=(0, 1)):
        self.classes, self.classes_ = classes, np.array(classes)

    def fit(self, X, y):
        raise NotImplementedError

    def predict_proba(self, X):
        X = np.asarray(X, float)
        return X if X.ndim == 2 else np.c_[1 - X, X]

    def predict(self, X):
        return self.classes_[self.predict_proba(X).argmax(1)]


def draw(n_rows, n_classes=3, seed=0):
    random = np.random.default_rng(seed)
    logits = random.normal(0, 2, (n_rows, n_classes))
    return logits, (logits + random.gumbel(size=logits.shape)).argmax(1)


@pytest.mark.parametrize("n_events", [11, 17, 18, 100, 1001])
def test_the_threshold_is_the_highest_rank_that_keeps_the_recall(n_events):
    risk = np.arange(1, n_events + 1) / (n_events + 1)
    rule = GuaranteedThreshold(Given(), min_recall=0.8, confidence=0.9)
    rank = 1 + (rule.fit(np.r_[risk, 0.99], [1] * n_events + [0]).predict(risk) == 0).sum()
    # The share of all events that lie under the k-th lowest of n is Beta(k, n + 1 - k).
    kept, one_higher = (beta.cdf(0.2, k, n_events + 1 - k) for k in (rank, rank + 1))
    assert kept >= 0.9 > one_higher


@pytest.mark.filterwarnings("ignore:.*takes at least")
@pytest.mark.parametrize("n_rows", [1, 2, 3, 4])
def test_the_promises_hold_over_every_possible_sample_of_tied_rows(n_rows):
    risks, shares = np.array([0.1, 0.3, 0.8]), np.array([0.25, 0.3, 0.45])
    broken = covered = 0
    for rows in map(list, product(range(3), repeat=n_rows)):
        chance, sample = shares[rows].prod(), (risks[rows], [1] * n_rows)
        rule = GuaranteedThreshold(Given(), min_recall=0.5, confidence=0.7).fit(*sample)
        broken += chance * (shares @ rule.predict(risks) < 0.5)
        sets = SetPredictor(Given(), coverage=0.6).fit(*sample).predict_set(risks)
        covered += chance * (shares @ sets[:, 1])
    assert broken <= 0.3
    assert covered >= 0.6
    assert (broken > 0) == (covered < 1 - 1e-9) == (n_rows > 1)


# The risks lie evenly on a grid. These give the share of events at each.
RATES = {
    "calibrated": lambda risk: risk,
    "too high": lambda risk: risk**3,
    "worst when highest": lambda risk: np.where(risk > 0.9, 0.2, risk),
    "just under the bound": lambda risk: np.full_like(risk, 0.599),
}


@pytest.mark.filterwarnings("ignore:.*nothing is flagged")
@pytest.mark.parametrize(("n_rows", "n_levels"), [(30, 1000), (1000, 1000), (1000, 10)])
@pytest.mark.parametrize("name", RATES)
def test_the_precision_holds(name, n_rows, n_levels):
    random, grid, broken, shares = np.random.default_rng(0), np.linspace(0, 1, n_levels), [], []
    rule, rates = GuaranteedThreshold(Given(), min_precision=0.6, confidence=0.9), RATES[name](grid)
    for rows in random.integers(n_levels, size=(100, n_rows)):
        flagged = rule.fit(grid[rows], (random.random(n_rows) < rates[rows]) * 1).predict(grid)
        broken.append(rates @ flagged < 0.6 * flagged.sum())
        shares.append(flagged.mean())
    assert np.mean(broken) <= 0.1 + 2 * np.sqrt(0.09 / 100)
    if (name, n_rows) == ("calibrated", 1000):
        assert np.mean(shares) > 0.68  # The most that any rule could flag is 0.8.


@pytest.mark.parametrize("bound", ["recall", "precision"])
def test_a_threshold_is_near_mapies_and_no_more_timid(bound):
    from mapie.risk_control import BinaryClassificationController

    logits, y = draw(4000, 2)
    risk = expit(logits[:, 1] - logits[:, 0])
    theirs = BinaryClassificationController(Given().predict_proba, bound, 0.8, 0.9)
    theirs = theirs.calibrate(risk, y).best_predict_param
    rule = GuaranteedThreshold(Given(), confidence=0.9, **{f"min_{bound}": 0.8}).fit(risk, y)
    assert 0 <= (rule.threshold_ - theirs) * (1 if bound == "recall" else -1) < 0.1


@pytest.mark.filterwarnings("ignore:.*has less labels")
@pytest.mark.parametrize("per_class", [False, True])
def test_the_sets_are_mapies_but_never_empty(per_class):
    from mapie.classification import SplitConformalClassifier

    logits, y = draw(1000, 4)
    proba, model = softmax(logits, 1), Given(range(4))
    known, y, new = proba[:500], y[:500], proba[500:]
    ours = SetPredictor(model, coverage=0.7, per_class=per_class).fit(known, y).predict_set(new)
    theirs = np.empty_like(ours)
    for k in range(4):
        rows = (y == k) | (not per_class)
        peer = SplitConformalClassifier(model, 0.7).conformalize(known[rows], y[rows])
        theirs[:, k] = peer.predict_set(new)[1][:, k, 0]
    is_empty = ~theirs.any(1)
    assert 0 < is_empty.mean() < 0.5
    theirs[is_empty, new[is_empty].argmax(1)] = True
    assert_array_equal(ours, theirs)


def test_too_few_rows_get_the_safe_answer_and_the_number_needed():
    # 0.8¹⁴ = 0.044 and 0.8¹³ = 0.055.
    recall = GuaranteedThreshold(Given(), min_recall=0.8)
    precision = GuaranteedThreshold(Given(), min_precision=0.8)
    for rule, risk in (recall, 0.5), (precision, 0.9):
        assert rule.fit([risk] * 14, [1] * 14).predict([risk]) == 1
    assert recall.predict([0.49]) == 0
    with pytest.warns(UserWarning, match="at least 14 rows of 1, but there are 13"):
        assert recall.fit([0.5] * 20, [1] * 13 + [0] * 7).predict([0]) == 1
    with pytest.warns(UserWarning, match="at least 14 flagged rows"):
        assert precision.fit([0.9] * 13, [1] * 13).predict([1]) == 0

    sets = SetPredictor(Given(["no", "yes"]))
    assert sets.fit([0.8] * 9, ["yes"] * 9).predict_set([0.9]).tolist() == [[False, True]]
    with pytest.warns(UserWarning, match="at least 9 rows, but there are 8"):
        assert sets.fit([0.8] * 8, ["yes"] * 8).predict_set([1]).all()
    with pytest.warns(UserWarning, match="9 rows of each class.*: 'yes'"):
        sets.set_params(per_class=True).fit([0.2] * 9, ["no"] * 9)
    assert sets.predict_set([0, 0.5]).tolist() == [[True, True], [False, True]]


def test_among_more_classes_the_likeliest_other_one_is_predicted():
    rule = GuaranteedThreshold(Given(["c", "a", "b"]), min_recall=0.5, pos_label="a")
    rule.fit([[0.2, 0.6, 0.2]] * 5, ["a"] * 5)
    new = [[0.2, 0.6, 0.2], [0.3, 0.5, 0.2], [0.2, 0.5, 0.3]]
    assert rule.predict(new).tolist() == ["a", "c", "b"]


@pytest.mark.parametrize(
    ("rule", "y", "cause"),
    [
        (GuaranteedThreshold(Given()), 1, "Pass one of"),
        (GuaranteedThreshold(Given(), min_recall=0.5, min_precision=0.5), 1, "Pass one of"),
        (GuaranteedThreshold(Given(), min_recall=90), 1, "min_recall"),
        (GuaranteedThreshold(Given(), min_precision=0.5, confidence=1), 1, "confidence"),
        (GuaranteedThreshold(Given(), min_recall=0.5, pos_label="1"), 1, "none of the classes"),
        (GuaranteedThreshold(Given(), min_recall=0.5), "yes", "y has unknown"),
        (SetPredictor(Given(), coverage=1), 1, "coverage"),
        (SetPredictor(Given(), per_class="no"), 1, "per_class"),
        (SetPredictor(Given()), 2, "y has unknown"),
    ],
)
def test_bad_input(rule, y, cause):
    with pytest.raises(ValueError, match=cause):
        rule.fit([0.5], [y])
    assert not hasattr(rule, "classes_")


@pytest.mark.parametrize("name", RULES)
def test_a_refitted_model_is_refused(name):
    (build, method), (X, y) = RULES[name], draw(2000)
    model = TemperatureScaler().fit(X[:500], y[:500])
    rule = build(model).fit(X[500:], y[500:])
    assert_array_equal(*(getattr(each, method)(X) for each in (rule, reloaded(rule))))
    model.fit(X[:50], y[:50])
    for use in getattr(rule, method), getattr(reloaded(rule), method), lambda _: to_torch(rule):
        with pytest.raises(ValueError, match=f"refitted.*Fit the {type(rule).__name__} again"):
            use(X)


def test_costs_follow_a_refitted_model_unless_its_classes_change():
    X, y = draw(200)
    rule = MinimumCostClassifier(model := TemperatureScaler().fit(X, y), 1 - np.eye(3)).fit()
    assert_array_equal(model.fit(X[:50], y[:50]).predict(X), rule.predict(X))
    model.fit(X, y + 1)
    with pytest.raises(ValueError, match="refitted"):
        rule.predict(X)


@pytest.mark.parametrize("name", RULES)
def test_a_calibrators_own_rows_are_refused(name):
    X, y = draw(2000)
    rule = RULES[name][0](LogitCalibrator().fit(X[:500], y[:500]))
    with pytest.raises(ValueError, match=f"and the {type(rule).__name__} on the other"):
        rule.fit(X[400:], y[400:])
    rule.fit(np.r_[X[:3], X[500:640]], np.r_[y[:3], y[500:640]])  # As real duplicates would be.


@pytest.mark.parametrize(("name", "output"), [("recall", "flagged"), ("sets", "set")])
def test_an_export_decides_alike_on_rows_that_tie_with_the_threshold(name, output, tmp_path):
    import onnxruntime
    import torch

    (build, method), (X, y) = RULES[name], draw(1000)
    X = X.round().astype("f4")
    rule = build(TemperatureScaler(classes=[2, 0, 1]).fit(X, y := (y + 2) % 3)).fit(X, y)
    expected = getattr(rule, method)(X) == 1
    assert_array_equal(to_torch(rule)(torch.tensor(X))[1], expected)
    to_onnx(rule, path := tmp_path / "rule.onnx", X)
    assert_array_equal(onnxruntime.InferenceSession(path).run([output], {"input": X})[0], expected)


def reloaded(rule):
    return pickle.loads(pickle.dumps(rule))

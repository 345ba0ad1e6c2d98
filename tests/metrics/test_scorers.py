import numpy as np
import pytest
import sklearn
from numpy.testing import assert_allclose
from sklearn import config_context
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, KFold, cross_val_score

from skbacon import (
    BaconClassifier,
    CalibrationScorer,
    TemperatureScaler,
    adaptive_calibration_error,
    expected_calibration_error,
    maximum_calibration_error,
    neg_ace_scorer,
    neg_ece_scorer,
    neg_mce_scorer,
)
from tests.problems import make_problem

METRICS = {
    "ece": (neg_ece_scorer, expected_calibration_error),
    "ace": (neg_ace_scorer, adaptive_calibration_error),
    "mce": (neg_mce_scorer, maximum_calibration_error),
}


class Fixed:
    classes_ = np.array(["a", "b", "c"])

    def predict_proba(self, X):
        return np.array([[0.7, 0.2, 0.1], [0.1, 0.2, 0.7]])


def by_hand(model, X, y, weights, metric):
    scores = []
    for fit, held in KFold(2).split(X):
        proba = model.fit(X[fit], y[fit], sample_weight=weights[fit]).predict_proba(X[held])
        scores.append(-metric(y[held], proba, sample_weight=weights[held]))
    return scores


def test_a_class_absent_from_the_fold_or_from_the_model():
    assert neg_ece_scorer(Fixed(), None, ["a", "c"]) == pytest.approx(-0.3)
    with pytest.warns(UserWarning, match="'new'"):
        assert neg_ece_scorer(Fixed(), None, ["a", "new"]) == pytest.approx(-0.2)
    with pytest.raises(ValueError, match="unknown labels"):
        neg_ece_scorer(Fixed(), None, [0, 2])


@pytest.mark.skipif(sklearn.__version__.startswith("1.6."), reason="scorers get no weights there")
@pytest.mark.parametrize("n_classes", [2, 4])
def test_a_parallel_weighted_search_with_several_scorers(n_classes):
    problem = make_problem(n_classes=n_classes)
    X, y = problem.angles, np.array(list("abcd"))[problem.y]
    weights = np.random.default_rng(0).uniform(0.5, 3, len(y))
    scoring = {name: scorer for name, (scorer, _) in METRICS.items()}
    search = GridSearchCV(
        BaconClassifier(), {"delta": [2]}, scoring=scoring, refit="ece", cv=KFold(2), n_jobs=2
    )
    search.fit(X, y, sample_weight=weights)
    for name, (_, metric) in METRICS.items():
        expected = np.mean(by_hand(BaconClassifier(delta=2), X, y, weights, metric))
        assert search.cv_results_[f"mean_test_{name}"][0] == pytest.approx(expected)


def test_metadata_routing(problem):
    X, y, weights = -problem.angles, problem.y, 1.0 + problem.y
    scorer = CalibrationScorer(expected_calibration_error)
    with config_context(enable_metadata_routing=True):
        model = TemperatureScaler().set_fit_request(sample_weight=True)
        options = {"scoring": scorer, "cv": KFold(2), "params": {"sample_weight": weights}}
        with pytest.raises(ValueError, match="sample_weight"):
            cross_val_score(model, X, y, **options)
        scorer.set_score_request(sample_weight=True)
        scores = cross_val_score(model, X, y, n_jobs=2, **options)
    assert_allclose(scores, by_hand(TemperatureScaler(), X, y, weights, expected_calibration_error))


@pytest.mark.filterwarnings("ignore:The estimator does not know")
def test_folds_that_lack_a_class_score_no_nan(problem):
    rows = np.argsort(problem.y)
    model, X, y = LogisticRegression(), problem.X[rows], problem.y[rows]
    assert np.isfinite(cross_val_score(model, X, y, cv=KFold(3), scoring=neg_ace_scorer)).all()


def test_scoring_the_papers_confidence(problem):
    model = BaconClassifier().fit(problem.angles, problem.y)
    scorer = CalibrationScorer(
        adaptive_calibration_error, response_method="predict_confidence", n_bins=3
    )
    confidence = model.predict_confidence(problem.angles)
    expected = adaptive_calibration_error(problem.y, confidence, n_bins=3, one_vs_rest=True)
    assert scorer(model, problem.angles, problem.y) == -expected

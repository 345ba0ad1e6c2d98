import numpy as np
import pytest
import torch
from sklearn import config_context
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.model_selection import GridSearchCV, GroupKFold, cross_val_score
from sklearn.pipeline import make_pipeline

from skbacon import (
    AngleTransformer,
    BaconClassifier,
    DecisionNetClassifier,
    GeometricCalibrator,
    HoldoutCalibrator,
    PriorAdapter,
    neg_ece_scorer,
    predict_confidence,
)

NAMES = np.array(list("dcba"))


class Network(LogisticRegression):
    def fit(self, X, y):
        self.seen_ = X[:, 0]
        return super().fit(X, y)


class Calibrator(GeometricCalibrator):
    def fit(self, X, y, groups=None):
        self.seen_, self.groups_ = X[:, 0], groups
        return super().fit(X, y, groups=groups)


@pytest.mark.parametrize("groups", [None, np.arange(600) // 10])
def test_the_calibrator_never_sees_training_rows(problem, groups):
    model = HoldoutCalibrator(Network(), Calibrator(), random_state=0)
    model.fit(problem.X, problem.y, groups=groups)
    trained, held = (
        np.isin(problem.X[:, 0], part.seen_) for part in (model.estimator_, model.calibrator_)
    )
    assert (trained != held).all()
    assert held.sum() == 120
    assert model.calibrator_.network is model.estimator_
    assert model.calibrator.network is None
    if groups is not None:
        assert set(groups[trained]).isdisjoint(groups[held])
        assert set(model.calibrator_.groups_) == set(groups[held])


def test_a_skorch_net_is_trained_in_each_fold(problem):
    module = torch.nn.Linear(16, 4)
    before = module.weight.detach().clone()
    model = HoldoutCalibrator(DecisionNetClassifier(module, lr=0.5, verbose=0), random_state=0)
    scores = cross_val_score(model, problem.X, NAMES[problem.y], cv=2, scoring=neg_ece_scorer)
    assert ((scores > -0.15) & (scores < 0)).all()
    assert torch.equal(module.weight, before)


def test_nested_calibrators_and_a_class_of_one_row(problem):
    y = NAMES[problem.y]
    y[0] = "e"
    bacon = make_pipeline(AngleTransformer(), BaconClassifier())
    search = GridSearchCV(bacon, {"baconclassifier__delta": [1, 2]}, cv=2)
    with pytest.warns(UserWarning, match="'e'"):
        model = HoldoutCalibrator(LogisticRegression(), search, random_state=0).fit(problem.X, y)
    assert predict_confidence(model, problem.X).shape == (600, 5)
    assert model.score(problem.X, y) > 0.75
    assert PriorAdapter(model).fit(problem.X).source_priors_ == pytest.approx(model.priors_)


@pytest.mark.parametrize(
    ("options", "cause"),
    [({"calibrator": BaconClassifier()}, "empty network"), ({"calibration_size": 1}, "between")],
)
def test_bad_options(problem, options, cause):
    with pytest.raises(ValueError, match=cause):
        HoldoutCalibrator(LogisticRegression(), **options).fit(problem.X, problem.y)


def test_groups_reach_pipelines_and_searches(problem):
    groups = np.arange(600) // 10
    model = HoldoutCalibrator(Network(), make_pipeline(Calibrator()), random_state=0)
    assert len(model.fit(problem.X, problem.y, groups=groups).calibrator_[-1].groups_) == 120
    assert model.score_samples(problem.X).shape == (600,)
    search = GridSearchCV(GeometricCalibrator(), {"priors": [None]}, cv=GroupKFold(2))
    model.set_params(calibrator=search).fit(problem.X, problem.y, groups=groups)
    assert model.calibrator_.best_score_ > 0.7


@pytest.mark.parametrize("routing", [False, True])
def test_groups_and_weights_reach_searches_on_both_sides(problem, routing):
    network = GridSearchCV(LogisticRegression(), {"C": [1]}, cv=GroupKFold(2))
    search = GridSearchCV(BaconClassifier(), {"delta": [2]}, cv=GroupKFold(2))
    model = HoldoutCalibrator(network, make_pipeline(AngleTransformer(), search), random_state=0)
    groups, weights = np.arange(600) // 10, np.where(problem.y == 0, 5.0, 1)
    with config_context(enable_metadata_routing=routing):
        assert model.fit(problem.X, problem.y, groups=groups).priors_[0] < 0.35
        before = model.estimator_.best_estimator_.intercept_[0]
        assert (
            model.fit(problem.X, problem.y, groups=groups, sample_weight=weights).priors_[0] > 0.5
        )
    assert model.estimator_.best_estimator_.intercept_[0] > before + 0.5


def test_weights_that_a_network_cannot_take_are_named(problem):
    with pytest.warns(UserWarning, match="Network takes no sample_weight"):
        HoldoutCalibrator(Network()).fit(problem.X, problem.y, sample_weight=np.ones(600))


def test_cross_fitted_probabilities_come_from_other_networks():
    random = np.random.default_rng(0)
    X, y = random.normal(size=(200, 150)), random.integers(2, size=200)
    model = HoldoutCalibrator(LogisticRegression(), random_state=0)
    proba = model.fit_predict_proba(X, y)
    assert model.estimator_.score(X, y) > 0.85
    assert (proba.argmax(1) == y).mean() < 0.6
    assert log_loss(y, proba) < 0.8


def test_an_oversampled_row_stays_on_one_side(problem):
    rows = np.r_[np.arange(600), np.flatnonzero(problem.y == 0).repeat(4)]
    model = HoldoutCalibrator(Network(), Calibrator(), random_state=0)
    model.fit(problem.X[rows], problem.y[rows])
    assert set(model.estimator_.seen_).isdisjoint(model.calibrator_.seen_)
    assert len(set(model.calibrator_.seen_)) == 120


def test_inputs_of_few_values_are_on_both_sides():
    random = np.random.default_rng(0)
    X = random.integers(8, size=(1000, 1)).astype(float)
    model = HoldoutCalibrator(Network(), Calibrator(), random_state=0)
    model.fit(X, X[:, 0] > random.uniform(0, 8, 1000))
    assert set(model.estimator_.seen_) == set(model.calibrator_.seen_) == set(range(8))


def test_weights_cannot_be_taken_for_groups(problem):
    with pytest.raises(TypeError, match="positional"):
        HoldoutCalibrator(Network()).fit(problem.X, problem.y, np.ones(600))

"""scikit-learn's estimator checks, on every estimator.

The checks make up their own X and y, which a fitted network cannot follow. So the real estimators
get a network that takes any width, and stand-ins that fit one take only the checks that remain.
"""

import re
from unittest.mock import patch

import numpy as np
import pytest
import torch
from scipy import sparse
from sklearn.base import BaseEstimator, ClassifierMixin, clone
from sklearn.linear_model import LogisticRegression
from sklearn.utils.estimator_checks import estimator_checks_generator, parametrize_with_checks
from sklearn.utils.validation import check_array, check_is_fitted, validate_data
from torch import nn

from skbacon import (
    Abstainer,
    AngleTransformer,
    BaconClassifier,
    DenseCalibrator,
    DriftAdapter,
    GeometricCalibrator,
    GuaranteedThreshold,
    HoldoutCalibrator,
    LogitCalibrator,
    LogitTransformer,
    MinimumCostClassifier,
    MultilabelCalibrator,
    OutputLayer,
    PriorAdapter,
    SetPredictor,
    SubgroupCalibrator,
    TemperatureScaler,
)
from skbacon._core.warnings import silenced

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

COLUMN_CALIBRATORS = [
    BaconClassifier(),
    BaconClassifier(density="kde"),
    TemperatureScaler(),
    LogitCalibrator(),
]
# These feed X with fewer columns than there are classes.
WRONG_WIDTH = {
    "check_classifiers_classes",
    "check_classifiers_train",
    "check_estimators_fit_returns_self",
    "check_estimators_overwrite_params",
    "check_readonly_memmap_input",
}
RANDOM_SPLIT = {
    f"check_sample_weight_equivalence_on_{kind}_data": "Repeated rows are split differently."
    for kind in ("dense", "sparse")
}


def name_of(check):
    return getattr(check, "func", check).__name__


class Adapter(ClassifierMixin, BaseEstimator):
    """Makes up a network from whatever a check brings, and hands the rest to `calibrator`."""

    def __init__(self, calibrator):
        self.calibrator = calibrator

    def fit(self, X, y, sample_weight=None):
        X, y = validate_data(self, X, y, dtype=np.float64)
        self.network_ = LogisticRegression(tol=1e-12, solver="newton-cholesky")
        self.network_.fit(X, y, sample_weight=sample_weight)
        classes = self.network_.classes_
        if len(classes) < len(np.unique(y)) or len(classes) < 2:
            raise ValueError("Got 1 class")
        self.model_ = self._fit_calibrator(X, y, sample_weight)
        self.classes_ = self.model_.classes_
        return self

    def _fit_calibrator(self, X, y, sample_weight):
        model = clone(self.calibrator)
        if isinstance(model, PriorAdapter | SubgroupCalibrator):
            model.set_params(estimator=self.network_)
        elif isinstance(model, GeometricCalibrator):
            model.set_params(network=self.network_)
        return model.fit(self._input(X), y, sample_weight=sample_weight)

    def _input(self, X):
        check_is_fitted(self, "network_")
        X = validate_data(self, X, reset=False, dtype=np.float64)
        if isinstance(self.calibrator, PriorAdapter | GeometricCalibrator | SubgroupCalibrator):
            return X
        logits = LogitTransformer(self.network_).fit_transform(X).round(6)
        is_bacon = isinstance(self.calibrator, BaconClassifier)
        return 90 - np.degrees(np.arctan(logits / 5)) if is_bacon else logits

    def predict(self, X):
        X = self._input(X)
        return self.model_.predict(X)

    def predict_proba(self, X):
        X = self._input(X)
        return self.model_.predict_proba(X)

    def predict_log_proba(self, X):
        X = self._input(X)
        return self.model_.predict_log_proba(X)


class Wrapping(ClassifierMixin, BaseEstimator):
    """Fits a classifier on whatever a check brings, and wraps it as `kind` does."""

    def __init__(self, kind):
        self.kind = kind

    def fit(self, X, y):
        network = LogisticRegression().fit(X, y)
        if self.kind == "drift":
            rows = check_array(X, accept_sparse=True)
            self.model_ = DriftAdapter(GeometricCalibrator(network).fit(rows, y)).fit(X)
        elif self.kind == "cost":
            self.model_ = MinimumCostClassifier(network, 1 - np.eye(len(network.classes_))).fit()
        elif self.kind == "recall":
            rule = GuaranteedThreshold(network, min_recall=0.5, pos_label=network.classes_[-1])
            self.model_ = rule.fit(X, y)
        elif self.kind == "sets":
            self.model_ = SetPredictor(network).fit(X, y)
        else:
            self.model_ = Abstainer(network).fit(X, y)
        self.classes_, self.n_features_in_ = self.model_.classes_, self.model_.n_features_in_
        return self

    def predict(self, X):
        check_is_fitted(self)
        return self.model_.predict(X)

    def predict_proba(self, X):
        check_is_fitted(self)
        return self.model_.predict_proba(X)

    def __sklearn_tags__(self):
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags


class AnyWidth:
    """Gives a transformer a layer as wide as the X that it is fitted on."""

    def _start_fit(self, X, y):
        shape = X.shape if sparse.issparse(X) else np.asarray(X).shape
        width = max(shape[1], 1) if len(shape) == 2 else 1
        self._made_up = OutputLayer(np.random.default_rng(0).normal(size=(3, width)))
        with patch.object(self, "network", self._made_up):
            return super()._start_fit(X, y)

    def transform(self, X):
        with patch.object(self, "network", getattr(self, "_made_up", None)):
            return super().transform(X)


class Angles(AnyWidth, AngleTransformer):
    pass


class Logits(AnyWidth, LogitTransformer):
    pass


@parametrize_with_checks(COLUMN_CALIBRATORS)
def test_calibrators_of_one_column_per_class(estimator, check):
    if name_of(check) in WRONG_WIDTH:
        with pytest.raises(ValueError, match="one column per class"):
            check(estimator)
    else:
        check(estimator)


class AnyWidthNetwork(nn.Module):
    def __init__(self):
        super().__init__()
        self.head = nn.Linear(5, 4).double()

    def forward(self, x):
        return self.head(nn.functional.adaptive_avg_pool1d(x.double(), 5))


def real_estimators():
    torch.manual_seed(0)
    network, X = AnyWidthNetwork(), np.random.default_rng(0).normal(size=(200, 5))
    y = network(torch.tensor(X) + torch.randn(200, 5)).argmax(1)
    with silenced():
        inner = GeometricCalibrator(network, classes=(0, 1, 2, 3)).fit(X, y)
    return [
        clone(inner),
        AngleTransformer(network),
        LogitTransformer(network),
        PriorAdapter(inner),
        DriftAdapter(inner),
        Abstainer(inner),
        SetPredictor(inner),
        GuaranteedThreshold(inner, min_recall=0.5, pos_label=1),
        MinimumCostClassifier(inner, 1 - np.eye(4)),
    ]


def checks_of(estimators, is_wanted):
    return [
        pytest.param(estimator, check, id=f"{type(estimator).__name__}{index}-{name_of(check)}")
        for index, each in enumerate(estimators)
        for estimator, check in estimator_checks_generator(each)
        if is_wanted(name_of(check), estimator)
    ]


def needs_own_network(name, estimator):
    """Whether a check's input, its labels or its hash of the parameters rules a fitted one out."""
    kind = getattr(estimator, "kind", type(getattr(estimator, "calibrator", estimator)))
    ignores_y = kind in ("drift", "cost", PriorAdapter, DriftAdapter, MinimumCostClassifier)
    pattern = (
        "n_features|fit1d|predict1d|not_an_array|complex|empty|sparse_tag|overwrite_params|dtype"
        "|classifiers_(classes|train|one_label$)|transformer_general"
    )
    return re.search(
        pattern + ("|supervised_y|regression_target|nan_inf" if ignores_y else ""), name
    )


@pytest.mark.parametrize(
    ("estimator", "check"), checks_of(real_estimators(), lambda *pair: not needs_own_network(*pair))
)
def test_estimators_of_a_fitted_network(estimator, check):
    check(estimator)


@pytest.mark.parametrize(
    ("estimator", "check"),
    checks_of(map(Adapter, COLUMN_CALIBRATORS), lambda name, _: name in WRONG_WIDTH)
    + checks_of(map(Adapter, [DenseCalibrator(), SubgroupCalibrator()]), lambda *_: True)
    + checks_of(
        [
            Adapter(GeometricCalibrator()),
            Adapter(PriorAdapter(None, source_priors="uniform")),
            *map(Wrapping, ["drift", "cost", "abstain", "recall", "sets"]),
            Angles(),
            Logits(),
        ],
        needs_own_network,
    ),
)
def test_the_other_checks_with_a_network_that_is_fitted_on_their_data(estimator, check):
    if getattr(estimator, "kind", None) == "recall" and name_of(check) == "check_classifiers_train":
        pytest.xfail("It predicts by a threshold, not the likeliest class.")
    check(estimator)


@parametrize_with_checks(
    [HoldoutCalibrator(LogisticRegression(), random_state=0)],
    expected_failed_checks=lambda _: RANDOM_SPLIT,
)
def test_holdout(estimator, check):
    check(estimator)


@pytest.mark.parametrize(
    ("estimator", "check"),
    checks_of(
        [DenseCalibrator(), MultilabelCalibrator(), SubgroupCalibrator()],
        lambda name, _: re.search("in_init|params_invariance|unfitted|mixin|clone|tag_types", name),
    ),
)
def test_constructors_of_those_that_take_no_plain_table(estimator, check):
    check(estimator)

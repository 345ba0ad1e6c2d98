"""scikit-learn's estimator checks, on every estimator."""

from unittest.mock import patch

import numpy as np
import pytest
from scipy import sparse
from sklearn.base import BaseEstimator, ClassifierMixin, clone
from sklearn.linear_model import LogisticRegression
from sklearn.utils.estimator_checks import estimator_checks_generator, parametrize_with_checks
from sklearn.utils.validation import check_array, check_is_fitted, validate_data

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


def expected_failures(estimator):
    if getattr(estimator, "kind", None) == "recall":
        return {"check_classifiers_train": "It predicts by a threshold, not the likeliest class."}
    return RANDOM_SPLIT if isinstance(estimator, HoldoutCalibrator) else {}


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


@parametrize_with_checks(
    [
        *map(Adapter, COLUMN_CALIBRATORS),
        Adapter(GeometricCalibrator()),
        Adapter(PriorAdapter(None, source_priors="uniform")),
        Adapter(DenseCalibrator()),
        Adapter(SubgroupCalibrator()),
        *map(Wrapping, ["drift", "cost", "abstain", "recall", "sets"]),
        HoldoutCalibrator(LogisticRegression(), random_state=0),
        Angles(),
        Logits(),
    ],
    expected_failed_checks=expected_failures,
)
def test_every_check_passes_given_a_network(estimator, check):
    check(estimator)


@pytest.mark.parametrize(
    "estimator",
    [
        GeometricCalibrator(),
        DenseCalibrator(),
        MultilabelCalibrator(),
        PriorAdapter(None),
        DriftAdapter(None),
        Abstainer(None),
        GuaranteedThreshold(None),
        SetPredictor(None),
        SubgroupCalibrator(),
        MinimumCostClassifier(None, None),
    ],
    ids=repr,
)
def test_constructors_of_the_adapted(estimator):
    wanted = {
        "check_no_attributes_set_in_init",
        "check_get_params_invariance",
        "check_estimators_unfitted",
        "check_mixin_order",
        "check_estimator_cloneable",
        "check_valid_tag_types",
    }
    checks = [
        check for _, check in estimator_checks_generator(estimator) if name_of(check) in wanted
    ]
    assert set(map(name_of, checks)) == wanted
    for check in checks:
        check(estimator)

"""scikit-learn's estimator checks, on every public estimator.

The checks make up their own X and y, which a trained network cannot follow. Most can run on a
network that takes any width. For the others, `fit` is first given a network that suits their data.
Either way the data reach skbacon as the check made them, so any refusal is skbacon's own.
"""

from functools import partial, wraps

import numpy as np
import pytest
import sklearn
import torch
from packaging.version import Version
from sklearn.base import BaseEstimator
from sklearn.datasets import make_blobs
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.utils import estimator_checks
from torch import nn

import skbacon
from skbacon import (
    Abstainer,
    AngleTransformer,
    AutoCalibrator,
    BaconClassifier,
    CandidateCalibrator,
    DecisionNetClassifier,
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

# These are about what no estimator here has, so they would pass without checking anything.
VACUOUS = {
    "check_array_api_input",
    "check_classifiers_multilabel_output_format_decision_function",
    "check_decision_proba_consistency",
    "check_estimators_partial_fit_n_features",
    "check_non_transformer_estimators_n_iter",
    "check_transformer_n_iter",
}
# These need a network with the width and the classes of their data, or one that reads tables: a
# torch network's input has no fixed shape.
NEED_MATCHING_NETWORK = {
    "check_classifier_data_not_an_array",
    "check_classifiers_classes",
    "check_classifiers_train",
    "check_complex_data",
    "check_estimators_empty_data_messages",
    "check_fit1d",
    "check_fit2d_predict1d",
    "check_n_features_in",
    "check_n_features_in_after_fitting",
    "check_sample_weights_not_an_array",
    "check_transformer_data_not_an_array",
    "check_transformer_general",
    "check_transformer_preserve_dtypes",
}
# It compares hashes of the parameters with those of their copies, which differ for tensors.
KEEPS_PARAMETERS = {"check_estimators_overwrite_params"}
OF_THE_CONSTRUCTOR = {
    "check_do_not_raise_errors_in_init_or_set_params",
    "check_estimator_cloneable",
    "check_estimator_repr",
    "check_estimator_tags_renamed",
    "check_estimators_unfitted",
    "check_get_params_invariance",
    "check_mixin_order",
    "check_no_attributes_set_in_init",
    "check_parameters_default_constructible",
    "check_set_params",
    "check_valid_tag_types",
}
OF_THE_FIT = {
    "check_classifiers_one_label",
    "check_classifiers_one_label_sample_weights",
    "check_classifiers_train",
    "check_fit2d_1feature",
    "check_fit2d_1sample",
    "check_sample_weight_equivalence_on_dense_data",
}
OF_THE_FITTED_MODEL = {
    "check_dict_unchanged",
    "check_dont_overwrite_parameters",
    "check_estimators_pickle",
    "check_fit_idempotent",
    "check_methods_sample_order_invariance",
    "check_methods_subset_invariance",
}
OF_SEVERAL_LABELS = {
    "check_classifier_multioutput",
    "check_classifiers_multilabel_output_format_predict",
    "check_classifiers_multilabel_output_format_predict_proba",
    "check_classifiers_multilabel_representation_invariance",
}

# Reasons for an exemption that several estimators share.
IGNORES_Y = {
    "check_classifiers_regression_target",
    "check_classifiers_train",
    "check_supervised_y_2d",
    "check_supervised_y_no_nan",
}
IGNORES_X_IN_FIT = {
    "check_complex_data",
    "check_dtype_object",
    "check_estimators_nan_inf",
    "check_fit1d",
}
# A wrapper takes sparse input if its classifier does, though its tags do not say so. It refuses
# rows with no columns as being of the wrong width, which is not the message that is asked for.
WRAPS_A_CLASSIFIER = {"check_estimator_sparse_tag", "check_estimators_empty_data_messages"}
# These inputs fail, but not with the error that is asked for.
OTHER_ERRORS = {
    "check_dtype_object",
    "check_estimator_sparse_array",
    "check_estimator_sparse_matrix",
    "check_estimator_sparse_tag",
    "check_estimators_empty_data_messages",
}
# The checks that each estimator does not meet.
EXEMPT = {
    Abstainer: WRAPS_A_CLASSIFIER,
    DecisionNetClassifier: {
        *OTHER_ERRORS,
        # skorch sets attributes in __init__, reads parameters in set_params, and checks no input.
        "check_do_not_raise_errors_in_init_or_set_params",
        "check_estimators_nan_inf",
        "check_no_attributes_set_in_init",
        "check_parameters_default_constructible",
        "check_requires_y_none",
        "check_set_params",
        # These need training to converge, or to repeat exactly.
        "check_classifiers_one_label",
        "check_fit_idempotent",
        "check_supervised_y_2d",
    },
    DenseCalibrator: {
        *OTHER_ERRORS,
        # It takes arrays, tensors and lists, and not every object that converts to an array.
        "check_classifier_data_not_an_array",
        "check_sample_weights_not_an_array",
        "check_classifiers_train",  # It asks for accuracy on columns that are not scores.
        # A sample has any shape, so there is no number of features, and y's axes all count.
        "check_n_features_in",
        "check_n_features_in_after_fitting",
        "check_supervised_y_2d",
    },
    DriftAdapter: {
        *WRAPS_A_CLASSIFIER,
        *IGNORES_Y,
        "check_n_features_in_after_fitting",  # It passes classes to partial_fit.
    },
    GuaranteedThreshold: {
        *WRAPS_A_CLASSIFIER,
        # It predicts by a threshold, and not the likeliest class.
        "check_classifiers_one_label",
        "check_classifiers_train",
    },
    HoldoutCalibrator: {
        # Repeated rows are split differently from one row with a weight.
        "check_sample_weight_equivalence_on_dense_data",
        "check_sample_weight_equivalence_on_sparse_data",
    },
    MinimumCostClassifier: WRAPS_A_CLASSIFIER | IGNORES_Y | IGNORES_X_IN_FIT,
    PriorAdapter: WRAPS_A_CLASSIFIER | IGNORES_Y,
    SetPredictor: WRAPS_A_CLASSIFIER,
}


def for_each_check(estimators, *, only=None, without=()):
    """Parametrize a test. Of a check's variants it takes the last, which has read-only input."""
    cases = []
    for each in estimators:
        kind = type(each)
        checks = {
            getattr(check, "func", check).__name__: (estimator, check)
            for estimator, check in estimator_checks.estimator_checks_generator(each)
        }
        left_out = {*VACUOUS, *EXEMPT.get(kind, ()), *without}
        if hasattr(each, "estimator"):
            # It passes X on, so ten formats of sparse arrays are enough.
            left_out.add("check_estimator_sparse_matrix")
        for name, case in checks.items():
            if name not in left_out and (only is None or name in only):
                cases.append(pytest.param(*case, id=f"{kind.__name__}-{name}"))
    return pytest.mark.parametrize(("estimator", "check"), cases)


def estimators_around(network, classes, width):
    """Each estimator that takes a trained network, or a fitted classifier."""
    classifier = calibrate(network, classes, width)
    adaptable = calibrate(network, classes, width, adaptable=True)
    return [
        GeometricCalibrator(network, classes=tuple(classes.tolist())),
        AngleTransformer(network),
        LogitTransformer(network),
        PriorAdapter(adaptable),
        DriftAdapter(adaptable),
        Abstainer(classifier),
        SetPredictor(classifier),
        GuaranteedThreshold(classifier, min_recall=0.5, pos_label=1),
        MinimumCostClassifier(classifier, 1 - np.eye(len(classes))),
    ]


def calibrate(network, classes, width, *, adaptable=False):
    """A classifier for the wrappers: the quickest that will do, fitted on made-up rows."""
    random = np.random.default_rng(0)
    X = random.normal(size=(100, width))
    logits = LogitTransformer(network).fit_transform(X)
    y = classes[(logits + random.gumbel(size=logits.shape)).argmax(1)]
    if adaptable:
        return GeometricCalibrator(network, classes=classes, evidence=["length"]).fit(X, y)
    return make_pipeline(LogitTransformer(network), TemperatureScaler(classes=classes)).fit(X, y)


class AnyWidthNetwork(nn.Module):
    def __init__(self):
        super().__init__()
        self.head = nn.Linear(5, 4).double()

    def forward(self, x):
        return self.head(nn.functional.adaptive_avg_pool1d(x.double(), 5))


def matching_parameters(estimator, X, y):
    """The parameters that suit X and y. It raises nothing, whatever is wrong with them."""
    X = np.asarray(X)
    y = np.asarray(y)
    width = X.shape[1] if X.ndim == 2 and X.shape[1] else 3
    random = np.random.default_rng(0)
    if isinstance(estimator, MultilabelCalibrator):
        return {"network": OutputLayer(random.normal(size=(y.shape[1], width)))}
    try:
        linear = LogisticRegression().fit(X, y)
    except (TypeError, ValueError):
        linear = LogisticRegression().fit(random.normal(size=(4, width)), [0, 1, 0, 1])
    classes = linear.classes_
    # Of two classes it has one logit, which becomes a column for each.
    halves = np.array([-0.5, 0.5]) if len(classes) == 2 else np.ones(len(classes))
    network = OutputLayer(halves[:, None] * linear.coef_, halves * linear.intercept_)

    parameters = {"network": network, "classes": classes}
    if hasattr(estimator, "estimator"):
        is_adapter = isinstance(estimator, PriorAdapter | DriftAdapter)
        parameters = {
            "estimator": calibrate(network, classes, width, adaptable=is_adapter),
            "costs": 1 - np.eye(len(classes)),
            "pos_label": classes[-1],
        }
    return {name: value for name, value in parameters.items() if hasattr(estimator, name)}


@pytest.fixture
def _two_blobs(monkeypatch):
    """Some checks draw three classes in two columns. Give them a column for each class."""
    monkeypatch.setattr(estimator_checks, "make_blobs", partial(make_blobs, centers=2))


@pytest.fixture
def _matching_network(estimator, monkeypatch):
    """Before each fit, set the parameters that suit the data."""

    def prepared(method):
        @wraps(method)
        def fit(self, X, y=None, *args, **kwargs):
            self.set_params(**matching_parameters(self, X, y))
            return method(self, X, y, *args, **kwargs)

        return fit

    kind = type(estimator)
    for name in ("fit", "fit_transform"):
        if hasattr(kind, name):
            monkeypatch.setattr(kind, name, prepared(getattr(kind, name)))


OF_SCORES = [
    BaconClassifier(normalize="sum"),
    TemperatureScaler(),
    LogitCalibrator(),
    DenseCalibrator(),
]
HOLDOUT = HoldoutCalibrator(
    LogisticRegression(), make_pipeline(LogitTransformer(), TemperatureScaler()), random_state=0
)
NET = DecisionNetClassifier(AnyWidthNetwork, max_epochs=1, train_split=None, verbose=0)
CANDIDATES = CandidateCalibrator(scores="x0", query="x1")
AUTO = AutoCalibrator(candidates=[TemperatureScaler()])
MULTILABEL = MultilabelCalibrator()

torch.manual_seed(0)
ANY_WIDTH = AnyWidthNetwork()
OF_ANY_WIDTH = estimators_around(ANY_WIDTH, np.arange(4), width=5)
SUBGROUPS = SubgroupCalibrator(calibrate(ANY_WIDTH, np.arange(4), width=5), features=["x0"])
OF_TABLES = estimators_around(OutputLayer(np.eye(2)), np.arange(2), width=2)


def test_every_public_estimator_is_checked():
    public = [getattr(skbacon, name) for name in skbacon.__all__]
    classes = [each for each in public if isinstance(each, type)]
    checked = [*OF_SCORES, *OF_ANY_WIDTH, HOLDOUT, NET, MULTILABEL, SUBGROUPS, CANDIDATES, AUTO]
    assert {each for each in classes if issubclass(each, BaseEstimator)} == set(map(type, checked))


@pytest.mark.usefixtures("_two_blobs")
@for_each_check([*OF_SCORES, AUTO])
def test_calibrators_of_scores(estimator, check):
    check(estimator)


@pytest.mark.usefixtures("_two_blobs")
@for_each_check(
    [BaconClassifier(), BaconClassifier(density="kde")], only=OF_THE_FITTED_MODEL | OF_THE_FIT
)
def test_bacons_slower_fits(estimator, check):
    """They read their input as the quickest does, which takes every check."""
    check(estimator)


@for_each_check([SUBGROUPS], only=OF_THE_CONSTRUCTOR | OF_THE_FITTED_MODEL)
def test_subgroups(estimator, check):
    """Its input is a table of any columns, and its cross-fitting splits repeated rows."""
    check(estimator)


# Older versions of this check label the classes 1 and 2, which do not say which one is right.
PICKLING = {"check_estimators_pickle"} if Version(sklearn.__version__) >= Version("1.9") else set()


@for_each_check([CANDIDATES], only=OF_THE_CONSTRUCTOR | PICKLING)
def test_candidates(estimator, check):
    """Its input is a table of lists, its labels are 0 and 1, and a row depends on its rivals."""
    check(estimator)


@for_each_check([HOLDOUT])
def test_holdout(estimator, check):
    check(estimator)


@for_each_check([*OF_ANY_WIDTH, NET], without=NEED_MATCHING_NETWORK | KEEPS_PARAMETERS)
def test_with_a_network_of_any_width(estimator, check):
    check(estimator)


@pytest.mark.usefixtures("_two_blobs")
@for_each_check([*OF_TABLES, NET], only=KEEPS_PARAMETERS)
def test_fit_keeps_the_parameters(estimator, check):
    check(estimator)


@pytest.mark.usefixtures("_matching_network")
@for_each_check(OF_TABLES, only=NEED_MATCHING_NETWORK)
def test_with_a_network_that_matches_the_data(estimator, check):
    check(estimator)


@pytest.mark.usefixtures("_matching_network")
@for_each_check([MULTILABEL], only=OF_THE_CONSTRUCTOR | OF_SEVERAL_LABELS)
def test_multilabel(estimator, check):
    """The other checks bring one label a row."""
    check(estimator)

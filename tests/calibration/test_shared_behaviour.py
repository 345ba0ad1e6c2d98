"""What must hold of every calibrator, from decision vectors to probabilities."""

import pickle
import sys
import tracemalloc

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.ensemble import VotingClassifier
from sklearn.metrics import log_loss
from sklearn.model_selection import cross_val_predict
from sklearn.pipeline import Pipeline

from skbacon import (
    AngleTransformer,
    BaconClassifier,
    GeometricCalibrator,
    LogitCalibrator,
    LogitTransformer,
    OutputLayer,
    TemperatureScaler,
)
from tests.problems import make_problem

KINDS = {
    "parametric": lambda layer, **o: [AngleTransformer(layer), BaconClassifier(**o)],
    "kde": lambda layer, **o: [
        AngleTransformer(layer),
        BaconClassifier(density="kde", delta=4, **o),
    ],
    "temperature": lambda layer, **o: [LogitTransformer(layer), TemperatureScaler(**o)],
    "logit": lambda layer, **o: [LogitTransformer(layer), LogitCalibrator(**o)],
    "geometric": lambda layer, **o: ["passthrough", GeometricCalibrator(layer, **o)],
}
LAYER, X, Y, X_TEST, _ = make_problem(200, hidden=3, n_test=50)
seeds = st.integers(0, 2**16).map(np.random.default_rng)
few = settings(max_examples=4)


@pytest.fixture(params=KINDS, scope="module")
def fit(request):
    def fit(X=X, y=Y, weights=None, layer=LAYER, **options):
        steps = zip(["first", "last"], KINDS[request.param](layer, **options), strict=True)
        return Pipeline(list(steps)).fit(X, y, last__sample_weight=weights)

    return fit


@few
@given(seeds)
def test_row_order(fit, random):
    rows = random.permutation(len(Y))
    assert_allclose(
        fit(X[rows], Y[rows]).predict_proba(X_TEST), fit().predict_proba(X_TEST), atol=1e-6
    )


@few
@given(st.permutations(range(4)))
def test_class_permutation(fit, order):
    renamed = fit(y=np.argsort(order)[Y], layer=OutputLayer(LAYER.weight[order]))
    assert_allclose(renamed.predict_proba(X_TEST), fit().predict_proba(X_TEST)[:, order], atol=1e-5)


@few
@given(seeds)
def test_weights_equal_repeated_rows(fit, random):
    counts = random.integers(0, 4, len(Y))
    weighted, repeated = fit(weights=counts), fit(X.repeat(counts, 0), Y.repeat(counts))
    assert_allclose(weighted.predict_proba(X_TEST), repeated.predict_proba(X_TEST), atol=1e-6)


@few
@given(st.floats(0.01, 100))
def test_rescaled_vectors(fit, scale):
    assert_allclose(
        fit(X * scale).predict_proba(X_TEST * scale), fit().predict_proba(X_TEST), atol=1e-5
    )


def test_unsorted_string_classes(fit):
    names = np.array(["d", "b", "a", "c"])
    model, plain = fit(y=names[Y], classes=names), fit()
    assert model.classes_.tolist() == ["a", "b", "c", "d"]
    assert_array_equal(model.predict(X_TEST), names[plain.predict(X_TEST)])
    expected = plain.predict_proba(X_TEST)[:, np.argsort(names)]
    assert_allclose(np.exp(model.predict_log_proba(X_TEST)), expected, atol=1e-5)


def test_a_wrong_label_order_is_noticed(fit):
    with pytest.warns(UserWarning) as caught:  # noqa: PT030
        fit(y=(Y + 1) % 4)
    assert "label order" in str(caught[0].message)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"y": Y[1:]}, "Inconsistent numbers"),
        ({"y": Y + 0.5}, "continuous"),
        ({"y": np.where(Y, Y, np.nan)}, "NaN"),
        ({"y": np.eye(4)[Y]}, "one-hot"),
        ({"y": np.arange(200) % 5}, "one column per class"),
        ({"X": X * np.inf}, "infinity"),
        ({"X": X[:0], "y": Y[:0]}, "0 sample"),
        ({"weights": -np.ones(200)}, "negative"),
        ({"weights": np.zeros(200)}, "zero"),
        ({"weights": np.ones(3)}, "sample_weight has shape"),
    ],
)
def test_bad_input(fit, arguments, cause):
    with pytest.raises(ValueError, match=cause):
        fit(**arguments)


def test_working_memory_stays_flat(fit):
    model, peaks = fit()[-1], []
    width = model.n_features_in_
    for n_rows in 100_000, 300_000:
        rows = np.full((n_rows, width), 45.0)
        tracemalloc.start()
        proba = model.predict_proba(rows)
        peaks.append(tracemalloc.get_traced_memory()[1] - proba.nbytes)
        tracemalloc.stop()
    assert peaks[1] < 1.25 * peaks[0]


def test_an_output_past_the_limit_is_refused(fit):
    model = fit()[-1]
    with pytest.raises(ValueError, match="past the limit"):
        model.predict_proba(np.broadcast_to(45.0, (2**30, model.n_features_in_)))


def test_two_swapped_classes_are_noticed(fit):
    with pytest.warns(UserWarning, match="for each other"):
        fit(y=np.array([1, 0, 2, 3])[Y])


def test_a_failed_fit_changes_nothing(fit):
    model = fit()
    before, last = model.predict_proba(X_TEST), model[-1]
    last.set_params(classes=[1, 0, 2, 9])
    with pytest.raises(ValueError, match="unknown labels"):
        model.fit(X, Y)
    assert last.classes_.tolist() == [0, 1, 2, 3]
    assert_array_equal(model.predict_proba(X_TEST), before)


@pytest.mark.parametrize("weight", [1e160, 1e308, 1e-320])
def test_extreme_sample_weights(fit, weight):
    proba = fit(weights=np.full(len(Y), weight)).predict_proba(X_TEST)
    assert np.abs(proba - fit().predict_proba(X_TEST)).mean() < 0.08


@pytest.mark.parametrize("scale", [1e160, 1e-160])
def test_extreme_network_weights(fit, scale):
    proba = fit(layer=OutputLayer(scale * LAYER.weight)).predict_proba(X_TEST)
    assert_allclose(proba, fit().predict_proba(X_TEST), atol=1e-5)


def test_cross_fitted_probabilities_do_not_know_their_own_labels(fit):
    model = fit()
    last, inputs = clone(model[-1]), model[:-1].transform(X)
    proba = last.fit_predict_proba(inputs, Y)
    assert_allclose(last.predict_proba(model[:-1].transform(X_TEST)), model.predict_proba(X_TEST))
    # One group's labels are changed. The folds stay, as its first row keeps its label.
    groups, changed = np.arange(len(Y)) // 10, np.r_[Y[0], (Y[1:10] + 1) % 4, Y[10:]]
    assert log_loss(Y, proba) > log_loss(Y, last.predict_proba(inputs))
    before, after = (last.fit_predict_proba(inputs, y, groups=groups) for y in (Y, changed))
    assert_allclose(after[:10], before[:10], atol=1e-9)
    assert np.abs(after[10:] - before[10:]).max() > 1e-3


def test_cross_fitting_needs_two_groups(fit):
    model = fit()
    with pytest.raises(ValueError, match="two groups"):
        model[-1].fit_predict_proba(model[:-1].transform(X), Y, groups=np.zeros(len(Y)))


@pytest.mark.parametrize("names", [list("abcd"), list("dbac")])
def test_meta_estimators_that_encode_the_labels(fit, names):
    names = np.array(names)
    model = fit(y=names[Y], classes=names)
    proba = cross_val_predict(model, X, names[Y], cv=2, method="predict_proba")
    assert (np.sort(names)[proba.argmax(1)] == names[Y]).mean() > 0.75
    vote = VotingClassifier([("only", model)], voting="soft").fit(X, names[Y])
    assert_allclose(vote.predict_proba(X_TEST), model.predict_proba(X_TEST), atol=1e-5)


def test_a_stored_model_holds_every_constant_that_it_needs(fit, monkeypatch):
    model = pickle.loads(pickle.dumps(fit()))
    expected, n_changed = model.predict_proba(X_TEST), 0
    for name, module in list(sys.modules.items()):
        for key, value in list(vars(module).items()) if name.startswith("skbacon._") else ():
            if key.isupper() and type(value) in (int, float):
                monkeypatch.setattr(module, key, 3 * value)
                n_changed += 1
            elif key == "CONSTANTS":
                for entry in value:
                    monkeypatch.setitem(value, entry, 2 * value[entry])
    assert n_changed > 50
    assert_allclose(model.predict_proba(X_TEST), expected, atol=1e-12)


def test_a_format_from_a_later_release_is_refused(fit):
    last = fit()[-1]
    with pytest.raises(ValueError, match=r"format 99.*Upgrade"):
        clone(last).__setstate__(last.__getstate__() | {"_format_version": 99})

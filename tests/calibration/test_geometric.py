import tracemalloc
import warnings

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist
from scipy.special import softmax
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss, roc_auc_score
from sklearn.model_selection import cross_val_predict
from sklearn.preprocessing import normalize

from skbacon import GeometricCalibrator, OutputLayer, PriorAdapter, TemperatureScaler
from skbacon._calibration.geometric.cross_fitting import cluster
from skbacon._calibration.geometric.evidence import (
    CONSTANTS,
    GEOMETRIC,
    SOURCES,
    Query,
    measure,
    measure_nearest,
)
from skbacon._calibration.geometric.references import fit_references
from skbacon._core.arrays import state_like
from skbacon._core.neighbours import search
from skbacon._core.rows import DECISION, Rows
from skbacon._core.sampling import make_folds, sample_rows
from tests.problems import D, make_problem

HIDDEN = make_problem(1000, hidden=3)


def against_temperature(problem, **arguments):
    """The ratio of test log losses."""
    model = GeometricCalibrator(problem.layer).fit(problem.X, problem.y, **arguments)
    scaled = softmax(problem.X_test @ problem.layer.weight.T / model.temperature_, axis=1)
    ours = log_loss(problem.y_test, model.predict_proba(problem.X_test))
    return ours / log_loss(problem.y_test, scaled)


def test_geometry_that_the_logits_miss_is_used():
    assert against_temperature(HIDDEN) < 0.8
    model = GeometricCalibrator(HIDDEN.layer).fit(HIDDEN.X, HIDDEN.y)
    assert list(model.weights_) == ["logits", *GEOMETRIC]
    assert model.weights_["density"] > 0
    assert model.gain_ > 0.15


@pytest.mark.parametrize("n_rows", [20, 100, 2000])
def test_geometry_that_says_nothing_costs_little(n_rows):
    ratios = [against_temperature(make_problem(n_rows, seed=seed)) for seed in range(3)]
    assert np.mean(ratios) < 1.02


def test_identical_rows_give_temperature_scaling():
    model = GeometricCalibrator(OutputLayer(np.eye(2))).fit(*D)
    assert_allclose(model.predict_proba(D[0]), [[0.75, 0.25]] * 4)
    assert set(model.weights_.values()) == {0, 1}
    assert np.isfinite(model.score_samples([[0, 0], [1, 5]])).all()


@pytest.mark.filterwarnings("ignore:These classes")
@pytest.mark.parametrize("kept", [0, 1, 3])
def test_a_class_that_the_rows_lack_is_predicted_if_the_priors_expect_it(kept):
    layer, X, y, X_test, y_test = HIDDEN
    rows = (y != 3) | (np.cumsum(y == 3) <= kept)
    model = GeometricCalibrator(layer).fit(X[rows], y[rows])
    assert model.priors_[3] > 0
    assert model.predict_proba(X_test[y_test != 3])[:, 3].mean() < 0.005
    told = GeometricCalibrator(layer, priors="uniform").fit(X[rows], y[rows])
    assert (told.predict(X_test[y_test == 3]) == 3).mean() > 0.5


def test_an_absent_class_is_named():
    with pytest.warns(UserWarning, match="no calibration rows: 3"):
        GeometricCalibrator(HIDDEN.layer).fit(HIDDEN.X[HIDDEN.y < 3], HIDDEN.y[HIDDEN.y < 3])


def test_skewed_calibration_shares_are_learnt_and_can_be_undone():
    layer, X, y, X_test, y_test = make_problem(4000)
    rows = (y == 0) | (np.arange(len(y)) % 8 == 0)
    skewed = GeometricCalibrator(layer).fit(X[rows], y[rows])
    undone = GeometricCalibrator(layer, priors="uniform").fit(X[rows], y[rows])
    assert skewed.predict_proba(X_test).mean(0)[0] > 0.3
    assert_allclose(undone.predict_proba(X_test).mean(0), np.bincount(y_test) / 2000, atol=0.03)


def test_exact_duplicates_change_nothing(problem):
    once = GeometricCalibrator(problem.layer).fit(problem.X, problem.y)
    X, y = np.tile(problem.X, (7, 1)), np.tile(problem.y, 7)
    for groups in None, np.arange(len(y)):
        often = GeometricCalibrator(problem.layer).fit(X, y, groups=groups)
        assert_allclose(
            often.predict_proba(problem.X_test), once.predict_proba(problem.X_test), atol=1e-6
        )


def test_grouped_near_copies_do_not_make_it_overconfident():
    problem = make_problem(300)
    groups = np.arange(300).repeat(6)
    jitter = np.random.default_rng(0).normal(0, 0.1, (len(groups), 16))
    copies = problem._replace(X=problem.X[groups] + jitter, y=problem.y[groups])
    assert against_temperature(copies, groups=groups.astype(str)) < 1.02


def sample(X, y, groups, max_rows, batch_size=50):
    rows = Rows(None, {DECISION: X}, y, np.ones(len(y)), groups)
    return sample_rows(rows.chunks(batch_size), max_rows)[0]


def test_related_rows_share_a_fold():
    X, y = np.r_[HIDDEN.X[:200], HIDDEN.X[:1]], np.r_[HIDDEN.y[:200], (HIDDEN.y[0] + 1) % 4]
    groups = np.r_[np.arange(200) // 2, 7]
    kept = sample(X, y, groups, 1000)
    original = cdist(kept.values, X).argmin(1)
    # The last row ties group 7 to group 0, whose first row has the same vector.
    joined = np.where(groups == 7, 0, groups)[original]
    plain = np.argmax(make_folds(kept.groups, kept.labels, 10), axis=0)
    for folds in plain, cluster(normalize(kept.values), kept.groups):
        assert len(set(zip(joined, folds, strict=True))) == 99
        assert len(set(folds)) >= 10


def test_the_cap_keeps_rare_classes_and_the_shares_in_any_order():
    y = np.r_[np.zeros(990, int), np.ones(10, int)]
    kept, backward = (sample(HIDDEN.X[::step], y[::step], None, 100) for step in (1, -1))
    assert np.bincount(kept.labels).tolist() == [90, 10]
    assert_allclose(np.bincount(kept.labels, kept.weights), [990, 10])
    assert_array_equal(kept.values, backward.values)


def test_near_copies_without_groups_do_limited_harm():
    """Each row's twin gives its label away in plain folds. Folds of whole clusters show that up."""
    layer, X, y, X_test, y_test = make_problem(400)
    twins = np.concatenate([X + np.random.default_rng(i).normal(0, 0.3, X.shape) for i in range(3)])
    loss, expected = (
        log_loss(y_test, GeometricCalibrator(layer).fit(*rows).predict_proba(X_test))
        for rows in ((twins, np.tile(y, 3)), (X, y))
    )
    assert loss < 1.07 * expected  # With plain folds alone it is 1.09.


def test_keep_prediction():
    layer, X, y, X_test, _ = HIDDEN
    free, kept = (GeometricCalibrator(layer, keep_prediction=k).fit(X, y) for k in (False, True))
    networks = (X_test @ layer.weight.T).argmax(1)
    agree = free.predict(X_test) == networks
    assert not agree.all()
    assert_array_equal(kept.predict(X_test), networks)
    assert_array_equal(kept.predict_proba(X_test).argmax(1), networks)
    assert_allclose(kept.predict_proba(X_test)[agree], free.predict_proba(X_test)[agree], atol=1e-6)


def test_foreign_inputs_score_lower():
    model = GeometricCalibrator(HIDDEN.layer).fit(HIDDEN.X, HIDDEN.y)
    foreign = np.random.default_rng(1).normal(size=HIDDEN.X_test.shape)
    familiar, strange = model.score_samples(HIDDEN.X_test), model.score_samples(foreign)
    assert abs(familiar.mean()) < 0.3
    assert roc_auc_score(np.arange(4000) < 2000, np.r_[familiar, strange]) > 0.85


@pytest.mark.parametrize("n_features", [16, 300])
def test_torch_in_float32_agrees_with_numpy_in_float64(n_features):
    layer, X, y, X_test, _ = make_problem(hidden=1, n_features=n_features)
    module = torch.nn.Linear(n_features, 4, bias=False)
    module.weight.data = torch.tensor(layer.weight).float()
    exact, quick = (
        GeometricCalibrator(net).fit(X, y).predict_proba(X_test) for net in (layer, module)
    )
    assert_allclose(quick, exact, atol=2e-3)


@pytest.mark.parametrize("library", [np.asarray, torch.tensor])
@pytest.mark.parametrize("sizes", [[200, 3, 0, 12, 12, 1], [12] * 40])
def test_the_search_is_a_brute_force_one(library, sizes):
    y, random = np.arange(len(sizes)).repeat(sizes), np.random.default_rng(0)
    X, classes = HIDDEN.X[: len(y)], random.random((9, len(sizes))).argsort()[:, :5]
    references, _ = fit_references(X, y, np.arange(len(y)), len(sizes), np.ones(len(y), bool))
    queries = normalize(HIDDEN.X_test[:9] @ references["whitening"])
    labels = np.arange(len(sizes)).repeat(np.array(sizes) // 5)
    found = search(state_like(references, library(queries)), library(queries), library(classes), 10)
    for row, column in np.ndindex(classes.shape):
        distances = 1 - references["points"][labels == classes[row, column]] @ queries[row]
        expected = np.sort(np.r_[distances, [np.inf] * 10])[: found.shape[2]]
        assert_allclose(found[row, column], expected)


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("length", [1, -0.5]),
        ("discriminant", [2.5, 6]),
        ("centroid", -np.log([0.4, 0.2])),
        ("nearest", -np.log([0.04, 0.2])),
        ("remoteness", np.log(0.04) * np.array([2, -1])),
        ("density", np.log([(0.25**4 + 0.025**4) / 2, 0.05**4])),
        ("vote", np.log(np.array([5000.5, 16]) / 5016.5 + 0.01)),
        ("probability", softmax([2, -1])),
        ("square", np.log(softmax([2, -1])) ** 2),
    ],
)
def test_each_source_on_a_worked_row(name, expected):
    references = {
        "means": np.array([[1.0, 0], [0, 2]]),
        "mean_lengths": np.array([1.0, 2]),
        "points": np.array([[0.8, 0.6], [1, 0], [0, 1]]),
        "starts": np.array([0, 2]),
        "sizes": np.array([2, 1]),
        "largest_size": 2,
    }
    logits = np.array([[2.0, -1]])
    query = Query(logits, softmax(logits, axis=1), CONSTANTS, np.array([[0.5]]))
    query = measure_nearest(measure(query, references, np.array([[3.0, 4]])), references, 1e-4)
    assert_allclose(SOURCES[name].score(query)[0], expected, rtol=1e-6)


@pytest.mark.parametrize(
    ("options", "arguments", "cause"),
    [
        ({"max_references": 0}, {}, "max_references"),
        ({"evidence": ["luck"]}, {}, "evidence"),
        ({"evidence": "vote"}, {}, "list of names"),
        ({"keep_prediction": "no"}, {}, "bool"),
        ({}, {"groups": [1, 2]}, "groups"),
    ],
)
def test_bad_options(problem, options, arguments, cause):
    with pytest.raises(ValueError, match=cause):
        GeometricCalibrator(problem.layer, **options).fit(problem.X, problem.y, **arguments)


@pytest.mark.filterwarnings("ignore:These classes")
@pytest.mark.parametrize("kept", [0, 2, 8])
def test_new_priors_do_not_inflate_a_rare_class(problem, kept):
    layer, X, y, X_test, y_test = problem
    rows = (y != 3) | (np.cumsum(y == 3) <= kept)
    plain = GeometricCalibrator(layer).fit(X[rows], y[rows])
    told = GeometricCalibrator(layer, priors="uniform").fit(X[rows], y[rows])
    scaled = TemperatureScaler().fit(X @ layer.weight.T + layer.bias, y)
    expected = log_loss(y_test, scaled.predict_proba(X_test @ layer.weight.T + layer.bias))
    for model in told, PriorAdapter(plain).fit(X_test):
        assert log_loss(y_test, model.predict_proba(X_test)) < 1.1 * expected


@pytest.mark.filterwarnings("ignore:Every calibration row is right")
def test_copies_of_faultless_rows_add_no_confidence():
    model = GeometricCalibrator(OutputLayer(np.eye(2))).fit([[2, 0], [0, 2]] * 50, [0, 1] * 50)
    assert_allclose(model.predict_proba([[2, 0]]), [[0.75, 0.25]])


@pytest.mark.parametrize("n_features", [1, 2])
def test_vectors_on_a_line_are_calibrated_as_by_platt(n_features):
    random = np.random.default_rng(0)
    z = random.normal(0, 1.5, 8000)
    y = z - 3 > random.logistic(size=8000)
    X = np.c_[-z, z] / 2 if n_features == 2 else z[:, None]
    layer = OutputLayer(np.eye(n_features))
    proba = GeometricCalibrator(layer).fit(X[:4000], y[:4000]).predict_proba(X[4000:])
    platt = LogisticRegression(C=1e6).fit(z[:4000, None], y[:4000]).predict_proba(z[4000:, None])
    assert log_loss(y[4000:], proba) == pytest.approx(log_loss(y[4000:], platt), rel=0.01)
    assert proba[:, 1].mean() == pytest.approx(y.mean(), abs=0.01)


def test_few_distinct_rows_score_on_the_usual_scale():
    X, y = [[2, 0], [0, 2]] * 50, [0, 1] * 45 + [1, 0] * 5
    scores = GeometricCalibrator(OutputLayer(np.eye(2))).fit(X, y).score_samples([*X[:2], [1, 1]])
    assert np.abs(scores).max() < 3
    assert scores[2] < scores[0]


def test_the_calibration_rows_themselves_get_a_warning_and_others_none():
    model = GeometricCalibrator(HIDDEN.layer).fit(HIDDEN.X, HIDDEN.y)
    for method in model.predict_proba, model.score_samples:
        with pytest.warns(UserWarning, match="fit_predict_proba"):
            method(HIDDEN.X[::-3].astype("f4"))
    with warnings.catch_warnings(action="error"):
        model.predict_proba(np.r_[HIDDEN.X[:3], HIDDEN.X_test])
        crossed = model.fit_predict_proba(HIDDEN.X, HIDDEN.y)
    # The same rows, under a fit on as many others as a fold's.
    other = GeometricCalibrator(HIDDEN.layer).fit(HIDDEN.X_test[:800], HIDDEN.y_test[:800])
    expected = log_loss(HIDDEN.y, other.predict_proba(HIDDEN.X))
    assert log_loss(HIDDEN.y, crossed) == pytest.approx(expected, rel=0.15)


@pytest.mark.parametrize("labels", [np.array(list("abcd")), np.arange(1, 5)])
def test_a_network_on_other_labels_in_cross_val_predict(problem, labels):
    network = LogisticRegression().fit(problem.X_test, labels[problem.y_test])
    model, y = GeometricCalibrator(network), labels[problem.y]
    proba = cross_val_predict(model, problem.X, y, cv=2, method="predict_proba")
    assert (labels[proba.argmax(1)] == y).mean() > 0.8


def test_memory_does_not_grow_past_max_references():
    peaks = []
    for n_rows in 20_000, 100_000:
        layer, X, y, _, _ = make_problem(n_rows, n_features=64, n_test=1)
        tracemalloc.start()
        GeometricCalibrator(layer, max_references=1000).fit(X, y)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < 1.2 * peaks[0]


def test_with_many_classes_only_the_nearest_are_searched_at_little_loss(monkeypatch):
    layer, X, y, X_test, y_test = make_problem(3000, 60, 100)
    unseen = np.random.default_rng(1).normal(0, 0.3, (60, 100))
    X, X_test = X + unseen[y], X_test + unseen[y_test]
    losses = []
    for n_candidates in 16, 60:
        monkeypatch.setitem(CONSTANTS, "n_candidates", n_candidates)
        losses.append(log_loss(y_test, GeometricCalibrator(layer).fit(X, y).predict_proba(X_test)))
    assert losses[0] != losses[1]
    assert losses[0] < 1.01 * losses[1]

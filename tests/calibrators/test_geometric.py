import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist
from scipy.special import softmax
from sklearn.metrics import log_loss, roc_auc_score
from sklearn.preprocessing import normalize

from skbacon import GeometricCalibrator, OutputLayer, PriorAdapter
from skbacon._calibrators.geometric.evidence import SOURCES
from skbacon._calibrators.geometric.neighbours import References, Search, fit_references
from skbacon._calibrators.geometric.queries import Query, _densities
from skbacon._calibrators.geometric.rows import cluster, plain_folds, select_rows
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
    assert list(model.weights_) == ["logits", *SOURCES]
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
def test_a_rare_or_absent_class_is_still_predicted(kept):
    layer, X, y, X_test, y_test = HIDDEN
    rows = (y != 3) | (np.cumsum(y == 3) <= kept)
    model = GeometricCalibrator(layer).fit(X[rows], y[rows])
    assert model.priors_[3] > 0
    assert (model.predict(X_test[y_test == 3]) == 3).mean() > 0.5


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


def test_related_rows_share_a_fold():
    X, y = np.r_[HIDDEN.X[:200], 2 * HIDDEN.X[:1]], np.r_[HIDDEN.y[:200], HIDDEN.y[0]]
    groups = np.r_[np.arange(200) // 2, 7]
    rows = select_rows(X, y, np.ones(201), groups, 1000)
    original = cdist(rows.vectors, X).argmin(1)
    # The last row ties group 7 to group 0, whose first row has the same direction.
    joined = np.where(groups == 7, 0, groups)[original]
    for folds in (plain_folds(rows.units, rows.y), cluster(normalize(rows.vectors), rows.units)):
        assert len(set(zip(joined, folds, strict=True))) == 99
        assert len(set(folds)) >= 10


def test_the_cap_keeps_rare_classes_and_the_shares():
    y = np.r_[np.zeros(990, int), np.ones(10, int)]
    rows = select_rows(HIDDEN.X, y, np.ones(1000), None, 100)
    assert np.bincount(rows.y).tolist() == [90, 10]
    assert_allclose(np.bincount(rows.y, rows.weights), [990, 10])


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


@pytest.mark.parametrize("template", [np.zeros(1), torch.zeros(1, dtype=torch.float64)])
def test_the_search_is_a_brute_force_one(template):
    y = np.repeat([0, 1, 3, 4, 5], [100, 3, 12, 12, 1])
    references = fit_references(HIDDEN.X[:128], y, 6)
    queries, points = (
        normalize(x @ references.whitening) for x in (HIDDEN.X_test[:9], HIDDEN.X[:128])
    )
    found = Search(references, template).nearest(queries)
    for label in range(6):
        padded = np.c_[1 - queries @ points[y == label].T, np.full((9, 10), np.inf)]
        assert_allclose(found[:, :, label].T, np.sort(padded)[:, :10])


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("length", [1, -0.5]),
        ("discriminant", [2.5, 6]),
        ("centroid", -np.log([0.4, 0.2]) / 2),
        ("nearest", -np.log([0.2, 0.4])),
        ("remoteness", np.log(0.04) * np.array([2, -1])),
        ("density", np.log([257 / 512, 1 / 256] / np.float64(4**4)) / 8),
        ("vote", np.log(np.array([257, 2]) / 259 + 0.01)),
    ],
)
def test_each_source_on_a_worked_row(name, expected):
    distances = np.full((10, 1, 2), np.inf)
    distances[:2, 0, 0], distances[0, 0, 1] = [0.04, 0.16], 0.16
    references = References(None, np.array([[1.0, 0], [0, 2]]), np.array([2, 1]), None)
    densities = _densities(distances, references.counts)
    logits, log_lengths, whitened = (np.array([[2.0, -1]]), np.array([0.5]), np.array([[3.0, 4]]))
    query = Query(logits, log_lengths, whitened, distances[0], densities, references)
    assert_allclose(SOURCES[name](query)[0], expected)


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
    for model in told, PriorAdapter(plain).fit(X_test):
        loss = log_loss(y_test, model.predict_proba(X_test))
        assert loss < 1.1 * log_loss(y_test, plain.predict_proba(X_test))


@pytest.mark.filterwarnings("ignore:Every calibration row is right")
def test_copies_of_faultless_rows_add_no_confidence():
    model = GeometricCalibrator(OutputLayer(np.eye(2))).fit([[2, 0], [0, 2]] * 50, [0, 1] * 50)
    assert_allclose(model.predict_proba([[2, 0]]), [[0.75, 0.25]])

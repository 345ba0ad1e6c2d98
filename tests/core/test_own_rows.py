"""Hashes recognise a model's own rows, raise no false alarm, and give no score back."""

import numpy as np
import pytest

from skbacon import LogitCalibrator, SetPredictor, load_calibrator, save_calibrator
from skbacon._core.fingerprints import are_known, fingerprint, hash_like, remember
from skbacon._core.own_rows import Matches


def known_of(rows):
    return remember(fingerprint(rows), None, len(rows))


def matches(known, rows):
    return are_known(known, hash_like(known, fingerprint(rows)))


def are_refused(known, rows):
    found = Matches(known)
    found.add(fingerprint(rows))
    return found.exceed(5)


@pytest.mark.parametrize(
    "rounded",
    [lambda X: X.round(3), lambda X: X.round(2), lambda X: X.astype(np.float16)],
    ids=["three decimals", "two decimals", "half precision"],
)
@pytest.mark.parametrize("n_classes", [3, 10])
def test_a_rule_refuses_its_calibrators_rows_after_rounding(rounded, n_classes):
    random = np.random.default_rng(0)
    X = random.normal(0, 2, (1000, n_classes))
    y = (X + random.gumbel(size=X.shape)).argmax(1)
    rule = SetPredictor(LogitCalibrator().fit(X[:500], y[:500]))
    rule.fit(rounded(X[500:]), y[500:])
    with pytest.raises(ValueError, match="rows that the calibrator was fitted on"):
        rule.fit(rounded(X[:500]), y[:500])


DISCRETE = {
    "ratings": lambda random, n: random.geometric(0.5, (n, 1)),
    "points": lambda random, n: random.normal(600, 80, (n, 1)).round(),
    "long tail": lambda random, n: random.zipf(1.3, (n, 2)),
    "votes": lambda random, n: random.multinomial(50, random.dirichlet([0.3] * 3, n)),
    "mostly one mark": lambda random, n: random.normal(size=(n, 3)) * (random.random((n, 1)) < 0.3),
}


@pytest.mark.parametrize("name", DISCRETE)
def test_new_rows_of_discrete_scores_raise_no_alarm(name):
    random = np.random.default_rng(0)
    for n_known, n_new in [(20, 2000), (100, 100), (300, 3000), (3000, 100)] * 8:
        known = known_of(DISCRETE[name](random, n_known))
        assert not are_refused(known, DISCRETE[name](random, n_new))


@pytest.mark.parametrize(("n_rows", "decimals"), [(100, 2), (300, 3), (2000, 3), (5000, 4)])
def test_trying_every_score_singles_none_out(n_rows, decimals):
    scores = np.random.default_rng(0).normal(0, 2, (n_rows, 1)).round(decimals)
    known = known_of(scores)
    assert are_refused(known, scores)
    tried = np.arange(-4, 4, 10.0**-decimals).round(decimals)
    is_real = np.isin(tried, scores)
    # A match hardly more than doubles the chance that a score was among the rows.
    assert is_real[matches(known, tried[:, None])].mean() < 2.2 * is_real.mean()


def test_trying_every_vote_finds_mostly_false_matches():
    votes = np.array([(a, b, 100 - a - b) for a in range(101) for b in range(101 - a)])
    rows = np.random.default_rng(0).integers(len(votes), size=400)
    assert np.isin(np.flatnonzero(matches(known_of(votes[rows]), votes)), rows).mean() < 0.25


def test_the_rare_values_of_a_points_table_are_not_saved(tmp_path):
    random = np.random.default_rng(0)
    points = np.r_[random.integers(-5, 6, 500), 17]
    model = LogitCalibrator().fit(points, points > random.logistic(size=501))
    save_calibrator(model, tmp_path / "model.skops")
    assert not len(load_calibrator(tmp_path / "model.skops")._known_rows["hashes"])

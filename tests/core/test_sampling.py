import numpy as np
from numpy.testing import assert_array_equal

from skbacon._core.rows import Rows
from skbacon._core.sampling import sample_rows, sample_stream

ROWS = Rows(np.arange(10_000.0)[:, None])


def test_a_stream_is_sampled_uniformly_whether_or_not_it_is_interrupted():
    batches = list(ROWS.chunks(300))
    whole, n_seen = sample_stream(batches, 1000)
    assert (len(np.unique(whole.scores)), n_seen) == (1000, 10_000)
    assert np.histogram(whole.scores, 5, (0, 10_000))[0].min() > 160
    kept, n_seen = sample_stream(batches[:7], 1000)
    resumed, _ = sample_stream(batches[7:], 1000, kept=kept, n_seen=n_seen)
    assert_array_equal(resumed.scores, whole.scores)


def test_the_latest_rows_come_newest_first_and_are_a_copy():
    latest, _ = sample_stream([ROWS], 3, latest=True)
    assert latest.scores[:, 0].tolist() == [9999, 9998, 9997]
    assert not np.shares_memory(latest.scores, ROWS.scores)


def test_a_common_value_is_kept_at_its_own_weight():
    scores = np.random.default_rng(0).normal(size=(20_000, 1))
    scores[::20] = 7
    y = np.arange(20_000) % 3 == 0
    kept, _ = sample_rows([Rows(scores, labels=y, weights=np.ones(20_000))], 500)
    assert kept.weights[kept.scores[:, 0] == 7].sum() == 1000
    assert round(kept.weights.sum()) == 20_000

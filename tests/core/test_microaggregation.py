import numpy as np
import pandas as pd
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from skbacon._core.microaggregation import cell_means, find_cells


def test_tight_clusters_of_five_are_the_cells():
    random = np.random.default_rng(0)
    centres = random.normal(size=(30, 4))
    order = random.permutation(150)
    points = (centres.repeat(5, 0) + random.normal(0, 1e-4, (150, 4)))[order]
    cells = find_cells(points, np.zeros(150, int), np.arange(150))
    assert_allclose(cell_means(cells, points)[cells], centres[order // 5], atol=1e-3)


@given(st.integers(1, 900), st.integers(1, 12), st.integers(1, 9))
def test_every_cell_has_one_label_and_five_groups(n_rows, n_classes, group_size):
    random = np.random.default_rng(n_rows)
    rows = pd.DataFrame({"label": random.integers(n_classes, size=n_rows)})
    rows["group"] = np.arange(n_rows) // group_size
    points = random.normal(size=(n_rows, 3))
    rows["cell"] = find_cells(points, rows["label"].to_numpy(), rows["group"].to_numpy())
    cells = rows[rows["cell"] >= 0].groupby("cell")
    assert (cells["label"].nunique() == 1).all()
    assert cells["label"].first().is_monotonic_increasing
    assert (cells["group"].nunique() >= 5).all()
    assert (cells["group"].nunique() == cells.size()).all()
    if group_size == 1:
        is_common = rows.groupby("label")["label"].transform("size") >= 5
        assert ((rows["cell"] >= 0) == is_common).all()

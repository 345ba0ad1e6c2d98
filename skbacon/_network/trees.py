"""Recognise the rows that a scikit-learn tree or forest was trained on.

Each class in each leaf comes from some training row. Rows that include all of those leave no such
cell empty, while new rows miss many of the small ones.
"""

from typing import Any

import numpy as np
import pandas as pd
from sklearn.utils import check_array

from skbacon._core.arrays import Array, is_instance, to_numpy
from skbacon._core.chunks import count_rows
from skbacon._core.own_rows import own_rows_error
from skbacon._core.warnings import silenced

_MAX_TREES = 32
# New rows that are expected to miss this many cells all but never fill them all.
_MIN_MISSED = 25


def refuse_training_rows(model: Any, X: Any, y: Array) -> None:
    """Raise if the model is made of trees, and `X` holds all the rows that they were grown on."""
    trees = find_trees(model)[:_MAX_TREES]
    if not trees or count_rows(X) < trees[0].tree_.n_node_samples[0]:
        return
    labels = pd.Index(model.classes_).get_indexer(pd.Index(y))
    if (labels < 0).any():
        return
    X = check_array(to_numpy(X), "csr", dtype=np.float32, ensure_all_finite=False)
    n_times_alone = np.zeros(len(labels), int)
    n_pairs = 0
    for tree in trees:
        is_leaf = tree.tree_.children_left < 0
        was_filled = ((tree.tree_.value[:, 0] > 0) & is_leaf[:, None]).ravel()
        with silenced():  # The array has lost its columns' names.
            cells = tree.apply(X) * len(model.classes_) + labels
        counts = np.bincount(cells, minlength=len(was_filled))
        if not counts[was_filled].all():
            return
        n_times_alone += (was_filled & (counts == 1))[cells]
        n_pairs += int(np.count_nonzero(was_filled & (counts == 2)))
    # Chao's bound on the cells that a random sample misses: singles² / (2 pairs). In one of the
    # factors a row counts once, or trees that are alike would repeat their evidence.
    n_missed = np.count_nonzero(n_times_alone) * n_times_alone.sum() / (2 * (n_pairs + len(trees)))
    if n_missed >= _MIN_MISSED:
        raise own_rows_error(
            f"the {type(model).__name__} was trained on",
            "Pass only held-out rows, or let HoldoutCalibrator split them.",
        )


def find_trees(model: Any) -> list[Any]:
    """The trees of a classifier with one label a row. Other models have none."""
    if getattr(model, "n_outputs_", None) != 1:
        return []
    if is_instance(model, "sklearn.tree", "DecisionTreeClassifier"):
        return [model]
    forests = "RandomForestClassifier", "ExtraTreesClassifier"
    is_forest = any(is_instance(model, "sklearn.ensemble", name) for name in forests)
    return list(model.estimators_) if is_forest else []

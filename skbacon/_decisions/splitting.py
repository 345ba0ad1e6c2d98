"""Split one held-out set between an unfitted calibrator and the rule that wraps it."""

from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline

from skbacon._core.arrays import Array, is_instance
from skbacon._core.chunks import count_rows, take_rows
from skbacon._core.estimator import Estimator
from skbacon._core.related import link_rows
from skbacon._core.rows import Rows
from skbacon._core.wrappers import fit_with, is_fitted


def is_unfitted_calibrator(estimator: Any) -> bool:
    """Whether it is one of skbacon's, or a Pipeline or search of one, and still to be fitted.

    Another library's model never is, since its clone would lose whatever it has learnt.
    """
    if hasattr(estimator, "classes_") or not hasattr(estimator, "get_params"):
        return False
    parts = estimator, *estimator.get_params().values()
    return any(isinstance(each, Estimator) for each in parts)


def fit_on_a_part(
    calibrator: Any,
    X: Any,
    y: Array,
    groups: Array | None,
    share: float,
    random: np.random.RandomState,
) -> tuple[Any, Any, Array]:
    """Fit a clone on a `share` of the groups. Return it, the other rows of X, and their numbers."""
    if is_instance(X, "torch.utils.data", "DataLoader"):
        raise TypeError("A DataLoader cannot be split. Pass its dataset.")
    if not hasattr(X, "__getitem__") and hasattr(X, "__array__"):
        X = np.asarray(X)
    given = Rows(labels=y, groups=groups)
    given.check_length(count_rows(X))
    units = link_rows(X, y) if groups is None else groups
    n_units = units.max(initial=-1) + 1
    if n_units < 2:
        raise ValueError(
            f"With n_samples={len(y)} in {n_units} group(s), the rows cannot be split between the "
            "calibrator and the rule. Pass more, or a calibrator that is fitted."
        )
    # The split ignores the labels, so that the rule's rows stay a random sample.
    is_taken = random.permutation(n_units)[units] < np.clip(round(share * n_units), 1, n_units - 1)

    # A row of no weight tells the calibrator of a class that only the rule's part has.
    firsts = np.unique(y, return_index=True)[1]
    lacking = firsts[~np.isin(y[firsts], y[is_taken])]
    if len(lacking):
        given = given._replace(weights=is_taken.astype(np.float64))
    taken = np.union1d(np.flatnonzero(is_taken), lacking)
    fitted = _fit_clone(calibrator, take_rows(X, taken), given.take(taken))
    left = np.flatnonzero(~is_taken)
    return fitted, take_rows(X, left), left


def _fit_clone(calibrator: Any, X: Any, given: Rows) -> Any:
    """The fitted steps of a Pipeline stay as they are, since a trained model may rely on them."""
    if not isinstance(calibrator, Pipeline):
        return fit_with(clone(calibrator), X, given)
    trained = {name: step for name, step in calibrator.steps[:-1] if is_fitted(step)}
    frozen = {name: FrozenEstimator(step) for name, step in trained.items()}
    return fit_with(clone(calibrator).set_params(**frozen), X, given).set_params(**trained)

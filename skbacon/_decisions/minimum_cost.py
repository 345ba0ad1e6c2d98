"""Choose the action that costs least on average."""

from collections.abc import Mapping
from typing import Any, Self

import narwhals.stable.v2 as nw
import numpy as np
from numpy.typing import ArrayLike

from skbacon._core.arrays import Array, Batch, namespace, row_max
from skbacon._core.description import Description, Rule
from skbacon._core.estimator import all_or_nothing
from skbacon._core.labels import preview
from skbacon._core.naming import public
from skbacon._core.validation import as_floats, check_finite
from skbacon._decisions.base import DecisionRule

# Expected costs that differ by this share are tied, so that float32 rounding decides nothing.
_ROUNDING = float(np.finfo(np.float32).eps)


@public
class MinimumCostClassifier(DecisionRule):
    """Predict the action whose expected cost is least, under a classifier's probabilities.

    The choice is only as good as their calibration.

    Parameters
    ----------
    estimator : estimator
        A fitted classifier with ``predict_proba``. It is never refitted, and clones share it.
    costs : array-like of shape (n_classes, n_actions) or DataFrame
        ``costs[true, action]`` is the cost of an action when a class is the true one. A
        DataFrame has the classes as its index, in any order, and the actions as its columns.
        An array's rows follow `classes_`. If it is square the actions are the classes, and
        else they are numbered from 0.

    Attributes
    ----------
    actions_ : ndarray of shape (n_actions,)
        What `predict` can return. A tie goes to the first.
    costs_ : ndarray of shape (n_classes, n_actions)
        The costs, with rows in the order of `classes_`.
    classes_ : ndarray of shape (n_classes,)
        The estimator's labels.

    Examples
    --------
    >>> import pandas as pd
    >>> from skbacon import MinimumCostClassifier, TemperatureScaler
    >>> model = TemperatureScaler().fit([2] * 4, ["ok", "ok", "ok", "fraud"])
    >>> costs = pd.DataFrame({"pay": [0, 100], "review": [5, 5]}, index=["ok", "fraud"])
    >>> MinimumCostClassifier(model, costs).fit().predict([2, 20]).tolist()
    ['review', 'pay']
    """

    def __init__(self, estimator: Any, costs: Any) -> None:
        self.estimator = estimator
        self.costs = costs

    @all_or_nothing
    def fit(self, X: Any = None, y: ArrayLike | None = None) -> Self:
        """Check the costs against the estimator's classes. Nothing is learnt.

        Parameters
        ----------
        X : None
            Ignored.
        y : None
            Ignored.

        Returns
        -------
        self
            The fitted rule.
        """
        self._wrap()
        self.classes_ = np.asarray(self.estimator.classes_)
        self.costs_, self.actions_ = _read_costs(self.costs, self.classes_)
        return self

    def expected_costs(self, X: Any) -> Array:
        """Return what each action costs on average.

        Parameters
        ----------
        X : array-like
            The estimator's input.

        Returns
        -------
        ndarray of shape (n_samples, n_actions)
            Columns in the order of `actions_`.
        """
        return self._from_proba(X, lambda proba: proba @ self.costs_)

    def predict(self, X: Any) -> Array:
        """Return the action whose expected cost is least.

        Parameters
        ----------
        X : array-like
            The estimator's input.

        Returns
        -------
        ndarray of shape (n_samples,)
            Values from `actions_`.
        """
        cheapest = self._from_proba(X, lambda proba: _cheapest(self._rule().state, proba))
        return np.asarray(self.actions_[cheapest])

    def _relies_on(self, inner: Description) -> Mapping[str, Any]:
        return {"classes": inner.classes.labels.tolist()}

    def _rule(self) -> Rule:
        return Rule("action", _cheapest, {"costs": self.costs_})

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = False
        return tags


def _read_costs(costs: Any, classes: Array) -> tuple[Array, Array]:
    """The matrix of costs with its rows in the order of `classes`, and the actions."""
    # Only pandas has an index that can name the classes.
    is_named = nw.dependencies.is_pandas_dataframe(costs)
    if is_named:
        if not costs.index.is_unique or set(costs.index) != set(classes.tolist()):
            raise ValueError(
                f"The index of costs must name each class once ({preview(classes)}), but "
                f"has {preview(np.asarray(costs.index))}. The actions are its columns."
            )
        costs = costs.reindex(classes)
    matrix = as_floats(costs, "costs").astype(np.float64)
    if matrix.ndim != 2 or len(matrix) != len(classes) or not matrix.size:
        raise ValueError(
            f"costs has shape {matrix.shape}, but must have a row for each of the "
            f"{len(classes)} classes, and a column for each action."
        )
    check_finite(matrix, "costs")
    if is_named:
        names = costs.columns.tolist()
        is_one_type = len(set(map(type, names))) == 1
        return matrix, np.array(names, dtype=None if is_one_type else object)
    n_actions = matrix.shape[1]
    return matrix, classes if n_actions == len(classes) else np.arange(n_actions)


def _cheapest(state: dict[str, Batch], proba: Batch) -> Batch:
    xp = namespace(proba)
    expected = proba @ state["costs"]
    rounding = _ROUNDING * (proba @ xp.abs(state["costs"]))
    least = -row_max(-expected - rounding)
    return xp.argmax(xp.astype(expected - rounding <= least, proba.dtype), axis=1)

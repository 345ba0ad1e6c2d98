"""Choose the action that costs least on average."""

from collections.abc import Mapping
from typing import Any, Self

import narwhals.stable.v2 as nw
import numpy as np
from numpy.typing import ArrayLike

from skbacon._core.arrays import Array, Batch, namespace
from skbacon._core.description import (
    Description,
    Rule,
    proba_batches,
)
from skbacon._core.estimator import all_or_nothing
from skbacon._core.labels import preview
from skbacon._core.meta_estimator import DecisionRule
from skbacon._core.naming import public
from skbacon._core.validation import as_floats, check_finite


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
        self.classes_, costs = np.asarray(self.estimator.classes_), self.costs
        # Only pandas has an index that can name the classes.
        if is_named := nw.dependencies.is_pandas_dataframe(costs):
            if not costs.index.is_unique or set(costs.index) != set(self.classes_.tolist()):
                raise ValueError(
                    f"The index of costs must name each class once ({preview(self.classes_)}), but "
                    f"has {preview(np.asarray(costs.index))}. The actions are its columns."
                )
            costs = costs.reindex(self.classes_)
        self.costs_ = as_floats(costs, "costs").astype(np.float64)
        if self.costs_.ndim != 2 or len(self.costs_) != len(self.classes_) or not self.costs_.size:
            raise ValueError(
                f"costs has shape {self.costs_.shape}, but must have a row for each of the "
                f"{len(self.classes_)} classes, and a column for each action."
            )
        check_finite(self.costs_, "costs")
        if is_named:
            names = costs.columns.tolist()
            self.actions_ = np.array(
                names, dtype=None if len(set(map(type, names))) == 1 else object
            )
        else:
            is_square = self.costs_.shape[0] == self.costs_.shape[1]
            self.actions_ = self.classes_ if is_square else np.arange(self.costs_.shape[1])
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
        self._wrapped()
        return np.concatenate([proba @ self.costs_ for proba in proba_batches(self.estimator, X)])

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
        cheapest = self.expected_costs(X).argmin(1)
        return np.asarray(self.actions_[cheapest])

    def _relies_on(self, inner: Description) -> Mapping[str, Any]:
        return {"classes": inner.classes.labels.tolist()}

    def _rule(self) -> Rule:
        return Rule("action", _cheapest, {"costs": self.costs_})

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = False
        return tags


def _cheapest(state: dict[str, Batch], proba: Batch) -> Batch:
    return namespace(proba).argmin(proba @ state["costs"], axis=1)

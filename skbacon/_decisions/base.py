"""The bases of the decision rules."""

from collections.abc import Callable
from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from skbacon._core.arrays import Array
from skbacon._core.description import Description, Rule, proba_batches
from skbacon._core.meta_estimator import Wrapper
from skbacon._core.own_rows import refusing_own_rows


class DecisionRule(Wrapper):
    """A rule that acts on a fitted classifier's probabilities, and passes them on unchanged."""

    def _rule(self) -> Rule:
        """The fitted rule, which an exported model gives as its second output."""
        raise NotImplementedError

    def __skbacon_description__(self) -> Description:
        inner = self._wrapped()
        if inner.rule is not None:
            inner = inner.refusing_export(self, "A decision rule must be the outermost wrapper.")
        return inner._replace(rule=self._rule(), is_wrapped=True, predicts_most_probable=False)

    def predict_proba(self, X: Any) -> Array:
        """Return the estimator's probabilities.

        Parameters
        ----------
        X : array-like
            The estimator's input.

        Returns
        -------
        ndarray of shape (n_samples, n_classes)
            Columns in the order of `classes_`.
        """
        check_is_fitted(self, "classes_")
        return np.asarray(self.estimator.predict_proba(X))

    def _from_proba(self, X: Any, function: Callable[[Array], Array]) -> Array:
        """Stack `function` of the probabilities, unless the estimator has changed since `fit`."""
        self._wrapped()
        batches = proba_batches(self.estimator, X)
        return np.concatenate([function(each.astype(np.float64, copy=False)) for each in batches])


class GuaranteedRule(DecisionRule):
    """A rule whose guarantee rests on rows that its estimator has not seen."""

    def predict(self, X: Any) -> Array:
        """Return the estimator's prediction for every row.

        Parameters
        ----------
        X : array-like
            The estimator's input.

        Returns
        -------
        ndarray of shape (n_samples,)
            Labels from `classes_`.
        """
        check_is_fitted(self, "classes_")
        return np.asarray(self.estimator.predict(X))

    def _start_fit(self, X: Any) -> Array:
        """Take the estimator's classes, and return its probabilities of rows that are new to it."""
        self._wrap()
        self.classes_ = np.asarray(self.estimator.classes_)
        with refusing_own_rows(
            f"Split the held-out rows: fit the calibrator on one part, and the "
            f"{type(self).__name__} on the other."
        ):
            return self._from_proba(X, np.asarray)

"""The bases of the decision rules."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted

from skbacon._core.arrays import Array
from skbacon._core.description import Description, Rule, proba_batches
from skbacon._core.labels import as_groups, as_labels
from skbacon._core.meta_estimator import Wrapper
from skbacon._core.own_rows import refusing_own_rows
from skbacon._core.validation import check_fraction
from skbacon._core.wrappers import innermost, unwrap
from skbacon._decisions.splitting import fit_on_a_part, is_unfitted_calibrator
from skbacon._network.trees import find_trees, refuse_training_rows


class RuleRows(NamedTuple):
    """The labelled rows that set a rule. Its estimator has not seen them."""

    X: Any
    proba: Array
    y: Array
    # Numbered from 0 with no gaps, or None if the rows are independent.
    groups: Array | None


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
        return np.asarray(self._model.predict_proba(X))

    def _from_proba(self, X: Any, function: Callable[[Array], Array]) -> Array:
        """Stack `function` of the probabilities, unless the estimator has changed since `fit`."""
        self._wrapped()
        batches = proba_batches(self._model, X)
        return np.concatenate([function(each.astype(np.float64, copy=False)) for each in batches])


class GuaranteedRule(DecisionRule):
    """A rule whose guarantee rests on rows that its estimator has not seen."""

    calibration_size: float
    random_state: int | np.random.RandomState | None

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
        return np.asarray(self._model.predict(X))

    def _start_fit(self, X: Any, y: ArrayLike, groups: ArrayLike | None) -> RuleRows:
        """Fit the estimator on a part if it is unfitted, and predict the rows that are left."""
        check_fraction("calibration_size", self.calibration_size)
        self.__dict__.pop("estimator_", None)
        labels = as_labels(y)
        last = innermost(self.estimator)[0]
        if groups is None and hasattr(last, "_groups_of"):
            groups = last._groups_of(X)
        units = None if groups is None else as_groups(groups, len(labels))
        given = X, labels
        if is_unfitted_calibrator(self.estimator):
            random = check_random_state(self.random_state)
            self.estimator_, X, left = fit_on_a_part(
                self.estimator, X, labels, units, self.calibration_size, random
            )
            labels = labels[left]
            units = None if units is None else as_groups(units[left], len(left))
        self._wrap()
        self.classes_ = np.asarray(self._model.classes_)
        with refusing_own_rows(
            "Split the held-out rows: fit the calibrator on one part, and the "
            f"{type(self).__name__} on the other. Or give it the calibrator unfitted."
        ):
            proba = self._from_proba(X, np.asarray)
        rows = RuleRows(X, proba, as_labels(labels, len(proba)), units)
        self._refuse_training_rows(*given)
        return rows

    def _refuse_training_rows(self, X: Any, y: Array) -> None:
        """Show a forest all the rows, since it cannot recognise a part of its own."""
        transformers, last = unwrap(self._model)
        for place, part in enumerate([*transformers, last]):
            model = getattr(part, "network", part)
            if find_trees(innermost(model)[0]):
                for earlier in transformers[:place]:
                    X = earlier.transform(X)
                refuse_training_rows(*innermost(model, X), y)
                return

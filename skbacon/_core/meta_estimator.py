"""What estimators that wrap a fitted classifier share."""

from collections.abc import Mapping
from typing import Any

import joblib
import numpy as np
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from skbacon._core.arrays import Array
from skbacon._core.description import Description, Rule, describe
from skbacon._core.estimator import BaseClassifier


class Wrapper(BaseClassifier):
    """An estimator whose `estimator` is fitted already, and is never refitted."""

    _shared = ("estimator",)
    estimator: Any

    @available_if(lambda self: hasattr(self.estimator, "score_samples"))  # type: ignore[untyped-decorator]
    def score_samples(self, X: Any) -> Array:
        """Rate how familiar each input is to the wrapped estimator.

        Parameters
        ----------
        X : array-like
            The estimator's input.

        Returns
        -------
        ndarray of shape (n_samples,)
            Higher for inputs like its calibration rows.
        """
        return np.asarray(self.estimator.score_samples(X))

    def _wrap(self) -> Description:
        """At fit: describe the estimator, and remember what must not change in it."""
        inner = describe(self.estimator)
        for name in "n_features_in_", "feature_names_in_":
            self.__dict__.pop(name, None)
            if hasattr(self.estimator, name):
                setattr(self, name, getattr(self.estimator, name))
        self._relied_on: Mapping[str, Any] | None = self._relies_on(inner)
        return inner

    def _wrapped(self) -> Description:
        """After fit: describe the estimator, unless it is no longer the one that was wrapped."""
        check_is_fitted(self, "classes_")
        inner = describe(self.estimator)
        now, then = self._relies_on(inner), self._relied_on
        if then is None or not all(_are_equal(now.get(key), then[key]) for key in then):
            raise ValueError(
                f"The {type(self.estimator).__name__} has been refitted or updated, or its priors "
                f"have changed. Fit the {type(self).__name__} again."
            )
        return inner

    def _relies_on(self, inner: Description) -> Mapping[str, Any]:
        """What this wrapper's own fit depends on: by default, all of the estimator's."""
        return inner.fit

    def __getstate__(self) -> dict[str, Any]:
        state = super().__getstate__()
        # Only the verdict is stored, so that a later release may migrate the estimator.
        if state.pop("_relied_on", False) is not False:
            try:
                self._wrapped()
            except ValueError:
                state["_is_outdated"] = True
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if "classes_" in state:
            is_outdated = self.__dict__.pop("_is_outdated", False)
            self._relied_on = None if is_outdated else self._relies_on(describe(self.estimator))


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


def _are_equal(now: Any, then: Any) -> bool:
    return now is then or joblib.hash(now) == joblib.hash(then)

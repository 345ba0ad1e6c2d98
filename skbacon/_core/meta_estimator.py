"""The base of the estimators that wrap a fitted classifier."""

from collections.abc import Mapping
from typing import Any

import joblib
import numpy as np
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from skbacon._core.arrays import Array
from skbacon._core.description import Description, describe
from skbacon._core.estimator import BaseClassifier


class Wrapper(BaseClassifier):
    """An estimator whose `estimator` is fitted already, and is never refitted."""

    _shared = ("estimator",)
    estimator: Any

    @property
    def _model(self) -> Any:
        """The fitted estimator. A rule that was given an unfitted one has fitted a clone."""
        return vars(self).get("estimator_", self.estimator)

    @available_if(lambda self: hasattr(self._model, "score_samples"))  # type: ignore[untyped-decorator]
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
        return np.asarray(self._model.score_samples(X))

    def _wrap(self) -> Description:
        """At fit: describe the estimator, and remember what must not change in it."""
        inner = describe(self._model)
        for name in "n_features_in_", "feature_names_in_":
            self.__dict__.pop(name, None)
            if hasattr(self._model, name):
                setattr(self, name, getattr(self._model, name))
        self._relied_on: Mapping[str, Any] | None = self._relies_on(inner)
        return inner

    def _wrapped(self) -> Description:
        """After fit: describe the estimator, unless it is no longer the one that was wrapped."""
        check_is_fitted(self, "classes_")
        inner = describe(self._model)
        now = self._relies_on(inner)
        at_fit = self._relied_on
        if at_fit is None or not all(_are_equal(now.get(key), at_fit[key]) for key in at_fit):
            raise ValueError(
                f"The {type(self._model).__name__} has been refitted or updated, or its priors "
                f"have changed. Fit the {type(self).__name__} again."
            )
        return inner

    def _relies_on(self, inner: Description) -> Mapping[str, Any]:
        """What this wrapper's own fit depends on: by default, all of the estimator's."""
        return inner.fit

    def __getstate__(self) -> dict[str, Any]:
        state = super().__getstate__()
        # Only whether the estimator has changed is stored, so a later release may migrate it.
        if "_relied_on" in state:
            del state["_relied_on"]
            try:
                self._wrapped()
            except ValueError:
                state["_is_outdated"] = True
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if "classes_" in state:
            is_outdated = self.__dict__.pop("_is_outdated", False)
            self._relied_on = None if is_outdated else self._relies_on(describe(self._model))


def _are_equal(first: Any, second: Any) -> bool:
    return first is second or joblib.hash(first) == joblib.hash(second)

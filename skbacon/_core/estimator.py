"""What all the estimators share: stored state, failed fits, and trained models as parameters."""

import copy
import sys
from collections.abc import Callable
from functools import wraps
from typing import Any, Self, SupportsIndex, TypeVar, cast

from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassifierMixin

from skbacon._core.arrays import Array, is_instance, to_numpy
from skbacon._core.pairing import check_same_rows
from skbacon._core.wrappers import innermost

# Of the attributes that an estimator is stored with. Release 0.1.0 wrote none, and is format 1.
FORMAT_VERSION = 4

Method = TypeVar("Method", bound=Callable[..., Any])


def all_or_nothing(fit: Method) -> Method:
    """Put the estimator's attributes back if `fit` fails, or two models would be mixed.

    Every fit comes through here, so its arguments are also checked to list the same rows.
    """

    @wraps(fit)
    def guarded(self: Any, *args: Any, **kwargs: Any) -> Any:
        check_same_rows(*args, *kwargs.values())
        before = self.__dict__.copy()
        try:
            return fit(self, *args, **kwargs)
        except BaseException:
            self.__dict__ = before
            raise

    return cast(Method, guarded)


class Estimator(BaseEstimator):  # type: ignore[misc]
    """An estimator whose stored state carries a format version."""

    # The parameters that hold a trained model or its parts. Clones share them, and nothing may
    # alter them.
    _shared: tuple[str, ...] = ()

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "_format_version": FORMAT_VERSION}

    def __reduce_ex__(self, protocol: SupportsIndex) -> tuple[Any, ...]:
        build, arguments, state, *rest = super().__reduce_ex__(protocol)
        if "torch" in sys.modules:
            from skbacon._core.pickling import CallOnLoad, portable, repair_skorch_unpickling

            models = [innermost(each)[0] for each in state.values()]
            state = portable(state, self._shared[1:])
            # A net's callback may refer to the net, which skorch then pickles in its own way.
            if any(is_instance(each, "skorch", "NeuralNet") for each in models):
                state = {"_prelude": CallOnLoad(repair_skorch_unpickling), **state}
        return build, arguments, state, *rest

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = {key: value for key, value in state.items() if key != "_prelude"}
        version = state.pop("_format_version", 1)
        if version > FORMAT_VERSION:
            raise ValueError(
                f"This {type(self).__name__} was stored in format {version}, but this release "
                f"reads up to {FORMAT_VERSION}. Upgrade skbacon."
            )
        if version < FORMAT_VERSION:
            # The one import from a higher layer. Only the files of earlier releases reach it.
            from skbacon._storage.migrations import migrate

            state = migrate(type(self), state, version)
        super().__setstate__(state)

    def _without_rows(self) -> Self:
        """What is saved by default: this, or a copy that lacks the rows kept to go on learning."""
        return self

    def __copy__(self) -> Self:
        twin = object.__new__(type(self))
        twin.__dict__.update(vars(self))
        return twin

    def __sklearn_clone__(self) -> Self:
        without_model = copy.copy(self)
        without_model.__dict__.update(dict.fromkeys(self._shared))
        twin: Self = super(Estimator, without_model).__sklearn_clone__()
        twin.__dict__.update({name: getattr(self, name) for name in self._shared})
        return twin

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Get this estimator's parameters, but not those of a trained model that it holds.

        Parameters
        ----------
        deep : bool, default=True
            Whether to add those of an estimator that it trains itself.

        Returns
        -------
        dict
            Parameter names mapped to their values.
        """
        return dict(super().get_params(deep=deep and not self._shared))

    def set_params(self, **params: Any) -> Self:
        """Set this estimator's parameters, but not those of a trained model that it holds.

        Parameters
        ----------
        **params : dict
            Parameter names and their new values.

        Returns
        -------
        self
            This estimator.
        """
        for key in params:
            name, nested, _ = key.partition("__")
            if nested and name in self._shared:
                raise ValueError(
                    f"Cannot set {key}: the {name} is trained and shared, and that would "
                    "alter or reset it. To search over its training, use HoldoutCalibrator."
                )
        super().set_params(**params)
        return self


class BaseClassifier(ClassifierMixin, Estimator):  # type: ignore[misc]
    """A classifier that takes its labels as tensors too."""

    classes_: Array

    def score(self, X: Any, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """Return the accuracy.

        Parameters
        ----------
        X : array-like
            Input of the kind that `fit` took.
        y : array-like of shape (n_samples,)
            The labels.
        sample_weight : array-like of shape (n_samples,), default=None
            How many times each row counts.

        Returns
        -------
        float
            From 0 to 1.
        """
        check_same_rows(X, y, sample_weight)
        return float(super().score(X, to_numpy(y), to_numpy(sample_weight)))

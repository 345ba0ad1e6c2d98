"""What all the estimators share: stored state, failed fits, and trained models as parameters."""

import copy
from collections.abc import Callable
from functools import wraps
from typing import Any, Self, TypeVar, cast

from sklearn.base import BaseEstimator

from skbacon._arrays.operations import is_instance
from skbacon._inputs.wrappers import innermost
from skbacon._legacy.states import migrate

# Of the attributes that an estimator is stored with. Release 0.1.0 wrote none, and is format 1.
FORMAT_VERSION = 2

Fit = TypeVar("Fit", bound=Callable[..., Any])


def all_or_nothing(fit: Fit) -> Fit:
    """Put the estimator's attributes back if `fit` fails, or two models would be mixed."""

    @wraps(fit)
    def guarded(self: Any, *args: Any, **kwargs: Any) -> Any:
        before = self.__dict__.copy()
        try:
            return fit(self, *args, **kwargs)
        except BaseException:
            self.__dict__ = before
            raise

    return cast(Fit, guarded)


class Estimator(BaseEstimator):  # type: ignore[misc]
    """An estimator whose stored state carries a format version."""

    def __getstate__(self) -> dict[str, Any]:
        state = {**super().__getstate__(), "_format_version": FORMAT_VERSION}
        if any(is_instance(innermost(each)[0], "skorch", "NeuralNet") for each in state.values()):
            from skbacon._network.pickling import CallOnLoad, repair_skorch_unpickling

            return {"_prelude": CallOnLoad(repair_skorch_unpickling), **state}
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = {key: value for key, value in state.items() if key != "_prelude"}
        version = state.pop("_format_version", 1)
        if version > FORMAT_VERSION:
            raise ValueError(
                f"This {type(self).__name__} was stored in format {version}, but this release "
                f"reads up to {FORMAT_VERSION}. Upgrade skbacon."
            )
        super().__setstate__(migrate(type(self), state) if version == 1 else state)

    def __copy__(self) -> Self:
        twin = object.__new__(type(self))
        twin.__dict__.update(vars(self))
        return twin


class HoldsTrainedModel(Estimator):
    """An estimator around a trained model, which clones share and nothing may alter."""

    # The parameters that hold the model or its parts.
    _shared: tuple[str, ...]

    def __sklearn_clone__(self) -> Self:
        without_model = copy.copy(self)
        without_model.__dict__.update(dict.fromkeys(self._shared))
        twin: Self = super(HoldsTrainedModel, without_model).__sklearn_clone__()
        twin.__dict__.update({name: getattr(self, name) for name in self._shared})
        return twin

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Get this estimator's parameters, but not those of the trained model.

        Parameters
        ----------
        deep : bool, default=True
            Has no effect, as the trained model's parameters cannot be set.

        Returns
        -------
        dict
            Parameter names mapped to their values.
        """
        return dict(super().get_params(deep=False))

    def set_params(self, **params: Any) -> Self:
        """Set this estimator's parameters, but not those of the trained model.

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

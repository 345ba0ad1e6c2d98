"""Reach inside Pipelines, searches and other wrappers."""

from typing import Any

from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline

_SKIPPED = None, "passthrough"


def unwrap(model: Any) -> tuple[list[Any], Any]:
    """The fitted transformers that a model's input passes through, and the estimator after."""
    transformers = []
    while True:
        if isinstance(model, Pipeline):
            transformers += [step for _, step in model.steps[:-1] if step not in _SKIPPED]
            model = model.steps[-1][1]
        elif isinstance(model, FrozenEstimator):
            model = model.estimator
        elif hasattr(model, "best_estimator_"):
            model = model.best_estimator_
        elif hasattr(model, "calibrator_"):
            model = model.calibrator_
        else:
            return transformers, model


def innermost(model: Any, X: Any = None) -> tuple[Any, Any]:
    """The fitted estimator that does the predicting, and `X` as it arrives there."""
    transformers, model = unwrap(model)
    for transformer in [] if X is None else transformers:
        X = transformer.transform(X)
    return model, X


def empty_parameters(estimator: Any, name: str) -> list[str]:
    """The keys of the parameters called `name`, nested ones too, that are None."""
    parameters = estimator.get_params().items()
    return [key for key, value in parameters if key.split("__")[-1] == name and value is None]


def check_takes_network(calibrator: Any) -> None:
    """Refuse a calibrator that has nowhere to put a network."""
    if not empty_parameters(calibrator, "network"):
        raise ValueError(
            "The calibrator has no empty network parameter to put the network in. Use "
            "GeometricCalibrator(), or a Pipeline that starts with AngleTransformer() or "
            "LogitTransformer()."
        )


def fill_empty(estimator: Any, **values: Any) -> Any:
    """Put each value in the empty parameters of its name."""
    for name, value in values.items():
        estimator.set_params(**dict.fromkeys(empty_parameters(estimator, name), value))
    return estimator

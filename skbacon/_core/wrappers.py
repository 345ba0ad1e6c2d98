"""Reach inside Pipelines, searches and other wrappers, and hand metadata through them."""

from typing import Any

from sklearn import config_context, get_config
from sklearn.exceptions import NotFittedError
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline
from sklearn.utils.metadata_routing import get_routing_for_object
from sklearn.utils.validation import check_is_fitted, has_fit_parameter

from skbacon._core.rows import Rows
from skbacon._core.warnings import warn_caller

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


def is_fitted(estimator: Any) -> bool:
    """Whether it is an estimator, and fitted."""
    try:
        check_is_fitted(estimator)
    except (NotFittedError, TypeError):  # A Pipeline's step may also be "passthrough".
        return False
    return True


def empty_parameters(estimator: Any, name: str) -> list[str]:
    """The keys of the parameters called `name`, nested ones too, that are None or "auto"."""
    return [
        key
        for key, value in estimator.get_params().items()
        if key.split("__")[-1] == name
        and (value is None or (isinstance(value, str) and value == "auto"))
    ]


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


def fit_with(estimator: Any, X: Any, given: Rows) -> Any:
    """Fit, and pass the weights and groups wherever they are requested or can be taken."""
    metadata = {"sample_weight": given.weights, "groups": given.groups}
    metadata = {name: values for name, values in metadata.items() if values is not None}
    if not metadata or (
        get_config()["enable_metadata_routing"]
        and get_routing_for_object(estimator).consumes("fit", metadata) == set(metadata)
    ):
        return estimator.fit(X, given.labels, **metadata)
    if "sample_weight" in metadata and not _keys(estimator, "sample_weight"):
        warn_caller(
            f"The {type(estimator).__name__} takes no sample_weight, and is fitted without."
        )
    with config_context(enable_metadata_routing=False):
        parameters = {key: metadata[name] for name in metadata for key in _keys(estimator, name)}
        return estimator.fit(X, given.labels, **parameters)


def _keys(estimator: Any, name: str) -> list[str]:
    """The key under which ``estimator.fit`` takes `name` without routing, if it does."""
    if isinstance(estimator, Pipeline):
        step, last = estimator.steps[-1]
        return [f"{step}__{key}" for key in _keys(last, name)]
    if has_fit_parameter(estimator, name):
        return [name]
    if hasattr(estimator, "cv") and hasattr(estimator, "estimator"):
        # A search keeps the groups for its splitter, and passes the rest on.
        return [name] if name == "groups" else _keys(estimator.estimator, name)
    return []

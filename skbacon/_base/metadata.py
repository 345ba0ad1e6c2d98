"""Hand weights and groups to any estimator, with or without scikit-learn's metadata routing."""

from typing import Any

from sklearn import config_context, get_config
from sklearn.pipeline import Pipeline
from sklearn.utils.metadata_routing import get_routing_for_object
from sklearn.utils.validation import has_fit_parameter

from skbacon._inputs.warnings import warn_caller
from skbacon._streams.stream import Labels


def fit_with(estimator: Any, X: Any, labels: Labels) -> Any:
    """Fit, and pass the weights and groups wherever they are requested or can be taken."""
    given = {"sample_weight": labels.weights, "groups": labels.groups}
    given = {name: values for name, values in given.items() if values is not None}
    if not given or (
        get_config()["enable_metadata_routing"]
        and get_routing_for_object(estimator).consumes("fit", given) == set(given)
    ):
        return estimator.fit(X, labels.y, **given)
    if "sample_weight" in given and not _keys(estimator, "sample_weight"):
        warn_caller(
            f"The {type(estimator).__name__} takes no sample_weight, and is fitted without."
        )
    with config_context(enable_metadata_routing=False):
        parameters = {key: given[name] for name in given for key in _keys(estimator, name)}
        return estimator.fit(X, labels.y, **parameters)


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

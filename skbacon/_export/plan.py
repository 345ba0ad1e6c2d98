"""Lay a fitted model out as a network and the steps that follow it."""

from typing import Any, NamedTuple

from sklearn.utils.validation import check_is_fitted

from skbacon._base.calibrator import Calibrator
from skbacon._base.network import RunsNetwork
from skbacon._estimators.abstainer import Abstainer
from skbacon._estimators.drift_adapter import DriftAdapter
from skbacon._estimators.prior_adapter import PriorAdapter
from skbacon._estimators.transformers import OutputTransformer
from skbacon._inputs.wrappers import innermost, unwrap
from skbacon._streams.outputs import Step


class Plan(NamedTuple):
    """The same steps that `predict_proba` takes."""

    # The estimator that runs the network. None if the input is already scores or angles.
    source: RunsNetwork | None
    steps: list[Step]
    calibrator: Calibrator
    # Of an Abstainer.
    threshold: float | None = None


def plan_of(model: Any) -> Plan:
    """Walk through Pipelines, searches and adapters, and refuse by name what has no steps."""
    if not hasattr(model, "fit"):
        raise TypeError(f"model must be a fitted calibrator, got a {type(model).__name__}.")
    check_is_fitted(model)
    transformers, last = unwrap(model)
    plan = _plan_of_estimator(last)
    for transformer in (innermost(each)[0] for each in reversed(transformers)):
        if not isinstance(transformer, OutputTransformer) or plan.source is not None:
            raise refusal(transformer, "Move that step into the network, or run it beforehand.")
        plan = plan._replace(source=transformer, steps=[*transformer._steps(), *plan.steps])
    return plan


def refusal(part: Any, cure: str) -> TypeError:
    """The error for a part that cannot be exported."""
    return TypeError(f"A {type(part).__name__} cannot be exported. {cure}")


def _plan_of_estimator(estimator: Any) -> Plan:
    if isinstance(estimator, Calibrator):
        runs_network = isinstance(estimator, RunsNetwork)
        return Plan(estimator if runs_network else None, estimator._steps(), estimator)
    if not isinstance(estimator, Abstainer | PriorAdapter | DriftAdapter):
        raise refusal(
            estimator, "Export one of skbacon's calibrators, or an adapter or Abstainer of one."
        )
    inner = plan_of(estimator.estimator)
    if inner.threshold is not None:
        raise refusal(estimator, "Its Abstainer must be the outermost wrapper.")
    if isinstance(estimator, Abstainer):
        return inner._replace(threshold=estimator.threshold_)
    # A DriftAdapter's steps take the place of its calibrator's.
    n_replaced = len(inner.calibrator._steps()) if isinstance(estimator, DriftAdapter) else 0
    return inner._replace(
        steps=[*inner.steps[: len(inner.steps) - n_replaced], *estimator._steps()]
    )

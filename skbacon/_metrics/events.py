"""A forecast as the risk of one class against the rest."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from skbacon._core.arrays import Array
from skbacon._core.design_effect import effective_size
from skbacon._core.labels import find_label, preview
from skbacon._core.mislabelling import find_swap
from skbacon._core.warnings import warn_caller
from skbacon._metrics.forecast import Forecast, read_forecast


class Events(NamedTuple):
    """For each row of positive weight, its risk and whether the event happened."""

    risk: Array
    happened: Array
    weights: Array
    label: Any

    def by_risk(self) -> tuple[Array, Array, Array]:
        """The distinct risks in rising order, and the rows and the events that have each."""
        risks, rank = np.unique(self.risk, return_inverse=True)
        return (
            risks,
            np.bincount(rank, self.weights),
            np.bincount(rank, self.weights * self.happened),
        )

    def has_sampling_weights(self) -> bool:
        """Whether the weights cannot be counts."""
        return bool((self.weights % 1).any())

    def at_effective_size(self) -> "Events":
        """With sampling weights scaled to sum to as many rows as they are worth."""
        if not self.has_sampling_weights():
            return self
        weights = self.weights / self.weights.max()
        return self._replace(weights=weights * effective_size(weights) / weights.sum())


def read_events(
    y_true: ArrayLike,
    y_proba: ArrayLike,
    *,
    labels: ArrayLike | None = None,
    pos_label: Any = None,
    sample_weight: ArrayLike | None = None,
    **options: Any,
) -> Events:
    """Check a metric's arguments. The event is `pos_label`, or else the second of two classes."""
    forecast = read_forecast(y_true, y_proba, labels, sample_weight, pos_label=pos_label, **options)
    if forecast.label_of_row is not None:
        raise ValueError("y_true has several labels a row. Pass one label's column at a time.")
    column = positive_column(forecast.labels, pos_label)
    events = events_of(forecast, column)
    if pos_label is None:
        check_default_event(events.label, events.happened, events.risk)
    return events


def positive_column(labels: Array, pos_label: Any) -> int:
    """The column of `pos_label`, which by default is the second of two."""
    if pos_label is not None:
        return find_label(pos_label, labels, "pos_label")
    if len(labels) != 2:
        raise ValueError(
            f"There are {len(labels)} classes ({preview(labels)}). Pass pos_label to name the one "
            "to set against the rest."
        )
    return 1


def check_default_event(label: Any, happened: Array, risk: Array) -> None:
    """Warn if the class that stands in for `pos_label` is unlikely to be the one that is meant."""
    share = happened.mean()
    if find_swap(risk[:, None], happened.astype(np.intp)):
        doubt = "the risks rank its rows below chance"
    elif isinstance(label, str) and share > 0.5:
        doubt = f"it is the commoner class, with {share:.0%} of the rows"
    else:
        return
    warn_caller(
        f"By default the event is {label!r}, the second class, but {doubt}. "
        "Name the event with pos_label=."
    )


def events_of(forecast: Forecast, column: int) -> Events:
    """The risk of the class in `column`."""
    is_used = forecast.weights > 0
    risk = forecast.proba[is_used, column].astype(np.float64).clip(0, 1)
    happened = forecast.truth[is_used] == column
    return Events(risk, happened, forecast.weights[is_used], forecast.labels[column].item())


def wilson_interval(share: Any, n_rows: Any, z: float) -> tuple[Any, Any]:
    """The shares that lie within `z` of their own standard errors from this one."""
    extra = z**2 / n_rows
    centre = share + extra / 2
    half_width = np.sqrt(extra * (share * (1 - share) + extra / 4))
    low = (centre - half_width) / (1 + extra)
    high = (centre + half_width) / (1 + extra)
    return np.clip(low, 0, share), np.clip(high, share, 1)

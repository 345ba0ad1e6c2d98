"""A forecast as the risk of one class against the rest."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.stats import rankdata

from skbacon._core.arrays import Array
from skbacon._core.labels import as_labels, find_columns, preview
from skbacon._core.warnings import warn_caller
from skbacon._metrics.forecast import Forecast, read_forecast

# Risks rank a class below chance if they do so by this many standard errors.
_BELOW_CHANCE = -4


class Events(NamedTuple):
    """For each row of positive weight, its risk and whether the event happened."""

    risk: Array
    happened: Array
    weights: Array
    label: Any

    def by_risk(self) -> tuple[Array, Array, Array]:
        """The distinct risks in rising order, and the rows and the events that have each."""
        risks, rank = np.unique(self.risk, return_inverse=True)
        rows, hits = (np.bincount(rank, self.weights * each) for each in (1, self.happened))
        return risks, rows, hits

    def has_sampling_weights(self) -> bool:
        """Whether the weights cannot be counts."""
        return bool((self.weights % 1).any())

    def at_effective_size(self) -> "Events":
        """With sampling weights scaled to sum to as many rows as they are worth."""
        if not self.has_sampling_weights():
            return self
        weights = self.weights / self.weights.max()
        return self._replace(weights=weights * weights.sum() / (weights @ weights))


def read_events(
    y_true: ArrayLike,
    y_proba: ArrayLike,
    *,
    labels: ArrayLike | None = None,
    pos_label: Any = None,
    sample_weight: ArrayLike | None = None,
    **options: Any,
) -> Events:
    """Check a metric's arguments. A single column is the risk of `pos_label`."""
    forecast = read_forecast(y_true, y_proba, labels, sample_weight, **options)
    if forecast.label_of_row is not None:
        raise ValueError("y_true has several labels a row. Pass one label's column at a time.")
    column = positive_column(forecast.labels, pos_label)
    events = events_of(forecast, column)
    if pos_label is None:
        check_default_event(events.label, events.happened, events.risk)
    if np.size(y_proba) == len(forecast.truth):
        return events._replace(risk=events_of(forecast, 1).risk)
    return events


def positive_column(labels: Array, pos_label: Any) -> int:
    """The column of `pos_label`, which by default is the second of two."""
    if pos_label is not None:
        return int(find_columns(as_labels([pos_label], name="pos_label"), labels, "pos_label")[0])
    if len(labels) != 2:
        raise ValueError(
            f"There are {len(labels)} classes ({preview(labels)}). Pass pos_label to name the one "
            "to set against the rest."
        )
    return 1


def check_default_event(label: Any, happened: Array, risk: Array) -> None:
    """Warn if the class that stands in for `pos_label` is unlikely to be the one that is meant."""
    share, n_rows = happened.mean(), len(happened)
    # Mann and Whitney's statistic, and its deviation without ties.
    excess = (rankdata(risk) - (n_rows + 1) / 2) @ happened
    if excess < _BELOW_CHANCE * n_rows * np.sqrt(share * (1 - share) * (n_rows + 1) / 12):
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
    centre, reach = share + extra / 2, np.sqrt(extra * (share * (1 - share) + extra / 4))
    low, high = (centre - reach) / (1 + extra), (centre + reach) / (1 + extra)
    return np.clip(low, 0, share), np.clip(high, share, 1)

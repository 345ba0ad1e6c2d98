"""A forecast as the risk of one class against the rest, and the curves of that risk."""

import re
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.special import ndtri, softmax

from skbacon._core.arrays import Array
from skbacon._core.design_effect import effective_size
from skbacon._core.frames import column_names, named_column
from skbacon._core.labels import are_column_numbers, find_label, preview
from skbacon._core.ties import lowered, rounding_error
from skbacon._core.warnings import warn_caller
from skbacon._metrics.bins import equal_width_bins
from skbacon._metrics.forecast import Forecast, read_forecast

# The smooth curve gathers the rows into this many cells.
_N_CELLS = 1000
_N_CURVE_POINTS = 200
_N_HISTOGRAM_BARS = 40
# The kernel's deviation with one event, as a share of the way from the least risk to the most.
_KERNEL_WIDTH = 0.2
# A class that is commoner than this is seldom the event, unless the labels say which one is.
_MAX_EVENT_SHARE = 2 / 3
_AFFIRMS = re.compile(r"y|yes|t|true|pos|positive|present|success|pass(ed)?|win|won", re.IGNORECASE)
_DENIES = re.compile(r"(n|no|not|non|none|neg|negative|false|absent)(?![a-z])", re.IGNORECASE)


class Events(NamedTuple):
    """For each row of positive weight, its risk and whether the event happened."""

    risk: Array
    happened: Array
    weights: Array
    label: Any
    rounding: float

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
        check_default_event(forecast.labels, events.happened, y_proba)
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


def check_default_event(labels: Array, happened: Array, y_proba: Any = None) -> None:
    """Warn if the second of two `labels` is far the commoner, and nothing marks it as the event."""
    other, event = labels.tolist()
    share = happened.mean()
    if not isinstance(event, str) or share <= _MAX_EVENT_SHARE or are_column_numbers(labels):
        return
    names = column_names(y_proba) or []
    is_named = len(names) == 1 and named_column(names[0], labels, None) == 1
    if not (is_named or _AFFIRMS.fullmatch(event) or _DENIES.match(other)):
        warn_caller(
            f"By default the event is {event!r}, the second class, but it is the commoner class, "
            f"with {share:.0%} of the rows. Name the event with pos_label=."
        )


def events_of(forecast: Forecast, column: int) -> Events:
    """The risk of the class in `column`."""
    is_used = forecast.weights > 0
    risk = forecast.proba[is_used, column].astype(np.float64).clip(0, 1)
    happened = forecast.truth[is_used] == column
    label = forecast.labels[column].item()
    return Events(risk, happened, forecast.weights[is_used], label, forecast.rounding)


def wilson_interval(share: Any, n_rows: Any, z: float) -> tuple[Any, Any]:
    """The shares that lie within `z` of their own standard errors from this one."""
    extra = z**2 / n_rows
    centre = share + extra / 2
    half_width = np.sqrt(extra * (share * (1 - share) + extra / 4))
    low = (centre - half_width) / (1 + extra)
    high = (centre + half_width) / (1 + extra)
    return np.clip(low, 0, share), np.clip(high, share, 1)


def smooth_curve(events: Events, confidence_level: float, design_effect: float = 1) -> pd.DataFrame:
    """The mean risk and the observed rate under a kernel that slides along the sorted rows.

    Both are the same weighted mean, so a calibrated model lies on the diagonal at any width.
    The band is that of `design_effect` times fewer rows.
    """
    risk, rows, hits = events.at_effective_size().by_risk()
    # A risk's place from 0 to 1 goes half by the rows below it, and half by their variance. By
    # rows alone, most of a rare event's range of risks would lie under one kernel.
    masses = rows, rows * (risk * (1 - risk) + 1e-300)
    places = np.mean([(each.cumsum() - each / 2) / each.sum() for each in masses], axis=0)
    cells = equal_width_bins(places, _N_CELLS)
    sums = np.array([np.bincount(cells, each) for each in (rows, rows * risk, hits, rows * places)])
    rows, expected, hits, places = sums[:, sums[0] > 0]
    places = places / rows

    width = _KERNEL_WIDTH * (1 + min(hits.sum(), (rows - hits).sum())) ** -0.2
    # Past the ends the kernel covers ever fewer rows, and so reaches the extreme risks.
    centres = np.linspace(-width, 1 + width, _N_CURVE_POINTS)
    kernel = softmax(-0.5 * ((centres[:, None] - places) / width) ** 2, axis=1)
    total = kernel @ rows
    observed = (kernel @ hits / total).clip(0, 1)
    n_effective = total**2 / (kernel**2 @ rows) / design_effect
    low, high = wilson_interval(observed, n_effective, ndtri(0.5 + confidence_level / 2))
    return pd.DataFrame(
        {"risk": kernel @ expected / total, "observed": observed, "low": low, "high": high}
    )


def risk_histogram(events: Events, least_end: float) -> tuple[Array, Array]:
    """The counts and the edges of all but the highest risks, at least up to `least_end`."""
    low = events.risk.min()
    high = max(_high_risk(events), least_end)
    if high - low < 1e-9:
        low = 0.9 * low
        high = min(1.1 * high, 1) if high else 1
    return np.histogram(events.risk, _N_HISTOGRAM_BARS, (low, high), weights=events.weights)


def threshold_table(events: Events, thresholds: Array) -> pd.DataFrame:
    """The rows and the events at or above each threshold, and the net benefit of acting on them."""
    risk, rows, hits = events.by_risk()
    error = max(events.rounding, rounding_error(thresholds))
    first = np.searchsorted(risk, lowered(thresholds, error))
    flagged = np.r_[rows[::-1].cumsum()[::-1], 0][first]
    caught = np.r_[hits[::-1].cumsum()[::-1], 0][first]
    odds = thresholds / (1 - thresholds)
    rate = hits.sum() / rows.sum()
    return pd.DataFrame(
        {
            "threshold": thresholds,
            "flagged": flagged,
            "caught": caught,
            "net_benefit": (caught - (flagged - caught) * odds) / rows.sum(),
            "net_benefit_all": rate - (1 - rate) * odds,
        }
    )


def usual_thresholds(events: Events) -> Array:
    """From 0 to the high risks, and to well past where flagging every row stops paying."""
    rate = np.average(events.happened, weights=events.weights)
    return np.linspace(0, min(max(_high_risk(events), 2 * rate), 0.99), _N_CURVE_POINTS)


def _high_risk(events: Events) -> float:
    """The highest 0.5% of the risks would stretch an axis far beyond the others."""
    return float(np.quantile(events.risk, 0.995, weights=events.weights, method="inverted_cdf"))

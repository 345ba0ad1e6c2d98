"""The figures that the report's diagrams are drawn from. They are binned, and hold no row."""

from typing import Any

import numpy as np
import pandas as pd

from skbacon import calibration_table
from skbacon._core.arrays import Array
from skbacon._core.design_effect import design_effect
from skbacon._core.microaggregation import MIN_ROWS_IN_MEAN
from skbacon._metrics.errors import ACE_THRESHOLD
from skbacon._metrics.events import (
    Events,
    events_of,
    positive_column,
    risk_histogram,
    smooth_curve,
    threshold_table,
    usual_thresholds,
)
from skbacon._metrics.forecast import Forecast
from skbacon._metrics.risk import area_under, risk_curve_of
from skbacon._report.findings import LEVEL, RAW, Comparison, Findings

_N_BINS = 15
_N_CURVE_POINTS = 200
# Finer than a diagram shows. The ends of a curve would otherwise be the extreme rows' own risks.
_DIGITS = 3

# By method and then by kind of diagram, in plain dicts and arrays.
Diagrams = dict[str, dict[str, Any]]


def tabulate(found: Findings, comparison: Comparison) -> Diagrams:
    """The diagrams of the raw model and of the recommended method."""
    forecasts = {name: comparison.forecasts[name] for name in (RAW, found["recommended"])}
    if "risk" not in found:
        return {name: _of_classes(each) for name, each in forecasts.items()}
    column = positive_column(forecasts[RAW].labels, found["risk"]["label"])
    events = {name: events_of(each, column) for name, each in forecasts.items()}
    thresholds = np.unique(_rounded(usual_thresholds(events[found["recommended"]])))
    return {name: _of_risks(each, thresholds, comparison.groups) for name, each in events.items()}


def _of_risks(events: Events, thresholds: Array, groups: Array | None) -> dict[str, Any]:
    errors = events.happened - events.risk
    curve = smooth_curve(events, 1 - LEVEL, design_effect(errors - errors.mean(), groups))
    counts, edges = risk_histogram(events, curve["risk"].max())
    low, high = _rounded(edges[[0, -1]])
    benefit = threshold_table(events, thresholds)[["threshold", "net_benefit", "net_benefit_all"]]
    return {
        "smooth": {name: _rounded(values) for name, values in _as_arrays(curve).items()},
        "histogram": (counts, np.linspace(low, high, len(edges))),
        "benefit": _as_arrays(benefit),
    }


def _of_classes(forecast: Forecast) -> dict[str, Any]:
    y = forecast.labels[forecast.truth]
    fixed = calibration_table(y, forecast.proba, labels=forecast.labels, n_bins=_N_BINS)
    n_shown = np.median((forecast.proba >= ACE_THRESHOLD).sum(0))
    adaptive = calibration_table(
        y,
        forecast.proba,
        labels=forecast.labels,
        n_bins=int(np.clip(n_shown // (2 * MIN_ROWS_IN_MEAN), 1, _N_BINS)),
        strategy="quantile",
        scope="classwise",
        threshold=ACE_THRESHOLD,
    )
    curve = risk_curve_of(forecast)
    # The first point to reach each of some even steps.
    step = max(len(y) / _N_CURVE_POINTS, MIN_ROWS_IN_MEAN)
    wanted = np.r_[np.arange(step, len(y), step), len(y)]
    points = np.unique(curve.n_accepted.searchsorted(wanted))
    return {
        "fixed": _full_bins(fixed),
        # The edges of bins of equal count are single rows' probabilities.
        "adaptive": _full_bins(adaptive.drop(columns=["lower", "upper"])),
        "risk": {
            "coverage": curve.n_accepted[points] / len(y),
            "risk": curve.n_wrong[points] / curve.n_accepted[points],
            "area": area_under(curve),
        },
    }


def _full_bins(table: pd.DataFrame) -> dict[str, Any]:
    return _as_arrays(table[table["count"] >= MIN_ROWS_IN_MEAN])


def _as_arrays(table: pd.DataFrame) -> dict[str, Any]:
    return {str(name): column.to_numpy() for name, column in table.items()}


def _rounded(risks: Any) -> Any:
    """To a few significant digits of their distance from 0 or 1, whichever is nearer."""
    scale = 10.0 ** (_DIGITS - np.ceil(np.log10(np.minimum(risks, 1 - risks).clip(1e-12))))
    return np.round(risks * scale) / scale

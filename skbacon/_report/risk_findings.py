"""What the report says of the positive one of two classes, and of subgroups."""

from decimal import ROUND_FLOOR, Context
from typing import Any

import numpy as np

from skbacon._core.arrays import Array
from skbacon._core.warnings import silenced
from skbacon._decisions.thresholds import recall_threshold, rows_needed_without_errors
from skbacon._metrics.audit.findings import audit_subgroups, count_untested
from skbacon._metrics.curves import threshold_table
from skbacon._metrics.events import Events, events_of, positive_column
from skbacon._metrics.forecast import Forecast
from skbacon._metrics.summary import summarise

LEVEL = 0.05
# The smallest subgroup that is audited. The test holds for small counts too.
_MIN_ROWS = 10
_RECALLS = 0.25, 0.5, 0.8, 0.9, 0.95
# A threshold is rounded down to what the report shows, so that it can be copied from there.
_SHOWN = Context(prec=3, rounding=ROUND_FLOOR)

Findings = dict[str, Any]


def find_positive(forecast: Forecast, given: Any) -> Any:
    """The class that a report on two is about, by default the rarer. None if there are more."""
    if len(forecast.labels) != 2:
        return None
    rarer = int(forecast.truth.mean() <= 0.5)
    column = rarer if given is None else positive_column(forecast.labels, given)
    return forecast.labels[column].item()


def find_risk(
    forecasts: dict[str, Forecast], recommended: str, positive: Any, groups: Array | None
) -> Findings:
    """The figures of each forecast, and the thresholds on the recommended one."""
    column = positive_column(forecasts[recommended].labels, positive)
    events = {name: events_of(each, column) for name, each in forecasts.items()}
    happened = events[recommended].happened
    has_both = 0 < happened.sum() < len(happened)
    with silenced():  # The report shows a figure that is not finite as a dash.
        tables = {
            name: summarise(each, 1 - LEVEL, groups) for name, each in events.items() if has_both
        }
    return {
        "label": positive,
        "observed": int(happened.sum()),
        "expected": {name: float(each.risk.sum()) for name, each in events.items()},
        "summary": {name: _finite(each.to_dict("index")) for name, each in tables.items()},
        "thresholds": [_threshold(events[recommended], each) for each in _RECALLS if has_both],
    }


def find_subgroups(
    forecast: Forecast, features: Any, positive: Any, groups: Array | None
) -> list[Findings] | None:
    """The subgroups that are farthest off, or None if no columns were given."""
    if features is None:
        return None
    y = forecast.labels[forecast.truth]
    with silenced():  # The report says itself when there are too few rows.
        table = audit_subgroups(
            y,
            forecast.proba,
            features,
            labels=forecast.labels,
            pos_label=positive,
            min_rows=_MIN_ROWS,
            groups=groups,
        )
    return [_finite(row) | {"fails": row["p_value"] <= LEVEL} for row in table.to_dict("records")]


def find_scope(features: Any) -> Findings:
    """The audited columns, and the rows of each that are in no subgroup of their own kind."""
    counts = {str(name): count for name, count in count_untested(features, _MIN_ROWS).items()}
    return {"columns": list(counts), "min_rows": _MIN_ROWS, "untested_rows": counts}


def _threshold(events: Events, recall: float) -> Findings:
    n_needed = rows_needed_without_errors(1 - recall, LEVEL)
    exact = recall_threshold(events.risk[events.happened], recall, LEVEL)
    threshold = float(_SHOWN.create_decimal_from_float(exact))
    row = threshold_table(events, np.array([threshold])).iloc[0]
    return {
        "min_recall": recall,
        "events_needed": n_needed,
        "threshold": threshold if events.happened.sum() >= n_needed else None,
        "flagged": int(row["flagged"]),
        "caught": int(row["caught"]),
    }


def _finite(figures: Any) -> Any:
    """With None for infinity, which JSON lacks."""
    if isinstance(figures, dict):
        return {key: _finite(value) for key, value in figures.items()}
    return None if isinstance(figures, float) and not np.isfinite(figures) else figures

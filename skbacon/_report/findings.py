"""Everything that the report on calibrators says, as plain figures."""

import pickle
import time
from collections.abc import Sequence
from dataclasses import replace
from decimal import ROUND_FLOOR, Context
from typing import Any, NamedTuple

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd
from sklearn.metrics import roc_auc_score

from skbacon import (
    CalibrationTestResult,
    DecisionVectors,
    DriftAdapter,
    GeometricCalibrator,
    audit_subgroups,
)
from skbacon._core.arrays import Array
from skbacon._core.chunks import take_rows
from skbacon._core.warnings import silenced
from skbacon._decisions.bounds import rows_needed_without_errors
from skbacon._decisions.thresholds import ThresholdSearch, recall_threshold
from skbacon._metrics.audit.findings import count_untested
from skbacon._metrics.events import Events, events_of, positive_column, threshold_table
from skbacon._metrics.forecast import Forecast, read_forecast
from skbacon._metrics.intervals import (
    METRICS,
    Resampled,
    log_losses,
    metric_table,
    ratio,
    resample_all,
)
from skbacon._metrics.risk import risk_curve_of
from skbacon._metrics.significance import run_test
from skbacon._metrics.summary import summarise
from skbacon._report.compare import GEOMETRIC, SUBGROUP, TEMPERATURE, InputFormat

RAW = "Raw model"
# The significance level of every test.
LEVEL = 0.05
# The most of its log loss that a method may give away for being simpler. On few rows even a large
# gain is within noise, which is no evidence that the two methods are as good.
MARGIN = 0.01
_N_BINS = 15
_N_BOOTSTRAP = 200
# Sets of labels for the calibration test. Its p-value is then at least 0.002.
_N_DRAWS = 499
_N_WORST_CLASSES = 5
_ROWS_TO_TIME = 2000
# The error rates at which rows are accepted, and the recalls that thresholds are to reach.
_MAX_ERRORS = (0.01, 0.02, 0.05)
_RECALLS = (0.25, 0.5, 0.8, 0.9, 0.95)
# The smallest subgroup that is audited. The test holds for small counts too.
_MIN_SUBGROUP_ROWS = 10
# The significant digits that a threshold may be shown with.
_SHOWN_DIGITS = range(3, 17)
_LOG_LOSS = list(METRICS).index("log_loss")

# Plain values only, since --json writes them.
Findings = dict[str, Any]


class Comparison(NamedTuple):
    """Fitted calibrators from the simplest on, and their forecasts after the raw model's."""

    input_format: InputFormat
    models: dict[str, Any]
    forecasts: dict[str, Forecast]
    # The rows that were scored.
    X: Any
    n_calibration: int
    is_cross_fitted: bool
    # Of two classes, the one that the report is about. By default, the rarer.
    positive: Any = None
    # A data frame of the scored rows' columns in which to look for subgroups.
    features: Any = None
    # Those of them that may change a probability, and so may affect the recommendation.
    adjusted: Sequence[str] = ()
    # Numbers from 0 that the related ones among the scored rows share.
    groups: Array | None = None


def find(comparison: Comparison, among: list[str] | None = None) -> Findings:
    """Recommend a calibrator, from `among` if that is given, and describe what it gives."""
    forecasts = comparison.forecasts
    groups = comparison.groups
    raw = forecasts[RAW]
    positive = _find_positive(raw, comparison.positive)
    scores = resample_all(forecasts, groups, _N_BINS, _N_BOOTSTRAP, seed=0)
    table = metric_table(scores)
    if positive is not None:
        table["ece_positive"] = table["ece"]
    costs = {name: _cost(model, comparison) for name, model in comparison.models.items()}

    candidates = among or list(scores)
    lowest = min(candidates, key=lambda name: scores[name].estimate[_LOG_LOSS])
    in_noise = [
        name for name in candidates if not _gain(scores[lowest], scores[name])["beyond_noise"]
    ]
    close = _within_margin(in_noise, scores)
    name, test, failing = _simplest_passing(in_noise, close, comparison, positive)
    simpler = in_noise[: in_noise.index(name)]
    recommended = forecasts[name]
    subgroups = _find_subgroups(recommended, comparison.features, positive, groups)
    found = {
        "recommended": name,
        "lowest_log_loss": lowest,
        "passed_over": [each for each in simpler if each in failing],
        "outweighed": [each for each in simpler if each not in failing],
        "gain_over_raw": _gain(scores[name], scores[RAW]),
        "gain_of_lowest": _gain(scores[lowest], scores[name]),
        "test": {
            "passes": test.pvalue > LEVEL and not _any_fails(subgroups),
            "pvalue": test.pvalue,
            "kind": test.kind,
            "label": test.label,
        },
        "classes": raw.labels.tolist(),
        "n_calibration_rows": comparison.n_calibration,
        "n_scored_rows": len(raw.truth),
        "cross_fitted": comparison.is_cross_fitted,
        "calibrators": {
            key: row | costs.get(str(key), {}) for key, row in table.to_dict("index").items()
        },
        "acceptance": _acceptance(recommended, raw, groups),
        "worst_classes": _worst_classes(recommended),
        "changed_predictions": _changes(recommended, raw),
    }
    if TEMPERATURE in scores:
        found["gain_over_temperature"] = _gain(scores[name], scores[TEMPERATURE])
    if positive is not None:
        found["risk"] = _find_risk({RAW: raw, name: recommended}, name, positive, groups)
    if subgroups is not None:
        found["subgroups"] = subgroups
        found["audit"] = _audit_scope(comparison.features)
    return found


def _within_margin(names: list[str], scores: dict[str, Resampled]) -> list[str]:
    """Those whose log loss is near the lowest. Only a proven gain justifies using other columns."""
    losses = {name: scores[name].estimate[_LOG_LOSS] for name in names}
    least = min((losses[name] for name in names if name != SUBGROUP), default=np.inf)
    return [name for name in names if losses[name] * (1 - MARGIN) <= least]


def _simplest_passing(
    names: list[str], eligible: list[str], comparison: Comparison, positive: Any
) -> tuple[str, CalibrationTestResult, list[str]]:
    """The first eligible one that passes the test and the audit, or else the nearest to that.

    Also returns its test, and the names that were found to fail.
    """
    adjusted = None
    if comparison.adjusted:
        adjusted = nw.from_native(comparison.features, eager_only=True)[list(comparison.adjusted)]
    tests = {}
    failures = {}
    for name in names:
        forecast = comparison.forecasts[name]
        tests[name] = run_test(forecast, comparison.groups, np.random.default_rng(0), _N_DRAWS)
        fails_test = tests[name].pvalue <= LEVEL
        fails_audit = _any_fails(_find_subgroups(forecast, adjusted, positive, comparison.groups))
        failures[name] = (fails_test, fails_audit)
        if name in eligible and not any(failures[name]):
            break
    name = min((each for each in failures if each in eligible), key=failures.__getitem__)
    return name, tests[name], [each for each in failures if any(failures[each])]


def _gain(ours: Resampled, theirs: Resampled) -> Findings:
    """The share of their log loss that ours saves, with its paired interval."""
    value, high, low = 1 - ratio(ours, theirs)[_LOG_LOSS]
    return {
        "value": float(value),
        "low": float(low),
        "high": float(high),
        "beyond_noise": bool(low > 1e-6),
    }


def _cost(model: Any, comparison: Comparison) -> Findings:
    """A calibrator's time to predict, and its size."""
    X = comparison.input_format.input_of(model, take_rows(comparison.X, slice(_ROWS_TO_TIME)))
    with silenced():
        start = time.perf_counter()
        n_rows = len(model.predict_proba(X))
    return {
        "seconds_per_row": (time.perf_counter() - start) / n_rows,
        "bytes": len(pickle.dumps(model)),
    }


def _acceptance(forecast: Forecast, raw: Forecast, groups: Array | None) -> list[Findings]:
    """The share of rows that can be accepted, surest first, within each error rate."""
    curves = {"raw": risk_curve_of(raw), "observed": risk_curve_of(forecast)}
    is_wrong = forecast.predicted != forecast.truth
    search = ThresholdSearch(forecast.top, is_wrong, groups, LEVEL, np.random.RandomState(0))
    found = []
    for max_error in _MAX_ERRORS:
        row: Findings = {"max_error": max_error}
        for key, curve in curves.items():
            is_under = curve.n_wrong <= max_error * curve.n_accepted
            row[key] = float(curve.n_accepted.max(where=is_under, initial=0) / len(is_wrong))
        threshold = search.threshold(max_error)
        row["guaranteed"] = float(np.mean(forecast.top >= threshold))
        row["threshold"] = _shortened(threshold, forecast.top) if threshold < np.inf else None
        found.append(row)
    return found


def _worst_classes(forecast: Forecast) -> list[Findings]:
    rows = pd.DataFrame({"truth": forecast.truth, "predicted": forecast.predicted})
    accuracy = (rows["truth"] == rows["predicted"]).groupby(rows["truth"]).mean()
    found = []
    for column in accuracy.nsmallest(_N_WORST_CLASSES).index:
        predicted = rows["predicted"][rows["truth"] == column]
        wrong = predicted[predicted != column].mode()
        found.append(
            {
                "label": forecast.labels[column].item(),
                "n_rows": len(predicted),
                "expected_rows": float(forecast.proba[:, column].sum()),
                "accuracy": float(accuracy[column]),
                "taken_for": forecast.labels[wrong[0]].item() if len(wrong) else None,
            }
        )
    return found


def _changes(forecast: Forecast, raw: Forecast) -> Findings:
    is_changed = forecast.predicted != raw.predicted
    return {
        "changed": int(is_changed.sum()),
        "now_right": int((is_changed & (forecast.predicted == raw.truth)).sum()),
        "now_wrong": int((is_changed & (raw.predicted == raw.truth)).sum()),
    }


def _find_positive(forecast: Forecast, given: Any) -> Any:
    """The class that a report on two is about, by default the rarer. None if there are more."""
    if len(forecast.labels) != 2:
        return None
    rarer = int(forecast.truth.mean() <= 0.5)
    column = rarer if given is None else positive_column(forecast.labels, given)
    return forecast.labels[column].item()


def _find_risk(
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
        "thresholds": [
            _recall_row(events[recommended], each, groups) for each in _RECALLS if has_both
        ],
    }


def _recall_row(events: Events, recall: float, groups: Array | None) -> Findings:
    """The risk from which to flag rows, so as to catch this share of new events."""
    n_needed = rows_needed_without_errors(1 - recall, LEVEL)
    groups = None if groups is None else pd.factorize(groups[events.happened])[0]
    n_events = events.happened.sum() if groups is None else groups.max() + 1
    exact = recall_threshold(events.risk[events.happened], groups, recall, LEVEL)
    threshold = _shortened(exact, events.risk)
    row = threshold_table(events, np.array([threshold])).iloc[0]
    return {
        "min_recall": recall,
        "events_needed": n_needed,
        "threshold": threshold if n_events >= n_needed else None,
        "flagged": int(row["flagged"]),
        "caught": int(row["caught"]),
    }


def _shortened(threshold: float, values: Array) -> float:
    """Rounded down to the fewest digits that the same values reach, to be copied from a report."""
    next_lower = values.max(where=values < threshold, initial=-np.inf)
    for n_digits in _SHOWN_DIGITS:
        rounded = float(Context(n_digits, ROUND_FLOOR).create_decimal(str(threshold)))
        if rounded > next_lower:
            return rounded
    return float(threshold)


def _find_subgroups(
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
            min_rows=_MIN_SUBGROUP_ROWS,
            groups=groups,
        )
    return [_finite(row) | {"fails": row["p_value"] <= LEVEL} for row in table.to_dict("records")]


def _any_fails(subgroups: list[Findings] | None) -> bool:
    return any(each["fails"] for each in subgroups or ())


def _audit_scope(features: Any) -> Findings:
    """The audited columns, and how many rows of each have a value that is too rare to test."""
    untested = count_untested(features, _MIN_SUBGROUP_ROWS)
    counts = {str(name): count for name, count in untested.items()}
    return {"columns": list(counts), "min_rows": _MIN_SUBGROUP_ROWS, "untested_rows": counts}


def _finite(figures: Any) -> Any:
    """With None for infinity, which JSON lacks."""
    if isinstance(figures, dict):
        return {key: _finite(value) for key, value in figures.items()}
    return None if isinstance(figures, float) and not np.isfinite(figures) else figures


def find_in_file(comparison: Comparison, data: DecisionVectors) -> Findings:
    """What a decision-vector file's foreign inputs and drifted batches show."""
    model = comparison.models[GEOMETRIC]
    labels = comparison.input_format.labels
    splits = {
        split for split in ("foreign", "drift") if getattr(data, f"{split}_features") is not None
    }
    if data.inner is not None and not splits <= data.inner.keys():
        # Those rows lack the inner layers, so they need a model that reads none.
        data = replace(data, inner=None, inner_layers=None)
        model = GeometricCalibrator(data.output_layer, classes=labels, inner_layers=())
        model.fit(data.val_features, labels[data.val_labels])
    found: Findings = {}
    if "foreign" in splits:
        found["foreign"] = _foreign(model, data)
    if data.drift_names is not None and data.drift_labels is not None:
        names = data.drift_names.tolist()
        batches = zip(names, data.inputs("drift"), labels[data.drift_labels], strict=True)
        found["drift"] = [{"name": name} | _drift(model, X, y) for name, X, y in batches]
    return found


def _foreign(model: GeometricCalibrator, data: DecisionVectors) -> Findings:
    """How well familiarity, and how well confidence, tell the test rows from foreign inputs."""
    X = np.r_[data.inputs("test"), data.inputs("foreign")]
    is_familiar = np.arange(len(X)) < len(data.test_labels)
    return {
        "auroc_familiarity": float(roc_auc_score(is_familiar, model.score_samples(X))),
        "auroc_confidence": float(roc_auc_score(is_familiar, model.predict_proba(X).max(1))),
        "n_rows": len(X) - len(data.test_labels),
    }


def _drift(model: GeometricCalibrator, X: Array, y: Array) -> Findings:
    """What adapting to a batch, without its labels, finds and gains."""
    adapter = DriftAdapter(model).fit(X)
    before = read_forecast(y, model.predict_proba(X), model.classes_)
    after = read_forecast(y, adapter.predict_proba(X), model.classes_)
    return describe_adapter(adapter) | {
        "accuracy": float(np.mean(after.predicted == after.truth)),
        "log_loss_before": float(log_losses(before).mean()),
        "log_loss_after": float(log_losses(after).mean()),
    }


def describe_adapter(adapter: DriftAdapter) -> Findings:
    """What an adapter found in its rows."""
    low, high = adapter.expected_accuracy_interval_
    return {
        "changed": adapter.drift_,
        "pvalue": adapter.p_value_,
        "priors_pvalue": adapter.priors_p_value_,
        "expected_accuracy": {"value": adapter.expected_accuracy_, "low": low, "high": high},
    }

"""Everything that the report says, as plain figures."""

import pickle
import time
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd
from sklearn.metrics import roc_auc_score

from skbacon._calibration.geometric.calibrator import GeometricCalibrator
from skbacon._core.arrays import Array
from skbacon._core.chunks import take_rows
from skbacon._core.warnings import silenced
from skbacon._decisions.thresholds import guaranteed_threshold
from skbacon._metrics.bins import make_bins, make_curves
from skbacon._metrics.errors import weighted_gap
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
from skbacon._metrics.significance import CalibrationTestResult, run_test
from skbacon._report.candidates import GEOMETRIC, TEMPERATURE, Source
from skbacon._report.risk_findings import (
    LEVEL,
    find_positive,
    find_risk,
    find_scope,
    find_subgroups,
)
from skbacon._report.risk_findings import Findings as Findings
from skbacon._shift.drift_adapter import DriftAdapter
from skbacon._storage.vectors import DecisionVectors

RAW = "Raw model"
N_BINS, MAX_ERRORS = 15, (0.01, 0.02, 0.05)
_N_BOOTSTRAP, _N_WORST_CLASSES, _ROWS_TO_TIME = 200, 5, 2000
_LOG_LOSS = list(METRICS).index("log_loss")


class Comparison(NamedTuple):
    """Fitted calibrators from the simplest on, and their forecasts after the raw model's."""

    source: Source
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
    # Those of them that may change a probability, and so may sway the choice of a calibrator.
    adjusted: Sequence[str] = ()
    # Numbers from 0 that the related ones among the scored rows share.
    groups: Array | None = None


def find(comparison: Comparison, among: list[str] | None = None) -> Findings:
    """Recommend a calibrator, from `among` if that is given, and describe what it gives."""
    forecasts, groups = comparison.forecasts, comparison.groups
    scores = resample_all(forecasts, groups, N_BINS, _N_BOOTSTRAP, seed=0)
    table = metric_table(scores)
    raw = forecasts[RAW]
    positive = find_positive(raw, comparison.positive)
    if positive is not None:
        table["ece_positive"] = [_class_errors(each)[1] for each in forecasts.values()]
    costs = {name: _cost(model, comparison) for name, model in comparison.models.items()}
    lowest = min(among or scores, key=lambda name: scores[name].estimate[_LOG_LOSS])
    close = [k for k in among or scores if not _gain(scores[lowest], scores[k])["beyond_noise"]]
    name, test = _simplest_sound(close, comparison, positive)
    subgroups = find_subgroups(forecasts[name], comparison.features, positive, groups)
    found = {
        "recommended": name,
        "lowest_log_loss": lowest,
        "passed_over": close[: close.index(name)],
        "gain_over_raw": _gain(scores[name], scores[RAW]),
        "gain_over_temperature": _gain(scores[name], scores[TEMPERATURE]),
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
        "acceptance": [_acceptance(forecasts[name], raw, max_error) for max_error in MAX_ERRORS],
        "worst_classes": _worst_classes(forecasts[name]),
        "changed_predictions": _changes(forecasts[name], raw),
    }
    if positive is not None:
        found["risk"] = find_risk({RAW: raw, name: forecasts[name]}, name, positive, groups)
    if subgroups is not None:
        found |= {"subgroups": subgroups, "audit": find_scope(comparison.features)}
    return found


def find_in_file(comparison: Comparison, data: DecisionVectors) -> Findings:
    """What a decision-vector file's foreign inputs and drifted batches show."""
    model, found = comparison.models[GEOMETRIC], dict[str, Any]()
    has = {
        split for split in ("foreign", "drift") if getattr(data, f"{split}_features") is not None
    }
    if data.inner is not None and not has <= data.inner.keys():  # Those rows lack the inner layers.
        model = comparison.source._replace(inner_layers=None).prepare(GeometricCalibrator())
        data = replace(data, inner=None, inner_layers=None)
        model.fit(data.val_features, comparison.source.labels[data.val_labels])
    if "foreign" in has:
        X = np.r_[data.inputs("test"), data.inputs("foreign")]
        is_familiar = np.arange(len(X)) < len(data.test_labels)
        signs = {
            "auroc_familiarity": model.score_samples(X),
            "auroc_confidence": model.predict_proba(X).max(1),
        }
        found["foreign"] = {
            key: float(roc_auc_score(is_familiar, each)) for key, each in signs.items()
        }
        found["foreign"]["n_rows"] = len(X) - len(data.test_labels)
    if data.drift_names is not None and data.drift_labels is not None:
        labels = comparison.source.labels[data.drift_labels]
        batches = zip(data.drift_names.tolist(), data.inputs("drift"), labels, strict=True)
        found["drift"] = [{"name": name} | _drift(model, X, y) for name, X, y in batches]
    return found


def describe_adapter(adapter: DriftAdapter) -> Findings:
    """What an adapter found in its rows."""
    low, high = adapter.expected_accuracy_interval_
    return {
        "changed": adapter.drift_,
        "pvalue": adapter.p_value_,
        "priors_pvalue": adapter.priors_p_value_,
        "expected_accuracy": {"value": adapter.expected_accuracy_, "low": low, "high": high},
    }


def _simplest_sound(
    names: list[str], comparison: Comparison, positive: Any
) -> tuple[str, CalibrationTestResult]:
    """The first that passes the test and the audit, or else the first that comes closest."""
    tests, faults, adjusted = {}, {}, None
    if comparison.adjusted:
        adjusted = nw.from_native(comparison.features, eager_only=True)[list(comparison.adjusted)]
    for name in names:
        forecast = comparison.forecasts[name]
        tests[name] = run_test(forecast, comparison.groups, np.random.default_rng(0))
        is_off = _any_fails(find_subgroups(forecast, adjusted, positive, comparison.groups))
        faults[name] = tests[name].pvalue <= LEVEL, is_off
        if not any(faults[name]):
            break
    name = min(faults, key=faults.__getitem__)
    return name, tests[name]


def _any_fails(subgroups: list[Findings] | None) -> bool:
    return any(each["fails"] for each in subgroups or ())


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
    X = comparison.source.input_of(model, take_rows(comparison.X, slice(_ROWS_TO_TIME)))
    with silenced():
        start = time.perf_counter()
        n_rows = len(model.predict_proba(X))
    return {
        "seconds_per_row": (time.perf_counter() - start) / n_rows,
        "bytes": len(pickle.dumps(model)),
    }


def _acceptance(forecast: Forecast, raw: Forecast, max_error: float) -> Findings:
    def observed(each: Forecast) -> float:
        curve = risk_curve_of(each)
        is_under = curve.n_wrong <= max_error * curve.n_accepted
        return float(curve.n_accepted.max(where=is_under, initial=0) / curve.n_accepted[-1])

    is_wrong = forecast.predicted != forecast.truth
    threshold = guaranteed_threshold(
        forecast.top, is_wrong, max_error, LEVEL, np.random.RandomState(0)
    )
    return {
        "max_error": max_error,
        "raw": observed(raw),
        "observed": observed(forecast),
        "guaranteed": float(np.mean(forecast.top >= threshold)),
        "threshold": threshold if threshold < np.inf else None,
    }


def _class_errors(forecast: Forecast) -> list[float]:
    curves = make_curves(forecast, "uniform", "classwise")
    return [weighted_gap(make_bins([curve], forecast.weights, N_BINS)) for curve in curves]


def _worst_classes(forecast: Forecast) -> list[Findings]:
    rows = pd.DataFrame({"truth": forecast.truth, "predicted": forecast.predicted})
    accuracy = (rows["truth"] == rows["predicted"]).groupby(rows["truth"]).mean()
    found = []
    for column in accuracy.nsmallest(_N_WORST_CLASSES).index:
        said = rows["predicted"][rows["truth"] == column]
        wrong = said[said != column].mode()
        found.append(
            {
                "label": forecast.labels[column].item(),
                "n_rows": len(said),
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


def _drift(model: Any, X: Array, y: Array) -> Findings:
    adapter = DriftAdapter(model).fit(X)
    before, after = (
        read_forecast(y, each.predict_proba(X), model.classes_) for each in (model, adapter)
    )
    return describe_adapter(adapter) | {
        "accuracy": float(np.mean(after.predicted == after.truth)),
        "log_loss_before": float(log_losses(before).mean()),
        "log_loss_after": float(log_losses(after).mean()),
    }

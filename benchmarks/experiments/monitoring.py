"""Measure estimates of performance, their intervals and the alarm on natural shifts.

The first two parts need ``pip install nannyml ppi-python``.
"""

import warnings
from collections.abc import Iterator, Sequence
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import entr
from scipy.stats import binomtest
from sklearn.base import clone
from sklearn.metrics import precision_score, recall_score

from benchmarks import Array, cli
from benchmarks.datasets.shifts import Batch, load_shift
from benchmarks.experiments.peers import atc_accuracy
from benchmarks.experiments.scoring import accuracy, log_loss, row_losses
from skbacon import DriftAdapter, choose_rows_to_label, estimate_performance, monitor

_N_LABELS = (30, 100)
_N_DRAWS = 40
_N_LOGS = 10
_LABELS_PER_PERIOD = 30
_PERIODS_BEFORE_SHIFT = 10
_PERIODS_AFTER_SHIFT = 4

_Results = Iterator[dict[str, Any]]
# The method, the metric, and the interval's ends.
_Intervals = Iterator[tuple[str, str, float, float]]


class Case(NamedTuple):
    """A calibrator, cross-fitted probabilities and labels of its rows, and the shifted batches."""

    model: Any
    proba: Array
    y: Array
    batches: list[Batch]


def main(argv: Sequence[str] | None = None) -> None:
    parts = {part.__name__: part for part in (unlabelled, intervals, alarms)}
    parser = cli.make_parser("monitoring", __doc__, parts)
    cli.add_input_folder(parser, ".npz", "build-shifts")
    args = parser.parse_args(argv)
    warnings.simplefilter("ignore")

    cases = {path.stem: _load_case(path) for path in args.files}
    for part in args.parts:
        rows = [row | {"set": name} for name, case in cases.items() for row in parts[part](case)]
        cli.print_table(parts[part].__doc__, _summarise(part, pd.DataFrame(rows)), 3)


def unlabelled(case: Case) -> _Results:
    """Each method's error in the accuracy of the predictions that it judges."""
    cbpe = _fit_cbpe(case.proba, case.y)
    for name, X, y in case.batches:
        proba = case.model.predict_proba(X)
        adapter = DriftAdapter(case.model).fit(X)
        of_cbpe = cbpe.estimate(_nannyml_frame(proba)).to_df()["accuracy"].iloc[-1]
        # Each estimate, with its interval if it has one.
        estimates = {
            "Mean confidence": (proba.max(1).mean(), np.nan, np.nan),
            "CBPE": of_cbpe[["value", "lower_confidence_boundary", "upper_confidence_boundary"]],
            "ATC": (atc_accuracy(proba, case.proba, case.y), np.nan, np.nan),
            "DriftAdapter": (adapter.expected_accuracy_, *adapter.expected_accuracy_interval_),
        }
        for method, (estimate, low, high) in estimates.items():
            truth = adapter.score(X, y) if method == "DriftAdapter" else accuracy(proba, y)
            yield {
                "batch": name,
                "method": method,
                "error": abs(estimate - truth),
                "covered": np.nan if np.isnan(low) else float(low <= truth <= high),
                "width": high - low,
            }


def intervals(case: Case) -> _Results:
    """Whether each method's 95% interval holds the batch's own figure, and how wide it is."""
    for name, X, y in case.batches:
        proba = case.model.predict_proba(X)
        predicted = proba.argmax(1)
        truth = {"accuracy": accuracy(proba, y), "log_loss": log_loss(proba, y)}
        has_positive = proba.shape[1] == 2 and predicted.any()
        if has_positive:
            truth["precision"] = precision_score(y, predicted)
            truth["recall"] = recall_score(y, predicted)
        for n_labels, seed in product(_N_LABELS, range(_N_DRAWS)):
            uniform, rest = np.split(np.random.default_rng(seed).permutation(len(y)), [n_labels])
            found = [
                *_our_intervals(proba, y, uniform, seed, has_positive),
                *_wilson_intervals(predicted[uniform], y[uniform], has_positive),
                *_ppi_intervals(proba[uniform], y[uniform], proba[rest]),
            ]
            for method, metric, low, high in found:
                yield {
                    "batch": name,
                    "labels": n_labels,
                    "metric": metric,
                    "method": method,
                    "covered": low - 1e-9 <= truth[metric] <= high + 1e-9,
                    "width": high - low,
                }


def alarms(case: Case) -> _Results:
    """Whether the alarm goes off in logs without a shift, and within four periods of one."""
    random = np.random.default_rng(0)
    shifted = [(case.model.predict_proba(X), y) for _, X, y in case.batches]
    for _ in range(_N_LOGS):
        proba = case.proba[random.integers(len(case.y), size=100 * _LABELS_PER_PERIOD)]
        y = (np.log(proba.clip(1e-30)) + random.gumbel(size=proba.shape)).argmax(1)
        yield {"log": "Labels drawn from the probabilities", "alarm": _alarm(proba, y).any()}

        order = random.permutation(len(case.y))
        is_on = _alarm(case.proba[order], case.y[order])
        yield {"log": "Real labels, no shift", "alarm": is_on.any()}

        before = order[: _PERIODS_BEFORE_SHIFT * _LABELS_PER_PERIOD]
        for proba, y in shifted:
            gap = abs(proba.max(1).mean() - accuracy(proba, y))
            size = ["under 5", "5 to 15", "over 15"][np.digitize(gap, [0.05, 0.15])]
            after = random.permutation(len(y))[: _PERIODS_AFTER_SHIFT * _LABELS_PER_PERIOD]
            is_on = _alarm(np.r_[case.proba[before], proba[after]], np.r_[case.y[before], y[after]])
            yield {
                "log": f"Shift, claimed accuracy {size} points off",
                "alarm": is_on[-_PERIODS_AFTER_SHIFT:].any(),
            }


def _load_case(path: Path) -> Case:
    model, X, y, batches = load_shift(path)
    return Case(model.fit(X, y), clone(model).fit_predict_proba(X, y), y, batches)


def _fit_cbpe(proba: Array, y: Array) -> Any:
    """NannyML's confidence-based performance estimation."""
    import nannyml  # Only one part needs it.

    nannyml.disable_usage_logging()
    n_classes = proba.shape[1]
    return nannyml.CBPE(
        metrics=["accuracy"],
        y_pred_proba="p1" if n_classes == 2 else {k: f"p{k}" for k in range(n_classes)},
        y_true="y",
        y_pred="predicted",
        problem_type=f"classification_{'binary' if n_classes == 2 else 'multiclass'}",
        chunk_number=1,
    ).fit(_nannyml_frame(proba).assign(y=y))


def _nannyml_frame(proba: Array) -> pd.DataFrame:
    return pd.DataFrame(proba).add_prefix("p").assign(predicted=proba.argmax(1))


def _our_intervals(
    proba: Array, y: Array, uniform: Array, seed: int, has_positive: bool
) -> _Intervals:
    """From the labels of uniformly drawn rows, and of as many that skbacon chooses."""
    metrics_by_label: dict[int | None, list[str]] = {None: ["accuracy", "log_loss"]}
    if has_positive:
        metrics_by_label[1] = ["precision", "recall"]
    for pos_label, metrics in metrics_by_label.items():
        options = {"pos_label": pos_label, "labels": np.arange(proba.shape[1])}
        chosen = choose_rows_to_label(proba, len(uniform), random_state=seed, **options)
        for method, (rows, chances) in {"Chosen": chosen, "Uniform": (uniform, None)}.items():
            table = estimate_performance(proba, rows, y[rows], chances=chances, **options)
            for metric in metrics:
                _, low, high = table.loc[metric]
                yield method, metric, low, high


def _wilson_intervals(predicted: Array, y: Array, has_positive: bool) -> _Intervals:
    is_right = predicted == y
    trials = {"accuracy": is_right}
    if has_positive:
        trials |= {"precision": is_right[predicted == 1], "recall": is_right[y == 1]}
    for metric, successes in trials.items():
        if len(successes):
            low, high = binomtest(successes.sum(), len(successes)).proportion_ci(method="wilson")
            yield "Wilson", metric, low, high
        else:
            yield "Wilson", metric, 0.0, 1.0


def _ppi_intervals(proba: Array, y: Array, proba_unlabelled: Array) -> _Intervals:
    """Prediction-powered inference, with what the probabilities expect as its predictions."""
    from ppi_py import ppi_mean_ci  # Only one part needs it.

    is_right = (proba.argmax(1) == y).astype(float)
    expected = proba.max(1), proba_unlabelled.max(1)
    low, high = np.ravel(ppi_mean_ci(is_right, *expected, alpha=0.05))
    yield "PPI++", "accuracy", max(low, 0), min(high, 1)

    expected = entr(proba).sum(1), entr(proba_unlabelled).sum(1)
    low, high = np.ravel(ppi_mean_ci(row_losses(proba, y), *expected, alpha=0.05))
    yield "PPI++", "log_loss", max(low, 0), high


def _alarm(proba: Array, y: Array) -> Array:
    """Whether the alarm is on in each period of a log whose rows all have labels."""
    periods = np.arange(len(y)) // _LABELS_PER_PERIOD
    return monitor(None, proba, periods, y, labels=np.arange(proba.shape[1]))["alarm"].to_numpy()


def _summarise(part: str, table: pd.DataFrame) -> pd.DataFrame:
    if part == "alarms":
        return table.groupby("log")["alarm"].agg(logs="size", with_alarm="mean")
    if part == "unlabelled":
        return table.groupby("method", sort=False).agg(
            batches=("error", "size"),
            mean_error=("error", "mean"),
            median_error=("error", "median"),
            worst_error=("error", "max"),
            covered=("covered", "mean"),
            width=("width", "mean"),
        )
    keys = ["metric", "labels", "method"]
    by_batch = table.groupby([*keys, "set", "batch"]).mean()
    return by_batch.groupby(keys).agg(
        batches=("covered", "size"),
        covered=("covered", "mean"),
        covered_at_worst=("covered", "min"),
        width=("width", "mean"),
    )

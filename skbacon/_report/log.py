"""The verdict on a log: whether to act, and why."""

from typing import Any

import numpy as np
import pandas as pd

from skbacon._core.arrays import Array
from skbacon._core.description import Promise
from skbacon._monitoring.alarm import MAX_CARRIED_EVIDENCE, Diagnostics
from skbacon._monitoring.promise import PromiseTest

Verdict = dict[str, Any]
_CHANGES = {"inputs": "The inputs differ from", "priors": "The class shares differ from those of"}
# Fewer labels than this, in the recent periods together, would miss even a large fault.
_MIN_LABELS = 30
_N_RECENT_PERIODS = 4
# In a large log, even a fall too slight to matter is beyond chance.
_MIN_FALL = 0.02
_N_PRINTED_PERIODS = 12


def judge(
    table: pd.DataFrame,
    is_adapted: bool,
    positive: Any,
    diagnostics: Diagnostics,
    promise: PromiseTest | None = None,
    *,
    can_adapt: bool = False,
) -> Verdict:
    """From `monitor`'s table: the action, a headline, the reasons, and the next step."""
    now = table.iloc[-1]
    labelled = table[table["n_labels"] > 0]
    n_drifting = _last_run(table["drift"].isin(_CHANGES))
    n_recent_labels = table["n_labels"].iloc[-_N_RECENT_PERIODS:].sum()
    faults = _falls(labelled)
    if diagnostics.is_stuck:
        faults.insert(0, "The scores have lost their spread: nearly all rows get the same one.")
    elif diagnostics.is_unranked and not (diagnostics.has_selected_labels or now["alarm"]):
        faults.insert(0, "The scores seem not to rank the rows: a constant fits the labels better.")
    subject = "the adapted probabilities" if is_adapted else "the model's probabilities"

    reasons = []
    next_step = "Pass --choose 100 with --write, and label the rows that it marks."
    if diagnostics.has_selected_labels:
        action = "act" if now["alarm"] else "review"
        headline = "Check the labels: the latest are all of one class, which is very improbable"
        reasons.append("If only that class is recorded, the figures and the alarm do not hold.")
        next_step = "Fill in the labels of the other classes too, for all rows or for random ones."
    elif promise and promise.is_on:
        action = "act"
        headline = f"Act now: the rule no longer keeps its promise on the {promise.promise.kind}"
        since = _since(table, _last_run(table["broken"]))
        scope = "" if promise.worst_class is None else f" for class {promise.worst_class}"
        reasons.append(f"The labels have contradicted it{scope}{since}.")
        if now["alarm"]:
            faults.append(f"They contradict the probabilities too, which are {now['cause']}.")
        next_step = "Check the labels and the model's inputs. Then fit the rule on recent labels."
    elif now["alarm"]:
        action = "act"
        headline = f"Act now: the labels contradict {subject}"
        since = _since(table, _last_run(table["alarm"]))
        reasons.append(f"They are {now['cause']}. The alarm has been on{since or ' in this log'}.")
        carried = table["evidence"].clip(upper=MAX_CARRIED_EVIDENCE).shift().iloc[-1]
        if now["evidence"] < carried:
            reasons.append("The latest labels fit them better. If that lasts, the alarm will end.")
        next_step = "Check the labels and the model's inputs. Then calibrate anew on recent labels"
        next_step += (
            ", or pass --adapt." if can_adapt and not is_adapted else ", or retrain the model."
        )
    elif faults:
        action = "review"
        headline = "Review the model: it does worse than it should"
        next_step = "Check the model's inputs. Calibrating cannot undo this, but retraining may."
    elif n_recent_labels < min(_MIN_LABELS, table["n_rows"].sum()):
        action = "label"
        headline = "Label some rows: with so few labels, a fault can go unseen"
    elif n_drifting and not table["n_labels"].iloc[-n_drifting:].any():
        action = "label"
        headline = "Label some rows: the data has changed since the last labels"
    else:
        action = "none"
        headline = f"No action needed: the labels show no fault in {subject}"
        next_step = "Go on labelling a few rows in each period."

    if promise:
        reasons.append(_describe_promise(table, labelled, promise.promise))
    reasons += [*faults, *_performance(table, labelled, positive)]
    if n_drifting:
        reasons.append(f"{_CHANGES[now['drift']]} the calibration rows{_since(table, n_drifting)}.")
    elif now["drift"] == "none":
        reasons.append("The latest rows look like the calibration rows.")
    if not now["alarm"] and table["alarm"].any():
        reasons.append(f"The alarm was on until {_name(table.index[table['alarm']][-1])}.")
    return {
        "action": action,
        "alarm": bool(now["alarm"]),
        "headline": headline,
        "reasons": reasons,
        "next_step": next_step,
    }


def as_text(table: pd.DataFrame, verdict: Verdict) -> str:
    """The latest periods, and then the verdict."""
    latest = table.iloc[-_N_PRINTED_PERIODS:]
    shown = latest[["n_rows", "n_labels", "drift"]].set_axis(["rows", "labels", "drift"], axis=1)
    shown["claimed"] = latest["expected_accuracy"].map("{:.1%}".format)
    shown["accuracy (95% interval)"] = [
        _interval(row, "accuracy") if row["n_labels"] else "" for _, row in latest.iterrows()
    ]
    if "broken" in latest:
        for metric in latest.columns.intersection(["error", "coverage"]):
            shown[metric] = latest[metric].map("{:.1%}".format).where(latest["n_labels"] > 0, "")
        shown["promise"] = np.where(latest["broken"], "BROKEN", "")
    shown["alarm"] = np.where(latest["alarm"], "ON", "")
    lines = [verdict["headline"] + ".", *verdict["reasons"], verdict["next_step"]]
    return "\n".join([shown.rename_axis(None).to_string(), "", *lines])


def _falls(labelled: pd.DataFrame) -> list[str]:
    """The metrics that fell clearly below an early period's, and have not clearly risen since."""
    if labelled.empty:
        return []
    has_enough = labelled["n_labels"] >= min(_MIN_LABELS, labelled["n_labels"].max())
    periods = labelled.iloc[has_enough.to_numpy().argmax() :]
    # The number of rows that each metric is a share of.
    counts = {"accuracy": periods["n_rows"]}
    if "recall" in periods:
        counts["recall"] = periods["n_rows"] * periods["prevalence"]
        counts["precision"] = counts["recall"] * periods["recall"] / periods["precision"].clip(1e-9)
    falls = []
    for metric, count in counts.items():
        share, low, high = periods[[metric, f"{metric}_low", f"{metric}_high"]].to_numpy().T
        n_rows = count.clip(lower=1).to_numpy()
        # The intervals are for each period's own rows, and have no width if all have labels. The
        # standard error allows for the variation from one period's rows to another's.
        mean = (share[0] + share) / 2
        standard_error = np.sqrt(mean * abs(1 - mean) * (1 / n_rows[0] + 1 / n_rows))
        has_fallen = (high < low[0]) & (
            share[0] - share > np.maximum(3 * standard_error, _MIN_FALL)
        )
        if not has_fallen.any():
            continue
        last = np.flatnonzero(has_fallen)[-1]
        later = slice(last + 1, None)
        weights = periods["n_labels"].to_numpy()[later]
        if not _has_risen(share[last], share[later], low[later], n_rows[later], weights):
            fall = f"{share[0]:.1%} in {_name(periods.index[0])} to {share[last]:.1%}"
            where = f" in {_name(periods.index[last])}" if len(weights) else ""
            falls.append(f"{metric.capitalize()} has fallen from {fall}{where}.")
    return falls


def _has_risen(fallen: float, share: Array, low: Array, n_rows: Array, weights: Array) -> bool:
    """Whether these later periods together lie clearly above the fallen share."""
    variance = max(fallen * (1 - fallen), 0.1) / n_rows
    margins = np.hypot(share - low, 2 * np.sqrt(variance))
    return bool(weights @ (share - fallen) > np.linalg.norm(weights * margins))


def _describe_promise(table: pd.DataFrame, labelled: pd.DataFrame, promise: Promise) -> str:
    kind = promise.kind
    bound = f"{100 * promise.bound:g}%"
    said = f"The rule promises a {kind} of at least {bound}"
    if kind == "error":
        said = f"The rule promises at most {bound} error among the accepted rows"
    if promise.per_class:
        said += " in each class"
    # A period may have no accepted or flagged row.
    known = labelled[labelled[f"{kind}_high"] - labelled[f"{kind}_low"] < 1]
    if known.empty:
        return f"{said}. No label tests that yet."
    last = known.iloc[-1]
    where = f" in {_name(last.name)}" if len(table) > 1 else ""
    return f"{said}. Its {kind}{where} is {_interval(last, kind)}."


def _performance(table: pd.DataFrame, labelled: pd.DataFrame, positive: Any) -> list[str]:
    """What the latest labels say. A class of interest comes first, as accuracy hides a rare one."""
    subjects = {} if positive is None else {"prevalence": f"The share of class {positive}"}
    subjects["accuracy"] = "Accuracy"
    if labelled.empty:
        return [
            f"{subject} is {table[f'expected_{metric}'].iloc[-1]:.1%} by the probabilities alone."
            for metric, subject in subjects.items()
        ]
    last = labelled.iloc[-1]
    where = f" in {_name(last.name)}" if len(table) > 1 else ""
    n_labels = "1 label" if last["n_labels"] == 1 else f"{last['n_labels']:,} labels"
    lines = [
        f"{subject}{where} is {_interval(last, metric)} by {n_labels}, where the "
        f"probabilities claim {last[f'expected_{metric}']:.1%}."
        for metric, subject in subjects.items()
    ]
    if positive is not None and last["precision_high"] - last["precision_low"] < 1:
        precision = _interval(last, "precision")
        recall = _interval(last, "recall")
        lines.insert(1, f"Its precision is {precision}, and its recall is {recall}.")
    return lines


def _interval(row: "pd.Series[Any]", metric: str) -> str:
    estimate, low, high = (f"{row[metric + end]:.1%}" for end in ("", "_low", "_high"))
    return estimate if low == high else f"{estimate} ({low} to {high})"


def _last_run(holds: "pd.Series[bool]") -> int:
    """For how many of the latest periods something has held."""
    return int(holds.to_numpy()[::-1].cumprod().sum())


def _since(table: pd.DataFrame, n_periods: int) -> str:
    return f" since {_name(table.index[-n_periods])}" if len(table) > 1 else ""


def _name(period: Any) -> str:
    return f"period {period}" if len(str(period)) < 4 else str(period)

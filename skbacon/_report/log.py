"""Say of a log whether to act and why."""

from typing import Any

import numpy as np
import pandas as pd

Verdict = dict[str, Any]
_CHANGES = {"inputs": "The inputs differ from", "priors": "The class shares differ from those of"}
# Fewer labels than this, in this many of the latest periods, would miss even a large fault.
_FEWEST_LABELS, _RECENT = 30, 4


def judge(table: pd.DataFrame, is_adapted: bool, positive: Any) -> Verdict:
    """From `monitor`'s table: the action, a headline, the reasons, and the next step."""
    now, labelled = table.iloc[-1], table[table["n_labels"] > 0]
    drifting, falls = _last_run(table["drift"].isin(_CHANGES)), _falls(labelled)
    what = "the adapted probabilities" if is_adapted else "the model's probabilities"
    reasons, next_step = [], "Pass --choose 100 with --write, and label the rows that it marks."
    if now["alarm"]:
        action, headline = "act", f"Act now: the labels contradict {what}"
        since = _since(table, _last_run(table["alarm"]))
        reasons.append(f"They are {now['cause']}. The alarm has been on{since or ' in this log'}.")
        next_step = "Check the labels and the model's inputs. Then calibrate anew on recent labels"
        next_step += ", or retrain the model." if is_adapted else ", or pass --adapt."
    elif falls:
        action, headline = "review", "Review the model: it does worse than it did"
        next_step = "Check the model's inputs. Calibrating cannot undo this, but retraining may."
    elif table["n_labels"].iloc[-_RECENT:].sum() < min(_FEWEST_LABELS, table["n_rows"].sum()):
        action, headline = "label", "Label some rows: with so few labels, a fault can go unseen"
    elif drifting and not table["n_labels"].iloc[-drifting:].any():
        action, headline = "label", "Label some rows: the data has changed since the last labels"
    else:
        action, headline = "none", f"No action needed: the labels show no fault in {what}"
        next_step = "Go on labelling a few rows in each period."

    reasons += [*falls, *_performance(table, labelled, positive)]
    if drifting:
        reasons.append(f"{_CHANGES[now['drift']]} the calibration rows{_since(table, drifting)}.")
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


def as_text(table: pd.DataFrame, verdict: Verdict, n_periods: int = 12) -> str:
    """The latest periods, and then the verdict."""
    latest = table.iloc[-n_periods:]
    shown = latest[["n_rows", "n_labels", "drift"]].rename(
        columns=lambda name: name.removeprefix("n_")
    )
    shown["claimed"] = latest["expected_accuracy"].map("{:.1%}".format)
    shown["accuracy (95% interval)"] = [
        _interval(row, "accuracy") if row["n_labels"] else "" for _, row in latest.iterrows()
    ]
    shown["alarm"] = np.where(latest["alarm"], "ON", "")
    lines = [verdict["headline"] + ".", *verdict["reasons"], verdict["next_step"]]
    return "\n".join([shown.rename_axis(None).to_string(), "", *lines])


def _falls(labelled: pd.DataFrame) -> list[str]:
    """The metrics whose latest interval lies wholly under their first."""
    if labelled.empty:
        return []
    first, last = labelled.iloc[0], labelled.iloc[-1]
    return [
        f"{metric.capitalize()} has fallen from {first[metric]:.1%} in {_name(first.name)} to "
        f"{last[metric]:.1%}, which is more than chance."
        for metric in ("accuracy", "precision", "recall")
        if metric in labelled and last[f"{metric}_high"] < first[f"{metric}_low"]
    ]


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
    lines = [
        f"{subject}{where} is {_interval(last, metric)} by {last['n_labels']:,} labels, where the "
        f"probabilities claim {last[f'expected_{metric}']:.1%}."
        for metric, subject in subjects.items()
    ]
    if positive is not None and last["precision_high"] - last["precision_low"] < 1:
        precision, recall = _interval(last, "precision"), _interval(last, "recall")
        lines.insert(1, f"Its precision is {precision}, and its recall is {recall}.")
    return lines


def _interval(row: "pd.Series[Any]", metric: str) -> str:
    return f"{row[metric]:.1%} ({row[f'{metric}_low']:.1%} to {row[f'{metric}_high']:.1%})"


def _last_run(is_so: "pd.Series[bool]") -> int:
    """For how many of the latest periods something has held."""
    return int(is_so.to_numpy()[::-1].cumprod().sum())


def _since(table: pd.DataFrame, n_periods: int) -> str:
    return f" since {_name(table.index[-n_periods])}" if len(table) > 1 else ""


def _name(period: Any) -> str:
    return f"period {period}" if len(str(period)) < 4 else str(period)

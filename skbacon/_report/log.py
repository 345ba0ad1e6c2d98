"""Say of a log whether to act and why."""

from typing import Any

import numpy as np
import pandas as pd

Verdict = dict[str, Any]
_CHANGES = {"inputs": "The inputs differ from", "priors": "The class shares differ from those of"}


def judge(table: pd.DataFrame, is_adapted: bool, positive: Any) -> Verdict:
    """From `monitor`'s table: the action ("act", "label" or "none"), a headline, and reasons."""
    now, labelled = table.iloc[-1], table[table["n_labels"] > 0]
    what = "the adapted probabilities" if is_adapted else "the model's probabilities"
    has_drifted, reasons = now["drift"] in _CHANGES, []
    drifting = _last_run(table["drift"].isin(_CHANGES))
    if now["alarm"]:
        action, headline = "act", f"Act now: the labels contradict {what}"
        since = _since(table, _last_run(table["alarm"]))
        reasons.append(f"They are {now['cause']}. The alarm is on{since}.")
    elif labelled.empty:
        action, headline = "label", "Label some rows: without labels, a fault can go unseen"
    elif has_drifted and not table["n_labels"].iloc[-drifting:].any():
        action, headline = "label", "Label some rows: the data has changed since the last labels"
    else:
        action, headline = "none", f"No action needed: the labels show no fault in {what}"

    if labelled.empty:
        reasons.append(f"The probabilities claim an accuracy of {now['expected_accuracy']:.1%}.")
    else:
        reasons += _performance(table, labelled, positive)
    if has_drifted:
        reasons.append(f"{_CHANGES[now['drift']]} the calibration rows{_since(table, drifting)}.")
    elif now["drift"] == "none":
        reasons.append("The latest rows look like the calibration rows.")
    if not now["alarm"] and table["alarm"].any():
        reasons.append(f"The alarm was on until {_name(table.index[table['alarm']][-1])}.")
    cure = {
        "act": "Check the labels and the model's inputs. Then calibrate anew on recent labels"
        + (", or retrain the model." if is_adapted else ", or pass --adapt to learn from these."),
        "label": "Pass --choose 100 with --write, and label the rows that it marks.",
        "none": "Serve the adapted probabilities, and go on labelling." if is_adapted else "",
    }[action]
    return {
        "action": action,
        "alarm": bool(now["alarm"]),
        "headline": headline,
        "reasons": reasons,
        "next_step": cure or "Go on labelling a few rows in each period.",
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


def _performance(table: pd.DataFrame, labelled: pd.DataFrame, positive: Any) -> list[str]:
    first, last = labelled.iloc[0], labelled.iloc[-1]
    where = f" in {_name(last.name)}" if len(table) > 1 else ""
    lines = [
        f"Accuracy{where} is {_interval(last, 'accuracy')} by {last['n_labels']:,} labels, where "
        f"the probabilities claim {last['expected_accuracy']:.1%}."
    ]
    if last["accuracy_high"] < first["accuracy_low"]:
        lines.append(f"It has fallen from {_interval(first, 'accuracy')} in {_name(first.name)}.")
    if positive is not None:
        lines.append(
            f"For class {positive}, precision is {_interval(last, 'precision')} and recall is "
            f"{_interval(last, 'recall')}."
        )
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

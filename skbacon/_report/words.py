"""The findings in plain words, for the page and for the terminal."""

import numpy as np
import pandas as pd

from skbacon._report.candidates import GEOMETRIC, LOGIT, TEMPERATURE
from skbacon._report.findings import RAW, Findings

HEADINGS = {
    "accuracy": "Accuracy",
    "log_loss": "Log loss",
    "brier": "Brier",
    "ece": "ECE",
    "ace": "ACE",
    "mce": "MCE",
}
_NAMES = {
    RAW: "the raw model",
    TEMPERATURE: "temperature scaling",
    LOGIT: "LogitCalibrator",
    GEOMETRIC: "GeometricCalibrator",
}
_FAULTS = {
    "overconfident": "they are too sure",
    "underconfident": "they are too modest",
    "class bias": "they favour some classes, most clearly “{label}”",
    "bent": "they are too high in some ranges and too low in others",
}
CHANGES = {"none": "nothing", "priors": "the class shares", "inputs": "the inputs"}


def headline(found: Findings) -> str:
    """What to deploy."""
    name = found["recommended"]
    return "Deploy the model as it is." if name == RAW else f"Deploy {_NAMES.get(name, name)}."


def reasons(found: Findings) -> list[str]:
    """Why, and whether the result passes the test."""
    name, lowest, test = found["recommended"], found["lowest_log_loss"], found["test"]
    lines = [
        f"Against {_NAMES[other]}, its log loss is {_gain(found[key])}."
        for other, key in ((RAW, "gain_over_raw"), (TEMPERATURE, "gain_over_temperature"))
        if other != name
    ]
    if lowest != name:
        lines.append(
            f"With {_NAMES.get(lowest, lowest)} the log loss is {_gain(found['gain_of_lowest'])}. "
            "So the simpler method is recommended."
        )
    if test["passes"]:
        return [
            *lines,
            "It passes the calibration test: its probabilities match the labels as well as chance "
            f"allows (p = {test['pvalue']:.2g}).",
        ]
    own = found["calibrators"][name]
    return [
        *lines,
        f"Its probabilities fail the calibration test (p = {test['pvalue']:.2g}): "
        f"{_FAULTS[test['kind']].format(**test)}. Its confidence is off by {own['ece']:.1%} on "
        f"average, where chance alone would give {own['ece_null']:.1%}.",
    ]


def describe_rows(found: Findings) -> str:
    """The sizes of the problem, in a sentence."""
    classes = f"{len(found['classes']):,} classes"
    n_known, n_scored = found["n_calibration_rows"], found["n_scored_rows"]
    if not found["cross_fitted"]:
        return f"{classes}; calibrated on {n_known:,} rows and scored on {n_scored:,} others."
    scored = "Each was" if n_scored == n_known else f"A random {n_scored:,} were each"
    return f"{classes} and {n_known:,} rows. {scored} scored by a fit that had not seen it."


def describe_adaptation(found: Findings) -> str:
    """What changed in the applied rows, and their expected accuracy."""
    accuracy = found["expected_accuracy"]
    return (
        f"What changed: {CHANGES[found['changed']]} (p = {found['pvalue']:.2g} for drift in the "
        f"inputs). Expected accuracy: {accuracy['value']:.1%} (95% interval "
        f"{accuracy['low']:.1%} to {accuracy['high']:.1%})."
    )


def as_text(found: Findings) -> str:
    """The table, with each estimate above its interval to fit a terminal, and then the verdict."""
    table = pd.DataFrame(found["calibrators"]).T
    short, estimates = table.map("{:.3f}".format), table[list(HEADINGS)].map("{:.4f}".format)
    intervals = pd.DataFrame(
        {key: short[f"{key}_low"] + "-" + short[f"{key}_high"] for key in HEADINGS}
    )
    lines = pd.concat([estimates, intervals.set_axis([""] * len(table))]).rename(columns=HEADINGS)
    interleaved = lines.iloc[np.arange(len(lines)).reshape(2, -1).T.ravel()].to_string()
    footnote = "Under each figure is its 95% interval."
    return "\n".join(
        [describe_rows(found), "", interleaved, "", footnote, "", headline(found), *reasons(found)]
    )


def _gain(gain: Findings) -> str:
    sign = 1 if gain["value"] >= 0 else -1
    low, high = sorted([sign * gain["low"], sign * gain["high"]])
    is_clear = gain["beyond_noise"] or gain["high"] < 0
    return (
        f"{abs(gain['value']):.1%} {'lower' if sign > 0 else 'higher'} (95% interval {low:z.1%} to "
        f"{high:z.1%}), which is {'beyond' if is_clear else 'within'} noise"
    )

"""The findings in plain words, for the page and for the terminal."""

from skbacon._metrics.audit.findings import PREDICTED
from skbacon._report import tables
from skbacon._report.compare import CANDIDATE, GEOMETRIC, LOGIT, SUBGROUP, TEMPERATURE
from skbacon._report.findings import LEVEL, MARGIN, RAW, Findings
from skbacon._report.tables import printable

_NAMES = {
    RAW: "the raw model",
    TEMPERATURE: "temperature scaling",
    LOGIT: "LogitCalibrator",
    GEOMETRIC: "GeometricCalibrator",
    SUBGROUP: "SubgroupCalibrator",
    CANDIDATE: "CandidateCalibrator",
}
_FAULTS = {
    "overconfident": "they are too sure",
    "underconfident": "they are too modest",
    "class bias": "they favour some classes, most clearly “{label}”",
    "bent": "they are too high in some ranges and too low in others",
}
# What a figure says of the risks if its interval lies under 1, and if it lies above.
_FAULTS_OF_RISKS = {
    "observed_expected": ("too high on average", "too low on average"),
    "slope": ("too extreme", "too close together"),
}
# What to do about a failing subgroup.
_ADVICE_BEFORE_ADJUSTING = (
    "Where it is lawful to use those columns, --adjust-for tries a correction, which is kept only "
    "if these rows show that it helps."
)
_ADVICE_AFTER_ADJUSTING = (
    "The columns of --adjust-for did not mend this. Treat that subgroup with care, and calibrate "
    "on more rows or retrain the model."
)
CHANGES = {"none": "nothing", "priors": "the class shares", "inputs": "the inputs"}


def describe_events(found: Findings) -> str:
    """Of two classes, how often the positive one occurred and how often that was expected."""
    risk = found["risk"]
    n_rows = found["n_scored_rows"]
    return (
        f"“{printable(risk['label'])}” occurred in {risk['observed']:,} of {n_rows:,} rows "
        f"({risk['observed'] / n_rows:.2%}). The raw model expected {risk['expected'][RAW]:,.0f}."
    )


def headline(found: Findings) -> str:
    """What to deploy."""
    name = found["recommended"]
    n_failing = len(_failing(found))
    advice = "Deploy the model as it is" if name == RAW else f"Deploy {_NAMES.get(name, name)}"
    if n_failing:
        return f"{advice}, but it is off in {_count(n_failing, 'subgroup')}."
    return advice + ("." if found["test"]["passes"] else ", but it fails the calibration test.")


def reasons(found: Findings) -> list[str]:
    """Why, and whether the result passes the test. A subgroup that fails comes first."""
    name = found["recommended"]
    lowest = found["lowest_log_loss"]
    failing = _failing(found)
    lines = [_describe_subgroup(found, failing[0])] if failing else []
    if found["calibrators"][RAW]["accuracy"] == 1:
        lines.append(
            "The raw model is right on every row, as on rows that it was trained on. If it was, "
            "none of this holds: use held-out rows."
        )
    for other, key in (RAW, "gain_over_raw"), (TEMPERATURE, "gain_over_temperature"):
        if other != name and key in found:
            lines.append(f"Against {_NAMES[other]}, its log loss is {_gain(found[key])}.")
    outweighed = [_NAMES.get(each, each) for each in found["outweighed"]]
    if outweighed:
        lines.append(
            f"These rows cannot prove a gain over {' or '.join(outweighed)}, but one of over "
            f"{MARGIN:.0%} is too much to give up."
        )
    simpler = [_NAMES.get(each, each) for each in found["passed_over"]]
    if simpler:
        lines.append(
            f"The tests find errors in {' and '.join(simpler)}, so the choice is "
            f"{_NAMES.get(name, name)}."
        )
    lines.append(_describe_test(found))
    if lowest != name:  # Last, so that "it" is always the recommended method.
        gain = _gain(found["gain_of_lowest"])
        line = f"With {_NAMES.get(lowest, lowest)} the log loss is {gain}."
        order = list(found["calibrators"])
        if order.index(name) < order.index(lowest):
            line += " So the simpler method is recommended."
        lines.append(line)
    return lines


def describe_audit(found: Findings) -> str:
    """What the search for subgroups covered and found."""
    if "subgroups" not in found:
        if "is_from_python" in found:
            return "No subgroup was audited. For that, use audit_subgroups."
        return "No subgroup was audited. Name a table's other columns with --by."
    if not found["subgroups"]:
        return "There are too few rows to audit a subgroup."
    audit = found["audit"]
    names = ", ".join(f"“{printable(name)}”" for name in audit["columns"])
    scope = f"Audited by {names}, in subgroups of {audit['min_rows']} rows or more."
    scope += _describe_untested(found)
    if not _has_tested(found):
        return f"{scope} So only all the rows together were tested."
    if not _failing(found):
        return f"{scope} No tested subgroup is off beyond chance. These come closest."
    return f"{scope} These subgroups are off beyond chance, allowing for the whole search."


def describe_rows(found: Findings) -> str:
    """The sizes of the problem, in a sentence."""
    classes = f"{len(found['classes']):,} classes"
    n_known = found["n_calibration_rows"]
    n_scored = found["n_scored_rows"]
    if not found["cross_fitted"]:
        return f"{classes}; calibrated on {n_known:,} rows and scored on {n_scored:,} others."
    scored = "Each was" if n_scored == n_known else f"A random {n_scored:,} were each"
    return f"{classes} and {n_known:,} rows. {scored} scored by a fit that had not seen it."


def describe_adaptation(found: Findings) -> str:
    """What changed in the applied rows, and their expected accuracy."""
    accuracy = found["expected_accuracy"]
    changed = found["changed"]
    pvalue = found["priors_pvalue" if changed == "priors" else "pvalue"]
    test = "that shows without labels" if changed == "none" else f"(p = {pvalue:.2g})"
    return (
        f"What changed: {CHANGES[changed]} {test}. Expected accuracy: {accuracy['value']:.1%} "
        f"(95% interval {accuracy['low']:.1%} to {accuracy['high']:.1%})."
    )


def as_text(found: Findings) -> str:
    """The tables, and then the verdict, where a terminal leaves it in view."""
    risk = found.get("risk")
    opening = describe_rows(found)
    if risk:
        opening = f"{describe_events(found)}\n{opening}"
    parts = [opening, "Under each estimate is its 95% interval."]
    if risk and risk["summary"]:
        parts.append(tables.figures(risk).as_text())
    if risk or "subgroups" in found:
        parts.append(describe_audit(found))
    if found.get("subgroups"):
        parts.append(tables.subgroups(found["subgroups"]).as_text())
    if risk and risk["thresholds"]:
        parts.append(f"What a threshold on the risk catches and costs ({found['recommended']}):")
        parts.append(tables.thresholds(risk, found["n_scored_rows"]).as_text())
    parts.append(tables.methods(found).as_text())
    parts.append("\n".join([headline(found), *reasons(found)]))
    return "\n\n".join(parts)


def _failing(found: Findings) -> list[Findings]:
    return [each for each in found.get("subgroups", ()) if each["fails"]]


def _has_tested(found: Findings) -> bool:
    """Whether the audit tested any subgroup."""
    untested = found.get("audit", {}).get("untested_rows", {})
    return any(count < found["n_scored_rows"] for count in untested.values())


def _describe_untested(found: Findings) -> str:
    untested = found.get("audit", {}).get("untested_rows", {})
    parts = [f"{_count(n, 'row')} of “{printable(name)}”" for name, n in untested.items() if n]
    return f" Not tested, as their values are too rare: {', '.join(parts)}." if parts else ""


def _describe_subgroup(found: Findings, row: Findings) -> str:
    label = found["risk"]["label"] if "risk" in found else row["label"]
    event = "the prediction was right" if label == PREDICTED else f"“{printable(label)}” occurred"
    has_adjusted = SUBGROUP in found["calibrators"]
    advice = _ADVICE_AFTER_ADJUSTING if has_adjusted else _ADVICE_BEFORE_ADJUSTING
    return (
        f"The worst is “{printable(row['subgroup'])}”: {event} in {row['observed']:,} of its "
        f"{row['n_rows']:,} rows, where {row['expected']:,.1f} were expected. {advice}"
    )


def _describe_test(found: Findings) -> str:
    test = found["test"]
    p = f"(p = {test['pvalue']:.2g})"
    metrics = found["calibrators"][found["recommended"]]
    if test["passes"]:
        scope = "and no tested subgroup fails" if _has_tested(found) else "over all rows together"
        return (
            "It passes the calibration test: its probabilities match the labels as well as chance "
            f"allows {p}, {scope}.{_describe_untested(found)}"
        )
    if test["pvalue"] > LEVEL:
        return f"A test of all rows together does not show these errors {p}."
    if "risk" in found:
        return (
            f"Its risks fail the calibration test {p}{_describe_faults(found)}. They are off by "
            f"{100 * metrics['ece_positive']:.2g} percentage points on average."
        )
    return (
        f"Its probabilities fail the calibration test {p}: "
        f"{_FAULTS[test['kind']].format(label=printable(test['label']))}. Its confidence is off by "
        f"{metrics['ece']:.1%} on average, where chance alone would give {metrics['ece_null']:.1%}."
    )


def _describe_faults(found: Findings) -> str:
    """How the risks are off, as far as the table of their figures shows it."""
    figures = found["risk"]["summary"].get(found["recommended"], {})
    faults = []
    for key, row in figures.items():
        if key in _FAULTS_OF_RISKS and None not in row.values():
            if_under, if_above = _FAULTS_OF_RISKS[key]
            if row["low"] > 1:
                faults.append(if_above)
            elif row["high"] < 1:
                faults.append(if_under)
    if faults:
        return f": they are {' and '.join(faults)}"
    return f": {_FAULTS['bent']}" if found["test"]["kind"] == "bent" else ""


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}" if number == 1 else f"{number:,} {noun}s"


def _gain(gain: Findings) -> str:
    sign = 1 if gain["value"] >= 0 else -1
    low, high = sorted([sign * gain["low"], sign * gain["high"]])
    is_clear = gain["beyond_noise"] or gain["high"] < 0
    return (
        f"{abs(gain['value']):.1%} {'lower' if sign > 0 else 'higher'} (95% interval {low:z.1%} to "
        f"{high:z.1%}), which is {'beyond' if is_clear else 'within'} noise"
    )

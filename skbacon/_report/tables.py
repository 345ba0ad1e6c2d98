"""The findings as tables of text, for the page and for the terminal."""

from typing import NamedTuple

from skbacon._report.findings import Findings

# The title and the decimals of each figure of `risk_summary`.
_FIGURES = {
    "observed_expected": ("Observed / expected", 2),
    "intercept": ("Calibration intercept", 2),
    "slope": ("Calibration slope", 2),
    "auc": ("AUC", 3),
    "brier": ("Brier score", 4),
    "miscalibration": ("Miscalibration", 4),
    "discrimination": ("Discrimination", 4),
    "uncertainty": ("Uncertainty", 4),
}
_METRICS = {
    "accuracy": "Accuracy",
    "log_loss": "Log loss",
    "brier": "Brier",
    "ece": "ECE",
    "ace": "ACE",
    "mce": "MCE",
}
_NO_FIGURE = "-"
# In a terminal, a longer name of a row gets a line of its own.
_MAX_NAME_WIDTH = 24


class Cell(NamedTuple):
    """A figure, and what stands under it."""

    text: str
    interval: str = ""


class TextTable(NamedTuple):
    """A table of formatted figures. The first cell of a row names it."""

    header: list[str]
    rows: list[list[Cell]]

    def as_text(self) -> str:
        """With each interval under its figure, to fit a terminal."""
        lines = [self.header]
        for row in self.rows:
            texts = [cell.text for cell in row]
            intervals = [cell.interval for cell in row]
            lines += [line for line in (texts, intervals) if any(line)]
        name_width, *widths = (max(map(len, column)) for column in zip(*lines, strict=True))
        name_width = min(name_width, _MAX_NAME_WIDTH)
        text = []
        for name, *cells in lines:
            if len(name) > name_width:
                text.append(name)
                name = ""
            line = "  ".join([name.ljust(name_width), *map(str.rjust, cells, widths)])
            text.append(line.rstrip())
        return "\n".join(text)


def methods(found: Findings) -> TextTable:
    """Each calibrator's metrics. With two classes, only the log loss."""
    keys = ["log_loss"] if "risk" in found else list(_METRICS)
    table = TextTable(["", *(_METRICS[key] for key in keys)], [])
    for name, row in found["calibrators"].items():
        cells = [
            Cell(f"{row[key]:.4f}", f"{row[key + '_low']:.3f}-{row[key + '_high']:.3f}")
            for key in keys
        ]
        table.rows.append([Cell(name), *cells])
    return table


def figures(risk: Findings) -> TextTable:
    """`risk_summary` of the raw and the recommended risks."""
    summaries = risk["summary"].values()
    rows = [
        [Cell(name), *(_with_interval(decimals, *each[key].values()) for each in summaries)]
        for key, (name, decimals) in _FIGURES.items()
    ]
    return TextTable(["", *risk["summary"]], rows)


def thresholds(risk: Findings, n_rows: int) -> TextTable:
    """What each threshold catches and costs."""
    header = ["To catch", "Flag from", "Rows flagged", "Events caught", "False alarms a catch"]
    table = TextTable(header, [])
    for row in risk["thresholds"]:
        flagged = row["flagged"]
        caught = row["caught"]
        cells = [
            Cell(str(row["threshold"])),
            Cell(f"{flagged:,}", f"{flagged / n_rows:.1%}"),
            Cell(f"{caught:,}", f"{caught / risk['observed']:.1%}"),
            Cell(f"{(flagged - caught) / caught:,.1f}"),
        ]
        if row["threshold"] is None:
            cells = [
                Cell(_NO_FIGURE, f"needs {row['events_needed']} events"),
                *[Cell(_NO_FIGURE)] * 3,
            ]
        table.rows.append([Cell(f"{row['min_recall']:.0%}"), *cells])
    return table


def subgroups(found: list[Findings]) -> TextTable:
    """The events in each subgroup against those that were expected."""
    rows = [
        [
            Cell(printable(row["subgroup"]), printable(row.get("label", ""))),
            Cell(f"{row['observed']:,}", f"of {row['n_rows']:,}"),
            Cell(f"{row['expected']:,.1f}"),
            _with_interval(2, row["ratio"], row["ratio_low"], row["ratio_high"]),
            Cell(p_value(row["p_value"]), "fails" if row["fails"] else ""),
        ]
        for row in found
    ]
    return TextTable(["Subgroup", "Observed", "Expected", "Ratio", "p"], rows)


def p_value(value: float) -> str:
    """Two significant digits, or a bound for a very small one."""
    return f"{value:.2g}" if value >= 1e-4 else "<0.0001"


def printable(text: object) -> str:
    """A user's text without the control characters that a terminal would act on."""
    return "".join(char if char.isprintable() else " " for char in str(text))


def _with_interval(places: int, value: float | None, low: float | None, high: float | None) -> Cell:
    if value is None or low is None or high is None:
        return Cell(_NO_FIGURE)
    return Cell(f"{value:z.{places}f}", f"{low:z.{places}f} to {high:z.{places}f}")

"""The findings as tables of text, for the page and for the terminal."""

from typing import NamedTuple

from skbacon._report.risk_findings import Findings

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
_NONE, _LONGEST_NAME = "-", 24


class Cell(NamedTuple):
    """A figure, and what stands under it."""

    text: str
    interval: str = ""


class Table(NamedTuple):
    """The first cell of a row names it."""

    header: list[str]
    rows: list[list[Cell]]

    def as_text(self) -> str:
        """With each interval under its figure, to fit a terminal."""
        lines = [self.header.copy()]
        for row in self.rows:
            lines += [list(each) for each in zip(*row, strict=True) if any(each)]
        first, *widths = (max(map(len, column)) for column in zip(*lines, strict=True))
        first = min(first, _LONGEST_NAME)
        for line in lines:  # A longer name gets a line of its own.
            line[0] += ("\n" + " " * first) * (len(line[0]) > first)
        return "\n".join(
            "  ".join([name.ljust(first), *map(str.rjust, cells, widths)]).rstrip()
            for name, *cells in lines
        )


def methods(found: Findings) -> Table:
    """Each calibrator's metrics. With two classes, none that is about the likelier class."""
    keys = ["log_loss"] if "risk" in found else list(_METRICS)
    table = Table(["", *(_METRICS[key] for key in keys)], [])
    for name, row in found["calibrators"].items():
        ends = ("{:.3f}-{:.3f}".format(row[f"{key}_low"], row[f"{key}_high"]) for key in keys)
        cells = (Cell(f"{row[key]:.4f}", each) for key, each in zip(keys, ends, strict=True))
        table.rows.append([Cell(name), *cells])
    return table


def figures(risk: Findings) -> Table:
    """`risk_summary` of the raw and the recommended risks."""
    summaries = risk["summary"].values()
    rows = [
        [Cell(name), *(_with_interval(decimals, *each[key].values()) for each in summaries)]
        for key, (name, decimals) in _FIGURES.items()
    ]
    return Table(["", *risk["summary"]], rows)


def thresholds(risk: Findings, n_rows: int) -> Table:
    """What each threshold catches and costs."""
    header = ["To catch", "Flag from", "Rows flagged", "Events caught", "False alarms a catch"]
    table = Table(header, [])
    for row in risk["thresholds"]:
        flagged, caught = row["flagged"], row["caught"]
        cells = [
            Cell(f"{row['threshold'] or 0:.3g}"),
            Cell(f"{flagged:,}", f"{flagged / n_rows:.1%}"),
            Cell(f"{caught:,}", f"{caught / risk['observed']:.1%}"),
            Cell(f"{(flagged - caught) / caught:,.1f}"),
        ]
        if row["threshold"] is None:
            cells = [Cell(_NONE, f"needs {row['events_needed']} events"), *[Cell(_NONE)] * 3]
        table.rows.append([Cell(f"{row['min_recall']:.0%}"), *cells])
    return table


def subgroups(found: list[Findings]) -> Table:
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
    return Table(["Subgroup", "Observed", "Expected", "Ratio", "p"], rows)


def p_value(value: float) -> str:
    """Two digits, down to where they would mean nothing."""
    return f"{value:.2g}" if value >= 1e-4 else "<0.0001"


def printable(text: object) -> str:
    """A user's text without the control characters that a terminal would act on."""
    return "".join(char if char.isprintable() else " " for char in str(text))


def _with_interval(places: int, value: float | None, low: float | None, high: float | None) -> Cell:
    if value is None or low is None or high is None:
        return Cell(_NONE)
    return Cell(f"{value:z.{places}f}", f"{low:z.{places}f} to {high:z.{places}f}")

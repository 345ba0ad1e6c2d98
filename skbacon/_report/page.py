"""The findings as one HTML page that needs no network."""

from functools import partial
from typing import Any

import pandas as pd
from matplotlib.axes import Axes

from skbacon._metrics.curves import usual_thresholds
from skbacon._metrics.events import read_events
from skbacon._plots.angles import AngleDisplay
from skbacon._plots.decision_curve import DecisionCurveDisplay
from skbacon._plots.reliability import ReliabilityDisplay
from skbacon._plots.risk import RiskCoverageDisplay
from skbacon._plots.subgroups import SubgroupDisplay
from skbacon._report import tables, words
from skbacon._report.findings import RAW, Comparison, Findings
from skbacon._report.rendering import Image, image, render


def as_html(title: str, found: Findings, comparison: Comparison) -> str:
    """The report."""
    forecasts = {name: comparison.forecasts[name] for name in (RAW, found["recommended"])}
    labels = forecasts[RAW].labels
    y = labels[forecasts[RAW].truth]

    def draw(display: Any, name: str, ax: Axes, **options: Any) -> None:
        display.from_predictions(
            y, forecasts[name].proba, labels=labels, name=name, ax=ax, **options
        )

    def apart(**options: Any) -> list[Image]:
        one = partial(draw, ReliabilityDisplay, **options)
        return [image(partial(one, name), f"Reliability of {name}", (4, 4.6)) for name in forecasts]

    def together(display: Any, description: str, **options: Any) -> list[Image]:
        def both(ax: Axes) -> None:
            for name in forecasts:
                draw(display, name, ax, **options)

        return [image(both, description, (4, 3.5))]

    if "risk" in found:
        template, positive = "two_classes.html", found["risk"]["label"]
        events = read_events(
            y, forecasts[found["recommended"]].proba, labels=labels, pos_label=positive
        )
        options = {"pos_label": positive, "thresholds": usual_thresholds(events)}
        images = {
            "smooth": apart(kind="smooth", pos_label=positive),
            "benefit": together(DecisionCurveDisplay, "Net benefit", **options),
        }
    else:
        template = "more_classes.html"
        images = {
            "fixed": apart(kind="fixed"),
            "adaptive": apart(kind="adaptive"),
            "risk": together(RiskCoverageDisplay, "Error against the share of rows accepted"),
        }
    images |= {"angles": _angles(comparison, y), "subgroups": _subgroups(found)}
    return render(template, title=title, found=found, words=words, tables=tables, images=images)


def _subgroups(found: Findings) -> list[Image]:
    if not (rows := found.get("subgroups")):
        return []
    display, size = SubgroupDisplay(pd.DataFrame(rows)), (4, 1.3 + 0.55 * len(rows))
    return [image(display.plot, "Observed over expected in each subgroup", size)]


def _angles(comparison: Comparison, y: Any) -> list[Image]:
    """Of the hardest, a middling and the easiest class that has rows."""
    if (bacon := comparison.models.get("BACON")) is None:
        return []
    raw = comparison.forecasts[RAW]
    accuracy = pd.Series(raw.predicted == raw.truth).groupby(raw.truth).mean().sort_values()
    nodes = raw.labels[accuracy.index[sorted({0, len(accuracy) // 2, len(accuracy) - 1})]]
    draw = partial(
        AngleDisplay.from_estimator, bacon, comparison.source.input_of(bacon, comparison.X), y
    )
    return [image(partial(draw, node=node), f"Angles of {node}", (4, 3.3)) for node in nodes]

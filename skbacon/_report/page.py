"""The findings as one HTML page that needs no network."""

from functools import partial
from typing import Any

import pandas as pd
from matplotlib.axes import Axes

from skbacon._plots.angles import AngleDisplay
from skbacon._plots.reliability import ReliabilityDisplay
from skbacon._plots.risk import RiskCoverageDisplay
from skbacon._report import words
from skbacon._report.findings import RAW, Comparison, Findings
from skbacon._report.rendering import Image, image, render


def as_html(title: str, found: Findings, comparison: Comparison) -> str:
    """The report."""
    names = dict.fromkeys([RAW, found["recommended"]])
    forecasts = {name: comparison.forecasts[name] for name in names}
    labels = forecasts[RAW].labels
    y = labels[forecasts[RAW].truth]

    def diagrams(kind: str, **options: Any) -> list[Image]:
        draw = partial(ReliabilityDisplay.from_predictions, y, labels=labels, kind=kind, **options)
        return [
            image(partial(draw, each.proba, name=name), f"Reliability of {name}", (4, 4.3))
            for name, each in forecasts.items()
        ]

    def risk_curves(ax: Axes) -> None:
        for name, each in forecasts.items():
            RiskCoverageDisplay.from_predictions(y, each.proba, labels=labels, name=name, ax=ax)

    return render(
        "page.html",
        title=title,
        found=found,
        words=words,
        fixed=diagrams("fixed"),
        adaptive=diagrams("adaptive"),
        risk=image(risk_curves, "Error against the share of rows accepted", (4.4, 3.3)),
        angles=_angles(comparison, y),
    )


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
    return [image(partial(draw, node=node), f"Angles of {node}", (4, 3.1)) for node in nodes]

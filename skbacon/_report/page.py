"""The findings as one HTML page that needs no network."""

import base64
import io
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jinja2
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from skbacon._plots.angles import AngleDisplay
from skbacon._plots.reliability import ReliabilityDisplay
from skbacon._plots.risk import RiskCoverageDisplay
from skbacon._report import words
from skbacon._report.findings import RAW, Comparison, Findings

_DOTS_PER_INCH = 130


class _Image(NamedTuple):
    description: str
    source: str


def as_html(title: str, found: Findings, comparison: Comparison) -> str:
    """The report."""
    names = dict.fromkeys([RAW, found["recommended"]])
    forecasts = {name: comparison.forecasts[name] for name in names}
    labels = forecasts[RAW].labels
    y = labels[forecasts[RAW].truth]

    def diagrams(kind: str, **options: Any) -> list[_Image]:
        draw = partial(ReliabilityDisplay.from_predictions, y, labels=labels, kind=kind, **options)
        return [
            _image(partial(draw, each.proba, name=name), f"Reliability of {name}", (4, 4.3))
            for name, each in forecasts.items()
        ]

    def risk_curves(ax: Axes) -> None:
        for name, each in forecasts.items():
            RiskCoverageDisplay.from_predictions(y, each.proba, labels=labels, name=name, ax=ax)

    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("skbacon", "_report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
    )
    return templates.get_template("page.html").render(
        title=title,
        found=found,
        words=words,
        fixed=diagrams("fixed"),
        adaptive=diagrams("adaptive"),
        risk=_image(risk_curves, "Error against the share of rows accepted", (4.4, 3.3)),
        angles=_angles(comparison, y),
    )


def _angles(comparison: Comparison, y: Any) -> list[_Image]:
    """Of the hardest, a middling and the easiest class that has rows."""
    if (bacon := comparison.models.get("BACON")) is None:
        return []
    raw = comparison.forecasts[RAW]
    accuracy = pd.Series(raw.predicted == raw.truth).groupby(raw.truth).mean().sort_values()
    nodes = raw.labels[accuracy.index[sorted({0, len(accuracy) // 2, len(accuracy) - 1})]]
    draw = partial(
        AngleDisplay.from_estimator, bacon, comparison.source.input_of(bacon, comparison.X), y
    )
    return [_image(partial(draw, node=node), f"Angles of {node}", (4, 3.1)) for node in nodes]


def _image(draw: Callable[..., object], description: str, size: tuple[float, float]) -> _Image:
    figure, png = Figure(size, layout="constrained"), io.BytesIO()
    draw(ax=figure.subplots())
    figure.savefig(png, format="png", dpi=_DOTS_PER_INCH)
    return _Image(description, "data:image/png;base64," + base64.b64encode(png.getvalue()).decode())

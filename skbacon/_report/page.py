"""The reports on calibrators and on a log, each as one HTML page that needs no network."""

import base64
import io
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jinja2
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure

from skbacon import (
    AngleDisplay,
    DecisionCurveDisplay,
    MonitorDisplay,
    ReliabilityDisplay,
    RiskCoverageDisplay,
    SubgroupDisplay,
)
from skbacon._metrics.events import read_events, usual_thresholds
from skbacon._report import tables, words
from skbacon._report.findings import RAW, Comparison, Findings

_DOTS_PER_INCH = 130
# A longer list of periods or rows is no use to a reader. The written file and the JSON have all.
_MAX_LISTED = 200


class Image(NamedTuple):
    """A plot, as the `plots` macro takes it."""

    description: str
    source: str


def as_html(title: str, found: Findings, comparison: Comparison) -> str:
    """The report on calibrators."""
    forecasts = {name: comparison.forecasts[name] for name in (RAW, found["recommended"])}
    labels = forecasts[RAW].labels
    y = labels[forecasts[RAW].truth]

    def draw(display: Any, name: str, ax: Axes, **options: Any) -> None:
        display.from_predictions(
            y, forecasts[name].proba, labels=labels, name=name, ax=ax, **options
        )

    def one_plot_each(**options: Any) -> list[Image]:
        one = partial(draw, ReliabilityDisplay, **options)
        return [
            _embed(partial(one, name), f"Reliability of {name}", (4, 4.6)) for name in forecasts
        ]

    def one_plot_for_both(display: Any, description: str, **options: Any) -> list[Image]:
        def both(ax: Axes) -> None:
            for name in forecasts:
                draw(display, name, ax, **options)

        return [_embed(both, description, (4, 3.5))]

    if "risk" in found:
        template = "two_classes.html"
        positive = found["risk"]["label"]
        proba = forecasts[found["recommended"]].proba
        events = read_events(y, proba, labels=labels, pos_label=positive)
        options = {"pos_label": positive, "thresholds": usual_thresholds(events)}
        images = {
            "smooth": one_plot_each(kind="smooth", pos_label=positive),
            "benefit": one_plot_for_both(DecisionCurveDisplay, "Net benefit", **options),
        }
    else:
        template = "more_classes.html"
        images = {
            "fixed": one_plot_each(kind="fixed"),
            "adaptive": one_plot_each(kind="adaptive"),
            "risk": one_plot_for_both(
                RiskCoverageDisplay, "Error against the share of rows accepted"
            ),
        }
    images["angles"] = _angle_plots(comparison, y)
    images["subgroups"] = _subgroup_plots(found)
    return _render(template, title=title, found=found, words=words, tables=tables, images=images)


def _subgroup_plots(found: Findings) -> list[Image]:
    subgroups = found.get("subgroups")
    if not subgroups:
        return []
    display = SubgroupDisplay(pd.DataFrame(subgroups))
    size = (4, 1.3 + 0.55 * len(subgroups))
    return [_embed(display.plot, "Observed over expected in each subgroup", size)]


def _angle_plots(comparison: Comparison, y: Any) -> list[Image]:
    """Of the hardest, a middling and the easiest class that has rows."""
    bacon = comparison.models.get("BACON")
    if bacon is None:
        return []
    raw = comparison.forecasts[RAW]
    accuracy = pd.Series(raw.predicted == raw.truth).groupby(raw.truth).mean().sort_values()
    nodes = raw.labels[accuracy.index[sorted({0, len(accuracy) // 2, len(accuracy) - 1})]]
    X = comparison.input_format.input_of(bacon, comparison.X)
    draw = partial(AngleDisplay.from_estimator, bacon, X, y)
    return [_embed(partial(draw, node=node), f"Angles of {node}", (4, 3.3)) for node in nodes]


def log_as_html(title: str, table: pd.DataFrame, found: Findings) -> str:
    """The report on a log, from `monitor`'s table."""
    names = "error", "coverage", "prevalence", "precision", "recall", "accuracy"
    metrics = [name for name in names if name in table]
    if table["n_labels"].any():
        drawn = [*metrics, "log_loss"][:4]
    else:
        drawn = [name for name in metrics if f"expected_{name}" in table]
    images = []
    for metric in drawn:
        description = f"The {metric.replace('_', ' ')} in each period"
        images.append(_embed(MonitorDisplay(table, metric=metric).plot, description, (4.8, 3.2)))
    return _render(
        "log.html", title=title, metrics=metrics, images=images, max_listed=_MAX_LISTED, **found
    )


def _render(template: str, **values: Any) -> str:
    """Fill a template of this folder. Every value is escaped."""
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("skbacon", "_report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
    )
    return templates.get_template(template).render(**values)


def _embed(draw: Callable[..., object], description: str, size: tuple[float, float]) -> Image:
    """Call `draw(ax=...)` on a figure of `size` inches, and encode that as a data URL."""
    figure = Figure(size, _DOTS_PER_INCH, layout="constrained")
    draw(ax=figure.subplots())
    png = io.BytesIO()
    # savefig would draw everything twice.
    FigureCanvasAgg(figure).print_png(png)  # type: ignore[no-untyped-call]
    return Image(description, "data:image/png;base64," + base64.b64encode(png.getvalue()).decode())

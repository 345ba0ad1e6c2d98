"""The reports on calibrators and on a log, each as one HTML page that needs no network."""

import base64
import io
from collections.abc import Callable, Sequence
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
from skbacon._plots.drawing import plain
from skbacon._report import tables, words
from skbacon._report.diagrams import Diagrams
from skbacon._report.findings import RAW, Comparison, Findings

_DOTS_PER_INCH = 130
# A longer list of periods or rows is no use to a reader. The written file and the JSON have all.
_MAX_LISTED = 200


class Image(NamedTuple):
    """A plot, as the `plots` macro takes it."""

    description: str
    source: str


def as_html(title: str, found: Findings, diagrams: Diagrams, angles: Sequence[Image] = ()) -> str:
    """The report on calibrators."""

    def benefits(ax: Axes) -> None:
        for name, own in diagrams.items():
            table = pd.DataFrame(own["benefit"])
            DecisionCurveDisplay(table, name=name, label=found["risk"]["label"]).plot(ax=ax)

    def risks(ax: Axes) -> None:
        for name, own in diagrams.items():
            RiskCoverageDisplay(**own["risk"], name=name).plot(ax=ax)

    if "risk" in found:
        template = "two_classes.html"
        images = {
            "smooth": _reliability_plots(found, diagrams, "smooth"),
            "benefit": [_embed(benefits, "Net benefit", (4, 3.5))],
        }
    else:
        template = "more_classes.html"
        images = {
            "fixed": _reliability_plots(found, diagrams, "fixed"),
            "adaptive": _reliability_plots(found, diagrams, "adaptive"),
            "risk": [_embed(risks, "Error against the share of rows accepted", (4, 3.5))],
        }
    images["angles"] = list(angles)
    images["subgroups"] = _subgroup_plots(found)
    return _render(template, title=title, found=found, words=words, tables=tables, images=images)


def as_notebook_html(found: Findings, diagrams: Diagrams) -> str:
    """The verdict, and the reliability before and after, as a part of a page."""
    images = _reliability_plots(found, diagrams, "smooth" if "risk" in found else "fixed")
    return _render("notebook.html", found=found, words=words, images=images)


def _reliability_plots(found: Findings, diagrams: Diagrams, kind: str) -> list[Image]:
    def draw(name: str, table: pd.DataFrame, ax: Axes) -> None:
        if kind == "smooth":
            about = {"label": found["risk"]["label"], "histogram": diagrams[name]["histogram"]}
            ReliabilityDisplay(table, name=name, **about).plot(ax=ax)
            return
        ReliabilityDisplay(table, name=name).plot(ax=ax)
        # Thin bins are not drawn, but they count in the error.
        metric = "ece" if kind == "fixed" else "ace"
        error = found["calibrators"][name][metric]
        # set_title would also undo the room that was left for the legend.
        ax.title.set_text(f"{plain(name)}: {metric.upper()} {error:.3f}")

    bins = {name: pd.DataFrame(own[kind]) for name, own in diagrams.items()}
    return [
        _embed(partial(draw, name, table), f"Reliability of {name}", (4, 4.6))
        for name, table in bins.items()
        if len(table)
    ]


def _subgroup_plots(found: Findings) -> list[Image]:
    subgroups = found.get("subgroups")
    if not subgroups:
        return []
    display = SubgroupDisplay(pd.DataFrame(subgroups))
    size = (4, 1.3 + 0.55 * len(subgroups))
    return [_embed(display.plot, "Observed over expected in each subgroup", size)]


def angle_plots(comparison: Comparison) -> list[Image]:
    """Of the hardest, a middling and the easiest class that has rows."""
    bacon = comparison.models.get("BACON")
    if bacon is None:
        return []
    raw = comparison.forecasts[RAW]
    accuracy = pd.Series(raw.predicted == raw.truth).groupby(raw.truth).mean().sort_values()
    nodes = raw.labels[accuracy.index[sorted({0, len(accuracy) // 2, len(accuracy) - 1})]]
    X = comparison.input_format.input_of(bacon, comparison.X)
    draw = partial(AngleDisplay.from_estimator, bacon, X, raw.labels[raw.truth])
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

"""Fill a page's template, and embed its plots so that it needs no network."""

import base64
import io
from collections.abc import Callable
from typing import Any, NamedTuple

import jinja2
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure

_DOTS_PER_INCH = 130


class Image(NamedTuple):
    """A plot, as the `plots` macro takes it."""

    description: str
    source: str


def render(template: str, **values: Any) -> str:
    """Fill a template of this folder. Every value is escaped."""
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("skbacon", "_report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
    )
    return templates.get_template(template).render(**values)


def image(draw: Callable[..., object], description: str, size: tuple[float, float]) -> Image:
    """Call `draw(ax=...)` on a figure of `size` inches."""
    figure, png = Figure(size, _DOTS_PER_INCH, layout="constrained"), io.BytesIO()
    draw(ax=figure.subplots())
    # savefig would draw everything twice.
    FigureCanvasAgg(figure).print_png(png)  # type: ignore[no-untyped-call]
    return Image(description, "data:image/png;base64," + base64.b64encode(png.getvalue()).decode())

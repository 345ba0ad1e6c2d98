"""The comparison as text, and as one self-contained HTML page."""

import base64
import io
import json
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from html import escape
from importlib.resources import files
from string import Template
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from skbacon._io.vectors import DecisionVectors
from skbacon._metrics.forecast import Forecast
from skbacon._report.angles import AngleDisplay
from skbacon._report.reliability import ReliabilityDisplay

_HEADINGS = {
    "accuracy": "Accuracy",
    "log_loss": "Log loss",
    "brier": "Brier",
    "ece": "ECE",
    "ace": "ACE",
    "mce": "MCE",
}


def describe(data: DecisionVectors) -> str:
    """The sizes of the problem, in a sentence."""
    n_classes, width = data.output_layer.weight.shape
    return (
        f"{n_classes:,} classes and {width:,} features; calibrated on "
        f"{len(data.val_labels):,} rows and scored on {len(data.test_labels):,} others."
    )


def as_text(table: pd.DataFrame) -> str:
    """Each estimate above its interval, to fit a terminal."""
    estimates, intervals = _cells(table)
    lines = pd.concat([estimates, intervals.set_axis([""] * len(table))], ignore_index=False)
    interleaved = np.arange(len(lines)).reshape(2, -1).T.ravel()
    return lines.iloc[interleaved].rename_axis(None).to_string()


def as_html(
    title: str,
    data: DecisionVectors,
    models: Mapping[str, Any],
    forecasts: Mapping[str, Forecast],
    table: pd.DataFrame,
    notes: Iterable[str],
) -> str:
    """The report. `models` holds a "BACON" and a "Geometric" fitted on class names."""
    names = forecasts["Softmax"].labels
    truth = forecasts["Softmax"].truth

    def diagrams(kind: str) -> str:
        draw = partial(ReliabilityDisplay.from_predictions, names[truth], labels=names, kind=kind)
        return "".join(
            _image(partial(draw, each.proba, name=name), f"Reliability of {name}", (4, 4.3))
            for name, each in forecasts.items()
        )

    # The hardest, a middling and the easiest class that has test rows.
    accuracy = (
        pd.Series(forecasts["Softmax"].predicted == truth).groupby(truth).mean().sort_values()
    )
    nodes = names[accuracy.index[sorted({0, len(accuracy) // 2, len(accuracy) - 1})]]
    draw = partial(AngleDisplay.from_estimator, models["BACON"], data.test_features, names[truth])
    angles = [_image(partial(draw, node=node), f"Angles of {node}", (4, 3.1)) for node in nodes]

    facts = [*notes, *(f"{key}: {json.dumps(value)}" for key, value in data.settings.items())]
    template = Template(files(__package__).joinpath("page.html").read_text(encoding="utf-8"))
    return template.substitute(
        title=escape(title),
        summary=escape(describe(data)),
        best=escape(str(table["log_loss"].idxmin())),
        headings="".join(f"<th>{heading}</th>" for heading in _HEADINGS.values()),
        rows=_rows(table),
        fixed=diagrams("fixed"),
        adaptive=diagrams("adaptive"),
        angles="".join(angles),
        weights=escape(", ".join(f"{k} {v:z.2f}" for k, v in models["Geometric"].weights_.items())),
        notes="".join(f"<li>{escape(fact)}</li>" for fact in facts),
    )


def _cells(table: pd.DataFrame) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The estimates and the intervals, as text."""
    short = table.map("{:.3f}".format)
    estimates = table[list(_HEADINGS)].map("{:.4f}".format)
    intervals = pd.DataFrame({m: short[f"{m}_low"] + "-" + short[f"{m}_high"] for m in _HEADINGS})
    return estimates.rename(columns=_HEADINGS), intervals.rename(columns=_HEADINGS)


def _rows(table: pd.DataFrame) -> str:
    estimates, intervals = _cells(table)
    losses = estimates.astype(float).assign(Accuracy=lambda cells: -cells["Accuracy"])
    is_best = losses == losses.min()
    rows = []
    for name in table.index:
        cells = zip(is_best.loc[name], estimates.loc[name], intervals.loc[name], strict=True)
        row = "".join(
            f"<td class={'best' if best else 'plain'}>{value}<small>{interval}</small></td>"
            for best, value, interval in cells
        )
        rows.append(f"<tr><th>{escape(name)}</th>{row}</tr>")
    return "\n".join(rows)


def _image(draw: Callable[..., object], description: str, size: tuple[float, float]) -> str:
    figure, png = Figure(size, layout="constrained"), io.BytesIO()
    draw(ax=figure.subplots())
    figure.savefig(png, format="png", dpi=130)
    source = "data:image/png;base64," + base64.b64encode(png.getvalue()).decode()
    return f'<img alt="{escape(description)}" src="{source}">'

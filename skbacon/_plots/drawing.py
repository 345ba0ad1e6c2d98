"""What the displays share. Matplotlib is imported only when something is drawn."""

import math
import warnings
from typing import TYPE_CHECKING

import numpy as np

from skbacon._core.arrays import Array
from skbacon._core.warnings import warn_caller

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.axis import Axis

_LONGEST_NAME = 32
# In characters: about what fits across a plot's legend, and what an entry's marker takes.
_LEGEND_WIDTH = 52
_MARKER_WIDTH = 5


def resolve_axes(ax: "Axes | None", size: tuple[float, float]) -> "Axes":
    """The given axes, or those of a new figure."""
    if ax is not None:
        return ax
    import matplotlib.pyplot as plt

    return plt.subplots(figsize=size, layout="constrained")[1]


def plain(text: object, longest: int = _LONGEST_NAME) -> str:
    """A user's text, shortened, in a form that Matplotlib shows as it is."""
    text = text.decode(errors="replace") if isinstance(text, bytes) else text
    shown = "".join(char if char.isprintable() else " " for char in str(text))
    if len(shown) > longest:
        shown = shown[: longest - 1] + "…"
    # Dollars would start mathematics, and legends skip a leading underscore.
    return (" " if shown.startswith("_") else "") + shown.replace("$", r"\$")


def quoted(label: object) -> str:
    """The event's name, short enough for a title or an axis."""
    return f"“{plain(label, _LONGEST_NAME // 2)}”"


def finish(ax: "Axes", title: str = "") -> None:
    """Put the legend above the plot, where it covers nothing, and the title above that."""
    names = ax.get_legend_handles_labels()[1]
    height = 0.0
    if names:
        n_columns = _count_columns(np.char.str_len(names) + _MARKER_WIDTH)
        legend = ax.legend(
            loc="lower center",
            bbox_to_anchor=(0.5, 1),
            ncols=n_columns,
            fontsize="small",
            frameon=False,
            borderaxespad=0,
            columnspacing=1,
            handlelength=1.5,
            handletextpad=0.4,
        )
        height = 1.5 * legend.prop.get_size_in_points() * math.ceil(len(names) / n_columns)
    ax.set_title(title, y=1, pad=height + 8)
    warn_of_missing_glyphs(ax)


def _count_columns(widths: Array) -> int:
    """The most columns into which entries of these widths fit."""
    for n_columns in range(len(widths), 1, -1):
        if sum(column.max() for column in np.array_split(widths, n_columns)) <= _LEGEND_WIDTH:
            return n_columns
    return 1


def show_percent(*axes: "Axis") -> None:
    """Label the ticks of shares as percentages, few enough to be read."""
    from matplotlib.ticker import MaxNLocator

    for axis in axes:
        axis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10]))
        axis.set_major_formatter(lambda share, _: f"{100 * share:zg}%")


def warn_of_missing_glyphs(ax: "Axes") -> None:
    """Warn once of characters that the fonts lack, where Matplotlib would for each."""
    from matplotlib import font_manager, rcParams

    texts = [each.get_text() for each in (ax.title, ax.xaxis.label, *ax.texts)]
    texts += [each.get_text() for each in ax.get_yticklabels()] + ax.get_legend_handles_labels()[1]
    codes = {ord(char) for text in texts for char in text if char != "\n"}
    for family in rcParams["font.family"]:
        font = font_manager.get_font(
            font_manager.findfont(font_manager.FontProperties(family=[family]))
        )
        codes -= font.get_charmap().keys()
    if codes:
        warn_caller(
            "Some names have characters that the plot's font lacks, and are drawn as boxes. Add a "
            'font that has them to matplotlib.rcParams["font.family"].'
        )
        warnings.filterwarnings(
            "ignore", f"Glyph ({'|'.join(map(str, codes))}) |Matplotlib currently does not support"
        )

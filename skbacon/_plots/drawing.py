"""What the displays share. Matplotlib is imported only when something is drawn."""

import warnings
from typing import TYPE_CHECKING

from skbacon._inputs.warnings import warn_caller

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_LONGEST_NAME = 32


def resolve_axes(ax: "Axes | None", size: tuple[float, float]) -> "Axes":
    """The given axes, or those of a new figure."""
    if ax is not None:
        return ax
    import matplotlib.pyplot as plt

    return plt.subplots(figsize=size, layout="constrained")[1]


def plain(text: object) -> str:
    """A user's text, shortened, in a form that Matplotlib shows as it is."""
    text = text.decode(errors="replace") if isinstance(text, bytes) else text
    shown = "".join(char if char.isprintable() else " " for char in str(text))
    if len(shown) > _LONGEST_NAME:
        shown = shown[: _LONGEST_NAME - 1] + "…"
    # Dollars would start mathematics, and legends skip a leading underscore.
    return (" " if shown.startswith("_") else "") + shown.replace("$", r"\$")


def warn_of_missing_glyphs(ax: "Axes") -> None:
    """Warn once of characters that the fonts lack, where Matplotlib would for each."""
    from matplotlib import font_manager, rcParams

    codes = {
        ord(char) for text in (ax.get_title(), *ax.get_legend_handles_labels()[1]) for char in text
    }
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

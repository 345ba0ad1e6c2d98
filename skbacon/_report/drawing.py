"""What the displays share. Matplotlib is imported only when something is drawn."""

from typing import TYPE_CHECKING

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
    shown = "".join(char if char.isprintable() else " " for char in str(text))
    if len(shown) > _LONGEST_NAME:
        shown = shown[: _LONGEST_NAME - 1] + "…"
    # Dollars would start mathematics, and legends skip a leading underscore.
    return (" " if shown.startswith("_") else "") + shown.replace("$", r"\$")

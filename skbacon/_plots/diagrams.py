"""Draw each kind of reliability diagram from its table."""

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy.stats import binom

from skbacon._core.arrays import Array
from skbacon._plots.drawing import plain, show_percent

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# Matplotlib's cycle has ten colours, and more classes than that cannot be told apart.
_MOST_COLOURED = 10


def draw_bars(ax: "Axes", table: pd.DataFrame) -> "Axes":
    """Bins of equal width. Returns the axes of their counts."""
    _draw_diagonal(ax)
    bars: dict[str, Any] = {
        "x": table["lower"],
        "width": table["upper"] - table["lower"],
        "align": "edge",
    }
    ax.bar(height=table["accuracy"], color="C0", alpha=0.35, edgecolor="white", **bars)
    _draw_points(ax, table, color="C0", label="Bin")
    _draw_band(ax, table)
    counts = _count_axes(ax, "Confidence")
    counts.bar(height=table["count"], color="0.55", edgecolor="white", **bars)
    counts.set_ylim(0.5, max(20, 2 * table["count"].max()))
    _zoom(ax, table[["lower", "upper"]], table[["lower", "upper", "accuracy_low"]])
    return counts


def draw_classes(ax: "Axes", table: pd.DataFrame, gaps: "pd.Series[float]") -> None:
    """Each class's bins of equal count."""
    _draw_diagonal(ax)
    highest = table.groupby("label")["confidence"].max()
    if len(highest) == 2 and highest.min() < 0.5:  # The common class mirrors the rare one.
        table = table[table["label"] == highest.idxmin()]
    errors = gaps[table.index].groupby(table["label"]).mean()
    if len(errors) > _MOST_COLOURED:
        errors = errors.nlargest(3)
        rest = table[~table["label"].isin(errors.index)]
        label = f"{rest['label'].nunique()} other classes"
        ax.scatter(rest["confidence"], rest["accuracy"], s=5, color="0.75", label=label)
    for label in errors.index:
        _draw_points(ax, table[table["label"] == label], label=plain(label))
    ax.set(xlabel="Confidence")
    _zoom(ax, table[["confidence"]], table[["confidence", "accuracy_low", "accuracy_high"]])


def draw_smooth(
    ax: "Axes", curve: pd.DataFrame, histogram: tuple[Array, Array] | None, name: str
) -> "Axes":
    """A curve with its band, over any that are there already. Returns the axes of the counts."""
    if not ax.child_axes:
        _draw_diagonal(ax, "Ideal")
        _count_axes(ax, "Predicted risk")
    counts: Axes = ax.child_axes[0]  # type: ignore[assignment]
    colour = f"C{len(counts.patches)}"
    if np.ptp(curve["risk"]) < 1e-9:
        risk, observed, low, high = curve.iloc[0]
        reach = [[observed - low], [high - observed]]
        ax.errorbar(risk, observed, reach, fmt="o", color=colour, label=name)
    else:
        ax.plot(curve["risk"], curve["observed"], color=colour, label=name)
        ax.fill_between(curve["risk"], curve["low"], curve["high"], fc=colour, alpha=0.2)
    # The diagonal stays in view, however far the curve lies from it.
    ax.update_datalim(np.c_[curve["risk"], curve["risk"]])
    if histogram is not None:
        counts.stairs(*histogram, baseline=0.5, fill=True, color=colour, alpha=0.5)
        counts.set_ylim(0.5, max(20, 2 * counts.dataLim.y1))
    ax.margins(0.02)
    ax.set(ylabel="Observed rate")
    show_percent(ax.xaxis, ax.yaxis)
    return counts


def _draw_diagonal(ax: "Axes", label: str = "Calibrated") -> None:
    from matplotlib.lines import AxLine

    # Unlike `ax.axline`, this leaves the limits to the data.
    line = AxLine((0, 0), (1, 1), None, color="C3", linewidth=1, linestyle="--", label=label)
    ax.add_artist(line)


def _count_axes(ax: "Axes", xlabel: str) -> "Axes":
    from matplotlib.ticker import EngFormatter
    from matplotlib.transforms import ScaledTranslation, blended_transform_factory

    ax.tick_params(labelbottom=False)
    # A height that followed the diagram's would keep the layout from settling, and cut the label.
    corner = ScaledTranslation(0, 0, ax.transAxes)  # type: ignore[arg-type]
    transform = blended_transform_factory(ax.transAxes, ax.figure.dpi_scale_trans + corner)
    counts = ax.inset_axes((0, -0.8, 1, 0.65), transform=transform, sharex=ax)
    counts.set(xlabel=xlabel, ylabel="Count", yscale="log")
    counts.minorticks_off()
    counts.yaxis.set_major_formatter(EngFormatter(sep=""))
    return counts


def _zoom(ax: "Axes", x: pd.DataFrame, y: pd.DataFrame) -> None:
    """Show all of 0 to 1, unless the bins would then crowd into a corner."""
    for set_limits, values in (ax.set_xlim, x.to_numpy()), (ax.set_ylim, y.to_numpy()):
        low, high = (values.min(), values.max()) if 0 < np.ptp(values) < 0.6 else (0, 1)
        set_limits(low - 0.03 * (high - low), high + 0.03 * (high - low))
    ax.set(ylabel="Accuracy")


def _draw_points(ax: "Axes", bins: pd.DataFrame, **style: Any) -> None:
    reach = np.abs(
        bins[["accuracy_low", "accuracy_high"]].to_numpy().T - bins["accuracy"].to_numpy()
    )
    ax.errorbar(
        bins["confidence"],
        bins["accuracy"],
        reach,
        fmt="o",
        markersize=3.5,
        elinewidth=0.7,
        **style,
    )


def _draw_band(ax: "Axes", bins: pd.DataFrame) -> None:
    """Where each bin's accuracy would lie if its rows were right as often as they claim."""
    counts, confidence = np.ceil(bins["count"].to_numpy()), bins["confidence"].clip(0, 1).to_numpy()
    low, high = binom.ppf([[0.025], [0.975]], counts, confidence) / counts
    # De Moivre's formula for a binomial's mean distance from its mean.
    above = np.floor(counts * confidence) + 1
    distances = 2 * above * (1 - confidence) * binom.pmf(above, counts, confidence)
    label = f"If calibrated: ECE {distances.sum() / counts.sum():.3f}"
    # NaN leaves a gap where a bin is empty.
    gaps = np.full(len(bins), np.nan)
    x, bottom, top = (
        np.c_[a, b, gaps].ravel()
        for a, b in ((bins["lower"], bins["upper"]), (low, low), (high, high))
    )
    ax.fill_between(x, bottom, top, color="0.3", alpha=0.25, linewidth=0, label=label)

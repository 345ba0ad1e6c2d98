"""Reliability diagrams."""

from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.stats import binom

from skbacon._core.arrays import Array
from skbacon._core.labels import as_labels, find_columns
from skbacon._core.naming import public
from skbacon._core.validation import check_fraction, check_option
from skbacon._metrics.bins import calibration_table
from skbacon._metrics.errors import ACE_THRESHOLD
from skbacon._metrics.events import read_events, risk_histogram, smooth_curve
from skbacon._metrics.scorers import respond
from skbacon._plots.drawing import finish, plain, quoted, resolve_axes, show_percent

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# Matplotlib's cycle has ten colours, and more classes than that cannot be told apart.
_MOST_COLOURED = 10


@public
class ReliabilityDisplay:
    """How often a class occurs against its probability, with 95% intervals.

    Make one with `from_estimator` or `from_predictions`. The fixed kind has bars over
    equal-width bins above their counts, as in the paper's Fig. 5. They are of the predicted class's
    probability, or with two classes of the positive one's, unless ``scope="top"``.
    A grey band shows where a calibrated model's bins would lie 95% of the time, if the rows
    are independent, and the legend gives the ECE that it would score.
    The adaptive kind has each class's equal-count bins, as in its Fig. 12.
    The smooth kind is for the risk of one class: a curve with a band, above a histogram of the
    risks. Draw several on one `ax` to compare them. Each kind zooms to where its rows lie.

    Parameters
    ----------
    table : DataFrame
        From :func:`calibration_table`. One with a ``label`` column is drawn as adaptive.
        One with ``risk``, ``observed``, ``low`` and ``high`` is drawn as smooth.
    name : str, default=None
        The model's name.
    label : object, default=None
        In the smooth kind, the class, for the title.
    histogram : tuple of ndarray, default=None
        In the smooth kind, the counts of the risks and the edges of their bins.

    Attributes
    ----------
    ax_ : matplotlib Axes
        The diagram.
    count_ax_ : matplotlib Axes or None
        The histogram of counts, in the fixed and the smooth kind.
    figure_ : matplotlib Figure
        The figure that holds them.

    Examples
    --------
    >>> from skbacon import ReliabilityDisplay
    >>> display = ReliabilityDisplay.from_predictions([1, 0], [0.75, 0.75], name="Mine")
    >>> display.ax_.get_title()
    'Mine: ECE 0.250'
    """

    def __init__(
        self,
        table: pd.DataFrame,
        *,
        name: str | None = None,
        label: object = None,
        histogram: tuple[Array, Array] | None = None,
    ) -> None:
        self.table = table
        self.name = name
        self.label = label
        self.histogram = histogram

    @classmethod
    def from_estimator(
        cls,
        estimator: Any,
        X: Any,
        y: ArrayLike,
        *,
        response_method: str = "predict_proba",
        **options: Any,
    ) -> Self:
        """Plot the reliability of a fitted classifier.

        Parameters
        ----------
        estimator : estimator
            A fitted classifier.
        X : array-like
            Its input: rows that neither it nor its network was fitted on.
        y : array-like of shape (n_samples,)
            Their labels.
        response_method : {"predict_proba", "predict_confidence"}, default="predict_proba"
            What to plot.
        **options : dict
            Passed on to `from_predictions`.

        Returns
        -------
        ReliabilityDisplay
            The plot.
        """
        proba, defaults = respond(estimator, X, y, response_method)
        return cls.from_predictions(y, proba, **defaults | options)

    @classmethod
    def from_predictions(
        cls,
        y_true: ArrayLike,
        y_proba: ArrayLike,
        *,
        kind: str = "fixed",
        show: ArrayLike | None = None,
        name: str | None = None,
        ax: "Axes | None" = None,
        **table_options: Any,
    ) -> Self:
        """Plot the reliability of probabilities.

        Parameters
        ----------
        y_true : array-like
            The true labels.
        y_proba : array-like
            Probabilities, in any shape that :func:`calibration_table` takes.
        kind : {"fixed", "adaptive", "smooth"}, default="fixed"
            The bins of ECE, those of ACE, or a curve of one class's risk.
        show : label or list of labels, default=None
            The classes to draw in the adaptive kind. By default all; of more than ten,
            the three with the largest error are in colour.
        name : str, default=None
            The model's name.
        ax : matplotlib Axes, default=None
            Where to draw. By default, in a new figure.
        **table_options : dict
            Passed on to :func:`calibration_table`, such as ``labels`` and ``n_bins``. The smooth
            kind takes the options of :func:`risk_summary`, such as ``pos_label``.

        Returns
        -------
        ReliabilityDisplay
            The plot.
        """
        check_option("kind", kind, "fixed", "adaptive", "smooth")
        if show is not None and kind != "adaptive":
            raise ValueError('show= needs kind="adaptive". The smooth kind takes pos_label=.')
        if kind == "smooth":
            level = table_options.pop("confidence_level", 0.95)
            check_fraction("confidence_level", level)
            events = read_events(y_true, y_proba, **table_options)
            table = smooth_curve(events, level)
            histogram = risk_histogram(events, table["risk"].max())
            return cls(table, name=name, label=events.label, histogram=histogram).plot(ax=ax)
        if table_options.get("scope") not in (None, "top" if kind == "fixed" else "classwise"):
            raise ValueError('For each class, pass kind="adaptive"; for the top one, kind="fixed".')
        if kind == "adaptive":
            adaptive = {"strategy": "quantile", "threshold": ACE_THRESHOLD}
            table_options = adaptive | table_options | {"scope": "classwise"}
        table = calibration_table(y_true, y_proba, **table_options)
        if show is not None:
            chosen = as_labels(np.atleast_1d(show), name="show")
            find_columns(chosen, np.asarray(table["label"].unique()), "show")
            table = table[table["label"].isin(chosen)]
        return cls(table, name=name).plot(ax=ax)

    def plot(self, *, ax: "Axes | None" = None) -> Self:
        """Draw the diagram.

        Parameters
        ----------
        ax : matplotlib Axes, default=None
            Where to draw. By default, in a new figure.

        Returns
        -------
        self
            The plot.
        """
        self.ax_ = ax = resolve_axes(ax, size=(4.8, 5.2))
        self.figure_ = ax.figure
        self.count_ax_: Axes | None = None
        table = self.table
        name = None if self.name is None else plain(self.name)
        if "observed" in table:
            self.count_ax_ = _draw_smooth(ax, table, self.histogram, name or "Observed")
            title = "" if self.label is None else f"Risk of {quoted(self.label)}"
            finish(ax, ax.get_title() or title)
            return self
        gaps = (table["accuracy"] - table["confidence"]).abs()
        if "label" in table:
            _draw_classes(ax, table, gaps)
            title = f"ACE {gaps.mean():.3f}"
        else:
            self.count_ax_ = _draw_bars(ax, table)
            title = f"ECE {np.average(gaps, weights=table['count']):.3f}"
        finish(ax, title if name is None else f"{name}: {title}")
        return self


def _draw_bars(ax: "Axes", table: pd.DataFrame) -> "Axes":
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
    event = table.attrs.get("pos_label")
    counts = _count_axes(ax, "Confidence" if event is None else f"Probability of {quoted(event)}")
    counts.bar(height=table["count"], color="0.55", edgecolor="white", **bars)
    counts.set_ylim(0.5, max(20, 2 * table["count"].max()))
    ax.set_xlim(_limits(table[["lower", "upper"]].to_numpy()))
    ax.set_ylim(_limits(table[["lower", "upper", "accuracy_low"]].to_numpy()))
    ax.set(ylabel="Accuracy" if event is None else "Observed rate")
    return counts


def _draw_classes(ax: "Axes", table: pd.DataFrame, gaps: "pd.Series[float]") -> None:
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
    ax.set_xlim(_limits(table["confidence"].to_numpy()))
    ax.set_ylim(_limits(table[["confidence", "accuracy_low", "accuracy_high"]].to_numpy()))
    ax.set(xlabel="Confidence", ylabel="Accuracy")


def _draw_smooth(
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
        margins = [[observed - low], [high - observed]]
        ax.errorbar(risk, observed, margins, fmt="o", color=colour, label=name)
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


def _limits(values: Array) -> tuple[float, float]:
    """All of 0 to 1, unless the bins would then crowd into a corner."""
    low, high = (values.min(), values.max()) if 0 < np.ptp(values) < 0.6 else (0, 1)
    margin = 0.03 * (high - low)
    return low - margin, high + margin


def _draw_points(ax: "Axes", bins: pd.DataFrame, **style: Any) -> None:
    ends = bins[["accuracy_low", "accuracy_high"]].to_numpy().T
    margins = np.abs(ends - bins["accuracy"].to_numpy())
    ax.errorbar(
        bins["confidence"],
        bins["accuracy"],
        margins,
        fmt="o",
        markersize=3.5,
        elinewidth=0.7,
        **style,
    )


def _draw_band(ax: "Axes", bins: pd.DataFrame) -> None:
    """Where each bin's accuracy would lie if its rows were right as often as they claim."""
    counts = np.ceil(bins["count"].to_numpy())
    confidence = bins["confidence"].clip(0, 1).to_numpy()
    low, high = binom.ppf([[0.025], [0.975]], counts, confidence) / counts
    # De Moivre's formula for a binomial's mean distance from its mean.
    above = np.floor(counts * confidence) + 1
    distances = 2 * above * (1 - confidence) * binom.pmf(above, counts, confidence)
    label = f"If calibrated: ECE {distances.sum() / counts.sum():.3f}"
    # NaN leaves a gap where a bin is empty.
    gaps = np.full(len(bins), np.nan)
    x = np.c_[bins["lower"], bins["upper"], gaps].ravel()
    bottom = np.c_[low, low, gaps].ravel()
    top = np.c_[high, high, gaps].ravel()
    ax.fill_between(x, bottom, top, color="0.3", alpha=0.25, linewidth=0, label=label)

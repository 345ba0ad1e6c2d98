"""Reliability diagrams."""

from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.stats import binom

from skbacon._inputs.labels import as_labels, find_columns
from skbacon._inputs.validation import check_option
from skbacon._metrics.errors import ACE_THRESHOLD
from skbacon._metrics.response import respond
from skbacon._metrics.table import calibration_table
from skbacon._plots.drawing import plain, resolve_axes, warn_of_missing_glyphs

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# Matplotlib's cycle has ten colours, and more classes than that cannot be told apart.
_MOST_COLOURED = 10


class ReliabilityDisplay:
    """Accuracy against confidence, with an exact 95% interval on each bin.

    Make one with `from_estimator` or `from_predictions`. The fixed kind has bars over
    equal-width bins of the top confidence above their counts, as in the paper's Fig. 5.
    A grey band shows where a calibrated model's bins would lie 95% of the time, if the rows
    are independent, and the legend gives the ECE that it would score.
    The adaptive kind has each class's equal-count bins, as in its Fig. 12.

    Parameters
    ----------
    table : DataFrame
        From :func:`calibration_table`. One with a ``label`` column is drawn as adaptive.
    name : str, default=None
        The model's name, for the title.

    Attributes
    ----------
    ax_ : matplotlib Axes
        The diagram.
    count_ax_ : matplotlib Axes or None
        The histogram of counts, in the fixed kind.
    figure_ : matplotlib Figure
        The figure that holds them.

    Examples
    --------
    >>> from skbacon import ReliabilityDisplay
    >>> display = ReliabilityDisplay.from_predictions([1, 0], [0.75, 0.75], name="Mine")
    >>> display.ax_.get_title()
    'Mine: ECE 0.250'
    """

    def __init__(self, table: pd.DataFrame, *, name: str | None = None) -> None:
        self.table = table
        self.name = name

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
        proba, defaults = respond(estimator, X, response_method)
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
        kind : {"fixed", "adaptive"}, default="fixed"
            The bins of ECE, or those of ACE.
        show : label or list of labels, default=None
            The classes to draw in the adaptive kind. By default all; of more than ten,
            the three with the largest error are in colour.
        name : str, default=None
            The model's name, for the title.
        ax : matplotlib Axes, default=None
            Where to draw. By default, in a new figure.
        **table_options : dict
            Passed on to :func:`calibration_table`, such as ``labels`` and ``n_bins``.

        Returns
        -------
        ReliabilityDisplay
            The plot.
        """
        check_option("kind", kind, "fixed", "adaptive")
        if "scope" in table_options:
            raise ValueError('The kind sets the scope. Pass kind="adaptive" to see each class.')
        if kind == "adaptive":
            adaptive = {"strategy": "quantile", "scope": "classwise", "threshold": ACE_THRESHOLD}
            table_options = adaptive | table_options
        table = calibration_table(y_true, y_proba, **table_options)
        if show is not None:
            if "label" not in table:
                raise ValueError('show= picks classes, so it needs kind="adaptive".')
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
        ax.plot([0, 1], [0, 1], color="C3", linewidth=1, linestyle="--", label="Calibrated")
        ax.set(xlim=(-0.02, 1.02), ylim=(-0.02, 1.02), ylabel="Accuracy")
        gaps = (self.table["accuracy"] - self.table["confidence"]).abs()
        if "label" in self.table:
            self._draw_classes(ax, gaps)
            title = f"ACE {gaps.mean():.3f}"
        else:
            self._draw_bars(ax)
            title = f"ECE {np.average(gaps, weights=self.table['count']):.3f}"
        ax.set_title(title if self.name is None else f"{plain(self.name)}: {title}")
        n_entries = len(ax.get_legend_handles_labels()[0])
        ax.legend(loc="best", ncols=1 + n_entries // 7, fontsize="x-small", edgecolor="none")
        warn_of_missing_glyphs(ax)
        return self

    def _draw_bars(self, ax: "Axes") -> None:
        table = self.table
        bars: dict[str, Any] = {
            "x": table["lower"],
            "width": table["upper"] - table["lower"],
            "align": "edge",
        }
        ax.bar(height=table["accuracy"], color="C0", alpha=0.35, edgecolor="white", **bars)
        _draw_points(ax, table, color="C0", label="Bin")
        _draw_band(ax, table)
        ax.tick_params(labelbottom=False)
        self.count_ax_ = counts = ax.inset_axes((0, -0.3, 1, 0.25), sharex=ax)
        counts.bar(height=table["count"], color="0.55", edgecolor="white", log=True, **bars)
        counts.set(
            xlabel="Confidence", ylabel="Count", ylim=(0.5, max(20, 2 * table["count"].max()))
        )
        counts.minorticks_off()

    def _draw_classes(self, ax: "Axes", gaps: "pd.Series[float]") -> None:
        table = self.table
        errors = gaps.groupby(table["label"]).mean()
        if len(errors) > _MOST_COLOURED:
            errors = errors.nlargest(3)
            rest = table[~table["label"].isin(errors.index)]
            label = f"{rest['label'].nunique()} other classes"
            ax.scatter(rest["confidence"], rest["accuracy"], s=5, color="0.75", label=label)
        for label in errors.index:
            _draw_points(ax, table[table["label"] == label], label=plain(label))
        ax.set(xlabel="Confidence")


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

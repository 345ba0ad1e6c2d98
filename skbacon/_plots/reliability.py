"""Reliability diagrams."""

from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from skbacon._core.arrays import Array
from skbacon._core.labels import as_labels, find_columns
from skbacon._core.naming import public
from skbacon._core.validation import check_fraction, check_option
from skbacon._metrics.curves import risk_histogram, smooth_curve
from skbacon._metrics.errors import ACE_THRESHOLD
from skbacon._metrics.events import read_events
from skbacon._metrics.response import respond
from skbacon._metrics.table import calibration_table
from skbacon._plots.diagrams import draw_bars, draw_classes, draw_smooth
from skbacon._plots.drawing import finish, plain, quoted, resolve_axes

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@public
class ReliabilityDisplay:
    """How often a class occurs against its probability, with 95% intervals.

    Make one with `from_estimator` or `from_predictions`. The fixed kind has bars over
    equal-width bins of the top confidence above their counts, as in the paper's Fig. 5.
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
            check_fraction("confidence_level", level := table_options.pop("confidence_level", 0.95))
            events = read_events(y_true, y_proba, **table_options)
            table = smooth_curve(events, level)
            histogram = risk_histogram(events, table["risk"].max())
            return cls(table, name=name, label=events.label, histogram=histogram).plot(ax=ax)
        if "scope" in table_options:
            raise ValueError('The kind sets the scope. Pass kind="adaptive" to see each class.')
        if kind == "adaptive":
            adaptive = {"strategy": "quantile", "scope": "classwise", "threshold": ACE_THRESHOLD}
            table_options = adaptive | table_options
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
        table, name = self.table, None if self.name is None else plain(self.name)
        if "observed" in table:
            self.count_ax_ = draw_smooth(ax, table, self.histogram, name or "Observed")
            title = "" if self.label is None else f"Risk of {quoted(self.label)}"
            finish(ax, ax.get_title() or title)
            return self
        gaps = (table["accuracy"] - table["confidence"]).abs()
        if "label" in table:
            draw_classes(ax, table, gaps)
            title = f"ACE {gaps.mean():.3f}"
        else:
            self.count_ax_ = draw_bars(ax, table)
            title = f"ECE {np.average(gaps, weights=table['count']):.3f}"
        finish(ax, title if name is None else f"{name}: {title}")
        return self

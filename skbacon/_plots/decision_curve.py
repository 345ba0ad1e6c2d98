"""The net benefit of acting on a risk, at each threshold."""

from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from skbacon._core.naming import public
from skbacon._core.validation import as_floats
from skbacon._metrics.events import read_events, threshold_table, usual_thresholds
from skbacon._metrics.scorers import respond
from skbacon._plots.drawing import finish, plain, quoted, resolve_axes, show_percent

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_FLAG_ALL = "Flag all"


@public
class DecisionCurveDisplay:
    """Whether acting on a risk does better than flagging every row, or none.

    Whoever acts from a risk of t up counts a false alarm as t / (1 − t) of a caught event. The
    net benefit is the caught events less the false alarms at that rate, for each row. Make one
    with `from_estimator` or `from_predictions`. Draw several on one `ax` to compare them.

    Parameters
    ----------
    table : DataFrame
        For each ``threshold``: the rows that are ``flagged``, the events that are ``caught``, the
        ``net_benefit``, and ``net_benefit_all`` of flagging every row.
    name : str, default=None
        The model's name, for the legend.
    label : object, default=None
        The event, for the axis.

    Attributes
    ----------
    line_ : matplotlib Line2D
        The model's curve.
    ax_ : matplotlib Axes
        The plot.
    figure_ : matplotlib Figure
        The figure that holds it.

    References
    ----------
    Vickers and Elkin, "Decision Curve Analysis: A Novel Method for Evaluating Prediction
    Models", Medical Decision Making, 2006.

    Examples
    --------
    >>> from skbacon import DecisionCurveDisplay
    >>> y, risk = [1, 0, 1, 0], [0.9, 0.3, 0.25, 0.1]
    >>> DecisionCurveDisplay.from_predictions(y, risk, thresholds=[0.2, 0.5]).table
       threshold  flagged  caught  net_benefit  net_benefit_all
    0        0.2      3.0     2.0       0.4375            0.375
    1        0.5      1.0     1.0       0.2500            0.000
    """

    def __init__(
        self, table: pd.DataFrame, *, name: str | None = None, label: object = None
    ) -> None:
        self.table = table
        self.name = name
        self.label = label

    @classmethod
    def from_estimator(cls, estimator: Any, X: Any, y: ArrayLike, **options: Any) -> Self:
        """Plot the curve of a fitted classifier.

        Parameters
        ----------
        estimator : estimator
            A fitted classifier.
        X : array-like
            Its input: rows that neither it nor its network was fitted on.
        y : array-like of shape (n_samples,)
            Their labels.
        **options : dict
            Passed on to `from_predictions`.

        Returns
        -------
        DecisionCurveDisplay
            The plot.
        """
        proba, defaults = respond(estimator, X, y, "predict_proba")
        return cls.from_predictions(y, proba, **defaults | options)

    @classmethod
    def from_predictions(
        cls,
        y_true: ArrayLike,
        y_proba: ArrayLike,
        *,
        thresholds: ArrayLike | None = None,
        name: str | None = None,
        ax: "Axes | None" = None,
        **metric_options: Any,
    ) -> Self:
        """Plot the curve of probabilities.

        Parameters
        ----------
        y_true : array-like of shape (n_samples,)
            The true labels.
        y_proba : array-like
            Probabilities, as :func:`risk_summary` takes them.
        thresholds : array-like, default=None
            Each at least 0 and under 1. By default they span all but the highest 0.5% of the
            risks, and twice the share of events.
        name : str, default=None
            The model's name, for the legend.
        ax : matplotlib Axes, default=None
            Where to draw. By default, in a new figure.
        **metric_options : dict
            As in :func:`risk_summary`: ``labels``, ``pos_label`` and ``sample_weight``.

        Returns
        -------
        DecisionCurveDisplay
            The plot.
        """
        events = read_events(y_true, y_proba, **metric_options)
        if thresholds is None:
            thresholds = usual_thresholds(events)
        thresholds = np.unique(as_floats(thresholds, "thresholds"))
        if not (len(thresholds) and thresholds[0] >= 0 and thresholds[-1] < 1):
            raise ValueError("thresholds must be risks of at least 0 and under 1, such as 0.05.")
        return cls(threshold_table(events, thresholds), name=name, label=events.label).plot(ax=ax)

    def plot(self, *, ax: "Axes | None" = None) -> Self:
        """Draw the curve.

        Parameters
        ----------
        ax : matplotlib Axes, default=None
            Where to draw. By default, in a new figure.

        Returns
        -------
        self
            The plot.
        """
        self.ax_ = ax = resolve_axes(ax, size=(5.2, 4))
        self.figure_ = ax.figure
        x = self.table["threshold"]
        benefit = self.table["net_benefit"]
        benefit_of_all = self.table["net_benefit_all"]
        # The two baselines are drawn once for all the models, as far as any of them goes.
        for line in ax.get_lines():
            if line.get_label() == _FLAG_ALL and np.max(line.get_xdata()) < x.max():
                line.set_data(x, benefit_of_all)
        if _FLAG_ALL not in ax.get_legend_handles_labels()[1]:
            ax.plot(x, benefit_of_all, "--", color="0.4", linewidth=1, label=_FLAG_ALL)
            ax.axhline(0, color="black", linewidth=1, label="Flag none")
        name = "Model" if self.name is None else plain(self.name)
        (self.line_,) = ax.plot(x, benefit, marker="o" if len(x) == 1 else None, label=name)
        # Far under 0, the curves only say that the rule does harm.
        top = ax.dataLim.y1 if ax.dataLim.y1 > 0 else -ax.dataLim.y0 or 1
        event = "" if self.label is None else f" on the risk of {quoted(self.label)}"
        ax.set(xlabel=f"Threshold{event}", ylabel="Net benefit", ylim=(-0.25 * top, 1.05 * top))
        ax.grid(visible=True, alpha=0.3)
        show_percent(ax.xaxis)
        finish(ax, ax.get_title())
        return self

"""A model's performance over the periods of a log."""

from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from skbacon._core.naming import public
from skbacon._core.validation import check_option
from skbacon._monitoring.monitor import monitor
from skbacon._plots.drawing import finish, plain, resolve_axes, show_percent

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_TICKS = 7


@public
class MonitorDisplay:
    """A metric with its interval in each period, with the periods of drift and of alarm.

    Make one with `from_estimator` or `from_predictions`, or plot a table that you have with
    ``MonitorDisplay(table).plot()``.

    Parameters
    ----------
    table : DataFrame
        From :func:`monitor`.
    metric : str, default="accuracy"
        One of its metrics. Accuracy and prevalence are drawn beside what the probabilities claim.

    Attributes
    ----------
    line_ : matplotlib Line2D
        The estimates. Periods without labels are left blank.
    ax_ : matplotlib Axes
        The plot.
    figure_ : matplotlib Figure
        The figure that holds it.

    Examples
    --------
    >>> from skbacon import MonitorDisplay
    >>> display = MonitorDisplay.from_predictions([0.9, 0.8, 0.7, 0.6], [1, 1, 2, 2], [1, 1, 0, 1])
    >>> display.line_.get_ydata()
    array([1. , 0.5])
    """

    def __init__(self, table: pd.DataFrame, *, metric: str = "accuracy") -> None:
        self.table = table
        self.metric = metric

    @classmethod
    def from_estimator(
        cls,
        estimator: Any,
        X: Any,
        periods: ArrayLike,
        y: ArrayLike | None = None,
        *,
        metric: str = "accuracy",
        ax: "Axes | None" = None,
        **options: Any,
    ) -> Self:
        """Watch a fitted classifier, and plot the result.

        Parameters
        ----------
        estimator : estimator
            A fitted classifier.
        X : array-like
            The input of each row of the log.
        periods : array-like of shape (n_samples,)
            Each row's period.
        y : array-like of shape (n_samples,), default=None
            The labels, with NaN or None where a row has none.
        metric : str, default="accuracy"
            What to draw.
        ax : matplotlib Axes, default=None
            Where to draw. By default, in a new figure.
        **options : dict
            As in :func:`monitor`, such as ``chances`` and ``pos_label``.

        Returns
        -------
        MonitorDisplay
            The plot.
        """
        return cls(monitor(estimator, X, periods, y, **options), metric=metric).plot(ax=ax)

    @classmethod
    def from_predictions(
        cls, y_proba: ArrayLike, periods: ArrayLike, y: ArrayLike | None = None, **options: Any
    ) -> Self:
        """Watch the probabilities that were served, and plot the result.

        Parameters
        ----------
        y_proba : array-like of shape (n_samples, n_classes) or (n_samples,)
            The probabilities of each row of the log.
        periods : array-like of shape (n_samples,)
            Each row's period.
        y : array-like of shape (n_samples,), default=None
            The labels, with NaN or None where a row has none.
        **options : dict
            As in `from_estimator`, and ``labels``.

        Returns
        -------
        MonitorDisplay
            The plot.
        """
        return cls.from_estimator(None, y_proba, periods, y, **options)

    def plot(self, *, ax: "Axes | None" = None) -> Self:
        """Draw the metric.

        Parameters
        ----------
        ax : matplotlib Axes, default=None
            Where to draw. By default, in a new figure.

        Returns
        -------
        self
            The plot.
        """
        table = self.table
        metric = self.metric
        check_option("metric", metric, *(name for name in table.columns if f"{name}_low" in table))
        self.ax_ = ax = resolve_axes(ax, size=(6.4, 3.8))
        self.figure_ = ax.figure
        x = np.arange(len(table))
        columns = table[[metric, f"{metric}_low", f"{metric}_high"]].to_numpy().T
        estimate, low, high = np.where(table["n_labels"] > 0, columns, np.nan)
        ax.vlines(x, low, high, color="C0", alpha=0.35, linewidth=min(4, 150 / len(x)))
        label = "From the labels" if table["n_labels"].any() else None
        (self.line_,) = ax.plot(x, estimate, ".-", color="C0", label=label)
        if f"expected_{metric}" in table:
            claimed = table[f"expected_{metric}"].to_numpy()
            ax.plot(x, claimed, "_--", color="0.25", linewidth=1, label="Claimed")
        _mark_drift_and_alarms(ax, table)
        _name_periods(ax, table.index)
        ax.set(xlim=(-0.5, len(x) - 0.5), ylabel=metric.replace("_", " ").capitalize())
        ax.margins(y=0.1)
        if metric != "log_loss":
            show_percent(ax.yaxis)
        finish(ax)
        return self


def _mark_drift_and_alarms(ax: "Axes", table: pd.DataFrame) -> None:
    x = np.arange(len(table))
    # Heights are shares of the plot's, whatever the metric's scale.
    transform = ax.get_xaxis_transform()
    drifted = x[table["drift"].isin(["priors", "inputs"])]
    if len(drifted):
        heights = np.full(len(drifted), 0.025)
        ax.plot(drifted, heights, "^", color="C1", transform=transform, label="Drift")
    if table["alarm"].any():
        edges = np.c_[x - 0.5, x + 0.5].ravel()
        is_on = table["alarm"].repeat(2).tolist()
        style: dict[str, Any] = {"color": "C3", "alpha": 0.13, "linewidth": 0}
        ax.fill_between(edges, 0, 1, is_on, transform=transform, label="Alarm", **style)


def _name_periods(ax: "Axes", periods: "pd.Index[Any]") -> None:
    """Put ticks at a few evenly spaced periods, which end in the latest."""
    step = int(np.ceil(len(periods) / _MOST_TICKS))
    ticks = np.arange((len(periods) - 1) % step, len(periods), step)
    names = [plain(name) for name in periods.astype(str)[ticks]]
    if max(map(len, names)) > 5:
        ax.set_xticks(ticks, names, rotation=30, ha="right")
    else:
        ax.set_xticks(ticks, names, rotation=0, ha="center")

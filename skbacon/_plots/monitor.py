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
        table, metric, x = self.table, self.metric, np.arange(len(self.table))
        check_option("metric", metric, *(name for name in table.columns if f"{name}_low" in table))
        self.ax_ = ax = resolve_axes(ax, size=(6.4, 3.8))
        self.figure_, of_height = ax.figure, ax.get_xaxis_transform()
        columns = table[[metric, f"{metric}_low", f"{metric}_high"]].to_numpy().T
        estimate, low, high = np.where(table["n_labels"] > 0, columns, np.nan)
        ax.vlines(x, low, high, color="C0", alpha=0.35, linewidth=min(4, 150 / len(x)))
        label = "From the labels" if table["n_labels"].any() else None
        (self.line_,) = ax.plot(x, estimate, ".-", color="C0", label=label)
        if f"expected_{metric}" in table:
            claimed = table[f"expected_{metric}"].to_numpy()
            ax.plot(x, claimed, "_--", color="0.25", linewidth=1, label="Claimed")
        if len(drifted := x[table["drift"].isin(["priors", "inputs"])]):
            ax.plot(
                drifted, 0 * drifted + 0.025, "^", color="C1", transform=of_height, label="Drift"
            )
        if table["alarm"].any():
            edges, is_on = np.c_[x - 0.5, x + 0.5].ravel(), table["alarm"].to_numpy().repeat(2)
            style: dict[str, Any] = {"color": "C3", "alpha": 0.13, "linewidth": 0}
            ax.fill_between(
                edges, 0, 1, is_on.tolist(), transform=of_height, label="Alarm", **style
            )
        ticks = x[:: -int(np.ceil(len(x) / _MOST_TICKS))][::-1]
        names = [plain(name) for name in table.index.astype(str)[ticks]]
        is_long = max(map(len, names)) > 5
        ax.set_xticks(ticks, names, rotation=30 * is_long, ha="right" if is_long else "center")
        ax.set(xlim=(-0.5, len(x) - 0.5), ylabel=metric.replace("_", " ").capitalize())
        ax.margins(y=0.1)
        if metric != "log_loss":
            show_percent(ax.yaxis)
        finish(ax)
        return self

"""Each class's calibration error against its accuracy."""

from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from skbacon._core.naming import public
from skbacon._core.validation import check_option
from skbacon._metrics.errors import adaptive_calibration_error, expected_calibration_error
from skbacon._metrics.forecast import Forecast, read_forecast
from skbacon._metrics.scorers import respond
from skbacon._plots.drawing import finish, plain, resolve_axes, show_percent

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.lines import Line2D

# Shapes tell the methods apart where colours do not, as in print.
_MARKERS = "os^DvP"
# Any two points lie on a line, so they show no trend.
_MIN_TREND_CLASSES = 3
# Accuracies closer than this differ only by rounding, and give no slope.
_MIN_TREND_RANGE = 1e-9


@public
class ClassErrorDisplay:
    """Each class's calibration error against its accuracy, as in the BACON paper's Fig. 15.

    Make one with `from_estimator` or `from_predictions`. Draw several on one `ax` to compare
    them. Each class is a point, and a least-squares line shows the trend.

    A class's accuracy is its recall: the share of its rows that are predicted as it. Its ECE is
    over the rows that are predicted as it, and its ACE is over its own column of probabilities.
    A class has no point if it has no rows, or no error: for ECE if it is never predicted, and
    for ACE if it never reaches the threshold. The legend then says how many classes are shown.

    Parameters
    ----------
    table : DataFrame
        The columns ``accuracy`` and ``error``, indexed by label.
    metric : {"ece", "ace"}, default="ece"
        Which error it is, for the legend.
    left_out : list of labels, default=None
        The classes that have no point.
    name : str, default=None
        The model's name, for the legend.

    Attributes
    ----------
    points_ : matplotlib Line2D
        A marker for each class.
    trend_ : matplotlib Line2D or None
        The line. None with fewer than three classes, or if all have the same accuracy.
    ax_ : matplotlib Axes
        The plot.
    figure_ : matplotlib Figure
        The figure that holds it.

    Examples
    --------
    >>> from skbacon import ClassErrorDisplay
    >>> y = ["cat", "cat", "dog", "dog"]
    >>> ClassErrorDisplay.from_predictions(y, [0.1, 0.8, 0.8, 0.8]).table.round(2)
           accuracy  error
    label
    cat         0.5   0.10
    dog         1.0   0.13
    """

    def __init__(
        self,
        table: pd.DataFrame,
        *,
        metric: str = "ece",
        left_out: list[Any] | None = None,
        name: str | None = None,
    ) -> None:
        self.table = table
        self.metric = metric
        self.left_out = left_out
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
        """Plot the classes of a fitted classifier.

        Parameters
        ----------
        estimator : estimator
            A fitted classifier.
        X : array-like
            Its input: rows that neither it nor its network was fitted on.
        y : array-like
            Their labels.
        response_method : {"predict_proba", "predict_confidence"}, default="predict_proba"
            What to judge.
        **options : dict
            Passed on to `from_predictions`.

        Returns
        -------
        ClassErrorDisplay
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
        metric: str = "ece",
        y_pred: ArrayLike | None = None,
        annotate: bool = False,
        name: str | None = None,
        ax: "Axes | None" = None,
        **metric_options: Any,
    ) -> Self:
        """Plot the classes of probabilities.

        Parameters
        ----------
        y_true : array-like
            The true labels. In a multilabel matrix each label is a point, and its accuracy is
            the share of the rows where its yes or no is right.
        y_proba : array-like
            Probabilities, as :func:`expected_calibration_error` takes them.
        metric : {"ece", "ace"}, default="ece"
            :func:`expected_calibration_error` or :func:`adaptive_calibration_error`.
        y_pred : array-like, default=None
            The predicted labels, for the accuracy and the ECE. By default, the most probable.
            The paper passes the network's own, so that a class has one accuracy for all methods.
        annotate : bool, default=False
            Whether to write each class's label beside its point.
        name : str, default=None
            The model's name, for the legend.
        ax : matplotlib Axes, default=None
            Where to draw. By default, in a new figure.
        **metric_options : dict
            Passed on to the metric, such as ``labels``, ``n_bins`` and ``sample_weight``.

        Returns
        -------
        ClassErrorDisplay
            The plot.
        """
        check_option("metric", metric, "ece", "ace")
        shared = (
            "labels",
            "sample_weight",
            "one_vs_rest",
            "ignore_index",
            "class_axis",
            "pos_label",
        )
        reading = {key: metric_options[key] for key in shared if key in metric_options}
        forecast = read_forecast(y_true, y_proba, y_pred=y_pred, **reading)
        # The labels may have been found with the help of y_pred, which ACE does not take.
        metric_options.update(labels=forecast.labels, per_class=True)
        if metric == "ece":
            metric_options.setdefault("scope", "top")
            error = expected_calibration_error(y_true, y_proba, y_pred=y_pred, **metric_options)
        else:
            error = adaptive_calibration_error(y_true, y_proba, **metric_options)
        columns = {"accuracy": _class_accuracy(forecast), "error": error}
        table = pd.concat(columns, axis=1, join="inner")
        if table.empty:
            raise ValueError(
                f"No class has both rows of its own and an {metric.upper()}, so there is nothing "
                "to draw. Check that labels= names the columns of y_proba in order."
            )
        left_out = forecast.labels[~np.isin(forecast.labels, table.index)].tolist()
        display = cls(table, metric=metric, left_out=left_out, name=name)
        return display.plot(annotate=annotate, ax=ax)

    def plot(self, *, annotate: bool = False, ax: "Axes | None" = None) -> Self:
        """Draw the points and their trend.

        Parameters
        ----------
        annotate : bool, default=False
            Whether to write each class's label beside its point.
        ax : matplotlib Axes, default=None
            Where to draw. By default, in a new figure.

        Returns
        -------
        self
            The plot.
        """
        self.ax_ = ax = resolve_axes(ax, size=(5.2, 4.2))
        self.figure_ = ax.figure
        accuracy = self.table["accuracy"].to_numpy()
        error = self.table["error"].to_numpy()
        n_drawn = len(ax.get_legend_handles_labels()[1])
        marker = _MARKERS[n_drawn % len(_MARKERS)]
        (self.points_,) = ax.plot(accuracy, error, marker, alpha=0.8, label=self._legend_entry())
        colour = self.points_.get_color()

        self.trend_: Line2D | None = None
        if len(accuracy) >= _MIN_TREND_CLASSES and np.ptp(accuracy) > _MIN_TREND_RANGE:
            line = np.polynomial.Polynomial.fit(accuracy, error, deg=1)
            ends = np.array([accuracy.min(), accuracy.max()])
            (self.trend_,) = ax.plot(ends, line(ends), color=colour, linewidth=1)
        if annotate:
            for label, x, y in zip(self.table.index, accuracy, error, strict=True):
                ax.annotate(
                    plain(label),
                    (x, y),
                    xytext=(4, 4),
                    textcoords="offset points",
                    color=colour,
                    fontsize="small",
                )

        # The axis reaches 0, and stays free to grow for the next method.
        ax.update_datalim([(accuracy[0], 0)])
        ax.autoscale_view()
        ax.set(xlabel="Class accuracy", ylabel="Class calibration error")
        ax.grid(visible=True, alpha=0.3)
        show_percent(ax.xaxis)
        finish(ax, ax.get_title())
        return self

    def _legend_entry(self) -> str:
        entry = f"mean {self.metric.upper()} {self.table['error'].mean():.3f}"
        if self.left_out:
            n_shown = len(self.table)
            entry += f", {n_shown:,} of {n_shown + len(self.left_out):,} classes"
        return entry if self.name is None else f"{plain(self.name)}: {entry}"


def _class_accuracy(forecast: Forecast) -> "pd.Series[float]":
    """The weighted share of right predictions, for each class that has rows."""
    classes = forecast.truth if forecast.label_of_row is None else forecast.label_of_row
    is_right = forecast.predicted == forecast.truth
    total = np.bincount(classes, forecast.weights)
    right = np.bincount(classes, forecast.weights * is_right)
    present = np.flatnonzero(total)
    index = pd.Index(forecast.labels[present], name="label")
    return pd.Series(right[present] / total[present], index)

"""The error among accepted rows against the share that is accepted."""

from typing import TYPE_CHECKING, Any, Self

from numpy.typing import ArrayLike

from skbacon._core.arrays import Array
from skbacon._core.naming import public
from skbacon._metrics.forecast import read_forecast
from skbacon._metrics.risk import area_under, risk_curve_of
from skbacon._metrics.scorers import respond
from skbacon._plots.drawing import finish, plain, resolve_axes, show_percent

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@public
class RiskCoverageDisplay:
    """The error among the surest rows, as more and more of the rows are accepted.

    Make one with `from_estimator` or `from_predictions`. Draw several on one `ax` to compare
    them. The curve describes these rows; :class:`Abstainer` gives a threshold with a guarantee.

    Parameters
    ----------
    coverage : ndarray
        The share of the rows that is accepted at each threshold.
    risk : ndarray
        The error among them.
    thresholds : ndarray, default=None
        The least confidence that is accepted, in falling order.
    area : float, default=None
        From :func:`area_under_risk_coverage`, for the legend.
    name : str, default=None
        The model's name, for the legend.

    Attributes
    ----------
    line_ : matplotlib Line2D
        The curve.
    ax_ : matplotlib Axes
        The plot.
    figure_ : matplotlib Figure
        The figure that holds it.

    Examples
    --------
    >>> from skbacon import RiskCoverageDisplay
    >>> RiskCoverageDisplay.from_predictions([1, 1, 0, 1], [0.9, 0.8, 0.7, 0.6]).risk.round(2)
    array([0.  , 0.  , 0.33, 0.25])
    """

    def __init__(
        self,
        coverage: Array,
        risk: Array,
        *,
        thresholds: Array | None = None,
        area: float | None = None,
        name: str | None = None,
    ) -> None:
        self.coverage = coverage
        self.risk = risk
        self.thresholds = thresholds
        self.area = area
        self.name = name

    @classmethod
    def from_estimator(cls, estimator: Any, X: Any, y: ArrayLike, **options: Any) -> Self:
        """Plot the curve of a fitted classifier.

        Parameters
        ----------
        estimator : estimator
            A fitted classifier.
        X : array-like
            Its input: rows that neither it nor its network was fitted on.
        y : array-like
            Their labels.
        **options : dict
            Passed on to `from_predictions`.

        Returns
        -------
        RiskCoverageDisplay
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
        name: str | None = None,
        ax: "Axes | None" = None,
        **metric_options: Any,
    ) -> Self:
        """Plot the curve of probabilities.

        Parameters
        ----------
        y_true : array-like
            The true labels.
        y_proba : array-like
            Probabilities, as :func:`area_under_risk_coverage` takes them.
        name : str, default=None
            The model's name, for the legend.
        ax : matplotlib Axes, default=None
            Where to draw. By default, in a new figure.
        **metric_options : dict
            As in :func:`area_under_risk_coverage`, such as ``labels`` and ``ignore_index``.

        Returns
        -------
        RiskCoverageDisplay
            The plot.
        """
        curve = risk_curve_of(read_forecast(y_true, y_proba, **metric_options))
        coverage = curve.n_accepted / curve.n_accepted[-1]
        risk = curve.n_wrong / curve.n_accepted
        display = cls(
            coverage, risk, thresholds=curve.thresholds, area=area_under(curve), name=name
        )
        return display.plot(ax=ax)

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
        self.ax_ = ax = resolve_axes(ax, size=(5.2, 3.8))
        self.figure_ = ax.figure
        parts = [] if self.name is None else [plain(self.name)]
        if self.area is not None:
            parts.append(f"area {self.area:.4f}")
        marker = "o" if len(self.risk) == 1 else None
        (self.line_,) = ax.plot(self.coverage, self.risk, marker=marker, label=": ".join(parts))
        ax.set(xlabel="Share of rows accepted", ylabel="Error among them", xlim=(0, 1.02))
        ax.grid(visible=True, alpha=0.3)
        show_percent(ax.xaxis, ax.yaxis)
        finish(ax, ax.get_title())
        return self

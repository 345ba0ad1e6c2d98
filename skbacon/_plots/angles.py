"""Histograms of one node's angle under BACON's fitted densities."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import stats
from sklearn.utils.validation import check_array, check_is_fitted

from skbacon._calibration.bacon.classifier import BaconClassifier
from skbacon._calibration.bacon.tables import look_up
from skbacon._core.arrays import Array, to_numpy
from skbacon._core.description import describe
from skbacon._core.labels import Examples, as_labels, find_columns, find_label
from skbacon._core.limits import check_class_count
from skbacon._core.naming import public
from skbacon._core.pairing import check_same_rows, pair_columns
from skbacon._core.wrappers import innermost
from skbacon._plots.drawing import finish, plain, resolve_axes

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@public
class AngleDisplay:
    """One output node's angles, on rows of its own class and of others (the paper's Fig. 3).

    Make one with `from_estimator`, which adds the fitted densities, or `from_predictions`.

    Parameters
    ----------
    samples : dict of str to ndarray
        The angles of each group of rows, by its name in the legend.
    node : object
        The node's label, for the title.
    densities : dict of str to tuple of ndarray, default=None
        For the groups that have one, a density curve as its angles and its heights.

    Attributes
    ----------
    ax_ : matplotlib Axes
        The plot.
    figure_ : matplotlib Figure
        The figure that holds it.

    Examples
    --------
    >>> from skbacon import AngleDisplay, BaconClassifier
    >>> angles = [[40, 80], [50, 75], [66, 64], [78, 45], [72, 52], [60, 63]]
    >>> y = ["cat"] * 3 + ["dog"] * 3
    >>> bacon = BaconClassifier().fit(angles, y)
    >>> AngleDisplay.from_estimator(bacon, angles, y, node="dog").ax_.get_title()
    'Output node: dog'
    """

    def __init__(
        self,
        samples: Mapping[str, Array],
        *,
        node: object,
        densities: Mapping[str, tuple[Array, Array]] | None = None,
    ) -> None:
        self.samples = samples
        self.node = node
        self.densities = densities

    @classmethod
    def from_estimator(
        cls,
        estimator: Any,
        X: Any,
        y: ArrayLike,
        *,
        node: object = None,
        other: object = None,
        ax: "Axes | None" = None,
    ) -> Self:
        """Plot angles under the densities that BACON fitted.

        Parameters
        ----------
        estimator : estimator
            A fitted :class:`BaconClassifier`, or a Pipeline or search that ends in one.
        X : array-like
            The input of `estimator`.
        y : array-like of shape (n_samples,)
            The labels.
        node : label, default=None
            The class whose output node is shown. By default, the first.
        other : label, default=None
            The class to contrast it with. By default, all the others together. Kernel
            densities have a curve only for that default.
        ax : matplotlib Axes, default=None
            Where to draw. By default, in a new figure.

        Returns
        -------
        AngleDisplay
            The plot.
        """
        check_is_fitted(estimator)
        check_same_rows(X, y)
        bacon, angles = innermost(estimator, X)
        if not isinstance(bacon, BaconClassifier):
            raise TypeError(
                f"The estimator ends in a {type(bacon).__name__}, and only BaconClassifier has "
                "densities. Use from_predictions to plot angles alone."
            )
        model = describe(bacon)
        angles = model.classes.sort_columns(model.read(angles).collect().scores)
        column, other_column = _find_nodes(bacon.classes_, node, other)
        samples = _split_angles(angles, y, bacon.classes_, column, other_column)
        span = np.concatenate(list(samples.values()))
        grid = np.linspace(span.min() - 2, span.max() + 2, 400).clip(0, 180)
        curves = zip(samples, _densities(bacon, grid, column, other_column), strict=False)
        densities = {name: (grid, heights) for name, heights in curves}
        return cls(samples, node=bacon.classes_[column], densities=densities).plot(ax=ax)

    @classmethod
    def from_predictions(
        cls,
        y_true: ArrayLike,
        angles: ArrayLike,
        *,
        labels: ArrayLike | None = None,
        node: object = None,
        other: object = None,
        ax: "Axes | None" = None,
    ) -> Self:
        """Plot the histograms alone.

        Parameters
        ----------
        y_true : array-like of shape (n_samples,)
            The labels.
        angles : array-like of shape (n_samples, n_classes)
            Degrees, as from :class:`AngleTransformer`.
        labels : array-like of shape (n_classes,), default=None
            The label of each column. By default the column names of a DataFrame, if they are
            labels, or else the sorted labels of `y_true`.
        node : label, default=None
            The class whose output node is shown. By default, the first.
        other : label, default=None
            The class to contrast it with. By default, all the others together.
        ax : matplotlib Axes, default=None
            Where to draw. By default, in a new figure.

        Returns
        -------
        AngleDisplay
            The plot.
        """
        matrix = check_array(to_numpy(angles), input_name="angles")
        check_same_rows(y_true, angles)
        y = as_labels(y_true, len(matrix))
        check_class_count(matrix.shape[1])
        labels, _ = pair_columns(angles, matrix.shape[1], y, Examples(y, -matrix), labels)
        column, other_column = _find_nodes(labels, node, other)
        samples = _split_angles(matrix, y, labels, column, other_column)
        return cls(samples, node=labels[column]).plot(ax=ax)

    def plot(self, *, ax: "Axes | None" = None) -> Self:
        """Draw the histograms and the densities.

        Parameters
        ----------
        ax : matplotlib Axes, default=None
            Where to draw. By default, in a new figure.

        Returns
        -------
        self
            The plot.
        """
        self.ax_ = ax = resolve_axes(ax, size=(5.6, 3.6))
        self.figure_ = ax.figure
        for index, (name, sample) in enumerate(self.samples.items()):
            colour = f"C{index}"
            label = f"{name} ({len(sample):,} rows)"
            if len(sample):
                n_bins = int(np.clip(1.5 * np.sqrt(len(sample)), 4, 50))
                # Widened, so that equal angles still make a bar.
                low = float(sample.min()) - 0.05
                high = float(sample.max()) + 0.05
                bins = np.linspace(low, high, n_bins + 1).tolist()
                ax.hist(sample, bins, density=True, color=colour, alpha=0.4, label=label)
            if self.densities and name in self.densities:
                ax.plot(*self.densities[name], color=colour)
        ax.set(xlabel="Angle (degrees)", ylabel="Density")
        finish(ax, f"Output node: {plain(self.node)}")
        return self


def _find_nodes(labels: Array, node: object, other: object) -> tuple[int, int | None]:
    """The columns of `node` and of `other`."""
    column = 0 if node is None else find_label(node, labels, "node")
    other_column = None if other is None else find_label(other, labels, "other")
    if column == other_column:
        raise ValueError("other must be a different class from node.")
    return column, other_column


def _split_angles(
    angles: Array, y: ArrayLike, labels: Array, column: int, other: int | None
) -> dict[str, Array]:
    """A node's angles on its own rows, and on those of the class `other` or of all the others."""
    truth = find_columns(as_labels(y, len(angles)), labels)
    samples = {"Own label": angles[truth == column, column]}
    if other is None:
        samples["Other labels"] = angles[truth != column, column]
    else:
        samples[f"Label {plain(labels[other])}"] = angles[truth == other, column]
    return samples


def _densities(bacon: Any, angles: Array, node: int, label: int | None) -> list[Array]:
    """A node's density under its own label, then under `label` or all the others."""
    if bacon._map["lognormals"] is None:
        tables = bacon._map["own"], bacon._map["log_other"]
        own, log_other = (look_up(table[[node]], angles[:, None])[:, 0] for table in tables)
        rest = 1 - bacon.priors_[node]
        return [own, np.exp(log_other) / rest] if label is None and rest > 0 else [own]
    shape, loc, scale = bacon.lognorm_shape_, bacon.lognorm_loc_, bacon.lognorm_scale_
    own = stats.lognorm.pdf(angles, shape[node], loc[node], scale[node])
    each = stats.cauchy.pdf(
        angles[:, None], bacon.cauchy_loc_[:, node], bacon.cauchy_scale_[:, node]
    )
    shares = bacon._shares * (np.arange(len(shape)) != node)
    return [own, each @ shares / shares.sum() if label is None else each[:, label]]

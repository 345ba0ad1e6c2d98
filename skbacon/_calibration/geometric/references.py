"""Fit one layer's references: class means, and means of a few near calibration rows."""

import numpy as np
from scipy import linalg

from skbacon._core.arrays import Array, directions, divisors, lengths
from skbacon._core.chunks import LARGE_CHUNK, row_chunks, sum_by
from skbacon._core.microaggregation import MIN_ROWS_IN_MEAN, cell_means, find_cells
from skbacon._core.neighbours import References

# Added to the within-class covariance, in units of its typical eigenvalue.
_SHRINKAGE = 0.05


def fit_references(
    points: Array,
    y: Array,
    groups: Array,
    n_classes: int,
    is_kept: Array,
    cell_size: int = MIN_ROWS_IN_MEAN,
) -> tuple[References, Array]:
    """Whiten by the within-class covariance of all points, and average those marked.

    The whitened directions of those come with the references.
    """
    counts = np.bincount(y, minlength=n_classes)
    means = sum_by(y, points, n_classes) / np.maximum(counts, 1).astype(points.dtype)[:, None]
    whitening = _whitening(points, y, means)
    means[counts < cell_size] = 0
    means = means @ whitening

    kept = (points if is_kept.all() else points[is_kept]) @ whitening
    kept /= divisors(kept)
    cells = find_cells(kept, y[is_kept], groups[is_kept], cell_size)
    first_of_cell = np.unique(cells, return_index=True)[1][int(cells.min() < 0) :]
    sizes = np.bincount(y[is_kept][first_of_cell], minlength=n_classes)
    references = References(
        whitening=whitening,
        means=means,
        mean_lengths=lengths(means)[:, 0],
        # The search needs a point to index, even if no class has one.
        points=directions(cell_means(cells, kept)) if sizes.any() else np.zeros_like(kept[:1]),
        starts=np.cumsum(sizes) - sizes,
        sizes=sizes,
        largest_size=max(int(sizes.max()), 1),
    )
    return references, kept


def has_references(references: References) -> Array:
    """Which classes the evidence speaks of. If the groups are too few for any cell, means do."""
    sizes = references["sizes"]
    return np.asarray((sizes if sizes.any() else references["mean_lengths"]) > 0)


def _whitening(points: Array, y: Array, means: Array) -> Array:
    covariance = np.zeros((points.shape[1],) * 2)
    for rows in row_chunks(*points.shape, values=LARGE_CHUNK // 4):
        residuals = points[rows] - means[y[rows]]
        covariance += residuals.T @ residuals
    covariance /= len(points)
    # The shrinkage does not depend on n, so cross-fitted scores keep the final scale.
    typical = (covariance**2).sum() / max(covariance.trace(), 1e-300)
    # Where each class is one point, the spread between the classes sets the scale.
    typical = max(typical, 1e-6 * float(np.square(means).max()), 1e-12)
    identity = np.eye(len(covariance))
    root = linalg.cholesky(covariance + _SHRINKAGE * typical * identity)
    return np.asarray(linalg.solve_triangular(root, identity), points.dtype)

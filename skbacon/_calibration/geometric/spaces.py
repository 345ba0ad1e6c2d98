"""Turn vectors into points: directions along their main axes. No labels are used."""

from typing import TypedDict

import numpy as np

from skbacon._core.arrays import Array, Batch, lengths, namespace
from skbacon._core.chunks import LARGE_CHUNK, row_chunks
from skbacon._core.neighbours import main_axes

# Twice as many axes as classes are kept, within these bounds, so that the search's cost does
# not grow with the features.
_MIN_AXES = 256
_MAX_AXES = 512
_ROWS_PER_AXIS = 2
# More rows than this hardly move the main axes.
_MAX_ROWS_FOR_AXES = 6000
# A constant of this share of the median length is appended to each vector. Without it, vectors
# on one line would have only two directions.
_CONSTANT_SHARE = 1 / 3


class Space(TypedDict):
    """A point is ``(vector @ axes + constant_along_axes) / length - centre``."""

    axes: Array
    constant: float
    constant_along_axes: Array
    centre: Array
    median_log_length: float


def fit_space(vectors: Array, n_classes: int) -> Space:
    """Find the centre and the main axes of the vectors' directions."""
    vectors = vectors[:_MAX_ROWS_FOR_AXES]
    norms = lengths(vectors)
    median = float(np.median(norms[norms > 0])) if norms.any() else 1.0
    constant = _CONSTANT_SHARE * median
    directions = np.c_[vectors, np.full(len(vectors), constant, vectors.dtype)]
    directions /= _with_constant(norms, constant)
    centre = directions.mean(0)
    directions -= centre
    n_axes = min(max(2 * n_classes, _MIN_AXES), _MAX_AXES)
    # If the axes spanned the rows, every row would be equally far from the others, unlike new ones.
    axes = main_axes(directions, min(n_axes, max(len(vectors) // _ROWS_PER_AXIS, 1)))
    return Space(
        axes=np.ascontiguousarray(axes[:-1]),
        constant=constant,
        constant_along_axes=constant * axes[-1],
        centre=centre @ axes,
        median_log_length=float(np.log(median)),
    )


def project(space: Space, vectors: Batch) -> tuple[Batch, Batch]:
    """Each vector's point, and its log length less the usual one."""
    xp = namespace(vectors)
    vectors = xp.astype(vectors, space["axes"].dtype, copy=False)
    norms = lengths(vectors)
    points = vectors @ space["axes"]
    points += space["constant_along_axes"]
    points /= _with_constant(norms, space["constant"])
    points -= space["centre"]
    log_lengths = xp.log(norms.clip(xp.finfo(norms.dtype).tiny, None))
    return points, log_lengths - space["median_log_length"]


def project_whitened(space: Space, whitening: Array, vectors: Batch) -> tuple[Batch, Batch]:
    """`project`, with the points whitened."""
    if not isinstance(vectors, np.ndarray) or len(vectors) <= len(space["axes"]):
        points, log_lengths = project(space, vectors)
        return points @ whitening, log_lengths
    # With more rows than features, it is less work to whiten the axes.
    whitened = space.copy()
    whitened["axes"] = space["axes"] @ whitening
    whitened["constant_along_axes"] = space["constant_along_axes"] @ whitening
    whitened["centre"] = space["centre"] @ whitening
    return project(whitened, vectors)


def project_all(space: Space, vectors: Array) -> tuple[Array, Array]:
    """`project`, in bounded working memory."""
    points = np.empty((len(vectors), len(space["centre"])), space["axes"].dtype)
    log_lengths = np.empty((len(vectors), 1), points.dtype)
    for rows in row_chunks(*vectors.shape, values=LARGE_CHUNK):
        points[rows], log_lengths[rows] = project(space, vectors[rows])
    return points, log_lengths


def _with_constant(norms: Batch, constant: float) -> Batch:
    """The lengths once the constant is appended, without overflow. Never 0."""
    xp = namespace(norms)
    larger = norms.clip(max(constant, float(xp.finfo(norms.dtype).tiny)), None)
    return larger * xp.sqrt(((norms / larger) ** 2 + (constant / larger) ** 2).clip(1, None))

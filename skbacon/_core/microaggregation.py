"""Replace rows by the means of a few near ones, so that no single row need be stored.

It follows the MDAV heuristic of Domingo-Ferrer and Torra: the row farthest from the middle takes
its nearest neighbours, again and again. It runs within small blocks, so its time is about linear.
"""

from collections.abc import Iterator

import numpy as np

from skbacon._core.arrays import Array
from skbacon._core.chunks import LARGE_CHUNK, row_chunks, sum_by

# Anything that a fitted model keeps of its rows is a mean of at least this many.
MIN_ROWS_IN_MEAN = 5
# Near rows are looked for within blocks of at most this many.
_BLOCK_ROWS = 200
# The most rows of a block that join a full cell. Any others are of groups that every cell has.
_MAX_LEFTOVERS = 2 * MIN_ROWS_IN_MEAN
_N_POWER_STEPS = 3


def find_cells(points: Array, labels: Array, groups: Array, size: int = MIN_ROWS_IN_MEAN) -> Array:
    """Number cells of near points, each of one label and at least `size` groups, label by label.

    A point gets −1 if its label has too few groups near it to fill a cell.
    """
    order = np.argsort(labels, kind="stable")
    by_label = np.split(order, np.flatnonzero(np.diff(labels[order])) + 1)
    blocks = [block for rows in by_label for block in _split(points, rows, size)]
    counts = np.array([len(block) for block in blocks])
    cells = np.full(len(points), -1)
    # Blocks of like size are padded to one width, and worked on together.
    widths = 2 ** np.ceil(np.log2(np.maximum(counts, 1)))
    for width in np.unique(widths[counts >= size]):
        alike = np.flatnonzero(widths == width)
        longest = counts[alike].max()
        for chunk in row_chunks(
            len(alike), longest * max(longest, points.shape[1]), values=LARGE_CHUNK
        ):
            numbers = alike[chunk]
            is_row = np.arange(longest) < counts[numbers, None]
            rows = np.zeros(is_row.shape, np.intp)
            rows[is_row] = np.concatenate([blocks[number] for number in numbers])
            found = _fill_cells(points[rows], groups[rows], is_row, size)
            is_placed = found >= 0
            cells[rows[is_placed]] = (found + _BLOCK_ROWS * numbers[:, None])[is_placed]
    is_placed = cells >= 0
    cells[is_placed] = np.unique(cells[is_placed], return_inverse=True)[1]
    return cells


def cell_means(cells: Array, values: Array) -> Array:
    """The mean of each cell's rows of `values`."""
    counts = np.bincount(cells + 1)[1:, None]
    sums = sum_by(cells + 1, values, len(counts) + 1)[1:]
    return np.asarray(sums / counts.astype(values.dtype))


def _split(points: Array, rows: Array, size: int) -> Iterator[Array]:
    """Halve the rows across their main axis until they fit in blocks."""
    if len(rows) <= _BLOCK_ROWS:
        yield rows
        return
    some = points[rows[:_BLOCK_ROWS]]
    some = some - some.mean(0)
    axis = some[np.square(some).sum(1).argmax()]
    for _ in range(_N_POWER_STEPS):
        axis = some.T @ (some @ axis)
        axis /= np.abs(axis).max() or 1
    order = np.argsort(points[rows] @ axis, kind="stable")
    middle = len(rows) // (2 * size) * size
    for half in order[:middle], order[middle:]:
        yield from _split(points, rows[np.sort(half)], size)


def _fill_cells(points: Array, groups: Array, is_row: Array, size: int) -> Array:
    """Each row's cell within its block, or −1. The arguments have a first axis of blocks."""
    blocks = np.arange(len(points))
    points -= (is_row[:, None] @ points) / is_row.sum(1)[:, None, None]
    squares = np.einsum("bij,bij->bi", points, points)
    products = points @ points.transpose(0, 2, 1)
    cells = np.full(is_row.shape, -1)
    is_free = is_row.copy()

    def next_seed() -> tuple[Array, Array]:
        """The free row farthest from the middle, and its squared distances up to a constant."""
        seeds = np.where(is_free, squares, -1).argmax(1)
        return seeds, squares - 2 * products[blocks, seeds]

    for cell in range(is_row.shape[1] // size):
        seeds, distances = next_seed()
        distances[~is_free] = np.inf
        members = [seeds]
        for _ in range(size - 1):
            distances[groups == groups[blocks, members[-1], None]] = np.inf
            members.append(distances.argmin(1))
        full = np.flatnonzero(distances[blocks, members[-1]] < np.inf)
        taken = full, np.array(members)[:, full]
        cells[taken] = cell
        is_free[taken] = False

    # Each row that is left joins the nearest cell that lacks its group.
    for _ in range(min(is_free.sum(1).max(), _MAX_LEFTOVERS)):
        seeds, distances = next_seed()
        is_closed = np.zeros(is_row.shape, bool)
        is_closed[blocks[:, None], np.where(groups == groups[blocks, seeds, None], cells, -1)] = (
            True
        )
        distances[np.take_along_axis(is_closed, cells, 1)] = np.inf
        nearest = distances.argmin(1)
        joining = np.flatnonzero(is_free[blocks, seeds] & (distances[blocks, nearest] < np.inf))
        cells[joining, seeds[joining]] = cells[joining, nearest[joining]]
        is_free[blocks, seeds] = False
    return cells

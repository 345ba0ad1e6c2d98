"""How much less evidence rows give when they are related, or unequally weighted."""

import numpy as np

from skbacon._core.arrays import Array


def design_effect(errors: Array, groups: Array | None, weights: Array | None = None) -> float:
    """The variance of the sum of `errors`, over what it would be for independent rows.

    The variance is the cluster-robust one, in which the rows of a group may err together. The
    result is at least 1, so related rows never count for more than independent ones. Several
    columns of `errors` are pooled, and `weights` say how many times each row counts.
    """
    if groups is None:
        return 1.0
    grouped = 0.0
    independent = 0.0
    for column in np.atleast_2d(errors.T):
        weighted = column if weights is None else weights * column
        totals = np.bincount(groups, weighted)
        grouped += float(totals @ totals)
        independent += float(weighted @ column)
    return max(grouped / independent, 1.0) if independent else 1.0


def effective_size(weights: Array, copies: Array | float = 1.0) -> float:
    """Kish's number of equally weighted rows that would be as precise as these.

    Each row stands for `copies` independent rows, which share its weight.
    """
    relative = weights / weights.max()
    return float(relative.sum() ** 2 / (relative**2 / copies).sum())

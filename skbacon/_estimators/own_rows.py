"""Warn when a calibrator that keeps its rows is asked about those same rows."""

from collections.abc import Callable, Iterator

import numpy as np

from skbacon._core.arrays import Array
from skbacon._core.outputs import Outputs
from skbacon._core.stream import Stream
from skbacon._core.warnings import warn_caller

# The first rows are checked: this many, and not at all if there are fewer than the least.
_ROWS_TO_CHECK, _LEAST_ROWS = 64, 16
# The share of them that must be calibration rows, beyond twice what chance would give.
_OWN_SHARE = 0.25


def warning_of_own_rows(
    stream: Stream, are_own: Callable[[Outputs], Array], chance: float
) -> Stream:
    """The stream, with a warning if it starts with calibration rows."""
    n_wanted = min(stream.n_rows or _ROWS_TO_CHECK, _ROWS_TO_CHECK)

    def batches() -> Iterator[Outputs]:
        found: list[bool] = []
        for batch in stream.batches:
            if len(found) < n_wanted:
                found.extend(are_own(batch.take(slice(n_wanted))))
                if len(found) >= n_wanted and np.mean(found) > _OWN_SHARE + 2 * chance:
                    warn_caller(
                        "These are rows that the calibrator was fitted on. It has seen their "
                        "labels, so the result looks far better than it will on new rows. Use "
                        "fit_predict_proba for cross-fitted probabilities of them."
                    )
            yield batch

    return stream if n_wanted < _LEAST_ROWS else stream._replace(batches=batches())

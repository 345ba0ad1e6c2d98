"""Notice when a calibrator that has seen some rows' labels is asked about those same rows."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import numpy as np

from skbacon._arrays.operations import Array
from skbacon._inputs.warnings import warn_caller
from skbacon._streams.outputs import Outputs
from skbacon._streams.stream import Stream

# For a warning the first rows are checked: this many, and none if there are fewer than the least.
_ROWS_TO_CHECK, _LEAST_ROWS = 64, 16
# The share of them that must be calibration rows, beyond twice what chance would give.
_OWN_SHARE = 0.25

_counts: ContextVar[list[float] | None] = ContextVar("counts", default=None)


@contextmanager
def counting_own_rows() -> Iterator[list[float]]:
    """Yield a list that gains each batch's count of calibration rows beyond chance.

    It reaches calibrators inside any wrapper, with no second pass of the network.
    """
    counts: list[float] = []
    token = _counts.set(counts)
    try:
        yield counts
    finally:
        _counts.reset(token)


def watch_own_rows(
    stream: Stream, are_own: Callable[[Outputs], Array], chance: float, *, warns: bool
) -> Stream:
    """The stream, with its calibration rows counted if that was asked for, or else warned of."""
    counts, n_wanted = _counts.get(), min(stream.n_rows or _ROWS_TO_CHECK, _ROWS_TO_CHECK)

    def counted(batch: Outputs) -> Outputs:
        assert counts is not None
        counts.append(are_own(batch).sum() - 2 * chance * batch.n_rows)
        return batch

    def warned() -> Iterator[Outputs]:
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

    if counts is not None:
        return stream.map(counted)
    return stream._replace(batches=warned()) if warns and n_wanted >= _LEAST_ROWS else stream

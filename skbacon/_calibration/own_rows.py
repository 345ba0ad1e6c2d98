"""Notice when a calibrator that has seen some rows' labels is asked about those same rows."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass

from scipy.special import bdtrc

from skbacon._core.arrays import Array
from skbacon._core.rows import Rows, Stream
from skbacon._core.warnings import warn_caller

# For a warning the first rows are checked: this many, and none if there are fewer than the least.
_ROWS_TO_CHECK = 64
_LEAST_ROWS = 16
# The share of them that must be calibration rows, beyond what chance would give.
_SHARE_TO_WARN = 0.25
# New rows are taken for calibration rows at most this often.
_FALSE_ALARM_RATE = 1e-6


@dataclass
class Matches:
    """How many rows matched a calibration row, and how many would by chance."""

    n_rows: int = 0
    n_matched: int = 0
    n_expected: float = 0.0

    def add(self, is_match: Array, chance: float) -> None:
        """Count a batch."""
        self.n_rows += len(is_match)
        self.n_matched += int(is_match.sum())
        self.n_expected += chance * len(is_match)

    def exceed(self, n_allowed: float) -> bool:
        """Whether more than `n_allowed` of the rows are calibration rows, beyond doubt."""
        if self.n_matched <= self.n_expected + n_allowed:
            return False
        p_value = bdtrc(self.n_matched - 1, self.n_rows, self.n_expected / self.n_rows)
        return bool(p_value < _FALSE_ALARM_RATE)


_matches: ContextVar[Matches | None] = ContextVar("matches", default=None)


@contextmanager
def counting_own_rows() -> Iterator[Matches]:
    """Count the calibration rows among those that are predicted within.

    It reaches calibrators inside any wrapper, with no second pass of the network.
    """
    matches = Matches()
    token = _matches.set(matches)
    try:
        yield matches
    finally:
        _matches.reset(token)


def watch_own_rows(
    stream: Stream, are_own: Callable[[Rows], Array], chance: float, *, warns: bool
) -> Stream:
    """The stream, with its calibration rows counted if that was asked for, or else warned of."""
    matches = _matches.get()
    n_wanted = min(stream.n_rows or _ROWS_TO_CHECK, _ROWS_TO_CHECK)

    def counted(matches: Matches) -> Iterator[Rows]:
        for batch in stream.batches:
            matches.add(are_own(batch), chance)
            yield batch

    def warned(first: Matches) -> Iterator[Rows]:
        for batch in stream.batches:
            if first.n_rows < n_wanted:
                first.add(are_own(batch.take(slice(n_wanted))), chance)
                if first.n_rows >= n_wanted and first.exceed(_SHARE_TO_WARN * first.n_rows):
                    warn_caller(
                        "These are rows that the calibrator was fitted on. It has seen their "
                        "labels, so the result looks far better than it will on new rows. Use "
                        "fit_predict_proba for cross-fitted probabilities of them."
                    )
            yield batch

    if matches is not None:
        return stream._replace(batches=counted(matches))
    if warns and n_wanted >= _LEAST_ROWS:
        return stream._replace(batches=warned(Matches()))
    return stream

"""Notice when a model that has seen some rows' labels is asked about those same rows."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import numpy as np
from scipy.special import bdtrc

from skbacon._core.arrays import Array
from skbacon._core.fingerprints import KnownRows, are_known, fingerprint, hash_like
from skbacon._core.rows import Rows, Stream
from skbacon._core.warnings import warn_caller

# For a warning the first rows are checked: this many, and none if there are fewer than the least.
_ROWS_TO_CHECK = 64
_LEAST_ROWS = 16
# The share of them that must be calibration rows, beyond what chance would give.
_SHARE_TO_WARN = 0.25
# Real duplicates are no cause to refuse: up to this share of the rows, or this many.
_SHARE_TO_REFUSE = 0.02
_ROWS_TO_REFUSE = 5
# New rows are taken for a model's own at most this often.
_FALSE_ALARM_RATE = 1e-6

_CALIBRATED = "the calibrator was fitted on"


class Matches:
    """Compares rows with those that one model has seen. `how` completes "rows that …"."""

    def __init__(self, known: KnownRows, how: str = _CALIBRATED) -> None:
        self.known = known
        self.how = how
        self.n_rows = 0
        self._hashes = [np.empty(0, np.uint64)]

    def add(self, fingerprints: Array) -> None:
        """Count a batch."""
        self.n_rows += len(fingerprints)
        self._hashes.append(hash_like(self.known, fingerprints))

    def exceed(self, n_allowed: float) -> bool:
        """Whether more than `n_allowed` of the rows are the model's own, beyond doubt."""
        # A value that repeats counts once, or one false match could stand for many rows.
        distinct = np.unique(np.concatenate(self._hashes))
        n_matched = int(are_known(self.known, distinct).sum())
        false_rate = len(self.known["hashes"]) / self.known["modulus"]
        n_equal = min(self.known["chance"] * self.n_rows, len(distinct))
        n_expected = n_equal + false_rate * (len(distinct) - n_equal)
        if n_matched <= n_expected + n_allowed:
            return False
        p_value = bdtrc(n_matched - 1, len(distinct), n_expected / len(distinct))
        return bool(p_value < _FALSE_ALARM_RATE)


# By the id of each model's known rows. None unless own rows are being refused.
_matches: ContextVar[dict[int, Matches] | None] = ContextVar("matches", default=None)


@contextmanager
def refusing_own_rows(cure: str) -> Iterator[None]:
    """Raise if the rows that are read within are ones whose labels a model has seen.

    It reaches models inside any wrapper, with no second pass of the network.
    """
    by_model: dict[int, Matches] = {}
    token = _matches.set(by_model)
    try:
        yield
    finally:
        _matches.reset(token)
    for matches in by_model.values():
        if matches.exceed(max(_SHARE_TO_REFUSE * matches.n_rows, _ROWS_TO_REFUSE)):
            raise own_rows_error(matches.how, cure)


def own_rows_error(how: str, cure: str) -> ValueError:
    """The refusal of rows that a model has seen. `how` completes "rows that …"."""
    return ValueError(
        f"X has rows that {how}. It has seen their labels, and does better on them than it will "
        f"on new rows. {cure}"
    )


def matches_with(known: KnownRows, how: str = _CALIBRATED) -> Matches | None:
    """Where to add the rows that a model reads, if own rows are being refused."""
    by_model = _matches.get()
    return None if by_model is None else by_model.setdefault(id(known), Matches(known, how))


def watch_own_rows(
    stream: Stream, known: KnownRows, keys: Callable[[Rows], Array], *, warns: bool
) -> Stream:
    """The stream, with its own rows counted if they are being refused, or else warned of.

    `keys` gives the vectors of a batch in the form in which the known rows were remembered.
    """
    matches = matches_with(known)
    n_wanted = min(stream.n_rows or _ROWS_TO_CHECK, _ROWS_TO_CHECK)

    def counted(matches: Matches) -> Iterator[Rows]:
        for batch in stream.batches:
            matches.add(fingerprint(keys(batch)))
            yield batch

    def warned(first: Matches) -> Iterator[Rows]:
        for batch in stream.batches:
            if first.n_rows < n_wanted:
                first.add(fingerprint(keys(batch.take(slice(n_wanted)))))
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
        return stream._replace(batches=warned(Matches(known)))
    return stream

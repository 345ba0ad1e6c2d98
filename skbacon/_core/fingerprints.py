"""Recognise rows that are equal up to rounding, now or in a later call."""

import hashlib
from typing import TypedDict

import numpy as np

from skbacon._core.arrays import Array, divisors
from skbacon._core.chunks import map_rows

# The same input can come out of two batches this far apart, relative to its length.
_ROUNDING = 1e-5
# Where rows are denser than that, those are equal that agree to this many decimals.
_EXACT_DECIMALS = 11
# Distinct directions almost never agree on this many random projections.
_N_PROJECTIONS = 4
# Fingerprints are rounded to the first of these steps that merges at most this share of the rows.
# The coarser it is, the more rows are still recognised after rounding or in half precision.
_STEPS = 4.0 ** -np.arange(2, 9)
_MAX_MERGED = 0.005
# Hashes are cut so short that a share of all possible rows matches, within these limits. The share
# is this many times the chance that a plausible row really is a known one. So trying every score
# finds mostly false matches, while a batch of known rows still stands out.
_FALSE_MATCH_RATES = 1 / 16, 1 / 2
_FALSE_PER_TRUE_MATCH = 6
# Rows that point in no more directions than this are single scores.
_DIRECTIONS_OF_A_SCORE = 3


class KnownRows(TypedDict):
    """Short, salted hashes of the rows that a model was fitted on and saw only once."""

    # Sorted, and under `modulus`.
    hashes: Array
    modulus: int
    salt: int
    step: float
    # At most this share of new rows equals a known one, because the inputs are discrete or dense.
    chance: float


def fingerprint(vectors: Array) -> Array:
    """A few numbers that tell rows apart: the log length, and projections of the direction."""
    probes = np.random.RandomState(0).normal(size=(vectors.shape[1], _N_PROJECTIONS))

    def of_chunk(chunk: Array) -> Array:
        if not chunk.min() > -np.inf:
            chunk = np.where(chunk > -np.inf, chunk, 1)
        chunk = chunk.astype(np.float64, copy=False)
        lengths = divisors(chunk)
        return np.hstack([np.log(lengths), chunk @ probes / lengths])

    return map_rows(of_chunk, vectors)


def number_distinct(fingerprints: Array) -> Array:
    """Give rows the same number if they differ only by rounding in every column."""
    numbers = _number_linked(fingerprints)
    if numbers.max() + 1 == len(numbers):
        return numbers
    # Dense values, such as scores, can link rows that lie far apart. Those are no copies.
    first = fingerprints[np.unique(numbers, return_index=True)[1]][numbers]
    is_chain = np.bincount(numbers, (np.abs(fingerprints - first) > 2 * _ROUNDING).any(1)) > 0
    rows = is_chain[numbers]
    keys = numbers * len(numbers)
    exact = fingerprints[rows].sum(1).round(_EXACT_DECIMALS)
    keys[rows] += np.unique(exact, return_inverse=True)[1]
    return np.unique(keys, return_inverse=True)[1]


def remember(fingerprints: Array, n_merged: Array | None, most: int) -> KnownRows:
    """Keep the hashes of up to `most` rows that have no equal among the others."""
    salt = int.from_bytes(hashlib.sha256(fingerprints.tobytes()).digest()[:4])
    n_distinct = len(np.unique(_hashes(fingerprints, _STEPS[-1], salt)))
    for step in _STEPS.tolist():
        hashes, numbers = np.unique(_hashes(fingerprints, step, salt), return_inverse=True)
        if len(hashes) >= (1 - _MAX_MERGED) * n_distinct:
            break
    copies = np.bincount(numbers, n_merged)
    single = hashes[copies == 1]
    n_single = max(len(single), 1)
    n_pairs = int((copies == 2).sum())
    # Where most values repeat, new rows look like old ones, and a hash would single out the rare.
    kept = single[: most if 2 * len(single) > len(hashes) else 0]

    # Good and Turing's estimate: a new row meets a single one as often as rows come in pairs.
    false_rate = np.clip(_FALSE_PER_TRUE_MATCH * 2 * n_pairs / n_single, *_FALSE_MATCH_RATES)
    if len(np.unique(fingerprints[:, 1].round(3))) <= _DIRECTIONS_OF_A_SCORE:
        false_rate = _FALSE_MATCH_RATES[1]  # A few scores do not show on what grid they lie.
    modulus = int(len(kept) / -np.log1p(-false_rate)) + 1
    # That estimate is rough, so it is raised by two pairs and doubled.
    chance = 4 * (n_pairs + 2) / max(copies.sum(), 1) * len(kept) / n_single
    return KnownRows(
        hashes=np.unique(kept % modulus).astype(np.uint32),
        modulus=modulus,
        salt=salt,
        step=step,
        chance=float(min(chance, 1)),
    )


def hash_like(known: KnownRows, fingerprints: Array) -> Array:
    """Hash other rows as the known ones were, but at full length."""
    return _hashes(fingerprints, known["step"], known["salt"])


def are_known(known: KnownRows, hashes: Array) -> Array:
    """Which of the hashes from `hash_like` match a known row's."""
    return np.isin(hashes % known["modulus"], known["hashes"])


def _hashes(fingerprints: Array, step: float, salt: int) -> Array:
    """64 bits for each rounded row. Stored models depend on these constants."""
    # The offset keeps round values, such as the log length 0, away from an edge.
    rounded = np.floor(fingerprints / step + 0.37).astype(np.int64).view(np.uint64)
    hashes = np.full(len(rounded), salt, np.uint64)
    for column in rounded.T:
        hashes = (hashes ^ column) * np.uint64(0x9E3779B97F4A7C15)
        hashes ^= hashes >> np.uint64(29)
    return hashes


def _number_linked(fingerprints: Array) -> Array:
    """Give rows the same number if steps no larger than rounding lead from one to the other."""
    numbers = np.zeros(len(fingerprints), np.intp)
    for column in fingerprints.T:
        # By number, then by value. Two plain sorts are several times faster than np.lexsort.
        order = np.argsort(column)
        order = order[np.argsort(numbers[order] * len(order) + np.arange(len(order)))]
        is_new = (np.diff(column[order]) > _ROUNDING) | (np.diff(numbers[order]) != 0)
        numbers[order] = np.r_[0, np.cumsum(is_new)]
        if is_new.all():
            break
    return numbers

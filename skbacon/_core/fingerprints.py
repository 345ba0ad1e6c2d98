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
_STEPS = 2e-3, 2e-4, 2e-5
_MAX_MERGED = 0.01
# One in this many of all possible rows matches a kept hash. So trying every score finds mostly
# false matches, while a batch of calibration rows still stands out.
_FALSE_MATCH_ODDS = 64


class KnownRows(TypedDict):
    """Short, salted hashes of the rows that a model was fitted on and saw only once."""

    # Sorted, and under `modulus`.
    hashes: Array
    modulus: int
    salt: int
    step: float
    # The share of new rows that match: falsely, or because the inputs are discrete or dense.
    chance: float


def fingerprint(vectors: Array) -> Array:
    """A few numbers that tell rows apart: the log length, and projections of the direction."""
    probes = np.random.RandomState(0).normal(size=(vectors.shape[1], _N_PROJECTIONS))

    def of_chunk(chunk: Array) -> Array:
        chunk = np.where(chunk > -np.inf, chunk, 1).astype(np.float64, copy=False)
        lengths = divisors(chunk)
        return np.asarray(np.c_[np.log(lengths), chunk @ probes / lengths])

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
    for step in _STEPS:
        hashes, numbers = np.unique(_hashes(fingerprints, step, salt), return_inverse=True)
        if len(hashes) >= (1 - _MAX_MERGED) * n_distinct:
            break
    copies = np.bincount(numbers, n_merged)
    single = hashes[copies == 1]
    kept = single[:most]
    # Good and Turing's estimate: a new row meets a single one as often as rows come in pairs.
    meets = 2 * (copies == 2).sum() / max(copies.sum(), 1) * len(kept) / max(len(single), 1)
    modulus = _FALSE_MATCH_ODDS * max(len(kept), 1)
    return KnownRows(
        hashes=np.unique(kept % modulus).astype(np.uint32),
        modulus=modulus,
        salt=salt,
        step=step,
        # The estimate is rough, so it is doubled.
        chance=float(min(2 * meets + len(kept) / modulus, 1)),
    )


def are_known(known: KnownRows, vectors: Array) -> Array:
    """Which rows match a known one."""
    hashes = _hashes(fingerprint(vectors), known["step"], known["salt"]) % known["modulus"]
    stored = known["hashes"]
    return np.asarray(np.searchsorted(stored, hashes, "right") > np.searchsorted(stored, hashes))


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

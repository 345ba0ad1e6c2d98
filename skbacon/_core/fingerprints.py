"""Recognise rows that are equal up to rounding."""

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
# A row is compared with at most this many known ones, whose fingerprints have the nearest sums.
_MAX_COMPARED = 64


class KnownRows(TypedDict):
    """The rows that a model was fitted on and saw only once."""

    # In the order of their sums.
    fingerprints: Array
    # The share of new rows that would match one of them, if the inputs are discrete or dense.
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
    """Keep the fingerprints of up to `most` rows that have no equal among the others."""
    numbers = _number_linked(fingerprints)
    copies = np.bincount(numbers, n_merged)
    single = fingerprints[copies[numbers] == 1][:most].astype(np.float32)
    # Good and Turing's estimate: a new row meets a single one as often as rows come in pairs.
    chance = 2 * (copies == 2).sum() / copies.sum() * len(single) / max((copies == 1).sum(), 1)
    return KnownRows(fingerprints=single[np.argsort(single.sum(1))], chance=float(chance))


def are_known(known: KnownRows, vectors: Array) -> Array:
    """Which rows are among the known ones."""
    stored = known["fingerprints"]
    found = fingerprint(vectors)
    sums = found.sum(1)
    reach = _ROUNDING * found.shape[1]
    starts, stops = np.searchsorted(stored.sum(1), [sums - reach, sums + reach])
    is_known = np.zeros(len(found), bool)
    for step in range(min(int((stops - starts).max()), _MAX_COMPARED)):
        rows = np.flatnonzero(starts + step < stops)
        is_known[rows] |= np.abs(stored[starts[rows] + step] - found[rows]).max(1) <= _ROUNDING
    return is_known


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

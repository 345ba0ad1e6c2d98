"""Find one subject's several rows in a table, by the columns that repeat in them."""

from math import comb
from typing import NamedTuple

import numpy as np
import pandas as pd

from skbacon._core.arrays import Array
from skbacon._core.related import link_rows

# A key with fewer values names sites or kinds, and not subjects.
_MIN_UNITS = 30
# A measurement has at least this many distinct values for each row.
_MEASURED_SHARE = 0.05
# A table's key is grown from each of its few best columns, out of at most this many.
_N_STARTS = 3
_N_KEY_COLUMNS = 12
_N_ERROR_COLUMNS = 3
_MIN_KEY_Z_SCORE = 3.5
# Up to this correlation between errors is put down to real effects. Up to the second is, unless the
# key's columns repeat together this many times as often as independent ones would.
REAL_CORRELATION = 0.1
_LONE_CORRELATION = 0.5
_MIN_LIFT = 3.0


def link_visits(table: Array, y: Array, errors: Array) -> Array | None:
    """Number the subjects of a table, if the joint key of some columns identifies any.

    A subject's rows are few, and err alike. `errors` are the labels less their probabilities.
    """
    errors = errors - errors.mean(0)
    if errors.shape[1] > _N_ERROR_COLUMNS:
        errors = errors @ np.random.default_rng(0).normal(size=(errors.shape[1], _N_ERROR_COLUMNS))
    errors = errors / (np.sqrt(np.square(errors).sum(1).mean()) or 1)

    sizes = [np.unique(values, return_counts=True)[1] for values in table.T]
    # A subject's own columns repeat in many rows.
    codes = [
        pd.factorize(values, use_na_sentinel=False)[0]
        for values, own in zip(table.T, sizes, strict=True)
        if _repeats_often(own)
    ]
    # Measurements differ a little from visit to visit, so their near copies serve as a column.
    is_measured = np.array([len(own) - 1 >= _MEASURED_SHARE * len(y) for own in sizes])
    if is_measured.sum() > 1:
        linked = link_rows(table[:, is_measured], y)
        if _repeats_often(np.bincount(linked)):
            codes.append(linked)
    columns = [_Key.of(each, errors) for each in codes]
    columns.sort(key=lambda column: -column.merit)

    keys = [_refine(start, columns[:_N_KEY_COLUMNS], errors) for start in columns[:_N_STARTS]]
    keys = [key for key in keys if _identifies(key, columns)]
    return max(keys, key=lambda key: key.covariance).units if keys else None


def _repeats_often(sizes: Array) -> bool:
    """Whether values with so many rows each make a pair of equal ones for every four rows."""
    return bool(2 * sizes @ (sizes - 1) >= sizes.sum())


class _Key(NamedTuple):
    """A numbering of the rows, and how alike the errors are in pairs of rows of one number."""

    units: Array
    n_pairs: float
    correlation: float
    standard_error: float

    @classmethod
    def of(cls, units: Array, errors: Array) -> "_Key":
        """`errors` have a mean of 0 and a total variance of 1."""
        sizes = np.bincount(units)
        n_pairs = max(float(sizes @ (sizes - 1)) / 2, 1)
        # For each unit, the sum of the products of its pairs' errors.
        products = np.zeros(len(sizes))
        for column in errors.T:
            products += (np.bincount(units, column) ** 2 - np.bincount(units, column**2)) / 2
        standard_error = float(np.linalg.norm(products)) / n_pairs
        return cls(units, n_pairs, products.sum() / n_pairs, standard_error)

    @property
    def covariance(self) -> float:
        """The sum of the products of all its pairs' errors."""
        return self.correlation * self.n_pairs

    @property
    def merit(self) -> float:
        """It rises if unrelated pairs are parted, and falls if any pairs are parted alike."""
        return float((self.correlation - self.standard_error) * self.n_pairs**0.25)


def _refine(key: _Key, columns: list[_Key], errors: Array) -> _Key:
    """Add the best column, for as long as one parts unrelated rows and keeps related ones."""
    best = key
    for column in columns:
        finer = _Key.of(pd.factorize(key.units * len(errors) + column.units)[0], errors)
        parted = (key.covariance - finer.covariance) / max(key.n_pairs - finer.n_pairs, 1)
        if finer.merit > max(best.merit, 0) and 2 * parted < finer.correlation:
            best = finer
    return key if best is key else _refine(best, columns, errors)


def _identifies(key: _Key, columns: list[_Key]) -> bool:
    """Whether its rows err more alike than chance or real effects would make them."""
    n_pairs = comb(len(key.units), 2)
    is_clear = key.correlation > max(REAL_CORRELATION, _MIN_KEY_Z_SCORE * key.standard_error)
    if not is_clear or key.n_pairs > n_pairs / _MIN_UNITS:
        return False
    first = np.unique(key.units, return_index=True)[1][key.units]
    constant = [each for each in columns if np.array_equal(each.units[first], each.units)]
    by_chance = n_pairs * np.prod([each.n_pairs / n_pairs for each in constant])
    return bool(key.n_pairs > _MIN_LIFT * by_chance or key.correlation > _LONE_CORRELATION)

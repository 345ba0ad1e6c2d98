"""Three statistics of how labels depart from their probabilities: slope, class totals and shape."""

from typing import NamedTuple

import numpy as np
from scipy import linalg
from scipy.special import logsumexp, xlogy

from skbacon._core.arrays import Array
from skbacon._core.chunks import LARGE_CHUNK, row_chunks

# The shape is tested along this many cosines of the probability, and its squared logarithm.
_N_COSINES = 5
N_TERMS = _N_COSINES + 2
# A smaller probability counts as this, so that one row's logarithm cannot be infinite.
_MIN_PROBA = 1e-9
# Added to each variance, in rows, so that a term with next to none cannot decide the test.
_EXTRA_VARIANCE = 0.25
# Between the sum of the classes' squared errors (large) and their maximum (small).
_SOFTNESS = 4.0


class ForecastRows(NamedTuple):
    """Probabilities, and for a multilabel forecast, the label that each row is of."""

    proba: Array
    label_of_row: Array | None
    n_totals: int

    def take(self, rows: slice | Array) -> "ForecastRows":
        """Some of the rows."""
        owners = None if self.label_of_row is None else self.label_of_row[rows]
        return ForecastRows(self.proba[rows], owners, self.n_totals)

    def totals(self, values: Array) -> Array:
        """Sum values of the probabilities' shape for each class or label."""
        if self.label_of_row is None:
            return np.asarray(values.sum(0))
        return np.bincount(self.label_of_row, values[:, 1], self.n_totals)


class Moments(NamedTuple):
    """What calibrated labels would give."""

    covariance: Array
    expected: Array
    variances: Array


def centred_terms(proba: Array) -> Array:
    """For each row and label, the terms less their means: log p first, and then the shape's."""
    logs = np.log(np.maximum(proba, _MIN_PROBA))
    terms = np.empty((*proba.shape, N_TERMS))
    terms[..., 0], terms[..., 1] = logs, logs**2 / -np.log(_MIN_PROBA)
    terms[..., 2:] = np.cos(np.pi * proba[..., None] * np.arange(1, _N_COSINES + 1))
    if proba.shape[1] == 2:  # Or a bend that is not symmetric about 0.5 would cancel.
        terms[:, 0, 1:] = 0
    return np.asarray(terms - np.einsum("nk,nkt->nt", proba, terms)[:, None])


def measure(rows: ForecastRows, y: Array) -> tuple[Array, Moments]:
    """Each row's terms at its label, and their moments under calibration."""
    own, covariance = np.empty((len(y), N_TERMS)), np.zeros((N_TERMS, N_TERMS))
    for part in row_chunks(len(y), N_TERMS * rows.proba.shape[1], values=LARGE_CHUNK):
        terms = centred_terms(proba := rows.proba[part])
        own[part] = terms[np.arange(len(proba)), y[part]]
        weighted = (terms * np.sqrt(proba)[..., None]).reshape(-1, N_TERMS)
        covariance += weighted.T @ weighted
    return own, Moments(
        covariance, rows.totals(rows.proba), rows.totals(rows.proba * (1 - rows.proba))
    )


def standardiser(moments: Moments) -> Array:
    """The matrix that turns the terms' sums into independent standard scores, the slope's first."""
    root = linalg.cholesky(moments.covariance + _EXTRA_VARIANCE * np.eye(N_TERMS))
    return np.asarray(linalg.solve_triangular(root, np.eye(N_TERMS)))


def class_errors(observed: Array, moments: Moments) -> Array:
    """Each class's squared standard score. The deviance keeps a rare class's from being skewed."""
    expected = moments.expected + _EXTRA_VARIANCE
    counts = observed + _EXTRA_VARIANCE
    deviance = 2 * (xlogy(counts, counts / expected) - counts + expected)
    return np.asarray(np.maximum(deviance, 0) * expected / (moments.variances + _EXTRA_VARIANCE))


def combine(squared_scores: Array, errors: Array) -> Array:
    """The statistics of the slope, the class totals and the shape, along the last axis."""
    of_classes = _SOFTNESS * (logsumexp(errors / _SOFTNESS, axis=-1) - np.log(errors.shape[-1]))
    return np.stack([squared_scores[..., 0], of_classes, squared_scores[..., 1:].sum(-1)], axis=-1)


def simulate(rows: ForecastRows, n_draws: int, random: np.random.Generator) -> Array:
    """The statistics of labels that are drawn from the probabilities, `n_draws` times."""
    n_rows, n_classes = rows.proba.shape
    terms = centred_terms(rows.proba).reshape(-1, N_TERMS)
    moments = measure(rows, np.zeros(n_rows, np.intp))[1]
    # Row i's classes share out the interval from i to i + 1, so one search draws every row's.
    starts = np.arange(n_rows)
    edges = (np.minimum(rows.proba.cumsum(1), 1) + starts[:, None]).ravel()
    matrix, parts = standardiser(moments), []
    for draws in row_chunks(n_draws, n_rows, values=LARGE_CHUNK // N_TERMS):
        size = len(range(n_draws)[draws])
        cells = np.searchsorted(
            edges, starts[:, None] + random.random((n_rows, size)), side="right"
        )
        y = np.minimum(cells - starts[:, None] * n_classes, n_classes - 1)
        scores = terms[y + starts[:, None] * n_classes].sum(0) @ matrix
        owners, counted = (
            (y, None) if rows.label_of_row is None else (rows.label_of_row[:, None], y.ravel())
        )
        keys = (owners + np.arange(size) * rows.n_totals).ravel()
        observed = np.bincount(keys, counted, size * rows.n_totals).reshape(size, -1)
        parts.append(combine(scores**2, class_errors(observed, moments)))
    return np.concatenate(parts)

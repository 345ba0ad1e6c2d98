"""Score each calibration row against references that do not include it or its like."""

from itertools import chain
from typing import NamedTuple

import numpy as np
import pandas as pd
from tqdm.auto import tqdm

from skbacon._calibration.geometric.evidence import SOURCES, Query
from skbacon._calibration.geometric.pool import as_correction
from skbacon._calibration.geometric.predict import GeometricMap, familiarity_signs, make_queries
from skbacon._calibration.geometric.references import fit_references, has_references
from skbacon._core.arrays import Array, directions, row_max, softmax
from skbacon._core.chunks import LARGE_CHUNK, row_chunks, stack_rows, sum_by
from skbacon._core.microaggregation import MIN_ROWS_IN_MEAN
from skbacon._core.rows import CHUNK_ROWS, DECISION, Rows
from skbacon._core.sampling import N_FOLDS, make_folds

_UNITS_PER_CLUSTER = 5
# A fold's references are never stored. With this many rows each, they match the final number.
_FOLD_CELL_SIZE = MIN_ROWS_IN_MEAN * (N_FOLDS - 1) // N_FOLDS
# Near neighbours can be told on this many main axes, and after this many steps of k-means.
_N_CLUSTER_AXES = 64
_N_CLUSTER_STEPS = 2
# Beyond these, every term of a binary map is straight.
_LOG_ODDS = np.linspace(-16, 16, 321)

# For each layer, the rows' points and their log lengths.
Projected = dict[str, tuple[Array, Array]]


class CrossFitted(NamedTuple):
    """The evidence on some rows. A row may be there twice, from two kinds of fold."""

    rows: Array
    # The logits, then the logits and each source as corrections.
    terms: Array
    # The signs of familiarity, if the decision vectors were searched.
    signs: Array | None


def cross_fit(
    state: GeometricMap,
    logits: Array,
    projected: Projected,
    rows: Rows,
    is_reference: Array,
    folds: list[tuple[Array, Array]],
) -> CrossFitted:
    """Refit the references without each fold, since they use labels, and score that fold."""
    scored = np.concatenate([held for _, held in folds])
    terms = np.empty((len(state["coefficients"]), len(scored), rows.n_classes), logits.dtype)
    signs = []
    filled = 0
    for rest, held in tqdm(folds, desc="Cross-fitting", delay=2, leave=False, disable=None):
        refitted = _refit(state, projected, rows, is_reference, rest)
        trust = refitted["trust"].astype(logits.dtype)
        for chunk in row_chunks(len(held), 1, values=CHUNK_ROWS):
            part = held[chunk]
            inputs = {
                key: (points[part] @ refitted["layers"][key]["references"]["whitening"], logs[part])
                for key, (points, logs) in projected.items()
            }
            own = logits[part]
            queries = list(make_queries(refitted, own, softmax(own), inputs))
            _write_terms(terms[:, filled : filled + len(part)], queries, trust)
            filled += len(part)
            if len(queries) > 1 and queries[1][1].densities is not None:
                signs.append(familiarity_signs(queries[1][1]))
    return CrossFitted(scored, terms, np.concatenate(signs, dtype=np.float64) if signs else None)


def _refit(
    state: GeometricMap, projected: Projected, rows: Rows, is_reference: Array, rest: Array
) -> GeometricMap:
    """The map with the references of the rows marked in `rest`."""
    refitted = state.copy()
    refitted["layers"] = {key: layer.copy() for key, layer in state["layers"].items()}
    for key, layer in refitted["layers"].items():
        layer["references"], _ = fit_references(
            projected[key][0][rest],
            rows.labels[rest],
            rows.groups[rest],
            rows.n_classes,
            is_reference[rest],
            _FOLD_CELL_SIZE,
        )
        if key == DECISION:
            refitted["trust"] = state["trust"] * has_references(layer["references"])
    return refitted


def binary_rises(state: GeometricMap) -> Array:
    """How fast each term raises the second of two classes, at points all along the log-odds."""
    logits = np.c_[np.zeros(len(_LOG_ODDS)), _LOG_ODDS]
    terms = np.empty((len(state["coefficients"]), *logits.shape))
    _write_terms(terms, list(make_queries(state, logits, softmax(logits), {})), state["trust"])
    return np.asarray((np.diff(terms[:, :, 1] - terms[:, :, 0]) / np.diff(_LOG_ODDS)).T)


def _write_terms(terms: Array, queries: list[tuple[list[str], Query]], trust: Array) -> None:
    _, plain = queries[0]
    evidence = (SOURCES[name].score(query) for names, query in queries for name in names)
    mass = plain.proba * trust
    terms[0] = plain.logits - row_max(plain.logits)
    for index, source in enumerate(chain([plain.logits], evidence), start=1):
        terms[index] = as_correction(source, mass, trust)


def cluster(points: Array, units: Array) -> Array:
    """Gather the units into small clusters of near neighbours, by spherical k-means."""
    centroids = directions(sum_by(units, points[:, :_N_CLUSTER_AXES], units.max() + 1))
    centres = centroids[: max(len(centroids) // _UNITS_PER_CLUSTER, N_FOLDS)]
    for _ in range(_N_CLUSTER_STEPS):
        chunks = row_chunks(len(centroids), len(centres), values=LARGE_CHUNK // 16)
        parts = ((centroids[rows] @ centres.T).argmax(1) for rows in chunks)
        nearest = pd.factorize(stack_rows(parts, len(centroids)))[0]
        centres = directions(sum_by(nearest, centroids, nearest.max() + 1))
    return np.asarray(nearest[units])


def plain_and_clustered_splits(
    units: Array, clusters: Array, y: Array, max_scored: int
) -> list[tuple[Array, Array]]:
    """For each fold, a mask of the rows to fit on, and the rows to score.

    New rows may be as near the references as other calibration rows are, or lie in clusters of
    their own. The pool must serve both, so there are plain folds and folds of whole clusters.
    Each kind scores at most `max_scored` rows. It takes them from its first folds, since each
    fold costs a refit.
    """
    kinds = [make_folds(units, y)]
    if clusters.max() > 0:  # Clusters mix the classes, so their folds are not stratified.
        kinds.append(make_folds(clusters, np.zeros_like(y)))
    splits = []
    for folds in kinds:
        n_left = max_scored
        for is_held in folds:
            scored = np.flatnonzero(is_held)[:n_left]
            n_left -= len(scored)
            if len(scored):
                splits.append((~is_held, scored))
    return splits

"""Fit the tables in turn, each to what the others leave."""

from collections.abc import Sequence
from itertools import combinations
from math import comb, isqrt

import numpy as np
import pandas as pd
from scipy.special import expit, logsumexp

from skbacon._calibration.subgroups.axes import bin_column, can_inform
from skbacon._calibration.subgroups.tables import SubgroupMap
from skbacon._calibration.subgroups.working import Term, WorkingRows
from skbacon._core.arrays import Array
from skbacon._core.chunks import sum_by
from skbacon._core.covariates import Column, hash_rows
from skbacon._core.rows import Rows

# Before the rows are seen, the odds that a column has an effect, and that it changes the slope.
_SINGLE_ODDS, _SLOPE_ODDS = 1.0, 0.2
# Only the columns with the most evidence are paired, and only the best pairs are tried in a round.
_PAIRED_COLUMNS, _TRIED_PAIRS = 16, 20
# After each kind of table is tried, those in use are refitted up to this often.
_ROUNDS, _SWEEPS = 2, 4
# In nats over all the rows: a table that should save less is dropped, and a sweep is the last.
_LEAST_GAIN, _TOLERANCE = 0.05, 0.1
# Until the evidence outweighs these odds, useless columns may cost only this share of the log loss.
_ODDS_AGAINST, _MAX_COST = 5, 0.002
# Fewer distinct rows than this are taken to be a table of counts.
_MIN_DISTINCT_ROWS = 100
# Up to this correlation between the errors of equal rows is put down to real effects.
_REAL_CORRELATION = 0.1


def fit_subgroups(
    proba: Array,
    target: Rows,
    covariates: Array,
    columns: Sequence[Column],
    groups: Array | None,
) -> SubgroupMap:
    """Fit a correction to calibrated probabilities. Every row must have a positive weight."""
    scores = np.log(proba.clip(1e-30))
    places = [place for place, values in enumerate(covariates.T) if can_inform(values)]
    # With the scores and without: one person's rows may differ in those alone.
    keys = [hash_rows(covariates[:, places], other) for other in (scores, np.ones((len(proba), 1)))]
    errors = (target.labels[:, None] == np.arange(target.n_classes)) - proba
    weights = target.weights / max(_copies(each, errors, target.weights) for each in keys)
    rows = WorkingRows(scores, target.labels, weights, groups)
    start, proba = rows.log_odds.copy(), rows.proba()
    binned = {place: bin_column(columns[place], place, covariates, weights) for place in places}
    shared = [Term((), 0), Term((), 0, is_slope=True)]
    singles = [Term((axis,), _SINGLE_ODDS) for alone, _ in binned.values() for axis in alone]
    slopes = [Term((coarse,), _SLOPE_ODDS, is_slope=True) for _, coarse in binned.values()]
    kinds = [singles, slopes]

    def try_out(kind: list[Term], most: int | None = None) -> Array:
        evidence = np.array([rows.propose(term)[0] for term in kind])
        for place in np.argsort(-evidence, kind="stable")[:most]:
            _update(rows, kind[place], kind)
        _settle(rows, shared, kinds)
        return evidence

    first = [try_out(singles), try_out(slopes)]
    owners = [term.parts[0].axis["column"] for term in singles + slopes]
    ranked = pd.unique(np.take(owners, np.argsort(-np.concatenate(first), kind="stable")))
    # Each class has its own values, so with more classes there is time for fewer pairs.
    paired = sorted(ranked[: max(_PAIRED_COLUMNS // isqrt(start.shape[1]), 2)])
    pairs = [Term((binned[a][1], binned[b][1]), 0) for a, b in combinations(paired, 2)]
    kinds.append(pairs)
    first.append(try_out(pairs, _TRIED_PAIRS))
    for _ in range(_ROUNDS - 1):
        for kind in kinds:
            try_out(kind, _TRIED_PAIRS if kind is pairs else None)

    # The mean Bayes factor of all the tables. If no column matters, its expectation is 1.
    sizes = len(singles), len(slopes), comb(len(places), 2)
    means = [
        logsumexp(each) - np.log(size) for each, size in zip(first, sizes, strict=True) if size
    ]
    belief = expit(logsumexp(means) - np.log(len(means) * _ODDS_AGAINST)) if means else 0.0
    cost = weights @ (proba * (1 - proba) * (rows.log_odds - start) ** 2).sum(1) / 2
    loss = -weights @ scores[np.arange(len(scores)), target.labels]
    scale = max(belief, _harmless_scale(cost, _MAX_COST * loss))
    used = [term for kind in kinds for term in kind if term.gain * scale > _LEAST_GAIN]
    used.sort(key=lambda term: -term.gain)
    tables, total = [], sum(term.gain for term in used)
    for term in used + shared if used else []:
        has_category = any(
            columns[part.axis["column"]]["kind"] == "category" for part in term.parts
        )
        tables.append(term.table(scale, target.weights, has_category * term.gain / total))
    return SubgroupMap(tables=tables, pivot=rows.pivot)


def _update(rows: WorkingRows, term: Term, kind: Sequence[Term]) -> float:
    """Move a term to its posterior mean. Return the size of the move, in nats."""
    evidence, values, curvatures = rows.propose(term)
    # The more tables of its kind are real, the more likely this one is.
    n_real = sum(other.chance for other in kind if other is not term)
    odds = min((n_real + 1 + term.prior_odds * len(kind)) / (len(kind) - n_real), 1)
    term.chance = expit(evidence + np.log(odds)) if term.parts else 1.0
    old = np.zeros_like(values) if term.values is None else term.values
    # The classes compete, which their separate steps overlook, so a whole step would overshoot.
    values = old + (values * term.chance - old) * (1 if values.shape[1] == 1 else 0.75)
    term.gain = (curvatures * values**2).sum() / 2
    rows.set(term, values if term.gain > _LEAST_GAIN or not term.parts else None)
    return float((curvatures * (values - old) ** 2).sum() / 2)


def _settle(rows: WorkingRows, shared: list[Term], kinds: Sequence[list[Term]]) -> None:
    for _ in range(_SWEEPS):
        used = [(term, kind) for kind in kinds for term in kind if term.values is not None]
        sweep = [(term, shared) for term in shared] + used
        if not used or sum(_update(rows, term, kind) for term, kind in sweep) < _TOLERANCE:
            return


def _harmless_scale(cost: float, limit: float) -> float:
    """How much of a correction may be applied, if it is noise whose whole would cost `cost`.

    On as many new rows, noise that is expected to cost c does so with a variance of 2c. The scale
    keeps c and two of those deviations within `limit`.
    """
    return float(min((np.sqrt(2 + limit) - np.sqrt(2)) / np.sqrt(cost), 1)) if cost else 1.0


def _copies(keys: Array, errors: Array, weights: Array) -> float:
    """The weight that stands for one independent row, judged by the rows that have equal `keys`.

    Survey weights, oversampling and one person's visits give equal rows equal errors, which are no
    more evidence than one. Real effects make errors alike too, but far less so.
    """
    units = pd.factorize(keys)[0]
    squares, n_units = weights * (errors**2).sum(1) + 1e-300, units.max() + 1
    if n_units < _MIN_DISTINCT_ROWS:
        return 1.0
    # Kish's design effect is 1 + (size − 1) × correlation.
    effect = (sum_by(units, errors, n_units, weights) ** 2).sum() / squares.sum()
    size = np.average(np.bincount(units, weights)[units], weights=squares)
    return float(max((effect - _REAL_CORRELATION * size) / (1 - _REAL_CORRELATION), 1))

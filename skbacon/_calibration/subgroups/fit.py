"""Fit the tables by backfitting: each in turn, to what the others leave."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations
from math import comb, isqrt

import numpy as np
import pandas as pd
from scipy.special import expit, logsumexp

from skbacon._calibration.subgroups.priors import (
    BinnedColumn,
    bin_column,
    is_informative,
    posterior,
)
from skbacon._calibration.subgroups.tables import (
    SubgroupMap,
    Table,
    centre_log_odds,
    n_bins,
    to_log_odds,
)
from skbacon._calibration.subgroups.visits import REAL_CORRELATION
from skbacon._core.arrays import Array, softmax
from skbacon._core.chunks import sum_by
from skbacon._core.covariates import Column, hash_rows
from skbacon._core.design_effect import design_effect
from skbacon._core.microaggregation import MIN_ROWS_IN_MEAN
from skbacon._core.related import take_few_values
from skbacon._core.rows import Rows

# The prior odds that a column has an effect, and that it changes the slope.
_SINGLE_ODDS = 1.0
_SLOPE_ODDS = 0.2
# Only the columns with the most evidence are paired, and only the best pairs are tried in a round.
_PAIRED_COLUMNS = 16
_TRIED_PAIRS = 20
# After each family of tables is tried, those in use are refitted up to this often.
_MAX_SWEEPS = 4
# In nats over all the rows: a table that should save less is dropped, and a sweep is the last.
_LEAST_GAIN = 0.05
_TOLERANCE = 0.1
# The classes compete, which their separate steps overlook, so a whole step would overshoot.
_MULTICLASS_STEP = 0.75
# Until the evidence outweighs these odds, useless columns may cost only this share of the log loss.
_ODDS_AGAINST = 5
_MAX_COST = 0.002
# Fewer distinct rows than this are taken to be a table of counts.
_MIN_DISTINCT_ROWS = 100
# Fewer groups than this are sites or batches, and not subjects.
_MIN_SUBJECTS = 30


def fit_subgroups(rows: Rows, columns: Sequence[Column]) -> SubgroupMap:
    """Fit a correction to rows whose scores are calibrated probabilities.

    Every row must have a positive weight.
    """
    usable = [index for index, values in enumerate(rows.covariates.T) if is_informative(values)]
    log_proba = np.log(rows.scores.clip(1e-30))
    weights = rows.weights / _weight_of_one_row(rows, log_proba, rows.covariates[:, usable])
    model = _Backfitting(log_proba, rows.labels, weights, rows.groups)

    subjects = _number_subjects(rows)
    singles: list[_Term] = []
    slopes: list[_Term] = []
    coarse: dict[int, BinnedColumn] = {}
    for index in usable:
        alone, coarse[index] = bin_column(columns[index], index, rows.covariates, weights, subjects)
        singles += [_Term((each,), _SINGLE_ODDS) for each in alone]
        slopes.append(_Term((coarse[index],), _SLOPE_ODDS, is_slope=True))
    of_singles = model.add_family(singles)
    of_slopes = model.add_family(slopes)

    by_evidence = np.argsort(-np.r_[of_singles, of_slopes], kind="stable")
    ranked = pd.unique(np.take([term.columns[0] for term in singles + slopes], by_evidence))
    # Each class has its own values, so with more classes there is time for fewer pairs.
    n_paired = max(_PAIRED_COLUMNS // isqrt(model.log_odds.shape[1]), 2)
    pairs = [
        _Term((coarse[a], coarse[b]), 0) for a, b in combinations(sorted(ranked[:n_paired]), 2)
    ]
    of_pairs = model.add_family(pairs, _TRIED_PAIRS)

    # A second round, in which each family meets the others' tables.
    model.try_family(singles)
    model.try_family(slopes)
    model.try_family(pairs, _TRIED_PAIRS)

    chance_of_effect = _chance_of_any_effect(
        [of_singles, of_slopes, of_pairs], [len(singles), len(slopes), comb(len(usable), 2)]
    )
    loss = -weights @ log_proba[np.arange(rows.n_rows), rows.labels]
    scale = max(chance_of_effect, _harmless_scale(model.cost_if_noise(), _MAX_COST * loss))
    tables = _make_tables(singles + slopes + pairs, model.overall, scale, rows.weights, columns)
    return SubgroupMap(tables=tables, pivot=model.pivot)


@dataclass(eq=False)
class _Term:
    """A table while it is fitted."""

    parts: tuple[BinnedColumn, ...]
    prior_odds: float
    is_slope: bool = False
    # None while it is not in use.
    values: Array | None = None
    # The chance that its effect is real, and the log loss that it should save.
    chance: float = 0.0
    gain: float = 0.0

    @property
    def columns(self) -> list[int]:
        return [part.axis["column"] for part in self.parts]

    @cached_property
    def basis(self) -> Array | None:
        """A pair's is the product of its columns' bases."""
        if len(self.parts) == 1:
            return self.parts[0].basis
        basis: Array = np.ones((1, 1))
        for part in self.parts:
            basis = np.kron(basis, np.asarray(part.basis))
        return basis

    def find_cells(self, n_rows: int) -> tuple[Array, int]:
        """The cell of each calibration row, and the number of cells."""
        cells = np.zeros(n_rows, np.intp)
        n_cells = 1
        for part in self.parts:
            cells = cells * n_bins(part.axis) + part.bins
            n_cells *= n_bins(part.axis)
        return cells, n_cells


class _Backfitting:
    """The calibration rows, whose log odds change as terms are fitted.

    Terms come in families: single columns, slopes, and pairs.
    """

    def __init__(self, log_proba: Array, y: Array, weights: Array, groups: Array | None) -> None:
        self.log_odds = to_log_odds(log_proba)
        # A bias and a slope for all rows, which make up for the other terms.
        self.overall = [_Term((), 0), _Term((), 0, is_slope=True)]
        self.pivot = 0.0
        self._start = self.log_odds.copy()
        self._weights = weights
        self._groups = groups
        self._families: list[list[_Term]] = []
        self._cached_derivatives: dict[bool, tuple[Array, Array]] = {}
        n_classes = log_proba.shape[1]
        self._is_label = y[:, None] == ([1] if n_classes == 2 else np.arange(n_classes))
        if n_classes == 2:  # About this point, a slope moves no mean.
            proba = _to_proba(self.log_odds)[:, 0]
            information = weights * (proba * (1 - proba) + 1e-12)
            clipped = centre_log_odds(self.log_odds[:, 0], 0)
            self.pivot = float(np.average(clipped, weights=information))
        self._centred = centre_log_odds(self.log_odds, self.pivot)

    def add_family(self, family: list[_Term], max_terms: int | None = None) -> Array:
        """`try_family` for a new family."""
        self._families.append(family)
        return self.try_family(family, max_terms)

    def try_family(self, family: list[_Term], max_terms: int | None = None) -> Array:
        """Fit the terms with the most evidence first. Return each one's log Bayes factor before."""
        log_factors = np.array([self._propose(term)[0] for term in family])
        for index in np.argsort(-log_factors, kind="stable")[:max_terms]:
            self._update(family[index], family)
        self._refit_terms_in_use()
        return log_factors

    def cost_if_noise(self) -> float:
        """The log loss that the terms would add, if the probabilities were right without them."""
        proba = _to_proba(self._start)
        squares = proba * (1 - proba) * (self.log_odds - self._start) ** 2
        return float(self._weights @ squares.sum(1) / 2)

    def _refit_terms_in_use(self) -> None:
        for _ in range(_MAX_SWEEPS):
            in_use = [
                (term, family)
                for family in self._families
                for term in family
                if term.values is not None
            ]
            if not in_use:
                return
            sweep = [(term, self.overall) for term in self.overall] + in_use
            if sum(self._update(term, family) for term, family in sweep) < _TOLERANCE:
                return

    def _update(self, term: _Term, family: Sequence[_Term]) -> float:
        """Move a term to its posterior mean. Return the size of the move, in nats."""
        log_factor, values_if_real, curvatures = self._propose(term)
        # The more terms of its family are real, the more likely this one is.
        n_real = sum(other.chance for other in family if other is not term)
        odds = min((n_real + 1 + term.prior_odds * len(family)) / (len(family) - n_real), 1)
        term.chance = expit(log_factor + np.log(odds)) if term.parts else 1.0

        old = np.zeros_like(values_if_real) if term.values is None else term.values
        step = values_if_real * term.chance - old
        if step.shape[1] > 1:
            step *= _MULTICLASS_STEP
        values = old + step
        term.gain = (curvatures * values**2).sum() / 2
        if term.gain > _LEAST_GAIN or not term.parts:
            self._add_to_log_odds(term, step)
            term.values = values
        elif term.values is not None:
            self._add_to_log_odds(term, -old)
            term.values = None
        return float((curvatures * step**2).sum() / 2)

    def _propose(self, term: _Term) -> tuple[float, Array, Array]:
        """Given the others: a term's log Bayes factor, its values if real, and their precision."""
        cells, n_cells = term.find_cells(len(self._weights))
        row_gradients, row_curvatures = self._derivatives(is_slope=term.is_slope)
        gradients = _sum_by_cell(cells, row_gradients, n_cells)
        curvatures = _sum_by_cell(cells, row_curvatures, n_cells)
        if term.values is not None:  # As if the term were 0.
            gradients += curvatures * term.values
        if self._groups is not None:
            # A group's rows can only err together within one cell.
            units = pd.factorize(cells * len(cells) + self._groups)[0]
            effect = design_effect(row_gradients / self._weights[:, None], units, self._weights)
            gradients = gradients / effect
            curvatures = curvatures / effect
        log_factor, values = posterior(gradients, curvatures, term.basis)
        return log_factor, values, curvatures

    def _add_to_log_odds(self, term: _Term, step: Array) -> None:
        cells, _ = term.find_cells(len(self._weights))
        change = np.take(step, cells, axis=0)
        self.log_odds += change * self._centred if term.is_slope else change
        self._cached_derivatives.clear()

    def _derivatives(self, *, is_slope: bool) -> tuple[Array, Array]:
        """Each row's weighted gradient and curvature of the log likelihood."""
        if is_slope not in self._cached_derivatives:
            proba = _to_proba(self.log_odds)
            errors = self._is_label - proba
            variances = proba * (1 - proba)
            if is_slope:
                errors = (errors * self._centred).sum(1, keepdims=True)
                moments = proba * self._centred
                variances = ((moments * self._centred).sum(1) - moments.sum(1) ** 2)[:, None]
            # With a third of the observed spread, the quadratic follows the likelihood further. A
            # few unexpected events then give neither too much evidence nor too long a step.
            curvatures = (2 * variances + errors**2) / 3
            weights = self._weights[:, None]
            self._cached_derivatives[is_slope] = weights * errors, weights * curvatures
        return self._cached_derivatives[is_slope]


def _number_subjects(rows: Rows) -> Array | None:
    """Whose each row is. None if equal rows are of many subjects, as in a table of counts."""
    if rows.groups is not None:
        groups = pd.factorize(rows.groups)[0]
        if groups.max() + 1 >= _MIN_SUBJECTS:
            return np.asarray(groups)
    equal = pd.factorize(hash_rows(rows.covariates, rows.scores))[0]
    return None if take_few_values(equal, rows.labels) else equal


def _weight_of_one_row(rows: Rows, log_proba: Array, covariates: Array) -> float:
    """The weight that stands for one independent row, judged by the rows that are equal.

    Survey weights, oversampling and one person's visits give equal rows equal errors, which are no
    more evidence than one. Real effects make errors alike too, but far less so.
    """
    errors = (rows.labels[:, None] == np.arange(rows.n_classes)) - rows.scores
    squares = rows.weights * (errors**2).sum(1) + 1e-300
    weight = 1.0
    # With the scores and without: one person's rows may differ in those alone.
    for scores in log_proba, np.ones((rows.n_rows, 1)):
        units = pd.factorize(hash_rows(covariates, scores))[0]
        if units.max() + 1 >= _MIN_DISTINCT_ROWS:
            # Kish's design effect is 1 + (size − 1) × correlation.
            effect = design_effect(errors, units, rows.weights)
            size = max(np.average(np.bincount(units, rows.weights)[units], weights=squares), 1)
            weight = max(weight, (effect - REAL_CORRELATION * size) / (1 - REAL_CORRELATION))
    return float(weight)


def _chance_of_any_effect(log_factors: list[Array], family_sizes: list[int]) -> float:
    """From the mean Bayes factor of all the tables, whose expectation is 1 if no column matters."""
    log_means = [
        logsumexp(each) - np.log(size)
        for each, size in zip(log_factors, family_sizes, strict=True)
        if size
    ]
    if not log_means:
        return 0.0
    return float(expit(logsumexp(log_means) - np.log(len(log_means) * _ODDS_AGAINST)))


def _harmless_scale(cost: float, limit: float) -> float:
    """How much of a correction may be applied, if it is noise whose whole would cost `cost`.

    On as many new rows, noise that is expected to cost c does so with a variance of 2c. The scale
    keeps c and two of those deviations within `limit`.
    """
    return float(min((np.sqrt(2 + limit) - np.sqrt(2)) / np.sqrt(cost), 1)) if cost else 1.0


def _make_tables(
    terms: list[_Term],
    overall: list[_Term],
    scale: float,
    weights: Array,
    columns: Sequence[Column],
) -> list[Table]:
    """The terms that still gain with their values times `scale`, the most useful first."""
    useful = [term for term in terms if term.gain * scale > _LEAST_GAIN]
    if not useful:
        return []
    useful.sort(key=lambda term: -term.gain)
    total_gain = sum(term.gain for term in useful)
    tables = []
    for term in useful + overall:
        assert term.values is not None
        cells, n_cells = term.find_cells(len(weights))
        has_category = any(columns[index]["kind"] == "category" for index in term.columns)
        counts = np.bincount(cells, weights, n_cells)
        table = Table(
            axes=[part.axis.copy() for part in term.parts],
            values=term.values * scale,
            counts=counts * (counts >= MIN_ROWS_IN_MEAN),
            is_slope=term.is_slope,
            share=term.gain / total_gain if has_category else 0.0,
        )
        tables.append(table)
    return tables


def _to_proba(log_odds: Array) -> Array:
    """The probability of each class, or of the second of two."""
    return np.asarray(expit(log_odds) if log_odds.shape[1] == 1 else softmax(log_odds))


def _sum_by_cell(cells: Array, values: Array, n_cells: int) -> Array:
    if values.shape[1] > 1:
        return sum_by(cells, values, n_cells)
    return np.bincount(cells, values[:, 0], n_cells)[:, None]  # Quicker on few rows.

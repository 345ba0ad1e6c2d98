"""The calibration rows under the tables so far, and the sums that an update needs."""

from dataclasses import dataclass
from functools import cached_property, reduce

import numpy as np
import pandas as pd
from scipy.special import expit

from skbacon._calibration.subgroups.axes import Binned
from skbacon._calibration.subgroups.posterior import posterior, posterior_by_value
from skbacon._calibration.subgroups.tables import Table, levers, log_odds, n_bins
from skbacon._core.arrays import Array, softmax
from skbacon._core.chunks import sum_by


@dataclass(eq=False)
class Term:
    """A table while it is fitted."""

    parts: tuple[Binned, ...]
    prior_odds: float
    is_slope: bool = False
    values: Array | None = None
    # The chance that it is real, and the log loss that it should save.
    chance: float = 0.0
    gain: float = 0.0

    def table(self, scale: float, weights: Array, share: float) -> Table:
        """Its fitted state, with the values times `scale`."""
        assert self.values is not None
        axes = [part.axis for part in self.parts]
        counts = np.bincount(self.cells(len(weights))[0], weights, len(self.values))
        values = self.values * scale
        return Table(axes=axes, values=values, counts=counts, is_slope=self.is_slope, share=share)

    def cells(self, n_rows: int) -> tuple[Array, int]:
        """The cell of each calibration row, and the number of cells."""
        cells, n_cells = np.zeros(n_rows, np.intp), 1
        for axis, bins, _ in self.parts:
            cells, n_cells = cells * n_bins(axis) + bins, n_cells * n_bins(axis)
        return cells, n_cells

    @cached_property
    def patterns(self) -> Array | None:
        """Those of a pair are the products of its columns' patterns."""
        if len(self.parts) == 1:
            return self.parts[0].patterns
        factors = [np.asarray(part.patterns) for part in self.parts]
        return reduce(lambda left, right: np.kron(left, right), factors, np.asarray([[1.0]]))


class WorkingRows:
    """The calibration rows, whose log odds change as tables are added."""

    def __init__(self, scores: Array, y: Array, weights: Array, groups: Array | None) -> None:
        self.log_odds, self.weights, self.groups = log_odds(scores), weights[:, None], groups
        self.happened = y[:, None] == np.arange(scores.shape[1])[-self.log_odds.shape[1] :]
        self.pivot = 0.0
        if scores.shape[1] == 2:  # About this point, a slope moves no mean.
            proba = self.proba()[:, 0]
            spreads = weights * (proba * (1 - proba) + 1e-12)
            self.pivot = float(np.average(levers(self.log_odds[:, 0], 0), weights=spreads))
        self.levers = levers(self.log_odds, self.pivot)
        self._derivatives: dict[bool, tuple[Array, Array]] = {}

    def propose(self, term: Term) -> tuple[float, Array, Array]:
        """The evidence for a term given the others, its values if it is real, and their weight."""
        cells, n_cells = term.cells(len(self.weights))
        by_row = self._derive(is_slope=term.is_slope)
        gradients, curvatures = (_sum(cells, each, n_cells) for each in by_row)
        if term.values is not None:
            gradients += curvatures * term.values
        dispersion = self._dispersion(cells, by_row[0])
        gradients, curvatures = gradients / dispersion, curvatures / dispersion
        if term.patterns is None:
            return *posterior_by_value(gradients, curvatures), curvatures
        return *posterior(gradients, curvatures, term.patterns), curvatures

    def set(self, term: Term, values: Array | None) -> None:
        """Give a term new values, or none."""
        if values is not None or term.values is not None:
            step = (0 if values is None else values) - (0 if term.values is None else term.values)
            change = np.take(step, term.cells(len(self.weights))[0], axis=0)
            self.log_odds += change * self.levers if term.is_slope else change
            self._derivatives.clear()
        term.values = values

    def proba(self) -> Array:
        """The probability of each class, or of the second of two."""
        return np.asarray((expit if self.log_odds.shape[1] == 1 else softmax)(self.log_odds))

    def _derive(self, *, is_slope: bool) -> tuple[Array, Array]:
        """Each row's gradient and curvature of the log likelihood."""
        if is_slope not in self._derivatives:
            proba = self.proba()
            errors, variances = self.happened - proba, proba * (1 - proba)
            if is_slope:
                errors = (errors * self.levers).sum(1, keepdims=True)
                moments = proba * self.levers
                variances = ((moments * self.levers).sum(1) - moments.sum(1) ** 2)[:, None]
            # With a third of the observed spread, the quadratic follows the likelihood further. A
            # few unexpected events then give neither too much evidence nor too long a step.
            curvatures = (2 * variances + errors**2) / 3
            self._derivatives[is_slope] = self.weights * errors, self.weights * curvatures
        return self._derivatives[is_slope]

    def _dispersion(self, cells: Array, gradients: Array) -> float:
        """By how much related rows multiply the variance of the cells' gradients."""
        if self.groups is None:
            return 1.0
        units = pd.factorize(cells * len(cells) + self.groups)[0]
        totals = _sum(units, gradients, units.max() + 1)
        return max(float((totals**2).sum() / ((gradients**2 / self.weights).sum() or 1)), 1.0)


def _sum(keys: Array, values: Array, n_keys: int) -> Array:
    if values.shape[1] > 1:
        return sum_by(keys, values, n_keys)
    return np.bincount(keys, values[:, 0], n_keys)[:, None]  # Quicker on few rows.

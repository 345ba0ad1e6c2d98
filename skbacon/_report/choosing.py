"""Score calibrators on rows that they have not seen, and fit the one that is chosen.

`AutoCalibrator` and the command differ only in how they get the rows.
"""

from collections.abc import Mapping
from contextlib import nullcontext
from itertools import product
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from tqdm.auto import tqdm

from skbacon._calibration.subgroups.visits import link_visits
from skbacon._core.arrays import Array
from skbacon._core.chunks import take_rows
from skbacon._core.covariates import encode_covariates, find_covariates, read_frame
from skbacon._core.description import describe
from skbacon._core.related import link_rows
from skbacon._core.rows import Rows
from skbacon._core.sampling import make_folds
from skbacon._core.warnings import silenced
from skbacon._core.wrappers import fit_with, innermost
from skbacon._metrics.forecast import read_forecast
from skbacon._report.compare import LOGIT, InputFormat
from skbacon._report.findings import RAW, Comparison

# Each row is predicted by a fit on two thirds of the rows. More folds seldom change the choice.
_N_FOLDS = 3
# With this many rows or groups of every class, half of them rank the candidates as well.
_ENOUGH_FOR_HALVES = 300
# Scoring more rows would slow the report, and hardly narrow its intervals.
_SCORED_ROWS = 30_000
# Of two classes, more are scored, up to a limit, until the rarer has this many.
_MIN_EVENTS = 3000
_MAX_SCORED_ROWS = 300_000
# The rows to fit on, for each that is scored, when there are too many to cross-fit.
_FITTED_PER_SCORED = 4
# The most values that repeating rows by their weights may make.
_MAX_REPEATED_VALUES = 2**25


class Labelled(NamedTuple):
    """A model's stored outputs, with their labels."""

    X: Any
    y: Array
    # Related rows have the same number. They run from 0 with no gaps.
    groups: Array | None = None
    # A data frame of columns to audit by.
    features: Any = None

    def take(self, rows: Array) -> "Labelled":
        """The rows of these numbers."""
        return Labelled(
            take_rows(self.X, rows),
            self.y[rows],
            None if self.groups is None else pd.factorize(self.groups[rows])[0],
            None if self.features is None else self.features.iloc[rows],
        )

    def repeated(self, weights: Array) -> "Labelled":
        """Each row as often as its weight says, since the tests and the intervals count rows."""
        most = min(_MAX_SCORED_ROWS, _MAX_REPEATED_VALUES // self.X.shape[1])
        n_rows = max(min(round(weights.sum()), most), np.count_nonzero(weights))
        # Even steps through the weights repeat whole numbers exactly, and keep each class's share.
        order = pd.factorize(self.y)[0].argsort(kind="stable")
        steps = (np.arange(n_rows) + 0.5) * (weights.sum() / n_rows)
        return self.take(np.sort(order[weights[order].cumsum().searchsorted(steps)]))


def compare(
    input_format: InputFormat,
    calibrators: Mapping[str, Any],
    rows: Labelled,
    test: Labelled | None = None,
) -> Comparison:
    """Forecast `test` by fits on all of `rows`, or else `rows` by fits on parts of them."""
    suited = input_format.keep_suited(calibrators, rows.X)
    models = {name: input_format.prepare(each) for name, each in suited.items()}
    n_calibration = len(rows.y)
    if test is None:
        rows = _linked(input_format, rows)
    scored = test or rows
    sample = _sample(scored, has_test=test is not None)
    if sample is not None:
        rows = rows.take(sample[1]) if test is None else rows
        scored = scored.take(sample[0])

    forecasts = {RAW: input_format.raw_forecast(scored.X, scored.y)}
    if scored is rows:
        for name, proba in _cross_fit(input_format, models, rows).items():
            forecasts[name] = read_forecast(rows.y, proba, forecasts[RAW].labels)
    else:
        # What a sample warns of may not hold for all the rows.
        with silenced() if test is None else nullcontext():
            for name, model in _with_progress(list(models.items())):
                _fit(input_format, model, rows)
                forecasts[name] = input_format.forecast(model, scored.X, scored.y)
    return Comparison(
        input_format,
        models,
        forecasts,
        scored.X,
        n_calibration,
        is_cross_fitted=test is None,
        features=scored.features,
        groups=scored.groups,
    )


def with_subjects(comparison: Comparison) -> Comparison:
    """Group one subject's rows, if the columns to adjust for show any to have several."""
    frame = read_frame(comparison.features, "features")
    table = encode_covariates(frame, find_covariates(frame, list(comparison.adjusted), 1))
    forecast = comparison.forecasts[LOGIT]
    errors = np.eye(len(forecast.labels))[forecast.truth] - forecast.proba
    subjects = link_visits(table, forecast.truth, errors[:, 1:])
    return comparison if subjects is None else comparison._replace(groups=subjects)


def find_adaptable(comparison: Comparison) -> list[str]:
    """The names of the calibrators that the adapters to drift take."""
    return [name for name, model in comparison.models.items() if describe(model).can_adapt]


def fit_unchanging(scaler: Any, X: Any, given: Rows) -> Any:
    """Fit temperature scaling and set it to 1, which serves the raw model like any calibrator."""
    with silenced():
        fit_with(scaler, X, given)
    innermost(scaler)[0].temperature_ = 1.0
    return scaler


def _linked(input_format: InputFormat, rows: Labelled) -> Labelled:
    """The rows with their copies and near copies as groups, unless groups were given."""
    if rows.groups is not None:
        return rows
    outputs = rows.X[input_format.columns] if input_format.columns else rows.X
    if len(rows.y) > 2 * _SCORED_ROWS:  # Linking them all is slow, so a sample is asked first.
        some = np.random.default_rng(0).choice(len(rows.y), _SCORED_ROWS, replace=False)
        if link_rows(take_rows(outputs, some), rows.y[some]).max() + 1 > 0.99 * len(some):
            return rows
    units = link_rows(outputs, rows.y)
    return rows._replace(groups=units) if units.max() + 1 < len(units) else rows


def _cross_fit(
    input_format: InputFormat, models: dict[str, Any], rows: Labelled
) -> dict[str, Array]:
    """Each model's probabilities of the rows. It is left with its last fit."""
    units = np.arange(len(rows.y)) if rows.groups is None else rows.groups
    if units.max() == 0:
        raise ValueError(
            f"With n_samples={len(units)} in one group, no calibrator can be scored on rows that "
            "it has not seen. Pass more rows, or more groups."
        )
    found = {name: np.empty((len(units), len(input_format.labels))) for name in models}
    # A model that reads other columns finds the related rows in those, and so makes its own folds.
    alone = [name for name, model in models.items() if "features" in model.get_params()]
    together = [name for name in models if name not in alone]
    n_fewest = pd.Series(units).groupby(rows.y).nunique().min()
    folds = make_folds(units, rows.y, 2 if n_fewest >= _ENOUGH_FOR_HALVES else _N_FOLDS)
    for is_held, name in _with_progress(list(product(folds, together))):
        held = take_rows(rows.X, np.flatnonzero(is_held))
        with silenced():  # What a fold warns of may not hold for all the rows.
            model = _fit(input_format, models[name], rows.take(np.flatnonzero(~is_held)))
            found[name][is_held] = model.predict_proba(input_format.input_of(model, held))
    for name in alone:
        found[name] = models[name].fit_predict_proba(rows.X, rows.y, groups=rows.groups)
    return found


def _fit(input_format: InputFormat, model: Any, rows: Labelled) -> Any:
    given = Rows(labels=rows.y, groups=rows.groups)
    return fit_with(model, input_format.input_of(model, rows.X), given)


def _with_progress(fits: list[Any]) -> Any:
    return tqdm(fits, desc="Comparing", unit="fit", delay=2, leave=False, disable=None)


def _sample(rows: Labelled, *, has_test: bool) -> tuple[Array, Array] | None:
    """Of very many rows, some to score and others to fit on, by whole groups or by class."""
    y = rows.y
    groups = rows.groups
    codes = pd.factorize(y)[0]
    counts = np.bincount(codes)
    n_needed = _MIN_EVENTS * len(y) // counts.min() if len(counts) == 2 else 0
    n_scored = int(np.clip(n_needed, _SCORED_ROWS, _MAX_SCORED_ROWS))
    if len(y) <= n_scored * (1 if has_test else 2) or (groups is not None and not groups.any()):
        return None
    if groups is None:
        # Even steps through the rows in the order of their classes keep each class's share.
        order = np.lexsort([np.random.default_rng(0).random(len(y)), codes])
        is_scored = np.arange(len(y)) * n_scored % len(y) < n_scored
    else:
        # The first groups of a random order are scored, and at least the last is left to fit on.
        places = np.random.default_rng(0).permutation(groups.max() + 1)[groups]
        order = places.argsort(kind="stable")
        is_scored = places[order] <= min(places[order[n_scored - 1]], places.max() - 1)
    others = order[~is_scored]
    n_fitted = min(len(others), _FITTED_PER_SCORED * n_scored)
    fitted = others[np.arange(n_fitted) * len(others) // n_fitted]
    return np.sort(order[is_scored]), np.sort(fitted)

"""Fit a geometric map: a temperature, then cross-fitted evidence, then its weights."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from skbacon._calibration.geometric.cross_fitting import (
    binary_rises,
    cluster,
    count_independent,
    cross_fit,
    plain_and_clustered_splits,
)
from skbacon._calibration.geometric.evidence import CONSTANTS, GEOMETRIC, SOURCES, Constants
from skbacon._calibration.geometric.predict import GeometricMap, Layer, base_logits
from skbacon._calibration.geometric.rare import assumed_shares, implied_shares, trust_of
from skbacon._calibration.geometric.spaces import Space, fit_space, project_all
from skbacon._calibration.geometric.start import fit_scale, log_loss, lower_missing, refit_affine
from skbacon._core import logistic
from skbacon._core.arrays import Array, directions
from skbacon._core.labels import Target
from skbacon._core.neighbours import fit_references
from skbacon._core.priors import log_ratio
from skbacon._core.rows import DECISION, Outputs
from skbacon._core.sampling import first_of_each_class

# Distances under this quantile of the cross-fitted ones count as equal to it, since the pool
# has not seen what they mean. It is estimated on this many rows.
_NEAREST_QUANTILE, _ROWS_FOR_QUANTILE = 0.01, 200
# However far apart the rows are, distances above this are told apart.
_MAX_FLOOR = 0.25
# The variance of each sign of familiarity is widened by the square of these over the rows.
_FAMILIARITY_PRIOR = np.array([40.0, 5.0])
# With keep_prediction, how far the network's class is raised above the others.
_KEEP_MARGIN = 1e-6


class Settings(NamedTuple):
    """What an estimator decides."""

    # The names of the sources of evidence.
    sources: Sequence[str]
    priors: Array | None = None
    keep_prediction: bool = False
    rates_familiarity: bool = False
    # Logits that have their temperature must not be sharpened: it allowed for errors not seen.
    max_beta: float = np.inf
    # The most rows that are kept to be searched.
    max_references: int = 20_000
    # The most values of cross-fitted evidence, which bounds the fit's time and memory.
    max_terms: int = 2**25
    constants: Constants = CONSTANTS

    @property
    def needs_vectors(self) -> bool:
        """Whether any source reads the decision vectors."""
        return self.rates_familiarity or any(name in GEOMETRIC for name in self.sources)


class CalibrationRows(NamedTuple):
    """Distinct calibration rows in random order."""

    outputs: Outputs
    target: Target
    # For how many independent rows each stands.
    copies: Array
    # Rows of one unit are related, and share a fold.
    units: Array


class GeometricFit(NamedTuple):
    """The map, and what an estimator reports of it."""

    state: GeometricMap
    temperature: float
    weights: dict[str, float]
    bias: Array
    gain: float
    assumed_priors: Array
    # The same, corrected by the class totals that the map really gives on new rows.
    implied_priors: Array
    # The decision vectors' points, if the map has any.
    points: Array | None


def fit_geometric(rows: CalibrationRows, settings: Settings) -> GeometricFit:
    """Fit the map on the rows' logits and vectors."""
    y, weights, n_classes = rows.target
    target = Target(y, weights * rows.copies.sum() / weights.sum(), n_classes)
    counts = np.bincount(y, rows.copies, n_classes)
    trust = trust_of(counts)

    # The logits alone decide the starting point.
    scores = rows.outputs.scores
    beta, start = fit_scale(scores, target, settings.max_beta)
    plain, lowering = start.apply(scores), np.zeros(n_classes)
    if settings.priors is None:  # Or the user has said which classes to expect.
        start, lowering = lower_missing(start, scores, target, counts)
    shares = assumed_shares(plain, target, counts, lowering)
    start = refit_affine(start, scores, target, trust, rows.copies, rows.units)
    priors = shares if settings.priors is None else settings.priors

    # Each layer gets its space and its references.
    is_reference = np.isin(np.arange(len(y)), first_of_each_class(y, settings.max_references))
    layers, projected = {}, {}
    for key, vectors in rows.outputs.vectors.items() if settings.needs_vectors else ():
        space = fit_space(vectors, n_classes)
        projected[key] = project_all(space, vectors)
        layers[key] = _fit_layer(key, space, projected[key][0], rows, is_reference, settings)
    plain_sources = [name for name in settings.sources if name not in GEOMETRIC]
    names = plain_sources + [
        name if key == DECISION else f"{key}: {name}"
        for key, layer in layers.items()
        for name in layer["sources"]
    ]
    pool = logistic.plain_pool(len(names), n_classes)
    state = GeometricMap(
        slope=start.slope,
        intercept=start.intercept,
        sources=plain_sources,
        layers=layers,
        constants=settings.constants.copy(),
        coefficients=pool.coefficients,
        bias=pool.bias,
        trust=trust,
        keep_margin=_KEEP_MARGIN if settings.keep_prediction else None,
        familiarity=np.stack([np.zeros(2), _FAMILIARITY_PRIOR]),
    )

    # Each fold is scored against the others, and the pool weighs that evidence.
    logits = base_logits(state, scores)
    if rows.units.max() > 0:
        clusters = cluster(projected[DECISION][0], rows.units) if layers else rows.units
        max_scored = max(settings.max_terms // (2 * (len(names) + 2) * n_classes), 1)
        folds = plain_and_clustered_splits(rows.units, clusters, y, max_scored)
        scored = cross_fit(state, logits, projected, y, is_reference, folds)
        if scored.signs is not None:
            spread = np.hypot(scored.signs.std(0), _FAMILIARITY_PRIOR / len(y))
            state["familiarity"] = np.stack([scored.signs.mean(0), spread])
        if not (logits.argmax(1) == y).all():  # Or the log loss has no minimum.
            n_independent = count_independent(logits, target, rows.copies, clusters)
            n_independent *= len(np.unique(scored.rows)) / len(y)
            on_scored = Target(y[scored.rows], weights[scored.rows], n_classes)
            rises = binary_rises(state) if n_classes == 2 and not layers else None
            pool = logistic.fit_pool(scored.terms, on_scored, n_independent, trust, rises=rises)
    state["coefficients"], state["bias"] = pool.coefficients, pool.bias + log_ratio(priors, shares)

    shown, loss_ratio = pool.weights * start.slope / beta, 1.0
    if start.intercept.any():
        loss_ratio = log_loss(logits, target) / log_loss(scores * beta, target)
    return GeometricFit(
        state,
        temperature=1 / beta,
        weights=dict(zip(["logits", *names], shown.tolist(), strict=True)),
        bias=pool.coefficients[0] * start.intercept + pool.bias,
        gain=1 - loss_ratio * (1 - pool.gain),
        assumed_priors=priors,
        implied_priors=implied_shares(priors, pool.excess / shares, counts),
        points=projected[DECISION][0] if DECISION in projected else None,
    )


def _fit_layer(
    key: str,
    space: Space,
    points: Array,
    rows: CalibrationRows,
    is_reference: Array,
    settings: Settings,
) -> Layer:
    y, _, n_classes = rows.target
    references = fit_references(points, y, n_classes, is_reference)
    names = [
        name for name in settings.sources if key == DECISION or SOURCES[name].reads_inner_layers
    ]
    # How near the first rows come to a reference that is not related to them.
    first = directions(points[:_ROWS_FOR_QUANTILE] @ references["whitening"])
    units = rows.units[is_reference][np.argsort(y[is_reference], kind="stable")]
    is_unrelated = rows.units[: len(first), None] != units
    nearest = 1 - (first @ references["points"].T).max(1, where=is_unrelated, initial=0)
    least = settings.constants["min_distance"]
    return Layer(
        space=space,
        references=references,
        min_distance=float(np.clip(np.quantile(nearest, _NEAREST_QUANTILE), least, _MAX_FLOOR)),
        is_searched=any(SOURCES[name].needs == "search" for name in names)
        or (key == DECISION and settings.rates_familiarity),
        sources=[name for name in names if name in GEOMETRIC],
    )

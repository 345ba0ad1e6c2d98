"""Fit a geometric map: a temperature, then cross-fitted evidence, then its weights."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from skbacon._calibration.geometric.cross_fitting import (
    CrossFitted,
    Projected,
    binary_rises,
    cluster,
    cross_fit,
    plain_and_clustered_splits,
)
from skbacon._calibration.geometric.evidence import (
    CONSTANTS,
    GEOMETRIC,
    SOURCES,
    Constants,
    bounded_log_proba,
)
from skbacon._calibration.geometric.pool import Pool, count_independent, fit_pool, plain_pool
from skbacon._calibration.geometric.predict import GeometricMap, Layer, base_logits
from skbacon._calibration.geometric.rare import assumed_shares, implied_shares, trust_of
from skbacon._calibration.geometric.references import fit_references, has_references
from skbacon._calibration.geometric.spaces import Space, fit_space, project_all
from skbacon._calibration.geometric.start import fit_scale, log_loss, lower_missing, refit_affine
from skbacon._core.arrays import Array
from skbacon._core.microaggregation import MIN_ROWS_IN_MEAN
from skbacon._core.priors import log_ratio
from skbacon._core.rows import DECISION, Rows
from skbacon._core.sampling import first_of_each_class, weighted_as_copies

# Distances under this quantile of the cross-fitted ones count as equal to it, since the pool
# has not seen what they mean.
_NEAREST_QUANTILE = 0.01
_ROWS_FOR_QUANTILE = 200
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
    keep_prediction: bool = False
    rates_familiarity: bool = False
    # Whether the pool has a K × K term.
    has_matrix: bool = False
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


def fit_geometric(rows: Rows, settings: Settings, priors: Array | None) -> GeometricFit:
    """Fit the map on a sample's logits and vectors. `priors` are the user's class shares."""
    if rows.mask is None:
        return _fit_scored(rows, settings, priors)
    # Rows with a mark for no score do not shape the map. But they count in the class shares.
    scored = with_scores(rows)
    fit = _fit_scored(scored, settings, None)
    share = scored.weights.sum() / rows.weights.sum()
    of_marked = (rows.shares - share * scored.shares).clip(0)
    assumed = share * fit.assumed_priors + of_marked
    implied = share * fit.implied_priors + of_marked
    priors = assumed if priors is None else priors
    fit.state["bias"] = fit.state["bias"] + log_ratio(priors, assumed)
    implied *= priors / assumed
    points = None
    if fit.points is not None:
        points = project_all(fit.state["layers"][DECISION]["space"], rows.vectors[DECISION])[0]
    return fit._replace(
        assumed_priors=priors, implied_priors=implied / implied.sum(), points=points
    )


def with_scores(rows: Rows) -> Rows:
    """The rows of a sample, less those in which every class is masked."""
    return rows if rows.mask is None else rows._replace(mask=None).take(~rows.mask.all(1))


def _fit_scored(rows: Rows, settings: Settings, priors: Array | None) -> GeometricFit:
    rows = weighted_as_copies(rows)
    n_classes = rows.n_classes
    counts = np.bincount(rows.labels, rows.copies, n_classes)
    trust = trust_of(counts)

    # The logits alone decide the starting point.
    beta, start = fit_scale(rows, settings.max_beta)
    scaled = start.apply(rows.scores)
    lowering = np.zeros(n_classes)
    if priors is None:  # Or the user has said which classes to expect.
        start, lowering = lower_missing(start, scaled, rows, counts)
    shares = assumed_shares(scaled, rows, counts, lowering)
    start = refit_affine(start, rows, trust)

    # Each layer gets its space and its references.
    is_reference = np.zeros(rows.n_rows, bool)
    is_reference[first_of_each_class(rows.labels, settings.max_references)] = True
    layers, projected = _fit_layers(rows, is_reference, settings)
    plain_sources = [name for name in settings.sources if name not in GEOMETRIC]
    names = plain_sources + [
        name if key == DECISION else f"{key}: {name}"
        for key, layer in layers.items()
        for name in layer["sources"]
    ]
    pool = plain_pool(len(names), n_classes)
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
    logits = base_logits(state, rows.scores)
    if rows.groups.max() > 0:
        clusters = cluster(projected[DECISION][0], rows.groups) if layers else rows.groups
        max_scored = max(settings.max_terms // (2 * len(pool.coefficients) * n_classes), 1)
        folds = plain_and_clustered_splits(rows.groups, clusters, rows.labels, max_scored)
        scored = cross_fit(state, logits, projected, rows, is_reference, folds)
        if scored.signs is not None:
            spread = np.hypot(scored.signs.std(0), _FAMILIARITY_PRIOR / rows.n_rows)
            state["familiarity"] = np.stack([scored.signs.mean(0), spread])
        if not (logits.argmax(1) == rows.labels).all():  # Or the log loss has no minimum.
            clustered = rows._replace(groups=clusters)
            pool = _weigh_evidence(state, scored, logits, clustered, settings)
    if layers:
        state["trust"] = trust * has_references(layers[DECISION]["references"])
    priors = shares if priors is None else priors
    state["coefficients"] = pool.coefficients
    state["bias"] = pool.bias + log_ratio(priors, shares)
    if pool.matrix is not None:
        state["matrix"] = pool.matrix

    weights = pool.weights * start.slope / beta
    loss_ratio = 1.0
    if start.intercept.any():
        loss_ratio = log_loss(logits, rows) / log_loss(rows.scores * beta, rows)
    return GeometricFit(
        state,
        temperature=1 / beta,
        weights=dict(zip(["logits", *names], weights.tolist(), strict=True)),
        bias=pool.coefficients[0] * start.intercept + pool.bias,
        gain=1 - loss_ratio * (1 - pool.gain),
        assumed_priors=priors,
        implied_priors=implied_shares(priors, pool.excess / shares, counts),
        points=projected[DECISION][0] if DECISION in projected else None,
    )


def _fit_layers(
    rows: Rows, is_reference: Array, settings: Settings
) -> tuple[dict[str, Layer], Projected]:
    """Each layer's part of the map, and the rows in its space."""
    layers = {}
    projected = {}
    for key in rows.vectors if settings.needs_vectors else ():
        space = fit_space(_spanning(rows.vectors[key], rows), rows.n_classes)
        projected[key] = project_all(space, rows.vectors[key])
        layers[key] = _fit_layer(key, space, projected[key][0], rows, is_reference, settings)
    return layers, projected


def _spanning(vectors: Array, rows: Rows) -> Array:
    """The vectors to fit a space on. Its centre, less the class means, would give any others."""
    has_mean = (rows.counts >= MIN_ROWS_IN_MEAN)[rows.labels]
    if has_mean.all() or (~has_mean).sum() >= MIN_ROWS_IN_MEAN:
        return vectors
    return vectors[has_mean] if has_mean.any() else np.zeros_like(vectors)


def _fit_layer(
    key: str, space: Space, points: Array, rows: Rows, is_reference: Array, settings: Settings
) -> Layer:
    references, whitened = fit_references(
        points, rows.labels, rows.groups, rows.n_classes, is_reference
    )
    names = [
        name for name in settings.sources if key == DECISION or SOURCES[name].reads_inner_layers
    ]
    # How near the first rows come to an unrelated one. A mean of several lies about half as far.
    groups = rows.groups[is_reference]
    is_unrelated = groups[:_ROWS_FOR_QUANTILE, None] != groups
    cosines = whitened[:_ROWS_FOR_QUANTILE] @ whitened.T
    nearest = (1 - cosines.max(1, where=is_unrelated, initial=0)) / 2
    least = settings.constants["min_distance"]
    return Layer(
        space=space,
        references=references,
        min_distance=float(np.clip(np.quantile(nearest, _NEAREST_QUANTILE), least, _MAX_FLOOR)),
        is_searched=any(SOURCES[name].needs == "search" for name in names)
        or (key == DECISION and settings.rates_familiarity),
        sources=[name for name in names if name in GEOMETRIC],
    )


def _weigh_evidence(
    state: GeometricMap, scored: CrossFitted, logits: Array, rows: Rows, settings: Settings
) -> Pool:
    n_independent = count_independent(logits, rows) * len(np.unique(scored.rows)) / rows.n_rows
    truth = Rows(labels=rows.labels, weights=rows.weights).take(scored.rows)
    # One binary score must keep its order.
    rises = binary_rises(state) if rows.n_classes == 2 and not state["layers"] else None
    inputs = bounded_log_proba(scored.terms[0], settings.constants) if settings.has_matrix else None
    return fit_pool(
        scored.terms,
        truth,
        n_independent,
        state["trust"],
        rises=rises,
        frees_scale=bool(state["layers"]),
        matrix_inputs=inputs,
    )

"""Learn from labelled rows: weigh the explanations again, and correct their mixture."""

from collections.abc import Iterable
from typing import TypedDict

import numpy as np

from skbacon._core.arrays import Array, softmax
from skbacon._core.rows import DECISION, Rows, concatenate
from skbacon._shift.batch_space import fit_batch_space
from skbacon._shift.correction import fit_correction
from skbacon._shift.mixture import DISTORTION, Mixture, explain_all, mix

# More labels than this cost time in every update, and are enough to fit a calibrator anew.
MAX_LABELS = 2000
# The weights that the unlabelled rows gave count for this many labels.
_PRIOR_LABELS = 10.0
_EM_STEPS = 50
# The prior odds that labels will show nothing to correct, with and without a change in the rows.
_ODDS_AFTER_CHANGE, _ODDS_IF_STEADY = 1.0, 10.0
# Labels of one class look picked if there are this many, and their joint chance is below this.
_FEWEST_PICKED, _PICKED_CHANCE = 5, 1e-6


class Labelled(TypedDict):
    """The latest labelled rows, as plain arrays. `y` holds positions among the sorted labels."""

    scores: Array
    vectors: dict[str, Array]
    y: Array


def keep_labelled(kept: Labelled | None, batches: Iterable[Rows], most: int) -> Labelled:
    """Add the batches, and keep the latest `most` rows."""
    parts = [] if kept is None else [Rows(kept["scores"], kept["vectors"], kept["y"])]
    for batch in batches:
        rows = concatenate([*parts, Rows(batch.scores, batch.vectors, batch.labels)])
        # Indexing copies, so nothing that is kept is a view of the user's array.
        parts = [rows.take(np.arange(rows.n_rows)[-most:])]
    (rows,) = parts
    return Labelled(scores=rows.scores, vectors=rows.vectors, y=np.asarray(rows.labels))


def look_picked(y: Array, own: Array) -> bool:
    """Whether labels are all of one class, against their `own` probabilities, as events are."""
    is_one_class = len(y) >= _FEWEST_PICKED and (y == y[0]).all()
    return bool(is_one_class and np.prod(own, dtype=np.float64) < _PICKED_CHANCE)


def learn(unlabelled: Mixture, labelled: Labelled, vectors: Array, has_changed: bool) -> Mixture:
    """The mixture after the labels. `vectors` are those of some unlabelled rows."""
    rows, y = Rows(labelled["scores"], labelled["vectors"]), labelled["y"]
    explanations = unlabelled["explanations"]
    log_proba = explain_all(unlabelled["geometric"], explanations, rows)
    prior = np.array([each["weight"] for each in explanations.values()])
    weights = _reweigh(prior, np.stack([p[np.arange(len(y)), y] for p in log_proba.values()], 1))
    explanations = {
        name: each | {"weight": float(weight)}
        for (name, each), weight in zip(explanations.items(), weights, strict=True)
    }
    voters = explanations[DISTORTION]["voters"] if DISTORTION in explanations else None
    correction = fit_correction(
        fit_batch_space(vectors) if voters is None else voters["space"],
        voters,
        rows.vectors[DECISION],
        mix(explanations, log_proba),
        y,
        _ODDS_AFTER_CHANGE if has_changed else _ODDS_IF_STEADY,
    )
    return Mixture(
        geometric=unlabelled["geometric"], explanations=explanations, correction=correction
    )


def _reweigh(prior: Array, log_likelihoods: Array) -> Array:
    """Expectation-maximisation of a mixture's weights, under a Dirichlet prior."""
    weights = prior
    for _ in range(_EM_STEPS):
        counts = softmax(log_likelihoods + np.log(weights)).sum(0) + _PRIOR_LABELS * prior
        weights = counts / counts.sum()
    return weights

"""The fit that GeometricCalibrator, LogitCalibrator and DenseCalibrator share.

Each prepares its rows with `prepare_vectors` or `prepare_scores`, and calls `fit_pooled`.
"""

from typing import Any, NamedTuple

import numpy as np

from skbacon._calibration.base import watch_own_rows
from skbacon._calibration.geometric.fit import CalibrationRows, Settings, fit_geometric
from skbacon._calibration.geometric.predict import apply_geometric, whitened_directions
from skbacon._calibration.geometric.reference import Summary, fit_reference
from skbacon._calibration.geometric.scores import (
    ScoreMap,
    embed_scores,
    fit_embedding,
    restore_mask,
    score_keys,
)
from skbacon._core.arrays import Array, to_numpy
from skbacon._core.description import Description, Reader, Source
from skbacon._core.fingerprints import KnownRows, are_known, fingerprint, remember
from skbacon._core.labels import Classes, Target, find_columns, preview, read_classes
from skbacon._core.layer import OutputLayer
from skbacon._core.mislabelling import warn_if_mislabelled
from skbacon._core.priors import count_shares, read_priors
from skbacon._core.rows import DECISION, Outputs, Step, Stream, apply_steps
from skbacon._core.sampling import Sample, sample_rows
from skbacon._core.steps import column_steps, logit_step
from skbacon._core.warnings import warn_caller

# More calibration rows than this add little, and cost time in every prediction.
MAX_ROWS = 20_000


class PreparedRows(NamedTuple):
    """Calibration rows in the form that the geometric map takes, and how they got there."""

    rows: CalibrationRows
    classes: Classes
    shares: Array
    known: KnownRows
    # What made vectors of the scores, if there were only scores.
    score_map: ScoreMap | None = None


def prepare_vectors(stream: Stream, max_rows: int, *, are_positions: bool = False) -> PreparedRows:
    """Sample decision vectors, and give them their logits. Equal ones are copies of one input."""
    assert stream.layer is not None
    sample = sample_rows(stream.batches, max_rows, links_groups=not are_positions)
    outputs = apply_steps([logit_step(stream.layer)], sample.outputs)
    classes, outputs, target = _read_target(stream, sample, outputs, "logits")
    rows = CalibrationRows(outputs, target, np.ones(outputs.n_rows), sample.units)
    known = _known_rows(sample, np.asarray(sample.outputs.fingerprints))
    return PreparedRows(rows, classes, count_shares(*target), known)


def prepare_scores(stream: Stream, max_rows: int, kind: str) -> PreparedRows:
    """Sample scores, and make vectors of them. Equal ones may well come from distinct inputs."""
    keyed = (_with_key(batch.map(to_numpy), kind, stream) for batch in stream.batches)
    sample = sample_rows(keyed, max_rows, links_groups=False)
    classes, outputs, target = _read_target(stream, sample, sample.outputs, kind)
    score_map, rows = fit_embedding(
        CalibrationRows(outputs, target, sample.copies, sample.units), kind
    )
    known = _known_rows(sample, fingerprint(score_keys(sample.outputs.scores, kind)))
    return PreparedRows(rows, classes, count_shares(*target), known, score_map)


def fit_pooled(
    calibrator: Any, prepared: PreparedRows, settings: Settings, *, summarises: bool = True
) -> None:
    """Fit the geometric map under the calibrator's `priors`, and set its fitted attributes."""
    rows, classes, score_map = prepared.rows, prepared.classes, prepared.score_map
    priors = None if calibrator.priors is None else read_priors(calibrator.priors, classes)
    fit = fit_geometric(rows, settings._replace(priors=priors))
    if (is_absent := rows.target.counts == 0).any():
        warn_caller(
            f"These classes have no calibration rows: {preview(classes.labels[is_absent])}. "
            "Where many were expected, their probability is lowered to near 0. If they do occur, "
            "calibrate on more rows, or pass priors=."
        )

    calibrator._set_classes(classes)
    calibrator._score_map, calibrator._map, calibrator._known_rows = (
        score_map,
        fit.state,
        prepared.known,
    )
    calibrator._assumed_priors, calibrator._implied_priors = fit.assumed_priors, fit.implied_priors
    calibrator._reference = (
        fit_reference(fit.state, rows.outputs, rows.target, fit.points) if summarises else None
    )
    calibrator.priors_ = prepared.shares if priors is None else priors
    calibrator.weights_, calibrator.bias_, calibrator.gain_ = fit.weights, fit.bias, fit.gain
    calibrator.temperature_ = fit.temperature
    if score_map is not None:
        calibrator.temperature_ *= score_map["temperature"]["temperature"]


def describe_pooled(
    calibrator: Any, read: Reader, source: Source, layer: OutputLayer | None
) -> Description:
    """Describe a calibrator that `fit_pooled` has fitted: on vectors, if there is a layer."""
    classes, state, reference = calibrator._classes, calibrator._map, calibrator._reference
    if layer is not None:
        before, after = [logit_step(layer), *column_steps(classes)], []
    else:
        before = [
            *column_steps(classes, calibrator._input),
            Step(embed_scores, calibrator._score_map),
        ]
        after = [Step(restore_mask, {})]
    weight = None if layer is None else classes.sort_columns(layer.weight.T).T
    return Description(
        classes,
        read,
        [*before, Step(apply_geometric, state), *after],
        source,
        priors=calibrator._assumed_priors,
        implied_priors=calibrator._implied_priors,
        summary=None if reference is None else Summary(reference, before, state, after, weight),
    )


def watch_pooled(calibrator: Any, stream: Stream) -> Stream:
    """The stream, with a warning if it starts with rows that are their own neighbours."""
    state, known = calibrator._map, calibrator._known_rows

    def are_own(outputs: Outputs) -> Array:
        keys = to_numpy(outputs.values)
        if calibrator._score_map is not None:
            keys = score_keys(keys, calibrator._input)
        elif calibrator._is_known_by_direction:  # Release 0.1.0 kept nothing else of its rows.
            keys = whitened_directions(state, keys)
        return are_known(known, keys)

    has_neighbours = any(layer["is_searched"] for layer in state["layers"].values())
    return watch_own_rows(stream, are_own, known["chance"], warns=has_neighbours)


def _read_target(
    stream: Stream, sample: Sample, outputs: Outputs, kind: str
) -> tuple[Classes, Outputs, Target]:
    """Pair the columns with the labels, and put them in the labels' order."""
    labels = np.asarray(outputs.labels)
    classes = read_classes(
        sample.seen, stream.n_columns, stream.column_names, (labels, outputs.scores)
    )
    target = Target(
        find_columns(labels, classes.labels), np.asarray(outputs.weights), stream.n_columns
    )
    outputs = apply_steps(column_steps(classes, kind), outputs)
    warn_if_mislabelled(outputs.scores, target)
    return classes, outputs, target


def _with_key(outputs: Outputs, kind: str, stream: Stream) -> Outputs:
    """The keys decide the folds, so they must not depend on the order of named columns."""
    keys, names = score_keys(outputs.scores, kind), stream.column_names.declared
    if np.shape(names) == keys.shape[1:]:
        keys = keys[:, np.argsort(names)]
    return outputs._replace(vectors={DECISION: keys})


def _known_rows(sample: Sample, fingerprints: Array) -> KnownRows:
    return remember(fingerprints, sample.outputs.n_merged, sample.outputs.n_rows)

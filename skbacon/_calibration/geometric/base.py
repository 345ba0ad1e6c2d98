"""The base of GeometricCalibrator, LogitCalibrator and DenseCalibrator."""

from typing import Any

import numpy as np

from skbacon._calibration.base import Calibrator, pair_labels
from skbacon._calibration.geometric.fit import Settings, fit_geometric
from skbacon._calibration.geometric.predict import apply_geometric, whitened_directions
from skbacon._calibration.geometric.scores import (
    ScoreMap,
    embed_scores,
    fit_embedding,
    restore_mask,
    score_keys,
)
from skbacon._calibration.geometric.summary import Summary, fit_reference
from skbacon._core.arrays import Array, to_numpy
from skbacon._core.description import Description, Reader, Source
from skbacon._core.fingerprints import fingerprint, remember
from skbacon._core.labels import preview
from skbacon._core.own_rows import watch_own_rows
from skbacon._core.pairing import warn_if_mislabelled
from skbacon._core.priors import read_priors
from skbacon._core.rows import DECISION, Rows, Step, Stream, apply_steps
from skbacon._core.sampling import sample_rows
from skbacon._core.steps import column_steps, logit_step
from skbacon._core.warnings import warn_caller

# More calibration rows than this add little, and cost time in every prediction.
MAX_ROWS = 20_000


class PooledCalibrator(Calibrator):
    """Pools several sources of evidence. A fit is one `_sample_` method, and then `_fit_map`."""

    priors: Any
    _input: str
    # What makes vectors of the scores, if there are only scores.
    _score_map: ScoreMap | None
    # Whether its own rows are recognised in the references' space. Only a migration sets it.
    _is_known_by_direction = False

    def _sample_vectors(self, stream: Stream, most: int, *, are_positions: bool = False) -> Rows:
        """Sample decision vectors, and give them their logits."""
        assert stream.layer is not None
        rows, seen = sample_rows(stream.batches, most, links_groups=not are_positions)
        self._known_rows = remember(rows.fingerprints, rows.n_merged, rows.n_rows)
        self._is_known_by_direction = False
        self._score_map = None
        rows = self._pair(stream, apply_steps([logit_step(stream.layer)], rows), seen, "logits")
        # Equal vectors are copies of one input, so they count once.
        return rows._replace(copies=np.ones(rows.n_rows))

    def _sample_scores(self, stream: Stream, most: int) -> Rows:
        """Sample scores, and make vectors of them. Equal ones may come from distinct inputs."""
        keyed = (_with_keys(batch.map(to_numpy), self._input, stream) for batch in stream.batches)
        rows, seen = sample_rows(keyed, most, links_groups=False)
        fingerprints = fingerprint(score_keys(rows.scores, self._input))
        self._known_rows = remember(fingerprints, rows.n_merged, rows.n_rows)
        rows = self._pair(stream, rows, seen, self._input)
        self._score_map, rows = fit_embedding(rows, self._input)
        return rows

    def _pair(self, stream: Stream, rows: Rows, seen: Array, kind: str) -> Rows:
        classes, rows = pair_labels(stream, rows, seen, kind)
        warn_if_mislabelled(rows)
        self._set_classes(classes)
        self.priors_ = rows.shares if self.priors is None else read_priors(self.priors, classes)
        return rows

    def _fit_map(self, rows: Rows, settings: Settings, *, is_adaptable: bool = True) -> None:
        """Fit the map. To be adaptable, it keeps a summary of the rows."""
        fit = fit_geometric(rows, settings, None if self.priors is None else self.priors_)
        is_absent = rows.counts == 0
        if is_absent.any():
            warn_caller(
                f"These classes have no calibration rows: {preview(self.classes_[is_absent])}. "
                "Where many were expected, their probability is lowered to near 0. If they do "
                "occur, calibrate on more rows, or pass priors=."
            )
        self._map = fit.state
        self._assumed_priors = fit.assumed_priors
        self._implied_priors = fit.implied_priors
        self._reference = fit_reference(fit.state, rows, fit.points) if is_adaptable else None
        self.weights_ = fit.weights
        self.bias_ = fit.bias
        self.gain_ = fit.gain
        self.temperature_ = fit.temperature
        if self._score_map is not None:
            self.temperature_ *= self._score_map["temperature"]["temperature"]

    def _describe(self, read: Reader, source: Source) -> Description:
        classes = self._classes
        if source.layer is not None:
            before = [logit_step(source.layer), *column_steps(classes)]
            after = []
            weight = classes.sort_columns(source.layer.weight.T).T
        else:
            before = [*column_steps(classes, self._input), Step(embed_scores, self._score_map)]
            after = [Step(restore_mask, {})]
            weight = None
        summary = None
        if self._reference is not None:
            summary = Summary(self._reference, before, self._map, after, weight)
        return Description(
            classes,
            read,
            [*before, Step(apply_geometric, self._map), *after],
            source,
            priors=self._assumed_priors,
            implied_priors=self._implied_priors,
            summary=summary,
        )

    def _watch(self, stream: Stream) -> Stream:
        """The stream, with a warning if it starts with rows that are their own neighbours."""
        has_neighbours = any(layer["is_searched"] for layer in self._map["layers"].values())
        return watch_own_rows(stream, self._known_rows, self._row_keys, warns=has_neighbours)

    def _row_keys(self, rows: Rows) -> Array:
        keys = to_numpy(rows.values)
        if self._score_map is not None:
            keys = score_keys(keys, self._input)
        elif self._is_known_by_direction:
            keys = whitened_directions(self._map, keys)
        return np.asarray(keys)


def _with_keys(rows: Rows, kind: str, stream: Stream) -> Rows:
    """The keys decide the folds, so they must not depend on the order of named columns."""
    keys = score_keys(rows.scores, kind)
    names = stream.column_names.declared
    if np.shape(names) == keys.shape[1:]:
        keys = keys[:, np.argsort(names)]
    return rows._replace(vectors={DECISION: keys})

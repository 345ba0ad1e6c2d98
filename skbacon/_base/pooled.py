"""Calibrators that pool evidence with the geometric map, from vectors or from scores alone."""

from typing import Any, ClassVar

import numpy as np

from skbacon._arrays.fingerprints import KnownRows, are_known, remember
from skbacon._arrays.operations import Array, row_max, to_numpy
from skbacon._base.calibrator import Calibrator
from skbacon._base.own_rows import watch_own_rows
from skbacon._inputs.labels import find_columns, preview
from skbacon._inputs.priors import count_shares, read_priors
from skbacon._inputs.target import Target, read_classes, warn_if_mislabelled
from skbacon._inputs.warnings import warn_caller
from skbacon._maps.drift.reference import Reference, fit_reference
from skbacon._maps.geometric.evidence import BENDING, GEOMETRIC
from skbacon._maps.geometric.fit import Rows, Settings, fit_geometric
from skbacon._maps.geometric.predict import apply_geometric
from skbacon._maps.linear import column_steps, logit_step
from skbacon._maps.scores import MAX_GAP, ScoreMap, embed_scores, plausibility, restore_mask
from skbacon._maps.temperature import fit_temperature
from skbacon._streams.layer import OutputLayer
from skbacon._streams.outputs import DECISION, Outputs, Step, apply_steps
from skbacon._streams.sampling import Sample, sample_rows
from skbacon._streams.stream import Stream

# More calibration rows than this add little, and cost time in every prediction.
MAX_ROWS = 20_000
# Logits have few dimensions, which this many references of a class cover.
_SCORE_REFERENCES_PER_CLASS = 400
# A few weights are fitted well on the first number of values of evidence from scores. Up to the
# second are used where the classes' biases need more rows: 20 a class, which is this times K².
_MIN_SCORE_TERMS, _MAX_SCORE_TERMS, _TERMS_PER_PAIR = 2**22, 2**23, 440
# More scores than this are fitted in float32, which halves the time.
_MAX_DOUBLE_VALUES = 2**17


class PooledCalibrator(Calibrator):
    """Samples the rows, reads the target, and fits the geometric map."""

    # With metadata routing, groups come here unasked: without them, near copies would mislead.
    __metadata_request__fit: ClassVar[dict[str, bool]] = {"groups": True}

    # Whether the rows of a group are its positions, so that they do not count one each.
    _rows_are_related: ClassVar[bool] = False

    priors: Any
    output_layer_: Any
    _known_rows: KnownRows

    def _settings(self, n_classes: int, *, has_vectors: bool) -> Settings:
        """What this kind of calibrator pools."""
        raise NotImplementedError

    def _fit_pooled(self, stream: Stream, max_rows: int, *, is_proba: bool = False) -> None:
        has_vectors = stream.layer is not None
        if not has_vectors:
            stream = stream.map(lambda outputs: _with_key(outputs.map(to_numpy), is_proba))
        sample = sample_rows(
            stream.batches, max_rows, links_groups=has_vectors and not self._rows_are_related
        )
        outputs, labels = sample.outputs, np.asarray(sample.outputs.labels)
        if stream.layer is not None:
            outputs = apply_steps([logit_step(stream.layer)], outputs)
        examples = labels, outputs.scores
        self._set_classes(
            read_classes(sample.seen, stream.n_columns, stream.column_names, examples)
        )
        target = Target(
            find_columns(labels, self.classes_), np.asarray(outputs.weights), stream.n_columns
        )
        priors = None if self.priors is None else read_priors(self.priors, self._classes)

        outputs = apply_steps(column_steps(self._classes, is_proba=is_proba), outputs)
        self._warn_about_labels(outputs.scores, target)
        settings = self._settings(stream.n_columns, has_vectors=has_vectors)
        self._score_map: ScoreMap | None = None
        if has_vectors:  # Equal vectors are copies of one input, and no further evidence.
            rows = Rows(outputs, target, np.ones(outputs.n_rows), sample.units)
        else:
            rows = self._embed(outputs, target, sample, is_proba=is_proba)
        if self._rows_are_related:
            rows = rows._replace(copies=np.ones(len(rows.copies)))
        fit = fit_geometric(rows, settings._replace(priors=priors))

        self._map, self._assumed_priors = fit.state, fit.assumed_priors
        self._implied_priors = fit.implied_priors
        self._reference: Reference | None = None
        if not self._rows_are_related:
            self._reference = fit_reference(fit.state, rows.outputs, rows.target, fit.points)
        self.weights_, self.bias_, self.gain_ = fit.weights, fit.bias, fit.gain
        self.temperature_ = fit.temperature
        if self._score_map is not None:
            self.temperature_ *= self._score_map["temperature"]["temperature"]
        self.priors_ = count_shares(*target) if priors is None else priors
        self._known_rows = remember(sample.fingerprints, sample.n_merged, max_rows)

    def _embed(
        self,
        outputs: Outputs,
        target: Target,
        sample: Sample,
        *,
        is_proba: bool,
    ) -> Rows:
        """Fit what turns scores into vectors. Equal scores may well come from distinct inputs."""
        scale = sample.copies.sum() / target.weights.sum()
        counted = target._replace(weights=target.weights * scale)
        temperature = fit_temperature(outputs.scores, counted, is_proba=is_proba)
        self._score_map = ScoreMap(temperature=temperature, max_gap=MAX_GAP)
        embedded = embed_scores(self._score_map, outputs)
        if embedded.scores.size > _MAX_DOUBLE_VALUES:
            embedded = embedded._replace(
                scores=embedded.scores.astype("f4"),
                vectors={DECISION: embedded.values.astype("f4")},
            )
        weights = target.weights * plausibility(outputs.scores, embedded.scores, target, is_proba)
        if not (is_used := weights > 0).any():
            raise ValueError("Every row has a logit of −inf at its label. Check the label order.")
        return Rows(
            embedded._replace(vectors={DECISION: embedded.values}).take(is_used),
            Target(target.y[is_used], weights[is_used], target.n_classes),
            np.maximum(sample.copies[is_used], 1),
            np.unique(sample.units[is_used], return_inverse=True)[1],
        )

    def _warn_about_labels(self, scores: Array, target: Target) -> None:
        if (is_absent := target.counts == 0).any():
            warn_caller(
                f"These classes have no calibration rows: {preview(self.classes_[is_absent])}. "
                "They keep their temperature-scaled scores. Calibrate on more rows."
            )
        warn_if_mislabelled(scores.argmax(1), target.y, target.n_classes)

    def _steps(self) -> list[Step]:
        return [*self._steps_before(), Step(apply_geometric, self._map), *self._steps_after()]

    def _steps_before(self) -> list[Step]:
        """The steps that give the map its logits and vectors."""
        if self._score_map is None:
            return [logit_step(self.output_layer_, self._order)]
        columns = column_steps(self._classes, is_proba=self._score_map["temperature"]["is_proba"])
        return [*columns, Step(embed_scores, self._score_map)]

    def _steps_after(self) -> list[Step]:
        return [] if self._score_map is None else [Step(restore_mask, {})]

    def _output_layer(self) -> OutputLayer | None:
        return self.output_layer_ if self._score_map is None else None

    def _open_unordered(self, X: Any) -> Stream:
        """The Outputs of some rows, in any order."""
        return self._open(X)

    def _are_own_rows(self, outputs: Outputs) -> Array:
        """Which rows, as they come from `_open`, this calibrator was fitted on."""
        outputs = outputs.map(to_numpy)
        if self._score_map is not None:
            outputs = _with_key(outputs, self._score_map["temperature"]["is_proba"])
        return are_known(self._known_rows, outputs.values)

    def _warning_of_own_rows(self, stream: Stream) -> Stream:
        """The stream, with a warning if it starts with rows that are their own neighbours."""
        has_neighbours = any(layer["is_searched"] for layer in self._map["layers"].values())
        return watch_own_rows(
            stream, self._are_own_rows, self._known_rows["chance"], warns=has_neighbours
        )


def score_settings(n_classes: int) -> Settings:
    """What is pooled when there are only scores. Two classes' scores lie on a line."""
    return Settings(
        sources=BENDING + (GEOMETRIC if n_classes > 2 else ()),
        max_references=_SCORE_REFERENCES_PER_CLASS * n_classes,
        max_terms=int(np.clip(_TERMS_PER_PAIR * n_classes**2, _MIN_SCORE_TERMS, _MAX_SCORE_TERMS)),
    )


def _with_key(outputs: Outputs, is_proba: bool) -> Outputs:
    """Add the vector by which equal scores are recognised, whatever offset a row has."""
    with np.errstate(divide="ignore"):
        logits = np.log(outputs.scores) if is_proba else outputs.scores
    key = logits - row_max(logits) if logits.shape[1] > 1 else logits
    return outputs._replace(vectors={DECISION: key})

"""Adapt a fitted calibrator to rows from production, with or without a few labels."""

import copy
from collections.abc import Iterable
from functools import partial
from typing import Any, Self, TypedDict

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import expit, logit, ndtri

from skbacon._calibration.base import Classifier
from skbacon._calibration.geometric.summary import Summary
from skbacon._core.arrays import Array, softmax, to_numpy
from skbacon._core.chunks import row_chunks
from skbacon._core.description import Description
from skbacon._core.estimator import all_or_nothing
from skbacon._core.fingerprints import KnownRows, fingerprint, number_distinct, remember
from skbacon._core.labels import find_columns
from skbacon._core.meta_estimator import Wrapper
from skbacon._core.naming import public
from skbacon._core.own_rows import watch_own_rows
from skbacon._core.priors import check_priors, read_priors
from skbacon._core.rows import CHUNK_ROWS, Rows, Step, Stream, apply_steps, concatenate
from skbacon._core.sampling import sample_stream
from skbacon._core.validation import as_floats, check_count
from skbacon._core.warnings import warn_caller
from skbacon._core.wrappers import innermost
from skbacon._shift.correction import are_picked_by_label, learn_from_labels, look_picked
from skbacon._shift.diagnosis import Diagnosis, diagnose, sample_in_any_order
from skbacon._shift.label_shift import MIN_ROWS
from skbacon._shift.mixture import (
    EXPLANATIONS,
    Mixture,
    apply_mixture,
    explain_in_chunks,
    mix,
    mix_and_correct,
)

# More rows than this, or than this many a class, hardly improve the estimate of the shares.
_MAX_ROWS = 10_000
_MAX_ROWS_PER_CLASS = 20
# More labels than this cost time in every update, and are enough to fit a calibrator anew.
_MAX_LABELS = 2000
# How far the accuracy may lie from its estimate in log odds, beyond sampling noise.
# `python -m benchmarks drift-constants` sets these on natural shifts.
_MARGIN_WITHOUT_CHANGE = 0.35
_MARGIN = 0.74
# After a change, it grows by this times the root of the class totals' imbalance, up to a limit.
_MARGIN_GROWTH = 1.5
_MAX_IMBALANCE = 0.5
_Z_95 = float(ndtri(0.975))


class _Unlabelled(TypedDict):
    """The sample of the unlabelled rows as plain arrays, with what `sample_stream` needs."""

    scores: Array
    vectors: dict[str, Array]
    priorities: Array
    n_seen: int


class _Labelled(TypedDict):
    """The latest labelled rows as plain arrays, the oldest first. `y` holds their columns."""

    scores: Array
    vectors: dict[str, Array]
    y: Array
    # One over the chance that each had of being labelled.
    weights: Array


@public
class DriftAdapter(Classifier, Wrapper):
    """Say what has changed in new rows, adapt the probabilities, and estimate the accuracy.

    A batch that has moved has three explanations: the class shares have changed (label shift), the
    inputs are distorted, or the rows are another part of the same population and the probabilities
    were right as they stood (covariate shift). The adapter mixes them. The last can never be ruled
    out, so a change is limited by the harm that it would do in that case. Evidence raises the
    limit.

    Without labels, no method can see a change in what the labels mean, or any other that leaves
    the inputs looking the same. Give a few to `add_labels`.

    Parameters
    ----------
    estimator : estimator
        A fitted :class:`GeometricCalibrator` or :class:`LogitCalibrator`, also inside a Pipeline,
        a search or a :class:`HoldoutCalibrator`. It is never refitted, and clones share it.
    priors : "uniform", dict, Series or array-like, default=None
        The class shares of the new rows, if they are known. By default they are estimated.
    window : int, default=None
        Adapt to only this many of the latest rows, and forget older ones. By default the
        adapter keeps a uniform sample of all that it has seen: 10,000 rows, or 20 a class. Labelled
        rows are counted apart: it keeps the latest `window` of them, and at most 2,000.

    Attributes
    ----------
    drift_ : {"none", "priors", "inputs"}
        What has changed, at the 1% level. ``"inputs"`` may include the priors, and is not
        reported for a drift that is too small to matter.
    explanations_ : dict
        The weights of ``"population"``, ``"priors"`` and ``"distortion"`` in the mixture.
        Known `priors` apply within each, and count as no explanation of their own.
    p_value_ : float
        Of the hypothesis that each class's inputs are as they were, whatever the class shares.
    priors_p_value_ : float
        Of the hypothesis that the class shares are as they were. It means little under drift.
    priors_ : ndarray of shape (n_classes,)
        The class shares that the probabilities assume.
    expected_accuracy_ : float
        Of this adapter's predictions on the rows that it was given.
    expected_accuracy_interval_ : tuple of float
        An interval that holds that accuracy on about 95% of natural shifts.
    n_samples_seen_ : int
        How many unlabelled rows it has been given.
    n_labels_ : int
        How many labelled rows it keeps and learns from.
    classes_ : ndarray of shape (n_classes,)
        The labels, sorted.

    Examples
    --------
    >>> import numpy as np
    >>> from skbacon import DriftAdapter, GeometricCalibrator, OutputLayer
    >>> random = np.random.default_rng(0)
    >>> y = random.integers(3, size=2000)
    >>> X = 3 * np.eye(3, 8)[y] + random.normal(size=(2000, 8))
    >>> model = GeometricCalibrator(OutputLayer(np.eye(3, 8))).fit(X[:1000], y[:1000])
    >>> DriftAdapter(model).fit(X[1000:]).drift_
    'none'
    >>> drifted = X[1000:] + [3, 0, 0, 2, 2, 2, 2, 2]
    >>> adapter = DriftAdapter(model).fit(drifted)
    >>> adapter.drift_, adapter.score(drifted, y[1000:]) > model.score(drifted, y[1000:]) + 0.1
    ('inputs', True)
    >>> adapter.add_labels(drifted[:50], y[1000:1050]).n_labels_
    50
    """

    # None in a file that was saved without its rows.
    _kept: _Unlabelled | None
    _labelled: _Labelled | None
    # Hashes of the labelled rows, so that no decision rule is fitted on them.
    _known_rows: KnownRows | None = None

    def __init__(self, estimator: Any, *, priors: Any = None, window: int | None = None) -> None:
        self.estimator = estimator
        self.priors = priors
        self.window = window

    @all_or_nothing
    def fit(self, X: Any, y: ArrayLike | None = None) -> Self:
        """Adapt to unlabelled rows, and forget earlier rows and labels.

        With fewer than 30 rows, it warns and changes nothing.

        Parameters
        ----------
        X : array-like
            Inputs of the estimator.
        y : None
            Ignored.

        Returns
        -------
        self
            The fitted adapter.
        """
        self._add_batch(X, None, None)
        return self

    @all_or_nothing
    def partial_fit(self, X: Any, y: ArrayLike | None = None) -> Self:
        """Add a batch of a stream, and adapt to all the rows and labels that are kept.

        Parameters
        ----------
        X : array-like
            Inputs of the estimator.
        y : None
            Ignored.

        Returns
        -------
        self
            The fitted adapter.
        """
        if not hasattr(self, "classes_"):
            return self.fit(X)
        self._wrapped_with_rows()
        if (self.window is None) != self._is_sampling:
            raise ValueError("window has changed to or from None since the last batch. Call fit.")
        self._add_batch(X, self._kept, self._labelled)
        return self

    @all_or_nothing
    def add_labels(self, X: Any, y: ArrayLike, *, chances: ArrayLike | None = None) -> Self:
        """Learn from labelled rows of the batch's population. Calls add up, and a row counts once.

        The labels weigh the explanations again, and correct their mixture as far as they show it
        to be wrong. They are then no longer a test of this adapter, so estimate its performance
        before adding them.

        Parameters
        ----------
        X : array-like
            Inputs of the estimator. An adapter that is not yet fitted also adapts to them.
        y : array-like of shape (n_samples,)
            Their labels, from `classes_`.
        chances : array-like of shape (n_samples,), default=None
            The chance that each row had of being labelled. Rows that were chosen by their labels,
            such as every event and one other row in twenty, are refused without them.

        Returns
        -------
        self
            The updated adapter.
        """
        is_fitted = hasattr(self, "classes_")
        inner = self._wrapped_with_rows() if is_fitted else self._wrap()
        summary = self._check(inner)
        given = _read_labels(y, chances, inner)
        stream = inner.read(X)
        given.check_length(stream.n_rows)
        batches = given.attach(stream.apply(summary.before))
        new = (Rows(batch.scores, batch.vectors, batch.labels, batch.weights) for batch in batches)
        newest_first, _ = sample_stream(new, self._max_labels, latest=True)
        labelled = newest_first._replace(priorities=None).take(slice(None, None, -1))
        n_new = labelled.n_rows
        if not is_fitted:
            self._diagnose(inner, [labelled], None)
        elif self._labelled is not None:
            earlier = self._labelled_rows()
            is_repeated = _are_repeated(earlier, labelled, self._unlabelled_rows())
            labelled = concatenate([earlier.take(~is_repeated), labelled])
        self._keep_labelled(labelled)

        rows = sample_in_any_order(self._unlabelled_rows())
        log_proba = explain_in_chunks(summary.map, self._explanations, rows)
        self._check_choice(summary, n_new, log_proba if is_fitted else None)
        self._fit_mixture(summary, rows, log_proba)
        return self

    def _add_batch(self, X: Any, kept: _Unlabelled | None, labelled: _Labelled | None) -> None:
        """Adapt to `X`, beside the unlabelled and the labelled rows that were kept so far."""
        inner = self._wrap()
        summary = self._check(inner)
        batches = inner.read(X, in_order=False).apply(summary.before)
        diagnosis = self._diagnose(inner, batches, kept)
        n_rows = self._unlabelled_rows().n_rows
        if n_rows < MIN_ROWS:
            warn_caller(
                f"{n_rows} rows are too few to tell what has changed, so the model is left as "
                f"it is. Pass at least {MIN_ROWS}, or add batches with partial_fit."
            )
        self._labelled = labelled
        if labelled is not None:
            self._keep_labelled(self._labelled_rows())  # The window may have shrunk.
        self._fit_mixture(summary, diagnosis.rows, diagnosis.log_proba)

    def _wrapped_with_rows(self) -> Description:
        inner = self._wrapped()
        if self._kept is None:
            raise ValueError(
                "This adapter was saved without its rows, which it needs to go on learning. Save "
                "it with save_calibrator(..., keep_rows=True), or call fit to start afresh."
            )
        return inner

    def _without_rows(self) -> Self:
        twin = copy.copy(self)
        twin._kept = None
        twin._labelled = None
        return twin

    def _check(self, inner: Description) -> Summary:
        """Check the parameters, and return the estimator's summary."""
        check_priors(self.priors)
        if self.window is not None:
            check_count("window", self.window, MIN_ROWS)
        if not inner.can_adapt:
            raise _cannot_adapt(self.estimator)
        summary: Summary = inner.summary
        return summary

    def _diagnose(
        self, inner: Description, batches: Iterable[Rows], kept: _Unlabelled | None
    ) -> Diagnosis:
        """Add unlabelled rows, and set what has changed in all that are kept."""
        self._set_classes(inner.classes)
        priors = None if self.priors is None else read_priors(self.priors, self._classes)
        self._keep_unlabelled(batches, kept)
        source = np.asarray(inner.implied_priors if priors is None else inner.priors)
        found = diagnose(inner.summary, self._unlabelled_rows(), source, priors)
        self.drift_ = found.drift
        self.p_value_ = found.p_value
        self.priors_p_value_ = found.priors_p_value
        self.priors_: Array = np.asarray(inner.priors if priors is None else priors)
        self._explanations = found.explanations
        growth = 1 + _MARGIN_GROWTH * min(found.imbalance, _MAX_IMBALANCE) ** 0.5
        self._margin = _MARGIN_WITHOUT_CHANGE if found.drift == "none" else _MARGIN * growth
        return found

    def _fit_mixture(self, summary: Summary, rows: Rows, log_proba: dict[str, Array]) -> None:
        """Mix the explanations, learn from any labels, and estimate the accuracy on `rows`.

        `log_proba` holds each explanation's log-probabilities of those rows.
        """
        mixture = Mixture(geometric=summary.map, explanations=self._explanations, correction=None)
        self.n_labels_ = 0 if self._labelled is None else len(self._labelled["y"])
        self._known_rows = None
        if self.n_labels_:
            labelled = _weighed(self._labelled_rows())
            has_changed = self.drift_ != "none"
            mixture = learn_from_labels(mixture, labelled, rows, log_proba, has_changed=has_changed)
            self._known_rows = remember(fingerprint(labelled.scores), None, labelled.n_rows)
        self._mixture = mixture
        weights = {name: each["weight"] for name, each in mixture["explanations"].items()}
        self.explanations_ = dict.fromkeys(EXPLANATIONS, 0.0) | weights

        proba = _mixture_proba(mixture, rows, log_proba)
        if self.n_labels_ or (self.priors is None and self.drift_ != "none"):
            totals = proba.mean(0) + 1e-12
            self.priors_ = totals / totals.sum()
        self.expected_accuracy_, self.expected_accuracy_interval_ = _estimate_accuracy(
            proba, self._margin, summary.reference["counts"].sum(), self.n_labels_
        )

    def _keep_unlabelled(self, batches: Iterable[Rows], kept: _Unlabelled | None) -> None:
        earlier = None
        if kept is not None:
            earlier = Rows(kept["scores"], kept["vectors"], priorities=kept["priorities"])
        self._is_sampling = self.window is None
        rows, self.n_samples_seen_ = sample_stream(
            (Rows(batch.scores, batch.vectors) for batch in batches),
            self.window or max(_MAX_ROWS, _MAX_ROWS_PER_CLASS * len(self.classes_)),
            latest=not self._is_sampling,
            kept=earlier,
            n_seen=0 if kept is None else kept["n_seen"],
        )
        self._kept = _Unlabelled(
            scores=rows.scores,
            vectors=rows.vectors,
            priorities=rows.priorities,
            n_seen=self.n_samples_seen_,
        )

    @property
    def _max_labels(self) -> int:
        return min(self.window or _MAX_LABELS, _MAX_LABELS)

    def _keep_labelled(self, rows: Rows) -> None:
        rows = rows.take(np.arange(rows.n_rows)[-self._max_labels :])
        self._labelled = _Labelled(
            scores=rows.scores, vectors=rows.vectors, y=rows.labels, weights=rows.weights
        )

    def _unlabelled_rows(self) -> Rows:
        assert self._kept is not None
        return Rows(self._kept["scores"], self._kept["vectors"])

    def _labelled_rows(self) -> Rows:
        kept = self._labelled
        assert kept is not None
        return Rows(kept["scores"], kept["vectors"], kept["y"], kept["weights"])

    def _check_choice(
        self, summary: Summary, n_new: int, of_batch: dict[str, Array] | None
    ) -> None:
        """Refuse labels that were chosen by their classes. `of_batch` is None without a batch."""
        rows = self._labelled_rows()
        # Labels may come one at a time, so a run of one class is judged as a whole.
        run = np.cumprod(rows.labels[::-1] == rows.labels[-1]).sum()
        rows = _weighed(rows.take(slice(-max(n_new, run), None)))
        log_proba = explain_in_chunks(summary.map, self._explanations, rows)
        proba = np.exp(mix(self._explanations, log_proba), dtype=np.float64) + 1e-12
        if of_batch is None:
            are_picked = look_picked(rows.labels, proba[:, rows.labels[0]])
        else:
            shares = np.exp(mix(self._explanations, of_batch), dtype=np.float64).mean(0) + 1e-12
            are_picked = are_picked_by_label(rows._replace(scores=proba), shares)
        if are_picked:
            raise ValueError(
                "These rows seem to have been chosen by their labels, as in a record of events, "
                "which would pass for new class shares. Label random rows, or pass chances=, the "
                "chance that each had of being labelled. If they are a sample of other rows than "
                "the adapter was fitted on, fit it on those first."
            )

    def _read(self, inner: Description, X: Any, *, in_order: bool = True) -> Stream:
        def keys(rows: Rows) -> Array:
            return np.asarray(apply_steps(inner.summary.before, rows.map(to_numpy)).scores)

        stream = inner.read(X, in_order=in_order)
        if self._known_rows is None:
            return stream
        return watch_own_rows(stream, self._known_rows, keys, warns=False)

    def __skbacon_description__(self) -> Description:
        inner = self._wrapped()
        steps = [*inner.summary.before, Step(apply_mixture, self._mixture), *inner.summary.after]
        return inner._replace(
            read=partial(self._read, inner),
            steps=steps,
            priors=self.priors_,
            implied_priors=self.priors_,
            is_wrapped=True,
        )

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = False
        return tags


def _read_labels(y: ArrayLike, chances: ArrayLike | None, inner: Description) -> Rows:
    labels = Rows.read(y).labels
    if labels is None:
        raise ValueError("add_labels needs y. Give rows without labels to partial_fit.")
    values = np.ones(len(labels)) if chances is None else as_floats(chances, "chances")
    if values.shape != labels.shape or not ((values > 0) & (values <= 1)).all():
        raise ValueError("chances must have a number above 0 and at most 1 for each label.")
    weights = np.full(len(labels), np.nan) if chances is None else 1 / values.astype(np.float64)
    return Rows(labels=find_columns(labels, inner.classes.labels), weights=weights)


def _weighed(labelled: Rows) -> Rows:
    """Scale the weights to the effective number of rows. A row with no chance counts as one."""
    is_given = ~np.isnan(labelled.weights)
    given = labelled.weights[is_given]
    weights = np.ones(labelled.n_rows)
    weights[is_given] = given * given.sum() / (given @ given or 1)
    return labelled._replace(weights=weights)


def _are_repeated(earlier: Rows, new: Rows, unlabelled: Rows) -> Array:
    """Which of the earlier labelled rows are given again.

    Distinct inputs may have equal scores. Where such ties are seen, a row is taken for a repeat
    only if all the earlier ones come again.
    """
    parts = earlier, new, unlabelled
    numbers = number_distinct(np.concatenate([fingerprint(each.values) for each in parts]))
    of_parts = np.split(numbers, np.cumsum([earlier.n_rows, new.n_rows]))
    counts = np.array([np.bincount(each, minlength=numbers.max() + 1) for each in of_parts])
    if (counts[1] >= counts[0]).all():
        return np.ones(earlier.n_rows, bool)
    return np.asarray(((counts[1] == 1) & (counts.max(0) == 1))[of_parts[0]])


def _mixture_proba(mixture: Mixture, rows: Rows, log_proba: dict[str, Array]) -> Array:
    """The adapted probabilities, without another pass of the map."""
    scores = []
    for chunk in row_chunks(rows.n_rows, 1, values=CHUNK_ROWS):
        of_chunk = {name: each[chunk] for name, each in log_proba.items()}
        scores.append(mix_and_correct(mixture, rows.take(chunk), of_chunk))
    return np.asarray(softmax(np.concatenate(scores).astype(np.float64)))


def _estimate_accuracy(
    proba: Array, margin: float, n_calibration: int, n_labels: int
) -> tuple[float, tuple[float, float]]:
    """The mean confidence, and a 95% interval."""
    n_rows = len(proba)
    confidence = proba.max(1)
    estimate = float(confidence.mean())
    # No rows show an error rate of less than half a row.
    centre = logit(min(estimate, 1 - 0.5 / (n_rows + 1)))
    information = expit(centre) * expit(-centre)

    # Labels narrow the margin, as they would a normal prior.
    variance = 1 / ((_Z_95 / margin) ** 2 + n_labels * information)
    sampling_variance = np.mean(confidence * (1 - confidence)) * (1 / n_rows + 1 / n_calibration)
    half_width = _Z_95 * np.sqrt(variance + sampling_variance / information**2)
    low, high = expit([centre - half_width, centre + half_width]).tolist()
    return estimate, (low, max(high, estimate))


def _cannot_adapt(estimator: Any) -> Exception:
    last = innermost(estimator)[0]
    if hasattr(last, "inner_layers_"):
        return ValueError(
            "This calibrator keeps no summary of its calibration rows, since release 0.1.0 stored "
            "it. Refit it with this release."
        )
    return TypeError(
        "DriftAdapter needs a GeometricCalibrator or a LogitCalibrator, which remember their "
        f"calibration rows, but the estimator ends in a {type(last).__name__}. Calibrate with one "
        "of those, or with AutoCalibrator(model, adaptable=True)."
    )

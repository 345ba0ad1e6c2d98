"""Adapt a fitted calibrator to rows from production, with or without a few labels."""

from collections.abc import Iterable
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from skbacon._calibration.base import Classifier
from skbacon._calibration.geometric.reference import Summary
from skbacon._core.arrays import Array
from skbacon._core.description import Description
from skbacon._core.estimator import all_or_nothing
from skbacon._core.labels import find_columns
from skbacon._core.meta_estimator import Wrapper
from skbacon._core.naming import public
from skbacon._core.priors import check_priors, read_priors
from skbacon._core.rows import DECISION, Rows, Step
from skbacon._core.sampling import Reservoir, keep_rows
from skbacon._core.validation import check_count
from skbacon._core.warnings import warn_caller
from skbacon._core.wrappers import innermost
from skbacon._shift.accuracy import estimate_accuracy, expected_error
from skbacon._shift.detection import MIN_ROWS
from skbacon._shift.diagnosis import Diagnosis, diagnose, sample_of
from skbacon._shift.labels import MAX_LABELS, Labelled, keep_labelled, learn, look_picked
from skbacon._shift.mixture import EXPLANATIONS, Mixture, apply_mixture, explain_all, mix

# More rows than this, or than this many a class, hardly improve the estimate of the shares.
_MAX_ROWS, _MAX_ROWS_PER_CLASS = 10_000, 20


@public
class DriftAdapter(Classifier, Wrapper):
    """Say what has changed in new rows, adapt the probabilities, and estimate the accuracy.

    A batch that has moved has three explanations: the class shares have changed, the inputs are
    distorted, or the rows are another part of the same population and the probabilities were
    right as they stood. The adapter mixes them. It changes the probabilities only as far as the
    rows speak against the last, and warns where they cannot tell.

    Without labels, no method can see a change in what the labels mean, or any other that leaves
    the inputs looking the same. Give a few to `add_labels`. Rows that were picked by the model's
    own outputs pass for new class shares, and adapting to them does harm.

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
        A 95% interval for that accuracy.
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
        return self._add_batch(X, None, None)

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
            return self._add_batch(X, None, None)
        self._wrapped()
        if (self.window is None) != self._is_sampling:
            raise ValueError("window has changed to or from None since the last batch. Call fit.")
        return self._add_batch(X, self._kept, self._labelled)

    @all_or_nothing
    def add_labels(self, X: Any, y: ArrayLike) -> Self:
        """Learn from labelled rows of the new population. Calls add up.

        The labels weigh the explanations again, and correct their mixture as far as they show it
        to be wrong. Rows may be chosen by their inputs or probabilities, but not by their labels.
        It warns if all are of one class, against the probabilities, as in a record of events. They
        are no longer a test of this adapter, so estimate its performance before adding them.

        Parameters
        ----------
        X : array-like
            Inputs of the estimator. An adapter that is not yet fitted also adapts to them.
        y : array-like of shape (n_samples,)
            Their labels, from `classes_`. Each row is to be given once.

        Returns
        -------
        self
            The updated adapter.
        """
        is_fitted = hasattr(self, "classes_")
        inner = self._wrapped() if is_fitted else self._wrap()
        summary = self._check(inner)
        given = Rows.read(y)
        if given.labels is None:
            raise ValueError("add_labels needs y. Give rows without labels to partial_fit.")
        columns = find_columns(given.labels, inner.classes.labels)
        given = Rows(labels=columns)
        stream = inner.read(X)
        given.check_length(stream.n_rows)
        batches = given.attach(stream.apply(summary.before))
        labelled = keep_labelled(self._labelled if is_fitted else None, batches, self._most_labels)
        if not is_fitted:
            self._adapt(inner, summary, [Rows(labelled["scores"], labelled["vectors"])], None)
        self._warn_of_picked_labels(summary, labelled, len(columns))
        rows = sample_of(self._rows)
        return self._learn(
            summary, labelled, rows, explain_all(summary.map, self._explanations, rows)
        )

    def _warn_of_picked_labels(self, summary: Summary, labelled: Labelled, n_new: int) -> None:
        """Check the new labels, and all that are kept, since they may come one at a time."""
        y, rows = labelled["y"], Rows(labelled["scores"], labelled["vectors"])
        if (y[-n_new:] != y[-1]).any():
            return
        log_proba = mix(self._explanations, explain_all(summary.map, self._explanations, rows))
        own = np.exp(log_proba[:, y[-1]])
        if look_picked(y[-n_new:], own[-n_new:]) or look_picked(y, own):
            warn_caller(
                f"The labels are all {self.classes_.tolist()[y[-1]]!r}, which the model finds very "
                "improbable. If only that class is recorded, its probabilities are now far too "
                "high: call fit, and add the labels of random rows, whatever their class."
            )

    def _add_batch(self, X: Any, kept: Reservoir | None, labelled: Labelled | None) -> Self:
        summary = self._check(inner := self._wrap())
        found = self._adapt(
            inner, summary, inner.read(X, in_order=False).apply(summary.before), kept
        )
        if (n_rows := len(self._kept["scores"])) < MIN_ROWS:
            warn_caller(
                f"{n_rows} rows are too few to tell what has changed, so the model is left as "
                f"it is. Pass at least {MIN_ROWS}, or add batches with partial_fit."
            )
        if found.is_ambiguous and labelled is None:
            warn_caller(
                "These rows cannot tell whether they are another part of the same population, or "
                "the class shares or the inputs have changed. The probabilities stay near the "
                "calibrator's. Pass a few labels to add_labels, or priors= if you know the shares."
            )
        if labelled is not None:  # The window may have shrunk.
            labelled = keep_labelled(labelled, [], self._most_labels)
        return self._learn(summary, labelled, found.rows, found.log_proba)

    def _check(self, inner: Description) -> Summary:
        """Check the parameters, and return the estimator's summary."""
        check_priors(self.priors)
        if self.window is not None:
            check_count("window", self.window, MIN_ROWS)
        if inner.summary is None or not inner.can_adapt:
            raise _cannot_adapt(self.estimator)
        summary: Summary = inner.summary
        return summary

    @property
    def _most_labels(self) -> int:
        return min(self.window or MAX_LABELS, MAX_LABELS)

    def _adapt(
        self,
        inner: Description,
        summary: Summary,
        batches: Iterable[Rows],
        kept: Reservoir | None,
    ) -> Diagnosis:
        """Add unlabelled rows, and set what has changed in all that are kept."""
        self._set_classes(inner.classes)
        priors = None if self.priors is None else read_priors(self.priors, self._classes)
        most = self.window or max(_MAX_ROWS, _MAX_ROWS_PER_CLASS * len(self.classes_))
        self._is_sampling = self.window is None
        self._kept: Reservoir = keep_rows(kept, batches, most, latest=not self._is_sampling)
        self.n_samples_seen_ = self._kept["n_seen"]

        source = np.asarray(inner.implied_priors if priors is None else inner.priors)
        found = diagnose(summary, self._rows, source, priors)
        self.drift_, self.p_value_ = found.drift, found.p_value
        self.priors_p_value_ = found.priors_p_value
        self.priors_: Array = np.asarray(inner.priors if found.shares is None else found.shares)
        self._explanations = found.explanations
        self._error = expected_error(found.drift, found.novelty)
        return found

    @property
    def _rows(self) -> Rows:
        return Rows(self._kept["scores"], self._kept["vectors"])

    def _learn(
        self,
        summary: Summary,
        labelled: Labelled | None,
        rows: Rows,
        log_proba: dict[str, Array],
    ) -> Self:
        """Mix the explanations, learn from any labels, and estimate the accuracy on `rows`."""
        mixture = Mixture(geometric=summary.map, explanations=self._explanations, correction=None)
        self._labelled, self.n_labels_ = labelled, 0
        if labelled is not None:
            mixture = learn(mixture, labelled, rows.vectors[DECISION], self.drift_ != "none")
            self.n_labels_ = len(labelled["y"])
        self._mixture = mixture
        weights = {key: each["weight"] for key, each in mixture["explanations"].items()}
        self.explanations_ = dict.fromkeys(EXPLANATIONS, 0.0) | weights
        found = estimate_accuracy(
            mixture, rows, log_proba, self._error, summary.reference["counts"].sum(), self.n_labels_
        )
        self.expected_accuracy_, self.expected_accuracy_interval_ = found.estimate, found.interval
        if labelled is not None:
            self.priors_ = found.shares
        return self

    def __skbacon_description__(self) -> Description:
        inner = self._wrapped()
        assert inner.summary is not None
        steps = [*inner.summary.before, Step(apply_mixture, self._mixture), *inner.summary.after]
        return inner._replace(
            steps=steps, priors=self.priors_, implied_priors=self.priors_, is_wrapped=True
        )

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = False
        return tags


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
        "of those."
    )

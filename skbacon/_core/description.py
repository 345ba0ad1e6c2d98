"""The interface between a fitted model and whatever wraps, exports or monitors it.

An estimator declares itself in ``__skbacon_description__``, and others ask :func:`describe`.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple, Protocol

import numpy as np
from sklearn.exceptions import NotFittedError

from skbacon._core.arrays import Array, Batch, softmax
from skbacon._core.chunks import LARGE_CHUNK, count_rows, row_chunks, take_rows
from skbacon._core.labels import Classes
from skbacon._core.layer import OutputLayer
from skbacon._core.limits import check_size
from skbacon._core.options import Options
from skbacon._core.rows import CHUNK_ROWS, Rows, Step, Stream
from skbacon._core.steps import column_steps
from skbacon._core.validation import check_probabilities
from skbacon._core.wrappers import innermost, unwrap


class Reader(Protocol):
    """Starts a pass over some rows. Unless `in_order`, a loader may shuffle them."""

    def __call__(self, X: Any, *, in_order: bool = True) -> Stream: ...


class Source(NamedTuple):
    """Where the Rows come from, for export and for readers of files."""

    # How the network is read. None if the input is already scores or angles.
    options: Options | None = None
    network: Any = None
    # What the fit found in the network.
    readout: Mapping[str, Any] | None = None
    layer: OutputLayer | None = None
    # Those of a transformer between the network and the calibrator.
    steps: Sequence[Step] = ()
    # For tokens and pixels, whether the input has an axis of classes.
    has_class_axis: bool = True
    # For a matrix of scores: what they are, and each column's label and name, if it has one.
    input: str | None = None
    column_labels: Array | None = None
    column_names: Array | None = None
    # The other columns that a data frame of scores must have, with their kinds.
    features: Mapping[str, str] = {}
    # Why the model cannot be exported.
    refusal: str | None = None


class Promise(NamedTuple):
    """What a decision rule guarantees of the rows that it serves."""

    # "error" is at most `bound` among the accepted rows. The others are at least `bound`:
    # "recall" and "precision" of the flagged class, and "coverage" of the sets.
    kind: str
    bound: float
    # For a recall or a precision, the label that is flagged.
    label: Any = None
    # Whether a coverage holds within each class.
    per_class: bool = False


class Rule(NamedTuple):
    """A pure function from fitted state and probabilities to a named output."""

    name: str
    function: Callable[[Any, Batch], Batch]
    state: Any
    promise: Promise | None = None


def to_proba(scores: Array) -> Array:
    """Probabilities in float64."""
    return np.asarray(softmax(scores.astype(np.float64, copy=False)))


class Description(NamedTuple):
    """A fitted classifier. A wrapper's is that of its estimator, with some fields replaced."""

    classes: Classes
    read: Reader
    # From what `read` gives to log-probabilities up to a constant, in the order of the labels.
    steps: list[Step]
    source: Source = Source()
    chunk_rows: int = CHUNK_ROWS
    # Whether the scores are each label's log-odds instead.
    is_multilabel: bool = False
    # Whether `predict` is known to give the most probable class.
    predicts_most_probable: bool = True
    # The class shares that the probabilities assume, and those that they really add up to.
    priors: Array | None = None
    implied_priors: Array | None = None
    # What it keeps of its calibration rows, for the adapters: a `geometric.summary.Summary`.
    summary: Any = None
    # Whether an adapter or a rule stands between the summary and the result.
    is_wrapped: bool = False
    rule: Rule | None = None
    # Whether a row's result depends on the other rows, so that X must not be cut into chunks.
    needs_all_rows: bool = False
    # The identity of the fit: objects that a new fit replaces. `describe` fills it in.
    fit: Mapping[str, Any] = {}

    @property
    def can_adapt(self) -> bool:
        """Whether :class:`DriftAdapter` takes this model."""
        return self.summary is not None and not self.is_wrapped

    def predict(self, X: Any, finish: Callable[[Array], Array] = to_proba) -> Array:
        """Stack ``finish(scores)`` over the rows: by default, their probabilities."""
        stream = self.read(X)
        check_size((stream.n_rows or 0, len(self.classes.labels)), "The matrix of class scores")
        return stream.scores(self.steps, finish, self.chunk_rows)

    def refusing_export(self, part: Any, cure: str) -> "Description":
        """This description, with the reason why `part` keeps it from being exported."""
        return self._replace(source=self.source._replace(refusal=export_refusal(part, cure)))


def describe(model: Any) -> Description:
    """Describe any fitted classifier, also inside Pipelines, searches and the like."""
    if not (hasattr(model, "predict_proba") and hasattr(model, "classes_")):
        raise NotFittedError(
            "This needs a fitted classifier, with classes_ and predict_proba. Fit the "
            f"{type(model).__name__}, or for a network, a calibrator on it."
        )
    transformers, last = unwrap(model)
    if hasattr(last, "__skbacon_description__"):
        found: Description = last.__skbacon_description__()
        for transformer in reversed(transformers):
            found = _after_transformer(transformer, found)
    else:
        found = _describe_foreign(model, last)
    fit = dict(found.fit)
    for part in *transformers, last:
        fit |= {f"{len(fit)} {name}": value for name, value in _fitted_objects(part)}
    return found._replace(fit=fit)


def export_refusal(part: Any, cure: str) -> str:
    """The message for a part that cannot be exported."""
    return f"A {type(part).__name__} cannot be exported. {cure}"


def proba_batches(model: Any, X: Any) -> Iterator[Array]:
    """Any classifier's checked probabilities, without holding those of a large array at once."""
    n_rows = _count_rows(X) or 0
    n_classes = len(model.classes_)
    parts = list(row_chunks(n_rows, n_classes, values=LARGE_CHUNK // 8))
    if len(parts) > 1 and describe(model).needs_all_rows:
        parts = []
    for part in (take_rows(X, rows) for rows in parts) if len(parts) > 1 else [X]:
        proba = np.asarray(model.predict_proba(part))
        if proba.ndim != 2 or proba.shape[1] != n_classes:
            raise ValueError(
                f"The classifier's predict_proba has shape {proba.shape}, but one row a sample "
                f"and {n_classes} columns are needed. Flatten tokens or pixels to rows."
            )
        check_probabilities(proba, "The classifier's predict_proba")
        yield proba


def _describe_foreign(model: Any, last: Any) -> Description:
    """Another library's classifier, whose scores are the finite logs of its probabilities."""
    classes = Classes.of_columns(np.asarray(model.classes_))
    tiny = np.finfo(np.float64).tiny

    def read(X: Any, *, in_order: bool = True) -> Stream:
        logs = (np.log(np.maximum(p, tiny, dtype=np.float64)) for p in proba_batches(model, X))
        return Stream((Rows(each) for each in logs), _count_rows(X), len(classes.labels))

    priors = np.asarray(last.priors_)[classes.order] if hasattr(last, "priors_") else None
    found = Description(classes, read, column_steps(classes), predicts_most_probable=False)
    return found._replace(priors=priors, implied_priors=priors).refusing_export(
        last, "Export one of skbacon's calibrators, or an adapter or a decision rule of one."
    )


def _after_transformer(transformer: Any, found: Description) -> Description:
    found = found._replace(read=partial(_read_transformed, transformer, found.read))
    if found.source.refusal:
        return found
    own = innermost(transformer)[0]
    if hasattr(own, "__skbacon_source__") and found.source.options is None:
        return found._replace(source=own.__skbacon_source__())
    return found.refusing_export(own, "Move that step into the network, or run it beforehand.")


def _read_transformed(transformer: Any, read: Reader, X: Any, *, in_order: bool = True) -> Stream:
    return read(transformer.transform(X), in_order=in_order)


def _fitted_objects(estimator: Any) -> Iterator[tuple[str, Any]]:
    """Plain numbers are left out, since some models count their calls."""
    for name, value in getattr(estimator, "__dict__", {}).items():
        is_fitted = name.endswith("_") or (name.startswith("_") and name != "_metadata_request")
        if is_fitted and not (value is None or np.isscalar(value)):
            yield name, value


def _count_rows(X: Any) -> int | None:
    return count_rows(X) if len(getattr(X, "shape", ())) > 1 else None

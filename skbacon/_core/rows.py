"""The record of rows, the pure steps that act on it, and streams of its batches."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from skbacon._core.arrays import Array, Batch, state_like, to_numpy
from skbacon._core.chunks import row_chunks, stack_rows
from skbacon._core.labels import ColumnNames, as_groups, as_labels
from skbacon._core.layer import OutputLayer
from skbacon._core.priors import count_shares
from skbacon._core.validation import check_weights

# The name of the output layer's input among the vectors.
DECISION = "decision"
# The most rows that a map is given at once, which bounds its temporaries.
CHUNK_ROWS = 2**12


class Rows(NamedTuple):
    """The one record of rows: what a model says of them, and what is known of them.

    Each field has one entry for each sample, or for each token or pixel, or is None.
    """

    # One column a class: logits, angles or probabilities. None until a layer is applied.
    scores: Batch = None
    # The decision vectors and the pooled inner layers, by name.
    vectors: dict[str, Batch] = {}  # noqa: RUF012
    # As the user gave them. Once they are paired with the scores, each row's column.
    labels: Batch = None
    weights: Batch = None
    # Related rows have the same number.
    groups: Batch = None
    # For tokens and pixels, the number of samples and then the positions' shape.
    shape: tuple[int, ...] | None = None
    # Which classes came with a logit of −inf, once the scores have been made finite.
    mask: Batch = None
    # A row's other columns, as numbers.
    covariates: Batch = None
    # In a sample, the number of independent rows that each stands for.
    copies: Batch = None
    # While rows are sampled: what tells them apart, how many were merged, and which go first.
    fingerprints: Batch = None
    n_merged: Batch = None
    priorities: Batch = None

    @classmethod
    def read(
        cls,
        y: ArrayLike | None,
        sample_weight: ArrayLike | None = None,
        groups: ArrayLike | None = None,
    ) -> "Rows":
        """Check the labels, weights and groups that were given apart from X."""
        labels = None if y is None else as_labels(y)
        return cls(labels=labels).with_metadata(sample_weight, groups)

    def with_metadata(self, sample_weight: ArrayLike | None, groups: ArrayLike | None) -> "Rows":
        """Add a weight and a group for each row."""
        given: list[Any] = [
            each for each in (self.labels, sample_weight, groups) if each is not None
        ]
        n_rows = len(given[0]) if given and hasattr(given[0], "__len__") else 1
        return self._replace(
            weights=None if sample_weight is None else check_weights(sample_weight, n_rows),
            groups=None if groups is None else as_groups(groups, n_rows),
        )

    @property
    def values(self) -> Batch:
        """The decision vectors if there are any, and else the scores."""
        return self.vectors.get(DECISION, self.scores)

    @property
    def n_rows(self) -> int:
        """The number of rows."""
        return int(self.values.shape[0])

    @property
    def n_classes(self) -> int:
        """The number of columns of the scores."""
        return int(self.scores.shape[1])

    @property
    def counts(self) -> Array:
        """How many of the paired rows each class has, whatever their weights."""
        return np.bincount(self.labels, minlength=self.n_classes)

    @property
    def shares(self) -> Array:
        """Each class's share of the paired rows' weight."""
        return count_shares(self.labels, self.weights, self.n_classes)

    def check_length(self, n_rows: int | None) -> None:
        """Refuse labels, weights or groups that are not one for each of `n_rows` rows."""
        given = {"labels in y": self.labels, "sample weights": self.weights, "groups": self.groups}
        for name, values in given.items():
            if n_rows is not None and values is not None and len(values) != n_rows:
                raise ValueError(
                    f"Inconsistent numbers of samples: {len(values)} {name} for {n_rows} rows of "
                    "X. If X is a list of several inputs, pass them as a dict."
                )

    def attach(self, batches: Iterable["Rows"]) -> Iterator["Rows"]:
        """Give each batch its part of these rows. Without labels here, it keeps its own."""
        stop = 0
        for batch in batches:
            n_samples = batch.n_rows if batch.shape is None else batch.shape[0]
            part = self.take(slice(stop, stop + n_samples))
            stop += n_samples
            given = part.labels, part.weights, part.groups
            if any(each is not None and len(each) < n_samples for each in given):
                self.check_length(stop)
            yield batch._replace(
                labels=batch.labels if part.labels is None else part.labels,
                weights=np.broadcast_to(1.0, n_samples) if part.weights is None else part.weights,
                groups=part.groups,
            )
        self.check_length(stop)

    def map(self, function: Callable[[Any], Any]) -> "Rows":
        """Apply `function` to every array."""
        return _combine([self], lambda arrays: function(arrays[0]))

    def take(self, which: slice | Array) -> "Rows":
        """Some of the rows."""
        return self.map(lambda array: array[which])

    def chunks(self, n_rows: int = CHUNK_ROWS) -> Iterator["Rows"]:
        """The rows in order, at most `n_rows` at a time."""
        return map(self.take, row_chunks(self.n_rows, 1, values=n_rows))


class Step(NamedTuple):
    """A pure function from fitted state and Rows to Rows, with that state."""

    function: Callable[[Any, Rows], Rows]
    state: Any


def apply_steps(steps: Iterable[Step], rows: Rows) -> Rows:
    """Apply each step in turn. Prediction and export both come here."""
    for step in steps:
        rows = step.function(step.state, rows)
    return rows


def concatenate(parts: Sequence[Rows]) -> Rows:
    """The rows of all the parts, as NumPy arrays."""

    def join(arrays: Sequence[Any]) -> Any:
        arrays = [to_numpy(array) for array in arrays]
        return arrays[0] if len(arrays) == 1 else np.concatenate(arrays)

    return _combine(parts, join)


def _combine(parts: Sequence[Rows], function: Callable[[Sequence[Any]], Any]) -> Rows:
    """Apply `function` to the parts' arrays, field by field."""
    fields = dict(zip(Rows._fields, zip(*parts, strict=True), strict=True))
    vectors = fields.pop("vectors")
    del fields["shape"]
    return Rows(
        vectors={name: function([each[name] for each in vectors]) for name in vectors[0]},
        **{name: None if each[0] is None else function(each) for name, each in fields.items()},
    )


class Stream(NamedTuple):
    """One pass over some rows. It can be read once."""

    batches: Iterable[Rows]
    # None if the input does not say.
    n_rows: int | None
    n_columns: int
    column_names: ColumnNames = ColumnNames()
    # What makes the scores from the decision vectors, if there are any.
    layer: OutputLayer | None = None
    # Where in a torch network the vectors were found.
    readout: dict[str, Any] | None = None

    def collect(self) -> Rows:
        """All the rows at once."""
        return concatenate([batch.map(to_numpy) for batch in self.batches])

    def peek(self) -> tuple[Rows, "Stream"]:
        """The first batch, and a stream that still begins with it."""
        batches = iter(self.batches)
        first = next(batches)
        return first, self._replace(batches=chain([first], batches))

    def replay(self, rows: Rows) -> "Stream":
        """A stream like this one, of other rows."""
        return self._replace(batches=[rows], n_rows=rows.n_rows)

    def apply(self, steps: Sequence[Step], chunk_rows: int = CHUNK_ROWS) -> Iterator[Rows]:
        """Apply `steps` to each chunk of rows, on the device where the chunk is."""
        placed = None
        for batch in self.batches:
            if placed is None:
                placed = [Step(f, state_like(state, batch.values)) for f, state in steps]
            for chunk in batch.chunks(chunk_rows):
                with full_precision(chunk.values):
                    result = apply_steps(placed, chunk)
                yield result

    def map(self, function: Callable[[Rows], Rows]) -> "Stream":
        """This stream, with `function` applied to each batch as it comes."""
        return self._replace(batches=map(function, self.batches))

    def scores(
        self,
        steps: Sequence[Step],
        finish: Callable[[Array], Array] = np.asarray,
        chunk_rows: int = CHUNK_ROWS,
    ) -> Array:
        """Stack ``finish(scores)`` over all the rows."""
        chunks = (_checked(to_numpy(chunk.scores)) for chunk in self.apply(steps, chunk_rows))
        return stack_rows(map(finish, chunks), self.n_rows)


def full_precision(batch: Batch) -> AbstractContextManager[Any]:
    """A context in which torch's autocast is off for the device of `batch`."""
    if isinstance(batch, np.ndarray) or batch.is_meta:
        return nullcontext()
    import torch

    return torch.autocast(batch.device.type, enabled=False)


def _checked(scores: Array) -> Array:
    if not scores.max() < np.inf:  # Also true of NaN.
        raise ValueError(
            "The scores overflowed. Check X and the network's weights for huge values, or pass "
            "X as float64."
        )
    return scores

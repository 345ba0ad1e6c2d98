"""What a model says of some rows, as plain data."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from skbacon._core.arrays import Array, Batch, state_like, to_numpy
from skbacon._core.chunks import row_chunks, stack_rows
from skbacon._core.labels import ColumnNames, as_groups, as_labels
from skbacon._core.layer import OutputLayer
from skbacon._core.validation import check_weights

# The name of the output layer's input among the vectors.
DECISION = "decision"
# The most rows that a map is given at once, which bounds its temporaries.
CHUNK_ROWS = 2**12


class Outputs(NamedTuple):
    """One row for each sample, or for each token or pixel."""

    # One column a class: logits, angles or probabilities. None until a layer is applied.
    scores: Batch
    # The decision vectors and the pooled inner layers, by name.
    vectors: dict[str, Batch]
    # As the user gave them, where they are known.
    labels: Array | None = None
    weights: Array | None = None
    groups: Array | None = None
    # For tokens and pixels, the number of samples and then the positions' shape.
    shape: tuple[int, ...] | None = None
    # Which classes came with a logit of −inf, once the scores have been made finite.
    mask: Batch = None
    # A row's other columns, as numbers.
    covariates: Batch = None
    # While rows are sampled: what tells them apart, how many were merged, and which go first.
    fingerprints: Array | None = None
    n_merged: Array | None = None
    priorities: Array | None = None

    @property
    def values(self) -> Batch:
        """The decision vectors if there are any, and else the scores."""
        return self.vectors.get(DECISION, self.scores)

    @property
    def n_rows(self) -> int:
        """The number of rows."""
        return int(self.values.shape[0])

    def map(self, function: Callable[[Any], Any]) -> "Outputs":
        """Apply `function` to every array."""
        return _combine([self], lambda arrays: function(arrays[0]))

    def take(self, rows: slice | Array) -> "Outputs":
        """Some of the rows."""
        return self.map(lambda array: array[rows])

    def chunks(self, n_rows: int = CHUNK_ROWS) -> Iterator["Outputs"]:
        """The rows in order, at most `n_rows` at a time."""
        return map(self.take, row_chunks(self.n_rows, 1, values=n_rows))


class Step(NamedTuple):
    """A pure function from fitted state and Outputs to Outputs, with that state."""

    function: Callable[[Any, Outputs], Outputs]
    state: Any


def apply_steps(steps: Iterable[Step], outputs: Outputs) -> Outputs:
    """Apply each step in turn. Prediction and export both come here."""
    for step in steps:
        outputs = step.function(step.state, outputs)
    return outputs


def concatenate(parts: Sequence[Outputs]) -> Outputs:
    """The rows of all the parts, as NumPy arrays."""

    def join(arrays: Sequence[Any]) -> Any:
        arrays = [to_numpy(array) for array in arrays]
        return arrays[0] if len(arrays) == 1 else np.concatenate(arrays)

    return _combine(parts, join)


def _combine(parts: Sequence[Outputs], function: Callable[[Sequence[Any]], Any]) -> Outputs:
    """Apply `function` to the parts' arrays, field by field."""
    fields = dict(zip(Outputs._fields, zip(*parts, strict=True), strict=True))
    vectors, _ = fields.pop("vectors"), fields.pop("shape")
    return Outputs(
        vectors={name: function([each[name] for each in vectors]) for name in vectors[0]},
        **{name: None if each[0] is None else function(each) for name, each in fields.items()},
    )


class Stream(NamedTuple):
    """One pass over some rows. It can be read once."""

    batches: Iterable[Outputs]
    # None if the input does not say.
    n_rows: int | None
    n_columns: int
    column_names: ColumnNames = ColumnNames()
    # What makes the scores from the decision vectors, if there are any.
    layer: OutputLayer | None = None
    # Where in a torch network the vectors were found.
    readout: dict[str, Any] | None = None

    def collect(self) -> Outputs:
        """All the rows at once."""
        return concatenate([batch.map(to_numpy) for batch in self.batches])

    def replay(self, outputs: Outputs) -> "Stream":
        """A stream like this one, of other rows."""
        return self._replace(batches=[outputs], n_rows=outputs.n_rows)

    def apply(self, steps: Sequence[Step], chunk_rows: int = CHUNK_ROWS) -> Iterator[Outputs]:
        """Apply `steps` to each chunk of rows, on the device where the chunk is."""
        placed = None
        for batch in self.batches:
            if placed is None:
                placed = [Step(f, state_like(state, batch.values)) for f, state in steps]
            for chunk in batch.chunks(chunk_rows):
                with full_precision(chunk.values):
                    result = apply_steps(placed, chunk)
                yield result

    def map(self, function: Callable[[Outputs], Outputs]) -> "Stream":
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


class Labels(NamedTuple):
    """The labels, weights and groups that came apart from X. Each may be None."""

    y: Array | None = None
    weights: Array | None = None
    groups: Array | None = None

    @classmethod
    def read(
        cls, y: ArrayLike | None, sample_weight: ArrayLike | None, groups: ArrayLike | None
    ) -> "Labels":
        """Check each, and that they are equally long."""
        return cls(None if y is None else as_labels(y)).with_rows(sample_weight, groups)

    def with_rows(self, sample_weight: ArrayLike | None, groups: ArrayLike | None) -> "Labels":
        """Add a weight and a group for each row."""
        given: list[Any] = [each for each in (self.y, sample_weight, groups) if each is not None]
        n_rows = len(given[0]) if given and hasattr(given[0], "__len__") else 1
        return Labels(
            self.y,
            None if sample_weight is None else check_weights(sample_weight, n_rows),
            None if groups is None else as_groups(groups, n_rows),
        )

    def take(self, rows: Array) -> "Labels":
        """Those of some rows."""
        return Labels(*(None if each is None else each[rows] for each in self))

    def check_length(self, n_rows: int | None) -> None:
        """Refuse labels, weights or groups that are not one a row."""
        for name, values in zip(("labels in y", "sample weights", "groups"), self, strict=True):
            if n_rows is not None and values is not None and len(values) != n_rows:
                raise ValueError(
                    f"Inconsistent numbers of samples: {len(values)} {name} for {n_rows} rows of "
                    "X. If X is a list of several inputs, pass them as a dict."
                )

    def attach(self, batches: Iterable[Outputs]) -> Iterator[Outputs]:
        """Give each batch its rows of these. Without `y`, a batch keeps its own labels."""
        stop = 0
        for batch in batches:
            n_samples = batch.n_rows if batch.shape is None else batch.shape[0]
            start, stop = stop, stop + n_samples
            y, weights, groups = (None if each is None else each[start:stop] for each in self)
            if any(each is not None and len(each) < n_samples for each in (y, weights, groups)):
                self.check_length(stop)
            yield batch._replace(
                labels=batch.labels if y is None else y,
                weights=np.broadcast_to(1.0, n_samples) if weights is None else weights,
                groups=groups,
            )
        self.check_length(stop)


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

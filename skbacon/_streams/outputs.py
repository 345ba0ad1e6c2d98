"""What a model says of some rows, as plain data."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from skbacon._arrays.operations import Array, Batch, to_numpy
from skbacon._arrays.rows import row_chunks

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

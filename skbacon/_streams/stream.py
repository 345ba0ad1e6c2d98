"""Batches of Outputs on their way from a model to a map."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from skbacon._arrays.operations import Array, Batch, state_like, to_numpy
from skbacon._arrays.rows import stack_rows
from skbacon._inputs.labels import as_groups, as_labels
from skbacon._inputs.target import ColumnNames
from skbacon._inputs.validation import check_weights
from skbacon._streams.layer import OutputLayer
from skbacon._streams.outputs import CHUNK_ROWS, Outputs, Step, apply_steps, concatenate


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

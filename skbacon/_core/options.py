"""What a user says about how to read a network."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from skbacon._core.arrays import to_numpy
from skbacon._core.validation import check_count, check_option

RETURNS = "logits", "proba", "log_proba"


class Options(NamedTuple):
    """How to read a network."""

    # These four are the public parameters of the same names.
    layer: Any = None
    batch_size: int = 256
    outputs: Any = None
    position: str | None = None
    # What the output is, if it is to be taken as it is, with no search for a head.
    returns: str | None = None
    inner_layers: Any = ()
    # Every position is a row, and the output has the classes along this axis.
    class_axis: int | None = None
    # Take the output as it is if no head is found.
    head_is_optional: bool = False
    # Several labels may hold at once, so the model need not end in softmax.
    is_multilabel: bool = False

    def check(self) -> None:
        """Refuse what is wrong whatever the network."""
        check_count("batch_size", self.batch_size)
        if self.position is not None:
            check_option("position", self.position, "last", "first")
        if self.returns is not None:
            check_option("returns", self.returns, *RETURNS)
            if self.layer is not None:
                raise ValueError("returns= takes the network's output as it is. Leave layer= out.")
        self.columns()

    def columns(self, n_outputs: int | None = None) -> list[int] | None:
        """The numbers in `outputs`, checked against the network's `n_outputs` if it is known."""
        if self.outputs is None:
            return None
        given = list(self.outputs.values()) if isinstance(self.outputs, Mapping) else self.outputs
        numbers = np.asarray(to_numpy(given))
        are_integers = numbers.ndim == 1 and numbers.dtype.kind in "iu"
        if not are_integers or len(numbers) < 2 or len(set(numbers)) < len(numbers):
            raise ValueError(
                "outputs must be two or more distinct output numbers, or a dict from label to "
                f"number, got {self.outputs!r:.80}."
            )
        if numbers.min() < 0 or (n_outputs is not None and numbers.max() >= n_outputs):
            wrong = numbers.min() if numbers.min() < 0 else numbers.max()
            last = "" if n_outputs is None else f" to {n_outputs - 1:,}"
            raise ValueError(f"outputs has {wrong}, but the network's are numbered from 0{last}.")
        return list(numbers.tolist())

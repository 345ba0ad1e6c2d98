"""A network's output layer."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from skbacon._core.arrays import Array, to_numpy
from skbacon._core.naming import public
from skbacon._core.validation import check_finite


@public
@dataclass(frozen=True, init=False, eq=False, repr=False)
class OutputLayer:
    """The weights and bias that turn a decision vector into logits.

    Pass it as a ``network`` when you already have the decision vectors: ``X`` is then
    the matrix of those vectors. It holds read-only copies of its arrays.

    Parameters
    ----------
    weight : array-like of shape (n_classes, n_features)
        One row for each class. A single row ``w``, as in a binary network with one
        logit, becomes the two rows ``[-w/2, w/2]``.
    bias : array-like of shape (n_classes,), default=None
        Zero if None. It counts in logits and not in angles.

    Examples
    --------
    >>> from skbacon import OutputLayer
    >>> OutputLayer([[2.0, -4.0]]).weight
    array([[-1.,  2.],
           [ 1., -2.]])
    """

    weight: Array
    bias: Array

    def __init__(self, weight: ArrayLike, bias: ArrayLike | None = None) -> None:
        weight = np.atleast_2d(to_numpy(weight))
        if weight.ndim != 2 or not weight.size:
            raise ValueError(f"weight must have shape (n_classes, n_features), got {weight.shape}.")
        is_narrow = weight.dtype in (np.float16, np.float32)
        weight = np.array(weight, np.float32 if is_narrow else np.float64, order="C")
        bias = np.zeros(len(weight)) if bias is None else to_numpy(bias)
        bias = np.array(bias, weight.dtype, ndmin=1)
        if bias.shape != weight.shape[:1]:
            raise ValueError(
                f"bias has shape {bias.shape}, but weight has {len(weight)} rows. weight "
                "must have shape (n_classes, n_features): transpose it if need be."
            )
        if len(weight) == 1:
            weight = np.r_[-weight, weight] / 2
            bias = np.r_[-bias, bias] / 2
        for name, values in ("weight", weight), ("bias", bias):
            check_finite(values, name)
            values.flags.writeable = False
            object.__setattr__(self, name, values)

    def __eq__(self, other: object) -> bool:
        return self is other or (
            isinstance(other, OutputLayer)
            and np.array_equal(self.weight, other.weight)
            and np.array_equal(self.bias, other.bias)
        )

    def __hash__(self) -> int:
        return hash(self.weight.shape)

    def __repr__(self) -> str:
        return "OutputLayer(<{} classes, {} features>)".format(*self.weight.shape)

"""Check a model's scores, whose kind the user states and skbacon never guesses."""

from typing import Any, TypeGuard

import numpy as np

from skbacon._arrays.operations import Array, row_max, row_sum, to_numpy
from skbacon._arrays.rows import row_chunks
from skbacon._inputs.validation import check_finite, check_probabilities, wrong_sums
from skbacon._inputs.warnings import warn_caller

INPUTS = "logits", "proba", "log_proba"
# Those of a model that gives every score, as a network does.
FULL_INPUTS = INPUTS[:2]
# Rounded log-probabilities can add up to this much.
_MAX_TOTAL = 1.05
# Enough rows to notice probabilities, and for a single logit not to stay in [0, 1] by chance.
_ROWS_TO_INSPECT, _MIN_BINARY_ROWS = 1000, 20


def check_scores(scores: Array, kind: str, name: str = "X") -> None:
    """Refuse what cannot be scores of this kind. One column is a binary score."""
    is_binary = scores.shape[1] == 1
    for rows in row_chunks(*scores.shape):
        chunk = scores[rows]
        if kind == "proba":
            check_probabilities(chunk, name, one_vs_rest=is_binary)
        elif kind == "log_proba":
            _check_log_proba(chunk, name)
        elif not np.isfinite(chunk).all():
            # −inf masks a class, but each row must leave one.
            check_finite(chunk if is_binary else row_max(chunk), name)


def is_list_of_outputs(scores: Any) -> TypeGuard[list[Any]]:
    """Whether this is what a multilabel forest predicts: two columns for each label, in a list."""
    if not isinstance(scores, list | tuple) or not all(hasattr(each, "shape") for each in scores):
        return False
    shapes = {tuple(each.shape) for each in scores}
    return bool(shapes) and shapes <= {(len(scores[0]), 1), (len(scores[0]), 2)}


def join_outputs(outputs: Any) -> Array:
    """The probability of each label, from such a list."""
    if narrow := [index for index, each in enumerate(outputs) if each.shape[1] == 1]:
        raise ValueError(
            f"The model gives label {narrow[0]} one column, since it never or always held in "
            "training. Drop that label, or pass a matrix with each label's probability."
        )
    return np.column_stack([to_numpy(each)[:, 1] for each in outputs])


def warn_if_probabilities(
    scores: Array, option: str = "input", *, rows_sum_to_one: bool = True
) -> None:
    """Warn if scores that were passed as logits look like probabilities."""
    first = scores[:_ROWS_TO_INSPECT].astype(np.float64)
    if not 0 <= first.min() <= first.max() <= 1:
        return
    if rows_sum_to_one and first.shape[1] > 1:
        is_suspect = not len(wrong_sums(first))
    else:
        is_suspect = first.size >= _MIN_BINARY_ROWS
    if is_suspect:
        warn_caller(
            "The scores look like probabilities, but are read as logits. If they are "
            f'probabilities, pass {option}="proba".'
        )


def _check_log_proba(log_proba: Array, name: str) -> None:
    """Any of a row's classes may be missing from an API's top k, so its sum may be small."""
    check_finite(log_proba.clip(0, None), name)
    total = row_sum(np.exp(log_proba.clip(None, 1), dtype=np.float64)).max()
    if total > _MAX_TOTAL:
        raise ValueError(
            f"{name} has a row whose probabilities add up to more than 1, so these are not "
            'log-probabilities. Pass input="logits" or input="proba", and write −inf, not 0, '
            "for a class that is not among those shown."
        )

"""The sizes past which skbacon refuses at once rather than run out of memory."""

import math

MAX_CLASSES = 32_768
# The paper's densities number K², so they have a limit of their own.
MAX_PARAMETRIC_CLASSES = 10_000
MAX_VALUES = 2**31
MAX_FILE_BYTES = 2**33
# A table is held in memory as text, which takes several times the size of its file.
MAX_TABLE_BYTES = 2**31
MAX_TABLE_CELLS = 2**28


def check_size(shape: tuple[int, ...], what: str) -> None:
    """Refuse an array of more than `MAX_VALUES` values."""
    if math.prod(shape) > MAX_VALUES:
        raise ValueError(
            f"{what} has shape {shape}, past the limit of {MAX_VALUES:,} values in one "
            "array. Fit on a sample of the rows, and predict in parts or with "
            "skbacon.predict_blocks."
        )


def check_class_count(n_classes: int) -> None:
    """Refuse fewer than two classes, or more than `MAX_CLASSES`."""
    if n_classes < 2:
        raise ValueError(
            f"Got {n_classes} feature(s), but there must be one column per class, and "
            "at least 2. A single logit z is the two columns [-z/2, z/2]."
        )
    if n_classes > MAX_CLASSES:
        raise ValueError(
            f"{n_classes:,} classes are past the limit of {MAX_CLASSES:,}. Check that "
            "the columns are classes and not rows, merge rare classes, or pick a network's "
            "classes with outputs=."
        )

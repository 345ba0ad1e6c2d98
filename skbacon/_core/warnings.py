"""Warnings that point at the user's code."""

import inspect
import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path

_PACKAGE = f"{Path(__file__).parents[1]}{os.sep}"
_is_silenced = ContextVar("is_silenced", default=False)


def warn_caller(message: str, category: type[Warning] = UserWarning) -> None:
    """Warn at the nearest call from outside skbacon, whose depth varies with the route."""
    if is_silenced():
        return
    frame = inspect.currentframe()
    level = 1
    while frame and frame.f_code.co_filename.startswith(_PACKAGE):
        frame = frame.f_back
        level += 1
    warnings.warn(message, category, stacklevel=level)


def is_silenced() -> bool:
    """Whether this is a fit of skbacon's own, as on a fold, whose rows were checked as a whole."""
    return _is_silenced.get()


@contextmanager
def silenced() -> Iterator[None]:
    """Drop skbacon's warnings in this thread, as when each fold would repeat them."""
    token = _is_silenced.set(True)
    try:
        yield
    finally:
        _is_silenced.reset(token)

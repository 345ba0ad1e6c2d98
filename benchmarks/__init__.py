"""The paper's study, and skbacon's quality and speed beside its peers."""

from typing import Any

from numpy.typing import NDArray

Array = NDArray[Any]

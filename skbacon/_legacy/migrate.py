"""Bring a stored estimator's attributes up to today's format."""

from skbacon._legacy.drift import to_mixture
from skbacon._legacy.format_1 import State, to_format_2


def migrate(kind: type, state: State, version: int) -> State:
    """Today's attributes for a stored estimator of this class, or of a user's subclass."""
    names = [each.__name__ for each in kind.__mro__]
    if version < 2:
        state = to_format_2(names, state)
    return _to_format_3(names, state) if version < 3 else state


def _to_format_3(names: list[str], state: State) -> State:
    if "_kept" in state:  # A mask was among the vectors, and adapting never read it.
        vectors = {
            key: each for key, each in state["_kept"]["vectors"].items() if each.dtype != bool
        }
        state["_kept"] = state["_kept"] | {"vectors": vectors}
    if "_repair" in state:
        state = to_mixture(state)
    return state

"""A DriftAdapter of format 2 had one repair, where it now has a mixture of explanations."""

from skbacon._legacy.format_1 import State
from skbacon._maps.drift.accuracy import expected_error
from skbacon._maps.drift.mixture import DISTORTION, POPULATION, PRIORS


def to_mixture(state: State) -> State:
    """The repair as the only explanation, and no labels."""
    state = dict(state)
    repair = dict(state.pop("_repair"))
    name = {"none": POPULATION, "priors": PRIORS, "inputs": DISTORTION}[state["drift_"]]
    geometric, explanations = (
        repair.pop("geometric"),
        {name: repair | {"weight": 1.0, "voters": None}},
    )
    return state | {
        "_mixture": {"geometric": geometric, "explanations": explanations, "correction": None},
        "_explanations": explanations,
        "_error": expected_error(state["drift_"], 0.0),
        "_labelled": None,
        "explanations_": {name: 1.0},
        "n_labels_": 0,
    }

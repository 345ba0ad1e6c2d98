"""Bring a stored estimator's attributes up to today's format.

The numbers here were constants in the releases that wrote those formats. They must never change.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from skbacon._calibration.bacon.confidence import BaconMap
from skbacon._calibration.bacon.distributions import as_lognormals
from skbacon._calibration.geometric.evidence import Constants
from skbacon._calibration.geometric.predict import GeometricMap, Layer
from skbacon._calibration.geometric.spaces import Space
from skbacon._calibration.geometric.summary import fit_anchors
from skbacon._core.arrays import lengths
from skbacon._core.fingerprints import fingerprint, remember
from skbacon._core.neighbours import References
from skbacon._core.rows import DECISION
from skbacon._shift.mixture import DISTORTION, POPULATION, PRIORS

State = dict[str, Any]

_NEW_PARAMETERS: dict[str, State] = {
    "AngleTransformer": {"outputs": None, "position": None},
    "LogitTransformer": {"outputs": None, "position": None, "returns": None},
    "GeometricCalibrator": {"outputs": None, "position": None, "inner_layers": None},
}
# What these sources were divided by.
_SOURCE_SCALES = {"centroid": 2, "nearest": 2, "density": 8}


def migrate(kind: type, state: State, version: int) -> State:
    """Today's attributes for a stored estimator of this class, or of a user's subclass."""
    names = [each.__name__ for each in kind.__mro__]
    if version < 2:
        state = to_format_2(names, state)
    if version < 3:
        state = _to_format_3(names, state)
    return _to_format_4(names, state)


def _to_format_4(names: list[str], state: State) -> State:
    state = dict(state)
    if "GeometricCalibrator" in names and state["inner_layers"] is None:
        state["inner_layers"] = "auto"
    if "_known_rows" in state:
        fingerprints = state["_known_rows"]["fingerprints"].astype(np.float64)
        known = remember(fingerprints, None, len(fingerprints))
        known["chance"] = min(known["chance"] + 2 * state["_known_rows"]["chance"], 1.0)
        state["_known_rows"] = known
    if state.get("_reference") is not None:
        state["_reference"] = state["_reference"] | _drift_summaries(state["_map"])
    if "drift_" in state:
        state.pop("_error", None)
        state["_margin"] = 0.35 if state["drift_"] == "none" else 1.1
    if state.get("_labelled") is not None:
        no_chances = np.full(len(state["_labelled"]["y"]), np.nan)
        state["_labelled"] = state["_labelled"] | {"weights": no_chances}
        state["_known_rows"] = remember(fingerprint(state["_labelled"]["scores"]), None, 2000)
    if "PriorAdapter" in names and "priors_" in state:
        state["estimated_priors_"] = state["priors_"]
    if "AngleTransformer" in names:
        state["use_bias"] = False
        state |= {"uses_bias_": False} if "output_layer_" in state else {}
    if "MultilabelCalibrator" in names:
        state = {"ignore_index": None, "_score_names": None} | state
    if "DenseCalibrator" in names:
        del state["position"]
    if "threshold_" in state or "thresholds_" in state:
        state["_promise"] = _promise(state)
    if "GuaranteedRule" in names:
        state = {"calibration_size": 0.5, "random_state": 0} | state
    if "Abstainer" in names and "coverage_" in state:
        state["_frontier"] = {"max_error": [state["max_error"]], "coverage": [state["coverage_"]]}
    if "GuaranteedThreshold" in names and "threshold_" in state:
        state["_score_threshold"] = None
    return state


def _drift_summaries(fitted: GeometricMap) -> State:
    """The references were single rows, so anchors can be made of them. Their scores are lost."""
    anchors = None
    if DECISION in fitted["layers"]:
        points = fitted["layers"][DECISION]["references"]["points"]
        points = points[np.random.default_rng(0).permutation(len(points))[:2500]]
        anchors = fit_anchors(points, np.ones(len(points)), np.arange(len(points)))
    return {"histogram": None, "anchors": anchors}


def _promise(rule: State) -> State:
    if "max_error" in rule:
        return {"kind": "error", "bound": rule["max_error"]}
    if "per_class" in rule:
        return {"kind": "coverage", "bound": rule["coverage"], "per_class": rule["per_class"]}
    kind = "precision" if rule["min_recall"] is None else "recall"
    label = rule["classes_"].tolist()[rule["_column"]]
    return {"kind": kind, "bound": rule[f"min_{kind}"], "label": label}


def _to_format_3(names: list[str], state: State) -> State:
    if "_kept" in state:  # A mask was among the vectors, and adapting never read it.
        vectors = {
            key: each for key, each in state["_kept"]["vectors"].items() if each.dtype != bool
        }
        state["_kept"] = state["_kept"] | {"vectors": vectors}
    if "_repair" in state:
        state = to_mixture(state)
    return state


def to_format_2(names: list[str], state: State) -> State:
    """The attributes of a stored estimator whose class and its bases have these names."""
    for name in names:
        state = _NEW_PARAMETERS.get(name, {}) | state
    if "output_layer_" in state:
        # With no record of inner layers, none are read.
        state |= {"_readout": {"inner": {}}, "_n_columns": len(state["output_layer_"].bias)}
        state |= {"_frame_labels": None, "_log_map": None}
    if "classes_" not in state:
        return state
    state |= {"_names": state["classes_"], "_has_named_columns": False}
    state.setdefault("_order", np.arange(len(state["classes_"])))
    for name, convert in _CONVERTERS.items():
        if name in names:
            state |= convert(state)
    return state


def _temperature(state: State) -> State:
    floor = float(np.log(1e-46))
    fitted = {"temperature": state["temperature_"], "is_proba": state["input"] == "proba"}
    fitted |= {"zero_logit": floor, "least_logit": floor}
    return {"_map": fitted, "_input": state["input"]}


def _bacon(state: State) -> State:
    lognormals = None
    if state.pop("_density") == "parametric":
        lognormals = as_lognormals(*(state[f"lognorm_{key}_"] for key in ("shape", "loc", "scale")))
    fitted = BaconMap(
        own=state.pop("_own"),
        lognormals=lognormals,
        delta=state.pop("_delta"),
        priors=state["priors_"],
        log_other=state.pop("_other"),
        evidence=state.pop("_evidence"),
        beta=state.get("beta_"),
        offset=state.pop("_offset", np.zeros(len(state["classes_"]))),
        prefers_paper=True,
        sum_floor=1e-12,
    )
    return {"_map": fitted, "_known_rows": {"fingerprints": np.empty((0, 5)), "chance": 0.0}}


def _geometric(state: State) -> State:
    space, references, sources = (state.pop(key) for key in ("_space", "_references", "_sources"))
    counts = references["counts"]
    n_classes = len(state["classes_"])
    # The points ran from the smallest class to the largest.
    by_size = np.argsort(counts, kind="stable")
    starts = np.empty_like(counts)
    starts[by_size] = np.cumsum(counts[by_size]) - counts[by_size]
    layer = Layer(
        space=Space(
            axes=space["axes"],
            constant=0.0,
            constant_along_axes=np.zeros_like(space["axes"][0]),
            centre=space["centre"] @ space["axes"],
            median_log_length=space["usual_log_length"],
        ),
        references=References(
            whitening=references["whitening"],
            means=references["means"],
            mean_lengths=lengths(references["means"])[:, 0],
            points=references["points"],
            starts=starts,
            sizes=counts,
            largest_size=int(counts.max()),
        ),
        min_distance=1e-4,
        is_searched=True,
        sources=sources,
    )
    fitted = GeometricMap(
        slope=1 / state["temperature_"],
        intercept=np.zeros(n_classes),
        sources=[],
        layers={DECISION: layer},
        constants=Constants(
            n_neighbours=10,
            n_candidates=n_classes,
            min_distance=1e-4,
            max_distance=1.0,
            min_density=1e-12,
            min_vote=0.01,
            max_log_length=1.0,
            min_log_proba=-10.0,
        ),
        coefficients=state.pop("_coefficients")
        / [1, 1, *(_SOURCE_SCALES.get(s, 1) for s in sources)],
        bias=state["bias_"] + state.pop("_offset"),
        trust=counts**2 / (counts**2 + 25),
        keep_margin=1e-6 if state["keep_prediction"] else None,
        familiarity=state.pop("_usual") * [_SOURCE_SCALES["density"], 1],
    )
    known_rows = {"fingerprints": fingerprint(references["points"]), "chance": 0.0}
    return {
        "_map": fitted,
        "_score_map": None,
        "_reference": None,
        "_implied_priors": state["_assumed_priors"],
        "_known_rows": known_rows,
        "_is_known_by_direction": True,
        "inner_layers_": [],
    }


_CONVERTERS: dict[str, Callable[[State], State]] = {
    "TemperatureScaler": _temperature,
    "BaconClassifier": _bacon,
    "GeometricCalibrator": _geometric,
    "PriorAdapter": lambda _: {"_is_estimated": False},
}


def to_mixture(state: State) -> State:
    """The repair as the only explanation, and no labels."""
    state = dict(state)
    repair = dict(state.pop("_repair"))
    name = {"none": POPULATION, "priors": PRIORS, "inputs": DISTORTION}[state["drift_"]]
    geometric = repair.pop("geometric")
    explanations = {name: repair | {"weight": 1.0, "voters": None}}
    return state | {
        "_mixture": {"geometric": geometric, "explanations": explanations, "correction": None},
        "_explanations": explanations,
        "_labelled": None,
        "explanations_": {name: 1.0},
        "n_labels_": 0,
    }

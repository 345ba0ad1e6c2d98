"""Run other libraries' estimators on made-up rows, to tell them apart and to see that they run."""

import warnings
from collections.abc import Iterator
from typing import Any, TypedDict

import numpy as np
import pandas as pd
import sklearn
from sklearn.base import BaseEstimator

from skbacon._core.arrays import Array
from skbacon._core.wrappers import innermost

# Stored models depend on the rows that these give.
_MAX_ROWS = 64
_MAX_VALUES = 2**22
# Outputs differ this much between devices. A few rows, near a tie or a split, may differ by more.
_TOLERANCE = 2e-3
_MAX_SHARE_DIFFERING = 0.04


class Probe(TypedDict):
    """What a classifier said of made-up rows. It holds nothing of any real row."""

    # Whether the rows went through the steps before the classifier too.
    is_whole: bool
    # Which of `_made_up_inputs` it took.
    number: int
    # One number for each row.
    outputs: Array


def probe(model: Any) -> Probe | None:
    """Record a classifier's outputs, unless it takes no made-up rows, or answers at random."""
    for is_whole, part in (True, model), (False, innermost(model)[0]):
        for number, X in enumerate(_made_up_inputs(part)):
            outputs = _outputs(part, X)
            if outputs is not None and _agree(_outputs(part, X), outputs):
                return Probe(is_whole=is_whole, number=number, outputs=outputs)
    return None


def answers_alike(model: Any, recorded: Probe) -> bool:
    """Whether a classifier gives the outputs that were recorded."""
    part = model if recorded["is_whole"] else innermost(model)[0]
    inputs = list(_made_up_inputs(part))
    if recorded["number"] >= len(inputs):
        return False
    return _agree(_outputs(part, inputs[recorded["number"]]), recorded["outputs"])


def check_runs(step: Any, path: object) -> None:
    """Refuse a loaded transformer that lacks an attribute which this scikit-learn needs."""
    if not (type(step).__module__.startswith("sklearn.") and hasattr(step, "transform")):
        return
    for X in _made_up_inputs(step, most_rows=1):
        try:
            with warnings.catch_warnings(action="ignore"):
                step.transform(X)
            return
        except Exception as error:  # Any other error is about the made-up row.
            if isinstance(error, AttributeError) and isinstance(error.obj, BaseEstimator):
                raise ValueError(
                    f"{path} holds a {type(step).__name__} from another version of scikit-learn, "
                    f"which version {sklearn.__version__} cannot run ({error}). Install the "
                    "version that wrote the file, or fit the model again."
                ) from error


def _made_up_inputs(model: Any, most_rows: int = _MAX_ROWS) -> Iterator[Any]:
    """Yield rows of each kind that a model may take, the most telling first."""
    width = getattr(model, "n_features_in_", None)
    if width is None:
        if hasattr(model, "build_analyzer"):
            yield ["some text"]
        return
    if not 0 < width <= _MAX_VALUES:
        return
    random = np.random.RandomState(0)
    shape = (min(most_rows, _MAX_VALUES // width), width)
    # The columns' units are unknown, so the rows span many scales, and each row a few.
    exponents = random.uniform(-2, 3, (shape[0], 1)) + random.uniform(-1, 1, shape)
    sizes = 10**exponents
    signs = np.where(random.uniform(size=shape) < 0.25, -1, 1)
    kinds = [signs * sizes, sizes, random.randint(2, size=shape)]
    if hasattr(model, "categories_"):
        kinds.append(np.array([[each[0] for each in model.categories_]], object))
    yield from kinds
    # A step that picks columns by name takes only a frame.
    if hasattr(model, "feature_names_in_"):
        yield from (pd.DataFrame(each, columns=model.feature_names_in_) for each in kinds)


def _outputs(model: Any, X: Any) -> Array | None:
    """A mix of each row's scores, or None if the model refuses these rows."""
    method = "predict_proba" if hasattr(model, "predict_proba") else "decision_function"
    try:
        with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
            scores = np.asarray(getattr(model, method)(X), np.float64).reshape(len(X), -1)
            return np.asarray(scores @ np.cos(2 * np.arange(scores.shape[1])))
    except Exception:  # Each library has errors of its own.
        return None


def _agree(found: Array | None, recorded: Array) -> bool:
    if found is None or found.shape != recorded.shape:
        return False
    are_close = np.isclose(found, recorded, _TOLERANCE, _TOLERANCE, equal_nan=True)
    return bool(1 - are_close.mean() <= _MAX_SHARE_DIFFERING)

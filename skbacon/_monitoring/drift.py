"""Name what has changed in a period's rows, at a small part of the cost of adapting to them."""

import numpy as np

from skbacon._arrays.operations import Array, softmax
from skbacon._base.description import Description
from skbacon._maps.drift.detection import LEVEL, MIN_ROWS, measure_drift
from skbacon._maps.geometric.predict import base_logits
from skbacon._maps.priors import _p_value as shares_p_value
from skbacon._monitoring.watch import Log, sample_rows
from skbacon._streams.outputs import concatenate

UNKNOWN = "unknown"
_MOST_ROWS = 1000


def find_drift(description: Description, log: Log, rows: Array) -> str:
    """Compare a sample of the rows with the calibration rows, by DriftAdapter's tests."""
    if (summary := description.summary) is None or len(rows) < MIN_ROWS:
        return UNKNOWN
    stream, reference = description.read(log.take(sample_rows(rows, _MOST_ROWS))), summary.reference
    outputs = concatenate(list(stream.apply(summary.before)))
    if measure_drift(reference, summary.map, outputs).is_found:
        return "inputs"
    proba = softmax(base_logits(summary.map, outputs.scores)).astype(np.float64)
    variance = 1 / len(proba) + 1 / reference["counts"].sum()
    p_value = shares_p_value(proba, np.ones(len(proba)), reference["shares"], variance)
    return "priors" if p_value < LEVEL else "none"

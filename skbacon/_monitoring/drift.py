"""Name what has changed in a period's rows, at a small part of the cost of adapting to them."""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from skbacon._calibration.geometric.predict import base_logits
from skbacon._calibration.geometric.reference import Summary
from skbacon._core.arrays import Array, softmax
from skbacon._core.description import Description
from skbacon._core.rows import Rows, concatenate
from skbacon._core.warnings import silenced
from skbacon._monitoring.watch import Log, sample_rows
from skbacon._shift.detection import LEVEL, MIN_ROWS, measure_drift
from skbacon._shift.priors import shares_p_value

UNKNOWN = "unknown"
_MOST_ROWS, _PERIODS_AT_ONCE = 1000, 10


def find_drift(description: Description, log: Log, periods: list[Array]) -> Iterator[str]:
    """Compare a sample of each period with the calibration rows, by DriftAdapter's tests."""
    if (summary := description.summary) is None:
        yield from [UNKNOWN] * len(periods)
        return
    for start in range(0, len(periods), _PERIODS_AT_ONCE):
        samples = [
            sample_rows(rows, _MOST_ROWS) for rows in periods[start : start + _PERIODS_AT_ONCE]
        ]
        with silenced():  # Predicting the same rows gives the same warnings.
            stream = description.read(log.take(np.concatenate(samples)))
            outputs = concatenate(list(stream.apply(summary.before)))
        for first, last in pairwise(np.cumsum([0, *map(len, samples)])):
            yield _name_drift(summary, outputs.take(slice(first, last)))


def _name_drift(summary: Summary, outputs: Rows) -> str:
    if outputs.n_rows < MIN_ROWS:
        return UNKNOWN
    if measure_drift(reference := summary.reference, summary.map, outputs).is_found:
        return "inputs"
    proba = softmax(base_logits(summary.map, outputs.scores)).astype(np.float64)
    variance = 1 / len(proba) + 1 / reference["counts"].sum()
    p_value = shares_p_value(proba, np.ones(len(proba)), reference["shares"], variance)
    return "priors" if p_value < LEVEL else "none"

"""Test whether the inputs have changed by more than new class shares would explain."""

from typing import NamedTuple

import numpy as np

from skbacon._calibration.geometric.predict import GeometricMap, base_logits
from skbacon._calibration.geometric.reference import Reference, describe, vectors_of
from skbacon._core.arrays import lengths, softmax
from skbacon._core.rows import Rows
from skbacon._shift.priors import maximise, quadratic_p_value

# With fewer rows, neither a mean nor its noise can be estimated.
MIN_ROWS = 30
# A p-value under this counts as a change.
LEVEL = 0.01
# A smaller drift than this changes no probability enough to matter, however many rows show it.
_MIN_SIZE = 0.003
# The priors need only be rough here, since the test allows for their error.
_EM_STEPS = 20
# A row is wild if it lies this many times as far from the middle as nine rows in ten do, and as
# the mean of any class, which may be rare.
_WILD_DISTANCE = 4
# Enough rows to find the middle.
_ROWS_FOR_MEDIAN = 201


class Drift(NamedTuple):
    """How far a batch's mean lies from any mixture of the calibration classes' means."""

    p_value: float
    # The squared distance beyond chance, over the variance of one row.
    size: float

    @property
    def is_found(self) -> bool:
        """Whether it is beyond chance, and large enough to matter."""
        return self.p_value < LEVEL and self.size > _MIN_SIZE


def measure_drift(reference: Reference, state: GeometricMap, outputs: Rows) -> Drift:
    """Subtract from each row the class means that it should have, and test the mean of the rest.

    Under any priors that mean is about normal, with the noise of the batch's mean and of the
    class means. Its covariance is taken from the batch, which the whitening has not seen.
    """
    if (n_rows := outputs.n_rows) < MIN_ROWS:
        return Drift(1.0, 0.0)
    logits = base_logits(state, outputs.scores)
    proba, source = softmax(logits), reference["shares"]
    shares, _ = maximise(proba.astype(np.float64), np.ones(n_rows), source, 1.0, _EM_STEPS)
    proba *= (shares / source).astype(proba.dtype)
    proba /= proba.sum(1, keepdims=True)

    residuals = (
        describe(state, outputs, logits) @ reference["transform"] - proba @ reference["centres"]
    )
    mean = residuals.mean(0, dtype=np.float64)
    residuals -= mean.astype(residuals.dtype)
    covariance = (residuals.T @ residuals) / (n_rows - 1) + np.diag(reference["prior_noise"])
    # A class with no rows counts as half a row. With few rows for the axes, those were fitted to
    # the same noise as the means.
    counts = reference["counts"]
    of_means = (proba.mean(0) ** 2 / np.maximum(counts, 0.5)).sum() * (1 + len(mean) / counts.sum())
    noise, trace = 1 / n_rows + of_means, float(covariance.trace())
    statistic = float(mean @ mean) / noise
    p_value = quadratic_p_value(statistic, trace, float(np.square(covariance).sum()))
    return Drift(p_value, max(statistic - trace, 0) * noise / max(trace, 1e-300))


def without_wild_rows(reference: Reference, outputs: Rows) -> Rows:
    """Drop the few rows that would decide a mean or a variance on their own."""
    is_wild = np.zeros(outputs.n_rows, bool)
    for key, vectors in vectors_of(outputs).items():
        middle = np.median(vectors[:: 1 + len(vectors) // _ROWS_FOR_MEDIAN], axis=0)
        distances = lengths(vectors - middle)[:, 0]
        usual = max(np.quantile(distances, 0.9), lengths(reference["means"][key] - middle).max())
        is_wild |= distances > _WILD_DISTANCE * usual
    return outputs.take(~is_wild) if is_wild.any() else outputs

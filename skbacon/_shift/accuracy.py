"""Estimate the accuracy of adapted predictions, with an interval."""

from typing import NamedTuple

import numpy as np
from scipy.special import expit, logit, ndtri

from skbacon._core.arrays import Array, softmax
from skbacon._core.chunks import row_chunks
from skbacon._core.rows import CHUNK_ROWS, Rows
from skbacon._shift.mixture import Mixture, finish

_Z = float(ndtri(0.975))
# The standard deviation of the estimate's error in log-odds, beyond sampling noise. A drift may be
# too slight to be found, and that of a part of the rows may pass for new class shares.
_ERRORS = {"none": 0.05, "priors": 0.35, "inputs": 0.25}
# It grows by up to this much with the rows' novelty.
_NOVEL_ERROR = 0.15


class Accuracy(NamedTuple):
    """An estimate, a 95% interval, and the class shares that the same probabilities add up to."""

    estimate: float
    interval: tuple[float, float]
    shares: Array


def expected_error(drift: str, novelty: float) -> float:
    """The standard deviation of the estimate's own error, in log-odds."""
    return _ERRORS[drift] + _NOVEL_ERROR * min(novelty, 1)


def estimate_accuracy(
    mixture: Mixture,
    rows: Rows,
    log_proba: dict[str, Array],
    error: float,
    n_calibration: int,
    n_labels: int,
) -> Accuracy:
    """The mean confidence. The interval spans what each explanation expects of the predictions."""
    chunks = row_chunks(rows.n_rows, 1, values=CHUNK_ROWS)
    scores = [
        finish(mixture, rows.take(c), {k: p[c] for k, p in log_proba.items()}) for c in chunks
    ]
    proba = softmax(np.concatenate(scores).astype(np.float64))
    predicted = np.arange(rows.n_rows), proba.argmax(1)
    confidence = proba[predicted]
    means = confidence.mean(), *(np.exp(each[predicted]).mean() for each in log_proba.values())
    # No rows show an error rate of less than half a row.
    centres = logit(np.clip(means, least := 0.5 / (rows.n_rows + 1), 1 - least))
    information = expit(centres[0]) * expit(-centres[0])

    # Below and above. Labels narrow both, as they would a normal prior.
    variances = error**2 + (np.array([centres.min(), centres.max()]) - centres[0]) ** 2 / _Z**2
    variances = 1 / (1 / variances + n_labels * information)
    luck = np.mean(confidence * (1 - confidence)) * (1 / rows.n_rows + 1 / n_calibration)
    low, high = expit(centres[0] + [-_Z, _Z] * np.sqrt(variances + luck / information**2))
    estimate = float(means[0])
    interval = min(float(low), estimate), max(float(high), estimate)
    return Accuracy(estimate, interval, proba.mean(0))

"""Estimate the accuracy of adapted predictions, with an interval."""

from typing import NamedTuple

import numpy as np
from scipy.special import expit, logit, ndtri

from skbacon._arrays.operations import Array, softmax
from skbacon._maps.drift.mixture import Mixture, explain_all, finish
from skbacon._streams.outputs import Outputs

_Z = float(ndtri(0.975))
# The standard deviation of the estimate's error in log-odds, beyond sampling noise. A drift may be
# too slight to be found, and that of a part of the rows may pass for new class shares.
_STEADY_ERROR, _CHANGE_ERROR = 0.05, 0.25
# It grows by up to this much with the rows' novelty.
_NOVEL_ERROR = 0.15


class Accuracy(NamedTuple):
    """An estimate, a 95% interval, and the class shares that the same probabilities add up to."""

    estimate: float
    interval: tuple[float, float]
    shares: Array


def expected_error(drift: str, novelty: float) -> float:
    """The standard deviation of the estimate's own error, in log-odds."""
    return _STEADY_ERROR if drift == "none" else _CHANGE_ERROR + _NOVEL_ERROR * min(novelty, 1)


def estimate_accuracy(
    mixture: Mixture, rows: Outputs, error: float, n_calibration: int, n_labels: int
) -> Accuracy:
    """The mean confidence. The interval spans what each explanation expects of the predictions."""
    log_proba = explain_all(mixture["geometric"], mixture["explanations"], rows)
    proba = softmax(finish(mixture, rows, log_proba).astype(np.float64))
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

"""Curves of one class's risk: the observed rate at each risk, and what each threshold gains."""

import numpy as np
import pandas as pd
from scipy.special import ndtri, softmax

from skbacon._core.arrays import Array
from skbacon._metrics.events import Events, wilson_interval

_N_CELLS, _N_POINTS, _N_BARS = 1000, 200, 40
# The kernel's deviation with one event, as a share of the way from the least risk to the most.
_WIDTH = 0.2


def smooth_curve(events: Events, confidence_level: float) -> pd.DataFrame:
    """The mean risk and the observed rate under a kernel that slides along the sorted rows.

    Both are the same weighted mean, so a calibrated model lies on the diagonal at any width.
    """
    risk, rows, hits = events.at_effective_size().by_risk()
    # By rows alone, most of a rare event's range of risks would lie under one kernel.
    masses = rows, rows * (risk * (1 - risk) + 1e-300)
    places = np.mean([(each.cumsum() - each / 2) / each.sum() for each in masses], axis=0)
    cells = np.minimum((places * _N_CELLS).astype(np.intp), _N_CELLS - 1)
    sums = np.array([np.bincount(cells, each) for each in (rows, rows * risk, hits, rows * places)])
    rows, expected, hits, places = sums[:, sums[0] > 0]
    places = places / rows

    width = _WIDTH * (1 + min(hits.sum(), (rows - hits).sum())) ** -0.2
    # Past the ends the kernel leans on ever fewer rows, and so reaches the extreme risks.
    centres = np.linspace(-width, 1 + width, _N_POINTS)
    kernel = softmax(-0.5 * ((centres[:, None] - places) / width) ** 2, axis=1)
    total = kernel @ rows
    observed, n_rows = (kernel @ hits / total).clip(0, 1), total**2 / (kernel**2 @ rows)
    low, high = wilson_interval(observed, n_rows, ndtri(0.5 + confidence_level / 2))
    return pd.DataFrame(
        {"risk": kernel @ expected / total, "observed": observed, "low": low, "high": high}
    )


def risk_histogram(events: Events, least_end: float) -> tuple[Array, Array]:
    """The counts and the edges of all but the highest risks."""
    low, high = events.risk.min(), max(_high_risk(events), least_end)
    if high - low < 1e-9:
        low, high = 0.9 * low, min(1.1 * high, 1) or 1
    return np.histogram(events.risk, _N_BARS, (low, high), weights=events.weights)


def threshold_table(events: Events, thresholds: Array) -> pd.DataFrame:
    """The rows and the events at or above each threshold, and the net benefit of acting on them."""
    risk, rows, hits = events.by_risk()
    first = np.searchsorted(risk, thresholds)
    flagged, caught = (np.r_[each[::-1].cumsum()[::-1], 0][first] for each in (rows, hits))
    odds, rate = thresholds / (1 - thresholds), hits.sum() / rows.sum()
    return pd.DataFrame(
        {
            "threshold": thresholds,
            "flagged": flagged,
            "caught": caught,
            "net_benefit": (caught - (flagged - caught) * odds) / rows.sum(),
            "net_benefit_all": rate - (1 - rate) * odds,
        }
    )


def usual_thresholds(events: Events) -> Array:
    """From 0 to the high risks, and to well past where flagging every row stops paying."""
    rate = np.average(events.happened, weights=events.weights)
    return np.linspace(0, min(max(_high_risk(events), 2 * rate), 0.99), _N_POINTS)


def _high_risk(events: Events) -> float:
    """The highest 0.5% of the risks would stretch an axis far beyond the others."""
    return float(np.quantile(events.risk, 0.995, weights=events.weights, method="inverted_cdf"))

"""Curves of one class's risk: the observed rate at each risk, and what each threshold gains."""

import numpy as np
import pandas as pd
from scipy.special import ndtri, softmax

from skbacon._core.arrays import Array
from skbacon._metrics.bins import equal_width_bins
from skbacon._metrics.events import Events, wilson_interval

# The smooth curve gathers the rows into this many cells.
_N_CELLS = 1000
_N_CURVE_POINTS = 200
_N_HISTOGRAM_BARS = 40
# The kernel's deviation with one event, as a share of the way from the least risk to the most.
_KERNEL_WIDTH = 0.2


def smooth_curve(events: Events, confidence_level: float) -> pd.DataFrame:
    """The mean risk and the observed rate under a kernel that slides along the sorted rows.

    Both are the same weighted mean, so a calibrated model lies on the diagonal at any width.
    """
    risk, rows, hits = events.at_effective_size().by_risk()
    # A risk's place from 0 to 1 goes half by the rows below it, and half by their variance. By
    # rows alone, most of a rare event's range of risks would lie under one kernel.
    masses = rows, rows * (risk * (1 - risk) + 1e-300)
    places = np.mean([(each.cumsum() - each / 2) / each.sum() for each in masses], axis=0)
    cells = equal_width_bins(places, _N_CELLS)
    sums = np.array([np.bincount(cells, each) for each in (rows, rows * risk, hits, rows * places)])
    rows, expected, hits, places = sums[:, sums[0] > 0]
    places = places / rows

    width = _KERNEL_WIDTH * (1 + min(hits.sum(), (rows - hits).sum())) ** -0.2
    # Past the ends the kernel covers ever fewer rows, and so reaches the extreme risks.
    centres = np.linspace(-width, 1 + width, _N_CURVE_POINTS)
    kernel = softmax(-0.5 * ((centres[:, None] - places) / width) ** 2, axis=1)
    total = kernel @ rows
    observed = (kernel @ hits / total).clip(0, 1)
    n_effective = total**2 / (kernel**2 @ rows)
    low, high = wilson_interval(observed, n_effective, ndtri(0.5 + confidence_level / 2))
    return pd.DataFrame(
        {"risk": kernel @ expected / total, "observed": observed, "low": low, "high": high}
    )


def risk_histogram(events: Events, least_end: float) -> tuple[Array, Array]:
    """The counts and the edges of all but the highest risks, at least up to `least_end`."""
    low = events.risk.min()
    high = max(_high_risk(events), least_end)
    if high - low < 1e-9:
        low = 0.9 * low
        high = min(1.1 * high, 1) if high else 1
    return np.histogram(events.risk, _N_HISTOGRAM_BARS, (low, high), weights=events.weights)


def threshold_table(events: Events, thresholds: Array) -> pd.DataFrame:
    """The rows and the events at or above each threshold, and the net benefit of acting on them."""
    risk, rows, hits = events.by_risk()
    first = np.searchsorted(risk, thresholds)
    flagged = np.r_[rows[::-1].cumsum()[::-1], 0][first]
    caught = np.r_[hits[::-1].cumsum()[::-1], 0][first]
    odds = thresholds / (1 - thresholds)
    rate = hits.sum() / rows.sum()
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
    return np.linspace(0, min(max(_high_risk(events), 2 * rate), 0.99), _N_CURVE_POINTS)


def _high_risk(events: Events) -> float:
    """The highest 0.5% of the risks would stretch an axis far beyond the others."""
    return float(np.quantile(events.risk, 0.995, weights=events.weights, method="inverted_cdf"))

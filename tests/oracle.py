"""The method and the metrics, written as plainly as possible with SciPy."""

from functools import partial

import numpy as np
from scipy import optimize, special, stats


def angles(vectors, weight):
    norm = np.linalg.norm
    return np.degrees([[np.arccos(v @ w / norm(v) / norm(w)) for w in weight] for v in vectors])


def densities(angles, y):
    """The frozen distribution of each [label][node]."""
    tight = partial(optimize.fmin, xtol=1e-7, ftol=1e-9)
    classes = range(angles.shape[1])
    return [
        [
            stats.lognorm(*stats.lognorm.fit(angles[y == label, node]))
            if label == node
            else stats.cauchy(*stats.cauchy.fit(angles[y == label, node], optimizer=tight))
            for node in classes
        ]
        for label in classes
    ]


def confidence(densities, angles, priors, delta):
    result = np.empty(angles.shape)
    for node, x in enumerate(angles.T):
        masses = [row[node].cdf(x + delta) - row[node].cdf(x - delta) for row in densities]
        result[:, node] = priors[node] * masses[node] / np.dot(priors, masses)
    return result


def beta(scores, y):
    def slope(b):
        expected = (special.softmax(b * scores, axis=1) * scores).sum(1)
        return (expected - scores[np.arange(len(y)), y]).mean()

    return optimize.brentq(slope, 1e-9, 1e9, xtol=1e-20, rtol=1e-12, maxiter=500)


def top_bins(y, proba, n_bins):
    """The share of rows in each equal-width bin, and its gap."""
    top, right = proba.max(1), proba.argmax(1) == y
    bins = [(top >= b / n_bins) & (top < (b + 1) / n_bins) for b in range(n_bins)]
    return np.array([(b.mean(), abs(right[b].mean() - top[b].mean())) for b in bins if b.any()]).T


def ace(y, proba, n_bins):
    """For a number of rows that `n_bins` divides, with no threshold."""
    return np.mean(
        [
            abs((y[rows] == k).mean() - column[rows].mean())
            for k, column in enumerate(proba.T)
            for rows in np.split(np.argsort(column), n_bins)
        ]
    )

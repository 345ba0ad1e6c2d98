"""Cut the rows into strata of like probability, and estimate the unlabelled rows of each.

The model only orders the rows, so a wrong one costs width and not coverage.
"""

from typing import NamedTuple

import numpy as np

from skbacon._core.arrays import Array

# The loss of a row whose class had no probability, with scikit-learn's floor.
MOST_LOSS = float(-np.log(np.finfo(float).eps))
# More strata than this gain nothing, and smaller ones cannot show their own variance.
_MAX_STRATA, _LABELS_PER_CUT = 6, 20


class Strata(NamedTuple):
    """An outcome's total in each stratum is ``known + scale * share``, for a share in [0, 1]."""

    known: Array
    scale: Array
    share: Array
    # The share is as sure as a plain one of this many labels.
    n_effective: Array


def estimate_strata(
    proba: Array, rows: Array, odds: Array, outcome: Array, size: Array | None = None
) -> Strata:
    """Estimate an outcome from the labelled `rows`, each of which stands for `odds` others.

    The model gives each row's outcome the probability `proba`. It is 0 or 1, or with `size`, a
    loss that is about that size where there is one.
    """
    if not odds.any():
        most, expected = (1, proba) if size is None else (MOST_LOSS, proba * size)
        n_left = len(proba) - len(rows)
        share = (expected.sum() - expected[rows].sum()) / max(n_left, 1) / most
        return Strata(*np.array([[outcome.sum()], [n_left * most], [np.clip(share, 0, 1)], [0]]))
    stratum = _cut(proba, np.sort(proba[rows[odds > 0]]))
    counts, of_labelled = np.bincount(stratum), stratum[rows]

    def total(values: Array | None) -> Array:
        return np.bincount(of_labelled, values, len(counts))

    n_rest, weights = counts - total(None), odds / total(odds)[of_labelled]
    known, mean, unit = total(outcome), total(weights * outcome), np.ones(len(counts))
    if size is not None:
        # Outcomes of 0 or this unit have the variance of the losses, with one more of usual size.
        usual = np.bincount(stratum, size**2) / np.bincount(stratum, size).clip(1e-300) + 1e-9
        unit = (total(outcome**2) + usual**2) / (known + usual)
        unit = np.maximum(unit, mean + usual / (1 + total(None)))
    variance = np.maximum(mean * (unit - mean), 1e-12)
    # Kish's effective size is too large where the heavier rows are the odd ones.
    scatter = total((weights * (outcome - mean[of_labelled])) ** 2)
    n_effective = 1 / (
        np.maximum(total(weights**2), scatter / variance) + 1 / np.maximum(n_rest, 1)
    )
    if size is not None:
        # A loss can exceed its unit, so leave as much room above the mean as below.
        n_effective *= np.maximum(mean**2 / variance, 1)
        unit = np.maximum(unit, 2 * mean)
    return Strata(known, n_rest * unit, np.minimum(mean / unit, 1), n_effective)


def lean_total(strata: Strata, expected: float) -> float:
    """The total of a 0 or 1 outcome, drawn toward the `expected` total of the unlabelled rows.

    The model counts only while the labels hold, or should hold, about one event or fewer.
    """
    known, n_rest = strata.known.sum(), strata.scale.sum()
    if not n_rest:
        return float(known)
    parts = strata.scale / n_rest
    seen, said = parts @ strata.share, expected / n_rest
    n_labels = 1 / (parts**2 / np.maximum(strata.n_effective, 1e-12)).sum()
    n_events = n_labels * max(seen * (1 - seen), said * (1 - said), abs(seen - said))
    return float(known + n_rest * (seen + (said - seen) / (1 + n_events**2)))


def _cut(proba: Array, drawn: Array) -> Array:
    """Number each row's stratum, so that they hold about equally many of the sorted `drawn`."""
    n_strata = min(1 + len(drawn) // _LABELS_PER_CUT, _MAX_STRATA)
    stratum = np.zeros(len(proba), np.uint8)
    for below in {drawn[place * len(drawn) // n_strata - 1] for place in range(1, n_strata)}:
        if below < drawn[-1]:
            above = drawn[drawn.searchsorted(below, "right")]
            stratum += proba >= max((below + above) / 2, np.nextafter(below, above))
    return stratum.astype(np.intp)

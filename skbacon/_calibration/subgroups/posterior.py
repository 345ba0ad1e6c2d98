"""The posterior of one table's values, with its prior's size averaged by marginal likelihood."""

import numpy as np

from skbacon._core.arrays import Array

# The standard deviations of a table's values, that are equally likely beforehand.
_SIZES = np.geomspace(0.04, 2, 12)
_FEW_OTHERS = 0.1


def posterior(gradients: Array, curvatures: Array, patterns: Array | None) -> tuple[float, Array]:
    """The log Bayes factor against a table of zeros, and the mean of the values.

    The log likelihood is taken to be quadratic, with these sums in each cell and for each class.
    Along the eigenvectors of its curvature, the values are independent.
    """
    if patterns is None:
        pulls, precisions = gradients.T, curvatures.T
    else:
        precisions, turns = np.linalg.eigh(patterns.T * curvatures.T[:, None] @ patterns)
        pulls, precisions = ((gradients.T @ patterns)[:, None] @ turns)[:, 0], precisions.clip(0)
    priors = _SIZES[:, None, None] ** 2
    variances = priors / (1 + priors * precisions)
    log_factors = (pulls**2 * variances - np.log1p(priors * precisions)).sum((1, 2)) / 2
    factors = np.exp(log_factors - log_factors.max())
    means = pulls * np.tensordot(factors / factors.sum(), variances, 1)
    values = means.T if patterns is None else patterns @ (turns @ means[..., None])[..., 0].T
    return log_factors.max() + np.log(factors.mean()), values


def posterior_by_value(gradients: Array, curvatures: Array) -> tuple[float, Array]:
    """The same for independent values. That of the bin of rare and unseen values stays 0."""
    is_own = (np.arange(len(curvatures)) != len(curvatures) - 2)[:, None] & (curvatures > 0)
    evidence, values = posterior(gradients * is_own, curvatures * is_own, None)
    if curvatures[-2].sum() < _FEW_OTHERS * curvatures.sum():
        # Too few rows tie that 0 to the others, so it is put at their mean.
        values -= is_own * (curvatures * values).sum(0) / curvatures.sum(0).clip(1e-300)
    return evidence, values

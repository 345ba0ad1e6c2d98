"""Maximum-likelihood fits of many Cauchy or log-normal distributions at once."""

from typing import TypedDict

import numpy as np

from skbacon._core.arrays import Array, Batch, namespace, normal_cdf

# In degrees. Tied angles would drive a scale to 0, and tables cannot resolve less.
LEAST_SCALE = 0.05
# The scale of the Cauchy that best fits a normal sample, in standard deviations.
CAUCHY_PER_SD = 0.612
# A log-normal that starts this many standard deviations left of its data is a normal.
_NORMAL_LIMIT = 1e5
# The search for a log-normal's start takes steps of a factor e, and then halves a step.
_N_STEPS = 24
_N_HALVINGS = 20
# Newton's method converges quadratically, so a step this small leaves an error of about 1e-6.
_LAST_STEP = 1e-3
_MAX_NEWTON_STEPS = 100
# Where the mean of z is farther than this from 0, Newton's step may overshoot.
_NEWTON_RADIUS = 1 / 3
# With two tied values the likelihood is flat along a curve, and a whole step would be infinite.
_MAX_NEWTON_SHARE = 1 - 1e-4
# Picking out the unsettled columns costs as much as a pass over this share of them.
_SHARE_TO_COMPACT = 0.6


class Lognormals(TypedDict):
    """A log-normal for each node. Unlike the start, the median keeps its digits in float32."""

    shape: Array
    median: Array
    scale: Array


def fit_cauchys(centred: Array, weights: Array, sd: Array) -> tuple[Array, Array]:
    """The location and scale of each column of `centred`, whose means are 0.

    Standardise x to t, and map it to z = (t − i) / (t + i) on the unit circle. The
    likelihood is greatest where the mean of z is 0, and Newton's method on that needs only
    the means of z and z². Each step takes one pass over the columns not yet settled.
    """
    loc = np.zeros(len(sd))
    scale = np.maximum(CAUCHY_PER_SD * sd, LEAST_SCALE)
    # The passes keep the samples' precision, and only their sums are widened.
    kind = centred.dtype
    active = np.arange(len(sd))
    weights = (weights / weights.sum()).astype(kind)
    for _ in range(_MAX_NEWTON_STEPS):
        before = scale[active]
        t = centred - loc[active].astype(kind)
        t *= (1 / before).astype(kind)
        pull = np.square(t)
        pull += 1
        np.divide(1, pull, out=pull)
        t *= pull
        first = (weights @ pull + 1j * (weights @ t)).astype(complex)
        t *= pull
        pull *= pull
        second = (weights @ pull + 1j * (weights @ t)).astype(complex)
        z = 1 - 2 * first
        z_squared = 1 - 4 * (first.real + first) + 8 * second
        # Far from the optimum this leaves the plain step to the mean, which is always safe.
        z_squared *= np.clip(1 - np.abs(z) / _NEWTON_RADIUS, 0, _MAX_NEWTON_SHARE)
        centre = (z + z_squared * z.conj()) / (1 - np.abs(z_squared) ** 2)
        step = 1j * (1 + centre) / (1 - centre)
        loc[active] += before * step.real
        scale[active] = np.maximum(before * step.imag, LEAST_SCALE)
        moving = np.abs(step.real) + np.abs(scale[active] / before - 1) > _LAST_STEP
        if not moving.any():
            break
        if moving.mean() < _SHARE_TO_COMPACT:
            active = active[moving]
            centred = long_axis_last(centred[:, moving])
    return loc, scale


def long_axis_last(matrix: Array) -> Array:
    """The matrix in the memory order in which NumPy's inner loops are longest."""
    return np.asarray(matrix, order="F" if len(matrix) > matrix.shape[1] else "C")


def fit_lognormals(x: Array, groups: Array, weights: Array) -> tuple[Array, Array, Array]:
    """The shape, location and scale of each group of `x`, as in ``scipy.stats.lognorm``.

    Given the gap between the location and the least value, the rest has a closed form,
    so only the gap is searched. The likelihood is unbounded as the gap nears 0: the fit is
    the local maximum, and the normal limit where there is none.
    """
    # Sorted, each group is one run of values, which is far faster to sum.
    order = np.argsort(groups, kind="stable")
    sizes = np.bincount(groups)
    x = x[order]
    weights = weights[order]
    starts = np.cumsum(sizes) - sizes
    weights = weights / np.add.reduceat(weights, starts).repeat(sizes)

    def mean(values: Array) -> Array:
        return np.add.reduceat(weights * values, starts)

    least = np.minimum.reduceat(x, starts)
    x = x - least.repeat(sizes)
    sd = np.sqrt(mean((x - mean(x).repeat(sizes)) ** 2))

    def rises(log_gap: Array) -> Array:
        """Whether the likelihood grows with the gap."""
        ratio = x / (sd * np.exp(log_gap)).repeat(sizes)
        logs = np.log1p(ratio)
        pull = ratio / (1 + ratio)
        logs -= mean(logs).repeat(sizes)
        return np.asarray(mean(logs * pull) > (1 - mean(pull)) * mean(logs**2))

    # Walk down from the normal limit to the first gap that is too small, then bisect.
    widest = np.log(_NORMAL_LIMIT)
    low = np.full(len(sd), widest)
    found = np.zeros(len(sd), bool)
    for _ in range(_N_STEPS):
        found |= rises(low)
        if found.all():
            break
        low[~found] -= 1
    is_normal = ~found | (low == widest)
    for step in 0.5 ** np.arange(1, _N_HALVINGS + 1):
        low += step * rises(low + step)
    gap = sd * np.exp(np.where(is_normal, widest, low))

    logs = np.log1p(x / gap.repeat(sizes))
    centre = mean(logs)
    return (np.sqrt(mean((logs - centre.repeat(sizes)) ** 2)), least - gap, gap * np.exp(centre))


def normal_as_lognormal(mean: float, sd: float) -> tuple[float, float, float]:
    """The shape, location and scale of a log-normal at its normal limit."""
    return 1 / _NORMAL_LIMIT, mean - _NORMAL_LIMIT * sd, _NORMAL_LIMIT * sd


def as_lognormals(shape: Array, loc: Array, scale: Array) -> Lognormals:
    """From the parameters of ``scipy.stats.lognorm``."""
    return Lognormals(shape=shape, median=loc + scale, scale=scale)


def lognormal_mass(lognormals: Lognormals, x: Batch, delta: float) -> Batch:
    """The mass in ``x ± delta``, with a column for each log-normal."""
    xp = namespace(x)
    from_median = x - lognormals["median"]
    low, high = (
        _log1p((from_median + end) / lognormals["scale"]) / lognormals["shape"]
        for end in (-delta, delta)
    )
    # In the upper tail, the difference of two CDFs near 1 would round to 0.
    is_upper = low > 0
    low, high = xp.where(is_upper, -high, low), xp.where(is_upper, -low, high)
    return normal_cdf(high) - normal_cdf(low)


def _log1p(x: Batch) -> Batch:
    """log(1 + x), far below 0 where it is undefined. ONNX has no log1p, hence the series."""
    xp = namespace(x)
    plain = xp.log((1 + x).clip(xp.finfo(x.dtype).tiny, None))
    return xp.where(xp.abs(x) < 1e-3, x * (1 - x / 2), plain)


def cauchy_mass(x: Array, delta: float, loc: Array, scale: Array) -> Array:
    """The mass in ``x ± delta``: two arctangents merged, so that tails keep their digits."""
    mass = x - loc
    gap = scale**2 - delta**2
    np.square(mass, out=mass)
    mass += gap
    with np.errstate(divide="ignore"):  # arctan2 takes twice as long without AVX-512.
        np.divide(2 * delta * scale, mass, out=mass)
    np.arctan(mass, out=mass)
    mass *= 1 / np.pi
    if gap.min() < 0:
        mass += mass < 0
    return mass

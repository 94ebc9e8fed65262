"""Algorithm 1 of Fawzi et al. (2018), with confidence bounds in place of its empirical quantile."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import special

from smoothcert.theory.confidence import draws_needed, upper_bound
from smoothcert.theory.generator import far, latent_mean, latent_quantile

_RADII_PER_QUANTILE = 4
# Theorem 4 reads the concave majorant at the mean, where larger radii can still lift it.
_MEAN_MULTIPLES = (1.0, 2.0, 4.0)
# The most of 1 - quantile that goes to κ. The rest is left for far(s), or s would have to be huge.
_MOST_KAPPA = 0.7


@dataclass(frozen=True)
class QuantileBound:
    """Estimate: the quantile of the in-distribution distance is at most `radius`."""

    radius: float
    latent_radius: float
    kappa: float


def finite(value: float) -> float | None:
    return value if math.isfinite(value) else None


def normalized(distance: float | None, mean_norm: float) -> float | None:
    """A distance as the paper reports it."""
    return distance / mean_norm if distance is not None and mean_norm else None


def empirical_quantile(values: ArrayLike, *, quantile: float) -> float:
    """The least value with at least this share of the values at or below it. Infinite values stay in."""
    return float(np.quantile(np.asarray(values, np.float64), quantile, method="inverted_cdf"))


def quantile_upper_bound(values: ArrayLike, *, quantile: float, alpha: float) -> float:
    """An order statistic that is below the true quantile with probability at most `alpha`; infinite if none is.

    >>> quantile_upper_bound(range(1, 101), quantile=0.5, alpha=0.05)
    59.0
    """
    ordered = np.sort(np.asarray(values, np.float64))
    # The value at 0-based rank k is too low when more than k values fall below the quantile.
    safe = special.bdtrc(np.arange(len(ordered)), len(ordered), quantile) <= alpha
    return float(ordered[safe.argmax()]) if safe.any() else math.inf


def quantile_lower_bound(values: ArrayLike, *, quantile: float, alpha: float) -> float:
    return -quantile_upper_bound(-np.asarray(values, np.float64), quantile=1 - quantile, alpha=alpha)


def share_upper_bounds(counts: ArrayLike, *, alpha: float) -> NDArray[np.float64]:
    """Bounds on the class shares that all hold together, except with probability `alpha`. Rows are apart."""
    votes = np.asarray(counts, np.float64)
    return upper_bound(votes=votes, draws=votes.sum(-1, keepdims=True), alpha=alpha / votes.size)


def grid_size(quantiles: int) -> int:
    """The most latent radii that `latent_grid` and `mean_grid` give together."""
    return _RADII_PER_QUANTILE * quantiles + len(_MEAN_MULTIPLES)


def samples_needed(*, quantile: float, alpha: float) -> int:
    """The fewest latents with which Algorithm 1 can bound this quantile."""
    return draws_needed(p=1 - _MOST_KAPPA * (1 - quantile), alpha=alpha)


def latent_grid(*, shares: ArrayLike, quantiles: Sequence[float], samples: int, alpha: float) -> list[float]:
    """The latent radii worth trying: for each quantile, those that leave κ from the least that `samples` can bound."""
    least = -math.expm1(math.log(alpha) / samples) * 1.01
    radii = []
    for quantile in quantiles:
        room = 1 - quantile
        lowest = min(max(least, 0.04 * room), 0.8 * room)
        for kappa in np.geomspace(lowest, min(4 * lowest, 0.9 * room), _RADII_PER_QUANTILE):
            radii.append(latent_quantile(shares=shares, quantile=quantile + kappa))
    return radii


def mean_grid(*, shares: ArrayLike) -> list[float]:
    """The latent radii at which Theorem 4 needs the modulus."""
    return [multiple * latent_mean(shares=shares) for multiple in _MEAN_MULTIPLES]


def best_bound(
    *, shares: ArrayLike, latent_radii: Sequence[float], suprema: ArrayLike, quantile: float, alpha: float | None
) -> QuantileBound | None:
    """The least of Algorithm 1's bounds over the latent radii, or None if none gives one.

    P(r_in > ω_κ(s)) <= κ + far(s), so κ = 1 - quantile - far(s). `suprema` has a row for each latent and a column
    for each radius. Each radius errs with probability at most `alpha`; None takes the paper's empirical quantile.
    """
    bounds = []
    for radius, column in zip(latent_radii, np.asarray(suprema, np.float64).T, strict=True):
        kappa = 1 - quantile - far(shares=shares, latent_radius=radius)
        if kappa <= 0:
            continue
        if alpha is None:
            value = empirical_quantile(column, quantile=1 - kappa)
        else:
            value = quantile_upper_bound(column, quantile=1 - kappa, alpha=alpha)
        if math.isfinite(value):
            bounds.append(QuantileBound(value, radius, kappa))
    return min(bounds, key=lambda bound: bound.radius, default=None)

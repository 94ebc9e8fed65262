"""Ceilings: radii that no certificate which knows only the top class's vote rate can exceed.

They bound neither true robustness nor, among three or more classes, a certificate that counts the runner-up.
Each is a classifier with that vote rate and a shift that brings its rate to 1/2. The numbered results are
those of the supplement to Wu, Bojchevski, Kuvshinov and Günnemann (2021). Every value is rounded up.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import cast

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from smoothcert.errors import InputError
from smoothcert.theory.noise import Noise, SphericalNoise
from smoothcert.theory.noise.cube import Cube
from smoothcert.theory.noise.family import Family
from smoothcert.theory.noise.gaussian import Gaussian
from smoothcert.theory.noise.laplace import Laplace
from smoothcert.theory.noise.numerics import best_argument
from smoothcert.theory.noise.protocol import Floats
from smoothcert.theory.noise.radial import cosine_within

_UP = 1 + 1e-10
_SIMPLE_MISS = 5e-7
_NO_SECTOR = "A sector needs at least 2 dimensions."
_FROM_L2_UP = "Kumar et al.'s bounds hold for the norms from l2 up."


@dataclass(frozen=True)
class Figures:
    """One formula at many vote rates: NaN where it does not apply, and `reason` says why."""

    values: Floats
    reason: str = ""


@dataclass(frozen=True)
class Sector:
    """The worst case of Proposition 2: the ball of `radius`, less the sector whose half-angle has this `cosine`."""

    radius: float
    cosine: float

    @property
    def shift(self) -> float:
        """Moving this far towards the sector brings the vote rate to 1/2 or less."""
        return self.radius * self.cosine


def halfspace(*, p: Floats, noise: Noise, order: float) -> Figures:
    """Ceiling: the distance to the edge of a half-space with vote rate p, facing along an axis or the diagonal.

    It equals the certificate for Gaussian noise in every norm, and for Laplace and cube noise in ℓ1.
    """
    axis = noise.axis_quantile(p)
    diagonal = axis if isinstance(noise, SphericalNoise) else noise.diagonal_quantile(p)
    return Figures(np.minimum(axis, diagonal * _diagonal_norm(noise, order)) * _UP)


def wu(*, p: Floats, noise: Noise, order: float) -> Figures:
    """Ceiling: Proposition 2, at the ball's best radius."""
    if noise.dimension < 2:
        return _nowhere(p, _NO_SECTOR)
    radius, cosine = _best_sector(noise, p)
    return Figures(radius * cosine * _sector_norm(noise, order) * _UP)


def wu_simple(*, p: Floats, noise: Noise, order: float) -> Figures:
    """Ceiling: (5/√d)·Ψ⁻¹(p / (1 - 5·10⁻⁷)), from Corollary 1 and Proposition 4."""
    if noise.dimension < 2:
        return _nowhere(p, _NO_SECTOR)
    outside = np.where(p < 1 - _SIMPLE_MISS, ((1 - p) - _SIMPLE_MISS) / (1 - _SIMPLE_MISS), np.nan)
    values = np.full(p.shape, np.nan)
    values[outside > 0] = 5 / math.sqrt(noise.dimension) * noise.length_passed(outside[outside > 0])
    return Figures(values * _sector_norm(noise, order) * _UP, "The simple form needs a vote rate below 1 - 5e-7.")


def kumar_iid(*, p: Floats, noise: Noise, order: float) -> Figures:
    """Ceiling: σ/√(2(1 - p)), for independent coordinates (Kumar et al., 2020)."""
    if not isinstance(noise, Gaussian | Laplace | Cube):
        return _nowhere(p, "It needs independent coordinates: gaussian, laplace or cube noise.")
    if order < 2:
        return _nowhere(p, _FROM_L2_UP)
    return Figures(noise.sigma / np.sqrt(2 * (1 - p)) * _diagonal_norm(noise, order) * _UP)


def kumar_generalized_gaussian(*, p: Floats, noise: Noise, order: float) -> Figures:
    """Ceiling: 4σ·√log(1/(1 - p)), for Gaussian and Laplace noise (Kumar et al., 2020)."""
    if not isinstance(noise, Gaussian | Laplace):
        return _nowhere(p, "It holds for gaussian and laplace noise.")
    if order < 2:
        return _nowhere(p, _FROM_L2_UP)
    surprise = -np.log1p(-p)
    values = np.where(surprise < noise.dimension / 4, 4 * noise.sigma * np.sqrt(surprise), np.nan)
    reason = f"It needs a vote rate below 1 - exp(-d/4), where d = {noise.dimension}."
    return Figures(values * _diagonal_norm(noise, order) * _UP, reason)


def hayes_divergence(*, p: Floats, noise: Noise, order: float) -> Figures:
    """Not a ceiling: the most that a divergence-based certificate gives (Hayes, 2020). It is below Cohen's radius."""
    if not isinstance(noise, Gaussian):
        return _nowhere(p, "It holds for gaussian noise.")
    surprise = np.where(p < 0.75, -special.log1p(-((2 * p - 1) ** 2)), -np.log(4 * p * (1 - p)))
    return Figures(noise.sigma * np.sqrt(surprise / 2) * _sector_norm(noise, order))


CEILINGS = {formula.__name__: formula for formula in (halfspace, wu, wu_simple, kumar_iid, kumar_generalized_gaussian)}


def wu_rx(*, r_x: float, p_inside: float, noise: Noise, order: float) -> float:
    """Ceiling: Proposition 5. The class has under half of the votes beyond `r_x`, and at most `p_inside` within it."""
    p = np.array(max(p_inside, 0.5))
    return r_x * float(cosine_within(2 * p - 1, 2 * (1 - p), noise.dimension)) * _sector_norm(noise, order) * _UP


def wu_rx_simple(*, r_x: float, p_inside: float, noise: Noise, order: float) -> float | None:
    """Ceiling: 5·R_x/√d, which holds only for `p_inside` <= 1 - 5·10⁻⁷."""
    if p_inside > 1 - _SIMPLE_MISS:
        return None
    return 5 * r_x / math.sqrt(noise.dimension) * _sector_norm(noise, order) * _UP


def worst_sector(*, p: float, noise: Noise) -> Sector:
    """The classifier behind `wu`, whose vote rate is exactly p."""
    if not isinstance(noise, SphericalNoise) or noise.dimension < 2:
        raise InputError("The sector is known only for spherical noise in 2 or more dimensions.", field="noise")
    if not 0.5 < p < 1:
        raise InputError(f"The vote rate is {p}, and must be above 0.5 and below 1.", field="p")
    radius, cosine = _best_sector(noise, np.array([p]))
    return Sector(float(radius[0]), float(cosine[0]))


def evaluate(formula: Callable[..., Figures], *, p: ArrayLike, noise: Noise, order: float) -> Figures:
    """A formula at any vote rates. Those outside (1/2, 1) give NaN."""
    rates = np.atleast_1d(np.asarray(p, np.float64))
    usable = (rates > 0.5) & (rates < 1)
    distinct, places = np.unique(rates[usable], return_inverse=True)
    figures = formula(p=distinct, noise=noise, order=order)
    values = np.full(rates.shape, np.nan)
    values[usable] = figures.values[places]
    return Figures(values, figures.reason)


def _nowhere(p: Floats, reason: str) -> Figures:
    return Figures(np.full(p.shape, np.nan), reason)


def _diagonal_norm(noise: Noise, order: float) -> float:
    return float(noise.dimension ** (1 / order - 0.5))


def _sector_norm(noise: Noise, order: float) -> float:
    """The norm of the sector's unit direction: ours to choose for spherical noise (Corollary 3), otherwise unknown."""
    return (min if isinstance(noise, SphericalNoise) else max)(1.0, _diagonal_norm(noise, order))


def _best_sector(noise: Noise, p: Floats) -> tuple[Floats, Floats]:
    unit = replace(cast(Family, noise), sigma=1.0)
    radius, cosine = _sector(noise, p, _best_split(cast(Noise, unit))(np.log(special.ndtri(p))))
    # In few dimensions there can be a second minimum, at the ball of mass p with no sector at all.
    whole = noise.length_passed(1 - p)
    better = whole < radius * cosine
    return np.where(better, whole, radius), np.where(better, 1.0, cosine)


def _sector(noise: Noise, p: Floats, split: Floats) -> tuple[Floats, Floats]:
    """R and cos θ, when the share expit(split) of the misses lies outside the ball and the rest in the sector."""
    outside = (1 - p) * special.expit(split)
    in_sector = (1 - p) * special.expit(-split) / (1 - outside)
    cosine = cosine_within((2 * p - 1 + outside) / (1 - outside), 2 * in_sector, noise.dimension)
    return noise.length_passed(outside), cosine


@lru_cache(maxsize=256)
def _best_split(unit: Noise) -> Callable[[Floats], Floats]:
    def shift(key: Floats, split: Floats) -> Floats:
        radius, cosine = _sector(unit, special.ndtr(np.exp(key)), split)
        return radius * cosine

    scores = [1e-15, 1e-10, 1e-6, 1e-4, 1e-3, *np.geomspace(5e-3, 8, 96 if unit.dimension < 32 else 24)]
    return best_argument(shift, np.log(scores), -55.0, 12.0)

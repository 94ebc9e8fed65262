"""Gaussian noise (Cohen et al., 2019)."""

import math
from dataclasses import dataclass

from smoothcert.theory.noise.gamma_family import GammaFamily
from smoothcert.theory.noise.protocol import Array, Floats, VariateSource
from smoothcert.theory.noise.radial import GammaLengths
from smoothcert.theory.smoothing import gaussian_radius


@dataclass(frozen=True)
class Gaussian(GammaFamily):
    """Certifies the ℓ2 radius σ·Φ⁻¹(p): Cohen et al., Theorem 1, with the runner-up bounded by 1 - p.

    >>> round(Gaussian(sigma=0.5, dimension=3072).radius(0.9, "l2"), 4)
    0.6408
    """

    @property
    def _law(self) -> GammaLengths:
        return GammaLengths(self.dimension, 2, self.sigma * math.sqrt(self.dimension))

    def sample(self, source: VariateSource, rows: int) -> Array:
        noise = source.normal(rows, self.dimension)
        noise *= self.sigma
        return noise

    def certificates(self, p: Floats) -> dict[float, Floats]:
        return {2: gaussian_radius(p_lower=p, sigma=self.sigma)}

    def axis_quantile(self, p: Floats) -> Floats:
        return gaussian_radius(p_lower=p, sigma=self.sigma)  # The worst classifier is a half-space.

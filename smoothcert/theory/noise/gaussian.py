"""Gaussian noise (Cohen et al., 2019)."""

import math
from dataclasses import dataclass

from scipy import special

from smoothcert.theory.noise.protocol import Array, Norm, Source


@dataclass(frozen=True)
class Gaussian:
    sigma: float
    dimension: int

    def sample(self, source: Source, rows: int) -> Array:
        noise = source.normal(rows, self.dimension)
        noise *= self.sigma
        return noise

    def radius(self, p: float, norm: Norm) -> float:
        return self._scale(norm) * float(special.ndtri(p)) * (1 - 1e-14)

    def needed(self, radius: float, norm: Norm) -> float:
        return math.nextafter(float(special.ndtr(radius / self._scale(norm) * (1 + 1e-14))), 2) if radius else 0.5

    def _scale(self, norm: Norm) -> float:
        return self.sigma / math.sqrt(self.dimension) if norm == "linf" else self.sigma

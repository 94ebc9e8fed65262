"""Noise with density proportional to exp(-(‖z‖₂/λ)^k) (Yang et al., 2020)."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np

from smoothcert.theory.noise.gamma_family import GammaFamily
from smoothcert.theory.noise.level_sets import radius_function
from smoothcert.theory.noise.numerics import quantile_function
from smoothcert.theory.noise.protocol import Array, Floats, VariateSource
from smoothcert.theory.noise.radial import GammaLengths, LogGamma, cosine_below, sample_balls


@dataclass(frozen=True)
class Spherical(GammaFamily):
    exponent: float

    @cached_property
    def _law(self) -> GammaLengths:
        # The mean of ‖z‖² must be dσ². λ itself is never formed: it underflows at small exponents.
        mean_square = math.exp(LogGamma(self.dimension / self.exponent).log_moment(2 / self.exponent))
        return GammaLengths(self.dimension, self.exponent, self.sigma * math.sqrt(self.dimension / mean_square))

    @property
    def sampler_error(self) -> float:
        """A ball's, and that of the gamma variate, which the power 1/k enlarges."""
        return 4 * (1 + 1 / self.exponent)

    def sample(self, source: VariateSource, rows: int) -> Array:
        # A mixture of balls. Their gamma variate has a shape above 1, where Gamma(d/k) would underflow for k >> d.
        law = self._law
        radius = law.unit * (source.gamma(law.shape + 1, rows) / law.shape) ** (1 / self.exponent)
        return sample_balls(source, rows, self.dimension, radius)

    def certificates(self, p: Floats) -> dict[float, Floats]:
        return {2: self._law.unit * radius_function(self.dimension, self.exponent)(p)}

    def axis_quantile(self, p: Floats) -> Floats:
        return self._law.unit / math.sqrt(self.dimension) * _coordinate_quantile(self.dimension, self.exponent)(p)


@lru_cache(maxsize=256)
def _coordinate_quantile(dimension: int, exponent: float) -> Callable[[Floats], Floats]:
    law = LogGamma(dimension / exponent)

    def tail(value: Floats) -> Floats:
        cosine = -value / math.sqrt(dimension)
        return law.mean(lambda x, case: cosine_below(cosine[case] * np.exp(-x / exponent), dimension), len(value))

    return quantile_function(tail)

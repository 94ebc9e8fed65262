"""Noise that is uniform in an ℓ2 ball (Yang et al., 2020)."""

import math
from dataclasses import dataclass

import numpy as np
from scipy import special

from smoothcert.theory.noise.family import Family
from smoothcert.theory.noise.protocol import Array, Floats, VariateSource
from smoothcert.theory.noise.radial import cosine_within, sample_balls


@dataclass(frozen=True)
class Ball(Family):
    """Certifies the shift e that moves p - 1/2 of the ball's mass, which is the mass with |z₁| < e/2.

    >>> round(Ball(sigma=1, dimension=784).radius(0.9, "l2"), 4)
    1.0497
    """

    rounding = 1e-10

    @property
    def longest(self) -> float:
        return self.sigma * math.sqrt(self.dimension + 2)

    @property
    def sampler_error(self) -> float:
        """The rounding of the norm adds to that of each normal variate."""
        return 4

    def sample(self, source: VariateSource, rows: int) -> Array:
        return sample_balls(source, rows, self.dimension, self.longest)

    def certificates(self, p: Floats) -> dict[float, Floats]:
        return {2: 2 * self.longest * np.sqrt(special.betaincinv(0.5, (self.dimension + 1) / 2, p - 0.5))}

    def length_passed(self, mass: Floats) -> Floats:
        return self.longest * np.exp(np.log1p(-mass) / self.dimension)

    def axis_quantile(self, p: Floats) -> Floats:
        return self.longest * cosine_within(2 * p - 1, 2 * (1 - p), self.dimension + 2)

    def diagonal_quantile(self, p: Floats) -> Floats:
        return self.axis_quantile(p)

    def mass_outside(self, length: float) -> float:
        return -math.expm1(self.dimension * math.log(min(length / self.longest, 1)))

    def lengths(self, rng: np.random.Generator, rows: int) -> Floats:
        return self.length_passed(rng.random(rows))

    def lengths_outside(self, rng: np.random.Generator, rows: int, length: float) -> Floats:
        return self.length_passed(self.mass_outside(length) * rng.random(rows))

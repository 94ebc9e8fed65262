"""What Gaussian and spherical noise share: a uniform direction, and a length whose power is a gamma variate."""

import math
from abc import abstractmethod

import numpy as np

from smoothcert.theory.noise.family import Family
from smoothcert.theory.noise.protocol import Floats
from smoothcert.theory.noise.radial import GammaLengths


class GammaFamily(Family):
    longest = math.inf

    @property
    @abstractmethod
    def _law(self) -> GammaLengths: ...

    @abstractmethod
    def axis_quantile(self, p: Floats) -> Floats: ...

    def length_passed(self, mass: Floats) -> Floats:
        return self._law.passed(mass)

    def diagonal_quantile(self, p: Floats) -> Floats:
        return self.axis_quantile(p)

    def mass_outside(self, length: float) -> float:
        return self._law.mass_outside(length)

    def lengths(self, rng: np.random.Generator, rows: int) -> Floats:
        return self._law.draw(rng, rows)

    def lengths_outside(self, rng: np.random.Generator, rows: int, length: float) -> Floats:
        return self._law.draw_outside(rng, rows, length)

"""The two parts of spherical noise: a uniform direction, and a length whose power has a gamma law."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import special

from smoothcert.theory.noise.numerics import Cases, integrate
from smoothcert.theory.noise.protocol import Array, Floats, VariateSource


def sample_balls(source: VariateSource, rows: int, dimension: int, radius: Array) -> Array:
    """Uniform draws from the ℓ2 ball whose `radius` is a number, or a column with one for each row.

    They are the first d coordinates of a direction in d + 2.
    """
    noise = source.normal(rows, dimension)
    noise *= radius / ((noise * noise).sum(1)[:, None] + 2 * source.gamma(1.0, rows)) ** 0.5
    return noise


def cosine_below(cosine: Floats, dimension: int) -> Floats:
    """P(⟨v, u⟩ <= cosine) for a uniform direction v in at least two dimensions (Wu's supplement, Lemma 1)."""
    cap = special.betaincc(0.5, (dimension - 1) / 2, np.minimum(cosine * cosine, 1)) / 2
    return np.asarray(np.where(cosine < 0, cap, 1 - cap))


def cosine_within(inside: Floats, outside: Floats, dimension: int) -> Floats:
    """The c with P(|⟨v, u⟩| < c) = `inside`. Both it and 1 - `inside` are given, so that neither loses digits."""
    inside, outside = np.asarray(inside), np.asarray(outside)
    square, small = np.empty(inside.shape), inside < 0.5
    square[small] = special.betaincinv(0.5, (dimension - 1) / 2, inside[small])
    square[~small] = special.betainccinv(0.5, (dimension - 1) / 2, outside[~small])
    return np.sqrt(square)


def _excess(x: Floats) -> Floats:
    """e^x - 1 - x, without cancelling."""
    series = x * x / 2 * (1 + x / 3 * (1 + x / 4 * (1 + x / 5 * (1 + x / 6 * (1 + x / 7)))))
    return np.where(np.abs(x) < 0.01, series, np.expm1(x) - x)


@dataclass(frozen=True)
class LogGamma:
    """The law of x = log(u / shape) for u ~ Gamma(shape), which floats resolve at any shape."""

    shape: float

    @cached_property
    def edges(self) -> Floats:
        """Panels that leave out less than e^-72 on each side (Chernoff's bound)."""
        scores = np.arange(3.0, 13.0, 3.0)
        level = np.tile(scores**2 / 2 / self.shape, (2, 1))
        reach = np.sqrt(2 * level[0]) + level[0]
        x = np.stack([-reach, np.log1p(reach)])
        for _ in range(4):
            x -= (_excess(x) - level) / np.expm1(x)
        return np.sort(np.append(x, 0.0))

    @cached_property
    def _mass(self) -> float:
        return float(integrate(lambda x, _: np.exp(-self.shape * _excess(x)), self.edges, 1)[0])

    def log_density(self, x: Floats) -> Floats:
        return -self.shape * _excess(x) - math.log(self._mass)

    def mean(self, function: Callable[[Floats, Cases], Floats], cases: int) -> Floats:
        """For each case, the expectation of `function(x, case)`."""
        return integrate(lambda x, case: np.exp(self.log_density(x)) * function(x, case), self.edges, cases)

    def log_moment(self, power: float) -> float:
        """log E e^(power·x), for power > -shape: log Γ(shape + power) / (Γ(shape)·shape^power)."""

        def stirling(a: float) -> float:
            if a < 100:
                return math.lgamma(a) - (a - 0.5) * math.log(a) + a - math.log(2 * math.pi) / 2
            return 1 / (12 * a) - 1 / (360 * a**3) + 1 / (1260 * a**5)

        moved = self.shape + power
        return (moved - 0.5) * math.log1p(power / self.shape) - power + stirling(moved) - stirling(self.shape)


@dataclass(frozen=True)
class GammaLengths:
    """The law of r = unit·(u / shape)^(1/exponent), for u ~ Gamma(shape = dimension / exponent)."""

    dimension: int
    exponent: float
    unit: float

    @property
    def shape(self) -> float:
        return self.dimension / self.exponent

    def _length(self, u: Floats) -> Floats:
        return np.asarray(self.unit * (u / self.shape) ** (1 / self.exponent))

    def _log_level(self, length: float) -> float:
        return math.log(self.shape) + self.exponent * math.log(length / self.unit)

    def passed(self, mass: Floats) -> Floats:
        return self._length(special.gammainccinv(self.shape, mass))

    def mass_outside(self, length: float) -> float:
        log_level = self._log_level(length)
        if log_level < -700:  # the level underflows, and the series has one term
            return -math.expm1(self.shape * log_level - math.lgamma(self.shape + 1))
        return float(special.gammaincc(self.shape, math.exp(min(log_level, 700))))

    def draw(self, rng: np.random.Generator, rows: int) -> Floats:
        return self._length(rng.standard_gamma(self.shape + 1, rows)) * rng.power(self.dimension, rows)

    def draw_outside(self, rng: np.random.Generator, rows: int, length: float) -> Floats:
        mass = self.mass_outside(length)
        if mass > 1e-4:
            return self.passed(mass * (1 - rng.random(rows)))
        # The mass underflows soon after, so reject from an exponential. With u = u₀(1 + y), y has the
        # density (1 + y)^(shape - 1)·e^(-u₀y), and u₀ is past the mode. Only 1/u₀ is used: u₀ can overflow.
        inverse, slope = math.exp(-self._log_level(length)), max(self.shape - 1, 0)
        kept = np.empty(0)
        while len(kept) < rows:
            y = rng.standard_exponential(2 * rows) * inverse / (1 - slope * inverse)
            kept = np.append(kept, y[rng.standard_exponential(2 * rows) >= slope * y - (self.shape - 1) * np.log1p(y)])
        return length * np.exp(np.log1p(kept[:rows]) / self.exponent)

"""The exact ℓ2 certificate for the density exp(-‖z‖^k), by level sets (Yang et al., 2020).

Against a shift of length e, the worst classifier loses exactly where the shifted density is more than e^m
times the centred one. Its boundary joins the points at distance a from the new centre and b from the old,
with b^k = a^k + m. Given one distance, the other is a matter of the angle, whose law is known; that leaves
one integral, over a. Lengths are in units of (d/k)^(1/k), in which a = e^(x/k) for x ~ LogGamma(d/k).
"""

import math
from collections.abc import Callable
from functools import lru_cache

import numpy as np

from smoothcert.theory.noise.numerics import TABLE_MARGIN, Cases, integrate, tabulate
from smoothcert.theory.noise.protocol import Floats
from smoothcert.theory.noise.radial import LogGamma, cosine_below


class LevelSets:
    def __init__(self, dimension: int, exponent: float) -> None:
        self.dimension, self.exponent = dimension, exponent
        self.law = LogGamma(dimension / exponent)

    def _boundary(self, x: Floats, log_m: Floats) -> tuple[Floats, Floats, Floats]:
        """a, b² - a² and k·log(b/a)."""
        rise = np.logaddexp(0, log_m - math.log(self.law.shape) - x)
        gap = -np.exp(2 * (x + rise) / self.exponent) * np.expm1(-2 * rise / self.exponent)
        return np.exp(x / self.exponent), gap, rise

    def kept_after(self, shift: Floats, log_m: Floats) -> Floats:
        """The worst classifier's vote rate at the shifted centre."""

        def share(x: Floats, case: Cases) -> Floats:
            a, gap, _ = self._boundary(x, log_m[case])
            return cosine_below((gap - shift[case] ** 2) / (2 * a * shift[case]), self.dimension)

        return self.law.mean(share, len(shift))

    def missed_before(self, shift: Floats, log_m: Floats) -> Floats:
        """One less its vote rate at the centre."""

        def density(x: Floats, case: Cases) -> Floats:
            _, gap, rise = self._boundary(x, log_m[case])
            b = np.exp((x + rise) / self.exponent)
            share = cosine_below(-(gap + shift[case] ** 2) / (2 * b * shift[case]), self.dimension)
            return np.asarray(np.exp(self.law.log_density(x + rise) - rise) * share)

        return integrate(density, self.law.edges, len(shift))

    def tie(self, log_m: Floats) -> tuple[Floats, Floats]:
        """For each threshold, the shift at which its classifier ties, and the miss rate that certifies that shift."""
        from scipy.optimize import elementwise

        def lead(log_shift: Floats, log_m: Floats) -> Floats:
            return self.kept_after(np.exp(log_shift.ravel()), log_m.ravel()).reshape(log_m.shape) - 0.5

        # Where the boundary is at a right angle for the median length, about half the mass is on each side.
        median = math.log(0.5) / self.law.shape if self.law.shape < 1 else 0.0
        guess = np.log(self._boundary(np.array(median), log_m)[1] + 1e-24) / 2
        bracket = elementwise.bracket_root(lead, guess - 0.05, guess + 0.05, args=(log_m,)).bracket
        root = elementwise.find_root(lead, bracket, args=(log_m,), tolerances={"xatol": 1e-7, "xrtol": 0})
        shift = np.exp(root.x)
        # By Lagrangian duality this correction makes the miss rate safe whether or not the root is exact.
        return shift, self.missed_before(shift, log_m) + np.exp(-np.exp(log_m)) * root.f_x

    def peak(self) -> float:
        """The density of one coordinate at 0."""
        half = LogGamma((self.dimension - 1) / 2)
        on_sphere = math.exp(half.log_moment(0.5)) * math.sqrt(half.shape / math.pi)
        return on_sphere * math.exp(self.law.log_moment(-1 / self.exponent))


@lru_cache(maxsize=256)
def radius_function(dimension: int, exponent: float) -> Callable[[Floats], Floats]:
    """p -> the certified ℓ2 radius, rounded down, in units of (d/k)^(1/k)."""
    sets = LevelSets(dimension, exponent)
    # The miss rate is below e^-m / 2, so m = 37 passes the last float below p = 1. For Gaussian noise m = z²/2.
    upper = np.log(np.linspace(0.6, math.sqrt(2 * 37), 9) ** 2 / 2)
    lower = upper[0] + (2 + exponent / dimension) * np.log(np.geomspace(2e-3, 1, 5, endpoint=False))
    table = tabulate(sets.tie, np.concatenate([lower, upper]))
    peak, first = sets.peak(), float(table.at(np.array(0.5)))

    def radius(p: Floats) -> Floats:
        # A shift e moves at most e·peak of the mass, which certifies what lies below the first knot.
        tabulated = table.at(p)
        return np.where(tabulated > first, tabulated, np.minimum((p - 0.5) / peak, first)) * (1 - TABLE_MARGIN)

    return radius

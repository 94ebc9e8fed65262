"""Integrals, minima and tables for the laws that have no closed form. Each works on many cases at once."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import special

from smoothcert.theory.noise.protocol import Floats

Cases = NDArray[np.intp]

TABLE_MARGIN = 4e-7
"""The relative amount by which a table's value is moved to its safe side."""
_TABLE_TOLERANCE = 1e-7
_INTEGRAL_TOLERANCE = 3e-12
_MOST_HALVINGS = 50
_MOST_KNOTS = 20_000


# Clenshaw-Curtis. It has nodes at a panel's ends, so a kink cannot hide there. The error is judged by several of
# the highest Chebyshev coefficients, since the difference of two rules vanishes by chance too often.
_NODES = (np.polynomial.chebyshev.chebpts2(33) + 1) / 2
_COEFFICIENTS = np.linalg.inv(np.polynomial.chebyshev.chebvander(2 * _NODES - 1, 32))
_WEIGHTS = (1 / (1 - np.arange(0, 33, 2) ** 2)) @ _COEFFICIENTS[::2]


def integrate(function: Callable[[Floats, Cases], Floats], edges: Floats, cases: int) -> Floats:
    """For each case, the integral of a positive `function(x, case)` over `edges`, to about 12 digits.

    Panels that a polynomial does not fit are halved.
    """
    case = np.repeat(np.arange(cases), len(edges) - 1)
    start, width = np.tile(edges[:-1], cases), np.tile(np.diff(edges), cases)
    total = np.zeros(cases)
    for _ in range(_MOST_HALVINGS):
        values = function(start[:, None] + width[:, None] * _NODES, case[:, None]) * width[:, None]
        part, error = values @ _WEIGHTS, np.abs(values @ _COEFFICIENTS[-6:].T).max(1)
        size = total + np.bincount(case, part, cases)
        rough = error > _INTEGRAL_TOLERANCE * size[case] + 1e-40
        total += np.bincount(case[~rough], part[~rough], cases)
        if not rough.any():
            return total
        start, half = start[rough], width[rough] / 2
        case, start, width = np.tile(case[rough], 2), np.concatenate([start, start + half]), np.tile(half, 2)
    raise ArithmeticError("An integral did not converge.")


def best_argument(
    objective: Callable[[Floats, Floats], Floats], keys: Floats, low: float, high: float
) -> Callable[[Floats], Floats]:
    """key -> the x at which `objective(key, x)` is least, for a bound that is valid at every x.

    It is found by golden section at the rising `keys` and interpolated between them. An inexact x costs
    a little tightness, to second order, and never validity.
    """
    from scipy.interpolate import PchipInterpolator

    ratio = (math.sqrt(5) - 1) / 2
    near, far = np.full(len(keys), low), np.full(len(keys), high)
    best = far - ratio * (far - near)
    least = objective(keys, best)
    for _ in range(math.ceil(math.log(3e-3 / (high - low), ratio))):
        trial = near + ratio * (far - near)
        value = objective(keys, trial)
        better = value < least
        near, far = np.where(better, best, trial), np.where(better, far, near)
        best, least = np.where(better, trial, best), np.minimum(value, least)
    argument = PchipInterpolator(keys, best)
    return lambda key: argument(np.clip(key, keys[0], keys[-1]))


@dataclass(frozen=True)
class RateTable:
    """A length that rises from 0 with the vote rate p, as a spline of log(length / z) over z = Φ⁻¹(p)."""

    spline: Callable[[Floats], Floats]
    first: float
    last: float

    def at(self, p: Floats) -> Floats:
        """Good to well within TABLE_MARGIN between the first and last knots, and constant outside them."""
        z = np.minimum(np.maximum(special.ndtri(p), self.first), self.last)
        return np.asarray(z * np.exp(self.spline(z)))


def tabulate(curve: Callable[[Floats], tuple[Floats, Floats]], knots: Floats) -> RateTable:
    """The table of `curve`, which maps a rising parameter to (length, 1 - p).

    Each interval is tested at its middle against the curve itself and halved until the spline passes.
    The tested points then join the knots, which leaves the spline about 16 times better than the test.
    Since one point can pass by chance, an interval is also tested wherever a quintic spline differs.
    """
    from scipy.interpolate import CubicSpline, make_interp_spline

    def points(parameter: Floats) -> Floats:
        length, miss = curve(parameter)
        z = -special.ndtri(miss)
        return np.stack([parameter, z, np.log(length / z)])

    known = points(knots)
    untested = np.arange(len(knots) - 1)
    while untested.size:
        if known.shape[1] > _MOST_KNOTS:
            raise ArithmeticError("A table did not converge.")
        middle = points((known[0, untested] + known[0, untested + 1]) / 2)
        error = np.abs(CubicSpline(known[1], known[2])(middle[1]) - middle[2])
        known = np.insert(known, untested + 1, middle, axis=1)
        failed = (untested + np.arange(len(untested)))[~(error < _TABLE_TOLERANCE)]
        between = (known[1, :-1] + known[1, 1:]) / 2
        doubt = np.abs(CubicSpline(*known[1:])(between) - make_interp_spline(*known[1:], k=5)(between))
        untested = np.unique(np.concatenate([failed, failed + 1, np.flatnonzero(doubt > _TABLE_TOLERANCE / 4)]))
    return RateTable(CubicSpline(known[1], known[2]), float(known[1, 0]), float(known[1, -1]))


def quantile_function(tail: Callable[[Floats], Floats]) -> Callable[[Floats], Floats]:
    """p -> the p-quantile, rounded up, of a symmetric unimodal law of about unit scale with P(X > x) = `tail(x)`."""
    low, high, top = 0.0, math.inf, 9.0
    while not 1e-24 < (mass := tail(np.array([top]))[0]) < 1e-16:  # just past the last float below p = 1
        low, high = (top, high) if mass >= 1e-16 else (low, top)
        top = min(2 * top, (low + high) / 2)
    knots = np.concatenate([np.geomspace(2e-3, top / 16, 6, endpoint=False), np.linspace(top / 16, top, 16)])
    table = tabulate(lambda x: (x, tail(x)), knots)
    first = float(special.ndtr(table.first)) - 0.5
    # The quantile is convex in p, so below the first knot it lies under the chord.
    return lambda p: table.at(p) * np.minimum((p - 0.5) / first, 1) * (1 + TABLE_MARGIN)

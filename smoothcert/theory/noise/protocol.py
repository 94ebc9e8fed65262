"""What every noise family offers, and the random numbers it is built from."""

import math
from typing import Any, Protocol, runtime_checkable

import numpy as np
from numpy.typing import ArrayLike, NDArray

from smoothcert.vocabulary import Norm

ORDERS: dict[Norm, float] = {"l1": 1.0, "l2": 2.0, "linf": math.inf}

# A float64 NumPy array on the CPU, a torch tensor on a GPU. Families use only what both have:
# arithmetic operators (in place too), indexing, `abs()` and `.sum(axis)`.
Array = Any
Floats = NDArray[np.float64]


class VariateSource(Protocol):
    """Fresh standard variates of a given shape, on one device, in float64 and from 53 random bits or more."""

    def normal(self, rows: int, columns: int) -> Array: ...

    def laplace(self, rows: int, columns: int) -> Array:
        """Density exp(-|z|) / 2."""

    def uniform(self, rows: int, columns: int) -> Array:
        """On (-1, 1), symmetric about 0."""

    def gamma(self, shape: float, rows: int) -> Array:
        """A column of Gamma(shape) variates. The families ask only for shapes of 1 or more."""


class Noise(Protocol):
    """A smoothing distribution in `dimension` coordinates, each with standard deviation `sigma`."""

    @property
    def sigma(self) -> float: ...

    @property
    def dimension(self) -> int: ...

    @property
    def sampler_error(self) -> float:
        """A bound on the rounding in `sample`, as a multiple of the bound for Gaussian noise (see `grid`)."""

    def __hash__(self) -> int: ...

    def sample(self, source: VariateSource, rows: int) -> Array:
        """Independent draws, of shape (rows, dimension)."""

    def radius(self, p: float, norm: Norm) -> float:
        """Certificate: a class whose vote rate is at least p > 1/2 wins within this distance. Rounded down."""

    def needed(self, radius: float, norm: Norm) -> float:
        """The vote rate above which `radius` is certified, rounded up; 1 or more where none is enough."""

    def radii(self, p: ArrayLike, order: float) -> Floats:
        """`radius` for many vote rates, in the norm ℓ`order`, for any order from 1 to infinity."""

    def rate_for(self, radius: float, order: float) -> float:
        """`needed` in the norm ℓ`order`."""

    def length_passed(self, mass: Floats) -> Floats:
        """The law of the norm: a length that ‖z‖₂ passes with probability at most `mass` <= 1/2.

        Exact for spherical families, and a safe bound for the others.
        """

    def axis_quantile(self, p: Floats) -> Floats:
        """The p-quantile of one coordinate, for 1/2 < p < 1."""

    def diagonal_quantile(self, p: Floats) -> Floats:
        """The p-quantile of ⟨z, u⟩ for u = (1, ..., 1)/√d, for 1/2 < p < 1."""


@runtime_checkable
class SphericalNoise(Noise, Protocol):
    """Noise whose density depends on ‖z‖₂ alone: a random length, in a uniform direction."""

    @property
    def longest(self) -> float:
        """The length that no draw passes; infinite for most families."""

    def mass_outside(self, length: float) -> float:
        """P(‖z‖₂ > length), which is 1 - Ψ."""

    def lengths(self, rng: np.random.Generator, rows: int) -> Floats:
        """Independent draws of ‖z‖₂."""

    def lengths_outside(self, rng: np.random.Generator, rows: int, length: float) -> Floats:
        """Independent draws of ‖z‖₂ given that it passes `length`, however rare that is."""

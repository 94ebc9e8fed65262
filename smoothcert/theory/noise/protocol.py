"""What every noise family offers, and the random numbers it is built from."""

from typing import Any, Literal, Protocol

Norm = Literal["l1", "l2", "linf"]

# A float NumPy array on the CPU, a torch tensor on a GPU. Families use only what both have:
# arithmetic operators (in place too), indexing, `abs()` and `.sum(axis)`.
Array = Any


class Source(Protocol):
    """Fresh standard variates of a given shape, on one device, each with its tails intact."""

    def normal(self, rows: int, columns: int) -> Array: ...

    def laplace(self, rows: int, columns: int) -> Array:
        """Density exp(-|z|) / 2."""

    def uniform(self, rows: int, columns: int) -> Array:
        """On (-1, 1), symmetric about 0."""

    def gamma(self, shape: float, rows: int) -> Array:
        """A float64 column of Gamma(shape) variates."""


class Noise(Protocol):
    """A smoothing distribution in `dimension` coordinates, each with standard deviation `sigma`."""

    @property
    def sigma(self) -> float: ...

    @property
    def dimension(self) -> int: ...

    def sample(self, source: Source, rows: int) -> Array:
        """Independent draws, of shape (rows, dimension)."""

    def radius(self, p: float, norm: Norm) -> float:
        """Certificate: a class whose vote rate is at least p > 1/2 wins within this distance. Rounded down."""

    def needed(self, radius: float, norm: Norm) -> float:
        """The vote rate above which `radius` is certified, rounded up; 1 or more where none is enough."""

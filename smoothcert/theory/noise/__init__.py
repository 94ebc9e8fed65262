"""The noise families."""

from smoothcert.theory.noise.gaussian import Gaussian
from smoothcert.theory.noise.protocol import Noise, Norm, Source

__all__ = ["Noise", "Norm", "Source", "make_noise"]


def make_noise(name: str, *, sigma: float, dimension: int, exponent: float | None = None) -> Noise:
    """The family called `name`."""
    return {"gaussian": Gaussian}[name](sigma, dimension)

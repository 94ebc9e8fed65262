"""What makes a certificate hold in floating point: a grid for the noisy input, and an allowance on the vote rate.

A rounded sum x + δ lies on a lattice that depends on x, so a model could read x through the noise (Voráček and Hein,
2023). The model is therefore shown x + δ rounded to a grid that does not depend on x, and the theorems apply to the
model after that rounding. What is left is the small chance that our arithmetic picks another cell of the grid than
exact arithmetic would. docs/floating-point.md derives the bound on it.
"""

import math

from smoothcert.theory.noise.protocol import Noise

CELL_ERROR = 2.0**-45
"""Times σ over the step: the most probability that one coordinate of Gaussian noise lands in a wrong cell."""
COARSEST_STEP = 2.0**-8
"""As a share of σ."""


def grid_step(noise: Noise) -> float:
    """The grid's step: a power of two, at most σ/256.

    It is finer in few dimensions, where one coordinate can decide a class and there are few errors to add up.

    >>> from smoothcert.theory.noise import make_noise
    >>> [1 / grid_step(make_noise("gaussian", sigma=0.25, dimension=d)) for d in (2, 3072, 150528)]
    [262144.0, 4096.0, 1024.0]
    """
    share = min(max(noise.dimension * 2.0**-21, 2.0**-16), COARSEST_STEP)
    return math.ldexp(0.5, math.frexp(noise.sigma * share)[1])


def rounding_allowance(noise: Noise, step: float | None = None) -> float:
    """What is taken off a lower bound on the vote rate before it gives a radius.

    A vote rate under our sampler is within ε of that under exact noise, where ε sums the chance of a wrong cell over
    the coordinates. It is paid twice: at the input that is certified, and at the perturbed input that is predicted.
    `step` is the grid's, if it is not the one that `grid_step` gives.

    >>> from smoothcert.theory.noise import make_noise
    >>> f"{rounding_allowance(make_noise('gaussian', sigma=0.25, dimension=3072)):.1e}"
    '1.8e-07'
    """
    return 2 * noise.dimension * noise.sampler_error * CELL_ERROR * noise.sigma / (step or grid_step(noise))

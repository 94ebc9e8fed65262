"""Stopping rules: how many draws an input gets, and what its counts then certify."""

from functools import lru_cache
from typing import Literal

from smoothcert.theory.noise import Noise
from smoothcert.theory.noise.grid import rounding_allowance
from smoothcert.theory.stopping.fixed import FixedRule
from smoothcert.theory.stopping.protocol import GuidedCounts, Look, Rule, Schedule, Stopped, Verdict
from smoothcert.theory.stopping.radii import RadiiRule
from smoothcert.theory.stopping.reach import check_reach, check_request, largest_radius
from smoothcert.theory.stopping.tolerance import DEFAULT_TOLERANCE, ToleranceRule
from smoothcert.theory.stopping.wagers import may_guide
from smoothcert.vocabulary import Norm

__all__ = [
    "DEFAULT_TOLERANCE",
    "GuidedCounts",
    "Look",
    "Rule",
    "Schedule",
    "Stopped",
    "Verdict",
    "check_request",
    "largest_radius",
    "make_rule",
]


@lru_cache(maxsize=64)
def make_rule(
    noise: Noise,
    *,
    norm: Norm,
    n: int,
    n0: int,
    alpha: float,
    stopping: Literal["adaptive", "fixed"],
    radii: tuple[float, ...] | None,
    tolerance: float | None,
    allowance: float | None = None,
    guided: bool = False,
) -> Rule:
    """The rule of one job. Raises InputError if n cannot reach what is asked.

    `allowance` is that of this noise's sampler, unless a recorded one is given to check a result. With `guided`,
    a rule with radii lets guided draws take over where the noise allows it.
    """
    allowance = rounding_allowance(noise) if allowance is None else allowance
    check_reach(noise, norm=norm, n=n, alpha=alpha, allowance=allowance, radii=radii)
    if stopping == "fixed":
        return FixedRule(noise, norm=norm, n=n, n0=n0, alpha=alpha, allowance=allowance)
    if radii is not None:
        guided = guided and may_guide(noise)
        return RadiiRule(noise, norm=norm, n=n, n0=n0, alpha=alpha, allowance=allowance, radii=radii, guided=guided)
    tolerance = tolerance or DEFAULT_TOLERANCE
    return ToleranceRule(noise, norm=norm, n=n, n0=n0, alpha=alpha, allowance=allowance, tolerance=tolerance)

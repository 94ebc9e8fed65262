"""The search for Wu's R_x: a length of noise beyond which a class has under half of the votes.

Lengths rise from the median until one passes, and bisection then closes in from above. Every test takes fresh
draws, so choosing a length from earlier tests costs nothing; a union bound pays for their number. A third of
alpha goes to the tests, and a third to each of two upper bounds on the vote rate inside R_x.
"""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from smoothcert.theory.confidence import upper_bound
from smoothcert.theory.noise import SphericalNoise

_BISECTIONS = 9
_GLANCE = 48


def most_tests(reach: float) -> int:
    """The most lengths that a search up to `reach` times the median can test."""
    return math.ceil(math.log2(reach)) + 1 + _BISECTIONS


@dataclass(frozen=True)
class TailSearch:
    """It keeps no state: `passed` holds the outcome of each test so far."""

    noise: SphericalNoise
    alpha: float
    draws: int
    reach: float

    @cached_property
    def lengths(self) -> list[float]:
        """The rising lengths, each at most twice the one before."""
        median = float(self.noise.length_passed(np.array(0.5)))
        steps = most_tests(self.reach) - _BISECTIONS
        return [float(length) for length in np.geomspace(median, min(median * self.reach, self.noise.longest), steps)]

    def next_length(self, passed: list[bool]) -> float | None:
        """The length to test next, or None when the search is over."""
        lengths = self.lengths
        if True not in passed:
            return lengths[len(passed)] if len(passed) < len(lengths) else None
        first = passed.index(True)
        if first == 0 or len(passed) > first + _BISECTIONS:
            return None
        return math.sqrt(math.prod(self._bracket(passed)))

    def found(self, passed: list[bool]) -> float | None:
        """The shortest length that passed."""
        return self._bracket(passed)[1] if True in passed else None

    def _bracket(self, passed: list[bool]) -> tuple[float, float]:
        first = passed.index(True)
        low, high = self.lengths[max(first - 1, 0)], self.lengths[first]
        for outcome in passed[first + 1 :]:
            middle = math.sqrt(low * high)
            low, high = (low, middle) if outcome else (middle, high)
        return low, high

    def decide(self, *, votes: int, draws: int) -> bool | None:
        """Whether these draws show that the class has under half of the votes; None if the test goes on.

        The first look can only give up, which never harms the guarantee.
        """
        if draws == self.draws:
            return bool(upper_bound(votes=votes, draws=draws, alpha=self.alpha / 3 / most_tests(self.reach)) < 0.5)
        return False if draws == _GLANCE and votes > 0.6 * draws else None

    def next_look(self, draws: int) -> int:
        return _GLANCE if draws < _GLANCE else self.draws

    def inside_upper(self, r_x: float, *, inside_votes: int, votes: int, draws: int) -> float:
        """The upper bound on the vote rate within `r_x`: from draws made there, or as p/Ψ from the plain draws."""
        direct = upper_bound(votes=inside_votes, draws=self.draws, alpha=self.alpha / 3)
        plain = upper_bound(votes=votes, draws=draws, alpha=self.alpha / 3)
        return float(min(direct, plain / (1 - self.noise.mass_outside(r_x))))

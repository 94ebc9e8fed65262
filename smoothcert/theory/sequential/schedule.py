"""All that a reader needs to check a gate's verdict from its counts. It needs no NumPy, so schemas can hold it."""

from bisect import bisect_left
from dataclasses import dataclass
from typing import Literal

Ending = Literal["settled", "inputs", "draws"]
"""Why a gate ended: it knew, or one of these ran out."""

OTHER_SCORES = (0.0, 1.0)
"""For a pass and for a fail, where a test ends with so many misses that its scores are not listed."""


@dataclass(frozen=True)
class Stops:
    """When to stop drawing for one input. A miss is a draw that does not vote for the input's label."""

    looks: tuple[int, ...]
    """The rising totals of draws at which it can stop."""
    going_on: tuple[tuple[int, int], ...] = ()
    """For each look but the last: the fewest and the most misses with which it goes on."""

    def next_look(self, draws: int, misses: int) -> int:
        """The total of draws to reach next, which is `draws` itself at a stop.

        >>> stops = Stops(looks=(4, 10), going_on=((1, 2),))
        >>> stops.next_look(0, 0), stops.next_look(4, 0), stops.next_look(4, 2), stops.next_look(10, 5)
        (4, 4, 10, 10)
        """
        place = bisect_left(self.looks, draws)
        if self.looks[place] > draws or place == len(self.going_on):
            return self.looks[place]
        fewest, most = self.going_on[place]
        return self.looks[place + 1] if fewest <= misses <= most else draws


@dataclass(frozen=True)
class ScoredTest:
    """A short test of one input, which ends in a score for each of the two bets."""

    first: int
    """The place, in the random order, of the first input that gets this test."""
    funds: float
    """The share of the wealth that first joins the bet there, and so loses nothing to earlier, cruder tests."""
    stops: Stops
    scores: tuple[tuple[int, int, float, float], ...]
    """For a stop: its draws, its misses, its score for a pass, and its score for a fail."""


@dataclass(frozen=True)
class GateSchedule:
    """Which test an input gets follows from the inputs before it. All else is fixed before the first draw."""

    vote_rate: float
    """An input is robust if its label's rate is above this. It includes the allowance for floating point."""
    inputs: int
    """How many the gate could take."""
    alpha: float
    """The most that an input on the other side adds to a bound: as its mean score, or its chance in the recount."""
    least_score: float
    stakes: tuple[float, ...]
    """The shares of its wealth that each of several equally funded bettors stakes on every input."""
    bet_risk: float
    """The most probability that a bet wins falsely."""
    tests: tuple[ScoredTest, ...]
    """Those that were reached."""
    recount_looks: tuple[int, ...]
    """The totals of draws at which an input can be proved robust, or not robust."""
    recount_risk: float
    """The most probability that the count of such proofs gives a false bound."""

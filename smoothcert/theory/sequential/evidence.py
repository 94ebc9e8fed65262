"""What a gate's counts show about the robust share. Both bounds hold at every moment at once, so any stop is fair."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import special

from smoothcert.theory.confidence import lower_bound
from smoothcert.theory.gate import Decision
from smoothcert.theory.noise.protocol import Floats
from smoothcert.theory.sequential.schedule import OTHER_SCORES, GateSchedule, ScoredTest
from smoothcert.vocabulary import GateVerdict

_HALVINGS = 30


class Visit(NamedTuple):
    """An input's counts so far. Its first visit is its test; later ones are the recount's, and add to those draws."""

    place: int
    """In the random order."""
    draws: int
    votes: int


def scores_of(test: ScoredTest, visits: Sequence[Visit]) -> Floats:
    """Two rows: for a pass, and for a fail."""
    listed = {score[:2]: score[2:] for score in test.scores}
    return np.array([listed.get((draws, draws - votes), OTHER_SCORES) for _, draws, votes in visits]).reshape(-1, 2).T


class Side(NamedTuple):
    """The case that a share is large: that of the robust inputs for a pass, or that of the others for a fail."""

    schedule: GateSchedule
    scores: Floats
    """Of the inputs in order."""
    proved: NDArray[np.bool_]
    """For each input of the recount."""

    def _mean(self, share: float) -> float:
        """The most that a score's mean, or an input's chance of a proof, can be if the share is at most this."""
        return share + (1 - share) * self.schedule.alpha

    def winnings(self, share: float) -> Floats:
        """After each input, the log of the wealth that bets against "at most `share`" have made of 1.

        Waudby-Smith and Ramdas (2024). If the claim is true no bet is favourable, so by Ville's inequality the wealth
        ever reaches 1/risk with probability at most risk.
        """
        least, stakes = self.schedule.least_score, np.array(self.schedule.stakes)
        returns = (self.scores - least) / (self._mean(share) - least) - 1
        logs = np.log1p(stakes[:, None] * returns).cumsum(axis=1)
        wealth, funds = np.empty_like(logs), np.full((len(stakes), 1), -np.inf)
        for test in (test for test in self.schedule.tests if test.first < len(self.scores)):
            missed = logs[:, test.first - 1, None] if test.first else 0  # The growth before these funds joined.
            funds = np.logaddexp(funds, math.log(test.funds) - missed)
            wealth[:, test.first :] = logs[:, test.first :] + funds
        return np.asarray(np.logaddexp.reduce(wealth, axis=0) - math.log(len(stakes)))

    def proofs_exceed(self, share: float, further: int = 0) -> bool:
        """Whether the recount rules out "at most `share`", or would with `further` proofs."""
        proofs, schedule = int(self.proved.sum()) + further, self.schedule
        return bool(lower_bound(votes=proofs, draws=schedule.inputs, alpha=schedule.recount_risk) >= self._mean(share))

    def exceeds(self, share: float) -> bool:
        won = self.winnings(share).max(initial=0) >= -math.log(self.schedule.bet_risk)
        return bool(won) or self.proofs_exceed(share)

    def bound(self, near: float) -> float:
        """The largest share that `exceeds` rules out, found from the safe side and on the right side of `near`."""
        low, high = (near, 1.0) if self.exceeds(near) else (0.0, near)
        for _ in range(_HALVINGS):
            middle = (low + high) / 2
            low, high = (middle, high) if self.exceeds(middle) else (low, middle)
        return low


class Evidence:
    def __init__(self, schedule: GateSchedule, visits: Sequence[Visit]) -> None:
        """`visits` are the tests of the inputs 0, 1, 2 and so on, and after the last input's, any further ones."""
        self.schedule = schedule
        places, draws, votes = np.array(visits, np.int64).reshape(-1, 3).T
        self.tested = min(len(places), schedule.inputs)
        self.draws, self.votes = np.zeros((2, schedule.inputs), np.int64)
        """Each input's latest counts."""
        np.maximum.at(self.draws, places, draws)
        np.maximum.at(self.votes, places, votes)

        stops = [*(test.first for test in schedule.tests[1:]), self.tested]
        tested = visits[: self.tested]
        scores = np.hstack(
            [scores_of(test, tested[test.first : stop]) for test, stop in zip(schedule.tests, stops, strict=True)]
        )

        # Each look is at a number of draws that was fixed beforehand, and the looks share alpha equally.
        looked = np.isin(draws, schedule.recount_looks)
        places, draws, votes = places[looked], draws[looked], votes[looked]
        level, proved = schedule.alpha / len(schedule.recount_looks), np.zeros((2, schedule.inputs), bool)
        proved[0, places[special.bdtr(draws - votes, draws, 1 - schedule.vote_rate) <= level]] = True
        proved[1, places[special.bdtr(votes, draws, schedule.vote_rate) <= level]] = True
        self.robust, self.other = (Side(schedule, *each) for each in zip(scores, proved, strict=True))

    def verdict(self, min_accuracy: float) -> GateVerdict:
        if self.other.exceeds(1 - min_accuracy):
            return "fail"
        return "pass" if min_accuracy == 0 or self.robust.exceeds(min_accuracy) else "inconclusive"

    def decision(self, min_accuracy: float) -> Decision:
        """Each bound on the robust share is false with probability at most the sum of the schedule's two risks."""
        upper = 1 - self.other.bound(1 - min_accuracy)
        return Decision(self.verdict(min_accuracy), min(self.robust.bound(min_accuracy), upper), upper)

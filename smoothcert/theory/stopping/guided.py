"""When guided draws take over, when to look, and when to give up. Nothing here can make a certificate false.

The constants were chosen on recorded votes of real models. `benchmarks/guided.py` measures what they save and lose.
"""

import math
from collections.abc import Sequence

import numpy as np

from smoothcert.theory.stopping.claims import Claims
from smoothcert.theory.stopping.futility import affordable_shift, allowed_stray
from smoothcert.theory.stopping.protocol import GuidedCounts, Look, Verdict
from smoothcert.theory.stopping.recipe import MASSES, PROPOSALS_A_DRAW, outcome_chances
from smoothcert.theory.stopping.wagers import (
    outcomes,
    scores,
)

_EARLIEST, _LATEST_SHARE = 500, 1 / 8
"""The draws after which guided ones may take over, and the share of n after which they no longer do."""
_STRIDE = 64
_PATIENCE = 1.5
"""A bet needs about this many times the information of a test with one look."""
_CARE = 0.3
"""The power of the blind test's care in giving up, since a bet's own cost already loses the closest runs."""


class GuidedRule:
    """Takes over one radius of an input from a `RadiiRule`, whose `hopeless` counts are by radius and look."""

    no_counts = GuidedCounts(*[(0,) * len(MASSES)] * 3)

    def __init__(self, claims: Claims, hopeless: Sequence[Sequence[int]]) -> None:
        self._claims, self._hopeless, self._schedule = claims, hopeless, claims.schedule
        self._n = claims.schedule.looks[-1]
        self._shifts = affordable_shift(p=np.array(claims.schedule.vote_rates), n=self._n)

    def run_chances(self, look: Look) -> tuple[float, ...]:
        """For the draws of an input that it took over at this look."""
        return self._claims.wager_at(look).run_chances

    def takes_over(self, look: Look) -> bool:
        """Whether an input that would go on blindly from this look does better with a guide.

        One radius alone must be in doubt. Unanimous votes gain nothing, since every stratum must be searched anyway.
        """
        misses = look.draws - look.votes
        if not misses or not _EARLIEST <= look.draws <= self._n * _LATEST_SHARE:
            return False
        place, number = self._schedule.looks.index(look.draws), self._claims.radii_passed(look)
        alone = number + 1 == len(self._hopeless) or misses > self._hopeless[number + 1][place]
        return alone and (self._schedule.wagers or ())[number] is not None

    def decide(self, look: Look, counts: GuidedCounts) -> int | Verdict:
        """The total of draws at which to look next, or the verdict. `look` is where it took over."""
        taken, lacking = look.draws + sum(counts.run), self._claims.guided_evidence_lacking(look, counts)
        if lacking <= 0 or taken == self._n or (step := self._step(look, counts, lacking)) is None:
            return self._claims.at(look, wrong=False, guided=counts)
        return taken + min(
            _STRIDE * max(round(min(max(step, 0.03 * taken), 0.2 * taken) / _STRIDE), 1), self._n - taken
        )

    def _step(self, look: Look, counts: GuidedCounts, lacking: float) -> float | None:
        """The draws in which the evidence is unlikely to come together, or None if it hardly ever will."""
        number, wager, schedule = self._claims.radii_passed(look), self._claims.wager_at(look), self._schedule
        assert schedule.vote_rates is not None
        assert schedule.most_misses is not None
        rate, aim = 1 - schedule.vote_rates[number], schedule.most_misses[number][-1] / self._n
        if not (proposed := sum(counts.proposed)):
            return math.inf
        values, seen = scores(wager.guesses, wager.run_chances), outcomes(counts)
        # The variance of a score, from those seen and from about ten misses' worth of those expected.
        pooled = seen + 10 * PROPOSALS_A_DRAW / aim * outcome_chances(
            np.array(wager.guesses), np.array(wager.run_chances)
        )
        variance = float((pooled * (values - aim) ** 2).sum() / pooled.sum())
        worth = proposed * aim * (1 - aim) / variance  # In blind draws.
        draws = worth + look.draws
        estimate = (worth * float((seen * values).sum()) / proposed + look.draws - look.votes) / draws

        share = min(draws / (_PATIENCE * self._n), 1)
        stray = float(allowed_stray(share, shift=self._shifts[number] ** _CARE))
        # On the scale of roots, where few misses are as good as normal.
        error = math.sqrt((1 - aim) / (4 * draws))
        root = math.sqrt(max(estimate, 0))
        if root > math.sqrt(aim) + stray * error * math.sqrt(1 - share):
            return None
        gap = rate - max(root - 2 * error, 0) ** 2
        return lacking * variance / gap**2 / PROPOSALS_A_DRAW

"""When guided draws take over, where to spend them, and when to give up. Nothing here can make a certificate false.

The constants were chosen on recorded votes of real models. `benchmarks/guided.py` measures what they save and lose.
"""

import math
from collections.abc import Sequence

import numpy as np
from scipy import special

from smoothcert.theory.noise.protocol import Floats
from smoothcert.theory.stopping.claims import Claims
from smoothcert.theory.stopping.futility import affordable_shift, allowed_stray
from smoothcert.theory.stopping.protocol import GuidedCounts, Look, Verdict, Wager
from smoothcert.theory.stopping.wagers import (
    MOST_AT_RISK,
    miss_rate_to_beat,
    outcomes,
    scores,
)

EDGES = (-1.0, -0.4, 0.2, 0.7, 1.2, 1.6, 2.0, 2.4, 2.8, 3.3)
"""Between the strata, in standard deviations of the noise along the guide."""
MASSES = np.diff(special.ndtr([-np.inf, *EDGES, np.inf]))
_MIDDLES = -np.diff(np.exp(-np.square([np.inf, *EDGES, np.inf]) / 2)) / math.sqrt(2 * math.pi) / MASSES

_SLOPE = 1.0
"""Of a miss's probit along the guide, as wagers expect it. That is a correlation of 0.7."""
_PROPOSALS_A_DRAW = 12
_EARLIEST, _LATEST_SHARE = 500, 1 / 8
"""The draws after which guided ones may take over, and the share of n after which they no longer do."""
_SMALLEST_N = 20_000
"""Below it no input takes enough draws to pay for its guide."""
_FEWEST_MISSES = 40
"""That n draws may have. With fewer, the search for hidden misses takes all the draws that there are."""
_STRIDE = 64
_PATIENCE = 1.5
"""A bet needs about this many times the information of a test with one look."""
_CARE = 0.3
"""The power of the blind test's care in giving up, since a bet's own cost already loses the closest runs."""


def wager_for(vote_rate: float, allowance: float, *, n: int, last: int) -> Wager | None:
    """For the radius that needs this rate, and that n blind draws pass with `last` misses. None if it cannot gain."""
    rate = miss_rate_to_beat(vote_rate, allowance)
    finest = rate - last / n
    if last < _FEWEST_MISSES or n < _SMALLEST_N or finest <= 0:
        return None
    guesses = _expected_misses(np.array(rate - finest))
    # Neyman's allocation, above a floor. The wider the gap to prove, the more it counts that misses could hide.
    doubt, floor = np.sqrt(guesses * (1 - guesses)), min(0.28 + 1.2 * finest / rate, 0.7)
    effort = np.maximum(1.15 * (1 - floor) * doubt / (doubt @ MASSES), floor)
    chances = np.minimum(effort / (effort @ MASSES) / _PROPOSALS_A_DRAW, 1)
    guesses, chances = guesses.round(4), np.ceil(chances * 2**10) / 2**10

    gaps = 1.2 * finest * 1.6 ** np.arange(7)
    gaps = np.minimum(gaps[gaps < 1.2 * rate], 0.9 * rate)
    stakes = _best_stakes(rate - scores(guesses, chances), _outcome_chances(_expected_misses(rate - gaps), chances))
    shares = gaps**-0.5 / (gaps**-0.5).sum()  # Narrow gaps take the most draws, so they get the most of the wealth.
    # Under a weaker guide all those stakes are too high for a narrow gap, and would lose it. So one more is lower.
    stakes, shares = np.append(0.55 * stakes[0], stakes), np.append(0.1, 0.9 * shares)
    return Wager(
        guesses=tuple(guesses.tolist()),
        run_chances=tuple(chances.tolist()),
        stakes=tuple(float(f"{stake:.3g}") for stake in stakes),
        shares=tuple((np.floor(shares * 2**8) / 2**8).tolist()),
    )


def _expected_misses(rates: Floats) -> Floats:
    """In each stratum, at each of these rates over all."""
    return np.asarray(special.ndtr(special.ndtri(rates)[..., None] * math.hypot(1, _SLOPE) + _SLOPE * _MIDDLES))


def _outcome_chances(misses: Floats, run_chances: Floats) -> Floats:
    """Of each of the `scores`, where the strata have these rates of misses."""
    skipped = np.broadcast_to(1 - run_chances, misses.shape)
    return np.asarray(MASSES * np.stack([skipped, run_chances * (1 - misses), run_chances * misses], -2))


def _best_stakes(gains: Floats, chances: Floats) -> Floats:
    """Kelly's, for each of several laws of the gains."""
    gains, chances = gains.ravel(), chances.reshape(len(chances), -1)
    low = np.zeros(len(chances))
    high = low + 0.98 * MOST_AT_RISK / -gains.min()
    for _ in range(16):
        middle = (low + high) / 2
        rising = (chances * gains / (1 + middle[:, None] * gains)).sum(1) > 0
        low, high = np.where(rising, middle, low), np.where(rising, high, middle)
    return low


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
        pooled = seen + 10 * _PROPOSALS_A_DRAW / aim * _outcome_chances(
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
        return lacking * variance / gap**2 / _PROPOSALS_A_DRAW

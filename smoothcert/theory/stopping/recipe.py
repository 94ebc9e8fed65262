"""The strata of guided draws, and each radius's wager. The constants were chosen on recorded votes of real models.

This is part of a result's format. A wager that is made with the seed in view can win on a false radius, so `verify`
takes none but these. To tune them, record a version in the schedule, and keep this one for older results.
"""

import math

import numpy as np
from scipy import special

from smoothcert.theory.noise.protocol import Floats
from smoothcert.theory.stopping.protocol import Wager
from smoothcert.theory.stopping.wagers import MOST_AT_RISK, miss_rate_to_beat, scores

EDGES = (-1.0, -0.4, 0.2, 0.7, 1.2, 1.6, 2.0, 2.4, 2.8, 3.3)
"""Between the strata, in standard deviations of the noise along the guide."""
MASSES = np.diff(special.ndtr([-np.inf, *EDGES, np.inf]))
_MIDDLES = -np.diff(np.exp(-np.square([np.inf, *EDGES, np.inf]) / 2)) / math.sqrt(2 * math.pi) / MASSES

_SLOPE = 1.0
"""Of a miss's probit along the guide, as wagers expect it. That is a correlation of 0.7."""
PROPOSALS_A_DRAW = 12
_SMALLEST_N = 20_000
"""Below it no input takes enough draws to pay for its guide."""
_FEWEST_MISSES = 40
"""That n draws may have. With fewer, the search for hidden misses takes all the draws that there are."""


def wager_for(vote_rate: float, allowance: float, *, n: int, last: int) -> Wager | None:
    """For the radius that needs this rate, and that n blind draws pass with `last` misses. None if it cannot gain."""
    rate = miss_rate_to_beat(vote_rate, allowance)
    finest = rate - last / n
    if last < _FEWEST_MISSES or n < _SMALLEST_N or not finest > 0:
        return None
    guesses = _expected_misses(np.array(rate - finest))
    # Neyman's allocation, above a floor. The wider the gap to prove, the more it counts that misses could hide.
    doubt, floor = np.sqrt(guesses * (1 - guesses)), min(0.28 + 1.2 * finest / rate, 0.7)
    effort = np.maximum(1.15 * (1 - floor) * doubt / (doubt @ MASSES), floor)
    chances = np.minimum(effort / (effort @ MASSES) / PROPOSALS_A_DRAW, 1)
    guesses, chances = guesses.round(4), np.ceil(chances * 2**10) / 2**10

    gaps = 1.2 * finest * 1.6 ** np.arange(7)
    gaps = np.minimum(gaps[gaps < 1.2 * rate], 0.9 * rate)
    stakes = _best_stakes(rate - scores(guesses, chances), outcome_chances(_expected_misses(rate - gaps), chances))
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


def outcome_chances(misses: Floats, run_chances: Floats) -> Floats:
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

"""What guided draws prove, whatever guides them. docs/guided.md has the argument.

Each proposed draw gets a score whose mean is the rate of misses. A bet that this mean is below some rate is at best
fair if it is not, so by Ville's inequality its wealth then ever reaches 1/c with probability at most c.
"""

import math

import numpy as np
from numpy.typing import ArrayLike

from smoothcert.theory.noise import Noise
from smoothcert.theory.noise.gaussian import Gaussian
from smoothcert.theory.noise.protocol import Floats
from smoothcert.theory.stopping.protocol import GuidedCounts, Wager

CHANCE_STEPS = 2**16
"""A run chance is a multiple of one over this, so that a random integer meets it exactly."""
MOST_AT_RISK = 0.99
"""The share of its wealth that a bet may lose on one draw."""
_FEWEST_VALUES, _ALLOWANCES = 256, 5
"""With so many values in an input, so many allowances cover the rounding of guided noise."""
_MARGIN = 1e-4
"""For the rounding of a wealth's logarithm, and of its credit."""


def may_guide(noise: Noise) -> bool:
    """Only Gaussian noise is independent of its part along any one direction."""
    return isinstance(noise, Gaussian) and noise.dimension >= _FEWEST_VALUES


def miss_rate_to_beat(vote_rate: float, allowance: float) -> float:
    return 1 - vote_rate - _ALLOWANCES * allowance


def scores(guesses: ArrayLike, run_chances: ArrayLike) -> Floats:
    """In each stratum: of a proposal that is not run, of a vote for the class, and of a miss.

    >>> scores([0.25], [0.5]).tolist()  # At any rate of misses, their mean is that rate.
    [[0.25], [-0.25], [1.75]]
    """
    guess, chance = np.asarray(guesses, np.float64), np.asarray(run_chances, np.float64)
    return np.stack([guess, guess - guess / chance, guess + (1 - guess) / chance])


def outcomes(counts: GuidedCounts) -> Floats:
    """How many proposals had each of the `scores`."""
    proposed, run, missed = np.array([counts.proposed, counts.run, counts.missed], np.float64)
    return np.stack([proposed - run, run - missed, missed])


def evidence_lacking(wager: Wager, counts: GuidedCounts, *, miss_rate: float, credit: float) -> float:
    """By how much the logarithm of the wealth must still rise. At 0 or less, misses are proved rarer than this.

    If they are not, that ever happens with probability at most `credit`.
    """
    if credit <= 0:
        return math.inf
    gains = np.multiply.outer(wager.stakes, miss_rate - scores(wager.guesses, wager.run_chances).ravel())
    wealths = np.log1p(gains) @ outcomes(counts).ravel() + np.log(wager.shares)
    return _MARGIN - math.log(credit) - float(np.logaddexp.reduce(wealths))


def is_fair(wager: Wager, *, miss_rate: float) -> bool:
    """Whether `evidence_lacking` holds for it: its chances can be drawn, and it neither stakes nor loses too much."""
    if not all(0 < chance <= 1 and chance * CHANCE_STEPS % 1 == 0 for chance in wager.run_chances):
        return False
    worst = float(scores(wager.guesses, wager.run_chances).max()) - miss_rate
    covered = all(stake >= 0 and stake * worst <= MOST_AT_RISK for stake in wager.stakes)
    return covered and min(wager.shares) > 0 and math.fsum(wager.shares) <= 1

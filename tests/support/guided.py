"""Run a stopping rule on simulated votes, with guided draws whose strata have given rates of misses."""

import numpy as np
from scipy import special

from smoothcert.theory.stopping import GuidedCounts, Look, Verdict
from smoothcert.theory.stopping.recipe import EDGES

MASSES = np.diff(special.ndtr([-np.inf, *EDGES, np.inf]))


def linear_misses(miss_rate, correlation):
    """By stratum, for a Gaussian margin that has this correlation with the noise along the guide."""
    shares = (np.arange(64) + 0.5) / 64
    places = special.ndtri(np.cumsum(MASSES)[:, None] - MASSES[:, None] * shares)
    rates = special.ndtr((special.ndtri(miss_rate) + correlation * places) / np.sqrt(1 - correlation**2)).mean(1)
    for _ in range(8):  # The grid's error is scaled away, in the strata that are not full.
        rates = np.minimum(rates * miss_rate / (rates @ MASSES), 1)
    return rates


def _hidden(miss_rate, order):
    """All misses in the first strata of this order."""
    misses = np.zeros(len(MASSES))
    misses[order] = np.clip((miss_rate - (np.cumsum(MASSES[order]) - MASSES[order])) / MASSES[order], 0, 1)
    return misses


DECEITS = {
    "a good guide": lambda rate, wager: linear_misses(rate, 0.85),
    "a guide that says nothing": lambda rate, wager: linear_misses(rate, 0),
    "a guide that points the wrong way": lambda rate, wager: linear_misses(rate, -0.95),
    "misses where it looks least": lambda rate, wager: _hidden(rate, np.argsort(wager.run_chances, kind="stable")),
    "misses where it looks most": lambda rate, wager: _hidden(rate, np.argsort(wager.run_chances)[::-1]),
}
"""Ways to spread a rate of misses over the strata."""


def simulate(rule, misses, rng, *, guided=True):
    """The verdict, the draws, and whether a guide was found. `misses` are by stratum."""
    looks, draws, votes, rate = [], 0, 0, 1 - min(misses @ MASSES, 1)
    while not isinstance(step := rule.decide(looks, wrong=False), Verdict):
        if guided and looks and rule.guided and rule.guided.takes_over(looks[-1]):
            return *go_on_guided(rule.guided, looks[-1], misses, rng), True
        votes, draws = votes + int(rng.binomial(step - draws, rate)), step
        looks.append(Look(draws, votes))
    return step, draws, False


def go_on_guided(rule, look, misses, rng):
    chances, counts = np.array(rule.run_chances(look)), np.zeros((3, len(MASSES)), int)
    taken, passed_over = MASSES * chances, MASSES * (1 - chances)
    while not isinstance(step := rule.decide(look, GuidedCounts(*map(tuple, counts.tolist()))), Verdict):
        more = step - look.draws - counts[1].sum()
        run = rng.multinomial(more, taken / taken.sum())
        skipped = rng.multinomial(rng.negative_binomial(more, taken.sum()), passed_over / passed_over.sum())
        counts += [run + skipped, run, rng.binomial(run, misses)]
    return step, look.draws + int(counts[1].sum())
